"""Page through traces, and keep the ones that went right."""

from typing import Any

import ipywidgets as w
from pandas import DataFrame

from pepe_nb.analysis.cases import cases_frame
from pepe_nb.analysis.frames import TRACES, build_frame
from pepe_nb.store.traces import TraceFilter
from pepe_nb.suites.files import suite_name
from pepe_nb.suites.promotion import refusal
from pepe_nb.suites.table import to_rows
from pepe_nb.text import plural
from pepe_nb.traces.trace import Trace
from pepe_nb.widgets.insights import coverage_html, with_notes
from pepe_nb.widgets.listing import Listing, ids_in
from pepe_nb.widgets.markup import Note, empty_state, static_table, tag
from pepe_nb.widgets.parts import Kit, Pager, Panel, SuitePicker, open_home
from pepe_nb.widgets.promotions import Promotions
from pepe_nb.widgets.trace_detail import TraceDetail
from pepe_nb.widgets.trace_filters import TraceFilters
from pepe_nb.widgets.trace_row import COLUMNS, Actions, TraceRow, cells, cells_html
from pepe_nb.workspace import Workspace

_ALL, _SUGGESTED, _COVERAGE = "Traces", "Suggested", "Coverage"
_SUGGESTIONS = 20


class TraceBrowser(Panel):
    """Search and read traces, and promote the good ones into a suite with one click.

    Example:
        browser = pn.TraceBrowser(ws, suite="support")
        browser.promoted  # in a later cell

    Args:
        traces: Show only these, in this order: any frame with trace ids, such as a slice of `ws.traces()`.
        suite: The suite that is chosen at first. It need not exist.
        page_size: Rows on a page.
    """

    def __init__(
        self,
        ws: Workspace | DataFrame | None = None,
        traces: DataFrame | None = None,
        *,
        suite: str = "recorded",
        page_size: int = 20,
    ) -> None:
        if isinstance(ws, DataFrame):
            ws, traces = None, ws
        self._ws, self._home = open_home(ws, "TraceBrowser")
        self._given = None if traces is None else ids_in(traces, self._home)
        self._promotions = Promotions(self._home)
        self._page: list[tuple[Trace, str | None]] = []
        self._selection: dict[str, None] = {}  # a set that keeps its order
        self._batch: list[str] = []  # the traces that were last promoted together
        self._reasons: dict[str, str] = {}  # why each is suggested
        self._opened: str | None = None

        kit = self._parts = Kit()
        self._pager = Pager(kit, page_size, self._turn_page)
        self._filters = TraceFilters(kit, self._query, replays=traces is not None)
        self._view = kit.input(
            w.ToggleButtons, self.refresh, "pn-tabs", options=(_ALL, _SUGGESTED, _COVERAGE)
        )
        self._suite = SuitePicker(kit, "Into suite", self._draw)
        self._suite.offer([], suite_name(suite))
        actions = Actions(self._select, self._toggle, self._promote, self._undo)
        self._rows = [TraceRow(kit, actions) for _ in range(page_size)]
        self._detail = TraceDetail(kit, self._promote)
        self._all = kit.input(
            w.Checkbox, self._select_page, "pn-check", description="Select the page", indent=False
        )
        self._head, self._columns = kit.box("pn-line pn-head"), kit.html("pn-cells", cells_html(COLUMNS))
        self._table, self._bulk, self._message = kit.box("pn-list"), kit.box("pn-bar pn-bulk"), kit.html()
        self._count = kit.html("pn-grow")
        self._promote_all = kit.button("", self._promote_selection, "pn-primary", "✓ These went right")
        self._unselect = kit.button("Clear the selection", self._clear_selection, "pn-link")
        self._undo_all = kit.button("Undo", self._undo_batch, "pn-link")
        self._unfilter = kit.button("Clear the filters", self._clear_filters, "pn-centred")
        self._body = kit.box("pn-stack")
        top = kit.box(
            "pn-bar", self._view, self._filters.search, self._suite.box,
            kit.button("↻ Refresh", self.refresh, tooltip="Look for new traces and suites"),
        )  # fmt: skip
        super().__init__(kit, top, kit.notice, self._body)
        self.refresh()

    @property
    def traces(self) -> DataFrame:
        """Every trace that the filters let through, on all pages, like `ws.traces()`."""
        return build_frame(self._listing.rows(range(self._listing.total)), TRACES)

    @property
    def selected(self) -> DataFrame:
        """The ticked traces, like `ws.traces()`."""
        return build_frame(self._home.traces.rows(TraceFilter(ids=list(self._selection))), TRACES)

    @property
    def promoted(self) -> DataFrame:
        """The cases that were written here and not undone, like `ws.cases()`."""
        self._promotions.look()
        added = self._promotions.added.values()
        return cases_frame([row for case in added for row in to_rows(case.suite, [case.entry])])

    def refresh(self) -> None:
        """Read the traces and suites again."""
        notes: list[Note] = []
        self._filters.offer(self._home.traces.choices())
        self._reasons = {}
        if self._view.value == _COVERAGE:
            coverage, notes = with_notes(self._ws.coverage)
            self._message.value = coverage_html(coverage)
        elif self._view.value == _SUGGESTED:
            suggested, notes = with_notes(lambda: self._ws.suggest(_SUGGESTIONS))
            self._reasons = dict(zip(suggested["id"], suggested["why"], strict=True))
        self._query()
        self._offer_suites()
        self._parts.say(*(notes or [("warn", text) for text in self._home.traces.warnings()]))

    def _repr_html_(self) -> str:
        held = self._promotions.held
        rows = (
            [*cells(trace), ", ".join(name for name, _ in held.get(trace.id, []))] for trace, _ in self._page
        )
        caption = f"TraceBrowser: {len(self._page)} of {plural(self._listing.total, 'trace')}."
        return static_table(caption, [*COLUMNS, "In suite"], rows)

    def _offer_suites(self) -> None:
        self._suite.offer(self._home.suites.own(), self._suite.value)

    def _query(self) -> None:
        # "Not yet promoted" is settled here, so that promoting a row neither removes it nor shifts the pages.
        self._promotions.look()
        order = list(self._reasons) if self._view.value == _SUGGESTED else self._given
        self._listing = Listing(self._home, self._filters.where(self._promotions.held), order)
        self._pager.start, self._batch = 0, []
        self._parts.say()
        self._turn_page()

    def _turn_page(self) -> None:
        self._page = self._listing.page(self._pager.fit(self._listing.total))
        self._draw()

    def _draw(self) -> None:
        if self._view.value == _COVERAGE:
            self._body.children = [self._message]
            return
        self._promotions.look()
        for row, (trace, why) in zip(self._rows, self._page, strict=False):
            standing, opened = (
                self._promotions.standing(trace.id, self._suite.value),
                trace.id == self._opened,
            )
            if opened:
                editable = not standing.held and not refusal(trace, prompt="given")
                self._detail.allow_editing(editable, warned=standing.warned)
            row.show(
                trace, standing, refusal=why, selected=trace.id in self._selection,
                hint=self._reasons.get(trace.id, ""), detail=opened and self._detail.box,
            )  # fmt: skip
        selectable = self._selectable()
        with self._parts.quietly():
            self._all.value = bool(selectable) and all(key in self._selection for key in selectable)
        self._table.children = [self._head, *(row.box for row in self._rows[: len(self._page)])]
        self._draw_bulk()
        listed = [self._table, self._pager.box] if self._page else self._nothing()
        self._body.children = [self._filters.box, *listed]

    def _draw_bulk(self) -> None:
        if self._selection:
            warned = all(self._promotions.standing(key, "").warned for key in self._selection)
            text, buttons = f"{len(self._selection):,} selected", [self._unselect, self._promote_all]
            self._promote_all.description = f"promote {len(self._selection):,}{' anyway' * warned}"
            if self._batch:
                text += f", not saved: each row says why. {plural(len(self._batch), 'case')} added."
        else:
            text, buttons = f"✓ {plural(len(self._batch), 'case')} added.", []
        self._count.value = tag("", text)
        buttons = [self._undo_all] * bool(self._batch) + buttons
        self._bulk.children = [self._count, *buttons]
        # It takes the header's place, so that the rows don't move under the pointer.
        self._head.children = [self._all, self._bulk if buttons else self._columns]

    def _nothing(self) -> list[Any]:
        if self._filters.narrowed:
            self._message.value = empty_state("No trace matches", "Try other words, or fewer filters.")
            return [self._message, self._unfilter]
        if self._view.value == _SUGGESTED:
            text = "Nothing to suggest", "No trace that can be promoted differs from the cases you have."
        elif self._given is not None:
            text = "No traces in this frame", "Leave the frame out to see them all."
        elif self._home.traces.count(TraceFilter()):
            text = "Only eval replays so far", "Tick “Eval replays” to see them."
        else:
            text = "No traces yet", (
                "Bring some in with ws.import_traces(path), ws.record(...) or ws.ask(...), then refresh. "
                "To look around first, open pn.demo_workspace()."
            )  # fmt: skip
        self._message.value = empty_state(*text)
        return [self._message]

    def _clear_filters(self) -> None:
        self._filters.clear()
        self._query()

    def _toggle(self, trace_id: str) -> None:
        if trace_id != self._opened:
            self._detail.open(self._home.traces.get(trace_id))
        self._opened = None if trace_id == self._opened else trace_id
        self._draw()

    def _selectable(self) -> list[str]:
        return [trace.id for trace, why in self._page if not why]

    def _select(self, trace_id: str, on: bool) -> None:
        self._tick([trace_id], on)

    def _select_page(self) -> None:
        self._tick(self._selectable(), self._all.value)

    def _clear_selection(self) -> None:
        self._tick(list(self._selection), False)

    def _tick(self, ids: list[str], on: bool) -> None:
        for key in ids:
            if on:
                self._selection[key] = None
            else:
                self._selection.pop(key, None)
        self._batch = []
        self._draw()

    def _write(self, ids: list[str]) -> None:
        for key in ids:
            options = self._detail.options() if key == self._opened else {}
            if self._promotions.promote(key, self._suite.value, **options):
                self._selection.pop(key, None)
        if self._suite.value in self._home.suites.own():
            self._offer_suites()

    def _promote(self, trace_id: str) -> None:
        self._write([trace_id])
        self._draw()

    def _promote_selection(self) -> None:
        before, chosen = set(self._promotions.added), list(self._selection)
        self._write(chosen)
        self._batch += [key[0] for key in self._promotions.added if key not in before]
        # A row on another page can't speak for itself, and its warning must be seen before a second click.
        elsewhere = self._selection.keys() - {trace.id for trace, _ in self._page}
        self._parts.say(
            *(
                (tone, f"Trace {key}: {text}")
                for key in chosen
                if key in elsewhere
                for tone, text in self._promotions.standing(key, "").notes
            )
        )
        self._draw()

    def _undo(self, trace_id: str) -> None:
        if self._promotions.undo(trace_id) and trace_id in self._batch:
            self._batch.remove(trace_id)
        self._draw()

    def _undo_batch(self) -> None:
        kept = [key for key in reversed(self._batch) if not self._promotions.undo(key)]
        self._batch = []
        if kept:
            self._parts.say(("bad", f"{plural(len(kept), 'case')} could not be undone; each row says why."))
        self._draw()
