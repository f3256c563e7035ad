"""Gemini's `generateContent`: a request with its response, a batch's line, or a tuning example."""

from typing import Any

from pepe_nb.importers.base import Format, owner_of
from pepe_nb.importers.formats.chat import REQUEST_KEYS, RESPONSE_KEYS, SESSION_KEYS, TIME_KEYS
from pepe_nb.importers.log import Log, Request, own_fields
from pepe_nb.importers.responses import read_answer
from pepe_nb.traces.message import Message
from pepe_nb.traces.shapes.gemini import unwrap_results
from pepe_nb.traces.shapes.parts import add_gap
from pepe_nb.traces.shapes.read import read_all
from pepe_nb.traces.shapes.tools import read_schemas
from pepe_nb.traces.values import Record, decoded, either, failure, fields, first, label, listed
from pepe_nb.traces.verdicts import read_verdict

_PLACED = {
    *(*REQUEST_KEYS, *RESPONSE_KEYS, *SESSION_KEYS, *TIME_KEYS, "model", "agent", "contents", "candidates"),
    *("config", "tools", "systemInstruction", "system_instruction", "usageMetadata", "usage_metadata"),
}
_REASONS = {"1": "STOP", "2": "MAX_TOKENS", "3": "SAFETY"}  # as the older SDK's `to_dict` numbers them


class Gemini(Format):
    names = ("gemini",)

    def recognises(self, record: Record) -> bool:
        return bool(_request(record) or "candidates" in _response(record)) and "messages" not in record

    def read(self, record: Record) -> list[Log]:
        request, response = _request(record), _response(record)
        config = fields(request.get("config"))
        messages = read_contents(request.get("contents"))
        asked, answered = len(messages), first(record, *RESPONSE_KEYS)
        exchange = bool(response or answered or "request" in record)
        # The SDK can run the tools itself, and then returns the whole history beside the last answer.
        messages += read_contents(either(response, "automatic_function_calling_history"))[asked:]
        messages += read_answer(response or answered) if response or answered else []
        unwrap_results(messages)
        if messages and either(request | config, "cached_content"):
            add_gap(messages[0], "cached content that is not in the log", hides_calls=False)
        blocked = label(fields(either(response, "prompt_feedback")), "blockReason", "block_reason")
        # A batch's line has an empty status, or else the reason that it failed.
        refused = None if response or "request" not in record else label(record, "status")
        system = read_contents(either(request, "system_instruction") or either(config, "system_instruction"))
        session, tools = label(record, *SESSION_KEYS), read_schemas(request)
        own = {key: value for key, value in record.items() if key not in (*REQUEST_KEYS, "contents")}
        log = Log(
            "gemini",
            messages,
            own,
            listed(request.get("contents")),
            has_id=bool(session or either(response, "response_id") or label(record, "id", "key")),
            example=bool(tools) and not exchange,
            name=label(record, "id", "key"),
            session=session,
            agent=label(record, "agent"),
            time=first(record, *TIME_KEYS) or either(response, "create_time"),
            model=label(response, "modelVersion", "model_version") or label(request | record, "model"),
            system_prompt="\n\n".join(filter(None, (message.text for message in system))) or None,
            tool_schemas=tools,
            error=failure(response)
            or failure(record)
            or refused
            or (blocked and f"the prompt was blocked ({blocked})"),
            verdict=read_verdict(record, whole=not exchange),
            meta=own_fields(record, _PLACED),
        )
        log.owner = owner_of(log.meta)
        if exchange:
            log.request = Request(asked, either(response, "usage_metadata"))
        return [log]


def read_contents(value: Any) -> list[Message]:
    """Contents, or the text and parts that the SDKs take for one. With no role, it is the user's."""
    contents: list[Any] = []
    loose: list[Any] | None = None
    for item in listed(value):
        if "parts" in fields(item) or "role" in fields(item):
            contents.append({**item, "role": item.get("role") or "user"})
            loose = None
        elif loose is None:
            contents.append({"role": "user", "parts": (loose := [item])})
        else:
            loose.append(item)
    return read_all(contents)


def _request(record: Record) -> Record:
    """What holds `contents`. Plain text under so common a name must be Gemini's by some other sign."""
    for found in map(fields, (record, *(decoded(record[key]) for key in REQUEST_KEYS if key in record))):
        if not (contents := listed(found.get("contents"))):
            continue
        if "gemini" in str(found.get("model")) or any("parts" in fields(item) for item in contents):
            return found
        if "candidates" in (response := _response(record)) or either(response, "prompt_feedback"):
            return found
    return {}


def _response(record: Record) -> Record:
    """The response, with a stream's chunks put together."""
    found = record if "candidates" in record else decoded(first(record, *RESPONSE_KEYS))
    chunks = list(map(fields, listed(found)))
    candidates = [fields(listed(chunk["candidates"])[0]) for chunk in chunks if chunk.get("candidates")]
    if not any("content" in candidate or either(candidate, "finish_reason") for candidate in candidates):
        return {key: value for key, value in fields(found).items() if key != "candidates"}
    parts = [
        part for candidate in candidates for part in listed(fields(candidate.get("content")).get("parts"))
    ]
    whole = {key: value for chunk in chunks for key, value in chunk.items() if value is not None}
    reason = next(
        filter(None, (either(candidate, "finish_reason") for candidate in reversed(candidates))), None
    )
    first_one = {
        "content": {"role": "model", "parts": parts},
        "finishReason": _REASONS.get(str(reason), reason),
    }
    return whole | {"candidates": [first_one, *listed(whole["candidates"])[1:]]}
