import functools
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.model_server import say
from support.replay import result, run

import pepe_nb as pn
from pepe_nb.agents.loading import import_agent

HISTORY = [{"role": "user", "content": "Cancel 7?"}, {"role": "assistant", "content": "Sure?"}]
TOOL_CHECKS = [{"tool_called": "find"}, {"tool_not_called": "refund"}, {"max_tool_calls": 5}]


@pn.tool
def find(order: str):
    return "shipped"


def refund(order: str):
    return "refunded"


def text(prompt):
    return find("7")


async def awaited(prompt):
    return find("7")


def in_a_pool(prompt):
    with ThreadPoolExecutor() as pool:
        return pool.submit(find, "7").result()


def trace(prompt):
    return pn.Trace(reply="shipped", tools=["find"])


def messages(prompt):
    asked = {"id": "1", "type": "function", "function": {"name": "find", "arguments": '{"order": "7"}'}}
    return [
        {"role": "user", "content": prompt},
        {"role": "assistant", "tool_calls": [asked]},
        {"role": "tool", "tool_call_id": "1", "content": find("7")},
        {"role": "assistant", "content": "shipped"},
    ]


class Desk:
    async def __call__(self, prompt):
        return find("7")


@pytest.mark.parametrize(
    "agent", [text, awaited, in_a_pool, trace, messages, Desk(), functools.partial(text)]
)
def test_any_callable_is_an_agent(ws, agent):
    expect = {"contains": "shipped", "tool_called": "find", "tool_not_called": "refund", "max_tool_calls": 1}
    assert list(result(ws, agent, expect).failures) == []


@pytest.mark.parametrize("value", [None, 42, {"answer": "hi"}, [], pn.Trace(reply="hi", outcome="running")])
def test_what_is_not_a_finished_answer_is_an_error(ws, value):
    assert result(ws, lambda prompt: value, {"not_contains": "x"}).status == "error"


def test_calls_in_earlier_turns_of_returned_messages_do_not_count(ws):
    earlier = messages("before")
    agent = pn.FunctionAgent(lambda prompt: [*earlier, *HISTORY], [find])
    row = result(ws, agent, {"tool_called": "find"})
    assert list(row.failures) == ["tool find was not called"]


def test_model_and_history_go_to_those_who_ask(ws):
    def agent(prompt, model="own", *, history):
        return f"{model} {len(history)}"

    cases = {"expect": {"matches": "."}}, {"expect": {"matches": "."}, "history": HISTORY}
    assert list(run(ws, agent, *cases).reply) == ["own 0", "own 2"]
    assert list(run(ws, agent, cases[0], models=["a", "b"]).reply) == ["a 0", "b 0"]


@pytest.mark.parametrize(
    ("agent", "options", "said"),
    [
        (text, {"models": ["a"]}, "can't switch models"),
        (lambda prompt, **more: "hi", {"models": ["a"]}, "can't switch models"),
        (lambda: "hi", {}, "must take the prompt"),
        (text, {"cache": True}, "makes its own"),
    ],
)
def test_what_a_callable_cannot_do_is_refused(ws, agent, options, said):
    with pytest.raises(pn.PepeError, match=said):
        run(ws, agent, **options)


def test_an_agent_that_cannot_take_history_says_so(ws):
    row = result(ws, text, {"contains": "shipped"}, {"history": HISTORY})
    assert row.status == "error" and "`history` parameter" in row.failures[0]


def test_a_later_turn_is_replayed_from_its_history(ws, server):
    server.answer = lambda body: say("Cancelled 7." if len(body["messages"]) > 1 else "Sure?")
    agent = pn.Agent("a", model=server.model())
    ws.ask("Cancel 7?", agent, session="chat")
    with pytest.warns(pn.PepeWarning, match="middle of a conversation"):
        ws.promote(ws.ask("Yes.", agent, session="chat"), "s", contains="Cancelled 7")
    assert ws.run("s", agent=agent, progress=False).passed.all()
    assert server.requests[-1]["messages"] == [*HISTORY, {"role": "user", "content": "Yes."}]


@pytest.mark.parametrize("expect", TOOL_CHECKS)
def test_tool_checks_never_pass_on_an_agent_whose_calls_cannot_be_seen(ws, expect):
    row = result(ws, lambda prompt: refund("7"), expect, tool_results="live")
    assert row.status == "failed"


TOOLBOX = {"find": find, "refund": refund}


@pytest.mark.parametrize(
    ("agent", "expect"),
    [
        (lambda prompt: find("7") and refund("7"), {"tool_not_called": "refund"}),
        (lambda prompt: TOOLBOX["refund"]("7"), {"max_tool_calls": 0}),
    ],
)
def test_one_unmarked_tool_is_enough_to_doubt_an_absence(ws, agent, expect):
    assert "can't see" in result(ws, agent, expect, tool_results="live").failures[0]


def test_a_marked_tool_that_is_not_called_is_seen_to_be_absent(ws):
    class Agent:
        def answer(self, prompt):
            return find("7") if "order" in prompt else "Hello."

    assert result(ws, Agent().answer, {"max_tool_calls": 0}).passed
    assert list(result(ws, Agent().answer, {"tool_called": "find"}).failures) == ["tool find was not called"]


def test_importing_an_agent(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    for name, code in {
        "my_desk": "def answer(p): return p",
        "json": "",
        "my_script": "raise SystemExit",
    }.items():
        (tmp_path / f"{name}.py").write_text(code)
    assert import_agent("my_desk:answer") is import_agent("my_desk.py:answer")
    refusals = {"my_desk:anser": "Did you mean", "json.py:loads": "Rename", "my_script:a": "SystemExit"}
    for reference, said in refusals.items():
        with pytest.raises(pn.PepeError, match=said):
            import_agent(reference)
    del sys.modules["my_desk"]
