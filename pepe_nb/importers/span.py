"""The one span type that every container is read into, and a place to gather spans by trace."""

import marshal
import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby
from operator import attrgetter, itemgetter

from pepe_nb.traces.values import Record, is_unique

TRACE_LEVEL = ""  # the id of a span that stands for the trace itself


@dataclass(slots=True)
class Span:
    """A span, an observation or a run. What a container has fields for goes in `attributes`, under the
    names that the same product uses in OpenTelemetry. Times are in nanoseconds."""

    source: str
    trace_id: str | None  # None if only the parents tell
    id: str
    parent: str | None = None
    name: str | None = None
    start: int | None = None
    end: int | None = None
    error: str | None = None
    attributes: Record = field(default_factory=dict)
    events: list[tuple[str, Record]] = field(default_factory=list)

    def merge(self, other: "Span") -> None:
        """Take in another record of the same span: a patch, a copy, or its log records."""
        for key in ("parent", "name", "start", "end", "error"):
            setattr(self, key, getattr(other, key) or getattr(self, key))
        self.attributes.update(other.attributes)
        self.events += [event for event in other.events if event not in self.events]


def present(attributes: Record) -> Record:
    """Without the empty values, which must not hide those of another record of the span."""
    return {key: value for key, value in attributes.items() if value not in (None, "", {}, [])}


_values = attrgetter(*Span.__dataclass_fields__)


class Spool:
    """Spans wait in a temporary database, since a trace's last span may be anywhere in any file."""

    def __init__(self) -> None:
        self._db = sqlite3.connect("", check_same_thread=False)
        self._db.execute("CREATE TABLE spans (trace, file, body)")
        self._traces: dict[tuple[int | None, str], int] = {}

    def add(self, span: Span, file: int) -> None:
        number = None if span.trace_id is None else self._number(span.trace_id, file)
        self._db.execute("INSERT INTO spans VALUES (?, ?, ?)", (number, file, marshal.dumps(_values(span))))

    def traces(self) -> Iterator[tuple[str, list[Span]]]:
        """Each trace's id and spans, in the order first seen."""
        self._db.execute("CREATE INDEX by_trace ON spans (trace)")
        for (file,) in self._db.execute("SELECT DISTINCT file FROM spans WHERE trace IS NULL").fetchall():
            self._follow_parents(file)
        names = [trace_id for _, trace_id in self._traces]
        found = self._db.execute("SELECT trace, body FROM spans ORDER BY trace, rowid")
        for number, group in groupby(found, itemgetter(0)):
            yield names[number], [Span(*marshal.loads(body)) for _, body in group]

    def close(self) -> None:
        self._db.close()

    def _number(self, trace_id: str, file: int) -> int:
        if (known := self._traces.get((None, trace_id))) is not None:
            return known
        return self._traces.setdefault((None if is_unique(trace_id) else file, trace_id), len(self._traces))

    def _follow_parents(self, file: int) -> None:
        """Put each span that names no trace in its root's."""
        above, loose = {}, []
        for row, body in self._db.execute("SELECT rowid, body FROM spans WHERE file = ?", (file,)):
            span = Span(*marshal.loads(body))
            if parent := span.trace_id or span.parent:
                above[span.id] = parent
            if span.trace_id is None:
                loose.append((row, span.id))
        for row, root in loose:
            passed = set()
            while root not in passed:
                passed.add(root)
                root = above.get(root, root)
            self._db.execute("UPDATE spans SET trace = ? WHERE rowid = ?", (self._number(root, file), row))
