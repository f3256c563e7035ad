"""The DataFrames' columns and dtypes, which hold for an empty frame too."""

from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any

import pandas as pd

# `str` is the installed pandas' own text dtype; `time` is UTC, built from Unix seconds.
TRACES = {
    "id": "str", "at": "time", "agent": "str", "source": "str", "session": "str", "prompt": "str",
    "reply": "str", "tools": "object", "outcome": "str", "seconds": "float64", "tokens_in": "Int64",
    "tokens_out": "Int64", "project": "str", "model": "str", "error": "str",
}  # fmt: skip
RESULTS = {
    "run_id": "str", "suite": "str", "case": "str", "case_id": "str", "agent": "str", "model": "str",
    "repeat": "int64", "status": "str", "passed": "bool", "failures": "object", "checks": "object",
    "prompt": "str", "reply": "str", "tools": "object", "seconds": "float64", "tokens_in": "Int64",
    "tokens_out": "Int64", "cost": "float64", "cached": "bool", "trace_id": "str", "error": "str",
    "notes": "object", "calls": "object", "recorded": "str", "recorded_tools": "object", "at": "time",
    "case_hash": "str", "agent_hash": "str",
}  # fmt: skip
SUITES = {"suite": "str", "cases": "Int64", "origin": "str", "path": "str", "error": "str"}
RUNS = {
    "run_id": "str", "at": "time", "status": "str", "suites": "object", "models": "object",
    "repeats": "int64", "attempts": "int64", "passed": "int64", "failed": "int64", "errors": "int64",
    "cancelled": "int64", "pass_rate": "float64", "cost": "float64", "rescored_from": "str",
}  # fmt: skip

# Before pandas 3, dtype "str" turns None into the text "None".
_TEXT = "str" if int(pd.__version__.partition(".")[0]) >= 3 else "object"


def build_frame(rows: Iterable[Mapping[str, Any]], columns: Mapping[str, str]) -> pd.DataFrame:
    """A frame with exactly these columns. A key that a row lacks is missing."""
    values: dict[str, list[Any]] = {name: [] for name in columns}
    stream = iter(rows)
    while batch := list(islice(stream, 1000)):  # so that a long stream's rows are never all held at once
        for name, column in values.items():
            column += [row.get(name) for row in batch]
    return pd.DataFrame({name: _column(values.pop(name), dtype) for name, dtype in columns.items()})


def results_frame(rows: Iterable[Mapping[str, Any]]) -> pd.DataFrame:
    """The results frame, from `Result.to_dict()` rows."""
    frame = build_frame(rows, RESULTS)
    frame["passed"] = frame["status"] == "passed"
    return frame


def _column(values: list[Any], dtype: str) -> "pd.Series[Any]":
    if dtype == "time":
        micros = pd.array([None if at is None else round(at * 1e6) for at in values], dtype="Int64")
        return pd.Series(pd.to_datetime(micros, unit="us", utc=True), dtype="datetime64[us, UTC]")
    return pd.Series(values, dtype=_TEXT if dtype == "str" else dtype)
