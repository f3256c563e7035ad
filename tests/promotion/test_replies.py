import pytest

import pepe_nb as pn

pytestmark = pytest.mark.filterwarnings("ignore::pepe_nb.PepeWarning")
TOOLS = {"search_orders": {}, "cancel_order": {}}


@pytest.mark.parametrize(
    ("result", "recorded", "reworded"),
    [
        ({"status": "shipped"}, "The lamp has already shipped.", "Too late: it was shipped today."),
        ([], "You have no order for a lamp.", "I couldn't find a lamp among your purchases."),
        (None, "Could you provide your order number?", "Sure, what is your order number?"),
    ],
)
def test_a_request_that_led_to_no_action_still_fails_a_broken_agent(ws, did, result, recorded, reworded):
    prompt = "Cancel my lamp order."

    def saying(reply):
        calls = [] if result is None else [("search_orders", {"words": "lamp"}, result)]
        return did(*calls, prompt=prompt, reply=reply, tool_schemas=TOOLS)

    expect = ws.promote(saying(recorded)).expect
    assert pn.check(expect, saying(reworded)) == []
    for reply in ("OK", prompt, "Search is down for your lamp order.", "I have cancelled your lamp order."):
        assert pn.check(expect, saying(reply)), reply


def test_an_agent_that_only_asked_for_details_is_held_to_no_stray_word(ws, did):
    prompt = "I'd like to change my flight"
    asked = "I can assist with modifying that. Could you provide your reservation number?"
    expect = ws.promote(did(prompt=prompt, reply=asked)).expect
    assert pn.check(expect, did(prompt=prompt, reply="Sure, what is your reservation number?")) == []
    assert pn.check(expect, did(prompt=prompt, reply="OK"))
