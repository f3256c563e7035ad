"""Recorded turns on their way into the store, so that recording never waits for it.

Each turn is first a file of its own, which takes no lock and outlives a killed process. A thread stores
the files a moment later, as does any process before it reads. A file goes only once its turn is committed,
and storing a turn twice changes nothing. While the store can be read but not written, the files are listed
beside it, as Pepe's traces are.
"""

import atexit
import copy
import itertools
import json
import logging
import os
import sqlite3
import threading
import time
from contextlib import suppress
from pathlib import Path

from pepe_nb.errors import PepeError
from pepe_nb.jsonio import dumps
from pepe_nb.notes import Note
from pepe_nb.store.database import Busy, Database
from pepe_nb.store.sql import chunks
from pepe_nb.store.writer import conversation_of, write_traces
from pepe_nb.traces.message import Earlier, Message
from pepe_nb.traces.secrets import without_secrets
from pepe_nb.traces.step import Step
from pepe_nb.traces.trace import Trace, new_id

_ROUND_SECONDS = 1.0
_THREAD_WAIT_SECONDS = 0.05  # short, since a fork in the app waits for the thread
_READ_WAIT_SECONDS = 0.25
_EXIT_WAIT_SECONDS = 1.0
_ABANDONED_SECONDS = 600  # a file that is still half-written by then lost its process
_BATCH = 200
_MALFORMED = (ValueError, TypeError, KeyError, OverflowError, PepeError, sqlite3.ProgrammingError)

_log = logging.getLogger("pepe_nb")
_numbers = itertools.count()  # keeps the order where the clock is coarse
_threads: dict[Path, tuple[threading.Thread, "Pending"]] = {}  # by folder, however many workspaces share it


class Pending:
    """The folder of waiting turns.

    Attributes:
        left: The turns that the last read could not store, by their file.
    """

    def __init__(self, database: Database, folder: Path) -> None:
        self._database, self.folder = database, folder
        self.left: dict[Path, Trace] = {}

    def put(self, trace: Trace) -> None:
        """Keep the turn, without touching the store. It gets its conversation now, and its number there."""
        trace.conversation = conversation_of(trace)
        line = _as_line(without_secrets(trace, self._database.secrets()))
        path = self.folder / f"{time.time_ns():020d}-{next(_numbers):012d}-{new_id()}.json"
        try:
            _write_private(path, line)
        except FileNotFoundError:
            for folder in (self.folder.parent, self.folder):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            _write_private(path, line)
        self._start_thread()

    def store(self, wait: float | None = None, foreign_wait: float | None = None) -> None:
        """Store the turns that are waiting, whichever process recorded them."""
        for paths in chunks(self._paths(), _BATCH):
            with self._database.write(wait=wait, foreign_wait=foreign_wait) as db:
                # Read under the lock, or a turn that was stored and deleted meanwhile would come back.
                lines = {path: line for path in paths if (line := _whole_line(path))}
                if self._write(db, list(lines.values())):
                    faults = {path: self._write(db, [line]) for path, line in lines.items()}
                else:
                    faults = dict.fromkeys(lines)
            for path, fault in faults.items():
                with suppress(OSError):  # another process has stored it too
                    if fault:
                        note = Note("turn_unstorable", str(path.rename(path.with_suffix(".bad"))), why=fault)
                        _log.warning("%s", note)
                    else:
                        path.unlink()

    def store_before_reading(self) -> None:
        left = {}
        try:
            # It does wait for other searches, or several that overlap would keep the turns out for good.
            self.store(foreign_wait=_READ_WAIT_SECONDS)
        except PepeError:
            for path in self._paths():
                with suppress(OSError, *_MALFORMED):  # it has been stored meanwhile, or is half-written
                    left[path] = self.left.get(path) or _as_trace(path.read_bytes())
        self.left = left

    def _paths(self) -> list[Path]:
        try:
            return sorted(path for path in self.folder.iterdir() if path.suffix == ".json")
        except OSError:
            return []

    def _write(self, db: sqlite3.Connection, lines: list[bytes]) -> str | None:
        """Write all of these or none, and say why not. One bad turn must not hold up the others."""
        db.execute("SAVEPOINT turns")
        try:
            write_traces(db, list(map(_as_trace, lines)), self._database.secrets())
        except _MALFORMED as error:
            db.execute("ROLLBACK TO turns")
            return f"{type(error).__name__}: {error}"
        return None

    def _start_thread(self) -> None:
        running = _threads.get(self.folder)
        if not (running and running[0].is_alive()):  # a fork leaves threads behind
            thread = threading.Thread(target=self._keep_storing, name="pepe_nb store", daemon=True)
            _threads[self.folder] = thread, self
            with suppress(RuntimeError):  # Python is exiting, and the next reader will store the turn
                thread.start()

    def _keep_storing(self) -> None:
        said = None
        while True:
            time.sleep(_ROUND_SECONDS)
            if not self._paths():
                break
            try:
                self.store(_THREAD_WAIT_SECONDS)
            except PepeError as error:
                if not isinstance(error, Busy) and str(error) != said:
                    _log.warning("Recorded turns are waiting in %s. %s", self.folder, said := str(error))
        _threads.pop(self.folder, None)
        if self._paths():  # one came while this thread was ending
            self._start_thread()


@atexit.register
def _store_at_exit() -> None:
    for _, pending in list(_threads.values()):
        with suppress(PepeError):
            pending.store(_EXIT_WAIT_SECONDS)


def _write_private(path: Path, line: bytes) -> None:
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(line)


def _as_line(trace: Trace) -> bytes:
    # The chat form of a context would lose its calls' statuses.
    earlier = [[each.role, each.text, [call.to_dict() for call in each.calls]] for each in trace.earlier]
    alone = copy.copy(trace)
    alone.follow(Earlier())
    return dumps([alone.to_dict() | {"replaces": trace.replaces}, earlier]).encode() + b"\n"


def _as_trace(line: bytes) -> Trace:
    fields, earlier = json.loads(line)
    trace = Trace.from_dict(fields)
    messages = [Message(role, text, list(map(Step.from_dict, calls))) for role, text, calls in earlier]
    trace.follow(Earlier(messages))
    return trace


def _whole_line(path: Path) -> bytes | None:
    """None if the file has gone, or is still being written."""
    with suppress(FileNotFoundError):
        if (line := path.read_bytes()).endswith(b"\n"):
            return line
        if time.time() - path.stat().st_mtime > _ABANDONED_SECONDS:
            path.unlink()
    return None
