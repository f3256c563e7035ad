"""Real traffic in groups, each with the cases that stand for it."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

from pepe_nb.checks.grading import asserts_nothing
from pepe_nb.curation.demands import needed_calls
from pepe_nb.curation.topics import Origin, origin_of, topics_of
from pepe_nb.errors import PepeError, unknown
from pepe_nb.home import Home
from pepe_nb.notes import Note, warn
from pepe_nb.promotion.source import Source
from pepe_nb.store.filters import TRAFFIC, TraceFilter
from pepe_nb.store.groups import Members
from pepe_nb.store.traces import Grain
from pepe_nb.suites.case import Case, skip_reason
from pepe_nb.tools.kinds import ACTION
from pepe_nb.traces.conversation import Conversation
from pepe_nb.traces.step import Step

By = Literal["tools", "actions", "topic"]
Key = tuple[str | None, frozenset[str]]  # an agent, and its tools or actions

_BUDGETS = ("max_seconds", "max_cost")  # they say nothing about what the agent does


@dataclass
class Gap:
    """One agent's real traffic with one set of tools or actions, or on one topic; and its cases."""

    agent: str | None
    tools: list[str]
    members: Members
    share: float
    topic: int | None = None
    cases: list[Case] = field(default_factory=list)

    @property
    def traces(self) -> int:
        return self.members.count()

    @property
    def errors(self) -> int:
        return self.members.count(lambda outcome, label: outcome == "error")

    @property
    def bad(self) -> int:
        return self.members.count(lambda outcome, label: label == "bad")

    @property
    def example(self) -> str | None:
        return next((row["prompt"] for row in self.members.rows() if row["prompt"]), None)

    def ids(self) -> list[str]:
        """All of them, newest first."""
        return self.members.ids()

    def row(self) -> dict[str, Any]:
        names = ("agent", "tools", "traces", "share", "errors", "example", "bad", "topic")
        return {name: getattr(self, name) for name in names} | {"cases": len(self.cases)}


class Coverage:
    """A home's traffic in groups.

    Attributes:
        cases: Those of the home's own suites, whether or not they cover anything.
    """

    def __init__(
        self,
        home: Home,
        where: TraceFilter = TRAFFIC,
        by: By = "tools",
        per: Grain = "turn",
        *,
        with_topics: bool = False,
    ) -> None:
        if by not in get_args(By):
            hint = ' To group whole conversations, use per="conversation".'
            raise PepeError(f"Can't group by an {unknown('choice', str(by), get_args(By))}{hint}")
        self._home, self._per, self._by_topic = home, per, with_topics or by == "topic"
        self._counted = set[str]() if by == "topic" else None  # the tools whose successful calls divide it
        if by == "actions":
            kinds, used = home.kinds(), home.traces.tools(where)
            self._counted = {tool.name for tool in used if kinds.of(tool.name, tool.declared).kind == ACTION}
        groups = home.traces.groups(
            lambda group: (self._key(group.agent, group.tools, group.done), group.topic),
            where,
            per,
            topics=self._by_topic,
        )
        total = sum(members.count() for members in groups.values())
        self._gaps = {
            (key, topic): Gap(key[0], sorted(key[1]), members, members.count() / total, topic)
            for (key, topic), members in groups.items()
        }
        self.cases = _own_cases(home)
        self._place([case for case in self.cases if _covers(case)])

    def gaps(self) -> list[Gap]:
        """The busiest first."""
        return sorted(
            self._gaps.values(), key=lambda gap: (-gap.share, gap.agent or "", gap.tools, gap.topic or 0)
        )

    def closed_by(self, source: Source) -> list[Gap]:
        """The groups that a case promoted from this stands for: a conversation's, or each of its turns'."""
        return self._holding(self._parts(source), self._topics([Origin(source.id, [])])[0])

    def _parts(self, source: Source) -> list[tuple[str | None, list[Step]]]:
        if not isinstance(source, Conversation):
            return [(source.agent, source.calls)]
        if self._per == "turn":
            return [(turn.agent, turn.calls) for turn in source.turns]
        return [(source.turns[0].agent, source.calls)]

    def _topics(self, origins: list[Origin]) -> Sequence[int | None]:
        return topics_of(self._home, origins) if self._by_topic else [None] * len(origins)

    def _key(self, agent: str | None, asked: Iterable[str], done: Iterable[str]) -> Key:
        return agent, frozenset(asked if self._counted is None else self._counted.intersection(done))

    def _holding(self, parts: list[tuple[str | None, list[Step]]], topic: int | None) -> list[Gap]:
        keys = {
            self._key(
                agent,
                (call.name or "" for call in calls),
                (call.name or "" for call in calls if call.status == "ok"),
            )
            for agent, calls in parts
        }
        return [self._gaps[key, topic] for key in keys if (key, topic) in self._gaps]

    def _place(self, cases: list[Case]) -> None:
        # A promoted case asserts no denied or nested call, so its trace says better where it belongs.
        store = self._home.traces
        ids = list(store.known(case.from_trace for case in cases if case.from_trace))
        origins = dict(zip(ids, store.find_all(ids), strict=True))
        if self._per == "conversation":  # a turn stands for its conversation only if it is all of it
            rows = store.conversation_rows(TraceFilter(ids=ids))
            longer = {row["id"] for row in rows if row["turns"] > 1}
            parts = {key for key, each in origins.items() if getattr(each, "conversation", None) in longer}
            cases = [case for case in cases if case.from_trace not in parts]
        written = {case.agent for case in cases if case.from_trace not in origins}
        seen = store.choices()["agent"] if written else []
        names = {name: _traffic_name(self._home, name, seen) for name in written}
        for case, topic in zip(cases, self._topics(list(map(origin_of, cases))), strict=True):
            if origin := origins.get(case.from_trace or ""):
                gaps = self._holding(self._parts(origin), topic)
            else:
                gaps = self._holding([(names[case.agent], needed_calls(case.expect))], topic)
            for gap in gaps:
                gap.cases.append(case)


def coverage(home: Home, where: TraceFilter = TRAFFIC, by: By = "tools", per: Grain = "turn") -> list[Gap]:
    return Coverage(home, where, by, per).gaps()


def covering_cases(home: Home) -> list[Case]:
    """The cases of the home's own suites that are run, and assert something."""
    return list(filter(_covers, _own_cases(home)))


def _covers(case: Case) -> bool:
    checks = {key: value for key, value in case.expect.items() if key not in _BUDGETS}
    return not asserts_nothing(checks) and not skip_reason(case)


def _own_cases(home: Home) -> list[Case]:
    cases = []
    for suite in home.suites.own():
        try:
            cases += home.suites.load(suite)
        except PepeError as error:
            warn([Note("suite_not_counted", repr(suite), why=str(error))])
    return cases


def _traffic_name(home: Home, name: str | None, seen: list[str]) -> str | None:
    """What traces call the agent that a case names in short, or leaves to the default."""
    if name in seen:
        return name
    handle = name
    with suppress(PepeError):
        handle = home.config().agent(name).name
    if handle is None or handle in seen:
        return handle
    alike = [known for known in seen if f"/{known}".endswith(f"/{handle}") or handle.endswith(f"/{known}")]
    return alike[0] if len(alike) == 1 else name
