"""What a suite held when a table of it was taken, so that saving the table applies only its own changes.

A version keeps a short hash of each cell, and so none of a case's text.
"""

import json
import re
from collections.abc import Container
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from pepe_nb.errors import PepeError
from pepe_nb.jsonio import digest, try_json, write_atomically
from pepe_nb.suites import cells
from pepe_nb.suites.table import ORIGIN_COLUMNS, case_id_of
from pepe_nb.tables.cells import is_blank, truth
from pepe_nb.tables.reading import Row

Hashes = dict[str, str]  # of a row's filled cells, by column
Version = dict[str, Hashes]  # by case id, in the suite's order

_KEPT = 100  # for each suite
_UNSURE = "?"  # in place of a hash, where versions differ
_READ_AS_MISSING = ("NA", "N/A", "n/a", "None", "null", "NULL", "NaN")  # by pandas
_NAME = re.compile(r"v[0-9a-f]{12}")  # the letter stops a spreadsheet from reading it as a number


class Base(NamedTuple):
    """What a table's user has seen of its suite.

    Attributes:
        taken: The version that the table was taken from.
        saved: That version with what earlier saves of the same table changed.
        seen: The cases that are removed if the table has no row for them.
        is_known: The table names a version that this home remembers.
    """

    taken: Version
    saved: Version
    seen: Container[str]
    is_known: bool


def version_key(suite: str) -> str:
    """Where a frame's `attrs` name its version. That outlasts a choice of columns, and follows each save."""
    return f"version of {suite}"


def hash_of(value: Any) -> str | None:
    if value is None or value == "":
        return None
    return digest(cells.one_newline(value) if isinstance(value, str) else cells.as_value(value))[:8]


def hashes_of(row: Row) -> Hashes:
    hashes = {column: hash_of(cell) for column, cell in row.items() if column not in ORIGIN_COLUMNS}
    return {column: found for column, found in hashes.items() if found}


def version_of(rows: list[Row]) -> Version:
    return {row["case_id"]: hashes_of(row) for row in rows}


def name_of(*parts: Any) -> str:
    return "v" + digest(*parts)[:12]


def readings(cell: Any) -> set[str | None]:
    """The hash of each value that a file may have turned into this cell."""
    if is_blank(cell):
        return {None, hash_of(cell), *map(hash_of, _READ_AS_MISSING)}
    values = [cell, cells.as_text(cell), truth(cell)]
    number = cell
    if isinstance(cell, str):
        values += [cells.unescaped(cell), cells.comma_number(cell), number := cells.literal(cell)]
    if type(number) in (int, float):  # 007 and 1.50 lose their zeros
        values += [cells.as_text(number).zfill(width) for width in range(2, 13)]
        values += [f"{number:.{places}f}" for places in range(1, 5) if round(number, places) == number]
    return {hash_of(value) for value in values} - {None}


def in_common(versions: list[Version]) -> Version:
    """What a table has surely seen, if it came from any of these. Where they differ, a cell may be newer."""
    first, *others = versions or [{}]
    common = {}
    for key in (key for key in first if all(key in other for other in others)):
        cases = [version[key] for version in versions]
        hashes = {column: {case.get(column) for case in cases} for case in cases for column in case}
        common[key] = {column: _UNSURE if len(found) > 1 else str(*found) for column, found in hashes.items()}
    return common


class Versions:
    """The last few versions of one suite that were taken in one home."""

    def __init__(self, home: Path, suite: str) -> None:
        self._home = home / "pepe_nb"
        self._folder = self._home / "versions" / digest(suite)

    def keep(self, version: Version, name: str | None = None) -> str:
        """Remember it, and return its name. A home that can't be written to still gives its cases."""
        name = name or name_of(list(version.items()))
        with suppress(OSError, PepeError):
            self._home.mkdir(mode=0o700, exist_ok=True)
            write_atomically(self._folder / f"{name}.json", json.dumps(version).encode())
            newest = sorted(self._folder.glob("v*.json"), key=lambda path: -path.stat().st_mtime_ns)
            for old in newest[_KEPT:]:
                old.unlink()
        return name

    def get(self, name: str) -> Version | None:
        with suppress(OSError):
            found = try_json((self._folder / f"{name}.json").read_bytes()) if _NAME.fullmatch(name) else None
            return found if isinstance(found, dict) else None
        return None

    def holding(self, rows: list[Row]) -> list[Version]:
        """Those that rows which name no version may be from: the ones that have the most of their cases."""
        marks = [{case_id_of(row), *readings(row.get("prompt"))} for row in rows]
        by_count: dict[int, list[Version]] = {}
        for version in filter(None, (self.get(path.stem) for path in self._folder.glob("v*.json"))):
            held = {*version, *(hashes.get("prompt") for hashes in version.values())}
            by_count.setdefault(sum(not held.isdisjoint(each) for each in marks), []).append(version)
        return by_count.get(max(by_count, default=0), [])
