"""Looking into a function for evidence: that it has changed, or that it has a tool which we can't see.

Finding none proves nothing. Only a `FunctionAgent`'s own statement does.
"""

import asyncio
import dis
import functools
import gc
import inspect
import io
import logging
import re
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

from pepe_nb.recording.recorder import TOOL_NAME

_MOST_OBJECTS = 50_000
_LIBRARIES = (
    "site-packages",
    "dist-packages",
    "<frozen",
    inspect.__file__.removesuffix("inspect.py"),
    str(Path(__file__).parents[1] / "_").removesuffix("_"),
)
# These lead to everything else in the process, other agents' tools included.
_NOT_FOLLOWED = (
    str, bytes, int, float, ModuleType, CodeType, FrameType,
    io.IOBase, logging.Logger, threading.Thread, asyncio.AbstractEventLoop,
)  # fmt: skip
_MCP_CLIENT = re.compile(r"MCP(Server|Toolset|Client)|^(mcp|fastmcp)\..*\.Client(Session)?$")


@dataclass
class Reachable:
    """What a function can reach.

    Attributes:
        marked: The functions under `@pn.tool`, by name.
        tools: The names of what looks like a tool: a framework's tool object, or a function listed
            beside a marked one.
        functions: The names of the user's other functions, any of which might be a tool, and the
            words in their code, by which they might choose one.
    """

    marked: dict[str, Callable[..., Any]] = field(default_factory=dict)
    tools: set[str] = field(default_factory=set)
    functions: set[str] = field(default_factory=set)

    def unmarked_among(self, names: Iterable[str]) -> set[str]:
        """The tools that would run unseen, given that these names are tools."""
        return (self.tools | self.functions.intersection(names)) - self.marked.keys()


def code_of(function: Any, depth: int = 2) -> list[Any]:
    """A fingerprint's worth of a function: its code, the texts it names, and its own module's helpers."""
    if isinstance(function, functools.partial):
        given = [*function.args, *function.keywords.values()]
        plain = [value for value in given if isinstance(value, str | int | float)]
        return [code_of(function.func, depth), plain]
    owner = getattr(function, "__self__", None if inspect.isroutine(function) else function)
    function = inspect.unwrap(function if inspect.isroutine(function) else type(function).__call__)
    if not hasattr(function, "__code__"):
        return [getattr(function, "__qualname__", "")]
    found: list[Any] = [function.__doc__]
    for code in _codes(function.__code__):
        constants = [value for value in code.co_consts if isinstance(value, str | int | float | tuple)]
        found.append([code.co_code.hex(), code.co_names, constants])
    for value in [*_enclosed(function), *_globals(function), *getattr(owner, "__dict__", {}).values()]:
        if type(value) is str:
            found.append(value)
        elif depth and type(value) is FunctionType and value.__module__ == function.__module__:
            found.append(code_of(value, depth - 1))
    return found


def tools_within(agent: Callable[..., Any]) -> Reachable:
    """Follow the user's own code and any object that it names, such as a framework's agent."""
    found = Reachable()
    # An agent that was installed with pip is the user's own code too.
    package = str(getattr(getattr(agent, "func", agent), "__module__", "")).partition(".")[0]

    def own(item: Any) -> bool:
        if type(item) is not FunctionType:
            return False
        installed = any(part in item.__code__.co_filename for part in _LIBRARIES)
        return not installed or item.__globals__.get("__name__", "").partition(".")[0] == package

    seen, waiting = {id(agent): agent}, deque[Any]([agent])
    while waiting and len(seen) < _MOST_OBJECTS:
        item = waiting.popleft()
        kind = type(item)  # not isinstance, which would wake a lazy proxy
        if name := _mark(item):
            found.marked[name] = item
            continue
        if kind is FunctionType:
            following = list(_enclosed(item))
            if own(item):
                words = (word for word in item.__code__.co_consts if type(word) is str)
                found.functions.update([item.__name__, *words])
                following += [*_globals(item), *_lists_written_in(item)]
        elif issubclass(kind, type):  # every object leads here, and so does a class that is only named
            if any(_MCP_CLIENT.search(f"{base.__module__}.{base.__name__}") for base in item.__mro__):
                found.tools.add(f"the tools of its {item.__name__}")
            methods = [value for base in item.__mro__ for value in vars(base).values()]
            following = [m for m in (_undecorated(method) for method in methods) if own(m) or _mark(m)]
        elif kind is dict and "__builtins__" in item:  # a module's or a notebook's whole namespace
            continue
        else:
            following = [*gc.get_referents(item), kind]
            found.tools.update(_tool_names(item))
        for other in following:
            if id(other) not in seen and not issubclass(type(other), _NOT_FOLLOWED):
                seen[id(other)] = other
                waiting.append(other)
    return found


def _mark(item: Any) -> str | None:
    return vars(item).get(TOOL_NAME) if type(item) is FunctionType else None


def _undecorated(method: Any) -> Any:
    return method.__func__ if type(method) in (staticmethod, classmethod) else method


def _tool_names(item: Any) -> list[str]:
    kind = type(item)
    if kind in (list, tuple, set) or (kind is dict and all(map(callable, item.values()))):
        functions = [f for f in list(item.values() if kind is dict else item) if type(f) is FunctionType]
        return [f.__name__ for f in functions if not _mark(f)] if any(map(_mark, functions)) else []
    classes = [base.__name__ for base in kind.__mro__]
    name = inspect.getattr_static(item, "name", None) if any(c.endswith("Tool") for c in classes) else None
    return [name] if type(name) is str else []


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


def _closure(function: Any) -> dict[str, Any]:
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # not assigned yet
            values[name] = cell.cell_contents
    return values


def _enclosed(function: Any) -> Iterator[Any]:
    yield from _closure(function).values()
    yield from function.__defaults__ or ()
    yield from (function.__kwdefaults__ or {}).values()


def _globals(function: Any) -> Iterator[Any]:
    """The globals that the code mentions, and what it may take from those that are modules."""
    names = sorted({name for code in _codes(function.__code__) for name in code.co_names})
    for value in (function.__globals__[name] for name in names if name in function.__globals__):
        yield value
        if type(value) is ModuleType:
            yield from (vars(value)[name] for name in names if name in vars(value))


def _lists_written_in(function: Any) -> Iterator[list[Any]]:
    """Lists such as `tools=[find_order, refund]`, which don't exist until the function runs."""
    scope = function.__globals__ | _closure(function)
    for code in _codes(function.__code__):
        names: list[str] = []
        for step in dis.get_instructions(code):
            if step.opname == "BUILD_LIST" and step.arg:
                yield [scope.get(name) for name in names[-step.arg :]]
            names = [*names, step.argval] if step.opname in ("LOAD_GLOBAL", "LOAD_DEREF") else []
