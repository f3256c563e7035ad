"""Tables: a DataFrame, or JSON records, with a prompt, a reply and tool names for each run."""

import ast
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from pepe_nb.errors import PepeError
from pepe_nb.importers.base import Job, Reader
from pepe_nb.importers.spans.payloads import read_messages
from pepe_nb.jsonio import digest, try_json
from pepe_nb.text import unescape_cell
from pepe_nb.traces import values
from pepe_nb.traces.message import as_history
from pepe_nb.traces.shapes.calls import read_call
from pepe_nb.traces.step import Step, as_text
from pepe_nb.traces.trace import Trace
from pepe_nb.traces.values import Record, count, first, number

_PROMPT = ("prompt", "question", "input")
_REPLY = ("reply", "answer", "response", "output", "completion")
_TOOLS = ("tools", "tool_calls")


def is_plain_row(record: Record) -> bool:
    """A row by our own column names, whatever its other columns look like."""
    return "prompt" in record and "reply" in record


def is_row(record: Record) -> bool:
    names = set(map(header, record))
    return not names.isdisjoint(_PROMPT) and not names.isdisjoint(_REPLY)


def read_row(record: Record, repeats: Counter[str]) -> Trace:
    """`repeats` counts the ids given so far, since two equal rows are two runs."""
    row = {header(key): value for key, value in record.items()}
    prompt, reply = _text(row, *_PROMPT), _text(row, *_REPLY)
    if prompt is None:
        raise PepeError("its prompt is empty.")
    outcome = (_text(row, "outcome") or "ok").strip().lower()
    trace = Trace(
        id="",
        at=values.moment(first(row, "at", "timestamp")),
        agent=_text(row, "agent"),
        source="table",
        session=_text(row, "session", "session_id"),
        prompt=prompt,
        reply=reply,
        steps=_calls(first(row, *_TOOLS)) + ([Step("assistant", text=reply)] if reply else []),
        outcome=outcome,
        error=values.failure(row) or values.low_score(row),
        model=_text(row, "model"),
        seconds=number(row.get("seconds")),
        tokens_in=count(row.get("tokens_in")),
        tokens_out=count(row.get("tokens_out")),
        cost=number(row.get("cost")),
        history=as_history(read_messages(row.get("history"), "user")),
        tools_visible=not row.keys().isdisjoint(_TOOLS),
    )
    own = _text(row, "id") or ""
    if values.is_unique(own) and own not in repeats:
        run_id = own
    else:
        about = (trace.at, trace.agent, trace.session, trace.model, trace.outcome, trace.history)
        run_id = digest(own, prompt, reply, [(step.name, step.args) for step in trace.calls], about)
    repeats[run_id] += 1
    trace.id = run_id if repeats[run_id] == 1 else digest(run_id, repeats[run_id])
    return trace


def header(name: str) -> str:
    return "_".join(name.lstrip("\ufeff").lower().split())


def _text(row: Record, *keys: str) -> str | None:
    value = first(row, *keys)
    if isinstance(value, float) and value.is_integer():  # pandas reads 42 as 42.0 beside an empty cell
        value = int(value)
    return None if value is None else unescape_cell(as_text(value))


def _calls(cell: Any) -> list[Step]:
    if isinstance(cell, str):
        cell = _listed(cell.strip())
    steps = []
    for item in values.listed(cell):
        if isinstance(item, str):
            steps += [Step("tool", item.strip())] if item.strip() else []
        elif call := read_call(item):
            steps.append(call)
        else:
            raise PepeError(f'{item!r:.60} is not a tool name. Write the tools as ["find", "refund"].')
    return steps


def _listed(text: str) -> Any:
    if not text.startswith(("[", "(")):
        return text.replace(";", ",").replace("\n", ",").split(",")
    if (found := try_json(text)) is not None:
        return found
    try:
        # NumPy prints an array without commas, and Python would join its names into one.
        return ast.literal_eval(re.sub(r"'\s+'", "', '", text))
    except (SyntaxError, ValueError, MemoryError):
        raise PepeError(f'{text!r:.60} is not a list. Write the tools as ["find", "refund"].') from None


def checked_columns(columns: Any) -> dict[str, str]:
    return dict(columns or {})


class Rows(Reader):
    formats = ("table",)

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._repeats: Counter[str] = Counter()

    def recognises(self, record: Record) -> bool:
        return is_row(record)

    def read(self, record: Record) -> Iterator[Trace]:
        yield read_row(record, self._repeats)

    def end_file(self) -> list[Trace]:
        self._repeats.clear()
        return []


class PlainRows(Rows):
    def recognises(self, record: Record) -> bool:
        return is_plain_row(record)
