"""What a format is, and what all the formats of one import share."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Protocol, TypeVar

from pepe_nb.errors import PepeError
from pepe_nb.importers.diskdict import DiskDict
from pepe_nb.notes import Note
from pepe_nb.tables.clock import Clock
from pepe_nb.text import clean, hide
from pepe_nb.traces.trace import Trace
from pepe_nb.traces.values import MALFORMED, Record, label

T = TypeVar("T")
Owner = tuple[str | None, ...]  # the user and the service that a session belongs to

_USER = ("user_id", "userId", "user", "customer_id", "customerId", "username", "user_email", "email")
_SERVICE = ("service", "service_name", "app_name", "appName", "app", "tenant_id", "tenantId")
_OWNER_KEYS = {*_USER, *_SERVICE}
_MOST_NAMES = 1000  # kinds of unread part that are counted apart
_RUN_ITEMS, _RUN_BYTES = 64, 100_000


class Store(Protocol):
    """What an import asks of the store, so that it can continue earlier ones."""

    has_parts: bool  # whether `find` can find anything

    def find(self, keys: list[str]) -> dict[str, str]:
        """The parts of logs that were kept under any of these keys, by name."""

    def keep(self, name: str, keys: list[str], text: str) -> None:
        """Keep a part of a log. Its name or its keys must include the id of each trace that it holds."""

    def turn(self, conversation: str, number: int) -> Trace | None:
        """The stored turn in this place."""

    def offer(self, trace: Trace) -> None:
        """Take another copy of a trace that this import has given, in case it is the better one."""


class Job:
    """One import: its options, where it has got to, and an account of what it could not use.

    Attributes:
        store: None if the traces are only read.
        path: The file being read; None for a DataFrame.
        file: That file's number, from 1.
        where: The place of the record being read.
        clock: Reads that file's times.
        unread: How often each kind of message, part or item was not understood.
        skips: How many records, spans and files were passed over.
        unanswered: How many of the users' messages got no answer, and so are no trace.
        lines: The sessions that are written a line at a time, in case another file has more of them.
    """

    def __init__(
        self,
        format: str | None = None,
        columns: Mapping[str, str] | None = None,
        dayfirst: bool | None = None,
    ) -> None:
        self.format, self.columns, self._dayfirst = format, dict(columns or {}), dayfirst
        self.store: Store | None = None
        self.path: Path | None = None
        self.file = self.unanswered = 0
        self.where, self.in_folder = "", False
        self.clock = Clock(dayfirst)
        self.unread: Counter[str] = Counter()
        self.skips: Counter[str] = Counter()
        self.first_reason: str | None = None
        self.notes: dict[Note, None] = {}
        self.lines = DiskDict(20)

    def begin_file(self, path: Path | None) -> None:
        self.path, self.file, self.clock = path, self.file + 1, Clock(self._dayfirst)

    def skip(self, reason: str, noun: str = "record") -> None:
        self.skips[noun] += 1
        self.first_reason = self.first_reason or hide(clean(reason))

    def note(self, note: Note) -> None:
        self.notes[note] = None

    def count_unread(self, names: Iterable[str]) -> None:
        for name in names:
            self.unread[name if name in self.unread or len(self.unread) < _MOST_NAMES else "other"] += 1


@dataclass(slots=True)
class Turn:
    """A turn that a record holds by itself.

    Attributes:
        own_id: The source's id for it.
        logged: What tells it from other turns, as logged. None if the trace has its id already.
    """

    trace: Trace
    own_id: str | None = None
    logged: Any = None
    owner: Owner = ()


class Format:
    """Recognises one format's records and reads them. Each import makes its own.

    What it reads is a `Turn`, a `Log` of turns or a `Span`, and none has an id of ours yet. A `PepeError` in
    place of one skips only that.
    """

    names: ClassVar[tuple[str, ...]] = ()  # what `format=` may call it

    def __init__(self, job: Job) -> None:
        self.job = job

    def recognises(self, record: Record) -> bool:
        raise NotImplementedError

    def read(self, record: Record) -> Iterable[Any]:
        """What is ready. Raising a `PepeError` skips the record, with that reason."""
        raise NotImplementedError

    def read_if_fits(self, record: Record) -> Iterable[Any] | None:
        """Read a record with the keys of one that it has read. None has every format asked about it."""
        return self.read(record) if self.recognises(record) else None

    def miss(self) -> None:
        """A line of the file was not JSON. In a session that is written a line at a time, it leaves a gap."""

    def end_file(self) -> Iterable[Any]:
        return ()

    def end(self) -> Iterable[Any]:
        """Whatever waited for the last file."""
        return ()


def in_runs(items: Iterable[T], size: Callable[[T], int]) -> Iterator[list[T]]:
    """The items in short runs. Taking a run through each stage in turn is a quarter quicker than taking each
    item through them all, since one stage's code stays in the processor's cache.

    Args:
        size: About how many bytes an item was logged in. A large one is a run by itself, to spare memory.
    """
    run: list[T] = []
    held = 0
    try:
        for item in items:
            run.append(item)
            held += size(item)
            if held >= _RUN_BYTES or len(run) >= _RUN_ITEMS:
                yield run
                run, held = [], 0
    except PepeError:
        yield run  # what came before the damage
        raise
    yield run


def attempt(read: Callable[..., Any], *given: Any) -> Any:
    """What `read` gives, or its error, so that one bad log doesn't take a record's others with it."""
    try:
        return read(*given)
    except PepeError as error:
        return error
    except MALFORMED as error:
        return malformed(error)


def malformed(error: Exception) -> PepeError:
    return PepeError(f"the record is malformed ({type(error).__name__}: {error}).")


def owner_of(fields: Record) -> Owner:
    """Whose session it is. A name such as `default` is one session for each user and service."""
    return () if _OWNER_KEYS.isdisjoint(fields) else (label(fields, *_USER), label(fields, *_SERVICE))
