"""List, add, edit, move and delete a suite's cases."""

from collections.abc import Sequence
from itertools import count
from typing import Any, Unpack

from pandas import DataFrame

from pepe_nb.analysis.cases import cases_frame
from pepe_nb.analysis.frames import results_frame
from pepe_nb.errors import PepeError
from pepe_nb.runs.options import Options, RunOptions
from pepe_nb.suites.case import Case, prompts_of, skip_reason
from pepe_nb.suites.editing import Suite
from pepe_nb.suites.fields import in_words
from pepe_nb.suites.files import Entry, suite_name
from pepe_nb.text import plural, shorten
from pepe_nb.widgets.case_draft import CaseDraft
from pepe_nb.widgets.outcomes import outcome_of
from pepe_nb.widgets.panel import (
    Form,
    Line,
    Pager,
    editor_for,
    picked_suite,
    static_table,
    worded,
    workspace_for,
)
from pepe_nb.widgets.run_setup import RunSetup
from pepe_nb.widgets.watching import Watching
from pepe_nb.workspace.workspace import Workspace


class SuiteEditor(Watching):
    """Edit a suite's cases, try one before saving it, and audit the suite. Every change can be undone.

    The options of `ws.run` apply to "Try this case".

    Args:
        ws: By default `pn.Workspace()`.
        suite: By default your first one. A new name starts a suite; editing a bundled one copies it.
        page_size: Rows on a page.
    """

    _template = "editor.html"

    def __init__(
        self,
        ws: Workspace | None = None,
        suite: str | None = None,
        *,
        page_size: int = 20,
        **options: Unpack[RunOptions],
    ) -> None:
        """Open a suite."""
        ws = workspace_for("SuiteEditor", ws)
        self._setup = RunSetup(ws, Options(**options))
        self._chosen = None if suite is None else suite_name(suite)
        self._pager = Pager(page_size)
        self._editor = editor_for("SuiteEditor", ws)
        self._drafts: dict[int, CaseDraft] = {}
        self._numbers, self._drafted = count(1), 0
        self._open: CaseDraft | None = None
        self._tried: tuple[CaseDraft, Entry] | None = None
        self._findings: list[tuple[Entry, Line]] = []  # each lasts until its case changes
        super().__init__(ws)
        self._forms["setup"] = self._setup.form
        self._form("target").update(suite=None, new="")
        self._switch(self._chosen or "recorded")
        self.refresh()

    @property
    def cases(self) -> DataFrame:
        """The saved cases of the suite on show, like `ws.cases()`."""
        if error := self._suite.error:
            raise PepeError(error)
        return self._ws.cases(self._name) if self._suite.entries else cases_frame([])

    @property
    def results(self) -> DataFrame:
        """The results of the last "Try this case", like those of `ws.run`."""
        return results_frame(result.to_dict() for result in (self._run.plan.results if self._run else []))

    def refresh(self) -> None:
        """Read the file again. What has been typed into the form stays."""
        with self._changing():
            self._on_refresh()

    def _repr_html_(self) -> str:
        cases = self._suite.cases
        rows = (
            [shorten(case.name, 80), shorten(case.prompt, 120), in_words(case.expect)]
            for case in cases[: self._pager.size]
        )
        caption = f"SuiteEditor: {self._name}, {plural(len(cases), 'case')}."
        return static_table(caption, ["Case", "Prompt", "Asserts"], rows)

    @property
    def _suite(self) -> Suite:
        return self._editor.suite(self._name)

    def _view(self) -> dict[str, Any]:
        suite, own, every = self._suite, self._ws._suite_names(), self._ws._suite_names(bundled=True)
        self._follow(suite)
        drafts = [draft for draft in self._drafts.values() if draft.suite == self._name]
        by_place = {draft.place: draft for draft in drafts}
        rows = [
            self._row(suite, place, by_place.get(place))
            for place in range(len(suite.cases))[self._pager.fit(len(suite.cases))]
        ]
        targets, target = [name for name in own if name != self._name], self._form("target")
        if target["suite"] not in (*targets, ""):
            target["suite"] = next(iter(targets), "")
        file = f"evals/{self._name}.json"
        file = "bundled: an edit makes your own copy" if self._name in {*every} - {*own} else file
        last = next(iter(self._editor.undoable()), None)
        where = last and last.swaps[-1].suite
        trying = self._tried and self._tried[0] is self._open
        return {
            "setup": self._setup,
            "name": self._name,
            "suite": suite,
            "suites": list(dict.fromkeys([*own, *every, self._name])),
            "about": file if suite.error else f"{plural(len(suite.cases), 'case')} · {file}",
            "picker": self._form("suite"),
            "target": target,
            "targets": targets,
            "rows": rows,
            "pager": self._pager,
            "draft": self._open,
            "drafted": self._drafted,
            "loose": [draft for draft in drafts if draft.is_new and (draft.edited or draft is self._open)],
            "last": last,
            "last_words": f"{last.label}{f', in suite {where!r}' * (where != self._name)}." if last else "",
            "trial": trying and self._going,
            "trials": self._starts,
            "tried": trying and self._trial_view(),
            "others": self._others if trying else list(self._live.values()),
        }

    def _row(self, suite: Suite, place: int, draft: CaseDraft | None) -> dict[str, Any]:
        case = suite.cases[place]
        return {
            "id": suite.ids[place],
            "place": place,
            "case": case,
            "draft": draft,
            "turns": len(prompts_of(case)),
            "is_skipped": skip_reason(case),
            "findings": [note for entry, note in self._findings if entry == suite.entries[place]],
        }

    def _trial_view(self) -> dict[str, Any]:
        assert self._run and self._tried
        run, (draft, entry) = self._run, self._tried
        notes = worded(run.plan.notes)
        done = [attempt for attempt in run.plan.attempts if attempt.result.status != "cancelled"]
        if self._going:
            notes, done = [("plain", "Running…")], []
        elif draft.verdict.entry != entry:
            notes, done = [("plain", "The case has changed since it was tried. Try it again.")], []
        elif run.error or not done:
            notes.append(("bad", run.error or "The trial was stopped."))
        outcomes = [outcome_of(self._ws, attempt.case, attempt.result) for attempt in done]
        return {"id": f"{run.plan.run_id} {not self._going}", "notes": notes, "outcomes": outcomes}

    def _follow(self, suite: Suite) -> None:
        """Keep each draft on its case, in a file that anything may have changed."""
        for draft in list(self._drafts.values()):
            if draft.suite != self._name or not draft.original or suite.error:
                continue
            places = [place for place, entry in enumerate(suite.entries) if entry == draft.original]
            if not places and not draft.edited and draft.case_id in suite.ids:
                places = [suite.ids.index(draft.case_id)]
                draft.fill(suite.entries[places[0]])
            if draft.place not in places:
                draft.place = next(iter(places), None)
            if draft.place is not None:
                draft.case_id = suite.ids[draft.place]
            elif not draft.edited:
                self._drop(draft)

    def _switch(self, name: str) -> None:
        self._name, self._open, self._pager.start = name, None, 0
        self._form("suite").update(suite=name, new="")

    def _start_draft(self, suite: str) -> CaseDraft:
        number = next(self._numbers)
        self._drafts[number] = CaseDraft(self._ws, number, suite, self._form(f"case {number}"))
        return self._drafts[number]

    def _drop(self, draft: CaseDraft) -> None:
        del self._drafts[draft.number]
        self._open = None if self._open is draft else self._open

    def _place_of(self, suite: str, case: str) -> int:
        if case not in (ids := self._editor.suite(suite).ids):
            raise PepeError(f"That case is no longer in evals/{suite}.json.")
        return ids.index(case)

    def _typed(self, form: str, changed: Form) -> None:
        if form == "suite" and changed.get("suite"):
            self._choose(changed["suite"])

    def _choose(self, name: str) -> None:
        self._chosen = name
        self._switch(name)

    def _on_refresh(self) -> None:
        self._findings = []
        with self._reporting():  # a broken config.json doesn't stop anyone from editing
            self._setup.offer_models()
        first = next(iter(self._ws._suite_names()), None)
        if first and not (self._chosen or self._drafts or self._suite.entries):
            self._switch(first)

    def _on_start_suite(self) -> None:
        self._choose(picked_suite(self._form("suite")))

    def _on_page(self, start: int) -> None:
        self._pager.start = start

    def _on_open(self, suite: str, case: str) -> None:
        place = self._place_of(suite, case)
        draft = next((d for d in self._drafts.values() if (d.suite, d.place) == (suite, place)), None)
        if draft is None:
            draft = self._start_draft(suite)
            draft.fill(self._editor.suite(suite).entries[place])
            draft.place, draft.case_id = place, case
        self._on_reopen(draft.number)

    def _on_reopen(self, draft: int) -> None:
        if found := self._drafts.get(draft):
            if found.suite != self._name:
                self._switch(found.suite)
            self._open = found

    def _on_add(self, after: int) -> None:
        if after == self._drafted:
            self._drafted += 1
            self._open = self._start_draft(self._name)

    def _on_leave(self, draft: int) -> None:
        if self._open and self._open.number == draft:
            self._open = None

    def _on_discard(self, draft: int) -> None:
        if (found := self._drafts.get(draft)) and found.is_new:
            self._drop(found)
        elif found:
            found.fill(found.original)

    def _on_save(self, draft: int, despite: Sequence[str] = ()) -> None:
        if not (found := self._drafts.get(draft)):
            return
        entry, _, private = found.verdict
        if entry is None:
            raise PepeError("Not saved: the case is not valid yet.")
        if set(private) - set(despite):
            self._say(("warn", "Not saved yet. Take that out, or choose to keep it."))
            return
        if found.is_new:
            found.place = self._editor.add(found.suite, entry).swaps[0].new_place
            self._pager.start = found.place or 0
        elif entry != found.original:
            self._editor.replace(found.suite, found.original, entry, place=found.place)
        found.fill(entry, saved=True)

    def _on_delete(self, draft: int) -> None:
        if found := self._drafts.get(draft):
            self._editor.delete(found.suite, found.original, found.place)
            self._drop(found)

    def _on_move(self, suite: str, case: str, to: int) -> None:
        if (place := self._place_of(suite, case)) != to:
            self._editor.move(suite, self._editor.suite(suite).entries[place], place, to)
            self._pager.start = to

    def _on_move_to(self, draft: int) -> None:
        if found := self._drafts.get(draft):
            if found.edited:
                raise PepeError("This case has changes. Save or discard them first.")
            target = picked_suite(self._form("target"))
            self._editor.move_to_suite(found.suite, found.original, target, found.place)
            self._form("target").update(suite=target, new="")
            self._drop(found)

    def _on_undo(self, change: int | None) -> None:
        for undone in self._editor.undo([change or 0]):
            self._say(("good", f"Undone: {undone.label}."))

    def _on_audit(self) -> None:
        audit, suite = self._ws.audit(self._name), self._suite
        entries = dict(zip(suite.ids, suite.entries, strict=True))
        self._findings = [
            (entries[row["case_id"]], ("warn", row["detail"])) for row in audit.to_dict("records")
        ]
        if cases := audit["case_id"].nunique():
            self._say(("warn", f"The audit has findings on {plural(cases, 'case')}, shown under each."))
        else:
            self._say(("good", "The audit found nothing: every case notices when its recording is spoiled."))

    def _on_add_model(self) -> None:
        self._setup.add_model()

    def _on_try(self, draft: int, after: int) -> None:
        if after != self._starts or not (found := self._drafts.get(draft)):
            return
        if self._is_running:
            raise PepeError("Another case is being tried. Wait for it, or stop it.")
        self._setup.add_model()
        entry = found.entry()
        unsaved = {found.suite: [Case(**entry | {"skip": False})]}
        self._launch(self._ws._plan(self._setup.trial_options(), unsaved))
        self._tried = found, entry
