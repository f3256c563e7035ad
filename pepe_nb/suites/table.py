"""Cases as flat rows and back, through pandas or a spreadsheet.

A row is matched to the case it came from and only its changed cells are applied. That is what keeps
a file's own spelling (a string in place of a list, nulls, unknown keys) through a round trip.
"""

import ast
import copy
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from pepe_nb.errors import PepeError, closest
from pepe_nb.jsonio import try_json
from pepe_nb.suites.case import Case, case_ids
from pepe_nb.suites.checks import CHECKS
from pepe_nb.suites.files import Entry, parse_cases
from pepe_nb.text import escape_cell, unescape_cell

Row = dict[str, Any]  # a missing cell is None

TEXT_COLUMNS = ("name", "agent", "prompt", "from_trace", "recorded")
DATA_COLUMNS = ("history", "tool_results", "tool_schemas")
ORIGIN_COLUMNS = ("suite", "case_id")
_NAME_LISTS = ("contains", "not_contains", "tool_called", "tool_not_called", "tool_order")
_TOOL_LISTS = _NAME_LISTS[2:]
# Text that pandas reads from a file as a missing value.
_READ_AS_MISSING = {
    "", "#N/A", "#N/A N/A", "#NA", "-1.#IND", "-1.#QNAN", "-NaN", "-nan", "1.#IND", "1.#QNAN",
    "<NA>", "N/A", "NA", "NULL", "NaN", "None", "n/a", "nan", "null",
}  # fmt: skip
_LOOKS_LIKE_LIST = re.compile(r"""\s*\[\s*(?:['"“”‘’]|.*,.*\]\s*$)""", re.DOTALL)


def to_rows(suite: str, entries: list[Entry]) -> list[Row]:
    cases = parse_cases(entries, suite)
    rows = []
    for entry, case, case_id in zip(entries, cases, case_ids(cases), strict=True):
        row = {key: value for key, value in entry.items() if key != "expect"}
        row |= {key: getattr(case, key) for key in TEXT_COLUMNS}
        for key, value in case.expect.items():
            row[key] = [value] if key in _NAME_LISTS and isinstance(value, str) else value
        rows.append(row | {"suite": suite, "case_id": case_id})
    return rows


def from_rows(
    rows: Iterable[Mapping[Any, Any]], suite: str, read: Callable[[str], list[Entry]]
) -> list[Entry]:
    """The cases that the rows describe.

    Args:
        suite: The suite being saved.
        read: Gives a suite's present cases, or none. Rows may come from other suites.
    """
    known: dict[str, _Originals] = {}
    entries = []
    for number, cells in enumerate(rows, 1):
        try:
            row = _tidy(cells)
            if all(_blank(cell) for key, cell in row.items() if key not in ORIGIN_COLUMNS):
                continue
            source = suite if _blank(row.get("suite")) else _text(row["suite"])
            for name in {source, suite} - set(known):
                known[name] = _Originals(name, read(name))
            original = known[source].by_id(row) or known[suite].by_id(row)
            entries.append(_apply(row, *(original or known[suite].by_name(row))))
        except PepeError as error:
            raise PepeError(f"Not saved: row {number}: {error}") from None
    return entries


def written_as_list(phrase: Any) -> bool:
    """Whether a phrase is really a list that was turned into text on the way."""
    parsed = _literal(phrase) if isinstance(phrase, str) and _LOOKS_LIKE_LIST.match(phrase) else None
    return isinstance(parsed, list) and all(isinstance(item, str) for item in parsed)


class _Originals:
    def __init__(self, suite: str, entries: list[Entry]) -> None:
        pairs = list(zip(entries, to_rows(suite, entries), strict=True))
        self._ids = {row["case_id"]: (entry, row) for entry, row in pairs}
        self._names: dict[str, list[tuple[Entry, Row]]] = {}
        for entry, row in pairs:
            self._names.setdefault(row["name"], []).append((entry, row))

    def by_id(self, row: Row) -> tuple[Entry, Row] | None:
        return self._ids.get(str(row.get("case_id")))

    def by_name(self, row: Row) -> tuple[Entry, Row]:
        """A row with no id describes its checks in full, but keeps its namesake's other keys."""
        if not (namesakes := self._names.get(_text(row.get("name") or row.get("prompt") or ""))):
            return {}, {}
        same_prompt = (
            index for index, pair in enumerate(namesakes) if pair[1]["prompt"] == row.get("prompt")
        )
        entry, before = namesakes.pop(next(same_prompt, 0))
        if entry.get("expect"):
            entry = entry | {"expect": {key: value for key, value in entry["expect"].items() if key in row}}
        return entry, before


def _tidy(cells: Mapping[Any, Any]) -> Row:
    """The row under its proper column names."""
    row: Row = {}
    proper = (*Case.model_fields, *CHECKS, *ORIGIN_COLUMNS)
    for header, cell in cells.items():
        name = unescape_cell(str(header).removeprefix("\ufeff"))
        if re.fullmatch(r"Unnamed: \d+|index", name) and not isinstance(cell, str):
            continue  # a saved index, or a column that is only formatting
        plain = re.sub(r"[\s_-]+", "_", name.strip().lower()).removeprefix("expect.")
        if name not in proper and plain in proper:
            name = plain
        if name in row or re.sub(r"\.\d+$", "", plain) in set(proper) - {plain}:
            raise PepeError(f"column {header!r} is there twice. Keep one.")
        row[name] = cell
    if len(row) == 1 and re.search(r"(?i)prompt.*[;\t]|[;\t].*prompt", name):
        raise PepeError(
            f"there is one column, {name!r:.60}. Read the file with its separator, as in sep=';'."
        )
    if not _blank(expect := row.pop("expect", None)):
        if not isinstance(expect := _data("expect", expect), dict):
            raise PepeError('column "expect" must hold an object, such as {"contains": ["refund"]}.')
        row |= Case(prompt="-", expect=expect).expect
    return row


def _apply(row: Row, original: Entry, before: Row) -> Entry:
    entry = copy.deepcopy(original)
    for key, cell in row.items():
        if key in ORIGIN_COLUMNS or _unchanged(cell, before.get(key)):
            continue
        value = None if _blank(cell) else _read(key, cell, before)
        if value == before.get(key) and isinstance(value, bool) == isinstance(before.get(key), bool):
            continue
        if key in CHECKS and not entry.get("expect"):
            entry["expect"] = {}
        target = entry["expect"] if key in CHECKS else entry
        if value is None:
            target.pop(key, None)
        else:
            target[key] = value
    return entry if original else {"expect": {}} | entry


def _read(key: str, cell: Any, before: Row) -> Any:
    if key in TEXT_COLUMNS:
        return _text(cell)
    if key in _NAME_LISTS:
        return _names(key, cell)
    if key == "matches":
        return _text(cell)
    if isinstance(cell, float) and cell.is_integer():
        cell = int(cell)
    if key in CHECKS or key in DATA_COLUMNS:
        return _data(key, cell)
    if key not in before and (guess := closest(key, [*CHECKS, *TEXT_COLUMNS], 0.85)):
        raise PepeError(f"unknown column {key!r}. Did you mean {guess!r}?")
    if isinstance(cell, str) and not isinstance(before.get(key), str) and cell.startswith(("[", "{")):
        return _literal(cell) or cell
    return unescape_cell(cell) if isinstance(cell, str) else cell


def _blank(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def _unchanged(cell: Any, before: Any) -> bool:
    """Whether the cell is what `before` becomes on the way through a file, such as 7 for "007"."""
    if not isinstance(before, str):
        return False
    if cell is None:
        return before in _READ_AS_MISSING or not before.strip()
    if isinstance(cell, bool):
        return before.lower() == str(cell).lower()
    if isinstance(cell, int | float):
        try:
            return float(before) == float(cell)
        except (ValueError, OverflowError):
            return False
    spellings = {text.replace("\r\n", "\n") for text in (before, escape_cell(before))}
    return isinstance(cell, str) and cell.replace("\r\n", "\n") in spellings


def _text(cell: Any) -> Any:
    if isinstance(cell, str):
        return unescape_cell(cell)
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return str(cell) if isinstance(cell, int | float) else cell


def _names(key: str, cell: Any) -> list[Any]:
    if isinstance(cell, str) and cell.lstrip().startswith("["):
        if isinstance(parsed := _literal(cell), list):
            cell = parsed
        elif _LOOKS_LIKE_LIST.match(cell):
            raise PepeError(
                f'column "{key}" holds {cell!r:.80}, which looks like a list but is not one. '
                'Write it as ["one", "two"], with straight quotes.'
            )
    if isinstance(cell, list):
        return [item if isinstance(item, str) else _text(item) for item in cell]
    if key in _TOOL_LISTS and isinstance(cell, str):  # a tool's name has no comma or space; a phrase may
        return re.findall(r"[^\s,;]+", cell)
    return [_text(cell)]


def _data(key: str, cell: Any) -> Any:
    if not isinstance(cell, str):
        return cell
    parsed = _literal(text := unescape_cell(cell))
    if parsed is None and text.lstrip().startswith(("[", "{")):
        raise PepeError(f'column "{key}" holds {text!r:.80}, which is not valid JSON.')
    return text if parsed is None else parsed


def _literal(text: str) -> Any:
    """JSON as pn.export writes it, or a Python literal as DataFrame.to_csv does; else None."""
    if (value := try_json(text)) is not None:
        return value
    if re.search(r"""['"]\s+['"]""", text) and "," not in text:
        return None  # NumPy prints ['a' 'b'], which Python would join into 'ab'
    try:
        return ast.literal_eval(text.strip())
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return None
