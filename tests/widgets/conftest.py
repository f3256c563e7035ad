from datetime import UTC, datetime, timedelta

import ipywidgets as w
import pytest

import pepe_nb as pn
from pepe_nb.home import Home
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
        Home(ws.home).traces.add([trace])
        return trace.id

    return store
