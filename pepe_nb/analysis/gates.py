"""Whether a run may pass in CI."""

import numpy as np
import pandas as pd

from pepe_nb.analysis import stats
from pepe_nb.analysis.diff import Pair, pair_up, why_not
from pepe_nb.analysis.display import percent
from pepe_nb.analysis.summary import summary
from pepe_nb.analysis.table import UNANSWERED, detailed, rows_of
from pepe_nb.errors import PepeError
from pepe_nb.text import plural, shorten


def gate(
    results: pd.DataFrame, *, baseline: pd.DataFrame | None = None, min_pass_rate: float | None = None
) -> list[str]:
    """The reasons to fail a run; none if it passes.

    With a baseline: regressions, and attempts that errored or were cancelled. With a threshold: any model
    whose pass rate is below it, errors counting as not passed. With neither: whatever did not pass.
    """
    if min_pass_rate is not None and not 0 <= min_pass_rate <= 1:
        raise PepeError(f"The minimum pass rate should be from 0 to 1, such as 0.9, not {min_pass_rate:g}.")
    table = detailed(results)
    if table.empty:
        return ["there are no results"]
    reasons = []
    unanswered = rows_of(table[table["status"].isin(UNANSWERED)])
    if unanswered and (baseline is not None or min_pass_rate is None):
        first = shorten(why_not(unanswered[0]), 200)
        reasons.append(f"{plural(len(unanswered), 'attempt')} errored or did not finish, such as: {first}")
    if baseline is not None:
        pairs = pair_up(detailed(baseline), table)
        reasons += baseline_faults(pairs)
        for pair in pairs:
            if pair.change == "regressed":
                name = "{suite} / {case} on {model}".format_map(pair.latest)
                reasons.append(f"regressed: {name}: {shorten(pair.reason, 300)}")
        reasons += slides(pairs)
    if min_pass_rate is not None:
        for row in rows_of(summary(table)):
            if round(row["pass_rate"], 12) < round(min_pass_rate, 12):
                rate, least = percent(row["pass_rate"], 2), percent(min_pass_rate, 2)
                reasons.append(f"{row['model']} passed {rate}, below the minimum of {least}")
    if baseline is None and min_pass_rate is None and (failed := int((table["status"] == "failed").sum())):
        reasons.append(f"{plural(failed, 'attempt')} failed")
    return reasons


def baseline_faults(pairs: list[Pair]) -> list[str]:
    """Models of which the baseline says nothing, so that no regression of theirs could show."""
    models = dict.fromkeys(pair.latest["model"] for pair in pairs if pair.after)
    known = {
        pair.before.shown["model"] for pair in pairs if pair.after and pair.before and pair.before.answered
    }
    theirs = ", ".join(dict.fromkeys(pair.before.shown["model"] for pair in pairs if pair.before)) or "none"
    return [
        f"the baseline has no verdict on any of these cases for {model} (its models: {theirs}); "
        "save a new baseline from a run of this suite and model"
        for model in models
        if model not in known
    ]


def slides(pairs: list[Pair]) -> list[str]:
    """Models whose flaky cases, each too noisy to call, got worse together."""
    gaps: dict[str, list[float]] = {}
    for pair in pairs:
        if pair.change == "flaky" and pair.before and pair.after and not pair.unanswered:
            gaps.setdefault(pair.latest["model"], []).append(pair.after.rate - pair.before.rate)
    return [
        f"regressed: {model} passes less often on {sum(gap < 0 for gap in found)} of its "
        f"{len(found)} flaky cases, more than chance explains"
        for model, found in gaps.items()
        if sum(found) < 0 and stats.sign_flip_test(np.array(found)) < stats.ALPHA / len(gaps)
    ]
