"""Anthropic's Messages API."""

from collections.abc import Sequence
from urllib.parse import urlsplit

from pepe_nb.models.model import Model
from pepe_nb.models.wire import (
    Answer,
    Json,
    Malformed,
    Native,
    echo,
    hosted_in,
    new_call,
    sent_args,
    text_of,
    with_options,
)
from pepe_nb.network import join_url
from pepe_nb.traces.message import Message
from pepe_nb.traces.step import Step

# Thinking counts against it. Much more would take longer than the API allows without streaming.
MAX_TOKENS = 16_384


def endpoint(model: Model) -> tuple[str, dict[str, str]]:
    base = model.base_url or ""
    # Pepe's base URLs end in /v1; those written for Anthropic's SDK stop before it.
    versioned = urlsplit(base).path.rstrip("/").endswith(("/v1", "/messages"))
    headers = {"anthropic-version": "2023-06-01"} | ({"x-api-key": model.api_key} if model.api_key else {})
    return join_url(base, "/messages" if versioned else "/v1/messages"), headers


def request(model: Model, system: str, messages: Sequence[Message], tools: list[Json]) -> Json:
    body: Json = {"model": model.model, "max_tokens": model.max_tokens or MAX_TOKENS}
    body["messages"] = [sent for message in messages for sent in _sent(message)]
    if system:
        body["system"] = system
    if tools:
        body["tools"] = [
            {"name": tool["name"], "description": tool["description"], "input_schema": tool["parameters"]}
            for tool in tools
        ]
    if model.temperature is not None:
        body["temperature"] = model.temperature
    return with_options(body, model.options)


def parse(body: Json, used_ids: set[str]) -> Answer:
    content, stop = body.get("content"), body.get("stop_reason")
    if not content and not stop:
        raise Malformed("no content")
    blocks: list[Json] = []
    message = Message(
        "assistant",
        text_of(content),
        finish=str(stop) if stop else None,
        refused=stop == "refusal",
        native=Native("anthropic", blocks),
    )
    for block in [{"type": "text", "text": content}] if isinstance(content, str) else content or []:
        if block.get("type") == "tool_use":
            message.calls.append(new_call(block.get("id"), block.get("name"), block.get("input"), used_ids))
            block = block | _tool_use(message.calls[-1])
        if block.get("type") != "text" or (block.get("text") or "").strip():  # empty text is refused as input
            blocks.append(block)
    hosted = hosted_in([{"role": "assistant", "content": blocks}])
    return Answer(message, hosted=hosted, paused=stop == "pause_turn")


def _sent(message: Message) -> list[Json]:
    """The message and then its calls' results, less whatever is blank, which the API refuses."""
    text = message.text if (message.text or "").strip() else None
    content = echo(message, "anthropic") or text
    if message.calls and content is text:
        content = [{"type": "text", "text": text}] * bool(text) + list(map(_tool_use, message.calls))
    results = [
        {"type": "tool_result", "tool_use_id": call.id, "content": call.text}
        | ({} if call.status == "ok" else {"is_error": True, "content": call.text or "Error"})
        for call in message.calls
    ]
    role = "assistant" if message.role == "assistant" else "user"
    return [{"role": who, "content": said} for who, said in ((role, content), ("user", results)) if said]


def _tool_use(call: Step) -> Json:
    return {"type": "tool_use", "id": call.id, "name": call.name, "input": sent_args(call)}
