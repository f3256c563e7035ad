"""What the widgets say of a case or a result."""

from contextlib import suppress
from typing import NamedTuple

from markupsafe import Markup

from pepe_nb.checks.grading import assertions_of, asserts_nothing, failures
from pepe_nb.curation.privacy import sensitive_in
from pepe_nb.errors import PepeError
from pepe_nb.front.drafts import Refused
from pepe_nb.home import Home
from pepe_nb.runs.result import Result
from pepe_nb.runs.review import recorded_run, verdicts_on
from pepe_nb.suites.case import Case
from pepe_nb.suites.fields import in_words
from pepe_nb.suites.files import Entry
from pepe_nb.suites.promotion import SAY_WHAT_SHOULD
from pepe_nb.text import plural
from pepe_nb.traces.conversation import Conversation
from pepe_nb.traces.timeline import conversation_html, timeline_html
from pepe_nb.traces.trace import Trace
from pepe_nb.widgets.panel import Note

ASSERTS_NOTHING: Note = ("warn", "This case asserts nothing, so any reply passes.")
# What the library advises in Python's words, a page advises in its own.
_ON_A_PAGE = {
    f"; {SAY_WHAT_SHOULD}": "",
    "supply the whole text with prompt=": "type the whole of it under “Edit the case first”",
    "that ws.mark_tools can correct": "that you can correct under Tools",
    "with ws.mark_tools(lookups=[...])": "in the trace browser, under Tools",
    'Use tool_results="safe" or "recorded" (--tool-results)': "Choose safe or recorded tool results",
    "With actions=True (--actions)": "With “Assert its actions”",
    ", so promote this one with expect=, saying what should have happened": "",
    "keep_tool_results=True keeps": "“Keep the tool results” keeps",
    "for that, pass agent=.": "for that, name your agent (agent=, or --agent).",
    "passes expect": "passes these checks",
    "fails expect": "fails these checks",
}


class Outcome(NamedTuple):
    id: str | None
    notes: list[Note]
    sides: list[tuple[str, Markup | None]]


def outcome_of(home: Home, case: Case | None, result: Result) -> Outcome:
    """One result's verdicts, with what was recorded beside what happened now."""
    notes: list[Note] = [("bad", result.error)] if result.error else []
    for verdict in sorted([] if result.error else result.checks, key=lambda verdict: verdict["passed"]):
        key, expected = verdict["assertion"], verdict["expected"]
        if verdict["passed"]:
            notes.append(("good", in_words({key: expected if key == "actions" else [expected]})))
        else:
            notes += [("bad", line) for line in (verdict["reason"] or "failed").split("\n")]
    notes = [*(notes or [ASSERTS_NOTHING]), *(("plain", note) for note in result.notes)]
    recorded, new = recorded_run(home, case) if case else None, replay_of(home, result)
    who = "".join(f" · {name}" for name in (result.variant, result.model) if name != "default")
    sides = [
        ("The recorded failure" if case and case.from_failure else "Recorded", recorded),
        (f"Now{who}", new),
    ]
    return Outcome(result.trace_id, notes, [(title, _html(home, run)) for title, run in sides if run or new])


def replay_of(home: Home, result: Result) -> Trace | Conversation | None:
    if result.trace_id:
        with suppress(PepeError):  # its run has been deleted
            return home.traces.find(result.trace_id)
    return None


def on_recording(home: Home, case: Case) -> list[Note]:
    """How the case grades what it was made from. A pass is claimed only for the checks that were made."""
    if asserts_nothing(case.expect):
        return [ASSERTS_NOTHING]
    if not (run := recorded_run(home, case)):
        return []
    verdicts = verdicts_on(case, run, home.kinds())
    if case.from_failure and failures(verdicts):
        return [("good", "The failure that it was made from fails this case, as it should.")]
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


def newly_private(case: Case, before: Entry) -> list[str]:
    """The kinds of personal data that an edit would bring into a suite."""
    found = sensitive_in(case)
    known = sensitive_in(Case(**before)) if found and before else []
    return [kind for kind in found if kind not in known]


def privacy_warning(found: list[str]) -> Note:
    return "warn", f"This case holds {' and '.join(found)}, and suite files are meant for git."


def in_page_words(said: object) -> str:
    text = f"Can't be kept as a case: {said.why}." if isinstance(said, Refused) else str(said)
    for advice, instead in _ON_A_PAGE.items():
        text = text.replace(advice, instead)
    return text.partition(" Finish them with resume=")[0]  # the page has a button


def _html(home: Home, shown: Trace | Conversation | None) -> Markup | None:
    if isinstance(shown, Conversation):
        return Markup(conversation_html(shown, kinds=home.kinds(), styled=False))
    return Markup(timeline_html(shown, kinds=home.kinds(), styled=False)) if shown else None
