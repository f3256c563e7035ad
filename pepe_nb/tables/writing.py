"""CSV and xlsx in which text stays text."""

import csv
import io
from itertools import count
from typing import Any

import pandas as pd

from pepe_nb.errors import PepeError, require
from pepe_nb.notes import Note, warn
from pepe_nb.tables.cells import GOES_ON, as_json, plain_columns
from pepe_nb.text import escape_cell, plural

_EXCEL_CELL = 32_767  # UTF-16 units
_EXCEL_ROWS = 1_048_576
_EXCEL_COLUMNS = 16_384
_CUT = " … [cut at Excel's limit]"
_OTHER_FORMATS = "Export as .csv, .jsonl or .parquet"


def to_csv(table: pd.DataFrame) -> bytes:
    out = io.StringIO()
    csv.writer(out).writerows(_grid(table))
    # pandas drops the rest of a cell after a NUL. Excel needs the byte order mark to read UTF-8.
    return out.getvalue().replace("\x00", "\\u0000").encode("utf-8-sig")


def to_xlsx(table: pd.DataFrame) -> bytes:
    xlsxwriter = require("xlsxwriter", "export")
    if len(table) >= _EXCEL_ROWS or len(table.columns) > _EXCEL_COLUMNS:
        raise PepeError(
            f"A table of {len(table):,} by {len(table.columns):,} is too large for Excel. {_OTHER_FORMATS}."
        )
    grid = _grid(table)
    if "passed" in table:  # results are only read in a sheet, while cases and labels come back from one
        _cut_long_cells(grid)
    else:
        _continue_long_cells(grid)

    out = io.BytesIO()
    with xlsxwriter.Workbook(out, {"in_memory": True}) as book:
        sheet = book.add_worksheet()
        for row, cells in enumerate(grid):
            for column, cell in enumerate(cells):
                if not isinstance(cell, str):
                    sheet.write(row, column, cell)
                elif cell.startswith("<r>") and cell.endswith("</r>"):
                    # XlsxWriter would copy such a string into the file as markup.
                    sheet.write_rich_string(row, column, cell[0], cell[1], cell[2:])
                elif cell:
                    sheet.write_string(row, column, cell)
        for column, sample in enumerate(zip(*grid[:200], strict=True)):
            sheet.set_column(column, column, min(50, max(len(str(cell)) for cell in sample) + 4))
        sheet.set_row(0, None, book.add_format({"bold": True}))
        sheet.freeze_panes(1, 0)
        if grid[0]:
            sheet.autofilter(0, 0, len(table), len(grid[0]) - 1)
    return out.getvalue()


def _grid(table: pd.DataFrame) -> list[list[Any]]:
    """The header and the rows."""
    columns = plain_columns(table)
    return [[_cell(value) for value in row] for row in (columns, *zip(*columns.values(), strict=True))]


def _cell(value: Any) -> Any:
    if isinstance(value, list | dict):
        return as_json(value)
    return escape_cell(value) if isinstance(value, str) else value


def _fits(cell: Any) -> bool:
    return not isinstance(cell, str) or len(cell.encode("utf-16-le")) <= 2 * _EXCEL_CELL


def _start(text: str, mark: str) -> str:
    """As much of the text as a cell holds beside the mark."""
    return text.encode("utf-16-le")[: 2 * (_EXCEL_CELL - len(mark))].decode("utf-16-le", "ignore")


def _cut_long_cells(grid: list[list[Any]]) -> None:
    long = [(row, column) for row in grid for column, cell in enumerate(row) if not _fits(cell)]
    for row, column in long:
        row[column] = _start(row[column], _CUT) + _CUT
    if long:
        warn([Note("cells_cut", cells=plural(len(long), "cell"))])


def _continue_long_cells(grid: list[list[Any]]) -> None:
    header, *rows = grid
    for column, name in enumerate(list(header)):
        for number in count(1):
            if all(_fits(row[column]) for row in rows):
                break
            header.append(f"{name} (continued {number})")
            for row in rows:
                row.append(None)
                if not _fits(text := row[column]):
                    start = _start(text, GOES_ON)
                    row[column], row[-1] = start + GOES_ON, GOES_ON + text[len(start) :]
            column = len(header) - 1
