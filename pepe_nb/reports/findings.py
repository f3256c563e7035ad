"""Everything that a report says, before it is laid out as HTML or Markdown."""

from collections.abc import Iterator

import pandas as pd

from pepe_nb.analysis import agents
from pepe_nb.analysis.compare import Contest, Match
from pepe_nb.analysis.diff import Pair, agent_of, pair_up
from pepe_nb.analysis.gates import notices
from pepe_nb.analysis.metrics import Metric
from pepe_nb.analysis.summary import summary
from pepe_nb.analysis.table import By, Row, detailed, names_in, rows_of, without_keys
from pepe_nb.errors import PepeError
from pepe_nb.notes import lines
from pepe_nb.reports import decision
from pepe_nb.reports.cards import Card, Group, by_reason, cards_of, switch
from pepe_nb.reports.prompts import prompt_diffs
from pepe_nb.reports.scoreboard import rate_grid
from pepe_nb.text import plural, shorten

_TOTALS = ("tokens_in", "tokens_out", "cost")


class Findings:
    def __init__(
        self, results: pd.DataFrame, baseline: object, by: By, metric: Metric, margin: float | None
    ) -> None:
        table = without_keys(detailed(results))
        if table.empty:
            raise PepeError("There are no results to report. Check the filter that made this table.")
        earlier = without_keys(detailed(baseline)) if isinstance(baseline, pd.DataFrame) else None
        topics = agents.about_cases(table, by)
        sides = [name for name in names_in(by) if name not in topics]
        contest = Contest(table, baseline if earlier is None else None, sides, metric, margin)
        if len(contest.columns) > len(contest.sides) and contest.matches:
            # A gain within one model says nothing of the other models, so set all against one baseline.
            first = contest.table.loc[contest.table["_side"] == contest.baseline, "_who"].iloc[0]
            contest = Contest(table, first, contest.columns, metric, margin)
        self.table = table = contest.table
        self.metric, self.margin, self.columns = metric, margin, contest.columns
        self.noun = agents.noun(contest.columns)
        self.agents = [
            _with_usage(row, table[table["_who"] == row["_who"]])
            for row in rows_of(summary(table, "_who", metric.name))
        ]
        self.names = [row["_who"] for row in self.agents]
        statuses = set(table["status"])
        self.counted = [status for status in ("diverged", "cancelled", "skipped") if status in statuses]
        best = decision.candidate(contest)
        ranked = sorted(contest.matches, key=lambda match: -(match.row["delta"] or 0) * metric.sign)
        self.comparison = [match.row | {"name": match.name} for match in ranked] if best else []
        pairs = [] if earlier is None else pair_up(earlier, table)
        cards = cards_of(table, pairs)

        self.first: list[Group] = []  # the cases that the decision turns on
        self.other_rivals: list[Group] = []
        if earlier is not None:
            self.decision = decision.about_changes(table, pairs)
            self.first = _changed(pairs, cards)
        elif best:
            broken, fixed = switch(best)
            self.decision = decision.about_rivals(contest, best, len(broken), len(fixed))
            self.first = [_switching(best, "break", broken, cards), _switching(best, "fix", fixed, cards)]
            self.other_rivals = [
                Group(match.name, [cards[case] for case in lost])
                for match in contest.matches
                if match is not best and (lost := switch(match)[0])
            ]
        else:
            self.decision = decision.about_cases(table)
        self.decision = decision.unfinished(table) or self.decision
        self.first = [group for group in self.first if group.cards]
        shown = {card.row["_case"] for group in self.first for card in group.cards}
        self.rest = by_reason(card for case, card in cards.items() if card.failures and case not in shown)

        self.notices = lines(notices(table, pairs))
        self.facts = {f"{self.noun.capitalize()}s": ", ".join(self.names)} | _facts(table)
        if earlier is not None:
            self.facts["Baseline"] = _runs(earlier)
        if "cached" not in results:
            self.facts["Responses"] = "Caching not recorded"
        self.topic = ", ".join(topics) or "suite"
        self.suites = rate_grid(table, topics or "suite", "_who")
        self.changes = [
            pair.to_row() | {"change": decision.change_label(pair), "who": agent_of(pair.latest)}
            for pair in pairs
            if pair.change not in ("same", "fixed") and not pair.blocks
        ]
        self.prompts = prompt_diffs(_prompts(contest.matches, pairs))


def _switching(match: Match, effect: str, cases: list[int], cards: dict[int, Card]) -> Group:
    loser = match.name if effect == "break" else match.against
    for case in cases:
        failures = (failure for failure in cards[case].failures if failure.row["_who"] == loser)
        cards[case].lead_with(max(failures, key=lambda failure: failure.row["status"] == "failed"))
        if effect == "fix":
            cards[case].why = f"was: {cards[case].why}"
    title = f"Switching to {shorten(match.name, 100)} would {effect} {plural(len(cases), 'case')}"
    return Group(title, [cards[case] for case in cases], "worse" if effect == "break" else "better")


def _changed(pairs: list[Pair], cards: dict[int, Card]) -> list[Group]:
    """The cases that fail the gate, then those that were fixed."""
    titles = {"regressed": "regressed since", "failing": "failing, unlike in", "fixed": "fixed since"}
    found: dict[str, list[Card]] = {name: [] for name in titles}
    seen = set()
    for pair in sorted(pairs, key=lambda pair: not pair.blocks):
        if (change := decision.change_label(pair)) in found and (case := pair.latest["_case"]) not in seen:
            seen.add(case)
            cards[case].failures.sort(key=lambda failure: failure.change != change)
            cards[case].why = pair.reason
            found[change].append(cards[case])
    return [
        Group(f"{plural(len(found[name]), 'case')} {title} the baseline", found[name], name)
        for name, title in titles.items()
    ]


def _prompts(matches: list[Match], pairs: list[Pair]) -> Iterator[tuple[str, str, str | None, str | None]]:
    for pair in pairs:
        if pair.before and pair.after:
            old, new = pair.before.shown, pair.after.shown
            yield "the baseline", new["run_name"] or "this run", old["system_prompt"], new["system_prompt"]
    for match in matches:
        theirs, ours = (
            {row["_case"]: row["system_prompt"] for row in rows_of(side[["_case", "system_prompt"]])}
            for side in (match.base, match.rival)
        )
        yield from ((match.against, match.name, theirs.get(case), prompt) for case, prompt in ours.items())


def _facts(table: pd.DataFrame) -> dict[str, str]:
    tries = table.groupby(["_case", "_who"]).size()
    fewest, most, cached = tries.min(), tries.max(), int(table["cached"].sum())
    if cached:
        share = "All" if cached == len(table) else f"{cached:,} of"
        responses = f"{share} {plural(len(table), 'attempt')} cached; their time and cost are the original's"
    else:
        responses = "None cached"
    cases = f"{table['_case'].nunique():,} in {plural(table['suite'].nunique(), 'suite')}"
    for status, word in (("skipped", "skipped"), ("cancelled", "unfinished")):
        if count := table.loc[table["status"] == status, "_case"].nunique():
            cases += f", {count:,} of them {word}"
    return {
        "Date": _runs(table),
        "Cases": cases,
        "Repeats": f"{fewest}" if fewest == most else f"{fewest} to {most}",
        "Responses": responses,
    }


def _runs(table: pd.DataFrame) -> str:
    times = table["at"].dropna()
    ends = dict.fromkeys(f"{at:%Y-%m-%d %H:%M}" for at in (times.min(), times.max()) if len(times))
    when = f"{' to '.join(ends)} UTC" if ends else "Not recorded"
    ids, names = (table[column].dropna().unique() for column in ("run_id", "run_name"))
    named = f": {shorten(', '.join(names), 200)}" if len(names) else ""
    if len(ids) == 1:
        return f"{when} (run {ids[0]}{named})"
    return f"{when} ({len(ids):,} runs{named})" if len(ids) else when


def _with_usage(row: Row, attempts: pd.DataFrame) -> Row:
    """A summary row whose totals add up what is known; `partial` names those that lack a part."""
    known = {name: attempts[name].sum() for name in _TOTALS if attempts[name].notna().any()}
    if "cost" in known and (passes := attempts["passed"].sum()):
        known["cost_per_pass"] = known["cost"] / passes
    partial = [name for name in known if row[name] is None]
    return row | known | {"partial": partial, "estimated": attempts["cost_estimated"].any()}
