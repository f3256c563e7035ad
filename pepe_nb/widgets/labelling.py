"""A TraceBrowser's labels and notes, and how far they have got."""

from collections import Counter

from pepe_nb.store.verdicts import Label
from pepe_nb.widgets.panel import Form
from pepe_nb.workspace import Workspace


class Labelling:
    """Writes what is said of a row.

    Attributes:
        counts: How many of the listed rows are good, bad and unlabelled.
        here: The rows that were labelled in this browser.
    """

    def __init__(self, ws: Workspace) -> None:
        self._ws = ws
        self.counts: Counter[str | None] = Counter()
        self.here: set[str] = set()

    def label(self, key: str, verdict: str | None, typed: Form) -> None:
        self.note(key, typed)
        own = self._own(key)
        self._ws.label(key, verdict, own.note if own else None, (own.tags or None) if own else None)
        (self.here.add if verdict else self.here.discard)(key)

    def note(self, key: str, typed: Form) -> None:
        """A note is kept as it is typed, and leaves the verdict as it is."""
        own = self._own(key)
        if (words := _read(words_on(own) | typed)) != _read(words_on(own)):
            self._ws.label(key, own.label if own else None, *words)

    def _own(self, key: str) -> Label | None:
        return own_label(key, self._ws._home.traces.labels.of(key))


def own_label(key: str, label: Label | None) -> Label | None:
    """The label, if a person put it on this very row."""
    return label if label and label.person and label.id == key else None


def words_on(label: Label | None) -> Form:
    """A label's note and tags, as their one-line fields hold them."""
    note, tags = (label.note or "", label.tags) if label else ("", ())
    return {"note": " ".join(note.splitlines()), "tags": ", ".join(tags)}


def _read(form: Form) -> tuple[str, list[str]]:
    return form["note"].strip(), [tag for tag in map(str.strip, form["tags"].split(",")) if tag]
