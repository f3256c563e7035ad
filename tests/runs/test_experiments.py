import inspect
import json
import subprocess
from collections import Counter

import pytest
from support.model_server import fail, say
from support.replay import result, run
from support.suites import plain_agent, write_suite

import pepe_nb as pn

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
    with pytest.warns(pn.PepeWarning, match="known_failure now passes"):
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


@pytest.mark.parametrize("method", ["run", "arun", "ask", "score", "rescore"])
def test_every_option_shows_with_its_meaning(ws, method):
    function = getattr(ws, method)
    for parameter in inspect.signature(function).parameters.values():
        assert parameter.kind is not parameter.VAR_KEYWORD
        assert f"    {parameter.name}: " in function.__doc__
    with pytest.raises(TypeError, match="Did you mean 'timeout'"):
        outcome = function(timout=1)
        outcome.send(None)
