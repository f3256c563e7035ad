"""Any function as an agent."""

import functools
import importlib
import inspect
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from types import ModuleType
from typing import Any

from pepe_nb.agents.introspect import code_of, tools_within
from pepe_nb.agents.player import NO_MODEL, Clients, Question
from pepe_nb.agents.tools.recorded import StandIn
from pepe_nb.errors import PepeError, unknown
from pepe_nb.jsonio import digest
from pepe_nb.models.model import Model, model_hash, secrets_of
from pepe_nb.traces.recording import MARKED_NAMES, watching
from pepe_nb.traces.threads import call_any
from pepe_nb.traces.turn import Turn, describe


class CallablePlayer:
    """A function of the prompt. It gets `model` (as given, not resolved) and `history` if it names them."""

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
                f"{self.name} can't be an agent ({error}). It must take the prompt, and may take model and history."
            ) from None
        if model is not None and "model" not in self._asks:
            raise PepeError(
                f"{self.name} can't switch models: give it a `model` parameter, or leave out models=."
            )
        self._marked, self._unmarked = tools_within(function)

    def fingerprint(self) -> str:
        return digest(
            code_of(self._function),
            model_hash(self._model) if isinstance(self._model, Model) else self._model,
        )

    def secrets(self) -> list[str]:
        return secrets_of(self._model) if isinstance(self._model, Model) else []

    def check_can_stand_in(self, tools: Iterable[str]) -> None:
        """Only marked tools can be kept from running, so refuse before one of the others fires."""
        unmarked = sorted(name for name in set(tools) if name in self._unmarked or name not in MARKED_NAMES)
        if unmarked or not self._marked:
            raise PepeError(
                f'tool_results="recorded" can only stand in for tools marked @pn.tool, and {self.name} would really '
                f"run {', '.join(unmarked) or 'its tools'}. Mark every tool that it has."
            )

    async def play(self, question: Question, turn: Turn, clients: Clients) -> None:
        if question.history and "history" not in self._asks:
            raise PepeError(
                f"this case starts from a history, which {self.name} can't take: give it a `history` parameter"
            )
        keywords: dict[str, Any] = {}
        if "history" in self._asks:
            keywords["history"] = [dict(message) for message in question.history]
        if self._model is not None or self._asks.get("model"):
            keywords["model"] = self._model
        if question.recordings is not None:
            turn.stand_in = StandIn(question.recordings, raising=True)
        with watching(turn):
            try:
                turn.take(await call_any(self._function, question.prompt, **keywords))
            except RuntimeError as error:
                if "different event loop" in str(error) or "different loop" in str(error):
                    raise PepeError(f'{describe(error)}. Run it with loop="notebook".') from None
                raise
        marks = self._marked or any(step.kind == "tool" for step in turn.steps)
        seen = turn.reported or (marks and not question.watched & self._unmarked)
        turn.tools_visible = bool(seen) and (turn.tools_visible or turn.reported)
        if turn.stand_in and turn.unmarked_calls:
            names = ", ".join(sorted(turn.unmarked_calls))
            raise PepeError(f"{names} really ran: only tools marked @pn.tool can be answered from recordings")


def import_module(name: str) -> ModuleType:
    """Import a module of the user's, by dotted name or by file, as `python -m` would find it."""
    folder = Path.cwd()
    if name.endswith(".py"):
        folder, name = Path(name).resolve().parent, Path(name).stem
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
    try:
        return importlib.import_module(name)
    except Exception as error:
        raise PepeError(f"Can't import {name} from {folder}: {describe(error)}") from error


def import_agent(reference: str) -> Any:
    """What `module:name` refers to."""
    module, _, path = reference.rpartition(":")
    found: Any = import_module(module)
    for name in path.split("."):
        if not hasattr(found, name):
            raise PepeError(f"In {module}: {unknown('agent', name, (n for n in dir(found) if n[0] != '_'))}")
        found = getattr(found, name)
    return found
