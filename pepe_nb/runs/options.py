"""How a run is to be made. Each option is declared and explained here alone."""

import functools
import inspect
import re
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Executor
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, Concatenate, Literal, ParamSpec, TypeAlias, TypeVar

from pepe_nb import limits
from pepe_nb.errors import PepeError, unknown

if TYPE_CHECKING:
    from os import PathLike

    from pandas import DataFrame

    from pepe_nb.agents.agent import Agent
    from pepe_nb.agents.server import PepeServer
    from pepe_nb.models.model import Model

AgentLike: TypeAlias = "str | Agent | PepeServer | Mapping[str, Any] | Callable[..., Any]"
ModelLike: TypeAlias = "str | Model"
UserLike: TypeAlias = "ModelLike | Callable[[list[dict[str, str]]], Any]"
Names: TypeAlias = str | Iterable[str]
P = ParamSpec("P")
R = TypeVar("R")


@dataclass(frozen=True, eq=False)
class Options:
    """The options of a run.

    Args:
        suite: A name or several; by default every suite, the bundled ones too.
        models: Run side by side, for this call only; by default each agent's own.
        agent: Answers every case, whichever agent the case names. `"recorded"` is the prompt and
            tools that each case was promoted with.
        repeats: Tries of each case.
        concurrency: Cases in flight at once, over all models.
        agents: Variants to run side by side, by name. One may be a dict of only what differs from
            each case's own agent, such as `{"system_prompt": "Be brief."}`.
        cases: Only the cases with these names or ids.
        timeout: Seconds for each turn, retries included, and as many again for the checks.
        cache: Reuse the stored response to an identical request and repeat.
        allow_tools: `bash` and `run_script` are denied unless named here.
        tool_results: `recorded` answers tool calls from the case and runs nothing. `safe` does the
            same, but runs the tools that are marked or declared as lookups.
        user: Plays the customer of a conversation case: a model, or a function of the messages so far
            that returns the next one, or None to stop. By default the recorded messages are sent.
        max_turns: The most turns that `user` may take; by default twice the recorded ones, and 6 more.
        judge_model: For `judge` checks that name no model.
        confirm: Try each apparent regression up to this many more times. One that then passes is `flaky`.
        baseline: Earlier results, a run's id or a file, which tell `confirm` what passed before.
            Without it, every failure is tried again.
        max_cost: Start no case once this much is spent.
        max_tokens_total: Start no case once this many tokens are used.
        name: What the run is called in `ws.runs()` and in reports.
        resume: A run's id; does only what is missing from it or errored.
        executor: Plays the turns elsewhere, such as in a process pool or on Dask.
        progress: Show a bar, in a notebook or a terminal.
        loop: `notebook` runs on the kernel's own event loop, for an agent that is bound to it.
    """

    suite: Names | None = None
    models: "ModelLike | Iterable[ModelLike] | None" = None
    agent: "AgentLike | None" = None
    repeats: int = 1
    concurrency: int = 4
    _: KW_ONLY
    agents: "Mapping[str, AgentLike] | None" = None
    cases: Names | None = None
    timeout: float = limits.CASE_SECONDS
    cache: bool = False
    allow_tools: Names = ()
    tool_results: Literal["live", "recorded", "safe"] = "live"
    user: "UserLike | None" = None
    max_turns: int | None = None
    judge_model: "ModelLike | None" = None
    confirm: int = 0
    baseline: "DataFrame | str | PathLike[str] | None" = None
    max_cost: float | None = None
    max_tokens_total: int | None = None
    name: str | None = None
    resume: str | None = None
    executor: Executor | None = None
    progress: bool = True
    loop: Literal["background", "notebook"] = "background"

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
        if self.tool_results not in ("live", "recorded", "safe"):
            raise PepeError(f'tool_results must be "live", "recorded" or "safe", not {self.tool_results!r}.')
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


def listed(value: Any) -> list[Any]:
    if value is None:
        return []
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def with_options(*names: str) -> Callable[[Callable[..., R]], Callable[..., R]]:
    """Replace a function's `options` parameter by these options, or by all, in its signature and its help."""
    declared = inspect.signature(Options).parameters
    meanings = dict(re.findall(r"^    (\w+): (.*(?:\n {8}.*)*)", inspect.getdoc(Options) or "", re.MULTILINE))
    added = [declared[name].replace(kind=inspect.Parameter.KEYWORD_ONLY) for name in names]
    added = added or list(declared.values())

    def decorate(function: Callable[..., R]) -> Callable[..., R]:
        own = inspect.signature(function)
        kept = [parameter for parameter in own.parameters.values() if parameter.name != "options"]
        signature = own.replace(parameters=[*kept, *added])

        def arguments(args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
            if strange := kwargs.keys() - signature.parameters.keys():
                raise UnknownOption(unknown("option", min(strange), signature.parameters.keys() - {"self"}))
            given = signature.bind(*args, **kwargs).arguments
            options = Options(
                **{option.name: given.pop(option.name) for option in added if option.name in given}
            )
            return given | {"options": options}

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            return function(**arguments(args, kwargs))

        @functools.wraps(function)
        async def call_async(*args: Any, **kwargs: Any) -> Any:
            return await function(**arguments(args, kwargs))  # type: ignore[misc]

        public: Any = call_async if inspect.iscoroutinefunction(function) else call
        text = inspect.getdoc(function) or ""
        lines = [f"    {option.name}: {meanings.get(option.name, '')}" for option in added]
        public.__doc__ = "\n".join([text if "\nArgs:" in text else f"{text}\n\nArgs:", *lines])
        public.__signature__ = signature
        return public  # type: ignore[no-any-return]

    return decorate


def with_all(
    options: Callable[P, Options],
) -> Callable[[Callable[[Any, Options], R]], Callable[Concatenate[Any, P], R]]:
    """`with_options()` for a method, in a form from which type checkers see the options too."""
    return with_options()


class UnknownOption(PepeError, TypeError):
    """A misspelt option, which callers may catch as either."""
