"""Keeping keys out of a trace."""

import copy
from collections.abc import Iterable
from dataclasses import replace
from operator import attrgetter
from typing import Any

from pepe_nb.text import hide, map_text, may_hold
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
    if not (secrets := list(secrets)):
        return trace
    written: list[object] = [[getattr(trace, key) for key in _OF_TRACE], _written(trace.steps), trace.verdict]
    if context:
        written += [(message.text, _written(message.calls)) for message in trace.earlier]
    # One search of it all is much cheaper than rewriting it, and nearly always finds nothing.
    if not (found := may_hold(repr(written), secrets)):
        return trace
    safe = copy.copy(trace)
    for key in _OF_TRACE:
        setattr(safe, key, _hidden(getattr(trace, key), found))
    safe.steps = [_step(step, found) for step in trace.steps]
    safe.verdict = trace.verdict and replace(trace.verdict, note=_hidden(trace.verdict.note, found))
    safe.hidden = trace.hidden or (safe.reply, safe.steps) != (trace.reply, trace.steps)
    if context:
        safe.follow(Earlier([message_without_secrets(message, found) for message in trace.earlier]))
    return safe


def message_without_secrets(message: Message, secrets: list[str]) -> Message:
    if not (found := may_hold(repr((message.text, _written(message.calls))), secrets)):
        return message
    calls = [_step(call, found) for call in message.calls]
    return replace(message, text=_hidden(message.text, found), calls=calls)


def _written(steps: list[Step]) -> list[Any]:
    return list(map(attrgetter(*_OF_STEP), steps))


def _step(step: Step, secrets: list[str]) -> Step:
    safe = replace(step, **{key: _hidden(getattr(step, key), secrets) for key in _OF_STEP})
    safe.notes = tuple(safe.notes)
    return safe


def _hidden(value: Any, secrets: list[str]) -> Any:
    return map_text(value, lambda text: hide(text, secrets))
