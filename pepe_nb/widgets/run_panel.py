"""Choose what to run, watch it run, and deal with what failed."""

from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import islice
from typing import Any, Unpack

from pandas import DataFrame

from pepe_nb.analysis.diff import diff
from pepe_nb.errors import PepeError
from pepe_nb.runs.options import Names, Options, RunOptions
from pepe_nb.runs.progress import tally
from pepe_nb.runs.result import Result
from pepe_nb.text import shorten
from pepe_nb.widgets.outcomes import Settling
from pepe_nb.widgets.panel import Form, Line, Pager, editor_for, static_table, worded, workspace_for
from pepe_nb.widgets.run_grid import CaseKey, Column, RunGrid, where
from pepe_nb.widgets.run_setup import RunSetup
from pepe_nb.widgets.watching import Watching, is_resumable
from pepe_nb.workspace.workspace import Workspace

_STORED_RUNS = 50


class RunPanel(Watching):
    """Run suites in the background, with a live grid of cases and models. Nothing runs until you press Run.

    It also opens, resumes and compares the runs that are stored. It takes the options of `ws.run`, except
    `resume`, `progress` and `loop`.

    Example:
        panel = pn.RunPanel(ws, "support", models=["a", "b"])
        pn.summary(panel.results)  # in a later cell

    Args:
        ws: By default `pn.Workspace()`.
        suite: The suites that are chosen at first; by default all of your own.
        models: Chosen at first, and listed beside the connections in config.json.
        page_size: Rows on a page of the grid.
    """

    _template = "runs.html"

    def __init__(
        self,
        ws: Workspace | None = None,
        suite: Names | None = None,
        *,
        page_size: int = 20,
        **options: Unpack[RunOptions],
    ) -> None:
        """Set up a run, with the options of `ws.run`."""
        ws = workspace_for("RunPanel", ws)
        self._setup, self._pager = RunSetup(ws, Options(suite, **options)), Pager(page_size)
        self._editor = editor_for("RunPanel", ws)
        self._settling = Settling(ws, self._editor)
        self._shown: str | None = None  # a run's id
        self._baseline = ""
        self._opened: tuple[int, bool] | None = None  # a position, and whether that very repeat was chosen
        self._stored: dict[str, dict[str, Any]] = {}  # by id, newest first
        self._loaded: dict[str, list[Result]] = {}
        self._compared: dict[tuple[str, str], dict[tuple[CaseKey, Column], str]] = {}  # by two runs' ids
        super().__init__(ws)
        self._forms |= {"setup": self._setup.form, "grid": {"crosses": False, "changed": False}}
        self.refresh()

    @property
    def results(self) -> DataFrame:
        """The run on show as `ws.run` returns it, empty before the first. Unfinished rows are `cancelled`."""
        with self._lock:
            self._draw()
            return self._frame(self._results_of(self._shown) if self._shown else [])

    def refresh(self) -> None:
        """Read the suites, config.json and the stored runs again."""
        with self._changing():
            self._on_refresh()

    def start(self) -> None:
        """Press Run. It returns at once, and does nothing while its run is going."""
        with self._changing():
            self._on_start(self._starts)

    def stop(self) -> None:
        """Press Stop. What has finished is kept, and the rest is `cancelled`."""
        with self._changing():
            if run := self._going.id if self._going else self._shown:
                self._on_stop(run)

    def wait(self, timeout: float | None = None) -> DataFrame:
        """Block until its run has ended, and return the results. An interrupt stops the run."""
        if not (run := self._run):
            return self.results
        try:
            run.wait(timeout)
        except KeyboardInterrupt:
            self.stop()
            raise
        self._draw()
        if run.error:
            raise PepeError(run.error)
        return self._frame(run.plan.results)

    def _repr_html_(self) -> str:
        if not (grid := self._grid()):
            return static_table(f"RunPanel: {self._setup.size or 'nothing to run yet.'}", [], [])
        rows = []
        for key in list(grid.cases)[: self._pager.size]:
            cells = (grid.cell(key, column) for column in grid.columns)
            rows.append(
                [key[0], shorten(grid.first(key).case, 200), *(cell.mark if cell else "" for cell in cells)]
            )
        caption = f"RunPanel: {tally(grid.counts, len(grid.results))}."
        return static_table(caption, ["Suite", "Case", *map(grid.heading, grid.columns)], rows)

    def _results_of(self, run: str) -> list[Result]:
        if run in self._live:
            return self._live[run].runner.plan.results
        if self._run and self._run.error and self._run.plan.run_id == run:  # it may not have been stored
            return self._run.plan.results
        if run in self._stored and run not in self._loaded:
            self._loaded[run] = [Result(**row) for row in self._ws._result_rows(run)]
        return self._loaded.get(run, [])

    def _frame(self, results: list[Result]) -> DataFrame:
        return self._ws._results_frame([result.to_dict() for result in results])

    def _grid(self) -> RunGrid | None:
        if not self._shown or not (results := self._results_of(self._shown)):
            return None
        return RunGrid(self._shown, results, running=self._shown in self._live)

    def _view(self) -> dict[str, Any]:
        listed = islice((row for run, row in self._stored.items() if run not in self._live), _STORED_RUNS)
        stored = list(map(_stored_view, listed))
        refusals = {text for tone, text in self._said if tone == "bad"}
        view: dict[str, Any] = {
            "setup": self._setup,
            "form": self._setup.form,
            "plan_notes": [note for note in self._setup.notes if note[1] not in refusals],
            "starts": self._starts,
            "going": self._going,
            "others": self._others,
            "stored": stored,
            "grid": (grid := self._grid()),
            "detail": None,
        }
        if grid:
            names = {run.id: f"{run.title} · going" for run in self._live.values()}
            names |= {run["id"]: f"{run['title']} · {run['when']} · {run['tally']}" for run in stored}
            view |= self._grid_view(grid) | {"run_choices": list(({grid.run: grid.run} | names).items())}
        detail = view["detail"]
        changes = [change for change in self._editor.undoable() if not detail or change != detail["change"]]
        return view | {"changes": changes}

    def _grid_view(self, grid: RunGrid) -> dict[str, Any]:
        changes, only = self._changes(grid), self._form("grid")
        opened = self._opened and where(grid.results[self._opened[0]])

        def is_listed(key: CaseKey) -> bool:
            cells = (grid.cell(key, column) for column in grid.columns)
            if only["crosses"] and not any(cell and cell.tone != "good" for cell in cells):
                return False
            return not (only["changed"] and self._baseline) or any((key, c) in changes for c in grid.columns)

        keys = list(filter(is_listed, grid.cases))
        rows, detail = [], None
        for key in keys[self._pager.fit(len(keys))]:
            cells = [
                cell and cell._replace(is_open=opened == (key, column), change=changes.get((key, column), ""))
                for column in grid.columns
                for cell in [grid.cell(key, column)]
            ]
            shown = next((cell for cell in cells if cell and cell.is_open and cell.answered), None)
            rows.append({"key": key, "first": grid.first(key), "cells": cells, "is_open": bool(shown)})
            if shown and self._opened:
                position = self._opened[0] if self._opened[1] else grid.most_telling(shown)
                detail = self._settling.view(grid.results[position])
                detail |= {"position": position, "repeats": [(at, grid.results[at]) for at in shown.answered]}
        return {
            "rows": rows,
            "pager": self._pager,
            "detail": detail,
            "only": only,
            "baseline": self._baseline,
            "status": self._status(grid, Counter(changes.values())),
            "resumable": not grid.running
            and grid.run in self._stored
            and is_resumable(self._stored[grid.run]),
        }

    def _status(self, grid: RunGrid, changes: Counter[str]) -> list[Line]:
        own = self._run if self._run and self._run.plan.run_id == grid.run else None
        score, going = tally(grid.counts, len(grid.results)), self._live.get(grid.run)
        # A resumed run has things to say that the form's estimate can't know.
        said = [line for line in worded(own.plan.notes if own else []) if line not in self._setup.notes]
        if going and going.loading:
            then = "It stops once they have loaded." if going.stopping else "A local one downloads once."
            return [("plain", f"Starting the models… {then}"), *said]
        if going:
            return [("plain", f"{'Stopping' if going.stopping else 'Running'}… {score}"), *said]
        if own and own.error:
            return [("bad", own.error)]
        is_green = 0 < grid.counts["passed"] == len(grid.results) - grid.counts["skipped"]
        notes: list[Line] = [("good" if is_green else "bad", score)]
        if self._baseline:
            moved = ", ".join(f"{count:,} {change}" for change, count in changes.items()) or "nothing changed"
            notes.append(("warn" if changes["regressed"] else "plain", f"Against the other run: {moved}."))
        return [*notes, *said, *worded(own.runner.notes() if own else [])]

    def _changes(self, grid: RunGrid) -> dict[tuple[CaseKey, Column], str]:
        """What `pn.diff` makes of each cell that is not the same."""
        if not self._baseline or grid.running:
            return {}
        if (runs := (self._baseline, grid.run)) not in self._compared:
            rows = diff(self._frame(self._results_of(self._baseline)), self._frame(grid.results))
            self._compared[runs] = {
                ((row["suite"], row["case_id"]), (row["variant"], row["model"])): row["change"]
                for row in rows.to_dict("records")
                if row["change"] != "same"
            }
        return self._compared[runs]

    def _ended(self) -> None:
        self._read_runs()

    def _read_runs(self) -> None:
        self._stored, self._loaded, self._compared = {}, {}, {}
        with self._reporting():
            self._stored = {row["run_id"]: row for row in self._ws._run_rows()}
        if self._baseline not in self._stored:
            self._baseline = ""

    def _typed(self, form: str, changed: Form) -> None:
        if form == "grid":
            self._pager.start = 0
        else:
            self._setup.typed(changed)

    def _on_refresh(self) -> None:
        if self._run and self._run.finished:
            self._run = None  # what it had to say may no longer hold
        self._read_suites()
        self._read_runs()

    def _read_suites(self) -> None:
        with self._reporting():  # a broken config.json doesn't stop an agent made in Python
            self._setup.offer()
        self._setup.estimate()

    def _on_add_model(self) -> None:
        self._setup.add_model()
        self._setup.estimate()

    def _on_start(self, after: int) -> None:
        if after == self._starts and not self._is_running:
            self._on_add_model()
            self._launch(plan := self._ws._plan(self._setup.options()))
            self._on_show(plan.run_id)

    def _on_resume(self, run: str, after: int) -> None:
        if after != self._starts or run in self._live:
            return
        if self._is_running:
            raise PepeError("A run is going here. Wait for it, or stop it, before you resume another.")
        self._setup.add_model()
        self._launch(self._setup.resumed(run))
        self._on_show(run)

    def _on_show(self, to: str) -> None:
        self._shown, self._opened, self._pager.start = to, None, 0
        self._baseline = "" if self._baseline == to else self._baseline

    def _on_compare(self, to: str) -> None:
        self._baseline = to

    def _on_page(self, start: int) -> None:
        self._pager.start = start

    def _on_open(self, run: str, position: int, exactly: bool = False) -> None:
        self._shown, self._opened = run, (position, exactly)

    def _on_leave(self, run: str, position: int) -> None:
        self._opened = None

    def _on_accept(self, run: str, position: int, keep_old: bool, despite: Sequence[str] = ()) -> None:
        self._settling.accept(self._results_of(run)[position], keep_old, despite)
        self._read_suites()

    def _on_delete(self, run: str, position: int) -> None:
        self._settling.delete(self._results_of(run)[position])
        self._read_suites()

    def _on_undo(self, change: int) -> None:
        self._editor.undo([change])
        self._read_suites()


def _stored_view(row: dict[str, Any]) -> dict[str, Any]:
    left = f", {row['cancelled']:,} not run" if row["cancelled"] else ""
    diverged = f", {row['diverged']:,} diverged" if row["diverged"] else ""
    tried = ", ".join(name for name in (*row["variants"], *row["models"]) if name != "default")
    title = row["name"] or ", ".join(row["suites"]) + f": {tried}" * bool(tried)
    return {
        "id": row["run_id"],
        "title": shorten(f"A trial in {title}" if row.get("trial") else title, 70),
        "when": f"{datetime.fromtimestamp(row['at'], UTC):%Y-%m-%d %H:%M:%S} UTC",
        "tally": f"{row['passed']:,} of {row['attempts']:,} passed{diverged}{left}",
        "tone": {"passed": "good", "failed": "bad"}.get(row["status"], "warn"),
        "unfinished": is_resumable(row),
    }
