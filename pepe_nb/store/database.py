"""One connection to `store.db`, shared by threads, with SQLite's errors put into words."""

import os
import sqlite3
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pepe_nb.errors import PepeError
from pepe_nb.store.migrations import migrate, version_of

_BUSY_SECONDS = 30


class Database:
    """The store's file. It is made at the first write; until then reads see an empty store."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock = threading.RLock()
        self._db: sqlite3.Connection | None = None
        self._on_disk_for: int | None = None  # the process that opened the file; a fork needs its own

    @contextmanager
    def read(self) -> Iterator[sqlite3.Connection]:
        with self._lock, self._explained():
            yield self._connection(create=False)

    @contextmanager
    def write(self) -> Iterator[sqlite3.Connection]:
        """One transaction: all of it is stored, or none."""
        with self._lock, self._explained():
            db = self._connection(create=True)
            with db:
                db.execute("BEGIN IMMEDIATE")
                yield db

    def _connection(self, *, create: bool) -> sqlite3.Connection:
        if self._on_disk_for != os.getpid() and (create or self.path.exists()):
            self._db, self._on_disk_for = self._open(), os.getpid()
        if self._db is None:
            self._db = self._connect(":memory:")
            migrate(self._db, self.path)
        return self._db

    def _open(self) -> sqlite3.Connection:
        from filelock import FileLock

        if not self.path.exists():
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.path.touch(mode=0o600)
        db = self._connect(f"{self.path.as_uri()}?mode=rw")
        version_of(db, self.path)
        if db.execute("PRAGMA journal_mode").fetchone()[0] != "wal":
            # SQLite doesn't wait for the lock that this switch needs, so new processes take turns.
            with FileLock(self.path.with_suffix(".lock"), timeout=_BUSY_SECONDS):
                db.execute("PRAGMA journal_mode = WAL")
        # With WAL this survives a killed process; a power cut may lose the last writes, never the file.
        db.execute("PRAGMA synchronous = NORMAL")
        db.execute("PRAGMA cache_size = -16000")  # with the next line, nearly halves a large import's writes
        db.execute("PRAGMA wal_autocheckpoint = 10000")
        migrate(db, self.path)
        return db

    def _connect(self, uri: str) -> sqlite3.Connection:
        db = sqlite3.connect(
            uri, uri=True, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False
        )
        weakref.finalize(self, db.close).atexit = False  # a daemon thread may still be writing then
        return db

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            text = str(error)
            if "full" in text or "I/O" in text or "space" in text:
                fix = "The disk may be full: free some space and try again. What was already stored is safe."
            elif "locked" in text:
                fix = "Another process is holding it. Try again."
            elif "not a database" in text or "malformed" in text:
                fix = "Move the file away to start a new store; suites are not kept in it."
            else:
                fix = "Check that you can write in that folder, or use another home."
            raise PepeError(f"Can't use the store {self.path}: {text}. {fix}") from None
