"""A run as a grid: a row for each case, a column for each model."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import ipywidgets as w

from pepe_nb.runs.plan import Attempt, Plan
from pepe_nb.text import printable, shorten
from pepe_nb.widgets.markup import empty_state, tag
from pepe_nb.widgets.parts import Kit, Pager, set_class

CaseKey = tuple[str, str]  # suite and case id
Cell = tuple[CaseKey, str]  # and model


def mark(attempts: list[Attempt], *, running: bool) -> tuple[str, str]:
    """A cell's text and tone. It is a tick only when every repeat has passed."""
    counts = Counter(attempt.result.status for attempt in attempts)
    score = f" {counts['passed']}/{len(attempts)}" if len(attempts) > 1 else ""
    if counts["failed"]:
        return f"✗{score}", "bad"
    if counts["error"]:
        return f"✗{score} error", "bad"
    if counts["cancelled"]:
        return (f"…{score}" if running else f"–{score} not run"), "plain"
    return f"✓{score}", "good"


class _Row:
    def __init__(self, kit: Kit) -> None:
        self.key: CaseKey = ("", "")
        self.name, self.marks = kit.html("pn-case"), kit.box("pn-marks")
        self.buttons: list[Any] = []
        self.line = kit.box("pn-line", self.name, self.marks)
        self.box = kit.box("pn-row")


class RunGrid:
    def __init__(self, kit: Kit, page_size: int, detail: Any, show: Callable[[list[Attempt]], None]) -> None:
        self._kit, self._detail, self._show = kit, detail, show
        self._pager = Pager(kit, page_size, self.draw)
        self._rows = [_Row(kit) for _ in range(page_size)]
        self._cases: dict[CaseKey, dict[str, list[Attempt]]] = {}
        self._models: list[str] = []
        self._opened: Cell | None = None
        self.running = False
        self._failing = kit.input(w.Checkbox, self.draw, description="Only the crosses", indent=False)
        self._scores = kit.html("pn-scores")
        self._head = kit.box("pn-line pn-head", self._failing, self._scores)
        self._none = kit.html(value=empty_state("No crosses", "No case has failed."))
        self._table = kit.box("pn-list pn-grid")
        self.box = kit.box("pn-stack", self._table, self._pager.box)

    def load(self, plan: Plan) -> None:
        cases: dict[CaseKey, dict[str, list[Attempt]]] = {}
        for attempt in plan.attempts:
            result = attempt.result
            cases.setdefault((result.suite, result.case_id), {}).setdefault(result.model, []).append(attempt)
        self._cases, self._opened, self._pager.start = cases, None, 0
        self._models = list(dict.fromkeys(result.model for result in plan.results))
        for row in self._rows:
            for column in range(len(row.buttons), len(self._models)):
                row.buttons.append(self._kit.button("", partial(self._toggle, row, column), "pn-cell"))
            row.marks.children = row.buttons[: len(self._models)]

    def table(self) -> tuple[list[str], list[list[str]]]:
        """The header and the first page, as plain text."""
        rows = [
            [key[0], self._name(key), *(self._mark(key, model)[0] for model in self._models)]
            for key in list(self._cases)[: self._pager.size]
        ]
        return ["Suite", "Case", *self._models], rows

    def draw(self) -> None:
        with self._kit.lock:
            keys = list(self._cases)
            several = len({suite for suite, _ in keys}) > 1
            if self._failing.value:
                keys = [key for key in keys if any(self._mark(key, m)[1] == "bad" for m in self._models)]
            shown = [keys[position] for position in self._pager.fit(len(keys))]
            for row, key in zip(self._rows, shown, strict=False):
                self._draw_row(row, key, with_suite=several)
            self._scores.value = "".join(map(self._score, self._models))
            rows = [row.box for row in self._rows[: len(shown)]]
            self._table.children = [self._head, *(rows or [self._none])]

    def _name(self, key: CaseKey) -> str:
        return shorten(next(iter(self._cases[key].values()))[0].result.case, 200)

    def _mark(self, key: CaseKey, model: str) -> tuple[str, str]:
        attempts = self._cases[key].get(model)  # none where this case's agent has another model
        return mark(attempts, running=self.running) if attempts else ("", "plain")

    def _score(self, model: str) -> str:
        passed = [attempt.result.passed for case in self._cases.values() for attempt in case.get(model, [])]
        return (
            f"<div>{tag('pn-model', model)}{tag('pn-muted', f'{sum(passed):,}/{len(passed):,} passed')}</div>"
        )

    def _draw_row(self, row: _Row, key: CaseKey, *, with_suite: bool) -> None:
        row.key = key
        row.name.value = (tag("pn-muted", f"{key[0]} › ", "span") if with_suite else "") + tag(
            "", self._name(key), "span"
        )
        for button, model in zip(row.buttons, self._models, strict=False):
            results = [attempt.result for attempt in self._cases[key].get(model, [])]
            done = [result for result in results if result.status != "cancelled"]
            reason = next((result.failures[0] for result in done if result.failures), None)
            with button.hold_sync():
                button.description, tone = self._mark(key, model)
                button.disabled = not done
                button.tooltip = printable(shorten(reason, 200)) if reason else "Show the run"
                for name in ("good", "bad"):
                    set_class(button, f"pn-{name}", tone == name)
                set_class(button, "pn-chosen", self._opened == (key, model))
        opened = self._opened is not None and self._opened[0] == key
        row.box.children = (row.line, self._detail) if opened else (row.line,)
        set_class(row.box, "pn-open", opened)

    def _toggle(self, row: _Row, column: int) -> None:
        cell = (row.key, self._models[column])
        self._opened = None if cell == self._opened else cell
        if self._opened:
            self._show(self._cases[row.key][cell[1]])
        self.draw()
