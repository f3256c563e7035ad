"""Hiding the keys that a store of format 1 or 2 holds. Those releases knew a key only by its variable."""

import json
import sqlite3
import zlib

from pepe_nb.jsonio import dumps, try_json
from pepe_nb.store.sql import safe_dumps
from pepe_nb.text import hide, holds_key

# By table, the columns of plain text, and those that may hold JSON.
_COLUMNS = {
    "contents": (["session", "model", "error", "prompt", "reply"], ["verdict", "meta", "data"]),
    "texts": ([], ["body"]),
    "labels": (["note"], ["tags"]),
    "runs": ([], ["settings"]),
    "results": ([], ["data"]),
}


def hide_keys(db: sqlite3.Connection, secrets: list[str]) -> None:
    db.create_function("holds_key", -1, lambda *texts: holds_key(" ".join(filter(None, texts)), secrets))
    found = [_hide_in(db, table, *columns, secrets) for table, columns in _COLUMNS.items()]
    db.execute("DELETE FROM responses WHERE holds_key(response)")
    for (name,) in db.execute("SELECT id FROM parts").fetchall():
        [packed] = db.execute("SELECT text FROM parts WHERE id = ?", (name,)).fetchone()
        if holds_key(text := zlib.decompress(packed).decode(), secrets):
            packed = zlib.compress(safe_dumps(json.loads(text), secrets).encode())
            db.execute("UPDATE parts SET text = ? WHERE id = ?", (packed, name))
    if any(found):  # the indexes are built again when they are next needed
        db.execute("INSERT INTO words (words) VALUES ('delete-all')")
        db.execute("DELETE FROM facts")
        db.execute("DELETE FROM indexed")


def _hide_in(
    db: sqlite3.Connection, table: str, plain: list[str], data: list[str], secrets: list[str]
) -> bool:
    """A row is read whole, since one column may name a key that another only repeats."""
    columns = plain + data
    query = f"SELECT rowid, {', '.join(columns)} FROM {table} WHERE holds_key({', '.join(columns)})"
    rows = db.execute(query).fetchall()
    for rowid, *texts in rows:
        old = dict(zip(columns, texts, strict=True))
        old |= {column: try_json(old[column], old[column]) for column in data if old[column]}
        new = hide(old, secrets)
        if table == "contents" and (new["reply"], new["data"]) != (old["reply"], old["data"]):
            steps, *rest = new["data"]
            new["data"] = [steps, dict(*rest) | {"hidden": True}]  # so that a rescore misses no leak
        for column in (column for column in columns if new[column] != old[column]):
            text = new[column] if isinstance(new[column], str) else dumps(new[column])
            db.execute(f"UPDATE {table} SET {column} = ? WHERE rowid = ?", (text, rowid))
    return bool(rows)
