"""Accepting any table of results: a slice, a concat, a reloaded export, or another tool's scores."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pepe_nb.analysis.frames import RESULT_DEFAULTS, RESULTS, build_frame
from pepe_nb.errors import PepeError, unknown
from pepe_nb.jsonio import try_json
from pepe_nb.text import clean, shorten

By = str | Sequence[str] | None
Row = dict[str, Any]

UNANSWERED = ("error", "cancelled")
_KEYS = ("suite", "case", "model")
_TRUTH = {"true": True, "1": True, "1.0": True, "false": False, "0": False, "0.0": False}


def attempts(results: pd.DataFrame) -> pd.DataFrame:
    """A checked copy with a fresh index, a boolean `passed`, a `status`, and cases numbered in `_case`."""
    if not isinstance(results, pd.DataFrame):
        raise PepeError(
            f"Expected a DataFrame of results, not {type(results).__name__}. "
            "Get one from ws.run(), ws.results() or pn.read_results()."
        )
    if missing := [name for name in (*_KEYS, "passed") if name not in results]:
        raise PepeError(
            f"The table has no column {', '.join(missing)}. Results need suite, case, model and passed, "
            "with a row per attempt. For stored runs: pd.concat(map(ws.results, ws.runs().run_id))."
        )
    refuse_repeated_columns(results)
    table = results.reset_index(drop=True)
    for name in _KEYS:
        if table[name].dtype == object or table[name].hasnans:
            keys = ["(none)" if is_missing(key) else _cleaned(key) for key in table[name]]
            table[name] = pd.Series(keys, dtype=object)
    status = np.where(_booleans(table["passed"]), "passed", "failed").astype(object)
    if "status" in table:
        status = np.where(table["status"].isin(UNANSWERED), table["status"], status)
    table["status"], table["passed"] = pd.Series(status, dtype=object), status == "passed"
    identity = [table[name] for name in ("suite", "case", "case_id") if name in table]
    table["_case"] = _numbered(identity, len(table))
    return table


def typed(table: pd.DataFrame) -> pd.DataFrame:
    """The table with its own columns in the results frame's dtypes, whatever a file made of them."""
    for name, default in RESULT_DEFAULTS.items():
        if name in table and table[name].hasnans:
            table = table.assign(**{name: table[name].astype(object).where(table[name].notna(), default)})
    return table.assign(**{name: _typed(table[name], RESULTS[name]) for name in RESULTS if name in table})


def detailed(results: pd.DataFrame) -> pd.DataFrame:
    """`attempts` with every column of the results frame; those that the table lacks are blank."""
    table = attempts(results)
    if "repeat" not in table:
        table["repeat"] = table.groupby(["_case", "model"], observed=True).cumcount() + 1
    return typed(table.reindex(columns=[*RESULTS, "_case"]))


def rows_of(table: pd.DataFrame) -> list[Row]:
    """The rows as dicts, with None for whatever is missing."""
    columns = [column.astype(object).where(column.notna(), None).tolist() for _, column in table.items()]
    names = list(table.columns)
    return [dict(zip(names, values, strict=True)) for values in zip(*columns, strict=True)]


def names_in(by: By) -> list[str]:
    return [] if by is None else [by] if isinstance(by, str) else list(dict.fromkeys(by))


def number_groups(table: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """Number each row's group in `_group`, in order of appearance, and return a row of keys per group."""
    known = [str(name) for name in table if not str(name).startswith("_")]
    for name in by:
        if name not in table:
            raise PepeError(f"Can't group by {unknown('column', str(name), {*known, 'assertion'})}")
    keys = [table[name].map(_hashable) if table[name].dtype == object else table[name] for name in by]
    table["_group"] = group = _numbered(keys, len(table))
    return table[by].take(np.unique(group, return_index=True)[1]).reset_index(drop=True)


def numbers(table: pd.DataFrame, name: str) -> NDArray[Any]:
    """A column as floats; all NaN if the table lacks it."""
    return _typed(table[name], "float64").to_numpy() if name in table else np.full(len(table), np.nan)


def lists(column: "pd.Series[Any]") -> list[list[Any]]:
    """A column of lists. Parquet returns them as arrays, and CSV as JSON text."""
    found = []
    for cell in column:
        value = try_json(cell) if isinstance(cell, str) else [] if is_missing(cell) else cell
        if not isinstance(value, list | tuple | np.ndarray):
            raise PepeError(
                f"The column {column.name} should hold lists, not {shorten(repr(cell), 60)}. "
                "Save results with pn.export, which keeps them, or drop the column."
            )
        found.append(list(value))
    if column.name in ("checks", "calls"):
        key = "assertion" if column.name == "checks" else "name"
        if not all(isinstance(item, dict) and key in item for items in found for item in items):
            raise PepeError(f'Each item in the column {column.name} should be a dict with "{key}".')
    return found


def is_missing(value: Any) -> bool:
    return value is None or value is pd.NA or value is pd.NaT or (isinstance(value, float) and value != value)


def distinct(labels: Iterable[str]) -> list[str]:
    """The labels, with a number after each one that repeats an earlier one."""
    used: dict[str, int] = {}
    for label in labels:
        unique = label
        while unique in used:
            used[label] += 1
            unique = f"{label} ({used[label]})"
        used[unique] = 1
    return list(used)


def refuse_repeated_columns(table: pd.DataFrame) -> None:
    if table.columns.has_duplicates:
        name = table.columns[table.columns.duplicated()][0]
        raise PepeError(f"The table has two columns named {name!r}. Rename or drop one.")


def _numbered(keys: "list[pd.Series[Any]]", rows: int) -> NDArray[Any]:
    """A number for each distinct combination of keys, missing ones too, in order of appearance."""
    combined = np.zeros(rows, np.int64)
    for key in keys:
        combined = pd.factorize(combined * (rows + 1) + pd.factorize(key)[0] + 1)[0]
    return combined


def _typed(column: "pd.Series[Any]", dtype: str) -> "pd.Series[Any]":
    if dtype == "bool":
        return _booleans(column)
    if dtype == "object":
        return pd.Series(lists(column), column.index, object)
    if dtype == "str":
        texts = ({"text": None if is_missing(cell) else clean(str(cell))} for cell in column.tolist())
        return build_frame(texts, {"text": "str"})["text"].set_axis(column.index)
    try:
        if dtype == "time":
            form: Any = {"unit": "s"} if column.dtype.kind in "if" else {"format": "ISO8601"}
            times: pd.Series[Any] = pd.to_datetime(column, utc=True, **form).dt.as_unit("us")
            return times
        return pd.to_numeric(column).astype(pd.api.types.pandas_dtype(dtype))
    except (ValueError, TypeError) as error:
        kind = {"time": "ISO dates", "float64": "numbers"}.get(dtype, "whole numbers")
        raise PepeError(f"The column {column.name} should hold {kind} ({error}). Fix or drop it.") from None


def _booleans(column: "pd.Series[Any]") -> "pd.Series[bool]":
    # astype(bool) would count NaN, 0.2 and the text "False" as passes.
    if column.dtype == bool:
        return column
    values = [False if is_missing(cell) else _TRUTH.get(str(cell).strip().lower()) for cell in column]
    if None in values:
        raise PepeError(
            f"The column {column.name} should be true or false, not {column.tolist()[values.index(None)]!r}. "
            f"Turn scores into verdicts first, as in table.assign({column.name}=table.score >= 1)."
        )
    return pd.Series(values, column.index, bool)


def _cleaned(key: Any) -> Any:
    return clean(key) if isinstance(key, str) else key


def _hashable(cell: Any) -> Any:
    value = cell.tolist() if isinstance(cell, np.ndarray) else cell
    return None if is_missing(value) else json.dumps(value, sort_keys=True, default=str)
