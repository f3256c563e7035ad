"""What an agent did in one turn, whether imported, recorded or replayed."""

import json
import uuid
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from pepe_nb.errors import PepeError
from pepe_nb.jsonio import try_json
from pepe_nb.text import clean

# A call with one of these statuses never reached its tool.
NEVER_RAN = {
    "denied": "the call was denied",
    "unknown": "the agent has no such tool",
    "invalid": "its arguments were not valid",
    "unrecorded": "the call has no recorded result",
}


@dataclass(slots=True)
class Step:
    """One thing that happened in a turn.

    Attributes:
        kind: `assistant` (text), `tool` (a call with its result), `usage` (a model call), `error`,
            or any other kind that the source recorded.
        name: The tool's name, or the model's for `usage`.
        text: The assistant's words, the tool's result or the error. None if it was not captured.
        args: A call's arguments: a dict, the raw text if they did not parse, None if not captured.
        status: For a call: `ok`, `error` (the tool failed), or a key of `NEVER_RAN`.
        nested: It happened inside a tool, as a sub-agent's calls do, so a replay may not see it.
        clipped: The source kept only the start of `text` or `args`.
        data: Whatever else the source recorded. On a call, `json: true` says that `text` is the JSON
            of the tool's return value.
    """

    kind: str
    name: str | None = None
    text: str | None = None
    args: Any = None
    status: str = "ok"
    nested: bool = False
    clipped: bool = False
    data: dict[str, Any] = field(default_factory=dict)

    @property
    def ran(self) -> bool:
        """Whether the call reached its tool, even if the tool then failed."""
        return self.status not in NEVER_RAN

    def to_dict(self) -> dict[str, Any]:
        return {key: value for key, blank in _BLANK_STEP if (value := getattr(self, key)) != blank}


_BLANK_STEP = [(key, getattr(Step(""), key)) for key in Step.__dataclass_fields__]


def new_id() -> str:
    return uuid.uuid4().hex[:16]


@dataclass(slots=True, kw_only=True, repr=False)
class Trace:
    """One turn of an agent: a prompt, the steps taken, and a reply. Displays step by step.

    An agent function can return one: `pn.Trace(reply="It ships today.", tools=["find_order"])`.

    Attributes:
        id: Unique within a workspace.
        at: When the turn began, in UTC; None if the source has no time.
        source: The channel or format that it came from. Replays are `eval`.
        session: The conversation that it belongs to.
        tools: The names that the model asked for, in order. Taken from `steps` where those hold calls.
        outcome: `ok`, `error`, or what the source recorded. Only `ok` can be promoted or pass.
        history: The conversation before this turn, as `{"role": "user" | "assistant", "content": text}`.
        tool_schemas: `{name: {"description": ..., "parameters": ...}}`, where the source has them.
        tools_visible: False if the agent may have called tools that we could not see.
        prompt_clipped: The source kept only the start of the prompt.
        cached: Every model response came from the cache or a recording.
    """

    id: str = field(default_factory=new_id)
    at: datetime | None = None
    agent: str | None = None
    source: str = "manual"
    session: str | None = None
    project: str | None = None
    prompt: str | None = None
    reply: str | None = None
    tools: list[str] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    outcome: str = "ok"
    error: str | None = None
    model: str | None = None
    seconds: float | None = None
    tokens_in: int | None = None
    tokens_out: int | None = None
    cost: float | None = None
    cached: bool = False
    history: list[dict[str, str]] = field(default_factory=list)
    tool_schemas: dict[str, dict[str, Any]] = field(default_factory=dict)
    tools_visible: bool = True
    prompt_clipped: bool = False

    def __post_init__(self) -> None:
        names = (
            [] if self.tools is None else [self.tools] if isinstance(self.tools, str) else list(self.tools)
        )
        # Anything else, turned into text, would match no name and so slip past tool_not_called.
        if isinstance(self.tools, str) or not all(isinstance(name, str) for name in names):
            raise PepeError(f'tools must be a list of names, such as ["find_order"], not {self.tools!r:.80}.')
        if not self.calls:
            self.steps = [*(Step("tool", str(name)) for name in names), *self.steps]
        self.tools = []
        for call in self.calls:
            call.name = call.name and clean(call.name)
            self.tools.append(call.name or "")
        if self.at is not None:
            self.at = self.at.astimezone(UTC) if self.at.tzinfo else self.at.replace(tzinfo=UTC)
        if self.error and self.outcome == "ok":
            self.outcome = "error"
        for key in _TEXT_FIELDS:
            if (value := getattr(self, key)) is not None:
                setattr(self, key, clean(str(value)))

    @property
    def calls(self) -> list[Step]:
        """The tool steps, in order."""
        return [step for step in self.steps if step.kind == "tool"]

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON data, which `from_dict` reads back."""
        data = {key: getattr(self, key) for key in self.__dataclass_fields__}
        return data | {"at": self.at and self.at.isoformat(), "steps": [s.to_dict() for s in self.steps]}

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> "Trace":
        at = datetime.fromisoformat(data["at"]) if data.get("at") else None
        parsed: dict[str, Any] = {"at": at, "steps": [Step(**step) for step in data.get("steps", [])]}
        return cls(**data | parsed)

    def __repr__(self) -> str:
        return (
            f"Trace(id={self.id!r}, prompt={self.prompt!r:.70}, tools={self.tools}, outcome={self.outcome!r})"
        )

    def __str__(self) -> str:
        from pepe_nb.traces.timeline import timeline_text

        return timeline_text(self)

    def _repr_html_(self) -> str:
        from pepe_nb.traces.timeline import timeline_html

        return timeline_html(self)


_TEXT_FIELDS = ("id", "agent", "source", "session", "project", "prompt", "reply", "outcome", "error", "model")


def read_args(raw: Any) -> Any:
    """Tool arguments as a dict, or as raw text where they are not a JSON object."""
    if raw is None or (isinstance(raw, str) and raw.strip() in ("", "null")):
        return {}
    value = raw
    for _ in range(2):  # some servers encode them twice
        if isinstance(value, str):
            value = try_json(value)
    if isinstance(value, dict):
        return value
    return raw if isinstance(raw, str) else as_text(raw)


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
