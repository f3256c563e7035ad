"""What an importer keeps beside a trace, so that a later import can add to it."""

import json
import sqlite3
import zlib
from datetime import datetime

from pepe_nb.store.database import Database
from pepe_nb.store.packing import Unpacker
from pepe_nb.store.sql import AMONG, among, dumps
from pepe_nb.store.writer import write_traces
from pepe_nb.text import clean, hide
from pepe_nb.traces.trace import Trace

_Entry = tuple[list[str], str, list[str]]


class Shelf:
    """One import's view of it. What is put is written along with its trace."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._waiting: dict[str, _Entry] = {}
        self._secrets = database.secrets()
        with database.read() as db:
            self._was_empty = db.execute("SELECT 1 FROM traces").fetchone() is None

    def find(self, keys: list[str]) -> dict[str, str]:
        """The text that was put with any of these keys, by trace id."""
        query = f"SELECT id, text FROM shelf WHERE id IN (SELECT id FROM shelf_keys WHERE key {AMONG})"
        keys = [hide(key, self._secrets) for key in keys]
        with self._database.read() as db:
            return {key: zlib.decompress(text).decode() for key, text in db.execute(query, among(keys))}

    def without_notes(self, times: list[datetime], unless: str) -> list[Trace]:
        """The stored traces of these times that have no notes; none if a trace has the id `unless`."""
        query = """
            SELECT n FROM (SELECT n, id FROM traces WHERE at = ?1 LIMIT 100)
            WHERE id NOT IN (SELECT id FROM shelf) AND NOT EXISTS (SELECT 1 FROM traces WHERE id = ?2)
        """
        with self._database.read() as db:
            found = [n for at in times for (n,) in db.execute(query, (at.timestamp(), unless))]
            return list(map(Unpacker(db).turn, found))

    def turn(self, trace_id: str, conversation: str, number: int) -> Trace | None:
        """The stored trace with this id, or else the one in this place."""
        if self._was_empty:  # spares a first import a query for each turn
            return None
        query = """
            SELECT n FROM traces WHERE id = ? UNION ALL
            SELECT t.n FROM traces t JOIN conversations c ON c.n = thread WHERE c.id = ? AND turn = ?
        """
        with self._database.read() as db:
            found = db.execute(query, (trace_id, conversation, number)).fetchone()
            return Unpacker(db).turn(found[0]) if found else None

    def put(self, trace_id: str, keys: list[str], text: str, replaces: list[str]) -> None:
        """Keep a text for the trace that comes next. `replaces` are other traces that are now part of it."""
        self._waiting[trace_id] = [hide(key, self._secrets) for key in keys], text, replaces

    def write(self, traces: list[Trace]) -> list[bool]:
        """Store traces along with what was put for them."""
        secrets = self._secrets
        put = {trace.id: entry for trace in traces if (entry := self._waiting.pop(trace.id, None))}
        replaces = {key: olds for key, (_, _, olds) in put.items() if olds}
        with self._database.write() as db:
            return write_traces(db, traces, secrets, merged=_shelve(db, put, secrets), replaces=replaces)

    def close(self) -> None:
        """Keep the parts that are no trace yet, such as a lone root span."""
        if put := {key: entry for key, entry in self._waiting.items() if entry[1]}:
            with self._database.write() as db:
                _shelve(db, put, self._secrets)
        self._waiting.clear()


def _shelve(db: sqlite3.Connection, put: dict[str, _Entry], secrets: list[str]) -> set[str]:
    """Returns the ids that had a text already."""
    kept = {key: (keys, text) for key, (keys, text, _) in put.items() if keys or text}
    ended = among([*kept, *(old for key in kept for old in put[key][2])])
    before = dict(db.execute(f"SELECT id, keys FROM shelf WHERE id {AMONG}", ended))
    db.execute(f"DELETE FROM shelf WHERE id {AMONG}", among(before))
    db.executemany(
        "DELETE FROM shelf_keys WHERE key = ? AND id = ?",
        [(key, trace_id) for trace_id, keys in before.items() for key in json.loads(keys)],
    )
    db.executemany(
        "INSERT INTO shelf VALUES (?, ?, ?)",
        [
            (trace_id, dumps(keys), zlib.compress(clean(hide(text, secrets)).encode(), 1))
            for trace_id, (keys, text) in kept.items()
        ],
    )
    db.executemany(
        "INSERT OR IGNORE INTO shelf_keys VALUES (?, ?)",
        [(clean(key), trace_id) for trace_id, (keys, _) in kept.items() for key in keys],
    )
    return set(before)
