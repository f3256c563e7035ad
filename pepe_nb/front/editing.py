"""Listing and changing suites."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pepe_nb.errors import warn
from pepe_nb.front.part import Part
from pepe_nb.suites.case import Case

if TYPE_CHECKING:
    from pandas import DataFrame


class Editing(Part):
    def suites(self) -> "DataFrame":
        """One row for each suite, yours and the bundled ones. A broken file has its `error` and no count."""
        from pepe_nb.analysis.frames import SUITES, build_frame

        rows = self._home.suites.overview()
        warn(row["error"] for row in rows if "error" in row)
        return build_frame(rows, SUITES)

    def cases(self, suite: str) -> "DataFrame":
        """One row for each case, with a column for each check. Edit it, and pass it to `save_cases`."""
        from pepe_nb.analysis.cases import cases_frame
        from pepe_nb.suites.table import to_rows

        return cases_frame(to_rows(self._home.suites.path(suite).stem, self._home.suites.entries(suite)))

    def save_cases(self, suite: str, cases: "DataFrame | Iterable[Case | Mapping[str, Any]]") -> Path:
        """Make the suite hold exactly these cases, and return its path. What you didn't edit stays."""
        from pepe_nb.analysis.cases import plain_rows
        from pepe_nb.suites.saving import save_cases, save_rows

        if hasattr(cases, "columns"):
            return save_rows(self._home.suites, suite, plain_rows(cases))  # type: ignore[arg-type]
        return save_cases(self._home.suites, suite, cases)

    def remove_case(self, suite: str, name: str) -> Case:
        """Remove the case with this name or `case_id`, and return it."""
        return self._home.suites.remove(suite, name)

    def seed(self) -> list[str]:
        """Copy the bundled suites here to edit them, never over a file. Returns the names copied."""
        return self._home.suites.seed()
