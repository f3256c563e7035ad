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
