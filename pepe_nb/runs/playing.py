"""Playing a case's turns under a deadline, here or in an executor's worker. A trace always comes back."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import BrokenExecutor, Executor
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from pepe_nb.agents.player import NO_MODEL, Clients, Player
from pepe_nb.agents.session import Session
from pepe_nb.errors import Fault, describe
from pepe_nb.models.client import Cache
from pepe_nb.recording.turn import Turn
from pepe_nb.runs.customer import Customer
from pepe_nb.suites.case import Case, recordings_hash
from pepe_nb.tools.environment import ToolRules
from pepe_nb.traces.conversation import conversation_id
from pepe_nb.traces.message import Earlier
from pepe_nb.traces.step import Step
from pepe_nb.traces.trace import Trace, new_id

_CLEANUP_SECONDS = 1.0
_WORKER_GRACE_SECONDS = 60.0


class Interrupted(Exception):
    """Ctrl-C landed inside an agent's own code."""


class Played(NamedTuple):
    turns: list[Trace]  # only the last can have failed
    spent: list[Step]  # by the simulated user


@dataclass
class Try:
    """One try at a case. It pickles, to reach an executor's workers."""

    player: Player
    case: Case | None  # None for `ws.ask`, whose turn is real traffic
    repeat: int
    rules: ToolRules
    customer: Customer
    earlier: Earlier
    timeout: float
    _turns: list[Trace] = field(default_factory=list)
    _open: Turn | None = None

    async def play(self, clients: Clients) -> Played:
        deadline = Deadline(self.timeout)
        session = Session(self.player, self.case, self.repeat, self.rules, clients)
        try:
            failure = await within(deadline, self._converse(session, clients, deadline), self._abandon)
        finally:
            await session.close()  # outside the deadline, so that the environment is always left
        return self._end(failure)

    async def play_alone(self, cache: Cache | None = None) -> Played:
        clients = Clients(cache)
        try:
            return await self.play(clients)
        finally:
            await clients.close()

    async def play_in(self, executor: Executor, queue: int) -> Played:
        """The worker keeps the deadlines. Ours allows for `queue` tries ahead, and catches a lost worker."""
        played: list[Played] = []

        async def submit() -> None:
            # The last argument keeps Dask from taking two equal tries for one task.
            played.append(await asyncio.wrap_future(executor.submit(_in_worker, self, new_id())))

        deadline = Deadline(self.timeout * 2 * self.customer.most_turns * queue + _WORKER_GRACE_SECONDS)
        if not (failure := await within(deadline, submit())):
            return played[0]
        advice = ""
        if "pickl" in describe(failure).lower():
            advice = "; define the agent and its tools at the top of a module"
        scope = "model" if isinstance(failure, BrokenExecutor) or advice else "case"
        return replace(self, _turns=[])._end(
            Fault(f"the executor failed: {describe(failure)}{advice}", scope)
        )

    async def _converse(self, session: Session, clients: Clients, deadline: "Deadline") -> None:
        async with session.opened() as answer:
            deadline.renew()
            self._begin(
                self.customer.recorded[0]
            )  # only now: starting a tool server is no time of the turn's
            while turn := self._open:
                await answer(turn)
                deadline.renew()
                self._turns.append(trace := turn.finish())
                self._open = None
                if trace.problem:
                    return
                prompt = await self.customer.next(self._turns, clients, self.repeat)
                deadline.renew()
                if prompt is not None:
                    self.earlier = self.earlier.plus(trace.messages())
                    self._begin(prompt)
        if session.state and self.case:
            session.state.data["recordings"] = recordings_hash(self.case)  # which a rescore holds it to
            self._turns[-1].steps.append(session.state)

    def _begin(self, prompt: str) -> None:
        model = None if self.player.label == NO_MODEL else self.player.label
        self._open = Turn(
            prompt,
            agent=self.player.name,
            model=model,
            source="eval" if self.case else "manual",
            earlier=self.earlier,
        )
        self._open.is_replay = True
        self._open.steps += [self.customer.mark] if self.customer.mark else []

    def _abandon(self) -> None:
        if self._open:
            self._open.abandoned = True

    def _end(self, failure: BaseException | None) -> Played:
        if not (self._turns or self._open):  # it failed before its first turn
            self._begin(self.customer.recorded[0])
        turns = [*self._turns, *([self._open.finish()] if self._open else [])]
        if failure:
            # Kept on the trace even if it came between turns, so that no rescore takes it for finished.
            last, scope = turns[-1], failure.scope if isinstance(failure, Fault) else "case"
            last.outcome, last.error = "error", describe(failure)
            if self._open is None and isinstance(failure, Late) and self.customer.actor:
                last.error = f"the simulated user {last.error}"
            last.steps.append(Step("error", text=last.error, reason=scope))
        if self.case and self.case.is_conversation:
            for number, turn in enumerate(turns, 1):
                turn.conversation, turn.turn = conversation_id(turns[0].id), number
        return Played(turns, self.customer.spent)


class Late(Fault):
    pass


class Deadline:
    """A time limit that starts again at each turn."""

    def __init__(self, seconds: float) -> None:
        self._seconds, self.until = seconds, time.monotonic() + seconds

    def fault(self) -> Late | None:
        if time.monotonic() < self.until:
            return None
        return Late(f"timed out after {self._seconds:g} s; allow longer with timeout= (--timeout)", "server")

    def renew(self) -> None:
        if fault := self.fault():  # code that blocks the loop, or ignores cancellation, can finish late
            raise fault
        self.until = time.monotonic() + self._seconds


async def within(
    deadline: Deadline, work: Coroutine[Any, Any, Any], abandon: Callable[[], None] = lambda: None
) -> BaseException | None:
    """Run `work` and return how it failed, if it did. Work that ignores cancellation is left behind."""

    async def guarded() -> BaseException | None:
        try:
            await work
        except BaseException as error:  # sys.exit() in a task would otherwise end the whole loop
            return error
        return None

    task = asyncio.create_task(guarded())
    try:
        while not (late := deadline.fault()) and not task.done():
            await asyncio.wait([task], timeout=deadline.until - time.monotonic())
    finally:
        if not task.done():
            deadline.until = 0  # so that work which goes on can begin no further turn
            abandon()
            task.cancel()
            await asyncio.wait([task], timeout=_CLEANUP_SECONDS)
            if task.cancelled():  # it never started
                work.close()
    if late:
        return late
    if isinstance(task.result(), KeyboardInterrupt):
        raise Interrupted
    return task.result()


def fault_scope(trace: Trace) -> str | None:
    """Whose fault the error was (see `Fault`); None for a turn that ended well."""
    if not trace.problem:
        return None
    return next((step.reason for step in trace.steps if step.kind == "error" and step.reason), "case")


def _in_worker(attempt: Try, token: str) -> Played:
    return asyncio.run(attempt.play_alone())
