"""Looking into a user's function: what it does, and which marked tools it can reach."""

import functools
import gc
import inspect
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import CodeType, FunctionType, ModuleType
from typing import Any

from pepe_nb.traces.recording import TOOL_NAME

_MOST_OBJECTS = 50_000


def code_of(function: Any, depth: int = 2) -> list[Any]:
    """A fingerprint's worth of a function: its code, the texts it names, and its own module's helpers."""
    if isinstance(function, functools.partial):
        given = [*function.args, *function.keywords.values()]
        return [
            code_of(function.func, depth),
            [value for value in given if isinstance(value, str | int | float)],
        ]
    owner = getattr(function, "__self__", None if inspect.isroutine(function) else function)
    function = inspect.unwrap(function if inspect.isroutine(function) else type(function).__call__)
    if not hasattr(function, "__code__"):
        return [getattr(function, "__qualname__", "")]
    found: list[Any] = [function.__doc__]
    for code in _codes(function.__code__):
        constants = [value for value in code.co_consts if isinstance(value, str | int | float | tuple)]
        found.append([code.co_code.hex(), code.co_names, constants])
    for value in [*_named_by(function), *getattr(owner, "__dict__", {}).values()]:
        if isinstance(value, str):
            found.append(value)
        elif depth and inspect.isfunction(value) and value.__module__ == function.__module__:
            found.append(code_of(value, depth - 1))
    return found


def tools_within(agent: Callable[..., Any]) -> tuple[set[str], set[str]]:
    """The names of the marked tools that the agent can reach, and of the unmarked functions beside them.

    The search follows the user's own code and any object that it names, such as a framework's agent.
    """
    marked: set[str] = set()
    plain: set[str] = set()
    seen, waiting = {id(agent)}, deque[Any]([agent])
    while waiting and len(seen) < _MOST_OBJECTS:
        item = waiting.popleft()
        following: list[Any] = []
        if isinstance(item, FunctionType):
            if TOOL_NAME in vars(item):
                marked.add(vars(item)[TOOL_NAME])
                continue
            if _is_own(item):
                plain.add(item.__name__)
            following = list(_named_by(item))
        elif isinstance(item, type):
            following = [
                value for value in vars(item).values() if isinstance(value, FunctionType) and _is_own(value)
            ]
        elif not isinstance(item, ModuleType | CodeType) and not inspect.isframe(item):
            following = [*gc.get_referents(item), type(item)]
        for other in following:
            if id(other) not in seen and not isinstance(other, str | bytes | int | float):
                seen.add(id(other))
                waiting.append(other)
    return marked, plain - marked


def _is_own(function: FunctionType) -> bool:
    path = function.__code__.co_filename
    return not any(part in path for part in ("site-packages", "dist-packages", "<frozen", _STDLIB, _PACKAGE))


_STDLIB = inspect.__file__.removesuffix("inspect.py")
_PACKAGE = __file__.removesuffix("introspect.py")[: -len("agents/")]


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


def _named_by(function: Any) -> Iterator[Any]:
    """The closure and defaults, and for the user's own code the globals that it mentions."""
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # not assigned yet
            yield cell.cell_contents
    yield from function.__defaults__ or ()
    yield from (function.__kwdefaults__ or {}).values()
    if _is_own(function):
        names = sorted({name for code in _codes(function.__code__) for name in code.co_names})
        for value in (function.__globals__[name] for name in names if name in function.__globals__):
            yield value
            if isinstance(value, ModuleType):
                yield from (vars(value)[name] for name in names if name in vars(value))
