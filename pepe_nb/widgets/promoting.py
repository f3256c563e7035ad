"""Writing the TraceBrowser's rows into suites, and taking them back."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from pepe_nb.errors import PepeError
from pepe_nb.notes import Note, warn
from pepe_nb.promotion.adding import Draft, Promotion
from pepe_nb.promotion.choices import Choices
from pepe_nb.promotion.refusing import Refused
from pepe_nb.suites.case import Case
from pepe_nb.suites.editing import Change, Editor
from pepe_nb.suites.files import Entry
from pepe_nb.text import shorten
from pepe_nb.widgets.browser_row import Row
from pepe_nb.widgets.panel import Form, Line, about, explained, picked_suite, private_in, worded
from pepe_nb.widgets.promotion_form import PromotionForm
from pepe_nb.workspace.workspace import Workspace


class Holder(NamedTuple):
    """A case that was made from a row."""

    suite: str
    case: Case
    entry: Entry
    undo: int | None  # the change that put it there, while that can be undone


class Promotions:
    """Writes cases. A kind of personal data that is new to the suite holds one back until the user agrees.

    Attributes:
        into: The form that chooses the suite.
        held_back: By row, those kinds. `learnt_held_back` has them for the case of all the ticked rows.
        holders: By each id that they were made from, the cases that the suites hold.
    """

    def __init__(self, ws: Workspace, editor: Editor, suite: str) -> None:
        self._ws, self._editor = ws, editor
        self._edits: dict[str, Form] = {}  # by row
        self._written: dict[tuple[str, str], None] = {}  # suites and origins, in order
        self.into: Form = {"suite": suite, "new": ""}
        self.held_back: dict[str, list[str]] = {}
        self.learnt_held_back: list[str] = []
        self.holders: dict[str, list[Holder]] = {}
        self.undoable: set[int] = set()
        self.broken: list[str] = []

    def look(self) -> None:
        """Find what the suites hold now."""
        suites, changes = self._editor.suites(self._ws._suite_names()), self._editor.undoable()
        self.holders, self.undoable = {}, {change.number for change in changes}
        additions: dict[tuple[str, str], list[Change]] = {}
        for change in changes:
            additions.setdefault((change.swaps[0].suite, change.about), []).append(change)
        for name, suite in suites.items():
            for case, entry in zip(suite.cases, suite.entries, strict=True):
                alike = additions.get(
                    (name, origin := _origin(entry)), ()
                )  # the same runs may be learnt twice
                undo = next((change.number for change in alike if change.swaps[0].new == entry), None)
                for source in filter(None, origin.split("\n")):
                    self.holders.setdefault(source, []).append(Holder(name, case, entry, undo))
        self.broken = [suite.error for suite in suites.values() if suite.error]

    def holding(self, row: Row) -> list[Holder]:
        sources = dict.fromkeys([row.item.source.id, row.item.id])
        return [held for source in sources for held in self.holders.get(source, [])]

    def is_held(self, row: Row) -> bool:
        """Whether the chosen suite holds it."""
        suite = self.into["suite"] or self.into["new"].strip()
        return any(held.suite == suite for held in self.holding(row))

    def written(self) -> list[Holder]:
        """The cases that were written here, as they are now."""
        self.look()
        return [
            held
            for suite, origin in self._written
            for held in self.holders.get(origin.partition("\n")[0], [])
            if (held.suite, _origin(held.entry)) == (suite, origin)
        ]

    def form(self, row: Row) -> PromotionForm:
        return PromotionForm(self._ws, row, self._edits.get(row.item.id, {}))

    def is_edited(self, row: Row) -> bool:
        return bool(self._edits.get(row.item.id)) and self.form(row).edited

    def typed(self, row: Row, fields: Form) -> None:
        """Only edits are kept, so that the rest follows a change of the label or of a tool's kind."""
        form = self.form(row)
        now = form.form | fields
        self._edits[row.item.id] = {name: now[name] for name in now if now[name] != form.defaults[name]}
        self.held_back.pop(row.item.id, None)

    def promote(
        self, rows: Iterable[Row], despite: Mapping[str, Sequence[str]], redact: bool
    ) -> tuple[list[int], dict[str, PepeError]]:
        """Write the cases at once. Returns the changes, and by row why there can be none."""
        suite, drafts, refused = picked_suite(self.into), [], {}
        self.look()
        for row in rows:
            self.held_back.pop(key := row.item.id, None)
            if any(held.suite == suite for held in self.holding(row)):
                continue
            try:
                draft = self.form(row).draft(redact=redact)
            except PepeError as error:
                refused[key] = error
                continue
            if set(private := self._private(draft, suite)) - set(despite.get(key, ())):
                self.held_back[key] = private
            else:
                drafts.append(draft)
        is_new = suite not in self._ws._suite_names()
        return self._kept(self._ws._add(drafts, suite) if drafts else [], is_new), refused

    def learn(self, rows: Sequence[Row], despite: Sequence[str], redact: bool) -> list[int]:
        """Write one case, which those that went wrong must fail and the others pass."""
        suite, self.learnt_held_back = picked_suite(self.into), []
        if unreadable := next((row.item.unreadable for row in rows if row.item.unreadable), None):
            raise PepeError(unreadable)
        bad = [row.item.source for row in rows if row.went_wrong]
        good = [row.item.source for row in rows if not row.went_wrong]
        choices = Choices(redact=redact or None)
        draft = self._ws._draft_learnt(good, bad, choices)
        if set(private := self._private(draft, suite)) - set(despite):
            self.learnt_held_back = private
            return []
        is_new = suite not in self._ws._suite_names()
        return self._kept([self._ws._add_learnt(draft, suite, choices)], is_new)

    def undo(self, changes: Iterable[int]) -> None:
        for change in self._editor.undo(changes):
            self._written.pop((change.swaps[0].suite, change.about), None)

    def _private(self, draft: Draft, suite: str) -> list[str]:
        return private_in(self._ws._in_view_of(suite, draft.notes))

    def _kept(self, promotions: list[Promotion], is_new: bool) -> list[int]:
        """Make what was added undoable, and say its notes."""
        if not (added := [promotion for promotion in promotions if promotion.added]):
            return []
        suite, changes = added[0].suite, []
        entries = {_origin(entry): entry for entry in self._editor.suite(suite).entries}
        for origin in (_origin(promotion.case.to_dict()) for promotion in added):
            changes.append(
                self._editor.note_addition(suite, entries[origin], origin, made_file=is_new).number
            )
            self._written[suite, origin] = None
        self.into.update(suite=suite, new="")
        # The user has agreed to the personal data, and the row shows what is asserted.
        warn(
            note for each in added for note in each.notes if note.code not in ("personal_data", "facts_found")
        )
        return changes


def title_of(row: Row) -> str:
    return f"“{shorten(row.item.prompt, 40)}”"


def refusals(refused: Mapping[str, PepeError], titles: Mapping[str, str]) -> list[Line]:
    """A line for each reason, which names the rows that it holds for."""
    notes: list[Note] = []
    said: list[Line] = []
    for key, error in refused.items():
        if isinstance(error, Refused):
            notes.append(about(error.note, titles[key]))
        else:
            said.append(("bad", f"{titles[key]} can't be promoted: {explained(error)}"))
    return [*(("bad", text) for _, text in worded(notes)), *said]


def _origin(entry: Entry) -> str:
    """The ids that a case was made from, a line each."""
    return "\n".join(entry.get("learnt_from") or [entry.get("from_trace") or ""])
