"""Carrying the traces of store format 1 into today's tables."""

import json
import re
import sqlite3
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from pepe_nb.store.sql import chunks
from pepe_nb.store.writer import write_traces
from pepe_nb.traces.conversation import conversation_id, session_id
from pepe_nb.traces.label import SourceVerdict
from pepe_nb.traces.trace import Trace

# Format 1 kept a source's verdict only as the text of an error.
_VERDICTS = {
    re.compile(r"the source gives it a reward of \S+"): "reward",
    re.compile("the source marks it as failed"): "success",
}
_CHAT_LOGS = ("openai", "anthropic")
_IMPORTED = (*_CHAT_LOGS, "table", "otel", "openinference", "langfuse", "langsmith")


def carry_over(db: sqlite3.Connection, secrets: list[str]) -> None:
    for batch in chunks(_grouped(_traces(db)), 500):
        write_traces(db, batch, secrets)
    replayed = """
        SELECT run_id, thread FROM results JOIN traces t ON t.id = trace_id JOIN shapes s ON s.n = shape
        WHERE source = 'eval'
    """
    db.executemany("UPDATE conversations SET run = ? WHERE n = ?", db.execute(replayed).fetchall())


def _traces(db: sqlite3.Connection) -> Iterator[Trace]:
    rows = db.cursor()
    rows.row_factory = lambda cursor, row: sqlite3.Row(cursor, row)
    query = "SELECT t.*, data FROM old_traces t LEFT JOIN trace_details USING (id) ORDER BY t.rowid"
    for row in map(dict, rows.execute(query)):
        trace = _trace(row)
        for pattern, key in _VERDICTS.items():
            if trace.source in _IMPORTED and pattern.fullmatch(trace.error or ""):
                whole = trace.source in _CHAT_LOGS
                trace.verdict = SourceVerdict(label="bad", note=trace.error, whole=whole, made_from=(key,))
                # `"error": true` left the same words as `"success": false`, and may have been a crash.
                if key == "reward" or trace.reply is not None:
                    trace.outcome, trace.error = "ok", None
        yield trace


def _trace(row: dict[str, Any]) -> Trace:
    data = row.pop("data")
    try:
        return Trace.from_dict(json.loads(data) | {"prompt": row["prompt"], "reply": row["reply"]})
    except (ValueError, TypeError):  # its steps are damaged, so keep what the listing showed
        row["at"] = None if row["at"] is None else datetime.fromtimestamp(row["at"], UTC)
        row["tools"] = json.loads(row["tools"])
        return Trace(**row, tools_visible=False)


def _grouped(traces: Iterator[Trace]) -> Iterator[Trace]:
    """With their conversations. Two chat logs may both have a session "1", so there the history decides."""
    reached: dict[tuple[Any, ...], str] = {}  # conversations, by their session and each prompt in them
    for trace in traces:
        session = (trace.source, trace.agent, trace.session)
        if not trace.session:
            trace.conversation = conversation_id(trace.id)
        elif trace.source not in _IMPORTED:
            trace.conversation = session_id(trace.session, trace.agent)
        elif trace.source not in _CHAT_LOGS:
            trace.conversation = conversation_id(*session)
        else:
            asked = tuple(message.text for message in trace.earlier if message.role == "user")
            trace.conversation = reached.get((*session, hash(asked))) or conversation_id(trace.id)
            reached[*session, hash((*asked, trace.prompt))] = trace.conversation
        yield trace
