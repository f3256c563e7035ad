"""Merging a table of labels, as it comes back from a colleague or a spreadsheet."""

import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from pepe_nb.errors import PepeError
from pepe_nb.importers import sheets
from pepe_nb.jsonio import parse_json, read_bounded, try_json
from pepe_nb.store.labels import user_name, verdict_of
from pepe_nb.store.traces import TraceIndex
from pepe_nb.store.verdicts import Label
from pepe_nb.text import clean, plural, unescape_cell
from pepe_nb.traces.values import fields, moment

_NAMES = {"trace_id": "id", "notes": "note", "tag": "tags"}


class Merged(NamedTuple):
    changes: list[tuple[Label, str]]  # each row, and `added`, `changed`, `same` or `older`
    notes: list[str]


def merge_labels(traces: TraceIndex, rows: Iterable[tuple[str, dict[str, Any]]], by: str | None) -> Merged:
    """Store what is new in the rows: all of it or, if one is wrong, none. No row clears a label."""
    stored = {(each.id, each.by, each.person): each for each in traces.labels.all(every=True)}
    given = [(place, label) for place, row in rows if (label := _read(place, row))]
    known = traces.known(label.id for _, label in given)
    counted = traces.labels.of_all(known)
    strangers = []
    merged: dict[tuple[str, str], tuple[str, Label]] = {}
    for place, label in given:
        if label.id not in known:
            try:
                label = replace(label, id=traces.full_ids([label.id])[0])
            except PepeError:
                strangers.append(f"{label.id} in {place}")
        source = stored.get((label.id, label.by, False))
        if source and _said(source) == _said(label):
            continue
        shown = counted.get(label.id) if (label.id, label.by, True) not in stored else None
        if shown and (shown.by, _said(shown)) == (label.by, _said(label)):  # inherited, as `labels` lists it
            continue
        if not label.person and not source:  # it comes with its trace
            continue
        if source or not label.by:  # whoever edited a source's verdict made it their own
            label = replace(label, by=by or user_name(), at=None if source else label.at, person=True)
        first, twin = merged.setdefault((label.id, label.by), (place, label))
        if _said(twin) != _said(label):
            raise PepeError(
                f"{first} and {place} label {label.id} differently. Keep one, or name who gave each in "
                "a column `by`. No label was stored."
            )
    changes = [(label, _change(label, stored.get((*key, True)))) for key, (_, label) in merged.items()]
    traces.labels.put([label for label, change in changes if change in ("added", "changed")])
    notes = [] if given else ["The table has no labels, notes or tags, so nothing was stored."]
    if strangers:
        notes.append(
            f"No trace or conversation here has {plural(len(strangers), 'id')} of the table, such as "
            f"{strangers[0]}. A person's label is kept, and counts once its trace is imported. If a "
            "spreadsheet turned the id into a number, open the file with that column as text."
        )
    if older := Counter(change for _, change in changes)["older"]:
        notes.append(
            f"Left {plural(older, 'label')} alone: the same person has changed them here since the "
            "table was written. To use the table's, empty their cells in its column `at`."
        )
    return Merged(changes, notes)


def _said(label: Label) -> tuple[Any, ...]:
    return label.label, (label.note or "").replace("\r\n", "\n").strip(), set(label.tags)


def _change(label: Label, old: Label | None) -> str:
    if old is None:
        return "added"
    if _said(old) == _said(label):
        return "same"
    return "older" if label.at and old.at and label.at < old.at - 0.001 else "changed"


def _read(place: str, record: dict[str, Any]) -> Label | None:
    headers = {sheets.header(name): cell for name, cell in record.items()}
    row = {_NAMES[name]: cell for name, cell in headers.items() if name in _NAMES} | headers
    if not {"id", "label"} <= row.keys():
        raise PepeError(
            f"{place}: a table of labels needs the columns id and label, and this has: {', '.join(record)}."
        )
    key, word, note, by = (_text(row.get(name)) for name in ("id", "label", "note", "by"))
    tags = _tags(row.get("tags"))
    if not (word or note or tags):
        return None
    try:
        if not key:
            raise PepeError("Its id is empty.")
        label = verdict_of(word or None)
    except PepeError as error:
        raise PepeError(f"{place}: {error} No label was stored.") from None
    at = moment(row.get("at"))
    person = _text(row.get("from_source")).lower() not in ("true", "1", "yes")
    return Label(
        id=key,
        label=label,
        note=note or None,
        tags=tags,
        by=by,
        at=at.timestamp() if at else None,
        person=person,
    )


def _text(cell: Any) -> str:
    return "" if cell is None else unescape_cell(clean(str(cell))).strip()


def _tags(cell: Any) -> tuple[str, ...]:
    if not isinstance(cell, list):
        text = _text(cell)
        cell = try_json(text) if text.startswith("[") else None
        if not isinstance(cell, list):  # as typed, or as pandas prints a list
            cell = [tag.strip(" '\"") for tag in text.strip("[]").replace(";", ",").split(",")]
    return tuple(filter(None, (str(tag).strip() for tag in cell)))


def read_rows(source: Any) -> Iterable[tuple[str, dict[str, Any]]]:
    """The rows of a DataFrame or a file, each with its place."""
    if not hasattr(source, "columns"):
        if not isinstance(source, str | os.PathLike):
            raise PepeError(f"Expected a file or a DataFrame of labels, but got a {type(source).__name__}.")
        source = Path(source).expanduser()
        if source.suffix.lower() in (".jsonl", ".ndjson"):
            return [
                (f"{source}, line {number}", fields(parse_json(line, str(source), first_line=number)))
                for number, line in enumerate(read_bounded(source, "Split it.").splitlines(), 1)
                if line.strip()
            ]
    return sheets.read_rows(source, lambda cells: "label" in map(sheets.header, cells))
