"""A log with one message on each line, or in each row."""

from collections.abc import Iterable, Iterator
from functools import partial

from pepe_nb.importers.base import Format, Job, Owner, attempt, owner_of
from pepe_nb.importers.formats.chat import SESSION_KEYS, TIME_KEYS, read_record
from pepe_nb.importers.log import Log, own_fields
from pepe_nb.importers.parts import read_whole
from pepe_nb.importers.responses import is_response
from pepe_nb.traces.message import Message
from pepe_nb.traces.shapes.parts import add_gap, describe
from pepe_nb.traces.shapes.read import read_all, read_message
from pepe_nb.traces.values import Record, fields, first, is_unique_session, label, moment

_OF_THE_MESSAGE = {
    *("role", "type", "from", "message", "content", "parts", "text", "value", "model"),
    *SESSION_KEYS,
    *TIME_KEYS,
}


class Lines(Format):
    names = ("openai", "anthropic")

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._sessions: dict[tuple[str | None, Owner], list[Record]] = {}
        self._owners: dict[str | None, Owner] = {}  # of the latest session of each name

    def recognises(self, record: Record) -> bool:
        if "messages" in record or is_response(record):
            return False
        if read_all([_said(record)]):
            return True
        # Among a session's messages, an item that can't be read is part of its turn.
        return label(record, *SESSION_KEYS) in self._owners and ("role" in record or "type" in record)

    def read(self, record: Record) -> Iterable[Log]:
        session = label(record, *SESSION_KEYS)
        owner = self._owners.get(session, ())
        # The other lines may name no user, or the assistant as one.
        if session and not is_unique_session(session) and (named := owner_of(record)):
            if (session, named) in self._sessions:
                owner = named
            elif _is_prompt(record):
                owner = named
                self._sessions[session, owner] = self._sessions.pop((session, ()), [])
        self._owners[session] = owner
        self._sessions.setdefault((session, owner), []).append(record)
        return ()

    def end_file(self) -> Iterator[Log]:
        sessions, self._sessions, self._owners = self._sessions, {}, {}
        for (session, owner), lines in sessions.items():
            name = " ".join(filter(None, (session, *owner)))
            read = partial(self._log, session, owner)
            yield attempt(read_whole, self.job, name, lines, partial(_follows, session), read)

    def _log(self, session: str | None, owner: Owner, lines: list[Record]) -> Log:
        messages: list[Message] = []
        for position, line in enumerate(lines):
            if not (said := read_all([_said(line)])):
                add_gap(unread := Message("system"), describe(line, "message"))
                said = [unread]
            for message in said:
                message.at = self.job.clock.read(first(line, *TIME_KEYS), self.job.where)
                message.position = position
            messages += said
        opening = lines[0]
        about = {key: opening[key] for key in (*SESSION_KEYS, *TIME_KEYS) if key in opening}
        log = read_record(about | {"messages": list(map(_said, lines))}, self.job.format, messages)
        log.identity, log.has_id, log.owner = session, True, owner
        log.meta = own_fields(opening, _OF_THE_MESSAGE)
        return log


def _is_prompt(record: Record) -> bool:
    message = read_message(_said(record))
    return bool(message and message.starts_turn)


def _follows(session: str | None, before: list[Record], lines: list[Record]) -> bool:
    """A name such as "1" may be another session's, unless these lines take up an unfinished turn."""
    began, ended = (moment(first(one, *TIME_KEYS)) for one in (lines[0], before[-1]))
    if began and ended and began < ended:
        return False
    said, last = read_message(_said(lines[0])), read_message(_said(before[-1]))
    if not (said and last) or is_unique_session(session):
        return is_unique_session(session)
    return bool(said.results and (last.calls or last.results)) or (
        said.role == "assistant" and bool(last.results)
    )


def _said(record: Record) -> Record:
    return fields(record.get("message")) or record
