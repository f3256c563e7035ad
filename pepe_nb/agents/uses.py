"""What a function uses: the values that its code names, and those that the user's helpers name in turn."""

import functools
import inspect
import re
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import find_spec
from itertools import islice
from pathlib import PurePath
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from pepe_nb.agents.function_agent import FunctionAgent
from pepe_nb.tools.tool import TOOL_NAME, unbound

STANDARD = {name.lstrip("_") for name in sys.stdlib_module_names}
FRAMEWORK = re.compile(r"agent|\btools?\b|langgraph|pydantic_ai|crewai|mcp|\badk\b|autogen|semantic_kernel")
PLAIN = (str, bytes, int, float, PurePath, type(None))
_MOST_ITEMS = 2000  # a longer list or dict is data, and no set of tools
_CACHED = type(functools.cache(print))


class Uses:
    """It reads the user's own code, and no library's. It runs nothing, not even a property.

    Args:
        into_tools: Whether to read the code of marked tools too.

    Attributes:
        functions: The user's own, each with the name or key under which the code has it.
        groups: The functions that each list or dict holds.
        data: Plain values and dicts, by where they are named.
        foreign: The objects, functions and classes of libraries.
        modules: The names of those libraries' modules, and of any that the code may yet import.
        words: The names, keys and texts in the code.
    """

    def __init__(self, function: Any, tools: Any = None, *, into_tools: bool = True) -> None:
        self.functions: list[tuple[str, FunctionType]] = []
        self.groups: list[list[FunctionType]] = []
        self.data: dict[str, Any] = {}
        self.foreign: list[Any] = []
        self.modules: set[str] = set()
        self.words = {"__call__", "__init__"}
        package = module_of(body_of(function)).partition(".")[0]  # the user's, even if it is installed
        self._package = None if package in {*STANDARD, "pepe_nb"} or FRAMEWORK.search(package) else package
        self._seen: dict[int, Any] = {}
        self._holders: list[tuple[Any, set[str]]] = []  # objects, with the attributes that were read
        self._into_tools = into_tools
        self.add([function, tools])

    def add(self, value: Any) -> None:
        waiting = deque([("", "", value)])
        while waiting:
            while waiting:
                waiting += self._meet(*waiting.popleft())
            for holder, read in self._holders:  # any of the code may name an attribute of any object
                where = getattr(holder, "__name__", "") if is_code(holder) else type(holder).__name__
                for name, part in _attributes(holder).items():
                    if name in self.words and name not in read:
                        read.add(name)
                        waiting.append((where, name, part))

    def _meet(self, where: str, name: str, value: Any) -> Iterator[tuple[str, str, Any]]:
        kind = type(value)
        self.words.add(name)
        if where and issubclass(kind, (*PLAIN, dict, tuple)):
            self.data[f"{where}.{name}"] = value
        if issubclass(kind, PLAIN):
            return
        is_new = id(value) not in self._seen
        self._seen[id(value)] = value
        if kind is FunctionType and self._is_own(value):
            self.functions.append((name, value))
            if is_new and (self._into_tools or not is_marked(value)):
                yield from self._read(inspect.unwrap(value))
        elif not is_new:
            return
        elif issubclass(kind, dict | list | tuple | set | frozenset):
            items = list(islice(value.items() if isinstance(value, dict) else enumerate(value), _MOST_ITEMS))
            if where and name != "defaults":
                self.groups.append([item for _, item in items if type(item) is FunctionType])
            yield from (("", key if type(key) is str else "", item) for key, item in items)
        elif issubclass(kind, functools.partial):
            yield from (("", name, value.func), ("partial", "given", (value.args, value.keywords)))
        elif kind is MethodType:
            yield from (("", name, value.__func__), ("", "", value.__self__))
        elif issubclass(kind, property):
            yield "", name, value.fget
        elif kind in (staticmethod, classmethod, _CACHED):
            yield "", name, value.__wrapped__
        elif kind is functools.cached_property:
            yield "", name, value.func
        elif kind in (SimpleNamespace, FunctionAgent):
            yield "", name, vars(value)
        elif self._is_own(value):
            self._holders.append((value, set()))
            if not issubclass(kind, ModuleType):
                yield from (("", "", base) for base in (value.__bases__ if is_code(value) else [kind]))
        else:
            self.modules.add(module_of(value))
            self.foreign.append(value)

    def _read(self, function: Any) -> Iterator[tuple[str, str, Any]]:
        if not isinstance(function, FunctionType):
            yield "", "", function
            return
        named = named_by(function)
        for code in codes_in(function):
            constants = (part for c in code.co_consts for part in (c if isinstance(c, tuple) else [c]))
            self.words |= {*code.co_names, *(text for text in constants if isinstance(text, str))}
            for name in set(code.co_names) - (named.keys() - code.co_varnames):  # it may be imported here
                if module := sys.modules.get(name):
                    named[name] = module
                elif _can_import(name.partition(".")[0]):
                    self.modules.add(name)
        named["defaults"] = (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
        yield from ((function.__qualname__, name, value) for name, value in sorted(named.items()))

    def _is_own(self, value: Any) -> bool:
        module = module_of(value)
        return is_users(module) or module.partition(".")[0] == self._package


def is_marked(function: Any) -> bool:
    return hasattr(function, TOOL_NAME)


def is_code(value: Any) -> bool:
    return issubclass(type(value), ModuleType | type | FunctionType | BuiltinFunctionType)


def is_users(module: str) -> bool:
    """Whether a module is the user's own, and not Python's or an installed package's."""
    if package_of(module) in STANDARD or module.partition(".")[0] == "pepe_nb":
        return False
    found = getattr(sys.modules.get(module), "__dict__", {})
    path = str(found.get("__file__") or found.get("__path__") or "")
    return module == "__main__" or not ("site-packages" in path or "dist-packages" in path)


def package_of(module: str) -> str:
    return module.partition(".")[0].lstrip("_")  # _sqlite3 is part of sqlite3


def module_of(value: Any) -> str:
    """It goes by the type, since a lazy proxy would be set off by `isinstance`."""
    if issubclass(kind := type(value), ModuleType):
        return str(value.__name__)
    if kind is BuiltinFunctionType and not value.__module__:  # a method, such as a connection's `execute`
        return type(value.__self__).__module__
    return str(getattr(value if is_code(value) else kind, "__module__", None) or "__main__")


def named_by(function: Any) -> dict[str, Any]:
    """The variables from outside that a function's own code names, such as `refund` or `shop.refund`."""
    function = body_of(function)
    if not hasattr(function, "__code__"):
        return {}
    names = sorted({name for code in codes_in(function) for name in code.co_names})
    named = {name: function.__globals__[name] for name in names if name in function.__globals__}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # not assigned yet
            named[name] = cell.cell_contents
    for module in [value for value in named.values() if type(value) is ModuleType]:
        named = {name: vars(module)[name] for name in names if name in vars(module)} | named
    return named


def body_of(function: Any) -> Any:
    function = unbound(function)
    return inspect.unwrap(function if inspect.isroutine(function) else type(function).__call__)


def codes_in(function: Any) -> list[CodeType]:
    """Its code, and then that of the functions inside it."""
    code = getattr(function, "__code__", function)
    if not isinstance(code, CodeType):
        return []
    return [code, *(inner for constant in code.co_consts for inner in codes_in(constant))]


def _attributes(holder: Any) -> dict[str, Any]:
    slots = (name for name, part in vars(type(holder)).items() if inspect.ismemberdescriptor(part))
    held = {} if is_code(holder) else {name: getattr(holder, name, None) for name in slots}
    return held | dict(getattr(holder, "__dict__", {}))


def _can_import(name: str) -> bool:
    """A folder with no code of its own, such as `tools/`, doesn't count."""
    return name in sys.modules or bool(name and (spec := find_spec(name)) and spec.origin)
