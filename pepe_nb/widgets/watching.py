"""Keeping every run that is going on show, with a Stop that works, whichever cell started it."""

import sys
import threading
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

from pepe_nb.runs.launch import BackgroundRun, live_runs
from pepe_nb.runs.plan import Plan
from pepe_nb.runs.progress import tally
from pepe_nb.runs.runner import Runner
from pepe_nb.widgets.panel import Panel
from pepe_nb.workspace.workspace import Workspace

_REDRAW_SECONDS = 0.2


class Going(NamedTuple):
    """A run that is going, as it stood at one moment."""

    runner: Runner
    tally: str
    stopping: bool
    loading: bool  # its models

    @property
    def id(self) -> str:
        return self.runner.plan.run_id

    @property
    def title(self) -> str:
        return ", ".join(dict.fromkeys(attempt.result.suite for attempt in self.runner.plan.attempts))


class Watching(Panel):
    """A widget that starts runs. It redraws itself for as long as any run is going in this kernel.

    A run may end at any moment. So the runs are looked at once for each page, which is drawn from that look
    alone, and whose events find there the runs that it showed.
    """

    _run: BackgroundRun | None = None

    def __init__(self, ws: Workspace) -> None:
        self._starts = 0  # a button carries it, so that a queued second click starts nothing
        self._watcher: threading.Thread | None = None
        self._live: dict[str, Going] = {}  # by id
        super().__init__(ws)
        _take_stops_while_busy()

    def close(self) -> None:
        """Stop its run, and free the widget."""
        if self._run and self._is_running:
            self._run.runner.stop()
        super().close()

    @property
    def _is_running(self) -> bool:
        return bool(self._run and not self._run.finished)

    @property
    def _going(self) -> Going | None:
        """Its own run, if the page has that as going."""
        return next(
            (run for run in self._live.values() if self._run and run.runner is self._run.runner), None
        )

    @property
    def _others(self) -> list[Going]:
        return [run for run in self._live.values() if run is not self._going]

    def _launch(self, plan: Plan) -> None:
        self._starts += 1
        self._run = self._ws._run_in_background(plan)
        self._live[plan.run_id] = _going(self._run.runner)  # however soon it ends, that is noticed

    def _ended(self) -> None:
        """Called before the first page that is drawn after a run has ended."""

    def _on_stop(self, run: str) -> None:
        if run in self._live:
            self._live[run].runner.stop()

    def _draw(self) -> None:
        with self._lock:
            before, self._live = self._live, self._look()
            if before.keys() - self._live.keys():
                self._ended()
            super()._draw()
            if self._live and not self._watcher:
                self._watcher = threading.Thread(target=self._watch, daemon=True)
                self._watcher.start()

    def _look(self) -> dict[str, Going]:
        own = self._run
        runs = [_going(own.runner, own.loading)] if own and not own.finished else []
        runs += [_going(runner) for runner in live_runs() if not own or runner is not own.runner]
        return {run.id: run for run in runs}

    def _watch(self) -> None:
        while True:
            time.sleep(_REDRAW_SECONDS)
            with self._lock:
                if self.comm and self._look() != self._live:
                    self._draw()
                if not (self.comm and self._live):
                    self._watcher = None
                    return


def is_resumable(run: Mapping[str, Any]) -> bool:
    """Whether a stored run has tries left, and was a replay of saved cases."""
    return bool(run["cancelled"] or run["errors"]) and not run.keys() & {"trial", "scored", "rescored_from"}


def _going(runner: Runner, loading: bool = False) -> Going:
    return Going(runner, tally(runner.counts.copy(), len(runner.plan.attempts)), runner.interrupted, loading)


def _stop(run_id: object) -> None:
    for runner in live_runs():
        if runner.plan.run_id == run_id:
            runner.stop()


def _take_stops_while_busy() -> None:
    """A running cell holds up every click, but the kernel's control channel has a thread of its own."""
    shell: Any = sys.modules["IPython"].get_ipython()
    handlers = getattr(getattr(shell, "kernel", None), "control_handlers", {})
    handlers["pepe_nb_stop"] = lambda stream, sender, message: _stop(message["content"].get("run"))
