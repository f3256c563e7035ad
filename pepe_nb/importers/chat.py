"""Chat logs as runs, one for each user turn, however many records the turn is spread over."""

import hashlib
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from pepe_nb.errors import PepeError
from pepe_nb.importers.chat_record import (
    ChatRecord,
    is_batch,
    join_batch,
    loose_context,
    loose_message,
    read_record,
)
from pepe_nb.jsonio import digest
from pepe_nb.traces.message import Message
from pepe_nb.traces.trace import Trace
from pepe_nb.traces.turns import turn_bounds, turn_trace, usage_step
from pepe_nb.traces.values import MALFORMED, Record, total

# How many later turns an unfinished one waits for, in case a later request continues it.
_WINDOW = 5000


class _Link(NamedTuple):
    """Where an earlier request left its conversation."""

    length: int = 0  # in messages
    session: str | None = None
    unfinished: str = ""  # the id of its turn, if that ended on a tool call


class ChatReader:
    """Takes records and gives back runs, in order, as soon as no later record can change them."""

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
        if is_batch(record):
            self._batches[str(record["custom_id"])].append(record)
        elif message := loose_message(record):
            session, about = loose_context(record)
            self._loose.setdefault(session, (about, []))[1].append(message)
        else:
            self._read(read_record(record))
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
            for record in join_batch(records):
                self._read_or_skip(record, f"batch request {name}")
            yield from self.end_file(name)

    def _read_or_skip(self, record: Record, where: str) -> None:
        try:
            self._read(read_record(record))
        except (PepeError, *MALFORMED) as error:
            self._skip(f"{where}: {error}")

    def _read(self, log: ChatRecord) -> None:
        messages = self._whole_conversation(log)
        marks = _marks(messages)
        link = self._link(log, marks)
        session = log.session or link.session or log.name
        trace, bounds = None, turn_bounds(messages)
        for start, end in bounds:
            last = end == len(messages)
            answered = any(message.role == "assistant" for message in messages[start:end])
            if end <= link.length or not (answered or (last and log.error)):
                continue
            run_id = self._run_id(log, marks[end])
            session = session or run_id
            trace = self._turn(log, messages, start, end, id=run_id, session=session)
            if trace.tokens_in is None and any(log.tokens) and (last if log.exchange else len(bounds) == 1):
                trace.tokens_in, trace.tokens_out = log.tokens
                trace.steps.append(usage_step(log.model, log.tokens))
            if start < link.length and (earlier := self._ready.pop(link.unfinished, None)):
                self._unfinished.discard(earlier.id)
                _continue(earlier, trace)
            self._ready[run_id] = trace
        if trace is None:
            raise PepeError("the conversation has no answer from the assistant.")
        if log.exchange and messages and messages[-1].role == "assistant":
            waits = trace.reply is None and bool(trace.tools)
            self._links[log.session, marks[-1]] = _Link(len(messages), session, trace.id if waits else "")
            if waits:
                self._unfinished.add(trace.id)

    def _whole_conversation(self, log: ChatRecord) -> list[Message]:
        """With the Responses API a request may name the conversation so far instead of repeating it."""
        messages = self._responses.get(log.follows or "", []) + log.messages
        if log.response_id:
            self._responses[log.response_id] = messages
            if len(self._responses) > _WINDOW:
                self._responses.popitem(last=False)
        return messages

    def _link(self, log: ChatRecord, marks: list[bytes]) -> _Link:
        """The longest start of this request that earlier records have already given."""
        for length in range(len(marks) - 2, 0, -1) if log.exchange else ():
            if marks[length] != marks[-1] and (link := self._links.get((log.session, marks[length]))):
                return link._replace(length=length)
        return _Link()

    def _turn(self, log: ChatRecord, messages: list[Message], start: int, end: int, **known: Any) -> Trace:
        # A request's error is its last turn's alone; a conversation's, or a verdict, covers every turn.
        error = log.verdict or (None if log.exchange and end < len(messages) else log.error)
        known |= {
            "source": self._source or log.provider,
            "agent": log.agent,
            "at": log.at,
            "model": log.model,
        }
        return turn_trace(messages, start, end, error=error, tool_schemas=log.tool_schemas, **known)

    def _run_id(self, log: ChatRecord, mark: bytes) -> str:
        run_id = hashlib.sha256(log.identity.encode() + mark).hexdigest()[:16]
        if log.has_id:
            return run_id
        self._repeats[run_id] += 1  # with no id, two equal records are two runs
        return run_id if self._repeats[run_id] == 1 else digest(run_id, self._repeats[run_id])


def _marks(messages: list[Message]) -> list[bytes]:
    """A hash of each prefix of the conversation, blind to how a client spells what it sends back."""
    marks = [b""]
    for message in messages:
        if message.role == "system":
            marks.append(marks[-1])
            continue
        said = [marks[-1].hex(), message.role, message.text or ""]
        for call in message.calls:
            args = sorted(call.args.items()) if isinstance(call.args, dict) else call.args
            said.append(repr((call.id, call.name, args)))
        for result in message.results:
            said.append(result.text or "")
        marks.append(hashlib.sha256("\0".join(said).encode(errors="surrogatepass")).digest()[:12])
    return marks


def _continue(earlier: Trace, trace: Trace) -> None:
    """Give a turn what its earlier requests recorded."""
    trace.at, trace.tool_schemas = earlier.at or trace.at, earlier.tool_schemas | trace.tool_schemas
    trace.tokens_in = total([earlier.tokens_in, trace.tokens_in])
    trace.tokens_out = total([earlier.tokens_out, trace.tokens_out])
