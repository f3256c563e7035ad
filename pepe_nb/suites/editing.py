"""Changing suites a case at a time. A change finds its case by content, so it never overwrites another's,
and it can be undone for as long as what it wrote is still there."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import count, groupby
from typing import NamedTuple

from pepe_nb.errors import PepeError
from pepe_nb.suites.case import Case, case_ids
from pepe_nb.suites.files import Entry, SuiteFiles, parse_cases, suite_name
from pepe_nb.text import shorten


@dataclass(frozen=True)
class Suite:
    """A suite as it is on disk. One with no file is empty, and a broken one has an `error`."""

    entries: list[Entry] = field(default_factory=list)
    cases: list[Case] = field(default_factory=list)
    ids: list[str] = field(default_factory=list)
    error: str | None = None


class Swap(NamedTuple):
    """One case put in place of another. `old` is None for an addition, and `new` for a deletion."""

    suite: str
    old: Entry | None
    new: Entry | None
    old_place: int | None = None
    new_place: int | None = None

    def reversed(self) -> "Swap":
        return Swap(self.suite, self.new, self.old, self.new_place, self.old_place)


class Change(NamedTuple):
    number: int
    label: str
    swaps: list[Swap]
    about: str = ""  # whatever its maker wants to find it by


class Editor:
    """Reads suites, parsing a file again only when it has changed, and keeps the changes made through it."""

    def __init__(self, files: SuiteFiles) -> None:
        self._files = files
        self._read: dict[str, tuple[object, Suite]] = {}
        self._changes: list[Change] = []
        self._numbers = count(1)
        self._originals: dict[str, list[Entry]] = {}  # what a suite held before its file began here

    def suites(self, names: Iterable[str]) -> dict[str, Suite]:
        paths, found = self._files.paths(), {}
        for name in names:
            stat = paths[name].stat() if name in paths and paths[name].exists() else None
            state = stat and (stat.st_ino, stat.st_mtime_ns, stat.st_size)
            if name not in self._read or self._read[name][0] != state:
                self._read[name] = state, self._parse(name) if name in paths else Suite()
            found[name] = self._read[name][1]
        return found

    def suite(self, name: str) -> Suite:
        return self.suites([name])[name]

    def add(self, suite: str, entry: Entry) -> Change:
        return self._make(f"Added {_label(entry)}", [Swap(suite, None, entry)])

    def replace(
        self, suite: str, old: Entry, new: Entry, *, place: int | None, verb: str = "Saved", about: str = ""
    ) -> Change:
        """`place` tells equal cases apart, here and below."""
        return self._make(f"{verb} {_label(new)}", [Swap(suite, old, new, place)], about)

    def delete(self, suite: str, entry: Entry, place: int | None, about: str = "") -> Change:
        return self._make(f"Deleted {_label(entry)}", [Swap(suite, entry, None, place)], about)

    def move(self, suite: str, entry: Entry, place: int, to: int) -> Change:
        return self._make(f"Moved {_label(entry)} to place {to + 1}", [Swap(suite, entry, entry, place, to)])

    def move_to_suite(self, suite: str, entry: Entry, target: str, place: int | None) -> Change:
        if (target := suite_name(target)) == suite:
            raise PepeError(f"The case is already in suite {suite!r}. Choose another.")
        _find(self.suite(suite).entries, Swap(suite, entry, None))
        # The copy comes first, so that a failure between the two writes loses nothing.
        swaps = [Swap(target, None, entry), Swap(suite, entry, None, place)]
        return self._make(f"Moved {_label(entry)} to suite {target!r}", swaps)

    def note_addition(self, suite: str, entry: Entry, about: str, *, made_file: bool) -> Change:
        """Keep a case that something else has just added, so that it can be undone here."""
        if made_file:
            self._originals[suite] = []
        return self._keep(f"Added {_label(entry)}", [Swap(suite, None, entry)], about)

    def undoable(self) -> list[Change]:
        """The changes whose cases are still as they left them, newest first."""
        suites = self.suites({swap.suite for change in self._changes for swap in change.swaps})
        return [
            change
            for change in reversed(self._changes)
            if all(swap.new is None or swap.new in suites[swap.suite].entries for swap in change.swaps)
        ]

    def undo(self, numbers: Iterable[int]) -> list[Change]:
        """Take these changes back, and return those that had not been already."""
        wanted = set(numbers)
        changes = [change for change in reversed(self._changes) if change.number in wanted]
        possible = {change.number for change in self.undoable()}
        for change in changes:
            if change.number not in possible:
                raise PepeError(f"Not undone: the case has been edited or removed since. ({change.label}.)")
        swaps = self._apply([swap.reversed() for change in changes for swap in reversed(change.swaps)])
        self._changes = [change for change in self._changes if change.number not in wanted]
        for suite in {swap.suite for swap in swaps} & self._originals.keys():
            self._remove_if_unchanged(suite)
        return changes

    def _parse(self, name: str) -> Suite:
        try:
            cases = parse_cases(entries := self._files.entries(name), name)
        except PepeError as error:
            return Suite(error=str(error))
        return Suite(entries, cases, case_ids(cases))

    def _make(self, label: str, swaps: list[Swap], about: str = "") -> Change:
        return self._keep(label, self._apply(swaps), about)

    def _keep(self, label: str, swaps: list[Swap], about: str) -> Change:
        self._changes.append(Change(next(self._numbers), label, swaps, about))
        return self._changes[-1]

    def _apply(self, swaps: list[Swap]) -> list[Swap]:
        """Write them, and return them with the places that they took."""
        done = []
        for suite, group in groupby(swaps, lambda swap: swap.suite):
            with self._files.edit(suite, create=True) as entries:
                if suite not in self._files.own():  # editing a bundled suite copies it
                    entries[:] = self._originals[suite] = self.suite(suite).entries
                for swap in group:
                    old_place = len(entries)
                    if swap.old is not None:
                        del entries[old_place := _find(entries, swap)]
                    new_place = old_place if swap.new_place is None else swap.new_place
                    if swap.new is not None:
                        entries.insert(new_place, swap.new)
                    done.append(swap._replace(old_place=old_place, new_place=new_place))
        return done

    def _remove_if_unchanged(self, suite: str) -> None:
        """Leave no file where there was none: an empty one would hide a bundled suite."""
        with self._files.edit(suite) as entries:
            if entries == self._originals[suite]:
                self._files.own()[suite].unlink()
                del self._originals[suite]


def _find(entries: list[Entry], swap: Swap) -> int:
    places = [place for place, entry in enumerate(entries) if entry == swap.old]
    if not places:
        raise PepeError(f"This case has changed in evals/{swap.suite}.json, which was not overwritten.")
    return swap.old_place if swap.old_place in places else places[0]


def _label(entry: Entry) -> str:
    return f"“{shorten(str(entry.get('name') or entry['prompt']), 50)}”"
