"""The ways to start work: a run that blocks, a run to await, one in the background, and a single turn."""

import asyncio
import inspect
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

from pepe_nb.errors import PepeError, describe
from pepe_nb.home import Home
from pepe_nb.notes import Note
from pepe_nb.runs import bridge
from pepe_nb.runs.customer import Customer
from pepe_nb.runs.options import Options, listed
from pepe_nb.runs.plan import Plan
from pepe_nb.runs.players import Players
from pepe_nb.runs.playing import Try
from pepe_nb.runs.progress import bar, tally
from pepe_nb.runs.result import notes_on
from pepe_nb.runs.runner import Runner
from pepe_nb.suites.case import Case
from pepe_nb.text import known_secrets
from pepe_nb.tools.environment import ToolRules
from pepe_nb.tools.threads import in_thread
from pepe_nb.traces.message import Earlier
from pepe_nb.traces.secrets import without_secrets
from pepe_nb.traces.trace import Trace

_live: dict[Runner, None] = {}
# The cell that was interrupted. A script has no cells, so there it is the call that a loop may make again.
_stopped: list[object] = []
_CELL = "the running cell"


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


def ask(home: Home, prompt: str, options: Options, *, session: str | None = None) -> tuple[Trace, list[Note]]:
    """Play one turn and store it as real traffic. Returns it with any notes on the agent."""
    if not isinstance(prompt, str) or not prompt.strip():
        raise PepeError("The prompt is empty. Give the text to ask.")
    rules = ToolRules("live", home.kinds())
    players = Players(home, options, rules)
    player = players.player(options.agent, next(iter(listed(options.models)), None), [])
    notes = player.check([], rules)
    player.start()
    earlier = home.traces.earlier(session, player.name) if session else Earlier()
    one = Try(player, None, 1, rules, Customer(Case(prompt=prompt), rules.kinds), earlier, options.timeout)
    work = one.play_alone(home.responses if options.cache else None)
    played = bridge.wait_for(work, patience=options.timeout, loop=options.loop)
    assert played is not None
    played.turns[0].session = session
    trace = without_secrets(played.turns[0], known_secrets(player.secrets()))
    home.traces.add([trace])
    return trace, [*players.notes, *notes, *(Note("on_turn", text=text) for text in notes_on(trace))]


@contextmanager
def _going(runner: Runner, progress: bool) -> Iterator[Callable[[], None]]:
    def state() -> tuple[int, int, str]:
        counts, total = runner.counts.copy(), len(runner.plan.attempts)
        return counts.total(), total, tally(counts, total)

    _live[runner] = None
    try:
        with bar(state, show=progress) as draw:
            yield draw
    finally:
        del _live[runner]


def note_interrupt() -> None:
    """One interrupt stops a cell's later runs too, although the interrupted run returns and doesn't raise."""
    if threading.current_thread() is not threading.main_thread():
        return
    shell: Any = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    _stopped[:] = [_CELL if shell else _call_site()]
    for event, callback in (
        (("pre_run_cell", _forget), ("post_run_cell", _stop_queued_cells)) if shell else ()
    ):
        if callback not in shell.events.callbacks[event]:
            shell.events.register(event, callback)


def follows_interrupt() -> bool:
    """Whether a run that is started here should spend nothing."""
    on_main = threading.current_thread() is threading.main_thread()
    return on_main and bool(_stopped) and _stopped[0] in (_CELL, _call_site())


def _forget(*details: object) -> None:
    _stopped.clear()


def _stop_queued_cells(result: Any) -> None:
    """The cell keeps its frame, but ends as interrupted, which is what stops Run All."""
    if _stopped and result is not None and result.success:
        result.error_in_exec = KeyboardInterrupt()
    _stopped.clear()


def _call_site() -> tuple[FrameType | None, int]:
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").startswith("pepe_nb."):
        frame = frame.f_back
    return frame, frame.f_lineno if frame else 0


class BackgroundRun:
    """A run on a thread of its own, which goes on after its cell has returned so that a button can stop it.

    Attributes:
        loading: Its models are still being started.
        error: What ended it, if it could not go on.
    """

    def __init__(self, home: Home, plan: Plan) -> None:
        self.plan, self.runner = plan, Runner(home, plan)
        self.loading = True
        self.error: str | None = None
        self._thread = threading.Thread(target=self._work, name="pepe_nb run", daemon=True)
        self._thread.start()

    @property
    def finished(self) -> bool:
        return not self._thread.is_alive()

    def wait(self, timeout: float | None = None) -> None:
        self._thread.join(timeout)
        if not self.finished:
            raise PepeError(f"The run is still going after {timeout:g} s. Wait again, or stop it.")

    def _work(self) -> None:
        try:
            run_blocking(self.runner, tick=lambda: setattr(self, "loading", False))
        except Exception as error:  # nobody would see it raised on this thread
            self.runner.stop()
            self.error = describe(error)
