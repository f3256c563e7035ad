"""A frame's cells as plain JSON values, which every file format starts from."""

import json
import math
from datetime import date
from typing import Any

import numpy as np
import pandas as pd

from pepe_nb.analysis.table import is_missing
from pepe_nb.text import clean


def plain_columns(table: pd.DataFrame) -> dict[str, list[Any]]:
    return {clean(str(name)): [_plain(cell) for cell in column.tolist()] for name, column in table.items()}


def as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _plain(value: Any) -> Any:
    if isinstance(value, str):
        return clean(value)
    if is_missing(value):
        return None
    if isinstance(value, np.ndarray | np.generic):
        return _plain(value.tolist())
    if isinstance(value, dict):
        return {clean(str(key)): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    if isinstance(value, pd.Timestamp):
        return value.isoformat(timespec="microseconds")
    return value.isoformat() if isinstance(value, date) else clean(str(value))
