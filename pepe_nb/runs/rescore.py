"""Applying today's checks to a stored run's replies, with no model call."""

import time
from dataclasses import replace

from pepe_nb.checks.grading import grade
from pepe_nb.errors import PepeError
from pepe_nb.home import Home
from pepe_nb.runs.plan import case_columns
from pepe_nb.runs.result import Result
from pepe_nb.runs.scoring import scored, unanswered
from pepe_nb.suites.case import Case, case_ids
from pepe_nb.text import plural
from pepe_nb.traces.trace import new_id

Key = tuple[str, str]  # suite, case id
_CHANGED = "the case's prompt, history or agent has changed, so there is no stored reply to it"


def rescore(home: Home, key: str | None) -> tuple[list[Result], list[str]]:
    """Store the new verdicts as a new run, and return them with any notes."""
    old_id, settings = home.history.find(key)
    current: dict[Key, Case] = {}
    for suite in settings["suites"]:
        cases = home.suites.load(suite)
        current |= {(suite, case_id): case for case_id, case in zip(case_ids(cases), cases, strict=True)}
    before = [Result(**row) for row in home.history.results(old_id)]
    stored = {(old.suite, old.case_id): old for old in before}
    heirs = _heirs(stored, current)
    run_id, at = new_id()[:12], time.time()
    results = []
    for old in before:
        if heir := heirs.get((old.suite, old.case_id)):
            case = current[heir]
            result = replace(old, run_id=run_id, at=at, **case_columns(case, heir[1]))
            same = heir[1] == old.case_id or _same_question(old, case)
            results.append(_regraded(home, result, case) if same else unanswered(result, case, _CHANGED))
    if not results:
        raise PepeError(f"None of run {old_id}'s cases is still in its suite. Start a new run.")
    origin = {"rescored_from": settings.get("rescored_from", old_id)}
    home.history.begin(run_id, at, settings | origin, (result.to_dict() for result in results))
    notes = []
    if gone := len(stored) - len(heirs):
        notes.append(f"Left out {plural(gone, 'case')} that the suite no longer has.")
    if not settings["options"]["cases"] and (new := len(current) - len(heirs)):
        notes.append(f"Left out {plural(new, 'newer case')} with no stored reply; run the suite for those.")
    return results, notes


def _heirs(stored: dict[Key, Result], current: dict[Key, Case]) -> dict[Key, Key]:
    """Today's case for each stored one: itself, or a new one with its prompt or its name."""
    heirs = {key: key for key in stored if key in current}
    unclaimed = {key: case for key, case in current.items() if key not in stored}
    for key, old in stored.items():
        alike = (
            other
            for other, case in unclaimed.items()
            if other[0] == old.suite and (case.prompt == old.prompt or case.name == old.case)
        )
        if key not in heirs and (heir := next(alike, None)):
            heirs[key] = heir
            del unclaimed[heir]
    return heirs


def _same_question(old: Result, case: Case) -> bool:
    """Whether the case would have its old id under its old name."""
    return old.case_id.startswith(case_ids([case.model_copy(update={"name": old.case})])[0])


def _regraded(home: Home, result: Result, case: Case) -> Result:
    if result.trace_id is None:
        return unanswered(result, case, result.error or "not run", result.status)
    trace = home.traces.get(result.trace_id)
    # A judge's verdict stands while its rubric is the same.
    judged = [] if result.status == "error" else result.checks
    try:
        return scored(
            result, case, trace, grade(case.expect, trace, judged) if trace.outcome == "ok" else [], None
        )
    except PepeError as error:
        return scored(result, case, trace, [], str(error))
