"""Carrying out a plan: scheduling, grading, storing and stopping."""

import asyncio
from asyncio import FIRST_EXCEPTION
from collections import Counter, deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from pepe_nb.agents.fingerprint import Outline
from pepe_nb.agents.player import Clients, Player
from pepe_nb.errors import PepeError
from pepe_nb.home import Home
from pepe_nb.notes import Note
from pepe_nb.runs.changed_tools import rename_notes
from pepe_nb.runs.customer import Customer
from pepe_nb.runs.grader import Budget, Grader
from pepe_nb.runs.plan import Attempt, Plan
from pepe_nb.runs.playing import Interrupted, Try, fault_scope
from pepe_nb.runs.result import NO_VARIANT, Result, scored, unanswered
from pepe_nb.runs.resuming import outlines_of, settings_for
from pepe_nb.runs.review import fails_as_known
from pepe_nb.suites.case import earlier_of
from pepe_nb.text import hide, known_secrets, plural, shorten
from pepe_nb.traces.conversation import as_one
from pepe_nb.traces.secrets import without_secrets
from pepe_nb.traces.trace import Trace

# Failures in a row that stop a model. A server's can also come from a few awkward cases, so it gets more.
_PATIENCE = {"unsafe": 1, "model": 3, "server": 10, "request": 5}
_STORING_SECONDS = 0.05  # the longest that a result waits for others to share its commit
_NOT_AS_KNOWN = "it is marked known_failure, but this is not the failure that was known"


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
        self._outlines: dict[str, Outline] = {}
        self._unstored: dict[int, Result] = {}
        self._confirming: set[int] = set()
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
            self._outlines = outlines_of(self._options, self.home.path)
            settings = {"outlines": self._outlined()} | settings_for(plan, self.home.path)
            self.home.history.begin(plan.run_id, plan.attempts[0].result.at, settings, rows)
            return
        for position, attempt in enumerate(plan.attempts):
            if attempt.result.status == "cancelled":  # it may have had a verdict that no longer stands
                self.home.history.put(position, attempt.result.to_dict(), [])
        self.home.history.flush()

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
            await self._until_done()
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
            await self._clients.close()
        if self._outlines:
            self.home.history.amend(self.plan.run_id, "outlines", self._outlined())

    async def _until_done(self) -> None:
        going = set(self._workers)
        try:
            while going:
                done, going = await asyncio.wait(going, timeout=_STORING_SECONDS, return_when=FIRST_EXCEPTION)
                for worker in done:
                    worker.result()
                self._store()
        finally:
            for worker in self._workers:
                worker.cancel()
            await asyncio.gather(*self._workers, return_exceptions=True)
            self._store()

    def _outlined(self) -> list[tuple[str, dict[str, Any]]]:
        return [(variant, outline.to_dict()) for variant, outline in self._outlines.items()]

    def notes(self) -> list[Note]:
        """What the user should know once the run is over."""
        results = self.plan.results
        notes = [
            Note("model_stopped", self._hide(name), reason=self._hide(breaker.reason))
            for name, breaker in self._breakers.items()
            if breaker.reason
        ]
        for text, count in Counter(note for result in results for note in result.notes).items():
            notes.append(Note("on_results", text=text.removesuffix("."), results=plural(count, "result")))
        notes += rename_notes(self.plan.attempts, results)
        notes += [Note("run_diverged", repr(shorten(r.case, 40))) for r in results if r.status == "diverged"]
        if left := sum(result.status == "cancelled" for result in results):
            why = (not self.interrupted and self._budget.reason) or "the run was interrupted"
            notes.append(Note("run_unfinished", self.plan.run_id, left=left, total=len(results), why=why))
        return notes

    async def _work(self, lane: deque[int], slots: asyncio.Semaphore) -> None:
        while lane:
            position = lane.popleft()
            attempt = self.plan.attempts[position]
            await self._clients.unpaused(attempt.result.model)
            async with slots:
                if self.interrupted or self._budget.reason:
                    return
                result, turns = await self._attempt(attempt, attempt.result.repeat)
                result = self._keep(position, result, turns)
                if self._is_to_confirm(result):
                    await self._confirm(position, attempt, result)
                # A commit is dear, so the results of one moment share it; more, if many are in flight.
                await asyncio.sleep(0)
                if len(self._unstored) >= self._options.concurrency // 4:
                    self._store()

    def _keep(self, position: int, result: Result, turns: list[Trace]) -> Result:
        result = self._unstored[position] = self._without_keys(result)
        self.home.history.put(position, result.to_dict(), turns)
        return result

    def _store(self) -> None:
        """Commit the results that are waiting, and only then show them."""
        results, self._unstored = self._unstored, {}
        self.home.history.flush()
        for position, result in results.items():
            self.plan.attempts[position].result = result
            if position not in self._confirming:
                self._announce(position)

    def _announce(self, position: int) -> None:
        result = self.plan.attempts[position].result
        self.counts[result.status] += 1
        if self._on_result:
            self._on_result(position, result)

    def _is_to_confirm(self, result: Result) -> bool:
        failed = result.status == "failed" and not result.known_failure
        return bool(self.plan.extra_tries) and failed and self.plan.regressed(result.to_dict())

    async def _confirm(self, position: int, attempt: Attempt, first: Result) -> None:
        """Try an apparent regression again. The row keeps its first try, so that no rate is flattered."""
        self._confirming.add(position)
        self._store()
        try:
            for extra in range(1, self.plan.extra_tries + 1):
                if self._budget.reason or attempt.result.flaky:
                    return
                # A repeat number of its own, or the cache would give the same answer.
                again, _ = await self._attempt(attempt, first.repeat + extra * self._options.repeats)
                retries = [*attempt.result.retries, again.status]
                self._keep(position, replace(first, retries=retries, flaky=again.passed), [])
                self._store()
        finally:
            self._announce(position)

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
        graded = await self._grader.grade(attempt, trace, repeat)
        if attempt.player:
            breaker.record(fault_scope(trace), trace.problem)
        elif not trace.problem:
            breaker.record(graded.scope, graded.reasons[0] if graded.scope else None)
        # Keys are hidden only now, so that a check for a leaked one still sees it.
        if (safe := without_secrets(trace, self._secrets)) is not trace:
            turns = [without_secrets(turn, self._secrets) for turn in turns]
        result = scored(result, case, safe, graded)
        if result.known_failure and not fails_as_known(case, graded.verdicts or [], self.plan.kinds):
            result = result.but(known_failure=False, failures=[*result.failures, _NOT_AS_KNOWN])
        return result, turns

    async def _play(self, attempt: Attempt, player: Player, repeat: int) -> list[Trace]:
        case, options = attempt.case, self._options
        customer = Customer(case, self.plan.kinds, self.plan.user, options.max_turns)
        one = Try(player, case, repeat, self.plan.rules, customer, earlier_of(case), options.timeout)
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
        safe = hide(row := result.to_dict(), self._secrets)
        return result if safe is row else Result(**safe)

    def _hide(self, text: str) -> str:
        return hide(text, self._secrets)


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
