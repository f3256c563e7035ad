"""Accepting any table of results: a slice, a concat, a reloaded export, or another tool's scores."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pepe_nb.analysis.frames import RESULT_DEFAULTS, RESULTS, build_frame
from pepe_nb.checks.ways import check_id
from pepe_nb.errors import PepeError, unknown
from pepe_nb.jsonio import digest, try_json
from pepe_nb.text import clean, hide, known_secrets, shorten

By = str | Sequence[str] | None
Row = dict[str, Any]

ANSWERED = ("passed", "failed")
UNANSWERED = ("error", "cancelled", "diverged")
_KEYS = ("suite", "case", "model")
_DEFAULT = RESULT_DEFAULTS["variant"]
_TRUTH = {"true": True, "1": True, "1.0": True, "false": False, "0": False, "0.0": False}


def attempts(results: pd.DataFrame) -> pd.DataFrame:
    """A checked copy with a fresh index, a boolean `passed`, a `status` and a `variant`.

    Cases are numbered in `_case`, and agents in `_agent`. Where one name covers several agents, as in a
    concat of runs, each gets a variant of its own, and `_variant` keeps the name as it came.
    """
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
    table.attrs = {}  # pandas copies them at every step
    if "variant" not in table:
        table["variant"] = _DEFAULT
    for name in (*_KEYS, "variant"):
        if table[name].dtype == object or table[name].hasnans:
            blank = _DEFAULT if name == "variant" else "(none)"
            keys = [blank if is_missing(key) else _cleaned(key) for key in table[name]]
            table[name] = pd.Series(keys, dtype=object)
    status = np.where(_booleans(table["passed"]), "passed", "failed").astype(object)
    if "status" in table:
        status = np.where(table["status"].isin((*UNANSWERED, "skipped")), table["status"], status)
    table["status"], table["passed"] = pd.Series(status, dtype=object), status == "passed"
    table["_case"] = numbered(table, [name for name in ("suite", "case", "case_id") if name in table])
    if "_variant" not in table:
        table["_variant"] = table["variant"]
        _name_versions(table)
    table["_agent"] = numbered(table, ["variant", "model"])
    return table


def case_versions(table: pd.DataFrame) -> NDArray[Any]:
    """A number for each row that differs where its case was edited."""
    if "case_hash" in table and not table["case_hash"].hasnans:
        return numbered(table, ["case_hash"])
    cells = lists(table["checks"]) if "checks" in table else [[]]
    if not all(cells):  # with a side unknown, nothing shows an edit
        return np.zeros(len(table), np.int64)
    return pd.factorize(pd.Series([digest(sorted(own_checks(cell))) for cell in cells], dtype=object))[0]


def own_checks(checks: list[Row]) -> dict[str, Row]:
    """A case's verdicts, by what each asserts. The one named `reply` is not its own."""
    return {check_id(each): each for each in checks if each["assertion"] != "reply"}


def typed(table: pd.DataFrame) -> pd.DataFrame:
    """The table with its own columns in the results frame's dtypes, whatever a file made of them."""
    for name, default in RESULT_DEFAULTS.items():
        if name in table and table[name].hasnans:
            table = table.assign(**{name: table[name].astype(object).where(table[name].notna(), default)})
    return table.assign(**{name: _typed(table[name], RESULTS[name]) for name in RESULTS if name in table})


def detailed(results: pd.DataFrame) -> pd.DataFrame:
    """`attempts` with every column of the results frame; those that the table lacks are blank."""
    table = attempts(results)
    if "_no_checks" not in table:  # as in a trimmed baseline, where a blank cell means unknown
        table["_no_checks"] = "checks" not in table
    if "repeat" not in table:
        table["repeat"] = table.groupby(["_case", "_agent"]).cumcount() + 1
    return typed(table.reindex(columns=list(dict.fromkeys([*RESULTS, *table.columns]))))


def without_keys(table: pd.DataFrame) -> pd.DataFrame:
    """The table as it may be shown. One from an old baseline or another tool may hold keys."""
    secrets, hidden = known_secrets(), {}
    for name in table.select_dtypes(["object", "string"]):
        cells = table[name].tolist()
        if (safe := hide(cells, secrets)) is not cells:
            hidden[str(name)] = pd.Series(safe, table.index, table[name].dtype)
    return table.assign(**hidden)


def rows_of(table: pd.DataFrame) -> list[Row]:
    """The rows as dicts, with None for whatever is missing."""
    columns = [column.astype(object).where(column.notna(), None).tolist() for _, column in table.items()]
    names = list(table.columns)
    return [dict(zip(names, values, strict=True)) for values in zip(*columns, strict=True)]


def names_in(by: By) -> list[str]:
    return [] if by is None else [by] if isinstance(by, str) else list(dict.fromkeys(by))


def number_groups(table: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """Number each row's group in `_group`, in order of appearance, and return a row of keys per group."""
    require_columns(table, by)
    table["_group"] = group = numbered(table, by)
    return table[by].take(np.unique(group, return_index=True)[1]).reset_index(drop=True)


def numbered(table: pd.DataFrame, names: Sequence[str]) -> NDArray[Any]:
    """A number for each distinct combination of these columns, missing values too, in order of appearance."""
    combined = np.zeros(len(table), np.int64)
    for name in names:
        try:
            codes = pd.factorize(table[name])[0]
        except TypeError:  # lists and dicts
            codes = pd.factorize(table[name].map(_hashable))[0]
        combined = pd.factorize(combined * (len(table) + 1) + codes + 1)[0]
    return combined


def require_columns(table: pd.DataFrame, names: Iterable[str]) -> None:
    for name in names:
        if name not in table:
            known = [str(column) for column in table if not str(column).startswith("_")]
            raise PepeError(f"Can't group by {unknown('column', str(name), {*known, 'assertion'})}")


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
    key = {"checks": "assertion", "calls": "name", "transcript": "role"}.get(str(column.name))
    if key and not all(isinstance(item, dict) and key in item for items in found for item in items):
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


def _name_versions(table: pd.DataFrame) -> None:
    """Rename the variants in which one case, on one model, was answered by more than one agent."""
    identity = [name for name in ("agent", "agent_hash") if name in table and not table[name].hasnans]
    slots = pd.DataFrame(
        {
            "variant": numbered(table, ["variant"]),
            "run": numbered(table, ["run_id"] if "run_id" in table else []),
            "slot": numbered(table, ["variant", "model", "_case"]),
            "agent": numbered(table, identity),
        }
    )
    if not (clashes := slots.groupby("slot")["agent"].transform("nunique") > 1).any():
        return
    # A suite's cases may each have their own agent, so a version is a set of runs that agree case by case.
    slots["nth"] = slots.groupby(["run", "slot"])["agent"].rank(method="dense")
    table["variant"] = table["variant"].astype(object)
    for _, variant in slots[slots["variant"].isin(slots["variant"][clashes])].groupby("variant"):
        versions: list[tuple[dict[int, int], list[int]]] = []
        for _, run in variant.groupby(["run", "nth"], sort=False):
            seen = dict(zip(run["slot"], run["agent"], strict=True))
            fits = (
                v for v in versions if all(v[0].get(slot, agent) == agent for slot, agent in seen.items())
            )
            if (version := next(fits, None)) is None:
                versions.append(version := ({}, []))
            version[0].update(seen)
            version[1].extend(run.index)
        firsts = table.loc[[rows[0] for _, rows in versions]]
        for (_, rows), name in zip(versions, _version_names(firsts), strict=True):
            table.loc[rows, "variant"] = name


def _version_names(firsts: pd.DataFrame) -> list[str]:
    rows = rows_of(firsts)
    choices: list[list[Any]] = [
        [row.get("run_name") for row in rows],
        [row.get("agent") for row in rows],
        [row.get("run_name") or (row.get("run_id") and f"run {row['run_id']}") for row in rows],
        [f"version {number}" for number, _ in enumerate(rows, 1)],
    ]
    names = next(names for names in choices if all(names) and len(set(names)) == len(names))
    variant = rows[0]["variant"]
    return [str(name) if variant == _DEFAULT else f"{variant} ({name})" for name in names]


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
