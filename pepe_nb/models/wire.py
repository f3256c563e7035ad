"""What a wire format gives the tool loop, whichever provider it speaks to."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol
from urllib.parse import urlsplit

from pepe_nb.jsonio import digest
from pepe_nb.models.model import Model
from pepe_nb.traces.message import Message
from pepe_nb.traces.shapes.read import read_all
from pepe_nb.traces.step import Step, as_text, read_args
from pepe_nb.traces.turns import answer_calls

Json = dict[str, Any]
_NAME = re.compile(r"[\w-]{1,64}", re.ASCII)
_CALL_ID = re.compile(r"[\w-]{1,40}", re.ASCII)  # Anthropic's characters, and OpenAI's length
_NO_RESULT = "(no result was recorded)"


class Native(NamedTuple):
    """An answer as the API that gave it wants it back, with its reasoning and signatures."""

    api: str
    data: Any


@dataclass(slots=True)
class Answer:
    """One response of a model.

    Attributes:
        commentary: What it said on the way to the reply.
        hosted: The calls that the provider ran itself, of tools that the model's options gave it.
        problem: It was cut off, filtered or otherwise unfinished, so nothing in it can be trusted.
        paused: The model wants its message back so that it can continue.
        tokens_cached: How many of `tokens_in` came from the provider's cache; `tokens_written`, went into it.
        stored_seconds: Set if it came from our cache: how long it first took.
        usage: All of this as a trace's step.
    """

    message: Message
    commentary: str = ""
    hosted: list[Step] = field(default_factory=list)
    problem: str | None = None
    paused: bool = False
    tokens_in: int | None = None
    tokens_out: int | None = None
    tokens_cached: int = 0
    tokens_written: int = 0
    cost: float | None = None
    cost_estimated: bool = False
    stored_seconds: float | None = None
    usage: Step = field(default_factory=lambda: Step("usage"))

    @property
    def text(self) -> str:
        return self.message.text or ""


class Malformed(Exception):
    """A successful response with no answer in it."""


class Wire(Protocol):
    """A module that speaks one API."""

    def endpoint(self, model: Model) -> tuple[str, dict[str, str]]:
        """The URL and the headers that carry the key."""

    def request(self, model: Model, system: str, messages: Sequence[Message], tools: list[Json]) -> Json: ...

    def parse(self, body: Json, used_ids: set[str]) -> Answer: ...


class Outgoing:
    """Messages and tools with names and call ids that every provider takes.

    Attributes:
        ids: The call ids in use.
        real_names: The names that had to change, by the name that they were given.
    """

    def __init__(self, messages: Sequence[Message], tools: Sequence[Json]) -> None:
        self.ids: set[str] = set()
        self.real_names: dict[str, str] = {}
        self._offered = {tool["name"] for tool in tools}
        self.tools = [tool | {"name": self._name(tool["name"])} for tool in tools]
        self.messages = [self._message(message) for message in messages if message.role != "tool"]

    def _name(self, real: str) -> str:
        if _NAME.fullmatch(real):
            return real
        name = re.sub(r"[^\w-]", "_", real, flags=re.ASCII)
        if len(name) > 64 or name in self._offered or self.real_names.get(name, real) != real:
            name = f"{name[:55]}_{digest(real)[:8]}"
        self.real_names[name] = real
        return name

    def _message(self, message: Message) -> Message:
        if not message.calls:
            return message
        calls = []
        for call in message.calls:
            if call.kind == "tool":
                # Logs reuse ids, and one provider's may not suit another.
                fits = message.native or _CALL_ID.fullmatch(call.id or "")
                name, key = self._name(call.name or "unnamed"), call_id(call.id if fits else None, self.ids)
                result = _NO_RESULT if call.text is None else call.text
                args = arguments_of(call.args)
                calls.append(Step("tool", name, result, args, call.status, id=key))
        return Message(message.role, message.text, calls, native=message.native)


def echo(message: Message, api: str) -> Any:
    """The message in this API's own form, if that is where it came from."""
    return message.native.data if isinstance(message.native, Native) and message.native.api == api else None


def new_call(given_id: Any, name: Any, arguments: Any, used_ids: set[str]) -> Step:
    return Step("tool", str(name or "unnamed"), args=arguments_of(arguments), id=call_id(given_id, used_ids))


def hosted_in(items: list[Json]) -> list[Step]:
    messages = read_all(items)
    answer_calls(messages)
    return [call for message in messages for call in message.calls if call.kind == "server_tool"]


def with_options(body: Json, options: Mapping[str, Any]) -> Json:
    """The provider's own tools go beside the agent's. Any other option replaces what the body has."""
    both = "tools" in body and isinstance(options.get("tools"), list)
    return body | dict(options) | ({"tools": body["tools"] + options["tools"]} if both else {})


def sent_args(call: Step) -> Json:
    """Servers refuse a history with broken arguments."""
    return call.args if isinstance(call.args, dict) else {}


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


def count_usage(answer: Answer, usage: Any, tokens_in: str, tokens_out: str) -> None:
    """Read either of OpenAI's forms of usage, which differ in these two names."""
    answer.tokens_in, answer.tokens_out = tokens(usage, tokens_in), tokens(usage, tokens_out)
    answer.tokens_cached = tokens(usage, f"{tokens_in}_details", "cached_tokens") or 0
    answer.tokens_written = tokens(usage, f"{tokens_in}_details", "cache_write_tokens") or 0
    if answer.tokens_in is not None and (total := tokens(usage, "total_tokens")):
        # Gemini and xAI bill reasoning as output, but count it only in the total.
        answer.tokens_out = max(answer.tokens_out or 0, total - answer.tokens_in)
    if tokens(usage, "cost") is not None:  # OpenRouter reports it
        answer.cost = float(usage["cost"])
    # With the user's own key, that is only OpenRouter's fee.
    upstream = tokens(usage, "cost_details", "upstream_inference_cost") is not None
    if upstream and (usage.get("is_byok") or not answer.cost):
        answer.cost = (answer.cost or 0) + usage["cost_details"]["upstream_inference_cost"]


def has_refusal(content: Any) -> bool:
    return isinstance(content, list) and any(isinstance(p, dict) and p.get("refusal") for p in content)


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
