"""Each case across the stored runs."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

import pandas as pd

from pepe_nb.analysis.diff import Tries, why_not
from pepe_nb.analysis.frames import RESULT_DEFAULTS, build_frame
from pepe_nb.analysis.table import Row

HISTORY = {
    "suite": "str",
    "case": "str",
    "run_id": "str",
    "at": "time",
    "variant": "str",
    "model": "str",
    "pass_rate": "float64",
    "changed": "str",
    "failing_since": "time",
    "flakiness": "float64",
    "attempts": "int64",
    "reason": "str",
}


@dataclass
class _Entry:
    """A case in one run, on one agent."""

    tries: Tries
    changed: list[str]
    failing_since: float | None
    flips: int  # how often the verdict has turned so far, between two tries with nothing changed
    chances: int  # how often it could have


def history(runs: Iterable[tuple[float, list[Row]]]) -> pd.DataFrame:
    """`ws.history`, from each run's time and results, oldest first."""
    rows = []
    latest: dict[tuple[str, str], list[_Entry]] = {}  # by suite and case, in the last run that had it
    for at, results in runs:
        for (suite, name), agents in _by_case(results).items():
            entries = [_entry(tries, latest.get((suite, name), []), at) for tries in agents]
            latest[suite, name] = entries
            rows += [_row(entry) | {"case": name, "at": at} for entry in entries]
    rows.sort(key=lambda row: (row["suite"], row["case"]))
    return build_frame(rows, HISTORY)


def _by_case(results: list[Row]) -> dict[tuple[str, str], list[Tries]]:
    """The attempts that were made, for each agent. A second case of one name is numbered."""
    ids: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    grouped: defaultdict[tuple[str, str], dict[tuple[str, str], list[Row]]] = defaultdict(dict)
    for result in results:
        row = RESULT_DEFAULTS | result | {"passed": result["status"] == "passed"}
        twins = ids[row["suite"], row["case"]]
        if row["case_id"] not in twins:
            twins.append(row["case_id"])
        if row["status"] not in ("cancelled", "skipped"):
            place = twins.index(row["case_id"])
            name = f"{row['case']} ({place + 1})" if place else row["case"]
            grouped[row["suite"], name].setdefault((row["variant"], row["model"]), []).append(row)
    return {case: [Tries(rows) for rows in agents.values()] for case, agents in grouped.items()}


def _entry(tries: Tries, earlier: list[_Entry], at: float) -> _Entry:
    now = tries.shown

    def likeness(entry: _Entry) -> tuple[bool, bool]:
        return entry.tries.shown["variant"] == now["variant"], entry.tries.shown["model"] == now["model"]

    before = max(earlier, key=likeness, default=None)
    changed = _changes(before.tries.shown, now) if before else []
    verdicts = _verdicts(tries)
    if before and not changed:
        verdicts = _verdicts(before.tries)[-1:] + verdicts
    turns = [one != other for one, other in pairwise(verdicts)]
    since = before.failing_since if before else None
    if tries.answered:  # an error says nothing about when the case began to fail
        since = (since or at) if tries.failed else None
    flips, chances = (before.flips, before.chances) if before else (0, 0)
    return _Entry(tries, changed, since, flips + sum(turns), chances + len(turns))


def _verdicts(tries: Tries) -> list[bool]:
    statuses = [status for row in tries.rows for status in (row["status"], *row.get("retries", ()))]
    return [status == "passed" for status in statuses if status in ("passed", "failed")]


def _changes(before: Row, now: Row) -> list[str]:
    changed = []
    if (before["case_id"], before["case_hash"]) != (now["case_id"], now["case_hash"]):
        changed.append("case")
    # Runs in the first store format did not keep the prompt.
    if "system_prompt" in before and before["system_prompt"] != now.get("system_prompt"):
        changed.append("prompt")
    if before["model"] != now["model"]:
        changed.append("model")
    if before["agent_hash"] != now["agent_hash"] and not {"prompt", "model"} & set(changed):
        changed.append("agent")
    return changed


def _row(entry: _Entry) -> Row:
    tries = entry.tries
    wrong = next((row for row in (*tries.failed, *tries.rows) if not row["passed"]), None)
    return {key: tries.shown[key] for key in ("suite", "run_id", "variant", "model")} | {
        "pass_rate": tries.passes / len(tries.rows),
        "changed": ", ".join(entry.changed),
        "failing_since": entry.failing_since,
        "flakiness": entry.flips / entry.chances if entry.chances else None,
        "attempts": len(tries.rows),
        "reason": why_not(wrong) if wrong else None,
    }
