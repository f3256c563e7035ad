"""Settling a failed result, by accepting its behaviour or deleting its case."""

from collections.abc import Sequence
from typing import Any

from pepe_nb.checks.grading import asserts_nothing
from pepe_nb.errors import PepeError
from pepe_nb.home import Home
from pepe_nb.runs.result import Result
from pepe_nb.runs.review import accepted
from pepe_nb.suites.case import Case, case_hash
from pepe_nb.suites.editing import Change, Editor
from pepe_nb.suites.fields import in_words
from pepe_nb.suites.files import Entry
from pepe_nb.suites.promotion import as_run
from pepe_nb.widgets.panel import Note
from pepe_nb.widgets.verdicts import newly_private, outcome_of, privacy_warning, replay_of


class Settling:
    def __init__(self, home: Home, editor: Editor) -> None:
        self._home, self._editor = home, editor

    def view(self, result: Result) -> dict[str, Any]:
        """What opens under a cell."""
        suite = self._editor.suite(result.suite)
        case = suite.cases[suite.ids.index(result.case_id)] if result.case_id in suite.ids else None
        change = self._settled(result)
        notes: list[Note] = []
        private: list[str] = []
        can_delete = can_accept = False
        if change:
            notes = [("good", f"{change.label} in evals/{result.suite}.json. It counts from the next run.")]
        elif not result.passed:
            try:
                entry, _ = self._locate(result)
                can_delete = True
                new = Case(**self._accepted(entry, result))
                can_accept, private = True, newly_private(new, entry)
                notes = [_preview(new), *([privacy_warning(private)] if private else [])]
            except PepeError as error:
                notes = [("plain", str(error))]
        return {
            "outcome": outcome_of(self._home, case, result), "notes": notes, "change": change,
            "private": private, "can_accept": can_accept, "can_delete": can_delete,
        }  # fmt: skip

    def accept(self, result: Result, despite: Sequence[str]) -> None:
        if self._settled(result):
            return
        entry, place = self._locate(result)
        new = self._accepted(entry, result)
        if set(newly_private(Case(**new), entry)) - set(despite):
            raise PepeError("Not accepted yet: that would put personal data in the suite.")
        verb = "Accepted the new behaviour of"
        self._editor.replace(result.suite, entry, new, place=place, verb=verb, about=_about(result))

    def delete(self, result: Result) -> None:
        if not self._settled(result):
            self._editor.delete(result.suite, *self._locate(result), about=_about(result))

    def _settled(self, result: Result) -> Change | None:
        return next((change for change in self._editor.undoable() if change.about == _about(result)), None)

    def _locate(self, result: Result) -> tuple[Entry, int]:
        """The result's case and its place, provided that it is still the case that was run."""
        suite = self._editor.suite(result.suite)
        for place, (key, case) in enumerate(zip(suite.ids, suite.cases, strict=True)):
            if key == result.case_id and case_hash(case) == result.case_hash:
                return suite.entries[place], place
        raise PepeError(
            suite.error or "This case has been edited or removed since the run. Run it again first."
        )

    def _accepted(self, entry: Entry, result: Result) -> Entry:
        if result.status != "failed" or not (replay := replay_of(self._home, result)):
            raise PepeError("A try that ended in an error has no new behaviour to accept.")
        return accepted(entry, result, as_run(replay), self._home.kinds())


def _about(result: Result) -> str:
    return f"{result.run_id} {result.suite} {result.case_id}"


def _preview(case: Case) -> Note:
    if asserts_nothing(case.expect):
        return "warn", "If accepted, the case asserts nothing, so any reply passes."
    return "plain", f"If accepted, the case asserts: {in_words(case.expect)}"
