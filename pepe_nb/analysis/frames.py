"""The DataFrames' columns and dtypes, which hold for an empty frame too."""

from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any

import pandas as pd

# `str` is the installed pandas' own text dtype; `time` is UTC, built from Unix seconds.
RESULTS = {
    "run_id": "str",
    "suite": "str",
    "case": "str",
    "case_id": "str",
    "agent": "str",
    "model": "str",
    "repeat": "int64",
    "status": "str",
    "passed": "bool",
    "failures": "object",
    "checks": "object",
    "prompt": "str",
    "reply": "str",
    "tools": "object",
    "seconds": "float64",
    "tokens_in": "Int64",
    "tokens_out": "Int64",
    "cost": "float64",
    "cached": "bool",
    "trace_id": "str",
    "error": "str",
    "notes": "object",
    "calls": "object",
    "recorded": "str",
    "recorded_tools": "object",
    "at": "time",
    "case_hash": "str",
    "agent_hash": "str",
    "variant": "str",
    "run_name": "str",
    "known_failure": "bool",
    "flaky": "bool",
    "retries": "object",
    "turns": "int64",
    "transcript": "object",
    "cost_estimated": "bool",
    "system_prompt": "str",
    "tokens_cached": "Int64",  # of tokens_in, those that came from the provider's prompt cache
}
# What a result from before these columns existed means.
RESULT_DEFAULTS: dict[str, Any] = {
    "variant": "default",
    "known_failure": False,
    "flaky": False,
    "turns": 1,
    "cost_estimated": False,
}
SUITES = {"suite": "str", "cases": "Int64", "origin": "str", "path": "str", "error": "str"}
RUNS = {
    "run_id": "str",
    "at": "time",
    "status": "str",
    "suites": "object",
    "models": "object",
    "repeats": "int64",
    "attempts": "int64",
    "passed": "int64",
    "failed": "int64",
    "errors": "int64",
    "cancelled": "int64",
    "pass_rate": "float64",
    "cost": "float64",
    "rescored_from": "str",
    "name": "str",
    "variants": "object",
    "skipped": "Int64",
    "diverged": "Int64",
}

# Before pandas 3, dtype "str" turns None into the text "None".
_TEXT = "str" if int(pd.__version__.partition(".")[0]) >= 3 else "object"


def build_frame(
    rows: Iterable[Mapping[str, Any]], columns: Mapping[str, str], *, spread: str | None = None
) -> pd.DataFrame:
    """A frame with these columns. A key that a row lacks is missing.

    Args:
        rows: Read once, so a stream will do.
        columns: Each column's dtype; "infer" takes it from the values.
        spread: A key under which rows hold a dict, such as "meta". Its keys become further columns, of
            inferred dtype. One that is named like a declared column gets a prefix, as in `meta_model`.
    """
    values: dict[str, list[Any]] = {name: [] for name in columns}
    extras: list[Mapping[str, Any]] = []
    stream = iter(rows)
    while batch := list(islice(stream, 1000)):  # so that a long stream's rows are never all held at once
        for name, column in values.items():
            column += [row.get(name) for row in batch]
        if spread:
            extras += [row.get(spread) or {} for row in batch]
    built = {name: _column(values.pop(name), dtype) for name, dtype in columns.items()}
    keys = dict.fromkeys(key for extra in extras for key in extra)
    for key in keys:
        name = str(key)
        while name in built or (name != str(key) and name in keys):
            name = f"{spread}_{name}"
        built[name] = _column([extra.get(key) for extra in extras], "infer")
    return pd.DataFrame(built)


def results_frame(rows: Iterable[Mapping[str, Any]]) -> pd.DataFrame:
    """The results frame, from `Result.to_dict()` rows, with each one's `meta` spread into columns."""
    filled = ({**RESULT_DEFAULTS, "retries": [], "transcript": [], **row} for row in rows)
    frame = build_frame(filled, RESULTS, spread="meta")
    frame["passed"] = frame["status"] == "passed"
    return frame


def _inferred(values: list[Any]) -> str:
    """The dtype that keeps every value as it is: "007" stays text, and 7 beside a gap stays whole."""
    kinds = {type(value) for value in values if value is not None}
    if int in kinds and any(type(value) is int and abs(value) > 2**53 for value in values):
        return "object"
    if kinds == {int, float}:
        return "float64"
    known = {str: "str", bool: "boolean", int: "Int64", float: "float64"}
    return known.get(kinds.pop(), "object") if len(kinds) == 1 else "object"


def _column(values: list[Any], dtype: str) -> "pd.Series[Any]":
    if dtype == "infer":
        dtype = _inferred(values)
    if dtype == "time":
        micros = pd.array([None if at is None else round(at * 1e6) for at in values], dtype="Int64")
        return pd.Series(pd.to_datetime(micros, unit="us", utc=True), dtype="datetime64[us, UTC]")
    return pd.Series(values, dtype=_TEXT if dtype == "str" else dtype)
