"""Cases from evidence: learning one from several runs, and accepting a change into those that there are."""

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from pepe_nb.checks.grading import failures
from pepe_nb.errors import PepeError
from pepe_nb.notes import Note, lines, one_warning, warn
from pepe_nb.promotion.adding import Draft, Promotion, add, in_view_of
from pepe_nb.promotion.choices import Choices
from pepe_nb.promotion.expecting import verdicts_here
from pepe_nb.promotion.redact import redact_entry, with_stand_ins
from pepe_nb.promotion.refusing import Refused
from pepe_nb.promotion.source import Source, as_run
from pepe_nb.runs.result import Result
from pepe_nb.runs.review import recorded_run
from pepe_nb.suites.case import Case, case_hash, case_ids, setting_for
from pepe_nb.suites.editing import Swap, apply
from pepe_nb.suites.files import Entry, parse_cases
from pepe_nb.traces.trace import Trace
from pepe_nb.workspace.drafts import Drafter, found
from pepe_nb.workspace.ids import Ids, items_of
from pepe_nb.workspace.part import Part

if TYPE_CHECKING:
    import pandas as pd

    from pepe_nb.promotion.accepting import Change

CHANGES = {"suite": "str", "case": "str", "check": "str", "before": "object", "after": "object"}
_ROW = ("run_id", "suite", "case_id", "variant", "model", "repeat")


class Acceptance(NamedTuple):
    """What accepting would do to one case."""

    suite: str
    place: int
    old: Entry
    new: Entry
    changes: "list[Change]"
    notes: list[Note]

    def rows(self) -> list[dict[str, Any]]:
        return [
            {"suite": self.suite, "case": Case(**self.old).name, **each._asdict()} for each in self.changes
        ]


class Learning(Part):
    @one_warning
    def learn(
        self,
        good: Ids,
        bad: Ids = (),
        suite: str = "recorded",
        name: str | None = None,
        *,
        redact: bool | Callable[[str], str] | None = None,
    ) -> Case:
        """Make one case from several runs of one task, and say what it loosened.

        What all the good runs did is required, and what only some did is optional. A value in which they
        differ is loosened just enough. The case replays the first one's prompts, on all their recordings.

        Args:
            good: Traces or conversations, their ids, or a frame of them. Every one passes the case.
            bad: Likewise. Every one fails it, or the error says which can't be told from the good ones.
            suite: The suite to add to.
            name: By default the start of the prompt.
            redact: As for `promote`.
        """
        promotion = self._learn(
            items_of(good), items_of(() if bad is None else bad), suite, Choices(name=name, redact=redact)
        )
        warn(promotion.notes)
        return promotion.case

    @one_warning
    def accept(
        self, results: "pd.DataFrame | pd.Series[Any] | str", keep_old: bool = False, dry_run: bool = False
    ) -> "pd.DataFrame":
        """Take a deliberate change into the cases that failed. Only what differed is changed.

        Args:
            results: Rows of a run's results, or a run's id or name.
            keep_old: Allow the new behaviour beside the old, as after a false alarm.
            dry_run: Only show what would change.

        Returns:
            A row for each check that changed: `suite`, `case`, `check`, `before` and `after`.
        """
        from pepe_nb.analysis.frames import build_frame

        return build_frame(self._accept(self._tries(results), keep_old=keep_old, dry_run=dry_run), CHANGES)

    def _draft_learnt(
        self, good: Iterable[str | Source], bad: Iterable[str | Source], choices: Choices
    ) -> Draft:
        """The case that `learn` would write. Raises `Refused`."""
        right, wrong = ({each.id: each for each in found(self._home, given)} for given in (good, bad))
        if not right:
            raise PepeError("There is no good run to learn from. Give at least one.")
        if both := right.keys() & wrong.keys():
            raise PepeError(f"{', '.join(sorted(both))} is given as both good and bad. Choose one.")
        return Drafter(self._home, choices).learn(list(right.values()), list(wrong.values()))

    def _learn(
        self, good: Iterable[str | Source], bad: Iterable[str | Source], suite: str, choices: Choices
    ) -> Promotion:
        return self._add_learnt(self._draft_learnt(good, bad, choices), suite, choices)

    def _add_learnt(self, draft: Draft, suite: str, choices: Choices) -> Promotion:
        (promotion,) = add(self._home.suites, [draft], suite, choices)
        runs = draft.case.to_dict()["learnt_from"]
        others = [case for case in self._home.suites.load(promotion.suite) if case.from_trace in runs]
        stricter = [
            Note("stricter_case", repr(case.name)) for case in others if case.expect != promotion.case.expect
        ]
        return promotion._replace(notes=[*promotion.notes, *stricter])

    def _accept(self, tries: Iterable[Result], *, keep_old: bool, dry_run: bool) -> list[dict[str, Any]]:
        """Return a row for each change, and pass over the cases that can't be changed."""
        by_case: dict[tuple[str, str], list[Result]] = {}
        for result in tries:
            by_case.setdefault((result.suite, result.case_id), []).append(result)
        done, refused = [], []
        suites = {suite: self._entries_by_id(suite) for suite, _ in by_case}
        for (suite, key), own in by_case.items():
            try:
                if not all(each.passed for each in own):
                    done.append(self._acceptance(own, keep_old=keep_old, held=suites[suite].get(key)))
            except Refused as error:
                refused.append(error.note)
        if refused and not done:
            raise PepeError("\n- ".join(["Nothing was accepted.", *lines(refused)[:8]]))
        if done and not dry_run:
            apply(self._home.suites, [Swap(each.suite, each.old, each.new, each.place) for each in done])
        warn([*refused, *(note for each in done for note in each.notes)])
        return [row for each in done for row in each.rows()]

    def _acceptance(
        self, tries: Sequence[Result], *, keep_old: bool, held: tuple[int, Entry] | None = None
    ) -> Acceptance:
        """What accepting these tries of one case would write. Raises `Refused`."""
        from pepe_nb.promotion.accepting import accepted, changes_between

        suite, name = tries[0].suite, repr(tries[0].case)
        place, old = held or self._entries_by_id(suite).get(tries[0].case_id) or (0, {})
        if not old or any(each.case_hash != case_hash(Case(**old)) for each in tries):
            raise Refused(Note("unaccepted_stale", name))
        case, failed = Case(**old), [each for each in tries if each.status == "failed"]
        if not failed:
            status = next((each.status for each in tries if not each.passed), "passed")
            raise Refused(Note("unaccepted_no_verdict", name, status=status))
        setting, before = setting_for(case, self._home.kinds()), recorded_run(self._home, case)
        new = old
        for each in failed if keep_old else failed[:1]:
            new = accepted(new, self._replay(each, case), each.checks, setting, before, keep_old=keep_old)
        for each in (each for each in tries if each.status in ("passed", "failed")):
            if failures(verdicts_here(new["expect"], self._replay(each, case), setting)):
                raise Refused(Note("unaccepted_tries_differ", name))
        unredacted, known = redact_entry(old)
        new, notes = redact_entry(new, None if unredacted == old else False)  # as its keeper chose
        changes = changes_between(case, Case(**new), setting)
        notes = in_view_of(self._home.suites, suite, [note for note in notes if note not in known])
        return Acceptance(suite, place, old, new, changes, notes)

    def _entries_by_id(self, suite: str) -> dict[str, tuple[int, Entry]]:
        entries = self._home.suites.entries(suite) if suite in self._home.suites.paths() else []
        return dict(zip(case_ids(parse_cases(entries, suite)), enumerate(entries), strict=True))

    def _replay(self, result: Result, case: Case) -> Trace:
        try:
            return with_stand_ins(as_run(self._home.traces.find(result.trace_id or "?")), case)
        except PepeError:
            raise Refused(
                Note("unaccepted_run", repr(case.name), reason="its replay is no longer stored")
            ) from None

    def _tries(self, results: Any) -> list[Result]:
        """The stored tries behind rows of results, which a file or a filter may have left incomplete."""
        history = self._home.history
        if isinstance(results, str):
            return [Result(**row) for row in history.results(history.find(results)[0])]
        rows = results.to_frame().T if getattr(results, "ndim", 0) == 1 else results
        if not {*_ROW} <= {*getattr(rows, "columns", ())}:
            raise PepeError(f"accept takes rows of ws.run's results, with the columns {', '.join(_ROW)}.")
        wanted = set(rows[list(_ROW)].itertuples(index=False, name=None))
        stored = (
            row for run in sorted({key[0] for key in wanted}) for row in history.results(history.find(run)[0])
        )
        tries = (Result(**row) for row in stored)
        return [each for each in tries if (each.run_id, *each.key) in wanted]
