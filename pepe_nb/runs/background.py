"""A run that goes on after its cell has returned, so that a Stop button can reach it."""

import threading
from collections.abc import Callable

from pepe_nb.checks.grading import assertions_of
from pepe_nb.errors import PepeError
from pepe_nb.home import Home
from pepe_nb.recording.turn import describe
from pepe_nb.runs.launch import run_blocking
from pepe_nb.runs.plan import Plan
from pepe_nb.runs.runner import Runner
from pepe_nb.suites.case import recorded_tools


class BackgroundRun:
    """Carries out a plan on a thread of its own.

    Args:
        on_change: Called on that thread when results have come in, and once more at the end.
    """

    def __init__(self, home: Home, plan: Plan, on_change: Callable[[], None]) -> None:
        self.plan, self.runner, self._on_change = plan, Runner(home, plan), on_change
        self.finished = False
        self.error: str | None = None
        self._reported = -1
        self._thread = threading.Thread(target=self._work, name="pepe_nb run", daemon=True)

    @property
    def loading(self) -> bool:
        """Whether its models are still being started."""
        return self._reported < 0 and not self.finished

    def start(self) -> None:
        self._thread.start()

    def wait(self, timeout: float | None = None) -> None:
        self._thread.join(timeout)
        if self._thread.is_alive():
            raise PepeError(f"The run is still going after {timeout:g} s. Wait again, or stop it.")

    def _work(self) -> None:
        try:
            run_blocking(self.runner, tick=self._tick)
        except Exception as error:  # nobody would see it raised on this thread
            self.runner.stop()
            self.error = describe(error)
        finally:
            self.finished = True
            self._on_change()

    def _tick(self) -> None:
        if (done := self.runner.counts.copy().total()) != self._reported:
            self._reported = done
            self._on_change()


def model_calls(plan: Plan) -> tuple[int, int]:
    """The fewest model calls that a plan takes, and how many if each expected tool adds one."""
    cases = [attempt.case for attempt in plan.attempts]
    least = len(cases) + sum(key == "judge" for case in cases for key, _ in assertions_of(case.expect))
    return least, least + sum(len(recorded_tools(case)) for case in cases)
