"""Merging a table of labels, as it comes back from a colleague or a spreadsheet.

A row's `edited`, or else its `at`, says which version of a person's label it was copied from. Only what
differs from that version is applied, so an old table never undoes newer work.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from pepe_nb.errors import PepeError
from pepe_nb.jsonio import try_json
from pepe_nb.notes import Note, warn
from pepe_nb.store.filters import TraceFilter
from pepe_nb.store.labels import PARTS, Edit, Version, marks_of, user_name, verdict_of
from pepe_nb.store.traces import TraceIndex
from pepe_nb.store.verdicts import Label
from pepe_nb.tables.clock import Clock
from pepe_nb.tables.reading import header, read_tables
from pepe_nb.text import clean, plural, shorten, unescape_cell

_NAMES = {"trace_id": "id", "notes": "note", "tag": "tags"}
_MOST_CONFLICTS = 10
_BLANK = Label(id="", label=None, by="")


class _Row(NamedTuple):
    place: str
    label: Label
    edited: float | None
    columns: frozenset[str]


def merge_labels(traces: TraceIndex, source: Any, by: str | None) -> list[tuple[Label, str]]:
    """Store what a table changes: all of it or, if a row is wrong or in conflict, none.

    Returns:
        Each person's label as it now is, with `added`, `changed`, `same` or `older`.
    """
    clock = Clock()
    tables = read_tables(source, _is_header)
    tables = [table for table in tables if _is_header(table.columns)] or tables  # not a sheet of remarks
    found = (row for table in tables for row in table.rows())
    given = [row for place, cells in found if (row := _read(place, cells, clock))]
    stored = {(each.id, each.by, each.person): each for each in traces.labels.all(every=True)}
    versions = traces.labels.versions()
    merged, edits, conflicts = [], [], []
    for row in _by_people(traces, given, stored, versions, by):
        key = row.label.id, row.label.by
        current = stored.get((*key, True))
        theirs, ours = marks_of(row.label), marks_of(current or _BLANK)
        edited = differing = [part for part in PARTS if part in row.columns and theirs[part] != ours[part]]
        if "at" in row.columns:
            base = _copied_from(row, versions[key])
            edited = [part for part in differing if theirs[part] != base[part]]
            clashing = [part for part in edited if ours[part] != base[part]]
        else:  # a value that has since been replaced may be an old copy, or may be meant
            past = [each.marks for each in versions[key]] if current else []
            clashing = [part for part in edited if any(marks[part] == theirs[part] for marks in past)]
        conflicts += [_conflict(row, current, part) for part in clashing]
        if edited:
            edits.append(_applied(row, current, edited, versions[key]))
            merged.append((edits[-1].label, "changed" if current else "added"))
        else:
            cleared = replace(row.label, label=None, note=None, tags=())
            merged.append((current or cleared, "older" if differing else "same"))
    if conflicts:
        raise PepeError(
            "No label was stored, since this home has changed what the table would change "
            f"({plural(len(conflicts), 'conflict')}):\n{''.join(conflicts[:_MOST_CONFLICTS])}"
            "Make them agree, in the table or with ws.label, and import it again."
        )
    traces.labels.put(edits)
    warn(Note("label_is_newer", label.id) for label, change in merged if change == "older")
    warn([] if given else [Note("no_labels_in_table")])
    return merged


def _is_header(cells: Sequence[str]) -> bool:
    return "label" in map(header, cells)


def _by_people(
    traces: TraceIndex,
    rows: list[_Row],
    stored: dict[tuple[str, str, bool], Label],
    versions: dict[tuple[str, str], list[Version]],
    by: str | None,
) -> list[_Row]:
    """The rows that are a person's own label on an id, each once, with the whole id and a name."""
    known = traces.known(row.label.id for row in rows)
    counted, relatives = traces.labels.of_all(known), _relatives(traces, known)
    found: dict[tuple[str, str], _Row] = {}
    for row in rows:
        label, marks = row.label, marks_of(row.label)
        if label.id not in known:
            try:
                label = replace(label, id=traces.full_ids([label.id])[0])
            except PepeError:
                warn([Note("label_without_trace", label.id)])
        source = stored.get((label.id, label.by, False))
        if (source and marks_of(source) == marks) or not (label.person or source):
            continue  # a source's verdict comes with its trace
        if not versions[label.id, label.by]:  # `labels` also lists what an id only inherits
            shown = counted.get(label.id)
            if shown and (shown.by, marks_of(shown)) == (label.by, marks):
                continue
            if any(_copied_from(row, versions[key, label.by]) == marks for key in relatives[label.id]):
                continue
        if source or not label.by:  # whoever edited a source's verdict made it their own
            label = replace(label, by=by or user_name(), at=None if source else label.at, person=True)
            row = row._replace(edited=None) if source else row
        first = found.setdefault((label.id, label.by), row._replace(label=label))
        if marks_of(first.label) != marks:
            raise PepeError(
                f"{first.place} and {row.place} label {label.id} differently. Keep one, or name who gave "
                "each in a column `by`. No label was stored."
            )
    return list(found.values())


def _relatives(traces: TraceIndex, ids: set[str]) -> dict[str, list[str]]:
    """A turn's conversation, and a conversation's turns."""
    found = defaultdict(list)
    for row in traces.listing("traces", TraceFilter(ids=ids)):
        found[row["id"]].append(row["conversation"])
        found[row["conversation"]].append(row["id"])
    return found


def _copied_from(row: _Row, versions: list[Version]) -> dict[str, str | None]:
    """The marks of the version that stood at the row's time, which a spreadsheet may have rounded."""
    if (at := row.edited) is None:
        return marks_of(_BLANK)
    rounding = next((step for step in (60, 1) if at % step == 0), 0.001)
    if near := [each for each in versions if abs(each.edited - at) <= rounding]:
        # Of several, the oldest is safest: it can only make a conflict of what was none.
        return min(near, key=lambda each: each.marks != marks_of(row.label)).marks
    earlier = [each for each in versions if each.edited < at]
    return earlier[-1].marks if earlier else marks_of(_BLANK)


def _applied(row: _Row, current: Label | None, parts: list[str], versions: list[Version]) -> Edit:
    """A later time was given in another home. An edit in the table has none of its own, and is made now."""
    given = row.label
    is_later = not versions or (row.edited or 0) > versions[-1].edited + 1
    label = replace(current, **{part: getattr(given, part) for part in parts}) if current else given
    if "label" in parts:
        label = replace(label, at=given.at if is_later else None)
    return Edit(label, row.edited if is_later else None)


def _conflict(row: _Row, current: Label | None, part: str) -> str:
    def shown(label: Label) -> str:
        value = ", ".join(label.tags) if part == "tags" else getattr(label, part)
        return repr(shorten(value, 80)) if value else "empty"

    about = f"{row.label.by}'s {part} for {row.label.id}"
    return (
        f"- {row.place}: {about} is {shown(row.label)} in the table, and {shown(current or _BLANK)} here.\n"
    )


def _read(place: str, cells: dict[str, Any], clock: Clock) -> _Row | None:
    headers = {header(name): cell for name, cell in cells.items()}
    row = {_NAMES[name]: cell for name, cell in headers.items() if name in _NAMES} | headers
    if not {"id", "label"} <= row.keys():
        raise PepeError(
            f"{place}: a table of labels needs the columns id and label, and this has: {', '.join(cells)}."
        )
    key, word, note, by = (_text(row.get(name)) for name in ("id", "label", "note", "by"))
    tags = _tags(row.get("tags"))
    if not (word or note or tags):
        return None
    try:
        if not key:
            raise PepeError("Its id is empty.")
        verdict = verdict_of(word or None)
    except PepeError as error:
        raise PepeError(f"{place}: {error} No label was stored.") from None
    times = (clock.read(row.get(name), place) for name in ("at", "edited"))
    at, edited = (each.timestamp() if each else None for each in times)
    label = Label(
        id=key,
        label=verdict,
        note=note or None,
        tags=tags,
        by=by,
        at=at,
        person=_text(row.get("from_source")).lower() not in ("true", "1", "yes"),
    )
    return _Row(place, label, at and (edited or at), frozenset(row))


def _text(cell: Any) -> str:
    return "" if cell is None else unescape_cell(clean(str(cell))).strip()


def _tags(cell: Any) -> tuple[str, ...]:
    if not isinstance(cell, list):
        text = _text(cell)
        cell = try_json(text) if text.startswith("[") else None
        if not isinstance(cell, list):  # as typed, or as pandas prints a list
            cell = [tag.strip(" '\"") for tag in text.strip("[]").replace(";", ",").split(",")]
    return tuple(filter(None, (str(tag).strip() for tag in cell)))
