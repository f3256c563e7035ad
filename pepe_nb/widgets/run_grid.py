"""A run as a grid: a row for each case, a column for each variant and model."""

from collections import Counter
from typing import NamedTuple

from pepe_nb.runs.result import Result
from pepe_nb.text import plural

CaseKey = tuple[str, str]  # suite and case id
Column = tuple[str, str]  # variant and model
_TELLING = ("failed", "error", "diverged", "passed")


class Cell(NamedTuple):
    mark: str
    tone: str
    reason: str
    first: int  # the position of its first result, which stands for the cell
    answered: list[int]
    is_open: bool = False
    change: str = ""


class RunGrid:
    """The results as they were at one moment. A position in `results` names one of them."""

    def __init__(self, run: str, results: list[Result], *, running: bool) -> None:
        self.run, self.results, self.running = run, results, running
        self.counts = Counter(result.status for result in results if result.status != "cancelled")
        self.cases: dict[CaseKey, dict[Column, list[int]]] = {}
        for position, result in enumerate(results):
            key, column = where(result)
            self.cases.setdefault(key, {}).setdefault(column, []).append(position)
        self.columns = list(dict.fromkeys(where(result)[1] for result in results))
        self.has_several_suites = len({suite for suite, _ in self.cases}) > 1

    def first(self, key: CaseKey) -> Result:
        return self.results[next(iter(self.cases[key].values()))[0]]

    def heading(self, column: Column) -> str:
        variants, models = (len(set(names)) for names in zip(*self.columns, strict=True))
        return column[1] if variants == 1 else column[0] if models == 1 else " · ".join(column)

    def score(self, column: Column) -> str:
        counts = Counter(result.status for result in self.results if where(result)[1] == column)
        diverged = f", {counts['diverged']:,} diverged" if counts["diverged"] else ""
        return f"{counts['passed']:,}/{counts.total():,} passed{diverged}"

    def cell(self, key: CaseKey, column: Column) -> Cell | None:
        """None where this case's agent has another model."""
        if not (positions := self.cases[key].get(column)):
            return None
        results = [self.results[position] for position in positions]
        answered = [position for position in positions if self.results[position].status in _TELLING]
        reasons = (self.results[position].failures for position in answered)
        reason = next((failures[0] for failures in reasons if failures), "")
        return Cell(*_mark(results, running=self.running), reason, positions[0], answered)

    def most_telling(self, cell: Cell) -> int:
        """A failure, else an error, else a try with no verdict, else a pass."""
        return min(cell.answered, key=lambda position: _TELLING.index(self.results[position].status))


def where(result: Result) -> tuple[CaseKey, Column]:
    return (result.suite, result.case_id), (result.variant, result.model)


def _mark(results: list[Result], *, running: bool) -> tuple[str, str]:
    """A cell's text and tone. It is a tick only when every repeat has passed."""
    counts = Counter(result.status for result in results)
    score = f" {counts['passed']}/{len(results)}" if len(results) > 1 else ""
    if counts["error"]:
        return f"✗{score} passed, {plural(counts['error'], 'error')}" if score else "✗ error", "bad"
    if counts["diverged"] and not counts["failed"]:
        return f"?{score} passed, {counts['diverged']} diverged" if score else "? diverged", "unknown"
    if counts["failed"] and results[0].known_failure:
        return f"✗{score} known", "warn"
    if counts["failed"]:
        return f"✗{score}{' flaky' * any(result.flaky for result in results)}", "bad"
    if counts["skipped"]:
        return "– skipped", "muted"
    if counts["cancelled"]:
        left = f"{score} passed, {counts['cancelled']} not run" if counts["passed"] else " not run"
        return f"…{score}" if running else f"–{left}", "muted"
    return f"✓{score}", "good"
