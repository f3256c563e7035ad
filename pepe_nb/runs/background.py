"""A run that goes on after its cell has returned, so that a Stop button can reach it."""

import threading

from pepe_nb.checks.grading import models_needed
from pepe_nb.errors import PepeError
from pepe_nb.home import Home
from pepe_nb.recording.turn import describe
from pepe_nb.runs.launch import run_blocking
from pepe_nb.runs.plan import Plan
from pepe_nb.runs.runner import Runner
from pepe_nb.suites.case import prompts_of, recorded_tools


class BackgroundRun:
    """Carries out a plan on a thread of its own, which starts at once.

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


def model_calls(plan: Plan) -> tuple[int, int]:
    """The fewest model calls that a plan takes, and how many if each expected tool adds one."""
    cases = [attempt.case for attempt in plan.attempts if attempt.due]
    least = sum(len(prompts_of(case)) + len(models_needed(case.expect)) for case in cases)
    return least, least + sum(len(recorded_tools(case)) for case in cases)
