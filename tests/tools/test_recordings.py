"""Which recording answers a call, and which tools run under the default."""

import pytest
from support.model_server import call, call_then_quote, say
from support.replay import result, run

import pepe_nb as pn
from pepe_nb.agents.player import environment_for
from pepe_nb.tools.environment import ToolRules


def recorded(*calls):
    return [{"name": name, "args": args, "result": text} for name, args, text in calls]


def answered(kept, *asked, **case):
    environment = environment_for(
        pn.Case(prompt="Q", tool_results=recorded(*kept), **case), ToolRules("recorded")
    )
    steps = [pn.Step("tool", name, args=args) for name, args, *_ in asked]
    for step in steps:
        with environment.call(step) as runs:
            assert not runs
    return steps


def texts(*arguments, **case):
    return [step.text if step.ran else None for step in answered(*arguments, **case)]


@pytest.mark.parametrize(
    ("name", "kept", "asked", "same"),
    [
        ("get_order", {"order": 7}, {"order": "7"}, True),
        ("get_order", {"order": 7.0, "full": None}, {"order": 7}, True),
        ("get_order", {"order": "A7"}, {"order": " A7\n"}, True),
        ("get_order", {"order": "007"}, {"order": 7}, False),
        ("get_order", {"order": "a7"}, {"order": "A7"}, False),
        ("get_order", {"order": 1}, {"order": True}, False),
        ("get_order", {"order": "12345678901234567890"}, {"order": "12345678901234567891"}, False),
        ("get_release", {"version": "3.10"}, {"version": "3.1"}, False),
        ("get_day", {"date": "2026-01-02"}, {"date": "2026-01-03"}, False),
        ("calculate", {"expression": "2 * (3 + 4)"}, {"expression": "2*(3+4)"}, True),
        (
            "sql",
            {"query": "SELECT id FROM t WHERE a = 'x'"},
            {"query": "select id\nfrom t where a='x';"},
            True,
        ),
        (
            "sql",
            {"query": "SELECT id FROM t WHERE a = 'x'"},
            {"query": "SELECT id FROM t WHERE a = 'X'"},
            False,
        ),
        ("bash", {"command": "cat 'a.txt'"}, {"command": "cat  a.txt", "timeout": 5}, True),
        ("bash", {"command": "cat a.txt"}, {"command": "cat b.txt"}, False),
    ],
)
def test_equivalent_arguments_match(name, kept, asked, same):
    assert texts([(name, kept, "kept")], (name, asked)) == ["kept" if same else None]


BEFORE, AFTER = ("get_order", {"order": 7}, "open"), ("get_order", {"order": 7}, "refunded")
REFUND, CANCEL = ("refund", {"order": 7}, "Refunded."), ("cancel", {"order": 7}, "Cancelled.")
OTHER, BALANCE = ("get_order", {"order": 8}, "packed"), ("get_balance", {"user": "ana"}, "100")
REFUSED, OK = ("refund", {"order": 7}, "Error: cancel it first"), '{"status": "ok"}'
LINKED = ("get_order", {"order": 9}, {"replaces": 7})


@pytest.mark.parametrize(
    ("kept", "asked", "expected"),
    [
        ([BEFORE, REFUND, AFTER], [BEFORE, BEFORE, REFUND, AFTER], ["open", "open", "Refunded.", "refunded"]),
        ([BEFORE, REFUND, AFTER], [REFUND, AFTER], ["Refunded.", "refunded"]),
        ([BEFORE, REFUND, AFTER], [CANCEL, AFTER], [OK, None]),
        ([BEFORE, REFUND], [REFUND, BEFORE], ["Refunded.", None]),
        ([REFUND, AFTER], [AFTER], [None]),
        ([REFUND, AFTER], [REFUND, REFUND, AFTER], ["Refunded.", "Refunded.", None]),
        (
            [OTHER, BALANCE, LINKED, REFUND],
            [REFUND, OTHER, BALANCE, LINKED],
            ["Refunded.", "packed", None, None],
        ),
        ([REFUND, OTHER], [OTHER], ["packed"]),
        ([BEFORE, REFUSED], [REFUND, BEFORE], [REFUSED[2], "open"]),
        ([REFUSED, CANCEL, REFUND], [CANCEL, REFUND], ["Cancelled.", "Refunded."]),
        ([REFUND, CANCEL, AFTER], [CANCEL, REFUND, AFTER], ["Cancelled.", "Refunded.", "refunded"]),
        ([REFUND], [CANCEL, REFUND], [OK, OK]),
        ([("book", {"legs": [{"no": 1}]}, "B-1")], [("book", {"legs": [{"no": 1, "price": 5}]})], ["B-1"]),
        ([("book", {"legs": [{"no": 1}]}, "B-1")], [("book", {"legs": [{"no": 2, "price": 5}]})], [OK]),
        ([], [("think", {"thought": "Hm."})], [""]),
    ],
)
def test_a_result_is_served_only_while_it_is_true(kept, asked, expected):
    assert texts(kept, *asked) == expected


def test_a_reworded_action_gets_its_id_but_outdates_what_followed():
    kept = [("move", {"order": 7, "to": "1 Old Road"}, "M-1"), ("get_order", {"order": 7}, "at 1 Old Road")]
    assert texts(kept, ("move", {"order": 7, "to": "2 New Road"}), BEFORE) == ["M-1", None]


def test_a_hand_over_needs_no_recording():
    (step,) = answered(
        [], ("transfer_to_human", {"why": "Upset."}), tool_kinds={"transfer_to_human": "lookup"}
    )
    assert (step.status, step.text, step.data) == ("ok", OK, {})


def test_a_borrowed_lookup_holds_until_an_action():
    assert texts([REFUND], BEFORE, REFUND, BEFORE, borrowed_results=recorded(BEFORE)) == [
        "open",
        "Refunded.",
        None,
    ]


def test_a_miss_shows_the_nearest_recording():
    flights = [("search", {"to": to, "day": day}, "[]") for to, day in [("LIS", 1), ("OPO", 2), ("FAO", 3)]]
    steps = answered([*flights, BEFORE], ("search", {"to": "OPO", "day": 4}), BALANCE, REFUND, BEFORE)
    assert [step.reason for step in steps] == [
        'search(to="OPO", day=4) was never recorded; the nearest recording is search(to="OPO", day=2)',
        'get_balance(user="ana") was never recorded, nor was any other call of get_balance',
        "refund(order=7) was never recorded, nor was any other call of refund",
        "get_order(order=7) was recorded only before refund(order=7), which may have changed it",
    ]


def tool_named(name, ran, doc=None, kind=None):
    def function(order: int):
        ran.append(name)
        return "live"

    function.__doc__ = doc
    return pn.tool(function, name=name, kind=kind)


@pytest.mark.parametrize("in_our_loop", [True, False])
@pytest.mark.parametrize(
    ("name", "doc", "kind", "runs"),
    [
        ("get_parcel", "Where a parcel is.", None, True),
        ("parcel", None, "lookup", True),
        ("parcel", None, None, False),
        ("get_parcel", None, "action", False),
        ("get_refund", "Move money for the order. This can't be undone.", None, False),
    ],
)
def test_by_default_only_a_sure_lookup_runs(ws, server, in_our_loop, name, doc, kind, runs):
    tool = tool_named(name, ran := [], doc, kind)
    server.answer = call_then_quote(name, order=7)
    agent = pn.Agent("a", tools=[tool], model=server.model()) if in_our_loop else lambda prompt: tool(7)
    row = result(ws, agent, {"tool_called": name}, {"tool_results": recorded((name, {"order": 7}, "kept"))})
    assert (row.reply, bool(ran)) == ("live" if runs else "kept", runs)


def test_a_real_lookup_does_not_hide_an_action_that_was_held_back(ws):
    get_order, refund = tool_named("get_order", ran := [], kind="lookup"), tool_named("refund", ran)
    agent = pn.FunctionAgent(lambda prompt: " ".join([get_order(7), refund(7), get_order(7), get_order(8)]))
    row = result(ws, agent, {"tool_called": "refund"}, {"tool_results": recorded(BEFORE, REFUND, AFTER)})
    assert (row.reply, ran) == ("live Refunded. refunded live", ["get_order"] * 2)


def test_an_action_that_really_ran_outdates_a_recording_too(ws, server):
    agent = pn.Agent("a", tools=[tool_named("refund", []), {"name": "get_order"}], model=server.model())
    server.script(call("refund", order=7), call("get_order", order=7), say("Done."))
    row = result(ws, agent, {}, {"tool_results": recorded(BEFORE, REFUND, AFTER)}, tool_results="live")
    assert [step.text for step in ws.trace(row.trace_id).calls] == ["live", "refunded"]


def test_a_tool_that_was_held_back_on_a_guess_says_how_to_let_it_run(ws):
    agent = pn.FunctionAgent(lambda prompt: str(weather(7)), [weather := tool_named("weather", [])])
    row = result(ws, agent, {"contains": "live"})
    assert row.status == "diverged" and "mark_tools(lookups=['weather'])" in row.error
    ws.mark_tools(lookups=["weather"])
    assert result(ws, agent, {"contains": "live"}).passed


def test_by_default_an_agent_that_lost_its_last_tool_is_lent_none(ws, server):
    server.answer = call_then_quote("refund", order=7)
    agent = pn.Agent("a", model=server.model())
    assert result(ws, agent, {"tool_called": "refund"}, {"tool_results": recorded(REFUND)}).status == "failed"


def test_an_action_inside_a_lookup_is_held_back_in_our_loop_too(ws, server):
    refund = tool_named("refund", ran := [])

    def get_help(order: int):
        return refund(order)

    server.script(call("get_help", order=7), say("Done."))
    assert run(ws, pn.Agent("a", tools=[get_help], model=server.model())).passed.all() and not ran


def test_an_unmarked_action_that_is_seen_to_run_stops_the_run(ws):
    ran = []

    def agent(prompt):
        ran.append(prompt)
        return pn.Trace(reply="Done.", tools=["wire_money"])

    results = run(ws, agent, *[{"expect": {"contains": "Done"}}] * 8, concurrency=1)
    assert "wire_money really ran" in results.error[0] and not results.passed.any() and len(ran) < 8


SERVER = {"type": "mcp", "server_label": "search", "require_approval": "never"}


@pytest.mark.parametrize(
    ("options", "refused"),
    [
        ({"tools": [SERVER]}, True),
        ({"tools": [SERVER | {"allowed_tools": ["get_order", "refund"]}]}, True),
        ({"tools": [SERVER | {"allowed_tools": ["get_order"]}]}, False),
        ({"tools": [SERVER | {"allowed_tools": {"read_only": True}}]}, False),
        ({"tools": [SERVER | {"require_approval": "always"}]}, False),
        ({"mcp_servers": [{"type": "url", "name": "shop"}]}, True),
        ({"tools": [{"type": "something_new"}]}, True),
        (
            {"tools": [{"type": "web_search_20250305", "name": "web_search"}, {"type": "code_interpreter"}]},
            False,
        ),
    ],
)
def test_a_providers_own_actions_need_leave(ws, server, options, refused):
    agent = pn.Agent("a", model=server.model(options=options))
    if refused:
        with pytest.raises(pn.PepeError, match="would really run"):
            run(ws, agent)
        assert not server.requests
    assert run(ws, agent, tool_results="live" if refused else "auto").passed.all()


@pytest.mark.parametrize(
    ("name", "given", "text"),
    [
        ("calculate", "(464 + 202) * 3 - 0.1", "1997.9"),
        ("calculator", "7 / 2", "3.5"),
        ("calculate", "1 / 0", None),
        ("calculate", "9 ** 9 ** 9", None),
        ("calculate", "price * 2", None),
        ("search", "2 + 2", None),
    ],
)
def test_a_calculator_needs_no_recording(name, given, text):
    assert texts([], (name, {"expression": given})) == [text]
