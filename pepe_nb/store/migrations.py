"""The store's format. Its version is the number of migrations applied; a released one never changes."""

import sqlite3

from pepe_nb.errors import PepeError

MIGRATIONS = [
    """
    CREATE TABLE traces (
        id TEXT PRIMARY KEY, at REAL, agent TEXT, source TEXT, session TEXT, project TEXT, outcome TEXT,
        tools TEXT, seconds REAL, tokens_in INTEGER, tokens_out INTEGER, model TEXT, error TEXT,
        prompt TEXT, reply TEXT
    );
    CREATE INDEX traces_by_time ON traces (at, id, source, agent, outcome, tools);
    CREATE INDEX traces_by_session ON traces (session) WHERE session IS NOT NULL;
    CREATE TABLE trace_details (id TEXT PRIMARY KEY, data TEXT NOT NULL);
    CREATE TABLE runs (id TEXT PRIMARY KEY, at REAL NOT NULL, settings TEXT NOT NULL);
    CREATE TABLE results (
        run_id TEXT NOT NULL, position INTEGER NOT NULL, status TEXT NOT NULL, trace_id TEXT, cost REAL,
        data TEXT NOT NULL, PRIMARY KEY (run_id, position)
    );
    CREATE TABLE responses (key TEXT PRIMARY KEY, response TEXT NOT NULL, seconds REAL NOT NULL)
    """
]


def version_of(db: sqlite3.Connection, where: object) -> int:
    version: int = db.execute("PRAGMA user_version").fetchone()[0]
    if version > len(MIGRATIONS):
        raise PepeError(
            f"{where} is in format {version}, from a newer pepe_nb; this one reads up to {len(MIGRATIONS)}. "
            "Upgrade pepe_nb. The file was not changed."
        )
    return version


def migrate(db: sqlite3.Connection, where: object) -> None:
    """Bring the store up to date, all at once or not at all."""
    if version_of(db, where) == len(MIGRATIONS):
        return
    with db:
        db.execute("BEGIN IMMEDIATE")
        for migration in MIGRATIONS[version_of(db, where) :]:  # another process may have got here first
            for statement in migration.split(";"):
                db.execute(statement)
        db.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")
