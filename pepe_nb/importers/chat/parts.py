"""A session that is written a line at a time, and that arrives in several files or imports."""

import json
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from pepe_nb.errors import PepeError
from pepe_nb.importers.base import Job
from pepe_nb.importers.chat.log import Log, marks_of, trace_id
from pepe_nb.importers.ledger import Ledger
from pepe_nb.jsonio import digest
from pepe_nb.traces.values import Record

Lines = list[Record]
DAMAGED: Record = {"type": "damaged, perhaps a call", "payload": {}}  # stands for a line that is not JSON


class Whole(NamedTuple):
    """All that is known of a session. `apart` is a later stretch of it, which may have been read alone."""

    lines: Lines
    apart: slice | None = None

    def replaces(self, log: Log, read: Callable[[Lines], Log]) -> dict[int, str]:
        """The ids that the stretch gave alone, by how many of the whole log's messages follow each."""
        with suppress(PepeError):
            if self.apart:
                alone, so_far = read(self.lines[self.apart]), read(self.lines[: self.apart.stop])
                later = len(log.messages) - len(so_far.messages)
                marks = (alone.marks or marks_of(alone.messages))[:0:-1]
                said = zip(marks, reversed(alone.messages), strict=True)
                return {
                    after: trace_id(alone, mark)
                    for after, (mark, message) in enumerate(said, later)
                    if message.role != "system"
                }
        return {}


class Parts:
    """Keeps each session's lines, so that another part of it can be read as the whole would be."""

    def __init__(self, job: Job) -> None:
        self._job, self._held = job, Ledger(100)
        self.close = self._held.close

    def whole(self, name: str, lines: Lines, follows: Callable[[Lines, Lines], bool]) -> Whole:
        """These lines, with those of the same session that came before or after them.

        Args:
            follows: Whether its second lines go on from its first, and aren't another session of that name.
        """
        key, shelf = f"lines {name}", self._job.shelf
        text = self._held.get(key) or (shelf and next(iter(shelf.find([key]).values()), None))
        # The store hides keys in the lines, so they are compared by their digests.
        kept, known = json.loads(text) if text else ([], [])
        own = [digest(line) for line in lines]
        if (at := _start(kept, known, lines, own, follows)) is not None:
            end = at + len(own)
            whole = Whole(kept[:at] + lines + kept[end:], slice(at, end) if at else None)
            own = known[:at] + own + known[end:]
        elif (at := _start(lines, own, kept, known, follows)) is not None:
            whole = Whole(lines + kept[len(own) - at :], slice(at, at + len(known)))
            own += known[len(own) - at :]
        else:
            whole = Whole(lines)
        if own != known:
            self._held.put(key, text := json.dumps([whole.lines, own], default=str))
            if shelf:
                shelf.put(digest(key), [key], text, [])
        return whole


def _start(
    lines: Lines, marks: list[str], later: Lines, its: list[str], follows: Callable[[Lines, Lines], bool]
) -> int | None:
    """Where the later lines begin, among the others or just after them. None if they are no part of them."""
    if not (lines and later):
        return None
    overlaps = (at for at, mark in enumerate(marks) if mark == its[0] and _agree(marks[at:], its))
    at = next(overlaps, len(marks))
    return at if at == 0 or follows(lines[:at], later) else None


def _agree(one: list[str], other: list[str]) -> bool:
    return all(map(str.__eq__, one, other))
