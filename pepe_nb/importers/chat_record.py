"""What one record of an OpenAI or Anthropic log says: a whole conversation, or a request and its response."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from pepe_nb.importers.payloads import read_messages, read_said, read_schemas
from pepe_nb.jsonio import digest
from pepe_nb.traces import values
from pepe_nb.traces.dialects import read_message
from pepe_nb.traces.message import Message
from pepe_nb.traces.values import Record, decoded, failure, fields, first, label

_MESSAGE_KEYS = (
    "messages",
    "traj",
    "history",
    "conversation",
    "conversations",
    "trajectory",
    "input",
    "prompt",
)
_REQUEST_KEYS = ("request", "request_body", "body", "params", "kwargs", "input")
_RESPONSE_KEYS = ("response", "response_body", "result", "completion", "output", "preferred_output")
_SESSION_KEYS = ("session_id", "sessionId", "conversation_id", "conversationId", "thread_id", "session")
_TIME_KEYS = ("timestamp", "created_at", "created", "start_time", "startTime", "time", "at")
_ANTHROPIC_BLOCKS = ("tool_use", "tool_result", "thinking", "server_tool_use")


@dataclass(slots=True, kw_only=True)
class ChatRecord:
    messages: list[Message]
    exchange: bool  # one request and its response, rather than a finished conversation
    identity: str  # tells it from another record with the same messages, and stays as a conversation grows
    has_id: bool
    name: str | None
    session: str | None
    response_id: str | None  # the Responses API's, which a later request may continue from
    follows: str | None
    error: str | None
    verdict: str | None
    provider: str
    agent: str | None
    at: datetime | None
    model: str | None
    tokens: tuple[int | None, int | None]
    tool_schemas: dict[str, Record]


def is_chat(record: Record) -> bool:
    return bool(
        _messages(_request(record))
        or _is_response(_response(record))
        or is_batch(record)
        or loose_message(record)
    )


def is_conversation(items: list[Any]) -> bool:
    """Whether a list is one conversation's messages, rather than records."""
    opening = fields(items[0]) if items else {}
    return read_message(opening) is not None and opening.keys().isdisjoint(("stop_reason", *_SESSION_KEYS))


def loose_message(record: Record) -> Any:
    """The message of a log that has one a line."""
    if "messages" in record or _is_response(record):
        return None
    found = fields(record.get("message")) or record
    return found if read_message(found) else None


def read_record(record: Record) -> ChatRecord:
    request, response = _request(record), _response(record)
    raw, body = _messages(request), fields(response)
    messages = [message for message in map(read_message, raw) if message]
    if isinstance(response, str) and messages and messages[-1].role == "assistant":
        response = None  # a note on a finished conversation, such as "result": "passed"
    error = failure(body) or failure(record) or failure(fields(record.get("response")))
    verdict = values.low_score(record)
    model = label(body, "model") or label(request, "model")
    session = label(record, *_SESSION_KEYS) or label(fields(request.get("metadata")), *_SESSION_KEYS)
    instructions = [message.text for message in messages if message.role == "system"]
    return ChatRecord(
        messages=messages if response is None else messages + _answer(response),
        exchange=response is not None or "request" in record,
        identity=digest(_origin(record, raw, response), model, verdict or error, instructions),
        has_id=bool(session or label(record, "id") or label(body, "id")),
        name=_name(record),
        session=session,
        response_id=label(body, "id") if body.get("object") == "response" else None,
        follows=label(request, "previous_response_id"),
        error=error,
        verdict=verdict,
        provider=_provider(request, body, raw),
        agent=label(record, "agent", "agent_name"),
        at=values.moment(first(record, *_TIME_KEYS) or first(body, *_TIME_KEYS)),
        model=model,
        tokens=values.tokens(body.get("usage") or record.get("usage")),
        tool_schemas=read_schemas(request) or read_schemas(body),
    )


def loose_context(record: Record) -> tuple[str | None, Record]:
    """The session of a message on its own line, and what the line says about the conversation."""
    about = {key: record[key] for key in (*_SESSION_KEYS, *_TIME_KEYS) if key in record}
    return label(record, *_SESSION_KEYS), about


def join_batch(records: list[Record]) -> list[Record]:
    """Whole exchanges from the requests and results that share a `custom_id`."""
    results = [record for record in records if "response" in record or "result" in record]
    if len(records) == 2 and len(results) == 1:
        request = next(record for record in records if record is not results[0])
        return [{**results[0], "request": _request(request)}]
    return results or records  # batches reuse names such as `request-1`, so a prompt would be a guess


def _origin(record: Record, raw: list[Any], response: Any) -> Any:
    if response is not None:
        return {key: value for key, value in record.items() if key not in _REQUEST_KEYS}
    if session := label(record, *_SESSION_KEYS):
        return [session, record.get("id")]
    if "id" in record:
        return [record["id"], first(record, *_TIME_KEYS)]
    return {key: value for key, value in record.items() if value is not raw}


def _request(record: Record) -> Record:
    for key in _REQUEST_KEYS:
        inner = decoded(record[key]) if key in record else None
        if isinstance(inner, dict) and _messages(request := _request(inner)):
            return request
    return record


def _messages(request: Record) -> list[Any]:
    for key in _MESSAGE_KEYS:
        if (
            key in request
            and isinstance(found := decoded(request[key]), list)
            and any(map(_is_message, found))
        ):
            return found
    if isinstance(text := first(request, "input", "prompt"), str):  # as the Responses API allows
        bare = "model" in request and request.keys().isdisjoint((*_RESPONSE_KEYS, "answer", "reply"))
        if bare or _is_response(_response(request)):
            return [{"role": "user", "content": text}]
    return []


def _is_message(item: Any) -> bool:
    return "role" in fields(item) or read_message(item) is not None


def _response(record: Record) -> Any:
    if _is_response(record):
        return record
    if (response := first(record, *_RESPONSE_KEYS)) is None:
        return None
    inner = decoded(response)
    if not isinstance(inner, dict) or _is_response(inner):
        return inner if isinstance(inner, dict | list) else response
    return fields(decoded(first(inner, "body", "message"))) or inner


def _is_response(value: Any) -> bool:
    body = fields(value)
    if isinstance(choices := body.get("choices"), list):
        return bool(choices) and "message" in fields(choices[0])
    return body.get("object") == "response" or ("stop_reason" in body and body.get("type") == "message")


def is_batch(record: Record) -> bool:
    """One half of a batch exchange."""
    halves = ("body" in record or "params" in record) + ("response" in record or "result" in record)
    return "custom_id" in record and halves == 1 and "request" not in record and "messages" not in record


def _answer(response: Any) -> list[Message]:
    if isinstance(response, str):
        return read_said(response, "assistant")
    body = fields(response)
    return read_messages({"choices": body["choices"]} if "choices" in body else response, "assistant")


def _name(record: Record) -> str | None:
    if "task_id" in record and "trial" in record:
        return f"task{record['task_id']}/trial{record['trial']}"
    return label(record, "custom_id", "id")


def _provider(request: Record, body: Record, raw: list[Any]) -> str:
    if "choices" in body or body.get("object") == "response":
        return "openai"
    blocks = (
        fields(block).get("type")
        for message in raw
        if isinstance(content := fields(message).get("content"), list)
        for block in content
    )
    if "stop_reason" in body or "system" in request or any(kind in _ANTHROPIC_BLOCKS for kind in blocks):
        return "anthropic"
    claude = str(request.get("model")).startswith("claude")
    return "anthropic" if claude and not any("tool_calls" in fields(message) for message in raw) else "openai"
