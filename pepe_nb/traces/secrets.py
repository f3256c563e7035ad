"""Keeping keys out of a trace."""

import copy
from collections.abc import Callable, Iterable
from dataclasses import replace
from operator import attrgetter
from typing import Any

from pepe_nb.text import hider, holds_key, map_text
from pepe_nb.traces.message import Earlier, Message
from pepe_nb.traces.step import Step
from pepe_nb.traces.trace import Trace

_OF_TRACE = (
    "prompt",
    "reply",
    "error",
    "session",
    "system_prompt",
    "meta",
    "tool_schemas",
    "media",
    "finish",
)
_OF_STEP = ("name", "id", "parent", "text", "args", "data", "reason", "notes")


def without_secrets(trace: Trace, secrets: Iterable[str], *, context: bool = True) -> Trace:
    """The trace itself, or a copy with these hidden in whatever people, models and tools wrote.

    Args:
        context: False leaves the earlier messages to a caller who meets each of them only once.
    """
    parts: list[object] = [[getattr(trace, key) for key in _OF_TRACE], _written(trace.steps), trace.verdict]
    if context:
        parts += [(message.text, _written(message.calls)) for message in trace.earlier]
    # One search of it all is much cheaper than rewriting it, and nearly always finds nothing.
    written, secrets = repr(parts), list(secrets)
    if not holds_key(written, secrets):
        return trace
    hidden, safe = hider(written, secrets), copy.copy(trace)
    for key in _OF_TRACE:
        setattr(safe, key, map_text(getattr(trace, key), hidden))
    safe.steps = [_step(step, hidden) for step in trace.steps]
    safe.verdict = trace.verdict and replace(trace.verdict, note=map_text(trace.verdict.note, hidden))
    safe.hidden = trace.hidden or (safe.reply, safe.steps) != (trace.reply, trace.steps)
    if context:
        safe.follow(Earlier([_message(message, hidden) for message in trace.earlier]))
    return safe


def _written(steps: list[Step]) -> list[Any]:
    return list(map(attrgetter(*_OF_STEP), steps))


def _message(message: Message, hidden: Callable[[str], str]) -> Message:
    calls = [_step(call, hidden) for call in message.calls]
    return replace(message, text=map_text(message.text, hidden), calls=calls)


def _step(step: Step, hidden: Callable[[str], str]) -> Step:
    safe = replace(step, **{key: map_text(getattr(step, key), hidden) for key in _OF_STEP})
    safe.notes = tuple(safe.notes)
    return safe
