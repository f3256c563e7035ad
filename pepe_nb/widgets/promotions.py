"""What one TraceBrowser has promoted, and can take back. It knows nothing of widgets."""

from typing import Any, NamedTuple

from pepe_nb.curation.privacy import sensitive_in
from pepe_nb.errors import PepeError
from pepe_nb.home import Home
from pepe_nb.suites.case import Case
from pepe_nb.suites.editing import Added
from pepe_nb.suites.fields import in_words
from pepe_nb.suites.files import suite_name
from pepe_nb.suites.promotion import make_case
from pepe_nb.widgets.markup import Note


class Standing(NamedTuple):
    """Where a trace stands, for its row."""

    notes: list[Note]
    held: bool  # by the chosen suite
    undoable: bool
    warned: bool  # the next click writes the case in spite of what it holds


class Promotions:
    def __init__(self, home: Home) -> None:
        self._home = home
        self.added: dict[tuple[str, str], Added] = {}  # by trace id and suite
        self.held: dict[str, list[tuple[str, Case]]] = {}
        self._read_at: object = None
        self._made: set[str] = set()  # suites whose file began here
        self._notes: dict[str, list[Note]] = {}
        self._warned: dict[str, list[str]] = {}

    def look(self) -> None:
        """Read the suites again, if any has changed."""
        stats = {path: path.stat() for path in self._home.suites.own().values() if path.exists()}
        state = {path: (stat.st_ino, stat.st_mtime_ns, stat.st_size) for path, stat in stats.items()}
        if state != self._read_at:
            self.held, self._read_at = self._home.promoted(), state
            self.added = {key: added for key, added in self.added.items() if self._holds(*key)}

    def promote(self, trace_id: str, suite: str, **options: Any) -> bool:
        """Write the case, unless it holds something private that has not been pointed out yet.

        Returns:
            Whether the suite now holds the trace. If not, its `standing` says why.
        """
        try:
            if not suite:
                raise PepeError("Type a name for the new suite first.")
            suite, trace = suite_name(suite), self._home.traces.get(trace_id)
            private = sensitive_in(make_case(trace, **options)[0])
            if private and self._warned.get(trace_id) != private and not self._holds(trace_id, suite):
                self._warned[trace_id] = private
                self._notes[trace_id] = [("warn", f"Not saved yet. {privacy_warning(private)}")]
                return False
            is_new = suite not in self._home.suites.own()
            promotion = self._home.promote(trace, suite, **options)
        except PepeError as error:
            self._notes[trace_id] = [("bad", str(error))]
            return False
        self._warned.pop(trace_id, None)
        if is_new:
            self._made.add(suite)
        if promotion.added:
            self.added[trace_id, suite] = Added(suite, promotion.case.to_dict(), suite in self._made)
        if promotion.added or promotion.notes:
            notes = promotion.notes + ([privacy_warning(private)] if private else [])
            self._notes[trace_id] = [("warn", note) for note in notes]
        return True

    def undo(self, trace_id: str) -> bool:
        """Take back the trace's latest promotion, or its pending one. Returns whether that worked."""
        self._notes.pop(trace_id, None)
        keys = [key for key in self.added if key[0] == trace_id]
        if self._warned.pop(trace_id, None) or not keys:
            return True
        try:
            self.added[keys[-1]].withdraw(self._home.suites)
        except PepeError as error:
            self._notes[trace_id] = [("bad", str(error))]
            return False
        del self.added[keys[-1]]
        return True

    def standing(self, trace_id: str, suite: str) -> Standing:
        holders = self.held.get(trace_id, [])
        notes: list[Note] = [
            ("good", f"In suite “{name}”, asserting: {in_words(case.expect) or 'nothing'}")
            for name, case in holders
        ]
        undoable = any((trace_id, name) in self.added for name, _ in holders)
        notes += self._notes.get(trace_id, [])
        return Standing(notes, self._holds(trace_id, suite), undoable, trace_id in self._warned)

    def _holds(self, trace_id: str, suite: str) -> bool:
        return any(name == suite for name, _ in self.held.get(trace_id, []))


def privacy_warning(found: list[str]) -> str:
    return f"This case holds {' and '.join(found)}, and suite files are meant for git."
