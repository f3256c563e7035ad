"""The one row reader: a DataFrame, or a CSV, TSV, xlsx, Parquet or JSON file, as plain records."""

import csv
import gzip
import io
import json
import os
import re
import warnings
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from pepe_nb import limits
from pepe_nb.errors import PepeError, require
from pepe_nb.jsonio import parse_json, try_json
from pepe_nb.tables.cells import CONTINUED, GOES_ON, is_blank, is_date, plain_cell, without_xlsx_escapes

Row = dict[str, Any]  # an empty cell is None
IsHeader = Callable[[Sequence[str]], bool]

_TEXT = (".csv", ".tsv", ".tab", ".txt")
_WORKBOOKS = (".xlsx", ".xlsm")
_PARQUET = (".parquet", ".pq")
_UNREAD = (".xls", ".ods", ".numbers")
_JSON = (".json", ".jsonl", ".ndjson", ".jsonlines")
_SEPARATORS = ",;\t|"
_TITLE_ROWS = 20  # that may stand above the header
_JSON_START = re.compile(r"\s*(\{|\[\s*[{\[\]])")
_MERGE_OR_FORMULA = re.compile(rb"<(\w+:)?(mergeCell|f)[ >]")
_SIMPLE_FORMAT = re.compile(r"(0+)(?:\.(0+))?(%?)")
_NUMBER = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d{1,15})?")


@dataclass
class Table:
    """One sheet's cells. Text stays as it was typed.

    Attributes:
        name: The file and sheet, for messages. A DataFrame has none.
        kind: `frame`, `text` (CSV and the like, where every cell is text), `xlsx`, `parquet` or `json`.
        columns: The header. A column that has none is `column N`.
        cells: Each row's cells, by its place in the sheet, such as `row 7`.
        as_typed: See `read_tables`.
    """

    name: str
    kind: str
    columns: list[str]
    cells: dict[str, Sequence[Any]]
    as_typed: bool = False

    def rows(self) -> Iterator[tuple[str, Row]]:
        """Each row that isn't blank, with its place."""
        for name, times in Counter(self.columns if self.as_typed else map(header, self.columns)).items():
            if times > 1:
                raise PepeError(f"{self.name or 'The table'} has {times} columns named {name!r}. Keep one.")
        for place, cells in self.cells.items():
            row = list(map(_plain_or_date if self.as_typed else plain_cell, cells))
            if row != self.columns and not all(map(is_blank, row)):  # joined files repeat the header
                yield f"{self.name}, {place}".removeprefix(", "), dict(zip(self.columns, row, strict=True))

    def column(self, name: str) -> list[Any]:
        position = self.columns.index(name)
        return [plain_cell(cells[position]) for cells in self.cells.values()]

    def is_numeric(self, name: str) -> bool:
        """Whether each filled cell of the column is text that plainly is a number. `007` is not."""
        given = (cell for cell in self.column(name) if cell is not None)
        return all(isinstance(cell, str) and _NUMBER.fullmatch(cell) for cell in given)


def header(name: str) -> str:
    """A column's name without its case and spacing."""
    return "_".join(name.lstrip("\ufeff").lower().split())


def is_table(path: Path) -> bool:
    """Whether the file is a spreadsheet, Parquet or separated text, and not JSON under such a name."""
    name = path.name.lower()
    if name.removesuffix(".gz").endswith(_TEXT):
        # Looking at a pipe would use up its start.
        return path.is_file() and not _JSON_START.match(_read_text(path, start_only=True))
    return name.endswith((*_WORKBOOKS, *_PARQUET, *_UNREAD))


def read_tables(source: Any, is_header: IsHeader, *, as_typed: bool = False) -> list[Table]:
    """Each sheet that has a header.

    Args:
        source: A DataFrame or a file's path.
        is_header: Picks the header out from below any title. If it picks none, that is the first row.
        as_typed: For cells whose spelling matters. A workbook's number is the text that it shows, such
            as `50%`; a date stays a date, since what was typed is lost; and headers may differ in case alone.
    """
    tables = _read_tables(source, is_header, as_typed)
    for table in tables:
        table.as_typed = as_typed
    return tables


def _plain_or_date(cell: Any) -> Any:
    return cell if is_date(cell) else plain_cell(cell)


def _read_tables(source: Any, is_header: IsHeader, as_typed: bool) -> list[Table]:
    if hasattr(source, "itertuples"):
        return [_from_frame("", "frame", source)]
    if not isinstance(source, str | os.PathLike):
        raise PepeError(f"Pass a pandas DataFrame or a file's path, not {type(source).__name__}.")
    path = Path(source).expanduser()
    ending = path.suffix.lower()
    if ending in _UNREAD:
        raise PepeError(
            f"{path} is a kind of spreadsheet that pepe_nb does not read. Save it as .xlsx or CSV."
        )
    try:
        if ending in _PARQUET:
            require("pyarrow", "export")
            import pandas as pd

            return [_from_frame(str(path), "parquet", pd.read_parquet(path))]
        if ending in _WORKBOOKS:
            return _from_workbook(path, is_header, as_typed)
        text, name = _read_text(path), path.name.lower().removesuffix(".gz")
        if not text.strip():
            return []
        if name.endswith(_JSON) or _JSON_START.match(text):
            return [_from_json(path, text)]
        if not name.endswith(_TEXT):
            raise PepeError(f"{path} is not CSV, xlsx, Parquet or JSON Lines.")
        return [_from_text(path, text, is_header)]
    except OSError as error:
        raise PepeError(f"Can't read {path}: {error.strerror or error}.") from None
    except (ValueError, KeyError, SyntaxError, EOFError, csv.Error, zipfile.BadZipFile, zlib.error) as error:
        raise PepeError(f"{path} is not a sound table ({str(error).strip()}). Export it again.") from None


def _table(name: str, kind: str, names: Iterable[Any], rows: Iterable[Sequence[Any]], first: int) -> Table:
    columns = [
        ("" if given is None else str(given)).strip().lstrip("\ufeff") or f"column {number}"
        for number, given in enumerate(names, 1)
    ]
    if any(map(CONTINUED.fullmatch, columns)):
        rows = [_joined(columns, row) for row in rows]
        columns = [column for column in columns if not CONTINUED.fullmatch(column)]
    return Table(name, kind, columns, {f"row {number}": row for number, row in enumerate(rows, first)})


def _joined(columns: list[str], row: Sequence[Any]) -> list[Any]:
    """The row with each text whole that was too long for one cell of a workbook."""
    cells = dict(enumerate(row))
    for position, column in enumerate(columns):
        if found := CONTINUED.fullmatch(column):
            rest, start = cells.pop(position), columns.index(found[1]) if found[1] in columns else None
            # Emptying or retyping the first cell replaces the whole text.
            if isinstance(rest, str) and start is not None and str(cells[start]).endswith(GOES_ON):
                cells[start] = cells[start].removesuffix(GOES_ON) + rest.removeprefix(GOES_ON)
    return list(cells.values())


def _from_frame(name: str, kind: str, frame: Any) -> Table:
    if any(level is not None for level in frame.index.names):  # as after set_index("name")
        frame = frame.reset_index(drop=set(frame.index.names) <= set(frame.columns))
    return _table(name, kind, frame.columns, frame.itertuples(index=False, name=None), 1)


def _read_text(path: Path, *, start_only: bool = False) -> str:
    try:
        with path.open("rb") as file:
            stream: Any = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
            data: bytes = stream.read(4096 if start_only else limits.TRACE_DOCUMENT_BYTES + 1)
        _check_size(path, len(data))
        return data.decode(json.detect_encoding(data), "replace" if start_only else "strict")
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise PepeError(f"{path} is a damaged or unfinished gzip file ({error}). Copy it again.") from None
    except UnicodeError:
        raise PepeError(f"{path} is not UTF-8 or UTF-16 text. Save the file as UTF-8.") from None
    except OSError as error:
        raise PepeError(f"Can't read {path}: {error.strerror}.") from None


def _check_size(path: Path, size: int) -> None:
    if size > limits.TRACE_DOCUMENT_BYTES:
        raise PepeError(
            f"{path} holds a table over the limit of {limits.TRACE_DOCUMENT_BYTES // limits.MB} MB. Split it."
        )


def _from_text(path: Path, text: str, is_header: IsHeader) -> Table:
    import pandas as pd

    opening = text[:100_000]
    tried = {
        mark: list(islice(csv.reader(io.StringIO(opening, None), delimiter=mark), _TITLE_ROWS))
        for mark in _SEPARATORS
    }
    # The highest header wins, and then the separator that gives it the most columns.
    headers = [(_header_row(rows, is_header), mark) for mark, rows in tried.items()]
    _, above, _, mark = min(
        (not is_header(tried[mark][at]), at, -len(tried[mark][at]), _SEPARATORS.index(mark))
        for at, mark in headers
    )
    separator = _SEPARATORS[mark]
    frame = pd.read_csv(
        io.StringIO(text.replace("\0", "\ufffd"), None),
        sep=separator,
        header=None,
        skiprows=above,
        dtype=object,
        na_filter=False,
        skip_blank_lines=False,
        skipinitialspace=all(cell.startswith(" ") for cell in tried[separator][above][1:]),
    )
    rows = frame.itertuples(index=False, name=None)
    return _table(str(path), "text", next(rows), rows, above + 2)


def _header_row(rows: Sequence[Sequence[str]], is_header: IsHeader) -> int:
    found = (number for test in (is_header, any) for number, row in enumerate(rows) if test(row))
    return next(found, 0)


def _from_workbook(path: Path, is_header: IsHeader, as_typed: bool) -> list[Table]:
    tables = []
    for title, rows in _sheets(path, as_typed).items():
        width = max(map(len, rows), default=0)
        rows = [row + [None] * (width - len(row)) for row in rows]
        top = [["" if cell is None else str(cell) for cell in row] for row in rows[:_TITLE_ROWS]]
        if any(map(any, top)):
            above = _header_row(top, is_header)
            tables.append(_table(f"{path}, sheet {title}", "xlsx", rows[above], rows[above + 1 :], above + 2))
    return tables


def _sheets(path: Path, as_typed: bool) -> dict[str, list[list[Any]]]:
    load = require("openpyxl", "export").load_workbook
    with zipfile.ZipFile(path) as archive:
        _check_size(path, sum(member.file_size for member in archive.infolist()))
        parts = (archive.read(name) for name in archive.namelist() if "worksheets/" in name)
        is_plain = not any(map(_MERGE_OR_FORMULA.search, parts))  # so it can be streamed, in far less memory
    sheets = {}
    with path.open("rb") as file, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about styles and extensions, which are not read
        formulas = None if is_plain else load(file)
        for sheet in load(file, read_only=is_plain, data_only=True).worksheets:
            if formulas is None:
                sheet.reset_dimensions()  # some programs state them wrongly
            rows = [[_value(cell, as_typed) for cell in row] for row in sheet.iter_rows()]
            if formulas is not None:
                _fill_gaps(rows, sheet, formulas[sheet.title])
            sheets[sheet.title] = rows
    return sheets


def _value(cell: Any, as_typed: bool) -> Any:
    value = without_xlsx_escapes(cell.value)
    form = as_typed and type(value) in (int, float) and _SIMPLE_FORMAT.fullmatch(cell.number_format)
    if not form or form[0] == "0":
        return value
    zeros, decimals, percent = form.groups("")
    amount = round(value * 100, 12) if percent else value
    if round(amount, len(decimals)) != amount:  # more was typed than is shown
        return f"{amount:.15g}%" if percent else value
    width = len(zeros) + len(decimals) + bool(decimals)
    return f"{amount:0{width}.{len(decimals)}f}{percent}"


def _fill_gaps(rows: list[list[Any]], sheet: Any, with_formulas: Any) -> None:
    """Fill the cells that only look empty: a formula with no result yet, and the rest of a merged cell."""
    for row in with_formulas.iter_rows():
        for cell in row:
            result = sheet.cell(cell.row, cell.column)
            if cell.data_type == "f" and result.value is None and result.data_type == "n":
                rows[cell.row - 1][cell.column - 1] = f"#UNCALCULATED! {cell.value}"
    for merged in sheet.merged_cells.ranges:
        for below in rows[merged.min_row : merged.max_row]:
            below[merged.min_col - 1] = rows[merged.min_row - 1][merged.min_col - 1]


def _from_json(path: Path, text: str) -> Table:
    lines = {number: line for number, line in enumerate(re.split(r"\r\n?|\n", text), 1) if line.strip()}
    opening = next(iter(lines.values())).strip()
    by_line = path.suffix.lower() != ".json" and opening not in ("{", "[")
    records: dict[str, Any] = {}
    for number, part in lines.items() if by_line or try_json(opening) is not None else [(1, text)]:
        value = parse_json(part, str(path), first_line=number)
        if isinstance(value, list):
            records |= {f"line {number}, item {count}": item for count, item in enumerate(value, 1)}
        else:
            records[f"line {number}"] = value
    for place, record in records.items():
        if not isinstance(record, dict):
            raise PepeError(f'{path}, {place}: a row is an object, such as {{"question": "2+2?"}}.')
    columns = list(dict.fromkeys(column for record in records.values() for column in record))
    cells: dict[str, Sequence[Any]] = {at: list(map(record.get, columns)) for at, record in records.items()}
    return Table(str(path), "json", columns, cells)
