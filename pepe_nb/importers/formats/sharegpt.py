"""ShareGPT's `from` and `value`, and the other spellings that training tools give a function call."""

import re
from itertools import pairwise
from typing import Any

from pepe_nb.importers.base import Format
from pepe_nb.importers.formats.chat import read_record
from pepe_nb.importers.inline import calls_in, read_bare_calls
from pepe_nb.importers.log import Log
from pepe_nb.jsonio import try_json
from pepe_nb.traces.message import Message
from pepe_nb.traces.shapes.calls import read_result
from pepe_nb.traces.shapes.parts import add_gap, describe
from pepe_nb.traces.shapes.read import read_message
from pepe_nb.traces.shapes.tools import read_schemas
from pepe_nb.traces.thinking import without_thinking
from pepe_nb.traces.values import Record, decoded, fields, first, label, listed

_CALLS = ("function_call", "tool_call", "function-call")
_RESULTS = ("observation", "tool_response", "function_response", "function-response")
_ASSISTANTS = ("chatgpt", "bing", "bard")
_OFFERED = re.compile(r"<tools>\s*([\[{].*?)</tools>", re.DOTALL)
_MEDIA = re.compile(r"<(image|video|audio)>")


class ShareGpt(Format):
    names = ("sharegpt", "openai")

    def recognises(self, record: Record) -> bool:
        return any(map(_is_own, _items(record)))

    def read(self, record: Record) -> list[Log]:
        messages: list[Message] = []
        items = list(_items(record))
        for position, item in enumerate(items):
            _add(messages, item, position)
        if (chosen := record.get("chosen")) and messages[-1].starts_turn:  # the better half of a pair
            _add(
                messages, chosen if isinstance(chosen, dict) else {"from": "gpt", "value": chosen}, len(items)
            )
            items.append(chosen)
        log = read_record(record, "sharegpt", messages)
        log.items = items
        if not log.tool_schemas and messages and (found := _OFFERED.search(messages[0].text or "")):
            log.tool_schemas = read_schemas(listed(try_json(found[1]) or found[1].splitlines()))
        for before, message in pairwise([Message("system"), *messages]):
            if message.role == "assistant" and message.text and not message.calls:
                message.text = message.text.removesuffix("<|endoftext|>").rstrip() or None
                read_bare_calls(message, log.tool_schemas)
            elif before.calls and message.starts_turn and (message.text or "").startswith("Observation:"):
                message.results = [read_result((message.text or "").removeprefix("Observation:").strip())]
                message.text = None
            each = decoded(message.results[0].text) if len(message.results) == 1 else None
            if isinstance(each, list) and len(each) == len(before.calls) > 1:  # it answers several calls
                message.results = [read_result(result) for result in each]
        log.example = log.request is None
        return [log]


def _items(record: Record) -> list[Any]:
    items = decoded(first(record, "conversations", "messages", "conversation"))
    return items if isinstance(items, list) else []


def _is_own(item: Any) -> bool:
    item = fields(item)
    if ("from" in item and "value" in item) or item.get("role") in (*_CALLS, *_RESULTS):
        return True
    return isinstance(item.get("content"), list) and any(
        "value" in fields(block) for block in item["content"]
    )


def _add(messages: list[Message], item: Any, position: int) -> None:
    role, value = label(fields(item), "from", "role"), first(fields(item), "value", "content")
    if role in _CALLS:
        message = Message("assistant")
        _add_calls(message, without_thinking(value) if isinstance(value, str) else value)
    elif role in _RESULTS:
        message = Message("tool", results=[read_result(_blocks(value), item)])
    elif role and (found := read_message(item | _spelt_out(role, value))):
        message = found
        for block in listed(value) if message.role == "assistant" else ():
            if fields(block).get("type") == "tool_call" and "value" in block:
                _add_calls(message, block["value"])
    else:
        message = Message("system")
        add_gap(message, describe(item, "message"))
    if message.role == "user":
        message.media += tuple(f"[{kind}]" for kind in _MEDIA.findall(message.text or ""))
    message.position = position
    asked = messages[-1].calls if messages else []
    if asked and message.calls and role in _CALLS:
        asked += message.calls  # one round, so that its results answer in order
    else:
        messages.append(message)


def _spelt_out(role: str, value: Any) -> Record:
    return {"role": "assistant" if role in _ASSISTANTS else role, "content": _blocks(value)}


def _blocks(value: Any) -> Any:
    """LLaMA-Factory's typed blocks, as a provider would write them. Its calls are read apart."""
    if not (isinstance(value, list) and any("value" in fields(block) for block in value)):
        return value
    kept = (block for block in value if fields(block).get("type") != "tool_call")
    return [block | {"text": block["value"]} if "value" in fields(block) else block for block in kept]


def _add_calls(message: Message, value: Any) -> None:
    if calls := calls_in(value):
        message.calls += calls
    elif isinstance(value, str) and "<tool_call>" in value:
        message.text = value
    else:
        add_gap(message, "function call that is not JSON with a name")
