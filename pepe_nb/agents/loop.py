"""Our tool loop: ask the model, run what it asks for, and go round until it answers."""

import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from pepe_nb import limits
from pepe_nb.agents.agent import Agent, ResolvedAgent
from pepe_nb.agents.introspect import code_of
from pepe_nb.agents.player import Answerer, Clients, Player, Scene
from pepe_nb.agents.tools.builtin import BUILTIN, builtin_tool
from pepe_nb.agents.tools.files import Sandbox
from pepe_nb.agents.tools.mcp import Mcp, running
from pepe_nb.agents.tools.recorded import live_actions_warning, recorded_schemas
from pepe_nb.agents.tools.tool import Tool, schema_of
from pepe_nb.agents.tools.toolbox import Toolbox
from pepe_nb.errors import PepeError, require
from pepe_nb.jsonio import digest
from pepe_nb.models.client import Client, started
from pepe_nb.models.model import Model, model_hash, secrets_of, settings_of
from pepe_nb.models.wire import Json
from pepe_nb.recording.threads import in_thread
from pepe_nb.recording.turn import Turn
from pepe_nb.suites.case import Case
from pepe_nb.suites.offered import INFERRED, lists_its_tools
from pepe_nb.text import plural
from pepe_nb.traces.message import Message
from pepe_nb.traces.step import Step

_STUCK_ROUNDS = 10


class LoopPlayer(Player):
    """An Agent on one model.

    Args:
        allowed: The shell and script tools that may run.
        cases: All that it will play, since their recordings may supply its prompt and tools.
    """

    model: Model

    def __init__(
        self,
        agent: Agent,
        model: Model,
        allowed: frozenset[str],
        cases: Sequence[Case] = (),
        tool_results: str = "live",
    ) -> None:
        self.agent, self.name, self.label = ResolvedAgent.of(agent), agent.name, str(model.name)
        self.model = model if agent.temperature is None else replace(model, temperature=agent.temperature)
        self._allowed = allowed
        self._workspace = Path(agent.workspace).expanduser().absolute() if agent.workspace else None
        self._servers = [tool for tool in agent.tools if isinstance(tool, Mcp)]
        recorded = {} if tool_results == "live" or self.agent.recorded_tools else recorded_schemas(cases)
        # A tool that was taken from the agent must stay missing, or the replay would hide its loss.
        # Only an agent that names no tool beyond the built-in ones is taken to leave them to the recordings.
        lacking = self.agent.lacking
        lends = lacking is None and all(isinstance(tool, str) for tool in agent.tools)
        self._schemas = {
            name: schema
            for name, schema in recorded.items()
            if name not in BUILTIN and (lends or any(fnmatchcase(name, entry) for entry in lacking or ()))
        }
        self._notes = {
            name: f"{name} came from the recordings, as {self.name} doesn't list it"
            for name in (self._schemas if lends else ())
        }
        given = (schema_of(tool) for tool in agent.tools if isinstance(tool, Mapping))
        own = {name: tool.schema for name, tool in self._tools.items()} | {s["name"]: s for s in given}
        lent, self._schemas = set(self._schemas), self._schemas | own
        # Cases with one system prompt were one agent's, so each tells of tools that the others had on offer.
        setups: dict[str, list[Case]] = {}
        for case in cases if self.agent.recorded_prompt or self.agent.recorded_tools else ():
            setups.setdefault(case.system_prompt or "", []).append(case)
        self._setups = {prompt: recorded_schemas(alike) for prompt, alike in setups.items()}
        logged = {
            name
            for case in cases
            for name, tool in (case.tool_schemas or {}).items()
            if tool.get("parameters")
        }
        offered = lent.union(*self._setups.values()) if self.agent.recorded_tools else lent
        self._inferred = offered - logged - own.keys()

    def __getstate__(self) -> dict[str, Any]:
        # The tools' generated classes don't pickle.
        return {key: value for key, value in vars(self).items() if key != "_tools"}

    @cached_property
    def _tools(self) -> dict[str, Tool]:
        given = (tool for tool in self.agent.tools if isinstance(tool, str) or callable(tool))
        tools = (builtin_tool(tool) if isinstance(tool, str) else Tool(tool) for tool in given)
        return {tool.name: tool for tool in tools}

    @property
    def takes_the_machine(self) -> bool:
        return self.model.api == "local" and not self.model.recordings

    def fingerprint(self) -> str:
        agent = self.agent
        code: list[Any] = [code_of(tool, depth=0) for tool in agent.tools if callable(tool)]
        code += [[server.label, server.tools, server.prefix] for server in self._servers]
        prompt = sorted(self._setups) if agent.recorded_prompt else agent.system_prompt
        schemas = "recorded" if agent.recorded_tools else self._schemas
        return digest(prompt, schemas, code, agent.max_iterations, model_hash(self.model))

    def settings(self) -> dict[str, Any]:
        recorded = {name: schema for setup in self._setups.values() for name, schema in setup.items()}
        tools = recorded if self.agent.recorded_tools else self._schemas
        prompts = self._setups if self.agent.recorded_prompt else [self.agent.system_prompt]
        return {
            "system_prompt": "\n\n---\n\n".join(filter(None, prompts)),
            "tools": list(tools.values()),
            "model": settings_of(self.model),
            "max_iterations": self.agent.max_iterations,
        } | ({"mcp": [server.label for server in self._servers]} if self._servers else {})

    def secrets(self) -> list[str]:
        return secrets_of(self.model) + [secret for server in self._servers for secret in server.secrets()]

    def check(self, scenes: Sequence[Scene]) -> list[str]:
        if self._servers:
            require("mcp", "mcp")
        cases = list({id(scene.case): scene.case for scene in scenes if scene.case}.values())
        bare = [case for case in cases if not case.system_prompt]
        notes = []
        if self.agent.recorded_prompt and bare:
            kept_none = len(bare) == len(cases) and all(case.tool_results is None for case in cases)
            if self.agent.recorded_tools and kept_none and not any(self._setups.values()):
                raise PepeError(
                    f"Agent {self.name!r} replays the system prompt and tools that a case kept, and these "
                    "kept none. Promote with actions=True or keep_tool_results=True, or pass another agent."
                )
            notes.append(f"{plural(len(bare), 'case')} kept no system prompt, so {self.name} has none there.")

        def runs(name: str) -> bool:
            """Built-in tools write to a copy or need allowing, and a server's are unknown until it starts."""
            if tool := self._tools.get(name):
                return not tool.builtin
            return name not in self._schemas and any(name.startswith(mcp.prefix) for mcp in self._servers)

        declared = {name: tool.kind for name, tool in self._tools.items() if tool.kind}
        return notes + live_actions_warning(scenes, self.name, declared, runs)

    def start(self) -> None:
        self.model = started(self.model)

    @asynccontextmanager
    async def session(self, scene: Scene, clients: Clients) -> AsyncIterator[Answerer]:
        sandbox, case = Sandbox(self._workspace), scene.case
        system = (
            (case.system_prompt or "") if case and self.agent.recorded_prompt else self.agent.system_prompt
        )
        schemas = self._recorded(case) if case and self.agent.recorded_tools else self._schemas
        guessed = bool(case and self.agent.recorded_tools and not lists_its_tools(case.tool_schemas))
        toolbox = Toolbox(scene, schemas, self._tools, sandbox, self._allowed, self._notes, partial=guessed)
        for server in self._servers:
            toolbox.add(await clients.shared(server.key, partial(running, server)))
        try:
            yield partial(self._converse, clients[self.model], system, toolbox, scene.repeat)
        finally:
            if sandbox.copied:
                await asyncio.shield(in_thread(sandbox.discard))

    def _recorded(self, case: Case) -> dict[str, Json]:
        """The tools that the log says were on offer, or else all that its agent is known to have had."""
        own = recorded_schemas([case])
        if case.tool_schemas and lists_its_tools(case.tool_schemas):
            return {name: own[name] for name in (*case.tool_schemas, *own)}
        return self._setups.get(case.system_prompt or "", own)

    async def _converse(self, client: Client, system: str, toolbox: Toolbox, repeat: int, turn: Turn) -> None:
        turn.system_prompt, turn.tool_kinds = system or None, dict(toolbox.kinds)
        turn.tool_schemas = {
            name: {
                "description": schema["description"],
                INFERRED if name in self._inferred else "parameters": schema["parameters"],
            }
            for name, schema in toolbox.schemas.items()
        }
        messages, schemas = [*turn.earlier, Message("user", turn.prompt)], list(toolbox.schemas.values())
        rounds: list[str] = []
        begun = ""  # of a reply that the model paused
        while True:
            answer = await client.ask(system, messages, schemas, repeat=repeat)
            message, calls = answer.message, answer.message.calls
            turn.cost_estimated = turn.cost_estimated or answer.cost_estimated
            turn.steps += [answer.usage, *answer.hosted]
            turn.steps += [Step("assistant", text=said) for said in (answer.commentary, answer.text) if said]
            if answer.problem or not (calls or answer.paused):
                turn.reply = (begun + answer.text or None) if answer.problem else begun + answer.text
                turn.error, turn.finish_reason, turn.refused = answer.problem, message.finish, message.refused
                return
            begun = "" if calls else begun + answer.text
            for call in calls:
                call.status = "unanswered"
            turn.steps += calls
            if stop := self._reason_to_stop(rounds, calls):
                for call in calls:
                    call.status, call.reason = "denied", "the turn was stopped"
                raise PepeError(stop)
            for call in calls:
                await toolbox.answer(call)
            messages.append(message)
            rounds.append(repr([(call.name, call.args, call.text) for call in calls]))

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
