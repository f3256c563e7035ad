"""Choose what to run, watch it run, and deal with what failed."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from pandas import DataFrame

from pepe_nb.analysis.diff import diff
from pepe_nb.analysis.frames import results_frame
from pepe_nb.errors import PepeError
from pepe_nb.runs.launch import live_runs
from pepe_nb.runs.options import Names, Options, with_options
from pepe_nb.runs.progress import tally
from pepe_nb.runs.result import Result
from pepe_nb.text import shorten
from pepe_nb.widgets.panel import Form, Note, Pager, editor_for, static_table, workspace_for
from pepe_nb.widgets.run_grid import CaseKey, Column, RunGrid, where
from pepe_nb.widgets.run_setup import RunSetup
from pepe_nb.widgets.settling import Settling
from pepe_nb.widgets.verdicts import in_page_words
from pepe_nb.widgets.watching import RUN_OPTIONS, Watching
from pepe_nb.workspace import Workspace

_STORED_RUNS = 50


class RunPanel(Watching):
    """Run suites in the background, with a live grid of cases and models. Nothing runs until you press Run.

    It also opens, resumes and compares the runs that are stored.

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

    @with_options(*RUN_OPTIONS)
    def __init__(
        self,
        ws: Workspace | None = None,
        suite: Names | None = None,
        *,
        page_size: int = 20,
        options: Options,
    ) -> None:
        """Set up a run, with the options of `ws.run`."""
        ws = workspace_for("RunPanel", ws)
        self._setup, self._pager = RunSetup(ws._home, replace(options, suite=suite)), Pager(page_size)
        self._editor = editor_for("RunPanel", ws.home)
        self._settling = Settling(ws._home, self._editor)
        self._shown: str | None = None  # a run's id
        self._baseline = ""
        self._opened: tuple[int, bool] | None = None  # a position, and whether that very repeat was chosen
        self._stored: list[dict[str, Any]] = []
        self._loaded: dict[str, list[Result]] = {}
        self._live: set[str] = set()
        self._compared: tuple[object, dict[tuple[CaseKey, Column], str]] = None, {}
        super().__init__(ws)
        self._forms |= {"setup": self._setup.form, "grid": {"crosses": False, "changed": False}}
        self.refresh()

    @property
    def results(self) -> DataFrame:
        """The run on show as `ws.run` returns it, empty before the first. Unfinished rows are `cancelled`."""
        with self._lock:
            return _frame(self._results_of(self._shown) if self._shown else [])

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
        return _frame(run.plan.results)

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
        for runner in [*([self._run.runner] if self._run else []), *live_runs()]:
            if runner.plan.run_id == run:
                return runner.plan.results
        if run not in self._loaded:
            self._loaded[run] = [Result(**row) for row in self._home.history.results(run)]
        return self._loaded[run]

    def _grid(self) -> RunGrid | None:
        if not self._shown:
            return None
        return RunGrid(self._shown, self._results_of(self._shown), running=self._shown in self._live)

    def _view(self) -> dict[str, Any]:
        going, others = self._going, self._others()
        live = {run.id: run for run in [*([going] if going else []), *others]}
        if live.keys() != self._live:
            self._live = set(live)
            self._read_runs()
        stored = [_stored_view(row) for row in self._stored if row["run_id"] not in live]
        view: dict[str, Any] = {
            "setup": self._setup, "form": self._setup.form, "starts": self._starts, "going": going,
            "others": others, "stored": stored, "grid": (grid := self._grid()), "detail": None,
        }  # fmt: skip
        refusals = {text for tone, text in self._said if tone == "bad"}
        view["plan_notes"] = [note for note in self._setup.notes if note[1] not in refusals]
        if grid:
            names = {run.id: f"{run.title} · going" for run in live.values()}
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
            if only["crosses"] and not any(cell and cell.mark.startswith("✗") for cell in cells):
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
            "rows": rows, "pager": self._pager, "detail": detail, "only": only, "baseline": self._baseline,
            "status": self._status(grid, Counter(changes.values())),
            "resumable": not grid.running and any(result.unfinished for result in grid.results),
        }  # fmt: skip

    def _status(self, grid: RunGrid, changes: Counter[str]) -> list[Note]:
        own = self._run if self._run and self._run.plan.run_id == grid.run else None
        score, stopping = tally(grid.counts, len(grid.results)), own and own.runner.interrupted
        if grid.running and own and own.loading:
            then = "It stops once they have loaded." if stopping else "A local one downloads once."
            return [("plain", f"Starting the models… {then}")]
        if grid.running:
            return [("plain", f"{'Stopping' if stopping else 'Running'}… {score}")]
        if own and own.error:
            return [("bad", own.error)]
        passed = grid.counts["passed"]
        notes: list[Note] = [
            ("good" if 0 < passed == len(grid.results) - grid.counts["skipped"] else "bad", score)
        ]
        if self._baseline:
            moved = ", ".join(f"{count:,} {change}" for change, count in changes.items()) or "nothing changed"
            notes.append(("warn" if changes["regressed"] else "plain", f"Against the other run: {moved}."))
        return notes + [("warn", in_page_words(text)) for text in (own.runner.notes() if own else [])]

    def _changes(self, grid: RunGrid) -> dict[tuple[CaseKey, Column], str]:
        """What `pn.diff` makes of each cell that is not the same."""
        if not self._baseline or grid.running:
            return {}
        if self._compared[0] != (state := (self._baseline, grid.run, self._starts)):
            rows = diff(_frame(self._results_of(self._baseline)), _frame(grid.results)).to_dict("records")
            self._compared = state, {
                ((row["suite"], row["case_id"]), (row["variant"], row["model"])): row["change"]
                for row in rows
                if row["change"] != "same"
            }  # fmt: skip
        return self._compared[1]

    def _read_runs(self) -> None:
        self._stored, self._loaded = [], {}
        with self._reporting():
            self._stored = self._home.history.runs()[:_STORED_RUNS]

    def _typed(self, form: str, changed: Form) -> None:
        if form == "grid":
            self._pager.start = 0
        elif changed.keys() != {"another"}:
            self._setup.estimate()

    def _on_refresh(self) -> None:
        with self._reporting():  # a broken config.json doesn't stop an agent made in Python
            self._setup.offer()
        self._setup.estimate()
        self._read_runs()
        if self._shown and not self._results_of(self._shown):  # it has been deleted
            self._shown = None

    def _on_add_model(self) -> None:
        self._setup.add_model()
        self._setup.estimate()

    def _on_start(self, after: int) -> None:
        if after == self._starts and not self._going:
            self._on_add_model()
            if not self._setup.size:
                raise PepeError(self._setup.notes[0][1])
            self._launch(plan := self._ws._plan(self._setup.options()))
            self._on_show(plan.run_id)

    def _on_resume(self, run: str, after: int) -> None:
        if after != self._starts or run in self._live:
            return
        if self._going:
            raise PepeError("A run is going here. Wait for it, or stop it, before you resume another.")
        own = self._run and self._run.plan.run_id == run and self._run.plan.options
        self._launch(self._ws._plan(replace(own, resume=run) if own else self._setup.to_resume(run)))
        self._on_show(run)

    def _on_show(self, run: str) -> None:
        self._shown, self._opened, self._pager.start = run, None, 0
        self._baseline = "" if self._baseline == run else self._baseline

    def _on_choose(self, to: str) -> None:
        self._on_show(to)

    def _on_compare(self, to: str) -> None:
        self._baseline = to

    def _on_page(self, start: int) -> None:
        self._pager.start = start

    def _on_open(self, run: str, position: int, exactly: bool = False) -> None:
        self._shown, self._opened = run, (position, exactly)

    def _on_leave(self, run: str, position: int) -> None:
        self._opened = None

    def _on_accept(self, run: str, position: int, despite: Sequence[str] = ()) -> None:
        self._settling.accept(self._results_of(run)[position], despite)
        self._on_refresh()

    def _on_delete(self, run: str, position: int) -> None:
        self._settling.delete(self._results_of(run)[position])
        self._on_refresh()

    def _on_undo(self, change: int) -> None:
        self._editor.undo([change])
        self._on_refresh()


def _frame(results: list[Result]) -> DataFrame:
    return results_frame(result.to_dict() for result in results)


def _stored_view(row: dict[str, Any]) -> dict[str, Any]:
    left = f", {row['cancelled']:,} not run" if row["cancelled"] else ""
    tried = ", ".join(name for name in (*row["variants"], *row["models"]) if name != "default")
    return {
        "id": row["run_id"],
        "title": shorten(row["name"] or ", ".join(row["suites"]) + f": {tried}" * bool(tried), 70),
        "when": f"{datetime.fromtimestamp(row['at'], UTC):%Y-%m-%d %H:%M:%S} UTC",
        "tally": f"{row['passed']:,} of {row['attempts']:,} passed{left}",
        "tone": {"passed": "good", "failed": "bad"}.get(row["status"], "warn"),
        "unfinished": row["cancelled"] or row["errors"],
    }
