import pytest

import pepe_nb as pn
from pepe_nb.checks.base import Setting
from pepe_nb.promotion.borrowing import borrowed

USER = ("get_user", {"user": "ana_1"}, '{"orders": ["A7", "A8"]}')
SEVEN, EIGHT = ("get_order", {"order": "A7"}, "open"), ("get_order", {"order": "A8"}, "parcel P3")
PARCEL, REFUND = ("get_parcel", {"parcel": "P3"}, "in Porto"), ("refund", {"order": "A8"}, "Done.")
POLICY, NOBODY = ("get_policy", {}, "30 days"), ("get_user", {"user": "x_9"}, "[]")


def trace(*calls, prompt="Help."):
    steps = [pn.Step("tool", name, text, args) for name, args, text in calls]
    for step in steps:
        step.status = "error" if step.text.startswith("Error") else "ok"
    return pn.Trace(prompt=prompt, reply="Done.", steps=steps)


@pytest.mark.parametrize(
    ("others", "expected"),
    [
        ([[USER, PARCEL, EIGHT]], [EIGHT, PARCEL]),
        ([[EIGHT]], []),  # nothing shows that it is the same world
        ([[NOBODY, EIGHT]], []),
        ([[USER, (*SEVEN[:2], "shipped"), EIGHT]], []),
        ([[USER, REFUND, EIGHT]], []),
        ([[USER, (*REFUND[:2], "Error: too late"), EIGHT]], [EIGHT]),
        ([[USER, EIGHT], [USER, (*EIGHT[:2], "lost")]], []),
        ([[USER, (*EIGHT[:2], "Error: timed out")]], []),
        ([[USER, ("get_order", {"order": "Z1"}, "another customer's")]], []),
        ([[USER, POLICY]], []),
        ([[USER, POLICY], [POLICY, USER]], [POLICY]),
    ],
)
def test_a_lookup_is_borrowed_only_where_it_cannot_mislead(others, expected):
    stored = [trace(*calls) for calls in others]
    calls = borrowed(trace(USER, SEVEN, NOBODY), lambda word: stored, Setting())
    assert [(call.name, call.args, call.text) for call in calls] == expected


BOOKING, CANCEL = ("get_booking", {"code": "XK42Q"}, "confirmed"), ("cancel", {"code": "XK42Q"}, "Done.")


@pytest.mark.parametrize(
    ("own", "others", "lent"),
    [
        ([], [[BOOKING]], True),
        ([], [[BOOKING, CANCEL]], False),
        ([], [[BOOKING, CANCEL], [BOOKING]], True),
        ([], [[BOOKING], [(*BOOKING[:2], "cancelled")]], False),
        ([CANCEL], [[BOOKING], [BOOKING]], False),
    ],
)
def test_with_no_lookup_in_common_the_thing_must_be_seen_to_stay_as_it_is(own, others, lent):
    run, stored = trace(*own, prompt="It is XK42Q."), [trace(*calls) for calls in others]
    calls = borrowed(run, lambda word: stored * (word == "xk42q"), Setting())
    assert [call.text for call in calls] == ["confirmed"] * lent


@pytest.mark.filterwarnings("ignore::pepe_nb.PepeWarning")
def test_promotion_puts_it_in_the_case_and_a_replay_uses_it(ws):
    @pn.tool
    def get_order(order):
        return "live"

    ws._home.traces.add([own := trace(USER, SEVEN), trace(USER, EIGHT)])
    case = ws.promote(own.id, "s", actions=True, contains="Done")
    assert [call.args for call in case.borrowed_results] == [EIGHT[1]]
    agent = pn.FunctionAgent(lambda prompt: get_order("A8"), [get_order])
    assert ws.run("s", agent=agent, tool_results="recorded", progress=False).reply[0] == "parcel P3"
