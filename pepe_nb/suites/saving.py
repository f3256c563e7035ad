"""Saving the cases that a user hands back: a list whole, and of a table only what they changed."""

import functools
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from pepe_nb.checks.checks import CHECKS
from pepe_nb.checks.grading import PHRASE_KEYS, asserts_nothing
from pepe_nb.errors import PepeError
from pepe_nb.jsonio import same_json
from pepe_nb.notes import Note, warn
from pepe_nb.suites import cells, promptfoo, setups
from pepe_nb.suites.applying import Merge
from pepe_nb.suites.case import Case
from pepe_nb.suites.dataset import looks_expected, may_be_expected
from pepe_nb.suites.files import Entry, SuiteFiles, dump, label_of, parse_cases, suite_name
from pepe_nb.suites.merging import pair_cases
from pepe_nb.suites.table import VERSION, RowReader, case_id_of, tidy, to_rows
from pepe_nb.suites.versions import (
    Base,
    Version,
    Versions,
    hash_of,
    in_common,
    name_of,
    readings,
    version_key,
    version_of,
)
from pepe_nb.tables.cells import is_blank, plain_cell
from pepe_nb.tables.reading import Row, Table, read_tables
from pepe_nb.text import plural


class Saved(NamedTuple):
    places: list[int]  # of the table's cases in the suite
    added: int
    updated: int
    others: int  # cases of the suite that the table doesn't have


def save(files: SuiteFiles, suite: str, given: Any, *, overwrite: bool) -> None:
    if isinstance(given, Case | Mapping):
        given = [given]
    if hasattr(given, "itertuples") or isinstance(given, str) or not isinstance(given, Iterable):
        tables = _tables_of(given)
    else:
        listed = [case.to_dict() if isinstance(case, Case) else case for case in given]
        if not (all(isinstance(row, Mapping) for row in listed) and any(map(_is_flat, listed))):
            _save_list(files, suite, listed)
            return
        columns = list(dict.fromkeys(column for row in listed for column in row))
        rows = {f"row {n}": [plain_cell(row.get(c)) for c in columns] for n, row in enumerate(listed, 1)}
        tables = [Table("", "frame", list(map(str, columns)), dict(rows), as_typed=True)]
    save_tables(files, suite, given, tables, overwrite=overwrite, whole=True)


def _is_flat(row: Mapping[str, Any]) -> bool:
    """Whether it has its checks beside its prompt, as from `to_dict("records")`."""
    checks = (key for key in row if key in CHECKS)
    return "expect" not in row and (
        VERSION in row or any(not CHECKS[key].everyday or cells.is_check(key, row[key]) for key in checks)
    )


def _tables_of(source: Any) -> list[Table]:
    def is_header(columns: Iterable[str]) -> bool:
        return any(cells.plain_name(column) in ("prompt", "case_id") for column in columns)

    tables = read_tables(source, is_header, as_typed=True)
    if hasattr(source, "itertuples"):
        return tables
    tables = [table for table in tables if any(table.rows())]
    found = [table for table in tables if is_header(table.columns)]
    if not found:
        raise PepeError(
            f'Not saved: {source} has no rows under a column "prompt". ws.import_cases takes other columns.'
        )
    warn(Note("sheet_left_out", table.name) for table in tables if not is_header(table.columns))
    return found


def _save_list(files: SuiteFiles, suite: str, given: list[Any]) -> None:
    cases = parse_cases(given, "Not saved")
    for phrase in (case.expect.get(key) for case in cases for key in PHRASE_KEYS):
        if cells.written_as_list(phrase):
            raise PepeError(f"Not saved: a phrase is the text {phrase!r}. Pass a list, not a list in quotes.")
    with files.edit(suite, create=True) as entries:
        # An unchanged case keeps the file's own spelling, such as its nulls.
        spelt = {dump(Case(**entry).to_dict()): entry for entry in entries}
        after = [spelt.get(dump(entry), entry) for entry in map(Case.to_dict, cases)]
        entries[:] = _with_answers(after, entries)


def save_tables(
    files: SuiteFiles, suite: str, source: Any, tables: list[Table], *, overwrite: bool, whole: bool
) -> Saved:
    """Apply a table's changes to the suite.

    Args:
        source: The frame or file that the tables were read from.
        whole: The table stands for the whole suite, so it also removes cases and orders them.
    """
    suite = suite_name(suite)
    versions, origins = Versions(files.home, suite), _Origins(files, suite)
    is_file, attrs = tables[0].kind != "frame", getattr(source, "attrs", {})
    with files.edit(suite, create=True) as entries:
        rows = {at: origins.tidy(at, row) for table in tables for at, row in table.rows()}
        own = [row for row in rows.values() if row["suite"] == suite]
        names = list(dict.fromkeys(str(row[VERSION]).strip() for row in own if row.get(VERSION)))
        if version_key(suite) in attrs:
            names = [attrs[version_key(suite)]]
        handmade = overwrite and not names and not any(map(case_id_of, own))
        # A frame is told its new version after a save. A file can't be, so that is kept under its path.
        last_save = name_of(str(Path(source).expanduser().resolve()) if is_file else None, names)
        present = to_rows(suite, entries)
        now = version_of(present)
        if overwrite or suite not in files.own():
            base = Base(now, now, now, is_known=bool(names))
        else:
            base = _base(versions, names, own, now, versions.get(last_save), is_file=is_file)
        merge = Merge(suite, entries, present, RowReader(list(rows.values()), typed=is_file), base)
        after = _with_answers(merge.run(rows, origins.original, whole=whole, handmade=handmade), entries)
        notes = _notes(suite, entries, after) + merge.notes
        entries[:] = after
    warn(notes)
    if is_file or not names:
        versions.keep(merge.saved, last_save)
    if not is_file and names:
        attrs[version_key(suite)] = versions.keep(merge.saved)
    return Saved(merge.places, merge.added, merge.updated, len(after) - len(merge.places))


def _base(
    versions: Versions,
    names: list[str],
    rows: list[Row],
    now: Version,
    last: Version | None,
    *,
    is_file: bool,
) -> Base:
    """Whatever may be newer than the table is taken to be.

    Args:
        names: Of the versions that the table says it is from. It has several if frames were joined.
        last: What was last saved from the same file, or from a frame that named no version.
    """
    named = [now if name == name_of(list(now.items())) else versions.get(name) for name in names]
    is_known = bool(names) and None not in named
    taken = in_common([each or {} for each in named] if names else versions.holding(rows))
    seen = taken.keys() if is_known else taken.keys() & (last or {})
    return Base(taken, last if is_file and last else taken, seen, is_known)


class _Origins:
    """The suites that a table's rows came from, which need not be the one that is being saved."""

    def __init__(self, files: SuiteFiles, suite: str) -> None:
        self._files, self._suite = files, suite
        self._entries = functools.cache(self._read_entries)
        self._keys = functools.cache(lambda name: {key for entry in self._entries(name) for key in entry})
        self._cases = functools.cache(self._read_cases)

    def tidy(self, place: str, row: Row) -> Row:
        named = next((cell for header, cell in row.items() if cells.plain_name(header) == "suite"), None)
        is_own = is_blank(named) or named == self._suite or hash_of(self._suite) in readings(named)
        suite = self._suite if is_own else cells.as_text(named).strip()
        keys = self._keys(suite)
        try:
            row = tidy(row, keys | self._keys(self._suite), CHECKS.keys() & keys if keys else None)
        except PepeError as error:
            raise PepeError(f"Not saved: {place}: {error}") from None
        return row | {"suite": suite}

    def original(self, row: Row) -> tuple[Entry, Row]:
        return self._cases(row["suite"]).get(case_id_of(row), ({}, {}))

    def _read_entries(self, name: str) -> list[Entry]:
        with suppress(PepeError):  # rows from another home, whose suite isn't here
            return self._files.entries(name)
        return []

    def _read_cases(self, name: str) -> dict[str, tuple[Entry, Row]]:
        pairs = zip(self._entries(name), to_rows(name, self._entries(name)), strict=True)
        return {row["case_id"]: (entry, row) for entry, row in pairs}


def _notes(suite: str, before: list[Entry], after: list[Entry]) -> list[Note]:
    notes = setups.edited([(before[old], after[new]) for new, old in pair_cases(after, before).items()])
    if before and not after:
        notes.append(Note("suite_emptied", repr(suite), held=f"{len(before):,}"))
    # A header that we don't know, or a cell such as N/A that pandas read as missing, leaves a case green.
    bare = _without_checks(after) - _without_checks(before)
    return notes + [Note("saved_without_checks", name) for name in sorted(bare)]


def _without_checks(entries: list[Entry]) -> set[str]:
    return {label_of(entry) for entry in entries if asserts_nothing(entry.get("expect") or {})}


def _with_answers(entries: list[Entry], before: list[Entry]) -> list[Entry]:
    """A new expected answer is checked where nothing else is, and is never passed over in silence."""

    def answers(entry: Entry) -> list[str]:
        return [key for key in entry if may_be_expected(key) and not is_blank(entry[key])]

    held = {(entry["prompt"], key): entry[key] for entry in before for key in answers(entry)}
    known = {dump(entry) for entry in before if answers(entry)}
    counts = Counter[tuple[str, str]]()
    for place, entry in enumerate(entries):
        for key in answers(entry):
            expect, old = entries[place].get("expect") or {}, held.get((entry["prompt"], key))
            bare, is_new = asserts_nothing(expect), dump(entry) not in known
            if not bare and (same_json(old, entry[key]) or not is_new):
                continue
            if promptfoo.is_expected(key) and is_new:
                raise PepeError(f"Not saved: {key!r} holds promptfoo's checks, which ws.import_cases reads.")
            was_checked = old is not None and expect.get("equals") in (old, cells.as_text(old))
            if (bare or was_checked) and looks_expected(key) and is_new:
                answer = entry[key] if isinstance(entry[key], list) else cells.typed_text(key, entry[key])
                entries[place] = entry | {"expect": expect | {"equals": answer}}
                counts["answer_became_check", key] += 1
            else:
                counts["answer_not_checked", key] += 1
    warn(Note(code, repr(key), cases=plural(count, "case")) for (code, key), count in counts.items())
    return entries
