"""Putting a dataset's cases in a suite, over those that an earlier import made."""

from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

from pepe_nb.errors import PepeError, unknown
from pepe_nb.jsonio import digest, same_json
from pepe_nb.notes import Note, warn
from pepe_nb.suites import cells, promptfoo
from pepe_nb.suites.dataset import Dataset, filled, is_exported, read_dataset, read_sheets
from pepe_nb.suites.files import Entry, SuiteFiles, suite_name, without_keys
from pepe_nb.suites.merging import Likeness, pair
from pepe_nb.suites.saving import Saved, save_tables
from pepe_nb.text import clean, known_secrets, map_text, plural

_IDS = ("id", "case_id", "test_id", "question_id", "qid", "uid", "uuid", "name")
_ANSWER_CHECKS = ("equals", "number", "similar", "contains", "matches", "json_field", "judge", "facts")


class Imported(NamedTuple):
    saved: Saved
    reading: list[str]  # what each column was taken for

    def summary(self, suite: str) -> list[str]:
        places, added, updated, others = self.saved
        counts = {"new": added, "updated": updated, "unchanged": len(places) - added - updated}
        told = ", ".join(f"{count:,} {what}" for what, count in counts.items() if count)
        also = f" It also holds {others:,} that the table doesn't." if others else ""
        head = f"Imported {plural(len(places), 'case')} into {suite!r}: {told or 'none'}.{also}"
        return [head, *(f"  {line}" for line in self.reading)]


def import_table(
    files: SuiteFiles,
    suite: str,
    source: Any,
    prompt: str | None,
    expected: str | None,
    check: str | Mapping[str, Any] | None,
    key: str | None,
) -> Imported:
    """Add or update the table's cases. No case is removed, and none moves."""
    suite = suite_name(suite)
    prompt, expected = (None if name is None else str(name) for name in (prompt, expected))
    tables, notes = read_sheets(source, prompt)
    notes += files.hiding(suite)
    if (
        all(is_exported(table.columns) for table in tables)
        and not (expected or check or key)
        and (prompt in (None, "prompt"))
    ):
        imported = Imported(save_tables(files, suite, source, tables, overwrite=False, whole=False), [])
    else:
        imported = _import_dataset(files, suite, read_dataset(tables, prompt, expected, check), key)
    warn(notes)
    return imported


def _import_dataset(files: SuiteFiles, suite: str, dataset: Dataset, key: str | None) -> Imported:
    secrets, notes = known_secrets(), list(dataset.notes)
    rows = [without_keys(map_text(row, clean), secrets) for row in dataset.cases]  # as they will be written
    cases = [_updated({}, row) for row in rows]
    updated, dropped = 0, Counter[str]()
    with files.edit(suite) as entries:
        count, reading = len(entries), list(dataset.reading)
        places = _by_key(cases, entries, key) if key else _by_likeness(cases, entries, notes)
        if reworded := sum(cases[row]["prompt"] != entries[at]["prompt"] for row, at in places.items()):
            reading.append(f"Reworded: {plural(reworded, 'prompt')}")
        for number, row in enumerate(rows):
            if (place := places.setdefault(number, len(entries))) == len(entries):
                entries.append(cases[number])
                continue
            before = entries[place]
            dropped.update(stale := _stale(before.get("expect") or {}, row["expect"], dataset))
            after = _updated(before, row | {"expect": dict.fromkeys(stale) | row["expect"]})
            if not same_json(before, after):
                entries[place], updated = after, updated + 1
    warn([*notes, *(Note("checks_replaced", name, cases=plural(n, "case")) for name, n in dropped.items())])
    order = [places[number] for number in range(len(rows))]
    return Imported(Saved(order, len(entries) - count, updated, len(entries) - len(rows)), reading)


def _updated(entry: Entry, row: Entry) -> Entry:
    """The case with the row's cells. What the table has no column for stays."""
    after = entry | row | {"expect": filled((entry.get("expect") or {}) | row["expect"])}
    meta = entry.get("meta")
    if isinstance(meta, dict) or filled(row["meta"]):
        meta = filled((meta if isinstance(meta, dict) else {}) | row["meta"]) or None
    return {
        key: value for key, value in (after | {"meta": meta}).items() if value is not None or key not in row
    }


def _stale(before: dict[str, Any], now: dict[str, Any], dataset: Dataset) -> list[str]:
    """The checks that held the same answer another way."""
    if dataset.from_promptfoo:
        return [name for name in promptfoo.CHECKS if name in before and name not in now]
    if (
        dataset.answer_check
        and dataset.answer_check not in before
        and now.get(dataset.answer_check) is not None
    ):
        return [name for name in _ANSWER_CHECKS if name in before and name not in now]
    return []


def _value(entry: Entry, column: str) -> str | None:
    """As text, since a CSV file has "7" where a workbook has 7."""
    meta = entry.get("meta")
    value = (meta if isinstance(meta, dict) else {}).get(column, entry.get(column))
    return None if value is None else cells.as_text(value)


def _columns(cases: list[Entry]) -> dict[str, str]:
    return {cells.plain_name(name): name for case in cases for name in (*case.get("meta", ()), *case)}


def _by_key(cases: list[Entry], entries: list[Entry], key: str) -> dict[int, int]:
    columns = _columns(cases)
    if (column := columns.get(cells.plain_name(key))) is None:
        raise PepeError(f"key=: {unknown('column', key, columns.keys() - {'expect', 'meta'})}")
    for value, times in Counter(_value(case, column) for case in cases).items():
        if value is None or times > 1:
            fault = "is empty" if value is None else f"is {value!r:.60}"
            raise PepeError(f"key= must tell each row apart, but {key!r} {fault} in {plural(times, 'row')}.")
    return pair(cases, entries, [lambda entry: _value(entry, column)])


def _by_likeness(cases: list[Entry], entries: list[Entry], notes: list[Note]) -> dict[int, int]:
    """Pair by the prompt; then, for one that was reworded, by a column that looks like an id."""

    def asked(*keys: str) -> Likeness:
        # A promoted case is never taken for a row that merely has its prompt.
        return lambda entry: [entry["prompt"], entry.get("from_trace"), *(_value(entry, k) for k in keys)]

    columns = _columns(cases)
    named = (columns[name] for name in _IDS if name in columns)
    ids = next((c for c in named if len({_value(case, c) for case in cases} - {None}) == len(cases)), None)
    own = [name for name in columns.values() if name not in ("expect", "meta")]
    places = pair(cases, entries, [asked(*own, "expect"), asked(*own), asked(ids or "name"), asked("expect")])
    places = pair(cases, entries, [asked()], places)
    if ids is None:
        return places
    both = pair(cases, entries, [lambda entry: [_value(entry, ids), entry.get("from_trace")]], places)
    reworded = both.keys() - places.keys()
    # Another table may number its rows from 1 too, and must not overwrite this one's cases.
    known = sum(_value(cases[row], ids) == _value(entries[at], ids) for row, at in places.items())
    answers = {digest(cases[row]["expect"]) for row in reworded if cases[row]["expect"]}
    same = all(same_json(cases[row]["expect"], entries[both[row]].get("expect")) for row in reworded)
    if (same and len(answers) == len(reworded)) or 2 * known > len(places):
        return both
    notes.append(Note("ids_under_other_prompts", repr(ids), cases=plural(len(reworded), "case")))
    return places
