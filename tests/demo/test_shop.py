import re
import subprocess
import sys
from contextlib import suppress

import pytest

import pepe_nb as pn
from pepe_nb.demo import customers, shop
from pepe_nb.demo.workspace import CONVERSATIONS, SHOP, demo_traces

pytestmark = pytest.mark.filterwarnings("ignore::pepe_nb.PepeWarning")


@pytest.fixture
def demo(tmp_path):
    return pn.demo_workspace(path=tmp_path / "demo")


def told(turns):
    return [
        (
            turn.id,
            turn.prompt,
            turn.reply,
            turn.outcome,
            turn.verdict,
            turn.meta,
            turn.tool_schemas,
            [(call.name, call.args, call.text, call.status) for call in turn.calls],
        )
        for turn in turns
    ]


def bad_ones(turns):
    return {turn.session: turn.meta for turn in turns if turn.verdict.label == "bad"}


def test_the_stored_conversations_are_what_the_agent_does():
    stale = "Remake them: python -m pepe_nb.demo.remake shop"
    assert told(demo_traces(CONVERSATIONS)) == told(customers.conversations(shop.agent())), stale


def test_the_verdicts_follow_the_shops_state():
    before = bad_ones(demo_traces(CONVERSATIONS))
    fixed = bad_ones(customers.conversations(shop.agent(amount=lambda order: order["paid"])))
    assert [meta["topic"] for meta in fixed.values()] == ["cancel"] * 7
    assert [before[key] for key in before.keys() - fixed] == [{"topic": "refund", "coupon": True}] * 7


def test_the_labels_are_by_the_state_check(demo):
    labels = demo.labels()
    assert labels.label.value_counts().to_dict() == {"good": 46, "bad": 14}
    assert set(labels.by) == {"shop-state-check"}
    assert set(labels.id) == set(demo.conversations(agent=SHOP).id)


def test_the_good_conversations_replay_and_only_refunds_notice_a_wrong_amount(demo):
    demo.promote(demo.conversations(label="good"), "shop")
    agents = {"same": shop.agent(), "more": shop.agent(amount=lambda order: order["price"] + 1)}
    results = demo.run("shop", agents=agents, tool_results="safe", progress=False)
    same, more = (results[results.variant == name] for name in agents)
    assert len(same) == 46 and same.passed.all()
    assert list(more.passed) == ["refund" not in tools for tools in same.tools]


def test_in_its_environment_a_wrong_amount_shows_in_the_state(demo):
    demo.promote(demo.conversations(label="good", tool="refund"), "shop", state=True)
    agents = {"same": shop.agent(), "more": shop.agent(amount=lambda order: order["price"] + 1)}
    results = demo.run("shop", agents=agents, environment=shop.ENVIRONMENT, progress=False)
    same, more = (results[results.variant == name] for name in agents)
    assert len(same) > 5 and same.passed.all() and set(same.agent) == {SHOP}
    assert all(
        re.fullmatch(r"orders\[\d+]\.refunded was \d+, expected [\d.]+", said[0]) for said in more.failures
    )


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_the_local_model_is_caught_leaving_the_wrong_state(ws):
    pytest.importorskip("xllamacpp")

    model = pn.Model("smollm2-1.7b", api="local", temperature=0, max_tokens=60)

    def agent(amount):
        prompt = f"Call refund once, with the amount {amount}. After its result, say how much was refunded."
        return pn.Agent("shop", prompt, [shop.refund], model, max_iterations=2)

    paid_back = {"name": "refund", "args": {"order": 5001, "amount": 16}, "result": "Refunded $16."}
    case = {"prompt": "How much do I get back for order 5001?", "tool_results": [paid_back]}
    ws.save_cases("shop", [case | {"expect": {"state": "recorded"}}])
    agents = {"what was paid": agent(16), "the list price": agent(20)}
    results = ws.run("shop", agents=agents, environment=shop.ENVIRONMENT, timeout=600)
    assert list(results.status) == ["passed", "failed"]
    assert re.fullmatch(r"orders\[5001]\.refunded was [\d.]+, expected 16\.0", results.failures[1][0])


def test_outside_its_environment_the_shop_stays_as_it_was():
    assert [shop.cancel_order(5002), shop.cancel_order(5002)] == ["Done.", "Done."]
    with shop.opened():
        assert shop.cancel_order(5002) == "Done."
        assert shop.cancel_order(5002) == "Error: order 5002 is already cancelled"


def test_the_support_agent_still_comes_first(demo):
    assert set(demo.traces(limit=30).agent) == {"support"}
    assert demo.traces(outcome="ok").prompt[0] == "How much is the Pro plan?"
    assert list(demo.suites().query("origin != 'bundled'").suite) == ["support"]


def test_ok_traces_are_promoted_and_replayed_with_no_agent_named(demo):
    for key in demo.traces(outcome="ok").id:
        with suppress(pn.PepeError):  # a turn that only says "You're welcome!" has nothing to assert
            demo.promote(key)
    results = demo.run("recorded", progress=False)
    assert set(results.agent) == {"support", SHOP}
    assert results[results.agent == SHOP].passed.all()


def test_opening_the_demo_marks_no_tool(tmp_path):
    """A user's own unmarked `refund` must not be taken for the shop's."""
    code = "import sys, pepe_nb; pepe_nb.demo_workspace(path=sys.argv[1]); print(*sys.modules)"
    assert (
        shop.__name__
        not in subprocess.check_output([sys.executable, "-c", code, tmp_path], text=True).split()
    )
