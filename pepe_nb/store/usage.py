"""Traffic in the aggregate: each tool's use, and groups of traces or conversations by their tools."""

from collections import Counter
from collections.abc import Iterable
from functools import reduce
from operator import or_
from typing import NamedTuple

from pepe_nb.store.tables import Shape


class ToolUse(NamedTuple):
    name: str
    calls: int
    errors: int  # calls that failed, or never ran
    declared: str | None


class Group(NamedTuple):
    agent: str | None
    tools: frozenset[str]
    done: frozenset[str]  # those with a successful call
    ok: bool
    count: int = 0  # type: ignore[assignment]


class Grouper:
    """Finds the group of a list of shapes. Each fact is a bit, since a million lists may be asked about."""

    def __init__(self, shapes: dict[str, Shape]) -> None:
        self._bits: dict[tuple[str, str], int] = {}
        self._masks = {n: self._mask(shape) for n, shape in shapes.items()}
        self._agents = {n: shape.agent for n, shape in shapes.items()}
        self._groups: dict[tuple[str | None, int], Group] = {}

    def __call__(self, shapes: str) -> Group:
        """The group, with no count, for the numbers of some shapes joined by commas."""
        numbers = shapes.split(",")
        key = agent, mask = self._agents[numbers[0]], reduce(or_, map(self._masks.__getitem__, numbers))
        if key not in self._groups:
            facts = [fact for fact, bit in self._bits.items() if mask & bit]
            tools, done = (
                frozenset(name for kind, name in facts if kind == each) for each in ("asked", "done")
            )
            self._groups[key] = Group(agent, tools, done, ("failed", "") not in facts)
        return self._groups[key]

    def _mask(self, shape: Shape) -> int:
        facts = {("asked", name) for name, _ in shape.calls}
        facts |= {("done", name) for name, status in shape.calls if status == "ok"}
        facts |= {("failed", "")} if shape.outcome != "ok" else set()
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
