"""An agent that our own tool loop runs."""

import os
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from pepe_nb import limits
from pepe_nb.agents.tools.builtin import BUILTIN
from pepe_nb.agents.tools.tool import tool_name
from pepe_nb.errors import PepeError, unknown
from pepe_nb.models.model import Model


@dataclass(frozen=True, eq=False)
class Agent:
    """A system prompt, some tools and a model.

    Example:
        pn.Agent("support", system_prompt="Be brief.", tools=[find_order, "read_file"], model="openai:NAME")

    Attributes:
        tools: Typed functions, sync or async, or the names of built-in tools.
        model: A `pn.Model`, a connection's name or `provider:model`; by default the home's default model.
        workspace: The folder that the built-in file tools see. It is never changed.
        temperature: Wins over the model's.
        max_iterations: How many of a turn's model calls may ask for tools.
    """

    name: str
    system_prompt: str = ""
    tools: Sequence[Callable[..., Any] | str] = ()
    model: Model | str | None = None
    _: KW_ONLY
    workspace: str | os.PathLike[str] | None = None
    temperature: float | None = None
    max_iterations: int = 25

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name or not isinstance(self.system_prompt, str):
            raise PepeError(
                'An agent needs a name and a system prompt as text: pn.Agent("support", system_prompt="...").'
            )
        if isinstance(self.tools, str) or callable(self.tools):
            raise PepeError(f"Agent {self.name!r}: tools must be a list.")
        object.__setattr__(self, "tools", tuple(self.tools or ()))
        names = [tool if isinstance(tool, str) else tool_name(tool) for tool in self.tools]
        for tool, name in zip(self.tools, names, strict=True):
            if isinstance(tool, str) and tool not in BUILTIN:
                raise PepeError(f"Agent {self.name!r}: {unknown('built-in tool', tool, BUILTIN)}")
            if names.count(name) > 1:
                raise PepeError(f"Agent {self.name!r} has two tools named {name}. Rename one.")
        if type(self.max_iterations) is not int or not 0 <= self.max_iterations <= limits.MOST_STEPS:
            raise PepeError(
                f"Agent {self.name!r}: max_iterations must be a whole number up to {limits.MOST_STEPS:,}."
            )


@dataclass(frozen=True, eq=False, kw_only=True)
class ConfiguredAgent(Agent):
    """An agent from config.json, which may list tools that only Pepe has.

    Attributes:
        lacking: Their names, in which `*` stands for any text.
    """

    lacking: tuple[str, ...] = ()
