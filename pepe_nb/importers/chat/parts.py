"""A session that is written a line at a time, and that arrives in several files or imports."""

import json
from collections.abc import Callable

from pepe_nb.importers.base import Job
from pepe_nb.importers.ledger import Ledger
from pepe_nb.jsonio import digest
from pepe_nb.traces.values import Record


class Parts:
    """Keeps each session's lines, so that its next part can be read as the whole would be."""

    def __init__(self, job: Job) -> None:
        self._job, self._held = job, Ledger(100)
        self.close = self._held.close

    def before(self, name: str, lines: list[Record], follows: Callable[[list[Record]], bool]) -> list[Record]:
        """The session's lines that come before these.

        Args:
            follows: Whether these go on from some earlier lines, and aren't another session of that name.
        """
        key, shelf = f"lines {name}", self._job.shelf
        text = self._held.get(key) or (shelf and next(iter(shelf.find([key]).values()), None))
        # The store hides keys in the lines, so they are compared by their digests.
        kept, known = json.loads(text) if text else ([], [])
        own = [digest(line) for line in lines]
        overlaps = (at for at, mark in enumerate(known) if mark == own[0] and _agree(known[at:], own))
        start = next(overlaps, len(known))
        if start and not follows(kept[:start]):
            start, known = 0, []
        if start + len(own) > len(known):
            text = json.dumps([kept[:start] + lines, known[:start] + own], default=str)
            self._held.put(key, text)
            if shelf:
                shelf.put(digest(key), [key], text, [])
        return list(kept[:start])


def _agree(one: list[str], other: list[str]) -> bool:
    return all(map(str.__eq__, one, other))
