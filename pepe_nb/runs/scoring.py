"""Filling in a result from its trace and verdicts."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from pepe_nb.checks.grading import Verdict, failures, ungraded
from pepe_nb.runs.result import Result
from pepe_nb.suites.case import Case
from pepe_nb.text import clean, map_text
from pepe_nb.traces.trace import Trace


def scored(
    result: Result, case: Case, trace: Trace, verdicts: Iterable[Verdict], error: str | None
) -> Result:
    """The finished result. With an error, whether the run's or a check's, nothing has passed."""
    if trace.outcome != "ok":
        error = trace.error or f"the run's outcome was {trace.outcome!r}"
    checks: list[Any] = map_text(ungraded(case.expect, error) if error else list(verdicts), clean)
    reasons = [clean(error)] if error else failures(checks)
    if reasons and not error:  # a denied call is the likely cause, and its reason says how to allow it
        denied = {c.name: c.reason for c in trace.calls if c.status == "denied" and c.reason}
        reasons += [
            clean(f"{name} was {why}") for name, why in denied.items() if why not in " ".join(reasons)
        ]
    return replace(
        result,
        status="error" if error else "failed" if reasons else "passed",
        failures=reasons,
        checks=checks,
        error=error and clean(error),
        reply=trace.reply,
        tools=trace.tools,
        calls=[
            {"name": clean(c.name or ""), "args": map_text(c.args, clean), "status": c.status}
            for c in trace.calls
        ],
        notes=notes_on(trace),
        seconds=trace.seconds,
        tokens_in=trace.tokens_in,
        tokens_out=trace.tokens_out,
        cost=trace.cost,
        cached=trace.cached,
        trace_id=trace.id,
    )


def unanswered(result: Result, case: Case, reason: str, status: str = "error") -> Result:
    """The result of a case that has no run to grade."""
    checks = map_text(ungraded(case.expect, reason), clean)
    return replace(result, status=status, error=reason, failures=[reason], checks=checks, trace_id=None)


def notes_on(trace: Trace) -> list[str]:
    notes: list[str] = []
    for step in trace.steps:
        if step.kind == "usage":
            notes += step.notes
        elif step.status == "unrecorded":
            notes.append(f"a call to {step.name} had no recorded result, and got an error")
        elif step.clipped and step.cached:
            notes.append(f"the recording of {step.name} was clipped, so the model saw only its start")
    return list(dict.fromkeys(map(clean, notes)))
