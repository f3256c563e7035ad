"""Our tool loop: ask the model, run what it asks for, and go round until it answers."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from pepe_nb import limits
from pepe_nb.agents.agent import Agent, ConfiguredAgent
from pepe_nb.agents.introspect import code_of
from pepe_nb.agents.player import Answerer, Clients, Player, Scene
from pepe_nb.agents.tools.builtin import BUILTIN, NEED_PERMISSION, builtin_tool
from pepe_nb.agents.tools.files import Denied, Sandbox
from pepe_nb.agents.tools.recorded import StandIn
from pepe_nb.agents.tools.tool import InvalidArguments, Tool
from pepe_nb.errors import PepeError
from pepe_nb.jsonio import digest
from pepe_nb.models.client import started
from pepe_nb.models.model import Model, model_hash, secrets_of
from pepe_nb.models.wire import Answer, Json, ToolResult
from pepe_nb.recording.threads import call_any, in_thread
from pepe_nb.recording.turn import Turn, describe, set_result
from pepe_nb.traces.step import Step

_STUCK_ROUNDS = 10


class LoopPlayer(Player):
    """An Agent on one model.

    Args:
        allowed: The shell and script tools that may run.
        recorded: Descriptions of the tools in the cases' recordings, if those are to answer.
    """

    model: Model

    def __init__(
        self, agent: Agent, model: Model, allowed: frozenset[str], recorded: dict[str, Json] | None = None
    ) -> None:
        self.agent, self.name, self.label = agent, agent.name, str(model.name)
        self.model = model if agent.temperature is None else replace(model, temperature=agent.temperature)
        self._allowed = allowed
        self._workspace = Path(agent.workspace).expanduser().absolute() if agent.workspace else None
        # A tool that was taken from the agent must stay missing, or the replay would hide its loss.
        # Only an agent that names no tool beyond the built-in ones is taken to leave them to the recordings.
        listed = agent.lacking if isinstance(agent, ConfiguredAgent) else ()
        self._lends = not listed and not any(map(callable, agent.tools))
        self._schemas = {
            name: schema
            for name, schema in (recorded or {}).items()
            if name not in BUILTIN and (self._lends or any(fnmatchcase(name, entry) for entry in listed))
        } | {name: tool.schema for name, tool in self._tools.items()}

    def __getstate__(self) -> dict[str, Any]:
        # The tools' generated classes don't pickle.
        return {key: value for key, value in vars(self).items() if key != "_tools"}

    @cached_property
    def _tools(self) -> dict[str, Tool]:
        tools = (builtin_tool(tool) if isinstance(tool, str) else Tool(tool) for tool in self.agent.tools)
        return {tool.name: tool for tool in tools}

    def fingerprint(self) -> str:
        code = [code_of(tool, depth=0) for tool in self.agent.tools if callable(tool)]
        agent = self.agent
        return digest(agent.system_prompt, self._schemas, code, agent.max_iterations, model_hash(self.model))

    def secrets(self) -> list[str]:
        return secrets_of(self.model)

    @property
    def takes_the_machine(self) -> bool:
        return self.model.api == "local" and not self.model.recordings

    def start(self) -> None:
        self.model = started(self.model)

    @asynccontextmanager
    async def session(self, scene: Scene, clients: Clients) -> AsyncIterator[Answerer]:
        sandbox = Sandbox(self._workspace)
        try:
            yield partial(self._converse, scene, clients, sandbox)
        finally:
            if sandbox.copied:
                await asyncio.shield(in_thread(sandbox.discard))

    async def _converse(self, scene: Scene, clients: Clients, sandbox: Sandbox, turn: Turn) -> None:
        client, schemas = clients[self.model], list(self._schemas.values())
        messages: list[Json] = [*turn.history, {"role": "user", "content": turn.prompt}]
        used_ids: set[str] = set()
        rounds: list[str] = []
        functions = {name: tool.function for name, tool in self._tools.items()}
        stand_in = (
            StandIn(scene.case.tool_results or [], functions)
            if scene.case and scene.tool_results != "live"
            else None
        )
        begun = ""  # of a reply that the model paused
        while True:
            answer = await client.ask(
                self.agent.system_prompt, messages, schemas, repeat=scene.repeat, used_ids=used_ids
            )
            usage = self._note(answer, turn, client.notes)
            if answer.problem or not (answer.calls or answer.paused):
                turn.reply = (begun + answer.text or None) if answer.problem else begun + answer.text
                turn.error = answer.problem
                return
            begun = "" if answer.calls else begun + answer.text
            steps = [Step("tool", call.name, args=call.args) for call in answer.calls]
            turn.steps += steps
            if stop := self._reason_to_stop(rounds, steps):
                for step in steps:
                    step.status, step.reason = "denied", "the turn was stopped"
                raise PepeError(stop)
            for step in steps:
                if note := await self._call(step, turn, sandbox, stand_in):
                    usage.notes += (note,)
            results = [
                ToolResult(call.id, step.text or "", step.status != "ok")
                for call, step in zip(answer.calls, steps, strict=True)
            ]
            messages += [answer.message, *(client.wire.tool_results(results) if results else [])]
            rounds.append(repr([(step.name, step.args, step.text) for step in steps]))

    def _note(self, answer: Answer, turn: Turn, notes: list[str]) -> Step:
        usage = Step(
            "usage", self.label, tokens_in=answer.tokens_in, tokens_out=answer.tokens_out, cost=answer.cost,
            seconds=answer.stored_seconds, cached=answer.stored_seconds is not None, notes=tuple(notes),
        )  # fmt: skip
        turn.steps.append(usage)
        if answer.text:
            turn.steps.append(Step("assistant", text=answer.text))
        return usage

    def _reason_to_stop(self, rounds: list[str], steps: list[Step]) -> str | None:
        if len(rounds) >= self.agent.max_iterations:
            return f"hit the step limit: still calling tools after max_iterations={self.agent.max_iterations}"
        if len(rounds) >= _STUCK_ROUNDS and len(set(rounds[-_STUCK_ROUNDS:])) <= 2:
            return (
                f"hit the step limit: stuck in a loop, with the same calls and results {_STUCK_ROUNDS} times"
            )
        if len(steps) > limits.CALLS_PER_STEP:
            return (
                f"hit the step limit: {len(steps):,} calls at once, where {limits.CALLS_PER_STEP} is the most"
            )
        return None

    async def _call(self, step: Step, turn: Turn, sandbox: Sandbox, stand_in: StandIn | None) -> str | None:
        """Answer one call, and return any note for the user. What goes wrong is shown to the model."""
        name, note, keywords = step.name or "", None, None
        if name not in self._schemas:
            step.status = "unknown"
            step.text = f"Error: unknown tool {name}. The tools are: {', '.join(self._schemas) or 'none'}."
            return None
        turn.tool_schemas[name] = {key: self._schemas[name][key] for key in ("description", "parameters")}
        try:
            if not isinstance(step.args, dict):
                raise InvalidArguments("they are not a JSON object")
            if stand_in and name not in self._tools:
                stand_in.answer(step)
                return (
                    f"{name} came from the recordings, as {self.name} doesn't list it"
                    if self._lends
                    else None
                )
            tool = self._tools[name]
            keywords = tool.keywords(step.args)
            if stand_in:
                stand_in.answer(step)
                return None
            if tool.builtin and name in NEED_PERMISSION and name not in self._allowed:
                step.reason = f'denied; allow it with allow_tools=["{name}"] or --allow-tools {name}'
                note = f"{name} was {step.reason}"
                raise Denied(f"{name} is not allowed to run here")
            set_result(step, await call_any(tool.function, *[sandbox][: tool.builtin], **keywords))
        except InvalidArguments as error:
            step.status, step.text = "invalid", f"Error: invalid arguments for {name}: {error}"
        except Denied as error:
            step.status, step.text = "denied", f"Error: {error}."
            step.reason = step.reason or f"denied: {error}"
        except (Exception, SystemExit) as error:
            # Without keywords it was a validator of the user's that failed, and the tool never ran.
            step.status, step.text = "invalid" if keywords is None else "error", f"Error: {describe(error)}"
        return note
