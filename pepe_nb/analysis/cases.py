"""The cases frame."""

import pandas as pd

from pepe_nb.analysis.frames import build_frame
from pepe_nb.checks.checks import CHECKS
from pepe_nb.suites.case import Case
from pepe_nb.suites.cells import TEXT_COLUMNS
from pepe_nb.suites.table import ORIGIN_COLUMNS
from pepe_nb.tables.reading import Row

_CHECK_DTYPES = {"matches": "str", "max_tool_calls": "Int64", "max_seconds": "float64", "max_cost": "float64"}


def cases_frame(rows: list[Row]) -> pd.DataFrame:
    columns = dict.fromkeys(TEXT_COLUMNS[:3], "str")
    columns |= {key: _CHECK_DTYPES.get(key, "object") for key in CHECKS}
    columns |= dict.fromkeys(TEXT_COLUMNS, "str")
    # Objects, since a case may hold any value under one of these names as a key of its own.
    for key in (*Case.model_fields, *(key for row in rows for key in row)):
        if key not in ("expect", *ORIGIN_COLUMNS):
            columns.setdefault(key, "object")
    return build_frame(rows, columns | dict.fromkeys(ORIGIN_COLUMNS, "str"))
