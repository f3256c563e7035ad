"""From what the formats read to traces: it alone gives ids, joins sessions and drops repeats.

A turn's id is the source's own where that looks random, and otherwise a hash of what was logged. Nothing that
a format has worked out goes into it, so a better reader gives the same ids.
"""

from collections import OrderedDict, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from hashlib import blake2b
from typing import Any

from pepe_nb.importers.base import Job, Owner, Turn
from pepe_nb.importers.diskdict import DiskDict
from pepe_nb.importers.log import Log, LogTurn, Request, cut, prepare
from pepe_nb.importers.requests import NO_LINK, Link, Requests
from pepe_nb.importers.spans.collect import Collector, SpanTurn
from pepe_nb.importers.spans.span import Span
from pepe_nb.jsonio import digest, sorted_json
from pepe_nb.text import clean
from pepe_nb.traces.conversation import conversation_id
from pepe_nb.traces.prices import add_estimate
from pepe_nb.traces.trace import Trace
from pepe_nb.traces.values import is_unique, is_unique_session, moment

_WINDOW = 5000  # how many later turns an unfinished one waits for, in case a later record continues it
_NO_SESSION = {"null", "None", "undefined"}  # what programs write where they have none


@dataclass(slots=True)
class _Session:
    """How far a session has got.

    Attributes:
        key: What it is known by; None if it is only one log's turns.
        local: Its name, such as "1", means something only in its file.
        identity: That of its latest log, whose last turn has the id `last`.
    """

    key: Any = None
    local: bool = False
    conversation: str | None = None
    number: int = 0
    identity: bytes = b""
    last: str = ""


class Merger:
    """Gives back traces in order, as soon as no later record can change them."""

    def __init__(self, job: Job, agent: str | None) -> None:
        self._job, self._agent = job, agent
        self._requests, self._spans = Requests(job), Collector(job)
        # Each turn's place and size by its id, and under other keys the sessions and the places taken.
        self._known = DiskDict()
        self._queue: OrderedDict[str, tuple[Trace, bool]] = OrderedDict()  # with whether it waits
        self._ready: list[Trace] = []  # those that have nothing to wait behind

    def add(self, found: Log | Turn | Span) -> None:
        if isinstance(found, Log):
            self._add_log(found)
        elif isinstance(found, Span):
            self._spans.add(found)
        else:
            self._add_turn(found)

    def ready(self) -> list[Trace]:
        queue, ready, self._ready = self._queue, self._ready, []
        while queue and (len(queue) > _WINDOW or not next(iter(queue.values()))[1]):
            ready.append(queue.popitem(last=False)[1][0])
        return ready

    def end(self) -> Iterator[list[Trace]]:
        """What waited for the last file."""
        yield [*self._ready, *(trace for trace, _ in self._queue.values())]
        self._ready.clear()
        self._queue.clear()
        turns = self._spans.turns()
        places = self._span_places(turns)
        for run in self._spans.read(turns):
            traces = (trace for read in run for trace in self._span_traces(*read, places))
            yield [self._finished(trace) for trace in traces if self._is_new(trace)]

    def close(self) -> None:
        for held in (self._known, self._requests, self._spans):
            held.close()

    def _add_turn(self, turn: Turn) -> None:
        trace = turn.trace
        if turn.logged is None:  # Pepe's, which the store puts with those that it has of the same session
            self._spans.prefer(trace)
        else:
            own = turn.own_id or ""
            # Rows that share an id are told apart by what they hold.
            is_own = is_unique(own) and self._counted(own) == own
            trace.id = own if is_own else self._counted(_hash(sorted_json((own, turn.logged))))
        if trace.turn is None and (turn.logged is not None or self._job.store is None):
            session = self._session(trace.session, turn.owner, trace.conversation)
            self._place(trace, session)
            self._save(session)
        trace.conversation = trace.conversation or (None if trace.session else conversation_id(trace.id))
        self._enqueue(trace)

    def _add_log(self, log: Log) -> None:
        store, request = self._job.store, log.request
        if log.kept and store:  # even lines that hold no turn yet
            store.keep(digest(log.kept[0]), [log.kept[0]], log.kept[1])
        prepare(log, self._job)
        session = self._session(log.session, log.owner)
        identity = sorted_json(log.identity)
        marks = _marks(identity, log.items)
        if session.last and identity != session.identity and not (request or log.grows):
            # A session may be saved whole after each turn, under a new id each time.
            again = _marks(session.identity, log.items)
            if session.last in again[:-1]:
                identity, marks = session.identity, again
        link = self._requests.follow(log, request, marks[-1]) if request else NO_LINK
        if not (turns := cut(log, self._job)):
            return
        name = log.session or link.session or log.name
        for turn, (key, *earlier) in zip(turns, _keys(log, turns, marks), strict=True):
            trace = turn.trace
            trace.id, trace.replaces = key if log.has_id else self._counted(key), tuple(earlier)
            trace.session = name = clean(name or trace.id)
            if request:
                self._add_requests_turn(log, request, marks[-1], link, turn, session)
                continue
            if turn.anew:
                session.conversation, session.number = conversation_id(trace.id), 0
            is_last = turn is turns[-1]
            self._place(trace, session, growing=log.grows and is_last)
            waits = is_last and bool(log.session) and not log.grows and _awaits_results(trace)
            self._enqueue(trace, waits=waits, offer=log.grows)
        session.identity, session.last = identity, key
        self._save(session)
        if log.kept and store:
            store.keep(digest(log.kept[0]), [log.kept[0], *(turn.trace.id for turn in turns)], log.kept[1])

    def _add_requests_turn(
        self, log: Log, request: Request, name: str, link: Link, turn: LogTurn, session: _Session
    ) -> None:
        """A turn has the id of the first of its requests that was read."""
        trace, is_last = turn.trace, turn.end == len(log.messages)
        continues = link.open_id is not None and turn.start < request.known
        begun = link if continues else self._requests.came_late(log, request, name, turn)
        if begun and begun.open_id:
            trace.id, trace.replaces = begun.open_id, (trace.id,)
            trace.session, trace.conversation, trace.turn = begun.session, begun.conversation, begun.turn
            trace.at = (continues and moment(link.at)) or trace.at
        else:
            session.conversation = link.conversation or session.conversation
            session.number = max(session.number, link.turn)
            self._place(trace, session)
            self._requests.note_history(log, request, turn)
        # A request that failed may be tried again.
        waits = is_last and (_awaits_results(trace) or (continues and bool(trace.error)))
        self._enqueue(trace, waits=waits, offer=begun is not None)
        if is_last:
            self._requests.leave(log, request, name, link, turn)

    def _counted(self, key: str) -> str:
        """The id itself, or another for each repeat in the file: with no id, two equal records are two."""
        times = (self._known.get((self._job.file, key)) or 0) + 1
        self._known.put((self._job.file, key), times)
        return key if times == 1 else digest(key, times)

    def _session(self, name: str | None, owner: Owner, conversation: str | None = None) -> _Session:
        if conversation:
            key: Any = ("conversation", conversation)
        elif name is None or name in _NO_SESSION:
            return _Session()
        else:
            key = _session_key(name, owner, self._job.file)
        if saved := self._known.get(key):
            return _Session(key, *saved)
        local = key[0] == "local"
        return _Session(key, local, conversation or (None if local else conversation_id(name)))

    def _save(self, session: _Session) -> None:
        if session.key:
            saved = session.local, session.conversation, session.number, session.identity, session.last
            self._known.put(session.key, saved)

    def _place(self, trace: Trace, session: _Session, *, growing: bool = False) -> None:
        """Make a turn the session's next, unless it has a place there already."""
        before = self._known.get(trace.id)
        if before is None and session.number:
            before = next(filter(None, map(self._known.get, trace.replaces)), None)
        # A fork's copy of a turn is numbered in the fork, and has another conversation than its original.
        if before and (session.local or session.conversation in (None, before[0])):
            conversation, number = before[:2]
        else:
            conversation, number = session.conversation or conversation_id(trace.id), session.number + 1
            # Two sessions called "1" that open alike share those turns, and the later goes on by itself.
            if session.local and number > 1 and (other := self._other_turn(conversation, number, trace)):
                mine = hash(trace.prompt or ""), hash("" if growing else trace.reply or "")
                if any(one and two and one != two for one, two in zip(mine, other, strict=True)):
                    conversation = conversation_id(trace.id)
        trace.conversation, trace.turn = conversation, number
        session.conversation, session.number = conversation, max(session.number, number)

    def _other_turn(self, conversation: str, number: int, trace: Trace) -> tuple[int, int] | None:
        """The hashes of the prompt and the reply of another turn that has this place. Else this takes it."""
        key, store = ("place", conversation, number), self._job.store
        if (found := self._known.get(key)) is None:
            holder = (store and store.turn(conversation, number)) or trace
            self._known.put(key, found := (holder.id, hash(holder.prompt or ""), hash(holder.reply or "")))
        return None if found[0] in (trace.id, *trace.replaces) else (found[1], found[2])

    def _enqueue(self, trace: Trace, *, waits: bool = False, offer: bool = False) -> None:
        is_new = self._is_new(self._finished(trace))
        for key in (trace.id, *trace.replaces) if self._queue else ():
            if key in self._queue and (is_new or key != trace.id):
                half = self._queue.pop(key)[0]
                trace.replaces = tuple(dict.fromkeys((*half.replaces, *trace.replaces)))
                trace.tool_schemas = half.tool_schemas | trace.tool_schemas
        if is_new and (waits or self._queue):
            self._queue[trace.id] = trace, waits
        elif is_new:
            self._ready.append(trace)
        elif offer and self._job.store:
            self._job.store.offer(trace)

    def _finished(self, trace: Trace) -> Trace:
        trace.agent = self._agent or trace.agent
        if trace.tokens_in is not None:
            add_estimate(trace)
        return trace

    def _is_new(self, trace: Trace) -> bool:
        """Whether the import has yet to see this turn, or has seen less of it."""
        before = self._known.get(trace.id)
        size = 2 * len(trace.steps) + bool(trace.error)
        if before and (before[2] >= size or before[3]):
            return False
        self._known.put(trace.id, (trace.conversation, trace.turn, size, trace.reply is not None))
        return True

    def _span_places(self, turns: list[SpanTurn]) -> dict[SpanTurn, tuple[str, int]]:
        """The conversation and number of each turn that has a session. Exports list them in any order."""
        sessions: dict[Any, list[SpanTurn]] = defaultdict(list)
        for turn in sorted(turns, key=_by_time):
            if turn.session and turn.session not in _NO_SESSION:
                sessions[_session_key(turn.session, turn.owner, turn.file)].append(turn)
        conversations: dict[str, list[SpanTurn]] = defaultdict(list)
        for key, members in sessions.items():
            conversation = self._opened_by(members) if key[0] == "local" else conversation_id(key[1])
            conversations[conversation] += members
        return {
            turn: (conversation, number)
            for conversation, members in conversations.items()
            for number, turn in enumerate(sorted(members, key=_by_time), 1)
        }

    def _opened_by(self, turns: list[SpanTurn]) -> str:
        """A session called "1" is known by its first exchange, which later turns have in their context."""
        for turn in turns:
            if trace := self._spans.peek(turn):
                break
        else:
            return conversation_id(turns[0].session)
        said = [message for message in (*trace.earlier, *trace.messages()) if message.text]
        asked = next((index for index, message in enumerate(said) if message.role == "user"), 0)
        opening = [message.text for message in said[asked : asked + 2]]
        conversation = conversation_id(turn.session, *filter(None, turn.owner), *opening)
        trace.id, *others = self._span_keys(turn)
        trace.replaces = tuple(others)
        other = None if trace.earlier else self._other_turn(conversation, 1, trace)
        opened_alike = other == (hash(trace.prompt or ""), hash(trace.reply or ""))
        return conversation_id(trace.id) if opened_alike else conversation

    def _span_keys(self, turn: SpanTurn) -> Sequence[str]:
        """Its id, and those that its parts had."""
        return _marks(b"spans", turn.logged)[::-1] if turn.logged else turn.names

    def _span_traces(
        self,
        turn: SpanTurn,
        traces: list[Trace],
        spans: list[list[Span]],
        places: dict[SpanTurn, tuple[str, int]],
    ) -> list[Trace]:
        if original := self._spans.original(turn):
            return [original]
        key, *others = self._span_keys(turn)
        for position, trace in enumerate(traces):
            trace.id = digest(key, position) if position else key
            trace.replaces = () if position else tuple(others)
            if trace.conversation is None:
                trace.conversation, first = places.get(turn) or (conversation_id(key), 1)
                trace.turn = first + position
            elif self._job.store is None:  # Pepe's export, which the store would number
                self._place(trace, session := self._session(None, (), trace.conversation))
                self._save(session)
        self._spans.keep(turn, spans, [trace.id for trace in traces])
        return traces


def _hash(data: bytes) -> str:
    return blake2b(data, digest_size=8).hexdigest()


def _marks(identity: bytes, items: Sequence[Any]) -> list[str]:
    """A hash of each start of a log, from its first item to all of them."""
    state, marks = blake2b(identity, digest_size=8), []
    for item in items or [None]:
        state.update(sorted_json(item))
        marks.append(state.hexdigest())
    return marks


def _keys(log: Log, turns: list[LogTurn], marks: list[str]) -> list[list[str]]:
    """Each turn's id, and then the ids that it had if the log was imported when it held only a part of it."""
    messages, keys, done = log.messages, [], 0
    apart: dict[int, str] = {}
    if log.apart:
        apart = dict(enumerate(_marks(sorted_json(log.identity), log.items[log.apart]), log.apart.start))
    for _, start, end, _ in turns:
        first = messages[start].position if messages else 0
        last = whole = messages[end].position if end < len(messages) else len(marks)
        while end > start and messages[end - 1].role == "system":  # it may yet be followed by more of these
            last, end = messages[end - 1].position or last, end - 1
        done = last = max(last, done + 1, 0 if log.request else first + 1)
        while len(marks) < last:  # a response holds several turns
            marks.append(_hash(marks[-1].encode()))
        found = [marks[last - 1]]
        if log.has_id and not log.request:
            found += marks[first + 1 : last - 1]
        # What follows its last words may yet prove to begin the next turn, as a slash command does.
        if log.ids and (own := [_hash(key.encode(errors="replace")) for key in log.ids[first:last] if key]):
            found = own
        if apart:
            found += filter(None, map(apart.get, range(first, whole)))
        keys.append(found)
    return keys


def _session_key(name: str, owner: Owner, file: int) -> tuple[Any, ...]:
    """A name that looks random is one session anywhere. Any other holds for its file and owner."""
    return ("unique", name) if is_unique_session(name) else ("local", name, file, owner if any(owner) else ())


def _awaits_results(trace: Trace) -> bool:
    return trace.reply is None and any(call.status == "unanswered" for call in trace.calls)


def _by_time(turn: SpanTurn) -> tuple[int, int]:
    return turn.start, turn.file
