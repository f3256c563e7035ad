"""What a wire format gives the tool loop, whichever provider it speaks to."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from pepe_nb.models.model import Model
from pepe_nb.traces.message import Message
from pepe_nb.traces.shapes.read import read_all
from pepe_nb.traces.step import Step, as_text, read_args
from pepe_nb.traces.turns import answer_calls
from pepe_nb.traces.usage import read_usage
from pepe_nb.traces.values import fields

Json = dict[str, Any]


class Native(NamedTuple):
    """An answer as the API that gave it wants it back, with its reasoning and signatures."""

    api: str
    data: Any
    commentary: str = ""


@dataclass(slots=True)
class Answer:
    """One response of a model.

    Attributes:
        commentary: What it said on the way to the reply.
        hosted: The calls that the provider ran itself, of tools that the model's options gave it.
        problem: It was cut off, filtered or otherwise unfinished, so nothing in it can be trusted.
        paused: The model wants its message back so that it can continue.
        usage: What the request used, as a trace's step.
    """

    message: Message
    commentary: str = ""
    hosted: list[Step] = field(default_factory=list)
    problem: str | None = None
    paused: bool = False
    cost_estimated: bool = False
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
    both = "tools" in body and "tools" in options
    return body | dict(options) | ({"tools": [*body["tools"], *options["tools"]]} if both else {})


def sent_args(call: Step) -> Json:
    """Servers refuse a history with broken arguments."""
    return call.args if isinstance(call.args, dict) else {}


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


def count_usage(message: Message, body: Json) -> None:
    usage = fields(body.get("usage"))
    message.usage = read_usage(usage, body.get("service_tier"))
    message.cost = _amount(usage.get("cost"))  # OpenRouter reports it
    # With the user's own key, that is only OpenRouter's fee.
    upstream = _amount(fields(usage.get("cost_details")).get("upstream_inference_cost"))
    if upstream is not None and (usage.get("is_byok") or not message.cost):
        message.cost = (message.cost or 0) + upstream


def _amount(value: Any) -> float | None:
    return float(value) if type(value) in (int, float) and 0 <= value < 10**12 else None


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
