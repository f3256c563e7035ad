import asyncio
import dataclasses
import inspect
import queue
import threading
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pydantic
import pytest

import pepe_nb as pn


@pn.tool
def find(number, **more):
    """Look an order up."""
    return {"order": number}


@pn.tool(name="refund")
async def pay_back(number):
    await asyncio.sleep(0)
    return "done"


def numbers(trace):
    return [call.args["number"] for call in trace.calls]


def test_a_turn_is_stored_with_its_calls(ws):
    with ws.record("Where is 7?", agent="support") as turn:
        assert find(7, full=True) == {"order": 7}
        turn.reply, turn.tokens_in, turn.cost = "Packed \ud83d\0.", np.int64(12), float("nan")
    trace = pn.Workspace(ws.home).trace(turn.trace.id)
    assert (trace.agent, trace.source, trace.outcome) == ("support", "recorded", "ok")
    assert (trace.prompt, trace.reply, trace.cost) == ("Where is 7?", "Packed \ufffd\0.", None)
    assert [(c.name, c.args, c.text) for c in trace.calls] == [
        ("find", {"number": 7, "full": True}, '{"order": 7}')
    ]
    assert list(ws.traces().tokens_in) == [12]
    assert ws.promote(trace.id).expect == {"tool_called": ["find"]}


def test_a_marked_tool_is_still_the_function():
    assert find(1) == {"order": 1}
    assert (find.__doc__, list(inspect.signature(find).parameters)) == (
        "Look an order up.",
        ["number", "more"],
    )
    assert inspect.iscoroutinefunction(pay_back)
    with pytest.raises(pn.PepeError, match="name="):
        pn.tool("find")


def test_errors_are_recorded_and_raised_unchanged(ws):
    class Unprintable(Exception):
        def __str__(self):
            raise RuntimeError

    @pn.tool
    def fragile():
        raise Unprintable

    with pytest.raises(Unprintable), ws.record("Hi") as turn:
        fragile()
    assert (turn.trace.outcome, turn.trace.error, turn.trace.calls[0].status) == (
        "error",
        "Unprintable",
        "error",
    )
    with pytest.raises(pn.PepeError, match="failed"):
        ws.promote(turn.trace.id)


def test_a_call_inside_a_tool_is_nested(ws):
    with ws.record("Hi") as turn:
        pn.tool(name="outer")(lambda: find(1))()
        find(2)
    outer, inner, after = ws.trace(turn.trace.id).calls
    assert [(call.nested, call.parent) for call in (outer, inner, after)] == [
        (False, None),
        (True, outer.id),
        (False, None),
    ]
    assert len({outer.id, inner.id, after.id}) == 3
    assert turn.trace.at <= outer.at <= inner.at <= after.at and outer.seconds >= inner.seconds >= 0


def test_the_decorator_forms(ws):
    @ws.record
    def plain(session, text):
        return {"answer": find(1)}

    @ws.record(agent="named")
    async def later(user, question):
        return await pay_back(2)

    @ws.record
    def chat(messages):
        return [*messages, {"role": "assistant", "content": "Bye."}]

    earlier = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello."}]
    assert plain("s1", "One") == {"answer": {"order": 1}}
    assert asyncio.run(later("ana", question="Two")) == "done"
    chat([*earlier, {"role": "user", "content": "Three"}])
    traces = ws.traces()[::-1]
    assert traces[["agent", "prompt", "reply", "tools"]].to_numpy().tolist() == [
        ["plain", "One", '{"answer": {"order": 1}}', ["find"]],
        ["named", "Two", "done", ["refund"]],
        ["chat", "Three", "Bye.", []],
    ]
    assert traces.session.iloc[0] == "s1"
    assert ws.trace(traces.id.iloc[2]).history == earlier


def test_the_set_up_and_context_are_kept(ws):
    before = [{"role": "user", "content": "Where is 6?"}, *account(("find", '{"number": 6}'))]
    with ws.record("And 7?", context=before, system_prompt="Be brief.", tools=[find, pay_back]) as turn:
        turn.meta["tier"], turn.reply = "gold", "Packed."
    ws.record(lambda messages: "Packed.", meta={"tier": "gold"}, tools=[find, pay_back])(
        [{"role": "system", "content": "Be brief."}, *before, {"role": "user", "content": "And 7?"}]
    )
    traces = [ws.trace(key) for key in ws.traces().id]
    assert len(traces) == 2
    for trace in traces:
        assert (trace.prompt, trace.system_prompt, trace.meta) == ("And 7?", "Be brief.", {"tier": "gold"})
        assert [message["role"] for message in trace.context] == ["user", "assistant", "tool", "assistant"]
        assert list(trace.tool_schemas) == ["find", "refund"]
        assert trace.tool_schemas["find"]["description"] == "Look an order up."


@pytest.mark.parametrize(
    ("value", "status"),
    [
        ("Error: no such order", "error"),
        ({"error": "gone"}, "error"),
        ({"error": None}, "ok"),
        ("Errors: 0", "ok"),
    ],
)
def test_a_result_that_reports_an_error(ws, value, status):
    with ws.record("Hi") as turn:
        assert pn.tool(name="look")(lambda: value)() is value
    assert turn.trace.calls[0].status == status


def test_tools_on_offer_may_be_schemas(ws):
    def offered(*names):
        schemas = [{"type": "function", "function": {"name": name, "parameters": {}}} for name in names]
        with ws.record("Hi", tools=schemas) as turn:
            turn.reply = "Hello."
        return list(turn.trace.tool_schemas), turn.trace.tools_visible

    assert offered("find") == (["find"], True)
    assert offered("find", "never_marked") == (["find", "never_marked"], False)


def test_concurrent_threads_sharing_a_pool_do_not_mix(ws):
    together, start = threading.Barrier(6), threading.Thread.start

    def serve(number):
        with ws.record(str(number)):
            together.wait()
            find(number)
            list(shared.map(find, [number] * 3))
            child = threading.Thread(target=find, args=(number,))
            child.start()
            child.join()
            together.wait()

    with ThreadPoolExecutor(2) as shared, ThreadPoolExecutor(6) as servers:
        shared.submit(find, -1).result()  # one of its threads is older than any turn
        list(servers.map(serve, range(6)))
    traces = [ws.trace(key) for key in ws.traces().id]
    assert {trace.prompt: numbers(trace) for trace in traces} == {str(n): [n] * 5 for n in range(6)}
    assert threading.Thread.start is start


def test_concurrent_tasks_do_not_mix(ws):
    async def serve(number):
        async with ws.record(str(number)) as turn:
            await asyncio.gather(pay_back(number), asyncio.create_task(pay_back(number)))
            await asyncio.to_thread(find, number)
            await asyncio.get_running_loop().run_in_executor(None, find, number)
        return turn.trace

    async def serve_all():
        return await asyncio.gather(*map(serve, range(8)))

    traces = asyncio.run(serve_all())
    assert [numbers(trace) for trace in traces] == [[number] * 4 for number in range(8)]
    assert not any(call.nested for trace in traces for call in trace.calls)


@pytest.mark.filterwarnings("error", "ignore::ResourceWarning")  # those are earlier tests' garbage
def test_a_failure_to_record_never_breaks_the_agent(ws, caplog):
    ws.home.mkdir()
    (ws.home / "pepe_nb").write_text("in the way")
    assert ws.record(lambda prompt: find(1))("Hi") == {"order": 1}
    assert "not recorded" in caplog.text


def test_recording_neither_fails_on_odd_values_nor_uses_them_up(ws):
    @dataclasses.dataclass
    class Rows:
        rows: object

    class Lazy(pydantic.BaseModel):
        rows: Iterable[int]

    echo, cycle = pn.tool(name="echo")(lambda value: value), []
    cycle.append(cycle)
    with ws.record(cycle) as turn:
        assert list(echo(iter([1, 2]))) == [1, 2]
        assert list(echo(Rows(n for n in (1, 2))).rows) == [1, 2]
        assert list(echo(Lazy(rows=iter([1, 2]))).rows) == [1, 2]
        for value in (cycle, b"\xff", object(), np.arange(3), {(1, 2): float("nan")}, "\ud83d"):
            assert echo(value) is value
        echo(changing := [1]).append(2)
        echo("x" * 200_000)
    calls = ws.trace(turn.trace.id).calls
    assert (len(calls), calls[-2].args, changing, calls[-1].clipped) == (11, {"value": [1]}, [1, 2], True)


def test_keys_from_the_environment_are_hidden(ws, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", key := "made-up-0123456789")
    with ws.record(f"Use {key}") as turn:
        turn.reply = find(key)
    assert key not in str(ws.trace(turn.trace.id).to_dict())
    assert turn.trace.prompt == "Use [hidden]"
    schemas = {"find": {"parameters": {"properties": {"key": {"default": key}}}}}
    with ws.record("Look it up") as turn:
        turn.reply = pn.Trace(reply="Done", tool_schemas=schemas)
    assert ws.trace(turn.trace.id).tool_schemas["find"]["parameters"]["properties"]["key"] == {
        "default": "[hidden]"
    }


def replay(ws, agent, expect, **options):
    ws.save_cases("s", [{"prompt": "Go.", "expect": expect}])
    return ws.run("s", agent=agent, progress=False, **{"tool_results": "live"} | options).iloc[0]


def test_a_recorded_agent_is_replayed_without_posing_as_traffic(ws):
    @ws.record
    def agent(prompt):
        return str(find(1))

    assert replay(ws, agent, {"tool_called": "find"}).passed
    assert len(ws.traces(source="recorded")) == 0 and len(ws.traces(source="eval")) == 1


def test_a_call_with_the_wrong_arguments_was_not_a_call(ws):
    def agent(prompt):
        with pytest.raises(TypeError):
            find(order=7)
        return "Sorry."

    failures = replay(ws, agent, {"tool_called": "find"}).failures
    assert failures == ["tool find was not called (its arguments were not valid)"]


def test_a_worker_that_outlives_its_recording_cannot_hide_a_call(ws):
    jobs = queue.Queue()

    def work():
        while number := jobs.get():
            find(number)
            jobs.task_done()

    def agent(prompt):
        find(2)
        jobs.put(1)
        jobs.join()
        return "Done."

    with ws.record("Started on first use"):
        threading.Thread(target=work, daemon=True).start()
    result = replay(ws, agent, {"max_tool_calls": 1}, tool_results="auto", timeout=20)
    jobs.put(None)
    assert "can't see" in result.failures[0]


def account(*calls):
    """Messages that tell of these calls."""
    messages = []
    for name, args in calls:
        asked = {"id": "c", "type": "function", "function": {"name": name, "arguments": args}}
        messages += [
            {"role": "assistant", "tool_calls": [asked]},
            {"role": "tool", "tool_call_id": "c", "content": "ok"},
        ]
    return [*messages, {"role": "assistant", "content": "Done."}]


def test_a_call_that_the_messages_leave_out_keeps_its_place(ws):
    def agent(prompt):
        asyncio.run(pay_back(1))
        find(1)
        return account(("search", "{}"), ("find", '{"number": "1"}'))

    result = replay(ws, agent, {"tool_order": ["find", "refund"]})
    assert (result.tools, result.passed) == (["refund", "search", "find"], False)


def test_a_call_told_twice_counts_once_and_is_matched_by_its_arguments(ws):
    with ws.record("Hi") as turn:
        find(2)
        turn.reply = account(("find", '{"number": "two"}'), ("find", '{"number": 2}'))
    assert numbers(turn.trace) == ["two", 2]


def test_tools_added_to_a_returned_trace_count(ws):
    def agent(prompt):
        trace = pn.Trace(reply="Done.", tools=["search"])
        trace.tools.append("bash")
        return trace

    assert replay(ws, agent, {"tool_not_called": "bash"}).failures == [
        "tool bash should not have been called"
    ]


def test_a_mark_on_a_namesake_does_not_make_a_listed_function_seen(ws):
    def erase():
        return "erased"

    pn.tool(name="erase")(lambda: None)
    with ws.record("Hi", tools=[erase]) as turn:
        turn.reply = erase()
    assert "can't see" in pn.check({"tool_not_called": "erase"}, turn.trace)[0]
