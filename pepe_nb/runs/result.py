"""One row of the results frame, before pandas."""

from dataclasses import dataclass, field
from typing import Any

from pepe_nb.checks.grading import Verdict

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
