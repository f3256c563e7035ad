"""Deleting people's traces."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from pepe_nb.errors import PepeError
from pepe_nb.home import Home
from pepe_nb.jsonio import digest
from pepe_nb.notes import Note, gathered, one_warning, warn
from pepe_nb.store import deleting
from pepe_nb.store.filters import TraceFilter, listed
from pepe_nb.workspace.ids import Ids, ids_of
from pepe_nb.workspace.part import Part

_ORIGINS = ("from_trace", "learnt_from", "accepted_from")


class Deleting(Part):
    @one_warning
    def delete_traces(self, ids: Ids) -> int:
        """Delete traces or conversations for good, and return how many turns went.

        Their text leaves every file of the store: their labels, the contexts of later turns, the results
        and replays made from them, the indexes and the response cache, which is emptied. Suites and Pepe's
        own database are never changed, so it names the cases and the traces that are left there.

        Args:
            ids: An id or its start, a trace or a conversation; or a list or a frame of them.
        """
        return _delete(self._home, ids, dry_run=False)

    def _before_deleting(self, ids: Ids) -> tuple[int, list[Note]]:
        """How many turns would go, and what would be left. It changes nothing."""
        with gathered() as notes:
            return _delete(self._home, ids, dry_run=True), notes


def _delete(home: Home, ids: Ids, *, dry_run: bool) -> int:
    if not (keys := home.traces.full_ids(ids_of(ids), labelled=True)):
        return 0
    turns, cases = home.traces.ids(TraceFilter(ids=keys)), list(_promoted_cases(home))
    in_pepe, borrowers = home.traces.in_pepe(turns), _borrowers(home, cases, turns)
    with home.database.write(create=False) as db:
        asked = deleting.numbers_of(db, [*turns, *in_pepe])
        numbers, found, results = set[int](), asked, 0
        origins = {*keys, *turns}
        while True:  # a case may also have been made from a replay
            numbers |= found
            origins |= deleting.holders(db, found)
            made = [case for case in cases if not origins.isdisjoint(case.origins)]
            emptied, replays = deleting.empty_results(db, found, {(case.suite, case.id) for case in made})
            results += emptied
            if not (found := replays - numbers):
                break
        warn(Note("case_from_deleted_trace", repr(case.name), suite=case.suite) for case in made + borrowers)
        warn(Note("trace_stays_in_pepe", key) for key in in_pepe.values())
        if dry_run:
            db.rollback()
            return len(asked)
        responses = deleting.delete(db, numbers, [*keys, *turns])
    home.database.compact()
    warn([Note("results_emptied", results=results)] if results else [])
    warn([Note("cache_emptied", responses=responses)] if responses else [])
    return len(asked)


class _Promoted(NamedTuple):
    suite: str
    id: str
    name: str
    origins: set[str]
    borrowed: set[str]  # a hash of each lookup that it took from other conversations


def _borrowers(home: Home, cases: list[_Promoted], turns: list[str]) -> list[_Promoted]:
    """The cases that borrowed a lookup which these turns made."""
    if not (turns and any(case.borrowed for case in cases)):
        return []
    calls = (call for trace in home.traces.stream(TraceFilter(ids=turns)) for call in trace.calls)
    lookups = {digest(call.name, call.args) for call in calls if call.args}
    return [case for case in cases if case.borrowed & lookups]


def _promoted_cases(home: Home) -> Iterator[_Promoted]:
    """The cases of the home's own suites, each with the ids that its traces have today."""
    from pepe_nb.suites.case import case_ids

    for suite in home.suites.own():
        try:
            cases = home.suites.load(suite)
        except PepeError as error:
            warn([Note("suite_not_searched", repr(suite), why=str(error))])
            continue
        origins = [
            {key for name in _ORIGINS for key in listed(getattr(case, name, None) or [])} for case in cases
        ]
        known = home.traces.known(set().union(*origins))
        for case, case_id, keys in zip(cases, case_ids(cases), origins, strict=True):
            for key in keys - known:
                with suppress(PepeError):
                    keys.update(home.traces.full_ids([key]))
            borrowed = {digest(call.name, call.args) for call in case.borrowed_results or []}
            yield _Promoted(suite, case_id, case.name, keys, borrowed)
