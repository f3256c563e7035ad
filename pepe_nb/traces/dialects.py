"""One Message type for every provider's and framework's way of writing a chat message.

Messages are told apart by shape, never by where they were found: exporters put any dialect in any field.
"""

import re
from typing import Any

from pepe_nb.traces.message import Message
from pepe_nb.traces.step import Step, as_text, read_args, reports_error
from pepe_nb.traces.values import Record, decoded, fields, first, label, listed, tokens

_ROLES = {
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "ai", "model", "gpt", "agent", "chatbot"), "assistant"),
    **dict.fromkeys(("tool", "function", "ipython", "tool-response"), "tool"),
    **dict.fromkeys(("system", "developer"), "system"),
}
_CLASS_SUFFIX = re.compile(r"^messagerole\.|message(chunk)?$")

_PLAIN_KEYS = {"role", "content", "tool_calls"}  # most messages hold nothing else
_TEXT = {None, "text", "input_text", "output_text", "refusal"}
_CALLS = {"tool_use", "tool_call", "tool-call", "function_call", "custom_tool_call", "function"}
_RESULTS = {
    *("tool_result", "tool-result", "tool-error", "tool-return", "tool_call_response", "retry-prompt"),
    *("function_call_output", "custom_tool_call_output", "function_result"),
}
_HOSTED = {
    *("server_tool_use", "mcp_tool_use", "server_tool_call", "builtin-tool-call", "mcp_call"),
    *("web_search_call", "file_search_call", "code_interpreter_call", "image_generation_call"),
}
# Gemini and Bedrock say what a part is by its one key.
_CALL_KEYS = ("function_call", "functionCall", "toolUse", "tool_call", "tool_use")
_RESULT_KEYS = ("function_response", "functionResponse", "toolResult")

# LangGraph and pydantic-ai answer a call that never reached its tool with set phrases.
_NEVER_RAN = re.compile(
    r"(?P<unknown>Unknown tool name: |Error: \S+ is not a valid tool, try one of)"
    r"|(?P<invalid>Error invoking tool '.*' with kwargs|\d+ validation errors?:\n```json)"
    r"|(?P<denied>User rejected the tool call|The tool call was denied\.)"
)
_OUTCOMES = {
    **dict.fromkeys(("error", "failed", "retried", "interrupted", "tool-error", "retry-prompt"), "error"),
    **dict.fromkeys(("denied", "skipped"), "denied"),
}


def read_message(value: Any) -> Message | None:
    """The message that a dict or a framework's object holds, or None if it is something else."""
    if isinstance(value, (list, tuple)):  # LangChain's ("user", "Hello")
        role = _role(value[0]) if len(value) == 2 and isinstance(value[1], str) else None
        return Message(role, value[1]) if role else None
    item = fields(value)
    if "role" not in item:
        item = _unwrapped(item)
    if role := _role(item.get("role")) or _implied_role(item):
        return _message(role, item)
    return _lone_part(item)


def read_result(value: Any, item: Record | None = None) -> Step:
    """What a tool returned. `item` is the message or part around it."""
    item = item or {}
    wrapper = fields(value)
    failed = item.get("is_error") or item.get("isError") or wrapper.get("isError")
    if wrapper.keys() == {"type", "value"}:  # the Vercel AI SDK
        failed, value = failed or str(wrapper["type"]).startswith("error"), wrapper["value"]
    elif "content" in wrapper and wrapper.keys() <= {"content", "isError", "structuredContent", "meta"}:
        value = wrapper["content"] if _block_text(wrapper["content"]) is not None else value  # MCP
    text = _block_text(value)
    if text is None:
        text = "" if value is None else as_text(value)
    status = _OUTCOMES.get(label(item, "outcome", "status", "part_kind", "type") or "", "ok")
    cause = fields(item.get("retry")).get("cause")
    if found := _NEVER_RAN.match(text):
        status = str(found.lastgroup)
    elif cause == "validation_error" or (item.get("part_kind") == "retry-prompt" and isinstance(value, list)):
        status = "invalid"
    elif failed or (status == "ok" and reports_error(text)):
        status = "error"
    call_id = label(item, "tool_call_id", "tool_use_id", "call_id", "toolCallId", "toolUseId", "id")
    if ids := listed(item.get("tool_call_ids")):
        call_id = str(ids[0])
    return Step("tool", label(item, "name", "tool_name", "toolName"), text, status=status, id=call_id)


def read_call(value: Any) -> Step | None:
    item = fields(decoded(value))
    if "tool_call" in item:  # OpenInference
        item = fields(item["tool_call"])
    inner = fields(first(item, "function", "custom")) or item
    name = label(inner, "name", "tool_name", "toolName", "tool.name")
    if name is None:
        return None
    args = read_args(first(inner, "arguments", "args", "input", "tool.args"))
    free_text = item.get("type") in ("custom", "custom_tool_call")
    status = "invalid" if isinstance(args, str) and not free_text else "ok"
    return Step(
        "tool",
        name,
        None,
        args,
        status,
        id=label(item, "call_id", "tool_call_id", "toolCallId", "toolUseId", "id"),
    )


def _role(name: Any) -> str | None:
    if not isinstance(name, str):
        return None
    return _ROLES.get(name) or _ROLES.get(_CLASS_SUFFIX.sub("", name.strip().lower()))


def _unwrapped(item: Record) -> Record:
    """Open the two ways in which LangChain serialises a message."""
    if "lc" in item and isinstance(item.get("id"), list) and item["id"]:
        return {"type": item["id"][-1], **fields(item.get("kwargs"))}
    if _role(item.get("type")) and isinstance(item.get("data"), dict):
        return {**item["data"], "type": item["type"]}
    return item


def _implied_role(item: Record) -> str | None:
    if "parts" in item and item.get("kind") in ("request", "response"):  # pydantic-ai
        if item["kind"] == "response":
            return "assistant"
        asked = any(fields(part).get("part_kind") == "user-prompt" for part in listed(item["parts"]))
        return "user" if asked else "tool"
    if "role" in item and item.get("tool_calls"):  # whatever a log calls it, only a model asks for tools
        return "assistant"
    if "content" not in item:
        return _role(item.get("from"))
    return _role(item.get("type")) or ("tool" if item.get("tool_call_id") else None)


def _message(role: str, item: Record) -> Message:
    message = Message(role)
    content = item.get("content")
    if item.keys() <= _PLAIN_KEYS and role != "tool" and (content is None or isinstance(content, str)):
        message.text = content
        if "tool_calls" in item:
            _add_calls(message, item)
        return message
    if content is None:
        content = first(item, "parts", "contents", "blocks", "text", "value", "refusal")
    if isinstance(content, str):
        message.text = content
    elif content is not None:
        _add_parts(message, listed(content))
    if role == "tool":
        message.text = None
        if not message.results and "kind" not in item and not is_tool_schema(content):
            message.results.append(read_result(content, item))
    elif role == "assistant":
        _add_calls(message, item)
        about = fields(item["response_metadata"]) | item if "response_metadata" in item else item
        message.finish = finish_reason(about)
        message.model = label(about, "model", "model_name")
        message.tokens = tokens(first(about, "usage_metadata", "usage", "token_usage"))
    return message


def finish_reason(item: Record) -> str | None:
    if item.get("status") == "incomplete" or item.get("state") in ("incomplete", "interrupted"):
        return label(fields(item.get("incomplete_details")), "reason") or "incomplete"
    return label(item, "finish_reason", "stop_reason", "finishReason", "stopReason")


def is_tool_schema(content: Any) -> bool:
    """Langfuse's LangChain handler lists the tools on offer as messages with the role `tool`."""
    return isinstance(content, dict) and (
        "input_schema" in content or "parameters" in fields(content.get("function"))
    )


def _add_calls(message: Message, item: Record) -> None:
    # LangChain holds the same calls in up to three places: parsed, raw, and as content blocks.
    asked = first(item, "tool_calls", "toolCalls") or item.get("function_call")
    broken = listed(item.get("invalid_tool_calls"))
    if not (asked or broken or message.calls):
        extra = fields(item.get("additional_kwargs"))
        asked = extra.get("tool_calls") or extra.get("function_call")
    if asked or broken:
        calls = [read_call(call) for call in listed(decoded(asked or None))]
        for call in filter(None, map(read_call, broken)):
            call.status = "invalid"
            calls.append(call)
        message.calls = [
            *(call for call in message.calls if call.kind == "server_tool"),
            *filter(None, calls),
        ]


def _add_parts(message: Message, parts: list[Any]) -> None:
    follows_text = False
    for part in parts:
        text = part if isinstance(part, str) else _add_part(message, fields(part))
        if text is not None:
            # A model's adjacent blocks are pieces of one text, split at citations or stream chunks.
            gap = "" if follows_text and message.role == "assistant" else "\n"
            message.text = f"{message.text}{gap}{text}" if message.text else text
        follows_text = text is not None


def _add_part(message: Message, part: Record) -> str | None:
    """Add a call or a result to the message, or return the part's text. Thinking and media are left out."""
    part = fields(part.get("message_content")) or part  # OpenInference
    kind = label(part, "part_kind", "type", "block_type")
    if kind == "text" and isinstance(text := first(part, "text", "content"), str):
        return text
    if inner := fields(first(part, *_CALL_KEYS)):
        kind, part = "tool_call", inner
    elif inner := fields(first(part, *_RESULT_KEYS)):
        kind, part = "tool_result", inner
    if kind in _HOSTED:
        call = read_call(part) or Step("tool", str(kind).removesuffix("_call"), args=part.get("action"))
        call.kind = "server_tool"
        message.calls.append(call)
    elif kind in _CALLS or "tool.name" in part or (kind is None and "toolName" in part):
        if asked := read_call(part):
            asked.kind = "server_tool" if part.get("builtin") or part.get("providerExecuted") else "tool"
            message.calls.append(asked)
    elif kind in _RESULTS:
        if kind != "retry-prompt" or part.get("tool_name"):
            message.results.append(read_result(first(part, "content", "output", "response", "result"), part))
    elif kind == "user-prompt":
        return "\n".join(text for text in listed(part.get("content")) if isinstance(text, str))
    elif kind in _TEXT and not part.get("thought"):
        text = first(part, "text", "content", "refusal")
        return text if isinstance(text, str) else None
    return None


def _lone_part(item: Record) -> Message | None:
    """The Responses API lists calls, results and reasoning beside messages, not inside them."""
    message = Message("assistant")
    _add_part(message, item)
    if message.calls:
        message.finish = finish_reason(item)
        return message
    if message.results:
        message.role = "tool"
        return message
    return Message("system") if item.get("type") == "reasoning" else None


def _block_text(value: Any) -> str | None:
    """The text of a list of content blocks, or None if the value is the tool's own data."""
    if not isinstance(value, list) or not value:
        return None
    texts = []
    for block in map(fields, value):
        if isinstance(block.get("text"), str) and (len(block) == 1 or label(block, "type") in _TEXT - {None}):
            texts.append(block["text"])
        elif block.keys() == {"json"}:
            texts.append(as_text(block["json"]))
        elif block.get("type") in ("image", "input_image", "image_url"):
            texts.append("[image]")
        else:
            return None
    return "\n".join(texts)
