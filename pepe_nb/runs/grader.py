"""Applying a case's checks within a run: its judges' calls, their cost, and a deadline."""

from collections.abc import Callable, Sequence
from functools import partial

from pepe_nb.agents.player import Clients
from pepe_nb.checks.checks import CHECKS
from pepe_nb.checks.grading import Verdict, agrade, grade, may_wait
from pepe_nb.errors import PepeError
from pepe_nb.jsonio import digest
from pepe_nb.models.faults import Fault
from pepe_nb.runs.limiters import Budget
from pepe_nb.runs.plan import Attempt, Plan
from pepe_nb.runs.playing import Deadline, within
from pepe_nb.suites.case import setting_for
from pepe_nb.text import hide, map_text
from pepe_nb.traces.message import Message
from pepe_nb.traces.trace import Trace


class Grader:
    def __init__(self, plan: Plan, clients: Clients, budget: Budget, secrets: list[str]) -> None:
        self._plan, self._clients, self._budget, self._secrets = plan, clients, budget, secrets

    async def grade(
        self, attempt: Attempt, trace: Trace, repeat: int
    ) -> tuple[list[Verdict], BaseException | None]:
        """The verdicts, or why there can be none."""
        expect, verdicts = attempt.case.expect, list[Verdict]()
        ask = partial(self._ask, repeat) if self._plan.judges else None
        setting = setting_for(attempt.case, self._plan.kinds, ask, attempt.standing)

        async def slowly() -> None:
            verdicts.extend(await agrade(expect, trace, setting))

        try:
            if not may_wait(expect, trace):
                verdicts = grade(expect, trace, setting)
            elif failure := await within(Deadline(self._plan.options.timeout), slowly()):
                return [], failure
            if trace.hidden:  # the earlier verdicts were stored with keys hidden too
                hidden = map_text(verdicts, lambda text: hide(text, self._secrets))
                return _despite_hiding(hidden, attempt.standing), None
            return verdicts, None
        except PepeError as error:
            return [], error

    async def _ask(
        self, repeat: int, name: str | None, system: str, text: str, readable: Callable[[str], bool]
    ) -> str:
        model = self._plan.judges[name]
        try:
            answer = await self._clients[model].ask(
                system,
                [Message("user", hide(text, self._secrets))],
                repeat=repeat,
                keep=lambda answer: not answer.problem and readable(answer.text),
            )
        except Fault as fault:
            raise Fault(f"the judge {model.name} failed: {fault}", fault.scope) from None
        self._budget.spend(answer.usage)
        return "" if answer.problem else answer.text


def _despite_hiding(verdicts: list[Verdict], standing: Sequence[Verdict]) -> list[Verdict]:
    """A stored trace no longer has the key that it leaked, so a check that looks for one can't be redone."""
    given = {digest(verdict["assertion"], verdict["expected"]): verdict for verdict in standing}
    kept = []
    for verdict in verdicts:
        key = verdict["assertion"]
        earlier = given.get(digest(key, verdict["expected"]))
        if key in ("not_contains", "matches") or (key in CHECKS and CHECKS[key].custom):
            if earlier is None and verdict["passed"]:
                raise PepeError(
                    f"a key in this trace was hidden when it was stored, so {key} can't be checked"
                )
            verdict = earlier or verdict
        kept.append(verdict)
    return kept
