import inspect
import json
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
from support.model_server import fail, say
from support.replay import result, run
from support.suites import plain_agent, write_suite

import pepe_nb as pn
from pepe_nb.runs.options import Options

pytestmark = pytest.mark.filterwarnings("ignore::pepe_nb.PepeWarning")
HELLO = {"expect": {"contains": "hello"}}


def echo_system(body):
    return say(body["messages"][0]["content"])


def test_variants_and_models_make_a_grid(ws, server):
    server.answer = echo_system
    write_suite(ws, 2)
    agents = {"v1": pn.Agent("a", "Say hello"), "v2": pn.Agent("a", "Be rude")}
    results = ws.run("s", agents=agents, models=[server.model("m"), server.model("n")], name="tone")
    rates = results.groupby(["variant", "model"]).passed.mean().to_dict()
    assert rates == {("v1", "m"): 1, ("v1", "n"): 1, ("v2", "m"): 0, ("v2", "n"): 0}
    assert (len(results), set(results["repeat"]), ws.runs().name[0]) == (8, {1}, "tone")


def test_a_variant_gives_only_what_differs(ws, server):
    server.answer = echo_system
    write_suite(ws, 1)
    agent = pn.Agent("a", "Say hello", ["read_file"], server.model())
    results = ws.run("s", agent=agent, agents={"old": {}, "new": {"system_prompt": "Be rude"}})
    assert list(results.reply) == ["Say hello", "Be rude"]
    assert all(body["tools"] for body in server.requests)
    with pytest.raises(pn.PepeError, match="Did you mean 'system_prompt'"):
        ws.run("s", agent=agent, agents={"new": {"sytem_prompt": "x"}})


def test_a_run_keeps_its_prompts_tools_settings_and_commit_without_keys(ws, server, tmp_path, monkeypatch):
    git = ["git", "-c", "user.name=a", "-c", "user.email=a@example.com", "-C", str(tmp_path)]
    for words in (["init", "-q"], ["commit", "-qm", "a", "--allow-empty"]):
        subprocess.run([*git, *words], check=True)
    monkeypatch.chdir(tmp_path)
    key = "sk-fake-0123456789abcdef"
    agent = pn.Agent("a", f"Be brief. {key}", ["read_file"], server.model(api_key=key, temperature=0.3))
    row = result(ws, agent, {})
    config = ws.run_config(row.run_id)
    assert config["git_commit"] == subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    (kept,) = config["agents"]
    assert (kept["system_prompt"], kept["model"]["temperature"]) == ("Be brief. [hidden]", 0.3)
    assert [tool["name"] for tool in kept["tools"]] == ["read_file"]
    assert key not in json.dumps(config) + row.to_json()


def noisy(*answers):
    """An agent that gives each prompt these answers in turn."""
    asked = Counter()

    def agent(prompt):
        asked[prompt] += 1
        return answers[int(prompt[1:])][asked[prompt] - 1]

    return agent, asked


def test_confirm_tries_only_failures_again_and_keeps_the_first_try(ws):
    agent, asked = noisy(["hello"], ["no", "no", "hello"], ["no"] * 4)
    results = run(ws, agent, HELLO, HELLO, HELLO, confirm=3)
    assert list(results.status) == ["passed", "failed", "failed"]
    assert list(results.flaky) == [False, True, False]
    assert list(results.retries) == [[], ["failed", "passed"], ["failed"] * 3]
    assert asked == {"Q0": 1, "Q1": 3, "Q2": 4}
    assert list(ws.results().flaky) == list(ws.rescore().flaky) == [False, True, False]
    ws.save_cases("s", ws.cases("s").assign(contains="other"))
    assert not ws.rescore().flaky.any()


def test_with_a_baseline_confirm_passes_over_what_failed_before(ws):
    agent, asked = noisy(["hello", "no", "no"], ["no", "no"])
    before = run(ws, agent, HELLO, HELLO)
    run(ws, agent, HELLO, HELLO, confirm=1, baseline=before.run_id[0])
    assert asked == {"Q0": 3, "Q1": 2}


def test_an_extra_try_is_not_answered_from_the_cache(ws, server):
    server.script(say("no"), say("hello"))
    assert run(ws, plain_agent(server), HELLO, confirm=1, cache=True).flaky[0]


def test_a_skipped_case_is_counted_and_not_run(ws, server):
    results = run(ws, plain_agent(server), HELLO, HELLO | {"skip": "the sandbox is down"})
    assert (list(results.status), len(server.requests)) == (["passed", "skipped"], 1)
    assert results.failures[1] == ["skipped: the sandbox is down"]
    assert ws.runs()[["skipped", "pass_rate"]].values.tolist() == [[1, 1]]
    with pytest.raises(pn.PepeError, match="Every case is skipped"):
        run(ws, plain_agent(server), HELLO | {"skip": True})


def test_a_known_failure_says_when_it_passes(ws):
    ws.save_cases("s", [{"prompt": "q", "known_failure": True} | HELLO])
    assert ws.run("s", agent=lambda prompt: "no")[["status", "known_failure"]].values.tolist() == [
        ["failed", True]
    ]
    with pytest.warns(pn.PepeWarning, match="Remove the mark"):
        ws.run("s", agent=lambda prompt: "hello")


def test_a_cases_meta_and_extra_keys_are_columns(ws):
    row = result(ws, lambda prompt: "hello", {}, {"meta": {"topic": "tax"}, "owner": "billing"})
    assert (row.topic, row.owner) == ("tax", "billing")


def test_the_same_refusal_stops_a_model_and_different_ones_do_not(ws, server):
    server.answer = lambda body: fail(400, "tools are not for this model")
    assert set(run(ws, plain_agent(server), *[HELLO] * 12, concurrency=1).status) == {"error"}
    assert len(server.requests) == 5
    server.requests.clear()
    server.answer = lambda body: fail(400, "unreadable: " + "x" * len(server.requests))
    run(ws, plain_agent(server), *[HELLO] * 12, concurrency=1)
    assert len(server.requests) == 12


def test_an_interrupt_stops_a_loops_later_runs_but_not_the_next_statement(ws):
    asked = []

    def agent(prompt):
        asked.append(prompt)
        if len(asked) == 1:
            raise KeyboardInterrupt
        return "hello"

    write_suite(ws, 1)
    frames = [ws.run("s", agent=agent) for _ in range(3)]
    assert ([frame.status[0] for frame in frames], len(asked)) == (["cancelled"] * 3, 1)
    assert ws.run("s", agent=agent).passed.all()


def test_cases_are_chosen_by_their_fields(ws):
    cases = [HELLO | {"meta": {"topic": "tax", "tier": 1}}, HELLO | {"topic": ["fees", "tax"]}, HELLO]

    def chosen(**meta):
        return list(run(ws, lambda prompt: "hello", *cases, meta=meta).case)

    assert (chosen(topic="tax"), chosen(topic=["fees"]), chosen(topic="tax", tier="1")) == (
        ["c0", "c1"],
        ["c1"],
        ["c0"],
    )
    with pytest.raises(pn.PepeError, match="Did you mean 'topic'"):
        chosen(topics="tax")
    with pytest.raises(pn.PepeError, match="Did you mean 'fees'"):
        chosen(topic="fee")


def test_a_run_gives_one_warning_that_holds_its_notes(ws):
    ws.save_cases("s", [{"prompt": "a"}, {"prompt": "b", "later_prompts": ["c"]}])
    with pytest.warns(pn.PepeWarning) as caught:
        ws.run("s", agent=lambda prompt: "x")
    (warning,) = caught
    assert {"run_without_checks", "no_memory"} <= {note.code for note in warning.message.notes}
    assert (warning.filename, "Add a check to 'a', 'b'." in str(warning.message)) == (__file__, True)


@pytest.mark.parametrize("method", ["run", "arun", "ask", "score", "rescore"])
def test_every_option_is_written_out_with_the_default_and_meaning_that_run_gives_it(ws, method):
    function, declared = getattr(ws, method), inspect.signature(Options).parameters
    parameters = inspect.signature(function).parameters
    for name, parameter in parameters.items():
        assert f"    {name}: " in function.__doc__ + ws.run.__doc__
        assert name not in declared or parameter.default == declared[name].default
    assert not method.endswith("run") or list(parameters) == list(declared)


@pytest.mark.slow
def test_a_misspelt_option_fails_under_mypy(tmp_path):
    calls = [
        "run(timout=1)",
        "arun(timout=1)",
        "ask('', timout=1)",
        "score('', {}, timout=1)",
        "rescore(timout=1)",
    ]
    lines = [
        "import pepe_nb as pn",
        "pn.Workspace().run(timeout=1)",
        *(f"_ = pn.Workspace().{c}" for c in calls),
    ]
    (tmp_path / "use.py").write_text("\n".join(lines))
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", tmp_path / "use.py"]
    said = subprocess.run(command, cwd=Path(pn.__file__).parents[1], capture_output=True, text=True).stdout
    assert re.findall(r':(\d+): error: Unexpected keyword argument "timout"', said) == list("34567")
    assert ":2:" not in said
