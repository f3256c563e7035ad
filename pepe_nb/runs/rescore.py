"""Applying today's checks to a stored run's replies, with no model call."""

import time
from dataclasses import replace

from pepe_nb.errors import PepeError
from pepe_nb.home import Home
from pepe_nb.runs.plan import case_columns
from pepe_nb.runs.result import Result
from pepe_nb.runs.scoring import scored
from pepe_nb.suites.case import Case, case_ids, messages_of
from pepe_nb.suites.grading import Verdict, grade, ungraded
from pepe_nb.text import plural
from pepe_nb.traces.trace import Trace, new_id


def rescore(home: Home, key: str | None) -> tuple[list[Result], list[str]]:
    """Store the new verdicts as a new run, and return them with any notes."""
    old_id, settings = home.history.find(key)
    suites = {name: home.suites.load(name) for name in settings["suites"]}
    by_id = {
        (name, case_id): case
        for name in suites
        for case_id, case in zip(case_ids(suites[name]), suites[name], strict=True)
    }
    before = [Result(**row) for row in home.history.results(old_id)]
    unclaimed = by_id.keys() - {(result.suite, result.case_id) for result in before}
    successors = _successors(before, {key: case for key, case in by_id.items() if key in unclaimed}, by_id)
    run_id, at = new_id()[:12], time.time()
    results = []
    for old in before:
        if case_id := successors.get((old.suite, old.case_id)):
            case = by_id[old.suite, case_id]
            result = replace(old, run_id=run_id, at=at, **case_columns(case, case_id))
            results.append(
                _regraded(home, result, case, same_question=case_id == old.case_id or case.name != old.case)
            )
    if not results:
        raise PepeError(f"None of run {old_id}'s cases is still in its suite. Start a new run.")
    home.history.begin(
        run_id, at, settings | {"rescored_from": old_id}, (result.to_dict() for result in results)
    )
    notes = []
    if gone := len({(old.suite, old.case_id) for old in before}) - len(successors):
        notes.append(f"Left out {plural(gone, 'case')} that the suite no longer has.")
    if not settings["options"]["cases"] and (new := len(by_id) - len(successors)):
        notes.append(
            f"Left out {plural(new, 'newer case')} with no stored reply; run the suite to cover those."
        )
    return results, notes


def _successors(
    before: list[Result], unclaimed: dict[tuple[str, str], Case], current: dict[tuple[str, str], Case]
) -> dict[tuple[str, str], str]:
    """Today's id for each stored case: its own, or that of a new case with its prompt or its name."""
    found = {}
    for old in before:
        key = old.suite, old.case_id
        if key in current:
            found[key] = old.case_id
        elif key not in found:
            alike = (
                k
                for k, case in unclaimed.items()
                if k[0] == old.suite and (case.prompt == old.prompt or case.name == old.case)
            )
            if heir := next(alike, None):
                found[key] = heir[1]
                del unclaimed[heir]
    return found


def _regraded(home: Home, result: Result, case: Case, *, same_question: bool) -> Result:
    if result.trace_id is None:
        return replace(result, checks=ungraded(case.expect, result.error or "not run"))
    trace = home.traces.get(result.trace_id)
    verdicts: list[Verdict] = []
    try:
        if not (same_question and _asked(trace, case)):
            raise PepeError(
                "the case's prompt, history or agent has changed, so the stored reply doesn't answer it"
            )
        if trace.outcome == "ok":
            # A judge's verdict stands while its rubric is the same.
            verdicts = grade(case.expect, trace, [] if result.status == "error" else result.checks)
    except PepeError as error:
        return scored(result, case, trace, [], str(error))
    return scored(result, case, trace, verdicts, None)


def _asked(trace: Trace, case: Case) -> bool:
    return trace.prompt == case.prompt and trace.history == messages_of(case)
