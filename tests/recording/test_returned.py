"""What real clients and frameworks return, in a replay and in a recording alike."""

import asyncio
import inspect
import json
from collections.abc import AsyncIterable, Iterator

import pydantic
import pytest
from support import frameworks as fw
from support.model_server import call, say
from support.replay import result

import pepe_nb as pn

FIRED = []


@pn.tool
def find(order: int) -> str:
    """Look up an order."""
    FIRED.append(order)
    return "shipped"


def cancel(order: int) -> str:
    """Cancel an order."""
    FIRED.append(order)
    return "cancelled"


def asked(prompt):
    return [{"role": "user", "content": prompt}]


async def use(agent):
    """Call it as its user would, reading any stream."""
    value = await agent("Q0") if inspect.iscoroutinefunction(agent) else await asyncio.to_thread(agent, "Q0")
    if hasattr(value, "stream_events"):
        value = value.stream_events()
    if isinstance(value, AsyncIterable):
        assert [chunk async for chunk in value]
    elif isinstance(value, Iterator):
        assert list(value)
    await asyncio.sleep(0)


def replayed(ws, agent):
    return ws.trace(result(ws, agent, {"matches": "."}, tool_results="live").trace_id)


def recorded(ws, agent):
    asyncio.run(use(ws.record(agent)))
    return ws.trace(ws.traces().id.item())


@pytest.fixture(params=[replayed, recorded])
def trace_of(request, ws):
    FIRED.clear()
    return lambda agent: request.param(ws, agent)


def client_agent(url, api, stream, waits):
    import anthropic
    import openai

    def create(prompt):
        if api == "anthropic":
            client = (anthropic.AsyncAnthropic if waits else anthropic.Anthropic)(base_url=url, api_key="k")
            return client.messages.create(model="m", max_tokens=9, messages=asked(prompt), stream=stream)
        client = (openai.AsyncOpenAI if waits else openai.OpenAI)(base_url=url, api_key="k")
        if api == "responses":
            return client.responses.create(model="m", input=prompt, stream=stream)
        return client.chat.completions.create(model="m", messages=asked(prompt), stream=stream)

    async def awaited(prompt):
        return await create(prompt)

    return awaited if waits else create


USE = {"type": "tool_use", "id": "t1", "name": "find", "input": {"order": 7}}
CUT = {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
APIS = {  # a good answer, one that is cut off, one that ends on a call, and the way to stream them
    "chat": (
        say("It has shipped.") | {"model": "gpt-4o"},
        say("It has", "length"),
        call("find", order=7),
        fw.chat_stream,
    ),
    "responses": (
        fw.response(fw.output_text("It has shipped.")),
        fw.response(fw.output_text("It has"), **CUT),
        fw.response(fw.function_call("find", order=7), fw.output_text("Looking.")),
        fw.response_stream,
    ),
    "anthropic": (
        fw.claude("It has shipped."),
        fw.claude("It has", "max_tokens"),
        fw.claude("Looking.", "tool_use", USE),
        fw.claude_stream,
    ),
}


@pytest.mark.parametrize(("stream", "waits"), [(False, False), (True, False), (True, True)])
@pytest.mark.parametrize("api", APIS)
def test_a_clients_response(trace_of, server, api, stream, waits):
    good, _, _, streamed = APIS[api]
    server.script(streamed(good) if stream else good)
    trace = trace_of(client_agent(server.url, api, stream, waits))
    assert (trace.error, trace.reply, trace.model) == (None, "It has shipped.", good["model"])
    assert (trace.tokens_in, trace.tokens_out, trace.cost_estimated) == (20, 5, True)
    assert trace.cost == pytest.approx(45e-6 if api == "anthropic" else 100e-6)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", APIS)
def test_a_clients_unfinished_response(ws, server, api, stream):
    good, cut, calling, streamed = APIS[api]
    server.script(
        *([streamed(cut), streamed(calling), streamed(good, cut=True)] if stream else [cut, calling])
    )
    agent = client_agent(server.url, api, stream, waits=False)
    assert "cut off" in replayed(ws, agent).error
    waiting = replayed(ws, agent)
    assert waiting.error == "the turn ended on a call of find that was never run"
    assert [(step.args, step.status) for step in waiting.calls] == [({"order": 7}, "unanswered")]
    assert not stream or replayed(ws, agent).outcome == "error"


def test_a_stream_that_has_yet_to_be_entered(ws, server):
    import anthropic

    server.answer = lambda body: fw.claude_stream(fw.claude("It has shipped."))
    for kind in (anthropic.Anthropic, anthropic.AsyncAnthropic):
        messages = kind(base_url=server.url, api_key="k").messages
        trace = replayed(ws, lambda p, m=messages: m.stream(model="m", max_tokens=9, messages=asked(p)))
        assert (trace.error, trace.reply, trace.tokens_out) == (None, "It has shipped.", 5)


def test_a_refusal_is_known_for_one(trace_of, server):
    server.script(say(None, refusal="I can't."))
    trace = trace_of(client_agent(server.url, "chat", stream=False, waits=False))
    assert (trace.reply, trace.refused) == ("I can't.", True)


def sdk_run(url, tools, **settings):
    from agents import Runner

    async def agent(prompt):
        return await Runner.run(fw.agents_sdk(url, tools, **settings), prompt)

    return agent


def sdk_stream(url, tools):
    from agents import Runner

    async def agent(prompt):
        return Runner.run_streamed(fw.agents_sdk(url, tools), prompt)

    return agent


def pydantic_run(url, tools, **settings):
    async def agent(prompt):
        return await fw.pydantic_agent(url, tools, **settings).run(prompt)

    return agent


def pydantic_stream(url, tools):
    async def agent(prompt):
        async with fw.pydantic_agent(url, tools).run_stream(prompt) as stream:
            async for text in stream.stream_text(delta=True):
                yield text
        yield stream

    return agent


@pytest.mark.parametrize("build", [sdk_run, sdk_stream, pydantic_run, pydantic_stream])
def test_a_frameworks_result(trace_of, server, build):
    server.answer = fw.scripted(
        call("find", order="x"), call("find", order=7), call("cancel", order=7), say("Cancelled.")
    )
    trace = trace_of(build(server.url, [find, cancel]))
    assert (trace.error, trace.reply, trace.system_prompt) == (None, "Cancelled.", "Be brief.")
    assert [(step.name, step.args["order"], step.status) for step in trace.calls] == [
        ("find", "x", "invalid"),
        ("find", 7, "ok"),
        ("cancel", 7, "ok"),
    ]
    assert (trace.model, trace.tokens_in, trace.tokens_out, trace.tools_visible) == ("gpt-4o", 80, 20, True)
    assert (trace.cost, trace.cost_estimated) == (pytest.approx(400e-6), True)


def test_the_agents_sdk_on_the_responses_api(trace_of, server):
    server.script(fw.response(fw.function_call("find", order=7)), fw.response(fw.output_text("Shipped.")))
    trace = trace_of(sdk_run(server.url, [find, cancel], api="responses"))
    assert [step.kind for step in trace.steps] == ["usage", "tool", "usage", "assistant"]
    assert (trace.reply, trace.calls[0].id, trace.tokens_in) == ("Shipped.", "call_1", 40)
    assert trace.tool_schemas["cancel"]["description"] == "Cancel an order."


class Status(pydantic.BaseModel):
    state: str


@pytest.mark.parametrize(
    ("build", "answer"),
    [(sdk_run, say('{"state": "late"}')), (pydantic_run, call("final_result", state="late"))],
)
def test_a_structured_output_is_the_reply(trace_of, server, build, answer):
    server.script(answer)
    trace = trace_of(build(server.url, [], output_type=Status))
    assert (trace.error, json.loads(trace.reply), trace.tools) == (None, {"state": "late"}, [])


def sdk_approval(url):
    from agents import function_tool

    return sdk_run(url, [function_tool(find, needs_approval=True)])


def pydantic_approval(url):
    from pydantic_ai import DeferredToolRequests, Tool

    return pydantic_run(url, [Tool(find, requires_approval=True)], output_type=[str, DeferredToolRequests])


def pydantic_approval_messages(url):
    async def agent(prompt):
        return (await pydantic_approval(url)(prompt)).all_messages()

    return agent


def graph_interrupt(url):
    return lambda prompt: fw.graph(url, [find], interrupt_before=["tools"]).invoke(
        {"messages": asked(prompt)}
    )


@pytest.mark.parametrize(
    "build", [sdk_approval, pydantic_approval, pydantic_approval_messages, graph_interrupt]
)
def test_a_call_that_waits_for_approval_was_not_made(trace_of, server, build):
    server.script(call("find", order=7))
    trace = trace_of(build(server.url))
    assert (trace.outcome, [step.status for step in trace.calls], FIRED) == ("error", ["unanswered"], [])


def test_a_hand_off_is_no_tool_that_really_ran(ws, server):
    from agents import Runner

    async def agent(prompt):
        orders = fw.agents_sdk(server.url, [find], name="orders")
        return await Runner.run(fw.agents_sdk(server.url, handoffs=[orders]), prompt)

    FIRED.clear()
    server.answer = fw.scripted(call("transfer_to_orders"), call("find", order=7), say("Late."))
    case = {"tool_results": [{"name": "find", "args": {"order": 7}, "result": "late"}]}
    row = result(ws, pn.FunctionAgent(agent, [find]), {"max_tool_calls": 2}, case, tool_results="recorded")
    assert (row.status, row.tools, row.notes, FIRED) == ("passed", ["transfer_to_orders", "find"], [], [])


def words(prompt):
    yield "It has "
    yield find(7)


async def awaited_words(prompt):
    yield "It has "
    await asyncio.sleep(0)
    yield find(7)


@pytest.mark.parametrize("agent", [words, awaited_words, lambda prompt: (word for word in words(prompt))])
def test_a_generator_of_text(trace_of, agent):
    trace = trace_of(agent)
    assert (trace.error, trace.reply, trace.tools) == (None, "It has shipped", ["find"])


@pytest.mark.parametrize("mode", ["values", "messages"])
def test_a_graphs_stream(trace_of, server, mode):
    server.answer = fw.scripted(call("cancel", order=7), say("Cancelled."))
    graph = fw.graph(server.url, [cancel])
    trace = trace_of(lambda prompt: graph.stream({"messages": asked(prompt)}, stream_mode=mode))
    assert (trace.error, trace.reply, trace.tools, trace.tools_visible) == (
        None,
        "Cancelled.",
        ["cancel"],
        True,
    )


def test_the_other_helpers_for_streaming(ws, server):
    import openai

    server.answer = lambda body: fw.chat_stream(say("It has shipped."))
    chat = openai.OpenAI(base_url=server.url, api_key="k").chat.completions

    def read_to_the_end(prompt):
        with fw.pydantic_agent(server.url).run_stream_sync(prompt) as stream:
            yield from stream.stream_text(delta=True)
        yield stream

    for agent in (lambda prompt: chat.stream(model="m", messages=asked(prompt)), read_to_the_end):
        trace = replayed(ws, agent)
        assert (trace.error, trace.reply, trace.tokens_out) == (None, "It has shipped.", 5)


def test_a_langchain_models_stream(trace_of, server):
    from langchain_openai import ChatOpenAI

    server.script(fw.chat_stream(say("It has shipped.")))
    trace = trace_of(lambda prompt: ChatOpenAI(model="m", base_url=server.url, api_key="k").stream(prompt))
    assert (trace.error, trace.reply, trace.tokens_in) == (None, "It has shipped.", 20)


def test_a_stream_that_breaks_or_holds_something_else_is_an_error(ws):
    def breaks(prompt):
        yield "It has shipped"
        raise OSError("gone")

    assert replayed(ws, breaks).error == "OSError: gone"
    assert "stream gave int" in replayed(ws, lambda prompt: iter(["It", 4])).error


def test_a_recorded_stream_is_passed_on_as_it_comes_and_keeps_only_its_own_calls(ws):
    agent = ws.record(words)
    assert inspect.isgeneratorfunction(agent) and inspect.isasyncgenfunction(ws.record(awaited_words))
    stream = agent("One")
    assert next(stream) == "It has " and ws.traces().empty
    find(8)
    assert list(stream) == ["shipped"]
    assert [step.args for step in ws.trace(ws.traces().id.item()).calls] == [{"order": 7}]
    dropped = agent("Two")
    next(dropped)
    dropped.close()
    assert ws.traces(outcome="error")[["prompt", "reply"]].to_numpy().tolist() == [["Two", "It has "]]


def test_an_unknown_frameworks_result_may_hold_calls(ws):
    import httpx

    for value, visible in ((httpx.URL("http://localhost/answer"), False), (Status(state="late"), True)):
        with ws.record("Hi") as turn:
            turn.reply = value
        assert (turn.trace.tools_visible, turn.trace.outcome) == (visible, "ok")


@pytest.mark.parametrize(
    ("items", "expect", "status"),
    [
        (
            [{"type": "web_search_call", "id": "1"}, {"role": "assistant", "content": "Hi"}],
            {"max_tool_calls": 0},
            "failed",
        ),
        (
            [{"role": "assistant", "content": "Hi"}, {"type": "mcp_approval_request", "name": "pay"}],
            {},
            "error",
        ),
        ([{"role": "assistant", "content": "\u200b"}], {"not_contains": "sorry"}, "failed"),
    ],
)
def test_a_hosted_call_an_awaited_approval_and_an_invisible_reply_do_not_pass(ws, items, expect, status):
    assert result(ws, lambda prompt: [*asked(prompt), *items], expect).status == status


def test_a_call_that_outlasts_its_turn_is_noted(ws):
    @pn.tool
    async def pay():
        await asyncio.Event().wait()

    async def agent(prompt):
        tasks.append(asyncio.create_task(pay()))
        await asyncio.sleep(0)
        return find(7)

    tasks = []
    assert result(ws, agent, {}, tool_results="live").notes == ["pay was still running when the turn ended"]
    if not (loop := tasks[0].get_loop()).is_closed():
        loop.call_soon_threadsafe(tasks[0].cancel)


def test_a_generator_may_pass_on_a_models_empty_deltas(trace_of):
    def agent(prompt):
        yield from (None, "Hel", "lo", None)

    assert trace_of(agent).reply == "Hello"


@pytest.mark.parametrize("method", ["run_stream", "run_stream_events"])
def test_pydantic_ais_stream_that_has_yet_to_be_entered(ws, server, method):
    server.answer = fw.scripted(call("find", order=7), say("It has shipped."))
    trace = replayed(ws, lambda prompt: getattr(fw.pydantic_agent(server.url, [find]), method)(prompt))
    assert (trace.reply, trace.tools, trace.tokens_out) == ("It has shipped.", ["find"], 10)


def test_pydantic_ais_hosted_calls_go_by_their_tools_names(ws, server):
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIResponsesModel
    from pydantic_ai.providers.openai import OpenAIProvider

    listing = {"type": "mcp_list_tools", "id": "m1", "server_label": "search", "tools": []}
    ran = {
        "type": "mcp_call",
        "id": "m2",
        "server_label": "search",
        "name": "erase",
        "arguments": '{"id": 7}',
    }
    server.script(fw.response(listing, ran | {"output": "Gone."}, fw.output_text("Done.")))
    agent = Agent(OpenAIResponsesModel("gpt-4o", provider=OpenAIProvider(base_url=server.url, api_key="k")))
    trace = replayed(ws, lambda prompt: agent.run(prompt))
    assert pn.check({"actions": [{"name": "erase", "args": {"id": 7}}], "tool_called": "erase"}, trace) == []
    assert pn.check({"tool_not_called": "erase"}, trace) != []
