"""The number that `metric=` names, for each attempt."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pepe_nb.analysis import display
from pepe_nb.analysis.stats import Floats
from pepe_nb.analysis.table import ANSWERED, lists, numbers
from pepe_nb.errors import PepeError, unknown

_SPENT = ("seconds", "cost", "tokens_in", "tokens_out", "tokens", "turns")


@dataclass(frozen=True)
class Metric:
    """A check's score or a column of numbers; with no name, the pass rate."""

    name: str | None = None

    @property
    def sign(self) -> int:
        """1 where more is better, -1 where less is."""
        return -1 if self.name in _SPENT else 1

    def values(self, table: pd.DataFrame) -> Floats:
        """A number for each row. An attempt with no answer has none, since a quick error isn't fast."""
        if self.name is None:
            return np.where(table["status"] == "skipped", np.nan, table["passed"])
        return np.where(table["status"].isin(ANSWERED), self._read(table, self.name), np.nan)

    def text(self, value: float | None) -> str:
        writers: dict[str | None, Any] = {
            None: display.percent,
            "seconds": display.duration,
            "cost": display.dollars,
        }
        return str(writers.get(self.name, display.number)(value))

    def gap(self, value: float | None) -> str:
        """A signed difference: in points for the pass rate, else in the metric's own unit."""
        if self.name is None or value is None:
            return display.points(value)
        return ("+" if value > 0 else "−" if value else "") + self.text(abs(value))

    def size(self, value: float) -> str:
        """A difference without its sign, for a sentence."""
        text = self.gap(abs(value)).removeprefix("+")
        return text if self.name else f"{text} {'point' if text == '1' else 'points'}"

    def _read(self, table: pd.DataFrame, name: str) -> Floats:
        if name == "tokens":
            return np.asarray(numbers(table, "tokens_in") + numbers(table, "tokens_out"))
        cells = lists(table["checks"]) if "checks" in table else []
        checks = {check["assertion"] for cell in cells for check in cell}
        if name in checks and name not in _SPENT:
            return np.array([_score(cell, name) for cell in cells])
        if name in table or table.empty:
            return numbers(table, name)
        columns = [str(column) for column in table if column in _SPENT]
        raise PepeError(
            f"Can't measure {unknown('metric', str(name), {*checks, *columns})} "
            "A metric is a check's name, or a column of numbers such as seconds."
        )


def _score(checks: list[dict[str, Any]], name: str) -> float:
    # A check that gave a bare verdict counts as 1 or 0: leaving its failures out would flatter the mean.
    found = [
        float(bool(check.get("passed"))) if check.get("score") is None else check["score"]
        for check in checks
        if check["assertion"] == name
    ]
    return sum(found) / len(found) if found else np.nan
