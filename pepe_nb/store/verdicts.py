"""Which label counts, for a conversation and for each of its turns."""

import json
import sqlite3
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

from pepe_nb.store.packing import read_verdict
from pepe_nb.store.sql import AMONG, among


@dataclass(frozen=True, slots=True, kw_only=True)
class Label:
    """A verdict on a trace or a conversation.

    Attributes:
        label: `good` or `bad`; None if there is only a note or tags so far.
        by: A person's name, or the trace's source.
        at: In Unix seconds.
        made_from: The keys of `meta` that a source's verdict was read from.
    """

    id: str
    label: str | None
    note: str | None = None
    tags: tuple[str, ...] = ()
    by: str
    at: float | None = None
    person: bool = True
    made_from: tuple[str, ...] = ()


@dataclass(slots=True)
class Judged:
    """A conversation's id, its turns' ids, and the source's labels on any of them."""

    id: str
    turns: list[str]
    sources: dict[str, Label]

    def counted(self, people: dict[str, Label]) -> dict[str, Label | None]:
        """The label that counts for each id. A person's wins over a source's, and then the nearer one."""
        said = {key: label for key in (self.id, *self.turns) if (label := people.get(key)) and label.label}
        source = self.sources.get
        own = [said.get(key) or source(key) for key in self.turns]
        whole = said.get(self.id) or _of_all([said.get(key) for key in self.turns]) or source(self.id)
        found = {self.id: whole or _of_all(own)}
        for key in self.turns:
            found[key] = said.get(key) or said.get(self.id) or source(key) or source(self.id)
        for key, label in found.items():
            if key not in said and (noted := people.get(key)):
                found[key] = replace(label, note=noted.note, tags=noted.tags) if label else noted
        return found


def _of_all(labels: list[Label | None]) -> Label | None:
    """One bad turn makes a conversation bad. It is good only if every turn is."""
    bad = next((label for label in labels if label and label.label == "bad"), None)
    return bad or (labels[-1] if all(labels) else None)


def judged(db: sqlite3.Connection, threads: Iterable[int]) -> Iterator[Judged]:
    query = f"""
        SELECT c.id, t.id, verdict, source, t.at FROM traces t CROSS JOIN conversations c ON c.n = thread
            LEFT JOIN contents b INDEXED BY contents_with_verdicts ON b.n = t.n AND verdict IS NOT NULL
            LEFT JOIN shapes s ON s.n = shape
        WHERE thread {AMONG} ORDER BY thread, turn
    """
    for conversation, rows in groupby(db.execute(query, among(threads)).fetchall(), key=lambda row: row[0]):
        found = Judged(conversation, [], {})
        for _, key, text, source, at in rows:
            found.turns.append(key)
            if text:
                verdict = read_verdict(text)
                about = conversation if verdict.whole else key
                found.sources[about] = Label(
                    id=about,
                    label=verdict.label,
                    note=verdict.note,
                    by=source,
                    at=at,
                    person=False,
                    made_from=verdict.made_from,
                )
        yield found


def by_people(db: sqlite3.Connection, ids: Iterable[str] | None = None) -> list[Label]:
    """People's labels in the order that they count: the last for an id wins."""
    query = "SELECT * FROM labels {} ORDER BY label IS NOT NULL, at, rowid"
    rows = (
        db.execute(query.format(""))
        if ids is None
        else db.execute(query.format(f"WHERE id {AMONG}"), among(ids))
    )
    return [
        Label(id=key, by=by, label=label, note=note, tags=tuple(json.loads(tags)), at=at)
        for key, by, label, note, tags, at in rows
    ]


def counted(db: sqlite3.Connection, threads: Iterable[int]) -> dict[str, Label | None]:
    """The label that counts for each of these conversations and each of their turns."""
    wholes = list(judged(db, threads))
    people = {
        label.id: label for label in by_people(db, (k for each in wholes for k in (each.id, *each.turns)))
    }
    return {key: label for whole in wholes for key, label in whole.counted(people).items()}


def threads_of(db: sqlite3.Connection, ids: Iterable[str]) -> set[int]:
    query = f"SELECT thread FROM traces WHERE id {AMONG} UNION SELECT n FROM conversations WHERE id {AMONG}"
    return {thread for (thread,) in db.execute(query, among(ids) * 2)}


def labelled_threads(db: sqlite3.Connection, ids: Iterable[str]) -> set[int]:
    if not db.execute("SELECT 1 FROM labels").fetchone():
        return set()
    return threads_of(
        db, [key for (key,) in db.execute(f"SELECT id FROM labels WHERE id {AMONG}", among(ids))]
    )


def settle(db: sqlite3.Connection, threads: Collection[int]) -> None:
    """Write the label that counts into each row, for filters and listings."""
    if not threads:
        return
    changes: list[Any] = [(key, label and label.label) for key, label in counted(db, threads).items()]
    for table in ("traces", "conversations"):
        db.executemany(f"UPDATE {table} SET label = ?2 WHERE id = ?1 AND label IS NOT ?2", changes)
