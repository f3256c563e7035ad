"""A DataFrame's rows as plain records."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pepe_nb.errors import PepeError
from pepe_nb.importers.base import Job
from pepe_nb.importers.table import header
from pepe_nb.traces.values import Record


def is_table(path: Path) -> bool:
    return path.suffix.lower() == ".csv"


def file_rows(path: Path, job: Job) -> Iterator[tuple[str, Record]]:
    import pandas as pd

    return frame_rows(pd.read_csv(path, dtype=str, keep_default_na=False), job)


def frame_rows(frame: Any, job: Job) -> Iterator[tuple[str, Record]]:
    """A DataFrame's rows as plain data, with their places. Blank rows are left out."""
    names = [str(name).strip() for name in frame.columns]
    for name, times in Counter(map(header, names)).items():
        if times > 1:
            raise PepeError(f"The table has {times} columns named {name!r}. Keep one.")
    if "prompt" in map(header, names):  # otherwise the rows may be another format's records
        names = list(map(header, names))
    for position, row in enumerate(frame.itertuples(index=False, name=None), 1):
        record = dict(zip(names, map(_plain, row), strict=True))
        if any(value not in (None, "") for value in record.values()):
            yield f"row {position}", record


def _plain(cell: Any) -> Any:
    if hasattr(cell, "tolist"):  # NumPy's arrays and numbers
        cell = cell.tolist()
    if isinstance(cell, list | tuple):
        return [_plain(item) for item in cell]
    if isinstance(cell, dict):
        return {str(key): _plain(item) for key, item in cell.items()}
    if cell is None or type(cell).__name__ == "NAType" or cell != cell:
        return None
    return cell if type(cell) in (str, int, float, bool) else str(cell)
