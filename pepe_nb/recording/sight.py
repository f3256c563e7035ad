"""Whether a turn of the user's own code shows every call that was made."""

import sys
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any

from pepe_nb.recording.returned import is_plumbing
from pepe_nb.recording.turn import Turn


@dataclass(frozen=True)
class Toolbox:
    """An agent's tools.

    Attributes:
        marked: The functions under `@pn.tool`, by name. Each of their calls is seen.
        unmarked: The names of the others.
        stated: The user listed them, so there are no more.
        bare: The unmarked ones whose function is at hand, so that a mark on a namesake can't be theirs.
    """

    marked: dict[str, Callable[..., Any]] = field(default_factory=dict)
    unmarked: frozenset[str] = frozenset()
    schemas: dict[str, dict[str, Any]] = field(default_factory=dict)
    kinds: dict[str, str] = field(default_factory=dict)
    stated: bool = False
    bare: frozenset[str] = frozenset()


def ran_unmarked(turn: Turn) -> set[str]:
    """The tools that the agent says it ran, though no call passed through `@pn.tool`."""
    calls = (call for call in turn.untraced if call.ran and not is_plumbing(call.name, call.text))
    return {call.name or "" for call in calls}


def judge_sight(turn: Turn, toolbox: Toolbox | None, marked: Collection[str] = ()) -> None:
    """Set `tools_visible` from the evidence of unseen calls, and `tools_proven` where none is possible.

    Args:
        marked: Other names to take as being under `@pn.tool`, though that proves nothing.
    """
    tools = toolbox or Toolbox()
    marked = {*tools.marked, *marked} - tools.bare
    for call in turn.untraced:
        # The framework answered with an error, and the function that we watch was never reached.
        if call.name in marked and call.name not in turn.strays and call.status == "error":
            call.status = "invalid"
    calls = [step for step in turn.steps if step.kind == "tool" and not is_plumbing(step.name, step.text)]
    strays = turn.strays - {call.name for call in turn.untraced} if turn.told_all else turn.strays
    if tools.stated and turn.crowded:
        strays = {name for name in strays if name in marked}
    unseen = (
        turn.unplaced - marked
        or (strays and not (turn.told_all and turn.crowded))
        or (tools.unmarked - marked and not turn.told_all)
    )
    blind = turn.is_replay and not (tools.stated or marked or calls or turn.told)
    turn.tools_visible = turn.tools_visible and not (unseen or blind)
    unlisted = any(call.ran and not call.nested and call.name not in tools.marked for call in calls)
    surprise = unlisted or strays or ran_unmarked(turn)
    turn.tools_proven = turn.tools_proven and tools.stated and not (tools.unmarked or surprise)
    turn.tool_schemas = tools.schemas | turn.tool_schemas
    turn.tool_kinds = tools.kinds | turn.tool_kinds


def is_installed(kind: type) -> bool:
    """Whether a class comes from an installed package, and not from the user's script or Python itself."""
    path = getattr(sys.modules.get(kind.__module__), "__file__", None) or ""
    return "site-packages" in path or "dist-packages" in path
