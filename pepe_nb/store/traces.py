"""Our traces and Pepe's as one list, filtered and paged in SQL."""

import json
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, timedelta
from math import inf
from operator import attrgetter
from pathlib import Path
from typing import Any

from pepe_nb.errors import PepeError
from pepe_nb.importers import pepe_home
from pepe_nb.store.database import Database
from pepe_nb.text import clean
from pepe_nb.traces.trace import Trace

Names = str | Iterable[str] | None
When = str | date | datetime | None

COLUMNS = (
    "id", "at", "agent", "source", "session", "project", "outcome", "tools", "seconds", "tokens_in",
    "tokens_out", "model", "error", "prompt", "reply",
)  # fmt: skip
_columns_of = attrgetter(*COLUMNS)
_INSERT = f"INSERT OR IGNORE INTO {{}} VALUES ({', '.join('?' * len(COLUMNS))})"
# Pepe's copy of a trace wins over an imported one, since a running trace is still being updated.
_TABLES = (("temp.pepe", "1"), ("main.traces", "id NOT IN (SELECT id FROM temp.pepe)"))
_HISTORY_TURNS = 50


@dataclass(frozen=True, kw_only=True)
class TraceFilter:
    """Which traces. Names match exactly, and a list means any of them."""

    agent: Names = None  # a handle, or its last part
    source: Names = None
    outcome: Names = None
    tool: Names = None
    project: Names = None
    search: str | None = None  # in the prompt or reply in any letter case, or the start of the id
    since: When = None
    until: When = None  # a date includes that whole UTC day
    ids: Names = None
    without_ids: Names = None
    replays: bool = True


class TraceIndex:
    def __init__(self, database: Database, home: Path) -> None:
        self._database, self._home = database, home
        self._pepe: dict[str, Trace] = {}
        self._mirrored: object = None
        self.problems: list[str] = []  # Pepe's traces that could not be read

    def add(self, traces: Iterable[Trace]) -> list[bool]:
        """Store the traces, and say for each whether it was new."""
        with self._database.write() as db:
            return [insert_trace(db, trace) for trace in traces]

    def rows(self, where: TraceFilter, limit: int | None = None, offset: int = 0) -> list[dict[str, Any]]:
        """Matching traces without their steps, newest first. `at` is in Unix seconds."""
        if limit is not None and not (hasattr(limit, "__index__") and limit >= 0):
            raise PepeError(f"limit must be a whole number, 0 or more, not {limit!r}.")
        sql, values = _select(", ".join(COLUMNS), where)
        with self._read() as db:
            page = [-1 if limit is None else int(limit), offset]
            found = db.execute(f"{sql} ORDER BY at DESC, id DESC LIMIT ? OFFSET ?", values + page)
            rows = [dict(zip(COLUMNS, row, strict=True)) for row in found]
        tools = {text: json.loads(text) for text in {row["tools"] for row in rows}}
        for row in rows:
            row["tools"] = tools[row["tools"]].copy()
        return rows

    def count(self, where: TraceFilter) -> int:
        sql, values = _select("count(*)", where)
        with self._read() as db:
            return sum(count for (count,) in db.execute(sql, values))

    def ids(self, where: TraceFilter) -> list[str]:
        """The ids of matching traces, newest first."""
        sql, values = _select("id, at", where)
        with self._read() as db:
            return [key for key, _ in db.execute(f"{sql} ORDER BY at DESC, id DESC", values)]

    def choices(self) -> dict[str, list[str]]:
        """The agents, sources, outcomes and tools that there are to filter by."""
        sql, values = _select("DISTINCT agent, source, outcome, tools", TraceFilter())
        with self._read() as db:
            rows = db.execute(sql, values).fetchall()
        found = {key: {row[i] for row in rows} for i, key in enumerate(("agent", "source", "outcome"))}
        found["tool"] = {name for row in rows for name in json.loads(row[3])}
        return {key: sorted(filter(None, names)) for key, names in found.items()}

    def get(self, key: str, *, history: bool = True) -> Trace:
        """The trace with this id or unique prefix, with the conversation before it as its history."""
        trace = self._load(self._full_id(key))
        if not history or trace.history or not trace.session or not trace.at:
            return trace
        return replace(
            trace, history=self.conversation(trace.session, trace.agent, (trace.at.timestamp(), trace.id))
        )

    def conversation(
        self, session: str, agent: str | None, before: tuple[float, str] = (inf, "")
    ) -> list[dict[str, str]]:
        """The messages of a session's latest good turns, oldest first."""
        earlier = "session = ? AND agent IS ? AND outcome = 'ok' AND (at, id) < (?, ?)"
        selects = (
            f"SELECT prompt, reply, at, id FROM {table} WHERE {own} AND {earlier}" for table, own in _TABLES
        )
        query = f"{' UNION ALL '.join(selects)} ORDER BY at DESC, id DESC LIMIT {_HISTORY_TURNS}"
        with self._read() as db:
            turns = db.execute(query, [clean(str(session)), agent, *before] * 2).fetchall()
        return [
            {"role": role, "content": text}
            for turn in reversed(turns)
            for role, text in zip(("user", "assistant"), turn, strict=False)
            if text
        ]

    def warnings(self) -> list[str]:
        """What could not be read at the last look, cut short if there is much."""
        more = len(self.problems) - 5
        return self.problems[:5] + (
            [f"{more:,} more of Pepe's traces could not be read."] if more > 0 else []
        )

    def _full_id(self, key: str) -> str:
        key = clean(key.strip())
        sql = " UNION ".join(f"SELECT id FROM {table} WHERE id >= ?1 AND id < ?2" for table, _ in _TABLES)
        with self._read() as db:
            ids = [row[0] for row in db.execute(f"{sql} ORDER BY id LIMIT 4", (key, key + "\U0010ffff"))]
        if not key or not ids:
            unreadable = next(
                (problem for problem in self.problems if key and f"trace {key}" in problem), None
            )
            raise PepeError(
                unreadable
                or f"No trace has the id {key!r} in {self._home}. "
                "List them with ws.traces() or pepe-nb traces."
            )
        if len(ids) > 1 and ids[0] != key:
            raise PepeError(
                f"{key!r} is the start of several trace ids ({', '.join(ids[:3])}). Give more of it."
            )
        return str(ids[0])

    def _load(self, trace_id: str) -> Trace:
        if trace_id in self._pepe:
            return self._pepe[trace_id]
        with self._database.read() as db:
            query = "SELECT data, prompt, reply FROM traces JOIN trace_details USING (id) WHERE id = ?"
            data, prompt, reply = db.execute(query, (trace_id,)).fetchone()
        try:
            return Trace.from_dict(json.loads(data) | {"prompt": prompt, "reply": reply})
        except (ValueError, TypeError) as error:
            raise PepeError(f"Trace {trace_id} is unreadable in the store ({error}).") from None

    @contextmanager
    def _read(self) -> Iterator[sqlite3.Connection]:
        """The connection, with a temporary table that mirrors Pepe's traces (200 a project at most)."""
        with self._database.read() as db:
            state = (db, pepe_home.home_signature(self._home))
            if state != self._mirrored:
                self.problems = []
                found = list(pepe_home.read_home(self._home, self.problems))
                self._pepe = {trace.id: trace for trace in reversed(found)}
                db.create_function("holds", 2, _holds, deterministic=True)
                with db:
                    db.execute("BEGIN")
                    db.execute("DROP TABLE IF EXISTS temp.pepe")
                    db.execute("CREATE TEMP TABLE pepe AS SELECT * FROM main.traces LIMIT 0")
                    db.execute("CREATE UNIQUE INDEX temp.pepe_ids ON pepe (id)")
                    db.executemany(_INSERT.format("temp.pepe"), map(_values, self._pepe.values()))
                self._mirrored = state
            yield db


def insert_trace(db: sqlite3.Connection, trace: Trace) -> bool:
    """Store a trace inside the caller's transaction, and say whether it was new.

    One that is already there stays as it is, unless it was read from a half-written export.
    """
    insert = _INSERT.format("main.traces")
    if not (new := bool(db.execute(insert, _values(trace)).rowcount)):
        if not _is_fuller(db, trace):
            return False
        for table in ("main.traces", "trace_details"):
            db.execute(f"DELETE FROM {table} WHERE id = ?", (trace.id,))
        db.execute(insert, _values(trace))
    details = trace.to_dict()
    del details["prompt"], details["reply"]
    db.execute("INSERT INTO trace_details VALUES (?, ?)", (trace.id, json.dumps(details, default=str)))
    return new


def _is_fuller(db: sqlite3.Connection, trace: Trace) -> bool:
    """Whether this copy has more steps, a prompt or a reply than the stored one, and has lost none."""
    query = """
        SELECT CASE WHEN json_valid(data) THEN json_array_length(data, '$.steps') END, prompt > '', reply > ''
        FROM main.traces JOIN trace_details USING (id) WHERE id = ?
    """
    stored = [part or 0 for part in db.execute(query, (trace.id,)).fetchone() or (0, 0, 0)]
    given = [len(trace.steps), bool(trace.prompt), bool(trace.reply)]
    return given != stored and all(mine >= theirs for mine, theirs in zip(given, stored, strict=True))


def trace_row(trace: Trace) -> dict[str, Any]:
    return dict(zip(COLUMNS, _columns_of(trace), strict=True), at=trace.at and trace.at.timestamp())


def _values(trace: Trace) -> list[Any]:
    return list((trace_row(trace) | {"tools": json.dumps(trace.tools)}).values())


def _holds(text: str | None, needle: str) -> bool:
    return text is not None and needle in text.casefold()


def _select(columns: str, where: TraceFilter) -> tuple[str, list[Any]]:
    terms = ["1"]
    values: list[Any] = []

    def add(term: str, *given: Any) -> None:
        terms.append(term)
        values.extend(given)

    any_of = "IN (SELECT value FROM json_each(?))"
    for key, column in (("source", "source"), ("outcome", "outcome"), ("project", "project"), ("ids", "id")):
        if (wanted := getattr(where, key)) is not None:
            add(f"{column} {any_of}", json.dumps(_listed(wanted)))
    if where.without_ids is not None:
        add(f"id NOT {any_of}", json.dumps(_listed(where.without_ids)))
    if where.agent is not None:
        names = json.dumps(_listed(where.agent))
        add(f"(agent {any_of} OR substr(agent, instr(agent, '/') + 1) {any_of})", names, names)
    if where.tool is not None:
        quoted = [json.dumps(name) for name in _listed(where.tool)]
        add(f"({' OR '.join(['0', *['instr(tools, ?)'] * len(quoted)])})", *quoted)
    if not where.replays:
        add("source != 'eval'")
    if where.since is not None:
        add("at >= ?", _seconds(where.since, end=False))
    if where.until is not None:
        add("at <= ?", _seconds(where.until, end=True))
    if needle := clean(str(where.search or "")).strip():
        add("(holds(prompt, ?) OR holds(reply, ?) OR instr(id, ?) = 1)", *[needle.casefold()] * 2, needle)
    condition = " AND ".join(terms)
    parts = [f"SELECT {columns} FROM {table} WHERE {condition} AND {own}" for table, own in _TABLES]
    return " UNION ALL ".join(parts), values * 2


def _listed(names: str | Iterable[str]) -> list[str]:
    return [
        clean(str(name))
        for name in (names if isinstance(names, Iterable) and not isinstance(names, str) else [names])
    ]


def _seconds(when: str | date | datetime, *, end: bool) -> float:
    if not isinstance(when, date):
        text = str(when).strip()
        try:
            when = date.fromisoformat(text) if len(text) <= 10 else datetime.fromisoformat(text)
        except ValueError:
            raise PepeError(
                f"Can't read {text!r} as a time. Write 2026-08-31 or 2026-08-31 14:00 (UTC)."
            ) from None
    if not isinstance(when, datetime):
        start = datetime(when.year, when.month, when.day, tzinfo=UTC)
        when = start + timedelta(days=1, microseconds=-1) if end else start
    return (when if when.tzinfo else when.replace(tzinfo=UTC)).timestamp()
