"""Records of an OpenAI or Anthropic log: a whole conversation, or a request and its response.

People write such logs by hand, so the messages and the response may be under any of the usual names.
"""

from dataclasses import replace
from typing import Any

from pepe_nb.errors import PepeError
from pepe_nb.importers.chat.inline import read_inline_calls
from pepe_nb.importers.chat.joining import LogReader
from pepe_nb.importers.chat.log import Log, own_fields
from pepe_nb.importers.chat.responses import is_response, read_answer
from pepe_nb.importers.chat.streams import whole_response
from pepe_nb.jsonio import digest
from pepe_nb.traces import values
from pepe_nb.traces.label import SourceVerdict
from pepe_nb.traces.message import Message
from pepe_nb.traces.shapes.parts import add_gap
from pepe_nb.traces.shapes.read import read_all, read_message
from pepe_nb.traces.shapes.tools import read_schemas
from pepe_nb.traces.values import Record, decoded, failure, fields, first, label, listed, number
from pepe_nb.traces.verdicts import read_verdict

SESSION_KEYS = ("session_id", "sessionId", "conversation_id", "conversationId", "thread_id", "session")
TIME_KEYS = ("timestamp", "created_at", "created", "start_time", "startTime", "time", "at")
REQUEST_KEYS = ("request", "request_body", "body", "params", "kwargs", "input")
RESPONSE_KEYS = ("response", "response_body", "result", "completion", "output", "preferred_output")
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
_SYSTEM_KEYS = ("system", "instructions", "system_prompt")
_TOOL_KEYS = ("tools", "functions", "tool_definitions", "toolConfig")
_PLACED = {
    *SESSION_KEYS,
    *TIME_KEYS,
    *_SYSTEM_KEYS,
    *_TOOL_KEYS,
    "model",
    "agent",
    "agent_name",
    "usage",
    "cost",
}
_CALLS_APART = (
    "tool_calls",
    "function_calls",
    "tool_uses",
    "intermediate_steps",
    "steps",
    "actions",
    "events",
)
_ANTHROPIC_BLOCKS = ("tool_use", "tool_result", "thinking", "server_tool_use")


class Records(LogReader):
    formats = ("openai", "anthropic")

    def recognises(self, record: Record) -> bool:
        return bool(messages_in(request_in(record)) or is_response(response_in(record)))

    def logs(self, record: Record) -> list[Log]:
        return [read_record(record, self.job.format)]


def is_conversation(items: list[Any]) -> bool:
    """Whether a list is one conversation's messages, rather than records."""
    opening = fields(items[0]) if items else {}
    return read_message(opening) is not None and opening.keys().isdisjoint(("stop_reason", *SESSION_KEYS))


def read_record(record: Record, source: str | None = None, messages: list[Message] | None = None) -> Log:
    """The record as a log. `messages` are for a format that has read them itself."""
    request, response = request_in(record), response_in(record)
    raw, body = messages_in(request), fields(response)
    if not (raw or messages or response or failure(record)):
        raise PepeError(f"it holds no messages; it has the keys {list(record)!r:.200}.")
    messages = read_all(raw) if messages is None else messages
    said = [message for message in messages if message.id_text is not False]
    if isinstance(response, str) and said and said[-1].role == "assistant":
        response = None  # a note on a finished conversation, such as "result": "passed"
    error = failure(body) or failure(record) or failure(fields(record.get("response")))
    low_score = values.low_score(record)
    model = label(body, "model") or label(request, "model")
    session = label(record, *SESSION_KEYS) or label(fields(request.get("metadata")), *SESSION_KEYS)
    exchange = response is not None or "request" in record
    tools = read_schemas(request) or read_schemas(body)
    log = Log(
        source or _provider(request, body, raw), messages,
        digest(_origin(record, raw, response), model, low_score or error, _instructions(messages)),
        has_id=bool(session or label(record, "id") or label(body, "id")),
        name=_name(record), session=session, agent=label(record, "agent", "agent_name"),
        time=first(record, *TIME_KEYS) or first(body, *TIME_KEYS),
        model=model or label(request, "modelId") or label(record, "model", "modelId"),
        system_prompt=system_text(first(request, *_SYSTEM_KEYS) or body.get("instructions")),
        usage=body.get("usage") or record.get("usage"), error=error, low_score=low_score,
        verdict=_verdict(record, whole=not exchange), tool_schemas=tools,
        meta=_meta(record, request, raw, response),
    )  # fmt: skip
    log.cost = number(first(record, "cost", "response_cost") or fields(log.usage).get("cost"))
    log.example = bool(tools) and not (exchange or log.session or log.time)
    if exchange:
        log.asked = len(messages)
        messages += read_answer(response)
        _name_conversation(log, request, body, raw)
    read_inline_calls(messages)
    if messages and not any(message.calls for message in messages):
        for key in _CALLS_APART:
            if isinstance(record.get(key), list) and record[key]:
                add_gap(messages[-1], f"field {key!r} beside the messages")
    return log


def request_in(record: Record) -> Record:
    for key in REQUEST_KEYS:
        inner = decoded(record[key]) if key in record else None
        if isinstance(inner, dict) and messages_in(request := request_in(inner)):
            return request
    return record


def messages_in(request: Record) -> list[Any]:
    for key in _MESSAGE_KEYS:
        if (
            key in request
            and isinstance(found := decoded(request[key]), list)
            and any(map(_is_message, found))
        ):
            return found
    if isinstance(text := first(request, "input", "prompt"), str):  # as the Responses API allows
        bare = "model" in request and request.keys().isdisjoint((*RESPONSE_KEYS, "answer", "reply"))
        if bare or is_response(response_in(request)):
            return [{"role": "user", "content": text}]
    return []


def response_in(record: Record) -> Any:
    if is_response(record):
        return record
    if (response := first(record, *RESPONSE_KEYS)) is None:
        return None
    inner = decoded(response)
    inner = (isinstance(inner, list) and whole_response(inner)) or inner
    if not isinstance(inner, dict) or is_response(inner):
        return inner if isinstance(inner, dict | list) else response
    return fields(decoded(first(inner, "body", "message"))) or inner


def _is_message(item: Any) -> bool:
    return "role" in fields(item) or read_message(item) is not None


def _origin(record: Record, raw: list[Any], response: Any) -> Any:
    if response is not None:
        return {key: value for key, value in record.items() if key not in REQUEST_KEYS}
    if session := label(record, *SESSION_KEYS):
        return [session, record.get("id")]
    if "id" in record:
        return [record["id"], first(record, *TIME_KEYS)]
    return {key: value for key, value in record.items() if value is not raw}


def _instructions(messages: list[Message]) -> list[str | None]:
    """The system's messages, as trace ids take them."""
    return [
        (message.id_text or None) if isinstance(message.id_text, str) else message.text
        for message in messages
        if message.role == "system" and message.id_text is not False
    ]


def system_text(given: Any) -> str | None:
    """A request's own field for the system prompt, which holds text, blocks or messages."""
    if not given:
        return None
    blocks = [fields(item)["content"] if "role" in fields(item) else [item] for item in listed(given)]
    return read_all([{"role": "system", "content": [part for block in blocks for part in listed(block)]}])[
        0
    ].text


def _name(record: Record) -> str | None:
    if "task_id" in record and "trial" in record:
        return f"task{record['task_id']}/trial{record['trial']}"
    return label(record, "custom_id", "id")


def _verdict(record: Record, whole: bool) -> SourceVerdict | None:
    if found := read_verdict(record, whole) or read_verdict(fields(first(record, "metadata", "meta")), whole):
        return found
    found = read_verdict(fields(record.get("reward_info")), whole)  # tau2-bench
    return found and replace(found, made_from=("reward_info",))


def _meta(record: Record, request: Record, raw: list[Any], response: Any) -> Record:
    used = {
        *_PLACED,
        *(
            key
            for key in _MESSAGE_KEYS
            if key in request and (request[key] is raw or decoded(request[key]) == raw)
        ),
    }
    meta = {}
    if request is not record:
        meta = own_fields(request, {*used, "input", "prompt", "conversation", "previous_response_id"})
        used = {*_PLACED, *(key for key in REQUEST_KEYS if isinstance(decoded(record.get(key)), dict))}
    if response is record:
        used |= {"choices", "output", "content", "role", "type", "object"}
    elif response is not None:
        used.add(next(key for key in RESPONSE_KEYS if first(record, key) is not None))
        meta |= {"response_id": found} if (found := label(fields(response), "id")) else {}
    return meta | own_fields(record, used)


def _name_conversation(log: Log, request: Record, body: Record, raw: list[Any]) -> None:
    """With the Responses API, a request may name the conversation so far instead of repeating it."""
    log.follows = label(request, "previous_response_id") or label(body, "previous_response_id")
    if body.get("object") != "response":
        return
    log.response_id = label(body, "id")
    thread = request.get("conversation") or body.get("conversation")
    log.thread = thread if isinstance(thread, str) else label(fields(thread), "id")
    log.session = log.session or log.thread
    if request.get("store") is not False:
        log.items = raw, listed(body.get("output"))


def _provider(request: Record, body: Record, raw: list[Any]) -> str:
    if "choices" in body or body.get("object") == "response":
        return "openai"
    if "stop_reason" in body or "system" in request:
        return "anthropic"
    asks = False
    for message in map(fields, raw):
        asks = asks or "tool_calls" in message
        blocks = content if type(content := message.get("content")) is list else ()
        if any(fields(block).get("type") in _ANTHROPIC_BLOCKS for block in blocks):
            return "anthropic"
    return "anthropic" if not asks and str(request.get("model")).startswith("claude") else "openai"
