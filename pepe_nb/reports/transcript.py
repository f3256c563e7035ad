"""A result's calls and conversation, as lines of text."""

from collections.abc import Iterator
from typing import Any

from pepe_nb.analysis.table import Row
from pepe_nb.reports.cells import as_json
from pepe_nb.text import shorten


def call_line(call: Row) -> str:
    """A call, made or expected, with its arguments and any status but `ok`."""
    args = shorten(as_json(call["args"]), 400) if call.get("args") else ""
    status = "optional" if call.get("optional") else call.get("status")
    return f"{call['name']} {args}".strip() + ("" if status in (None, "ok") else f" ({status})")


def calls_of(row: Row) -> str:
    """A row's tool calls, one to a line, with their arguments if the table has them."""
    return "\n".join(map(call_line, row["calls"]) if row["calls"] else map(str, row["tools"]))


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
