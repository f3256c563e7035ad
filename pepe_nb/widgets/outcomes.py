"""What the widgets show of a result, and settling a failed one by accepting it or deleting its case."""

import json
from collections.abc import Sequence
from difflib import SequenceMatcher
from typing import Any, NamedTuple

from markupsafe import Markup

from pepe_nb.checks.base import Setting
from pepe_nb.errors import PepeError
from pepe_nb.promotion.redact import sensitive_in
from pepe_nb.promotion.refusing import Refused
from pepe_nb.promotion.source import as_run
from pepe_nb.runs.result import Result
from pepe_nb.suites.case import Case, case_hash, setting_for
from pepe_nb.suites.editing import Change, Editor
from pepe_nb.suites.fields import in_words
from pepe_nb.suites.files import Entry
from pepe_nb.traces.conversation import Conversation
from pepe_nb.traces.timeline import Reader, conversation_html, timeline_html
from pepe_nb.traces.trace import Trace
from pepe_nb.widgets.differences import differences_in
from pepe_nb.widgets.panel import Line, explained, in_a_row, private_in, worded
from pepe_nb.workspace.workspace import Workspace

ASSERTS_NOTHING: Line = ("warn", "This case asserts nothing, so any reply passes.")
_STALE = "This case has been edited or removed since the run. Run it again first."


class Outcome(NamedTuple):
    id: str | None
    notes: list[Line]
    sides: list[tuple[str, Markup | None]]


class Preview(NamedTuple):
    """What one way of accepting would write."""

    keep_old: bool
    changes: list[tuple[str, list[str]]]  # each check, and the lines of its diff
    notes: list[Line]
    private: list[str]


def outcome_of(ws: Workspace, case: Case | None, result: Result) -> Outcome:
    """One result's verdicts, with what was recorded beside what happened now."""
    notes: list[Line] = []
    if result.status == "diverged":
        notes.append(("warn", f"No verdict, since {result.error}"))
    elif result.error:
        notes.append(("bad", result.error))
    for verdict in sorted([] if result.error else result.checks, key=lambda verdict: verdict["passed"]):
        if verdict["passed"]:
            notes.append(("good", in_words({verdict["assertion"]: verdict["expected"]})))
        else:
            notes += [("bad", line) for line in (verdict["reason"] or "failed").split("\n")]
    notes = [*(notes or [ASSERTS_NOTHING]), *(("plain", note) for note in result.notes)]
    recorded, replay, kinds = ws._recorded_run(case) if case else None, ws._replay_of(result), ws._kinds()
    reader = Reader(kinds)
    if replay:
        setting = setting_for(case, kinds) if case else Setting(kinds)
        reader.differences = differences_in(as_run(replay), [] if result.error else result.checks, setting)
    who = "".join(f" · {name}" for name in (result.variant, result.model) if name != "default")
    sides = [
        ("The recorded failure" if case and case.from_failure else "Recorded", _html(recorded, reader)),
        (f"Now{who}", _html(replay, reader)),
    ]
    return Outcome(result.trace_id, notes, sides if replay else [side for side in sides if side[1]])


def newly_private(case: Case, before: Entry) -> list[str]:
    """The kinds of personal data that an edit would bring into a suite."""
    found = sensitive_in(case)
    known = sensitive_in(Case(**before)) if found and before else []
    return [kind for kind in found if kind not in known]


def privacy_warning(found: list[str]) -> Line:
    return "warn", f"This case holds {in_a_row(found)}, and suite files are meant for git."


def _html(shown: Trace | Conversation | None, reader: Reader) -> Markup | None:
    if isinstance(shown, Conversation):
        return Markup(conversation_html(shown, reader))
    return Markup(timeline_html(shown, reader)) if shown else None


class Settling:
    def __init__(self, ws: Workspace, editor: Editor) -> None:
        self._ws, self._editor = ws, editor

    def view(self, result: Result) -> dict[str, Any]:
        """What opens under a cell."""
        suite = self._editor.suite(result.suite)
        case = suite.cases[suite.ids.index(result.case_id)] if result.case_id in suite.ids else None
        change, is_current = self._settled(result), bool(case and case_hash(case) == result.case_hash)
        notes: list[Line] = []
        previews = []
        if change:
            notes = [("good", f"{change.label} in evals/{result.suite}.json. It counts from the next run.")]
        elif not is_current and not result.passed:
            notes = [("plain", suite.error or _STALE)]
        elif result.status == "failed":
            previews = [self._preview(result, keep_old) for keep_old in (False, True)]
        return {
            "outcome": outcome_of(self._ws, case, result),
            "notes": notes,
            "change": change,
            "previews": previews,
            "can_delete": is_current and not result.passed,
        }

    def accept(self, result: Result, keep_old: bool, despite: Sequence[str]) -> None:
        if self._settled(result):
            return
        suite, place, old, new, *_ = acceptance = self._ws._acceptance([result], keep_old=keep_old)
        if set(private_in(acceptance.notes)) - set(despite):
            raise PepeError("Not accepted yet: that would put personal data in the suite.")
        verb = "Allowed both behaviours of" if keep_old else "Accepted the new behaviour of"
        self._editor.replace(suite, old, new, place=place, verb=verb, about=_about(result))

    def delete(self, result: Result) -> None:
        if self._settled(result):
            return
        suite = self._editor.suite(result.suite)
        place = suite.ids.index(result.case_id) if result.case_id in suite.ids else None
        if place is None or case_hash(suite.cases[place]) != result.case_hash:
            raise PepeError(suite.error or _STALE)
        self._editor.delete(result.suite, suite.entries[place], place, about=_about(result))

    def _settled(self, result: Result) -> Change | None:
        return next((change for change in self._editor.undoable() if change.about == _about(result)), None)

    def _preview(self, result: Result, keep_old: bool) -> Preview:
        try:
            acceptance = self._ws._acceptance([result], keep_old=keep_old)
        except Refused as error:
            return Preview(keep_old, [], [("plain", explained(error))], [])
        changes = [(check, _diff(before, after)) for check, before, after in acceptance.changes]
        return Preview(keep_old, changes, worded(acceptance.notes), private_in(acceptance.notes))


def _about(result: Result) -> str:
    return f"{result.run_id} {result.suite} {result.case_id}"


def _diff(before: Any, after: Any) -> list[str]:
    """The lines that differ, with a few around them. A line that was only indented anew is the same."""
    texts = (json.dumps(value, ensure_ascii=False, indent=2, sort_keys=True) for value in (before, after))
    old, new = ([] if text == "null" else text.split("\n") for text in texts)
    old_bare, new_bare = ([line.strip(" ,") for line in side] for side in (old, new))
    matcher = SequenceMatcher(a=old_bare, b=new_bare, autojunk=False)
    lines = []
    for group in matcher.get_grouped_opcodes(2):
        for change, old_start, old_end, start, end in group:
            lines += [] if change == "equal" else [f"-{line}" for line in old[old_start:old_end]]
            lines += [f"{' ' if change == 'equal' else '+'}{line}" for line in new[start:end]]
        lines.append(" …")
    return lines[:-1]
