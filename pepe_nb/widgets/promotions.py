"""What a TraceBrowser has promoted or held back, and can take back."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from pepe_nb.errors import PepeError
from pepe_nb.front.drafts import Draft, add, draft
from pepe_nb.home import Home
from pepe_nb.suites.case import Case
from pepe_nb.suites.editing import Editor
from pepe_nb.suites.files import Entry
from pepe_nb.suites.notes import summed_up
from pepe_nb.widgets.panel import Note
from pepe_nb.widgets.promotion_form import PromotionForm
from pepe_nb.widgets.verdicts import in_page_words


class Holder(NamedTuple):
    suite: str
    case: Case
    entry: Entry


class HeldBack(NamedTuple):
    """A case that was not written, for the personal data that it holds."""

    private: list[str]
    redacted: bool


class Written(NamedTuple):
    changes: list[int]
    refused: dict[str, str]  # why, by row
    notes: list[Note]


class Promotions:
    def __init__(self, home: Home, editor: Editor) -> None:
        self._home, self._editor = home, editor
        self._written: dict[tuple[str, str], None] = {}  # suites and traces, in order
        self.held_back: dict[str, HeldBack] = {}  # by row
        self.holders: dict[str, list[Holder]] = {}  # by the id that was promoted
        self.broken: list[str] = []

    def look(self) -> None:
        """Find what the suites hold now."""
        suites = self._editor.suites(self._home.suites.own())
        self.holders = {}
        for name, suite in suites.items():
            for case, entry in zip(suite.cases, suite.entries, strict=True):
                if case.from_trace:
                    self.holders.setdefault(case.from_trace, []).append(Holder(name, case, entry))
        self.broken = [suite.error for suite in suites.values() if suite.error]

    def written(self) -> list[Holder]:
        """The cases that were written here, as they are now."""
        self.look()
        return [
            held for suite, key in self._written for held in self.holders.get(key, []) if held.suite == suite
        ]

    def undoable(self) -> dict[tuple[str, str], int]:
        """The number of each change, by suite and the id that was promoted."""
        return {(change.swaps[0].suite, change.about): change.number for change in self._editor.undoable()}

    def promote(
        self, forms: Iterable[PromotionForm], suite: str, despite: Mapping[str, Sequence[str]], redact: bool
    ) -> Written:
        """Write the cases at once. Personal data holds one back, unless `despite` names it all."""
        self.look()
        drafts, refused = [], {}
        for form in forms:
            row, source = form.item.id, form.item.source
            was = self.held_back.pop(row, None)
            if any(held.suite == suite for key in {row, source.id} for held in self.holders.get(key, [])):
                continue
            try:
                choices = form.choices(redact=redact or bool(row in despite and was and was.redacted))
                case, findings, private = draft(self._home, source, choices)
            except PepeError as error:
                refused[row] = in_page_words(error)
                continue
            if set(private) - set(despite.get(row, ())):
                self.held_back[row] = HeldBack(list(private), bool(choices.redact))
            else:
                drafts.append(Draft(case, findings))
        if not drafts:
            return Written([], refused, [])
        is_new = suite not in self._home.suites.own()
        added = [promotion for promotion in add(self._home, drafts, suite) if promotion.added]
        entries = {entry.get("from_trace"): entry for entry in self._editor.suite(suite).entries}
        changes = []
        for key in (str(promotion.case.from_trace) for promotion in added):
            changes.append(self._editor.note_addition(suite, entries[key], key, made_file=is_new).number)
            self._written[suite, key] = None
        notes = added[0].notes if len(added) == 1 else summed_up((each.findings for each in added), "case")
        return Written(changes, refused, [("plain", in_page_words(note)) for note in notes])

    def undo(self, changes: Iterable[int]) -> None:
        for change in self._editor.undo(changes):
            self._written.pop((change.swaps[0].suite, change.about), None)
