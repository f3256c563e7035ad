"""What a format's reader is, and what all the readers of one import share."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from datetime import datetime
from pathlib import Path
from typing import Any, ClassVar, Protocol, TypeVar

from pepe_nb.text import clean, hide, known_secrets
from pepe_nb.traces.message import Message
from pepe_nb.traces.trace import Trace
from pepe_nb.traces.values import Record

Shared = TypeVar("Shared")

_MOST_NAMES = 1000  # kinds of unread part that are counted apart


class Shelf(Protocol):
    """Notes that the store keeps beside a trace, so that a later import can continue it."""

    def find(self, keys: list[str]) -> dict[str, str]:
        """The notes that were put with any of these keys, by trace id."""

    def without_notes(self, times: list[datetime], unless: str) -> list[Trace]:
        """The stored traces of these times that have no notes; none if a trace has the id `unless`."""

    def turn(self, trace_id: str, conversation: str, number: int) -> Trace | None:
        """The stored trace with this id, or else the one in this place."""

    def put(self, trace_id: str, keys: list[str], text: str, replaces: list[str]) -> None:
        """Call it just before giving out the trace. `replaces` are the ids of what is now part of it."""


class Job:
    """One import: its options, where it has got to, and an account of what it could not use.

    Attributes:
        path: The file being read; None for a DataFrame.
        file: That file's number, from 1.
        where: The place of the record being read.
        unread: How often each kind of message, part or item was not understood.
        skips: How many records, spans and files were passed over.
        unanswered: How many of the users' messages got no answer, and so are no trace.
    """

    def __init__(
        self,
        format: str | None = None,
        columns: Mapping[str, str] | None = None,
        dayfirst: bool | None = None,
    ) -> None:
        self.format, self.columns, self.dayfirst = format, dict(columns or {}), dayfirst
        self.shelf: Shelf | None = None
        self.path: Path | None = None
        self.file = self.unanswered = 0
        self.where = ""
        self.unread: Counter[str] = Counter()
        self.skips: Counter[str] = Counter()
        self.first_reason: str | None = None
        self.notes: dict[str, None] = {}
        self.closing = ExitStack()
        self._shared: dict[Any, Any] = {}

    def skip(self, reason: str, noun: str = "record") -> None:
        self.skips[noun] += 1
        self.first_reason = self.first_reason or hide(clean(reason), known_secrets())

    def note(self, sentence: str) -> None:
        """Add a sentence to the import's warning, once."""
        self.notes[clean(sentence)] = None

    def count_unread(self, messages: Iterable[Message]) -> None:
        for message in messages:
            for name in message.unread:
                self.unread[name if name in self.unread or len(self.unread) < _MOST_NAMES else "other"] += 1

    def shared(self, factory: Callable[["Job"], Shared]) -> Shared:
        """What `factory` makes, once for the import. If it has `close`, that is called at the end."""
        if factory not in self._shared:
            made = self._shared[factory] = factory(self)
            if close := getattr(made, "close", None):
                self.closing.callback(close)
        found: Shared = self._shared[factory]
        return found


class Reader:
    """Recognises one format's records and reads them. Each import makes its own."""

    formats: ClassVar[tuple[str, ...]] = ()  # what `format=` may call it

    def __init__(self, job: Job) -> None:
        self.job = job

    def recognises(self, record: Record) -> bool:
        raise NotImplementedError

    def read(self, record: Record) -> Iterable[Trace]:
        """The traces that are ready. A `PepeError` skips the record, with that reason."""
        raise NotImplementedError

    def miss(self) -> None:
        """A line of the file was not JSON. In a session that is written a line at a time, it leaves a gap."""

    def end_file(self) -> Iterable[Trace]:
        return ()

    def end(self) -> Iterable[Trace]:
        """Whatever waited for the last file."""
        return ()
