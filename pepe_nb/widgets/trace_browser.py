"""Read conversations, label them, and keep the ones that matter as cases."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from pandas import DataFrame

from pepe_nb.analysis.cases import cases_frame
from pepe_nb.analysis.frames import build_frame
from pepe_nb.checks.kinds import LOOKUP
from pepe_nb.errors import PepeError
from pepe_nb.front.exploring import TRACES
from pepe_nb.front.ids import ids_of
from pepe_nb.store.filters import TraceFilter
from pepe_nb.suites.fields import in_words
from pepe_nb.suites.files import suite_name
from pepe_nb.suites.table import to_rows
from pepe_nb.text import shorten
from pepe_nb.widgets.browser_row import COLUMNS, InSuite, Row
from pepe_nb.widgets.filters import Filters
from pepe_nb.widgets.insights import SUGGESTED, TABLES, Insights
from pepe_nb.widgets.labelling import Labelling, words_on
from pepe_nb.widgets.listing import CONVERSATIONS, TURNS, Item, Listing, read_items, trace_rows, unit_of
from pepe_nb.widgets.panel import Form, Pager, Panel, editor_for, picked_suite, static_table, workspace_for
from pepe_nb.widgets.promotion_form import PromotionForm, why_not
from pepe_nb.widgets.promotions import Promotions
from pepe_nb.widgets.reading import reading_html
from pepe_nb.workspace import Workspace

_TABS = (CONVERSATIONS, TURNS, SUGGESTED, *TABLES)
_ACTION_OR_FAILURE = re.compile(r'<div class="pn-call (pn-action|[\w-]+ pn-failed)')


class TraceBrowser(Panel):
    """Search and read conversations, label them, and promote them into a suite with a click or a key.

    Example:
        browser = pn.TraceBrowser(ws, suite="support")
        browser.promoted  # in a later cell

    Args:
        ws: By default `pn.Workspace()`.
        traces: Show only these, in this order: any frame with ids, such as a slice of `ws.conversations()`.
        suite: The suite that is chosen at first. It need not exist.
        page_size: Rows on a page.
    """

    _template = "browser.html"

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
        ws = workspace_for("TraceBrowser", ws)
        self._given = None if traces is None else _ids_in(traces, ws)
        self._first_suite, self._pager = suite_name(suite), Pager(page_size)
        self._filters = Filters(ws._home, replays=traces is not None)
        self._promotions = Promotions(ws._home, editor_for("TraceBrowser", ws.home))
        self._insights, self._labelling = Insights(ws._home), Labelling(ws)
        self._tab = CONVERSATIONS if self._given is None else unit_of(self._given)
        self._picked: tuple[str, list[str]] | None = None  # a row of coverage or patterns, and its ids
        self._items: list[Item] = []
        self._open: str | None = None
        self._editing: str | None = None  # the row whose case is in the form
        self._whole: str | None = None  # the row of which nothing is left out
        self._read: object = None
        self._selection: dict[str, None] = {}  # a set that keeps its order
        self._batch: list[int] = []  # the changes that were last made together
        self._queries = 0
        super().__init__(ws)
        self._forms |= {"filter": self._filters.form, "grouping": self._insights.form}
        self._form("into").update(suite=self._first_suite, new="")
        self.refresh()

    @property
    def traces(self) -> DataFrame:
        """Every trace that the filters let through, on all pages, like `ws.traces()`."""
        return build_frame(self._listing.trace_rows(), TRACES)

    @property
    def selected(self) -> DataFrame:
        """The ticked traces, and the turns of the ticked conversations, like `ws.traces()`."""
        return build_frame(trace_rows(self._home.traces, list(self._selection)), TRACES)

    @property
    def promoted(self) -> DataFrame:
        """The cases that were written here and not undone, like `ws.cases()`."""
        with self._lock:
            written = self._promotions.written()
        return cases_frame([row for held in written for row in to_rows(held.suite, [held.entry])])

    def refresh(self) -> None:
        """Read the traces and suites again."""
        with self._changing():
            self._on_refresh()

    def _repr_html_(self) -> str:
        caption = f"TraceBrowser: {len(self._items)} of {self._listing.size}."
        return static_table(caption, COLUMNS, (row.cells() for row in self._rows()))

    def _view(self) -> dict[str, Any]:
        promotions, into, rows = self._promotions, self._form("into"), self._rows()
        place = next((place for place, row in enumerate(rows) if row.item.id == self._open), None)
        undoable, waiting = set(promotions.undoable().values()), promotions.held_back
        return {
            "tabs": _TABS, "tab": self._tab, "table": self._insights.view(self._tab),
            "filters": self._filters, "picked": self._picked and self._picked[0], "own_id": self.model_id,
            "into": into, "broken": promotions.broken,
            "suites": list(dict.fromkeys([*self._home.suites.own(), into["suite"] or self._first_suite])),
            "rows": rows, "pager": self._pager, "queries": self._queries, "listing": self._listing,
            "opened": None if place is None else rows[place],
            "reader": None if place is None else self._reader(rows[place], place),
            "nothing": not rows and self._nothing(), "labelling": self._labelling,
            "selection": list(self._selection), "batch": [each for each in self._batch if each in undoable],
            "waiting": {key: waiting[key].private for key in self._selection if key in waiting},
        }  # fmt: skip

    def _rows(self) -> list[Row]:
        promotions, into, kinds = self._promotions, self._form("into"), self._home.kinds()
        promotions.look()
        labels = self._home.traces.labels.of_all(item.id for item in self._items)
        undoable, suite, rows = promotions.undoable(), into["suite"] or into["new"].strip(), []
        for item in self._items:
            holders = [
                InSuite(name, in_words(case.expect), case.from_failure, undoable.get((name, key)))
                for key in dict.fromkeys([item.source.id, item.id])
                for name, case, _ in promotions.holders.get(key, [])
            ]
            refusal, went_wrong = why_not(item, labels[item.id])
            row = Row(
                item=item, kinds=item.kinds(kinds), noted=labels[item.id], holders=holders,
                is_held=any(held.suite == suite for held in holders), refusal=refusal, went_wrong=went_wrong,
                held_back=promotions.held_back.get(item.id), selected=item.id in self._selection,
                why=self._insights.reasons.get(item.id) if self._tab == SUGGESTED else None,
                edited=f"case {item.id}" in self._forms and self._case_form(item).edited,
            )  # fmt: skip
            rows.append(row)
        return rows

    def _reader(self, row: Row, place: int) -> dict[str, Any]:
        item, kinds, words = row.item, self._home.kinds(), self._filters.words
        if self._read != (state := (item.id, kinds, words, whole := self._whole == item.id)):
            self._reading, self._read = reading_html(item, kinds, words, whole=whole), state
        ids = [None, *(each.id for each in self._items), None]
        return {
            "place": self._pager.start + place,
            "above": ids[place],
            "below": ids[place + 2],
            "has_hits": "<mark>" in self._reading,
            "has_actions": bool(_ACTION_OR_FAILURE.search(self._reading)),
            "words": words_on(row.own) | self._form(f"label {item.id}"),
            "case": self._editing == item.id and not row.is_held and self._case_form(item).view(),
        }

    def _nothing(self) -> tuple[str, str]:
        if self._filters.narrowed:
            return "Nothing matches", "Try other words, or fewer filters."
        if self._tab == SUGGESTED:
            return "Nothing to suggest", "Nothing that can be promoted differs from the cases you have."
        if self._given is not None:
            return "No traces in this frame", "Leave the frame out to see them all."
        if self._filters.stored:
            return "Only eval replays so far", "Tick “Eval replays” to see them."
        return "No traces yet", (
            "Bring some in with ws.import_traces(path), ws.record(...) or ws.ask(...), then refresh. "
            "To look around first, open pn.demo_workspace()."
        )

    def _item(self, key: str) -> Item:
        """A row by its id, though the page may have turned since it was clicked."""
        return (
            next((item for item in self._items if item.id == key), None) or read_items(self._home, [key])[0]
        )

    def _case_form(self, item: Item) -> PromotionForm:
        failure = why_not(item, self._home.traces.labels.of(item.id))[1]
        return PromotionForm(self._home, item, self._forms.get(f"case {item.id}", {}), failure=failure)

    def _query(self) -> None:
        self._promotions.look()
        only = self._picked[1] if self._picked else self._given
        unit: str | None = self._tab if self._tab in (CONVERSATIONS, TURNS) else CONVERSATIONS
        if self._tab == SUGGESTED:
            only, unit = list(self._insights.reasons), None
        where = self._filters.where(self._promotions.holders)
        self._listing = Listing(self._home, where, unit, only, is_large=self._filters.is_large)
        self._labelling.counts = self._listing.labelled()
        self._queries += 1
        self._on_page(0)

    def _typed(self, form: str, changed: Form) -> None:
        kind, _, key = form.partition(" ")
        if kind == "filter":
            if "field" in changed and "value" not in changed:
                self._filters.form["value"] = ""
            self._query()
        elif kind == "grouping":
            self._insights.load(self._tab)
        elif kind == "label":
            self._labelling.note(key, self._form(form))
        elif kind == "case":
            self._promotions.held_back.pop(key, None)

    def _on_refresh(self) -> None:
        self._filters.offer()
        self._forms = {name: form for name, form in self._forms.items() if not name.startswith("label ")}
        if self._tab not in (CONVERSATIONS, TURNS):
            with self._reporting():
                self._insights.load(self._tab)
        self._query()
        self._say(*(("warn", text) for text in self._home.traces.warnings()))

    def _on_tab(self, tab: str) -> None:
        self._tab = tab
        self._on_refresh()

    def _on_fields(self) -> None:
        self._filters.offer(fields=True)

    def _on_clear(self) -> None:
        self._filters.clear()
        self._picked = None
        self._query()

    def _on_pick(self, title: str) -> None:
        self._picked = title, self._insights.members[title]()
        self._tab = unit_of(self._picked[1])
        self._filters.clear()
        self._query()

    def _on_page(self, start: int, last: bool = False) -> None:
        if not self._listing.is_counted and start + self._pager.size >= self._listing.total:
            self._on_count()
        self._pager.start = start
        ids = self._listing.page(self._pager.fit(self._listing.total))
        self._items, self._read = read_items(self._home, ids), None
        if ids and self._open not in ids:
            self._open = ids[-1 if last else 0]

    def _on_count(self) -> None:
        self._listing.count()
        self._pager.fit(self._listing.total)
        self._labelling.counts = self._listing.labelled()

    def _on_open(self, id: str, start: int) -> None:
        self._open = id
        if start != self._pager.start:
            self._on_page(start)

    def _on_show_all(self) -> None:
        self._whole = self._open

    def _on_label(self, id: str, label: str | None) -> None:
        self._labelling.label(id, label, self._form(f"label {id}"))
        self._labelling.counts = self._listing.labelled()

    def _on_mark(self, tool: str, kind: str) -> None:
        with self._with_warnings():
            self._ws.mark_tools(
                lookups=[tool] if kind == LOOKUP else None, actions=[tool] if kind != LOOKUP else None
            )
        if self._tab in TABLES:
            self._insights.load(self._tab)
        self._on_page(self._pager.start)  # some flags depend on the kinds

    def _on_edit(self, id: str, start: int) -> None:
        self._editing = id
        self._on_open(id, start)

    def _on_leave(self) -> None:
        self._editing = None

    def _on_select(self, ids: list[str], to: bool = False) -> None:
        chosen = self._selection | dict.fromkeys(ids)
        self._selection = chosen if to else {key: None for key in self._selection if key not in ids}
        self._batch = []

    def _on_promote(
        self, ids: list[str], despite: Mapping[str, Sequence[str]] | None = None, redact: bool = False
    ) -> None:
        suite, into = picked_suite(self._form("into")), self._form("into")
        forms = [self._case_form(self._item(key)) for key in ids]
        changes, refused, notes = self._promotions.promote(forms, suite, despite or {}, redact)
        for key in set(ids) - refused.keys() - self._promotions.held_back.keys():
            self._selection.pop(key, None)
        if changes:
            into.update(suite=suite, new="")
        if self._place == "bulk":
            self._batch += changes
        for item in (form.item for form in forms):
            # A row speaks for itself, unless it is one of many or the page has turned since the click.
            is_apart = len(ids) > 1 or all(shown.id != item.id for shown in self._items)
            title = f"“{shorten(item.prompt, 40)}”: " * is_apart
            held = self._promotions.held_back.get(item.id)
            if item.id in refused:
                self._say(("bad", title + refused[item.id]))
            elif is_apart and len(ids) == 1 and held:
                self._say(("warn", f"{title}not saved, as it holds {' and '.join(held.private)}."))
            elif is_apart and len(ids) == 1:
                self._say(("good", f"{title}in suite “{suite}”."))
        self._say(*notes)

    def _on_cancel(self, ids: list[str]) -> None:
        for key in ids:
            self._promotions.held_back.pop(key, None)

    def _on_undo(self, changes: list[int]) -> None:
        self._promotions.undo(changes)


def _ids_in(frame: DataFrame, ws: Workspace) -> list[str]:
    if not {"id", "trace_id"} & set(getattr(frame, "columns", ())):
        raise PepeError("Pass the traces as a DataFrame with an id column, such as a slice of ws.traces().")
    ids = list(dict.fromkeys(ids_of(frame)))
    if ids and not ws._home.traces.count(TraceFilter(ids=ids)):
        raise PepeError(
            f"None of these traces is in {ws.home}. Pass their workspace too: pn.TraceBrowser(ws, frame)."
        )
    return ids
