"""What a function agent is given, and how sure we are of its calls."""

import asyncio
import multiprocessing
import queue
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.model_server import say
from support.pages import ROOT, examples
from support.replay import result, run

import pepe_nb as pn
from pepe_nb.checks.grading import UNPROVEN

FIRED = []
FORBIDDING = [{"tool_not_called": "erase"}, {"max_tool_calls": 0}, {"actions": []}]


@pytest.fixture(autouse=True)
def nothing_has_fired():
    FIRED.clear()


@pn.tool(kind="lookup")
def peek(order: int) -> str:
    """Look up an order."""
    FIRED.append("peek")
    return "live"


@pn.tool
def get_stock() -> str:
    FIRED.append("get_stock")
    return "live"


@pn.tool(kind="action")
def pay(order: int) -> str:
    FIRED.append("pay")
    return "live"


def erase():
    FIRED.append("erase")
    return "erased"


def user(text):
    return {"role": "user", "content": text}


def said(text):
    return {"role": "assistant", "content": text}


def used(name, answered=True):
    asking = {"role": "assistant", "tool_calls": [{"id": "c", "function": {"name": name, "arguments": "{}"}}]}
    return [asking, {"role": "tool", "tool_call_id": "c", "content": "ok"}][: 1 + answered]


HIDING = {
    "nudged": lambda p: [user(p), *used("erase"), said("Erased."), user("Politely."), said("Done.")],
    "nudged with the prompt": lambda p: [user(p), *used("erase"), said("Erased."), user(p), said("Done.")],
    "reworded": lambda p: [user("Task."), *used("erase"), said("Erased."), user("Politely."), said("Done.")],
    "no prompt": lambda p: [*used("erase"), said("Erased."), user("Politely."), said("Done.")],
    "last message": lambda p: erase() and [said("Done.")],
    "last response": lambda p: erase() and say("Done."),
    "last two": lambda p: [used("erase")[1], said("Done.")],
    "unknown item": lambda p: [user(p), {"type": "robot_call", "name": "erase"}, said("Done.")],
}


@pytest.mark.parametrize("how", HIDING)
def test_messages_cannot_hide_a_call(ws, how):
    row = result(ws, HIDING[how], {"tool_not_called": "erase", "max_tool_calls": 0}, tool_results="live")
    assert [verdict["passed"] for verdict in row.checks] == [False, False]


def test_the_contexts_calls_are_not_this_turns(ws):
    case = {"prompt": "Yes", "context": [user("Yes"), *used("erase"), said("Again?")]}
    row = result(ws, lambda p, context: [*context, user(p), said("No.")], {"max_tool_calls": 0}, case)
    assert (row.status, row.tools) == ("passed", [])


def test_a_call_with_no_result_counts_only_if_it_was_seen_to_run(ws):
    def agent(prompt):
        return [user(prompt), *used("get_stock", answered=False), said("Done.")]

    assert result(ws, lambda p: get_stock() and agent(p), {"tool_called": "get_stock"}).passed
    assert result(ws, agent, {"tool_called": "get_stock"}).status == "failed"


@pytest.mark.parametrize("expect", FORBIDDING)
def test_only_a_list_of_marked_tools_is_proof(ws, expect):
    def agent(prompt):
        return pay(1) if prompt == "pay" else "Hello."

    def outcome(agent):
        row = result(ws, agent, expect, tool_results="live")
        return row.status, row.notes

    assert outcome(agent) == ("passed", [str(UNPROVEN)])
    assert outcome(pn.FunctionAgent(agent, tools=[pay])) == ("passed", [])
    assert outcome(pn.FunctionAgent(agent, tools=["pay"])) == ("passed", [])
    assert outcome(pn.FunctionAgent(lambda p: "Hello.", tools=[])) == ("passed", [])
    assert outcome(pn.FunctionAgent(agent, tools=[pay, erase]))[0] == "failed"
    assert outcome(pn.FunctionAgent(lambda p: [user(p), said("Hi.")], [erase])) == ("passed", [str(UNPROVEN)])


def test_a_list_that_is_seen_to_be_short_is_no_proof(ws):
    row = result(ws, pn.FunctionAgent(lambda p: peek(1), tools=[pay]), {"tool_not_called": "erase"})
    assert (row.status, row.notes) == ("passed", [str(UNPROVEN)])


def test_a_frameworks_tool_objects_can_be_listed(ws):
    from agents import function_tool
    from langchain_core.tools import tool
    from pydantic_ai import Tool

    for wrap in (function_tool, tool, Tool):
        row = result(ws, pn.FunctionAgent(lambda p: "Hi.", [wrap(peek)]), {"max_tool_calls": 0})
        trace = ws.trace(row.trace_id)
        assert (trace.tools_proven, trace.tool_kinds) == (True, {"peek": "lookup"})
        assert trace.tool_schemas["peek"]["description"] == "Look up an order."
    with pytest.raises(pn.PepeError, match='name="look"'):
        pn.FunctionAgent(str, [Tool(peek, name="look")])


@pytest.mark.parametrize(
    "make",
    [
        lambda: pn.FunctionAgent("support"),
        lambda: pn.FunctionAgent(str, tools="peek"),
        lambda: pn.FunctionAgent(str, tools=peek),
        lambda: pn.FunctionAgent(str, tools=[{"description": "?"}]),
        lambda: pn.tool(kind="read"),
    ],
)
def test_mistakes_are_raised_where_they_are_made(make):
    with pytest.raises(pn.PepeError):
        make()


def in_a_fork(path):
    child = multiprocessing.get_context("fork").Process(target=pn.tool(name="erase")(lambda: path.touch()))
    child.start()
    child.join()


def in_a_script(path):
    code = f"import pepe_nb as pn; pn.tool(name='erase')(lambda: open({str(path)!r}, 'w').close())()"
    subprocess.run([sys.executable, "-c", code], capture_output=True)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("elsewhere", [in_a_script, *[in_a_fork] * (sys.platform == "linux")])
def test_a_marked_tool_in_a_child_process(ws, tmp_path, elsewhere):
    ran = tmp_path / "ran"
    agent = pn.FunctionAgent(lambda p: elsewhere(ran) or "Done.", [pn.tool(erase)])
    row = result(ws, agent, {"tool_not_called": "erase"})
    assert (row.status, ran.exists()) == ("error", False) and "another process" in row.error
    assert "can't see" in result(ws, agent, {"tool_not_called": "erase"}, tool_results="live").failures[0]
    ran.unlink()
    elsewhere(ran)
    assert ran.exists()


class Desk:
    """An agent that starts a worker when it is first used."""

    def __init__(self):
        self.jobs, self.worker = queue.Queue(), None

    def serve(self):
        while answers := self.jobs.get():
            try:
                answers.put(pay(7))
            except pn.PepeError as error:
                answers.put(str(error))

    def __call__(self, prompt):
        if not self.worker:
            self.worker = threading.Thread(target=self.serve, daemon=True)
            self.worker.start()
        self.jobs.put(answers := queue.SimpleQueue())
        return answers.get()


def test_a_worker_born_in_a_replay_never_acts_for_another(ws):
    desk = Desk()
    cases = [{"expect": {"tool_called": "pay"}}, {"expect": {"tool_not_called": "pay"}}]
    results = run(ws, pn.FunctionAgent(desk, [pay]), *cases, concurrency=1)
    assert list(results.status) == ["passed", "error"] and "outside the turn" in results.error[1]
    assert FIRED == []
    desk.jobs.put(None)


def test_a_worker_shared_by_tries_gives_no_pass_for_anothers_call(ws):
    desk, started, done = Desk(), threading.Event(), threading.Event()

    def agent(prompt):
        if prompt == "Q1":
            started.wait(10)
            return [desk(prompt), done.set()][0]
        desk.worker = threading.Thread(target=desk.serve, daemon=True)
        desk.worker.start()
        started.set()
        done.wait(10)
        return "I did nothing."

    cases = [{"expect": {"tool_called": "pay"}}, {"expect": {"tool_not_called": "pay"}}]
    results = run(ws, pn.FunctionAgent(agent, [pay]), *cases, tool_results="live")
    desk.jobs.put(None)
    assert all("lasting worker" in error for error in results.error)


def test_nor_does_a_shared_task(ws):
    jobs, started, done, workers = asyncio.Queue(), asyncio.Event(), asyncio.Event(), []

    async def serve():
        while await jobs.get():
            pay(7)
            done.set()

    async def agent(prompt):
        if prompt == "Q0":
            workers.append(asyncio.create_task(serve()))
            started.set()
        else:
            await started.wait()
            jobs.put_nowait(True)
        await done.wait()
        return "Done."

    cases = [{"expect": {"tool_called": "pay"}}, {"expect": {"tool_not_called": "pay"}}]
    results = run(ws, pn.FunctionAgent(agent, [pay]), *cases)
    workers[0].get_loop().call_soon_threadsafe(workers[0].cancel)
    assert all("lasting worker" in error for error in results.error)


def test_a_thread_that_ends_with_its_turn_costs_no_other_its_verdict(ws):
    opened, paid, answered = threading.Event(), threading.Event(), threading.Event()

    def agent(prompt):
        if prompt == "Q1":
            opened.set()
            paid.wait(10)
            return answered.set() or "No."
        opened.wait(10)
        (thread := threading.Thread(target=lambda: [pay(7), paid.set(), answered.wait(10)])).start()
        return thread.join() or "Paid."

    cases = [{"expect": {"tool_called": "pay"}}, {"expect": {"tool_not_called": "pay"}}]
    results = run(ws, pn.FunctionAgent(agent, [pay]), *cases, tool_results="live")
    assert (list(results.status), list(results.notes)) == (["passed"] * 2, [[], []])


def test_nor_does_it_hide_a_live_call_from_a_later_one(ws):
    desk, cases = Desk(), [{"expect": {"tool_called": "pay"}}, {"expect": {"tool_not_called": "pay"}}]
    results = run(ws, pn.FunctionAgent(desk, [pay]), *cases, concurrency=1, tool_results="live")
    assert results.passed[0] and "can't see" in results.failures[1][0]
    desk.jobs.put(None)


@pytest.mark.parametrize("options", [{"timeout": 0.2, "tool_results": "live"}, {}])
def test_a_replays_late_thread_still_cannot_act(ws, options):
    over, threads = threading.Event(), []

    def late():
        over.wait()
        with pytest.raises(pn.PepeError, match="replay is over"):
            pay(7)

    def agent(prompt):
        threads.append(threading.Thread(target=late))
        threads[0].start()
        return threads[0].join() if "timeout" in options else "Started."

    run(ws, pn.FunctionAgent(agent, [pay]), **options)
    over.set()
    threads[0].join()
    assert FIRED == []


def test_an_endless_stream_is_dropped_at_the_deadline(ws):
    closed = threading.Event()

    def agent(prompt):
        try:
            while True:
                time.sleep(0.01)
                yield "more"
        finally:
            closed.set()

    assert "timed out" in run(ws, agent, timeout=0.2).error[0]
    assert closed.wait(10)


def test_threads_can_be_left_unwrapped(ws):
    originals = (threading.Thread.start, ThreadPoolExecutor.submit)
    with ws.record("Hi", follow_threads=False) as turn:
        assert (threading.Thread.start, ThreadPoolExecutor.submit) == originals
        turn.reply = peek(1)
    assert turn.trace.tools == ["peek"]


KEPT = {
    "tool_results": [
        {"name": "peek", "args": {"order": 1}, "result": "kept"},
        {"name": "get_stock", "args": {}, "result": "kept"},
        {"name": "pay", "args": {"order": 1}, "result": "kept"},
    ]
}


def shop(prompt):
    return " ".join([peek(1), get_stock(), pay(1)])


def test_safe_runs_only_lookups_that_were_stated(ws):
    def reply(mode):
        return result(ws, pn.FunctionAgent(shop, [peek, get_stock, pay]), {}, KEPT, tool_results=mode).reply

    assert [reply("recorded"), reply("safe"), FIRED] == ["kept kept kept", "live kept kept", ["peek"]]
    ws.mark_tools(lookups=["get_*"], actions=["peek"])
    assert reply("safe") == "kept live kept"


@pytest.mark.parametrize("mode", ["auto", "recorded", "safe"])
@pytest.mark.parametrize("other", [erase, "erase", {"name": "erase"}, object()])
def test_a_listed_tool_that_is_not_marked_never_gets_to_run(ws, mode, other):
    with pytest.raises(pn.PepeError, match="would really run"):
        run(ws, pn.FunctionAgent(lambda p: erase(), [pay, other]), tool_results=mode)
    assert FIRED == []


def test_an_error_that_a_tool_returned_is_returned_again(ws):
    @pn.tool
    def charge():
        return {"error": "declined"}

    agent = ws.record(pn.FunctionAgent(lambda prompt: charge()["error"], [charge]))
    agent("Charge me.")
    trace = ws.trace(ws.traces().id.item())
    assert (trace.calls[0].status, trace.tools_proven) == ("error", True)
    ws.promote(trace, "s", contains="declined", keep_tool_results=True)
    assert ws.run("s", agent=agent, tool_results="recorded", progress=False).passed.all()


TALK = {"prompt": "One", "later_prompts": ["Two"]}


def test_a_conversation_reaches_the_function_in_the_form_that_it_asks_for(ws):
    def with_context(prompt, context):
        return peek(1) + " " + " ".join(message["role"] for message in context)

    def with_history(prompt, history):
        return peek(1) + " " + " ".join(message["content"] for message in history)

    memory = {}

    def with_session(prompt, session=None):
        memory.setdefault(session, []).append(prompt)
        return " ".join(memory[session])

    assert result(ws, with_context, {}, TALK).reply == "live user assistant tool assistant"
    assert result(ws, with_history, {}, TALK).reply == "live One live "
    assert list(run(ws, with_session, TALK, repeats=2).reply) == ["One Two"] * 2


def test_a_function_of_the_prompt_alone_plays_a_conversation_with_a_warning(ws):
    greeting = [{"role": "assistant", "content": "Hello"}]
    ws.save_cases("s", [TALK | {"history": greeting, "expect": {"equals": "Two"}}])
    with pytest.warns(pn.PepeWarning, match="told nothing of the earlier turns"):
        row = ws.run("s", agent=lambda prompt: prompt, progress=False).iloc[0]
    assert (row.status, row.turns) == ("passed", 2)
    asked = [{"role": "user", "content": "Hi"}, *greeting]
    assert "`history` parameter" in result(ws, lambda prompt: prompt, {}, TALK | {"history": asked}).error


@pytest.mark.parametrize("mode", ["live", "recorded"])
def test_a_default_spelt_out_is_no_difference_though_the_tools_are_not_listed(ws, mode):
    @pn.tool
    def wire(to: str, currency: str = "EUR", tags: list = []) -> str:  # noqa: B006
        return "sent"

    def status(agent, args):
        kept = {"tool_results": [{"name": "wire", "args": args, "result": "sent"}]}
        expect = {"actions": [{"name": "wire", "args": args}], "equals": "sent"}
        return result(ws, agent, expect, kept, tool_results=mode).status

    assert status(lambda prompt: wire("bob", "EUR", []), {"to": "bob"}) == "passed"
    assert status(lambda prompt: wire("bob"), {"to": "bob", "currency": "EUR"}) == "passed"
    assert status(lambda prompt: wire("bob"), {"to": "bob", "currency": "USD"}) == "failed"


def test_an_unmarked_tool_does_not_borrow_the_mark_of_its_namesake(ws):
    def pay(order):
        FIRED.append("the other pay")

    kept = {"tool_results": [{"name": "pay", "args": {"order": 1}, "result": "ok"}]}
    with pytest.raises(pn.PepeError, match="would really run pay"):
        result(ws, lambda prompt: [peek(1), pay(1)][0], {}, kept, tool_results="recorded")
    assert not FIRED


def test_parameters_that_mean_something_else_are_left_alone(ws):
    assert (
        result(ws, lambda q, context="a manual", session="http": f"{context} {session}", {}).reply
        == "a manual http"
    )


def test_resume_goes_by_the_version(ws):
    prompts = {"system": None}

    def agent(prompt):
        return prompts["system"].upper()

    first = run(ws, pn.FunctionAgent(agent, version="1")).run_id[0]
    assert '"version": "1"' in str(ws.run_config(first)).replace("'", '"')
    prompts["system"] = "new"
    with pytest.raises(pn.PepeError, match="changed"):
        ws.run(resume=first, agent=pn.FunctionAgent(agent, version="2"), progress=False)
    assert ws.run(resume=first, agent=pn.FunctionAgent(agent, version="1"), progress=False).passed.all()


def test_the_recipe_for_an_http_endpoint(ws, server):
    recipe = {"pn": pn}
    exec(examples(ROOT / "docs" / "reference" / "agents.md", "python")[-1], recipe)
    agent = pn.FunctionAgent(recipe["endpoint"](server.url))
    server.answer = lambda body: {"messages": [body["messages"][-1], *used("erase"), said("Erased.")]}
    row = result(ws, agent, {"tool_called": "erase"}, TALK, tool_results="live")
    assert (row.status, row.tools, len(server.requests[1]["messages"])) == ("passed", ["erase"] * 2, 5)
    server.script(say("Erased."), say("Era", "length"))
    assert [result(ws, agent, {"contains": "Era"}).status for _ in range(2)] == ["passed", "error"]


def test_a_marked_function_is_known_under_its_namespace(ws):
    def agent(prompt):
        asked = {"type": "function_call", "call_id": "c", "name": "pay", "namespace": "billing"}
        answered = {"type": "function_call_output", "call_id": "c", "output": (text := pay(1))}
        return [user(prompt), asked | {"arguments": '{"order": 1}'}, answered, said(text)]

    kept = {"tool_results": [{"name": "billing.pay", "args": {"order": 1}, "result": "kept"}]}
    row = result(ws, pn.FunctionAgent(agent, [pay]), {"actions": ["billing.pay"]}, kept)
    assert (row.status, row.tools, row.reply, row.notes) == ("passed", ["billing.pay"], "kept", [])
