"""The tools of the user's own agent, and whether a turn shows every call of them."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pepe_nb.errors import PepeError
from pepe_nb.recording.recorder import MARKED
from pepe_nb.recording.returned import is_plumbing
from pepe_nb.recording.turn import Turn
from pepe_nb.tools.tool import TOOL_KIND, TOOL_NAME, described, unbound
from pepe_nb.traces.step import Step

LISTED = "__pepe_tools__"  # the attribute in which `ws.record` leaves a function its tools
# Where LangChain, pydantic-ai and the Agents SDK keep a tool's function.
_HOLDERS = ("func", "coroutine", "function", "__wrapped__")


class OwnTool(NamedTuple):
    name: str
    function: Callable[..., Any] | None = None
    schema: Mapping[str, Any] = {}

    @property
    def marked(self) -> bool:
        """Whether its calls pass through `@pn.tool`. With no function at hand, the name has to do."""
        if self.function is None:
            return any(name in MARKED for name in _names(self.name))
        return _mark(self.function, TOOL_NAME) in _names(self.name)

    @property
    def kind(self) -> str | None:
        namesakes = [self.function] if self.function else MARKED.get(self.name, {}).values()
        kinds = {_mark(function, TOOL_KIND) for function in namesakes}
        return kinds.pop() if len(kinds) == 1 else None


@dataclass(frozen=True)
class OwnTools:
    """An agent's tools by name. If they were `listed`, there are no others."""

    known: Mapping[str, OwnTool] = field(default_factory=dict)
    listed: bool = False

    @property
    def unmarked(self) -> set[str]:
        return {name for name, tool in self.known.items() if not tool.marked}

    def is_marked(self, name: str | None) -> bool:
        return self.known.get(name or "", OwnTool(name or "")).marked


def listed_tools(tools: Sequence[Any] | None) -> OwnTools:
    if tools is None:
        return OwnTools()
    if not isinstance(tools, list | tuple | set | frozenset | type({}.values())):
        raise PepeError(f"tools must be a list, such as [find_order], not {tools!r:.60}.")
    known: dict[str, OwnTool] = {}
    for tool in map(own_tool, tools):
        if (other := _mark(tool.function, TOOL_NAME)) not in (*_names(tool.name), None):
            raise PepeError(
                f"The model knows a tool as {tool.name}, but it is marked as {other}. "
                f'Use @pn.tool(name="{tool.name}").'
            )
        twin = known.get(tool.name, tool)  # it may be listed as a schema and as a function
        known[tool.name] = OwnTool(tool.name, tool.function or twin.function, tool.schema or twin.schema)
    return OwnTools(known, listed=True)


def own_tool(tool: Any) -> OwnTool:
    """From a name, a JSON schema, a function or a framework's tool object."""
    if isinstance(tool, str):
        return OwnTool(tool)
    if isinstance(tool, Mapping):
        given = tool.get("function") or tool
        if not (name := given.get("name") or tool.get("type")):
            raise PepeError(f"A tool's schema needs a name, and this has none: {tool!r:.80}.")
        parameters = given.get("parameters", given.get("input_schema"))
        schema = {"description": given.get("description"), "parameters": parameters}
        return OwnTool(name, None, {key: part for key, part in schema.items() if part is not None})
    if isinstance(tool, functools.partial):
        return own_tool(tool.func)._replace(function=tool)
    if inspect.isroutine(tool):
        return OwnTool(getattr(tool, TOOL_NAME, tool.__name__), tool, described(tool))
    if not isinstance(name := getattr(tool, "qualified_name", getattr(tool, "name", None)), str):
        name = f"the tools of its {type(tool).__name__}"
    held = [function for key in _HOLDERS if callable(function := getattr(tool, key, None))]
    # It may run any of them, so one without a mark decides.
    function = min(held, key=lambda each: hasattr(each, TOOL_NAME), default=None)
    return OwnTool(name, function, described(function) if function else {})


def ran_unmarked(turn: Turn) -> list[Step]:
    """The calls that the agent says it made, though they did not pass through `@pn.tool`."""
    return [call for call in turn.untraced if call.ran and not is_plumbing(call.name, call.text)]


def judge_sight(turn: Turn, tools: OwnTools) -> None:
    """Set `tools_visible` from the evidence of unseen calls, and `tools_proven` where none is possible."""
    for call in turn.untraced:
        # The framework answered with an error, and the function that we watch was never reached.
        if tools.is_marked(call.name) and call.name not in turn.strays and call.status == "error":
            call.status = "invalid"
    calls = [step for step in turn.steps if step.kind == "tool" and not is_plumbing(step.name, step.text)]
    strays = turn.strays - {call.name for call in turn.untraced} if turn.told_all else turn.strays
    if tools.listed and turn.crowded:
        strays = strays & tools.known.keys()
    unseen = (
        not all(map(tools.is_marked, turn.unplaced))
        or (strays and not (turn.told_all and turn.crowded))
        or (tools.unmarked and not turn.told_all)
    )
    at_hand = any(tool.function for tool in tools.known.values())
    blind = turn.is_replay and not (tools.listed or at_hand or calls or turn.told)
    turn.tools_visible = turn.tools_visible and not (unseen or blind)
    known = {name for whole in tools.known for name in _names(whole)}
    unlisted = any(
        call.ran and not call.nested and known.isdisjoint(_names(call.name or "")) for call in calls
    )
    surprise = unlisted or strays or ran_unmarked(turn)
    turn.tools_proven = turn.tools_proven and tools.listed and not (tools.unmarked or surprise)
    for name, tool in tools.known.items() if tools.listed else ():
        if tool.schema:
            turn.tool_schemas.setdefault(name, dict(tool.schema))
        if kind := tool.kind:
            turn.tool_kinds.setdefault(name, kind)


def _names(name: str) -> tuple[str, str]:
    """With and without its namespace, which a marked function needn't know."""
    return name, name.rpartition(".")[2]


def _mark(function: Any, attribute: str) -> str | None:
    return getattr(unbound(function), attribute, None)
