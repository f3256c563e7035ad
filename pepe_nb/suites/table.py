"""Cases as flat rows and back, through pandas or a spreadsheet.

A row is matched to the case it came from and only its changed cells are applied. That is what keeps
a file's own spelling (a string in place of a list, nulls, unknown keys) through a round trip.
"""

import copy
import functools
import math
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from pepe_nb.checks.checks import CHECKS
from pepe_nb.checks.grading import read_expect
from pepe_nb.errors import PepeError, closest, warn
from pepe_nb.jsonio import same_json, try_json
from pepe_nb.suites import cells
from pepe_nb.suites.case import Case, case_ids
from pepe_nb.suites.cells import DATA_COLUMNS, LIST_CHECKS, TEXT_COLUMNS, plain_name
from pepe_nb.suites.files import Entry, parse_cases
from pepe_nb.suites.rows import Row

ORIGIN_COLUMNS = ("suite", "case_id")
# Where a case has a key of its own named like a check, such as "number", this starts the check's column.
_CHECK = "expect."
_NO_HEADER = re.compile(r"Unnamed: \d+(\.\d+)?|\s*")


def to_rows(suite: str, entries: list[Entry]) -> list[Row]:
    cases = parse_cases(entries, suite)
    taken = CHECKS.keys() & {key for entry in entries for key in entry}
    rows = []
    for entry, case, case_id in zip(entries, cases, case_ids(cases), strict=True):
        row = {key: value for key, value in entry.items() if key != "expect"}
        row |= {key: getattr(case, key) for key in TEXT_COLUMNS}
        row |= {_CHECK + key: None for key in sorted(taken)}
        for key, value in case.expect.items():
            listed = isinstance(value, str) and (
                key in LIST_CHECKS or (key == "equals" and cells.is_misread_answer(value))
            )
            row[_CHECK + key if key in taken else key] = [value] if listed else value
        rows.append(row | {"suite": suite, "case_id": case_id})
    return rows


def from_rows(
    rows: Iterable[Mapping[Any, Any]], suite: str, read: Callable[[str], list[Entry]], *, typed: bool = False
) -> list[Entry]:
    """The cases that the rows describe.

    Args:
        suite: The suite being saved.
        read: Gives a suite's present cases, or none. Rows may come from other suites.
        typed: The rows are from our own reader, which leaves each cell as it was typed.
    """
    table = list(rows)
    reader = _RowReader(suite, read, table, typed=typed)
    entries = []
    for number, row in enumerate(table, 1):
        try:
            if (entry := reader.entry(row)) is not None:
                entries.append(entry)
        except PepeError as error:
            raise PepeError(f"Not saved: row {number}: {error}") from None
    warn(reader.notes)
    return entries


def written_as_list(phrase: Any) -> bool:
    """Whether a phrase is really a list that was turned into text on the way."""
    parsed = cells.literal(phrase) if isinstance(phrase, str) and phrase.lstrip().startswith("[") else None
    return isinstance(parsed, list) and bool(parsed) and all(isinstance(item, str) for item in parsed)


def _was_in_a_file(rows: list[Mapping[Any, Any]]) -> bool:
    """A file turns lists into text. A table whose lists are all still lists is taken to the letter."""
    listed = [row.get(key) for row in rows for key in (*CHECKS, *DATA_COLUMNS) if key != "matches"]
    return not any(isinstance(cell, list | dict) for cell in listed) or any(map(written_as_list, listed))


class _Originals:
    """A suite's present cases, each with its row."""

    def __init__(self, suite: str, entries: list[Entry]) -> None:
        pairs = list(zip(entries, to_rows(suite, entries), strict=True))
        self.keys = {key for entry in entries for key in entry}
        self.by_id = {row["case_id"]: (entry, row) for entry, row in pairs}
        self._names: dict[str, list[tuple[Entry, Row]]] = {}
        for entry, row in pairs:
            self._names.setdefault(row["name"], []).append((entry, row))

    def by_name(self, name: str, row: Row) -> tuple[Entry, Row]:
        """A row with no id describes its checks in full, but keeps its namesake's other keys."""
        if not (namesakes := self._names.get(name)):
            return {}, {}
        prompts = [before["prompt"] for _, before in namesakes]
        entry, before = namesakes.pop(prompts.index(row["prompt"]) if row["prompt"] in prompts else 0)
        if entry.get("expect"):
            kept = {key: value for key, value in entry["expect"].items() if key in row or _CHECK + key in row}
            entry = entry | {"expect": kept}
        return entry, before


class _RowReader:
    def __init__(
        self, suite: str, read: Callable[[str], list[Entry]], table: list[Mapping[Any, Any]], *, typed: bool
    ) -> None:
        self._suite, self._typed = suite, typed
        self._from_file, self._json = _was_in_a_file(table), cells.json_columns(table)
        self._originals = functools.cache(lambda name: _Originals(name, read(name)))
        self.notes: list[str] = []

    def entry(self, given: Mapping[Any, Any]) -> Entry | None:
        """The row's case, or None for an empty row."""
        named = next((cell for header, cell in given.items() if plain_name(header) == "suite"), None)
        here = self._originals(self._suite)
        source = self._originals(named) if isinstance(named, str) else here
        # A check's plain name may be taken by a key of the row's suite. If that isn't here, the table tells.
        marked = {key for key in CHECKS if key in given and _CHECK + key in given}
        taken = CHECKS.keys() & source.keys if source.keys else marked
        row = _tidy(given, source.keys | here.keys, taken, marked)
        empty = all(cells.is_blank(cell) for key, cell in row.items() if key not in ORIGIN_COLUMNS)
        case_id = str(row.get("case_id")).strip()
        if original := source.by_id.get(case_id) or here.by_id.get(case_id):
            entry = self._apply(row, *original, taken)
            # A row that was cleared but for its id is gone; one whose prompt is "NA" only looks empty.
            return None if empty and "prompt" not in entry else entry
        if empty:
            return None
        if "prompt" not in row:
            raise PepeError(
                f'there is no column "prompt" among {list(given)!r:.200}. If the file has another separator '
                "or lines above its header, read it with sep= or skiprows=."
            )
        name = self._read("name", row.get("name"), {}) or self._read("prompt", row["prompt"], {})
        return self._apply(row, *here.by_name(str(name), row), taken)

    def _apply(self, row: Row, original: Entry, before: Row, taken: set[str]) -> Entry:
        entry = copy.deepcopy(original) or {"expect": {}}
        for column, cell in row.items():
            if column in ORIGIN_COLUMNS or self._unchanged(column, cell, before.get(column)):
                continue
            key = column.removeprefix(_CHECK) if column.removeprefix(_CHECK) in CHECKS else column
            check = key in CHECKS and column not in taken
            if column in self._json and not cells.is_blank(cell):
                cell = try_json(cell)
                if same_json(cell, before.get(column)):
                    continue
            if same_json(value := self._read(key, cell, before, check=check), before.get(column)):
                continue
            if check and not entry.get("expect"):
                entry["expect"] = {}
            target = entry["expect"] if check else entry
            if value is None:
                target.pop(key, None)
            else:
                target[key] = value
        return entry

    def _unchanged(self, key: str, cell: Any, before: Any) -> bool:
        if same_json(cell, before) or (key == "from_trace" and cells.is_rounded_id(cell, before)):
            return True
        # JSON Lines and Parquet keep lists, but not always the types of other cells.
        retyped = cell is not None and isinstance(cell, str) != isinstance(before, str)
        retyped &= key in TEXT_COLUMNS or key in ("equals", "similar") or isinstance(before, list | dict)
        return (self._from_file or retyped) and cells.is_echo(cell, before, guessed=not self._typed)

    def _read(self, key: str, cell: Any, before: Row, *, check: bool = False) -> Any:
        if cell is None or cell == "" or (self._from_file and cells.is_blank(cell)):
            return None
        if self._from_file:
            cell = cells.unescaped(cell)
        if not check and key not in Case.model_fields:
            return self._read_extra(key, cell, before)
        if key in ("context", "tool_kinds", "meta") and isinstance(before.get(key), list | dict):
            return cells.read_data(key, cell)  # a slip in its JSON must not turn it into text
        value = cells.read_cell(key, cell, check=check)
        # Taken whole, "sorry, cannot" would forbid neither word.
        if key == "not_contains" and value == [cell] and re.search(r"[,;|\n]", str(cell)):
            self.notes.append(f'not_contains {cell!r:.80} is one phrase. For several, write ["a", "b"].')
        return value

    def _read_extra(self, key: str, cell: Any, before: Row) -> Any:
        if key not in before and key not in CHECKS:
            name = plain_name(key)
            if guess := cells.misspelt_check(name) or closest(name, TEXT_COLUMNS, 0.85):
                raise PepeError(f"unknown column {key!r}. Did you mean {guess!r}?")
        if self._from_file and not isinstance(before.get(key), str):
            return cells.read_cell(key, cell, check=False)
        return cells.read_number(cell)


def _tidy(given: Mapping[Any, Any], own_keys: set[str], taken: set[str], marked: set[str]) -> Row:
    """The row under its proper column names, among them the suite's own unknown keys."""
    known = [*sorted(own_keys), *Case.model_fields, *CHECKS, *ORIGIN_COLUMNS]
    proper = {plain_name(name): name for name in known}
    row: Row = {}
    for header, cell in given.items():
        if isinstance(cell, float) and math.isnan(cell):
            cell = None
        name = header if header in known else proper.get(plain_name(header), str(header).strip())
        if name in CHECKS and str(header).strip().lower().startswith(_CHECK):
            if name in taken:
                name = _CHECK + name
            elif name in marked and cells.is_blank(cell):
                continue  # the column of another suite's rows
        elif name not in known:
            numbering = cells.is_blank(cell) or str(cells.read_number(cell)).isdigit()
            if numbering and (_NO_HEADER.fullmatch(name) or name in ("index", "level_0")):
                continue  # a saved index, or a column that is only formatting
            if _NO_HEADER.fullmatch(name):
                raise PepeError(
                    f"{cell!r:.60} is in a column with no header. Give it one; "
                    "if there are lines above the header, read the file with skiprows=."
                )
        if name in row or (
            name.removeprefix(_CHECK) not in known and re.sub(r"\.\d+$", "", plain_name(name)) in proper
        ):
            raise PepeError(f"column {header!r} is there twice. Keep one.")
        row[name] = cell
    if not cells.is_blank(expect := row.pop("expect", None)):
        for key, value in read_expect(cells.read_data("expect", expect)).items():
            if not cells.is_blank(row.get(key := _CHECK + key if key in taken else key)):
                raise PepeError(f'"{key}" is both a column and inside "expect". Keep one.')
            row[key] = value
    return row
