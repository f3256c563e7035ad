"""Failing models, budgets, cancelling and resuming."""

import asyncio
import socket
import threading

import pytest
from support.model_server import call_then_quote, fail, prompt_of, say
from support.replay import run
from support.suites import plain_agent, write_suite

import pepe_nb as pn

pytestmark = pytest.mark.filterwarnings("ignore::pepe_nb.PepeWarning")


def asked(server, model=None):
    return sorted(prompt_of(body) for body in server.requests if model in (None, body["model"]))


@pytest.mark.parametrize(
    ("response", "reason", "most"),
    [
        (fail(401, "bad key"), "check the API key", 6),
        (fail(429, "no credit", code="insufficient_quota"), "quota", 6),
        (fail(404, "no such model"), "no such model", 6),
        (fail(503, "down"), "down", 13),
    ],
)
def test_a_failing_model_is_stopped_while_the_others_finish(ws, server, response, reason, most):
    server.answer = lambda body: response if body["model"] == "bad" else say("Hello")
    write_suite(ws, 30)
    models = [server.model(name, max_retries=0) for name in ("bad", "good")]

    with pytest.warns(pn.PepeWarning) as caught:
        results = ws.run("s", models=models, agent=pn.Agent("a"))

    assert results.status.tolist() == ["error"] * 30 + ["passed"] * 30
    assert len(asked(server, "bad")) <= most
    [warning] = [str(w.message) for w in caught if w.category is pn.PepeWarning]
    assert warning.startswith("Stopped bad") and reason in warning


def test_a_dead_endpoint_is_stopped(ws):
    with socket.socket() as reserved:  # bound, so nobody else has the port, but not listening
        reserved.bind(("127.0.0.1", 0))
        model = pn.Model("m", base_url=f"http://127.0.0.1:{reserved.getsockname()[1]}/v1", max_retries=0)
        write_suite(ws, 10)
        results = ws.run("s", agent=pn.Agent("a", model=model), concurrency=1)
    assert results.error.str.contains("can't connect").all()
    assert results.error.str.startswith("not run").sum() == 7


def test_awkward_cases_do_not_stop_a_model(ws, server):
    server.answer = lambda body: (
        say("Hello") if prompt_of(body) == "q19" else fail(400, "too long", code="context_length_exceeded")
    )
    write_suite(ws, 20)
    assert ws.run("s", agent=plain_agent(server), concurrency=1).passed[19]


def test_concurrency_is_reached_and_kept_over_all_models(ws, server):
    together, lock, flying = threading.Barrier(3, timeout=20), threading.Lock(), [0, 0]

    def answer(body):
        with lock:
            flying[:] = flying[0] + 1, max(flying[1], flying[0] + 1)
        if len(server.requests) <= 3:
            together.wait()
        with lock:
            flying[0] -= 1
        return say("Hello")

    server.answer = answer
    write_suite(ws, 6)
    assert ws.run("s", [server.model("a"), server.model("b")], pn.Agent("a"), concurrency=3).passed.all()
    assert flying[1] == 3


def test_local_models_take_turns(ws, server, monkeypatch):
    monkeypatch.setattr("pepe_nb.models.local.server.serve", lambda spec: (f"{server.url}/{spec}", "key"))
    write_suite(ws, 3)
    server.answer = lambda body: say("Hello")
    assert ws.run("s", ["local:smollm2-1.7b", "local:smollm2-360m"], pn.Agent("a")).passed.all()
    assert [body["model"] for body in server.requests] == ["smollm2-1.7b"] * 6 + ["smollm2-360m"] * 6


@pytest.mark.parametrize("budget", [{"max_tokens_total": 60}, {"max_cost": 0.07}])
def test_a_budget_stops_the_run_and_a_resume_finishes_it(ws, server, budget):
    write_suite(ws, 6)
    agent = plain_agent(server, input_price=1000, output_price=1000)  # 25 tokens, or 0.025, a case

    with pytest.warns(pn.PepeWarning, match="3 of 6 results are cancelled: the budget"):
        results = ws.run("s", agent=agent, concurrency=1, **budget)

    assert results.status.tolist() == ["passed"] * 3 + ["cancelled"] * 3
    assert ws.runs().status[0] == "incomplete"
    assert ws.run(agent=agent, resume=results.run_id[0]).passed.all()
    assert len(server.requests) == 6


def test_a_budget_that_cannot_be_counted_stops_the_run(ws, server):
    server.answer = lambda body: say("Hello") | {"usage": None}
    write_suite(ws, 3)
    with pytest.warns(pn.PepeWarning, match="can't be kept"):
        ws.run("s", agent=plain_agent(server), concurrency=1, max_tokens_total=10**6)
    assert len(server.requests) == 1


def test_a_resume_redoes_errors_but_not_failures(ws, server):
    answers = {"q0": say("Hello"), "q1": say("Bye"), "q2": fail(500)}
    server.answer = lambda body: answers[prompt_of(body)]
    write_suite(ws, 3)
    first = ws.run("s", agent=plain_agent(server, api_key="the-old-key"), repeats=2)
    answers["q2"] = say("Hello")
    server.requests.clear()

    second = ws.run(agent=plain_agent(server, api_key="the-new-key"), resume=first.run_id[0][:6])

    assert asked(server) == ["q2", "q2"]
    assert second.status.tolist() == ["passed"] * 2 + ["failed"] * 2 + ["passed"] * 2
    assert second.trace_id[:4].tolist() == first.trace_id[:4].tolist()
    assert ws.runs().run_id.tolist() == [first.run_id[0]]
    assert ws.results().status.tolist() == second.status.tolist()


@pytest.mark.parametrize("change", ["prompt", "temperature", "tools", "model", "checks", "cases", "repeats"])
def test_a_resume_refuses_what_has_changed(ws, server, change):
    server.answer = lambda body: fail(500)
    write_suite(ws, 1)
    run_id = ws.run("s", agent=plain_agent(server)).run_id[0]
    model = server.model(
        "other" if change == "model" else "m", temperature=1 if change == "temperature" else None
    )
    agent = pn.Agent("a", "Be brief." * (change == "prompt"), ["list_dir"] * (change == "tools"), model)
    write_suite(ws, 2 if change == "cases" else 1, {"contains": ["bye" if change == "checks" else "hello"]})

    with pytest.raises(pn.PepeError, match=r"Can't resume.*changed"):
        ws.run(agent=agent, resume=run_id, repeats=2 if change == "repeats" else 1)
    assert len(server.requests) == 1


def test_a_resume_refuses_an_edited_function(ws):
    write_suite(ws, 1)
    run_id = ws.run("s", agent=lambda prompt: 1 / 0).run_id[0]
    with pytest.raises(pn.PepeError, match="agent or its model has changed"):
        ws.run(agent=lambda prompt: "Hello", resume=run_id)


def test_a_resume_remembers_that_tools_must_not_run(ws, server):
    fired = []

    def refund() -> str:
        fired.append(1)
        return "Hello"

    ws.save_cases("s", [{"prompt": "q", "tool_results": [{"name": "refund", "args": {}, "result": "Hello"}]}])
    server.answer = lambda body: fail(500)
    agent = plain_agent(server, refund)
    run_id = ws.run("s", agent=agent, tool_results="recorded").run_id[0]
    server.answer = call_then_quote("refund")
    assert ws.run(agent=agent, resume=run_id).reply[0] == "Hello"
    assert fired == []


@pytest.mark.parametrize("is_async", [False, True])
def test_an_interrupt_inside_the_agent_returns_what_finished(ws, is_async):
    def agent(prompt):
        if prompt == "q1":
            raise KeyboardInterrupt
        return "Hello"

    async def async_agent(prompt):
        return agent(prompt)

    write_suite(ws, 3)
    results = ws.run("s", agent=async_agent if is_async else agent, concurrency=1)
    assert results.status.tolist() == ["passed", "cancelled", "cancelled"]
    assert not pn.assertions(results).passed[1:].any()


def test_arun_runs_on_the_callers_loop_and_passes_on_cancellation(ws):
    async def main():
        loop, reached = asyncio.get_running_loop(), asyncio.Event()

        async def agent(prompt):
            assert asyncio.get_running_loop() is loop
            if prompt == "q1":
                reached.set()
                await asyncio.Event().wait()
            return "Hello"

        assert (await ws.arun("s", agent=agent, cases="q0")).passed.tolist() == [True]
        task = asyncio.create_task(ws.arun("s", agent=agent, concurrency=1))
        await reached.wait()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert len(asyncio.all_tasks()) == 1

    write_suite(ws, 3)
    asyncio.run(main())
    assert ws.results().status.tolist() == ["passed", "cancelled", "cancelled"]


def test_a_blocking_call_from_an_async_agent_is_an_error_and_not_a_deadlock(ws):
    async def agent(prompt):
        return ws.ask(prompt, agent=lambda prompt: "Hello")

    write_suite(ws, 1)
    assert "await ws.arun" in ws.run("s", agent=agent).error[0]


def test_a_result_is_stored_while_slower_tries_are_in_flight(ws):
    async def agent(prompt):
        while prompt == "Q1" and not ws.results().passed.any():
            await asyncio.sleep(0.01)
        return "Hello"

    cases = [{"expect": {"contains": "Hello"}}] * 2
    assert run(ws, pn.FunctionAgent(agent, []), *cases, concurrency=64, timeout=30).passed.all()
