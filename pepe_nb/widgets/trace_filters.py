"""The TraceBrowser's search box and filters."""

from collections.abc import Callable, Iterable

import ipywidgets as w

from pepe_nb.store.traces import TraceFilter
from pepe_nb.widgets.parts import Kit

_LISTS = ("agent", "source", "tool", "outcome")
_REPLAY = "eval"


class TraceFilters:
    def __init__(self, kit: Kit, changed: Callable[[], None], *, replays: bool) -> None:
        self._kit = kit
        self.search = kit.input(w.Text, changed, "pn-search", placeholder="Search prompts, replies and ids")
        self._lists = {key: kit.input(w.Dropdown, changed, description=key.title()) for key in _LISTS}
        self._since = kit.input(w.DatePicker, changed, description="From")
        self._until = kit.input(w.DatePicker, changed, description="To")
        self._fresh = kit.input(w.Checkbox, changed, description="Not yet promoted", indent=False)
        self._replays = kit.input(
            w.Checkbox, changed, description="Eval replays", indent=False, value=replays
        )
        self.box = kit.box(
            "pn-filters", *self._lists.values(), self._since, self._until,
            kit.box("pn-stack pn-tight", self._fresh, self._replays),
        )  # fmt: skip

    @property
    def narrowed(self) -> bool:
        """Whether any search or filter is set."""
        controls = (self.search, *self._lists.values(), self._since, self._until, self._fresh)
        return any(control.value for control in controls)

    def offer(self, choices: dict[str, list[str]]) -> None:
        for key, control in self._lists.items():
            options = [("Any", ""), *((name, name) for name in choices[key])]
            self._kit.offer(control, options, control.value if control.value in choices[key] else "")

    def where(self, promoted: Iterable[str]) -> TraceFilter:
        chosen = {key: control.value or None for key, control in self._lists.items()}
        return TraceFilter(
            **chosen,
            search=self.search.value,
            since=self._since.value,
            until=self._until.value,
            without_ids=list(promoted) if self._fresh.value else None,
            replays=self._replays.value or chosen["source"] == _REPLAY,
        )

    def clear(self) -> None:
        with self._kit.quietly():
            self.search.value, self._fresh.value = "", False
            self._since.value = self._until.value = None
            for control in self._lists.values():
                control.value = ""
