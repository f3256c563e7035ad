"""Storing one import's traces in batches, with the parts of logs that a later import may continue."""

import json
import sqlite3
import time
import zlib
from collections.abc import Iterable, Iterator

from pepe_nb.jsonio import dumps
from pepe_nb.store.database import Database
from pepe_nb.store.format_2 import take_stored_ids
from pepe_nb.store.packing import Unpacker
from pepe_nb.store.sql import AMONG, among
from pepe_nb.store.writer import delete_parts, insert, write_traces
from pepe_nb.text import clean, hide, holds_key
from pepe_nb.traces.trace import Trace

# A transaction: large, since each rewrites much of the indexes, but no long wait for others. The seconds are
# those spent on reading, which also limits the memory that long traces take.
_BATCH_TRACES, _BATCH_SECONDS = 5000, 0.5
_SMALL_PART = 2000  # characters; compressing a shorter one takes long and saves little


class ImportWriter:
    """What it is given to keep, or is offered, is written with the next batch."""

    def __init__(self, database: Database) -> None:
        self._database, self._secrets = database, database.secrets()
        self._parts: dict[str, tuple[list[str], str]] = {}
        self._copies: list[Trace] = []
        self._read_again: set[str] = set()  # the traces that were made from their kept parts and more
        with database.read() as db:
            self._has_traces = db.execute("SELECT 1 FROM traces").fetchone() is not None
            self.has_parts = db.execute("SELECT 1 FROM parts").fetchone() is not None

    def find(self, keys: list[str]) -> dict[str, str]:
        """The parts that have any of these as their name or a key, by name."""
        if not self.has_parts:
            return {}
        named = f"SELECT id FROM part_keys WHERE key {AMONG} UNION ALL SELECT value FROM json_each(?1)"
        query = f"SELECT id, text FROM parts WHERE id IN ({named})"
        with self._database.read() as db:
            rows = db.execute(query, among(hide(keys, self._secrets)))
            return {name: _text_of(text) for name, text in rows}

    def keep(self, name: str, keys: list[str], text: str) -> None:
        """Keep a part, which is JSON. It goes when a trace is deleted whose id is its name or a key."""
        self._parts[name] = [key for key in keys if key != name], text

    def turn(self, conversation: str, number: int) -> Trace | None:
        if not self._has_traces:
            return None
        query = "SELECT t.n FROM traces t JOIN conversations c ON c.n = thread WHERE c.id = ? AND turn = ?"
        with self._database.read() as db:
            found = db.execute(query, (conversation, number)).fetchone()
            return Unpacker(db).turn(found[0]) if found else None

    def offer(self, trace: Trace) -> None:
        self._copies.append(trace)

    def store(self, runs: Iterable[list[Trace]]) -> Iterator[tuple[Trace, bool]]:
        """Give each trace, once it is stored, with whether it was new. A run is stored whole."""
        stream = iter(runs)
        try:
            while batch := _next_batch(stream):
                yield from zip(batch, self._write(batch), strict=False)
                batch.clear()  # before the next is read
        finally:
            if self._parts or self._copies:  # such as a lone root span, which is no trace yet
                self._write([])

    def _write(self, batch: list[Trace]) -> list[bool]:
        traces, parts = batch + self._copies, self._parts
        self._copies, self._parts = [], {}
        with self._database.write() as db:
            if parts:
                joined = (old for trace in batch if trace.id in parts for old in trace.replaces)
                self._read_again |= delete_parts(db, [*parts, *joined])
                self._insert(db, parts)
            matched = take_stored_ids(db, traces, self._secrets)
            return write_traces(db, traces, self._secrets, newer=self._read_again | matched)

    def _insert(self, db: sqlite3.Connection, parts: dict[str, tuple[list[str], str]]) -> None:
        rows, index = [], []
        for name, (keys, text) in parts.items():
            written = dumps(keys)
            if holds_key(written + text, self._secrets):
                keys, text = hide(keys, self._secrets), dumps(hide(json.loads(text), self._secrets))
                written = dumps(keys)
            rows.append((name, written, zlib.compress(text.encode(), 1) if len(text) > _SMALL_PART else text))
            index += [(clean(key), name) for key in keys]
        insert(db, "parts", rows)
        insert(db, "part_keys", sorted(set(index)))


def _next_batch(runs: Iterator[list[Trace]]) -> list[Trace]:
    batch: list[Trace] = []
    deadline = time.process_time() + _BATCH_SECONDS
    for run in runs:
        batch += run
        if len(batch) >= _BATCH_TRACES or (batch and time.process_time() > deadline):
            break
    return batch


def _text_of(stored: str | bytes) -> str:
    return stored if isinstance(stored, str) else zlib.decompress(stored).decode()
