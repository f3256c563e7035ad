"""The stored topics, and which conversation is in which.

No topic has a stored centre. That is worked out from the conversations that founded it, so nothing of a
deleted one stays behind.
"""

import sqlite3
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import groupby
from typing import NamedTuple

from pepe_nb.store.database import Database
from pepe_nb.store.sql import AMONG, among
from pepe_nb.store.tables import Tables
from pepe_nb.text import hide

FIRST_TURNS = 5  # that are searched for what the user wants

_FEWEST_FOUNDERS = 20


class Settings(NamedTuple):
    embedding: str | None
    asked: int | None  # the number of topics, if it was given
    version: int  # it rises whenever the topics or their founders change


class Topic(NamedTuple):
    id: int
    counts_as: int  # its own id, unless it was merged into another
    words: str | None  # None until they are next worked out
    reworded: str | None
    given: str | None

    @property
    def name(self) -> str:
        return self.given or self.reworded or self.words or f"topic {self.id}"


class Member(NamedTuple):
    id: str  # a conversation's
    topic: int | None
    fit: float | None
    founded: int | None  # the topic whose centre it is part of
    turns: int | None  # how many it had, if a later one could still say what the user wants


class Outdated(Exception):
    """Another process changed the topics, or deleted traces, since they were read."""


class TopicStore:
    """A home's topics.

    Attributes:
        checked: The state of the traces when every conversation was last seen to have its topic.
    """

    def __init__(self, database: Database) -> None:
        self._database = database
        self.checked: object = None

    def settings(self) -> Settings:
        with self._database.read() as db:
            return Settings(*db.execute("SELECT embedding, asked, version FROM topic_settings").fetchone())

    def all(self) -> dict[int, Topic]:
        """Those that were merged into others too."""
        query = "SELECT id, coalesce(counts_as, id), words, reworded, name FROM topics ORDER BY id"
        with self._database.read() as db:
            return {row[0]: Topic(*row) for row in db.execute(query)}

    def members(self, ids: Iterable[str] | None = None) -> dict[str, Member]:
        query, values = ("", []) if ids is None else (f"WHERE id {AMONG}", among(ids))
        with self._database.read() as db:
            return {
                row[0]: Member(*row) for row in db.execute(f"SELECT * FROM topic_members {query}", values)
            }

    def founders(self) -> dict[str, int]:
        with self._database.read() as db:
            return dict(db.execute("SELECT id, founded FROM topic_members WHERE founded IS NOT NULL"))

    def topics_of(self, ids: Iterable[str] | None = None) -> dict[str, int]:
        """The topic that each conversation counts in, if any. With no ids, the most typical come first."""
        query = "SELECT m.id, coalesce(counts_as, t.id) FROM topic_members m JOIN topics t ON t.id = topic"
        rest, values = ("ORDER BY fit DESC, m.id", []) if ids is None else (f"WHERE m.id {AMONG}", among(ids))
        with self._database.read() as db:
            return dict(db.execute(f"{query} {rest}", values))

    def vectors(self, ids: Iterable[str]) -> dict[str, bytes]:
        with self._database.read() as db:
            return dict(db.execute(f"SELECT id, vector FROM topic_vectors WHERE id {AMONG}", among(ids)))

    def prompts(self, digests: Iterable[str]) -> dict[str, int | None]:
        """Where the prompts of cases with no stored trace were placed."""
        with self._database.read() as db:
            return dict(db.execute(f"SELECT * FROM topic_prompts WHERE digest {AMONG}", among(digests)))

    @contextmanager
    def editing(self, version: int | None = None) -> Iterator["Edit"]:
        """One transaction. It raises `Outdated` unless the topics are still at this version."""
        with self._database.write() as db:
            edit = Edit(db, self._database.secrets())
            if version not in (None, edit.version):
                raise Outdated
            yield edit

    def copy_to(self, mirror: Tables) -> None:
        """Let the mirror of Pepe's traces answer queries about topics."""
        with mirror.database.read() as db:
            ids = [key for (key,) in db.execute("SELECT id FROM conversations")]
        rows = {"topics": self.all().values(), "topic_members": self.members(ids).values()}
        with mirror.database.write() as db:
            for table, held in rows.items():
                if set(db.execute(f"SELECT * FROM {table}")) != set(held):
                    db.execute(f"DELETE FROM {table}")
                    db.executemany(f"INSERT INTO {table} VALUES (?, ?, ?, ?, ?)", held)


class Edit:
    def __init__(self, db: sqlite3.Connection, secrets: list[str]) -> None:
        self._db, self._secrets = db, secrets

    @property
    def version(self) -> int:
        return int(self._db.execute("SELECT version FROM topic_settings").fetchone()[0])

    def start_again(self, embedding: str, asked: int | None, kept: Collection[int]) -> None:
        """Forget every member, and every topic but these, which keep only the names that people gave."""
        db = self._db
        db.execute("DELETE FROM topic_vectors WHERE ? != (SELECT embedding FROM topic_settings)", [embedding])
        db.execute("UPDATE topic_settings SET embedding = ?, asked = ?", (embedding, asked))
        db.execute("DELETE FROM topic_members")
        db.execute(f"DELETE FROM topics WHERE id NOT {AMONG}", among(kept))
        db.execute("UPDATE topics SET words = NULL, reworded = NULL")
        _changed(db)

    def new_topic(self) -> int:
        """An id that no topic has had."""
        _changed(self._db)
        return self._db.execute("INSERT INTO topics DEFAULT VALUES").lastrowid or 0

    def place(self, members: Iterable[Member], vectors: Mapping[str, bytes]) -> None:
        self._db.executemany("REPLACE INTO topic_members VALUES (?, ?, ?, ?, ?)", members)
        self._db.executemany("REPLACE INTO topic_vectors VALUES (?, ?)", vectors.items())

    def place_prompts(self, topics: Mapping[str, int | None]) -> None:
        self._db.executemany("REPLACE INTO topic_prompts VALUES (?, ?)", topics.items())

    def drop(self, ids: Collection[str]) -> None:
        """Forget these conversations. A topic left with few founders takes on its most typical members."""
        query = f"SELECT DISTINCT founded FROM topic_members WHERE id {AMONG} AND founded IS NOT NULL"
        thinned = self._db.execute(query, among(ids)).fetchall()
        for table in ("topic_members", "topic_vectors"):
            self._db.execute(f"DELETE FROM {table} WHERE id {AMONG}", among(ids))
        refill = f"""
            UPDATE topic_members SET founded = topic WHERE id IN (
                SELECT id FROM topic_members WHERE topic = ?1 AND founded IS NULL ORDER BY fit DESC
                LIMIT (SELECT max(0, {_FEWEST_FOUNDERS} - count(*)) FROM topic_members WHERE founded = ?1)
            )
        """
        self._db.executemany(refill, thinned)

    def unname(self, ids: Collection[str]) -> None:
        """Take away the names that were made from the text of these conversations."""
        query = f"""
            UPDATE topics SET words = NULL, reworded = NULL WHERE id IN (
                SELECT coalesce(counts_as, t.id) FROM topic_members m JOIN topics t ON t.id = founded
                WHERE m.id {AMONG}
            )
        """
        self._db.execute(query, among(ids))

    def name(self, column: str, names: Mapping[int, str | None]) -> None:
        """Set `words`, `reworded` or `name`."""
        rows = [(hide(name, self._secrets), topic) for topic, name in names.items()]
        self._db.executemany(f"UPDATE topics SET {column} = ? WHERE id = ?", rows)

    def merge(self, topics: Collection[int], into: int) -> None:
        """They keep their centres and their ids, and lose their names."""
        query = f"""
            UPDATE topics SET counts_as = ?, words = '', reworded = NULL, name = NULL
            WHERE coalesce(counts_as, id) {AMONG}
        """
        self._db.execute(query, [into, *among(topics)])


def forget(db: sqlite3.Connection, ids: Collection[str]) -> None:
    """Remove all that came from the text of these conversations. Names are then made from what is left."""
    edit = Edit(db, [])
    edit.unname(ids)
    edit.drop(ids)
    _changed(db)


def _changed(db: sqlite3.Connection) -> None:
    db.execute("UPDATE topic_settings SET version = version + 1")
    db.execute("DELETE FROM topic_prompts")


def first_prompts(both: list[Tables], ids: Collection[str]) -> dict[str, list[str | None]]:
    """The prompts of the first few turns of each conversation."""
    query = f"""
        SELECT c.id, (SELECT prompt FROM contents WHERE n = t.n) FROM conversations c CROSS JOIN traces t
        WHERE c.id {AMONG}
            AND t.n IN (SELECT n FROM traces WHERE thread = c.n ORDER BY turn LIMIT {FIRST_TURNS})
        ORDER BY c.id, turn
    """
    found: dict[str, list[str | None]] = {}
    for tables in reversed(both):  # the mirror has the newer copy
        with tables.database.read() as db:
            rows = db.execute(query, among(ids)).fetchall()
        found |= {key: [row[1] for row in turns] for key, turns in groupby(rows, key=lambda row: row[0])}
    return found
