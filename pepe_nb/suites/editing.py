"""Changing suites a case at a time. A change finds its case by content, so it never overwrites another's,
and it can be undone for as long as what it wrote is still there."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import NamedTuple

from pepe_nb.errors import PepeError
from pepe_nb.jsonio import same_json
from pepe_nb.suites.case import Case, case_ids
from pepe_nb.suites.files import Entry, SuiteFiles, as_read, parse_cases, suite_name, without_keys
from pepe_nb.text import known_secrets, shorten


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
        # Each suite's cases and bytes before the changes that are kept here. None if it had no file.
        self._originals: dict[str, tuple[list[Entry], bytes | None]] = {}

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
        # The copy comes first, so that a failure between the two writes loses nothing.
        swaps = [Swap(target, None, entry), Swap(suite, entry, None, place)]
        return self._make(f"Moved {_label(entry)} to suite {target!r}", swaps)

    def note_addition(self, suite: str, entry: Entry, about: str, *, made_file: bool) -> Change:
        """Keep a case that something else has just added, so that it can be undone here."""
        if made_file:
            self._originals[suite] = [], None
        return self._keep(f"Added {_label(entry)}", [Swap(suite, None, entry)], about)

    def undoable(self) -> list[Change]:
        """The changes whose cases are still as they left them, newest first."""
        suites = self.suites({swap.suite for change in self._changes for swap in change.swaps})
        return [
            change
            for change in reversed(self._changes)
            if all(swap.new is None or _places(suites[swap.suite].entries, swap.new) for swap in change.swaps)
        ]

    def undo(self, numbers: Iterable[int]) -> list[Change]:
        """Take these changes back, and return those that had not been already."""
        wanted = set(numbers)
        changes = [change for change in reversed(self._changes) if change.number in wanted]
        try:
            apply(self._files, [swap.reversed() for change in changes for swap in reversed(change.swaps)])
        except _Changed:
            labels = "; ".join(change.label for change in changes)
            raise PepeError(f"Not undone: the case has been edited or removed since. ({labels}.)") from None
        self._changes = [change for change in self._changes if change.number not in wanted]
        for suite in {swap.suite for change in changes for swap in change.swaps} & self._originals.keys():
            # This brings back a layout made by hand, and leaves no file that would hide a bundled suite.
            self._files.restore(suite, *self._originals[suite])
        return changes

    def _parse(self, name: str) -> Suite:
        try:
            cases = parse_cases(entries := self._files.entries(name), name)
        except PepeError as error:
            return Suite(error=str(error))
        return Suite(entries, cases, case_ids(cases))

    def _make(self, label: str, swaps: list[Swap], about: str = "") -> Change:
        changed = {swap.suite for change in self._changes for swap in change.swaps}
        for name in {swap.suite for swap in swaps} - changed:
            path = self._files.own().get(name)
            self._originals[name] = self.suite(name).entries, path.read_bytes() if path else None
        return self._keep(label, apply(self._files, swaps), about)

    def _keep(self, label: str, swaps: list[Swap], about: str) -> Change:
        self._changes.append(Change(next(self._numbers), label, swaps, about))
        return self._changes[-1]


class _Changed(PepeError):
    pass


def apply(files: SuiteFiles, swaps: list[Swap]) -> list[Swap]:
    """Write all of them or none, and return them with their cases and places as the files have them."""
    done = list(swaps)
    writes: dict[Path, bytes] = {}
    with files.locked():
        for suite in dict.fromkeys(swap.suite for swap in swaps):
            with files.staged(suite, create=True) as (entries, staged):
                if files.hiding(suite):  # editing a bundled suite copies it
                    entries[:] = files.entries(suite)
                for index, swap in enumerate(swaps):
                    if swap.suite == suite:
                        done[index] = _swapped(entries, swap)
            writes |= staged
        files.write(writes)
    return done


def _swapped(entries: list[Entry], swap: Swap) -> Swap:
    old, old_place = None, len(entries)
    if swap.old is not None:
        places = _places(entries, swap.old) or _places(entries, _stored(swap.old))
        if not places:
            raise _Changed(f"This case has changed in evals/{swap.suite}.json, which was not overwritten.")
        old_place = swap.old_place if swap.old_place in places else places[0]
        old = entries.pop(old_place)
    new, new_place = swap.new, old_place if swap.new_place is None else swap.new_place
    if new is not None:
        new = old if old is not None and same_json(old, new) else _stored(new)
        entries.insert(new_place, new)
    return Swap(swap.suite, old, new, old_place, new_place)


def _stored(entry: Entry) -> Entry:
    return without_keys(as_read(entry), known_secrets())


def _places(entries: list[Entry], entry: Entry) -> list[int]:
    return [place for place, other in enumerate(entries) if other == entry and same_json(other, entry)]


def _label(entry: Entry) -> str:
    return f"“{shorten(str(entry.get('name') or entry['prompt']), 50)}”"
