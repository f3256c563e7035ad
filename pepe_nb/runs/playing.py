"""Playing one turn under a deadline, here or in an executor's worker. A Trace always comes back."""

import asyncio
from collections.abc import Coroutine
from concurrent.futures import BrokenExecutor, Executor
from typing import Any

from pepe_nb.agents.player import NO_MODEL, Clients, Player, Scene
from pepe_nb.models.client import Cache
from pepe_nb.models.faults import Fault
from pepe_nb.recording.turn import Turn, describe
from pepe_nb.suites.case import messages_of
from pepe_nb.traces.step import Step
from pepe_nb.traces.trace import Trace, new_id

_CLEANUP_SECONDS = 1.0
_WORKER_GRACE_SECONDS = 60.0


class Interrupted(Exception):
    """Ctrl-C landed inside an agent's own code."""


async def play(player: Player, scene: Scene, clients: Clients, timeout: float, source: str = "eval") -> Trace:
    turn = _turn(player, scene, source)

    async def answer() -> None:
        async with player.session(scene, clients) as reply:
            await reply(turn)

    if failure := await within(timeout, answer(), turn):
        _fail(turn, failure)
    return turn.finish()


async def play_alone(
    player: Player, scene: Scene, cache: Cache | None, timeout: float, source: str = "eval"
) -> Trace:
    clients = Clients(cache)
    try:
        return await play(player, scene, clients, timeout, source)
    finally:
        await clients.close()


async def play_in(executor: Executor, player: Player, scene: Scene, timeout: float, queue: int) -> Trace:
    """The worker keeps the deadline. Ours allows for `queue` turns ahead, and only catches a lost worker."""
    traces: list[Trace] = []

    async def submit() -> None:
        # The last argument keeps Dask from taking two equal turns for one task.
        traces.append(
            await asyncio.wrap_future(executor.submit(_in_worker, player, scene, timeout, new_id()))
        )

    if failure := await within(timeout * queue + _WORKER_GRACE_SECONDS, submit()):
        turn = _turn(player, scene, "eval")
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
    return next((step.reason for step in trace.steps if step.kind == "error" and step.reason), "case")


def _turn(player: Player, scene: Scene, source: str) -> Turn:
    assert scene.case
    model = None if player.label == NO_MODEL else player.label
    turn = Turn(
        scene.case.prompt, agent=player.name, model=model, source=source, history=messages_of(scene.case)
    )
    turn.is_replay = True
    return turn


def _fail(turn: Turn, failure: BaseException) -> None:
    turn.error = describe(failure)
    scope = failure.scope if isinstance(failure, Fault) else "case"
    turn.steps.append(Step("error", text=turn.error, reason=scope))


def _in_worker(player: Player, scene: Scene, timeout: float, token: str) -> Trace:
    return asyncio.run(play_alone(player, scene, None, timeout))
