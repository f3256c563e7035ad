"""Any function as an agent."""

import functools
import inspect
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from typing import Any

from pepe_nb.agents.fingerprint import code_of
from pepe_nb.agents.function_agent import FunctionAgent
from pepe_nb.agents.player import (
    NO_MODEL,
    OR_LET_IT_RUN,
    Answerer,
    Clients,
    Player,
    ToolFinder,
    environment_for,
    needs_earlier,
    refusal,
    tools_used,
)
from pepe_nb.agents.unlisted import Unlisted
from pepe_nb.agents.uses import named_by
from pepe_nb.checks.grading import assertions_of
from pepe_nb.errors import Fault, PepeError, describe
from pepe_nb.jsonio import digest
from pepe_nb.models.model import Model, model_hash, secrets_of, settings_of
from pepe_nb.notes import Note
from pepe_nb.recording.own_tools import LISTED, OwnTool, OwnTools, judge_sight, listed_tools, ran_unmarked
from pepe_nb.recording.recorder import MARKED, check_workers, inside, opened
from pepe_nb.recording.streams import read_to_end
from pepe_nb.recording.turn import Turn
from pepe_nb.suites.case import Case
from pepe_nb.tools.environment import ToolRules, TryEnvironment
from pepe_nb.tools.threads import call_any
from pepe_nb.tools.tool import TOOL_NAME, Tool, described
from pepe_nb.traces.trace import new_id

_GIVEN = ("model", "history", "context", "session", "environment")
_MARK_IT = (
    "Mark it with @pn.tool, under the name that the model knows, and list the agent's tools in "
    "pn.FunctionAgent(function, tools=[...]), which is tools=[] if it has none"
)


class CallablePlayer(Player):
    """A function of the prompt. It gets those of `_GIVEN` that it has a parameter for.

    Args:
        cases: All that it will play, since they tell of its tools.
        tools_seen: Gives the tools that the store knows an agent of some name to have.
    """

    no_cache = "cache=True stores our own model calls, and a function makes its own. Leave it out."

    def __init__(
        self,
        agent: Callable[..., Any],
        model: Model | str | None,
        cases: Sequence[Case],
        tools_seen: Callable[[str], set[str]],
    ) -> None:
        self._agent = agent if isinstance(agent, FunctionAgent) else FunctionAgent(agent)
        self._function, self._model = self._agent.function, model
        inner = self._function.func if isinstance(self._function, functools.partial) else self._function
        self.name = self._agent.name or getattr(inner, "__name__", None) or type(inner).__name__
        self.label = str(model.name if isinstance(model, Model) else model or NO_MODEL)
        self.versioned = self._agent.version is not None
        try:
            signature = inspect.signature(self._function)
            parameters = list(signature.parameters.values())[1:]  # the first is the prompt, by any name
            self._defaults = {p.name: p.default for p in parameters if p.name in _GIVEN}
            if (default := self._defaults.get("context")) is not signature.empty and default:
                del self._defaults["context"]  # it is the function's own, such as a document to answer from
            signature.bind("", **self._defaults)
        except (TypeError, ValueError) as error:
            raise PepeError(
                f"{self.name} can't be an agent ({error}). "
                "It must take the prompt, and may take model, history, context, session and environment."
            ) from None
        if model is not None and "model" not in self._defaults:
            raise PepeError(
                f"{self.name} can't switch models: give it a `model` parameter, or leave out models=."
            )
        self._used = {name for case in cases for name in tools_used(case)}
        if not self._listed.listed:
            self._used |= tools_seen(self.name)
        checks = (check for case in cases for check in assertions_of(case.expect))
        self._forbidden = {name for key, name in checks if key == "tool_not_called"}

    def __getstate__(self) -> dict[str, Any]:
        derived = ("_listed", "_unlisted", "_tools")
        return {key: value for key, value in vars(self).items() if key not in derived}

    def _as_given(self) -> OwnTools:
        recorded = getattr(self._function, LISTED, None) if self._agent.tools is None else None
        return recorded or listed_tools(self._agent.tools)

    @functools.cached_property
    def _listed(self) -> OwnTools:
        given = self._as_given()
        return OwnTools({name: self._found(tool) for name, tool in given.known.items()}, given.listed)

    @functools.cached_property
    def _unlisted(self) -> Unlisted:
        return Unlisted(self._function)

    @functools.cached_property
    def _tools(self) -> OwnTools:
        if self._listed.listed:
            return self._listed
        return OwnTools(self._unlisted.tools(self._used, self._forbidden))

    def _found(self, tool: OwnTool) -> OwnTool:
        """With the function that has the tool's name where the agent is defined, if there is one."""
        if tool.function:
            return tool
        module = inspect.getmodule(getattr(self._function, "func", self._function))
        for scope in (named_by(self._function), vars(module) if module else {}):
            functions = {name: value for name, value in scope.items() if inspect.isfunction(value)}
            marked = (each for each in functions.values() if getattr(each, TOOL_NAME, None) == tool.name)
            if (found := next(marked, functions.get(tool.name))) and found is not self._function:
                return OwnTool(tool.name, found, tool.schema or described(found))
        return tool

    def fingerprint(self) -> str:
        model = model_hash(self._model) if isinstance(self._model, Model) else self._model
        version = self._agent.version
        what = code_of(self._function) if version is None else str(version)
        if not self._listed.listed:
            return digest(what, model)
        tools = self._as_given().known
        schemas = {name: tool.schema for name, tool in tools.items() if tool.schema}
        return digest(what, model, sorted(tools), schemas)

    def settings(self) -> dict[str, Any]:
        return {
            "function": self.name,
            "version": None if self._agent.version is None else str(self._agent.version),
            "tools": [{"name": name, **tool.schema} for name, tool in sorted(self._listed.known.items())],
            "tools_listed": self._listed.listed,
            "model": settings_of(self._model) if isinstance(self._model, Model) else {"name": self.label},
        }

    def secrets(self) -> list[str]:
        return secrets_of(self._model) if isinstance(self._model, Model) else []

    def check(self, cases: Sequence[Case], rules: ToolRules) -> list[Note]:
        """Only marked tools can be kept from running, so refuse before one of the others fires."""
        if self._defaults.get("environment") is inspect.Parameter.empty and not rules.environment:
            raise PepeError(
                f"{self.name} takes an environment, and was given none. Run it with environment= "
                "(--environment), or give the parameter a default."
            )
        if rules.holds_actions and not self._listed.listed and self._unlisted.hides_tools:
            raise PepeError(
                f"{self.name} offers a model tools, and we can't hold back one that we don't know of. "
                "List them all in pn.FunctionAgent(function, tools=[...]), which is tools=[] if it has none; "
                f"{OR_LET_IT_RUN}"
            )
        for case in cases if rules.holds_actions and self._tools.unmarked else ():
            environment = _knowing(environment_for(case, rules), self._tools)
            if acting := {name for name in self._tools.unmarked if not environment.lets_run(name)}:
                raise refusal(self.name, acting, _MARK_IT)
        remembers = self._defaults.keys() & {"history", "context", "session"}
        if not remembers and any(case.later_prompts for case in cases):
            return [Note("no_memory", self.name)]
        return []

    @asynccontextmanager
    async def tools(self, environment: TryEnvironment, clients: Clients) -> AsyncIterator[ToolFinder]:
        _knowing(environment, self._listed)

        def named(name: str) -> Tool | None:
            """Never a method or a closure that we merely know of, since it may hold the real thing."""
            method: Any = getattr(environment.value, name, None)
            if getattr(method, TOOL_NAME, None) == name:
                return Tool(method)
            tool = self._found(self._listed.known.get(name, OwnTool(name)))
            if tool.function and (tool.marked or name in self._tools.known):
                return Tool(tool.function)
            marked = list(MARKED.get(name, {}).values())
            return Tool(marked[0]) if len(marked) == 1 and "." not in marked[0].__qualname__ else None

        yield named

    @asynccontextmanager
    async def session(
        self, case: Case | None, repeat: int, environment: TryEnvironment, clients: Clients
    ) -> AsyncIterator[Answerer]:
        tools, session, turns = self._tools, f"eval-{new_id()}", 0
        _knowing(environment, tools)

        async def answer(turn: Turn) -> None:
            nonlocal turns
            turns += 1
            keywords = self._keywords(turn, case, session, first=turns == 1)
            if "environment" in self._defaults and environment.rules.environment:
                keywords["environment"], environment.aimed = environment.value, True
            turn.wants_estimate = True
            try:
                await self._play(turn, keywords)
            finally:
                turn.settle()
                judge_sight(turn, tools)
                # The checks need a tool's defaults, to know that one spelt out is no difference.
                called = {name: schema for name, tool in turn.called.items() if (schema := described(tool))}
                turn.tool_schemas = called | turn.tool_schemas
            unheld = [
                call for call in ran_unmarked(turn) if not environment.lets_run(call.name or "", call.args)
            ]
            if names := sorted({call.name or "" for call in unheld}):
                raise Fault(
                    f"{', '.join(names)} really ran, since only tools marked @pn.tool can be held back. "
                    'Mark it, or use environment= or tool_results="live"',
                    "unsafe",
                )

        yield answer

    def _keywords(self, turn: Turn, case: Case | None, session: str, *, first: bool) -> dict[str, Any]:
        takes = self._defaults.keys()
        told = takes & {"history", "context"}
        if first and not told and needs_earlier(case, turn.earlier):
            raise PepeError(
                f"this case starts from a history, which {self.name} can't take: "
                "give it a `history` parameter, or `context` to get the earlier tool results too"
            )
        keywords: dict[str, Any] = {name: getattr(turn, name) for name in told}
        if self._model is not None or self._defaults.get("model") is inspect.Parameter.empty:
            keywords["model"] = self._model
        # An optional one may mean something else, such as an HTTP session, so it is left unless needed.
        needed = bool(case and case.is_conversation) and not told
        if "session" in takes and (needed or self._defaults["session"] is inspect.Parameter.empty):
            keywords["session"] = session
        return keywords

    async def _play(self, turn: Turn, keywords: dict[str, Any]) -> None:
        def call() -> Any:
            turn.busy = True
            try:
                return self._function(turn.prompt, **keywords)
            finally:
                turn.busy = False

        with opened(turn), inside(turn):
            try:
                if inspect.iscoroutinefunction(self._function):
                    value = await self._function(turn.prompt, **keywords)
                else:
                    value = await call_any(call)
                turn.take(await read_to_end(value, lambda: turn.abandoned))
            except RuntimeError as error:
                if "different event loop" in str(error) or "different loop" in str(error):
                    raise PepeError(f'{describe(error)}. Run it with loop="notebook".') from None
                raise
        await check_workers(turn)


def _knowing(environment: TryEnvironment, tools: OwnTools) -> TryEnvironment:
    for name, tool in tools.known.items():
        environment.know(name, tool.kind, tool.schema)
    return environment
