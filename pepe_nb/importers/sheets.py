"""The rows of a DataFrame, or of a CSV, TSV, xlsx or Parquet file, as plain records."""

import csv
import io
import re
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from pepe_nb.errors import PepeError, require
from pepe_nb.importers import files
from pepe_nb.traces.values import Record

_TEXT = (".csv", ".tsv", ".tab", ".txt")
_BINARY = (".xlsx", ".xlsm", ".parquet", ".pq", ".xls", ".ods")
_SEPARATORS = ",;\t|"
_TITLE_ROWS = 20  # that may stand above the header
_NUMBER = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d{1,15})?")

IsHeader = Callable[[Sequence[str]], bool]
Sheet = tuple[str, list[str], Any]  # its place, its header, and a DataFrame indexed by row number


def is_table(path: Path) -> bool:
    name = path.name.lower()
    return name.endswith(_BINARY) or (
        name.removesuffix(".gz").endswith(_TEXT) and not files.starts_as_json(path)
    )


def read_rows(source: Any, is_header: IsHeader = lambda cells: False) -> Iterator[tuple[str, Record]]:
    """Each row that isn't blank, with its place. Text stays as it was typed, and an empty cell is None.

    Args:
        source: A DataFrame or a file's path.
        is_header: Picks the header out from below any title. If it picks none, that is the first row.
    """
    for sheet in read_sheets(source, is_header):
        yield from rows_of(sheet)


def read_sheets(source: Any, is_header: IsHeader) -> Iterator[Sheet]:
    if hasattr(source, "itertuples"):
        yield "", [str(name) for name in source.columns], source.set_axis(range(1, len(source) + 1))
        return
    path = Path(source)
    try:
        if path.suffix.lower() in (".parquet", ".pq"):
            require("pyarrow", "export")
            import pandas as pd

            for _, names, frame in read_sheets(pd.read_parquet(path), is_header):
                yield f"{path}, ", names, frame
        elif path.suffix.lower() in _BINARY:
            yield from _workbook(path, is_header)
        else:
            yield from _text(path, is_header)
    except OSError as error:
        raise PepeError(f"Can't read {path}: {error.strerror or error}.") from None
    except (ValueError, KeyError, SyntaxError, csv.Error, zipfile.BadZipFile) as error:
        raise PepeError(f"{path} is not a sound table ({str(error).strip()}). Export it again.") from None


def rows_of(sheet: Sheet) -> Iterator[tuple[str, Record]]:
    place, names, frame = sheet
    names = [name.strip().lstrip("\ufeff") or f"column {number}" for number, name in enumerate(names, 1)]
    for name, times in Counter(map(header, names)).items():
        if times > 1:
            raise PepeError(
                f"{place.removesuffix(', ') or 'The table'} has {times} columns named {name!r}. Keep one."
            )
    for number, *cells in frame.itertuples(name=None):
        cells = list(map(_plain, cells))
        if cells != names and any(
            cell is not None and str(cell).strip() for cell in cells
        ):  # joined files repeat the header
            yield f"{place}row {number}", dict(zip(names, cells, strict=True))


def as_numbers(column: Any) -> Any:
    """A column of text as numbers, if each cell is plainly one. `007` is not."""
    if not all(isinstance(cell, str) and (not cell or _NUMBER.fullmatch(cell)) for cell in column):
        return column
    numbers = [float(cell) if "." in cell else int(cell) if cell else None for cell in column]
    return type(column)(numbers, index=column.index, dtype=object)


def header(name: str) -> str:
    """A column's name without its case and spacing."""
    return "_".join(name.lstrip("\ufeff").lower().split())


def _text(path: Path, is_header: IsHeader) -> Iterator[Sheet]:
    import pandas as pd

    text = files.read_text(path)
    if not text.strip():
        return
    opening = text[:100_000]
    rows = {
        mark: list(islice(csv.reader(io.StringIO(opening, None), delimiter=mark), _TITLE_ROWS))
        for mark in _SEPARATORS
    }
    found = [(number, mark) for mark in rows for number, row in enumerate(rows[mark]) if is_header(row)]
    top = next(number for number, row in enumerate(rows[","]) if any(row) or number == len(rows[","]) - 1)
    above, mark = min(
        found or [(top, mark) for mark in rows], key=lambda at: (at[0], -len(rows[at[1]][at[0]]))
    )
    spaced = all(cell.startswith(" ") for cell in rows[mark][above][1:])
    frame = pd.read_csv(
        io.StringIO(text.replace("\0", "\ufffd"), None), sep=mark, header=None, skiprows=above, dtype=object,
        na_filter=False, skip_blank_lines=False, skipinitialspace=spaced,
    )  # fmt: skip
    yield f"{path}, ", list(frame.iloc[0]), frame.set_axis(frame.index + above + 1).iloc[1:]


def _workbook(path: Path, is_header: IsHeader) -> Iterator[Sheet]:
    if path.suffix.lower() in (".xls", ".ods"):
        raise PepeError(
            f"{path} is a kind of spreadsheet that pepe_nb does not read. Save it as .xlsx or CSV."
        )
    require("openpyxl", "export")
    import pandas as pd

    with zipfile.ZipFile(path) as archive:
        files.check_size(path, sum(member.file_size for member in archive.infolist()))
    for name, frame in pd.read_excel(
        path, sheet_name=None, header=None, dtype=object, na_filter=False
    ).items():
        rows = [list(map(str, row)) for row in frame.head(_TITLE_ROWS).itertuples(index=False)]
        found = [number for test in (is_header, any) for number, row in enumerate(rows) if test(row)]
        if found:
            yield (
                f"{path}, sheet {name}, ",
                rows[found[0]],
                frame.set_axis(frame.index + 1).iloc[found[0] + 1 :],
            )


def _plain(cell: Any, inside: bool = False) -> Any:
    if type(cell) is str:
        return cell if cell or inside else None
    if hasattr(cell, "tolist"):  # NumPy's arrays and numbers
        cell = cell.tolist()
    if isinstance(cell, list | tuple):
        return [_plain(item, True) for item in cell]
    if isinstance(cell, dict):
        return {str(key): _plain(item, True) for key, item in cell.items()}
    if cell is None or type(cell).__name__ == "NAType" or cell != cell:
        return None
    return cell if type(cell) in (str, int, float, bool) else str(cell)
