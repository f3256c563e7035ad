"""A case that has been opened in the SuiteEditor, with what has been typed over it."""

from typing import NamedTuple

from pepe_nb.checks.grading import assertions_of, asserts_nothing, failures
from pepe_nb.errors import PepeError
from pepe_nb.promotion.offered import unknown_names
from pepe_nb.runs.review import verdicts_on
from pepe_nb.suites.case import Case
from pepe_nb.suites.fields import from_fields, to_fields
from pepe_nb.suites.files import Entry
from pepe_nb.text import plural
from pepe_nb.widgets.outcomes import ASSERTS_NOTHING, newly_private, privacy_warning
from pepe_nb.widgets.panel import Form, Line, worded
from pepe_nb.workspace.workspace import Workspace


class Checked(NamedTuple):
    entry: Entry | None  # None while the form is not a valid case
    notes: list[Line]
    private: list[str]


class CaseDraft:
    """It lasts until it is discarded, whichever row or suite is opened meanwhile.

    Attributes:
        original: The case as its file had it; empty for a new one.
        place: Where that was, which tells equal cases apart; None while the file doesn't hold it.
    """

    def __init__(self, ws: Workspace, number: int, suite: str, form: Form) -> None:
        self._ws, self.number, self.suite, self.form = ws, number, suite, form
        self.place: int | None = None
        self.case_id: str | None = None
        self.fill({})

    def fill(self, original: Entry, *, saved: bool = False) -> None:
        self.original, self._untouched, self._saved = original, to_fields(original), saved
        self.form.clear()
        self.form.update(self._untouched)
        self._checked: tuple[Form, Checked] | None = None

    @property
    def edited(self) -> bool:
        return self.form != self._untouched

    @property
    def is_new(self) -> bool:
        return self.place is None

    @property
    def is_saved(self) -> bool:
        return self._saved and not self.edited

    @property
    def title(self) -> str:
        return str(self.form["name"] or self.form["prompt"] or "A new case")

    @property
    def turns(self) -> list[str]:
        return [key for key in self.form if key.startswith("turn ")]

    @property
    def verdict(self) -> Checked:
        if not self._checked or self._checked[0] != self.form:
            self._checked = dict(self.form), self._check()
        checked = self._checked[1]
        if self.original and self.is_new:
            changed: Line = ("warn", "This case has changed in the file. Saving adds your version beside it.")
            return checked._replace(notes=[changed, *checked.notes])
        return checked

    def entry(self) -> Entry:
        """The case as typed. Raises PepeError if it is not valid."""
        return from_fields(self.form, self.original)

    def _check(self) -> Checked:
        if not self.original and not self.edited:
            return Checked(None, [("plain", "Start with the prompt.")], [])
        try:
            case = Case(**(entry := self.entry()))
            notes, private = _on_recording(self._ws, case), newly_private(case, self.original)
        except PepeError as error:
            return Checked(None, [("bad", str(error))], [])
        return Checked(entry, [*([privacy_warning(private)] if private else []), *notes], private)


def _on_recording(ws: Workspace, case: Case) -> list[Line]:
    """How the case grades what it was made from. A pass is claimed only for the checks that were made."""
    if asserts_nothing(case.expect):
        return [ASSERTS_NOTHING]
    if not (run := ws._recorded_run(case)):
        return []
    verdicts = verdicts_on(case, run, ws._kinds())
    if case.from_failure and failures(verdicts):
        strange = unknown_names(case.expect, case.tool_schemas) if case.tool_schemas else []
        return worded(strange) or [
            ("good", "The failure that it was made from fails this case, as it should.")
        ]
    if reasons := failures(verdicts):
        return [("warn", f"The recording fails: {reason}") for reason in reasons]
    left = len(list(assertions_of(case.expect))) - len(verdicts)
    if left > 0:
        passes = f"passes {plural(len(verdicts), 'check')}, and " if verdicts else ""
        return [
            ("plain", f"The recording {passes}can't settle {plural(left, 'check')}: that takes a replay.")
        ]
    if case.from_failure:
        return [("warn", "The failure that it was made from passes this case, so it would not be caught.")]
    return [("good", "The recording passes this case.")]
