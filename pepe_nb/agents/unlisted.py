"""The tools of a function that lists none. The rule is in docs/reference/agents.md."""

from collections.abc import Callable
from typing import Any

from pepe_nb.agents.uses import (
    FRAMEWORK,
    STANDARD,
    Uses,
    body_of,
    codes_in,
    is_code,
    is_marked,
    module_of,
    package_of,
)
from pepe_nb.recording.own_tools import OwnTool, own_tool
from pepe_nb.tools.evidence import CHANGES, name_words

_MODEL_CLIENTS = {"openai", "anthropic", "litellm", "ollama", "mistralai", "groq", "cohere"}
_MODEL_CLIENTS |= {f"langchain_{name}" for name in _MODEL_CLIENTS}
_REACH_OUT = {"http", "urllib", "socket", "xmlrpc", "smtplib", "sqlite3", "subprocess", "multiprocessing"}
_RUN_OTHER_CODE = {"importlib", "runpy", "queue", "globals", "getattr", "eval", "exec", "__import__"}
_OFFERS_TOOLS = {"tools", "tool", "tool_plain", "toolsets", "toolConfig", "bind_tools", "mcp_servers"}
# An agent of these says which tools it has: in these lists, of its own or of these parts.
_OPEN_FRAMEWORKS = {"agents", "pydantic_ai", "langgraph", "langchain", "langchain_core"}
_LISTS, _PARTS = ("tools", "mcp_servers", "tools_by_name"), ("handoffs", "toolsets", "nodes", "bound")


class Unlisted:
    """What can be said of such a function's tools.

    Attributes:
        hides_tools: It offers a model tools, and doesn't show which.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._uses = uses = Uses(function, into_tools=False)
        self._declared: dict[str, OwnTool] = {}
        read = set[str]()
        for value in uses.foreign:  # which grows as an agent's parts are added
            if _is_framework(module_of(value)) and not is_code(value):
                self._read_agent(value)
                read = _OPEN_FRAMEWORKS
        own = [(name, each) for name, each in uses.functions if body_of(each) is not body_of(function)]
        groups = [*([each] for _, each in own), *uses.groups]
        beside_a_mark = (each for group in groups if any(map(is_marked, group)) for each in group)
        self._declared |= {tool.name: tool for tool in map(own_tool, beside_a_mark)}
        self._helpers = {key: f for name, f in own if not is_marked(f) for key in (name, f.__name__) if key}
        self._inner = {code.co_name for code in codes_in(body_of(function))[1:] if code.co_name[0] != "<"}

        packages = set(map(package_of, uses.modules))
        libraries = packages - (STANDARD - _REACH_OUT) - {"pepe_nb"}
        frameworks = {package_of(module) for module in uses.modules if _is_framework(module)}
        indirect = _RUN_OTHER_CODE & (packages | uses.words)
        acting = [name for name in self._helpers if CHANGES.intersection(name_words(name)[:1])]
        self._reaches_further = bool(indirect or acting or libraries - _MODEL_CLIENTS - read)
        all_marked = self._declared and not (self._helpers or self._inner or frameworks or indirect)
        offers = libraries and _OFFERS_TOOLS & uses.words
        self.hides_tools = bool(frameworks - _OPEN_FRAMEWORKS or (offers and not all_marked))

    def tools(self, used: set[str], forbidden: set[str]) -> dict[str, OwnTool]:
        """Those that it has or may have, given the ones that its cases and traces know of."""
        tools = {}
        for name in used | forbidden:
            short = name.rpartition(".")[2]
            picked_by_name = self._helpers and name in self._uses.words
            may_have = self._reaches_further or picked_by_name or short in self._inner
            if helper := self._helpers.get(short):
                tools[name] = own_tool(helper)._replace(name=name)
            elif name in used and may_have and self._declared.keys().isdisjoint({name, short}):
                tools[name] = OwnTool(name, _out_of_sight)
        return self._declared | tools

    def _read_agent(self, agent: Any) -> None:
        parts = {key: getattr(agent, key) for key in (*_LISTS, *_PARTS) if hasattr(agent, key)}
        tools: list[Any] = []
        for key, part in parts.items():
            items = list(part.values()) if isinstance(part, dict) else part
            if key in _PARTS:
                self._uses.add(items)
            else:
                tools += items if isinstance(items, list | tuple) else [agent]
        if type(agent).__name__ == "RunnableCallable":  # a graph's node
            self._uses.add([agent.func, agent.afunc])
        elif not parts:
            tools = [agent]
        self._declared |= {tool.name: tool for tool in map(own_tool, tools)}


def _out_of_sight() -> None:
    """Stands for a tool whose code we don't see, so that no marked namesake vouches for it."""


def _is_framework(module: str) -> bool:
    ours = package_of(module) in {*STANDARD, *_MODEL_CLIENTS, "pepe_nb"}
    return not ours and bool(FRAMEWORK.search(module))
