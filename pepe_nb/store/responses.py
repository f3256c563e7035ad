"""Model responses kept for `cache=True`."""

import json
from typing import Any

from pepe_nb.store.database import Database
from pepe_nb.text import hide


class Responses:
    def __init__(self, database: Database) -> None:
        self._database = database

    def get(self, key: str) -> tuple[Any, float] | None:
        """The response's body, and how long it took when it was made."""
        with self._database.read() as db:
            row = db.execute("SELECT response, seconds FROM responses WHERE key = ?", (key,)).fetchone()
        return (json.loads(row[0]), row[1]) if row else None

    def put(self, key: str, response: Any, seconds: float) -> None:
        """Keep it, unless it holds a key: with that hidden, a leak would pass when it is replayed."""
        body = json.dumps(response)
        if hide(body, self._database.secrets()) == body:
            with self._database.write() as db:
                db.execute("INSERT OR REPLACE INTO responses VALUES (?, ?, ?)", (key, body, seconds))

    def rows(self) -> list[dict[str, Any]]:
        """Everything kept, as the lines of a recordings file."""
        with self._database.read() as db:
            rows = db.execute("SELECT * FROM responses ORDER BY key").fetchall()
        return [{"key": key, "response": json.loads(body), "seconds": seconds} for key, body, seconds in rows]
