"""What is worked out from the traces when a filter first needs it: words, `meta` values and flags."""

import json
import sqlite3
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from pepe_nb.store.database import Database
from pepe_nb.store.filters import facts_of
from pepe_nb.store.packing import Unpacker, with_contexts
from pepe_nb.store.words import text_of
from pepe_nb.traces.trace import Trace

Progress = Callable[[int, int], None]  # traces done, of how many

_STEP = 10_000  # traces in a transaction


def show_progress(done: int, total: int) -> None:
    """One line that counts up, in a notebook or a terminal."""
    if sys.stderr and (sys.stderr.isatty() or "ipykernel" in sys.modules):
        text = f"\rIndexing traces for this kind of filter, once: {done:,} of {total:,}"
        print(text, end="\n" if done == total else "", file=sys.stderr, flush=True)


@dataclass(frozen=True)
class Index:
    """`read` fetches the traces in a range of `n`, and `entries` turns one into rows for `insert`."""

    name: str
    version: str
    read: Callable[[sqlite3.Connection, int, int], list[Any]]
    entries: Callable[..., Iterable[tuple[Any, ...]]]
    insert: str
    clear: str

    def catch_up(self, database: Database, progress: Progress) -> None:
        """Index the traces stored since last time. An interrupted build goes on where it stopped."""
        start = None
        while True:
            with database.read() as db:
                done, [last] = self._done(db), db.execute("SELECT coalesce(max(n), 0) FROM traces").fetchone()
                if done >= last:
                    return
                upto = min(done + _STEP, last)
                traces, count = self.read(db, done, upto), _count(db, done, upto)
            rows = [row for trace in traces for row in self.entries(*trace)]
            with database.write(create=False) as db:
                # Another process may have done this part, or deleted some of it.
                if self._done(db) == done and _count(db, done, upto) == count:
                    if not done:
                        db.execute(self.clear)
                    db.executemany(self.insert, rows)
                    db.execute("REPLACE INTO indexed VALUES (?, ?, ?)", (self.name, self.version, upto))
            start = done if start is None else start
            if last - start > _STEP:
                progress(upto - start, last - start)

    def _done(self, db: sqlite3.Connection) -> int:
        query = "SELECT coalesce(max(upto), 0) FROM indexed WHERE name = ? AND version = ?"
        return int(db.execute(query, (self.name, self.version)).fetchone()[0])


def _count(db: sqlite3.Connection, after: int, upto: int) -> int:
    return int(db.execute("SELECT count(*) FROM traces WHERE n > ? AND n <= ?", (after, upto)).fetchone()[0])


def _columns(names: str) -> Callable[[sqlite3.Connection, int, int], list[Any]]:
    return lambda db, *ends: db.execute(
        f"SELECT n, {names} FROM contents WHERE n > ? AND n <= ?", ends
    ).fetchall()


WORDS = Index(
    "words",
    "2",
    _columns("verdict, data, prompt, reply, error, session, model"),
    lambda n, *row: [(n, text_of(*row))],
    "INSERT INTO words (rowid, text) VALUES (?, ?)",
    "INSERT INTO words (words) VALUES ('delete-all')",
)
FACTS = Index(
    "facts",
    "1",
    _columns("meta"),
    lambda n, meta: [(*fact, n) for fact in facts_of(json.loads(meta))] if meta else [],
    "INSERT OR IGNORE INTO facts VALUES (?, ?, ?)",
    "DELETE FROM facts",
)


def forget_all(db: sqlite3.Connection) -> None:
    """Empty every index, each to be built again when it is next needed."""
    for statement in (WORDS.clear, FACTS.clear, "DELETE FROM flags", "DELETE FROM indexed"):
        db.execute(statement)


class FlagRules(NamedTuple):
    names: list[str]
    names_for: Callable[[Trace], Iterable[str]]
    version: str  # the answers are kept for as long as it stays the same


def flag_index(rules: FlagRules) -> Index:
    def whole(db: sqlite3.Connection, after: int, upto: int) -> list[Any]:
        threads = db.execute("SELECT DISTINCT thread FROM traces WHERE n > ? AND n <= ?", (after, upto))
        found = []
        for turns in Unpacker(db).threads(thread for (thread,) in threads).values():
            with_contexts([turn.trace for turn in turns])
            found += [(turn.n, turn.trace) for turn in turns if after < turn.n <= upto]
        return found

    return Index(
        "flags",
        rules.version,
        whole,
        lambda n, trace: [(name, n) for name in rules.names_for(trace)],
        "INSERT OR IGNORE INTO flags VALUES (?, ?)",
        "DELETE FROM flags",
    )
