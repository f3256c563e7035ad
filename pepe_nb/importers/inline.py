"""Calls and results that are written into a message's text, as open models' chat templates have them."""

import ast
import json
import re
from collections.abc import Collection
from typing import Any

from pepe_nb.jsonio import try_json
from pepe_nb.traces.message import Message
from pepe_nb.traces.shapes.calls import read_call, read_result
from pepe_nb.traces.shapes.parts import add_gap
from pepe_nb.traces.step import Step
from pepe_nb.traces.values import fields, label, listed

_CALL = re.compile(r"<(tool_call|functioncall)>\s*(?=[{\[<\\])(.*?)(?:</\1>|<\|endoftext\|>|\Z)", re.DOTALL)
_IN_TEXT = "tool call written in a reply's text"
_RESULT = re.compile(r"<tool_response>(.*?)(?:</tool_response>|\Z)", re.DOTALL)
_OTHER_CALL = re.compile(
    r"<function=|\[TOOL_CALLS\]|<\|python_tag\|>|<\W?tool[_▁]call(?!>)|<\|channel\|>\w+ to="
    r"|<((?:\w+:)?(?:function|tool)_?(?:calls?|use|code)|use_mcp_tool)>.*</\1>",
    re.DOTALL | re.IGNORECASE,
)
_REACT = re.compile(r"^Action: *(\S.*)\nAction Input:(?s:(.*))", re.MULTILINE)
_OTHER_ACTION = re.compile(r"^Action:\s+\S", re.MULTILINE)
_PYTHONIC = re.compile(r"(?:^\[|(?<=\)), *)([A-Za-z_/][^()\[\]=\"']*)\((?=\)|[\w.$-]+ *=)")


def read_inline_calls(messages: list[Message]) -> None:
    asked = False
    for message in messages:
        text = message.text
        if message.role == "assistant":
            asked = bool(text and not message.calls and ("<" in text or "[" in text) and _take_calls(message))
        elif asked:
            text = text or "".join(step.text or "" for step in message.results)
            if text.lstrip().startswith("<tool_response>"):
                message.text = None
                message.results = [_result(body.strip()) for body in _RESULT.findall(text)]


def calls_in(text: Any) -> list[Step] | None:
    """The calls that some JSON, or Python's spelling of it, asks for. None if it is anything else."""
    value = _parsed(text.strip().removeprefix("\\n").removesuffix("\\n")) if isinstance(text, str) else text
    calls = [read_call(_with_arguments(fields(item))) for item in listed(value)]
    return [call for call in calls if call] if calls and all(calls) else None


def read_bare_calls(message: Message, offered: Collection[str]) -> None:
    """Training data also writes a call as the whole reply: JSON, `[find(n=7)]`, or `Action:` lines."""
    text, calls = (message.text or "").strip(), None
    if found := _REACT.search(text):
        calls = calls_in({"name": found[1].strip(), "arguments": found[2].strip()})
        message.text = text[: found.start()].strip() or None
        if calls and calls[0].name == "Finish" and (answer := label(fields(calls[0].args), "final_answer")):
            message.text, calls = answer, None  # ToolBench's way to reply
    elif text.endswith(")]") and _PYTHONIC.match(text):
        if calls := _python_calls(text):
            message.text = None
        else:
            add_gap(message, _IN_TEXT)
    elif offered and text.startswith(("{", "[")):
        if calls := [call for call in calls_in(text) or () if call.name in offered]:
            message.text = None
    elif _OTHER_ACTION.search(text) and text.startswith(("Action:", "Thought:")):
        add_gap(message, _IN_TEXT)
    message.calls += calls or ()


def _python_calls(text: str) -> list[Step] | None:
    names = _PYTHONIC.findall(text)  # they may hold spaces
    try:
        tree: Any = ast.parse(_PYTHONIC.sub(lambda found: found[0].replace(found[1], "f"), text), mode="eval")
        given = [{one.arg: ast.literal_eval(one.value) for one in call.keywords} for call in tree.body.elts]
        calls = [{"name": name.strip(), "arguments": args} for name, args in zip(names, given, strict=True)]
        return calls_in(json.dumps(calls))
    except (SyntaxError, ValueError, TypeError, AttributeError, MemoryError, RecursionError):
        return None


def _take_calls(message: Message) -> bool:
    text = message.text or ""
    found = [calls_in(body) for _, body in _CALL.findall(text)]
    if None in found or _OTHER_CALL.search(_CALL.sub("", text)):
        add_gap(message, _IN_TEXT)
    if not any(found):
        return False
    message.text = _CALL.sub("", text).strip() or None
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
