"""Finding the messages, the plain text and the tool schemas in a recorded input or output."""

import re
from dataclasses import replace
from typing import Any

from pepe_nb.traces.dialects import finish_reason, is_tool_schema, read_message, read_result
from pepe_nb.traces.message import Message
from pepe_nb.traces.values import Record, decoded, fields, first, label, listed, unquoted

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
_BLOCK_KEYS = {"text", "toolUse", "toolResult", "reasoningContent"}
_BLOCK_TYPES = ("text", "input_text", "output_text", "tool_use", "tool_result", "tool-call", "tool-result")


def read_messages(value: Any, role: str) -> list[Message]:
    """The messages in a request, a response or a framework's state. `role` is for those that name none."""
    value = decoded(value)
    if isinstance(value, list):
        if _is_blocks(value):
            value = {"content": value}
        elif message := read_message(value):
            return [message]
        else:
            return [message for item in value for message in read_messages(item, role)]
    if not isinstance(value, dict):
        return []
    if message := read_message(value):
        return [message]
    if "role" in value:  # Langfuse's JavaScript handler gives a result its tool's name as the role
        return [Message("tool", results=[read_result(value.get("content"), {"name": value["role"]})])]
    for key in _CHOICES:
        if choices := listed(value.get(key)):
            choice = fields(next(iter(listed(choices[0])), None))
            return _finished(read_messages(choice, role) or _text_message(choice.get("text"), role), choice)
    content = value.get("content")
    if "tool_calls" in value or "parts" in value or _is_blocks(content):
        return read_messages({**value, "role": role}, role)
    for inner in (content, *(value[key] for key in _ENVELOPES if key in value)):
        if found := read_messages(inner, role):
            return _finished(found, value)
    return []


def read_said(value: Any, role: str) -> list[Message]:
    """A model call's input or output. Output that holds no messages is the reply itself, JSON or not."""
    if found := read_messages(value, role):
        return found
    data = decoded(value)
    if role == "user" or not data:
        return _text_message(plain_text(data, role), role)
    keys = set(data) if isinstance(data, dict) else set()
    if keys & {*_CHOICES, "usage", "role", "error"} or (keys and keys <= {"content", "text", "output"}):
        return _text_message(plain_text(data, role), role)
    return [Message(role, unquoted(value))]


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


def read_schemas(value: Any) -> dict[str, Record]:
    """Tool schemas by name, from a list of definitions or from a request that offers them."""
    if not (value := decoded(value)):
        return {}
    if isinstance(value, dict):
        value = first(value, "tools", "functions", "function_tools") or fields(value.get("config")).get(
            "tools"
        )
    schemas = {}
    for entry in listed(decoded(value)):
        item = fields(decoded(entry))
        if "role" in item:
            item = item["content"] if is_tool_schema(item.get("content")) else {}
        item = fields(decoded(fields(item.get("tool")).get("json_schema"))) or item  # OpenInference
        for tool in map(fields, listed(first(item, "function", "function_declarations") or item)):
            shape = decoded(
                first(tool, "parameters", "input_schema", "inputSchema", "parameters_json_schema")
            )
            if (name := label(tool, "name")) and isinstance(shape, dict):
                schemas[name] = {"description": label(tool, "description") or "", "parameters": shape}
    return schemas


def _is_blocks(value: Any) -> bool:
    return isinstance(value, list) and any(
        isinstance(block, dict)
        and "role" not in block
        and (block.get("type") in _BLOCK_TYPES or (len(block) == 1 and block.keys() <= _BLOCK_KEYS))
        for block in value
    )


def _text_message(text: Any, role: str) -> list[Message]:
    return [Message(role, text)] if text and isinstance(text, str) else []


def _finished(messages: list[Message], envelope: Record) -> list[Message]:
    if messages and (reason := finish_reason(envelope)):
        messages[-1] = replace(messages[-1], finish=reason)
    return messages
