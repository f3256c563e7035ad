"""A span's attributes in one shape, whether they came numbered, in events or encoded."""

import re
from functools import lru_cache
from typing import Any

from pepe_nb.importers.spans.conventions import kind_of
from pepe_nb.importers.spans.payloads import with_blocks
from pepe_nb.importers.spans.span import Span, present
from pepe_nb.jsonio import try_json
from pepe_nb.traces.values import Record, decoded, fields, listed

_INDEXED = re.compile(
    r"(gen_ai\.(?:prompt|completion)|llm\.(?:(?:in|out)put_messages|prompts|completions|choices|tools"
    r"|request\.functions)|retrieval\.documents)"
    r"\.(\d{1,6}(?:\..*)?)"
)
_MESSAGE_EVENT = re.compile(r"gen_ai\.(system|user|assistant|tool)\.message")
_CONTENT_EVENTS = (
    "gen_ai.client.inference.operation.details",
    "gen_ai.content.prompt",
    "gen_ai.content.completion",
)
_ELIDED = "<elided>"  # what ADK logs where it may not log the content
# MLflow copies a request's and a response's fields to attributes of the same names.
_MLFLOW = {"model": "gen_ai.request.model", "id": "gen_ai.response.id", "status": "gen_ai.response.status"}


def gather(span: Span) -> Record:
    """The span's attributes, with numbered ones joined into lists and content from events moved in."""
    attributes = (_from_mlflow if "mlflow.spanType" in span.attributes else dict)(span.attributes)
    lists: dict[str, Record] = {}
    for key, name, rest in _numbered(tuple(span.attributes)):
        lists.setdefault(name, {})[rest] = span.attributes[key]
    for key, items in lists.items():
        attributes[key] = [_indexed(item, key) for item in listed(_nested(items))]
    for key in ("llm.input_messages", "llm.output_messages"):
        if key not in lists and key in attributes:
            attributes[key] = [
                _indexed(_nested(fields(item)), key) for item in listed(decoded(attributes[key]))
            ]
    if span.events or "events" in attributes:
        _add_events(span, attributes)
    return attributes


@lru_cache(maxsize=256)
def _numbered(keys: tuple[str, ...]) -> list[tuple[str, str, str]]:
    """The keys that are items of a list, each with the list's name and the rest."""
    return [(key, found[1], found[2]) for key in keys if (found := _INDEXED.fullmatch(key))]


def _from_mlflow(attributes: Record) -> Record:
    """MLflow writes every value as JSON. Inputs and outputs stay so, to keep a reply's spelling."""
    read = {}
    for key, value in attributes.items():
        if (
            isinstance(value, str)
            and value != "null"
            and key not in ("mlflow.spanInputs", "mlflow.spanOutputs")
        ):
            read[key] = value if (inner := try_json(value)) is None else inner
        elif value != "null":
            read[key] = value
    if kind_of(read) == "model":
        read = {new: read[old] for old, new in _MLFLOW.items() if old in read} | read
    return read


def _nested(flat: Record) -> Any:
    """`{"0.a.b": 1}` as `[{"a": {"b": 1}}]`."""
    groups: dict[str, Record] = {}
    tree = {}
    for key, value in flat.items():
        head, dot, rest = key.partition(".")
        if dot:
            groups.setdefault(head, {})[rest] = value
        elif isinstance(value, list):
            tree[head] = [_nested(item) if isinstance(item, dict) else item for item in value]
        else:
            tree[head] = value
    tree |= {head: _nested(group) for head, group in groups.items()}
    if tree and all(key.isdecimal() for key in tree):
        return [tree[key] for key in sorted(tree, key=int)]
    return tree


def _indexed(item: Any, key: str) -> Any:
    if not isinstance(item, dict) or key in ("llm.tools", "llm.request.functions", "retrieval.documents"):
        return item
    if text := fields(item.get("prompt") or item.get("completion")).get("text"):  # a plain completion
        item = {"content": text}
    message = fields(item.get("message")) or item
    if parts := [fields(part) for part in listed(message.get("contents"))]:  # a call sits beside its tag
        message = message | {
            "contents": [{"tool_call": p["tool_call"]} if "tool_call" in p else p for p in parts]
        }
    if "function_call_name" in message:
        call = {
            "name": message["function_call_name"],
            "arguments": message.get("function_call_arguments_json"),
        }
        message = {**message, "function_call": call}
    role = (
        "assistant" if key.endswith(("output_messages", "completion", "completions", "choices")) else "user"
    )
    return with_blocks({"role": role, "content": message.get("user"), **message})


def _add_events(span: Span, attributes: Record) -> None:
    # Before message attributes existed, pydantic-ai kept its events in one attribute.
    kept = [
        (str(item.get("event.name")), item) for item in map(fields, listed(decoded(attributes.get("events"))))
    ]
    inputs: list[Record] = []
    outputs: list[Record] = []
    for name, event in sorted(span.events, key=lambda pair: pair[1].get("event.time") or 0) + kept:
        body = fields(decoded(event.get("gen_ai.event.content"))) or event
        if body.get("content") == _ELIDED:
            continue
        content = fields(body.get("content"))
        if "parts" in content:  # ADK logs Gemini's own message, and as the user's whoever said it
            body = {"finish_reason": body.get("finish_reason")} | present(content)
        if name in _CONTENT_EVENTS:
            attributes.update(present(event))
        elif role := _MESSAGE_EVENT.fullmatch(name):
            inputs.append({"role": role[1], **body})
        elif name == "gen_ai.choice" and not outputs:
            said = body.get("message", body)
            whole = decoded(said)
            is_message = isinstance(whole, dict) and not whole.keys().isdisjoint(
                ("role", "content", "tool_calls")
            )
            ended = {"role": "assistant", "finish_reason": body.get("finish_reason")}
            outputs.append(ended | (whole if is_message else {"content": said}))
    if kind_of(attributes) == "tool":  # Strands writes a call's arguments and result as messages
        for key, found in (("gen_ai.tool.call.arguments", inputs), ("gen_ai.tool.call.result", outputs)):
            if found:
                attributes.setdefault(key, found[0].get("content"))
        return
    for key, found in (("gen_ai.input.messages", inputs), ("gen_ai.output.messages", outputs)):
        if found:
            attributes.setdefault(key, [with_blocks(message) for message in found])
