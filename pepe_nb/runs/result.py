"""One row of the results frame, before pandas, and how it is filled in."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pepe_nb.checks.grading import Verdict, notes_of, ungraded
from pepe_nb.promotion.customer import question_in
from pepe_nb.suites.case import Case
from pepe_nb.text import clean, cleaned, shorten
from pepe_nb.traces.conversation import is_conversation_id
from pepe_nb.traces.message import as_chat
from pepe_nb.traces.trace import Trace

NO_VARIANT = "default"


@dataclass(kw_only=True)
class Result:
    """A case, tried once by one variant on one model. It is `cancelled` until it has been run."""

    run_id: str
    suite: str
    case: str
    case_id: str
    agent: str
    model: str
    repeat: int
    status: str = "cancelled"
    failures: list[str] = field(default_factory=list)
    checks: list[Verdict] = field(default_factory=list)
    prompt: str
    reply: str | None = None
    tools: list[str] = field(default_factory=list)
    seconds: float | None = None
    tokens_in: int | None = None
    tokens_cached: int | None = None
    tokens_out: int | None = None
    cost: float | None = None
    cached: bool = False
    trace_id: str | None = None
    error: str | None = None
    notes: list[str] = field(default_factory=list)
    calls: list[dict[str, Any]] = field(default_factory=list)
    recorded: str | None = None
    recorded_tools: list[str] = field(default_factory=list)
    at: float
    case_hash: str
    agent_hash: str
    variant: str = NO_VARIANT
    run_name: str | None = None
    known_failure: bool = False
    flaky: bool = False
    retries: list[str] = field(default_factory=list)
    turns: int = 1
    transcript: list[dict[str, Any]] = field(default_factory=list)
    cost_estimated: bool = False
    system_prompt: str | None = None
    meta: dict[str, Any] = field(default_factory=dict)
    from_trace: str | None = None
    setup_hash: str | None = None  # of the case's own prompt and tools, if they made the agent

    @property
    def passed(self) -> bool:
        return self.status == "passed"

    @property
    def unfinished(self) -> bool:
        """Whether it has no verdict yet, so that a resume would run it."""
        return self.status in ("cancelled", "error")

    @property
    def key(self) -> tuple[str, str, str, str, int]:
        return self.suite, self.case_id, self.variant, self.model, self.repeat

    def to_dict(self) -> dict[str, Any]:
        return dict(vars(self))

    def but(self, **changes: Any) -> "Result":
        """`dataclasses.replace` without its cost, which shows in a replay's profile."""
        other = object.__new__(Result)
        vars(other).update(vars(self), **changes)
        return other


class Graded(NamedTuple):
    """A try's status, with the reasons if it did not pass.

    Attributes:
        verdicts: None where it has no verdict.
        scope: Whose fault it was, if a judge failed.
    """

    status: str
    reasons: list[str]
    verdicts: list[Verdict] | None = None
    scope: str | None = None


def scored(result: Result, case: Case, trace: Trace, graded: Graded) -> Result:
    """The finished result. Without a verdict, no check has passed."""
    reasons, failed = list(map(clean, graded.reasons)), graded.status == "failed"
    error = reasons[0] if graded.verdicts is None else None
    checks = cleaned(ungraded(case.expect, error) if error else graded.verdicts)
    whole = is_conversation_id(trace.id)
    if failed:
        reasons += map(clean, _denials(trace, " ".join(reasons)))
        reasons += _still_asking(trace, case) if whole else []
    return result.but(
        status=graded.status,
        failures=reasons,
        checks=checks,
        error=error,
        reply=trace.reply,
        tools=trace.tools,
        calls=[
            {"name": call.name or "", "args": cleaned(call.args), "status": call.status}
            for call in trace.calls
        ],
        notes=list(dict.fromkeys([*notes_on(trace), *notes_of(checks)])),
        seconds=trace.seconds,
        tokens_in=trace.tokens_in,
        tokens_cached=None if trace.tokens_in is None else _tokens_cached(trace),
        tokens_out=trace.tokens_out,
        cost=trace.cost,
        cost_estimated=trace.cost_estimated,
        cached=trace.cached,
        trace_id=trace.id,
        system_prompt=trace.system_prompt or result.system_prompt,
        turns=1 + sum(step.kind == "user" for step in trace.steps) if whole else 1,
        transcript=_transcript(trace) if whole else [],
        flaky=result.flaky and failed,
        retries=result.retries if failed else [],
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
        if step.clipped and step.cached:
            notes.append(f"the recording of {step.name} was clipped, so the model saw only its start")
    return list(dict.fromkeys(map(clean, notes)))


def _tokens_cached(trace: Trace) -> int:
    return sum(step.tokens_cached or 0 for step in trace.steps if step.kind == "usage")


def _denials(trace: Trace, said: str) -> list[str]:
    denied = {call.name: call.reason for call in trace.calls if call.status == "denied" and call.reason}
    return [f"{name} was {why}" for name, why in denied.items() if why not in said]


def _still_asking(trace: Trace, case: Case) -> list[str]:
    """It may be why an action is missing."""
    question = question_in(trace.reply) if trace.source == "eval" and case.expect.get("actions") else ""
    if question in ("", question_in(case.recorded)):
        return []
    return [f'the agent was still asking when the customer stopped: "{shorten(question, 200)}"']


def _transcript(trace: Trace) -> list[dict[str, Any]]:
    """The messages, with a mark on each that the default customer added or moved."""
    chat: list[dict[str, Any]] = cleaned(as_chat(trace.messages()))
    later = iter([message for message in chat if message["role"] == "user"][1:])
    message: dict[str, Any] = {}
    for step in trace.steps:
        if step.kind == "user" and step.text and not step.nested:
            message = next(later, {})
        elif step.kind == "customer" and step.name in ("added", "moved"):
            message[step.name] = True
    return chat
