"""Everything that a report says, before it is laid out as HTML or Markdown."""

from collections.abc import Hashable
from dataclasses import dataclass, field

import pandas as pd

from pepe_nb.analysis.compare import against, baseline_among
from pepe_nb.analysis.diff import Pair, pair_up, unit_of, why_not
from pepe_nb.analysis.summary import summary
from pepe_nb.analysis.table import Row, detailed, rows_of
from pepe_nb.errors import PepeError
from pepe_nb.reports import decision
from pepe_nb.reports.scoreboard import rate_grid
from pepe_nb.text import plural

_TOTALS = ("tokens_in", "tokens_out", "cost")


@dataclass
class Failure:
    """Attempts of one model that went wrong in the very same way. `row` is the first."""

    row: Row
    reason: str
    change: str | None
    repeats: list[int] = field(default_factory=list)

    @property
    def when(self) -> str:
        tries, count = self.row["tries"], len(self.repeats)
        if count == tries:
            return "" if tries == 1 else "every repeat"
        if count > 5:
            return f"{count} of {tries} repeats"
        return f"repeat{'s' if count > 1 else ''} {', '.join(map(str, self.repeats))} of {tries}"


@dataclass
class FailedCase:
    row: Row
    failures: list[Failure] = field(default_factory=list)
    earlier: Row | None = None  # a pass in the baseline run, to show where nothing was recorded


class Findings:
    def __init__(self, results: pd.DataFrame, baseline: str | pd.DataFrame | None) -> None:
        self.table = table = detailed(results)
        if table.empty:
            raise PepeError("There are no results to report. Check the filter that made this table.")
        self.models = [
            _with_usage(row, table[table["model"] == row["model"]]) for row in rows_of(summary(table))
        ]
        names = [row["model"] for row in self.models]
        earlier = detailed(baseline) if isinstance(baseline, pd.DataFrame) else None
        comparison = against(table, baseline_among(names, baseline if earlier is None else None))
        pairs = [] if earlier is None else pair_up(earlier, table)

        if earlier is not None:
            self.decision = decision.about_changes(table, pairs)
        elif len(names) > 1:
            self.decision = decision.about_models(table, comparison)
        else:
            self.decision = decision.about_one_model(table)
        self.facts = _facts(table, names) | ({} if earlier is None else {"Baseline": _runs(earlier)})
        if "cached" not in results:
            self.facts["Responses"] = "Caching not recorded"
        self.comparison = rows_of(comparison)
        self.suites = rate_grid(table, "suite")
        self.changes = [
            pair.to_row() | {"change": decision.change_label(pair)} for pair in pairs if pair.change != "same"
        ]
        self.failed = _failed_cases(table, pairs)
        self.not_passed = int((~table["passed"]).sum())


def _facts(table: pd.DataFrame, models: list[str]) -> dict[str, str]:
    tries = table.groupby(["_case", "model"]).size()
    fewest, most, cached = tries.min(), tries.max(), int(table["cached"].sum())
    if cached:
        share = "All" if cached == len(table) else f"{cached:,} of"
        responses = f"{share} {plural(len(table), 'attempt')} cached; their time and cost are the original's"
    else:
        responses = "None cached"
    return {
        "Models": ", ".join(models),
        "Date": _runs(table),
        "Cases": f"{table['_case'].nunique():,} in {plural(table['suite'].nunique(), 'suite')}",
        "Repeats": f"{fewest}" if fewest == most else f"{fewest} to {most}",
        "Responses": responses,
    }


def _runs(table: pd.DataFrame) -> str:
    times = table["at"].dropna()
    ends = dict.fromkeys(f"{at:%Y-%m-%d %H:%M}" for at in (times.min(), times.max()) if len(times))
    when = f"{' to '.join(ends)} UTC" if ends else "Not recorded"
    ids = table["run_id"].dropna().unique()
    if len(ids) == 1:
        return f"{when} (run {ids[0]})"
    return f"{when} ({len(ids):,} runs)" if len(ids) else when


def _with_usage(row: Row, attempts: pd.DataFrame) -> Row:
    """A summary row whose totals add up what is known; `partial` names those that lack a part."""
    known = {name: attempts[name].sum() for name in _TOTALS if attempts[name].notna().any()}
    if "cost" in known and (passes := attempts["passed"].sum()):
        known["cost_per_pass"] = known["cost"] / passes
    return row | known | {"partial": [name for name in known if row[name] is None]}


def _failed_cases(table: pd.DataFrame, pairs: list[Pair]) -> list[FailedCase]:
    """Regressions first, then in the table's order."""
    paired = {unit_of(pair.latest): pair for pair in pairs if pair.after}
    units = table.groupby(["_case", "model"])["passed"]
    # `repeat` starts again in each run of a concat, so the tries are numbered here.
    table = table.assign(repeat=units.cumcount() + 1, tries=units.transform("size"))
    cases: dict[int, FailedCase] = {}
    alike: dict[Hashable, Failure] = {}
    for row in rows_of(table[~table["passed"]].sort_values("_case", kind="stable")):
        case, pair = cases.setdefault(row["_case"], FailedCase(row)), paired.get(unit_of(row))
        reason = why_not(row)
        if (key := (unit_of(row), reason, row["reply"], str(row["calls"] or row["tools"]))) not in alike:
            change = decision.change_label(pair) if pair and pair.change != "same" else None
            alike[key] = Failure(row, reason, change)
            case.failures.append(alike[key])
        alike[key].repeats.append(row["repeat"])
        if pair and pair.before and not case.earlier:
            case.earlier = next((old for old in pair.before.rows if old["passed"] and old["reply"]), None)
    return sorted(cases.values(), key=lambda case: all(f.change != "regressed" for f in case.failures))
