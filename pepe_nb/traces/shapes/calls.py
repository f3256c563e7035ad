"""A tool call and a tool's result. Providers agree on what these hold, and differ only in spelling."""

import re
from typing import Any

from pepe_nb.traces.shapes.parts import Part, Result, describe
from pepe_nb.traces.shapes.tools import full_name
from pepe_nb.traces.step import Step, as_text, read_args, reports_error
from pepe_nb.traces.values import Record, decoded, fields, first, label, listed

_TEXT = ("text", "input_text", "output_text", "refusal")
_IMAGES = ("image", "input_image", "image_url")
_OTHER_BLOCKS = ("document", "search_result", "tool_reference", "input_file", "file", "resource")
# Frameworks answer a call that never reached its tool with set phrases.
_NEVER_RAN = re.compile(
    r"(?P<unknown>Unknown tool name: |Error: \S+ is not a valid tool, try one of"
    r"|<tool_use_error>Error: No such tool)"
    r"|(?P<invalid>Error invoking tool '.*' with kwargs|\d+ validation errors?:\n```json"
    r"|<tool_use_error>InputValidationError)"
    r"|(?P<denied>User rejected the tool call|The tool call was denied\."
    r"|The user doesn't want to (?:proceed with this tool use|take this action)"
    r"|Claude requested permissions? to .*, but you haven't granted it)"
)
_ABOUT_OUTCOME = {"is_error", "isError", "error", "outcome", "status", "part_kind", "type", "retry"}
_OUTCOMES = {
    **dict.fromkeys(("error", "failed", "retried", "interrupted", "tool-error", "retry-prompt"), "error"),
    **dict.fromkeys(("denied", "skipped"), "denied"),
}


def read_call(value: Any) -> Step | None:
    """The call, or None if it names no tool."""
    item = value if type(value) is dict else fields(decoded(value))
    if "tool_call" in item or "function_call" in item or "tool_use" in item:
        item = fields(first(item, "tool_call", "function_call", "tool_use")) or item
    inner = fields(item.get("function") or item.get("custom")) or item
    name = label(inner, "name", "tool_name", "toolName", "tool.name")
    if name is None:
        return None
    if "namespace" in item:
        name = full_name(name, label(item, "namespace"))
    given = first(inner, "arguments", "args", "input", "tool.args")
    free_text = item.get("type") in ("custom", "custom_tool_call") and not isinstance(given, dict)
    args = {"input": given or ""} if free_text else read_args(given)
    status = "invalid" if isinstance(args, str) else "ok"
    call_id = label(item, "call_id", "tool_call_id", "toolCallId", "toolUseId", "id")
    return Step("tool", name, None, args, status, id=call_id)


def call(part: Record) -> Part:
    step = read_call(part)
    if step and (part.get("builtin") or part.get("providerExecuted")):
        step.kind = "server_tool"
    return step


def hosted_call(part: Record) -> Part:
    """A call of a tool that the provider runs."""
    name = str(label(part, "part_kind", "type")).removesuffix("_call")
    step = read_call(part) or Step("tool", name, args=part.get("action"))
    step.kind = "server_tool"
    return step


def result(part: Record) -> Result:
    return result_of(first(part, "content", "output", "response", "result", "tool_result"), part)


def hosted_result(part: Record) -> Part:
    found = result(part)
    found.step.kind = "server_tool"
    return found


def read_result(value: Any, item: Record | None = None) -> Step:
    """What a tool returned. `item` is the message or part around it."""
    return result_of(value, item or {}).step


def result_of(value: Any, item: Record) -> Result:
    call_id = label(item, "tool_call_id", "tool_use_id", "call_id", "toolCallId", "toolUseId", "id")
    if ids := item.get("tool_call_ids"):
        call_id = str(listed(ids)[0])
    step = Step("tool", label(item, "name", "tool_name", "toolName"), id=call_id)
    if not _ABOUT_OUTCOME.isdisjoint(item):
        step.status = _stated_status(value, item)
    if isinstance(value, str):
        step.text, found = value, Result(step)
    else:
        found = _structured(value, step)
    step.status = status_of(step.text or "", step.status)
    return found


def _stated_status(value: Any, item: Record) -> str:
    status = _OUTCOMES.get(label(item, "outcome", "status", "part_kind", "type") or "", "ok")
    rejected = fields(item.get("retry")).get("cause") == "validation_error"
    if status != "denied" and (rejected or (item.get("part_kind") == "retry-prompt" and type(value) is list)):
        return "invalid"
    failed = item.get("is_error") or item.get("isError") or item.get("error") is True
    return "error" if failed and status == "ok" else status


def _structured(value: Any, step: Step) -> Result:
    """Give a step the text of a result that is content blocks, or the tool's own data."""
    wrapper = fields(value)
    failed = wrapper.get("isError")
    if wrapper.keys() == {"type", "value"}:  # the Vercel AI SDK
        failed, value = str(wrapper["type"]).startswith("error"), wrapper["value"]
    elif "content" in wrapper and wrapper.keys() <= {"content", "isError", "structuredContent", "meta"}:
        value = wrapper["content"] if None not in _blocks(wrapper["content"]) else value  # MCP
    texts = _blocks(value)
    known = [text for text in texts if text is not None]
    step.text = "\n".join(known) if len(known) == len(texts) else "" if value is None else as_text(value)
    if failed and step.status == "ok":
        step.status = "error"
    odd = [fields(block) for block, said in zip(value, texts, strict=True) if said is None] if known else []
    unread = (describe(block, "result block") for block in odd if block.get("type") not in _OTHER_BLOCKS)
    return Result(step, tuple(text for text in known if text == "[image]"), tuple(unread))


def status_of(text: str, stated: str = "ok") -> str:
    """A call's status, from its result and from what the source states."""
    if found := _NEVER_RAN.match(text):
        return str(found.lastgroup)
    return "error" if stated == "ok" and reports_error(text) else stated


def _blocks(value: Any) -> list[str | None]:
    """The text of each content block. None stands for the tool's own data."""
    return list(map(_block, map(fields, value))) if isinstance(value, list) and value else [None]


def _block(block: Record) -> str | None:
    if isinstance(block.get("text"), str) and (len(block) == 1 or block.get("type") in _TEXT):
        return str(block["text"])
    if block.keys() == {"json"}:
        return as_text(block["json"])
    if block.get("type") in _IMAGES or (block.keys() == {"image"} and "source" in fields(block["image"])):
        return "[image]"
    return None
