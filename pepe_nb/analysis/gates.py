"""Whether a run may pass in CI."""

from collections import Counter, defaultdict
from collections.abc import Iterable

import numpy as np
import pandas as pd

from pepe_nb.analysis import agents, stats
from pepe_nb.analysis.diff import Pair, agent_of, pair_up, why_not
from pepe_nb.analysis.display import percent
from pepe_nb.analysis.summary import summary
from pepe_nb.analysis.table import (
    UNANSWERED,
    By,
    Row,
    detailed,
    names_in,
    own_checks,
    require_columns,
    rows_of,
)
from pepe_nb.errors import PepeError
from pepe_nb.text import plural, shorten


def gate(
    results: pd.DataFrame,
    *,
    baseline: pd.DataFrame | None = None,
    min_pass_rate: float | None = None,
    by: By = None,
) -> list[str]:
    """The reasons to fail a run; none if it passes.

    A run that is unfinished, or in which every case was skipped, passes no gate. With neither a baseline nor
    a threshold, whatever did not pass fails it, but for known failures and failures that passed when tried
    again.

    Args:
        results: The run's results.
        baseline: Earlier results. Regressions since then fail the run, and so do errors.
        min_pass_rate: The least that each agent must pass, on first tries. Errors count as not passed, and
            known failures are left out.
        by: Further columns, such as a topic, in each value of which an agent must reach that rate.
    """
    if min_pass_rate is not None and not 0 <= min_pass_rate <= 1:
        raise PepeError(f"The minimum pass rate should be from 0 to 1, such as 0.9, not {min_pass_rate:g}.")
    table = detailed(results)
    require_columns(table, names_in(by))
    if (table["status"] == "skipped").all():
        return ["every case was skipped, so nothing was tested" if len(table) else "there are no results"]
    reasons = []
    only_a_threshold = baseline is None and min_pass_rate is not None
    if stopped := rows_of(table[table["status"].isin(["cancelled"] if only_a_threshold else UNANSWERED)]):
        what = "did not finish" if only_a_threshold else "errored or did not finish"
        reasons.append(
            f"{plural(len(stopped), 'attempt')} {what}, such as: {shorten(why_not(stopped[0]), 200)}"
        )
    if baseline is not None:
        pairs = pair_up(detailed(baseline), table, names_in(by))
        reasons += baseline_faults(pairs)
        for pair in pairs:
            if pair.blocks:
                name = f"{_case(pair.latest)} on {agent_of(pair.latest)}"
                reasons.append(f"regressed: {name}: {shorten(pair.reason, 500)}")
        reasons += slides(pairs)
    table = table[~((table["status"] == "failed") & table["known_failure"])]
    if min_pass_rate is not None:
        names = list(dict.fromkeys([*agents.agent_columns(table), *names_in(by)]))
        for row in rows_of(summary(table, names).dropna(subset="pass_rate")):
            if round(row["pass_rate"], 12) < round(min_pass_rate, 12):
                rate, least = percent(row["pass_rate"], 2), percent(min_pass_rate, 2)
                group = agents.label(row[name] for name in names)
                reasons.append(f"{group} passed {rate}, below the minimum of {least}")
    elif baseline is None and (failed := int(((table["status"] == "failed") & ~table["flaky"]).sum())):
        reasons.append(f"{plural(failed, 'attempt')} failed")
    return reasons


def notices(table: pd.DataFrame, pairs: list[Pair]) -> list[str]:
    """What fails no gate, but must not go unseen behind a green one. The table is a `detailed` one."""
    known = table[table["known_failure"]]
    mended = known.groupby(["_case", "_agent"])["passed"].transform("all").astype(bool)
    present = {pair.before.shown["_case"] for pair in pairs if pair.before and pair.after}
    removed = [pair.latest for pair in pairs if not pair.after and pair.latest["_case"] not in present]
    unsure = [pair.latest for pair in pairs if pair.fails_since_edited]
    passes = table[table["passed"] & ~table["_no_checks"] & table["case_hash"].notna()]
    unchecked = passes[[not own_checks(checks) for checks in passes["checks"]]] if len(passes) else passes
    mixed = table[table.groupby(["_case", "_agent"])["case_hash"].transform("nunique") > 1]
    found = [
        _listed(removed, "in the baseline was|were removed or not in this run, so nothing tests it|them now"),
        _listed(unsure, "passed in the baseline, and fails|fail since being edited"),
        _listed(
            rows_of(known[mended]),
            "marked known_failure now passes,|pass, so remove the mark to guard it|them",
        ),
        _listed(rows_of(unchecked), "passed with no checks, as any reply would"),
        _listed(rows_of(mixed), "was|were edited between these runs, and both versions count as repeats"),
        _listed(rows_of(known[known["status"] == "failed"]), "marked known_failure still fails|fail"),
        _listed(rows_of(table[table["flaky"]]), "failed and then passed when tried again, so is|are flaky"),
        _listed(rows_of(table[table["status"] == "skipped"]), "was|were skipped"),
    ]
    ran = {agent_of(pair.before.shown) for pair in pairs if pair.before and pair.after}
    gone = Counter(agent_of(pair.latest) for pair in pairs if not pair.after)
    if ran and (absent := [name for name in gone if name not in ran]):
        found.append(f"The baseline also has {shorten(', '.join(absent), 200)}, which this run left out.")
    return [text for text in found if text]


def baseline_faults(pairs: list[Pair]) -> list[str]:
    """Agents of which the baseline says nothing, so that no regression of theirs could show."""
    run = [pair for pair in pairs if pair.after and not pair.after.skipped]
    known = {
        agent_of(pair.latest)
        for pair in run
        if pair.before and pair.before.answered and pair.before.shown["model"] == pair.latest["model"]
    }
    theirs = ", ".join(dict.fromkeys(agent_of(pair.before.shown) for pair in pairs if pair.before)) or "none"
    return [
        f"the baseline has no verdict on any of these cases for {agent} (its models: {theirs}); "
        "save a new baseline from a run of this suite and model"
        for agent in dict.fromkeys(agent_of(pair.latest) for pair in run)
        if agent not in known
    ]


def slides(pairs: list[Pair]) -> list[str]:
    """Agents whose flaky cases, each too noisy to call, got worse together."""
    gaps = defaultdict(list)
    for pair in pairs:
        before, after = pair.before, pair.after
        if pair.change != "flaky" or not before or not after or pair.unanswered:
            continue
        # `confirm=` finds flaky cases only among the losses, so those would always lean one way.
        if not ({before.rate, after.rate} <= {0, 1} or pair.edited or pair.latest["known_failure"]):
            gaps[agent_of(pair.latest)].append(after.rate - before.rate)
    return [
        f"regressed: {agent} passes less often on {sum(gap < 0 for gap in found)} of its "
        f"{len(found)} flaky cases, more than chance explains"
        for agent, found in gaps.items()
        if sum(found) < 0 and stats.sign_flip_test(np.array(found)) < stats.ALPHA / len(gaps)
    ]


def _case(row: Row) -> str:
    return f"{row['suite']} / {row['case']}"


def _listed(rows: Iterable[Row], says: str) -> str:
    """A sentence that counts these rows' cases and names the first few. `one|many` agrees with the count."""
    names = list({row["_case"]: shorten(_case(row), 80) for row in rows}.values())
    if not names:
        return ""
    words = " ".join(word.split("|")[-(len(names) > 1)] for word in says.split())
    more = f", and {len(names) - 5:,} more" if len(names) > 5 else ""
    return f"{plural(len(names), 'case')} {words}: {', '.join(names[:5])}{more}."
