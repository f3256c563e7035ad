"""Carrying out a plan: scheduling, grading, storing and stopping."""

import asyncio
from collections import Counter, deque
from collections.abc import Callable
from contextlib import suppress

from pepe_nb.agents.loop import LoopPlayer
from pepe_nb.agents.player import Clients, Player
from pepe_nb.checks.checks import CHECKS
from pepe_nb.checks.grading import Verdict, assertions_of, grade
from pepe_nb.errors import PepeError
from pepe_nb.home import Home
from pepe_nb.models.model import secrets_of
from pepe_nb.recording.threads import in_thread
from pepe_nb.recording.turn import describe, without_secrets
from pepe_nb.runs.judge import ask_judge, judge_named_by, read_verdict
from pepe_nb.runs.limiters import Breaker, Budget
from pepe_nb.runs.plan import Attempt, Plan
from pepe_nb.runs.playing import Interrupted, fault_scope, play, play_in, within
from pepe_nb.runs.result import Result
from pepe_nb.runs.scoring import scored, unanswered
from pepe_nb.text import hide, known_secrets, map_text, plural
from pepe_nb.traces.trace import Trace


class Runner:
    """One run. `plan.results` is current at every moment, and each result is stored before it is shown there.

    Args:
        on_result: Called on the run's loop with each finished attempt's position and result.
    """

    def __init__(
        self, home: Home, plan: Plan, on_result: Callable[[int, Result], None] | None = None
    ) -> None:
        self.plan, self._home, self._on_result = plan, home, on_result
        self.counts = Counter(result.status for result in plan.results if not result.unfinished)
        self.interrupted = False
        self._options = plan.options
        self._budget = Budget(plan.options)
        self._breakers: dict[str, Breaker] = {}
        self._clients = Clients(home.responses if plan.options.cache else None)
        self._secrets: list[str] = []
        self._workers: list[asyncio.Task[None]] = []

    def prepare(self) -> None:
        """Start local models and store the run's outline. It blocks."""
        plan = self.plan
        plan.start_models()
        keys = [key for player in {attempt.player for attempt in plan.attempts} for key in player.secrets()]
        self._secrets = known_secrets(
            keys + [key for model in plan.judges.values() for key in secrets_of(model)]
        )
        if self._options.resume is None:
            rows = (result.to_dict() for result in plan.results)
            self._home.history.begin(plan.run_id, plan.attempts[0].result.at, plan.settings(), rows)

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
            if attempt.result.unfinished:
                name = None if _runs_here(attempt.player) else attempt.player.label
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
        return [hide(note, self._secrets) for note in notes]

    async def _work(self, lane: deque[int], slots: asyncio.Semaphore) -> None:
        while lane:
            position = lane.popleft()
            attempt = self.plan.attempts[position]
            await self._clients.unpaused(attempt.player.label)
            async with slots:
                if self.interrupted or self._budget.reason:
                    return
                result, trace = await self._attempt(attempt)
                self._home.history.put(position, result.to_dict(), trace)
                attempt.result = result
                self.counts[result.status] += 1
                if self._on_result:
                    self._on_result(position, result)

    async def _attempt(self, attempt: Attempt) -> tuple[Result, Trace | None]:
        player, options = attempt.player, self._options
        breaker = self._breakers.setdefault(player.label, Breaker())
        if breaker.reason:
            error = f"not run: {player.label} was stopped after repeated failures: {breaker.reason}"
            return unanswered(attempt.result, attempt.case, hide(error, self._secrets)), None
        if options.executor:
            trace = await play_in(
                options.executor, player, attempt.question, options.timeout, options.concurrency
            )
        else:
            trace = await play(player, attempt.question, self._clients, options.timeout)
        breaker.record(fault_scope(trace), trace.error)
        if not trace.cached:
            self._budget.spend(trace.tokens_in, trace.tokens_out, trace.cost, answered=trace.outcome == "ok")
        verdicts: list[Verdict] = []
        failure = await self._grade(attempt, trace, verdicts) if trace.outcome == "ok" else None
        # Keys are hidden only now, so that a check for a leaked one still sees it.
        safe = without_secrets(trace, self._secrets)
        if safe is not trace:
            verdicts = map_text(verdicts, lambda text: hide(text, self._secrets))
        error_text = hide(describe(failure), self._secrets) if failure else None
        return scored(attempt.result, attempt.case, safe, verdicts, error_text), safe

    async def _grade(self, attempt: Attempt, trace: Trace, verdicts: list[Verdict]) -> BaseException | None:
        """Add the verdicts, or return why there can be none."""
        expect = attempt.case.expect
        if not any(key == "judge" or CHECKS[key].slow(value, trace) for key, value in assertions_of(expect)):
            verdicts += grade(expect, trace)
            return None

        async def slowly() -> None:
            judged = []
            for expected in (expected for key, expected in assertions_of(expect) if key == "judge"):
                client = self._clients[self.plan.judges[judge_named_by(expected)]]
                answer = await ask_judge(
                    client, expected, without_secrets(trace, self._secrets), attempt.question.repeat
                )
                if answer.stored_seconds is None:
                    self._budget.spend(answer.tokens_in, answer.tokens_out, answer.cost, answered=True)
                judged.append(read_verdict(expected, answer))
            verdicts.extend(await in_thread(grade, expect, trace, judged))

        return await within(self._options.timeout, slowly())


def _runs_here(player: Player) -> bool:
    return isinstance(player, LoopPlayer) and player.model.api == "local" and not player.model.recordings
