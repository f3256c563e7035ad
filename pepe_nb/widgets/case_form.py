"""The SuiteEditor's form for one case, checked as it is typed."""

from collections.abc import Callable

import ipywidgets as w

from pepe_nb.checks.grading import asserts_nothing, failures
from pepe_nb.curation.privacy import sensitive_in
from pepe_nb.errors import PepeError
from pepe_nb.home import Home
from pepe_nb.runs.review import recorded_run, verdicts_on
from pepe_nb.suites.case import Case
from pepe_nb.suites.fields import from_fields, to_fields
from pepe_nb.suites.files import Entry
from pepe_nb.widgets.markup import Note, notes_html
from pepe_nb.widgets.parts import Kit
from pepe_nb.widgets.promotions import privacy_warning

_FIELDS = {
    "name": (w.Text, "Name", "The prompt, if left empty"),
    "agent": (w.Text, "Agent", "The default agent"),
    "prompt": (w.Textarea, "Prompt", "What the agent is asked"),
    "contains": (w.Textarea, "The reply must say", "One phrase a line"),
    "not_contains": (w.Textarea, "The reply must not say", "One phrase a line"),
    "tool_called": (w.Textarea, "It must call", "One tool a line"),
    "tool_not_called": (w.Textarea, "It must not call", "One tool a line"),
    "matches": (w.Text, "The reply must match", "A regular expression"),
    "other": (w.Textarea, "Other checks", 'JSON, such as {"max_tool_calls": 2}'),
}


class CaseForm:
    """The fields of a case.

    Attributes:
        original: The case that the form was filled from; empty for a new one.
        entry: The case as typed, or None while it is not valid.
    """

    def __init__(self, kit: Kit, home: Home, changed: Callable[[], None]) -> None:
        self._kit, self._home, self._changed = kit, home, changed
        self.original: Entry = {}
        self.entry: Entry | None = None
        self._fields = {
            key: kit.input(
                kind,
                self._typed,
                "pn-field" + " pn-wide" * (key == "prompt"),
                description=label,
                placeholder=hint,
            )
            for key, (kind, label, hint) in _FIELDS.items()
        }
        for key, field in self._fields.items():
            if isinstance(field, w.Textarea):
                field.rows = 1 if key == "other" else 2
        self._verdict = kit.html("pn-wide")
        self.box = kit.box("pn-form", *self._fields.values(), self._verdict)

    @property
    def edited(self) -> bool:
        return self._texts() != to_fields(self.original)

    def fill(self, entry: Entry) -> None:
        self.original = entry
        with self._kit.quietly():
            for key, text in to_fields(entry).items():
                self._fields[key].value = text
        self._validate()

    def _texts(self) -> dict[str, str]:
        return {key: field.value for key, field in self._fields.items()}

    def _typed(self) -> None:
        self._validate()
        self._changed()

    def _validate(self) -> None:
        self.entry = None
        try:
            self.entry = from_fields(self._texts(), self.original)
            notes = self._notes(Case(**self.entry))
        except PepeError as error:
            untouched = not self.original and not self.edited
            notes = [("plain", "Start with the prompt.") if untouched else ("bad", str(error))]
        self._verdict.value = notes_html(notes)

    def _notes(self, case: Case) -> list[Note]:
        notes: list[Note] = []
        if asserts_nothing(case.expect):
            notes.append(("warn", "This case asserts nothing, so any reply passes."))
        elif (run := recorded_run(self._home, case)) and (verdicts := verdicts_on(case, run)):
            notes += [("warn", f"The recorded run fails: {reason}") for reason in failures(verdicts)]
            notes = notes or [("good", "The recorded run passes.")]
        if private := sensitive_in(case):
            notes.append(("warn", privacy_warning(private)))
        return notes
