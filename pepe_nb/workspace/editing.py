"""Listing and changing suites."""

from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pepe_nb.notes import Note, one_warning, warn
from pepe_nb.suites.case import Case
from pepe_nb.workspace.part import Part

if TYPE_CHECKING:
    from pandas import DataFrame

    from pepe_nb.suites.importing import Imported


class Editing(Part):
    @one_warning
    def suites(self) -> "DataFrame":
        """One row for each suite, yours and the bundled ones. A broken file has its `error` and no count."""
        from pepe_nb.analysis.frames import SUITES, build_frame

        rows = self._suite_rows()
        warn(Note("broken_suite", row["suite"], error=row["error"]) for row in rows if "error" in row)
        return build_frame(rows, SUITES)

    def _suite_rows(self) -> list[dict[str, Any]]:
        return self._home.suites.overview()

    def _suites_folder(self) -> Path:
        return self._home.suites.folder

    @one_warning
    def cases(self, suite: str) -> "DataFrame":
        """One row for each case, with a column for each check. Edit it, and pass it to `save_cases`."""
        return self._taken(self._case_rows(suite), suite)

    def _case_rows(self, suite: str) -> list[dict[str, Any]]:
        from pepe_nb.suites.table import to_rows

        return to_rows(self._home.suites.path(suite).stem, self._home.suites.entries(suite))

    def _taken(self, rows: list[dict[str, Any]], suite: str) -> "DataFrame":
        """The rows as a frame that knows what they held, for when it is saved."""
        from pepe_nb.analysis.cases import cases_frame
        from pepe_nb.suites.table import VERSION
        from pepe_nb.suites.versions import Versions, version_key, version_of

        suite = self._home.suites.path(suite).stem
        name = Versions(self._home.path, suite).keep(version_of(rows))
        frame = cases_frame([row | {VERSION: name} for row in rows])
        frame.attrs[version_key(suite)] = name
        return frame

    @one_warning
    def save_cases(
        self,
        suite: str,
        cases: "DataFrame | str | PathLike[str] | Iterable[Case | Mapping[str, Any]]",
        *,
        overwrite: bool = False,
    ) -> Path:
        """Save these cases as the suite, and return its path.

        Of a table that was taken with `cases`, only what you changed is applied, so whatever has been added
        or edited in the suite since then stays. If both changed one thing, nothing is saved. A table
        without its column `suite_version` removes only cases that it has saved before. A list of cases
        replaces the suite.

        Args:
            cases: A frame like that of `cases`, a file that it was exported to, or `Case` objects or dicts.
            overwrite: Make the suite exactly as the table is, whatever has changed since it was taken.
        """
        from pepe_nb.suites.saving import save

        save(self._home.suites, suite, cases, overwrite=overwrite)
        return self._home.suites.path(suite)

    @one_warning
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
        rows = self._case_rows(suite)
        return self._taken([rows[place] for place in imported.saved.places], suite)

    def _import_cases(
        self,
        source: Any,
        suite: str,
        prompt: str | None,
        expected: str | None,
        check: str | Mapping[str, Any] | None,
        key: str | None,
    ) -> "Imported":
        from pepe_nb.suites.importing import import_table

        return import_table(self._home.suites, suite, source, prompt, expected, check, key)

    @one_warning
    def rename_tool(
        self, old: str, new: str, args: Mapping[str, str] | None = None, *, dry_run: bool = False
    ) -> "DataFrame":
        """Follow a renamed tool or argument through your suites and the tools' marks, in one write.

        Args:
            new: The tool's new name; the same as `old` if only arguments were renamed.
            args: Each renamed argument's new name, by its old one.
            dry_run: Only return what would change.

        Returns:
            A row for each name that changes: its `suite` and `case`, `where` it is, `before` and `after`.
        """
        from pepe_nb.analysis.frames import build_frame
        from pepe_nb.suites.renaming import RENAMES, rename_tool

        return build_frame(rename_tool(self._home.suites, old, new, args, dry_run=dry_run), RENAMES)

    @one_warning
    def remove_case(self, suite: str, name: str) -> Case:
        """Remove the case with this name or `case_id`, and return it."""
        return self._home.suites.remove(suite, name)

    def seed(self) -> list[str]:
        """Copy the bundled suites here to edit them, never over a file. Returns the names copied."""
        return self._home.suites.seed()
