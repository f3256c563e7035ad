"""A model's answer, as a log of requests holds it."""

from typing import Any

from pepe_nb.traces.message import Message
from pepe_nb.traces.shapes.parts import add_gap, describe
from pepe_nb.traces.shapes.read import finish_reason, read_all, read_message
from pepe_nb.traces.values import decoded, fields, first, listed, unquoted

# Where the messages are, in a response or in a framework's state.
_INSIDE = ("message", "messages", "output", "outputs", "response", "body")


def is_response(value: Any) -> bool:
    body = fields(value)
    if isinstance(choices := body.get("choices"), list):
        return bool(choices) and "message" in fields(choices[0])
    return body.get("object") == "response" or ("stop_reason" in body and body.get("type") == "message")


def read_answer(response: Any) -> list[Message]:
    """Text that holds no messages is the reply itself, JSON or not."""
    if isinstance(response, str):
        return _messages(decoded(response)) or read_all(
            [{"role": "assistant", "content": unquoted(response)}]
        )
    return _messages(response)


def _messages(value: Any) -> list[Message]:
    if isinstance(value, list):
        if any(fields(item).get("type") in ("text", "output_text", "tool_use") for item in value):
            return read_all([{"role": "assistant", "content": value}])
        return read_all(value) or [message for item in value for message in _messages(item)]
    if not isinstance(value, dict):
        return []
    if choices := listed(first(value, "choices", "candidates", "generations")):
        choice = fields(next(iter(listed(choices[0])), None))
        messages = _messages(choice) or _messages({"content": choice.get("text")})
        for _ in choices[1:] if messages else ():
            add_gap(messages[-1], "choice after a response's first", hides_calls=False)
        return _finished(messages, choice)
    if message := read_message(value):
        return [message]
    if value.get("object") == "response":
        return _finished(_items(listed(value.get("output"))), value)
    content = value.get("content")
    if "tool_calls" in value or "parts" in value or (content and isinstance(content, list | str)):
        return read_all([value | {"role": "assistant"}])
    found = (_messages(decoded(value[key])) for key in ("content", *_INSIDE) if key in value)
    return _finished(next(filter(None, found), []), value)


def _items(items: list[Any]) -> list[Message]:
    """A response's output. Even if none of it can be read, the model did answer."""
    if (messages := read_all(items)) or not items:
        return messages
    unread = Message("assistant", id_text=False)
    for item in items:
        add_gap(unread, describe(item, "message"))
    return [unread]


def _finished(messages: list[Message], envelope: dict[str, Any]) -> list[Message]:
    if reason := finish_reason(envelope):
        said = [message for message in messages if message.role == "assistant"]
        if not said and envelope.get("object") == "response":  # it was cut off while it reasoned
            messages.append(Message("assistant", id_text=False))
        (said or messages or [Message("assistant")])[-1].finish = reason
    return messages
