"""A model's answer as a log of requests holds it: whole, or as a stream's events."""

from typing import Any

from pepe_nb.traces.message import Message
from pepe_nb.traces.shapes.parts import add_gap, describe
from pepe_nb.traces.shapes.read import finish_reason, read_all, read_message
from pepe_nb.traces.values import Record, decoded, fields, first, label, listed, unquoted

# Where the messages are, in a response or in a framework's state.
_INSIDE = ("message", "messages", "output", "outputs", "response", "body")
_ANTHROPIC = ("message_start", "content_block_start", "content_block_delta")
_CONVERSE = ("messageStart", "contentBlockStart", "contentBlockDelta")
_CUT_OFF = "incomplete"  # a stream that ends before it gives a reason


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
    unread = Message("assistant")
    for item in items:
        add_gap(unread, describe(item, "message"))
    return [unread]


def _finished(messages: list[Message], envelope: dict[str, Any]) -> list[Message]:
    if reason := finish_reason(envelope):
        said = [message for message in messages if message.role == "assistant"]
        if not said and envelope.get("object") == "response":  # it was cut off while it reasoned
            messages.append(Message("assistant"))
        (said or messages or [Message("assistant")])[-1].finish = reason
    return messages


def whole_response(events: list[Any]) -> Record | None:
    """The response in one piece, or None if these are not a stream's events."""
    chunks = list(map(fields, events))
    opening = chunks[0] if chunks else {}
    if opening.get("type") in _ANTHROPIC:
        return _anthropic(chunks)
    if any(key in opening for key in _CONVERSE):
        return _converse(chunks)
    if str(opening.get("type")).startswith("response."):
        return fields(next((chunk["response"] for chunk in reversed(chunks) if "response" in chunk), None))
    if any("delta" in fields(choice) for chunk in chunks[:2] for choice in listed(chunk.get("choices"))):
        return _openai(chunks)
    return None


def _append(block: Record, key: str, piece: Any) -> None:
    if isinstance(piece, str) and piece:
        block[key] = (block[key] if isinstance(block.get(key), str) else "") + piece


def _anthropic(events: list[Record]) -> Record:
    message: Record = {"type": "message", "role": "assistant"}
    blocks: dict[Any, Record] = {}
    for event in events:
        delta = fields(event.get("delta"))
        if event.get("type") == "message_start":
            message |= fields(event.get("message"))
        elif event.get("type") == "content_block_start":
            blocks[event.get("index")] = dict(fields(event.get("content_block")))
        elif event.get("type") == "content_block_delta":
            block = blocks.setdefault(event.get("index"), {"type": "text"})
            _append(block, "text", delta.get("text"))
            _append(block, "input", delta.get("partial_json"))
        elif event.get("type") == "message_delta":
            counted = {key: value for key, value in fields(event.get("usage")).items() if value}
            message |= delta | {"usage": fields(message.get("usage")) | counted}
        elif event.get("type") == "error":
            message["error"] = event.get("error")
    return message | {"content": list(blocks.values()), "stop_reason": message.get("stop_reason") or _CUT_OFF}


def _converse(events: list[Record]) -> Record:
    response: Record = {"stopReason": _CUT_OFF}
    blocks: dict[Any, Record] = {}
    for event in events:
        response |= fields(first(event, "messageStop", "metadata"))
        if piece := fields(first(event, "contentBlockStart", "contentBlockDelta")):
            block = blocks.setdefault(piece.get("contentBlockIndex"), {})
            for key, value in fields(first(piece, "start", "delta")).items():
                if key == "text":
                    _append(block, key, value)
                elif key == "toolUse" and key in block:
                    _append(block[key], "input", fields(value).get("input"))
                elif key != "citation":
                    block.setdefault(key, dict(fields(value)))
    content = [block for block in blocks.values() if block]
    return response | {"output": {"message": {"role": "assistant", "content": content}}}


def _openai(chunks: list[Record]) -> Record:
    response: Record = {}
    message: Record = {"role": "assistant"}
    calls: dict[Any, Record] = {}
    reason = _CUT_OFF
    for chunk in chunks:
        response |= {key: value for key, value in chunk.items() if value}
        for choice in (
            fields(choice) for choice in listed(chunk.get("choices")) if not fields(choice).get("index")
        ):
            delta, reason = fields(choice.get("delta")), label(choice, "finish_reason") or reason
            _append(message, "content", delta.get("content"))
            _append(message, "refusal", delta.get("refusal"))
            for piece in map(fields, listed(delta.get("tool_calls"))):
                call = calls.setdefault(piece.get("index"), {"id": piece.get("id"), "function": {}})
                for key, value in fields(piece.get("function")).items():
                    _append(call["function"], key, value)
    return response | {
        "choices": [{"message": message | {"tool_calls": list(calls.values())}, "finish_reason": reason}]
    }
