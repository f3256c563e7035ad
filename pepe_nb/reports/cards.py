"""The cases that a report shows one by one, and the order and groups that they come in."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from functools import cached_property

import pandas as pd

from pepe_nb.analysis.compare import Match
from pepe_nb.analysis.diff import Pair, unit_of, why_not
from pepe_nb.analysis.table import UNANSWERED, Row, rows_of
from pepe_nb.checks.actions import wanted_actions
from pepe_nb.promotion.entry import NAME_LENGTH
from pepe_nb.reports.decision import change_label
from pepe_nb.text import shorten

# What differs between two failures of one kind: a call's arguments, quoted phrases and numbers.
_PARTICULARS = (
    (r": \S+ (?:was|had) .*, expected .*", ": an argument is not as expected"),
    (r" with \{.*", ""),
    (r'"(?:[^"\\]|\\.)*"', '"…"'),
    (r"\b\d+(\.\d+)?\b", "N"),
)
_CUT_NAME = NAME_LENGTH - 1  # the last of those that promotion keeps may be a space


@dataclass
class Failure:
    """Attempts of one agent that went wrong in the very same way. `row` is the first."""

    row: Row
    reason: str
    change: str | None
    repeats: list[int] = field(default_factory=list)

    @property
    def when(self) -> str:
        tries, count = self.row["_tries"], len(self.repeats)
        if count == tries:
            return "" if tries == 1 else "every repeat"
        if count > 5:
            return f"{count} of {tries} repeats"
        return f"repeat{'s' if count > 1 else ''} {', '.join(map(str, self.repeats))} of {tries}"

    @property
    def lines(self) -> list[str]:
        """The reason, with each failed check and each difference between actions on a line of its own."""
        texts = (self.row["status"] == "failed" and self.row["failures"]) or [self.reason]
        return list(dict.fromkeys(line for text in texts for line in str(text).splitlines() if line.strip()))


@dataclass
class Card:
    """A case, with what each agent made of it."""

    rows: list[Row] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)
    earlier: Row | None = None  # a pass in the baseline run
    why: str = ""  # in a line

    @property
    def row(self) -> Row:
        return self.rows[0]

    @property
    def title(self) -> str:
        return uncut(str(self.row["case"]), str(self.row["prompt"] or ""))

    @property
    def good(self) -> Row | None:
        """An attempt that passed, to set beside the failures."""
        return next((row for row in self.rows if row["passed"] and (row["reply"] or row["tools"])), None)

    @property
    def expected_actions(self) -> list[Row] | None:
        checks = (check for row in self.rows for check in row["checks"] if check["assertion"] == "actions")
        try:
            return next(([each._asdict() for each in wanted_actions(c["expected"])] for c in checks), None)
        except (KeyError, TypeError, ValueError):  # results that were not made here
            return None

    @cached_property
    def marks(self) -> dict[str, tuple[str, str]]:
        """Each agent's result, as a word and a mark."""
        statuses = defaultdict(list)
        for row in self.rows:
            statuses[row["_who"]].append(row["status"])
        return {who: _mark(found) for who, found in statuses.items()}

    def lead_with(self, failure: Failure) -> "Card":
        self.failures.sort(key=lambda other: other is not failure)
        self.why = "; ".join(failure.lines)
        return self


@dataclass
class Group:
    title: str
    cards: list[Card]
    tone: str = ""


def uncut(name: str, prompt: str) -> str:
    """A case is named after its prompt's start, cut in mid-word, and a page has room for more."""
    is_cut = len(name) >= _CUT_NAME and " ".join(prompt[:1000].split()).startswith(" ".join(name.split()))
    return prompt if is_cut else name


def cards_of(table: pd.DataFrame, pairs: list[Pair]) -> dict[int, Card]:
    """A card for each `_case` that did not always pass, or that was fixed since the baseline."""
    paired = {unit_of(pair.latest): pair for pair in pairs if pair.after}
    fixed = [pair.latest["_case"] for pair in pairs if pair.change == "fixed"]
    wrong = table.loc[~table["status"].isin(["passed", "skipped"]), "_case"]
    table = table[table["_case"].isin({*wrong, *fixed})]
    units = table.groupby(["_case", "_who"])["passed"]
    # `repeat` starts again in each run of a concat, so the tries are numbered here.
    table = table.assign(repeat=units.cumcount() + 1, _tries=units.transform("size"))
    cards: defaultdict[int, Card] = defaultdict(Card)
    alike: dict[Hashable, Failure] = {}
    for row in rows_of(table.sort_values("_case", kind="stable")):
        card, pair = cards[row["_case"]], paired.get(unit_of(row))
        card.rows.append(row)
        if row["status"] in ("passed", "skipped"):
            continue
        reason = why_not(row)
        key = (unit_of(row), row["_who"], reason, row["reply"], str(row["calls"] or row["tools"]))
        if key not in alike:
            change = change_label(pair) if pair else None
            alike[key] = Failure(row, reason, change if change not in ("same", row["status"]) else None)
            card.failures.append(alike[key])
        alike[key].repeats.append(row["repeat"])
        if pair and pair.before and not card.earlier:
            card.earlier = next((old for old in pair.before.rows if old["passed"] and old["reply"]), None)
    return dict(cards)


def switch(match: Match) -> tuple[list[int], list[int]]:
    """The cases that switching to the rival would break, and those it would fix, the surest first."""
    gaps = match.pass_gaps()
    broken, fixed = (part[part < 0].sort_values(kind="stable").index.tolist() for part in (gaps, -gaps))
    return broken, fixed


def by_reason(cards: Iterable[Card]) -> list[Group]:
    """The cards, grouped by their commonest kind of failure; the largest group first."""
    kinds: defaultdict[tuple[str, str], list[Card]] = defaultdict(list)
    for card in cards:
        own = [_kind(failure) for failure in card.failures]
        # A wrong answer says more about a case than an outage does.
        kind = max(own, key=lambda kind: (kind[0] not in UNANSWERED, own.count(kind)))
        kinds[kind].append(card.lead_with(card.failures[own.index(kind)]))
    # Where each failure has words of its own, as a judge's do, the check is all that they share.
    lone = Counter(check for (check, _), found in kinds.items() if len(found) == 1)
    groups: defaultdict[str, list[Card]] = defaultdict(list)
    for (check, pattern), found in kinds.items():
        firsts = {_first_line(card.failures[0]) for card in found}
        title = shorten(firsts.pop() if len(firsts) == 1 else pattern, 140)
        if len(found) == 1 and lone[check] > 2:
            title = "various reasons"
        groups[title if title == check or not check else f"{check}: {title}"] += found
    return sorted((Group(*item) for item in groups.items()), key=lambda group: -len(group.cards))


def _kind(failure: Failure) -> tuple[str, str]:
    """The check that failed first, and its reason without the particulars."""
    row, text = failure.row, _first_line(failure)
    if row["status"] == "failed" and row["known_failure"]:
        return "known failure", "expected, until it is fixed"
    for pattern, general in _PARTICULARS:
        text = re.sub(pattern, general, text)
    failed = (str(check["assertion"]) for check in row["checks"] if not check.get("passed"))
    return row["status"] if row["status"] in UNANSWERED else next(failed, ""), text


def _first_line(failure: Failure) -> str:
    return shorten(next(iter(failure.lines), ""), 300)


def _mark(statuses: list[str]) -> tuple[str, str]:
    passes = statuses.count("passed")
    if 0 < passes < len(statuses):
        return "mixed", f"{passes}/{len(statuses)} ✓"
    if passes or "failed" in statuses:
        return ("passed", "✓") if passes else ("failed", "✗")
    status = next(status for status in ("diverged", "error", "cancelled", "skipped") if status in statuses)
    return status, status
