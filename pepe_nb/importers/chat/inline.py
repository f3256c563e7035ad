"""Calls and results that are written into a message's text, as open models' chat templates have them."""

import ast
import json
import re
from typing import Any

from pepe_nb.jsonio import try_json
from pepe_nb.traces.message import Message
from pepe_nb.traces.shapes.calls import read_call, read_result
from pepe_nb.traces.shapes.parts import add_gap, retell
from pepe_nb.traces.step import Step
from pepe_nb.traces.values import fields, listed

_CALL = re.compile(r"<(tool_call|functioncall)>\s*(?=[{\[<\\])(.*?)(?:</\1>|<\|endoftext\|>|\Z)", re.DOTALL)
_RESULT = re.compile(r"<tool_response>(.*?)(?:</tool_response>|\Z)", re.DOTALL)
_OTHER_CALL = re.compile(r"<function_calls>|<function=|\[TOOL_CALLS\]|<\|python_tag\|>|<\|tool_call")


def read_inline_calls(messages: list[Message]) -> None:
    asked = False
    for message in messages:
        text = message.text
        if message.role == "assistant":
            asked = bool(text and not message.calls and ("<" in text or "[" in text) and _take_calls(message))
        elif asked:
            text = text or "".join(step.text or "" for step in message.results)
            if text.lstrip().startswith("<tool_response>"):
                retell(message, None)
                message.results = [_result(body.strip()) for body in _RESULT.findall(text)]


def calls_in(text: Any) -> list[Step] | None:
    """The calls that some JSON, or Python's spelling of it, asks for. None if it is anything else."""
    value = _parsed(text.strip().removeprefix("\\n").removesuffix("\\n")) if isinstance(text, str) else text
    calls = [read_call(_with_arguments(fields(item))) for item in listed(value)]
    return [call for call in calls if call] if calls and all(calls) else None


def _take_calls(message: Message) -> bool:
    text = message.text or ""
    found = [calls_in(body) for _, body in _CALL.findall(text)]
    if None in found or _OTHER_CALL.search(text):
        add_gap(message, "tool call written in a reply's text")
    if not any(found):
        return False
    retell(message, _CALL.sub("", text).strip() or None)
    message.calls = [call for calls in found for call in calls or ()]
    return True


def _with_arguments(item: dict[str, Any]) -> dict[str, Any]:
    return (
        item if "arguments" in item or "parameters" not in item else item | {"arguments": item["parameters"]}
    )


def _result(body: str) -> Step:
    item = fields(try_json(body))
    return read_result(item["content"], item) if {"name", "content"} <= item.keys() else read_result(body)


def _parsed(text: str) -> Any:
    if (value := try_json(text)) is not None:
        return value
    try:
        return try_json(json.dumps(ast.literal_eval(text)))
    except (SyntaxError, ValueError, TypeError, MemoryError, RecursionError):
        return None
