"""Pepe's own traces (200 a project at most), in a store in memory that answers the same queries."""

import copy
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Protocol

from pepe_nb.store import verdicts
from pepe_nb.store.database import Database, stamp
from pepe_nb.store.packing import Unpacker
from pepe_nb.store.sql import AMONG, among
from pepe_nb.store.tables import Tables
from pepe_nb.store.writer import conversation_of, write_traces
from pepe_nb.traces.conversation import export_id
from pepe_nb.traces.trace import Trace


class LiveTraces(Protocol):
    """Pepe's own traces. `read` adds what it can't read to a list, and `signature` changes with them."""

    @property
    def read(self) -> Callable[[list[str]], Iterable[Trace]]: ...

    @property
    def signature(self) -> Callable[[], object]: ...


class Mirror:
    """A conversation that both have is whole here, and passed over in the store.

    Pepe's copy of a trace wins over an imported one, since a running trace is still being updated.

    Attributes:
        problems: Pepe's traces that could not be read.
    """

    def __init__(self, home: LiveTraces, store: Tables) -> None:
        self.problems: list[str] = []
        self._home, self._store = home, store
        self._signature: object = []
        self._live: dict[str, Trace] = {}
        self.copies: dict[str, str] = {}  # the ids that they may have been imported under
        self._checked: object = None
        self._made_from: object = None
        self._tables: Tables | None = None

    def both(self) -> list[Tables]:
        """What there is to ask now: the mirror, if Pepe has traces, and the store."""
        if (signature := self._home.signature()) != self._signature:
            self._read()
            self._signature = signature
        if not self._live:
            self._store.passed_over = []
            return [self._store]
        return [self._mirrored(), self._store]

    def heir_of(self, key: str) -> str | None:
        """The id of what took the place of a trace or conversation."""
        if self.copies.get(key, key) != key:
            return self.copies[key]
        with self._store.database.read() as db:
            found = db.execute("SELECT successor FROM replaced WHERE id = ?", (key,)).fetchone()
        return found[0] if found else None

    def _read(self) -> None:
        problems: list[str] = []
        live = {trace.id: trace for trace in reversed(list(self._home.read(problems)))}
        for trace in live.values():
            trace.conversation = conversation_of(trace)
        self.copies = {name: key for key in live for name in (key, export_id(key))}
        self._live, self.problems, self._checked, self._made_from = live, problems, None, None

    def _mirrored(self) -> Tables:
        with self._store.database.read() as db:
            if self._tables and self._checked == stamp(db):
                return self._tables
            ids = [*self.copies, *{str(trace.conversation) for trace in self._live.values()}]
            threads = sorted(verdicts.threads_of(db, ids))
            stored = db.execute(f"SELECT n, id FROM traces WHERE thread {AMONG}", among(threads)).fetchall()
            ids += [key for _, key in stored]
            labels = db.execute(f"SELECT * FROM labels WHERE id {AMONG}", among(ids)).fetchall()
            if not self._tables or self._made_from != (stored, labels):
                turns = [[turn.trace for turn in turns] for turns in Unpacker(db).threads(threads).values()]
                self._tables = Tables(Database(None))
                with self._tables.database.write() as memory:
                    memory.executemany("INSERT INTO labels VALUES (?, ?, ?, ?, ?, ?)", labels)
                    write_traces(memory, self._joined(turns), self._store.database.secrets())
                self._made_from, self._store.passed_over = (stored, labels), threads
            self._checked = stamp(db)
            return self._tables

    def _joined(self, conversations: list[list[Trace]]) -> list[Trace]:
        """Pepe's traces and the stored turns that go with them, newest first."""
        traces = list(map(copy.copy, self._live.values()))
        for turns in conversations:
            twin = next((self._live[self.copies[turn.id]] for turn in turns if turn.id in self.copies), None)
            for turn in turns:
                if turn.id not in self.copies:
                    turn.conversation = (twin or turn).conversation
                    traces.append(turn)
        traces.sort(key=lambda trace: (trace.at.timestamp() if trace.at else 0, trace.id))
        seen: Counter[str | None] = Counter()
        for trace in traces:
            seen[trace.conversation] += 1
            trace.turn = seen[trace.conversation]
        return traces[::-1]
