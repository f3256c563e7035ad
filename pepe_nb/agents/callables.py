"""Any function as an agent."""

import functools
import importlib
import inspect
import sys
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from pepe_nb.agents.introspect import Reachable, code_of, tools_within
from pepe_nb.agents.player import NO_MODEL, Answerer, Clients, Player, Scene
from pepe_nb.agents.tools.recorded import StandIn
from pepe_nb.checks.grading import assertions_of
from pepe_nb.errors import PepeError, unknown
from pepe_nb.jsonio import digest
from pepe_nb.models.model import Model, model_hash, secrets_of
from pepe_nb.recording.recorder import MARKED_NAMES, watching
from pepe_nb.recording.threads import call_any
from pepe_nb.recording.turn import Turn, describe


class CallablePlayer(Player):
    """A function of the prompt. It gets `model` (as given, not resolved) and `history` if it names them."""

    cannot = dict.fromkeys(
        ["cache"], "cache=True stores our own model calls, and a function makes its own. Leave it out."
    )

    def __init__(self, function: Callable[..., Any], model: Model | str | None) -> None:
        self._function, self._model = function, model
        inner = function.func if isinstance(function, functools.partial) else function
        self.name: str = getattr(inner, "__name__", type(inner).__name__)
        self.label = str(model.name if isinstance(model, Model) else model or NO_MODEL)
        try:
            signature = inspect.signature(function)
            self._asks = {
                name: parameter.default is parameter.empty
                for name, parameter in signature.parameters.items()
                if name in ("model", "history")
            }
            signature.bind("", **self._asks)
        except (TypeError, ValueError) as error:
            raise PepeError(
                f"{self.name} can't be an agent ({error}). "
                "It must take the prompt, and may take model and history."
            ) from None
        if model is not None and "model" not in self._asks:
            raise PepeError(
                f"{self.name} can't switch models: give it a `model` parameter, or leave out models=."
            )

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_tools"}  # they may not pickle

    @functools.cached_property
    def _tools(self) -> Reachable:
        return tools_within(self._function)

    def fingerprint(self) -> str:
        return digest(
            code_of(self._function),
            model_hash(self._model) if isinstance(self._model, Model) else self._model,
        )

    def secrets(self) -> list[str]:
        return secrets_of(self._model) if isinstance(self._model, Model) else []

    def check(self, scenes: Sequence[Scene]) -> list[str]:
        """Only marked tools can be kept from running, so refuse before one of the others fires."""
        if cases := [scene.case for scene in scenes if scene.case and scene.tool_results != "live"]:
            names = {call.name for case in cases for call in case.tool_results or []}
            self._refuse_to_run(self._tools.unmarked_among(names) | (names - MARKED_NAMES))
        return []

    def _refuse_to_run(self, unmarked: set[str]) -> None:
        if unmarked or not self._tools.marked:
            raise PepeError(
                f'tool_results="recorded" can only stand in for tools marked @pn.tool, and {self.name} '
                f"would really run {', '.join(sorted(unmarked)) or 'its tools'}. Mark every tool that it "
                "has, under the name that the model knows."
            )

    @asynccontextmanager
    async def session(self, scene: Scene, clients: Clients) -> AsyncIterator[Answerer]:
        yield partial(self._play, scene)

    async def _play(self, scene: Scene, turn: Turn) -> None:
        if turn.history and "history" not in self._asks:
            raise PepeError(
                f"this case starts from a history, which {self.name} can't take: "
                "give it a `history` parameter"
            )
        keywords: dict[str, Any] = {}
        if "history" in self._asks:
            keywords["history"] = [dict(message) for message in turn.history]
        if self._model is not None or self._asks.get("model"):
            keywords["model"] = self._model
        unmarked = self._tools.unmarked_among(
            name
            for key, name in assertions_of(scene.case.expect if scene.case else {})
            if key == "tool_not_called"
        )
        if scene.case and scene.tool_results != "live":
            self._refuse_to_run(unmarked)
            turn.stand_in = StandIn(scene.case.tool_results or [], self._tools.marked)
        with watching(turn):
            try:
                turn.take(await call_any(self._function, turn.prompt, **keywords))
            except RuntimeError as error:
                if "different event loop" in str(error) or "different loop" in str(error):
                    raise PepeError(f'{describe(error)}. Run it with loop="notebook".') from None
                raise
        marks = bool(self._tools.marked) or any(step.kind == "tool" for step in turn.steps)
        turn.tools_visible = turn.reported or (turn.tools_visible and marks and not unmarked)
        if turn.stand_in and turn.unmarked_calls:
            names = ", ".join(sorted(turn.unmarked_calls))
            raise PepeError(f"{names} really ran: only tools marked @pn.tool can be answered from recordings")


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
