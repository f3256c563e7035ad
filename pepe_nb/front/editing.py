"""Listing and changing suites."""

from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pepe_nb.errors import PepeError, warn
from pepe_nb.front.part import Part
from pepe_nb.suites.case import Case

if TYPE_CHECKING:
    from pandas import DataFrame

    from pepe_nb.suites.importing import Imported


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

    def save_cases(
        self, suite: str, cases: "DataFrame | str | PathLike[str] | Iterable[Case | Mapping[str, Any]]"
    ) -> Path:
        """Make the suite hold exactly these cases, and return its path. What you didn't edit stays.

        Args:
            cases: A frame like that of `cases`, a file that it was exported to, or `Case` objects or dicts.
        """
        from pepe_nb.analysis.cases import plain_rows
        from pepe_nb.suites.saving import save_cases, save_file, save_rows

        if isinstance(cases, str | PathLike):
            return save_file(self._home.suites, suite, cases)
        if hasattr(cases, "columns"):
            return save_rows(self._home.suites, suite, plain_rows(cases))  # type: ignore[arg-type]
        return save_cases(self._home.suites, suite, cases)

    def import_cases(
        self,
        path_or_frame: "DataFrame | str | PathLike[str]",
        suite: str,
        prompt: str | None = None,
        expected: str | None = None,
        check: str | Mapping[str, Mapping[str, Any]] | None = None,
        *,
        key: str | None = None,
    ) -> "DataFrame":
        """Make a case of each row of a table, and return them. Importing again updates them.

        It prints what it took each column for. Other columns become each case's `meta`, and so
        columns of its results.

        Args:
            path_or_frame: A DataFrame, or a CSV, xlsx, JSON Lines or Parquet file.
            prompt: The column of prompts, or a template such as "Say in {{language}}: {{text}}".
                By default the one with a name such as `question` or `input`.
            expected: The column of expected answers. By default the one with a name such as `answer`
                or `expected`, or promptfoo's `__expected`.
            check: How a reply is held to its answer; by default "equals". Any check's name, or one with
                settings, such as `{"number": {"tolerance": 0.5}}`.
            key: The column that says which case a row is. By default its prompt does, or else an `id`.
        """
        from pepe_nb.runs.printing import say

        imported = self._import_cases(path_or_frame, suite, prompt, expected, check, key)
        say("\n".join(imported.summary(suite)))
        return self.cases(suite).iloc[imported.places].reset_index(drop=True)

    def _import_cases(
        self,
        source: Any,
        suite: str,
        prompt: str | None,
        expected: str | None,
        check: str | Mapping[str, Any] | None,
        key: str | None,
    ) -> "Imported":
        from pepe_nb.analysis.cases import unindexed
        from pepe_nb.suites.dataset import read_dataset
        from pepe_nb.suites.importing import import_dataset

        if hasattr(source, "itertuples"):
            source = unindexed(source)
        elif not isinstance(source, str | PathLike):
            raise PepeError(f"Pass a pandas DataFrame or a file's path, not {type(source).__name__}.")
        imported = import_dataset(
            self._home.suites, suite, read_dataset(source, prompt, expected, check), key
        )
        warn(imported.notes)
        return imported

    def remove_case(self, suite: str, name: str) -> Case:
        """Remove the case with this name or `case_id`, and return it."""
        return self._home.suites.remove(suite, name)

    def seed(self) -> list[str]:
        """Copy the bundled suites here to edit them, never over a file. Returns the names copied."""
        return self._home.suites.seed()
