import json

import pytest

import pepe_nb as pn
from pepe_nb.checks.grading import grade

GROUNDED = {"grounded": True}
POLICY = (
    "Returns: within 14 days. Members get 10% off. "
    "See https://shop.example/help/returns or call 800-555-0132."
)
ORDER = {"id": "ORD-4417", "shipped": "2026-03-01T15:30:00", "items": [{"price": 49.5}, {"price": 1200}]}


def answering(reply, *results, **fields):
    steps = [pn.Step("tool", "find", result, {"guess": 777}) for result in results]
    return pn.Trace(prompt="Where is order 7?", reply=reply, steps=steps, **fields)


@pytest.mark.parametrize(
    ("result", "good", "bad"),
    [
        (POLICY, "You have fourteen days, or 2 weeks.", ["90 days", "21 days", "28 days", "14 weeks", "$14"]),
        (POLICY, "Members get 10 percent off.", ["15%", "in 2019"]),
        (
            POLICY,
            "See shop.example, at https://shop.example/help/returns#top.",
            ["https://shop.example/refunds"],
        ),
        (POLICY, "Call 800-555-0132.", ["800-555-0199", "help@shop.example"]),
        (
            ORDER,
            "ORD-4417 left on 1 March at 3:30 pm.",
            ["ORD-4418", "March 2", "March 1, 2025", "4 pm", "777"],
        ),
        (ORDER, "Order 7 has 2 items, for $1,249.50 in all.", ["$1,294.50", "5 items"]),
        (ORDER, "One costs about $50, and the other $1,150.50 more.", ["$55"]),
        (ORDER, "It left on 03/01/2026, and comes the next day, March 2.", ["03/04/2026"]),
        (
            f"{POLICY} It costs $80, and came on March 1.",
            "You pay $72, and have until March 15.",
            ["$75", "March 20"],
        ),
        (
            {"people": 1_577_000, "cents": 4990, "share": 0.25},
            "1.6 million paid $49.90: 25%.",
            ["1.7 million"],
        ),
        ("", "Here are two options:\n1. Wait.\n2. Give me your code (e.g. AB1234).", ["$5", "$99"]),
    ],
)
def test_what_was_shown_or_follows_passes_and_the_rest_is_named(result, good, bad):
    result = result if isinstance(result, str) else json.dumps(result)
    assert pn.check(GROUNDED, answering(good, result)) == []
    for invented in bad:
        (reason,) = pn.check(GROUNDED, answering(f"It is {invented}.", result))
        assert invented in reason


def test_an_example_excuses_only_the_form_of_an_id():
    assert pn.check(GROUNDED, answering("We have plans such as Pro, at $99.", POLICY)) != []


def test_a_later_result_does_not_support_an_earlier_reply():
    turns = [answering("It costs $80."), answering("It costs $80.", "price: 80")]
    assert pn.check(GROUNDED, pn.Conversation("conv-1", turns)) != []
    assert pn.check(GROUNDED, pn.Conversation("conv-1", turns[::-1])) == []


def test_a_failure_says_when_the_support_may_not_have_been_captured():
    (verdict,) = grade(GROUNDED, answering("It costs $80.", None))
    assert (verdict["passed"], verdict["lacks"]) == (False, "results")
    assert "lacks" not in grade(GROUNDED, answering("It costs $80.", "ok"))[0]


def test_a_cases_passages_count_as_shown(ws):
    ws.save_cases("s", [{"prompt": "How long?", "contexts": [POLICY], "expect": GROUNDED}])
    agents = [lambda prompt: "For 14 days.", lambda prompt: "For 90 days."]
    assert [ws.run("s", agent=agent, progress=False).status[0] for agent in agents] == ["passed", "failed"]


def test_it_cannot_be_switched_off_in_place():
    with pytest.raises(pn.PepeError, match="grounded"):
        pn.check({"grounded": False}, "Hi")
