"""The rows of a DataFrame or of a file of cases, with each cell as it was typed."""

from pathlib import Path
from typing import Any

from pepe_nb.errors import PepeError
from pepe_nb.importers import files, sheets

Row = dict[str, Any]  # a missing cell is None
Table = dict[str, Row]  # by each row's place


def read_tables(source: Any, is_header: sheets.IsHeader) -> dict[str, Table]:
    """Each sheet that has rows, by its place. Every row of one has the same columns."""
    if not hasattr(source, "itertuples") and not sheets.is_table(source := Path(source).expanduser()):
        tables = {str(source): _json_rows(source)}
    else:
        found = sheets.read_sheets(source, is_header)
        tables = {sheet[0].removesuffix(", ") or "The table": dict(sheets.rows_of(sheet)) for sheet in found}
    return {place: table for place, table in tables.items() if table}


def columns_of(table: Table) -> list[str]:
    return list(next(iter(table.values())))


def _json_rows(path: Path) -> Table:
    def refuse(why: str) -> None:
        raise PepeError(
            why if files.is_json_name(path) else f"{path} is not CSV, xlsx, Parquet or JSON Lines."
        )

    rows: dict[str, Any] = {}
    for place, value in files.read_values(path, refuse):
        if isinstance(value, list):
            rows |= {f"{place}, item {number}": item for number, item in enumerate(value, 1)}
        else:
            rows[place] = value
    for place, row in rows.items():
        if not isinstance(row, dict):
            raise PepeError(f'{place}: a row is an object, such as {{"question": "2+2?", "answer": "4"}}.')
    blank = dict.fromkeys(column for row in rows.values() for column in row)
    # Python writes a missing number as NaN, which alone differs from itself.
    return {
        at: blank | {k: cell for k, cell in row.items() if cell == cell} for at, row in rows.items() if row
    }
