"""Giving a try its verdict: the checks, the judges' calls under a deadline, and the budget they share."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from pepe_nb.agents.player import Clients
from pepe_nb.checks.checks import CHECKS
from pepe_nb.checks.grading import Setting, Verdict, agrade, failures, grade, may_wait
from pepe_nb.errors import Fault, PepeError, describe
from pepe_nb.jsonio import digest
from pepe_nb.promotion.redact import with_stand_ins
from pepe_nb.runs import evidence
from pepe_nb.runs.options import Options
from pepe_nb.runs.plan import Attempt, Plan
from pepe_nb.runs.playing import Deadline, fault_scope, within
from pepe_nb.runs.result import Graded
from pepe_nb.suites.case import Case, setting_for
from pepe_nb.text import hide
from pepe_nb.traces.finish import finish_problem
from pepe_nb.traces.message import Message
from pepe_nb.traces.step import Step
from pepe_nb.traces.trace import Trace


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


class Grader:
    def __init__(self, plan: Plan, clients: Clients, budget: Budget, secrets: list[str]) -> None:
        self._plan, self._clients, self._budget, self._secrets = plan, clients, budget, secrets

    async def grade(self, attempt: Attempt, trace: Trace, repeat: int) -> Graded:
        case, missed = attempt.case, evidence.misses(trace)
        # A crash or a loop may well come of a miss. A fault of the model's or its server's does not.
        if trace.problem and not (
            missed and fault_scope(trace) == "case" and not finish_problem(trace.finish)
        ):
            return Graded("error", [trace.problem])
        ask = partial(self._ask, repeat) if self._plan.judges else None
        setting = setting_for(case, self._plan.kinds, ask, attempt.standing)
        trace = with_stand_ins(trace, case)
        try:
            if missed:
                return await self._after_a_miss(case, trace, setting)
            verdicts = await self._verdicts(case.expect, trace, setting)
            stuck = evidence.why_stuck(trace) if failures(verdicts) else None
            if stuck and not await self._wrongs(case, trace, setting):
                return Graded("diverged", [stuck])
        except PepeError as error:
            return Graded("error", [describe(error)], scope=error.scope if isinstance(error, Fault) else None)
        if reasons := failures(verdicts):
            return Graded("failed", reasons, verdicts)
        if why := evidence.why_unfinished(trace, case):
            return Graded("error", [why])
        return Graded("passed", [], verdicts)

    async def _after_a_miss(self, case: Case, trace: Trace, setting: Setting) -> Graded:
        """It has no verdict, unless it had done wrong already, or went on to take every expected action."""
        wrongs = await self._wrongs(case, evidence.before_misled(trace, case.expect, setting), setting)
        if wrongs and trace.problem:
            return Graded("error", [trace.problem, *wrongs])
        if wrongs:
            return Graded("failed", wrongs, await self._verdicts(case.expect, trace, setting))
        if not trace.problem and evidence.actions_decide(case.expect, trace, setting):
            verdicts = await self._verdicts(case.expect, trace, setting)
            if not failures(verdicts):
                return Graded("passed", [], verdicts)
        return Graded("diverged", [evidence.why_diverged(trace)])

    async def _wrongs(self, case: Case, start: Trace, setting: Setting) -> list[str]:
        """What the start of a try did that it must not do."""
        forbidden = evidence.prohibitions(case.expect)
        verdicts = await self._verdicts(forbidden, start, replace(setting, unfinished=True))
        return failures(one for one in verdicts if one["assertion"] in forbidden and "lacks" not in one)

    async def _verdicts(self, expect: dict[str, Any], trace: Trace, setting: Setting) -> list[Verdict]:
        """Raises PepeError if there can be none."""
        verdicts: list[Verdict] = []

        async def slowly() -> None:
            verdicts.extend(await agrade(expect, trace, setting))

        if not may_wait(expect, trace):
            verdicts = grade(expect, trace, setting)
        elif failure := await within(Deadline(self._plan.options.timeout), slowly()):
            raise failure if isinstance(failure, PepeError) else PepeError(describe(failure))
        if trace.hidden:  # the earlier verdicts were stored with keys hidden too
            return _despite_hiding(hide(verdicts, self._secrets), setting.standing)
        return verdicts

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
