"""What every chat-like format is read into, before it is cut into turns."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from datetime import datetime
from hashlib import sha256
from typing import Any

from pepe_nb.traces.label import SourceVerdict
from pepe_nb.traces.message import Message
from pepe_nb.traces.shapes.parts import fingerprint
from pepe_nb.traces.step import Step
from pepe_nb.traces.values import Record


@dataclass(slots=True)
class Log:
    """A conversation, or one request with its response.

    Attributes:
        identity: Tells it from another log with the same messages, and stays as a conversation grows.
        has_id: The source names it, so an equal log is the same one again and not a second.
        asked: For a request, how many of the messages it held. The rest are the response.
        grows: It is written a line at a time, so its last turn may have been read before, unfinished.
        example: It is a training example, in which a last call is the answer and needs no result.
        name: Stands in for the session, where there is none.
        response_id: What a later request may name as the one that it `follows`, instead of repeating it.
        thread: The name under which the provider keeps the conversation, to the same end.
        items: The request's and the response's messages as logged, kept for such a request.
        time: When it began, as logged, where that has yet to be read into `at`.
        usage: Tokens in and out of all that it holds, where its messages don't have their own.
        low_score: A verdict that makes the outcome an error, though nothing crashed.
        errors: Why a turn failed, by the position of one of its messages.
        rewinds: How many turns the user took back, by the position of the next message.
        inside: The steps that happened inside a call, by its id.
        replaces: The ids that its turns had when less was known, by how many messages follow one of theirs.
        marks: Where trace ids are not made from `messages` as they stand, `marks_of` what they are made from.
    """

    source: str
    messages: list[Message]
    identity: str
    has_id: bool = True
    asked: int | None = None
    grows: bool = False
    example: bool = False
    name: str | None = None
    session: str | None = None
    response_id: str | None = None
    thread: str | None = None
    follows: str | None = None
    items: tuple[list[Any], list[Any]] | None = None
    agent: str | None = None
    project: str | None = None
    at: datetime | None = None
    time: Any = None
    model: str | None = None
    system_prompt: str | None = None
    usage: Any = None
    cost: float | None = None
    seconds: float | None = None
    error: str | None = None
    low_score: str | None = None
    verdict: SourceVerdict | None = None
    tool_schemas: dict[str, Record] = field(default_factory=dict)
    meta: Record = field(default_factory=dict)
    errors: dict[int, str] | None = None
    rewinds: dict[int, int] | None = None
    inside: dict[str, list[Step]] | None = None
    marks: list[bytes] | None = None
    replaces: dict[int, str] | None = None


def marks_of(messages: Iterable[Message], mark: bytes = b"", *, exact: bool = False) -> list[bytes]:
    """A hash of each prefix of a conversation, blind to how a client spells what it sends back.

    Args:
        exact: Take in all that was read, and not only what trace ids are made from.
    """
    marks = [mark]
    for message in messages:
        said = exact or message.id_text
        if said is not False and message.role != "system":
            said = fingerprint(message, message.text) if said is True else said
            data = f"{mark.hex()}\0{message.role}\0{said}".encode("utf-8", "surrogatepass")
            mark = sha256(data).digest()[:12]
        marks.append(mark)
    return marks


def trace_id(log: Log, mark: bytes) -> str:
    """The id of the log's turn that ends at this mark."""
    return sha256(log.identity.encode() + mark).hexdigest()[:16]


def own_fields(record: Record, used: Collection[str]) -> Record:
    """A record's fields for `meta`: those that have no other place, with its metadata's among them."""
    meta = {key: value for key, value in record.items() if key not in used and value is not None}
    for key in ("metadata", "meta"):
        if isinstance(meta.get(key), dict):
            meta = meta.pop(key) | meta
    return meta
