"""What changed between two runs, case by case."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import pandas as pd

from pepe_nb.analysis.agents import AGENT, label
from pepe_nb.analysis.frames import RESULT_DEFAULTS, build_frame
from pepe_nb.analysis.table import (
    ANSWERED,
    UNANSWERED,
    By,
    Row,
    detailed,
    names_in,
    numbered,
    own_checks,
    require_columns,
    rows_of,
)
from pepe_nb.checks.ways import check_id, lacks_faults, new_failures

CHANGES = ("regressed", "diverged", "flaky", "fixed", "edited", "new", "removed", "skipped", "same")
_COLUMNS = {
    "suite": "str",
    "case": "str",
    "model": "str",
    "change": "str",
    "reason": "str",
    "errored": "bool",
    "pass_rate_before": "float64",
    "pass_rate_after": "float64",
    "tools_before": "object",
    "tools_after": "object",
    "case_id": "str",
    "variant": "str",
    "calls_before": "object",
    "calls_after": "object",
    "known_failure": "bool",
}
# Stricter than 0.05 because every case of a suite is tested.
_SHIFT_ALPHA = 0.01


def diff(before: pd.DataFrame, after: pd.DataFrame, by: By = None) -> pd.DataFrame:
    """One row per case, variant and model, regressions first.

    Variants and models pair by name, except that a run of one always pairs with a run of one, and every
    variant with an earlier run that had none. `change` is:

    - `regressed`: it, or one of its checks that is unchanged, always passed and now always fails; or with
      many repeats its pass rate fell beyond chance; or it was failing, and now fails in another way.
    - `fixed`: the whole case always failed and now always passes, or its pass rate rose beyond chance.
    - `diverged`: the later replay left its recording, and no attempt has a verdict.
    - `flaky`: no steady verdict. Its repeats disagree, it passed when `confirm=` tried it again, or errors
      left one side with no answer.
    - `edited`: its prompt, agent, history or checks changed, so the verdicts aren't comparable.
    - `new`, `removed`, `skipped`, `same`.

    Args:
        before: The earlier results.
        after: The later results.
        by: Further columns to keep apart, pair on and show, such as a temperature or a topic.

    Returns:
        `suite`, `case`, `model`, `change`, `reason` (the failing checks, with an action's differences),
        `errored` (an attempt on either side errored or was cancelled, which is never taken for a change of
        behaviour), `pass_rate_before`, `pass_rate_after`, `tools_before`, `tools_after`, `case_id`,
        `variant`, `calls_before` and `calls_after` (with arguments), `known_failure`, and the `by` columns.
    """
    old, new = detailed(before), detailed(after)
    more = [name for name in names_in(by) if name not in _COLUMNS]
    require_columns(new, more)
    rows = (
        {name: pair.latest.get(name) for name in more} | pair.to_row() for pair in pair_up(old, new, more)
    )
    return build_frame(rows, _COLUMNS | dict.fromkeys(more, "infer"))


class Tries:
    """One agent's attempts at a case, in one of the two tables."""

    def __init__(self, rows: list[Row]) -> None:
        self.rows = rows
        self.answered = [row for row in rows if row["status"] in ANSWERED]
        self.passes = sum(row["passed"] for row in rows)
        self.errors = sum(row["status"] in UNANSWERED for row in rows)
        self.failed = [row for row in self.answered if not row["passed"]]
        self.diverged = sum(row["status"] == "diverged" for row in rows)
        self.skipped = not self.answered and not self.errors
        # The attempt that says most: a failure, else a pass, else an error.
        self.shown = min(rows, key=lambda row: (row["status"] not in ANSWERED, row["passed"]))
        self.hash = self.shown["case_hash"]
        self.lists_checks = not self.shown.get("_no_checks")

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

    @property
    def passed_again(self) -> bool:
        """Whether a failure passed when `confirm=` tried it again."""
        return any(row["flaky"] for row in self.answered)

    @cached_property
    def checks(self) -> frozenset[str]:
        return frozenset(own_checks(self.shown["checks"]))

    @property
    def says_how(self) -> bool:
        """Whether it has failures, and the checks that show what they are."""
        return any(not check.get("passed") for row in self.failed for check in row["checks"])

    @cached_property
    def passes_by_check(self) -> Counter[str]:
        verdicts = (item for row in self.answered for item in own_checks(row["checks"]).items())
        return Counter(key for key, check in verdicts if check.get("passed"))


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
        return any(side and side.errors and not side.answered for side in (self.before, self.after))

    @cached_property
    def edited(self) -> bool:
        if not self.before or not self.after:
            return False
        if self.before.hash and self.after.hash:
            return bool(self.before.hash != self.after.hash)
        checks = self.before.checks, self.after.checks
        return _asks_otherwise(self.before, self.after) or (all(checks) and checks[0] != checks[1])

    @cached_property
    def change(self) -> str:
        before, after = self.before, self.after
        if not after or after.skipped:
            return "skipped" if after else "removed"
        if after.diverged and not after.answered:
            return "diverged"
        if not before or before.skipped:
            return "new"
        if self.unanswered:
            return "edited" if self.edited else "flaky"
        if self._broke(before, after):
            return "regressed"
        if after.passed_again:
            return "flaky"
        if self.edited:
            return "edited"
        if _fell(after, after.passes, before, before.passes):
            return "fixed"
        return "same" if {before.rate, after.rate} <= {0, 1} else "flaky"

    @property
    def blocks(self) -> bool:
        """Whether it has a failure that neither the baseline, a mark nor a later pass excuses."""
        if not self.after:
            return False
        if self.change == "regressed" and not self.latest["known_failure"]:
            return True
        return not all(map(self._excuses, self.after.failed))

    def _excuses(self, row: Row) -> bool:
        before, after = self.before, self.after
        if row["flaky"] or row["known_failure"]:
            return bool(row["flaky"]) or not self._fails_anew(row)
        if not before or not after or not before.failed or _asks_otherwise(before, after):
            return False
        if before.says_how and after.says_how:
            return not new_failures(row, before.failed)
        return not self.edited  # a table without the checks says only that it failed

    def _fails_anew(self, row: Row) -> bool:
        """Whether it failed before too, and a check that it had then now fails in another way."""
        if not self.before or not self.before.says_how:
            return False
        return any(check_id(each) in self.before.checks for each in new_failures(row, self.before.failed))

    def _broke(self, before: Tries, after: Tries) -> bool:
        if after.rate == 1 or (self.edited and _asks_otherwise(before, after)):
            return False
        # Without the checks of both sides, nothing shows that the edit is to blame.
        whole = not (self.edited and before.lists_checks and after.lists_checks and _gave_a_reply(after))
        if whole and _fell(before, before.passes, after, after.passes):
            return True
        if not after.passed_again and not before.passes and all(map(self._fails_anew, after.answered)):
            return True
        return any(
            _fell(before, before.passes_by_check[key], after, after.passes_by_check[key])
            for key in before.checks & after.checks
        )

    @property
    def reason(self) -> str:
        before, after = self.before, self.after
        if not after or after.skipped:
            return "skipped in the later run" if after else "not in the later run"
        parts = []
        if after.errors:
            share = f" in {after.errors} of {len(after.rows)} attempts" if len(after.rows) > 1 else ""
            what = "diverged" if after.diverged == after.errors else "error"
            parts.append(f"{what}{share}: {after.error}")
        if before and not before.answered:
            parts.append("skipped before" if before.skipped else f"no earlier verdict: {before.error}")
        elif before and after.answered and not self.edited and not {before.rate, after.rate} <= {0, 1}:
            was, now = (f"{side.passes} of {len(side.answered)}" for side in (before, after))
            parts.append(f"passed {was}, now {now}")
        if after.passed_again:
            parts.append("it passed when tried again")
        if before and self.edited:
            parts.append("the case was edited" + self._despite_the_edit(before, after))
        elif before and self.change == "regressed" and not before.passes:
            parts.append("it was failing, and now fails in another way")
            if any(not each.get("passed") and lacks_faults(each) for each in before.shown["checks"]):
                parts[-1] += (
                    ", or only in other words than an earlier release used (then save a new baseline)"
                )
        if after.failure:
            parts.append(f"still failing: {after.failure}" if self.change == "same" else after.failure)
        elif before and before.failure and not self.edited and after.answered:
            parts.append(f"was: {before.failure}")
        for key in ("case", *AGENT):
            if before and before.shown[key] != after.shown[key]:
                parts.append(f"the {key} was named {before.shown[key]}")
        return "; ".join(parts)

    def _despite_the_edit(self, before: Tries, after: Tries) -> str:
        if self.change != "regressed":
            return ""
        if before.lists_checks and after.lists_checks:
            return ", but it fails a check that was not"
        return ", and without the column checks nothing shows that the edit is why it fails"

    def to_row(self) -> Row:
        row = {key: self.latest[key] for key in ("suite", "case", *AGENT, "case_id", "known_failure")}
        row |= {"change": self.change, "reason": self.reason, "errored": False}
        for name, side in (("before", self.before), ("after", self.after)):
            for key in ("tools", "calls"):
                row[f"{key}_{name}"] = side.shown[key] if side else []
            if side and not side.skipped:
                row[f"pass_rate_{name}"] = side.passes / (len(side.answered) + side.errors)
                row["errored"] |= side.errors > side.diverged
        return row


class Baseline:
    """Earlier results, ready to say of each new result whether it looks like a regression."""

    def __init__(self, results: pd.DataFrame) -> None:
        table = detailed(results)
        self._named = [name for name in AGENT if table[name].nunique() > 1]
        self._known: defaultdict[Hashable, list[Tries]] = defaultdict(list)
        for side in _tries(table, []):
            for key in self._keys(side):
                self._known[key].append(side)

    def regressed(self, result: Mapping[str, Any]) -> bool:
        """Whether a failure is worth trying again: on its own, it would fail the gate."""
        if result["status"] != "failed":
            return False
        now = Tries([{**RESULT_DEFAULTS, **result, "passed": False, "flaky": False}])
        earlier = [old for key in self._keys(now) for old in self._known.get(key, ())]
        return any(Pair(old, now).blocks for old in earlier) if earlier else Pair(None, now).blocks

    def _keys(self, side: Tries) -> list[Hashable]:
        place = tuple(side.shown[name] for name in ("suite", *self._named))
        return [(place, "name", side.shown["case"]), (place, "content", side.hash or side.shown["prompt"])]


def pair_up(before: pd.DataFrame, after: pd.DataFrame, by: Sequence[str] = ()) -> list[Pair]:
    """Match the cases of two `detailed` tables, by the surest evidence first."""
    variants = after["variant"].unique()
    if len(variants) > 1 and set(before["variant"]) == {RESULT_DEFAULTS["variant"]}:
        before = pd.concat([before.assign(variant=name) for name in variants], ignore_index=True)
        before["_agent"] = numbered(before, AGENT)
    old, new = _tries(before, by), _tries(after, by)
    named = [name for name in AGENT if not before[name].nunique() == after[name].nunique() == 1]
    hashed = all(side.hash for side in (*old, *new))

    def content(side: Tries) -> Hashable:
        return side.hash if hashed else side.shown["prompt"] and (side.shown["prompt"], side.checks)

    evidence: list[Callable[[Tries], Hashable]] = [
        lambda side: (side.shown["case"], side.shown["case_id"], content(side), _values(side.shown, by)),
        lambda side: (side.shown["case"], content(side)),  # twins are numbered, so they can trade ids
        lambda side: (side.shown["case"], side.shown["case_id"], _values(side.shown, by)),
        lambda side: (side.shown["case"],),
        content,
        lambda side: side.shown["prompt"],  # renamed, with its checks edited too
    ]
    places = {side: _values(side.shown, ["suite", *named]) for side in (*old, *new)}
    partner: dict[Tries, Tries] = {}
    for key_of in evidence:
        taken = set(partner.values())
        waiting: defaultdict[Hashable, deque[Tries]] = defaultdict(deque)
        for side in old:
            if side not in taken and (key := key_of(side)):
                waiting[places[side], key].append(side)
        for side in new:
            if side not in partner and (queue := waiting.get((places[side], key_of(side)))):
                partner[side] = queue.popleft()

    taken = set(partner.values())
    pairs = [Pair(partner.get(side), side) for side in new]
    pairs += [Pair(side, None) for side in old if side not in taken]
    return sorted(pairs, key=lambda pair: CHANGES.index(pair.change))


def unit_of(row: Row) -> Hashable:
    """What one agent's repeats of a case share. Twins that differ only in their checks stay apart."""
    return row["_case"], row["_agent"], row["case_hash"]


def agent_of(row: Row) -> str:
    """A row's model, after its variant if it has one."""
    return label(row[name] for name in AGENT if name == "model" or row[name] != RESULT_DEFAULTS[name])


def why_not(row: Row) -> str:
    """Why an attempt did not pass, from whichever columns its table has."""
    if row["status"] in UNANSWERED and row["error"]:
        return str(row["error"])
    failures = row["failures"] or [check.get("reason") for check in row["checks"] if not check.get("passed")]
    return "; ".join(dict.fromkeys(str(text) for text in failures if text)) or str(row["status"])


def _tries(table: pd.DataFrame, by: Sequence[str]) -> list[Tries]:
    grouped = defaultdict(list)
    for row in rows_of(table):
        grouped[unit_of(row), _values(row, by)].append(row)
    return [Tries(rows) for rows in grouped.values()]


def _values(row: Row, names: Sequence[str]) -> Hashable:
    return tuple(str(row.get(name)) for name in names)


def _asks_otherwise(before: Tries, after: Tries) -> bool:
    """Whether the question itself changed, so that no check means what it did."""
    old, new = before.shown, after.shown
    keys = ("prompt", "case_id") if old["case"] == new["case"] else ("prompt",)
    return any(old[key] and new[key] and old[key] != new[key] for key in keys)


def _gave_a_reply(side: Tries) -> bool:
    return not any(
        check["assertion"] == "reply" and not check.get("passed") for check in side.shown["checks"]
    )


def _fell(before: Tries, was: int, after: Tries, now: int) -> bool:
    """Whether `was` passes before and `now` passes after are a real drop."""
    old, new = len(before.answered), len(after.answered)
    if was * new <= now * old:
        return False
    if (was, now) == (old, 0) and not after.passed_again:
        return True
    return _fisher((was, old - was), (now, new - now)) < _SHIFT_ALPHA


@cache
def _fisher(before: tuple[int, int], after: tuple[int, int]) -> float:
    from scipy.stats import fisher_exact

    return float(fisher_exact([before, after]).pvalue)
