"""Read conversations, label them, and keep the ones that matter as cases."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from pandas import DataFrame

from pepe_nb.analysis.cases import cases_frame
from pepe_nb.analysis.frames import build_frame
from pepe_nb.errors import PepeError
from pepe_nb.store.filters import TraceFilter
from pepe_nb.store.traces import Grain
from pepe_nb.suites.files import suite_name
from pepe_nb.suites.table import to_rows
from pepe_nb.text import plural
from pepe_nb.tools.kinds import LOOKUP
from pepe_nb.traces.conversation import is_conversation_id
from pepe_nb.widgets.browser_row import COLUMNS, Row, reading_html
from pepe_nb.widgets.finding import SUGGESTED, TABLES, Filters, Overviews
from pepe_nb.widgets.labelling import Labelling, words_on
from pepe_nb.widgets.panel import (
    Form,
    Pager,
    Panel,
    editor_for,
    in_a_row,
    picked_suite,
    static_table,
    worded,
    workspace_for,
)
from pepe_nb.widgets.promoting import Promotions, refusals, title_of
from pepe_nb.workspace.exploring import TRACES
from pepe_nb.workspace.ids import ids_of
from pepe_nb.workspace.workbench_listing import Item
from pepe_nb.workspace.workspace import Workspace

CONVERSATIONS, TURNS = "Conversations", "Turns"
_TABS = (CONVERSATIONS, TURNS, SUGGESTED, *TABLES)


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
        self._filters = Filters(ws)
        self._promotions = Promotions(ws, editor_for("TraceBrowser", ws), self._first_suite)
        self._overviews, self._labelling = Overviews(ws), Labelling(ws)
        self._tab = CONVERSATIONS if self._given is None else _tab_for(self._given)
        self._picked: tuple[str, list[str]] | None = None  # a row of coverage or patterns, and its ids
        self._items: list[Item] = []
        self._open: str | None = None
        self._editing: str | None = None  # the row whose case is in the form
        self._whole: str | None = None  # the row of which nothing is left out
        self._raw = False
        self._read: object = None
        self._deleting: dict[str, Any] | None = None  # what the user is being asked to confirm
        self._selection: dict[str, None] = {}  # a set that keeps its order
        self._batch: list[int] = []  # the changes that were last made together
        self._queries = 0
        self._counts: Counter[str | None] = Counter()  # of the listed rows, by label
        super().__init__(ws)
        self._forms |= {
            "filter": self._filters.form,
            "grouping": self._overviews.form,
            "period": self._overviews.period,
            "into": self._promotions.into,
        }
        self.refresh()

    @property
    def traces(self) -> DataFrame:
        """Every trace that the filters let through, on all pages, like `ws.traces()`."""
        return build_frame(self._listing.trace_rows(), TRACES)

    @property
    def selected(self) -> DataFrame:
        """The ticked traces, and the turns of the ticked conversations, like `ws.traces()`."""
        return build_frame(self._ws._turn_rows(list(self._selection)), TRACES)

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
        holding, rows = self._promotions.holding, self._rows(self._items)
        cells = (row.cells(held.suite for held in holding(row)) for row in rows)
        return static_table(caption, COLUMNS, cells)

    def _view(self) -> dict[str, Any]:
        promotions, rows = self._promotions, self._rows(self._items)
        promotions.look()
        place = next((place for place, row in enumerate(rows) if row.item.id == self._open), None)
        return {
            "tabs": _TABS,
            "tab": self._tab,
            "table": self._overviews.view(self._tab),
            "filters": self._filters,
            "picked": self._picked and self._picked[0],
            "is_given": self._given is not None,
            "topic": {"name": "", "into": ""} | self._form(f"topic {self._filters.form['topic']}"),
            "own_id": self.model_id,
            "promotions": promotions,
            "suites": list(
                dict.fromkeys([*self._ws._suite_names(), promotions.into["suite"] or self._first_suite])
            ),
            "rows": rows,
            "reasons": self._overviews.reasons if self._tab == SUGGESTED else {},
            "pager": self._pager,
            "queries": self._queries,
            "listing": self._listing,
            "opened": None if place is None else rows[place],
            "reader": None if place is None else self._reader(rows[place], place),
            "labelled": self._counts,
            "labelled_here": len(self._labelling.here),
            "deleting": self._deleting,
            "selection": list(self._selection),
            "batch": [each for each in self._batch if each in promotions.undoable],
            "waiting": {key: kinds for key, kinds in promotions.held_back.items() if key in self._selection},
        }

    def _reader(self, row: Row, place: int) -> dict[str, Any]:
        item, kinds, words = row.item, self._ws._kinds(), self._filters.words
        whole = self._whole == item.id
        if self._read != (state := (item.id, kinds, words, whole, self._raw)):
            self._reading, self._read = reading_html(item, kinds, words, whole=whole, raw=self._raw), state
        ids = [None, *(each.id for each in self._items), None]
        has_form = self._editing == item.id and not self._promotions.is_held(row)
        return {
            "place": self._pager.start + place,
            "above": ids[place],
            "below": ids[place + 2],
            "raw": self._raw,
            "words": self._labelling.fields(row),
            "newer": item.id in self._labelling.unsaved and words_on(row.labels.own),
            "case": has_form and self._promotions.form(row).view(),
        }

    def _rows(self, items: list[Item]) -> list[Row]:
        labels = self._ws._labels_on([item.id for item in items])
        return [Row(item, labels[item.id]) for item in items]

    def _rows_named(self, ids: list[str]) -> list[Row]:
        """The page may have turned since they were clicked."""
        shown = {item.id: item for item in self._items}
        return self._rows([shown.get(key) or self._ws._items([key])[0] for key in ids])

    def _query(self) -> None:
        self._promotions.look()
        only = self._picked[1] if self._picked else self._given
        per: Grain | None = "turn" if self._tab == TURNS else "conversation"
        if self._tab == SUGGESTED:
            only, per = list(self._overviews.reasons), None
        where = self._filters.where(self._promotions.holders)
        self._listing = self._ws._listed(where, per, only, is_large=self._filters.is_large)
        self._counts = self._listing.labelled()
        self._queries += 1
        self._on_page(0)

    def _typed(self, form: str, changed: Form) -> None:
        kind, _, key = form.partition(" ")
        if kind == "filter":
            if "field" in changed and "value" not in changed:
                self._filters.form["value"] = ""
            self._query()
        elif kind in ("grouping", "period"):
            self._overviews.load(self._tab)
        elif kind == "label":
            self._labelling.typed(key, self._forms.pop(form))
        elif kind == "case":
            self._promotions.typed(self._rows_named([key])[0], self._forms.pop(form))

    def _on_refresh(self) -> None:
        self._filters.offer()
        stored = self._ws._stored_among(self._selection)
        self._selection = {key: None for key in self._selection if key in stored}
        if self._tab not in (CONVERSATIONS, TURNS):
            with self._reporting():
                self._overviews.load(self._tab)
        self._query()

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
        self._picked = title, self._overviews.members[title]()
        self._tab = _tab_for(self._picked[1])
        self._filters.clear()
        self._query()

    def _on_find_topics(self) -> None:
        self._ws.topics(progress=False)
        self._on_refresh()

    def _on_topic(self, topic: str) -> None:
        self._tab, self._picked = CONVERSATIONS, None
        self._filters.clear()
        self._filters.form["topic"] = topic
        self._on_refresh()

    def _on_rename_topic(self, topic: str) -> None:
        self._ws.rename_topic(int(topic), self._form(f"topic {topic}").get("name", "").strip() or None)
        self._filters.offer()

    def _on_merge_topic(self, topic: str) -> None:
        if into := self._forms.pop(f"topic {topic}", {}).get("into"):
            self._on_topic(str(self._ws.merge_topics([int(into), int(topic)])))

    def _on_page(self, start: int, last: bool = False) -> None:
        if not self._listing.is_counted and start + self._pager.size >= self._listing.total:
            self._on_count()
        self._pager.start = start
        ids = self._listing.page(self._pager.fit(self._listing.total))
        self._items, self._read = self._ws._items(ids), None
        if ids and self._open not in ids:
            self._open = ids[-1 if last else 0]

    def _on_count(self) -> None:
        self._listing.count()
        self._pager.fit(self._listing.total)
        self._counts = self._listing.labelled()

    def _on_open(self, id: str, start: int) -> None:
        self._open = id
        if start != self._pager.start:
            self._on_page(start)

    def _on_show_all(self) -> None:
        self._whole = self._open

    def _on_raw(self, on: bool) -> None:
        self._raw = on

    def _on_label(self, id: str, label: str | None) -> None:
        self._labelling.label(id, label)
        self._counts = self._listing.labelled()

    def _on_settle(self, id: str, mine: bool) -> None:
        self._labelling.settle(id, mine=mine)

    def _on_mark(self, tool: str, kind: str) -> None:
        self._ws.mark_tools([tool] if kind == LOOKUP else None, None if kind == LOOKUP else [tool])
        if self._tab in TABLES:
            self._overviews.load(self._tab)
        self._on_page(self._pager.start)  # some flags depend on the kinds

    def _on_edit(self, id: str, start: int) -> None:
        self._editing = id
        self._on_open(id, start)

    def _on_leave(self) -> None:
        self._editing = None

    def _on_select(self, ids: list[str], to: bool = False) -> None:
        chosen = self._selection | dict.fromkeys(ids)
        self._selection = chosen if to else {key: None for key in self._selection if key not in ids}
        self._batch, self._deleting, self._promotions.learnt_held_back = [], None, []

    def _on_promote(
        self, ids: list[str], despite: Mapping[str, Sequence[str]] | None = None, redact: bool = False
    ) -> None:
        promotions, rows = self._promotions, self._rows_named(ids)
        changes, refused = promotions.promote(rows, despite or {}, redact)
        for key in set(ids) - refused.keys() - promotions.held_back.keys():
            self._selection.pop(key, None)
        if self._place == "bulk":
            self._batch += changes
        # A row speaks for itself, unless it is one of many or the page has turned since the click.
        is_apart = len(ids) > 1 or all(shown.id != ids[0] for shown in self._items)
        self._say(*refusals(refused, {row.item.id: title_of(row) if is_apart else "It" for row in rows}))
        if is_apart and len(ids) == 1 and not refused:
            if private := promotions.held_back.get(ids[0]):
                self._say(("warn", f"{title_of(rows[0])}: not saved, as it holds {in_a_row(private)}."))
            else:
                self._say(("good", f"{title_of(rows[0])}: in suite “{picked_suite(promotions.into)}”."))

    def _on_learn(self, ids: list[str], despite: Sequence[str] = (), redact: bool = False) -> None:
        if changes := self._promotions.learn(self._rows_named(ids), despite, redact):
            self._on_select(ids)
            self._batch = changes
        elif not self._promotions.learnt_held_back and self._selection:
            self._say(("plain", "The suite already holds the case that these give."))

    def _on_cancel(self, ids: list[str]) -> None:
        self._deleting, self._promotions.learnt_held_back = None, []
        for key in ids:
            self._promotions.held_back.pop(key, None)

    def _on_ask_to_delete(self, ids: list[str]) -> None:
        turns, notes = self._ws._before_deleting(ids)
        self._deleting = {"ids": ids, "turns": turns, "notes": worded(notes), "place": self._place}

    def _on_delete(self, ids: list[str]) -> None:
        if not self._deleting or self._deleting["ids"] != ids:  # a second click that waited
            return
        self._deleting, start = None, self._pager.start
        self._say(("good", f"Deleted {plural(self._ws.delete_traces(ids), 'turn')}."))
        self._reading = ""
        self._on_refresh()
        self._on_page(start)

    def _on_undo(self, changes: list[int]) -> None:
        self._promotions.undo(changes)


def _tab_for(ids: list[str]) -> str:
    return CONVERSATIONS if ids and is_conversation_id(ids[0]) else TURNS


def _ids_in(frame: DataFrame, ws: Workspace) -> list[str]:
    if not {"id", "trace_id"} & set(getattr(frame, "columns", ())):
        raise PepeError("Pass the traces as a DataFrame with an id column, such as a slice of ws.traces().")
    ids = list(dict.fromkeys(ids_of(frame)))
    if ids and not ws._trace_count(TraceFilter(ids=ids)):
        raise PepeError(
            f"None of these traces is in {ws.home}. Pass their workspace too: pn.TraceBrowser(ws, frame)."
        )
    return ids
