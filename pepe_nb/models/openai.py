"""OpenAI's chat completions, as OpenAI, Azure, OpenRouter, Ollama, vLLM and llama.cpp speak it."""

import json
from collections.abc import Sequence
from urllib.parse import quote, urlsplit

from pepe_nb.models.model import Model, on_azure
from pepe_nb.models.wire import (
    Answer,
    Json,
    Malformed,
    Native,
    echo,
    has_refusal,
    new_call,
    sent_args,
    text_of,
)
from pepe_nb.network import join_url
from pepe_nb.traces.finish import finish_problem
from pepe_nb.traces.message import Message
from pepe_nb.traces.step import Step
from pepe_nb.traces.thinking import without_thinking

_REASONING = ("reasoning_content", "reasoning", "reasoning_details", "thinking_blocks", "extra_content")


def endpoint(model: Model) -> tuple[str, dict[str, str]]:
    base = model.base_url or ""
    url = urlsplit(base)
    if on_azure(model) and not url.path.strip("/"):  # the bare resource address, as the portal shows it
        versioned = "api-version=" in url.query
        base = join_url(
            base, f"/openai/deployments/{quote(model.model, safe='')}" if versioned else "/openai/v1"
        )
    return join_url(base, "/chat/completions"), authorization(model)


def authorization(model: Model) -> dict[str, str]:
    if not (key := model.api_key):
        return {}
    # Azure takes a resource key in its own header, and an Entra token (a JWT) as a bearer.
    in_header = on_azure(model) and not key.startswith("eyJ")
    return {"api-key": key} if in_header else {"authorization": f"Bearer {key}"}


def request(model: Model, system: str, messages: Sequence[Message], tools: list[Json]) -> Json:
    chat: list[Json] = [{"role": "system", "content": system}] if system else []
    for message in messages:
        calls = {"tool_calls": [_sent(call, {}) for call in message.calls]} if message.calls else {}
        chat.append(echo(message, "openai") or {"role": message.role, "content": message.text or ""} | calls)
        chat += [{"role": "tool", "tool_call_id": call.id, "content": call.text} for call in message.calls]
    body: Json = {"model": model.model, "messages": chat}
    if tools:
        body["tools"] = [{"type": "function", "function": tool} for tool in tools]
    if model.temperature is not None:
        body["temperature"] = model.temperature
    if model.max_tokens is not None and "max_completion_tokens" not in model.options:
        body["max_tokens"] = model.max_tokens
    return body | dict(model.options)


def parse(body: Json, used_ids: set[str]) -> Answer:
    if not body.get("choices"):
        raise Malformed("no choices")
    choice = body["choices"][0]
    reasons = [str(choice[key]) for key in ("finish_reason", "native_finish_reason") if choice.get(key)]
    finish = ", ".join(dict.fromkeys(filter(finish_problem, reasons))) or next(iter(reasons), None)
    if not (given := choice.get("message") or {}) and not finish_problem(finish):
        raise Malformed("no message")
    content = given.get("content")
    native: Json = {"role": "assistant", "content": content or text_of(given.get("refusal"))}
    native |= {key: given[key] for key in _REASONING if given.get(key) is not None}
    message = Message(
        "assistant",
        without_thinking(text_of(content)) or text_of(given.get("refusal")),
        finish=finish,
        refused=bool(given.get("refusal")) or has_refusal(content),
        native=Native("openai", native),
    )
    legacy = [{"function": given["function_call"]}] if given.get("function_call") else []
    for raw in given.get("tool_calls") or legacy:
        function = raw.get("function") or {}
        call = new_call(raw.get("id"), function.get("name"), function.get("arguments"), used_ids)
        message.calls.append(call)
        native.setdefault("tool_calls", []).append(_sent(call, raw))
    if not (finish or message.text or message.calls):
        raise Malformed("an empty message and no finish reason")
    return Answer(message)


def with_reasoning(body: Json) -> Json:
    """For servers that want reasoning with each of the assistant's messages, and take none for missing."""
    messages = [
        said | {"reasoning_content": said.get("reasoning_content") or " "}
        if said["role"] == "assistant"
        else said
        for said in body["messages"]
    ]
    return body | {"messages": messages}


def _sent(call: Step, raw: Json) -> Json:
    """A call on the wire. A server needs its own extra fields in `raw` back."""
    function = {"name": call.name, "arguments": json.dumps(sent_args(call), ensure_ascii=False)}
    return raw | {"id": call.id, "type": "function", "function": (raw.get("function") or {}) | function}
