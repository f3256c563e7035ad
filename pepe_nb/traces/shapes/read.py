"""Reading a chat message of any provider or framework.

Exporters put any shape in any field, so a message is told by its own tags. A part with a tag that no file
here knows is never guessed at: it is named in the message's `unread`.
"""

import re
from collections.abc import Iterable
from typing import Any

from pepe_nb.traces.message import Message
from pepe_nb.traces.shapes import (
    anthropic,
    bedrock,
    calls,
    gemini,
    langchain,
    openai,
    parts,
    pydantic_ai,
    telemetry,
)
from pepe_nb.traces.shapes.parts import Mark, Part, Refusal, Result, Unread, add_gap, describe, hints_call
from pepe_nb.traces.shapes.tools import is_tool_schema
from pepe_nb.traces.step import Step
from pepe_nb.traces.thinking import without_thinking
from pepe_nb.traces.values import Record, cached_tokens, decoded, fields, first, label, listed, tokens

_ROLES = {
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "ai", "model", "gpt", "agent", "chatbot"), "assistant"),
    **dict.fromkeys(("tool", "function", "ipython", "tool-response"), "tool"),
    **dict.fromkeys(("system", "developer"), "system"),
}
_CLASS_SUFFIX = re.compile(r"^messagerole\.|message(chunk)?$")
_TAGGED = openai.PARTS | anthropic.PARTS | langchain.PARTS | pydantic_ai.PARTS | telemetry.PARTS
_KEYED = gemini.KEYS | bedrock.KEYS | telemetry.KEYS
_UNFINISHED = ("failed", "cancelled", "in_progress", "queued", "suspended")
_CALL_FIELDS = {
    *("tool_calls", "toolCalls", "function_call", "invalid_tool_calls", "tool_call_chunks", "tool_call_ids"),
    *("tools", "tool_choice"),
}


def read_message(value: Any) -> Message | None:
    """The message that a dict or a framework's object holds, or None if it is something else."""
    if type(value) is dict and (message := openai.plain_message(value)):
        return _without_thinking(message) if message.text and "<" in message.text else message
    if isinstance(value, (list, tuple)):  # LangChain's ("user", "Hello")
        role = role_of(value[0]) if len(value) == 2 and isinstance(value[1], str) else None
        return _without_thinking(Message(role, value[1])) if role else None
    item = fields(value)
    if "role" not in item:
        item = langchain.unwrap(item)
    if role := role_of(item.get("role")) or _implied_role(item):
        return _without_thinking(_message(role, item))
    return _lone_item(item)


def read_all(items: Iterable[Any]) -> list[Message]:
    """A list that should hold only messages. Any other item is named in its neighbour's `unread`."""
    messages: list[Message] = []
    early, system = [], None
    for item in items:
        if message := read_message(item):
            if system is None and (system := pydantic_ai.system_prompt(fields(item))):
                messages.append(Message("system", system, id_text=False))
            messages.append(message)
        elif messages:
            add_gap(messages[-1], describe(fields(item) or item, "message"))
        else:
            early.append(describe(fields(item) or item, "message"))
    for name in early if messages else ():
        add_gap(messages[0], name)
    return messages


def role_of(name: Any) -> str | None:
    if not isinstance(name, str):
        return None
    return _ROLES.get(name) or _ROLES.get(_CLASS_SUFFIX.sub("", name.strip().lower()))


def finish_reason(item: Record) -> str | None:
    """The reason that a message or a response gives for its end."""
    state = label(item, "status", "state")
    if state in ("incomplete", "interrupted"):
        return label(fields(item.get("incomplete_details")), "reason") or "incomplete"
    if state in _UNFINISHED or (item.get("object") == "response" and state != "completed"):
        return state
    given = label(item, "finish_reason", "stop_reason", "finishReason", "stopReason")
    return given or label(fields(item.get("provider_details")), "finish_reason")


def set_usage(message: Message, usage: Any) -> None:
    message.tokens, message.tokens_cached = tokens(usage), cached_tokens(usage)


def _implied_role(item: Record) -> str | None:
    if role := pydantic_ai.role(item):
        return role
    if "role" in item and item.get("tool_calls"):  # whatever a log calls it, only a model asks for tools
        return "assistant"
    if "content" not in item:
        return role_of(item.get("from"))
    return role_of(item.get("type")) or ("tool" if item.get("tool_call_id") else None)


def _without_thinking(message: Message) -> Message:
    text = message.text
    if message.role == "assistant" and text and (said := without_thinking(text)) != text:
        parts.retell(message, said or None)
    return message


def _message(role: str, item: Record) -> Message:
    message = Message(role)
    content = item.get("content")
    if content is None:
        content = first(item, "parts", "contents", "blocks", "text", "value", "refusal")
    if role == "tool":
        _add_results(message, content, item)
        return message
    shown = _add_parts(message, [] if content is None else listed(content))
    if role == "assistant" or item.get("tool_calls"):
        _add_calls(message, item)
    if role == "assistant":
        for key in ("outputs", "steps", "items", "message") if content is None and not message.calls else ():
            if item.get(key):
                add_gap(message, f"message field {key!r}")
        about = fields(item["response_metadata"]) | item if "response_metadata" in item else item
        message.finish = finish_reason(about)
        message.model = label(about, "model", "model_name")
        message.commentary = item.get("phase") == "commentary"
        set_usage(message, first(about, "usage_metadata", "usage", "token_usage"))
        if refusal := label(item, "refusal") or label(fields(item.get("additional_kwargs")), "refusal"):
            shown, message.refused = shown or refusal, True
        if audio := fields(item.get("audio")):
            shown, message.media = shown or label(audio, "transcript") or "[audio]", ("[audio]",)
    if shown != message.text:
        parts.retell(message, shown)
    return message


def _add_results(message: Message, content: Any, item: Record) -> None:
    """A tool's message holds parts that are results, or else is itself one."""
    found = [] if isinstance(content, str) else list(map(_read_part, listed(content)))
    if "kind" in item or any(isinstance(part, Result) for part in found):
        _add(message, found)
        for result in message.results:
            result.id = result.id or label(item, "tool_call_id")
    elif not is_tool_schema(content):
        _add(message, [calls.result_of(content, item)])
    message.text = None


def _add_parts(message: Message, content: list[Any]) -> str | None:
    """Add the calls, results and words. Returns the text with marks for media, which ids leave out."""
    pieces = _add(message, [piece if type(piece) is str else _read_part(piece) for piece in content])
    message.text = _joined(message.role, [piece if type(piece) is str else None for piece in pieces])
    return _joined(message.role, pieces) if message.media else message.text


def _joined(role: str, pieces: list[Any]) -> str | None:
    text, follows_text = None, False
    for piece in pieces:
        if piece is not None:
            is_text = type(piece) is str
            # A model's adjacent blocks are pieces of one text, split at citations or stream chunks.
            gap = "" if follows_text and is_text and role == "assistant" else "\n"
            said = piece if is_text else piece.text
            text = f"{text}{gap}{said}" if text else said
        follows_text = type(piece) is str
    return text


def _add(message: Message, found: list[Part]) -> list[str | Mark | None]:
    """Put each part in its place, and return those that belong in the text, with None for the others."""
    pieces: list[str | Mark | None] = []
    for part in found:
        if isinstance(part, list):
            pieces += _add(message, part) or [None]
            continue
        pieces.append(
            part.text if isinstance(part, Refusal) else part if isinstance(part, str | Mark) else None
        )
        if isinstance(part, Step):
            message.calls.append(part)
        elif isinstance(part, Result):
            _add_result(message, part)
        elif isinstance(part, Mark):
            message.media += (part.text,)
        elif isinstance(part, Refusal):
            message.refused = True
        elif isinstance(part, Unread):
            add_gap(message, part.name, hides_calls=message.role == "assistant" or hints_call(part.name))
    return pieces


def _add_result(message: Message, result: Result) -> None:
    message.media += result.media
    message.unread += result.unread
    step = result.step
    if step.kind == "tool" or message.role != "assistant":
        message.results.append(step)
        return
    waiting = (call for call in message.calls if call.kind == step.kind and call.text is None)
    if asked := next((call for call in waiting if call.id == step.id), None):
        asked.text, asked.status = step.text, step.status


def _read_part(value: Any) -> Part:
    part = fields(value)
    part = fields(part.get("message_content")) or part  # OpenInference
    tag = label(part, "part_kind", "type", "block_type")
    found: Part = None
    if part.get("thought") and not any(part.get(key) for key in gemini.KEYS):
        return []
    if tag in _TAGGED:
        found = _TAGGED[tag](part)
    elif "tool.name" in part or (tag is None and "toolName" in part):
        found = calls.call(part)
    elif key := next((key for key in part if key in _KEYED and fields(part[key])), None):
        part = fields(part[key])
        found = _KEYED[key](part)
    elif tag is None and isinstance(said := first(part, "text", "content"), str):
        found = said
    elif tag is None and (part.get("text") == "" or any(map(part.get, gemini.ASIDES))):
        found = []
    return Unread(describe(part or value, "part")) if found is None else found


def _add_calls(message: Message, item: Record) -> None:
    # LangChain holds the same calls in up to three places: parsed, raw, and as content blocks.
    asked = first(item, "tool_calls", "toolCalls") or item.get("function_call")
    broken = listed(item.get("invalid_tool_calls"))
    if not (asked or broken or message.calls):
        extra = fields(item.get("additional_kwargs"))
        asked = extra.get("tool_calls") or extra.get("function_call")
    if asked or broken:
        message.calls = [call for call in message.calls if call.kind == "server_tool"]
        asked = listed(decoded(asked or None))
        for position, entry in enumerate(asked + broken):
            if call := calls.read_call(entry):
                call.status = call.status if position < len(asked) else "invalid"
                message.calls.append(call)
            else:
                add_gap(message, describe(fields(entry) or entry, "tool call"))
    for key, value in item.items():
        if isinstance(value, list | dict) and value and key not in _CALL_FIELDS and hints_call(str(key)):
            add_gap(message, f"message field {key!r:.60}")


def _lone_item(item: Record) -> Message | None:
    """The Responses API lists calls, results and reasoning beside messages, not inside them."""
    tag, part = label(item, "type"), _read_part(item)
    if isinstance(part, Step):
        message = Message("assistant", finish=finish_reason(item))
    elif isinstance(part, Result):
        message = Message("tool")
    elif tag == "reasoning" or tag in openai.UNHASHED:
        message = Message("system")
    else:
        return None
    _add(message, [part])
    message.id_text = tag not in openai.UNHASHED
    return message
