"""What opens under a cell of the RunPanel: why it failed, and what can be done to its case."""

import ipywidgets as w

from pepe_nb.checks.grading import asserts_nothing
from pepe_nb.curation.privacy import sensitive_in
from pepe_nb.errors import PepeError
from pepe_nb.home import Home
from pepe_nb.runs.plan import Attempt
from pepe_nb.runs.review import accepted, locate
from pepe_nb.suites.case import Case
from pepe_nb.suites.editing import ChangedOnDisk, OpenSuite
from pepe_nb.suites.fields import in_words
from pepe_nb.suites.files import Entry
from pepe_nb.widgets.markup import Note, notes_html
from pepe_nb.widgets.outcome import outcome_html
from pepe_nb.widgets.parts import Kit
from pepe_nb.widgets.promotions import privacy_warning


class RunDetail:
    def __init__(self, kit: Kit, home: Home) -> None:
        self._kit, self._home = kit, home
        self._attempts: list[Attempt] = []
        self._edits: dict[tuple[str, str], OpenSuite] = {}  # by suite and case id, until they are undone
        self._repeat = kit.input(w.Dropdown, self._draw, description="Repeat")
        self._outcome, self._effect = kit.html(), kit.html("pn-grow")
        self._accept = kit.button("Accept the new behaviour", lambda: self._change(delete=False))
        self._delete = kit.button("Delete the case", lambda: self._change(delete=True), "pn-danger")
        self._undo = kit.button("Undo", self._undo_edit, "pn-link")
        self._actions, self.box = kit.box("pn-bar"), kit.box("pn-detail")

    def forget(self) -> None:
        """A new run judges the edited cases afresh."""
        self._edits.clear()

    def show(self, attempts: list[Attempt]) -> None:
        """Show the first repeat that did not pass, or else the first."""
        self._attempts = [attempt for attempt in attempts if attempt.result.status != "cancelled"]
        results = [attempt.result for attempt in self._attempts]
        options = [(f"{result.repeat}: {result.status}", index) for index, result in enumerate(results)]
        first = min(range(len(results)), key=lambda i: ("failed", "error", "passed").index(results[i].status))
        self._kit.offer(self._repeat, options, first)
        self._draw()

    @property
    def _attempt(self) -> Attempt:
        return self._attempts[int(self._repeat.value)]

    @property
    def _key(self) -> tuple[str, str]:
        return self._attempt.result.suite, self._attempt.result.case_id

    def _draw(self, *problems: Note) -> None:
        result = self._attempt.result
        self._outcome.value = outcome_html(self._home, self._attempt)
        notes: list[Note] = []
        buttons = []
        if edit := self._edits.get(self._key):
            notes = [("good", f"{edit.last_edit} in evals/{edit.name}.json. It counts from the next run.")]
            buttons = [self._undo]
        elif not result.passed:
            notes, buttons = self._preview(), [self._accept, self._delete]
        self._effect.value = notes_html(problems or notes)
        self._actions.children = [self._effect, *buttons] if buttons else []
        self.box.children = [*[self._repeat] * (len(self._attempts) > 1), self._outcome, self._actions]

    def _preview(self) -> list[Note]:
        self._accept.disabled = True
        try:
            case = Case(**self._accepted(self._attempt.case.to_dict()))
        except PepeError as error:
            return [("plain", str(error))]
        self._accept.disabled = False
        notes: list[Note] = [
            ("warn", "If accepted, the case asserts nothing, so any reply passes.")
            if asserts_nothing(case.expect)
            else ("plain", f"If accepted, the case asserts: {in_words(case.expect)}")
        ]
        if private := sensitive_in(case):
            notes.append(("warn", privacy_warning(private)))
        return notes

    def _accepted(self, entry: Entry) -> Entry:
        result = self._attempt.result
        if result.status != "failed":
            raise PepeError("A run that ended in an error has no new behaviour to accept.")
        return accepted(entry, result, self._home.traces.get(result.trace_id or ""))

    def _change(self, *, delete: bool) -> None:
        try:
            suite = OpenSuite(self._home.suites, self._attempt.result.suite)
            index = locate(suite, self._attempt.result)
            if delete:
                suite.delete(index)
            else:
                suite.replace(index, self._accepted(suite.entries[index]))
        except PepeError as error:
            self._draw(("bad", str(error)))
        else:
            self._edits[self._key] = suite
            self._draw()

    def _undo_edit(self) -> None:
        try:
            self._edits[self._key].undo()
        except ChangedOnDisk:
            self._draw(("bad", "Not undone: the suite has changed again since. Undo the later edits first."))
        else:
            del self._edits[self._key]
            self._draw()
