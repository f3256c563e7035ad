"""Our tool loop: ask the model, run what it asks for, and go round until it answers."""

import re
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from pepe_nb import limits
from pepe_nb.agents.agent import Agent, ResolvedAgent, schemas_in
from pepe_nb.agents.fingerprint import code_of
from pepe_nb.agents.player import Answerer, Clients, Player, ToolFinder, environment_for, refusal
from pepe_nb.errors import Fault, PepeError, require
from pepe_nb.jsonio import digest
from pepe_nb.models.client import Client, started
from pepe_nb.models.model import Model, model_hash, secrets_of, settings_of
from pepe_nb.notes import Note
from pepe_nb.promotion.offered import INFERRED, inferred, lists_its_tools
from pepe_nb.recording.turn import Turn
from pepe_nb.suites.case import Case, earlier_of
from pepe_nb.text import shorten
from pepe_nb.tools.builtin import BUILTIN, builtin_tool
from pepe_nb.tools.environment import ToolRules, TryEnvironment
from pepe_nb.tools.files import working_in
from pepe_nb.tools.kinds import LOOKUP
from pepe_nb.tools.mcp import Mcp, on_environment, running
from pepe_nb.tools.tool import Runnable, Tool, answer_call, schema_of
from pepe_nb.traces.message import Message
from pepe_nb.traces.step import Step

Schemas = dict[str, dict[str, Any]]
_STUCK_ROUNDS = 10
# Types of tool in a model's options that only read, stay in the provider's sandbox, or are left to us to run.
_HOSTED_WITHOUT_EFFECT = re.compile(
    r"function|custom|namespace|local_shell|apply_patch|image_generation|url_context|advisor"
    r"|(?:\w+_)?search|web_fetch|code_(?:interpreter|execution)|bash|text_editor|computer|memory"
)


@dataclass
class _Talk:
    """One try's conversation with the model. It keeps the model's own messages, reasoning included.

    Attributes:
        any_tool: The schemas were inferred from calls, so the recorded agent may have had any other tool.
    """

    client: Client
    system: str
    schemas: Schemas
    tools: Mapping[str, Runnable]
    any_tool: bool
    environment: TryEnvironment
    repeat: int
    messages: list[Message] = field(default_factory=list)

    async def answer(self, call: Step) -> None:
        if call.name in self.schemas or self.any_tool:
            await answer_call(call, self.tools.get(call.name or ""), self.environment)
        else:
            call.status = "unknown"
            call.text = (
                f"Error: unknown tool {call.name}. The tools are: {', '.join(self.schemas) or 'none'}."
            )


class LoopPlayer(Player):
    """An Agent on one model.

    Args:
        allowed: The shell and script tools that may run.
        cases: All that it will play, since their recordings may supply its prompt and tools.
    """

    model: Model

    def __init__(
        self, agent: Agent, model: Model, allowed: frozenset[str], cases: Sequence[Case], rules: ToolRules
    ) -> None:
        self.agent, self.name, self.label = ResolvedAgent.of(agent), agent.name, str(model.name)
        self.model = model if agent.temperature is None else replace(model, temperature=agent.temperature)
        self._allowed = allowed
        self._workspace = Path(agent.workspace).expanduser().absolute() if agent.workspace else None
        self._servers = [tool for tool in agent.tools if isinstance(tool, Mcp)]
        recorded = _recorded_schemas(cases) if rules.holds_actions and not self.agent.recorded_tools else {}
        # A tool that was taken from the agent must stay missing, or the replay would hide its loss.
        # Only an agent that names no tool beyond the built-in ones is taken to leave them to the recordings,
        # and only where the user asked for those.
        lacking = self.agent.lacking
        lends = lacking is None and all(isinstance(tool, str) for tool in agent.tools)
        lends = lends and rules.tool_results != "auto"
        self._schemas = {
            name: schema
            for name, schema in recorded.items()
            if name not in BUILTIN and (lends or any(fnmatchcase(name, entry) for entry in lacking or ()))
        }
        self._unlisted = sorted(self._schemas) if lends else []
        given = [schema for tool in agent.tools if isinstance(tool, Mapping) for schema in schemas_in(tool)]
        own = {name: tool.schema for name, tool in self._tools.items()} | {s["name"]: s for s in given}
        lent, self._schemas = set(self._schemas), self._schemas | own
        # Cases with one system prompt were one agent's, so each tells of tools that the others had on offer.
        setups: dict[str, list[Case]] = {}
        for case in cases if self.agent.recorded_prompt or self.agent.recorded_tools else ():
            setups.setdefault(case.system_prompt or "", []).append(case)
        self._setups = {prompt: _recorded_schemas(alike) for prompt, alike in setups.items()}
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
        tools = (builtin_tool(t, t in self._allowed) if isinstance(t, str) else Tool(t) for t in given)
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

    def check(self, cases: Sequence[Case], rules: ToolRules) -> list[Note]:
        if self._servers:
            require("mcp", "mcp")
        if not rules.environment and any("{environment}" in server.label for server in self._servers):
            raise PepeError(f"An MCP server of {self.name} names {{environment}}, so pass environment=.")
        if rules.holds_actions and (hosted := _hosted_actions(self.model, rules)):
            raise refusal(f"The provider of {self.label}", hosted, "Give the agent that server as a pn.Mcp")
        if rules.environment:
            self._refuse_state_without_code(cases, rules)
        bare = [case for case in cases if self.agent.recorded_prompt and not case.system_prompt]
        kept_none = bare and len(bare) == len(cases) and all(case.tool_results is None for case in cases)
        if self.agent.recorded_tools and kept_none and not any(self._setups.values()):
            raise PepeError(
                f"Agent {self.name!r} replays the system prompt and tools that a case kept, and these "
                "kept none. Promote with actions=True or keep_tool_results=True, or pass another agent."
            )
        notes = [
            Note("no_system_prompt_kept", repr(shorten(case.name, 40)), agent=self.name) for case in bare
        ]
        return notes + [Note("tools_lent", name, agent=self.name) for name in self._unlisted]

    def _refuse_state_without_code(self, cases: Sequence[Case], rules: ToolRules) -> None:
        """An action that the recordings answer leaves the state as it was, whatever the model does."""
        for case in (case for case in cases if case.expect.get("state")):
            environment = environment_for(case, rules)
            schemas = self._recorded(case) if self.agent.recorded_tools else self._schemas
            for name in sorted(schemas.keys() - self._tools.keys()):
                environment.know(name, None, schemas[name])
                if environment.kind_of(name).kind != LOOKUP:
                    raise PepeError(
                        f"{self.name} has only a schema for {name}, so it can't change the state that "
                        'a case checks. Give it functions: pn.Agent(NAME, tools=[...], base="recorded").'
                    )

    def start(self) -> None:
        self.model = started(self.model)

    @asynccontextmanager
    async def tools(self, environment: TryEnvironment, clients: Clients) -> AsyncIterator[ToolFinder]:
        async with self._started(environment, clients) as tools:
            yield tools.get

    @asynccontextmanager
    async def _started(
        self, environment: TryEnvironment, clients: Clients
    ) -> AsyncIterator[dict[str, Runnable]]:
        """The tools that have code. Servers are shared by the run, unless each try has an environment."""
        tools: dict[str, Runnable] = dict(self._tools)
        async with AsyncExitStack() as stack:
            await stack.enter_async_context(working_in(self._workspace, environment))
            holder = clients
            if environment.rules.environment:
                stack.push_async_callback((holder := Clients(None)).close)
            for mcp in self._servers:
                if environment.rules.environment:
                    mcp = on_environment(mcp, environment)
                server = await holder.shared(mcp.key, partial(running, mcp))
                if twice := server.tools.keys() & {*tools, *self._schemas}:
                    raise Fault(f"two tools are named {min(twice)}; give pn.Mcp a prefix= or tools=", "model")
                tools |= server.tools
            for name, tool in tools.items():
                environment.know(name, tool.kind, tool.schema)
            yield tools

    @asynccontextmanager
    async def session(
        self, case: Case | None, repeat: int, environment: TryEnvironment, clients: Clients
    ) -> AsyncIterator[Answerer]:
        system = (
            (case.system_prompt or "") if case and self.agent.recorded_prompt else self.agent.system_prompt
        )
        schemas = self._recorded(case) if case and self.agent.recorded_tools else self._schemas
        any_tool = bool(case and self.agent.recorded_tools and not lists_its_tools(case.tool_schemas))
        for name in schemas.keys() - self._inferred:
            environment.know(name, None, schemas[name])
        async with self._started(environment, clients) as tools:
            schemas = schemas | {name: tool.schema for name, tool in tools.items()}
            talk = _Talk(clients[self.model], system, schemas, tools, any_tool, environment, repeat)
            yield partial(self._converse, talk)

    def _recorded(self, case: Case) -> Schemas:
        """The tools that the log says were on offer, or else all that its agent is known to have had."""
        own = _recorded_schemas([case])
        if case.tool_schemas and lists_its_tools(case.tool_schemas):
            return {name: own[name] for name in (*case.tool_schemas, *own)}
        return self._setups.get(case.system_prompt or "", own)

    async def _converse(self, talk: _Talk, turn: Turn) -> None:
        turn.system_prompt = talk.system or None
        turn.tool_kinds = {name: tool.kind for name, tool in talk.tools.items() if tool.kind}
        turn.tool_schemas = {
            name: {
                "description": schema["description"],
                INFERRED if name in self._inferred else "parameters": schema["parameters"],
            }
            for name, schema in talk.schemas.items()
        }
        messages, schemas = talk.messages, list(talk.schemas.values())
        messages += [*(() if messages else turn.earlier), Message("user", turn.prompt)]
        rounds: list[str] = []
        begun = ""  # of a reply that the model paused
        while True:
            answer = await talk.client.ask(talk.system, messages, schemas, repeat=talk.repeat)
            message, calls = answer.message, answer.message.calls
            messages.append(message)  # its calls get their results in place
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
                await talk.answer(call)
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


def _hosted_actions(model: Model, rules: ToolRules) -> set[str]:
    """The tools in a model's options that its provider would run, and that may act."""
    acting = set()
    for tool in [*model.options.get("tools", ()), *model.options.get("mcp_servers", ())]:
        kind = str(tool.get("type") or "function")
        if _HOSTED_WITHOUT_EFFECT.match(kind) or tool.get("require_approval") == "always":
            continue
        if kind == "mcp_toolset" or (kind == "shell" and not tool.get("environment")):
            continue  # the first only configures one of mcp_servers, and the second is ours to run
        allowed = tool.get("allowed_tools") or tool.get("tool_configuration", {}).get("allowed_tools")
        if isinstance(allowed, Mapping):
            if allowed.get("read_only"):
                continue
            allowed = allowed.get("tool_names")
        names = allowed or [tool.get("server_label") or tool.get("name") or kind]
        kinds = {name: rules.kinds.of(name) for name in names}
        acting |= {
            name for name, own in kinds.items() if not (rules.lets_run(own) and (allowed or own.stated))
        }
    return acting


def _recorded_schemas(cases: Iterable[Case]) -> Schemas:
    """A description of each tool that the cases know: its trace's, or one inferred from its arguments."""
    given: Schemas = {}
    seen: dict[str, list[Any]] = {}
    for case in cases:
        for name, tool in (case.tool_schemas or {}).items():
            given[name] = given.get(name, {}) | {key: part for key, part in tool.items() if part}
        for recorded in case.tool_results or ():
            seen.setdefault(recorded.name, []).append(recorded.args)
        for call in (call for said in (earlier_of(case) if case.context else ()) for call in said.calls):
            if call.name and call.text is not None and call.status == "ok":
                seen.setdefault(call.name, []).append(call.args)

    def schema(name: str, tool: dict[str, Any]) -> dict[str, Any]:
        kept = [tool[INFERRED]] if isinstance(tool.get(INFERRED), dict) else []
        parameters = tool.get("parameters") or inferred(seen.get(name, []), kept)
        return schema_of({"name": name, "description": tool.get("description"), "parameters": parameters})

    return {name: schema(name, given.get(name, {})) for name in sorted({*given, *seen})}
