"""Reading a chat message of any provider or framework.

Exporters put any shape in any field, so a message is told by its own tags. A part with a tag that no file
here knows is never guessed at: it is named in the message's `unread`.
"""

import re
from collections.abc import Iterable
from typing import Any

from pepe_nb.traces.message import Message
from pepe_nb.traces.shapes import blocks, calls, gemini, openai, pydantic_ai, ui
from pepe_nb.traces.shapes.parts import Mark, Part, Refusal, Result, Unread, add_gap, describe, hints_call
from pepe_nb.traces.shapes.tools import is_tool_schema
from pepe_nb.traces.step import Step
from pepe_nb.traces.thinking import without_thinking
from pepe_nb.traces.usage import read_usage
from pepe_nb.traces.values import Record, decoded, fields, first, label, listed

_ROLES = {
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "ai", "model", "gpt", "agent", "chatbot"), "assistant"),
    **dict.fromkeys(("tool", "function", "ipython", "tool-response"), "tool"),
    **dict.fromkeys(("system", "developer"), "system"),
}
_CLASS_SUFFIX = re.compile(r"^messagerole\.|_?message(chunk)?$")
_TAGGED = openai.PARTS | blocks.PARTS | pydantic_ai.PARTS
_KEYED = gemini.KEYS | blocks.KEYS
_UNTAGGED_PARTS = {*_KEYED, "part_kind", "block_type", "message_content", "tool.name", "toolName"}
_UNFINISHED = ("failed", "cancelled", "in_progress", "queued", "suspended")
_CALL_FIELDS = {
    *("tool_calls", "toolCalls", "function_call", "invalid_tool_calls", "tool_call_chunks", "tool_call_ids"),
    *("tools", "tool_choice"),
}
_SAID = {"role", "content", "parts", "tool_calls"}


def read_message(value: Any) -> Message | None:
    """The message that a dict or a framework's object holds, or None if it is something else."""
    if isinstance(value, dict):
        item = value
    elif isinstance(value, str):
        return None
    elif isinstance(value, (list, tuple)):  # LangChain's ("user", "Hello")
        role = role_of(value[0]) if len(value) == 2 and isinstance(value[1], str) else None
        return _message(role, {"content": value[1]}) if role else None
    else:
        item = fields(value)
    if "role" not in item:
        item = _unwrapped(item)
    elif type(item["role"]) is str and (role := _ROLES.get(item["role"])):
        return _message(role, item)
    if role := role_of(item.get("role")) or _implied_role(item):
        return _message(role, item)
    return _lone_item(item)


def read_all(items: Iterable[Any]) -> list[Message]:
    """A list that should hold only messages. Any other item is named in its neighbour's `unread`."""
    messages: list[Message] = []
    early, system = [], None
    for position, item in enumerate(items):
        message = read_message(item)
        if message is None or message.unread or (message.calls and "tool_calls" not in fields(item)):
            if several := _several(item, message):
                for message in several:
                    message.position = position
                messages += several
                continue
            if message is None:
                name = describe(fields(item) or item, "message")
                add_gap(messages[-1], name) if messages else early.append(name)
                continue
        if (
            system is None
            and message.role != "assistant"
            and (system := pydantic_ai.system_prompt(fields(item)))
        ):
            messages.append(Message("system", system, position=position))
        message.position = position
        messages.append(message)
    for name in early if messages else ():
        add_gap(messages[0], name)
    return messages


def _several(item: Any, message: Message | None) -> list[Message] | None:
    if not isinstance(item, dict) or "tool_calls" in item or (message and message.role != "assistant"):
        return None
    split = ui.split(item)
    return [said for said in map(read_message, split) if said] if split else None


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
    message.usage = read_usage(usage)


def _unwrapped(item: Record) -> Record:
    """The own fields of a message that LangChain serialised, with its class under `type`."""
    if "lc" in item and isinstance(item.get("id"), list) and item["id"]:
        return {"type": item["id"][-1], **fields(item.get("kwargs"))}
    if isinstance(data := item.get("data"), dict) and "content" in data and "type" in item:
        return {**data, "type": item["type"]}
    return item


def _implied_role(item: Record) -> str | None:
    if role := pydantic_ai.role(item):
        return role
    if "role" in item and item.get("tool_calls"):  # whatever a log calls it, only a model asks for tools
        return "assistant"
    if "content" not in item:
        return role_of(item.get("from"))
    return role_of(item.get("type")) or ("tool" if item.get("tool_call_id") else None)


def _message(role: str, item: Record) -> Message:
    message = Message(role)
    content = item.get("content")
    if content is None:
        content = decoded(item.get("parts")) or first(item, "contents", "blocks", "text", "value", "refusal")
    if role == "tool":
        _add_results(message, content, item)
        return message
    if isinstance(content, str):
        message.text = content
    elif content is not None:
        content = fields(content).get("parts") or content  # Mastra's are one level down
        found = [piece if type(piece) is str else _read_part(piece) for piece in listed(content)]
        if len(found) == 1 and type(found[0]) is str:
            message.text = found[0]
        else:
            message.text = _joined(role, _add(message, found))
    if role == "assistant":
        has_details = not _SAID.issuperset(item)
        if has_details or "tool_calls" in item:
            _add_calls(message, item)
        if has_details:
            _add_details(message, item, has_content=content is not None)
        if message.text and "<" in message.text:
            message.text = without_thinking(message.text) or None
    elif item.get("tool_calls"):
        _add_calls(message, item)
    return message


def _add_details(message: Message, item: Record, *, has_content: bool) -> None:
    """What an assistant's message may hold besides its words and calls."""
    for key, value in item.items():
        if isinstance(value, (list, dict)) and value and key not in _CALL_FIELDS and hints_call(str(key)):
            add_gap(message, f"message field {key!r:.60}")
    for key in () if has_content or message.calls else ("outputs", "steps", "items", "message"):
        if item.get(key):
            add_gap(message, f"message field {key!r}")
    about = fields(item["response_metadata"]) | item if "response_metadata" in item else item
    message.finish = finish_reason(about)
    message.model = label(about, "model", "model_name")
    message.commentary = item.get("phase") == "commentary"
    usage = first(about, "usage_metadata", "usage", "token_usage")
    message.usage = read_usage(usage or first(fields(item.get("metadata")), "totalUsage", "usage"))
    if refusal := label(item, "refusal") or label(fields(item.get("additional_kwargs")), "refusal"):
        message.text, message.refused = message.text or refusal, True
    if audio := fields(item.get("audio")):
        message.text, message.media = message.text or label(audio, "transcript") or "[audio]", ("[audio]",)


def _add_results(message: Message, content: Any, item: Record) -> None:
    """A tool's message holds parts that are results, or else is itself one."""
    if isinstance(content, str):
        message.results.append(calls.result_of(content, item).step)
        return
    found = list(map(_read_part, listed(content)))
    if "kind" in item or any(isinstance(part, Result) for part in found):
        _add(message, found)
        for result in message.results:
            result.id = result.id or label(item, "tool_call_id")
    elif not is_tool_schema(content):
        _add_result(message, calls.result_of(content, item))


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
    if "message_content" in part:  # OpenInference
        part = fields(part["message_content"]) or part
    tag = label(part, "part_kind", "type", "block_type")
    found: Part = None
    if part.get("thought") and not any(part.get(key) for key in gemini.KEYS):
        return []
    if tag in _TAGGED:
        found = _TAGGED[tag](part)
    elif tag and tag.startswith("data-"):  # what an application shows beside the AI SDK's message
        found = []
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
    asked = item.get("tool_calls") or item.get("toolCalls") or item.get("function_call")
    broken = item.get("invalid_tool_calls")
    if not (asked or broken or message.calls):
        extra = fields(item.get("additional_kwargs"))
        asked = extra.get("tool_calls") or extra.get("function_call")
    if message.calls and (asked or broken):
        message.calls = [call for call in message.calls if call.kind == "server_tool"]
    if asked:
        _read_calls(message, asked if type(asked) is list else decoded(asked))
    if broken:
        _read_calls(message, broken, "invalid")


def _read_calls(message: Message, entries: Any, status: str | None = None) -> None:
    for entry in listed(entries):
        if call := calls.read_call(entry):
            call.status = status or call.status
            message.calls.append(call)
        else:
            add_gap(message, describe(fields(entry) or entry, "tool call"))


def _lone_item(item: Record) -> Message | None:
    """The Responses API lists calls, results and reasoning beside messages, not inside them."""
    tag = label(item, "type")
    if tag is None and _UNTAGGED_PARTS.isdisjoint(item):
        return None
    part = _read_part(item)
    if isinstance(part, Step):
        message = Message("assistant", finish=finish_reason(item))
    elif isinstance(part, Result):
        message = Message("tool")
    elif tag == "reasoning" or tag in openai.ITEMS:
        message = Message("system")
    else:
        return None
    _add(message, [part])
    return message
