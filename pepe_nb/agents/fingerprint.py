"""Telling two agents apart, and noticing that one has changed. Neither proves that two are the same."""

import functools
import inspect
import os
import sys
from contextlib import suppress
from pathlib import Path, PurePath
from types import FunctionType
from typing import Any

from pepe_nb.agents.agent import Agent
from pepe_nb.agents.function_agent import FunctionAgent
from pepe_nb.agents.uses import PLAIN, Uses, body_of, codes_in, is_users, named_by
from pepe_nb.jsonio import digest

_PROMPT_FILES = (".md", ".txt", ".j2", ".jinja", ".prompt", ".yaml", ".yml")


def code_of(function: Any, depth: int = 2) -> list[Any]:
    """A fingerprint's worth of a function: its code, the texts it names, and its own module's helpers."""
    if isinstance(function, functools.partial):
        given = [*function.args, *function.keywords.values()]
        plain = [value for value in given if isinstance(value, str | int | float)]
        return [code_of(function.func, depth), plain]
    owner = getattr(function, "__self__", None if inspect.isroutine(function) else function)
    function = body_of(function)
    if not hasattr(function, "__code__"):
        return [getattr(function, "__qualname__", "")]
    found = _instructions(function)
    defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    for value in [*named_by(function).values(), *defaults, *getattr(owner, "__dict__", {}).values()]:
        if type(value) is str:
            found.append(value)
        elif depth and type(value) is FunctionType and value.__module__ == function.__module__:
            found.append(code_of(value, depth - 1))
    return found


def _instructions(function: Any) -> list[Any]:
    found: list[Any] = [function.__doc__]
    for code in codes_in(function):
        constants = [value for value in code.co_consts if isinstance(value, str | int | float | tuple)]
        found.append([code.co_code.hex(), code.co_names, constants])
    return found


class Outline:
    """What is stored of an agent that was made in Python, for `has_changed`.

    That is a hash of each file that it comes from, and one of what it uses under the variable that holds it.
    """

    def __init__(self, agent: Any, home: Path) -> None:
        self._agent, uses = agent, _uses(agent)
        self._traits = _traits(agent, uses)
        self._variable = _variable_of(agent, [(f.__module__, f.__name__) for _, f in uses.functions[:1]])
        files = {code.co_filename for _, each in uses.functions for code in codes_in(body_of(each))}
        if self._variable:
            files.add(getattr(sys.modules[self._variable[0]], "__file__", None) or "")
        named = [*uses.words, *(value for value in uses.data.values() if isinstance(value, str | PurePath))]
        self._files = {}
        for path in sorted(files | {str(path) for path in named if str(path).endswith(_PROMPT_FILES)}):
            with suppress(OSError, ValueError):  # a notebook's cell has no file
                self._files[os.path.relpath(path, home)] = _hash_of(Path(path))

    def to_dict(self) -> dict[str, Any]:
        """It leaves out what the agent has itself changed since this was made, such as a counter."""
        now = _traits(self._agent, _uses(self._agent)) if self._variable else {}
        kept = {key: value for key, value in self._traits.items() if now.get(key) == value}
        where = {"files": self._files, "variable": self._variable}
        return where | {"traits": list(kept), "hash": digest(*kept.values())}


def has_changed(then: dict[str, Any], home: Path) -> bool:
    """Whether one of its files, or what its variable now holds, differs from its outline."""
    module, name = then["variable"] or ("", "")
    agent = getattr(sys.modules.get(module), name, None)
    # The script that is running may hold the checks too, and its variable tells of the agent alone.
    script = getattr(sys.modules[module], "__file__", None) if module == "__main__" and agent else None
    for path, was in then["files"].items():
        with suppress(OSError):  # the home may have moved
            if _hash_of(home / path) != was and not (script and (home / path).samefile(script)):
                return True
    if agent is None:
        return False
    now = _traits(agent, _uses(agent))
    return digest(*map(now.get, then["traits"])) != str(then["hash"])


def _uses(agent: Any) -> Uses:
    if isinstance(agent, FunctionAgent):
        return Uses(agent.function, agent.tools)
    return Uses(None, agent.tools) if isinstance(agent, Agent) else Uses(agent)


def _traits(agent: Any, uses: Uses) -> dict[str, Any]:
    """Lists, and what is empty or zero, are left out as a memory or a counter."""
    if isinstance(agent, FunctionAgent) and agent.version is not None:
        return {"version": str(agent.version)}
    traits = {key: plain for key, value in uses.data.items() if (plain := _plain(value))}
    for _, each in uses.functions:
        traits.setdefault(f"{each.__qualname__}()", []).append(_instructions(body_of(each)))
    while isinstance(agent, Agent):
        tools = [getattr(tool, "__name__", None) if callable(tool) else repr(tool) for tool in agent.tools]
        settings = [agent.system_prompt, repr(agent.model), agent.temperature, tools]
        traits.setdefault("agent", []).append(settings)
        agent = agent.base
    return traits


def _plain(value: Any, depth: int = 6) -> Any:
    """The part of a value that reads the same in any process."""
    if isinstance(value, dict | tuple) and depth:
        parts = value.items() if isinstance(value, dict) else enumerate(value)
        return [[_plain(key), plain] for key, part in list(parts) if (plain := _plain(part, depth - 1))]
    return str(value) if isinstance(value, PLAIN) and value else None


def _variable_of(agent: Any, likeliest: list[tuple[str, str]]) -> tuple[str, str] | None:
    scopes = {name: getattr(module, "__dict__", {}) for name, module in sys.modules.copy().items()}
    # IPython keeps a cell's value under names such as `_`.
    others = ((m, name) for m in filter(is_users, scopes) for name in list(scopes[m]) if name[:1] != "_")
    holding = (place for place in (*likeliest, *others) if scopes.get(place[0], {}).get(place[1]) is agent)
    return next(holding, None)


def _hash_of(path: Path) -> str:
    return digest(path.read_text("utf-8", "replace"))
