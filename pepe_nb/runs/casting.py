"""Choosing who plays each case, and on which model."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path

from pepe_nb.agents.agent import RECORDED, Agent, resolved
from pepe_nb.agents.callables import CallablePlayer
from pepe_nb.agents.config import Config
from pepe_nb.agents.loop import LoopPlayer
from pepe_nb.agents.player import Player
from pepe_nb.agents.server import PepeServer, ServerPlayer, agents_on
from pepe_nb.agents.tools.builtin import BUILTIN
from pepe_nb.errors import PepeError, unknown
from pepe_nb.home import Home
from pepe_nb.models.model import Model, check_ready
from pepe_nb.runs.options import AgentLike, ModelLike, Options, listed
from pepe_nb.suites.case import Case

_CHANGES = ("system_prompt", "tools", "model", "workspace", "temperature", "max_iterations")
_AS_RECORDED = (
    'No agent is named, so this replays on the recorded system prompt and tools (agent="recorded"). '
    "It does not test your present prompt; for that, pass agent=."
)


class Casting:
    """Turns names into players. Whatever is wrong with a name is raised here, before any request."""

    def __init__(self, home: Home, options: Options) -> None:
        self._home, self._options = home, options
        self._allowed = frozenset(listed(options.allow_tools))
        self._ready: dict[tuple[ModelLike | None, str], Model] = {}
        self._remote: dict[str, list[str]] = {}
        self._notes: list[str] = []
        if strange := self._allowed - set(BUILTIN):
            raise PepeError(f"allow_tools: {unknown('built-in tool', min(strange), BUILTIN)}")

    @cached_property
    def _config(self) -> Config:
        return self._home.config()

    @property
    def notes(self) -> list[str]:
        return list(dict.fromkeys(self._notes + (self._config.notes if "_config" in vars(self) else [])))

    def role(self, case: Case) -> tuple[str | None, bool]:
        """What decides a case's own agent: its name, and whether it kept a recorded one."""
        acts = case.is_conversation or "actions" in case.expect
        return case.agent, case.system_prompt is not None or (acts and case.tool_results is not None)

    def player(self, agent: "AgentLike | None", model: "ModelLike | None", cases: Sequence[Case]) -> Player:
        """The player for cases of one role. It is their own agent, unless another is given."""
        if model is not None and not isinstance(model, str | Model):
            raise PepeError(f"A model is a name or a pn.Model, not {type(model).__name__}.")
        player = self._cast(agent, model, cases)
        for asked in (self._options.tool_results, "cache" if self._options.cache else ""):
            if why := player.cannot.get(asked):
                raise PepeError(why)
        return player

    def model(self, reference: "ModelLike | None", agent: str = "") -> Model:
        if (reference, agent) not in self._ready:
            model = reference if isinstance(reference, Model) else self._config.model(reference, agent)
            check_ready(model)
            self._ready[reference, agent] = model
        return self._ready[reference, agent]

    def _cast(self, agent: "AgentLike | None", model: "ModelLike | None", cases: Sequence[Case]) -> Player:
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
            return LoopPlayer(whole, chosen, self._allowed, cases, self._options.tool_results)
        if not callable(agent):
            raise PepeError(
                "An agent is a name, a pn.Agent, a pn.PepeServer or a function of the prompt, "
                f"not {type(agent).__name__}."
            )
        return CallablePlayer(agent, model)

    def _own(self, cases: Sequence[Case]) -> str | None:
        name, was_kept = self.role(cases[0]) if cases else (None, False)
        if name is None and was_kept and not self._config.names_an_agent:
            self._notes.append(_AS_RECORDED)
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
