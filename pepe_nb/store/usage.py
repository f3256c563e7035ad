"""Traffic in the aggregate: each tool's use, and groups of traces or conversations by their tools."""

from collections import Counter
from collections.abc import Iterable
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


def group_of(shapes: list[Shape]) -> Group:
    """The group of a trace, or of a conversation's turns, with no count."""
    calls = {call for shape in shapes for call in shape.calls}
    return Group(
        shapes[0].agent,
        frozenset(name for name, _ in calls),
        frozenset(name for name, status in calls if status == "ok"),
        all(shape.outcome == "ok" for shape in shapes),
    )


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
