"""An agent function may return its messages, in any framework's dialect."""

import pytest
from support.model_server import call, say

from pepe_nb.errors import PepeError
from pepe_nb.recording.returned import read_returned


def last_turn(messages):
    return read_returned(messages, "").trace


def find_order(number: int) -> str:
    """Look up an order."""
    return f"Order {number} ships today."


def langgraph(server):
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    agent = create_agent(ChatOpenAI(model="m", base_url=server.url, api_key="none"), [find_order])
    return agent.invoke({"messages": [("user", "Hi"), ("ai", "Hello"), ("user", "Where is 7?")]})["messages"]


def pydantic_ai(server):
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    model = OpenAIChatModel("m", provider=OpenAIProvider(base_url=server.url, api_key="none"))
    return Agent(model, tools=[find_order], system_prompt="Be brief.").run_sync("Where is 7?").all_messages()


@pytest.mark.parametrize("framework", [langgraph, pydantic_ai])
def test_a_real_frameworks_messages(framework, server):
    server.script(
        call("nothing"), call("find_order", number="x"), call("find_order", number=7), say("Today.")
    )
    trace = last_turn(framework(server))
    assert (trace.prompt, trace.reply, trace.outcome) == ("Where is 7?", "Today.", "ok")
    assert [(step.name, step.status) for step in trace.calls] == [
        ("nothing", "unknown"),
        ("find_order", "invalid"),
        ("find_order", "ok"),
    ]
    assert (trace.calls[2].args, trace.calls[2].text) == ({"number": 7}, "Order 7 ships today.")
    assert (trace.tokens_in, trace.tokens_out) == (80, 20)


@pytest.mark.parametrize("framework", [langgraph, pydantic_ai])
def test_a_reply_that_was_cut_off_is_an_error(framework, server):
    server.script(say("It shi", "length"))
    trace = last_turn(framework(server))
    assert (trace.outcome, trace.error) == ("error", "the model's reply was cut off (finish reason length)")


DIALECTS = {
    "openai": [
        {"role": "assistant", "tool_calls": [{"id": "a", "function": {"name": "f", "arguments": '{"n":7}'}}]},
        {"role": "tool", "tool_call_id": "a", "content": "found"},
        {"role": "assistant", "content": "Today."},
    ],
    "openai functions": [
        {"role": "assistant", "content": None, "function_call": {"name": "f", "arguments": '{"n": 7}'}},
        {"role": "function", "name": "f", "content": "found"},
        {"role": "assistant", "content": [{"type": "text", "text": "Today."}]},
    ],
    "responses": [
        {"type": "reasoning", "summary": []},
        {"type": "web_search_call", "id": "w", "status": "completed"},
        {"type": "function_call", "id": "fc", "call_id": "a", "name": "f", "arguments": '{"n": 7}'},
        {"type": "function_call_output", "call_id": "a", "output": "found"},
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Today."}]},
    ],
    "anthropic": [
        {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "f", "input": {"n": 7}}]},
        {
            "role": "user",
            "content": [
                {"type": "tool_result", "tool_use_id": "a", "content": [{"type": "text", "text": "found"}]},
                {"type": "text", "text": "Go on."},
            ],
        },
        {
            "role": "assistant",
            "content": [
                {"type": "thinking", "thinking": "Hm."},
                {"type": "text", "text": "To"},
                {"type": "text", "text": "day.", "citations": []},
            ],
        },
    ],
    "gemini": [
        {"role": "model", "parts": [{"functionCall": {"name": "f", "args": {"n": 7}}}]},
        {"role": "user", "parts": [{"functionResponse": {"name": "f", "response": "found"}}]},
        {"role": "model", "parts": [{"text": "Hm.", "thought": True}, {"text": "Today."}]},
    ],
    "bedrock": [
        {"role": "assistant", "content": [{"toolUse": {"toolUseId": "a", "name": "f", "input": {"n": 7}}}]},
        {"role": "user", "content": [{"toolResult": {"toolUseId": "a", "content": [{"text": "found"}]}}]},
        {"role": "assistant", "content": [{"text": "Today."}]},
    ],
    "langchain dicts": [
        {"type": "ai", "data": {"content": "", "tool_calls": [{"id": "a", "name": "f", "args": {"n": 7}}]}},
        {"type": "tool", "data": {"content": "found", "tool_call_id": "a"}},
        {"lc": 1, "id": ["langchain", "AIMessageChunk"], "kwargs": {"content": "Today."}},
    ],
}


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("before", [[], [("user", "Hi"), *DIALECTS["openai"], ("user", "Where is 7?")]])
def test_every_dialect_gives_the_same_turn(dialect, before):
    trace = last_turn(before + DIALECTS[dialect])
    assert [(step.name, step.args, step.text) for step in trace.calls] == [("f", {"n": 7}, "found")]
    assert (trace.prompt, trace.reply) == ("Where is 7?" if before else None, "Today.")
    assert trace.tokens_in is None


def test_results_find_their_calls_out_of_order_and_with_reused_ids():
    def ask(*ids):
        return {"role": "assistant", "tool_calls": [{"id": i, "function": {"name": "f"}} for i in ids]}

    def answer(call_id, text):
        return {"role": "tool", "tool_call_id": call_id, "content": text}

    trace = last_turn([ask("a", "b"), answer("b", "2"), answer("a", "1"), ask("a"), answer("a", "3")])
    assert [step.text for step in trace.calls] == ["1", "2", "3"]
    assert trace.reply is None


def test_arguments_that_are_not_json_never_reached_the_tool():
    asked = {"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": '{"n":'}}]}
    assert last_turn([asked, {"role": "tool", "content": "Bad JSON"}]).calls[0].status == "invalid"


def test_an_earlier_turns_reply_is_not_this_ones():
    assert last_turn([("user", "Hi"), ("assistant", "Hello"), ("user", "Well?")]).reply is None


@pytest.mark.parametrize("value", [[], ["Today."], [{"order": 7}], [1, None]])
def test_other_lists_are_refused(value):
    with pytest.raises(PepeError, match="list of chat messages"):
        last_turn(value)
