"""Editing a suite one case at a time, with undo, and never over a change made elsewhere."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from pepe_nb.errors import PepeError
from pepe_nb.suites.case import Case
from pepe_nb.suites.files import Entry, SuiteFiles, dump, suite_name
from pepe_nb.text import shorten


class ChangedOnDisk(PepeError):
    """The file is no longer what the editor read."""


class _Step(NamedTuple):
    label: str
    before: list[Entry]
    had_file: bool
    moved: "Added | None"


class Added(NamedTuple):
    """A case that was appended to a suite, and can be taken out again whatever else has changed there."""

    suite: str
    entry: Entry
    made_file: bool

    def withdraw(self, files: SuiteFiles) -> None:
        with files.edit(self.suite) as entries:
            found = [index for index, entry in enumerate(entries) if dump(entry) == dump(self.entry)]
            if not found:
                raise PepeError(
                    f"Not undone: {_label(self.entry)} has since been edited or removed in {self.suite!r}."
                )
            if self.made_file and len(entries) == 1:
                _remove_file(files, self.suite)
            else:
                del entries[found[-1]]


class OpenSuite:
    """A suite as it was last read. Each edit is written at once. Editing a bundled suite copies it first."""

    def __init__(self, files: SuiteFiles, name: str) -> None:
        self._files, self.name = files, suite_name(name)
        self._steps: list[_Step] = []
        self.entries = self._on_disk()

    @property
    def bundled(self) -> bool:
        return self.name not in self._files.own() and self.name in self._files.paths()

    @property
    def last_edit(self) -> str | None:
        """What `undo` would take back."""
        return self._steps[-1].label if self._steps else None

    def reload(self) -> bool:
        """Read the file again, and say whether it had changed. If so, earlier edits can't be undone."""
        entries = self._on_disk()
        if changed := dump(entries) != dump(self.entries):
            self.entries, self._steps = entries, []
        return changed

    def add(self, entry: Entry) -> None:
        with self._edit(f"Added {_label(entry)}") as entries:
            entries.append(entry)

    def replace(self, index: int, entry: Entry) -> None:
        with self._edit(f"Saved {_label(entry)}") as entries:
            entries[index] = entry

    def delete(self, index: int) -> None:
        with self._edit(f"Deleted {_label(self.entries[index])}") as entries:
            del entries[index]

    def move(self, index: int, to: int) -> None:
        with self._edit(f"Moved {_label(self.entries[index])} to place {to + 1}") as entries:
            entries.insert(to, entries.pop(index))

    def move_to_suite(self, index: int, suite: str) -> None:
        suite, entry = suite_name(suite), self.entries[index]
        if suite == self.name:
            raise PepeError(f"The case is already in suite {suite!r}. Choose another.")
        self._check_unchanged()
        # The copy comes first, so that a failure between the two writes loses nothing.
        moved = Added(suite, entry, made_file=suite not in self._files.own())
        OpenSuite(self._files, suite).add(entry)
        with self._edit(f"Moved {_label(entry)} to suite {suite!r}", moved) as entries:
            del entries[index]

    def undo(self) -> str:
        """Take back the last edit, and return what it was."""
        if not self._steps:
            raise PepeError("There is nothing to undo.")
        step = self._steps[-1]
        with self._files.edit(self.name) as entries:
            self._check_unchanged()
            if step.had_file:
                entries[:] = step.before
            else:
                _remove_file(self._files, self.name)
        self.entries = self._steps.pop().before
        if step.moved:
            try:
                step.moved.withdraw(self._files)
            except PepeError as error:
                raise PepeError(f"The case is back here, but is in the other suite too. {error}") from None
        return step.label

    @contextmanager
    def _edit(self, label: str, moved: Added | None = None) -> Iterator[list[Entry]]:
        with self._files.edit(self.name, create=True) as entries:
            self._check_unchanged()
            step = _Step(label, self.entries, self.name in self._files.own(), moved)
            entries[:] = self.entries
            yield entries
        self.entries = entries
        self._steps.append(step)

    def _check_unchanged(self) -> None:
        if dump(self._on_disk()) != dump(self.entries):
            raise ChangedOnDisk(
                f"evals/{self.name}.json has changed on disk, and was not overwritten. Reload it to go on."
            )

    def _on_disk(self) -> list[Entry]:
        return self._files.entries(self.name) if self.name in self._files.paths() else []


def _label(entry: Entry) -> str:
    return f"“{shorten(Case(**entry).name, 50)}”"


def _remove_file(files: SuiteFiles, suite: str) -> None:
    """Call it inside `files.edit`, with the entries untouched. An empty file would hide a bundled suite."""
    if path := files.own().get(suite):
        try:
            path.unlink()
        except OSError as error:
            raise PepeError(f"Can't remove {path}: {error.strerror}.") from None
