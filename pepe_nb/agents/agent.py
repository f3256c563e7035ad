"""An agent that our own tool loop runs."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields, replace
from typing import Any

from pepe_nb import limits
from pepe_nb.errors import PepeError, unknown
from pepe_nb.models.model import Model
from pepe_nb.tools.builtin import BUILTIN
from pepe_nb.tools.mcp import Mcp
from pepe_nb.tools.tool import schema_of, tool_name
from pepe_nb.traces.shapes.tools import read_schemas

RECORDED = "recorded"


@dataclass(frozen=True, eq=False)
class Agent:
    """A system prompt, some tools and a model.

    Example:
        pn.Agent("support", system_prompt="Be brief.", tools=[find_order, "read_file"], model="openai:NAME")
        pn.Agent("shorter", system_prompt="Be very brief.", base="support")

    Attributes:
        tools: Typed functions, sync or async; names of built-in tools; `pn.Mcp` servers; and JSON schemas
            with `name`, `description` and `parameters`, which a case's recorded results answer.
        model: A `pn.Model`, a connection's name or `provider:model`; by default the home's default model.
        workspace: The folder that the built-in file tools see. It is never changed.
        temperature: Wins over the model's.
        max_iterations: How many of a turn's model calls may ask for tools.
        base: An agent that supplies whatever is left at its default here: a `pn.Agent`, a configured
            agent's name, or `"recorded"` for the prompt and tools that each case kept. `tools=[]` means none.
    """

    name: str
    system_prompt: str = ""
    tools: Sequence[Callable[..., Any] | str | Mapping[str, Any] | Mcp] = ()
    model: Model | str | None = None
    _: KW_ONLY
    workspace: str | os.PathLike[str] | None = None
    temperature: float | None = None
    max_iterations: int = 25
    base: "Agent | str | None" = None

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name or not isinstance(self.system_prompt, str):
            raise PepeError(
                'An agent needs a name and a system prompt as text: pn.Agent("support", system_prompt="...").'
            )
        if not isinstance(self.base, Agent | str | None):
            raise PepeError(f'Agent {self.name!r}: base must be a pn.Agent, an agent\'s name or "recorded".')
        if isinstance(self.tools, str | Mapping | Mcp) or callable(self.tools):
            raise PepeError(f"Agent {self.name!r}: tools must be a list.")
        if not (self.base and self.tools == []):
            object.__setattr__(self, "tools", tuple(self.tools or ()))
        names = [name for tool in self.tools if not isinstance(tool, Mcp) for name in self._names_of(tool)]
        if twice := [name for name in names if names.count(name) > 1]:
            raise PepeError(f"Agent {self.name!r} has two tools named {twice[0]}. Rename one.")
        if type(self.max_iterations) is not int or not 0 <= self.max_iterations <= limits.MOST_STEPS:
            raise PepeError(
                f"Agent {self.name!r}: max_iterations must be a whole number up to {limits.MOST_STEPS:,}."
            )

    def _names_of(self, tool: Any) -> list[str]:
        if isinstance(tool, Mapping):
            return [schema["name"] for schema in schemas_in(tool)]
        if not isinstance(tool, str):
            return [tool_name(tool)]
        if tool not in BUILTIN:
            raise PepeError(f"Agent {self.name!r}: {unknown('built-in tool', tool, BUILTIN)}")
        return [tool]


def schemas_in(given: Mapping[str, Any]) -> list[dict[str, Any]]:
    """A namespace holds several tools, and a free-text tool has the one argument `input`."""
    if given.get("type") not in ("namespace", "custom") or "input_schema" in given:
        return [schema_of(given)]
    read = read_schemas([dict(given)])
    return [schema_of({"name": name, **tool}) for name, tool in read.items()] or [schema_of(given)]


@dataclass(frozen=True, eq=False, kw_only=True)
class ResolvedAgent(Agent):
    """An agent with no base, and with what only a config or a recording can say.

    Attributes:
        lacking: Tools that it lists and only Pepe has, in whose names `*` stands for any text.
            None if it has not said which it has.
        configured: The handle of the config's agent that it comes from, and a hash of that one's settings.
        hooks: Pepe's, which would redact its text before that reached a model.
        recorded_prompt: Each case supplies the system prompt; with `recorded_tools`, the tools.
    """

    lacking: tuple[str, ...] | None = None
    configured: tuple[str, str] | None = None
    hooks: tuple[str, ...] = ()
    recorded_prompt: bool = False
    recorded_tools: bool = False

    @classmethod
    def of(cls, agent: Agent) -> "ResolvedAgent":
        return (
            agent
            if isinstance(agent, cls)
            else cls(**{f.name: getattr(agent, f.name) for f in fields(Agent)})
        )


def resolved(agent: Agent | str | None, named: Callable[[str | None], Agent]) -> Agent:
    """The agent that a name or a variant stands for."""
    if not isinstance(agent, Agent):
        return named(agent)
    if not agent.base:
        return agent
    given = {f.name: value for f in fields(Agent) if (value := getattr(agent, f.name)) != f.default}
    if "system_prompt" in given:
        given["recorded_prompt"] = False
    if "tools" in given:
        given |= {"recorded_tools": False, "lacking": ()}
    given["base"] = None
    return replace(ResolvedAgent.of(resolved(agent.base, named)), **given)
