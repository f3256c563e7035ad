"""Replacing a suite's cases with those that a user hands back."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any

from pepe_nb.checks.checks import CHECKS
from pepe_nb.checks.grading import PHRASE_KEYS, asserts_nothing
from pepe_nb.errors import PepeError, warn
from pepe_nb.suites import cells, promptfoo
from pepe_nb.suites.case import Case
from pepe_nb.suites.dataset import looks_expected, may_be_expected
from pepe_nb.suites.files import Entry, SuiteFiles, dump, parse_cases, suite_name
from pepe_nb.suites.rows import Row, columns_of, read_tables
from pepe_nb.suites.table import from_rows, written_as_list
from pepe_nb.text import plural, shorten


def save_file(files: SuiteFiles, suite: str, path: str | PathLike[str]) -> Path:
    def is_header(columns: Iterable[str]) -> bool:
        return any(cells.plain_name(column) in ("prompt", "case_id") for column in columns)

    tables = read_tables(path, is_header)
    found = [table for table in tables.values() if is_header(columns_of(table))]
    if not found:
        raise PepeError(
            f'Not saved: {path} has no rows under a column "prompt". ws.import_cases takes other columns.'
        )
    warn(f'{at} has no column "prompt", and was left out.' for at in tables if tables[at] not in found)
    rows = [
        {re.sub(r"^column (?=\d+$)", "Unnamed: ", column): cell for column, cell in row.items()}
        for table in found
        for row in table.values()
    ]
    return save_rows(files, suite, rows, typed=True)


def save_rows(files: SuiteFiles, suite: str, rows: list[Row], *, typed: bool = False) -> Path:
    def read(name: str) -> list[Entry]:
        with suppress(PepeError):  # rows from another home, whose suite isn't here
            return files.entries(name)
        return []

    with files.edit(suite, create=True) as entries:
        count, known = len(entries), _without_checks(entries)
        entries[:] = _with_answers(from_rows(rows, suite_name(suite), read, typed=typed), entries)
    if count and not entries:
        warn([f"The table had no cases, so suite {suite!r} is now empty. It held {count:,}."])
    # A header that we don't know, or a cell such as N/A that pandas read as missing, leaves a case green.
    if bare := sorted(_without_checks(entries) - known):
        warn([f"Saved {plural(len(bare), 'case')} with no checks, which any reply passes: {bare!r:.200}"])
    return files.path(suite)


def save_cases(files: SuiteFiles, suite: str, cases: Iterable[Case | Mapping[str, Any]]) -> Path:
    if isinstance(cases, Case | Mapping):
        cases = [cases]
    if not isinstance(cases, Iterable):
        raise PepeError(
            "Pass the cases as a DataFrame, a file's path, or a list of pn.Case objects or dicts."
        )
    given: list[Any] = [case.to_dict() if isinstance(case, Case) else case for case in cases]
    if any(isinstance(row, Mapping) and "expect" not in row and row.keys() & CHECKS for row in given):
        return save_rows(files, suite, [dict(row) for row in given])  # flat rows, as from to_dict("records")
    parsed = parse_cases(given, "Not saved")
    for case in parsed:
        for key in PHRASE_KEYS:
            if written_as_list(phrase := case.expect.get(key)):
                raise PepeError(
                    f'Not saved: "{key}" is the text {phrase!r}. Pass a list, not a list in quotes.'
                )
    with files.edit(suite, create=True) as entries:
        # An unchanged case keeps the file's own spelling, such as its nulls.
        spelt = {dump(Case(**entry).to_dict()): entry for entry in entries}
        entries[:] = _with_answers([spelt.get(dump(c.to_dict()), c.to_dict()) for c in parsed], entries)
    return files.path(suite)


def _with_answers(entries: list[Entry], before: list[Entry]) -> list[Entry]:
    """A new expected answer is checked where nothing else is, and is never passed over in silence."""

    def answers(entry: Entry) -> list[str]:
        return [key for key in entry if may_be_expected(key) and not cells.is_blank(entry[key])]

    held = {dump([entry["prompt"], key, entry[key]]) for entry in before for key in answers(entry)}
    known = {dump(entry) for entry in before if answers(entry)}
    checked, unchecked = Counter[str](), Counter[str]()
    for place, entry in enumerate(entries):
        for key in answers(entry):
            bare = asserts_nothing(entries[place].get("expect") or {})
            if not bare and dump([entry.get("prompt"), key, entry[key]]) in held:
                continue
            if promptfoo.is_expected(key) and dump(entry) not in known:
                raise PepeError(f"Not saved: {key!r} holds promptfoo's checks, which ws.import_cases reads.")
            if bare and looks_expected(key) and dump(entry) not in known:
                answer = entry[key] if isinstance(entry[key], list) else cells.as_text(entry[key])
                entries[place] = entry | {"expect": (entry.get("expect") or {}) | {"equals": answer}}
                checked[key] += 1
            else:
                unchecked[key] += 1
    advice = "ws.import_cases(..., expected={!r}, check=...) applies the check of your choice."
    for counts, fate in ((checked, 'became an "equals" check'), (unchecked, "is kept but not checked")):
        warn(f"{key!r} {fate} in {plural(n, 'case')}. {advice.format(key)}" for key, n in counts.items())
    return entries


def _without_checks(entries: list[Entry]) -> set[str]:
    bare = (entry for entry in entries if asserts_nothing(entry.get("expect") or {}))
    return {shorten(str(entry.get("name") or entry["prompt"]), 40) for entry in bare}
