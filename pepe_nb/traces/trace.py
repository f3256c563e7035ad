"""What an agent did in one turn, whether imported, recorded or replayed."""

import uuid
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from typing import Any

from pepe_nb.errors import PepeError
from pepe_nb.text import clean
from pepe_nb.traces.finish import finish_problem
from pepe_nb.traces.label import SourceVerdict
from pepe_nb.traces.message import Earlier, Message, as_chat, as_history, messages_in
from pepe_nb.traces.step import Step
from pepe_nb.traces.turns import read_context

_NOT_GIVEN: list[Any] = []  # stands for `context` and `history`, and is never stored


def new_id() -> str:
    return uuid.uuid4().hex[:16]


class _Extensible:
    """Gives a class with slots a `__dict__` too, for what only some instances hold."""


@dataclass(kw_only=True, repr=False, slots=True)
class Trace(_Extensible):
    """One turn of an agent: a prompt, the steps taken, and a reply. Displays step by step.

    An agent function can return one: `pn.Trace(reply="It ships today.", tools=["find_order"])`.

    Attributes:
        id: Unique within a workspace.
        at: When the turn began, in UTC; None if the source has no time.
        source: The channel or format that it came from. Replays are `eval`.
        session: The source's name for the conversation.
        conversation: The conversation's id here. Like `turn`, which counts from 1, it is set by the time
            that the trace is stored.
        tools: The names that the model asked for, in order. Taken from `steps` where those hold calls.
        outcome: `ok`, `error`, or what the source recorded. Only `ok` can be promoted or pass.
        context: Everything before this turn but the system prompt, in OpenAI's chat form.
        history: The text of that, as `{"role": "user" | "assistant", "content": text}`.
        meta: The source's own fields, such as ids, tags or a reward.
        tool_schemas: The tools on offer, as `{name: {"description": ..., "parameters": ...}}`.
        tool_kinds: `lookup` or `action`, for each tool that declared it.
        tools_visible: False if the agent may have called tools that we could not see.
        tools_proven: False if no call was seen to be missing, but nothing rules that out.
        finish: The provider's reason for ending the last reply, as given.
        refused: The reply came in the provider's field for refusals.
        verdict: What the source thought of the run.
        cost_estimated: The cost is from list prices, not from the provider or the user.
        media: The marks that stand in its text for images and files, which are not kept.
        hidden: A key in its reply or steps was replaced by `[hidden]`.
        replaces: The ids that it had while its log was still growing. Storing it drops those.
        earlier: The messages behind `context` and `history`, shared with the other turns.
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
    history: list[dict[str, str]] = field(default_factory=lambda: _NOT_GIVEN)
    tool_schemas: dict[str, dict[str, Any]] = field(default_factory=dict)
    tools_visible: bool = True
    prompt_clipped: bool = False
    conversation: str | None = None
    turn: int | None = None
    system_prompt: str | None = None
    context: list[dict[str, Any]] = field(default_factory=lambda: _NOT_GIVEN)
    meta: dict[str, Any] = field(default_factory=dict)
    tool_kinds: dict[str, str] = field(default_factory=dict)
    tools_proven: bool = True
    finish: str | None = None
    refused: bool = False
    verdict: SourceVerdict | None = None
    cost_estimated: bool = False
    media: list[str] = field(default_factory=list)
    hidden: bool = False
    replaces: tuple[str, ...] = field(default=(), compare=False)
    earlier: Earlier = field(default_factory=Earlier, compare=False)

    def __post_init__(self) -> None:
        names = _checked_names(self.tools) if self.tools != [] else ()
        if names and not self.calls:
            self.steps = [*(Step("tool", str(name)) for name in names), *self.steps]
        self.tools = []
        for step in self.steps:
            if step.kind == "tool":
                step.name = step.name and clean(step.name)
                self.tools.append(step.name or "")
        if self.at is not None and self.at.tzinfo is not UTC:
            self.at = self.at.astimezone(UTC) if self.at.tzinfo else self.at.replace(tzinfo=UTC)
        if self.error and self.outcome == "ok":
            self.outcome = "error"
        for key in _TEXT_FIELDS:
            if (value := getattr(self, key)) is not None and not (type(value) is str and value.isascii()):
                setattr(self, key, clean(str(value)))
        if self.__dict__:
            self._follow_given(self.__dict__.pop("context", []), self.__dict__.pop("history", []))

    def _follow_given(self, context: list[Any], history: list[Any]) -> None:
        """Whichever view disagrees with `earlier` is the news, as after `replace(trace, history=...)`."""
        if not (context or history):
            return
        for messages, view in ((context, as_chat), (history, as_history)):
            if (messages or self.earlier) and messages != view(self.earlier):
                self.follow(read_context(messages))
                break

    @property
    def calls(self) -> list[Step]:
        """The tool steps, in order."""
        return [step for step in self.steps if step.kind == "tool"]

    @property
    def problem(self) -> str | None:
        """Why the turn did not run to its end."""
        if self.outcome != "ok":
            return self.error or f"the run's outcome was {self.outcome!r}"
        return finish_problem(self.finish)

    @property
    def lacks_reply_step(self) -> bool:
        """Whether there is a reply that no step holds, as with a function that returns only text."""
        said = (step.text for step in reversed(self.steps) if step.kind == "assistant" and not step.nested)
        return bool(self.reply) and next(said, None) != self.reply

    def follow(self, earlier: Earlier) -> None:
        """Make these the messages before this turn."""
        self.earlier = earlier
        for name in _VIEWS:
            vars(self).pop(name, None)

    def messages(self) -> list[Message]:
        """This turn alone, as the next one would find it in its context."""
        asked = [] if self.prompt is None else [Message("user", self.prompt)]
        replied = [Message("assistant", self.reply)] if self.lacks_reply_step else []
        return [*asked, *messages_in(self.steps), *replied]

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON data, which `from_dict` reads back."""
        data = {
            key: getattr(self, key) for key in self.__dataclass_fields__ if key not in ("replaces", "earlier")
        }
        return data | {
            "at": self.at and self.at.isoformat(),
            "steps": [step.to_dict() for step in self.steps],
            "verdict": self.verdict and asdict(self.verdict) | {"made_from": list(self.verdict.made_from)},
        }

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> "Trace":
        at = datetime.fromisoformat(data["at"]) if data.get("at") else None
        parsed: dict[str, Any] = {"at": at, "steps": list(map(Step.from_dict, data.get("steps", [])))}
        if verdict := data.get("verdict"):
            parsed["verdict"] = SourceVerdict(**verdict | {"made_from": tuple(verdict["made_from"])})
        data = data | parsed
        if data.pop("scored_down", False):  # 0.2.0 made a source's low score an error
            data |= {"outcome": "ok", "error": None}
        return cls(**data)

    def __getstate__(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """A copy takes `earlier`, and makes its own views of that when they are read."""
        return vars(self), {key: getattr(self, key) for key in self.__dataclass_fields__ if key not in _VIEWS}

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


def _checked_names(tools: Any) -> list[str]:
    """Anything but a list of names, turned into text, would match none and so slip past tool_not_called."""
    names = [] if tools is None else list(tools)
    if isinstance(tools, str) or not all(isinstance(name, str) for name in names):
        raise PepeError(f'tools must be a list of names, such as ["find_order"], not {tools!r:.80}.')
    return names


_TEXT_FIELDS = (
    "id",
    "agent",
    "source",
    "session",
    "project",
    "prompt",
    "reply",
    "outcome",
    "error",
    "model",
    "system_prompt",
)


def _view_of_earlier(name: str, view: Callable[[Earlier], list[Any]]) -> property:
    """A field that is made from `earlier` when first read, since eager copies would grow quadratically."""

    def read(trace: Trace) -> Any:
        if name not in vars(trace):
            vars(trace)[name] = view(trace.earlier)
        return vars(trace)[name]

    def write(trace: Trace, messages: list[Any]) -> None:
        if messages is _NOT_GIVEN:
            return
        if hasattr(trace, "earlier"):  # it is the last field, so this is not the constructor
            trace.follow(read_context(messages))
        trace.__dict__[name] = messages

    return property(read, write)


_VIEWS: dict[str, Callable[[Earlier], list[Any]]] = {"context": as_chat, "history": as_history}
for _name, _view in _VIEWS.items():
    setattr(Trace, _name, _view_of_earlier(_name, _view))
