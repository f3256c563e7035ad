"""Reading how things stand in a database, a folder or an object, as JSON data."""

import hashlib
import os
import sqlite3
from collections import deque
from collections.abc import Mapping
from contextlib import closing
from enum import Enum
from pathlib import Path
from typing import Any
from uuid import UUID

from pepe_nb.text import sqlite_uri
from pepe_nb.tools.results import jsonable

_LOCK_SECONDS = 10
_DATABASES = (".db", ".db3", ".sqlite", ".sqlite3")
_JOURNALS = ("-wal", "-shm", "-journal")
_CACHES = (".git", "__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache")  # reading changes these too
_LONGEST_TEXT = 100_000  # bytes; a longer file is known by its hash


def read_state(value: Any) -> Any:
    """A connection or a path is read too, alone or as a value of a dict."""
    if isinstance(value, dict):
        return {str(key): _read(item) for key, item in value.items()}
    return _read(value)


def _read(value: Any) -> Any:
    if isinstance(value, Path) and value.is_dir():
        return _files(value)
    if isinstance(value, Path) and value.is_file():
        try:
            with closing(read_database(value)) as database:
                return _tables(database)
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_NOTADB:
                raise
            return _content(value.read_bytes())
    return _data(value)


def _data(value: Any) -> Any:
    """An object is known by its attributes. Its text may leave some out, or be an address that varies."""
    if isinstance(value, str | int | None) and not isinstance(value, Enum):
        return value
    if isinstance(value, sqlite3.Connection):
        return _tables(value)
    if isinstance(value, Mapping):
        return {str(key): _data(item) for key, item in value.items()}
    if isinstance(value, list | tuple | deque):
        return [_data(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(_data, value), key=repr)
    for export in ("to_dict", "tolist"):  # pandas and NumPy among others
        if hasattr(type(value), export):
            return _data(getattr(value, export)())
    slots = [name for base in type(value).__mro__ for name in vars(base).get("__slots__", ())]
    if isinstance(value, Enum | Path | UUID) or not (slots or hasattr(value, "__dict__")):
        return jsonable(value)
    names = [*getattr(value, "__dict__", ()), *(name for name in slots if not name.startswith("__"))]
    return {name: _data(getattr(value, name, None)) for name in names}


def read_database(path: Path) -> sqlite3.Connection:
    """A connection that can't write, and that sees one moment of a database which may be in use."""
    # Read-only would leave new journal files behind, and read-write would fold a waiting journal in.
    mode = "ro" if any(Path(f"{path}{end}").exists() for end in _JOURNALS) else "rw"
    database = sqlite3.connect(f"{sqlite_uri(path)}?mode={mode}", _LOCK_SECONDS, uri=True)
    try:
        database.executescript("PRAGMA query_only = ON; BEGIN; SELECT count(*) FROM sqlite_master")
    except sqlite3.Error:
        database.close()
        raise
    return database


def is_database(path: Path) -> bool:
    """By its name, and then by SQLite. Opening it as a plain file would drop this process's locks on it."""
    if path.suffix.lower() not in _DATABASES and not Path(f"{path}-wal").exists():
        return False
    try:
        read_database(path).close()
    except sqlite3.DatabaseError as error:
        return error.sqlite_errorcode != sqlite3.SQLITE_NOTADB
    return True


def is_journal(path: Path) -> bool:
    name = str(path)
    return any(name.endswith(end) and Path(name.removesuffix(end)).is_file() for end in _JOURNALS)


def _tables(database: sqlite3.Connection) -> dict[str, Any]:
    """Each table's rows, by their primary key. With no key they are a list."""
    cursor = database.cursor()
    cursor.row_factory = None
    listed = cursor.execute("SELECT name, sql FROM sqlite_master WHERE type = 'table'").fetchall()
    virtual = [name for name, sql in listed if sql.upper().startswith("CREATE VIRTUAL")]
    inner = ("sqlite_", *(f"{name}_" for name in virtual))
    tables: dict[str, Any] = {}
    for name, sql in sorted(listed):
        if name.startswith(inner):
            continue
        columns = cursor.execute("SELECT name FROM pragma_table_info(?) WHERE pk ORDER BY pk", [name])
        keys = [key for (key,) in columns]
        order = (
            "" if name in virtual or "WITHOUT ROWID" in " ".join(sql.upper().split()) else "ORDER BY rowid"
        )
        quoted = name.replace('"', '""')
        names = [column[0] for column in cursor.execute(f'SELECT * FROM "{quoted}" {order}').description]
        rows = [dict(zip(names, map(_cell, row), strict=True)) for row in cursor]
        keyed = {",".join(str(row[key]) for key in keys): row for row in rows}
        tables[name] = keyed if keys and len(keyed) == len(rows) else rows
    return tables


def _cell(value: Any) -> Any:
    if isinstance(value, bytes):
        return f"{len(value)} bytes, {hashlib.sha256(value).hexdigest()[:16]}"
    return value if isinstance(value, str | int | None) else jsonable(value)


def _files(root: Path) -> dict[str, Any]:
    """Each file's text by its path, or a database's tables."""
    files: dict[str, Any] = {}
    for folder, folders, names in os.walk(root):
        folders[:] = sorted(name for name in folders if name not in _CACHES)
        for path in (Path(folder, name) for name in sorted(names + folders) if name not in _CACHES):
            key = path.relative_to(root).as_posix()
            if path.is_symlink():
                files[key] = f"a link to {os.path.relpath(os.path.realpath(path), os.path.realpath(root))}"
            elif path.is_file() and not is_journal(path):
                files[key] = _read(path) if is_database(path) else _content(path.read_bytes())
    return files


def _content(data: bytes) -> Any:
    try:
        return data.decode() if len(data) <= _LONGEST_TEXT else _cell(data)
    except UnicodeDecodeError:
        return _cell(data)
