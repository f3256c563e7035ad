"""Replacing a suite's cases with those that a user hands back."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from pepe_nb.checks.checks import CHECKS
from pepe_nb.checks.grading import PHRASE_KEYS, asserts_nothing
from pepe_nb.errors import PepeError, warn
from pepe_nb.suites.case import Case
from pepe_nb.suites.files import Entry, SuiteFiles, dump, parse_cases, suite_name
from pepe_nb.suites.table import Row, from_rows, written_as_list
from pepe_nb.text import plural, shorten


def save_rows(files: SuiteFiles, suite: str, rows: list[Row]) -> Path:
    def read(name: str) -> list[Entry]:
        with suppress(PepeError):  # rows from another home, whose suite isn't here
            return files.entries(name)
        return []

    with files.edit(suite, create=True) as entries:
        count, known = len(entries), _without_checks(entries)
        entries[:] = from_rows(rows, suite_name(suite), read)
    if count and not entries:
        warn([f"The table had no cases, so suite {suite!r} is now empty. It held {count:,}."])
    # A header that we don't know, or a cell such as N/A that pandas read as missing, leaves a case green.
    if bare := sorted(_without_checks(entries) - known):
        warn([f"Saved {plural(len(bare), 'case')} with no checks, which any reply passes: {bare!r:.200}"])
    return files.path(suite)


def save_cases(files: SuiteFiles, suite: str, cases: Iterable[Case | Mapping[str, Any]]) -> Path:
    if isinstance(cases, Case | Mapping):
        cases = [cases]
    if isinstance(cases, str) or not isinstance(cases, Iterable):
        raise PepeError("Pass the cases as a DataFrame, or as a list of pn.Case objects or dicts.")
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
        entries[:] = [spelt.get(dump(case.to_dict()), case.to_dict()) for case in parsed]
    return files.path(suite)


def _without_checks(entries: list[Entry]) -> set[str]:
    bare = (entry for entry in entries if asserts_nothing(entry.get("expect") or {}))
    return {shorten(str(entry.get("name") or entry["prompt"]), 40) for entry in bare}
