"""Choosing what to read and what to keep."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal

from pepe_nb.front.exploring import CONVERSATIONS, FLAG_COLUMNS, TRACES
from pepe_nb.front.filters import filtered
from pepe_nb.front.part import Part
from pepe_nb.store.filters import Names, TraceFilter
from pepe_nb.store.indexes import FlagRules

if TYPE_CHECKING:
    from pandas import DataFrame

COVERAGE = {
    "agent": "str", "tools": "object", "traces": "int64", "share": "float64", "cases": "int64",
    "errors": "int64", "example": "str", "bad": "int64",
}  # fmt: skip
SUGGESTIONS = TRACES | {"why": "str", "contains": "object", "needs_expect": "bool"}
FINDINGS = {"suite": "str", "case": "str", "case_id": "str", "finding": "str", "detail": "str"}
PATTERNS = {
    "pattern": "str", "bad_share": "float64", "good_share": "float64", "p_value": "float64",
    "examples": "object", "kind": "str", "bad": "int64", "good": "int64",
}  # fmt: skip


class Curating(Part):
    @filtered
    def sample(
        self,
        n: int = 20,
        *,
        where: TraceFilter,
        seed: int = 0,
        per: Literal["turn", "conversation"] = "conversation",
    ) -> "DataFrame":
        """What to read next: unlabelled conversations, spread over the tools that they use and their flags.

        Rare kinds are favoured, so the share of bad ones in it is not the share in your traffic.

        Args:
            n: How many, at most.
            seed: The same seed picks the same ones, while the traces and labels stay the same.
            per: With `turn`, it picks single traces.
        """
        from pepe_nb.curation.sample import sample

        rows = sample(self._home, n, seed, per, real(where))
        return _frame(rows, (TRACES if per == "turn" else CONVERSATIONS) | FLAG_COLUMNS)

    @filtered
    def patterns(self, *, where: TraceFilter, ignore: Names = None, examples: int = 3) -> "DataFrame":
        """What the conversations labelled bad have in common: a row for each trait, the most telling first.

        It tries tools, tool errors, flags, tags, length, model, agent and `meta` values. `p_value` is
        corrected for the number tried; one of 0.05 or more could be chance.

        Args:
            ignore: Keys of `meta` to leave out, such as one that you made the labels from; `*` matches
                anything. Those that a source's verdict was read from are always left out.
            examples: How many conversation ids each row lists, the bad ones first.
        """
        from pepe_nb.curation.coverage import how_many
        from pepe_nb.curation.patterns import patterns

        most, found = how_many(examples, "examples"), patterns(self._home, real(where), ignore)
        return _frame((each.row(most) for each in found), PATTERNS)

    def coverage(
        self,
        agent: Names = None,
        *,
        by: Literal["tools", "actions"] = "tools",
        per: Literal["turn", "conversation"] = "turn",
    ) -> "DataFrame":
        """Real traffic in groups, the busiest first, with each one's share and number of cases.

        Args:
            agent: Only these agents' traffic.
            by: Group an agent's traffic by all the tools that it called, or by its successful actions.
            per: Count single turns, or whole conversations.
        """
        from pepe_nb.curation.coverage import coverage

        return _frame((gap.row() for gap in coverage(self._home, agent, by, per)), COVERAGE)

    def suggest(
        self,
        n: int = 10,
        agent: Names = None,
        *,
        by: Literal["tools", "actions"] = "tools",
        per: Literal["turn", "conversation"] = "turn",
    ) -> "DataFrame":
        """What to promote to close the largest gaps in coverage, with candidate `contains` phrases.

        A later turn is suggested as its whole conversation. A row with `needs_expect` is a failure.

        Args:
            n: How many, at most.
            agent: Like `by` and `per`, as for `coverage`.
        """
        from pepe_nb.curation.suggestions import suggest

        return _frame(suggest(self._home, n, agent, by, per), SUGGESTIONS)

    def audit(self, suite: str) -> "DataFrame":
        """Cases that stay green on a wrong reply or action, duplicates and contradictions. No model call."""
        from pepe_nb.curation.audit import audit

        return _frame((finding._asdict() for finding in audit(self._home, suite)), FINDINGS)

    def _use_flags(self) -> None:
        home = self._home

        def rules() -> FlagRules:
            from pepe_nb.curation.flags import flag_rules

            return flag_rules(home.kinds())

        home.traces.flag_with(rules)


def real(where: TraceFilter) -> TraceFilter:
    """Without replays, unless a source is named."""
    return replace(where, replays=where.source is not None)


def _frame(rows: Iterable[Mapping[str, Any]], columns: dict[str, str]) -> "DataFrame":
    from pepe_nb.analysis.frames import build_frame

    return build_frame(rows, columns)
