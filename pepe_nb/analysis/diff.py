"""What changed between two runs, case by case."""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cache, cached_property

import pandas as pd

from pepe_nb.analysis.frames import build_frame
from pepe_nb.analysis.table import UNANSWERED, Row, detailed, rows_of
from pepe_nb.jsonio import digest

CHANGES = ("regressed", "flaky", "fixed", "edited", "new", "removed", "same")
_COLUMNS = {
    "suite": "str", "case": "str", "model": "str", "change": "str", "reason": "str", "errored": "bool",
    "pass_rate_before": "float64", "pass_rate_after": "float64", "tools_before": "object",
    "tools_after": "object", "case_id": "str",
}  # fmt: skip
# Stricter than 0.05 because every case of a suite is tested.
_SHIFT_ALPHA = 0.01


def diff(before: pd.DataFrame, after: pd.DataFrame) -> pd.DataFrame:
    """One row per case and model, regressions first.

    Models pair by name, except that two runs of one model each always pair. `change` is one of:

    - `regressed`, `fixed`: it always passed and now always fails, or the reverse, or with many repeats its
      pass rate moved beyond chance.
    - `flaky`: no steady verdict. Its repeats disagree, or errors left one side with no answer.
    - `edited`: its prompt, agent, history or checks changed, so the verdicts aren't comparable.
    - `new`, `removed`, `same`.

    Returns:
        `suite`, `case`, `model`, `change`, `reason` (with the failing check), `errored` (an attempt on either
        side errored or was cancelled, which is never taken for a change of behaviour), `pass_rate_before`,
        `pass_rate_after`, `tools_before`, `tools_after` and `case_id`.
    """
    return build_frame((pair.to_row() for pair in pair_up(detailed(before), detailed(after))), _COLUMNS)


class Tries:
    """A case's attempts on one model, in one of the two tables."""

    def __init__(self, rows: list[Row]) -> None:
        self.rows = rows
        self.answered = [row for row in rows if row["status"] not in UNANSWERED]
        self.passes = sum(row["passed"] for row in rows)
        self.errors = len(rows) - len(self.answered)
        # The attempt that says most: a failure, else a pass, else an error.
        self.shown = min(rows, key=lambda row: (row["status"] in UNANSWERED, row["passed"]))
        self.hash = self.shown["case_hash"]

    @property
    def rate(self) -> float:
        """The share of passes among the attempts that were answered."""
        return float(self.passes / len(self.answered))

    @property
    def failure(self) -> str:
        return "" if self.shown["status"] != "failed" else why_not(self.shown)

    @property
    def error(self) -> str:
        return next(why_not(row) for row in self.rows if row["status"] in UNANSWERED)

    @cached_property
    def checks(self) -> str:
        # The check named "reply" is added for an empty reply; it is not the case's own.
        own = [check for check in self.shown["checks"] if check["assertion"] != "reply"]
        return digest(sorted(digest(check["assertion"], check.get("expected")) for check in own))


@dataclass
class Pair:
    """A case before and after. One side is None if it is new or removed."""

    before: Tries | None
    after: Tries | None

    @property
    def latest(self) -> Row:
        side = self.after or self.before
        assert side
        return side.shown

    @property
    def unanswered(self) -> bool:
        """Whether errors left a side with no verdict."""
        return any(side and not side.answered for side in (self.before, self.after))

    @cached_property
    def change(self) -> str:
        before, after = self.before, self.after
        if not before or not after:
            return "new" if after else "removed"
        if _edited(before, after):
            return "edited"
        if self.unanswered:
            return "flaky"
        steady = {before.rate, after.rate} <= {0, 1}
        if before.rate != after.rate and (steady or _beyond_chance(before, after)):
            return "regressed" if after.rate < before.rate else "fixed"
        return "same" if steady else "flaky"

    @property
    def reason(self) -> str:
        before, after = self.before, self.after
        if not after:
            return "not in the later run"
        parts = []
        if after.errors:
            share = f" in {after.errors} of {len(after.rows)} attempts" if len(after.rows) > 1 else ""
            parts.append(f"error{share}: {after.error}")
        if before and not before.answered:
            parts.append(f"no earlier verdict, only an error: {before.error}")
        if self.change == "edited":
            parts.append("the case was edited")
        elif before and not self.unanswered and not {before.rate, after.rate} <= {0, 1}:
            was, now = (f"{side.passes} of {len(side.answered)}" for side in (before, after))
            parts.append(f"passed {was}, now {now}")
        if after.failure:
            parts.append(f"still failing: {after.failure}" if self.change == "same" else after.failure)
        elif before and before.failure and self.change != "edited" and after.answered:
            parts.append(f"was: {before.failure}")
        for key in ("case", "model"):
            if before and before.shown[key] != after.shown[key]:
                parts.append(f"the {key} was named {before.shown[key]}")
        return "; ".join(parts)

    def to_row(self) -> Row:
        row = {key: self.latest[key] for key in ("suite", "case", "model", "case_id")}
        row |= {"change": self.change, "reason": self.reason, "errored": False}
        for name, side in (("before", self.before), ("after", self.after)):
            row[f"tools_{name}"] = side.shown["tools"] if side else []
            if side:
                row[f"pass_rate_{name}"] = side.passes / len(side.rows)
                row["errored"] |= bool(side.errors)
        return row


def pair_up(before: pd.DataFrame, after: pd.DataFrame) -> list[Pair]:
    """Match the cases of two `detailed` tables, by the surest evidence first."""
    old, new = _tries(before), _tries(after)
    one_each = before["model"].nunique() == after["model"].nunique() == 1
    hashed = all(side.hash for side in (*old, *new))

    def content(side: Tries) -> Hashable:
        return side.hash if hashed else side.shown["prompt"] and (side.shown["prompt"], side.checks)

    evidence: list[Callable[[Tries], Hashable]] = [
        lambda side: (side.shown["case"], side.shown["case_id"], content(side)),
        lambda side: (side.shown["case"], content(side)),  # twins are numbered, so they can trade ids
        lambda side: (side.shown["case"], side.shown["case_id"]),
        lambda side: (side.shown["case"],),
        content,
    ]
    partner: dict[Tries, Tries] = {}
    for key_of in evidence:
        taken = set(partner.values())
        waiting: defaultdict[Hashable, deque[Tries]] = defaultdict(deque)
        for side in old:
            if side not in taken and (key := key_of(side)):
                waiting[side.shown["suite"], one_each or side.shown["model"], key].append(side)
        for side in new:
            if side not in partner and (
                queue := waiting.get((side.shown["suite"], one_each or side.shown["model"], key_of(side)))
            ):
                partner[side] = queue.popleft()

    taken = set(partner.values())
    pairs = [Pair(partner.get(side), side) for side in new]
    pairs += [Pair(side, None) for side in old if side not in taken]
    return sorted(pairs, key=lambda pair: CHANGES.index(pair.change))


def unit_of(row: Row) -> Hashable:
    """What a case's repeats on one model share. Twins that differ only in their checks stay apart."""
    return row["_case"], row["model"], row["case_hash"]


def why_not(row: Row) -> str:
    """Why an attempt did not pass, from whichever columns its table has."""
    if row["status"] in UNANSWERED and row["error"]:
        return str(row["error"])
    failures = row["failures"] or [check.get("reason") for check in row["checks"] if not check.get("passed")]
    return "; ".join(dict.fromkeys(str(text) for text in failures if text)) or str(row["status"])


def _tries(table: pd.DataFrame) -> list[Tries]:
    grouped = defaultdict(list)
    for row in rows_of(table):
        grouped[unit_of(row)].append(row)
    return [Tries(rows) for rows in grouped.values()]


def _edited(before: Tries, after: Tries) -> bool:
    if before.hash and after.hash:
        return bool(before.hash != after.hash)
    old, new = before.shown, after.shown
    keys = ("prompt", "case_id") if old["case"] == new["case"] else ("prompt",)
    if any(old[key] and new[key] and old[key] != new[key] for key in keys):
        return True
    return bool(old["checks"] and new["checks"] and before.checks != after.checks)


def _beyond_chance(before: Tries, after: Tries) -> bool:
    counts = [(side.passes, len(side.answered) - side.passes) for side in (before, after)]
    return _fisher(*counts) < _SHIFT_ALPHA


@cache
def _fisher(before: tuple[int, int], after: tuple[int, int]) -> float:
    from scipy.stats import fisher_exact

    return float(fisher_exact([before, after]).pvalue)
