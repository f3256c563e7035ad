"""How a run is to be made."""

from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Executor
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypedDict, get_args

from pepe_nb import limits
from pepe_nb.errors import PepeError

if TYPE_CHECKING:
    from os import PathLike

    from pandas import DataFrame

    from pepe_nb.agents.agent import Agent
    from pepe_nb.agents.server import PepeServer
    from pepe_nb.models.model import Model
    from pepe_nb.store.filters import Topics
    from pepe_nb.suites.case import Case
    from pepe_nb.tools.environment import Environment

AgentLike: TypeAlias = "str | Agent | PepeServer | Mapping[str, Any] | Callable[..., Any]"
ModelLike: TypeAlias = "str | Model"
UserLike: TypeAlias = "ModelLike | Callable[[list[dict[str, str]]], Any]"
EnvironmentLike: TypeAlias = "Environment | Callable[[Case], Any] | str | PathLike[str]"
Results: TypeAlias = "DataFrame | str | PathLike[str]"
Names: TypeAlias = str | Iterable[str]
ToolResults: TypeAlias = Literal["auto", "live", "recorded", "safe"]
Loop: TypeAlias = Literal["background", "notebook"]


@dataclass(frozen=True, eq=False)
class Options:
    """The options of a run. `Workspace.run` says what each means."""

    suite: Names | None = None
    models: "ModelLike | Iterable[ModelLike] | None" = None
    agent: "AgentLike | None" = None
    repeats: int = 1
    concurrency: int = 4
    _: KW_ONLY
    agents: "Mapping[str, AgentLike] | None" = None
    cases: Names | None = None
    meta: Mapping[str, Any] | None = None
    topic: "Topics" = None
    timeout: float = limits.CASE_SECONDS
    cache: bool = False
    allow_tools: Names = ()
    tool_results: ToolResults = "auto"
    environment: "EnvironmentLike | None" = None
    user: "UserLike | None" = None
    max_turns: int | None = None
    judge_model: "ModelLike | None" = None
    confirm: int = 0
    baseline: "Results | None" = None
    max_cost: float | None = None
    max_tokens_total: int | None = None
    name: str | None = None
    resume: str | None = None
    executor: Executor | None = None
    progress: bool = True
    loop: Loop = "background"

    def __post_init__(self) -> None:
        for key in ("suite", "cases", "models", "allow_tools"):
            if (value := getattr(self, key)) is not None:
                object.__setattr__(self, key, listed(value))
        for key, least in (("repeats", 1), ("concurrency", 1), ("confirm", 0), ("max_turns", 1)):
            if (value := getattr(self, key)) is None and key == "max_turns":
                continue
            if not hasattr(value, "__index__") or value < least:
                raise PepeError(f"{key} must be a whole number, {least} or more, not {value!r}.")
            object.__setattr__(self, key, int(value))
        for key in ("timeout", "max_cost", "max_tokens_total"):
            value = getattr(self, key)
            if (value is not None or key == "timeout") and not (hasattr(value, "__float__") and value > 0):
                raise PepeError(f"{key} must be a number above 0, not {value!r}.")
        if self.tool_results not in get_args(ToolResults):
            raise PepeError(
                f'tool_results must be "auto", "live", "recorded" or "safe", not {self.tool_results!r}.'
            )
        if self.loop not in ("background", "notebook"):
            raise PepeError(f'loop must be "background" or "notebook", not {self.loop!r}.')
        if self.models == []:
            raise PepeError("models is empty. Name at least one, or leave it out for each agent's own.")
        if self.executor is not None and not hasattr(self.executor, "submit"):
            raise PepeError(
                "executor must be a concurrent.futures.Executor; for Dask, client.get_executor()."
            )
        if self.executor is not None and self.cache:
            raise PepeError("cache=True can't be used with executor=: workers have no access to the store.")
        if self.meta is not None:
            if not isinstance(self.meta, Mapping):
                raise PepeError(
                    'meta gives the value that a field must have, as in meta={"topic": "refunds"}.'
                )
            object.__setattr__(self, "meta", {key: listed(value) for key, value in self.meta.items()})
        if self.agents is not None:
            object.__setattr__(self, "agents", self._named_agents())

    def _named_agents(self) -> "dict[str, AgentLike]":
        if not isinstance(self.agents, Mapping) or not self.agents:
            raise PepeError('agents gives each variant a name, as in agents={"v1": one, "v2": other}.')
        named = {str(name): agent for name, agent in self.agents.items()}
        if len(named) < len(self.agents) or not all(map(str.strip, named)):
            raise PepeError("agents: each variant needs a name of its own.")
        if self.agent is not None and not all(isinstance(agent, Mapping) for agent in named.values()):
            raise PepeError(
                "Give agent= or agents=. Both go together only if each variant is a dict of changes."
            )
        return named


class RunOptions(TypedDict, total=False):
    """The options of `Workspace.run` that a widget takes. Its runs have their own display."""

    models: "ModelLike | Iterable[ModelLike] | None"
    agent: "AgentLike | None"
    repeats: int
    concurrency: int
    agents: "Mapping[str, AgentLike] | None"
    cases: Names | None
    meta: Mapping[str, Any] | None
    topic: "Topics"
    timeout: float
    cache: bool
    allow_tools: Names
    tool_results: ToolResults
    environment: "EnvironmentLike | None"
    user: "UserLike | None"
    max_turns: int | None
    judge_model: "ModelLike | None"
    confirm: int
    baseline: "Results | None"
    max_cost: float | None
    max_tokens_total: int | None
    name: str | None
    executor: Executor | None


def options_in(arguments: Mapping[str, Any]) -> Options:
    """The options among a call's arguments, so that a signature is the only list of them."""
    return Options(**{name: arguments[name] for name in arguments.keys() & Options.__dataclass_fields__})


def listed(value: Any) -> list[Any]:
    if value is None:
        return []
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
