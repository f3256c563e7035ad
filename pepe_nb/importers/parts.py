"""A session that is written a line at a time, and that arrives in several files or imports."""

import json
from collections.abc import Callable

from pepe_nb.importers.base import Job
from pepe_nb.importers.log import Log
from pepe_nb.jsonio import digest, dumps
from pepe_nb.traces.values import Record

Lines = list[Record]
Follows = Callable[[Lines, Lines], bool]
DAMAGED: Record = {"type": "damaged, perhaps a call", "payload": {}}  # stands for a line that is not JSON


def read_whole(job: Job, name: str, lines: Lines, follows: Follows, read: Callable[[Lines], Log]) -> Log:
    """Read these lines with those of the same session that came before or after them.

    Args:
        follows: Whether its second lines go on from its first, and aren't another session of that name.
    """
    key = f"lines {name}"
    text = job.lines.get(key) or (job.store and next(iter(job.store.find([key]).values()), None))
    # The store hides keys in the lines, so they are known by their digests.
    kept, known = json.loads(text) if text else ([], [])
    marks, apart = [digest(line) for line in lines], None
    if (at := _start(kept, known, lines, marks, follows)) is not None:
        end = at + len(marks)
        apart = slice(at, end) if at else None
        lines, marks = kept[:at] + lines + kept[end:], known[:at] + marks + known[end:]
    elif (at := _start(lines, marks, kept, known, follows)) is not None:
        apart, rest = slice(at, at + len(known)), len(marks) - at
        lines, marks = lines + kept[rest:], marks + known[rest:]
    log = read(lines)
    log.items, log.apart, log.grows = marks, apart, True
    if marks != known:
        log.kept = key, dumps([lines, marks])
        job.lines.put(*log.kept)
    return log


def _start(lines: Lines, marks: list[str], later: Lines, its: list[str], follows: Follows) -> int | None:
    """Where the later lines begin, among the others or just after them. None if they are no part of them."""
    if not (lines and later):
        return None
    overlaps = (at for at, mark in enumerate(marks) if mark == its[0] and _agree(marks[at:], its))
    at = next(overlaps, len(marks))
    return at if at == 0 or follows(lines[:at], later) else None


def _agree(one: list[str], other: list[str]) -> bool:
    return all(map(str.__eq__, one, other))
