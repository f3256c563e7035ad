"""Playing a case's turns under a deadline, here or in an executor's worker. A trace always comes back."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import BrokenExecutor, Executor
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pepe_nb.agents.player import NO_MODEL, Clients, Player, Scene
from pepe_nb.models.client import Cache
from pepe_nb.models.faults import Fault
from pepe_nb.recording.turn import Turn, describe
from pepe_nb.runs.user import User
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
    scene: Scene
    user: User
    earlier: Earlier
    timeout: float
    source: str = "eval"
    _turns: list[Trace] = field(default_factory=list)
    _open: Turn | None = None

    async def play(self, clients: Clients) -> Played:
        deadline = Deadline(self.timeout)
        self._begin(self.user.recorded[0])
        return self._end(await within(deadline, self._converse(clients, deadline), self._abandon))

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

        deadline = Deadline(self.timeout * 2 * self.user.most_turns * queue + _WORKER_GRACE_SECONDS)
        if not (failure := await within(deadline, submit())):
            return played[0]
        advice = ""
        if "pickl" in describe(failure).lower():
            advice = "; define the agent and its tools at the top of a module"
        scope = "model" if isinstance(failure, BrokenExecutor) or advice else "case"
        lost = Try(self.player, self.scene, self.user, self.earlier, self.timeout)
        lost._begin(self.user.recorded[0])
        return lost._end(Fault(f"the executor failed: {describe(failure)}{advice}", scope))

    async def _converse(self, clients: Clients, deadline: "Deadline") -> None:
        async with self.player.session(self.scene, clients) as answer:
            deadline.renew()
            self._begin(self.user.recorded[0])  # afresh: starting a tool server is no time of the turn's
            while turn := self._open:
                await answer(turn)
                deadline.renew()
                self._turns.append(trace := turn.finish())
                self._open = None
                if trace.problem:
                    return
                prompt = await self.user.next(self._turns, clients, self.scene.repeat)
                deadline.renew()
                if prompt is not None:
                    self.earlier = self.earlier.plus(trace.messages())
                    self._begin(prompt)

    def _begin(self, prompt: str) -> None:
        model = None if self.player.label == NO_MODEL else self.player.label
        self._open = Turn(
            prompt, agent=self.player.name, model=model, source=self.source, earlier=self.earlier
        )
        self._open.is_replay = True

    def _abandon(self) -> None:
        if self._open:
            self._open.abandoned = True

    def _end(self, failure: BaseException | None) -> Played:
        turns = [*self._turns, *([self._open.finish()] if self._open else [])]
        if failure:
            # Kept on the trace even if it came between turns, so that no rescore takes it for finished.
            last, scope = turns[-1], failure.scope if isinstance(failure, Fault) else "case"
            last.outcome, last.error = "error", describe(failure)
            if self._open is None and isinstance(failure, Late) and self.user.actor:
                last.error = f"the simulated user {last.error}"
            last.steps.append(Step("error", text=last.error, reason=scope))
        if self.scene.case and self.scene.case.is_conversation:
            for number, turn in enumerate(turns, 1):
                turn.conversation, turn.turn = conversation_id(turns[0].id), number
        return Played(turns, self.user.spent)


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
