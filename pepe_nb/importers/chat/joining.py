"""Cutting logs into traces, one for each user turn, however many records or files the turn is spread over."""

import json
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from typing import Any

from pepe_nb.errors import PepeError
from pepe_nb.importers.base import Job, Reader
from pepe_nb.importers.chat.links import Links, Start
from pepe_nb.importers.chat.log import Log, marks_of, trace_id
from pepe_nb.importers.chat.turn import ORPHAN, Turn, contexts_of, prepare
from pepe_nb.importers.ledger import Ledger
from pepe_nb.importers.sessions import Sessions
from pepe_nb.importers.times import Clock
from pepe_nb.jsonio import digest
from pepe_nb.traces.conversation import conversation_id
from pepe_nb.traces.shapes.parts import add_gap
from pepe_nb.traces.trace import Trace
from pepe_nb.traces.turns import answer_calls, reply_of
from pepe_nb.traces.values import MALFORMED, Record

# How many later turns an unfinished one waits for, in case a later request continues it.
_WINDOW = 5000


class LogReader(Reader):
    """A reader whose records are, or add up to, `Log`s."""

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.joiner = job.shared(Joiner)

    def logs(self, record: Record) -> Iterable[Log]:
        raise NotImplementedError

    def read(self, record: Record) -> Iterable[Trace]:
        for log in self.logs(record):
            yield from self.joiner.add(log)

    def add_or_skip(self, make: Any, *given: Any) -> Iterable[Trace]:
        """Read one of several logs, `make(*given)`, so that a bad one doesn't take the others with it."""
        try:
            return self.joiner.add(make(*given))
        except PepeError as error:
            self.job.skip(f"{self.job.where}: {error}")
        except MALFORMED as error:
            self.job.skip(f"{self.job.where}: the record is malformed ({type(error).__name__}: {error}).")
        return ()


class Joiner:
    """Takes logs and gives back traces, in order, as soon as no later record can change them."""

    def __init__(self, job: Job) -> None:
        self._job, self._file = job, 0
        self._ready: OrderedDict[str, Turn] = OrderedDict()
        self._links, self._sessions = job.shared(Links), job.shared(Sessions)
        self._repeats = Ledger()

    @property
    def is_waiting(self) -> bool:
        """Whether it holds traces back, which must come out before any later one."""
        return bool(self._ready)

    def add(self, log: Log) -> list[Trace]:
        if log.time is not None:
            log.at = self._job.shared(Clock).read(log.time)
            log.meta |= {} if log.at else {"timestamp": log.time}
        prepare(log)
        start = self._links.start(log)
        self._pair(start)
        if (turn := self._cut(log, start)) is None:
            unread = [name for message in log.messages for name in message.unread]
            why = f" that could be read: it has a {unread[0]}" if unread else ""
            raise PepeError(f"the conversation has no answer from the assistant{why}.")
        turn.replaces += self._links.read_too_soon(log, start)
        if log.asked is not None or log.session:
            self._links.leave(log, start, turn)
        ready, done = self._ready, []
        while ready and (len(ready) > _WINDOW or not next(iter(ready.values())).waits):
            done.append(self._give(ready.popitem(last=False)[1]))
        return done

    def end(self) -> Iterator[Trace]:
        while self._ready:
            yield self._give(self._ready.popitem(last=False)[1])

    def close(self) -> None:
        self._repeats.close()

    def once(self, key: str) -> str:
        """The id itself, or another for each repeat in the file: with no id, two equal records are two."""
        if self._file != self._job.file:  # so that ids are the same whether or not it is read in a folder
            self._file = self._job.file
            self._repeats.close()
        times = self._repeats.count(key)
        return key if times == 1 else digest(key, times)

    def _give(self, turn: Turn) -> Trace:
        trace = turn.trace()
        if turn.links and (shelf := self._job.shelf):
            shelf.put(turn.id, list(turn.links), json.dumps(turn.links, default=str), [])
        return trace

    def _pair(self, start: Start) -> None:
        orphans = {id(result) for result in answer_calls(start.messages[start.asking :])}
        for message in start.messages[start.known :]:
            for result in message.results if orphans else ():
                if id(result) in orphans and result.kind == "tool":
                    result.kind, message.hides_calls = ORPHAN, True
            if message.calls and message.role != "assistant":
                add_gap(message, f"tool call in a {message.role} message")
            if message.unread:
                self._job.count_unread([message])

    def _cut(self, log: Log, start: Start) -> Turn | None:
        """Queue the turns that the log adds or continues, and return the last."""
        messages, link = start.messages, start.link
        session = log.session or link.session or log.name
        conversation, number, media = link.conversation, link.turn, link.media
        turn, bounds = None, start.bounds()
        contexts, anew = contexts_of(log, bounds), False
        for first, end in bounds:
            anew = anew or (turn is not None and first in contexts and not contexts[first])
            spoke, answered = first, first < start.known
            for index in range(max(first, start.known), end):
                message = messages[index]
                spoke = spoke if message.role == "system" else index + 1
                answered = answered or message.role == "assistant"
                if message.media:
                    media = list(dict.fromkeys([*media, *message.media]))
            error = log.error if log.asked is None or end == len(messages) else None
            if log.errors:
                error = next(filter(None, map(log.errors.get, range(first, end))), error)
            if not (answered or (error and (log.errors or end == len(messages)))):
                self._job.unanswered += 1
                continue
            key = trace_id(log, start.mark(spoke))
            key = key if log.has_id else self.once(key)
            session = session or key
            continues = first < start.known and link.open_id is not None
            if anew:  # every turn before it was taken back
                conversation, number, anew = conversation_id(key), 0, False
            if log.session and not (continues and conversation):
                # A reply that a later line may add to says nothing of which turn this is.
                ended = end < len(messages) or not log.grows
                said = messages[first].text, reply_of(messages[first:end]) if ended else None
                conversation, number = self._sessions.place(log.session, key, said, conversation, number + 1)
            else:
                conversation, number = conversation or conversation_id(key), number + (not continues)
            turn = Turn(log, messages, first, end, key, session, conversation, number, error, media)
            turn.alone, turn.last = len(bounds) == 1, end == len(messages)
            turn.system_prompt, turn.earlier = log.system_prompt or link.system_prompt, contexts.get(first)
            if continues:
                self._take_over(start, turn)
            if log.asked is None and (log.grows or log.has_id):
                turn.replaces += _ids_so_far(log, start, first, spoke, key)
            elif start.local is not None and start.local != start.mark(start.known):
                turn.replaces.append(trace_id(log, marks_of(log.messages, start.local)[-1]))
            if log.replaces:
                later = range(len(messages) - end, len(messages) - first)
                turn.replaces += filter(None, map(log.replaces.get, later))
            self._ready[key] = turn
        return turn

    def _take_over(self, start: Start, turn: Turn) -> None:
        """Let a turn take the place of what its earlier requests gave."""
        open_id = start.link.open_id or ""
        if earlier := self._ready.pop(open_id, None):
            turn.replaces, turn.links = earlier.replaces, earlier.links
            turn.log.tool_schemas = earlier.log.tool_schemas | turn.log.tool_schemas
        else:
            turn.links = dict(start.shelved or {})
        turn.at = start.link.at
        if open_id != turn.id:
            turn.replaces.append(open_id)


def _ids_so_far(log: Log, start: Start, first: int, end: int, key: str) -> list[str]:
    """The ids that the turn had if its log was imported before it ended."""
    ids = [trace_id(log, start.mark(length)) for length in range(max(first + 2, start.known), end)]
    return [earlier for earlier in ids if earlier != key]
