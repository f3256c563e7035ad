"""Any function as an agent."""

import functools
import importlib
import inspect
import sys
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from pepe_nb.agents.function_agent import FunctionAgent, schemas_of, toolbox_of
from pepe_nb.agents.introspect import Reachable, code_of, tools_within
from pepe_nb.agents.player import NO_MODEL, Answerer, Clients, Player, Scene
from pepe_nb.agents.tools.recorded import StandIn, live_actions_warning
from pepe_nb.checks.grading import assertions_of
from pepe_nb.errors import PepeError, unknown
from pepe_nb.jsonio import digest
from pepe_nb.models.model import Model, model_hash, secrets_of, settings_of
from pepe_nb.recording.recorder import MARKED_NAMES, TOOL_KIND, inside, opened
from pepe_nb.recording.returned import is_plumbing
from pepe_nb.recording.sight import Toolbox, judge_sight, ran_unmarked
from pepe_nb.recording.streams import read_to_end
from pepe_nb.recording.threads import call_any
from pepe_nb.recording.turn import Turn, describe
from pepe_nb.suites.case import Case, prompts_of
from pepe_nb.traces.trace import new_id

_LIST_THEM = "pn.FunctionAgent(function, tools=[...])"


class CallablePlayer(Player):
    """A function of the prompt. It gets `model` (as given), `history`, `context` and `session` by name."""

    cannot = dict.fromkeys(
        ["cache"], "cache=True stores our own model calls, and a function makes its own. Leave it out."
    )

    def __init__(self, agent: Callable[..., Any], model: Model | str | None) -> None:
        self._agent = agent if isinstance(agent, FunctionAgent) else FunctionAgent(agent)
        self._function, self._model = self._agent.function, model
        inner = self._function.func if isinstance(self._function, functools.partial) else self._function
        self.name = self._agent.name or getattr(inner, "__name__", None) or type(inner).__name__
        self.label = str(model.name if isinstance(model, Model) else model or NO_MODEL)
        if self._agent.version is None:
            self.doubt = (
                f"We can't tell whether {self.name} has changed since that run began: its prompt may be in "
                "a dict, another module or a framework's object. If it has, start a new run. "
                'pn.FunctionAgent(function, version="...") says when it changes.'
            )
        try:
            signature = inspect.signature(self._function)
            parameters = list(signature.parameters.values())[1:]  # the first is the prompt, by any name
            self._defaults = {
                p.name: p.default for p in parameters if p.name in ("model", "history", "context", "session")
            }
            if (default := self._defaults.get("context")) is not signature.empty and default:
                del self._defaults["context"]  # it is the function's own, such as a document to answer from
            signature.bind("", **self._defaults)
        except (TypeError, ValueError) as error:
            raise PepeError(
                f"{self.name} can't be an agent ({error}). "
                "It must take the prompt, and may take model, history, context and session."
            ) from None
        if model is not None and "model" not in self._defaults:
            raise PepeError(
                f"{self.name} can't switch models: give it a `model` parameter, or leave out models=."
            )

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key not in ("_found", "_listed")}

    @functools.cached_property
    def _found(self) -> Reachable:
        return tools_within(self._function)

    @functools.cached_property
    def _listed(self) -> Toolbox | None:
        if self._agent.tools is None:
            return None
        listed = toolbox_of(self._agent.tools)
        return toolbox_of(self._agent.tools, self._found.marked) if listed.unmarked else listed

    def _toolbox(self, named: Iterable[str] = ()) -> Toolbox:
        """The tools as listed, or else as far as they are found. Any function of these names is one."""
        if self._listed:
            return self._listed
        marked = self._found.marked
        kinds = {name: kind for name, tool in marked.items() if (kind := getattr(tool, TOOL_KIND, None))}
        return Toolbox(marked, frozenset(self._found.unmarked_among(named)), kinds=kinds)

    def fingerprint(self) -> str:
        model = model_hash(self._model) if isinstance(self._model, Model) else self._model
        version = self._agent.version
        what = code_of(self._function) if version is None else str(version)
        if (tools := self._listed) is None:
            return digest(what, model)
        return digest(what, model, sorted({*tools.marked, *tools.unmarked}), tools.schemas)

    def settings(self) -> dict[str, Any]:
        tools = self._toolbox()
        names = sorted({*tools.marked, *tools.unmarked})
        return {
            "function": self.name,
            "version": None if self._agent.version is None else str(self._agent.version),
            "tools": [{"name": name, **tools.schemas.get(name, {})} for name in names],
            "tools_listed": tools.stated,
            "model": settings_of(self._model) if isinstance(self._model, Model) else {"name": self.label},
        }

    def secrets(self) -> list[str]:
        return secrets_of(self._model) if isinstance(self._model, Model) else []

    def check(self, scenes: Sequence[Scene]) -> list[str]:
        """Only marked tools can be kept from running, so refuse before one of the others fires."""
        notes = []
        if held := [scene for scene in scenes if scene.case and scene.tool_results != "live"]:
            recorded = (call for scene in held if scene.case for call in scene.case.tool_results or [])
            names = {call.name for call in recorded if not is_plumbing(call.name, call.result)}
            self._refuse_to_run(held[0], self._toolbox(names), names)
            if not self._listed:
                notes.append(
                    f"Only tools marked @pn.tool are kept from running, and any other that {self.name} has "
                    f"will really run. List them all in {_LIST_THEM} to be sure."
                )
        remembers = self._defaults.keys() & {"history", "context", "session"}
        if not remembers and any(scene.case and scene.case.later_prompts for scene in scenes):
            notes.append(
                f"{self.name} takes only the prompt, so it is told nothing of the earlier turns. "
                "Give it a `history` or `context` parameter, or `session` if it keeps its own memory."
            )
        return notes + live_actions_warning(scenes, self.name, self._toolbox().kinds)

    def _refuse_to_run(self, scene: Scene, tools: Toolbox, recorded: Iterable[str] = ()) -> None:
        unmarked = set(tools.unmarked)
        if not tools.stated:  # the recorded agent had these tools, so this one may well have them
            unmarked |= set(recorded) - MARKED_NAMES
        stand_in = StandIn(scene, {}, tools.kinds)
        unmarked = {name for name in unmarked if not stand_in.runs_live(name)}
        if unmarked or not (tools.marked or tools.stated):
            raise PepeError(
                f'tool_results="{scene.tool_results}" can only stand in for tools marked @pn.tool, and '
                f"{self.name} would really run {', '.join(sorted(unmarked)) or 'its tools'}. Mark every tool "
                f"that it has, under the name that the model knows, and list them in {_LIST_THEM}."
            )

    @asynccontextmanager
    async def session(self, scene: Scene, clients: Clients) -> AsyncIterator[Answerer]:
        tools, stand_in = self._toolbox(_tools_named(scene.case) if scene.case else ()), None
        declared = dict(tools.kinds)  # a tool that we did not know of adds its own kind when it is called
        if scene.case and scene.tool_results != "live":
            self._refuse_to_run(scene, tools)
            stand_in = StandIn(scene, tools.marked, declared)
        session, turns = f"eval-{new_id()}", 0

        async def answer(turn: Turn) -> None:
            nonlocal turns
            turns += 1
            keywords = self._keywords(turn, scene, session, first=turns == 1)
            turn.stand_in, turn.tool_kinds, turn.wants_estimate = stand_in, declared, True
            try:
                await self._play(turn, keywords)
            finally:
                turn.settle()
                judge_sight(turn, tools)
                # The checks need a tool's defaults, to know that one spelt out is no difference.
                turn.tool_schemas = schemas_of({**tools.marked, **turn.called}) | turn.tool_schemas
            if scene.case and turns == len(prompts_of(scene.case)) and _stopped_short(turn, scene.case):
                turn.error = turn.error or "the turn ended on a tool's result, before the reply was written"
            if stand_in and (ran := sorted(n for n in ran_unmarked(turn) if not stand_in.runs_live(n))):
                raise PepeError(
                    f"{', '.join(ran)} really ran: only tools marked @pn.tool can be answered from recordings"
                )

        yield answer

    def _keywords(self, turn: Turn, scene: Scene, session: str, *, first: bool) -> dict[str, Any]:
        takes = self._defaults.keys()
        told = takes & {"history", "context"}
        if first and not told and scene.needs(turn.earlier):
            raise PepeError(
                f"this case starts from a history, which {self.name} can't take: "
                "give it a `history` parameter, or `context` to get the earlier tool results too"
            )
        keywords: dict[str, Any] = {name: getattr(turn, name) for name in told}
        if self._model is not None or self._defaults.get("model") is inspect.Parameter.empty:
            keywords["model"] = self._model
        # An optional one may mean something else, such as an HTTP session, so it is left unless needed.
        needed = bool(scene.case and scene.case.is_conversation) and not told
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


def _stopped_short(turn: Turn, case: Case) -> bool:
    """Some agents end on a tool's result by design, so only a recording that went on shows it unfinished."""
    last = next((step for step in reversed(turn.steps) if step.kind in ("tool", "assistant")), None)
    if turn.reply is not None or last is None or last.kind != "tool" or is_plumbing(last.name, last.text):
        return False
    return bool(case.recorded) and case.recorded != last.text


def _tools_named(case: Case) -> set[str]:
    """The names that a case knows to be tools, and that it would matter not to see."""
    forbidden = {name for key, name in assertions_of(case.expect) if key == "tool_not_called"}
    return forbidden | {call.name for call in case.tool_results or []} | set(case.tool_schemas or {})


def import_module(name: str) -> ModuleType:
    """Import a module of the user's, by dotted name or by file, as `python -m` would find it."""
    folder, file = Path.cwd(), Path(name).resolve() if name.endswith(".py") else None
    if file:
        folder, name = file.parent, file.stem
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
    try:
        module = importlib.import_module(name)
    except (Exception, SystemExit) as error:  # a script's sys.exit(0) must not become ours
        raise PepeError(f"Can't import {name} from {folder}: {describe(error)}") from error
    if file and Path(getattr(module, "__file__", None) or "").resolve() != file:
        raise PepeError(f"Can't import {file}: another module is already called {name}. Rename the file.")
    return module


def import_agent(reference: str) -> Any:
    """What `module:name` refers to."""
    module, _, path = reference.rpartition(":")
    found: Any = import_module(module)
    for name in path.split("."):
        if not hasattr(found, name):
            raise PepeError(f"In {module}: {unknown('agent', name, (n for n in dir(found) if n[0] != '_'))}")
        found = getattr(found, name)
    return found
