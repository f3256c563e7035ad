"""How well checks or a judge agree with labels, and the failure rate once their mistakes are allowed for."""

import json
import math
from collections import Counter
from typing import Any

import numpy as np
import pandas as pd

from pepe_nb.analysis import stats
from pepe_nb.analysis.assertions import observations
from pepe_nb.analysis.diff import why_not
from pepe_nb.analysis.frames import build_frame
from pepe_nb.analysis.table import By, Row, detailed, is_missing, names_in, number_groups, rows_of
from pepe_nb.errors import PepeError
from pepe_nb.notes import Note, warn
from pepe_nb.text import plural

_FEW = 10  # labels of each kind, below which the interval is some 50 points wide
_DRAWS = 10_000
_RATES = ("caught", "false_alarms", "kappa")
_COLUMNS = (
    {"labelled": "int64"}
    | {name + end: "float64" for name in _RATES for end in ("", "_low", "_high")}
    | dict.fromkeys(
        ("bad", "good", "disagreements", "unlabelled", "errors", "cancelled", "skipped", "diverged"), "int64"
    )
    | dict.fromkeys(("failure_rate", "corrected", "corrected_low", "corrected_high"), "float64")
    | {"note": "str"}
)
_DISAGREEMENTS = {
    "trace_id": "str",
    "kind": "str",
    "label": "str",
    "status": "str",
    "reason": "str",
    "note": "str",
    "suite": "str",
    "case": "str",
    "prompt": "str",
    "reply": "str",
    "run_id": "str",
}
# Of one trace's rows, the first of these speaks for it: a failure is a verdict even beside an error.
_TELLING = ("failed", "error", "diverged", "cancelled", "passed", "skipped")


def agreement(results: pd.DataFrame, labels: pd.DataFrame, by: By = None) -> pd.DataFrame:
    """How far the checks or judge behind some results can be trusted, measured against labels.

    A trace or conversation counts once, as failed if any of its rows failed.

    Args:
        results: As from `ws.score`, with a trace's or conversation's id in `trace_id`.
        labels: As from `ws.labels()`: `id`, and `label` (good or bad). An id's first one counts.
        by: A column or several, for a row each: `assertion` for each kind of check, or `run_id` for each of
            several judges in a concat. By default, one row.

    Returns:
        `labelled` is how many have both a label and a verdict, of which `bad` and `good`. `caught` is the
        share of the bad that failed, `false_alarms` that of the good, and `kappa` is Cohen's. Each has a 95%
        interval in `_low` and `_high`. `disagreements` counts what `pn.disagreements` lists. `unlabelled`,
        `errors`, `cancelled`, `skipped` and `diverged` are counted apart. `failure_rate` is the share that
        failed of all with a verdict, and `corrected` estimates the share that is truly bad, from
        `corrected_low` to `corrected_high`. `note` says when the labels are too few.
    """
    table = _labelled(results, labels, by)
    keys = number_groups(table, names_in(by))
    if by is None and table.empty:
        raise PepeError("There are no results to set against the labels. Get some from ws.score().")
    verdicts = _one_each(table)
    rows = [
        _figures(Counter(zip(part["_label"], part["status"], strict=True)))
        for _, part in verdicts.groupby("_group")
    ]
    notes = [_note(row) for row in rows]
    warn(note for note in notes if note)
    for row, note in zip(rows, notes, strict=True):
        row["note"] = str(note or "")
    figures = build_frame(rows, _COLUMNS)
    return pd.concat([keys.drop(columns=[name for name in keys if name in figures]), figures], axis=1)


def disagreements(results: pd.DataFrame, labels: pd.DataFrame, by: By = None) -> pd.DataFrame:
    """The traces and conversations on which the checks or judge and the label differ, misses first.

    Args:
        results: As for `agreement`.
        labels: As for `agreement`.
        by: As for `agreement`.

    Returns:
        The `by` columns, `trace_id`, `kind` (`missed`: labelled bad, yet passed; or `false alarm`), `label`,
        `status`, `reason` (the judge's or the checks' words), `note` (the label's), `suite`, `case`,
        `prompt`, `reply` and `run_id`.
    """
    table = _labelled(results, labels, by)
    number_groups(table, names := names_in(by))
    kinds = {("bad", "passed"): "missed", ("good", "failed"): "false alarm"}
    rows = [
        row | {"kind": kind, "label": row["_label"], "note": row["_note"], "reason": _reasons(row)}
        for row in rows_of(_one_each(table))
        if (kind := kinds.get((row["_label"], row["status"])))
    ]
    rows.sort(key=lambda row: row["kind"] != "missed")
    return build_frame(rows, dict.fromkeys(names, "infer") | _DISAGREEMENTS)


def corrected_rate(
    caught: int, missed: int, alarms: int, cleared: int, failed: int, passed: int
) -> tuple[float, float, float]:
    """The share that is truly bad, and its interval; NaN if the verdicts tell nothing.

    The first four counts are of the labelled, whose truth is known. The rest, which `failed` or `passed`, get
    Rogan and Gladen's correction. The interval comes from draws of all six shares.
    """
    bad, good, rest = caught + missed, alarms + cleared, failed + passed
    if bad + good and not rest:
        return _share(bad, bad + good)
    if not (bad and good) or caught * good <= alarms * bad:
        return math.nan, math.nan, math.nan
    estimate = np.clip((failed / rest - alarms / good) / (caught / bad - alarms / good), 0, 1)
    rate = float((bad + estimate * rest) / (bad + good + rest))
    cells = np.array([caught, missed, alarms, cleared, failed, passed])
    # With Jeffreys' half in place of this 1, the interval is too narrow where a judge made few mistakes.
    a, b, c, d, e, _ = np.random.default_rng(0).dirichlet(cells + 1, _DRAWS).T
    hit, false = a / (a + b), c / (c + d)
    # In a draw where the verdicts tell nothing, the rate could be anything.
    useful = hit > false
    rates = np.clip((a + c + e - false) / np.where(useful, hit - false, 1), 0, 1)
    low = np.quantile(np.where(useful, rates, 0), stats.ALPHA / 2)
    high = np.quantile(np.where(useful, rates, 1), 1 - stats.ALPHA / 2)
    return rate, float(min(low, rate)), float(max(high, rate))


def kappa(caught: int, missed: int, alarms: int, cleared: int) -> tuple[float, float, float]:
    """Cohen's kappa, with an interval from the four cells' Jeffreys distribution."""
    if not (caught + missed and alarms + cleared):
        return math.nan, math.nan, math.nan
    cells = np.array([caught, missed, alarms, cleared])
    a, b, c, d = np.vstack([cells, np.random.default_rng(0).dirichlet(cells + 0.5, _DRAWS)]).T
    values = 2 * (a * d - b * c) / ((a + b) * (b + d) + (a + c) * (c + d))
    low, high = np.quantile(values, [stats.ALPHA / 2, 1 - stats.ALPHA / 2])
    return float(values[0]), float(min(low, values[0])), float(max(high, values[0]))


def _labelled(results: pd.DataFrame, labels: pd.DataFrame, by: By) -> pd.DataFrame:
    """A row for each result, or each check, with its `_label` (or `none`) and that label's `_note`."""
    if isinstance(results, pd.DataFrame) and "trace_id" not in results:
        raise PepeError(
            "The results have no column trace_id to match with the labels. Get them from ws.score()."
        )
    table = observations(detailed(results), names_in(by))
    answered = table["status"].isin(["passed", "failed"])
    table["status"] = (
        table["status"].astype(object).mask(answered, np.where(table["passed"], "passed", "failed"))
    )
    given = _by_id(labels)
    found: list[Any] = [given.get(key, ("none", None)) for key in table["trace_id"]]
    return table.assign(_label=[label for label, _ in found], _note=[note for _, note in found])


def _by_id(labels: pd.DataFrame) -> dict[str, tuple[str, str | None]]:
    key = (
        next((name for name in ("id", "trace_id") if name in labels), None)
        if isinstance(labels, pd.DataFrame)
        else None
    )
    if key is None or "label" not in labels:
        raise PepeError(
            "The labels should be a DataFrame with the columns id and label, as from ws.labels()."
        )
    given: dict[str, tuple[str, str | None]] = {}
    same_as = json.loads(labels.attrs.get("same_as", "{}"))  # a conversation of one turn, and that turn
    # ws.labels() lists people's first; a file of labels marks a source's.
    for row in sorted(rows_of(labels), key=lambda row: row.get("from_source") is True):
        label = "" if is_missing(row["label"]) else str(row["label"]).strip().lower()
        if label not in ("good", "bad", ""):
            raise PepeError(
                f"A label is good or bad, not {row['label']!r}. Map the column label to those words."
            )
        if label:
            for each in (str(row[key]), same_as.get(row[key])):
                if each:
                    given.setdefault(each, (label, row.get("note")))
    return given


def _one_each(table: pd.DataFrame) -> pd.DataFrame:
    """The row that speaks for each trace in each group. Rows with no trace stay apart."""
    ranked = table.iloc[np.argsort([_TELLING.index(status) for status in table["status"]], kind="stable")]
    return ranked[~ranked.duplicated(["_group", "trace_id"]) | ranked["trace_id"].isna()].sort_index()


def _figures(counts: Counter[tuple[str, str]]) -> Row:
    caught, missed, alarms, cleared, failed, passed = (
        counts[label, status] for label in ("bad", "good", "none") for status in ("failed", "passed")
    )
    bad, good = caught + missed, alarms + cleared
    row: Row = {"labelled": bad + good, "bad": bad, "good": good, "disagreements": missed + alarms}
    row["unlabelled"] = failed + passed
    for column in ("errors", "cancelled", "skipped", "diverged"):
        row[column] = sum(n for (_, status), n in counts.items() if status == column.removesuffix("s"))
    if judged := bad + good + failed + passed:
        row["failure_rate"] = (caught + alarms + failed) / judged
    estimates = {
        "caught": _share(caught, bad),
        "false_alarms": _share(alarms, good),
        "kappa": kappa(caught, missed, alarms, cleared),
        "corrected": corrected_rate(caught, missed, alarms, cleared, failed, passed),
    }
    for name, values in estimates.items():
        row |= dict(zip((name, f"{name}_low", f"{name}_high"), values, strict=True))
    return row


def _share(hits: int, total: int) -> tuple[float, float, float]:
    if not total:
        return math.nan, math.nan, math.nan
    low, high = stats.wilson(np.array(hits / total), np.array(total))
    return hits / total, float(low), float(high)


def _note(row: Row) -> Note | None:
    if not row["labelled"]:
        return Note("no_labels_match")
    if min(row["bad"], row["good"]) < _FEW:
        return Note("few_labels", least=_FEW, bad=row["bad"], good=row["good"])
    if row["kappa_low"] <= 0:
        return Note("agrees_by_chance", plural(row["labelled"], "label"))
    return None


def _reasons(row: Row) -> str | None:
    """Why it failed, or what the checks said in passing it."""
    checks = [
        check for check in row["checks"] if check["assertion"] == row.get("assertion", check["assertion"])
    ]
    if row["status"] == "failed":
        return why_not(row | {"checks": checks, "failures": [] if checks else row["failures"]})
    words = (text for check in checks for text in (check.get("reason"), *(check.get("notes") or ())) if text)
    return "; ".join(dict.fromkeys(map(str, words))) or None
