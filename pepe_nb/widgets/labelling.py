"""The user's own label on a row of the TraceBrowser, with its note and tags."""

from pepe_nb.store.verdicts import Label
from pepe_nb.widgets.browser_row import Row
from pepe_nb.widgets.panel import Form
from pepe_nb.workspace.workspace import Workspace


class Labelling:
    """Writes the user's own label on a row, and nobody else's.

    Attributes:
        here: The rows that were labelled in this browser.
        unsaved: By row, what was typed over a note or tags that had changed elsewhere meanwhile.
    """

    def __init__(self, ws: Workspace) -> None:
        self._ws = ws
        self._shown: dict[str, Form] = {}
        self._typed: dict[str, Form] = {}
        self.here: set[str] = set()
        self.unsaved: dict[str, Form] = {}

    def fields(self, row: Row) -> Form:
        """The note and tags to draw. What is typed next is taken for an edit of these."""
        key = row.item.id
        stored = self._shown[key] = words_on(row.labels.own)
        # A space or a comma that has just been typed is not stored, and must stay in its field.
        typed = self._typed.get(key, {})
        same = {name: text for name, text in typed.items() if _tidy(name, text) == stored[name]}
        return stored | same | self.unsaved.get(key, {})

    def label(self, key: str, verdict: str | None) -> None:
        if verdict:
            self._ws.label(key, verdict)
            self.here.add(key)
        elif own := self._own(key):  # its note and tags stay
            self._ws.label(key, None, own.note or "", own.tags)
            self.here.discard(key)

    def typed(self, key: str, changed: Form) -> None:
        """Keep a note or tags as they are typed, unless that would overwrite newer ones."""
        stored = words_on(self._own(key))
        shown = self._shown.get(key, stored)
        if key in self.unsaved or any(stored[name] != shown[name] for name in changed):
            self.unsaved[key] = self.unsaved.get(key, {}) | changed
        else:
            self._write(key, changed)

    def settle(self, key: str, *, mine: bool) -> None:
        if (typed := self.unsaved.pop(key, None)) and mine:
            self._write(key, typed)

    def _write(self, key: str, typed: Form) -> None:
        own = self._own(key)
        note = typed["note"].strip() if "note" in typed else None
        self._ws.label(
            key, own.label if own else None, note, typed["tags"].split(",") if "tags" in typed else None
        )
        self._typed[key] = self._typed.get(key, {}) | typed
        self._shown[key] = words_on(self._own(key))

    def _own(self, key: str) -> Label | None:
        return self._ws._labels_on([key])[key].own


def _tidy(name: str, text: str) -> str:
    if name == "note":
        return text.strip()
    return ", ".join(dict.fromkeys(filter(None, map(str.strip, text.split(",")))))


def words_on(label: Label | None) -> Form:
    """A label's note and tags, as their one-line fields hold them."""
    note, tags = (label.note or "", label.tags) if label else ("", ())
    return {"note": " ".join(note.splitlines()), "tags": ", ".join(tags)}
