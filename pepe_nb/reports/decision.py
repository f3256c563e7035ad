"""What a set of results means, in a sentence."""

from collections import Counter
from dataclasses import dataclass

import pandas as pd

from pepe_nb.analysis import stats
from pepe_nb.analysis.compare import Contest, Match, excludes_zero, without_verdict
from pepe_nb.analysis.diff import Pair
from pepe_nb.analysis.display import percent
from pepe_nb.analysis.gates import baseline_faults, slides, too_flaky
from pepe_nb.analysis.metrics import Metric
from pepe_nb.analysis.summary import summary
from pepe_nb.analysis.table import rows_of
from pepe_nb.text import plural, shorten

# A rival that can't be judged yet might be the best, so it comes before those that are no better.
_ORDER = ("better", "as good", "run again", "inconclusive", "worse")


@dataclass
class Decision:
    tone: str  # good, bad or unsure
    lead: str
    grounds: str


def about_cases(table: pd.DataFrame) -> Decision:
    """For results in which nothing is compared. `_who` names each row's agent."""
    run = table[table["status"] != "skipped"]
    if run.empty:
        return Decision("bad", "Nothing was tested", "every case was skipped")
    (row,) = rows_of(summary(run, by=None))
    cases, names = row["cases"], run["_who"].unique()
    who = _name(names[0]) if len(names) == 1 else f"{len(names)} agents, each on its own cases,"
    good = int(run.groupby("_case")["passed"].all().sum())
    interval = f"95% interval {percent(row['ci_low'])} to {percent(row['ci_high'])}"
    always = " on every repeat" if row["attempts"] > cases else ""
    grounds = f"{who} passed {good:,} of {plural(cases, 'case')}{always}"
    grounds += f" (pass rate {percent(row['pass_rate'])}, {interval})"
    if skipped := table["_case"].nunique() - cases:
        grounds += f", with {skipped:,} more skipped"
    if unanswered := without_verdict(run):
        grounds += f", and had {unanswered}"
    if good == cases:
        return Decision("good", "Everything that ran passed" if skipped else "Everything passed", grounds)
    excused = (run["status"] == "failed") & (run["known_failure"] | run["flaky"])
    wrong = run[~run["passed"] & ~excused]
    if wrong.empty and (noisy := too_flaky(run, None)):
        return Decision("bad", "Too many cases are flaky", noisy[0])
    if wrong.empty:
        return Decision("good", "No new failures", f"{grounds}; the rest are known failures or flaky")
    if not (wrong["status"] == "failed").any():
        return Decision("unsure", _next_step(wrong), grounds)
    return Decision("bad", f"{plural(wrong['_case'].nunique(), 'case')} to look at", grounds)


def unfinished(table: pd.DataFrame) -> Decision | None:
    """For a run that was stopped, on whose first cases nothing should be decided."""
    run = table[table["status"] != "skipped"]
    if not (left := run.loc[run["status"] == "cancelled", "_case"].nunique()):
        return None
    cases = run["_case"].nunique()
    grounds = f"{cases - left:,} of {plural(cases, 'case')} ran in full, so resume it before deciding"
    return Decision("unsure", "The run did not finish", grounds)


def candidate(contest: Contest) -> Match | None:
    """The rival that the decision is about; None if no rival shares a case with the baseline."""

    def rank(match: Match) -> tuple[int, bool, float]:
        verdict, gain = match.row["verdict"], (match.row["delta"] or 0) * contest.metric.sign
        if verdict == "as good":  # then the cheapest is the one to take
            gain = _saving(match, "cost") or _saving(match, "seconds") or 0
        if verdict in ("better", "as good") and contest.metric.name and _passes_less(match):
            verdict = "inconclusive"
        return _ORDER.index(verdict), not match.row["cases"], -gain

    rivals = [match for match in contest.matches if _ran(match.rival) & _ran(match.base)]
    return min(rivals, key=rank, default=None)


def about_rivals(contest: Contest, best: Match, lost: int, gained: int) -> Decision:
    """For a comparison. Switching to `best` would break `lost` cases and fix `gained`."""
    row, metric, noun = best.row, contest.metric, contest.noun
    other, name, verdict = _name(best.name), _name(best.against), row["verdict"]
    verdicts = Counter(match.row["verdict"] for match in contest.matches)
    if verdict == "run again":
        both = pd.concat([best.rival, best.base])
        grounds = f"the verdict on {other} against {name} depends on {without_verdict(both)}"
        return Decision("unsure", _next_step(both), grounds)
    if not row["cases"]:
        grounds = f"no case is left on which to set {other} against {name}. {row['note']}"
        return Decision("unsure", "These results can't be compared", grounds.removesuffix("."))
    gap = f"{_by(best, metric)} on {plural(row['cases'], 'case')} ({_interval(best, metric)})"
    aside = f"; it would break {plural(lost, 'case')} and fix {gained:,}" if lost else ""
    if waiting := verdicts["run again"]:
        aside += f"; run again to judge {plural(waiting, f'other {noun}')} that errors left undecided"
    if verdict in ("better", "as good") and metric.name and _passes_less(best):
        grounds = f"its mean {metric.name} is {verdict} ({_interval(best, metric)}){aside}"
        return Decision("bad", f"{other} passes fewer cases than {name}", grounds)
    if verdict == "as good" and not metric.name and not pd.concat([best.rival, best.base])["passed"].any():
        return Decision("bad", f"Neither {other} nor {name} passed a case", "look at the failures first")
    if verdict == "better":
        among = f", the largest gain of {verdicts['better']} better {noun}s" if verdicts["better"] > 1 else ""
        return Decision("good", f"Switch to {other}", f"it is better than {name} by {gap}{among}{aside}")
    if verdict == "as good":
        assert contest.margin is not None
        ruled_out = (
            f"{plural(row['cases'], 'case')} rule out a loss of more than {metric.size(contest.margin)}"
        )
        grounds = f"{_savings(best)}{ruled_out} ({_interval(best, metric)}){aside}"
        return Decision("good", f"{other} is as good as {name}", grounds)
    if verdict == "worse":
        compared = sum(bool(match.row["cases"]) for match in contest.matches)
        everyone = compared == len(contest.matches) > 1
        who = f"every other {noun} tested is worse, even {other}" if everyone else f"{other} is worse"
        return Decision("bad", f"Keep {_name(row['baseline'])}", f"{who} by {gap}")
    return Decision("unsure", "The comparison is inconclusive", _unsettled(contest, best, gap))


def about_changes(table: pd.DataFrame, pairs: list[Pair]) -> Decision:
    counts = Counter(change_label(pair) for pair in pairs)
    others = [f"{count:,} {change}" for change, count in counts.items() if change != "regressed"]
    noun = "case" if table.groupby("_case")["_agent"].nunique().max() == 1 else "case-agent pair"
    if (table["status"] == "skipped").all():
        return about_cases(table)
    if regressed := counts["regressed"]:
        rest = f" (the rest: {', '.join(others)})" if others else ""
        grounds = f"{regressed:,} of {plural(len(pairs), noun)} regressed since the baseline{rest}"
        return Decision("bad", "Fix the regressions first", grounds)
    if slid := slides(pairs) or too_flaky(table, pairs):
        return Decision("bad", "Fix the regressions first", slid[0].removeprefix("regressed: "))
    if faults := baseline_faults(pairs):
        return Decision("unsure", "The baseline does not cover this run", faults[0])
    if blocking := counts["failing"]:
        grounds = (
            f"{blocking:,} of {plural(len(pairs), noun)} failed, and not in the same way in the baseline"
        )
        return Decision("bad", "Look at the new failures first", grounds)
    if unanswered := without_verdict(table):
        return Decision("unsure", _next_step(table), f"no answer got worse, but the run had {unanswered}")
    if not (table["passed"] | table["flaky"]).any():
        return about_cases(table)
    grounds = f"{plural(len(pairs), noun)} against the baseline ({', '.join(others)})"
    if failing := sum(bool(pair.after.failure) for pair in pairs if pair.after):
        grounds += f", though {failing:,} did not pass"
    if removed := counts["removed"]:
        return Decision("unsure", f"No regressions, but {plural(removed, noun)} removed", grounds)
    return Decision("good", "No regressions", grounds)


def change_label(pair: Pair) -> str:
    """The pair's change, with names of their own where the gate or an error says more."""
    if pair.blocks != (pair.change == "regressed"):
        return "failing" if pair.blocks else "known to fail"
    return "errored" if pair.change == "flaky" and pair.unanswered else pair.change


def _unsettled(contest: Contest, best: Match, gap: str) -> str:
    row, metric = best.row, contest.metric
    other, name, needed = _name(best.name), _name(best.against), row["cases_needed"]
    if row["delta"]:
        doubt = "which could be chance"
        if excludes_zero(row):
            doubt = f"which is too little to single it out among {len(contest.matches)} rivals"
        side = "ahead of" if row["delta"] * metric.sign > 0 else "behind"
        standing = f"{other} is {side} {name} by {gap}, {doubt}"
    else:
        standing = f"{other} and {name} tie on {plural(row['cases'], 'case')} ({_interval(best, metric)})"
    if contest.margin is None and not row["delta"]:
        return f"{standing}; give a margin to learn whether it is as good"
    return standing + (f"; about {needed:,} cases would settle it" if needed else "")


def _ran(side: pd.DataFrame) -> set[int]:
    return set(side.loc[side["status"] != "skipped", "_case"])


def _passes_less(match: Match) -> bool:
    """Whether the rival's pass rate is lower beyond chance. A quick wrong answer is no reason to switch."""
    gaps = match.pass_gaps().to_numpy(float)
    return bool(gaps.sum() < 0) and stats.sign_flip_test(gaps) < stats.ALPHA


def _saving(match: Match, column: str) -> float | None:
    """The share of the baseline's cost or time that the rival saves, on the cases that both have it for."""
    ours, theirs = (
        pd.Series(Metric(column).values(side), side["_case"]).groupby(level=0).mean()
        for side in (match.rival, match.base)
    )
    both = (ours + theirs).dropna().index
    return float(1 - ours[both].sum() / theirs[both].sum()) if theirs[both].sum() else None


def _savings(match: Match) -> str:
    parts = []
    for column, verb, what in (("cost", "costs", ""), ("seconds", "takes", " time")):
        if (share := _saving(match, column)) is not None:
            amount = f"{percent(abs(share))} {'less' if share > 0 else 'more'}"
            estimated = column == "cost" and any(
                side["cost_estimated"].any() for side in (match.rival, match.base)
            )
            amount = "the same" if abs(share) < 0.005 else f"an estimated {amount}" if estimated else amount
            parts.append(f"{verb} {amount}{what}")
    return f"it {' and '.join(parts)}; " if parts else ""


def _next_step(table: pd.DataFrame) -> str:
    """Another run mends an error, but it would leave the recordings again."""
    if (table["status"] == "error").any():
        return "Run again before deciding"
    return "Replay in an environment, or with more recordings, before deciding"


def _by(match: Match, metric: Metric) -> str:
    return metric.size(match.row["delta"]) + (f" in mean {metric.name}" if metric.name else "")


def _interval(match: Match, metric: Metric) -> str:
    return f"95% interval {metric.gap(match.row['ci_low'])} to {metric.gap(match.row['ci_high'])}"


def _name(model: str) -> str:
    return shorten(model, 100)
