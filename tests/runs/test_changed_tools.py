import pytest
from support.model_server import call_then_quote

import pepe_nb as pn
from pepe_nb.notes import gathered


def refund(order: int):
    return "ok"


def issue_refund(order_id: int):
    return "ok"


def pay_back(order: int):
    return "ok"


def wipe(everything: bool):
    return "ok"


def refund_by_id(order_id: int):
    return "ok"


@pytest.fixture
def run(ws, write, server):
    """Run a case that expects refund(order=7) on an agent that makes one call. Returns the hints."""

    def run_with(tools, called, args, **case):
        write([{"prompt": "Refund 7", "expect": {"tool_args": {"refund": {"order": 7}}}} | case])
        server.answer = call_then_quote(called, **args)
        agent = pn.Agent("desk", model=pn.Model("m", base_url=server.url), tools=tools)
        with gathered() as notes:
            assert not ws.run("s", agent=agent, tool_results="live").passed.any()
        return [str(note) for note in notes if note.code == "looks_renamed"], agent

    return run_with


def test_following_the_hint_mends_the_case(ws, run):
    [hint], agent = run([issue_refund], "issue_refund", {"order_id": 7})
    assert "ws.rename_tool('refund', 'issue_refund', args={'order': 'order_id'})" in hint
    assert "pepe-nb tools rename refund issue_refund --arg order=order_id" in hint
    ws.rename_tool("refund", "issue_refund", args={"order": "order_id"})
    assert ws.run("s", agent=agent, tool_results="live").passed.all()


def test_an_unlike_name_is_known_by_its_values(run):
    [hint], _ = run([pay_back], "pay_back", {"order": 7})
    assert "ws.rename_tool('refund', 'pay_back')" in hint


def test_an_argument_alone(run, monkeypatch):
    monkeypatch.setattr(refund_by_id, "__name__", "refund")
    [hint], _ = run([refund_by_id], "refund", {"order_id": 7})
    assert "refund(order) is now refund(order_id)" in hint


@pytest.mark.parametrize(
    ("tools", "called", "args", "case"),
    [
        ([refund, pay_back], "pay_back", {"order": 7}, {}),
        ([pay_back], "pay_back", {"order": 7}, {"tool_schemas": {"refund": {}, "pay_back": {}}}),
        ([wipe], "wipe", {"everything": True}, {}),
        ([wipe], "refunds", {"order": 7}, {}),
        ([refund], "refund", {"order": 8}, {}),
    ],
    ids=["the old one is there", "the other always was", "unrelated", "made up", "a wrong value"],
)
def test_a_real_fault_gets_no_hint(run, tools, called, args, case):
    assert run(tools, called, args, **case)[0] == []
