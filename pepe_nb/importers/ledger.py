"""A dict that moves to a temporary file as it grows, so that a long import's memory stays flat."""

import marshal
import sqlite3
from typing import Any

_SLOTS = 2**23


class Ledger:
    """Text keys, and values of plain data other than None."""

    def __init__(self, in_memory: int = 20_000) -> None:
        self._in_memory = in_memory
        self._recent: dict[str, Any] = {}
        self._db: sqlite3.Connection | None = None
        self._filed = bytearray()  # by hash, which keys may be in the file: most are new, and need no query

    def get(self, key: str) -> Any:
        value = self._recent.get(key)
        if value is None and self._db and self._filed[hash(key) % _SLOTS]:
            row = self._db.execute("SELECT value FROM ledger WHERE key = ?", (_bytes(key),)).fetchone()
            return row and marshal.loads(row[0])
        return value

    def put(self, key: str, value: Any) -> None:
        if len(self._recent) >= self._in_memory:
            self._spill()
        self._recent[key] = value

    def count(self, key: str) -> int:
        """How often the key has come, this time included."""
        times: int = (self.get(key) or 0) + 1
        self.put(key, times)
        return times

    def close(self) -> None:
        """Forget everything. It can be used again."""
        self._recent.clear()
        if self._db:
            self._db.close()
            self._db = None

    def _spill(self) -> None:
        if self._db is None:
            self._db = sqlite3.connect("", check_same_thread=False)
            self._db.execute("CREATE TABLE ledger (key PRIMARY KEY, value) WITHOUT ROWID")
            self._filed = bytearray(_SLOTS)
        for key in self._recent:
            self._filed[hash(key) % _SLOTS] = 1
        rows = ((_bytes(key), marshal.dumps(self._recent[key])) for key in sorted(self._recent))
        self._db.executemany("INSERT OR REPLACE INTO ledger VALUES (?, ?)", rows)
        self._recent.clear()


def _bytes(key: str) -> bytes:
    return key.encode(errors="surrogatepass")
