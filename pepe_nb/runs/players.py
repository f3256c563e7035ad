"""Choosing who plays each case, and on which model."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from urllib.parse import urlsplit

from pepe_nb.agents.agent import RECORDED, Agent, ResolvedAgent, resolved
from pepe_nb.agents.callables import CallablePlayer
from pepe_nb.agents.config import Config
from pepe_nb.agents.loop import LoopPlayer
from pepe_nb.agents.player import Player
from pepe_nb.agents.server import PepeServer, ServerPlayer, agents_on
from pepe_nb.errors import PepeError, unknown
from pepe_nb.home import Home
from pepe_nb.models.model import Model, check_ready
from pepe_nb.notes import Note
from pepe_nb.runs.options import AgentLike, ModelLike, Options, listed
from pepe_nb.store.filters import TraceFilter
from pepe_nb.suites.case import Case
from pepe_nb.tools.builtin import BUILTIN
from pepe_nb.tools.environment import ToolRules

_CHANGES = ("system_prompt", "tools", "model", "workspace", "temperature", "max_iterations")


class Players:
    """Turns names into players. Whatever is wrong with a name is raised here, before any request."""

    def __init__(self, home: Home, options: Options, rules: ToolRules) -> None:
        self._home, self._options, self._rules = home, options, rules
        self._allowed = frozenset(listed(options.allow_tools))
        self._ready: dict[tuple[ModelLike | None, str], Model] = {}
        self._remote: dict[str, list[str]] = {}
        self._notes: list[Note] = []
        if strange := self._allowed - set(BUILTIN):
            raise PepeError(f"allow_tools: {unknown('built-in tool', min(strange), BUILTIN)}")

    @cached_property
    def _config(self) -> Config:
        return self._home.config()

    @property
    def notes(self) -> list[Note]:
        return self._notes + (self._config.notes if "_config" in vars(self) else [])

    def own_agent(self, case: Case) -> tuple[str | None, bool]:
        """What decides a case's own agent: its name, and whether it kept a recorded one."""
        acts = case.is_conversation or "actions" in case.expect
        return case.agent, case.system_prompt is not None or (acts and case.tool_results is not None)

    def player(self, agent: "AgentLike | None", model: "ModelLike | None", cases: Sequence[Case]) -> Player:
        """The player for cases with the same agent of their own: that one, unless another is given."""
        if model is not None and not isinstance(model, str | Model):
            raise PepeError(f"A model is a name or a pn.Model, not {type(model).__name__}.")
        player = self._player(agent, model, cases)
        if self._options.cache and player.no_cache:
            raise PepeError(player.no_cache)
        return player

    def model(self, reference: "ModelLike | None", agent: str = "") -> Model:
        if (reference, agent) not in self._ready:
            model = reference if isinstance(reference, Model) else self._config.model(reference, agent)
            check_ready(model)
            self._ready[reference, agent] = model
        return self._ready[reference, agent]

    def _player(self, agent: "AgentLike | None", model: "ModelLike | None", cases: Sequence[Case]) -> Player:
        named = cases[0].agent if agent is None and cases else agent
        if isinstance(named, str) and named in self._home.functions:
            agent = self._home.functions[named]()
        if isinstance(agent, PepeServer):
            return self._on_server(agent, agent.agent or (cases[0].agent if cases else None), model)
        if isinstance(agent, Mapping):
            agent = self._changed(agent, cases)
        if agent is None or isinstance(agent, str | Agent):
            if (
                isinstance(agent, Agent)
                and agent.workspace
                and not Path(agent.workspace).expanduser().is_dir()
            ):
                raise PepeError(f"Agent {agent.name!r}: its workspace {agent.workspace} is not a folder.")
            whole = resolved(agent or self._own(cases), lambda name: self._config.agent(name))
            chosen = self.model(model or whole.model, whole.name)
            if model is None:
                _refuse_unredacted(whole, chosen)
            return LoopPlayer(whole, chosen, self._allowed, cases, self._rules)
        if not callable(agent):
            raise PepeError(
                "An agent is a name, a pn.Agent, a pn.PepeServer or a function of the prompt, "
                f"not {type(agent).__name__}."
            )
        return CallablePlayer(agent, model, cases, self._tools_seen)

    def _tools_seen(self, agent: str) -> set[str]:
        """Those that its stored traces called or had on offer, but for a framework's own."""
        used = self._home.traces.tools(TraceFilter(agent=agent))
        return {tool.name for tool in used if not tool.name.startswith("transfer_to_")}

    def _own(self, cases: Sequence[Case]) -> str | None:
        name, was_kept = self.own_agent(cases[0]) if cases else (None, False)
        if name is None and was_kept and not self._config.names_an_agent:
            self._notes.append(Note("played_as_recorded"))
            return RECORDED
        return name

    def _changed(self, changes: Mapping[str, object], cases: Sequence[Case]) -> Agent:
        if strange := changes.keys() - set(_CHANGES):
            raise PepeError(f"A variant's changes: {unknown('setting', str(min(strange)), _CHANGES)}")
        given = None if isinstance(self._options.agent, Mapping) else self._options.agent
        if not isinstance(given, str | Agent | None):
            raise PepeError("Only a pn.Agent, or a configured or recorded one, can be changed by a dict.")
        told = len(self._notes)
        base = resolved(given or self._own(cases), lambda name: self._config.agent(name))
        if "system_prompt" in changes:
            del self._notes[told:]  # it is the given prompt that is tested
        return Agent(base.name, base=base, **changes)  # type: ignore[arg-type]

    def _on_server(self, server: PepeServer, name: str | None, model: "ModelLike | None") -> Player:
        if model is not None:
            raise PepeError(
                "A Pepe server can't switch models for one call. Leave out models= (--models); "
                "to compare models there, give each one its own agent."
            )
        if server.url not in self._remote:
            self._remote[server.url] = agents_on(server)
        return ServerPlayer(server, name, self._remote[server.url])


def _refuse_unredacted(agent: Agent, model: Model) -> None:
    on_this_machine = urlsplit(model.base_url or "").hostname in ("localhost", "127.0.0.1", "::1")
    if isinstance(agent, ResolvedAgent) and agent.hooks and not (model.api == "local" or on_this_machine):
        raise PepeError(
            f"Agent {agent.name} has hooks ({', '.join(agent.hooks)}), which pepe_nb doesn't run, so its "
            f"text would reach {model.name} unredacted. Replay it on the real agent with pn.PepeServer "
            "(--server), or name a model that may see the text with models= (--models)."
        )
