"""Labels on traces and conversations."""

import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pepe_nb.notes import one_warning, warn
from pepe_nb.store.filters import EVERYTHING, Names, Topics, TraceFilter, When
from pepe_nb.store.traces import TraceIndex
from pepe_nb.store.verdicts import Label
from pepe_nb.text import shorten
from pepe_nb.workspace.ids import Ids, ids_of
from pepe_nb.workspace.part import Part

if TYPE_CHECKING:
    from pandas import DataFrame

LABELS = {"id": "str", "label": "str", "note": "str", "tags": "object", "by": "str", "at": "time"}
_LISTED = LABELS | {"edited": "time"}
_SHOWN_CHARS = 500


class Labelling(Part):
    def label(
        self,
        ids: Ids,
        label: str | None,
        note: str | None = None,
        tags: str | Iterable[str] | None = None,
        by: str | None = None,
    ) -> None:
        """Mark traces or conversations as good or bad. It wins over their source's verdict.

        Args:
            ids: An id or its start, a trace or a conversation; or a list or a frame of them.
            label: `good` or `bad`. None clears people's labels, or only that of `by`; with a note or
                tags, it keeps only those.
            note: What went wrong, in your words. `find=` searches it. By default your earlier note stays.
            tags: The kinds of fault, to count later. By default your earlier tags stay.
            by: Who says so; by default your user name.
        """
        self._home.traces.labels.set(ids_of(ids), label, note, tags, by)

    @one_warning
    def labels(
        self,
        ids: "Ids | None" = None,
        *,
        agent: Names = None,
        source: Names = None,
        outcome: Names = None,
        tool: Names = None,
        project: Names = None,
        search: str | None = None,
        find: str | None = None,
        since: When = None,
        until: When = None,
        conversation: Names = None,
        label: Names = None,
        flag: Names = None,
        topic: Topics = None,
        meta: Mapping[str, Any] | None = None,
        every: bool = False,
        limit: int | None = None,
    ) -> "DataFrame":
        """One row for each labelled trace or conversation, with the label that counts. People's come first.

        `at` is when the verdict was given, and `edited` when it, its note or its tags last changed. The
        filters are those of `traces`, but a label on a replay is always listed.

        Args:
            ids: Give the label that counts for each of these, even where it was put on its conversation
                or on one of its turns.
            every: Also list the labels that were overruled: a source's, or an earlier person's.
            limit: Only the first so many.
        """
        from pepe_nb.analysis.frames import build_frame

        frame = build_frame(self._label_rows(ids, TraceFilter.among(locals()), every, limit), _LISTED)
        # pn.agreement has no store in which to learn that two ids name the same thing.
        # As text, since pandas would copy a dict at every step.
        frame.attrs["same_as"] = json.dumps(_other_ids(self._home.traces, list(frame["id"])))
        return frame

    @one_warning
    def export_labels(self, path: str | os.PathLike[str], ids: "Ids | None" = None) -> Path:
        """Write every person's and source's labels to a file that `import_labels` reads, and return its path.

        Args:
            path: Ends in `.csv`, `.xlsx`, `.jsonl` or `.parquet`.
            ids: Only these traces or conversations, with an empty row to fill in for each that has no label.
        """
        from pepe_nb.analysis.frames import build_frame
        from pepe_nb.reports.export import export

        store = self._home.traces
        keys = None if ids is None else store.full_ids(ids_of(ids), labelled=True)
        given: dict[str, list[dict[str, Any]]] = {key: [] for key in keys or ()}
        labels = store.labels.all(EVERYTHING, every=True)
        for each, row in zip(labels, _rows(store, labels), strict=True):
            if keys is None or each.id in given:
                given.setdefault(each.id, []).append(row | {"from_source": not each.person})
        chosen = TraceFilter(ids=list(given))
        said = {
            row["id"]: {key: shorten(row[key] or "", _SHOWN_CHARS) for key in ("prompt", "reply")}
            for table in ("traces", "conversations")
            for row in store.listing(table, chosen)
        }
        blank = [{"from_source": False}]
        rows = ({"id": key} | row | said.get(key, {}) for key, own in given.items() for row in own or blank)
        return export(
            build_frame(rows, _LISTED | {"from_source": "bool", "prompt": "str", "reply": "str"}),
            path,
        )

    @one_warning
    def import_labels(self, path: "str | os.PathLike[str] | DataFrame", by: str | None = None) -> "DataFrame":
        """Add the labels in a table with the columns `id` and `label`, and any of `note`, `tags`, `by`, `at`.

        A table that was taken from here applies only what you changed in it. If the same thing has been
        changed here too, it is refused, and nothing is stored.

        Args:
            path: A DataFrame, or a `.csv`, `.xlsx`, `.jsonl` or `.parquet` file.
            by: Who gave the labels that name nobody; by default your user name.

        Returns:
            People's labels in the table, with a column `change`: `added`, `changed`, `same`, or `older`
            where the row was left as it was and that person has changed the label here since.
        """
        from pepe_nb.analysis.frames import build_frame
        from pepe_nb.store.label_sheets import merge_labels

        changes = merge_labels(self._home.traces, path, by)
        rows = (_row(label) | {"change": change} for label, change in changes)
        return build_frame(rows, LABELS | {"change": "str"})

    def _label_of(self, id: str) -> Label | None:
        """The label that counts for a whole id."""
        return self._home.traces.labels.of(id)

    def _label_rows(
        self, ids: "Ids | None", where: TraceFilter, every: bool = False, limit: int | None = None
    ) -> list[dict[str, Any]]:
        """`labels` without pandas, which is slow to import."""
        store = self._home.traces
        keys = None if ids is None else store.full_ids(ids_of(ids), labelled=True)
        if keys is None or every:
            found = store.labels.all(replace(where, ids=keys), every=every)
        else:
            counted = store.labels.of_all(keys).items()
            found = store.labels.matching([replace(each, id=key) for key, each in counted if each], where)
        warn(store.notes())
        return _rows(store, found[:limit])


def _other_ids(store: TraceIndex, ids: list[str]) -> dict[str, str]:
    """For each of these that is a conversation of one turn, the turn's id, and the other way round."""
    lone = [row["id"] for row in store.conversation_rows(TraceFilter(ids=ids)) if row["turns"] == 1]
    pairs = {row["id"]: row["conversation"] for row in store.rows(TraceFilter(ids=lone))}
    pairs |= {whole: turn for turn, whole in pairs.items()}
    return {key: pairs[key] for key in ids if key in pairs}


def _rows(store: TraceIndex, labels: list[Label]) -> list[dict[str, Any]]:
    edited = {key: versions[-1].edited for key, versions in store.labels.versions().items()}
    return [_row(each) | {"edited": edited.get((each.id, each.by), each.at)} for each in labels]


def _row(label: Label) -> dict[str, Any]:
    return {key: getattr(label, key) for key in LABELS} | {"tags": list(label.tags)}
