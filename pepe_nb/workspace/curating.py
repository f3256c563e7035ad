"""Choosing what to read and what to keep."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal

from pepe_nb.errors import PepeError
from pepe_nb.notes import one_warning, warn
from pepe_nb.store.filters import Names, Topics, TraceFilter, When
from pepe_nb.store.indexes import FlagRules
from pepe_nb.store.traces import Grain
from pepe_nb.workspace.exploring import CONVERSATIONS, FLAG_COLUMNS, TRACES
from pepe_nb.workspace.part import Part

if TYPE_CHECKING:
    from pandas import DataFrame

COVERAGE = {
    "agent": "str",
    "tools": "object",
    "traces": "int64",
    "share": "float64",
    "cases": "int64",
    "errors": "int64",
    "example": "str",
    "bad": "int64",
}
SUGGESTIONS = TRACES | {"why": "str", "contains": "object", "needs_expect": "bool"}
FINDINGS = {"suite": "str", "case": "str", "case_id": "str", "finding": "str", "detail": "str"}
PATTERNS = {
    "pattern": "str",
    "bad_share": "float64",
    "good_share": "float64",
    "p_value": "float64",
    "examples": "object",
    "kind": "str",
    "bad": "int64",
    "good": "int64",
}


class Curating(Part):
    @one_warning
    def sample(
        self,
        n: int = 20,
        *,
        agent: Names = None,
        source: Names = None,
        outcome: Names = None,
        tool: Names = None,
        project: Names = None,
        search: str | None = None,
        find: str | None = None,
        since: When = None,
        until: When = None,
        conversation: Names = None,
        label: Names = None,
        flag: Names = None,
        topic: Topics = None,
        meta: Mapping[str, Any] | None = None,
        seed: int = 0,
        per: Literal["turn", "conversation"] = "conversation",
    ) -> "DataFrame":
        """What to read next: unlabelled conversations, spread over their tools, flags and stored topics.

        Rare kinds are favoured, so the share of bad ones in it is not the share in your traffic. The
        filters are those of `traces`.

        Args:
            n: How many, at most.
            seed: The same seed picks the same ones, while the traces and labels stay the same.
            per: With `turn`, it picks single traces.
        """
        from pepe_nb.curation.sample import sample

        rows = sample(
            self._home, how_many(n), how_many(seed, "seed"), _grain(per), TraceFilter.among(locals())
        )
        return self._curated(rows, (TRACES if per == "turn" else CONVERSATIONS) | FLAG_COLUMNS)

    @one_warning
    def patterns(
        self,
        *,
        agent: Names = None,
        source: Names = None,
        outcome: Names = None,
        tool: Names = None,
        project: Names = None,
        search: str | None = None,
        find: str | None = None,
        since: When = None,
        until: When = None,
        conversation: Names = None,
        label: Names = None,
        flag: Names = None,
        topic: Topics = None,
        meta: Mapping[str, Any] | None = None,
        ignore: Names = None,
        examples: int = 3,
    ) -> "DataFrame":
        """What the conversations labelled bad have in common: a row for each trait, the most telling first.

        It tries tools, tool errors, flags, tags, length, model, agent and `meta` values. `p_value` is
        corrected for the number tried; one of 0.05 or more could be chance. The filters are those
        of `traces`.

        Args:
            ignore: Keys of `meta` to leave out, such as one that you made the labels from; `*` matches
                anything. Those that a source's verdict was read from are always left out.
            examples: How many conversation ids each row lists, the bad ones first.
        """
        from pepe_nb.curation.patterns import patterns

        where = TraceFilter.among(locals())
        most, found = how_many(examples, "examples"), patterns(self._home, where, ignore)
        return self._curated(
            (each._asdict() | {"examples": each.examples[:most]} for each in found), PATTERNS
        )

    @one_warning
    def coverage(
        self,
        agent: Names = None,
        *,
        source: Names = None,
        outcome: Names = None,
        tool: Names = None,
        project: Names = None,
        search: str | None = None,
        find: str | None = None,
        since: When = None,
        until: When = None,
        conversation: Names = None,
        label: Names = None,
        flag: Names = None,
        topic: Topics = None,
        meta: Mapping[str, Any] | None = None,
        by: Literal["tools", "actions", "topic"] = "tools",
        per: Literal["turn", "conversation"] = "turn",
    ) -> "DataFrame":
        """Real traffic in groups, the busiest first, with each one's share and number of cases.

        The filters, which are those of `traces`, choose the traffic.

        Args:
            by: Group an agent's traffic by all the tools that it called, by its successful actions, or by
                topic, which adds the columns `topic` and `topic_name`.
            per: Count single turns, or whole conversations.
        """
        from pepe_nb.curation.coverage import coverage
        from pepe_nb.curation.topics import names

        gaps = coverage(self._home, TraceFilter.among(locals()), by, _grain(per))
        if by != "topic":
            return self._curated((gap.row() for gap in gaps), COVERAGE)
        named = names(self._home)
        rows = (gap.row() | {"topic_name": named.get(gap.topic or 0)} for gap in gaps)
        return self._curated(rows, COVERAGE | {"topic": "Int64", "topic_name": "str"})

    @one_warning
    def suggest(
        self,
        n: int = 10,
        agent: Names = None,
        *,
        source: Names = None,
        outcome: Names = None,
        tool: Names = None,
        project: Names = None,
        search: str | None = None,
        find: str | None = None,
        since: When = None,
        until: When = None,
        conversation: Names = None,
        label: Names = None,
        flag: Names = None,
        topic: Topics = None,
        meta: Mapping[str, Any] | None = None,
        by: Literal["tools", "actions", "topic"] = "tools",
        per: Literal["turn", "conversation"] = "turn",
    ) -> "DataFrame":
        """What to promote to close the largest gaps in coverage, with candidate `contains` phrases.

        A later turn is suggested as its whole conversation. A row with `needs_expect` is a failure.
        Once topics are stored, it spreads over them too. The filters are those of `traces`.

        Args:
            n: How many, at most.
            by: Like `per`, as for `coverage`.
        """
        from pepe_nb.curation.suggestions import suggest

        rows = suggest(self._home, how_many(n), TraceFilter.among(locals()), by, _grain(per))
        return self._curated(rows, SUGGESTIONS)

    @one_warning
    def audit(self, suite: str) -> "DataFrame":
        """Find the cases that stay green on a wrong reply or action, and duplicates and contradictions.

        It calls no model.
        """
        from pepe_nb.curation.audit import audit

        return self._curated((finding._asdict() for finding in audit(self._home, suite)), FINDINGS)

    def _use_flags(self) -> None:
        home = self._home

        def rules() -> FlagRules:
            from pepe_nb.curation.flags import flag_rules

            return flag_rules(home.kinds())

        home.traces.flag_with(rules)

    def _curated(self, rows: Iterable[Mapping[str, Any]], columns: dict[str, str]) -> "DataFrame":
        from pepe_nb.analysis.frames import build_frame

        warn(self._home.traces.notes())
        return build_frame(rows, columns)


def how_many(n: int, name: str = "n") -> int:
    if isinstance(n, bool) or not hasattr(n, "__index__") or n < 0:
        raise PepeError(f"{name} must be a whole number, 0 or more, not {n!r}.")
    return int(n)


def _grain(per: Grain) -> Grain:
    if per not in ("turn", "conversation"):
        raise PepeError(f'per is "turn" or "conversation", not {per!r:.40}.')
    return per
