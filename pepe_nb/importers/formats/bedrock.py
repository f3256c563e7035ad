"""Amazon Bedrock's model invocation logs, as S3 or CloudWatch gives them, and its batch results."""

import re
from collections.abc import Iterator
from typing import Any

from pepe_nb.errors import PepeError
from pepe_nb.importers.base import Format, attempt
from pepe_nb.importers.formats.chat import read_record
from pepe_nb.importers.log import Log, Request, own_fields
from pepe_nb.importers.responses import whole_response
from pepe_nb.traces.values import Record, count, decoded, fields, first, label, listed

_SCHEMA = "ModelInvocationLog"
_PLACED = (
    "input",
    "output",
    "modelInput",
    "modelOutput",
    "schemaType",
    "schemaVersion",
    "timestamp",
    "modelId",
)
_GUARDRAIL = "amazon-bedrock-guardrailAction"  # beside a model's own response, whose text it has replaced
_REASONING = re.compile(r"\A\s*<reasoning>.*?</reasoning>\s*", re.DOTALL)
_CACHE_COUNTS = ("cacheReadInputTokenCount", "cacheWriteInputTokenCount")


class Bedrock(Format):
    names = ("bedrock",)

    def recognises(self, record: Record) -> bool:
        if record.get("schemaType") == _SCHEMA or "modelInput" in record:
            return True
        return any(_SCHEMA in str(label(event, "message", "@message")) for event in _events(record)[:3])

    def read(self, record: Record) -> Iterator[Log]:
        if "schemaType" in record or "modelInput" in record:
            yield _log(record)
            return
        for event in _events(record):
            yield attempt(_log, decoded(first(event, "message", "@message")))


def _events(record: Record) -> list[Record]:
    """CloudWatch's events, each of which holds a log line as text."""
    events = first(record, "events", "logEvents")
    return list(map(fields, events)) if isinstance(events, list) else [record]


def _log(record: Record) -> Log:
    asked, answered = fields(record.get("input")), fields(record.get("output"))
    request = fields(decoded(asked.get("inputBodyJson") or record.get("modelInput")))
    response = decoded(answered.get("outputBodyJson") or record.get("modelOutput"))
    error = label(record, "errorCode") or label(fields(record.get("error")), "errorMessage")
    if where := label(asked, "inputBodyS3Path") or label(answered, "outputBodyS3Path"):
        raise PepeError(f"Bedrock kept this call's body in a file of its own, {where}.")
    guarded = any(fields(chunk).get(_GUARDRAIL) == "INTERVENED" for chunk in listed(response))
    if "messages" not in request:
        request, response = _completion(request, response, error)
    elif isinstance(response, list):
        response = whole_response(response) or response
    tags = fields(record.get("requestMetadata"))
    about = {
        "id": first(record, "requestId", "recordId"),
        "timestamp": record.get("timestamp"),
        "error": error,
    }
    log = read_record(tags | about | {"request": request, "response": response}, "bedrock")
    log.model = label(record, "modelId") or log.model
    call = log.request = log.request or Request(len(log.messages))
    for message in log.messages[call.asked :]:
        message.finish = "guardrail_intervened" if guarded else message.finish
        if message.text and "gpt-oss" in (log.model or ""):
            message.text = _REASONING.sub("", message.text) or None
    log.identity = record
    log.name, log.meta = None, tags | own_fields(record, (*_PLACED, "requestMetadata"))
    if (read := count(asked.get("inputTokenCount"))) and not call.usage:
        counts = {key: asked.get(key) for key in _CACHE_COUNTS}
        call.usage = counts | {"input_tokens": read, "output_tokens": answered.get("outputTokenCount")}
    return log


def _completion(request: Record, response: Any, error: str | None) -> tuple[Record, Any]:
    """The older models take one text and give one, each under its own names."""
    prompt, texts, reason = label(request, "prompt", "inputText", "message"), [], None
    calls: list[Any] = []
    for chunk in map(fields, listed(response)):
        inner = fields(next(iter(listed(first(chunk, "results", "outputs", "generations"))), chunk))
        texts.append(label(inner, "completion", "generation", "outputText", "text") or "")
        reason = label(inner, "stop_reason", "completionReason", "finish_reason") or reason
        calls = inner.get("tool_calls") or fields(inner.get("response")).get("tool_calls") or calls
    if prompt is None or not (any(texts) or calls or error):
        has = f"its request has the keys {list(request)!r:.120}" if request else "its request was not logged"
        raise PepeError(f"this Bedrock call is not a chat or a text completion: {has}.")
    reason = "stop" if reason in ("FINISH", "FINISHED", "COMPLETE", "STOP_CRITERIA_MET") else reason
    said: Record = {"role": "assistant", "content": "".join(texts).strip(), "stop_reason": reason}
    said["tool_calls"] = [call | {"arguments": call.get("parameters")} for call in map(fields, calls)]
    # Cohere's chat models take the rest of the conversation beside the text.
    before = [
        one | {"content": one.get("message")} for one in map(fields, listed(request.get("chat_history")))
    ]
    asked: Record = {"system": request.get("preamble"), "tools": request.get("tools")}
    asked["messages"] = [*before, {"role": "user", "content": prompt}]
    if request.get("tool_results"):
        asked["messages"].append({"type": "tool_results"})  # so that they are named as unread
    return asked, said if any(texts) or calls else None
