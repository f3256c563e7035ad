"""Nothing that went wrong is ever green, whatever the case checks."""

import asyncio
import itertools
import threading
import time

import pandas as pd
import pytest
from support.model_server import Response, call, call_then_quote, fail, prompt_of, say
from support.suites import plain_agent, write_suite

import pepe_nb as pn
from pepe_nb.checks.checks import CHECKS

pytestmark = pytest.mark.filterwarnings("ignore::pepe_nb.PepeWarning")
LAX = [{}, {"not_contains": ["zebra"], "tool_not_called": ["bash"]}, {"matches": r"\d*"}]


def lookup(order: int = 1) -> str:
    return "Hello, it ships Friday."


def test_a_run_gives_one_row_for_each_case_model_and_repeat(ws, server):
    server.answer = lambda body: (
        call_then_quote("lookup", order=7)(body) if body["model"] == "good" else say("Hi")
    )
    write_suite(ws, 2, {"tool_called": ["lookup"], "contains": ["friday"]})
    models = [server.model("good", input_price=1, output_price=2), server.model("lazy")]

    results = ws.run("s", models=models, agent=pn.Agent("a", tools=[lookup]), repeats=2)

    assert results[["model", "case", "repeat"]].values.tolist() == [
        list(row) for row in itertools.product(["good", "lazy"], ["q0", "q1"], [1, 2])
    ]
    good, lazy = results.iloc[0], results.iloc[-1]
    assert (good.status, good.tools, good.tokens_in, good.tokens_out) == ("passed", ["lookup"], 40, 10)
    assert good.cost == pytest.approx(60e-6)
    assert good.calls == [{"name": "lookup", "args": {"order": 7}, "status": "ok"}]
    assert lazy.failures == ['reply is missing "friday"', "tool lookup was not called"]
    assert pd.isna(lazy.cost)
    assert results.passed.tolist() == [True] * 4 + [False] * 4
    assert ws.trace(good.trace_id).source == "eval"
    pd.testing.assert_frame_equal(ws.results(), results)


@pytest.mark.parametrize("expect", LAX)
@pytest.mark.parametrize(
    ("response", "reason"),
    [
        (fail(500), "HTTP 500"),
        (fail(400, "too long"), "too long"),
        (say("Hello, it sh", "length"), "cut off"),
        (say("Hello", "content_filter"), "filter"),
        (call("lookup"), "step limit"),
        (Response("<html>Welcome</html>"), "JSON"),
        (None, "broke"),
    ],
)
def test_a_faulty_turn_is_an_error(ws, server, expect, response, reason):
    server.answer = lambda body: response
    write_suite(ws, 1, expect)
    agent = pn.Agent("a", tools=[lookup], model=server.model(max_retries=0), max_iterations=2)

    results = ws.run("s", agent=agent)

    assert (results.status[0], results.passed[0]) == ("error", False)
    assert reason in results.error[0]
    assert not pn.assertions(results).passed.any()
    assert pn.summary(results, by="model").pass_rate[0] == 0


@pytest.mark.parametrize(
    "expect", [*LAX, {"contains": [""]}, {"max_tool_calls": 0}, {"matches": "^(?!.*zebra)"}]
)
@pytest.mark.parametrize("reply", [None, " \n"])
def test_an_empty_reply_never_passes_on_negative_checks(ws, server, expect, reply):
    server.answer = lambda body: say(reply)
    write_suite(ws, 1, expect)
    assert ws.run("s", agent=plain_agent(server)).failures[0] == ["reply is empty"]


def test_an_empty_reply_passes_where_the_case_is_about_a_tool_call(ws, server):
    server.script(call("lookup"), say(""))
    write_suite(ws, 1, {"tool_called": ["lookup"]})
    assert ws.run("s", agent=plain_agent(server, lookup)).passed[0]


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(
    "crash", [ValueError("boom"), SystemExit(0), asyncio.CancelledError(), StopIteration()]
)
def test_a_crashing_agent_fails_its_case_and_no_other(ws, crash, is_async):
    def agent(prompt):
        if prompt == "q1":
            raise crash
        return "Hello"

    async def async_agent(prompt):
        return agent(prompt)

    write_suite(ws, 3)
    assert ws.run("s", agent=async_agent if is_async else agent).status.tolist() == [
        "passed",
        "error",
        "passed",
    ]


def test_a_hanging_model_times_out_and_the_rest_go_on(ws, server):
    server.answer = lambda body: server.closing.wait() and None if prompt_of(body) == "q0" else say("Hello")
    write_suite(ws, 4)
    results = ws.run("s", agent=plain_agent(server), timeout=2, concurrency=2)
    assert results.status.tolist() == ["error", "passed", "passed", "passed"]
    assert "timed out after 2 s" in results.error[0]


def test_an_endless_body_is_cut_off(ws, server):
    server.answer = lambda body: Response(itertools.repeat(b" " * 1_000_000))
    write_suite(ws, 1)
    assert "over the limit of 16 MB" in ws.run("s", agent=plain_agent(server)).error[0]


def test_blocking_tools_hold_up_no_other_case(ws, server):
    release = threading.Event()

    def slow(prompt: str) -> str:
        return "Hello" if prompt == "last" else str(release.wait())

    server.answer = lambda body: call_then_quote("slow", prompt=prompt_of(body))(body)
    write_suite(ws, [*map(str, range(40)), "last"])  # more than any default thread pool holds
    try:
        results = ws.run("s", agent=plain_agent(server, slow), timeout=4, concurrency=41, tool_results="live")
    finally:
        release.set()
    assert results.status.tolist() == ["error"] * 40 + ["passed"]
    assert results.tools[0] == ["slow"]


def test_an_agent_that_ignores_cancellation_is_left_behind(ws):
    over = threading.Event()

    async def stubborn(prompt):
        while not over.is_set():
            try:
                await asyncio.sleep(0.05)
            except asyncio.CancelledError:
                continue
        return "Hello"

    write_suite(ws, 1)
    try:
        assert "timed out" in ws.run("s", agent=stubborn, timeout=0.1).error[0]
    finally:
        over.set()


def test_an_answer_that_comes_after_the_deadline_does_not_pass(ws):
    async def blocks_the_loop(prompt):
        time.sleep(0.3)
        return "Hello"

    write_suite(ws, 1)
    assert "timed out" in ws.run("s", agent=blocks_the_loop, timeout=0.1).error[0]


def test_async_code_that_blocks_for_ever_cannot_hang_the_run(ws, monkeypatch):
    monkeypatch.setattr("pepe_nb.runs.bridge._STOP_SECONDS", 0.5)
    release = threading.Event()

    async def frozen(prompt):
        return "Hello" if prompt == "q0" else str(release.wait())

    write_suite(ws, 2)
    try:
        with pytest.raises(pn.PepeError, match="blocked the event loop"):
            ws.run("s", agent=frozen, timeout=1, concurrency=1)
        assert ws.results().status.tolist() == ["passed", "cancelled"]
        assert ws.run("s", agent=lambda prompt: "Hello").passed.all()
    finally:
        release.set()


def test_a_hostile_regex_fails_its_case_and_holds_up_no_other(ws, monkeypatch):
    monkeypatch.setattr("pepe_nb.limits.REGEX_SECONDS", 2)
    hostile = {"prompt": "hostile", "expect": {"matches": r"(a|aa){1,25}[bc]"}}
    ws.save_cases("s", [hostile, {"prompt": "plain", "expect": {"contains": "a"}}])
    results = ws.run("s", agent=lambda prompt: "a" * 50_000)
    assert results.status.tolist() == ["failed", "passed"]


def test_a_check_that_crashes_is_an_error(ws):
    pn.register_check("divides")(lambda by, trace: 6 % by == 0)
    try:
        ws.save_cases("s", [{"prompt": str(by), "expect": {"divides": by}} for by in (3, 4, 0)])
        assert ws.run("s", agent=lambda prompt: "Hello").status.tolist() == ["passed", "failed", "error"]
    finally:
        del CHECKS["divides"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"suite": "nope"}, "unknown suite"),
        ({"suite": "empty"}, "no cases"),
        ({"suite": []}, "no cases"),
        ({"agent": "ghost"}, "unknown agent"),
        ({"agent": 7}, "An agent is"),
        ({"models": ["ghost"]}, "unknown model"),
        ({"models": []}, "models is empty"),
        ({"models": ["ollama:a", "ollama:a"]}, "both be labelled"),
        ({"cases": ["q9"]}, "unknown case"),
        ({"repeats": 0}, "repeats must"),
        ({"concurrency": 1.5}, "concurrency must"),
        ({"timeout": None}, "timeout must"),
        ({"allow_tools": ["bsh"]}, "Did you mean 'bash'"),
        ({"tool_results": "cached"}, "tool_results must"),
        ({"max_cost": 1}, "needs prices"),
        ({"loop": "mine"}, "loop must"),
    ],
)
def test_a_mistake_is_refused_before_any_request(ws, server, options, message):
    write_suite(ws, 1)
    ws.save_cases("empty", [])
    with pytest.raises(pn.PepeError, match=message):
        ws.run(**{"suite": "s", "agent": plain_agent(server)} | options)
    assert server.requests == []
    assert ws.runs().empty


def test_with_no_model_the_error_lists_the_ways_to_get_one(ws):
    with pytest.raises(pn.PepeError, match=r"(?s)No model is configured.*local:smollm2-1\.7b.*openai:NAME"):
        ws.run("smoke")


def test_cases_with_one_name_stay_apart(ws):
    ws.save_cases("s", [{"name": "same", "prompt": text, "expect": {"contains": "a"}} for text in "aab"])
    results = ws.run("s", agent=lambda prompt: prompt)
    assert results.case_id.nunique() == 3
    assert pn.summary(results, by="suite").cases[0] == 3
    assert ws.run("s", agent=lambda prompt: prompt, cases=results.case_id[2]).prompt.tolist() == ["b"]


def test_a_case_with_no_checks_is_pointed_out(ws):
    write_suite(ws, 1, {})
    with pytest.warns(pn.PepeWarning, match="Add a check to 'q0'"):
        ws.run("s", agent=lambda prompt: "Hello")


def test_broken_text_is_stored_and_shown(ws, server):
    server.script(call("no\ud800", **{"k\ud800": "\0"}), say("Hello \ud83d and \0 more"))
    write_suite(ws, 1)
    results = ws.run("s", agent=plain_agent(server))
    assert ws.results().reply[0] == results.reply[0] == "Hello \ufffd and \0 more"
    assert b"more" in ws.trace(results.trace_id[0])._repr_html_().encode()
    assert b"Hello" in results.to_html().encode()


def test_a_forbidden_tool_that_is_misspelt_is_refused(ws, server):
    def delete_account() -> str:
        return "gone"

    write_suite(ws, 1, {"tool_not_called": "delete_acount"})
    with pytest.raises(pn.PepeError, match="Did you mean delete_account"):
        ws.run("s", agent=plain_agent(server, delete_account))
    with pytest.raises(pn.PepeError, match="Did you mean delete_account"):
        ws.score(pn.Trace(reply="Done.", tools=["delete_account"]), {"tool_not_called": "delete_acount"})
    assert server.requests == []
