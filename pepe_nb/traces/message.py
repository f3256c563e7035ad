"""The one form of a chat message, and the messages before a turn."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from itertools import islice
from typing import Any

from pepe_nb.traces.step import Step, as_text
from pepe_nb.traces.usage import NO_USAGE, Usage


@dataclass(slots=True)
class Message:
    """What one speaker said. An assistant's calls carry their own results.

    Attributes:
        role: `user`, `assistant`, `system`, or `tool` for results that have yet to be paired with calls.
        results: Those results, as steps with an id or a name, a text and a status.
        finish: The provider's reason for ending it, as given.
        usage: What the request that gave it used.
        refused: The text came in the provider's field for refusals.
        native: A model's answer as its API wants it back while the turn goes on. It is never stored.
        commentary: It was said along the way, so it is neither a turn's prompt nor its reply.
        media: The marks that stand in its text for images and files.
        unread: A name for each of its parts that no reader understood.
        hides_calls: One of those may have been a call.
        position: Which item of its log it was read from, counted from 0.
    """

    role: str
    text: str | None = None
    calls: list[Step] = field(default_factory=list)
    results: list[Step] = field(default_factory=list)
    finish: str | None = None
    model: str | None = None
    usage: Usage = NO_USAGE
    refused: bool = False
    native: Any = None
    at: datetime | None = None
    cost: float | None = None
    commentary: bool = False
    media: tuple[str, ...] = ()
    unread: tuple[str, ...] = ()
    hides_calls: bool = False
    position: int = 0

    @property
    def tokens(self) -> tuple[int | None, int | None]:
        return self.usage.tokens_in, self.usage.tokens_out

    @property
    def starts_turn(self) -> bool:
        return self.role == "user" and not (self.results or self.commentary)


class Earlier:
    """The messages before a turn. A conversation's turns share one list, so a long one costs its length.

    Args:
        shared: It may grow later, but its first `length` messages must stay.
    """

    __slots__ = ("length", "shared")

    def __init__(self, shared: list[Message] | None = None, length: int | None = None) -> None:
        self.shared = [] if shared is None else shared
        self.length = len(self.shared) if length is None else length

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[Message]:
        return islice(self.shared, self.length)

    def __reduce__(self) -> tuple[Any, ...]:
        return Earlier, (list(self),)

    def plus(self, messages: Iterable[Message]) -> "Earlier":
        """These and some more. The list is copied only where the conversation branches."""
        shared = self.shared if 0 < self.length == len(self.shared) else list(self)
        shared.extend(messages)
        return Earlier(shared)


def as_history(messages: Iterable[Message]) -> list[dict[str, str]]:
    """What the user and the assistant said, without calls."""
    return [
        {"role": message.role, "content": message.text}
        for message in messages
        if message.text and message.role in ("user", "assistant")
    ]


def as_chat(messages: Iterable[Message]) -> list[dict[str, Any]]:
    """OpenAI's chat form, in which each call has an id and is followed by its result."""
    chat: list[dict[str, Any]] = []
    for message in messages:
        calls = [call for call in message.calls if call.kind == "tool"]
        if message.role == "tool" or not (message.text or calls):
            continue
        said: dict[str, Any] = {"role": message.role, "content": message.text or None}
        chat.append(said)
        ids: set[str] = set()
        for call in calls:
            # Nine letters and digits, the strictest form that a provider asks for.
            key = call.id if call.id and call.id not in ids else f"past{len(chat):05d}"
            ids.add(key)
            function = {"name": call.name, "arguments": as_text({} if call.args is None else call.args)}
            said.setdefault("tool_calls", []).append({"id": key, "type": "function", "function": function})
            chat.append({"role": "tool", "tool_call_id": key, "content": call.text or ""})
    return chat


def messages_in(steps: Iterable[Step]) -> list[Message]:
    """Steps as the messages that held them. What happened inside a tool is left out."""
    messages: list[Message] = []
    asking = None  # the assistant's message that a call would belong to
    for step in steps:
        if step.nested:
            continue
        if step.kind == "tool":
            if asking is None:
                messages.append(asking := Message("assistant"))
            asking.calls.append(step)
        elif step.kind in ("assistant", "user"):
            messages.append(Message(step.kind, step.text))
            asking = messages[-1] if step.kind == "assistant" else None
        elif step.kind == "usage":
            asking = None
    return messages
