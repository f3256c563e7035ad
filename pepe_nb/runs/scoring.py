"""Filling in a result from its turns and verdicts."""

from collections.abc import Iterable
from typing import Any

from pepe_nb.checks.grading import Verdict, failures, notes_of, ungraded
from pepe_nb.runs.result import Result
from pepe_nb.suites.case import Case
from pepe_nb.text import clean, cleaned
from pepe_nb.traces.conversation import is_conversation_id
from pepe_nb.traces.message import as_chat
from pepe_nb.traces.trace import Trace


def scored(
    result: Result, case: Case, trace: Trace, verdicts: Iterable[Verdict], error: str | None
) -> Result:
    """The finished result. With an error, whether the turn's or a check's, nothing has passed."""
    error = trace.problem or error
    checks: list[Any] = cleaned(ungraded(case.expect, error) if error else list(verdicts))
    reasons = [error] if error else failures(checks)
    if reasons:
        reasons += [*(() if error else _denials(trace, " ".join(reasons))), *_left_the_recording(trace)]
    whole = is_conversation_id(trace.id)
    return result.but(
        status="error" if error else "failed" if reasons else "passed",
        failures=list(map(clean, reasons)),
        checks=checks,
        error=error and clean(error),
        reply=trace.reply,
        tools=trace.tools,
        calls=[
            {"name": call.name or "", "args": cleaned(call.args), "status": call.status}
            for call in trace.calls
        ],
        notes=list(dict.fromkeys([*notes_on(trace), *notes_of(checks)])),
        seconds=trace.seconds,
        tokens_in=trace.tokens_in,
        tokens_out=trace.tokens_out,
        cost=trace.cost,
        cost_estimated=trace.cost_estimated,
        cached=trace.cached,
        trace_id=trace.id,
        system_prompt=trace.system_prompt or result.system_prompt,
        turns=1 + sum(step.kind == "user" for step in trace.steps) if whole else 1,
        transcript=cleaned(as_chat(trace.messages())) if whole else [],
        flaky=result.flaky and bool(reasons) and not error,
        retries=result.retries if reasons and not error else [],
    )


def unanswered(result: Result, case: Case, reason: str, status: str = "error") -> Result:
    """The result of a case that has nothing to grade."""
    checks = ungraded(case.expect, reason := clean(reason))
    error = None if status == "skipped" else reason
    return result.but(status=status, error=error, failures=[reason], checks=checks, trace_id=None)


def notes_on(trace: Trace) -> list[str]:
    notes: list[str] = []
    for step in trace.steps:
        notes += step.notes
        if step.status == "unrecorded":
            notes.append(f"a call to {step.name} had no recorded result, and got an error")
        elif step.clipped and step.cached:
            notes.append(f"the recording of {step.name} was clipped, so the model saw only its start")
    return list(dict.fromkeys(map(clean, notes)))


def _denials(trace: Trace, said: str) -> list[str]:
    denied = {call.name: call.reason for call in trace.calls if call.status == "denied" and call.reason}
    return [f"{name} was {why}" for name, why in denied.items() if why not in said]


def _left_the_recording(trace: Trace) -> list[str]:
    """It may explain a crash or a loop, as well as a failed check."""
    names = ", ".join(dict.fromkeys(call.name or "" for call in trace.calls if call.status == "unrecorded"))
    return [f"the replay left the recording: it has no result for a call to {names}"] if names else []
