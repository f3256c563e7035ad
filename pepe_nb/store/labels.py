"""People's labels, and the label that counts for an id. They are kept by id, and outlive what they are on.

A label's `at` is when its verdict was given, and the latest verdict counts. An edit of its note or tags
makes a new version, in `past_labels`, and leaves `at` as it is.
"""

import getpass
import sqlite3
import time
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from pepe_nb.errors import PepeError
from pepe_nb.jsonio import digest, dumps
from pepe_nb.store import verdicts
from pepe_nb.store.database import Database
from pepe_nb.store.filters import EVERYTHING, Names, TraceFilter, listed, wanted_labels
from pepe_nb.store.sql import chunks
from pepe_nb.store.verdicts import Label
from pepe_nb.text import clean, cleaned, hide

if TYPE_CHECKING:
    from pepe_nb.store.traces import TraceIndex

PARTS = ("label", "note", "tags")


class Version(NamedTuple):
    """What a person's label on an id was, from the time of an edit on."""

    edited: float
    marks: dict[str, str | None]


class Edit(NamedTuple):
    label: Label
    edited: float | None = None  # when it was made, if that was in another home


def marks_of(label: Label) -> dict[str, str | None]:
    """Its parts, to compare. Text is hashed, so that a note that was replaced is kept nowhere."""
    note = (label.note or "").replace("\r\n", "\n").strip()
    return {"label": label.label, "note": digest(note), "tags": digest(sorted(set(label.tags)))}


def user_name() -> str:
    try:
        return getpass.getuser()
    except (OSError, KeyError):  # a container's user may have no name
        return "me"


def verdict_of(label: object) -> str | None:
    word = None if label is None else str(label).strip().lower()
    if word not in ("good", "bad", None):
        raise PepeError(
            f'A label is "good" or "bad", not {label!r:.40}. Put other words in its note or tags.'
        )
    return word


class Labels:
    def __init__(self, database: Database, traces: "TraceIndex") -> None:
        self._database, self._traces = database, traces

    def of(self, key: str) -> Label | None:
        """The label that counts for a whole id. Its own `id` is of what it was put on."""
        return self.of_all([key])[key]

    def of_all(self, ids: Iterable[str]) -> dict[str, Label | None]:
        found: dict[str, Label | None] = dict.fromkeys(ids)
        found |= {label.id: label for label in self.by_people(found)}
        for tables in self._traces.all_tables():
            threads = sorted({thread for thread, _ in tables.locate(found).values()})
            for chunk in chunks(threads):
                with tables.database.read() as db:
                    found |= {
                        key: label for key, label in verdicts.counted(db, chunk).items() if key in found
                    }
        return found

    def all(self, where: TraceFilter = EVERYTHING, *, every: bool = False) -> list[Label]:
        """The label that counts, for each id that was given one; with `every`, those overruled too."""
        with self._database.read() as db:
            given = verdicts.by_people(db)
        for tables in self._traces.all_tables():
            with tables.database.read() as db:
                query = "SELECT thread FROM contents CROSS JOIN traces USING (n) WHERE verdict IS NOT NULL"
                threads = sorted({thread for (thread,) in db.execute(query)} - {*tables.passed_over})
                given += [label for whole in verdicts.judged(db, threads) for label in whole.sources.values()]
        if not every:
            counted = self.of_all(label.id for label in given)
            given = [replace(label, id=key) for key, label in counted.items() if label]
        return sorted(self.matching(given, where), key=lambda label: (not label.person, -(label.at or 0)))

    def by_people(self, ids: Iterable[str]) -> list[Label]:
        """Every person's label on these very ids."""
        with self._database.read() as db:
            return verdicts.by_people(db, ids)

    def versions(self) -> dict[tuple[str, str], list[Version]]:
        """By id and person, all that their label has been, oldest first."""
        found = defaultdict(list)
        with self._database.read() as db:
            for key, by, edited, *marks in db.execute("SELECT * FROM past_labels ORDER BY at"):
                found[key, by].append(Version(edited, dict(zip(PARTS, marks, strict=True))))
            for label in verdicts.by_people(db):  # one that was migrated or moved has no versions yet
                found[label.id, label.by] = found[label.id, label.by] or [
                    Version(label.at or 0, marks_of(label))
                ]
        return found

    def matching(self, given: list[Label], where: TraceFilter) -> list[Label]:
        if where.label is not None:  # of the row, which may be overruled or have outlived its trace
            wanted = wanted_labels(where.label)
            given = [label for label in given if label.label in wanted]
        if (where := replace(where, label=None, replays=True)) != EVERYTHING:
            matching = {*self._traces.ids(where), *self._traces.conversation_ids(where)}
            given = [label for label in given if label.id in matching]
        return given

    def set(
        self,
        ids: Iterable[str],
        label: str | None,
        note: str | None = None,
        tags: Names = None,
        by: str | None = None,
    ) -> None:
        """Label these, or clear people's labels. A note or tags of None stay as this person left them."""
        label, named = verdict_of(label), clean(str(by or "")).strip()
        by = named or user_name()
        keys = self._traces.full_ids(listed(ids), labelled=True)
        olds = self.by_people(keys)
        if label is None and note is None and tags is None:
            self.put([Edit(Label(id=old.id, label=None, by=old.by)) for old in olds if named in ("", old.by)])
            return
        own, edits = {old.id: old for old in olds if old.by == by}, []
        for key in keys:
            old = own.get(key) or Label(id=key, label=None, by=by)
            new = replace(
                old,
                label=label,
                note=old.note if note is None else str(note),
                tags=old.tags if tags is None else tuple(listed(tags)),
            )
            is_verdict = label != old.label or (note is None and tags is None)
            edits.append(Edit(replace(new, at=None) if is_verdict else new))
        self.put(edits)

    def put(self, edits: list[Edit]) -> None:
        """Store each in place of the same person's on that id, all at once. An empty label clears theirs."""
        if not edits:
            return
        secrets, now = self._database.secrets(), time.time()
        keys = [label.id for label, _ in edits]
        with self._database.write() as db:
            olds = {(old.id, old.by): old for old in verdicts.by_people(db, keys)}
            for given, edited in edits:
                label = _as_stored(given, secrets)
                if old := olds.get((label.id, label.by)):
                    _keep_first_version(db, old)
                row = label.id, label.by, label.label, label.note, dumps(label.tags), label.at or now
                db.execute("REPLACE INTO labels VALUES (?, ?, ?, ?, ?, ?)", row)
                version = label.id, label.by, edited or now, *marks_of(label).values()
                db.execute("REPLACE INTO past_labels VALUES (?, ?, ?, ?, ?, ?)", version)
            db.execute("DELETE FROM labels WHERE label IS NULL AND note IS NULL AND tags = '[]'")
            verdicts.settle(db, verdicts.threads_of(db, keys))


def _as_stored(label: Label, secrets: list[str]) -> Label:
    tags = list(dict.fromkeys(filter(None, map(str.strip, label.tags))))
    by, note, tags = hide(cleaned((label.by, label.note, tags)), secrets)
    return replace(label, by=by, note=note or None, tags=tuple(tags))


def _keep_first_version(db: sqlite3.Connection, label: Label) -> None:
    """Of a label that was migrated, or that followed its trace to a new id, and so has none."""
    query = """
        INSERT INTO past_labels SELECT ?1, ?2, ?3, ?4, ?5, ?6
        WHERE NOT EXISTS (SELECT 1 FROM past_labels WHERE id = ?1 AND author = ?2)
    """
    db.execute(query, (label.id, label.by, label.at, *marks_of(label).values()))
