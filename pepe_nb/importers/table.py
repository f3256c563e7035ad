"""Tables: a DataFrame, or JSON records, with a prompt, a reply and tool names for each run."""

import ast
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from pepe_nb.errors import PepeError
from pepe_nb.importers.payloads import read_messages
from pepe_nb.jsonio import digest, try_json
from pepe_nb.text import unescape_cell
from pepe_nb.traces import values
from pepe_nb.traces.dialects import read_call
from pepe_nb.traces.message import as_history
from pepe_nb.traces.step import Step, as_text
from pepe_nb.traces.trace import Trace
from pepe_nb.traces.values import Record, count, first, number

_PROMPT = ("prompt", "question", "input")
_REPLY = ("reply", "answer", "response", "output", "completion")
_TOOLS = ("tools", "tool_calls")


def frame_rows(frame: Any) -> Iterator[tuple[str, Record]]:
    """A DataFrame's rows as plain data, with their places. Blank rows are left out."""
    names = [str(name).strip() for name in frame.columns]
    for name, times in Counter(map(_header, names)).items():
        if times > 1:
            raise PepeError(f"The table has {times} columns named {name!r}. Keep one.")
    if "prompt" in map(_header, names):  # otherwise the rows may be another format's records
        names = list(map(_header, names))
    for position, row in enumerate(frame.itertuples(index=False, name=None), 1):
        record = dict(zip(names, map(_plain, row), strict=True))
        if any(value not in (None, "") for value in record.values()):
            yield f"row {position}", record


def is_plain_row(record: Record) -> bool:
    """A row by our own column names, whatever its other columns look like."""
    return "prompt" in record and "reply" in record


def is_row(record: Record) -> bool:
    names = set(map(_header, record))
    return not names.isdisjoint(_PROMPT) and not names.isdisjoint(_REPLY)


def read_row(record: Record, repeats: Counter[str]) -> Trace:
    """`repeats` counts the ids given so far, since two equal rows are two runs."""
    row = {_header(key): value for key, value in record.items()}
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


def _header(name: str) -> str:
    return "_".join(name.lstrip("\ufeff").lower().split())


def _plain(cell: Any) -> Any:
    if hasattr(cell, "tolist"):  # NumPy's arrays and numbers
        cell = cell.tolist()
    if isinstance(cell, list | tuple):
        return [_plain(item) for item in cell]
    if isinstance(cell, dict):
        return {str(key): _plain(item) for key, item in cell.items()}
    if cell is None or type(cell).__name__ == "NAType" or cell != cell:
        return None
    return cell if type(cell) in (str, int, float, bool) else str(cell)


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
