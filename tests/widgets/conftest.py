from datetime import UTC, datetime, timedelta

import ipywidgets as w
import pytest

import pepe_nb as pn
from pepe_nb.traces.step import Step


@pytest.fixture(autouse=True)
def closed_afterwards():
    yield
    w.Widget.close_all()


@pytest.fixture
def add(ws):
    """Store a trace that read a price, an hour after the one before."""
    hours = iter(range(10_000))

    def store(prompt, **fields):
        usual = {
            "at": datetime(2026, 3, 1, tzinfo=UTC) + timedelta(hours=next(hours)),
            "agent": "support",
            "reply": "Pro costs $29 a month.",
            "steps": [Step("tool", "read_file", "Pro: $29", {"path": "prices.md"})],
        }
        trace = pn.Trace(prompt=prompt, **usual | fields)
        ws._home.traces.add([trace])
        return trace.id

    return store


@pytest.fixture
def month(ws):
    """Traffic in topics. In its last week people begin to ask about coupons, and shipping begins to fail."""
    start, traces = datetime(2026, 2, 1, tzinfo=UTC), []
    for number in range(80):
        at, is_late = start + timedelta(hours=8 * number), number >= 58
        shipped = Step(
            "tool", "ship", "Error: no van" if is_late else "sent", status="error" if is_late else "ok"
        )
        asked = {
            f"When will parcel {number} be delivered?": shipped,
            f"I forgot the password of account {number}.": Step("tool", "get_account", "found"),
        }
        if number >= 60:
            asked[f"Coupon {number} gives no discount."] = Step("tool", "get_coupon", "expired")
        traces += [
            pn.Trace(prompt=text, reply="See page 7.", at=at, steps=[call], meta={"release": 1 + is_late})
            for text, call in asked.items()
        ]
    ws._home.traces.add(traces)
    ws.topics(3, embedding="words", progress=False)


@pytest.fixture
def add_refund(ws, add):
    """Store a conversation that looks an order up and then refunds it, and return its id."""

    def store(order, amount=20, **fields):
        found = Step("tool", "get_order", f'{{"order": {order}, "paid": 20}}', {"order": order})
        refund = Step("tool", "refund", '{"done": true}', {"order": order, "amount": amount})
        common = {"session": f"order-{order}"} | fields
        add(f"Order {order} came broken.", steps=[found], reply="Shall I refund it?", **common)
        return ws.trace(
            add("Yes, please.", steps=[refund], reply="It is **refunded**.", **common)
        ).conversation

    return store


@pytest.fixture
def refunds(ws, add_refund):
    """A suite with a refund in it, an agent that pays one, and the orders that it has really refunded."""
    ws.mark_tools(lookups="get_order")
    ws.promote(add_refund(7), "support")
    done = []

    @pn.tool
    def refund(order, amount):
        done.append(order)

    def agent(prompt, history):
        return str(refund(order=7, amount=20)) if history else "Shall I?"

    return pn.FunctionAgent(agent, tools=[refund]), done
