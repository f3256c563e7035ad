"""Agents and models from config.json, in Pepe's current shape or its older and shorter one."""

import re
from collections.abc import Collection
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from pepe_nb import limits
from pepe_nb.agents import secrets
from pepe_nb.agents.agent import RECORDED, Agent, ResolvedAgent
from pepe_nb.errors import PepeError, closest, unknown
from pepe_nb.jsonio import digest, read_json
from pepe_nb.models.model import WAYS_TO_GET_A_MODEL, Model, is_shorthand
from pepe_nb.notes import Note
from pepe_nb.tools.builtin import BUILTIN
from pepe_nb.tools.mcp import Mcp

_PEPE_ITERATIONS = 250
_SECTIONS = ("IDENTITY.md", "BOOT.md", "TOOLS.md")
_TOP_KEYS = ("agents", "models", "default_agent", "default_model")
_ASSISTANT = "You are a helpful assistant. Use your tools when a task needs them."


class NoModel(PepeError):
    """No model was named, or `name` is not known. `why` says so without the ways to get one."""

    def __init__(self, why: str, name: str | None = None) -> None:
        super().__init__(f"{why} {WAYS_TO_GET_A_MODEL}")
        self.why, self.name = why, name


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
    oauth: Any = None
    provider: str | None = None
    max_retries: int = Model.max_retries
    options: dict[str, Any] = {}
    recordings: str | None = None
    prompt_cache: bool = True


class _AgentEntry(_Entry):
    model: str | None = None
    system_prompt: str = ""
    tools: list[str] = list(BUILTIN)
    temperature: float | None = None
    max_iterations: int = _PEPE_ITERATIONS
    hooks: list[Any] = []
    langfuse_prompt: Any = None
    workspace: str | None = None


class _McpEntry(_Entry):
    command: str = ""
    args: list[str] = []
    env: dict[str, str] = {}
    url: str = ""
    headers: dict[str, str] = {}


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
        if isinstance(root := self._data.get("root"), dict):  # the older name of the default project
            self._projects.setdefault("default", root)
        self._default_project = "default"
        if self._section("projects"):
            self._default_project = slugs.get(str(self._data.get("default_project"))) or slugs[min(slugs)]
        self.agents = {
            f"{slugs.get(str(entry.get('project')), self._default_project)}/{entry['bare']}"
            if entry.get("bare")
            else key: key
            for key, entry in self._section("agents").items()
        }
        self.models = {str(entry.get("name") or key): key for key, entry in self._section("models").items()}
        self.notes: list[Note] = []
        self._note_misspellings(self._data, _TOP_KEYS, str(path))

    @property
    def names_an_agent(self) -> bool:
        return bool(self.agents)

    def agent(self, name: str | None) -> Agent:
        """The agent with this id, handle or short name, or the default one."""
        name = name or self._default_agent()
        if not self.agents and name in ("assistant", "default/assistant"):
            return Agent("assistant", _ASSISTANT, list(BUILTIN))
        if name == RECORDED and not any(self._split(handle)[1] == name for handle in self.agents):
            return ResolvedAgent(name, recorded_prompt=True, recorded_tools=True)
        handle = self._handle(name)
        entry = self._entry(_AgentEntry, "agents", self.agents[handle], f"agent {handle!r}")
        project, bare = self._split(handle)
        folder = self._home / "projects" / project / "agents" / bare
        if entry.workspace:
            folder = self._home / Path(entry.workspace).expanduser()
            if not folder.is_dir():
                raise PepeError(f"{self.path}, agent {handle!r}: its workspace {folder} is not a folder.")
        servers, lacking = self._servers(handle, [tool for tool in entry.tools if tool not in BUILTIN])
        self.notes += [Note("config_lacks_tools", tool, agent=handle) for tool in lacking]
        self.notes += [Note("config_hooks", str(hook), agent=handle) for hook in entry.hooks or ()]
        if entry.langfuse_prompt:
            self.notes.append(Note("config_langfuse", handle))
        prompt = _system_prompt(folder, entry.system_prompt)
        return ResolvedAgent(
            handle,
            prompt,
            [*(tool for tool in dict.fromkeys(entry.tools) if tool in BUILTIN), *servers],
            entry.model or self._projects.get(project, {}).get("default_model"),
            workspace=folder,
            temperature=entry.temperature,
            max_iterations=min(entry.max_iterations, limits.MOST_STEPS),
            configured=(handle, digest(prompt, entry.model_dump())),
            hooks=tuple(map(str, entry.hooks)),
            lacking=(tuple(lacking) or None) if "tools" in entry.model_fields_set else ("*",),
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
            raise NoModel(f"No model is configured.{choices}")
        reference = str(reference)
        names = {key: name for name, key in self.models.items()} | {name: name for name in self.models}
        folded = {name.lower(): name for name in self.models}
        for wanted in (f"{self._split(agent)[0]}/{reference}", reference):
            if name := names.get(wanted) or (None if is_shorthand(wanted) else folded.get(wanted.lower())):
                return self._connection(name)
        if is_shorthand(reference):
            return Model(reference)
        why = unknown("model", reference, self.models)
        raise PepeError(why) if closest(reference, self.models) else NoModel(why, reference)

    def _servers(self, handle: str, tools: list[str]) -> tuple[list[Mcp], list[str]]:
        """The MCP servers behind names such as mcp__crm__find, and the names that are left."""
        wanted: dict[str, list[str]] = {}
        left = []
        for tool in tools:
            server, _, name = tool.removeprefix("mcp__").partition("__")
            if configured := tool.startswith("mcp__") and server in self._section("mcp"):
                wanted.setdefault(server, []).append(name or "*")
            if not (configured and self._allow_exec):
                left.append(f"{tool}__*" if configured and not name else tool)
        if wanted and not self._allow_exec:
            self.notes += [Note("config_servers", server, agent=handle) for server in wanted]
            return [], left
        return [self._server(server, names) for server, names in wanted.items()], left

    def _server(self, name: str, tools: list[str]) -> Mcp:
        entry = self._entry(_McpEntry, "mcp", name, f"MCP server {name!r}")
        resolve = partial(secrets.resolve, allow_exec=self._allow_exec)
        try:
            return Mcp(
                resolve(entry.url) or [entry.command, *map(secrets.expand, entry.args)],
                env={key: resolve(value) for key, value in entry.env.items()},
                headers={key: resolve(value) for key, value in entry.headers.items()},
                tools=tools,
                prefix=f"mcp__{name}__",
            )
        except PepeError as error:
            raise PepeError(f"{self.path}, MCP server {name!r}: {error}") from None

    def _section(self, name: str) -> dict[str, dict[str, Any]]:
        section = self._data.get(name) or {}
        if not isinstance(section, dict) or not all(isinstance(entry, dict) for entry in section.values()):
            raise PepeError(
                f'{self.path}: "{name}" must be an object of objects, such as {{"a name": {{...}}}}.'
            )
        return section

    def _entry(self, kind: type[E], section: str, key: str, label: str) -> E:
        given = {name: value for name, value in self._data[section][key].items() if value is not None}
        self._note_misspellings(given, kind.model_fields, f"{self.path}, {label}")
        try:
            return kind.model_validate(given)
        except ValidationError as error:
            first = error.errors()[0]
            raise PepeError(
                f'{self.path}, {label}, key "{first["loc"][0]}": {first["msg"].lower()}.'
            ) from None

    def _note_misspellings(self, given: Collection[str], known: Collection[str], where: str) -> None:
        """Pepe has many keys that we ignore, so only a near miss is worth a word."""
        for name in given:
            if name not in known and (guess := closest(name, known, 0.82)) and guess not in given:
                self.notes.append(Note("config_misspelt", name, where=where, guess=guess))

    def _split(self, handle: str) -> tuple[str, str]:
        project, _, bare = handle.rpartition("/")
        return project or self._default_project, bare

    def _default_agent(self) -> str:
        project = self._projects.get(self._default_project, {})
        named = self._data.get("default_agent") or project.get("default_agent")
        if name := named or _only(self.agents or ["assistant"]):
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
            f"{unknown('agent', name, self.agents)} Add it to {self.path}, "
            "or pass agent= (--agent) to say who answers."
        )

    def _connection(self, name: str) -> Model:
        entry = self._entry(_Connection, "models", self.models[name], f"model {name!r}")
        if entry.require_redaction:
            raise PepeError(
                f"Model {name!r} requires redaction, and pepe_nb doesn't run Pepe's hooks. "
                "Use another model, or replay on the real agent with pn.PepeServer (--server)."
            )
        for key, value in self._data["models"][self.models[name]].items():
            # Without its address, the key and the prompts would go to OpenAI.
            if not entry.base_url and re.search("url|base|endpoint|host", key.lower()) and value:
                raise PepeError(
                    f'{self.path}, model {name!r}: the address goes under "base_url", not "{key}".'
                )
        settings = entry.model_dump(exclude={"require_redaction", "oauth"})
        headers = {key: value for key, value in entry.headers.items() if value is not None}
        resolve = partial(secrets.resolve, allow_exec=self._allow_exec)
        try:
            settings |= {key: resolve(settings[key]) for key in ("api_key", "base_url") if settings[key]}
            settings["headers"] = {key: resolve(value, gaps=True) for key, value in headers.items()}
        except PepeError as error:
            raise PepeError(f"Model {name!r}: {error}") from None
        if entry.base_url and not settings["base_url"]:
            raise PepeError(f"Model {name!r}: its base_url, {entry.base_url}, is empty. Set the variable.")
        for variable in secrets.unset_variables(" ".join(headers.values())):
            self.notes.append(Note("config_unset_variable", variable, model=name))
        if entry.oauth and entry.api.startswith("anthropic") and settings["api_key"]:
            login = {"authorization": f"Bearer {settings['api_key']}", "anthropic-beta": "oauth-2025-04-20"}
            settings |= {"api_key": "", "headers": login | settings["headers"]}
        settings["recordings"] = entry.recordings and self._home / entry.recordings
        return Model(name=name, **settings)


def _only(names: Collection[str]) -> str | None:
    return next(iter(names)) if len(names) == 1 else None


def _system_prompt(folder: Path, seed: str) -> str:
    """Pepe's parts in Pepe's order, less its built-in rules, indexes and clock."""
    parts = [_read(folder / "SOUL.md") or seed.strip()]
    parts += [f"## {name}\n{text}" for name in _SECTIONS if (text := _read(folder / name))]
    if others := sorted(
        path.name for path in folder.glob("*.md") if path.name not in ("SOUL.md", *_SECTIONS)
    ):
        parts.append(f"Files in your workspace: {', '.join(others)}")
    return "\n\n".join(filter(None, parts))


def _read(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig").strip()
    except FileNotFoundError:
        return ""
    except (OSError, UnicodeError) as error:
        raise PepeError(f"Can't read {path}: {getattr(error, 'strerror', 'save it as UTF-8')}.") from None
