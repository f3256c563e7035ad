"""Reasons to stop early: a model that keeps failing, and a spent budget."""

from pepe_nb.runs.options import Options
from pepe_nb.traces.step import Step
from pepe_nb.traces.trace import Trace

# Failures in a row that stop a model. A server's can also come from a few awkward cases, so it gets more.
_PATIENCE = {"model": 3, "server": 10, "request": 5}


class Breaker:
    """Stops one model once it is clear that the rest of its cases would fail the same way."""

    def __init__(self) -> None:
        self.reason: str | None = None
        self._streak: list[tuple[str, str | None]] = []

    def record(self, scope: str | None, error: str | None) -> None:
        if scope not in _PATIENCE:
            self._streak.clear()
            return
        # A refused request may be one case's own fault, so only the same refusal counts.
        self._streak.append(fault := (scope, error if scope == "request" else None))
        if self._streak.count(fault) >= _PATIENCE[scope]:
            self.reason = self.reason or error


class Budget:
    """No case starts once it is spent; those in flight finish."""

    def __init__(self, options: Options) -> None:
        self.reason: str | None = None
        self._limits = {"max_cost": options.max_cost, "max_tokens_total": options.max_tokens_total}
        self._spent = dict.fromkeys(self._limits, 0.0)

    def spend(self, usage: Trace | Step, *, answered: bool = True) -> None:
        if usage.cached:
            return
        tokens = (
            None
            if usage.tokens_in is None or usage.tokens_out is None
            else usage.tokens_in + usage.tokens_out
        )
        for name, amount in (("max_cost", usage.cost), ("max_tokens_total", tokens)):
            self._spent[name] += amount or 0
            if (limit := self._limits[name]) is None or self.reason:
                continue
            if amount is None and answered:
                self.reason = f"{name} can't be kept, because a turn's usage or cost was not reported"
            elif self._spent[name] >= limit:
                self.reason = f"the budget {name}={limit:g} was reached ({self._spent[name]:g} spent)"
