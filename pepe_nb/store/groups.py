"""Traffic in the aggregate: each tool's use, and groups of traces or conversations by their tools."""

import heapq
from array import array
from bisect import bisect
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce
from itertools import accumulate
from operator import itemgetter, or_
from random import Random
from typing import Any, NamedTuple

from pepe_nb.store.tables import Order, Shape, Table, Tables, fetched


class ToolUse(NamedTuple):
    name: str
    calls: int
    errors: int  # calls that failed, or never ran
    declared: str | None


class Group(NamedTuple):
    agent: str | None
    tools: frozenset[str]
    done: frozenset[str]  # those with a successful call
    outcome: str  # `ok` if every turn's is, `error` if any is, or else `other`
    topic: int | None = None  # if it was asked for


Select = Callable[[str, str | None], bool]  # given a group's outcome, and a label


class Members:
    """Some traces or conversations. They are kept as numbers, and read only as far as they are asked for."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._parts: dict[tuple[Tables, str, str | None], tuple[Order, array[int]]] = {}

    def add(
        self, tables: Tables, order: Order, outcome: str, label: str | None, places: Sequence[int]
    ) -> None:
        self._parts.setdefault((tables, outcome, label), (order, array("q")))[1].extend(places)

    def count(self, select: Select = lambda outcome, label: True) -> int:
        return sum(
            len(places) for (_, outcome, label), (_, places) in self._parts.items() if select(outcome, label)
        )

    def rows(self, select: Select = lambda outcome, label: True) -> Iterator[dict[str, Any]]:
        """As a listing has them, newest first."""
        return fetched(self._newest(select), self._table, Tables.rows)

    def ids(self) -> list[str]:
        return list(fetched(self._newest(lambda outcome, label: True), self._table, Tables.ids))

    def shuffled(self, chance: Random, most: int) -> Iterator[str]:
        """The ids of some of them, drawn evenly."""
        parts = [(tables, *held) for (tables, *_), held in self._parts.items()]
        ends = list(accumulate(len(places) for *_, places in parts))

        def member(index: int) -> tuple[Tables, int]:
            tables, order, places = parts[part := bisect(ends, index)]
            return tables, order.numbers[places[index - ends[part]]]

        drawn = chance.sample(range(ends[-1]), min(most, ends[-1]))
        return fetched(map(member, drawn), self._table, Tables.ids)

    def _newest(self, select: Select) -> Iterator[tuple[Tables, int]]:
        def stream(
            tables: Tables, order: Order, places: Sequence[int]
        ) -> Iterator[tuple[float, int, Tables, int]]:
            return ((-order.times[place], place, tables, order.numbers[place]) for place in sorted(places))

        streams = [
            stream(tables, *held)
            for (tables, outcome, label), held in self._parts.items()
            if select(outcome, label)
        ]
        return ((tables, n) for *_, tables, n in heapq.merge(*streams, key=itemgetter(0, 1)))


class Grouper:
    """Finds the group of a list of shapes. Each fact is a bit, since a million lists may be asked about."""

    def __init__(self, shapes: dict[str, Shape]) -> None:
        self._bits: dict[tuple[str, str], int] = {}
        self._masks = {n: self._mask(shape) for n, shape in shapes.items()}
        self._agents = {n: shape.agent for n, shape in shapes.items()}
        self._groups: dict[tuple[str | None, int], Group] = {}

    def __call__(self, shapes: str) -> Group:
        """The group for the numbers of some shapes joined by commas."""
        numbers = shapes.split(",")
        key = agent, mask = self._agents[numbers[0]], reduce(or_, map(self._masks.__getitem__, numbers))
        if key not in self._groups:
            facts = [fact for fact, bit in self._bits.items() if mask & bit]
            tools, done = (
                frozenset(name for kind, name in facts if kind == each) for each in ("asked", "done")
            )
            self._groups[key] = Group(
                agent,
                tools,
                done,
                next((each for each in ("error", "other") if ("outcome", each) in facts), "ok"),
            )
        return self._groups[key]

    def _mask(self, shape: Shape) -> int:
        facts = {("asked", name) for name, _ in shape.calls}
        facts |= {("done", name) for name, status in shape.calls if status == "ok"}
        if shape.outcome != "ok":
            facts.add(("outcome", "error" if shape.outcome == "error" else "other"))
        return sum(self._bits.setdefault(fact, 1 << len(self._bits)) for fact in facts)


def tool_uses(shapes: Iterable[tuple[Shape, int]]) -> list[ToolUse]:
    """Most called first. Where traces declare a tool differently, it is an action."""
    calls: Counter[str] = Counter()
    errors: Counter[str] = Counter()
    declared: dict[str, str] = {}
    for shape, count in shapes:
        calls.update(dict.fromkeys([*shape.offered, *shape.kinds], 0))
        for name, status in shape.calls:
            calls[name] += count
            errors[name] += count * (status != "ok")
        declared |= {name: kind for name, kind in shape.kinds.items() if declared.get(name) != "action"}
    names = sorted(filter(None, calls), key=lambda name: (-calls[name], name))
    return [ToolUse(name, calls[name], errors[name], declared.get(name)) for name in names]
