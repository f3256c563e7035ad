"""A function as an agent, with a statement of which tools it has."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from typing import Any

from pepe_nb.errors import PepeError
from pepe_nb.recording.recorder import TOOL_KIND, TOOL_NAME
from pepe_nb.recording.sight import Toolbox

# Where LangChain, pydantic-ai and the Agents SDK keep a tool's function.
_HOLDERS = ("func", "coroutine", "function", "__wrapped__")


@dataclass(frozen=True, eq=False)
class FunctionAgent:
    """Your own function as an agent, with the two facts that can't be read from its code.

    Example:
        pn.FunctionAgent(answer, tools=[find_order, refund], version="prompt 3")

    Attributes:
        function: It takes the prompt, and may take `model`, `history`, `context` and `session`.
        tools: Every tool that it has, as functions, a framework's tool objects, JSON schemas or names;
            `[]` if it has none. Where all are under `@pn.tool`, a call can't be missed, and none can
            run by mistake in a replay on recorded results.
        version: Any text that you change when the agent changes. `resume=` refuses another version.
        name: Its name in results; by default the function's.
    """

    function: Callable[..., Any]
    tools: Sequence[Any] | None = None
    version: str | None = None
    _: KW_ONLY
    name: str | None = None

    def __post_init__(self) -> None:
        if not callable(self.function) or isinstance(self.function, FunctionAgent):
            raise PepeError(f"pn.FunctionAgent takes a function of the prompt, not {self.function!r:.60}.")
        if self.tools is not None:
            object.__setattr__(self, "tools", _as_tuple(self.tools))
            toolbox_of(self.tools)  # so that a mistake is raised on the line that made it

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Call the function."""
        return self.function(*args, **kwargs)


def toolbox_of(tools: Sequence[Any], known: Mapping[str, Callable[..., Any]] | None = None) -> Toolbox:
    """The tools that the user listed.

    Args:
        known: Marked functions that the agent is seen to hold, for a tool that is given by name.
    """
    marked, unmarked, schemas, kinds = {}, set(), {}, {}
    read = [_read(tool) for tool in _as_tuple(tools)]
    held = {**(known or {}), **{name: functions[0] for name, functions, _ in read if functions}}
    for name, functions, schema in read:
        functions = functions or ([held[name]] if name in held else [])
        marks = {getattr(function, TOOL_NAME, None) for function in functions}
        if other := next(iter(marks - {name, None}), None):
            raise PepeError(
                f'The model knows a tool as {name}, but it is marked as {other}. Use @pn.tool(name="{name}").'
            )
        if marks == {name}:
            marked[name] = functions[0]
            if kind := getattr(functions[0], TOOL_KIND, None):
                kinds[name] = kind
        else:
            unmarked.add(name)
        if schema := schema or (_schema(functions[0]) if functions else None):
            schemas[name] = _as_kept(schema)
    return Toolbox(
        marked, frozenset(unmarked), schemas, kinds, stated=True, bare=frozenset(unmarked & held.keys())
    )


def schemas_of(functions: Mapping[str, Callable[..., Any]]) -> dict[str, dict[str, Any]]:
    return {name: _as_kept(schema) for name, function in functions.items() if (schema := _schema(function))}


def _as_kept(schema: Mapping[str, Any]) -> dict[str, Any]:
    return {key: schema[key] for key in ("description", "parameters") if key in schema}


def _as_tuple(tools: Any) -> tuple[Any, ...]:
    if not isinstance(tools, list | tuple | set | frozenset | type({}.values())):
        raise PepeError(f"tools must be a list, such as [find_order], not {tools!r:.60}.")
    return tuple(tools)


def _read(tool: Any) -> tuple[str, list[Any], Mapping[str, Any] | None]:
    """A tool's name, the functions that may run for it, and its schema if it has one of its own."""
    if isinstance(tool, str):
        return tool, [], None
    if isinstance(tool, Mapping):
        schema = tool.get("function") or tool
        if name := schema.get("name") or tool.get("type"):
            parameters = {"parameters": schema["input_schema"]} if "input_schema" in schema else {}
            return name, [], {**schema, **parameters}
    elif isinstance(tool, functools.partial):
        return _read(tool.func)
    elif inspect.isroutine(tool):
        return getattr(tool, TOOL_NAME, tool.__name__), [tool], None
    else:
        held = [function for key in _HOLDERS if callable(function := getattr(tool, key, None))]
        name = getattr(tool, "name", None)
        return name if isinstance(name, str) else f"the tools of its {type(tool).__name__}", held, None
    raise PepeError(f"A tool's schema needs a name, and this has none: {tool!r:.80}.")


@functools.lru_cache(maxsize=512)  # a `with ws.record(...)` block lists its tools again for every turn
def _schema(function: Callable[..., Any]) -> Mapping[str, Any] | None:
    from pepe_nb.agents.tools.tool import Tool

    with suppress(PepeError):  # it takes a framework's context, or types that only that can describe
        return Tool(function).schema
    return None
