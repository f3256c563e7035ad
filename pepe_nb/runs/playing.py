"""Playing one turn under a deadline, here or in an executor's worker. A Trace always comes back."""

import asyncio
from collections.abc import Coroutine
from concurrent.futures import BrokenExecutor, Executor
from typing import Any

from pepe_nb.agents.player import NO_MODEL, Clients, Player, Question
from pepe_nb.models.client import Cache
from pepe_nb.models.faults import Fault
from pepe_nb.traces.trace import Step, Trace, new_id
from pepe_nb.traces.turn import Turn, describe

_CLEANUP_SECONDS = 1.0
_WORKER_GRACE_SECONDS = 60.0


class Interrupted(Exception):
    """Ctrl-C landed inside an agent's own code."""


async def play(
    player: Player, question: Question, clients: Clients, timeout: float, source: str = "eval"
) -> Trace:
    turn = _turn(player, question, source)
    if failure := await within(timeout, player.play(question, turn, clients), turn):
        _fail(turn, failure)
    return turn.finish()


async def play_alone(
    player: Player, question: Question, cache: Cache | None, timeout: float, source: str = "eval"
) -> Trace:
    clients = Clients(cache)
    try:
        return await play(player, question, clients, timeout, source)
    finally:
        await clients.close()


async def play_in(
    executor: Executor, player: Player, question: Question, timeout: float, queue: int
) -> Trace:
    """The worker keeps the deadline. Ours allows for `queue` turns ahead, and only catches a lost worker."""
    traces: list[Trace] = []

    async def submit() -> None:
        # The last argument keeps Dask from taking two equal turns for one task.
        traces.append(
            await asyncio.wrap_future(executor.submit(_in_worker, player, question, timeout, new_id()))
        )

    if failure := await within(timeout * queue + _WORKER_GRACE_SECONDS, submit()):
        turn = _turn(player, question, "eval")
        advice = (
            "; define the agent and its tools at the top of a module"
            if "pickl" in describe(failure).lower()
            else ""
        )
        scope = "model" if isinstance(failure, BrokenExecutor) or advice else "case"
        _fail(turn, Fault(f"the executor failed: {describe(failure)}{advice}", scope))
        return turn.finish()
    return traces[0]


async def within(
    seconds: float, work: Coroutine[Any, Any, Any], turn: Turn | None = None
) -> BaseException | None:
    """Run `work` and return how it failed, if it did. Work that ignores cancellation is left behind."""

    async def guarded() -> BaseException | None:
        try:
            await work
        except BaseException as error:  # sys.exit() in a task would otherwise end the whole loop
            return error
        return None

    loop = asyncio.get_running_loop()
    task, deadline = loop.create_task(guarded()), loop.time() + seconds
    try:
        await asyncio.wait([task], timeout=seconds)
        late = not task.done() or loop.time() > deadline  # code that blocks the loop can finish late
    finally:
        if not task.done():
            if turn:
                turn.abandoned = True
            task.cancel()
            await asyncio.wait([task], timeout=_CLEANUP_SECONDS)
            if task.cancelled():  # it never started
                work.close()
    if late:
        return Fault(f"timed out after {seconds:g} s; allow longer with timeout= (--timeout)", "server")
    if isinstance(task.result(), KeyboardInterrupt):
        raise Interrupted
    return task.result()


def fault_scope(trace: Trace) -> str | None:
    """Whose fault the error was (see `Fault`); None for a turn that ended well."""
    if trace.outcome == "ok":
        return None
    return next((str(step.data["scope"]) for step in trace.steps if "scope" in step.data), "case")


def _turn(player: Player, question: Question, source: str) -> Turn:
    model = None if player.label == NO_MODEL else player.label
    turn = Turn(question.prompt, agent=player.name, model=model, source=source, history=question.history)
    turn.is_replay = True
    return turn


def _fail(turn: Turn, failure: BaseException) -> None:
    turn.error = describe(failure)
    scope = failure.scope if isinstance(failure, Fault) else "case"
    turn.steps.append(Step("error", text=turn.error, data={"scope": scope}))


def _in_worker(player: Player, question: Question, timeout: float, token: str) -> Trace:
    return asyncio.run(play_alone(player, question, None, timeout))
