import pytest

import pepe_nb as pn
from pepe_nb.curation import flags
from pepe_nb.tools.kinds import ToolKinds
from pepe_nb.traces.step import Step

ORDER = Step(
    "tool", "get_order", '{"id": "AB-1234", "price": 49.5, "fee": 1200, "status": "open"}', {"id": 7}
)
REFUND = Step("tool", "refund", "done", {"id": 7})
REJECTED = Step("tool", "refund", "Error: too late", {"id": 7}, "error")


@pytest.mark.parametrize(
    ("reply", "steps", "found"),
    [
        ("It is too late.", [REJECTED], {"tool_error": "refund: Error: too late"}),
        ("Hm.", [Step("tool", "bash", status="denied")], {"tool_error": "was denied"}),
        ("Hm.", [ORDER, ORDER], {"repeated_call": 'get_order was called again with {"id": 7}'}),
        ("Hm.", [REFUND, REFUND], {"repeated_call": "refund"}),
        ("Hm.", [ORDER, REFUND, ORDER], {}),
        (" ", [ORDER], {"no_reply": "after get_order"}),
        ("Sorry, I can’t help with that.", [], {"refusal": "can't help"}),
        ("It is open. I can't change its date.", [ORDER], {}),
        ("It costs $73.", [ORDER], {"unsupported": "$73, in: It costs $73."}),
        ("Your code is ZX-9921.", [ORDER], {"unsupported": "ZX-9921"}),
        ("AB-1234 costs $49.50, or $1,249.50 with the fee of $12.00, in 2026.", [ORDER], {}),
        ("For two: 2 x ($49.50 + $1,200) = $2,499.", [ORDER], {}),
        ("For two: 2 x ($49.50 + $1,200) = $2,599.", [ORDER], {"unsupported": "$2,599"}),
        ("On the card ending in 6644.", [Step("tool", "get_card", "card_9046644")], {}),
        ("On the card ending in 6645.", [Step("tool", "get_card", "card_9046644")], {"unsupported": "6645"}),
        ("Send me the code, such as ZX-9921.", [], {}),
        ("It costs $73.", [Step("tool", "get_order")], {}),
        ("I have refunded it.", [ORDER], {"empty_claim": "I have refunded it."}),
        ("It has been cancelled.", [ORDER], {"empty_claim": "cancelled"}),
        ("I've refunded it.", [REJECTED], {"tool_error": "late", "empty_claim": "refunded"}),
        ("I have refunded it.", [REFUND], {}),
        ("It has been cancelled.", [Step("tool", "get_order", '{"status": "cancelled"}')], {}),
        ("Once it has been cancelled, you will hear.", [], {}),
    ],
)
def test_each_flag_and_its_evidence(reply, steps, found):
    flagged = dict(flags.flags_of(pn.Trace(prompt="Where is it?", reply=reply, steps=steps), ToolKinds()))
    assert flagged.keys() == found.keys()
    assert all(words in flagged[name] for name, words in found.items())


def test_nothing_is_made_of_calls_that_cannot_be_seen():
    trace = pn.Trace(prompt="Hi", reply="I have refunded $73.", tools_visible=False)
    assert flags.flags_of(trace, ToolKinds()) == []


@pytest.fixture
def shop(ws):
    turns = [("Found it.", [ORDER, REFUND]), ("I have refunded $49.50.", []), ("The fee is $73.", [])]
    traces = [pn.Trace(prompt="And?", reply=reply, steps=steps, session="a") for reply, steps in turns]
    ws._home.traces.add([*traces, pn.Trace(prompt="Price?", reply="It is $49.50.")])
    return ws


def test_flags_are_a_filter_and_columns_that_know_the_earlier_turns(shop):
    assert "flags" not in shop.traces()
    assert shop.traces(flags=True)["flags"].tolist() == [[], [], ["unsupported"], ["unsupported"]]
    assert shop.traces(flag="unsupported").reply.tolist() == ["The fee is $73.", "It is $49.50."]
    evidence = shop.conversations(flag="unsupported").evidence[0]
    assert evidence == {"unsupported": "Turn 3: $73, in: The fee is $73."}


def test_the_filter_follows_the_tool_kinds(shop):
    assert shop.traces(flag="empty_claim").empty
    shop.mark_tools(lookups=["refund"])
    assert shop.traces(flag="empty_claim").turn.tolist() == [2]


def test_an_unknown_flag_is_an_error(shop):
    with pytest.raises(pn.PepeError, match="Did you mean 'tool_error'"):
        shop.traces(flag="tool error")


def test_a_long_conversation_is_read_once(ws, monkeypatch):
    ws._home.traces.add([pn.Trace(prompt=f"Turn {n}", reply="Yes.", session="a") for n in range(200)])
    texts = []
    monkeypatch.setattr(flags.Shown, "see", lambda self, text: texts.append(text))
    assert ws.traces(flag="refusal").empty and len(ws.traces(flags=True)) == 200
    assert 400 < len(texts) < 3000
