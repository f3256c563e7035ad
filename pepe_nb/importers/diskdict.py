"""A dict that moves to a temporary file as it grows, so that a long import needs little memory."""

import marshal
import tempfile
from array import array
from bisect import bisect_left
from collections.abc import Hashable
from itertools import accumulate
from typing import IO, Any

_SLOTS = 2**22


class DiskDict:
    """Its values are plain data other than None. Once in the file, a key is known by its 64-bit hash."""

    def __init__(self, in_memory: int = 10_000) -> None:
        self._in_memory = in_memory
        self._recent: dict[Hashable, Any] = {}
        self._file: IO[bytes] | None = None
        # For each time that it was written to, newest first: the sorted hashes, and where their values begin.
        self._indexes: list[tuple[array[int], array[int]]] = []
        self._filed = bytearray()  # by hash, which keys may be in the file: most are new, and need no search

    def get(self, key: Hashable) -> Any:
        if key in self._recent:
            return self._recent[key]
        if self._file is None or not self._filed[(wanted := hash(key)) % _SLOTS]:
            return None
        for hashes, starts in self._indexes:
            if (at := bisect_left(hashes, wanted)) < len(hashes) and hashes[at] == wanted:
                self._file.seek(starts[at])
                return marshal.loads(self._file.read(starts[at + 1] - starts[at]))
        return None

    def put(self, key: Hashable, value: Any) -> None:
        if len(self._recent) >= self._in_memory:
            self._spill()
        self._recent[key] = value

    def close(self) -> None:
        if self._file:
            self._file.close()

    def _spill(self) -> None:
        if self._file is None:
            self._file, self._filed = tempfile.TemporaryFile(), bytearray(_SLOTS)  # noqa: SIM115 (see `close`)
        values = dict(zip(map(hash, self._recent), map(marshal.dumps, self._recent.values()), strict=True))
        hashes = sorted(values)
        written = list(map(values.__getitem__, hashes))
        starts = accumulate(map(len, written), initial=self._file.seek(0, 2))
        self._indexes.insert(0, (array("q", hashes), array("q", starts)))
        self._file.write(b"".join(written))
        for one in hashes:
            self._filed[one % _SLOTS] = 1
        self._recent.clear()
