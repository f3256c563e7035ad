"""Choosing who plays each case, and on which model."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from pepe_nb.agents.agent import Agent
from pepe_nb.agents.callables import CallablePlayer
from pepe_nb.agents.config import Config
from pepe_nb.agents.loop import LoopPlayer
from pepe_nb.agents.player import Player, Scene
from pepe_nb.agents.server import PepeServer, ServerPlayer, agents_on
from pepe_nb.agents.tools.builtin import BUILTIN
from pepe_nb.agents.tools.recorded import recorded_schemas
from pepe_nb.errors import PepeError, unknown
from pepe_nb.home import Home
from pepe_nb.models.model import Model, check_ready
from pepe_nb.runs.options import ModelLike, Options, listed
from pepe_nb.suites.case import Case


class Casting:
    """Turns names into players. Whatever is wrong with a name is raised here, before any request."""

    def __init__(self, home: Home, options: Options) -> None:
        self._home, self._options = home, options
        self._recorded = options.tool_results == "recorded"
        self._allowed = frozenset(listed(options.allow_tools))
        self._ready: dict[tuple[ModelLike | None, str], Model] = {}
        if strange := self._allowed - set(BUILTIN):
            raise PepeError(f"allow_tools: {unknown('built-in tool', min(strange), BUILTIN)}")

    @cached_property
    def _config(self) -> Config:
        return self._home.config()

    @property
    def notes(self) -> list[str]:
        return list(dict.fromkeys(self._config.notes)) if "_config" in vars(self) else []

    def player(self, name: str | None, model: "ModelLike | None", cases: Sequence[Case] = ()) -> Player:
        """The player for cases that name this agent, unless the run names another."""
        agent = self._options.agent
        if model is not None and not isinstance(model, str | Model):
            raise PepeError(f"A model is a name or a pn.Model, not {type(model).__name__}.")
        if isinstance(agent, PepeServer):
            return self._on_server(agent, agent.agent or name, model)
        if agent is None or isinstance(agent, str):
            agent = self._config.agent(agent or name)
        if isinstance(agent, Agent):
            if (
                agent is self._options.agent
                and agent.workspace
                and not Path(agent.workspace).expanduser().is_dir()
            ):
                raise PepeError(f"Agent {agent.name!r}: its workspace {agent.workspace} is not a folder.")
            schemas = recorded_schemas(cases) if self._recorded else None
            return LoopPlayer(agent, self.model(model or agent.model, agent.name), self._allowed, schemas)
        if not callable(agent):
            raise PepeError(
                "An agent is a name, a pn.Agent, a pn.PepeServer or a function of the prompt, "
                f"not {type(agent).__name__}."
            )
        if self._options.cache:
            raise PepeError(
                "cache=True stores our own model calls, and a function makes its own. Leave it out."
            )
        player = CallablePlayer(agent, model)
        if self._recorded:
            player.check([Scene(case, 1, "recorded") for case in cases])
        return player

    def model(self, reference: "ModelLike | None", agent: str = "") -> Model:
        if (reference, agent) not in self._ready:
            model = reference if isinstance(reference, Model) else self._config.model(reference, agent)
            check_ready(model)
            self._ready[reference, agent] = model
        return self._ready[reference, agent]

    @cached_property
    def _remote_agents(self) -> list[str]:
        assert isinstance(self._options.agent, PepeServer)
        return agents_on(self._options.agent)

    def _on_server(self, server: PepeServer, name: str | None, model: "ModelLike | None") -> Player:
        if model is not None:
            raise PepeError(
                "A Pepe server can't switch models for one call. Leave out models= (--models); "
                "to compare models there, give each one its own agent."
            )
        if self._recorded or self._options.cache:
            raise PepeError(
                "A Pepe server runs its own model and tools, so it can't use the cache or recordings."
            )
        return ServerPlayer(server, name, self._remote_agents)
