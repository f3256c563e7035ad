"""Listing and reading the traces of one database: the store, or the mirror of Pepe's."""

import json
import sqlite3
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import lru_cache
from itertools import groupby, islice
from typing import Any, Literal, NamedTuple

from pepe_nb.store import verdicts
from pepe_nb.store.database import Database, stamp
from pepe_nb.store.filters import (
    ANYWHERE,
    Term,
    TraceFilter,
    conversation_terms,
    joined,
    trace_terms,
    wanted_labels,
)
from pepe_nb.store.migrations import TOKENIZER
from pepe_nb.store.packing import Unpacker, with_contexts
from pepe_nb.store.sql import AMONG, among
from pepe_nb.store.words import as_match, folded, words_of
from pepe_nb.traces.conversation import Conversation
from pepe_nb.traces.message import Earlier
from pepe_nb.traces.trace import Trace

Table = Literal["traces", "conversations"]
Fetch = Callable[["Tables", Table, list[int]], dict[int, Any]]  # such as `Tables.rows` or `Tables.ids`

COLUMNS = (
    "id",
    "at",
    "agent",
    "source",
    "session",
    "project",
    "outcome",
    "tools",
    "seconds",
    "tokens_in",
    "tokens_out",
    "model",
    "error",
    "prompt",
    "reply",
    "conversation",
    "turn",
    "cost",
    "meta",
    "label",
)
_AMBIGUOUS = {"id": "t.id", "at": "t.at", "label": "t.label", "conversation": "c.id"}
_ROWS = f"""
    SELECT t.n, thread, c.label, {", ".join(_AMBIGUOUS.get(name, name) for name in COLUMNS)}
    FROM traces t CROSS JOIN contents USING (n) CROSS JOIN shapes s ON s.n = shape
        CROSS JOIN conversations c ON c.n = thread
"""
_ORDER = {"traces": "at DESC, place", "conversations": "at DESC, n"}
_SHAPES = {
    "traces": "shape",
    "conversations": "(SELECT group_concat(shape) FROM traces WHERE thread = conversations.n)",
}
_TOPIC_OF = """(
    SELECT coalesce(counts_as, t.id) FROM conversations c JOIN topic_members USING (id)
        JOIN topics t ON t.id = topic WHERE c.n = {}
)"""
_TOPIC = {"traces": _TOPIC_OF.format("thread"), "conversations": _TOPIC_OF.format("conversations.n")}
_NEWEST = 5000


class Shape(NamedTuple):
    agent: str | None
    outcome: str
    calls: list[tuple[str, str]]  # names and statuses
    kinds: dict[str, str]
    offered: list[str]


class Order(NamedTuple):
    numbers: Sequence[int]
    times: Sequence[int]  # in milliseconds; the undated have the least


class Tables:
    """Queries by `n`, the number of a row in this database.

    Attributes:
        passed_over: The conversations that the mirror holds a newer copy of.
        waiting: The ids of those among them that another process may store at any moment.
    """

    def __init__(self, database: Database) -> None:
        self.database = database
        self.passed_over: list[int] = []
        self.waiting: list[str] = []
        self._contexts: tuple[object, dict[int, Earlier]] = None, {}
        self._tally: tuple[object, dict[str | None, int]] = None, {}

    def keys(self, table: Table, where: TraceFilter, limit: int = -1, offset: int = 0) -> list[Any]:
        """The `at` and `n` of each match: newest first, and then as they came."""
        order = f"ORDER BY {_ORDER[table]} LIMIT ? OFFSET ?"
        with self.database.read() as db:
            sql, values = self._condition(db, table, where)
            # What is common fills a page from the newest few, and what is rare has few matches to sort.
            if where.ids is None and where.conversation is None and 0 < limit + offset < _NEWEST // 10:
                newest = f"SELECT * FROM {table} ORDER BY {_ORDER[table]} LIMIT {_NEWEST}"
                turns = (
                    f"({newest})"
                    if table == "traces"
                    else f"traces WHERE thread IN (SELECT n FROM ({newest}))"
                )
                low, high = db.execute(
                    f"SELECT coalesce(min(n), 0), coalesce(max(n), 0) FROM {turns}"
                ).fetchone()
                narrowed = sql.replace(ANYWHERE, f"BETWEEN {low} AND {high}")
                query = f"SELECT at, n FROM ({newest}) AS {table} WHERE {narrowed} {order}"
                if len(found := db.execute(query, [*values, limit, offset]).fetchall()) == limit:
                    return found
            return db.execute(
                f"SELECT at, n FROM {table} WHERE {sql} {order}", [*values, limit, offset]
            ).fetchall()

    def count(self, table: Table, where: TraceFilter) -> int:
        with self.database.read() as db:
            if not where.find:
                sql, values = self._condition(db, table, where)
                return int(db.execute(f"SELECT count(*) FROM {table} WHERE {sql}", values).fetchone()[0])
            # A common word's matches are slow to gather, and a browser asks again for each label and page.
            sql, values = self._condition(db, table, replace(where, label=None))
            query = f"SELECT count(*), total(label = 'good'), total(label = 'bad') FROM {table} WHERE {sql}"
            if self._tally[0] != (asked := (stamp(db), query, values)):
                every, good, bad = map(int, db.execute(query, values).fetchone())
                self._tally = asked, {"good": good, "bad": bad, None: every - good - bad}
            counts = self._tally[1]
        return sum(
            counts[label] for label in (counts if where.label is None else set(wanted_labels(where.label)))
        )

    def threads(self, table: Table, where: TraceFilter) -> dict[int, set[int]]:
        """The conversations that match, or that have matching traces, with those traces' `n`."""
        found: dict[int, set[int]] = defaultdict(set)
        with self.database.read() as db:
            sql, values = self._condition(db, table, where)
            thread = "thread" if table == "traces" else "n"
            for key, n in db.execute(f"SELECT {thread}, n FROM {table} WHERE {sql} ORDER BY 1", values):
                found[key].add(n)
        return found

    def labels_by_conversation(self, where: TraceFilter) -> dict[str, str | None]:
        with self.database.read() as db:
            sql, values = self._condition(db, "conversations", where)
            query = f"SELECT id, label FROM conversations WHERE {sql} ORDER BY {_ORDER['conversations']}"
            return dict(db.execute(query, values))

    def ids(self, table: Table, numbers: list[int]) -> dict[int, str]:
        with self.database.read() as db:
            return dict(db.execute(f"SELECT n, id FROM {table} WHERE n {AMONG}", among(numbers)))

    def rows(self, table: Table, numbers: list[int]) -> dict[int, dict[str, Any]]:
        by = f"t.n {AMONG}" if table == "traces" else f"thread {AMONG} ORDER BY thread, turn"
        with self.database.read() as db:
            found = db.execute(f"{_ROWS} WHERE {by}", among(numbers)).fetchall()
        if table == "traces":
            return {row[0]: _trace_row(row) for row in found}
        threads = groupby(found, key=lambda row: row[1:3])
        return {
            thread: _conversation_row(list(map(_trace_row, rows)), label) for (thread, label), rows in threads
        }

    def locate(self, ids: Iterable[str]) -> dict[str, tuple[int, int | None]]:
        """For each of these that is here, its conversation's `n`, and its own if it is a trace."""
        query = f"""
            SELECT id, n, NULL FROM conversations WHERE id {AMONG}
            UNION ALL SELECT id, thread, n FROM traces WHERE id {AMONG}
        """
        hidden = set(self.passed_over)
        with self.database.read() as db:
            rows = db.execute(query, among(ids) * 2)
            return {key: (thread, n) for key, thread, n in rows if thread not in hidden}

    def starting(self, table: Table, start: str) -> list[str]:
        """The first few ids that start so."""
        with self.database.read() as db:
            query = f"SELECT id FROM {table} WHERE id >= ?1 AND id < ?1 || char(1114111) ORDER BY id LIMIT 4"
            return [key for (key,) in db.execute(query, (start,))]

    def trace(self, thread: int, n: int) -> Trace:
        """One turn. The last conversation's contexts are kept, so reading its turns one by one is linear."""
        with self.database.read() as db:
            unpacker, state = Unpacker(db), stamp(db)
            if self._contexts[0] != state or n not in self._contexts[1]:
                turns = unpacker.threads([thread]).get(thread, [])
                with_contexts([turn.trace for turn in turns])
                self._contexts = state, {turn.n: turn.trace.earlier for turn in turns}
            trace = unpacker.turn(n)
            trace.follow(self._contexts[1][n])
        return trace

    def conversations(self, threads: Iterable[int]) -> dict[int, tuple[Conversation, dict[int, Trace]]]:
        """Each whole, and its turns by their `n`."""
        with self.database.read() as db:
            stored = Unpacker(db).threads(threads)
        found = {}
        for thread, turns in stored.items():
            traces = [turn.trace for turn in turns]
            with_contexts(traces)
            found[thread] = Conversation(str(traces[0].conversation), traces), {t.n: t.trace for t in turns}
        return found

    def shapes(self, where: TraceFilter) -> tuple[dict[str, Shape], dict[str, int]]:
        """Every shape by its number, and how many matching traces have each."""
        with self.database.read() as db:
            sql, values = self._condition(db, "traces", where)
            query = f"SELECT '' || shape, count(*) FROM traces WHERE {sql} GROUP BY shape"
            return _shapes(db), dict(db.execute(query, values))

    def shaped(
        self, table: Table, where: TraceFilter, *, topics: bool
    ) -> tuple[dict[str, Shape], Order, dict[tuple[str, str | None, int | None], Sequence[int]]]:
        """Every shape, the matches in a listing's order, and their places by shapes, label and topic."""
        # As arrays in one row, since fetching a million rows takes several times as long.
        columns = ("n", "coalesce(CAST(at * 1000 AS INTEGER), -(1 << 62))", "shapes", "label", "topic")
        topic = _TOPIC[table] if topics else "NULL"
        arrays = ", ".join(f"json_group_array({column})" for column in columns)
        with self.database.read() as db:
            sql, values = self._condition(db, table, where)
            rows = f"""
                SELECT n, at, {_SHAPES[table]} AS shapes, label, {topic} AS topic
                FROM {table} INDEXED BY {table}_by_time WHERE {sql} ORDER BY {_ORDER[table]}
            """
            numbers, times, *keys = db.execute(f"SELECT {arrays} FROM ({rows})", values).fetchone()
            known = _shapes(db)
        places: dict[Any, list[int]] = defaultdict(list)
        for place, key in enumerate(zip(*map(json.loads, keys), strict=True)):
            places[key].append(place)
        order = Order(array("q", json.loads(numbers)), array("q", json.loads(times)))
        return known, order, {(str(key[0]), key[1], key[2]): held for key, held in places.items()}

    def _condition(self, db: sqlite3.Connection, table: Table, where: TraceFilter) -> Term:
        noted = _noted(db, words_of(str(where.find or "")))
        terms = list(trace_terms(where, noted) if table == "traces" else conversation_terms(where, noted))
        if self.passed_over or self.waiting:
            mirrored = f"SELECT n FROM conversations WHERE n {AMONG} OR id {AMONG}"
            column = "thread" if table == "traces" else "n"
            terms.append(Term(f"{column} NOT IN ({mirrored})", among(self.passed_over) + among(self.waiting)))
        return joined(terms)


def fetched(members: Iterable[tuple[Tables, int]], table: Table, fetch: Fetch) -> Iterator[Any]:
    """What `fetch` gives for each of these, in order.

    A few are read at a time, since a writer in another process waits for each read, and many callers want
    only the first.
    """
    stream, size = iter(members), 25
    while chunk := list(islice(stream, size)):
        found = {
            tables: fetch(tables, table, [n for of, n in chunk if of is tables]) for tables in dict(chunk)
        }
        yield from (found[tables][n] for tables, n in chunk if n in found[tables])
        size = min(size * 8, 2000)


def _noted(db: sqlite3.Connection, words: list[str]) -> dict[str, list[str]]:
    """For each word, the ids whose notes or tags hold it. Notes are few, and change, so none is indexed."""
    labels = verdicts.by_people(db) if words else []
    if not (notes := [(each.id, folded(" ".join([each.note or "", *each.tags]))) for each in labels]):
        return {word: [] for word in words}
    with closing(sqlite3.connect(":memory:")) as index:
        index.execute(f"CREATE VIRTUAL TABLE notes USING fts5(id UNINDEXED, text, {TOKENIZER})")
        index.executemany("INSERT INTO notes VALUES (?, ?)", notes)
        return {
            word: [key for (key,) in index.execute("SELECT id FROM notes(?)", [as_match(word)])]
            for word in words
        }


def _shapes(db: sqlite3.Connection) -> dict[str, Shape]:
    names = "SELECT n, (SELECT json_group_array(key) FROM json_each(body)) FROM texts"
    offered = dict(db.execute(f"{names} WHERE n IN (SELECT schemas FROM shapes)"))
    rows = db.execute("SELECT n, agent, outcome, tools, statuses, kinds, schemas FROM shapes WHERE uses")
    return {
        str(n): Shape(
            agent,
            outcome,
            list(zip(_parsed(tools), _parsed(statuses), strict=True)),
            _parsed(kinds),
            _parsed(offered.get(schemas, "[]")),
        )
        for n, agent, outcome, tools, statuses, kinds, schemas in rows
    }


_parsed = lru_cache(maxsize=1024)(json.loads)


def _trace_row(found: tuple[Any, ...]) -> dict[str, Any]:
    row = dict(zip(COLUMNS, found[3:], strict=True))
    row["tools"], row["meta"] = _parsed(row["tools"]).copy(), json.loads(row["meta"]) if row["meta"] else {}
    return row


def _conversation_row(turns: list[dict[str, Any]], label: str | None) -> dict[str, Any]:
    first = turns[0]
    row = {key: first[key] for key in ("session", "agent", "source", "at", "prompt")}
    for key in ("tokens_in", "tokens_out", "cost"):
        amounts = [turn[key] for turn in turns]
        row[key] = None if None in amounts else sum(amounts)
    return row | {
        "id": first["conversation"],
        "turns": len(turns),
        "reply": turns[-1]["reply"],
        "tools": [name for turn in turns for name in turn["tools"]],
        "outcome": next((turn["outcome"] for turn in turns if turn["outcome"] != "ok"), "ok"),
        "label": label,
        "meta": {key: value for turn in turns for key, value in turn["meta"].items()},
    }
