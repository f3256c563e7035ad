"""What a part of a message can be. Each provider's file maps its own tags to these."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from pepe_nb.traces.message import Message
from pepe_nb.traces.step import Step
from pepe_nb.traces.values import Record, first, label

_ABOUT_CALLS = re.compile(r"tool|function|call|action|exec|shell|command", re.IGNORECASE)


class Mark(NamedTuple):
    """Stands in the text for an image or a file."""

    text: str


@dataclass(slots=True)
class Result:
    """What a call returned, yet to be paired with it."""

    step: Step
    media: tuple[str, ...] = ()
    unread: tuple[str, ...] = ()


class Refusal(NamedTuple):
    text: str


class Unread(NamedTuple):
    name: str


# Text is a str and a call a Step. A list holds several parts, or none; None is "not understood".
Part = str | Step | Mark | Result | Refusal | Unread | list[Any] | None
Parts = dict[str, Callable[[Record], Part]]


def nothing(part: Record) -> Part:
    """For reasoning and bookkeeping, which are neither said nor done."""
    return []


def text(part: Record) -> Part:
    said = first(part, "text", "content")
    if said is None and ("text" in part or "content" in part):
        return []
    return said if isinstance(said, str) else None


def mark(kind: str, name: str | None = None) -> Mark:
    """`kind` is a word such as `image`, or a media type."""
    word = kind.partition("/")[0]
    word = word if word in ("image", "audio", "video") else "file"
    return Mark(f"[{word}: {name}]" if name and word == "file" else f"[{word}]")


def media(kind: str) -> Callable[[Record], Part]:
    def read(part: Record) -> Part:
        stated = label(part, "modality", "mime_type", "mimeType", "media_type", "mediaType")
        return mark(stated or kind, label(part, "filename", "title", "display_name", "displayName", "name"))

    return read


def describe(item: Any, noun: str) -> str:
    """A short name for something that was not understood."""
    if not isinstance(item, dict):
        return f"{noun} that is {'null' if item is None else 'a ' + type(item).__name__}"
    for key in ("part_kind", "type", "role", "from", "source", "kind"):
        if isinstance(tag := item.get(key), str):
            return f"{noun} with {key} {tag!r:.60}"
    return f"{noun} with the keys {[key for key, value in item.items() if value is not None][:5]!r:.80}"


def hints_call(name: str) -> bool:
    """Whether something of this name, which was not understood, may have to do with a call."""
    return bool(_ABOUT_CALLS.search(name))


def add_gap(message: Message, name: str, *, hides_calls: bool = True) -> None:
    message.unread += (name,)
    message.hides_calls |= hides_calls
