"""Carrying out a plan: scheduling, grading, storing and stopping."""

import asyncio
from collections import Counter, deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from pepe_nb.agents.player import Clients, Player, Scene
from pepe_nb.errors import PepeError
from pepe_nb.home import Home
from pepe_nb.models.faults import Fault
from pepe_nb.recording.turn import describe
from pepe_nb.runs.grader import Grader
from pepe_nb.runs.limiters import Breaker, Budget
from pepe_nb.runs.plan import Attempt, Plan
from pepe_nb.runs.playing import Interrupted, Try, fault_scope
from pepe_nb.runs.result import NO_VARIANT, Result
from pepe_nb.runs.scoring import scored, unanswered
from pepe_nb.runs.settings import settings_for
from pepe_nb.runs.user import User
from pepe_nb.suites.case import earlier_of, prompts_of
from pepe_nb.text import hide, known_secrets, map_text, may_hold, plural
from pepe_nb.traces.conversation import as_one
from pepe_nb.traces.secrets import without_secrets
from pepe_nb.traces.trace import Trace


class Runner:
    """One run. `plan.results` is current at every moment, and each result is stored before it is shown there.

    Args:
        on_result: Called on the run's loop with each finished attempt's position and result.
    """

    def __init__(
        self, home: Home, plan: Plan, on_result: Callable[[int, Result], None] | None = None
    ) -> None:
        self.plan, self.home, self._on_result = plan, home, on_result
        self.counts = Counter(attempt.result.status for attempt in plan.attempts if not attempt.due)
        self.interrupted = False
        self._options = plan.options
        self._budget = Budget(plan.options)
        self._breakers: dict[str, Breaker] = {}
        self._clients = Clients(home.responses if plan.options.cache else None)
        self._secrets: list[str] = []
        self._grader = Grader(plan, self._clients, self._budget, self._secrets)
        self._workers: list[asyncio.Task[None]] = []

    def prepare(self) -> None:
        """Start local models and store the run's outline. It blocks."""
        plan = self.plan
        if not self.interrupted:
            plan.start_models()
        self._secrets += known_secrets(plan.secrets())
        self.home.traces.hide(self._secrets)
        for attempt in plan.attempts:
            attempt.result = self._without_keys(attempt.result)
        if self._options.resume is None:
            rows = (result.to_dict() for result in plan.results)
            settings = settings_for(plan, self.home.path)
            self.home.history.begin(plan.run_id, plan.attempts[0].result.at, settings, rows)

    def stop(self) -> None:
        """Cancel what is in flight and start nothing more. Safe from any thread."""
        self.interrupted = True
        for worker in self._workers:
            with suppress(RuntimeError):  # its loop has closed
                worker.get_loop().call_soon_threadsafe(worker.cancel)

    async def run(self) -> None:
        # Each model has its own queue, so one that is slow or paused can't hold up the others' cases.
        # Local models share one, a case at a time: each takes every core, so two at once crawl.
        lanes: dict[str | None, deque[int]] = {}
        for position, attempt in enumerate(self.plan.attempts):
            if attempt.due:
                name = None if self._takes_the_machine(attempt.player) else attempt.result.model
                lanes.setdefault(name, deque()).append(position)
        slots = asyncio.Semaphore(self._options.concurrency)
        self._workers = [
            asyncio.create_task(self._work(lane, slots))
            for index in range(min(self._options.concurrency, len(self.plan.attempts)))
            for name, lane in lanes.items()
            if index < (1 if name is None else len(lane))
        ]
        try:
            await asyncio.gather(*self._workers)
        except Interrupted:
            self.interrupted = True
        except asyncio.CancelledError:
            if not self.interrupted:  # the caller's task was cancelled, and must see that
                self.interrupted = True
                raise
        except PepeError as error:
            raise PepeError(
                f"{error}\nThe run was stopped. Continue it with resume={self.plan.run_id!r}."
            ) from None
        finally:
            for worker in self._workers:
                worker.cancel()
            await asyncio.gather(*self._workers, return_exceptions=True)
            await self._clients.close()

    def notes(self) -> list[str]:
        """What the user should know once the run is over."""
        results = self.plan.results
        notes = [
            f"Stopped {name}: {breaker.reason}" for name, breaker in self._breakers.items() if breaker.reason
        ]
        flags = Counter(note for result in results for note in result.notes)
        notes += [f"In {plural(count, 'result')}, {note}." for note, count in flags.items()]
        if any(result.cost_estimated for result in results) and self._options.max_cost is not None:
            notes.append("max_cost was kept on costs estimated from list prices.")
        if left := sum(result.status == "cancelled" for result in results):
            why = (
                self._budget.reason
                if self._budget.reason and not self.interrupted
                else "the run was interrupted"
            )
            run_id = self.plan.run_id
            notes.append(
                f"{left:,} of {len(results):,} results are cancelled: {why}. "
                f"Finish them with resume={run_id!r} (--resume {run_id})."
            )
        return list(map(self._hide, notes))

    async def _work(self, lane: deque[int], slots: asyncio.Semaphore) -> None:
        while lane:
            position = lane.popleft()
            attempt = self.plan.attempts[position]
            await self._clients.unpaused(attempt.result.model)
            async with slots:
                if self.interrupted or self._budget.reason:
                    return
                await self._keep(position, *await self._attempt(attempt, attempt.result.repeat))
                try:
                    await self._confirm(position, attempt)
                finally:
                    self.counts[attempt.result.status] += 1
                    if self._on_result:
                        self._on_result(position, attempt.result)

    async def _keep(self, position: int, result: Result, turns: list[Trace]) -> None:
        result = self._without_keys(result)
        self.home.history.put(position, result.to_dict(), turns)
        try:
            await asyncio.sleep(0)  # a commit is dear, so the results of one moment share it
        finally:
            self.home.history.flush()
            self.plan.attempts[position].result = result

    async def _confirm(self, position: int, attempt: Attempt) -> None:
        """Try an apparent regression again. The row keeps its first try, so that no rate is flattered."""
        first, options = attempt.result, self._options
        if not options.confirm or first.status != "failed" or first.known_failure:
            return
        for extra in range(1, options.confirm + 1) if self.plan.regressed(first.to_dict()) else ():
            if self._budget.reason or attempt.result.flaky:
                return
            # A repeat number of its own, or the cache would give the same answer.
            again, _ = await self._attempt(attempt, first.repeat + extra * options.repeats)
            retries = [*attempt.result.retries, again.status]
            await self._keep(position, replace(first, retries=retries, flaky=again.passed), [])

    async def _attempt(self, attempt: Attempt, repeat: int) -> tuple[Result, list[Trace]]:
        """The result, with the new turns to store."""
        result, case = attempt.result, attempt.case
        name = result.model if result.variant == NO_VARIANT else f"{result.variant} on {result.model}"
        name = name if attempt.player else "the judge"
        breaker = self._breakers.setdefault(name, Breaker())
        if breaker.reason:
            error = self._hide(f"not run: {name} was stopped after repeated failures: {breaker.reason}")
            return replace(
                unanswered(result, case, error), trace_id=attempt.stored.id if attempt.stored else None
            ), []
        turns = await self._play(attempt, attempt.player, repeat) if attempt.player else []
        trace = attempt.stored or (
            as_one(turns, turns[0].conversation) if turns[0].conversation else turns[0]
        )
        verdicts, failure = ([], None) if trace.problem else await self._grader.grade(attempt, trace, repeat)
        error_text = self._hide(describe(failure)) if failure else None
        if attempt.player:
            breaker.record(fault_scope(trace), trace.problem)
        elif not trace.problem:
            breaker.record(failure.scope if isinstance(failure, Fault) else None, error_text)
        # Keys are hidden only now, so that a check for a leaked one still sees it.
        if (safe := without_secrets(trace, self._secrets)) is not trace:
            turns = [without_secrets(turn, self._secrets) for turn in turns]
        return scored(result, case, safe, verdicts, error_text), turns

    async def _play(self, attempt: Attempt, player: Player, repeat: int) -> list[Trace]:
        case, options = attempt.case, self._options
        user = User(prompts_of(case), self.plan.user if case.is_conversation else None, options.max_turns)
        scene = Scene(case, repeat, options.tool_results, self.plan.kinds)
        one = Try(player, scene, user, earlier_of(case), options.timeout)
        if options.executor:
            turns, spent = await one.play_in(options.executor, options.concurrency)
        else:
            turns, spent = await one.play(self._clients)
        for turn in turns:
            self._budget.spend(turn, answered=not turn.problem)
        for usage in spent:
            self._budget.spend(usage)
        return turns

    def _takes_the_machine(self, player: Player | None) -> bool:
        helpers = any(model.api == "local" and not model.recordings for model in self.plan.helpers())
        return helpers or (player is not None and player.takes_the_machine)

    def _without_keys(self, result: Result) -> Result:
        """A row repeats its case too, and a check for a leaked key may spell the key out."""
        if not (self._secrets and may_hold(repr(row := result.to_dict()), self._secrets)):
            return result
        return Result(**map_text(row, self._hide))

    def _hide(self, text: str) -> str:
        return hide(text, self._secrets)
