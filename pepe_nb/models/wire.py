"""What a wire format gives the tool loop, whichever provider it speaks to."""

import json
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol
from urllib.parse import urlsplit

from pepe_nb.models.model import Model
from pepe_nb.traces.step import as_text, read_args

Json = dict[str, Any]


class Call(NamedTuple):
    id: str
    name: str
    args: Any  # a dict, or the raw text if it did not parse


class ToolResult(NamedTuple):
    id: str
    text: str
    failed: bool


@dataclass(slots=True)
class Answer:
    """One response of a model."""

    text: str
    message: Json  # what to send back if the turn goes on
    calls: list[Call] = field(default_factory=list)
    problem: str | None = None  # it was cut off or filtered, so nothing in it can be trusted
    paused: bool = False  # the model wants its message back so that it can continue
    tokens_in: int | None = None
    tokens_out: int | None = None
    tokens_cached: int = 0
    cost: float | None = None
    stored_seconds: float | None = None  # set if it came from the cache: how long it first took


class Malformed(Exception):
    """A successful response with no answer in it."""


class Wire(Protocol):
    """A module that speaks one API."""

    def endpoint(self, model: Model) -> tuple[str, dict[str, str]]:
        """The URL and the headers that carry the key."""

    def request(self, model: Model, system: str, messages: list[Json], tools: list[Json]) -> Json: ...

    def parse(self, body: Json, used_ids: set[str]) -> Answer: ...

    def tool_results(self, results: list[ToolResult]) -> list[Json]: ...


CUT_OFF = "the answer was cut off at the token limit; raise the model's max_tokens"
FILTERED = "the provider's content filter stopped the answer"


def join_url(base: str, path: str) -> str:
    """Add a path, keeping any query, as Azure's api-version must be."""
    url = urlsplit(base)
    return url._replace(path=url.path.rstrip("/").removesuffix(path) + path).geturl()


def call_id(given: Any, used: set[str]) -> str:
    """The call's own id, or a new one if that is missing or taken. It is the same on every replay."""
    number = len(used)
    while not isinstance(given, str) or not given.strip() or given in used:
        number += 1
        given = f"call{number:05d}"  # nine letters and digits, the strictest form that a provider asks for
    used.add(given)
    return given


def arguments_of(raw: Any) -> Any:
    """A call's arguments as a dict that can be sent back, or else as text."""
    args = read_args(raw)
    try:
        json.dumps(args, allow_nan=False)
    except ValueError:  # Python reads NaN, but no server does
        return as_text(raw)
    return args


def tokens(usage: Any, *path: str) -> int | None:
    for key in path:
        usage = usage.get(key) if isinstance(usage, dict) else None
    return int(usage) if type(usage) in (int, float) and 0 <= usage < 10**12 else None


def text_of(content: Any) -> str:
    """The text parts of a message's content, without thinking."""
    if content is None or isinstance(content, str):
        return content or ""
    parts = [content] if isinstance(content, dict) else content
    return "".join(
        part if isinstance(part, str) else part.get("text") or part.get("refusal") or ""
        for part in parts
        if isinstance(part, str)
        or (part.get("type", "text") in ("text", "output_text", "refusal") and not part.get("thought"))
    )
