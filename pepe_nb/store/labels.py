"""People's labels, and the label that counts for an id. They are kept by id, and outlive what they are on."""

import getpass
import time
from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

from pepe_nb.errors import PepeError
from pepe_nb.store import verdicts
from pepe_nb.store.database import Database
from pepe_nb.store.filters import EVERYTHING, Names, TraceFilter, listed, wanted_labels
from pepe_nb.store.mirror import Mirror
from pepe_nb.store.sql import AMONG, among, chunks, safe_dumps
from pepe_nb.store.verdicts import Label
from pepe_nb.text import clean, hide

if TYPE_CHECKING:
    from pepe_nb.store.traces import TraceIndex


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
    def __init__(self, database: Database, mirror: Mirror, traces: "TraceIndex") -> None:
        self._database, self._mirror, self._traces = database, mirror, traces

    def of(self, key: str) -> Label | None:
        """The label that counts for a whole id. Its own `id` is of what it was put on."""
        return self.of_all([key])[key]

    def of_all(self, ids: Iterable[str]) -> dict[str, Label | None]:
        found: dict[str, Label | None] = dict.fromkeys(ids)
        with self._database.read() as db:
            found |= {label.id: label for label in verdicts.by_people(db, found)}
        for tables in self._mirror.both():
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
        for tables in self._mirror.both():
            with tables.database.read() as db:
                query = "SELECT thread FROM contents CROSS JOIN traces USING (n) WHERE verdict IS NOT NULL"
                threads = sorted({thread for (thread,) in db.execute(query)} - {*tables.passed_over})
                given += [label for whole in verdicts.judged(db, threads) for label in whole.sources.values()]
        if not every:
            counted = self.of_all(label.id for label in given)
            given = [replace(label, id=key) for key, label in counted.items() if label]
        return sorted(self.matching(given, where), key=lambda label: (not label.person, -(label.at or 0)))

    def matching(self, given: list[Label], where: TraceFilter) -> list[Label]:
        if where.label is not None:  # of the row, which may be overruled or have outlived its trace
            wanted = wanted_labels(where.label)
            given = [label for label in given if label.label in wanted]
        if (where := replace(where, label=None)) != EVERYTHING:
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
        label, by = verdict_of(label), clean(str(by or "")).strip() or user_name()
        keys = self._traces.full_ids(listed(ids), labelled=True)
        if label is None and note is None and tags is None:
            with self._database.write(create=False) as db:
                db.execute(f"DELETE FROM labels WHERE id {AMONG}", among(keys))
                verdicts.settle(db, verdicts.threads_of(db, keys))
            return
        with self._database.read() as db:
            own = {old.id: old for old in verdicts.by_people(db, keys) if old.by == by}
        given = None if tags is None else tuple(listed(tags))
        labels = []
        for key in keys:
            old = own.get(key) or Label(id=key, label=None, by=by)
            kept = old.note if note is None else str(note)
            labels.append(
                replace(old, label=label, note=kept, tags=old.tags if given is None else given, at=None)
            )
        self.put(labels)

    def put(self, labels: list[Label]) -> None:
        """Store each in place of the same person's on that id, all at once."""
        secrets, now = self._database.secrets(), time.time()
        rows = [
            (
                each.id, hide(each.by, secrets), each.label, hide(clean(each.note or ""), secrets) or None,
                safe_dumps(list(dict.fromkeys(filter(None, map(str.strip, each.tags)))), secrets),
                each.at or now,
            )
            for each in labels
        ]  # fmt: skip
        if rows:
            with self._database.write() as db:
                db.executemany("REPLACE INTO labels VALUES (?, ?, ?, ?, ?, ?)", rows)
                db.execute("DELETE FROM labels WHERE label IS NULL AND note IS NULL AND tags = '[]'")
                verdicts.settle(db, verdicts.threads_of(db, (each.id for each in labels)))
