"""The messages that SDKs store for their chat UIs."""

import json

import pandas as pd
import pytest

import pepe_nb as pn

pytestmark = pytest.mark.filterwarnings("error::pepe_nb.notes.PepeWarning")
ASKED = {"role": "user", "parts": [{"type": "text", "text": "Where is 7?"}]}
BEFORE, REPLY = ({"type": "text", "text": text} for text in ("Looking.", "Today."))
STEP, ARGS = {"type": "step-start"}, {"number": 7}
CALL = {
    "type": "tool-find",
    "toolCallId": "c",
    "state": "output-available",
    "input": ARGS,
    "output": "Packed.",
}
OLD = {"state": "result", "toolCallId": "c", "toolName": "find", "args": ARGS, "result": "Packed."}
INVOKED = [BEFORE, {"type": "tool-invocation", "toolInvocation": OLD}, REPLY]
TANSTACK = {
    "type": "tool-call",
    "id": "c",
    "name": "find",
    "arguments": json.dumps(ARGS),
    "state": "input-complete",
}
ANSWERS = {
    "ai sdk 5": {"parts": [STEP, BEFORE, CALL, STEP, {"type": "data-card", "data": {}}, REPLY]},
    "ai sdk, dynamic": {"parts": [CALL | {"type": "dynamic-tool", "toolName": "find"}, REPLY]},
    "ai sdk 4": {"content": "Looking.Today.", "parts": INVOKED, "toolInvocations": [OLD]},
    "ai sdk 3": {"content": "Today.", "toolInvocations": [OLD]},
    "mastra": {"content": {"format": 2, "parts": INVOKED}},
    "assistant-ui": {"content": [OLD | {"type": "tool-call"}, REPLY]},
    "tanstack": {
        "parts": [
            TANSTACK,
            {"type": "tool-result", "toolCallId": "c", "content": "Packed.", "state": "complete"},
            {"type": "text", "content": "Today."},
        ]
    },
}


def summary(trace):
    calls = [(call.name, call.args, call.text, call.status) for call in trace.calls]
    return trace.prompt, calls, trace.reply, trace.tools_visible


WHOLE = ("Where is 7?", [("find", ARGS, "Packed.", "ok")], "Today.", True)


@pytest.mark.parametrize("sdk", ANSWERS)
def test_one_message_holds_the_whole_turn(read, sdk):
    messages = [ASKED, {"role": "assistant", **ANSWERS[sdk]}]
    as_rows = [message | {"chatId": "k", "createdAt": "2026-03-02T10:00:00Z"} for message in messages]
    for records in ([{"id": "k", "messages": messages}], [messages], as_rows):
        assert list(map(summary, read(*records))) == [WHOLE]


def test_a_database_table_of_them(tmp_path):
    parts = [json.dumps(ASKED["parts"]), json.dumps(ANSWERS["ai sdk 5"]["parts"])]
    frame = pd.DataFrame({"chatId": "k", "role": ["user", "assistant"], "parts": parts})
    frame.to_csv(tmp_path / "messages.csv", index=False, sep=";", encoding="utf-8-sig")
    assert list(map(summary, pn.read_traces(tmp_path / "messages.csv"))) == [WHOLE]


def test_chatkits_items(read):
    call = {
        "type": "client_tool_call",
        "call_id": "c",
        "name": "find",
        "arguments": ARGS,
        "output": "Packed.",
    }
    items = [
        {"type": "user_message", "content": ASKED["parts"]},
        call,
        {"type": "assistant_message", "content": [REPLY]},
    ]
    assert list(map(summary, read(*(item | {"thread_id": "t"} for item in items)))) == [WHOLE]


@pytest.mark.parametrize(
    ("state", "status", "text"),
    [
        ({"state": "output-error", "errorText": "No such order"}, "error", "No such order"),
        ({"state": "output-denied"}, "denied", ""),
        ({"state": "approval-responded", "approval": {"approved": False}}, "denied", ""),
        ({"state": "approval-requested", "approval": {"id": "a"}}, "unanswered", None),
        ({"state": "input-available"}, "unanswered", None),
    ],
)
def test_a_calls_state(read, state, status, text):
    part = CALL | {"output": None} | state
    (trace,) = read({"messages": [ASKED, {"role": "assistant", "parts": [BEFORE, part]}]})
    assert ([(call.status, call.text) for call in trace.calls], trace.reply) == ([(status, text)], None)


def test_a_tool_that_the_provider_ran_and_the_turns_tokens(read):
    said = {"role": "assistant", "parts": [CALL | {"providerExecuted": True}, REPLY]}
    (trace,) = read({"messages": [ASKED, said | {"metadata": {"totalUsage": {"inputTokens": 9}}}]})
    assert (trace.tools, trace.steps[0].text, trace.reply, trace.tokens_in) == ([], "Packed.", "Today.", 9)
