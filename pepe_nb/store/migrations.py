"""The store's format. Its version is the number of migrations applied; a released one never changes."""

import sqlite3
from contextlib import suppress

from pepe_nb.errors import PepeError
from pepe_nb.store import format_1, format_2, old_keys

TOKENIZER = '''tokenize="unicode61 remove_diacritics 0 categories 'L* N* M* So'"'''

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
    """,
    f"""
    DROP INDEX traces_by_time;
    DROP INDEX traces_by_session;
    ALTER TABLE traces RENAME TO old_traces;
    -- `run` is the run that replayed it, and `label` the one that counts.
    CREATE TABLE conversations (
        n INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, at REAL, label TEXT, run TEXT
    );
    CREATE INDEX conversations_by_time ON conversations (at DESC, n, label);
    CREATE INDEX conversations_by_run ON conversations (run) WHERE run IS NOT NULL;
    -- What many traces have in common, so that a filter by name reads few rows.
    CREATE TABLE shapes (
        n INTEGER PRIMARY KEY, key TEXT NOT NULL UNIQUE, uses INTEGER NOT NULL, agent TEXT, source TEXT,
        project TEXT, outcome TEXT, tools TEXT, statuses TEXT, kinds TEXT, schemas INTEGER
    );
    -- A trace that changes keeps its `place` and gets a new `n`, so what is indexed under an `n` stays true.
    -- `thread` is its conversation's `n`.
    CREATE TABLE traces (
        n INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE, place INTEGER NOT NULL,
        thread INTEGER NOT NULL, turn INTEGER NOT NULL, shape INTEGER NOT NULL, at REAL, label TEXT
    );
    CREATE INDEX traces_by_time ON traces (at DESC, place, shape, thread, label);
    CREATE INDEX traces_by_shape ON traces (shape, at DESC, place, thread);
    CREATE INDEX traces_by_label ON traces (label, at DESC, place, shape) WHERE label IS NOT NULL;
    CREATE INDEX traces_by_thread ON traces (thread, turn, shape);
    CREATE TABLE contents (
        n INTEGER PRIMARY KEY, session TEXT, model TEXT, seconds REAL, tokens_in INTEGER, tokens_out INTEGER,
        cost REAL, error TEXT, verdict TEXT, system_prompt INTEGER, context TEXT, meta TEXT, prompt TEXT,
        reply TEXT, data TEXT NOT NULL
    );
    CREATE INDEX contents_with_verdicts ON contents (n) WHERE verdict IS NOT NULL;
    -- System prompts, tool schemas, and earlier messages that no stored turn holds.
    CREATE TABLE texts (n INTEGER PRIMARY KEY, key BLOB NOT NULL UNIQUE, body TEXT NOT NULL);
    CREATE TABLE replaced (id TEXT PRIMARY KEY, successor TEXT NOT NULL) WITHOUT ROWID;
    CREATE TABLE shelf (id TEXT PRIMARY KEY, keys TEXT NOT NULL, text BLOB NOT NULL);
    CREATE TABLE shelf_keys (key TEXT, id TEXT, PRIMARY KEY (key, id)) WITHOUT ROWID;
    CREATE TABLE labels (
        id TEXT NOT NULL, author TEXT NOT NULL, label TEXT, note TEXT, tags TEXT NOT NULL, at REAL NOT NULL,
        PRIMARY KEY (id, author)
    );
    -- The rest is worked out from the traces when it is first needed, as far as the `n` in `upto`.
    CREATE TABLE indexed (name TEXT PRIMARY KEY, version TEXT NOT NULL, upto INTEGER NOT NULL);
    CREATE TABLE facts (key TEXT, value TEXT, n INTEGER, PRIMARY KEY (key, value, n)) WITHOUT ROWID;
    CREATE TABLE flags (name TEXT, n INTEGER, PRIMARY KEY (name, n)) WITHOUT ROWID;
    CREATE VIRTUAL TABLE words USING fts5(text, content='', columnsize=0, {TOKENIZER});
    ALTER TABLE results ADD COLUMN excused INTEGER NOT NULL DEFAULT 0
    """,
    """
    -- What each label was before it changed. `note` and `tags` are digests.
    CREATE TABLE past_labels (
        id TEXT NOT NULL, author TEXT NOT NULL, at REAL NOT NULL, label TEXT, note TEXT NOT NULL,
        tags TEXT NOT NULL, PRIMARY KEY (id, author, at)
    ) WITHOUT ROWID;
    -- The spans, lines and requests that an import keeps, so that a later one can continue them.
    ALTER TABLE shelf RENAME TO parts;
    ALTER TABLE shelf_keys RENAME TO part_keys;
    -- A part has the ids of its traces among its keys. The lines of no named session can't be given theirs.
    DELETE FROM parts WHERE keys IN ('["lines "]', '["lines codex rollout"]', '["lines claude-code None"]');
    DELETE FROM part_keys WHERE id NOT IN (SELECT id FROM parts);
    INSERT OR IGNORE INTO part_keys SELECT t.id, k.id FROM contents JOIN traces t USING (n)
        CROSS JOIN part_keys k ON k.key IN ('lines ' || session, 'lines claude-code ' || session);
    -- See format_2.py.
    CREATE TABLE unmatched (mark TEXT, n INTEGER, id TEXT NOT NULL, PRIMARY KEY (mark, n)) WITHOUT ROWID;
    CREATE INDEX unmatched_by_id ON unmatched (id);
    CREATE TABLE aliases (
        id TEXT, session TEXT, stored TEXT NOT NULL, PRIMARY KEY (id, session)
    ) WITHOUT ROWID;
    CREATE INDEX aliases_by_stored ON aliases (stored);
    -- See topics.py. A conversation is named by its id, since Pepe's own have no row here.
    CREATE TABLE topics (
        id INTEGER PRIMARY KEY AUTOINCREMENT, counts_as INTEGER, words TEXT, reworded TEXT, name TEXT
    );
    CREATE TABLE topic_members (
        id TEXT PRIMARY KEY, topic INTEGER, fit REAL, founded INTEGER, turns INTEGER
    ) WITHOUT ROWID;
    CREATE INDEX topic_members_by_topic ON topic_members (topic, fit);
    CREATE TABLE topic_vectors (id TEXT PRIMARY KEY, vector BLOB NOT NULL);
    CREATE TABLE topic_prompts (digest TEXT PRIMARY KEY, topic INTEGER) WITHOUT ROWID;
    CREATE TABLE topic_settings (embedding TEXT, asked INTEGER, version INTEGER NOT NULL);
    INSERT INTO topic_settings (version) VALUES (0)
    """,
]


def is_current(db: sqlite3.Connection, where: object) -> bool:
    return _version_of(db, where) == len(MIGRATIONS)


def migrate(db: sqlite3.Connection, where: object, secrets: list[str]) -> None:
    """Bring the store up to date, all at once or not at all."""
    with db:
        db.execute("BEGIN IMMEDIATE")
        version = _version_of(db, where)  # another process may have got here first
        for migration in MIGRATIONS[version:]:
            for statement in migration.split(";"):
                db.execute(statement)
        if version == 1:
            format_1.carry_over(db, secrets)
        if version in (1, 2):
            old_keys.hide_keys(db, secrets)
            format_2.carry_on(db, secrets)
        for table in ("old_traces", "trace_details"):
            db.execute(f"DROP TABLE IF EXISTS {table}")
        db.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")
    if version in (1, 2):
        with suppress(sqlite3.OperationalError):  # it clears the free pages, and needs space to do so
            db.execute("VACUUM")


def _version_of(db: sqlite3.Connection, where: object) -> int:
    version: int = db.execute("PRAGMA user_version").fetchone()[0]
    if version > len(MIGRATIONS):
        raise PepeError(
            f"{where} is in format {version}, from a newer pepe_nb; this one reads up to {len(MIGRATIONS)}. "
            "Upgrade pepe_nb. The file was not changed."
        )
    return version
