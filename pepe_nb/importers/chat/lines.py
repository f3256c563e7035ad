"""A log with one message on each line, or in each row."""

from collections.abc import Iterable, Iterator

from pepe_nb.importers.base import Job
from pepe_nb.importers.chat.joining import LogReader
from pepe_nb.importers.chat.log import Log, own_fields
from pepe_nb.importers.chat.records import SESSION_KEYS, TIME_KEYS, read_record
from pepe_nb.importers.chat.responses import is_response
from pepe_nb.traces.message import Message
from pepe_nb.traces.shapes.parts import add_gap, describe
from pepe_nb.traces.shapes.read import read_message
from pepe_nb.traces.trace import Trace
from pepe_nb.traces.values import Record, fields, first, label, moment

_OF_THE_MESSAGE = {
    *("role", "type", "from", "message", "content", "parts", "text", "value", "model"),
    *SESSION_KEYS,
    *TIME_KEYS,
}


class Lines(LogReader):
    formats = ("openai", "anthropic")

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._sessions: dict[str | None, tuple[Record, list[Record], list[Message]]] = {}

    def recognises(self, record: Record) -> bool:
        if "messages" in record or is_response(record):
            return False
        if read_message(_said(record)):
            return True
        # Among a session's messages, an item that can't be read is part of its turn.
        return label(record, *SESSION_KEYS) in self._sessions and ("role" in record or "type" in record)

    def read(self, record: Record) -> Iterable[Trace]:
        _, raw, messages = self._sessions.setdefault(label(record, *SESSION_KEYS), (record, [], []))
        if message := read_message(_said(record)):
            message.at = moment(first(record, *TIME_KEYS))
            raw.append(_said(record))
            messages.append(message)
        else:
            add_gap(messages[-1], describe(record, "message"))
        return ()

    def end_file(self) -> Iterator[Trace]:
        self.job.where = str(self.job.path or "the table")
        sessions, self._sessions = self._sessions, {}
        for session in sessions.values():
            yield from self.add_or_skip(self._log, *session)

    def _log(self, opening: Record, raw: list[Record], messages: list[Message]) -> Log:
        about = {key: opening[key] for key in (*SESSION_KEYS, *TIME_KEYS) if key in opening}
        log = read_record(about | {"messages": raw}, self.job.format, messages)
        log.grows, log.meta = True, own_fields(opening, _OF_THE_MESSAGE)
        return log


def _said(record: Record) -> Record:
    return fields(record.get("message")) or record
