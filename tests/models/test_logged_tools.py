"""Tools that only some providers have, as their logs are read."""

import json

import pytest

import pepe_nb as pn

CLOSE = {"type": "function", "name": "close", "description": "Close it.", "parameters": {"type": "object"}}
ASK = {"role": "user", "content": "Go."}
DONE = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Done."}]}


@pytest.fixture
def imported(ws, tmp_path):
    def read(*records):
        path = tmp_path / "log.jsonl"
        path.write_text("".join(json.dumps(record) + "\n" for record in records))
        return ws.trace(ws.import_traces(path).id.iloc[0])

    return read


def logged(call, tools=(), before=()):
    output = {"type": call["type"] + "_output", "call_id": "c", "output": "ok"}
    items = [*before, ASK, call | {"call_id": "c"}, output, DONE]
    return {"session_id": str(call), "model": "gpt-5", "tools": list(tools), "input": items}


def closing(namespace):
    return {"type": "function_call", "namespace": namespace, "name": "close", "arguments": '{"id": 7}'}


def test_a_namespace_is_part_of_a_tools_name(ws, imported):
    tools = [{"type": "namespace", "name": name, "tools": [CLOSE]} for name in ("news", "billing")]
    good, wrong = (imported(logged(closing(name), tools)) for name in ("news", "billing"))
    assert (good.tools, list(good.tool_schemas)) == (["news.close"], ["news.close", "billing.close"])
    expect = ws.promote(good, suite="mail", actions=True).expect
    assert not pn.check(expect, good) and pn.check(expect, wrong)


@pytest.mark.parametrize("namespace", [None, "functions", "close"])
def test_a_default_namespace_is_not(imported, namespace):
    assert imported(logged(closing(namespace), [CLOSE])).tools == ["close"]


def test_additional_tools_were_on_offer(imported):
    group = {"type": "namespace", "name": "billing", "tools": [CLOSE]}
    more = {"type": "additional_tools", "role": "developer", "tools": [group]}
    trace = imported(logged(closing("billing"), [CLOSE], before=[more]))
    assert list(trace.tool_schemas) == ["close", "billing.close"] and trace.tools_visible


@pytest.mark.parametrize("text", ["*** Begin Patch", '{"a": 1}', ""])
def test_free_text_is_the_argument_input(ws, imported, text):
    grammar = {"type": "grammar", "syntax": "lark", "definition": "start: PATCH"}
    tools = [{"type": "custom", "name": "apply_patch", "format": grammar}]
    call = {"type": "custom_tool_call", "name": "apply_patch"}
    good, wrong = (imported(logged(call | {"input": given}, tools)) for given in (text, "rm"))
    assert (good.calls[0].args, good.calls[0].status) == ({"input": text}, "ok")
    [(name, argument)] = good.tool_schemas["apply_patch"]["parameters"]["properties"].items()
    assert name == "input" and "start: PATCH" in argument["description"]
    assert wrong.calls[0].args == {"input": "rm"}


@pytest.mark.parametrize(
    ("call", "response", "kind"),
    [("toolCall", "toolResponse", "toolType"), ("tool_call", "tool_response", "tool_type")],
)
def test_geminis_tool_call_is_one_that_google_ran(imported, call, response, kind):
    parts = [
        {call: {"id": "a", kind: "GOOGLE_SEARCH_WEB", "args": {"queries": ["tides"]}}},
        {response: {"id": "a", kind: "GOOGLE_SEARCH_WEB", "response": {"high": "six"}}},
        {"text": "At six."},
    ]
    contents = [{"role": "user", "parts": [{"text": "When?"}]}, {"role": "model", "parts": parts}]
    trace = imported({"contents": contents})
    [step] = [step for step in trace.steps if step.kind == "server_tool"]
    assert (step.name, step.args, step.text) == (
        "google_search_web",
        {"queries": ["tides"]},
        '{"high": "six"}',
    )
    assert (trace.reply, trace.tools, trace.tools_visible) == ("At six.", [], True)


def test_the_agent_sdks_server_tool_is_no_call_of_the_agents(imported):
    blocks = [
        {"id": "srvtoolu_01", "name": "advisor", "input": {}},
        {"tool_use_id": "srvtoolu_01", "content": {"type": "advisor_result", "text": "Say six."}},
        {"text": "At six."},
    ]
    trace = imported(
        {"subtype": "init", "data": {"subtype": "init", "session_id": "s"}},
        {"content": "When?", "parent_tool_use_id": None},
        {"content": blocks, "model": "claude-sonnet-4-5", "parent_tool_use_id": None},
        {"subtype": "success", "num_turns": 1, "session_id": "s", "is_error": False, "result": "At six."},
    )
    [step] = [step for step in trace.steps if step.kind == "server_tool"]
    assert (step.name, trace.reply, trace.tools) == ("advisor", "At six.", []) and "Say six." in step.text
