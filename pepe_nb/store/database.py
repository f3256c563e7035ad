"""One connection to `store.db`, shared by threads, with SQLite's errors put into words.

The file has a rollback journal, not a write-ahead log. A log depends on locks that last as long as the
connection, and a process loses those when it forks or closes any handle on the file, as a backup does.
"""

import os
import sqlite3
import sys
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

from pepe_nb.errors import PepeError
from pepe_nb.store.migrations import is_current, migrate
from pepe_nb.text import known_secrets, sqlite_uri

_BUSY_SECONDS = 30

_in_use = threading.RLock()
if sys.platform != "win32":  # a child must never inherit half a transaction
    os.register_at_fork(
        before=_in_use.acquire, after_in_parent=_in_use.release, after_in_child=_in_use.release
    )


class Busy(PepeError):
    """Another process or thread held the store for as long as we would wait."""


class Database:
    """The store's file, or with no path a store in memory. Until the first write, reads see an empty one.

    Attributes:
        keys: Secrets to hide besides those in the environment.
    """

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self.keys: set[str] = set()
        self._db: sqlite3.Connection | None = None
        self._opened: object = None
        self._wait: float = _BUSY_SECONDS

    def secrets(self) -> list[str]:
        return known_secrets(self.keys)

    def read(self) -> AbstractContextManager[sqlite3.Connection]:
        """One view of the store. Writers in other processes wait for it to end."""
        return self._transaction("BEGIN", alone=False, create=False)

    def write(
        self, *, create: bool = True, wait: float | None = None, foreign_wait: float | None = None
    ) -> AbstractContextManager[sqlite3.Connection]:
        """One transaction: all of it is stored, or none.

        Args:
            wait: The most seconds to wait for one's turn.
            foreign_wait: The same where another program holds the file, which it may do for hours.
        """
        return self._transaction(
            "BEGIN IMMEDIATE", alone=True, create=create, wait=wait, foreign_wait=foreign_wait
        )

    def compact(self) -> None:
        """Write the file anew, so that nothing deleted stays in its free space."""
        with self._transaction("", alone=True, create=False) as db:
            db.execute("VACUUM")

    @contextmanager
    def _transaction(
        self,
        begin: str,
        *,
        alone: bool,
        create: bool,
        wait: float | None = None,
        foreign_wait: float | None = None,
    ) -> Iterator[sqlite3.Connection]:
        wait = _BUSY_SECONDS if wait is None else wait
        with _in_use, self._explained():
            db = self._connection(create, foreign_wait or wait)
            folder = self.path.parent if self.path and self._opened else None
            while True:
                with _turn_at(folder, wait, alone=alone), db:
                    if is_current(db, self.path):
                        db.execute(begin)
                        yield db
                        return
                with _turn_at(folder, wait, alone=True):
                    migrate(db, self.path, self.secrets())
                # A home is often in a repository, and the store holds people's words.
                if folder and not (folder / ".gitignore").exists():
                    (folder / ".gitignore").write_text("*\n")

    def _connection(self, create: bool, wait: float) -> sqlite3.Connection:
        """A connection to the file that is there now: it may have been deleted or replaced since."""
        file = None
        if self.path:
            if create and not self.path.exists():
                self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                self.path.touch(mode=0o600)
            with suppress(FileNotFoundError, NotADirectoryError):
                status = self.path.stat()
                file = (os.getpid(), status.st_dev, status.st_ino)
        if self._db is None or file != self._opened:
            if self._db:
                self._db.close()
            self._db = None  # in case the next line fails
            self._db = self._connect(self.path if file else None, wait)
            self._opened = file
        elif wait != self._wait:
            self._db.execute(f"PRAGMA busy_timeout = {wait * 1000:.0f}")
        self._wait = wait
        return self._db

    def _connect(self, path: Path | None, wait: float) -> sqlite3.Connection:
        uri = f"{sqlite_uri(path)}?mode=rw" if path else ":memory:"
        db = sqlite3.connect(uri, uri=True, timeout=wait, isolation_level=None, check_same_thread=False)
        try:
            with _turn_at(path and path.parent, wait, alone=False):
                is_current(db, path)  # a newer format is refused before anything changes
                db.execute("PRAGMA journal_mode = TRUNCATE")  # format 1 had a write-ahead log
                db.execute("PRAGMA synchronous = NORMAL")
                db.execute("PRAGMA cache_size = -16000")
                db.execute("PRAGMA secure_delete = ON")
        except BaseException:
            db.close()  # left open, it would itself keep the next try from changing the journal
            raise
        weakref.finalize(self, db.close).atexit = False  # a daemon thread may still be writing then
        db.create_function("holds", -1, _holds, deterministic=True)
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
            kind = Busy if "locked" in text else PepeError
            raise kind(f"Can't use the store {self.path}: {text}. {fix}") from None


def stamp(db: sqlite3.Connection) -> object:
    """A value that changes with every write, by any process."""
    return db, db.total_changes, db.execute("PRAGMA data_version").fetchone()


def _holds(needle: str, *texts: str | None) -> bool:
    return needle in "\0".join(filter(None, texts)).casefold()


@contextmanager
def _turn_at(folder: Path | None, wait: float, *, alone: bool) -> Iterator[None]:
    """Lock the folder. Unlike SQLite's own lock, this holds if another thread copies the file meanwhile."""
    if folder is None or sys.platform == "win32":  # there a lock belongs to its handle, and can't be lost
        yield
        return
    deadline = time.monotonic() + wait
    with ExitStack() as held:
        # The home is the queue: while a writer waits there, no new reader can go ahead of it.
        with _locked(folder.parent, deadline, alone=alone):
            held.enter_context(_locked(folder, deadline, alone=alone))
        yield


@contextmanager
def _locked(folder: Path, deadline: float, *, alone: bool) -> Iterator[None]:
    import fcntl

    handle = os.open(folder, os.O_RDONLY)
    try:
        while True:
            try:
                fcntl.flock(handle, (fcntl.LOCK_EX if alone else fcntl.LOCK_SH) | fcntl.LOCK_NB)
            except BlockingIOError:
                if time.monotonic() > deadline:
                    raise sqlite3.OperationalError("database is locked") from None
                time.sleep(0.002)
                continue
            except OSError:  # a network drive may not lock folders, which leaves SQLite's lock
                pass
            break
        yield
    finally:
        os.close(handle)
