"""Cases as flat rows and back.

Only a row's changed cells are applied to its case. That is what keeps a file's own spelling (a string
in place of a list, nulls, unknown keys) through a round trip.
"""

import copy
import re
from collections.abc import Mapping
from typing import Any

from pepe_nb.checks.checks import CHECKS
from pepe_nb.checks.grading import is_text_key, read_expect
from pepe_nb.errors import PepeError, closest
from pepe_nb.jsonio import same_json, try_json
from pepe_nb.notes import Note, warn
from pepe_nb.suites import cells
from pepe_nb.suites.case import Case, case_ids
from pepe_nb.suites.cells import LIST_CHECKS, NO_HEADER, TEXT_COLUMNS, plain_name
from pepe_nb.suites.files import Entry, parse_cases
from pepe_nb.tables.cells import is_blank
from pepe_nb.tables.reading import Row

VERSION = "suite_version"
ORIGIN_COLUMNS = ("suite", "case_id", VERSION)
# Where a case has a key of its own named like a check, such as "number", this starts the check's column.
_CHECK = "expect."


def to_rows(suite: str, entries: list[Entry]) -> list[Row]:
    cases = parse_cases(entries, suite)
    taken = CHECKS.keys() & {key for entry in entries for key in entry}
    rows = []
    for entry, case, case_id in zip(entries, cases, case_ids(cases), strict=True):
        row = {key: value for key, value in entry.items() if key != "expect"}
        row |= {key: getattr(case, key) for key in TEXT_COLUMNS}
        row |= {_CHECK + key: None for key in sorted(taken)}
        for key, value in case.expect.items():
            # Alone in a cell, such an answer would be read as a list, or as no check.
            misread = is_text_key(key) and (is_blank(value) or cells.is_listed(value))
            listed = isinstance(value, str) and (key in LIST_CHECKS or misread)
            row[_CHECK + key if key in taken else key] = [value] if listed else value
        rows.append(row | {"suite": suite, "case_id": case_id})
    return rows


def case_id_of(row: Row) -> str:
    return str(row.get("case_id") or "").strip()


def check_of(column: str, row: Row) -> str | None:
    """The check that this column of the row holds, if it holds one."""
    key = column.removeprefix(_CHECK)
    return key if key in CHECKS and (key != column or _CHECK + key not in row) else None


def tidy(given: Mapping[str, Any], own_keys: set[str], taken: set[str] | None) -> Row:
    """The row under its proper column names.

    Args:
        own_keys: The keys that the suite's cases have, unknown ones included.
        taken: The names of checks that the row's suite has as keys. None leaves it to the row to tell.
    """
    known = [*sorted(own_keys), *Case.model_fields, *CHECKS, *ORIGIN_COLUMNS]
    proper = {plain_name(name): name for name in known}
    marked = {key for key in CHECKS if key in given and _CHECK + key in given}
    taken = marked if taken is None else taken
    row: Row = {}
    for header, cell in given.items():
        name = header if header in known else proper.get(plain_name(header), header.strip())
        if name in CHECKS and header.lower().startswith(_CHECK):
            if name in taken:
                name = _CHECK + name
            elif name in marked and is_blank(cell):
                continue  # the column of another suite's rows
        elif name not in known:
            numbering = is_blank(cell) or cells.as_text(cell).isdigit()
            if numbering and (NO_HEADER.fullmatch(name) or name in ("index", "level_0")):
                continue  # a saved index, or a column that is only formatting
            if NO_HEADER.fullmatch(name):
                raise PepeError(
                    f"{cell!r:.60} is in a column with no header. Give it one; "
                    "if there are lines above the header, read the file with skiprows=."
                )
        # pandas renames a second column `prompt` to `prompt.1`, and a merge makes `prompt_x` and `prompt_y`.
        first = re.sub(r"\.\d+$|_[xy]$", "", plain_name(name))
        if name in row or (name.removeprefix(_CHECK) not in known and first in proper):
            raise PepeError(f"column {header!r} is there twice. Keep one, under the name {first!r}.")
        row[name] = cell
    if not is_blank(expect := row.pop("expect", None)):
        for key, value in read_expect(cells.read_data("expect", expect)).items():
            if not is_blank(row.get(column := _CHECK + key if key in taken else key)):
                raise PepeError(f'"{column}" is both a column and inside "expect". Keep one.')
            row[column] = value
    return row


class RowReader:
    """Applies the cells of one table's rows to cases.

    Args:
        typed: The rows are from our own reader, which leaves each cell as it was typed.
    """

    def __init__(self, rows: list[Row], *, typed: bool) -> None:
        self._typed, self._json = typed, cells.json_columns(rows)
        # A file turns lists into text. A table whose lists are all still lists is taken to the letter.
        known = (CHECKS.keys() | Case.model_fields) - {"matches", "system_prompt", *TEXT_COLUMNS}
        data = [cell for row in rows for column, cell in row.items() if column in known]
        self._from_file = not any(isinstance(cell, list | dict) for cell in data) or any(
            map(cells.written_as_list, data)
        )

    def edits(self, row: Row, before: Row) -> Row:
        """The new value of each cell that differs from `before`. None clears one."""
        edits = {}
        for column, cell in row.items():
            old = before.get(column)
            if column in ORIGIN_COLUMNS or self.is_same(column, cell, old):
                continue
            if self._typed and self._from_file and cells.is_retyped(cell, old):
                warn([Note("cell_retyped", f"{old!r} (now {cells.as_text(cell)})")])
                continue
            if column in self._json and not is_blank(cell) and same_json(cell := try_json(cell), old):
                continue
            value = self._read(column, cell, row | before, old)
            if not same_json(value, old):
                edits[column] = value
        return edits

    def is_same(self, column: str, cell: Any, before: Any) -> bool:
        if same_json(cell, before) or (cell is None and before == ""):
            return True
        if (self._from_file or column == "from_trace") and cells.is_rounded(cell, before):
            return True
        # JSON Lines and Parquet keep lists, but not always the types of other cells.
        retyped = cell is not None and isinstance(cell, str) != isinstance(before, str)
        retyped &= column in TEXT_COLUMNS or column in CHECKS or isinstance(before, list | dict)
        return (self._from_file or retyped) and cells.is_echo(cell, before, guessed=not self._typed)

    def _read(self, column: str, cell: Any, columns: Row, old: Any) -> Any:
        if cell is None or (self._from_file and is_blank(cell)):
            return None
        if self._from_file:
            cell = cells.unescaped(cell)
        if check := check_of(column, columns):
            return cells.read_check(check, cell)
        if column in Case.model_fields:
            is_data = isinstance(old, list | dict)  # a slip in its JSON must not turn it into text
            return cells.read_field(column, cells.read_data(column, cell) if is_data else cell)
        if old is None and column not in CHECKS:
            name = plain_name(column)
            if guess := cells.misspelt_check(name) or closest(name, (*TEXT_COLUMNS, "known_failure"), 0.85):
                raise PepeError(f"unknown column {column!r}. Did you mean {guess!r}?")
        may_be_data = self._from_file and not isinstance(old, str)
        return cells.read_field(column, cell) if may_be_data else cells.as_value(cell)


def applied(entry: Entry, edits: Row, columns: Row) -> Entry:
    """A copy of the case with these edits. `columns` are those of its row."""
    entry = copy.deepcopy(entry) or {"expect": {}}
    for column, value in edits.items():
        target, key = entry, column
        if check := check_of(column, columns):
            entry["expect"] = entry.get("expect") or {}
            target, key = entry["expect"], check
        if value is None:
            target.pop(key, None)
        else:
            target[key] = value
    return entry
