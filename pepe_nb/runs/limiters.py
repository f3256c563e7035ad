"""Reasons to stop early: a model that keeps failing, and a spent budget."""

from pepe_nb.runs.options import Options

# Failures in a row that stop a model. A server's can also come from a few awkward cases, so it gets more.
_PATIENCE = {"model": 3, "server": 10}


class Breaker:
    """Stops one model once it is clear that the rest of its cases would fail the same way."""

    def __init__(self) -> None:
        self.reason: str | None = None
        self._streak: list[str] = []

    def record(self, scope: str | None, error: str | None) -> None:
        if scope not in _PATIENCE:
            self._streak.clear()
            return
        self._streak.append(scope)
        if self._streak.count(scope) >= _PATIENCE[scope]:
            self.reason = self.reason or error


class Budget:
    """No case starts once it is spent; those in flight finish."""

    def __init__(self, options: Options) -> None:
        self.reason: str | None = None
        self._limits = {"max_cost": options.max_cost, "max_tokens_total": options.max_tokens_total}
        self._spent = dict.fromkeys(self._limits, 0.0)

    def spend(
        self, tokens_in: int | None, tokens_out: int | None, cost: float | None, *, answered: bool
    ) -> None:
        tokens = None if tokens_in is None or tokens_out is None else tokens_in + tokens_out
        for name, amount in (("max_cost", cost), ("max_tokens_total", tokens)):
            self._spent[name] += amount or 0
            if (limit := self._limits[name]) is None or self.reason:
                continue
            if amount is None and answered:
                self.reason = f"{name} can't be kept, because a turn's usage or cost was not reported"
            elif self._spent[name] >= limit:
                self.reason = f"the budget {name}={limit:g} was reached ({self._spent[name]:g} spent)"
