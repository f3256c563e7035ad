"""How a run is to be made. `Workspace.run` documents each option."""

from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

from pepe_nb import limits
from pepe_nb.errors import PepeError

if TYPE_CHECKING:
    from pepe_nb.agents.agent import Agent
    from pepe_nb.agents.server import PepeServer
    from pepe_nb.models.model import Model

AgentLike: TypeAlias = "str | Agent | PepeServer | Callable[..., Any]"
ModelLike: TypeAlias = "str | Model"
Names: TypeAlias = str | Iterable[str]


@dataclass(frozen=True, kw_only=True)
class Options:
    suite: Names | None = None
    cases: Names | None = None
    models: "ModelLike | Iterable[ModelLike] | None" = None
    agent: "AgentLike | None" = None
    repeats: int = 1
    concurrency: int = 4
    timeout: float = limits.CASE_SECONDS
    cache: bool = False
    allow_tools: Names = ()
    tool_results: str = "live"
    judge_model: "ModelLike | None" = None
    max_cost: float | None = None
    max_tokens_total: int | None = None
    resume: str | None = None
    executor: Executor | None = None

    def __post_init__(self) -> None:
        for key in ("suite", "cases", "models", "allow_tools"):
            if (value := getattr(self, key)) is not None:
                object.__setattr__(self, key, listed(value))
        for key in ("repeats", "concurrency"):
            if not hasattr(value := getattr(self, key), "__index__") or value < 1:
                raise PepeError(f"{key} must be a whole number, 1 or more, not {value!r}.")
            object.__setattr__(self, key, int(value))
        for key in ("timeout", "max_cost", "max_tokens_total"):
            value = getattr(self, key)
            if (value is not None or key == "timeout") and not (hasattr(value, "__float__") and value > 0):
                raise PepeError(f"{key} must be a number above 0, not {value!r}.")
        if self.tool_results not in ("live", "recorded"):
            raise PepeError(f'tool_results must be "live" or "recorded", not {self.tool_results!r}.')
        if self.models == []:
            raise PepeError("models is empty. Name at least one, or leave it out for each agent's own.")
        if self.executor is not None and not hasattr(self.executor, "submit"):
            raise PepeError(
                "executor must be a concurrent.futures.Executor; for Dask, client.get_executor()."
            )
        if self.executor is not None and self.cache:
            raise PepeError("cache=True can't be used with executor=: workers have no access to the store.")


def listed(value: Any) -> list[Any]:
    if value is None:
        return []
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
