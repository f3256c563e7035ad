"""Records of an OpenAI or Anthropic log: a whole conversation, or a request and its response.

People write such logs by hand, so the messages and the response may be under any of the usual names.
"""

from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

from pepe_nb.errors import PepeError
from pepe_nb.importers.base import Format, attempt, owner_of
from pepe_nb.importers.inline import read_inline_calls
from pepe_nb.importers.log import Log, Request, Total, own_fields
from pepe_nb.importers.responses import is_response, read_answer, whole_response
from pepe_nb.traces.label import SourceVerdict
from pepe_nb.traces.message import Message
from pepe_nb.traces.shapes.parts import add_gap
from pepe_nb.traces.shapes.read import read_all, read_message
from pepe_nb.traces.shapes.tools import read_schemas
from pepe_nb.traces.usage import read_usage
from pepe_nb.traces.values import Record, decoded, failure, fields, first, label, listed, number
from pepe_nb.traces.verdicts import VERDICT_KEYS, read_verdict

SESSION_KEYS = (
    *("session_id", "sessionId", "conversation_id", "conversationId", "thread_id", "session"),
    *("threadId", "chat_id", "chatId"),
)
TIME_KEYS = ("timestamp", "created_at", "created", "start_time", "startTime", "time", "at", "createdAt")
REQUEST_KEYS = ("request", "request_body", "body", "params", "kwargs", "input")
RESPONSE_KEYS = ("response", "response_body", "result", "completion", "output", "preferred_output")
PASSAGE_KEYS = ("contexts", "retrieved_contexts", "retrieval_context")
_MESSAGE_KEYS = (
    *("messages", "traj", "history", "conversation", "conversations", "trajectory"),
    *("input", "prompt", "user_input"),
)
_SYSTEM_KEYS = ("system", "instructions", "system_prompt")
_TOOL_KEYS = ("tools", "functions", "tool_definitions", "toolConfig")
_COST_KEYS = ("cost", "response_cost", "total_cost", "totalCost", "cost_usd", "total_cost_usd", "costUSD")
_PLACED = {
    *(*SESSION_KEYS, *TIME_KEYS, *_SYSTEM_KEYS, *_TOOL_KEYS, *PASSAGE_KEYS),
    *("model", "agent", "agent_name", "usage", "cost"),
}
_CALLS_APART = (
    *("tool_calls", "function_calls", "tool_uses"),
    *("intermediate_steps", "steps", "actions", "events"),
)
_ANTHROPIC_BLOCKS = ("tool_use", "tool_result", "thinking", "server_tool_use")


class _Keys(NamedTuple):
    """For each thing that a record may hold, its keys that may hold it. A file's records share a few such."""

    request: tuple[str, ...] = REQUEST_KEYS
    response: tuple[str, ...] = (*RESPONSE_KEYS, "choices", "object", "stop_reason")
    messages: tuple[str, ...] = _MESSAGE_KEYS
    session: tuple[str, ...] = SESSION_KEYS
    time: tuple[str, ...] = TIME_KEYS
    system: tuple[str, ...] = _SYSTEM_KEYS
    tools: tuple[str, ...] = (*_TOOL_KEYS, "function_tools", "config", "input")
    agent: tuple[str, ...] = ("agent", "agent_name")
    spent: tuple[str, ...] = ("usage", *_COST_KEYS)
    verdict: tuple[str, ...] = (*VERDICT_KEYS, "reward_info")
    passages: tuple[str, ...] = PASSAGE_KEYS
    calls: tuple[str, ...] = _CALLS_APART
    # Two records with one id are two runs if they differ in these.
    run: tuple[str, ...] = ("id", "model", *_SYSTEM_KEYS, "reward", "success", "error")


@lru_cache(maxsize=1024)
def _keys_among(present: tuple[str, ...]) -> _Keys:
    return _Keys(*(tuple(key for key in usual if key in present) for usual in _Keys()))


class Chat(Format):
    names = ("openai", "anthropic")

    def recognises(self, record: Record) -> bool:
        return bool(messages_in(request_in(record))[1] or is_response(response_in(record)))

    def read(self, record: Record) -> list[Log]:
        return [read_record(record, self.job.format)]

    def read_if_fits(self, record: Record) -> list[Log] | None:
        """Another format may have these keys, and know what this one can't read."""
        log = attempt(read_record, record, self.job.format)
        if isinstance(log, PepeError) or not log.items:
            return None
        for message in log.messages:
            if message.unread:
                return None
        return [log]


def is_conversation(items: list[Any]) -> bool:
    """Whether a list is one conversation's messages, rather than records."""
    opening = fields(items[0]) if items else {}
    return read_message(opening) is not None and opening.keys().isdisjoint(("stop_reason", *SESSION_KEYS))


def read_record(record: Record, source: str | None = None, messages: list[Message] | None = None) -> Log:
    """The record as a log. `messages` are for a format that has read them itself."""
    keys = _keys_among(tuple(record))
    request = request_in(record) if keys.request else record
    asked = keys if request is record else _keys_among(tuple(request))
    under, raw = messages_in(request, asked.messages)
    response = response_in(record) if keys.response else None
    error = failure(record)
    if not (raw or messages or response or error):
        raise PepeError(f"it holds no messages; it has the keys {list(record)!r:.200}.")
    messages = read_all(raw) if messages is None else messages
    if isinstance(response, str) and messages and messages[-1].role == "assistant":
        response = None  # a note on a finished conversation, such as "result": "passed"
    body = fields(response)
    log = Log(source or _provider(request, body, raw), messages, None, raw, error=error, name=_name(record))
    log.session = label(record, *keys.session)
    if log.session is None and "metadata" in request:
        log.session = label(fields(request["metadata"]), *SESSION_KEYS)
    log.has_id = bool(log.session or label(record, "id"))
    log.time = first(record, *keys.time)
    log.model = label(request, "model", "modelId") or label(record, "model", "modelId")
    log.meta = _meta(record, request, under, response)
    log.owner = owner_of(log.meta)
    if keys.agent:
        log.agent = label(record, *keys.agent)
    if asked.system:
        log.system_prompt = system_text(first(request, *asked.system))
    if asked.tools:
        log.tool_schemas = read_schemas(request)
    if keys.passages:
        log.passages = decoded(first(record, *keys.passages))
    if response is not None or "request" in record:
        _add_response(log, record, request, response)
    else:
        log.identity = _identity(log, record, keys, under)
        log.example = bool(log.tool_schemas) and not (log.session or log.time)
        if keys.spent:
            usage = record.get("usage")
            log.totals = {len(messages): Total(_cost(record, usage), read_usage(usage))}
    if keys.verdict:
        log.verdict = _verdict(record, whole=log.request is None)
    read_inline_calls(messages)
    if keys.calls and messages and not any(message.calls for message in messages):
        for key in keys.calls:
            if isinstance(record[key], list) and record[key]:
                add_gap(messages[-1], f"field {key!r} beside the messages")
    return log


def request_in(record: Record) -> Record:
    for key in REQUEST_KEYS:
        inner = decoded(record[key]) if key in record else None
        if isinstance(inner, dict) and messages_in(request := request_in(inner))[1]:
            return request
    return record


def messages_in(request: Record, keys: tuple[str, ...] = _MESSAGE_KEYS) -> tuple[str | None, list[Any]]:
    """The key that holds the messages, and those."""
    for key in keys:
        if isinstance(found := decoded(request.get(key)), list) and any(map(_is_message, found)):
            return key, found
    if isinstance(text := first(request, "input", "prompt"), str):  # as the Responses API allows
        bare = "model" in request and request.keys().isdisjoint((*RESPONSE_KEYS, "answer", "reply"))
        if bare or is_response(response_in(request)):
            return None, [{"role": "user", "content": text}]
    return None, []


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


def _identity(log: Log, record: Record, keys: _Keys, under: str | None) -> Any:
    """With an id or a session, a record's other fields may change as its conversation grows."""
    if not log.has_id:
        return {key: value for key, value in record.items() if key != under}
    run = {key: record[key] for key in keys.run if record[key] is not None}
    return [log.session, log.owner, run] if log.session else [log.time, run]


def _add_response(log: Log, record: Record, request: Record, response: Any) -> None:
    body = fields(response)
    usage = body.get("usage") or record.get("usage")
    if isinstance(usage, dict) and body.get("service_tier"):
        usage = {"service_tier": body["service_tier"]} | usage
    elif isinstance(usage, dict) and "custom_id" in record and "choices" in body:
        usage = {"service_tier": "batch"} | usage
    log.request = Request(len(log.messages), usage, _cost(record, usage))
    log.identity = {key: value for key, value in record.items() if key not in REQUEST_KEYS}
    log.has_id = log.has_id or bool(label(body, "id"))
    log.time = log.time or first(body, *TIME_KEYS)
    log.model = label(body, "model") or log.model
    log.system_prompt = log.system_prompt or system_text(body.get("instructions"))
    log.tool_schemas = log.tool_schemas or read_schemas(body)
    log.error = failure(body) or log.error or failure(fields(record.get("response")))
    log.messages += read_answer(response)
    # With the Responses API, a request may name the conversation so far instead of repeating it.
    log.request.follows = label(request, "previous_response_id") or label(body, "previous_response_id")
    if body.get("object") == "response":
        thread = request.get("conversation") or body.get("conversation")
        log.request.thread = thread if isinstance(thread, str) else label(fields(thread), "id")
        log.request.response_id, log.session = label(body, "id"), log.session or log.request.thread
        if request.get("store") is not False:
            log.request.items = list(log.items), listed(body.get("output"))


def _cost(record: Record, usage: Any) -> float | None:
    return number(first(record, *_COST_KEYS) or first(fields(usage), *_COST_KEYS))


def system_text(given: Any) -> str | None:
    """A request's own field for the system prompt, which holds text, blocks or messages."""
    if not given:
        return None
    blocks = [fields(item)["content"] if "role" in fields(item) else [item] for item in listed(given)]
    content = [part for block in blocks for part in listed(block)]
    return read_all([{"role": "system", "content": content}])[0].text


def _name(record: Record) -> str | None:
    if "task_id" in record and "trial" in record:
        return f"task{record['task_id']}/trial{record['trial']}"
    return label(record, "custom_id", "id")


def _verdict(record: Record, whole: bool) -> SourceVerdict | None:
    if found := read_verdict(record, whole):
        return found
    found = read_verdict(fields(record.get("reward_info")), whole)  # tau2-bench
    return found and replace(found, made_from=("reward_info",))


def _meta(record: Record, request: Record, under: str | None, response: Any) -> Record:
    used, meta = _placed_and(under), {}
    if request is not record:
        meta = own_fields(request, used | {"input", "prompt", "conversation", "previous_response_id"})
        used = _placed_and(None) | {key for key in REQUEST_KEYS if isinstance(decoded(record.get(key)), dict)}
    if response is record:
        used |= {"choices", "output", "content", "role", "type", "object"}
    elif response is not None:
        used |= {next(key for key in RESPONSE_KEYS if first(record, key) is not None)}
        meta |= {"response_id": found} if (found := label(fields(response), "id")) else {}
    return meta | own_fields(record, used)


@lru_cache
def _placed_and(key: str | None) -> frozenset[str]:
    return frozenset(filter(None, (*_PLACED, key)))


def _provider(request: Record, body: Record, raw: list[Any]) -> str:
    """By the record's shape, since gateways serve any model through either API."""
    if "choices" in body or body.get("object") == "response":
        return "openai"
    if "stop_reason" in body or "system" in request or "anthropic_version" in request:
        return "anthropic"
    for message in raw:
        if type(message) is dict and type(content := message.get("content")) is list:
            for block in map(fields, content):
                if block.get("type") in _ANTHROPIC_BLOCKS or "source" in block:
                    return "anthropic"
    tools = request.get("tools")
    return "anthropic" if tools and "input_schema" in fields(listed(tools)[0]) else "openai"
