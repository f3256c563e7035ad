"""The ways to start work: a run that blocks, a run to await, and a single turn."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from pepe_nb.agents.player import Scene
from pepe_nb.errors import PepeError
from pepe_nb.home import Home
from pepe_nb.recording.threads import in_thread
from pepe_nb.runs import bridge
from pepe_nb.runs.casting import Casting
from pepe_nb.runs.options import Options, listed
from pepe_nb.runs.playing import Try
from pepe_nb.runs.progress import progress_bar
from pepe_nb.runs.runner import Runner
from pepe_nb.runs.scoring import notes_on
from pepe_nb.runs.user import User
from pepe_nb.text import known_secrets
from pepe_nb.traces.message import Earlier
from pepe_nb.traces.secrets import without_secrets
from pepe_nb.traces.trace import Trace

_live: dict[Runner, None] = {}


def live_runs() -> list[Runner]:
    """The runs that are going in this process, oldest first."""
    return list(_live)


def run_blocking(
    runner: Runner,
    *,
    progress: bool = False,
    loop: str = "background",
    tick: Callable[[], None] | None = None,
) -> None:
    """Run to the end, or until Ctrl-C or `runner.stop()`. `tick` is called on this thread meanwhile."""
    with _going(runner, progress) as draw:
        runner.prepare()

        def each_slice() -> None:
            draw()
            if tick:
                tick()

        bridge.wait_for(
            runner.run(), patience=runner.plan.options.timeout, loop=loop, stop=runner.stop, tick=each_slice
        )


async def run_awaiting(runner: Runner, *, progress: bool) -> None:
    """Run on the caller's loop. Cancelling stops the run, and is passed on unless a cell was interrupted."""
    with _going(runner, progress) as draw:
        await in_thread(runner.prepare)
        task = asyncio.create_task(runner.run())
        try:
            while not task.done():
                await asyncio.wait([task], timeout=0.1)
                draw()
        except asyncio.CancelledError:
            runner.stop()
            await asyncio.wait([task])
            if not bridge.in_notebook_cell():
                raise
        task.result()


def ask(home: Home, prompt: str, options: Options, *, session: str | None = None) -> tuple[Trace, list[str]]:
    """Play one turn and store it as real traffic. Returns it with any notes on the agent."""
    if not isinstance(prompt, str) or not prompt.strip():
        raise PepeError("The prompt is empty. Give the text to ask.")
    casting, scene = Casting(home, options), Scene(kinds=home.kinds())
    player = casting.player(options.agent, next(iter(listed(options.models)), None), [])
    notes = player.check([scene])
    player.start()
    earlier = home.traces.earlier(session, player.name) if session else Earlier()
    one = Try(player, scene, User([prompt]), earlier, options.timeout, "manual")
    work = one.play_alone(home.responses if options.cache else None)
    played = bridge.wait_for(work, patience=options.timeout, loop=options.loop)
    assert played is not None
    played.turns[0].session = session
    trace = without_secrets(played.turns[0], known_secrets(player.secrets()))
    home.traces.add([trace])
    return trace, casting.notes + notes + notes_on(trace)


@contextmanager
def _going(runner: Runner, progress: bool) -> Iterator[Callable[[], None]]:
    _live[runner] = None
    try:
        with progress_bar(runner.counts, len(runner.plan.attempts), show=progress) as draw:
            yield draw
    finally:
        del _live[runner]
