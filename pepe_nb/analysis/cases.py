"""The cases frame, and any frame as plain rows."""

from typing import Any

import numpy as np
import pandas as pd

from pepe_nb.analysis.frames import build_frame
from pepe_nb.checks.checks import CHECKS
from pepe_nb.errors import PepeError
from pepe_nb.suites.cells import DATA_COLUMNS, TEXT_COLUMNS
from pepe_nb.suites.rows import Row
from pepe_nb.suites.table import ORIGIN_COLUMNS

_CHECK_DTYPES = {"matches": "str", "max_tool_calls": "Int64", "max_seconds": "float64", "max_cost": "float64"}
# Objects, since a case may hold any value under one of these names as a key of its own.
_OPEN_COLUMNS = ("later_prompts", "context", "system_prompt", "tool_kinds", "meta", "known_failure", "skip")


def cases_frame(rows: list[Row]) -> pd.DataFrame:
    columns = dict.fromkeys(TEXT_COLUMNS[:3], "str")
    columns |= {key: _CHECK_DTYPES.get(key, "object") for key in CHECKS}
    columns |= dict.fromkeys(TEXT_COLUMNS, "str") | dict.fromkeys((*DATA_COLUMNS, *_OPEN_COLUMNS), "object")
    columns |= {key: "object" for row in rows for key in row if key not in (*columns, *ORIGIN_COLUMNS)}
    return build_frame(rows, columns | dict.fromkeys(ORIGIN_COLUMNS, "str"))


def unindexed(frame: pd.DataFrame) -> pd.DataFrame:
    """The frame with a named index as a column again, as after `set_index("name")`."""
    if all(name is None for name in frame.index.names):
        return frame
    return frame.reset_index(drop=set(frame.index.names) <= set(frame.columns))


def plain_rows(frame: pd.DataFrame) -> list[Row]:
    """Rows of built-in types, with None for every kind of missing cell."""
    frame = unindexed(frame)
    if frame.columns.has_duplicates:
        raise PepeError(f"Not saved: column {frame.columns[frame.columns.duplicated()][0]!r} is there twice.")
    return [{str(key): _plain(cell) for key, cell in row.items()} for row in frame.to_dict("records")]


def _plain(cell: Any) -> Any:
    if isinstance(cell, dict):
        return {key: _plain(item) for key, item in cell.items()}
    if isinstance(cell, set):
        cell = sorted(cell, key=str)
    if isinstance(cell, list | tuple | np.ndarray):
        return [_plain(item) for item in cell]
    if pd.isna(cell):
        return None
    return cell.item() if isinstance(cell, np.generic) else cell
