"""Where spans wait during an import, since a trace's last span may be anywhere in any file."""

import pickle
import sqlite3
from operator import attrgetter

from pepe_nb.importers.spans.span import Span
from pepe_nb.traces.values import is_unique

values_of = attrgetter(*Span.__dataclass_fields__)


class Spool:
    """A temporary database of spans. Traces are numbered in the order first seen.

    Attributes:
        traces: Each one's id, and the number of the file where it was first seen.
    """

    def __init__(self) -> None:
        self.traces: list[tuple[str, int]] = []
        self._db = sqlite3.connect("", check_same_thread=False)
        self._db.execute("CREATE TABLE spans (trace, fresh, file, body)")
        self._numbers: dict[tuple[int | None, str], int] = {}

    def add(self, span: Span, file: int, *, fresh: bool = True) -> None:
        """`fresh` is False for a span that an earlier import read."""
        number = None if span.trace_id is None else self.number(span.trace_id, file)
        row = number, fresh, file, pickle.dumps(values_of(span))
        self._db.execute("INSERT INTO spans VALUES (?, ?, ?, ?)", row)

    def number(self, trace_id: str, file: int) -> int:
        """An id that doesn't look random names a trace only within its file."""
        if (known := self._numbers.get((None, trace_id))) is not None:
            return known
        key = (None if is_unique(trace_id) else file, trace_id)
        if self._numbers.setdefault(key, len(self.traces)) == len(self.traces):
            self.traces.append((trace_id, file))
        return self._numbers[key]

    def sort(self) -> None:
        """Call it after the last file, and before `spans`."""
        self._db.execute("CREATE INDEX by_trace ON spans (trace, fresh)")
        for (file,) in self._db.execute("SELECT DISTINCT file FROM spans WHERE trace IS NULL").fetchall():
            self._follow_parents(file)

    def spans(self, number: int) -> list[Span]:
        """A trace's records, the oldest import's first."""
        found = self._db.execute("SELECT body FROM spans WHERE trace = ? ORDER BY fresh, rowid", (number,))
        spans = [Span(*pickle.loads(body)) for (body,) in found]
        for span in spans:
            span.trace_id = self.traces[number][0]
        return spans

    def close(self) -> None:
        self._db.close()

    def _follow_parents(self, file: int) -> None:
        """Put each span that names no trace in its root's."""
        above, loose = {}, []
        for row, body in self._db.execute("SELECT rowid, body FROM spans WHERE file = ?", (file,)):
            span = Span(*pickle.loads(body))
            if parent := span.trace_id or span.parent:
                above[span.id] = parent
            if span.trace_id is None:
                loose.append((row, span.id))
        for row, root in loose:
            passed = set()
            while root not in passed:
                passed.add(root)
                root = above.get(root, root)
            self._db.execute("UPDATE spans SET trace = ? WHERE rowid = ?", (self.number(root, file), row))
