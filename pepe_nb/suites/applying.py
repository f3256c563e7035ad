"""A three-way merge of a table's rows, the version that they were taken from, and the suite as it is now."""

import json
from collections import defaultdict
from collections.abc import Callable
from itertools import product
from typing import Any

from pepe_nb.checks.grading import asserts_nothing
from pepe_nb.errors import PepeError
from pepe_nb.notes import Note
from pepe_nb.suites.case import Case
from pepe_nb.suites.files import Entry, label_of
from pepe_nb.suites.merging import merged_order, pair_cases
from pepe_nb.suites.table import ORIGIN_COLUMNS, RowReader, applied, case_id_of, check_of, to_rows
from pepe_nb.suites.versions import Base, Version, hash_of, hashes_of, readings
from pepe_nb.tables.cells import is_blank
from pepe_nb.tables.reading import Row

Original = Callable[[Row], tuple[Entry, Row]]  # the case of another suite that a row came from, and its row

_SHOWN_CONFLICTS = 10
_SHOWN_CHARS = 160


class Merge:
    """A case is known by its key: its id in the version, or its present one if it was added since.

    Args:
        entries, rows: The suite's present cases, and those as rows.

    Attributes:
        saved: `base.saved` with this save's changes too.
        places: Where each row's case stands in the result.
    """

    def __init__(
        self, suite: str, entries: list[Entry], rows: list[Row], reader: RowReader, base: Base
    ) -> None:
        self._suite, self._entries, self._rows, self._reader = suite, entries, rows, reader
        self._taken, self._base, self._seen, self._is_known = base
        self.saved = dict(base.saved)
        self._hashes = list(map(hashes_of, rows))
        keys, pairs = list(self._base), pair_cases(self._hashes, list(self._base.values()))
        self._places: dict[str, int] = {}  # of each case in the suite, by its key
        for place, row in enumerate(rows):
            if place in pairs:
                self._places[keys[pairs[place]]] = place
            else:
                self._places[self._unused(row["case_id"])] = place
        self._conflicts: list[str] = []
        self.notes: list[Note] = []
        self.places: list[int] = []
        self.added = self.updated = 0

    def run(self, rows: dict[str, Row], original: Original, *, whole: bool, handmade: bool) -> list[Entry]:
        """The suite's new cases.

        Args:
            whole: The table stands for the whole suite, so it also removes cases and orders them.
            handmade: It is to replace the suite and has no ids, so a case has only the checks in its cells.
        """
        numbers = {key: number for number, key in enumerate(self._base | self._places)}
        old, keys = len(self._base), self._match(rows)
        cases: dict[int, Entry] = {}
        for at, row in rows.items():
            key = keys.get(at) or case_id_of(row)
            try:
                if key in numbers:
                    entry = self._edited(key, row, is_copy=at not in keys, handmade=handmade)
                else:
                    entry = self._new(row, *original(row))
            except PepeError as error:
                raise PepeError(f"Not saved: {at}: {error}") from None
            if entry is not None:
                cases[numbers[key] if at in keys else len(numbers) + len(cases)] = entry
        table, present = list(cases), []
        for key, place in self._places.items():
            if numbers[key] in cases or not whole or self._stays(key):
                present.append(numbers[key])
                cases.setdefault(numbers[key], self._entries[place])
        self._refuse_conflicts()
        for key in numbers.keys() - keys.values() if not self._is_known else ():
            self.saved.pop(key, None)  # so that a later save of the table can't take it for a dropped row
        order = merged_order(table, present, old) if whole else list(dict.fromkeys([*present, *table]))
        places = {number: place for place, number in enumerate(order)}
        self.places = [places[number] for number in table]
        self.added = len(order) - len(present)
        return [cases[number] for number in order]

    def _match(self, rows: dict[str, Row]) -> dict[str, str]:
        """Each row's key: by its id, then by its name and prompt, then by its name if it has no id."""
        free = {key: self._hashes[place] for key, place in self._places.items()} | self._base
        keys = {}
        for at, row in rows.items():
            key = case_id_of(row)
            if key in free and (key in self._places or self._is_untouched(row, key)):
                keys[at] = key
                del free[key]
        for columns in (("name", "prompt"), ("name",)):
            alike = defaultdict(list)
            for key, hashes in free.items():
                if "prompt" in columns or key in self._base:
                    alike[tuple(map(hashes.get, columns))].append(key)
            for at, row in rows.items():
                if at in keys or ("prompt" not in columns and case_id_of(row)):
                    continue
                spellings = product(*(readings(row.get(column) or row.get("prompt")) for column in columns))
                if found := next(filter(None, map(alike.get, spellings)), None):
                    keys[at] = found.pop(0)
                    del free[keys[at]]
        return keys

    def _new(self, row: Row, original: Entry, before: Row) -> Entry | None:
        if self._is_cleared(row, before):
            return None
        if "prompt" not in row | before:
            raise PepeError(
                f'there is no column "prompt" among {list(row)!r:.200}. If the file has another separator '
                "or lines above its header, read it with sep= or skiprows=."
            )
        return self._remembered(applied(original, self._reader.edits(row, before), before | row))

    def _remembered(self, entry: Entry) -> Entry:
        """A new case joins the base, so that saving the table again finds it."""
        Case(**entry)  # so that an error names the row
        (row,) = to_rows(self._suite, [entry])
        self.saved[self._unused(row["case_id"])] = hashes_of(row)
        return entry

    def _edited(self, key: str, row: Row, *, is_copy: bool, handmade: bool) -> Entry | None:
        if key not in self._places:
            self._was_removed(key, row)
            return None
        entry, before = self._entries[self._places[key]], self._rows[self._places[key]]
        if self._is_cleared(row, before):
            return None
        name, was, newer = label_of(entry), self._base.get(key, {}), self._newer(key, self._base)
        if handmade:
            row = {column: None for column in before if check_of(column, before)} | row
        stale = self._stale(key, row)
        if stale:
            self.notes.append(Note("newer_edit_kept", name))
        if not entry.get("name") and readings(row.get("name")) & {None, was.get("name")}:
            stale.add("name")  # it follows the prompt
        row = {column: cell for column, cell in row.items() if column not in stale}

        edits = self._reader.edits(row, before)
        for column in sorted(newer & edits.keys()):
            ours, theirs = _shown(edits[column], before.get(column))
            self._conflicts.append(f"{name}, {column}: the table has {ours}, and the suite now has {theirs}.")
        after = applied(entry, edits, before | row)
        if edits:
            Case(**after)  # so that an error names the row
        if _lost_last_check(entry, after) and any(check_of(c, before | row) for c in newer - edits.keys()):
            self._conflicts.append(
                f"{name}: the table removes {_shown(entry['expect'], None)[0]}, and its other checks were "
                "removed since, which would leave it with none."
            )
        if is_copy:
            return self._remembered(after)
        self.updated += bool(edits)
        agreed = {column: before.get(column) for column in newer & row.keys()} | edits
        hashes = was | {column: hash_of(value) for column, value in agreed.items()}
        self.saved[key] = {column: found for column, found in hashes.items() if found}
        return after

    def _was_removed(self, key: str, row: Row) -> None:
        if self._is_untouched(row, key):
            self.notes.append(Note("case_removed_since", label_of(row)))
        elif not self._is_cleared(row, {}):
            self._conflicts.append(
                f"{label_of(row)}: the table edits it, but it was removed or reworded since."
            )

    def _stale(self, key: str, row: Row) -> set[str]:
        """The columns that have changed in the suite, where the row still has the old value."""
        stale = set()
        # Another copy of a file still has what the first copy's save changed.
        for version in (self._base, self._taken) if key in self._taken else (self._base,):
            was = version.get(key, {})
            stale |= {c for c in self._newer(key, version) & row.keys() if was.get(c) in readings(row[c])}
        return stale

    def _unused(self, key: str) -> str:
        while key in self.saved or key in self._places:
            key += "+"
        return key

    def _stays(self, key: str) -> bool:
        """Whether a case that has no row is one that the user may never have seen."""
        entry, before = self._entries[self._places[key]], self._rows[self._places[key]]
        if key not in self._seen:
            self.notes.append(
                Note("newer_case_kept" if self._is_known else "unseen_case_kept", label_of(entry))
            )
            return True
        for column in sorted(self._newer(key, self._taken)):
            self._conflicts.append(
                f"{label_of(entry)}: the table has no row for it, but its {column} was changed since, "
                f"to {_shown(before.get(column), None)[0]}."
            )
        self.notes.append(Note("rows_dropped", label_of(entry)))
        return False

    def _newer(self, key: str, version: Version) -> set[str]:
        """The columns in which the case has changed since."""
        was, now = version.get(key, {}), self._hashes[self._places[key]]
        newer = {column for column in was | now if was.get(column) != now.get(column)}
        follows_prompt = "prompt" not in newer and not self._entries[self._places[key]].get("name")
        return newer - {"name"} if follows_prompt else newer

    def _is_untouched(self, row: Row, key: str) -> bool:
        columns = row.keys() - {*ORIGIN_COLUMNS, "from_trace"}  # a spreadsheet rounds that
        return all(self._base[key].get(column) in readings(row[column]) for column in columns)

    def _is_cleared(self, row: Row, before: Row) -> bool:
        """A row that is empty but for its id is gone. One whose prompt is "NA" only looks empty."""
        is_empty = all(is_blank(row[column]) for column in row.keys() - ORIGIN_COLUMNS)
        if not (is_empty and before):
            return is_empty
        return "prompt" in row and not self._reader.is_same("prompt", row["prompt"], before["prompt"])

    def _refuse_conflicts(self) -> None:
        if not self._conflicts:
            return
        cause = (
            "has changed since this table was taken"
            if self._is_known
            else "may be newer than this table, which has no suite_version that this home knows"
        )
        head = (
            f"Not saved: suite {self._suite!r} {cause}. Take it again and "
            "repeat these edits, or pass overwrite=True (--overwrite) to make it exactly as the table is."
        )
        more = len(self._conflicts) - _SHOWN_CONFLICTS
        lines = self._conflicts[:_SHOWN_CONFLICTS] + [f"and {more:,} more."] * (more > 0)
        raise PepeError("\n- ".join([head, *lines]))


def _lost_last_check(before: Entry, after: Entry) -> bool:
    return asserts_nothing(after.get("expect") or {}) and not asserts_nothing(before.get("expect") or {})


def _shown(*values: Any) -> list[str]:
    """Two values as text. Long ones are cut to where they first differ."""
    texts = ["nothing" if value is None else json.dumps(value, ensure_ascii=False) for value in values]
    if max(map(len, texts)) <= _SHOWN_CHARS:
        return texts
    same = next((at for at, (one, other) in enumerate(zip(*texts, strict=False)) if one != other), 0)
    start = max(same - _SHOWN_CHARS // 4, 0)
    end = start + _SHOWN_CHARS
    return ["…" * (start > 0) + text[start:end] + "…" * (len(text) > end) for text in texts]
