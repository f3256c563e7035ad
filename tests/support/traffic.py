"""Short ways to write conversations for the store."""

from datetime import UTC, datetime, timedelta

import pepe_nb as pn
from pepe_nb.traces.step import Step


def minute(number):
    return datetime(2026, 3, 1, tzinfo=UTC) + timedelta(minutes=number)


def call(name, text="done", status="ok", **args):
    return Step("tool", name, text, args, status)


def turn(key, *steps, **fields):
    """A trace whose id starts with its conversation's letter, as in `a1`, `a2`, `b1`."""
    usual = {"prompt": f"ask {key}", "reply": f"say {key}", "conversation": f"conv-{key[0]}"}
    return pn.Trace(id=key, steps=list(steps), **usual | fields)


def chat(*texts):
    return [{"role": ("user", "assistant")[place % 2], "content": text} for place, text in enumerate(texts)]
