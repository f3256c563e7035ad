"""Record, promote, break and catch, with real frameworks against a loopback model."""

import asyncio

import pytest
from support.model_server import call_then_quote, prompt_of, say
from support.replay import result

import pepe_nb as pn

FIRED = []


@pn.tool
def find_order(order: str, verbose: bool = False) -> str:
    """Look up an order."""
    FIRED.append(order)
    return f"{order} has shipped"


def cancel(order: str) -> str:
    """Cancel an order."""
    FIRED.append(order)
    return "cancelled"


def pydantic_ai(url, instructions, tools, *, messages):
    from openai import AsyncOpenAI
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    # A connection that was kept open can't outlive the asyncio.run in which it was made.
    client = AsyncOpenAI(base_url=url, api_key="k", default_headers={"Connection": "close"})
    model = OpenAIChatModel("m", provider=OpenAIProvider(openai_client=client))
    agent = Agent(model, instructions=instructions, tools=tools)

    async def support(prompt):
        done = await agent.run(prompt)
        return done.new_messages() if messages else done.output

    return support


def langgraph(url, instructions, tools, *, messages):
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    graph = create_agent(ChatOpenAI(model="m", base_url=url, api_key="k"), tools, system_prompt=instructions)

    def support(prompt):
        state = graph.invoke({"messages": [{"role": "user", "content": prompt}]})
        return state if messages else state["messages"][-1].content

    return support


@pytest.fixture(params=[pydantic_ai, langgraph])
def build(request, server):
    def answer(body):
        if "Use tools" not in body["messages"][0]["content"]:
            return say("It has shipped, I suppose.")
        name, order = prompt_of(body).split()
        return call_then_quote(name, order=order)(body)

    FIRED.clear()
    server.answer = answer
    return lambda *args, messages=False: request.param(server.url, *args, messages=messages)


@pytest.mark.parametrize("messages", [False, True])
def test_record_promote_break_and_catch(ws, build, messages):
    support = ws.record(build("Use tools.", [find_order], messages=messages))
    if asyncio.iscoroutine(reply := support("find_order 7")):
        asyncio.run(reply)
    case = ws.promote(ws.traces().id[0], "s", contains="shipped", keep_tool_results=True)
    assert case.expect["tool_called"] == ["find_order"]

    live = ws.run("s", agent=support, repeats=3, progress=False)
    assert live.passed.all(), list(live.error)
    assert [list(tools) for tools in live.tools] == [["find_order"]] * 3
    assert ws.run("s", agent=support, tool_results="recorded", progress=False).passed.all()
    assert len(FIRED) == 4

    broken = ws.run("s", agent=build("Guess.", [find_order], messages=messages), progress=False)
    assert list(broken.failures[0]) == ["tool find_order was not called"]


def test_unmarked_tools_are_seen_only_in_messages(ws, build):
    case, tools, live = {"prompt": "cancel 7"}, [find_order, cancel], {"tool_results": "live"}
    assert result(
        ws, build("Use tools.", tools, messages=True), {"tool_called": "cancel"}, case, **live
    ).passed
    assert (
        "can't see" in result(ws, build("Use tools.", tools), {"max_tool_calls": 0}, case, **live).failures[0]
    )


def test_an_unmarked_tool_cannot_run_in_a_replay(ws, build):
    case = {"prompt": "cancel 7", "tool_results": [{"name": "find_order", "result": "shipped"}]}
    tools = [find_order, cancel]
    with pytest.raises(pn.PepeError, match="would really run cancel"):
        result(ws, pn.FunctionAgent(build("Use tools.", tools), tools), {}, case)
    assert FIRED == []
