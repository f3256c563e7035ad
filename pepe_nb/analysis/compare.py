"""Is another model or variant better than the baseline, as good, or is the gap noise?"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from pepe_nb.analysis import agents, stats
from pepe_nb.analysis.assertions import observations
from pepe_nb.analysis.frames import build_frame
from pepe_nb.analysis.metrics import Metric
from pepe_nb.analysis.table import UNANSWERED, By, Row, case_versions, names_in, rows_of
from pepe_nb.analysis.unpaired import compare_groups
from pepe_nb.errors import PepeError
from pepe_nb.notes import Note, warn
from pepe_nb.text import plural

_COLUMNS = {
    "model": "str",
    "baseline": "str",
    "delta": "float64",
    "ci_low": "float64",
    "ci_high": "float64",
    "p_value": "float64",
    "wins": "Int64",
    "losses": "Int64",
    "verdict": "str",
    "cases": "int64",
    "cases_needed": "Int64",
    "p_unadjusted": "float64",
    "note": "str",
}


def compare(
    results: pd.DataFrame,
    baseline: str | Sequence[str] | None = None,
    by: By = None,
    metric: str | None = None,
    margin: float | None = None,
) -> pd.DataFrame:
    """Each model or variant against the baseline, paired on the cases that both ran with the same checks.

    Args:
        results: Any table with `suite`, `case`, `model` and `passed`.
        baseline: A value of the `by` column, or a tuple for several. By default, the first in the table.
        by: The column or columns that name what is compared; by default `variant` and `model`, where they
            differ. Variants are compared within each model, and models within each variant. A column that
            sorts the cases, such as `suite`, gives a comparison for each of its values. Where the baseline
            is one of those values, or there is one agent, its values are compared instead, unpaired.
        metric: Compare a check's score, or `seconds`, `cost` or a token count, in place of the pass rate.
        margin: The largest loss that you would accept: 0.02 for two points of pass rate, or an amount in
            the metric's unit.

    Returns:
        A row per rival, starting with the `by` columns. `delta` is its figure less the baseline's, with a 95%
        interval from `ci_low` to `ci_high`. `wins` and `losses` count the `cases` on which it did better and
        worse. `p_value` (exact McNemar's with one repeat) is after Holm's correction of `p_unadjusted`.
        `verdict` is `better` or `worse` below 0.05; `as good` if the interval rules out a loss beyond the
        margin; `run again` if it would rest on errors; else `inconclusive`, and then `cases_needed` says
        about how many cases in all would settle it. `note` gives whatever else bears on the verdict.
    """
    table = observations(results, names_in(by))
    if groups := _groups_to_compare(table, by, _name_of(baseline)):
        _check_margin(margin, Metric(metric))
        columns = dict.fromkeys(groups, "infer") | dict.fromkeys(agents.agent_columns(table), "str")
        rows = compare_groups(table, groups, _name_of(baseline), Metric(metric), margin)
        return build_frame(rows, columns | _COLUMNS)
    contest = Contest(table, baseline, by, Metric(metric), margin)
    if not contest.matches and not table.empty:
        warn([Note("nothing_to_compare", contest.noun)])
    rows = [
        {name: match.shared(name) for name in ("model", *contest.columns)}
        | match.row
        | {"note": f"{_to_settle(match.row, contest)} {match.row['note']}".strip()}
        for match in contest.matches
    ]
    keys = {name: "str" if name in agents.AGENT else "infer" for name in contest.columns}
    return build_frame(rows, keys | _COLUMNS)


@dataclass
class Match:
    """One rival's attempts, the baseline's, and the figures that compare them."""

    rival: pd.DataFrame
    base: pd.DataFrame
    name: str
    against: str
    row: Row
    gaps: "pd.Series[float]"  # by `_case`

    def pass_gaps(self) -> "pd.Series[float]":
        """The rival's pass rate less the baseline's for each `_case`, among the attempts that were made."""
        unmade = ("cancelled", "skipped")
        rival, base = (side[~side["status"].isin(unmade)] for side in (self.rival, self.base))
        return _gaps(rival, base, "passed")

    def shared(self, column: str) -> Any:
        """The rival's value in a column; several are listed."""
        firsts = self.rival[~agents.labels(self.rival, [column]).duplicated()]
        values = [row[column] for row in rows_of(firsts[[column]])]
        return values[0] if len(values) == 1 else ", ".join(map(str, values))


class Contest:
    """Every comparison in a table that `attempts` has checked. `table` gains `_who`, each row's side."""

    def __init__(
        self, table: pd.DataFrame, baseline: object, by: By, metric: Metric, margin: float | None
    ) -> None:
        _check_margin(margin, metric)
        self.metric, self.margin = metric, margin
        wanted = _name_of(baseline)
        within = agents.about_cases(table, by)
        sides = [name for name in names_in(by) if name not in within] or _sides(table, wanted)
        for name in ("model", "_variant", "variant"):
            if agents.varies(table, name, ["_case", *sides, *within]):
                within.append(name)
        self.columns = list(dict.fromkeys("variant" if n == "_variant" else n for n in (*sides, *within)))
        self.sides, self.noun = sides, agents.noun(sides)
        self.table = table = table.assign(
            _who=agents.labels(table, self.columns),
            _side=agents.labels(table, sides),
            _within=agents.labels(table, within),
            _value=metric.values(table),
            _version=case_versions(table),
        )
        self.matches: list[Match] = []
        if table.empty:
            return
        self.baseline = agents.baseline_among(table["_side"], wanted, self.noun)
        base = table[table["_side"] == self.baseline]
        for (_, stratum), rival in table.drop(base.index).groupby(["_side", "_within"], sort=False):
            self.matches.append(self._match(rival, base[base["_within"] == stratum]))
        self._judge()

    def _match(self, rival: pd.DataFrame, base: pd.DataFrame) -> Match:
        gaps = _gaps(rival, base, "_value")
        signed = gaps * self.metric.sign
        row: Row = {"baseline": self.baseline, "verdict": "inconclusive", "cases": len(gaps)}
        row |= {"wins": int((signed > 0).sum()), "losses": int((signed < 0).sum())}
        row = dict.fromkeys(_COLUMNS.keys() - {"model"}) | row | self._figures(gaps)
        against = base["_who"].iloc[0] if len(base) else self.baseline
        return Match(rival, base, rival["_who"].iloc[0], against, row, gaps)

    def _figures(self, gaps: "pd.Series[float]") -> Row:
        if gaps.empty:
            return {}
        values = gaps.to_numpy(float)
        if self.metric.name is None:
            low, high, p_value = stats.paired_test(values)
        else:
            low, high, p_value = stats.paired_means(values, np.nanmax(np.abs(self.table["_value"])))
        delta = 0.0 if abs(values.mean()) <= 1e-12 * np.abs(values).max() else float(values.mean())
        return {"delta": delta, "ci_low": low, "ci_high": high, "p_unadjusted": p_value}

    def _judge(self) -> None:
        tested = [match for match in self.matches if match.row["cases"]]
        p_values = np.array([match.row["p_unadjusted"] for match in tested])
        for place, match in enumerate(tested):
            row = match.row
            row["p_value"] = stats.holm(p_values)[place]
            row["verdict"] = self._verdict(row, row["p_value"])
            if _errors(match.rival) or _errors(match.base):
                other = self._figures(self._gaps_without_trusting_errors(match))
                swapped = np.where(np.arange(len(tested)) == place, other.get("p_unadjusted", 1), p_values)
                if not other or self._verdict(other, stats.holm(swapped)[place]) != row["verdict"]:
                    row |= {"verdict": "run again", "p_value": None, "p_unadjusted": None}
            if row["verdict"] == "inconclusive":
                row["cases_needed"] = self._cases_needed(match, len(tested))
        for match in self.matches:
            lost = match.gaps.empty and (_errors(match.rival) or _errors(match.base))
            if lost and not _gaps(match.rival, match.base, "passed").empty:
                match.row["verdict"] = "run again"
            match.row["note"] = " ".join(self._caveats(match))

    def _gaps_without_trusting_errors(self, match: Match) -> "pd.Series[float]":
        """The other way to read errors. A rate counts them as failures and a mean omits them, so swap."""
        worst = self.table["_value"].agg("min" if self.metric.sign > 0 else "max")
        stand_in = worst if self.metric.name else np.nan
        rival, base = (
            side.assign(_value=side["_value"].mask(side["status"].isin(UNANSWERED), stand_in))
            for side in (match.rival, match.base)
        )
        return _gaps(rival, base, "_value")

    def _verdict(self, figures: Row, p_value: float) -> str:
        return stats.verdict(figures, p_value, self.metric.sign, self.margin)

    def _cases_needed(self, match: Match, comparisons: int) -> int | None:
        gaps = match.gaps.to_numpy(float) * self.metric.sign
        row = match.row
        if self.margin is not None and gaps.mean() > -self.margin:
            return stats.cases_for_margin(gaps, self.margin, (row["ci_high"] - row["ci_low"]) / 2)
        if self.metric.name and not row["delta"]:
            return None
        return stats.cases_needed(gaps / np.abs(gaps).max() if self.metric.name else gaps, comparisons)

    def _caveats(self, match: Match) -> list[str]:
        rival, base = (side[side["status"] != "skipped"] for side in (match.rival, match.base))
        both = set(rival["_case"]) & set(base["_case"])
        if not both:
            return [f"The two {self.noun}s have no case in common. Run both on the same suite."]
        notes = []
        if match.row["verdict"] == "run again":
            notes.append("Run again: the verdict would rest on attempts that have none.")
        effect = "left out" if self.metric.name else "counted as not passed"
        for name, side in ((match.name, rival), (f"The baseline, {match.against},", base)):
            if unanswered := without_verdict(side[side["_case"].isin(both)]):
                notes.append(f"{name} had {unanswered}, {effect}.")
        alike = len(_gaps(rival, base, "passed"))
        if alone := len({*match.rival["_case"], *match.base["_case"]} - both):
            notes.append(f"Left out: {plural(alone, 'case')} that one of the two skipped or did not run.")
        if edited := len(both) - alike:
            notes.append(
                f"Left out: {plural(edited, 'case')} whose checks were edited between these runs. "
                "Rescore the earlier run, so that both have the same checks."
            )
        if match.row["verdict"] != "run again" and (unmeasured := alike - len(match.gaps)):
            notes.append(f"Left out: {plural(unmeasured, 'case')} with no {self.metric.name} on one side.")
        if match.row["verdict"] == "inconclusive" and match.row["cases"] and excludes_zero(match.row):
            notes.append("The gap would be clear alone, but not among this many comparisons.")
        return notes


def excludes_zero(row: Row) -> bool:
    return bool(row["ci_low"] > 0 or row["ci_high"] < 0)


def without_verdict(table: pd.DataFrame) -> str:
    """Such as "2 errors and 1 diverged attempt"; empty if there are none."""
    counts = table["status"].value_counts()
    nouns = {"error": "error", "diverged": "diverged attempt", "cancelled": "cancelled attempt"}
    return " and ".join(plural(counts[status], noun) for status, noun in nouns.items() if status in counts)


def _gaps(rival: pd.DataFrame, base: pd.DataFrame, column: str) -> "pd.Series[float]":
    """The rival's mean less the baseline's, for each case that both have with the same checks."""
    ours, theirs = (side.groupby(["_case", "_version"])[column].mean() for side in (rival, base))
    return ours.sub(theirs).dropna().groupby(level="_case").mean()


def _errors(side: pd.DataFrame) -> int:
    return int(side["status"].isin(UNANSWERED).sum())


def _groups_to_compare(table: pd.DataFrame, by: By, baseline: str | None) -> list[str]:
    """The `by` columns, if they all sort the cases and no agents are there to compare within them."""
    names = agents.about_cases(table, by)
    if not names or names != names_in(by) or table.empty:
        return []
    if baseline in set(agents.labels(table, names)):
        return names
    return names if table["_agent"].nunique() == 1 and agents.varies(table, names[0], []) else []


def _sides(table: pd.DataFrame, baseline: str | None) -> list[str]:
    """What is compared when nobody said: what the baseline names, or else what differs on one case."""
    differing = [name for name in agents.AGENT if agents.varies(table, name, ["_case"])]
    choices = [differing or agents.agent_columns(table), ["model"], ["variant"], agents.AGENT]
    choices += [[name] for name in ("run_name", "run_id") if name in table]
    named = (names for names in choices if baseline is None or baseline in set(agents.labels(table, names)))
    return next(named, choices[0])


def _name_of(baseline: object) -> str | None:
    if isinstance(baseline, pd.DataFrame):
        raise PepeError(
            "The baseline should be a model's or variant's name. To compare two runs, use pn.diff."
        )
    parts = baseline if isinstance(baseline, tuple | list) else [baseline]
    return None if baseline is None else agents.label(getattr(part, "name", part) for part in parts)


def _check_margin(margin: object, metric: Metric) -> None:
    most = math.inf if metric.name else 1
    if margin is not None and not (isinstance(margin, Real) and 0 <= float(margin) < most):
        form = f"an amount of {metric.name}" if metric.name else "a share, such as 0.02 for two points"
        raise PepeError(f"The margin is the largest loss that you would accept: {form}, not {margin!r}.")


def _to_settle(row: Row, contest: Contest) -> str:
    if row["cases_needed"] is None:
        return ""
    aim = "settle a gap of this size" if row["delta"] else f"show a gap of one case in {row['cases']:,}"
    if contest.margin is not None and row["delta"] * contest.metric.sign > -contest.margin:
        aim = f"rule out a loss of more than {contest.metric.size(contest.margin)}"
    return f"About {row['cases_needed']:,} cases would {aim}."
