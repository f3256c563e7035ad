"""Choose what to run, watch it run, and deal with what failed."""

from functools import partial
from typing import Any

from pandas import DataFrame

from pepe_nb.analysis.frames import results_frame
from pepe_nb.errors import PepeError
from pepe_nb.runs.background import BackgroundRun, model_calls
from pepe_nb.runs.options import AgentLike, ModelLike, Names
from pepe_nb.runs.plan import Plan, plan_run
from pepe_nb.runs.progress import tally
from pepe_nb.text import plural
from pepe_nb.widgets.markup import Note, empty_state, notes_html, static_table
from pepe_nb.widgets.parts import Kit, Panel, open_home, run_options
from pepe_nb.widgets.run_detail import RunDetail
from pepe_nb.widgets.run_grid import RunGrid
from pepe_nb.widgets.run_setup import RunSetup
from pepe_nb.workspace import Workspace


class RunPanel(Panel):
    """Run suites in the background, with a live grid of cases and models. Nothing runs until you press Run.

    Example:
        panel = pn.RunPanel(ws, "support", models=["a", "b"])
        pn.summary(panel.results)  # in a later cell

    Args:
        suite: The suites that are chosen at first; by default all of your own.
        models: Chosen at first, and listed beside the connections in config.json.
        agent: Like `repeats` and the other options, as for `ws.run`.
        page_size: Rows on a page of the grid.
    """

    def __init__(
        self,
        ws: Workspace | None = None,
        suite: Names | None = None,
        *,
        models: "ModelLike | list[ModelLike] | None" = None,
        agent: "AgentLike | None" = None,
        page_size: int = 20,
        **options: Any,
    ) -> None:
        _, self._home = open_home(ws, "RunPanel")
        given = run_options("RunPanel", suite=suite, models=models, agent=agent, **options)
        self._run: BackgroundRun | None = None
        self._size = ""

        kit = self._parts = Kit()
        self._setup = RunSetup(kit, self._home, given, self._estimate)
        self._detail = RunDetail(kit, self._home)
        self._grid = RunGrid(kit, page_size, self._detail.box, self._detail.show)
        self._start = kit.button("▶ Run", self.start, "pn-primary")
        self._stop = kit.button("■ Stop", self.stop, tooltip="Results so far are kept")
        self._stop.disabled = True
        self._plan_notes, self._status = kit.html("pn-grow pn-size"), kit.html()
        reload = kit.button("↻ Refresh", self.refresh, tooltip="Look for new suites and models")
        self._status.value = empty_state(
            "No results yet", "Press Run, and each case appears here as it finishes."
        )
        self._body = kit.box("pn-stack", self._status)
        bar = kit.box("pn-bar pn-start", self._start, self._stop, self._plan_notes, reload)
        super().__init__(kit, self._setup.box, bar, kit.notice, self._body)
        self.refresh()

    @property
    def results(self) -> DataFrame:
        """The latest run as `ws.run` returns it, empty before the first. Unfinished rows are `cancelled`."""
        return results_frame(result.to_dict() for result in (self._run.plan.results if self._run else []))

    def refresh(self) -> None:
        """Read the suites and config.json again."""
        self._parts.say()
        self._parts.attempt(self._setup.offer)  # a broken config.json doesn't stop an agent made in Python
        self._estimate()

    def start(self) -> None:
        """Press Run. It returns at once, and does nothing while a run is going."""
        with self._parts.lock:
            if self._running:
                return
            plan = plan_run(self._home, self._setup.options())
            self.refresh()
            self._run = BackgroundRun(self._home, plan, partial(self._parts.attempt, self._draw))
            self._detail.forget()
            self._grid.load(plan)
            self._draw()
            self._body.children = [self._status, self._grid.box]
            self._run.start()

    def stop(self) -> None:
        """Press Stop. What has finished is kept, and the rest is `cancelled`."""
        if self._run and self._running:
            self._run.runner.stop()
            self._draw()

    def wait(self, timeout: float | None = None) -> DataFrame:
        """Block until the run has ended, and return `results`. An interrupt stops the run."""
        if self._run:
            try:
                self._run.wait(timeout)
            except KeyboardInterrupt:
                self.stop()
                raise
            if self._run.error:
                raise PepeError(self._run.error)
        return self.results

    def close(self) -> None:
        """Stop the run, and free the widget."""
        if run := getattr(self, "_run", None):
            run.runner.stop()
        super().close()

    def _repr_html_(self) -> str:
        if self._run is None:
            return static_table(f"RunPanel: {self._size or 'nothing to run yet.'}", [], [])
        return static_table(f"RunPanel: {self._tally(self._run)}.", *self._grid.table())

    @property
    def _running(self) -> bool:
        return self._run is not None and not self._run.finished

    def _estimate(self) -> None:
        self._size = ""
        try:
            self._describe(plan_run(self._home, self._setup.options()))
        except PepeError as error:
            self._plan_notes.value = notes_html([("warn", str(error))])
        self._start.disabled = self._running or not self._size

    def _describe(self, plan: Plan) -> None:
        turns, repeats = len(plan.attempts), plan.options.repeats
        cases = len({(result.suite, result.case_id) for result in plan.results})
        factors = (
            plural(cases, "case"),
            plural(turns // cases // repeats, "model"),
            plural(repeats, "repeat"),
        )
        least, likely = model_calls(plan)
        self._size = (
            f"{' × '.join(factors)} = {plural(turns, 'turn')}: at least {plural(least, 'model call')}"
        )
        self._size += f", about {likely:,} with tools." if likely > least else "."
        self._plan_notes.value = notes_html([("plain", self._size), *(("warn", text) for text in plan.notes)])

    def _tally(self, run: BackgroundRun) -> str:
        return tally(run.runner.counts.copy(), len(run.plan.attempts))

    def _draw(self) -> None:
        with self._parts.lock:
            run = self._run
            assert run is not None
            running = self._grid.running = not run.finished
            self._setup.lock(running)
            self._start.disabled, self._stop.disabled = running, not running or run.runner.interrupted
            self._status.value = _progress_html(run) + notes_html(self._status_notes(run))
            self._grid.draw()

    def _status_notes(self, run: BackgroundRun) -> list[Note]:
        if run.loading:
            then = (
                "It stops once they have loaded." if run.runner.interrupted else "A local one downloads once."
            )
            return [("plain", f"Starting the models… {then}")]
        if not run.finished:
            return [("plain", f"{'Stopping' if run.runner.interrupted else 'Running'}… {self._tally(run)}")]
        if run.error:
            return [("bad", run.error)]
        if all(result.passed for result in run.plan.results):
            verdict: Note = ("good", self._tally(run))
        else:
            verdict = ("bad", self._tally(run))
        return [verdict, *(("warn", text) for text in run.runner.notes())]


def _progress_html(run: BackgroundRun) -> str:
    counts, total = run.runner.counts.copy(), len(run.plan.attempts)
    shares = (("good", counts["passed"]), ("bad", counts["failed"] + counts["error"]))
    parts = "".join(f'<i class="pn-{tone}" style="width:{100 * n / total:.2f}%"></i>' for tone, n in shares)
    return (
        f'<div class="pn-progress" role="progressbar" aria-valuenow="{counts.total()}" '
        f'aria-valuemax="{total}">{parts}</div>'
    )
