"""A result's calls and conversation, as lines of text."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from pepe_nb.analysis.table import Row
from pepe_nb.tables.cells import as_json
from pepe_nb.text import shorten

_FEW_CALLS = 4


def call_line(call: Row, width: int = 400) -> str:
    """A call, made or expected, with its arguments and any status but `ok`."""
    args = shorten(as_json(call["args"]), width) if call.get("args") else ""
    status = "optional" if call.get("optional") else call.get("status")
    return f"{call['name']} {args}".strip() + ("" if status in (None, "ok") else f" ({status})")


def calls_of(row: Row) -> str:
    """A row's tool calls, one to a line, with their arguments if the table has them."""
    return "\n".join(map(call_line, row["calls"]) if row["calls"] else map(str, row["tools"]))


def telling_calls(row: Row, named: str, width: int) -> list[str]:
    """A line for each call. Among many, only those of a tool in the text `named`; the rest are counted."""
    calls = row["calls"] or [{"name": name} for name in row["tools"]]
    words = set(re.findall(r"[\w-]+(?:[./][\w-]+)*", named)) if len(calls) > _FEW_CALLS else None
    lines = [
        call_line(call, 60 if words and call.get("status") == "error" else width)  # it changed nothing
        for call in calls
        if words is None or call["name"] in words
    ]
    others = Counter(str(call["name"]) for call in calls if words is not None and call["name"] not in words)
    if not (lines and others):
        return lines or [call_line(call, min(width, 200)) for call in calls]
    return [*lines, "also " + ", ".join(name + f" x{count}" * (count > 1) for name, count in others.items())]


def lines_of(row: Row) -> Iterator[tuple[str, str]]:
    """Who said what in a conversation case: `user`, `agent`, `call` or `result`, and the text."""
    for message in row["transcript"]:
        speaker = {"user": "user", "assistant": "agent", "tool": "result"}.get(message["role"])
        if speaker and (content := message.get("content")):
            yield speaker, _text(content)
        for call in message.get("tool_calls") or ():
            function = call.get("function") or {}
            yield "call", f"{function.get('name')} {_text(function.get('arguments') or '')}".strip()


def _text(value: Any) -> str:
    return value if isinstance(value, str) else as_json(value)
