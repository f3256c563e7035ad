import copy
import pickle
from dataclasses import replace

import pytest

import pepe_nb as pn
from pepe_nb.traces.conversation import as_one
from pepe_nb.traces.message import Earlier, Message
from pepe_nb.traces.step import reports_error

CALL = {"id": "c1", "type": "function", "function": {"name": "find", "arguments": '{"order": 7}'}}
CONTEXT = [
    {"role": "user", "content": "Where is 7?"},
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "c1", "content": "shipped"},
    {"role": "assistant", "content": "Shipped."},
]
HISTORY = [CONTEXT[0], CONTEXT[3]]


def test_context_and_history_are_two_views_of_the_same_messages():
    trace = pn.Trace(context=CONTEXT)
    assert (trace.context, trace.history) == (CONTEXT, HISTORY)
    assert pn.Trace(history=HISTORY).context == HISTORY
    assert pn.Trace.from_dict(trace.to_dict()) == trace == pickle.loads(pickle.dumps(trace))
    assert replace(trace, reply="x").context == CONTEXT


def test_a_copy_keeps_what_the_chat_form_of_its_context_cannot_hold():
    trace = pn.Trace(context=CONTEXT)
    next(call for said in trace.earlier for call in said.calls).status = "denied"
    for other in (copy.copy(trace), copy.deepcopy(trace), pickle.loads(pickle.dumps(trace))):
        assert [call.status for said in other.earlier for call in said.calls] == ["denied"]


@pytest.mark.parametrize("view", ["history", "context"])
@pytest.mark.parametrize("messages", [HISTORY[:1], []])
def test_changing_one_view_changes_the_other(view, messages):
    trace = pn.Trace(context=CONTEXT)
    other = replace(trace, **{view: messages})
    setattr(trace, view, messages)
    assert trace.history == trace.context == other.history == other.context == messages


def test_turns_share_their_messages_until_they_branch():
    first = Earlier().plus([Message("user", "a")])
    second, branch = first.plus([Message("user", "b")]), first.plus([Message("user", "c")])
    assert second.shared is first.shared
    assert [[m.text for m in each] for each in (first, second, branch)] == [["a"], ["a", "b"], ["a", "c"]]


def test_one_bad_turn_spoils_the_whole():
    turns = [pn.Trace(prompt="a", reply="A", finish="length"), pn.Trace(prompt="b", reply="B", tools=["f"])]
    whole = as_one(turns, "conv-1")
    assert (whole.prompt, whole.reply, whole.tools) == ("a", "B", ["f"])
    assert "cut off" in whole.problem


@pytest.mark.parametrize(
    ("result", "failed"),
    [
        ("Error: no seat", True),
        ("Error", True),
        ('{"error": {"code": 4}}', True),
        ('{"error": null}', False),
        ('{"error": ""}', False),
        ("Errors: 0", False),
        ("Error log deleted.", False),
        ("Error log not deleted.", True),
        ("Error reading the file that was deleted", True),
        ('[{"error": "x"}]', False),
        ("No error", False),
    ],
)
def test_results_that_report_an_error(result, failed):
    assert reports_error(result) is failed
