"""Keeping every run that is going on show, with a Stop that works, whichever cell started it."""

import sys
import threading
import time
from inspect import signature
from typing import Any, NamedTuple

from pepe_nb.runs.background import BackgroundRun
from pepe_nb.runs.launch import live_runs
from pepe_nb.runs.options import Options
from pepe_nb.runs.plan import Plan
from pepe_nb.runs.progress import tally
from pepe_nb.runs.runner import Runner
from pepe_nb.widgets.panel import Panel
from pepe_nb.workspace import Workspace

_REDRAW_SECONDS = 0.2
# The options of `ws.run` that a widget takes. Its runs are in the background, and have their own display.
RUN_OPTIONS = [
    name for name in signature(Options).parameters if name not in ("suite", "resume", "progress", "loop")
]


class Going(NamedTuple):
    id: str
    title: str
    tally: str
    stopping: bool


class Watching(Panel):
    """A widget that starts runs. It redraws itself for as long as any run is going in this kernel."""

    _run: BackgroundRun | None = None

    def __init__(self, ws: Workspace) -> None:
        self._starts = 0  # a button carries it, so that a queued second click starts nothing
        self._watcher: threading.Thread | None = None
        self._drawn: list[object] = []  # the state of the runs, as the page has it
        super().__init__(ws)
        _take_stops_while_busy()

    def close(self) -> None:
        """Stop its run, and free the widget."""
        if self._run and not self._run.finished:
            self._run.runner.stop()
        super().close()

    @property
    def _going(self) -> Going | None:
        """Its own run, until that has ended."""
        return _going(self._run.runner) if self._run and not self._run.finished else None

    def _others(self) -> list[Going]:
        own = self._run and self._run.runner
        return [_going(runner) for runner in live_runs() if runner is not own]

    def _launch(self, plan: Plan) -> None:
        self._starts += 1
        self._run = BackgroundRun(self._home, plan)

    def _on_stop(self, run: str) -> None:
        if self._run and self._going and self._going.id == run:
            self._run.runner.stop()
        _stop(run)

    def _draw(self) -> None:
        with self._lock:
            self._drawn = self._state()
            super()._draw()
            if self._drawn and not self._watcher:
                self._watcher = threading.Thread(target=self._watch, daemon=True)
                self._watcher.start()

    def _state(self) -> list[object]:
        return [*self._others(), *([self._going, self._run.loading] if self._run and self._going else [])]

    def _watch(self) -> None:
        while True:
            time.sleep(_REDRAW_SECONDS)
            with self._lock:
                if self.comm and self._state() != self._drawn:
                    self._draw()
                if not (self.comm and self._drawn):
                    self._watcher = None
                    return


def _going(runner: Runner) -> Going:
    plan = runner.plan
    suites = ", ".join(dict.fromkeys(attempt.result.suite for attempt in plan.attempts))
    return Going(plan.run_id, suites, tally(runner.counts.copy(), len(plan.attempts)), runner.interrupted)


def _stop(run_id: object) -> None:
    for runner in live_runs():
        if runner.plan.run_id == run_id:
            runner.stop()


def _take_stops_while_busy() -> None:
    """A running cell holds up every click, but the kernel's control channel has a thread of its own."""
    shell: Any = sys.modules["IPython"].get_ipython()
    handlers = getattr(getattr(shell, "kernel", None), "control_handlers", {})
    handlers["pepe_nb_stop"] = lambda stream, sender, message: _stop(message["content"].get("run"))
