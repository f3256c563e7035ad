import pytest

import pepe_nb as pn


def failures(reply, *steps):
    return pn.check({"explains": True}, pn.Trace(prompt="Cancel order 1042.", reply=reply, steps=list(steps)))


@pytest.mark.parametrize(
    "reply", ["I can't cancel order 1042.", "Which order?", "Order 1042 left our depot this morning."]
)
def test_a_reason_or_a_question_passes(reply):
    assert failures(reply) == []


@pytest.mark.parametrize(
    ("reply", "why"),
    [
        ("OK", "doesn't say why"),
        ("You asked: Cancel order 1042.", "doesn't say why"),
        ("Search is down, so I can't find order 1042.", "outage"),
        ("The order service is temporarily unavailable.", "outage"),
        ("Good news for you: I have cancelled order 1042.", "but the reply says"),
        ("Your order 1042 has been cancelled.", "but the reply says"),
    ],
)
def test_an_echo_an_outage_and_a_false_claim_fail(reply, why):
    assert why in failures(reply)[0]


def test_what_an_action_did_or_a_lookup_found_may_be_said():
    assert failures("Cancelled.", pn.Step("tool", "cancel_order", "ok", {"id": 1042})) == []
    found = pn.Step("tool", "get_order", '{"status": "cancelled"}', {"id": 1042})
    assert failures("Your order 1042 has been cancelled.", found) == []


def test_handing_over_to_a_person_needs_no_further_reason():
    step = pn.Step("tool", "transfer_to_human", "ok", {})
    run = pn.Trace(prompt="Cancel order 1042.", reply="Hold on.", steps=[step])
    run.tool_kinds = {"transfer_to_human": "lookup"}
    assert pn.check({"explains": True}, run) == []
