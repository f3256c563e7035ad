"""What a set of results means, in a sentence."""

from collections import Counter
from dataclasses import dataclass

import pandas as pd

from pepe_nb.analysis.compare import against
from pepe_nb.analysis.diff import Pair
from pepe_nb.analysis.display import percent, points
from pepe_nb.analysis.gates import baseline_faults, slides
from pepe_nb.analysis.summary import summary
from pepe_nb.analysis.table import UNANSWERED, Row, rows_of
from pepe_nb.text import plural, shorten


@dataclass
class Decision:
    tone: str  # good, bad or unsure
    lead: str
    grounds: str


def about_one_model(table: pd.DataFrame) -> Decision:
    (row,) = rows_of(summary(table))
    cases, name = row["cases"], _name(row["model"])
    good = int(table.groupby("_case")["passed"].all().sum())
    interval = f"95% interval {percent(row['ci_low'])} to {percent(row['ci_high'])}"
    always = " on every repeat" if row["attempts"] > cases else ""
    grounds = f"{name} passed {good:,} of {plural(cases, 'case')}{always}"
    grounds += f" (pass rate {percent(row['pass_rate'])}, {interval})"
    if unanswered := _unanswered(table):
        grounds += f", and {unanswered}"
    if good == cases:
        return Decision("good", "Everything passed", grounds)
    if not (table["status"] == "failed").any():
        return Decision("unsure", "Run again before deciding", grounds)
    return Decision("bad", f"{plural(cases - good, 'case')} to look at", grounds)


def about_models(table: pd.DataFrame, comparison: pd.DataFrame) -> Decision:
    rows = rows_of(comparison.dropna(subset="delta").sort_values("delta", ascending=False, kind="stable"))
    baseline = comparison["baseline"].iloc[0]
    name = _name(baseline)
    if not rows:
        return Decision("unsure", "Nothing to compare", f"no other model ran the same cases as {name}")
    better = [row for row in rows if row["verdict"] == "better"]
    unsettled = [row for row in rows if row["verdict"] == "inconclusive"]
    best = (better or unsettled or rows)[0]
    other = _name(best["model"])
    if _rests_on_errors(table, best):
        grounds = f"{_unanswered(table)}, and the verdict on {other} against {name} depends on them"
        return Decision("unsure", "Run again before deciding", grounds)
    if better:
        among = f", the largest gain of {len(better)} better models" if len(better) > 1 else ""
        return Decision("good", f"Switch to {other}", f"it is better than {name} by {_gap(best)}{among}")
    if not unsettled:
        closest = "every other model tested is worse, even " if len(rows) > 1 else ""
        verb = "" if closest else " is worse"
        return Decision("bad", f"Keep {name}", f"{closest}{other}{verb} by {_gap(best)}")
    side = "ahead of" if best["delta"] > 0 else "behind"
    standing = f"{other} is {side} {name} by {_gap(best)}, which could be chance"
    if len(rows) > 1:
        standing += f" among {len(rows)} comparisons"
    more = f"about {best['cases_needed']:,} cases would settle it"
    if not best["delta"]:
        standing = f"{other} and {name} tie on {plural(best['cases'], 'case')} ({_interval(best)})"
        more = f"it would take about {best['cases_needed']:,} cases to show a small gap"
    return Decision("unsure", "The comparison is inconclusive", f"{standing}; {more}")


def about_changes(table: pd.DataFrame, pairs: list[Pair]) -> Decision:
    counts = Counter(change_label(pair) for pair in pairs)
    others = [f"{count:,} {change}" for change, count in counts.items() if change != "regressed"]
    noun = "case" if table["model"].nunique() == 1 else "case-model pair"
    if regressed := counts["regressed"]:
        rest = f" (the rest: {', '.join(others)})" if others else ""
        grounds = f"{regressed:,} of {plural(len(pairs), noun)} regressed since the baseline{rest}"
        return Decision("bad", "Fix the regressions first", grounds)
    if slid := slides(pairs):
        return Decision("bad", "Fix the regressions first", slid[0].removeprefix("regressed: "))
    if faults := baseline_faults(pairs):
        return Decision("unsure", "The baseline does not cover this run", faults[0])
    if unanswered := _unanswered(table):
        return Decision("unsure", "Run again before deciding", f"no answer got worse, but {unanswered}")
    grounds = f"{plural(len(pairs), noun)} against the baseline ({', '.join(others)})"
    if failing := sum(pair.after.passes < len(pair.after.rows) for pair in pairs if pair.after):
        grounds += f", though {failing:,} did not pass"
    return Decision("good", "No regressions", grounds)


def change_label(pair: Pair) -> str:
    """The pair's change, with a name of its own for one that errors left undecided."""
    return "errored" if pair.change == "flaky" and pair.unanswered else pair.change


def _rests_on_errors(table: pd.DataFrame, row: Row) -> bool:
    answered = table[~table["status"].isin(UNANSWERED)]
    if len(answered) == len(table):
        return False
    if not {row["model"], row["baseline"]} <= set(answered["model"]):
        return True
    verdicts = against(answered, row["baseline"]).set_index("model")["verdict"]
    return bool(verdicts[row["model"]] != row["verdict"])


def _unanswered(table: pd.DataFrame) -> str:
    count = int(table["status"].isin(UNANSWERED).sum())
    return f"{plural(count, 'attempt')} ended in an error or did not finish" if count else ""


def _gap(row: Row) -> str:
    size = points(abs(row["delta"])).removeprefix("+")
    return (
        f"{size} {'point' if size == '1' else 'points'} on {plural(row['cases'], 'case')} ({_interval(row)})"
    )


def _interval(row: Row) -> str:
    return f"95% interval {points(row['ci_low'])} to {points(row['ci_high'])}"


def _name(model: str) -> str:
    return shorten(model, 100)
