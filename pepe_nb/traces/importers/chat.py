"""OpenAI and Anthropic chat logs: whole conversations, or one request and its response a record."""

import hashlib
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from pepe_nb.errors import PepeError
from pepe_nb.jsonio import digest
from pepe_nb.traces.importers import values
from pepe_nb.traces.importers.dialects import Message, read_message
from pepe_nb.traces.importers.payloads import read_messages, read_said, read_schemas
from pepe_nb.traces.importers.values import Record, decoded, fields, first, label, total
from pepe_nb.traces.messages import turn_bounds, turn_trace, usage_step
from pepe_nb.traces.trace import Trace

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
# How many later turns an unfinished one waits for, in case a later request continues it.
_WINDOW = 5000


def is_chat(record: Record) -> bool:
    return bool(
        _messages(_request(record))
        or _is_response(_response(record))
        or _is_batch(record)
        or _loose_message(record)
    )


def is_conversation(items: list[Any]) -> bool:
    """Whether a list is one conversation's messages, rather than records."""
    opening = fields(items[0]) if items else {}
    return read_message(opening) is not None and opening.keys().isdisjoint(("stop_reason", *_SESSION_KEYS))


def _loose_message(record: Record) -> Any:
    """The message of a log that has one a line."""
    if "messages" in record:
        return None
    found = fields(record.get("message")) or record
    return found if read_message(found) else None


@dataclass(slots=True)
class _Link:
    """Where an earlier request left its conversation."""

    session: str
    unfinished: str  # the id of its turn if that ended on a tool call, else ""


class ChatReader:
    """Turns chat records into runs, in order. A turn that spans several requests becomes one run."""

    def __init__(self, source: str | None, skip: Callable[[str], None]) -> None:
        self._source, self._skip = source, skip
        self._ready: OrderedDict[str, Trace] = OrderedDict()
        self._unfinished: set[str] = set()
        self._links: dict[tuple[str | None, bytes], _Link] = {}
        self._responses: OrderedDict[str, list[Message]] = OrderedDict()
        self._repeats: Counter[str] = Counter()
        self._loose: dict[str | None, tuple[Record, list[Any]]] = {}
        self._batches: dict[str, list[Record]] = defaultdict(list)

    def add(self, record: Record) -> Iterator[Trace]:
        if _is_batch(record):
            self._batches[str(record["custom_id"])].append(record)
        elif not _is_response(record) and (message := _loose_message(record)):
            about = {key: record[key] for key in (*_SESSION_KEYS, *_TIME_KEYS) if key in record}
            self._loose.setdefault(label(record, *_SESSION_KEYS), (about, []))[1].append(message)
        else:
            self._read(record)
        while self._ready and (len(self._ready) > _WINDOW or next(iter(self._ready)) not in self._unfinished):
            trace_id, trace = self._ready.popitem(last=False)
            self._unfinished.discard(trace_id)
            yield trace

    def end_file(self, where: str) -> Iterator[Trace]:
        for about, messages in self._loose.values():
            self._read_or_skip({**about, "messages": messages}, where)
        yield from self._ready.values()
        # Ids depend on one file alone, so they are the same whether it is read in a folder or by itself.
        for state in (
            self._ready,
            self._unfinished,
            self._links,
            self._responses,
            self._repeats,
            self._loose,
        ):
            state.clear()

    def end(self) -> Iterator[Trace]:
        """Join a batch's requests to its results, which come in separate files."""
        for name, records in self._batches.items():
            results = [record for record in records if "response" in record or "result" in record]
            requests = [record for record in records if record not in results]
            # Batches reuse names such as `request-1`; a result is never given a prompt by guessing.
            request = _request(requests[0]) if len(requests) == len(results) == 1 else {}
            for record in results or requests:
                self._read_or_skip(
                    {**record, "request": request or _request(record)}, f"batch request {name}"
                )
            yield from self.end_file(name)

    def _read_or_skip(self, record: Record, where: str) -> None:
        try:
            self._read(record)
        except (PepeError, *values.MALFORMED) as error:
            self._skip(f"{where}: {error}")

    def _read(self, record: Record) -> None:
        request, response = _request(record), _response(record)
        raw = _messages(request)
        # With the Responses API a request may name the conversation so far instead of repeating it.
        before = self._responses.get(label(request, "previous_response_id") or "", [])
        messages = before + [message for message in map(read_message, raw) if message]
        asked, answer = len(messages), [] if response is None else _answer(response)
        messages += answer
        body = fields(response)
        if body.get("object") == "response" and (response_id := label(body, "id")):
            self._responses[response_id] = messages
            if len(self._responses) > _WINDOW:
                self._responses.popitem(last=False)
        error = (
            values.failure(body) or values.failure(record) or values.failure(fields(record.get("response")))
        )
        verdict = values.low_score(record)
        model = label(body, "model") or label(request, "model")
        session = label(record, *_SESSION_KEYS) or label(fields(request.get("metadata")), *_SESSION_KEYS)
        marks = _marks(messages)
        known: Record = {
            "source": self._source or _provider(request, body, raw),
            "agent": label(record, "agent", "agent_name"),
            "at": values.moment(first(record, *_TIME_KEYS) or first(body, *_TIME_KEYS)),
            "model": model,
            "tool_schemas": read_schemas(request) or read_schemas(body),
        }
        exchange = response is not None
        # A request repeats the conversation so far, which earlier records have already given.
        done = next((n for n in range(asked, 0, -1) if exchange and (session, marks[n]) in self._links), 0)
        link = self._links[session, marks[done]] if done else None
        identity = self._identity(record, raw, messages, model, verdict or error, exchange)
        name = session or (link and link.session) or _name(record)
        trace, bounds = None, turn_bounds(messages)
        for start, end in bounds:
            last = end == len(messages)
            answered = any(message.role == "assistant" for message in messages[start:end])
            if (end <= done and not last) or not (answered or (last and error)):
                continue
            earlier = self._ready.pop(link.unfinished, None) if link and start < done else None
            run_id = self._run_id(identity, marks[end], record)
            name = name or run_id
            failed = verdict or (error if last or not exchange else None)
            trace = turn_trace(messages, start, end, id=run_id, session=name, error=failed, **known)
            if last or len(bounds) == 1:
                _add_usage(trace, body, record, earlier)
            self._ready[run_id] = trace
        if trace is None:
            raise PepeError("the conversation has no answer from the assistant.")
        if answer and name:
            waits = any(not call.hosted for message in answer for call in message.calls)
            self._links[session, marks[-1]] = _Link(name, trace.id if waits else "")
            if waits:
                self._unfinished.add(trace.id)

    def _identity(
        self, record: Record, raw: Any, messages: list[Message], model: Any, failed: Any, exchange: bool
    ) -> str:
        """What tells this record from another with the same messages, and stays as a conversation grows."""
        if exchange:
            about: Any = {key: value for key, value in record.items() if key not in _REQUEST_KEYS}
        elif name := label(record, *_SESSION_KEYS):
            about = [name, record.get("id")]
        elif "id" in record:
            about = [record["id"], first(record, *_TIME_KEYS)]
        else:
            about = {key: value for key, value in record.items() if value is not raw}
        return digest(
            about, model, failed, [message.text for message in messages if message.role == "system"]
        )

    def _run_id(self, identity: str, mark: bytes, record: Record) -> str:
        run_id = hashlib.sha256(identity.encode() + mark).hexdigest()[:16]
        if first(record, "id", *_SESSION_KEYS) is not None:
            return run_id
        self._repeats[run_id] += 1  # with no id, two equal records are two runs
        return run_id if self._repeats[run_id] == 1 else digest(run_id, self._repeats[run_id])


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


def _is_batch(record: Record) -> bool:
    """One half of a batch exchange."""
    halves = ("body" in record or "params" in record) + ("response" in record or "result" in record)
    return "custom_id" in record and halves == 1 and "request" not in record and "messages" not in record


def _answer(response: Any) -> list[Message]:
    if isinstance(response, str):
        return read_said(response, "assistant")
    body = fields(response)
    return read_messages({"choices": body["choices"]} if "choices" in body else response, "assistant")


def _marks(messages: list[Message]) -> list[bytes]:
    """A hash of each prefix of the conversation, blind to how a client spells what it sends back."""
    running = hashlib.sha256()
    marks = [b""]
    for message in messages:
        if message.role != "system":
            calls = [(call.id, call.name, call.args) for call in message.calls]
            said = (message.role, message.text or "", calls, [result.text for result in message.results])
            running.update(ascii(said).encode())
        marks.append(running.digest()[:12])
    return marks


def _name(record: Record) -> str | None:
    if "task_id" in record and "trial" in record:
        return f"task{record['task_id']}/trial{record['trial']}"
    return label(record, "custom_id", "id")


def _add_usage(trace: Trace, body: Record, record: Record, earlier: Trace | None) -> None:
    """Put the record's tokens on its last turn, with what the turn's earlier requests gave."""
    used = values.tokens(body.get("usage") or record.get("usage"))
    if trace.tokens_in is None and used != (None, None):
        trace.tokens_in, trace.tokens_out = used
        trace.steps.append(usage_step(trace.model, used))
    if earlier:
        trace.at, trace.tool_schemas = earlier.at or trace.at, earlier.tool_schemas | trace.tool_schemas
        trace.tokens_in = total([earlier.tokens_in, trace.tokens_in])
        trace.tokens_out = total([earlier.tokens_out, trace.tokens_out])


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
