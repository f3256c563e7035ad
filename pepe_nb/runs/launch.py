"""The ways to start work: a run that blocks, a run to await, and a single turn."""

import asyncio
from collections.abc import Callable
from dataclasses import replace

from pepe_nb.agents.loop import LoopPlayer
from pepe_nb.agents.player import Scene
from pepe_nb.errors import PepeError
from pepe_nb.home import Home
from pepe_nb.models.client import started
from pepe_nb.recording.threads import in_thread
from pepe_nb.recording.turn import without_secrets
from pepe_nb.runs import bridge
from pepe_nb.runs.casting import Casting
from pepe_nb.runs.options import Options, listed
from pepe_nb.runs.playing import play_alone
from pepe_nb.runs.progress import progress_bar
from pepe_nb.runs.runner import Runner
from pepe_nb.runs.scoring import notes_on
from pepe_nb.suites.case import Case
from pepe_nb.text import known_secrets
from pepe_nb.traces.trace import Trace


def run_blocking(
    runner: Runner,
    *,
    progress: bool = False,
    loop: str = "background",
    tick: Callable[[], None] | None = None,
) -> None:
    """Run to the end, or until Ctrl-C or `runner.stop()`. `tick` is called on this thread meanwhile."""
    _check_loop(loop)
    runner.prepare()
    with progress_bar(runner.counts, len(runner.plan.attempts), show=progress) as draw:

        def each_slice() -> None:
            draw()
            if tick:
                tick()

        bridge.wait_for(
            runner.run(), patience=runner.plan.options.timeout, loop=loop, stop=runner.stop, tick=each_slice
        )


async def run_awaiting(runner: Runner, *, progress: bool) -> None:
    """Run on the caller's loop. Cancelling stops the run, and is passed on unless a cell was interrupted."""
    await in_thread(runner.prepare)
    with progress_bar(runner.counts, len(runner.plan.attempts), show=progress) as draw:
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


def ask(
    home: Home, prompt: str, options: Options, *, session: str | None = None, loop: str = "background"
) -> tuple[Trace, list[str]]:
    """Play one turn and store it as real traffic. Returns it with any notes on the agent."""
    _check_loop(loop)
    if not isinstance(prompt, str) or not prompt.strip():
        raise PepeError("The prompt is empty. Give the text to ask.")
    casting = Casting(home, options)
    player = casting.player(None, next(iter(listed(options.models)), None))
    if isinstance(player, LoopPlayer):
        player.model = started(player.model)
    question = Scene(
        Case(prompt=prompt, history=home.traces.conversation(session, player.name) if session else [])
    )
    turn = play_alone(player, question, home.responses if options.cache else None, options.timeout, "manual")
    trace = bridge.wait_for(turn, patience=options.timeout, loop=loop)
    assert trace is not None
    trace = without_secrets(replace(trace, session=session), known_secrets(player.secrets()))
    home.traces.add([trace])
    return trace, casting.notes + notes_on(trace)


def _check_loop(loop: str) -> None:
    if loop not in ("background", "notebook"):
        raise PepeError(f'loop must be "background" or "notebook", not {loop!r}.')
