"""Agents and models from config.json, in Pepe's current shape or its older and shorter one."""

from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from pepe_nb import limits
from pepe_nb.agents import secrets
from pepe_nb.agents.agent import Agent
from pepe_nb.agents.persona import system_prompt
from pepe_nb.agents.tools.builtin import BUILTIN
from pepe_nb.errors import PepeError, closest, unknown
from pepe_nb.jsonio import read_json
from pepe_nb.models.model import WAYS_TO_GET_A_MODEL, Model, from_shorthand

_PEPE_ITERATIONS = 250
_ASSISTANT = "You are a helpful assistant. Use your tools when a task needs them."


class _Entry(BaseModel):
    model_config = ConfigDict(defer_build=True, coerce_numbers_to_str=True)


class _Connection(_Entry):
    model: str
    base_url: str | None = None
    api: str = "openai"
    api_key: str | None = None
    headers: dict[str, str | None] = {}
    temperature: float | None = None
    max_tokens: int | None = None
    input_price: float | None = None
    output_price: float | None = None
    cached_input_price: float | None = None
    require_redaction: bool = False
    max_retries: int = Model.max_retries
    options: dict[str, Any] = {}
    recordings: str | None = None


class _AgentEntry(_Entry):
    model: str | None = None
    system_prompt: str = ""
    tools: list[str] = list(BUILTIN)
    temperature: float | None = None
    max_iterations: int = _PEPE_ITERATIONS
    hooks: list[Any] = []
    langfuse_prompt: Any = None
    workspace: str | None = None


E = TypeVar("E", bound=_Entry)


class Config:
    """The file as it is now. Entries are checked when used, so one that we can't read stops no other.

    Attributes:
        agents: Each agent's id in the file, by handle.
        models: Each connection's id in the file, by name.
        notes: What the user should know about the entries used so far.
    """

    def __init__(self, path: Path, home: Path, *, allow_exec: bool = False) -> None:
        self.path, self._home, self._allow_exec = path, home, allow_exec
        self._data = read_json(path) if path.exists() else {}
        if not isinstance(self._data, dict):
            raise PepeError(f'{path}, line 1: a config is an object, such as {{"models": {{...}}}}.')
        projects = self._section("projects") or self._section("companies")
        slugs = {key: str(project.get("slug") or key) for key, project in projects.items()}
        self._projects = {slugs[key]: project for key, project in projects.items()}
        self._default_project = "default"
        if self._section("projects"):
            self._default_project = slugs.get(str(self._data.get("default_project"))) or slugs[min(slugs)]
        self.agents = {
            f"{slugs.get(entry.get('project', ''), self._default_project)}/{entry['bare']}"
            if entry.get("bare")
            else key: key
            for key, entry in self._section("agents").items()
        }
        self.models = {str(entry.get("name") or key): key for key, entry in self._section("models").items()}
        self.notes: list[str] = []

    def agent(self, name: str | None) -> Agent:
        """The agent with this id, handle or short name, or the default one."""
        if not self.agents and name in (None, "assistant", "default/assistant"):
            return Agent("assistant", _ASSISTANT, list(BUILTIN))
        handle = self._handle(name or self._default_agent())
        entry = self._entry(_AgentEntry, "agents", self.agents[handle], f"agent {handle!r}")
        project, bare = self._split(handle)
        folder = self._home / "projects" / project / "agents" / bare
        if entry.workspace:
            folder = self._home / Path(entry.workspace).expanduser()
        if lacking := [tool for tool in entry.tools if tool not in BUILTIN]:
            self.notes.append(
                f"Agent {handle} lists tools that pepe_nb lacks: {', '.join(lacking)}. A replay has them only "
                'from recordings (tool_results="recorded") or on a Pepe server.'
            )
        if entry.hooks:
            self.notes.append(
                f"Agent {handle} has hooks ({', '.join(map(str, entry.hooks))}), which pepe_nb doesn't run: "
                "prompts and tool results reach the model without redaction."
            )
        if entry.langfuse_prompt:
            self.notes.append(f"Agent {handle} takes its persona from Langfuse; a replay uses the local one.")
        return Agent(
            handle,
            system_prompt(folder, entry.system_prompt),
            [tool for tool in dict.fromkeys(entry.tools) if tool in BUILTIN],
            entry.model or self._projects.get(project, {}).get("default_model"),
            workspace=folder,
            temperature=entry.temperature,
            max_iterations=min(entry.max_iterations, limits.MOST_STEPS),
        )

    def model(self, reference: Model | str | None, agent: str = "") -> Model:
        """The model that an id, a name or `provider:model` refers to, or the default one."""
        if isinstance(reference, Model):
            return reference
        reference = reference or self._data.get("default_model") or _only(self.models)
        if not reference:
            choices = (
                f" The config has {', '.join(self.models)}, but no default_model." if self.models else ""
            )
            raise PepeError(f"No model is configured.{choices} {WAYS_TO_GET_A_MODEL}")
        reference = str(reference)
        names = {key: name for name, key in self.models.items()} | {name: name for name in self.models}
        folded = {name.lower(): name for name in self.models}
        for wanted in (f"{self._split(agent)[0]}/{reference}", reference):
            if name := names.get(wanted) or (None if from_shorthand(wanted) else folded.get(wanted.lower())):
                return self._connection(name)
        if model := from_shorthand(reference):
            return model
        advice = "" if closest(reference, self.models) else f" {WAYS_TO_GET_A_MODEL}"
        raise PepeError(unknown("model", reference, self.models) + advice)

    def _section(self, name: str) -> dict[str, dict[str, Any]]:
        section = self._data.get(name) or {}
        if not isinstance(section, dict) or not all(isinstance(entry, dict) for entry in section.values()):
            raise PepeError(
                f'{self.path}: "{name}" must be an object of objects, such as {{"a name": {{...}}}}.'
            )
        return section

    def _entry(self, kind: type[E], section: str, key: str, label: str) -> E:
        given = {name: value for name, value in self._data[section][key].items() if value is not None}
        # Pepe has many keys that we ignore, so only a near miss is worth a word.
        for name in given.keys() - kind.model_fields.keys():
            if (guess := closest(name, kind.model_fields, 0.85)) and guess not in given:
                self.notes.append(f'{self.path}, {label}: "{name}" is ignored. Did you mean "{guess}"?')
        try:
            return kind.model_validate(given)
        except ValidationError as error:
            first = error.errors()[0]
            raise PepeError(
                f'{self.path}, {label}, key "{first["loc"][0]}": {first["msg"].lower()}.'
            ) from None

    def _split(self, handle: str) -> tuple[str, str]:
        project, _, bare = handle.rpartition("/")
        return project or self._default_project, bare

    def _default_agent(self) -> str:
        scopes = (self._data, self._projects.get(self._default_project, {}), self._data.get("root") or {})
        if name := next(filter(None, (scope.get("default_agent") for scope in scopes)), None) or _only(
            self.agents
        ):
            return str(name)
        raise PepeError(
            f'{self.path} has no "default_agent". Set it, or pass agent= (--agent): {", ".join(self.agents)}.'
        )

    def _handle(self, name: str) -> str:
        for handle, key in self.agents.items():
            if name in (key, handle):
                return handle
        project, bare = self._split(name)
        for handle in self.agents:
            if (project, bare.lower()) == (self._split(handle)[0], self._split(handle)[1].lower()):
                return handle
        raise PepeError(
            f"{unknown('agent', name, self.agents)} Add it to {self.path}, or pass agent= (--agent) to say who answers."
        )

    def _connection(self, name: str) -> Model:
        entry = self._entry(_Connection, "models", self.models[name], f"model {name!r}")
        if entry.require_redaction:
            raise PepeError(
                f"Model {name!r} requires redaction, and pepe_nb doesn't run Pepe's hooks. "
                "Use another model, or replay on the real agent with pn.PepeServer (--server)."
            )
        settings = entry.model_dump(exclude={"require_redaction", "headers"})
        try:
            if unset := secrets.unset_variables(entry.api_key or ""):
                raise PepeError(f"the environment variable {unset[0]} is not set. Set it and try again.")
            settings["api_key"] = entry.api_key and secrets.resolve(
                entry.api_key, allow_exec=self._allow_exec
            )
            headers = {key: value for key, value in entry.headers.items() if value is not None}
            settings["headers"] = {
                k: secrets.resolve(v, allow_exec=self._allow_exec) for k, v in headers.items()
            }
        except PepeError as error:
            raise PepeError(f"Model {name!r}: {error}") from None
        for variable in secrets.unset_variables(" ".join(headers.values())):
            self.notes.append(
                f"Model {name!r}: the variable {variable} is not set, so its part of a header is empty."
            )
        settings |= {"name": name, "recordings": entry.recordings and self._home / entry.recordings}
        if not entry.base_url and (short := from_shorthand(entry.model)):  # such as "model": "ollama:qwen3"
            own = {
                key: value
                for key, value in settings.items()
                if key not in ("model", "api") and value is not None
            }
            return replace(short, **own)
        return Model(**settings)


def _only(names: dict[str, str]) -> str | None:
    return next(iter(names)) if len(names) == 1 else None
