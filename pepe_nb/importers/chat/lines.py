"""A log with one message on each line, or in each row."""

from collections.abc import Iterable, Iterator
from functools import partial

from pepe_nb.importers.base import Job
from pepe_nb.importers.chat.joining import LogReader
from pepe_nb.importers.chat.log import Log, own_fields
from pepe_nb.importers.chat.parts import Parts
from pepe_nb.importers.chat.records import SESSION_KEYS, TIME_KEYS, read_record
from pepe_nb.importers.chat.responses import is_response
from pepe_nb.importers.times import Clock
from pepe_nb.traces.message import Message
from pepe_nb.traces.shapes.parts import add_gap, describe
from pepe_nb.traces.shapes.read import read_message
from pepe_nb.traces.trace import Trace
from pepe_nb.traces.values import Record, fields, first, is_unique, label, moment

_OF_THE_MESSAGE = {
    *("role", "type", "from", "message", "content", "parts", "text", "value", "model"),
    *SESSION_KEYS,
    *TIME_KEYS,
}


class Lines(LogReader):
    formats = ("openai", "anthropic")

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._sessions: dict[str | None, list[Record]] = {}

    def recognises(self, record: Record) -> bool:
        if "messages" in record or is_response(record):
            return False
        if read_message(_said(record)):
            return True
        # Among a session's messages, an item that can't be read is part of its turn.
        return label(record, *SESSION_KEYS) in self._sessions and ("role" in record or "type" in record)

    def read(self, record: Record) -> Iterable[Trace]:
        self._sessions.setdefault(label(record, *SESSION_KEYS), []).append(record)
        return ()

    def end_file(self) -> Iterator[Trace]:
        sessions, self._sessions = self._sessions, {}
        for session, lines in sessions.items():
            self.job.where = str(self.job.path or "the table")
            yield from self.add_or_skip(self._log, session, lines)

    def _log(self, session: str | None, lines: list[Record]) -> Log:
        whole = self.job.shared(Parts).whole(session or "", lines, partial(_follows, session))
        log = self._read(whole.lines)
        log.replaces = whole.replaces(log, self._read)
        return log

    def _read(self, lines: list[Record]) -> Log:
        opening, raw = lines[0], [_said(line) for line in lines]
        messages: list[Message] = []
        for line in lines:
            if message := read_message(_said(line)):
                message.at = self.job.shared(Clock).read(first(line, *TIME_KEYS))
                messages.append(message)
            else:
                messages.append(Message("system", id_text=False))
                add_gap(messages[-1], describe(line, "message"))
        about = {key: opening[key] for key in (*SESSION_KEYS, *TIME_KEYS) if key in opening}
        log = read_record(about | {"messages": raw}, self.job.format, messages)
        log.grows, log.meta = True, own_fields(opening, _OF_THE_MESSAGE)
        return log


def _follows(session: str | None, before: list[Record], lines: list[Record]) -> bool:
    """A name such as "1" may be another session's, unless these lines take up an unfinished turn."""
    began, ended = (moment(first(one, *TIME_KEYS)) for one in (lines[0], before[-1]))
    if began and ended and began < ended:
        return False
    said, last = read_message(_said(lines[0])), read_message(_said(before[-1]))
    if not (said and last) or is_unique(session or ""):
        return is_unique(session or "")
    return bool(said.results and (last.calls or last.results)) or (
        said.role == "assistant" and bool(last.results)
    )


def _said(record: Record) -> Record:
    return fields(record.get("message")) or record
