"""Real traffic in groups, each with the cases that stand for it."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal

from pepe_nb.checks.grading import asserts_nothing
from pepe_nb.checks.kinds import ACTION
from pepe_nb.curation.demands import needed_calls
from pepe_nb.errors import PepeError, unknown, warn
from pepe_nb.home import Home
from pepe_nb.store.filters import Names, TraceFilter
from pepe_nb.store.traces import Grain
from pepe_nb.store.usage import Members
from pepe_nb.suites.case import Case, skip_reason
from pepe_nb.suites.promotion import Source
from pepe_nb.traces.conversation import Conversation
from pepe_nb.traces.step import Step

By = Literal["tools", "actions"]
Key = tuple[str | None, frozenset[str]]  # an agent, and its tools or actions

_BUDGETS = ("max_seconds", "max_cost")  # they say nothing about what the agent does


@dataclass
class Gap:
    """The real traffic of one agent with one set of tools or actions, and the cases that stand for it."""

    agent: str | None
    tools: list[str]
    members: Members
    share: float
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
        names = ("agent", "tools", "traces", "share", "errors", "example", "bad")
        return {name: getattr(self, name) for name in names} | {"cases": len(self.cases)}


class Coverage:
    """A home's traffic in groups.

    Attributes:
        cases: Those of the home's own suites, whether or not they cover anything.
    """

    def __init__(self, home: Home, agent: Names = None, by: By = "tools", per: Grain = "turn") -> None:
        if by not in ("tools", "actions"):
            hint = ' To group whole conversations, use per="conversation".'
            raise PepeError(f"Can't group by an {unknown('choice', str(by), ('tools', 'actions'))}{hint}")
        self._home, self._per, self._actions = home, grain(per), None
        where = TraceFilter(agent=agent, replays=False)
        if by == "actions":
            kinds, used = home.kinds(), home.traces.tools(where)
            self._actions = {tool.name for tool in used if kinds.of(tool.name, tool.declared).kind == ACTION}
        groups = home.traces.groups(lambda group: self._key(group.agent, group.tools, group.done), where, per)
        warn(home.traces.warnings())
        total = sum(members.count() for members in groups.values())
        self._gaps = {
            key: Gap(key[0], sorted(key[1]), members, members.count() / total)
            for key, members in groups.items()
        }
        self.cases = _own_cases(home)
        self._place([case for case in self.cases if _covers(case)])

    def gaps(self) -> list[Gap]:
        """The busiest first."""
        return sorted(self._gaps.values(), key=lambda gap: (-gap.share, gap.agent or "", gap.tools))

    def closed_by(self, source: Source) -> list[Gap]:
        """The groups that a case promoted from this stands for: a conversation's, or each of its turns'."""
        if not isinstance(source, Conversation):
            parts = [(source.agent, source.calls)]
        elif self._per == "turn":
            parts = [(turn.agent, turn.calls) for turn in source.turns]
        else:
            parts = [(source.turns[0].agent, source.calls)]
        return self._holding(parts)

    def _key(self, agent: str | None, asked: Iterable[str], done: Iterable[str]) -> Key:
        return agent, frozenset(asked if self._actions is None else self._actions.intersection(done))

    def _holding(self, parts: list[tuple[str | None, list[Step]]]) -> list[Gap]:
        keys = {
            self._key(
                agent,
                (call.name or "" for call in calls),
                (call.name or "" for call in calls if call.status == "ok"),
            )
            for agent, calls in parts
        }
        return [self._gaps[key] for key in keys if key in self._gaps]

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
        for case in cases:
            if origin := origins.get(case.from_trace or ""):
                gaps = self.closed_by(origin)
            else:
                gaps = self._holding([(names[case.agent], needed_calls(case.expect))])
            for gap in gaps:
                gap.cases.append(case)


def coverage(home: Home, agent: Names = None, by: By = "tools", per: Grain = "turn") -> list[Gap]:
    return Coverage(home, agent, by, per).gaps()


def grain(per: Grain) -> Grain:
    if per not in ("turn", "conversation"):
        raise PepeError(f'per is "turn" or "conversation", not {per!r:.40}.')
    return per


def how_many(n: int, name: str = "n") -> int:
    if isinstance(n, bool) or not hasattr(n, "__index__") or n < 0:
        raise PepeError(f"{name} must be a whole number, 0 or more, not {n!r}.")
    return int(n)


def _covers(case: Case) -> bool:
    checks = {key: value for key, value in case.expect.items() if key not in _BUDGETS}
    return not asserts_nothing(checks) and not skip_reason(case)


def _own_cases(home: Home) -> list[Case]:
    cases = []
    for suite in home.suites.own():
        try:
            cases += home.suites.load(suite)
        except PepeError as error:
            warn([f"Suite {suite!r} was not counted. {error}"])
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
