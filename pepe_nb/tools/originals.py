"""Keeping an action that ignores its environment away from the real files."""

import os
import sqlite3
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, urlsplit

from pepe_nb.tools.states import is_database, read_database
from pepe_nb.tools.threads import CARRIED

# Python's audit events that may write, each with how many of its first arguments are paths.
_WRITES = {
    "open": 1,
    "sqlite3.connect": 1,
    "os.remove": 1,
    "os.rmdir": 1,
    "os.truncate": 1,
    "os.rename": 2,
    "shutil.rmtree": 1,
}
_listener: ContextVar[Callable[[Path], None] | None] = ContextVar("pepe_nb_writes", default=None)
CARRIED.append(_listener)


@contextmanager
def before_each_write(check: Callable[[Path], None]) -> Iterator[None]:
    """Show `check` each file that this block, or a thread it starts, is about to write. It may raise."""
    _listen()
    before = _listener.get()
    _listener.set(check)
    try:
        yield
    finally:
        _listener.set(before)


def is_real(path: Path, copy: Any, originals: list[Path], defaults: set[Path]) -> bool:
    """Whether a file is one that the environment stands in for.

    Args:
        copy: What the environment yielded.
        defaults: What tools have told `pn.environment` to use in production.
    """
    copy = Path(os.path.realpath(copy)) if isinstance(copy, str | Path) else None
    if copy and path.is_relative_to(copy):
        return False
    if any(map(path.is_relative_to, originals)) or path in map(Path.resolve, defaults):
        return True
    # The copy is often of a snapshot, and then only its tables give the live database away.
    if copy is None or not (tables := _tables(path)):
        return False
    copied = _tables(copy / path.name if copy.is_dir() else copy)
    return bool(copied) and copied <= tables


def last_write(path: Path) -> list[tuple[int, int]]:
    """Something that differs once a file has been written, or a database's log. Nothing for a folder."""
    stamps = []
    for file in (path, Path(f"{path}-wal")):
        with suppress(OSError, ValueError):
            if file.is_file() and (status := file.stat()).st_size:  # a reader too makes an empty log
                stamps.append((status.st_mtime_ns, status.st_size))
    return stamps


@cache
def _listen() -> None:
    sys.addaudithook(_on_event)  # it can't be taken off again, so it is added only when first needed


def _on_event(event: str, args: tuple[Any, ...]) -> None:
    if event not in _WRITES or not (check := _listener.get()):
        return
    _listener.set(None)  # the check itself opens files
    try:
        for path in _written(event, args):
            if "__pycache__" not in path.parts:
                check(path)
    finally:
        _listener.set(check)


def _written(event: str, args: tuple[Any, ...]) -> list[Path]:
    count = _WRITES[event]
    names = [os.fsdecode(name) for name in args[:count] if not isinstance(name, int)]
    if event == "open":
        names = names if args[2] & (os.O_WRONLY | os.O_RDWR) else []
    elif event == "sqlite3.connect":
        names = _database_file(names[0])
    elif event != "os.truncate" and any(folder not in (None, -1) for folder in args[count:]):
        return []  # the names are relative to an open folder, as within `rmtree`
    return [Path(os.path.realpath(name)) for name in names]


def _database_file(name: str) -> list[str]:
    from urllib.request import url2pathname

    if name.startswith("file:"):
        uri = urlsplit(name)
        if parse_qs(uri.query).get("mode") in (["ro"], ["memory"]):
            return []
        name = url2pathname(uri.path)
    return [] if name in ("", ":memory:") else [name]


def _tables(path: Path) -> set[str]:
    with suppress(sqlite3.Error, OSError):
        if path.is_file() and is_database(path):
            with closing(read_database(path)) as database:
                rows = database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
                return {name for (name,) in rows}
    return set()
