"""Finding the messages or the plain text in a recorded input or output."""

import re
from dataclasses import replace
from typing import Any

from pepe_nb.traces.message import Message
from pepe_nb.traces.shapes.calls import read_result
from pepe_nb.traces.shapes.parts import add_gap, describe
from pepe_nb.traces.shapes.read import finish_reason, read_all, read_message
from pepe_nb.traces.thinking import without_thinking
from pepe_nb.traces.values import Record, decoded, fields, listed, unquoted

_CHOICES = ("choices", "generations", "candidates")
_ENVELOPES = (
    *("messages", "contents", "message", "new_message", "body", "request", "response"),
    *("input", "inputs", "output", "outputs", "prompt", "kwargs", "args"),
)
_TEXT_KEYS = {
    "user": (
        *("prompt", "prompts", "input", "inputs", "query", "question", "task", "message", "user_input"),
        *("user_message", "user_msg", "user_prompt", "contents", "content", "text", "kwargs", "args"),
    ),
    "assistant": (
        *("output", "outputs", "answer", "reply", "response", "final_output", "result", "completion"),
        *("output_text", "content", "text", "message", "raw"),
    ),
}
# JSON that was cut short, or Python's repr of an object.
_NOT_PROSE = re.compile(r"""\s*(\{\s*["']|\[\s*[{\["']|<[\w.]+ object|\w+\(\w+=|\w+=['"\[]|(None|null)$)""")
_MESSAGES = re.compile(
    r"""[\[{].{0,500}?"(role|messages|choices|generations|candidates)": ?["\[]""", re.DOTALL
)
_BLOCK_KEYS = {"text", "toolUse", "toolResult", "reasoningContent"}
_BLOCK_TYPES = ("text", "input_text", "output_text", "tool_use", "tool_result", "tool-call", "tool-result")


def read_messages(value: Any, role: str) -> list[Message]:
    """The messages in a request, a response or a framework's state. `role` is for those that name none."""
    value = decoded(value)
    if isinstance(value, list):
        if value and "role" in fields(value[0]):
            return _each(value, role)
        if _is_blocks(value):
            value = {"content": value}
        elif message := read_message(value):
            return [message]
        else:
            return _each(value, role)
    if not isinstance(value, dict):
        return []
    if message := read_message(value):
        return [message]
    if "role" in value:
        return []
    for key in _CHOICES:
        if choices := listed(value.get(key)):
            choice = fields(next(iter(listed(choices[0])), None))
            return _finished(read_messages(choice, role) or text_message(choice.get("text"), role), choice)
    content = value.get("content")
    if "tool_calls" in value or "parts" in value or _is_blocks(content):
        return read_messages({**value, "role": role}, role)
    for inner in (content, *(value[key] for key in _ENVELOPES if key in value)):
        if found := read_messages(inner, role):
            return _finished(found, value) if role == "assistant" else found
    return []


def _each(items: list[Any], role: str) -> list[Message]:
    """Where a list's items are messages, one that is none is a gap. Any other list may hold anything."""
    messages: list[Message] = []
    gaps, direct = [], False
    for item in items:
        if message := read_message(item):
            direct = True
            if "kind" in fields(item) and not messages:  # pydantic-ai keeps the system prompt in a request
                messages += read_all([item])[:-1]
            messages.append(message)
        elif "role" in fields(item) and any(call.name == item["role"] for m in messages for call in m.calls):
            # Langfuse's JavaScript handler gives a result its tool's name as the role.
            messages.append(
                Message("tool", results=[read_result(item.get("content"), {"name": item["role"]})])
            )
        elif found := read_messages(item, role):
            messages += found
        else:
            gaps.append((len(messages), describe(item, "message")))
    for place, name in gaps if direct else ():
        add_gap(messages[max(place - 1, 0)], name)
    return messages


def read_said(value: Any, role: str) -> list[Message]:
    """A model call's input or output. Output that holds no messages is the reply itself, JSON or not."""
    if found := read_messages(value, role):
        return found
    data = decoded(value)
    if role == "user" or not data:
        return text_message(plain_text(data, role), role)
    if items := [item for item in listed(fields(data).get("output", data)) if _is_item(item)]:
        return [lost(describe(item, "message"), role) for item in items]
    keys = set(data) if isinstance(data, dict) else set()
    if keys & {*_CHOICES, "usage", "role", "error"} or (keys and keys <= {"content", "text", "output"}):
        return text_message(plain_text(data, role), role)
    return text_message(unquoted(value), role)


def plain_text(value: Any, role: str) -> str | None:
    """The question or the answer in an agent's input or output, if it is there as ordinary text."""
    value = decoded(value)
    if isinstance(value, str):
        return value if value.strip() and not _NOT_PROSE.match(value) else None
    if isinstance(value, list):
        return plain_text(value[0], role) if len(value) == 1 else None
    if isinstance(value, dict):
        found = (plain_text(value[key], role) for key in _TEXT_KEYS[role] if key in value)
        return next(filter(None, found), None)
    return str(value) if role == "assistant" and type(value) in (int, float) else None


def with_blocks(message: Record) -> Record:
    """Attributes hold only text, so exporters write a message's content blocks as JSON."""
    content = message.get("content")
    if isinstance(content, str) and content.startswith("[") and _is_blocks(blocks := decoded(content)):
        return {**message, "content": blocks}
    return message


def is_cut_short(value: Any, *, certain: bool) -> bool:
    """Whether messages were cut at a limit on an attribute's length. `certain`: it should be JSON."""
    if not isinstance(value, str) or not (
        value.startswith(("[", "{")) if certain else _MESSAGES.match(value)
    ):
        return False
    return isinstance(decoded(value), str)


def lost(name: str, role: str) -> Message:
    """Stands for messages that can't be read."""
    add_gap(message := Message(role if role == "assistant" else "system"), name)
    return message


def _is_item(value: Any) -> bool:
    """Whether it has the marks of a message or of a Responses API item, unlike a structured answer."""
    keys = fields(value).keys()
    return {"type", "call_id"} <= keys or ("role" in keys and not keys.isdisjoint(("parts", "content")))


def _is_blocks(value: Any) -> bool:
    return isinstance(value, list) and any(
        isinstance(block, dict)
        and "role" not in block
        and (block.get("type") in _BLOCK_TYPES or (len(block) == 1 and block.keys() <= _BLOCK_KEYS))
        for block in value
    )


def text_message(text: Any, role: str) -> list[Message]:
    if not (text and isinstance(text, str)):
        return []
    message = Message(role, text)
    if role == "assistant" and (said := without_thinking(text)) != text:
        message.text = said or None
    return [message]


def _finished(messages: list[Message], envelope: Record) -> list[Message]:
    if messages and (reason := finish_reason(fields(envelope.get("generation_info")) | envelope)):
        messages[-1] = replace(messages[-1], finish=reason)
    return messages
