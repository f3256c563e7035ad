"""Whether a run may pass in CI."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np
import pandas as pd

from pepe_nb.analysis import agents, stats
from pepe_nb.analysis.diff import Pair, agent_of, pair_up, why_not
from pepe_nb.analysis.display import percent
from pepe_nb.analysis.summary import summary
from pepe_nb.analysis.table import By, Row, detailed, names_in, own_checks, require_columns, rows_of
from pepe_nb.checks.noise import beyond_noise
from pepe_nb.notes import Note
from pepe_nb.text import plural, shorten

_NO_VERDICT = {"error": "errored", "cancelled": "did not finish", "diverged": "diverged"}


def gate(
    results: pd.DataFrame,
    *,
    baseline: pd.DataFrame | None = None,
    min_pass_rate: float | None = None,
    by: By = None,
) -> list[str]:
    """The reasons to fail a run; none if it passes.

    Whatever did not pass fails it, but for known failures and for as many flaky cases as noise explains.

    Args:
        results: The run's results.
        baseline: Earlier results. They excuse a case that fails in the same way there.
        min_pass_rate: The least that each agent must pass, on first tries. Given alone, it excuses failures
            and errors, which count as not passed. Known failures are left out.
        by: Further columns, such as a topic, in each value of which an agent must reach that rate.
    """
    table = detailed(results)
    require_columns(table, names_in(by))
    run = table[table["status"] != "skipped"]
    if run.empty:
        return ["every case was skipped, so nothing was tested" if len(table) else "there are no results"]
    failed = run["status"] == "failed"
    only_a_threshold = baseline is None and min_pass_rate is not None
    reasons = _without_verdict(run[run["status"] != "error"] if only_a_threshold else run)
    if baseline is not None:
        pairs = pair_up(detailed(baseline), table, names_in(by))
        reasons += baseline_faults(pairs)
        reasons += [_blocked(pair) for pair in pairs if pair.blocks]
        reasons += slides(pairs) or too_flaky(table, pairs)
    elif not only_a_threshold:
        if count := int((failed & ~run["known_failure"] & ~run["flaky"]).sum()):
            reasons.append(f"{plural(count, 'attempt')} failed")
        reasons += too_flaky(table, None)
    if min_pass_rate is not None:
        reasons += _below(min_pass_rate, run[~(failed & run["known_failure"])], by)
    if not reasons and not (run["passed"] | run["flaky"]).any() and not (failed & run["known_failure"]).all():
        reasons.append("no case passed, and not every case is marked as a known failure")
    return reasons


def baseline_faults(pairs: list[Pair]) -> list[str]:
    """Agents of which the baseline says nothing, which most likely means that it is the wrong file."""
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


def too_flaky(table: pd.DataFrame, pairs: list[Pair] | None) -> list[str]:
    """Agents with more failures that passed when tried again than noise explains."""
    if not table["flaky"].any():
        return []
    by_agent = defaultdict(list)
    for row in rows_of(table[table["passed"] | table["flaky"]]):
        by_agent[agent_of(row)].append(row)
    reasons = []
    for agent, rows in by_agent.items():
        both = [
            (pair.before, pair.after)
            for pair in pairs or ()
            if pair.before and pair.before.answered and pair.after and pair.after.answered
            if agent_of(pair.latest) == agent and not pair.edited
        ]
        earlier = [row["passed"] for before, _ in both for row in before.answered]
        if beyond_noise(rows, earlier) and not _was_as_noisy(
            [after.rate - before.rate for before, after in both]
        ):
            reasons.append(
                f"{agent} passed {sum(row['flaky'] for row in rows):,} of {plural(len(rows), 'attempt')} "
                "only when tried again, which is more than noise explains"
            )
    return reasons


def notices(table: pd.DataFrame, pairs: list[Pair]) -> list[Note]:
    """What fails no gate, but must not go unseen behind a green one. The table is a `detailed` one."""
    known = table[table["known_failure"]]
    mended = known.groupby(["_case", "_agent"])["passed"].transform("all").astype(bool)
    present = {pair.before.shown["_case"] for pair in pairs if pair.before and pair.after}
    removed = [pair.latest for pair in pairs if not pair.after and pair.latest["_case"] not in present]
    passes = table[table["passed"] & ~table["_no_checks"] & table["case_hash"].notna()]
    unchecked = [row for row in rows_of(passes[["suite", "case", "checks"]]) if not own_checks(row["checks"])]
    mixed = table[table.groupby(["_case", "_agent"])["case_hash"].transform("nunique") > 1]
    notes = [
        *_about("cases_removed", removed),
        *_about("known_failure_passes", rows_of(known[mended])),
        *_about("passed_without_checks", unchecked),
        *_about("edited_between_runs", rows_of(mixed)),
        *_about("known_failure_fails", rows_of(known[known["status"] == "failed"])),
        *_about("passed_when_tried_again", rows_of(table[table["flaky"]])),
        *_about("cases_skipped", rows_of(table[table["status"] == "skipped"])),
    ]
    if ran := {agent_of(pair.before.shown) for pair in pairs if pair.before and pair.after}:
        gone = dict.fromkeys(agent_of(pair.latest) for pair in pairs if not pair.after)
        notes += [Note("agent_left_out", shorten(name, 80)) for name in gone if name not in ran]
    return notes


def _without_verdict(run: pd.DataFrame) -> list[str]:
    reasons = []
    for status, what in _NO_VERDICT.items():
        if rows := rows_of(run[run["status"] == status]):
            example = shorten(why_not(rows[0]), 500)
            reasons.append(f"{plural(len(rows), 'attempt')} {what}, such as: {example}")
    return reasons


def _blocked(pair: Pair) -> str:
    what = "regressed" if pair.change == "regressed" else "fails, unlike in the baseline"
    return f"{what}: {_case(pair.latest)} on {agent_of(pair.latest)}: {shorten(pair.reason, 500)}"


def _below(least: float, run: pd.DataFrame, by: By) -> list[str]:
    names = list(dict.fromkeys([*agents.agent_columns(run), *names_in(by)]))
    return [
        f"{agents.label(row[name] for name in names)} passed {percent(row['pass_rate'], 2)}, "
        f"below the minimum of {percent(least, 2)}"
        for row in rows_of(summary(run, names))
        if round(row["pass_rate"], 12) < round(least, 12)
    ]


def _was_as_noisy(gaps: list[float]) -> bool:
    """Whether cases also went from failing to passing, and the losses outnumber those only by chance."""
    if not any(gap > 0 for gap in gaps):
        return False
    return sum(gaps) >= 0 or stats.sign_flip_test(np.array(gaps)) / 2 >= stats.ALPHA


def _case(row: Row) -> str:
    return f"{row['suite']} / {row['case']}"


def _about(code: str, rows: Iterable[Row]) -> list[Note]:
    return [Note(code, name) for name in dict.fromkeys(shorten(_case(row), 80) for row in rows)]
