from xml.etree import ElementTree

import pytest
from support.model_server import fail, prompt_of, say


@pytest.fixture
def run_pytest(spawn, home):
    def run(*args):
        plugins = ("-p", "pepe_nb.pytest_plugin", "--strict-markers")
        process = spawn("-m", "pytest", *plugins, *args, env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"})
        out, err = process.communicate(timeout=120)
        return process.returncode, (out + err).decode()

    return run


def test_an_unrelated_run_loads_and_sends_nothing(run_pytest, server, tmp_path):
    (tmp_path / "test_mine.py").write_text(
        "import sys\ndef test_light():\n"
        "    assert not {'pandas', 'httpx', 'pydantic', 'typer', 'pepe_nb.home'} & set(sys.modules)\n"
    )
    code, out = run_pytest()
    assert (code, server.requests) == (0, []) and "1 passed" in out


def test_each_case_is_a_test_that_fails_with_its_reason(run_pytest, server, write_suite, tmp_path):
    (tmp_path / "test_mine.py").write_text("def test_mine(): pass\n")
    (tmp_path / "conftest.py").write_text(
        "import pepe_nb as pn\npn.register_check('short')(lambda most, trace: len(trace.reply) <= most)\n"
    )
    twins = [{"name": "twin", "prompt": prompt, "expect": {"short": 9}} for prompt in ("fine", "broken")]
    write_suite("twins", twins)
    answers = {"two": say("?"), "broken": fail(400, "bad request")}
    server.answer = lambda body: answers.get(prompt_of(body)) or say(prompt_of(body))
    code, out = run_pytest("--pepe-suite=words,twins", "--junitxml=out.xml")
    assert code == 1 and "2 failed, 4 passed" in out
    assert "FAILED evals::words::two" in out and 'reply is missing "two"' in out and "bad request" in out
    names = {test.get("name") for test in ElementTree.parse(tmp_path / "out.xml").iter("testcase")}
    assert len(names) == 6
    server.requests.clear()
    run_pytest("--pepe-suite=words,twins", "--lf")
    assert [prompt_of(body) for body in server.requests] == ["two", "broken"]


def test_only_selected_cases_make_requests(run_pytest, server):
    code, out = run_pytest("--pepe-suite=words", "--pepe-models=a,b", "--pepe-repeats=2", "-k", "two and [b]")
    assert code == 0 and "1 passed, 5 deselected" in out
    assert [(body["model"], prompt_of(body)) for body in server.requests] == [("b", "two")] * 2


@pytest.mark.parametrize(
    ("suite", "message"), [("wrods", "unknown suite"), ("empty", "no cases"), ("", "no cases")]
)
def test_no_cases_is_an_error_even_beside_passing_tests(run_pytest, write_suite, tmp_path, suite, message):
    write_suite("empty", [])
    (tmp_path / "test_mine.py").write_text("def test_mine(): pass\n")
    code, out = run_pytest(f"--pepe-suite={suite}")
    assert code == 2 and message in out


@pytest.mark.slow
def test_under_xdist_each_case_runs_once(run_pytest, server):
    server.answer = lambda body: say("one two")
    code, out = run_pytest("-p", "xdist.plugin", "-n", 2, "--pepe-suite=words")
    assert code == 1 and "1 failed, 2 passed" in out
    assert sorted(map(prompt_of, server.requests)) == ["one", "three", "two"]


def test_conversations_known_failures_and_skipped_cases(run_pytest, write_suite):
    cases = [
        {"prompt": "one", "later_prompts": ["two"], "expect": {"contains": ["one", "two"]}},
        {"prompt": "still", "expect": {"contains": "x"}, "known_failure": True},
        {"prompt": "mended", "expect": {"contains": "mended"}, "known_failure": True},
        {"prompt": "later", "expect": {"contains": "x"}, "skip": True},
    ]
    write_suite("mixed", cases)
    code, out = run_pytest("--pepe-suite=mixed")
    assert code == 0 and "2 passed, 1 skipped, 1 xfailed" in out
    assert "now passes: mixed::mended" in out


def test_a_try_that_diverged_is_named_apart_and_an_environment_gives_it_a_verdict(
    run_pytest, write_suite, tmp_path
):
    (tmp_path / "data").mkdir()
    (tmp_path / "desk.py").write_text(
        "import pepe_nb as pn\n@pn.tool\ndef save(text):\n"
        "    return (pn.environment() / 'note').write_text(text) and 'saved'\n"
        "agent = pn.FunctionAgent(lambda prompt: str(save(prompt)), tools=[save])\n"
    )
    write_suite("notes", [{"prompt": "one", "expect": {"contains": "saved"}}])
    code, out = run_pytest("--pepe-suite=notes", "--pepe-agent=desk:agent")
    assert code == 1 and "DIVERGED evals::notes::one" in out and 'save(text="one") was never recorded' in out
    code, out = run_pytest("--pepe-suite=notes", "--pepe-agent=desk:agent", "--pepe-environment=data")
    assert (code, list((tmp_path / "data").iterdir())) == (0, [])


@pytest.mark.parametrize("flags", [[], pytest.param(["-p", "xdist.plugin", "-n", 2], marks=pytest.mark.slow)])
@pytest.mark.parametrize(("slips", "code"), [(1, 0), (6, 1)])
def test_more_flaky_tests_than_noise_explains_fail_the_session(
    run_pytest, server, write_suite, flags, slips, code
):
    write_suite("many", [{"prompt": str(n), "expect": {"contains": "right"}} for n in range(20)])
    wrong = {str(n): "wrong" for n in range(slips)}
    server.answer = lambda body: say(wrong.pop(prompt_of(body), "right"))
    ended, out = run_pytest(*flags, "--pepe-suite=many", "--pepe-confirm=2")
    assert (ended, "more than noise explains" in out, "20 passed" in out) == (code, bool(code), True)
