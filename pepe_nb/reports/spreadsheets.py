"""CSV and xlsx in which text stays text."""

import csv
import io
from typing import Any

import pandas as pd

from pepe_nb.errors import PepeError, require, warn
from pepe_nb.reports.cells import as_json, plain_columns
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
    # Results are only read in a sheet. Cases come back from one, where a cut would change the suite.
    _fit_cells(grid, may_cut="passed" in table)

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


def _fit_cells(grid: list[list[Any]], *, may_cut: bool) -> None:
    cut = 0
    for row, cells in enumerate(grid):
        for column, cell in enumerate(cells):
            if not isinstance(cell, str) or len(units := cell.encode("utf-16-le")) <= 2 * _EXCEL_CELL:
                continue
            if not may_cut:
                raise PepeError(
                    f"Row {row} of the column {grid[0][column]} is over the {_EXCEL_CELL:,} characters "
                    f"that an Excel cell holds. {_OTHER_FORMATS}."
                )
            cells[column] = units[: 2 * (_EXCEL_CELL - len(_CUT))].decode("utf-16-le", "ignore") + _CUT
            cut += 1
    if cut:
        warn([f"Cut {plural(cut, 'cell')} to fit Excel's limit. {_OTHER_FORMATS} to keep them whole."])
