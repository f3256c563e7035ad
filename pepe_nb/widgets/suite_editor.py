"""List, add, edit, move and delete a suite's cases."""

from collections.abc import Callable
from functools import partial
from typing import Any

from pandas import DataFrame

from pepe_nb.analysis.cases import cases_frame
from pepe_nb.analysis.frames import results_frame
from pepe_nb.errors import PepeError
from pepe_nb.runs.background import BackgroundRun
from pepe_nb.runs.options import AgentLike, ModelLike
from pepe_nb.runs.plan import plan_run
from pepe_nb.suites.case import Case, case_ids
from pepe_nb.suites.editing import ChangedOnDisk, OpenSuite
from pepe_nb.suites.fields import in_words
from pepe_nb.suites.files import parse_cases, suite_name
from pepe_nb.suites.table import to_rows
from pepe_nb.text import plural, shorten
from pepe_nb.widgets.case_form import CaseForm
from pepe_nb.widgets.case_row import CaseRow
from pepe_nb.widgets.insights import findings_by_case, with_notes
from pepe_nb.widgets.markup import Note, empty_state, notes_html, static_table, tag
from pepe_nb.widgets.outcome import outcome_html
from pepe_nb.widgets.parts import Kit, Pager, Panel, SuitePicker, open_home, run_options, set_class
from pepe_nb.workspace import Workspace

_NEW = -1  # in place of an index, for a case that is not in the file yet


class SuiteEditor(Panel):
    """Edit a suite's cases, try one before saving it, and audit the suite. Every change can be undone.

    Args:
        suite: By default your first one. A new name starts a suite; editing a bundled one copies it.
        agent: Like `models` and the other options of `ws.run`, applies to "Try this case".
        page_size: Rows on a page.
    """

    def __init__(
        self,
        ws: Workspace | None = None,
        suite: str | None = None,
        *,
        agent: "AgentLike | None" = None,
        models: "ModelLike | list[ModelLike] | None" = None,
        page_size: int = 20,
        **options: Any,
    ) -> None:
        self._ws, self._home = open_home(ws, "SuiteEditor")
        self._options = run_options("SuiteEditor", agent=agent, models=models, **options)
        self._name = suite_name(next(iter(self._home.suites.own()), "recorded") if suite is None else suite)
        self._suite: OpenSuite | None = None  # None while its file is broken
        self._index: int | None = None
        self._findings: dict[str, list[Note]] = {}
        self._trial: BackgroundRun | None = None

        kit = self._parts = Kit()

        def button(text: str, act: Callable[[], object], classes: str = "") -> Any:
            return kit.button(text, partial(self._do, act, in_form=True), classes)

        self._pager = Pager(kit, page_size, self._draw)
        self._picker = SuitePicker(kit, "Suite", self._picked)
        self._target = SuitePicker(kit, "")
        self._rows = [
            CaseRow(kit, partial(self._do, self._toggle), partial(self._do, self._move))
            for _ in range(page_size)
        ]
        self._form = CaseForm(kit, self._home, self._draw_form)
        self._save = button("Save", self._save_case, "pn-primary")
        self._try = kit.button("Try this case", self._try_case, tooltip="Run it as typed, without saving")
        self._discard = button("Close", self._close_form)
        self._delete = button("Delete", self._delete_case, "pn-danger")
        self._mover = kit.box("pn-bar pn-push", button("Move to", self._move_to_suite), self._target.box)
        self._top_slot, self._form_slot = kit.box("pn-stack", kit.notice), kit.box("pn-stack")
        self._actions, self._tried = kit.box("pn-bar"), kit.html()
        self._detail = kit.box("pn-detail", self._form.box, self._actions, self._form_slot, self._tried)
        self._add = kit.button("+ Add a case", partial(self._do, self._add_case))
        self._audit = kit.button(
            "Audit", partial(self._do, self._run_audit), tooltip="Would this suite notice a spoiled run?"
        )
        self._undo = kit.button("Undo", partial(self._do, self._undo_edit))
        self._reload = kit.button("↻ Reload", self.refresh, tooltip="Read the file again")
        self._about, self._empty = kit.html("pn-grow pn-muted"), kit.html()
        head = kit.html("pn-cells", tag("", "#") + tag("pn-prompt", "Case") + tag("pn-checks", "Asserts"))
        self._head, self._table = kit.box("pn-line pn-head", head), kit.box("pn-list pn-cases")
        top = kit.box(
            "pn-bar", self._picker.box, self._about, self._add, self._audit, self._undo, self._reload
        )
        super().__init__(kit, top, self._top_slot, self._table, self._pager.box)
        self.refresh()

    @property
    def cases(self) -> DataFrame:
        """The saved cases of the suite on show, like `ws.cases()`."""
        return cases_frame(to_rows(self._name, OpenSuite(self._home.suites, self._name).entries))

    @property
    def results(self) -> DataFrame:
        """The results of the last "Try this case", like those of `ws.run`."""
        return results_frame(result.to_dict() for result in (self._trial.plan.results if self._trial else []))

    def refresh(self) -> None:
        """Read the file again. What has been typed into the form stays."""
        self._do(self._read)

    def close(self) -> None:
        """Stop a trial, and free the widget."""
        if trial := getattr(self, "_trial", None):
            trial.runner.stop()
        super().close()

    def _repr_html_(self) -> str:
        cases = self._cases()
        rows = (
            [shorten(c.name, 80), shorten(c.prompt, 120), in_words(c.expect)]
            for c in cases[: self._pager.size]
        )
        caption = f"SuiteEditor: {self._name}, {plural(len(cases), 'case')}."
        return static_table(caption, ["Case", "Prompt", "Asserts"], rows)

    def _cases(self) -> list[Case]:
        return parse_cases(self._suite.entries, self._name) if self._suite else []

    def _open_suite(self) -> OpenSuite:
        if self._suite is None:
            raise PepeError(f"evals/{self._name}.json can't be read. Mend it in a text editor, then reload.")
        return self._suite

    def _read(self) -> None:
        set_class(self._reload, "pn-primary", False)
        try:
            self._suite = self._suite or OpenSuite(self._home.suites, self._name)
            if self._suite.reload():
                self._findings = {}
                self._parts.say(
                    ("plain", f"evals/{self._name}.json had changed on disk, and was read again.")
                )
        except PepeError as error:
            self._suite = None
            self._parts.say(("bad", str(error)))
        self._follow_case()

    def _do(self, act: Callable[..., object], *args: Any, in_form: bool = False) -> None:
        self._parts.say()
        try:
            act(*args)
        except ChangedOnDisk as error:
            self._parts.say(("bad", str(error)))
            set_class(self._reload, "pn-primary", True)
        finally:
            # The answer goes near the button that was pressed, which may be a screen below the toolbar.
            in_form = in_form and self._index is not None
            self._form_slot.children = [self._parts.notice] if in_form else []
            self._top_slot.children = [] if in_form else [self._parts.notice]
            self._draw()

    def _draw(self) -> None:
        cases, suite = self._cases(), self._suite
        ids, shown = case_ids(cases), self._pager.fit(len(cases))
        for row, index in zip(self._rows, shown, strict=False):
            detail = index == self._index and self._detail
            notes = self._findings.get(ids[index], [])
            row.show(index, cases[index], notes, last=index == len(cases) - 1, detail=detail)
        rows = [self._head, *(row.box for row in self._rows[: len(shown)])] if cases else []
        if self._index is not None and self._index not in shown:
            rows.insert(0, self._detail)
        self._empty.value = empty_state(
            *(
                ("No cases yet", "Add one here, or promote a trace in pn.TraceBrowser.")
                if suite
                else ("This file can't be read", "Mend it in a text editor, then reload. It was not changed.")
            )
        )
        self._table.children = rows or [self._empty]
        where = (
            "bundled: an edit makes your own copy" if suite and suite.bundled else f"evals/{self._name}.json"
        )
        self._about.value = tag("", f"{plural(len(cases), 'case')} · {where}" if suite else where)
        self._add.disabled, self._audit.disabled = not suite, not cases
        self._undo.disabled = not (suite and suite.last_edit)
        self._undo.tooltip = suite.last_edit if suite else None
        own = self._home.suites.own()
        self._picker.offer([*own, *self._home.suites.paths()], self._name)
        others = [name for name in own if name != self._name]
        self._target.offer(others, next(iter(others), ""))
        self._draw_form()

    def _draw_form(self) -> None:
        form, running = self._form, self._trial and not self._trial.finished
        self._save.disabled = form.entry is None or not (form.edited or self._index == _NEW)
        self._try.disabled = form.entry is None and not running
        self._try.description = "■ Stop" if running else "Try this case"
        self._discard.description = "Discard changes" if form.edited else "Close"
        saved = [] if self._index == _NEW else [self._mover, self._delete]
        self._actions.children = [self._save, self._try, self._discard, *saved]

    def _follow_case(self) -> None:
        """Keep the form on its case in a changed list. A draft whose case is gone becomes a new one."""
        if self._index is None or not self._form.original:
            return
        entries = self._suite.entries if self._suite else []
        places = [index for index, entry in enumerate(entries) if entry == self._form.original]
        if places:
            self._index = self._index if self._index in places else places[0]
        elif not self._form.edited:
            self._index = None
        else:
            self._index = _NEW
            if self._suite:
                text = (
                    "The case you were editing has changed in the file. Saving adds your version beside it."
                )
                self._parts.say(("warn", text))

    def _leave_form(self) -> None:
        if self._index is not None and self._form.edited:
            raise PepeError("The open case has changes. Save or discard them first.")
        self._close_form()

    def _close_form(self) -> None:
        self._index, self._tried.value = None, ""
        if self._trial and not self._trial.finished:
            self._trial.runner.stop()

    def _picked(self) -> None:
        if self._picker.value:  # "New suite…" has no name until one is typed
            self._do(self._switch)

    def _switch(self) -> None:
        name = suite_name(self._picker.value)
        self._leave_form()
        self._name, self._suite, self._findings, self._pager.start = name, None, {}, 0
        self._read()

    def _toggle(self, index: int) -> None:
        closing = index == self._index
        self._leave_form()
        if not closing:
            self._index = index
            self._form.fill(self._open_suite().entries[index])
        self._read()

    def _add_case(self) -> None:
        self._leave_form()
        self._index = _NEW
        self._form.fill({})
        self._read()

    def _edited(self) -> None:
        self._findings = {}
        self._parts.say(("good", f"{self._open_suite().last_edit}."))

    def _save_case(self) -> None:
        suite, entry = self._open_suite(), self._form.entry
        if entry is None or self._index is None:
            raise PepeError("Not saved: the case is not valid yet.")
        if self._index == _NEW:
            suite.add(entry)
            self._index = self._pager.start = len(suite.entries) - 1
        else:
            suite.replace(self._index, entry)
        self._form.fill(entry)
        self._edited()

    def _delete_case(self) -> None:
        assert self._index is not None
        self._open_suite().delete(self._index)
        self._close_form()
        self._edited()

    def _move(self, index: int, by: int) -> None:
        self._open_suite().move(index, index + by)
        self._follow_case()
        self._edited()

    def _move_to_suite(self) -> None:
        assert self._index is not None
        if self._form.edited:
            raise PepeError("The open case has changes. Save or discard them first.")
        if not self._target.value:
            raise PepeError("Type a name for the new suite first.")
        self._open_suite().move_to_suite(self._index, self._target.value)
        self._close_form()
        self._edited()

    def _undo_edit(self) -> None:
        try:
            self._parts.say(("good", f"Undone: {self._open_suite().undo()}."))
        finally:
            self._findings = {}
            self._follow_case()

    def _run_audit(self) -> None:
        self._read()
        audit, notes = with_notes(lambda: self._ws.audit(self._name))
        self._findings = findings_by_case(audit)
        verdict: Note = (
            ("warn", f"The audit has findings on {plural(len(self._findings), 'case')}, shown under each.")
            if self._findings
            else ("good", "The audit found nothing: every case notices when its run is spoiled.")
        )
        self._parts.say(verdict, *notes)

    def _try_case(self) -> None:
        if self._trial and not self._trial.finished:
            self._trial.runner.stop()
            return
        if self._form.entry is None:
            raise PepeError("The case is not valid yet.")
        try:
            unsaved = {self._name: [Case(**self._form.entry)]}
            plan = plan_run(self._home, self._options, unsaved)
        except PepeError as error:
            self._tried.value = notes_html([("bad", str(error))])
            return
        self._tried.value = notes_html([("plain", "Running…")])
        self._trial = BackgroundRun(self._home, plan, partial(self._parts.attempt, self._draw_trial))
        self._draw_form()
        self._trial.start()

    def _draw_trial(self) -> None:
        trial = self._trial
        if trial and trial.finished:
            if self._tried.value:  # empty once its case has been closed
                notes: list[Note] = [("bad", trial.error)] if trial.error else []
                notes += [("warn", text) for text in trial.plan.notes]
                outcomes = [] if trial.error else [outcome_html(self._home, a) for a in trial.plan.attempts]
                self._tried.value = notes_html(notes) + "".join(outcomes)
            self._draw_form()
