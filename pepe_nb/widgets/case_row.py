"""One line of the SuiteEditor. A fixed set of them is reused from page to page."""

from collections.abc import Callable
from typing import Any

from pepe_nb.suites.case import Case
from pepe_nb.suites.fields import in_words
from pepe_nb.text import shorten
from pepe_nb.widgets.markup import Note, notes_html, tag
from pepe_nb.widgets.parts import Kit, set_class


class CaseRow:
    def __init__(self, kit: Kit, toggle: Callable[[int], None], move: Callable[[int, int], None]) -> None:
        self._index = 0
        self._opener = kit.button("▸", lambda: toggle(self._index), "pn-opener", "Edit this case")
        self._cells, self._notes = kit.html("pn-cells"), kit.html("pn-under")
        self._up = kit.button("↑", lambda: move(self._index, -1), "pn-icon", "Move up")
        self._down = kit.button("↓", lambda: move(self._index, 1), "pn-icon", "Move down")
        self._line = kit.box("pn-line", self._opener, self._cells, kit.box("pn-end", self._up, self._down))
        self.box = kit.box("pn-row")

    def show(self, index: int, case: Case, notes: list[Note], *, last: bool, detail: Any) -> None:
        self._index = index
        checks = in_words(case.expect)
        self._cells.value = (
            tag("pn-muted", index + 1)
            + tag("pn-prompt", shorten(case.name, 200))
            + tag("pn-checks" if checks else "pn-checks pn-bad", shorten(checks, 300) or "! asserts nothing")
        )
        self._notes.value = notes_html(notes)
        self._opener.description = "▾" if detail else "▸"
        self._up.disabled, self._down.disabled = index == 0, last
        self.box.children = (self._line, self._notes, *([detail] if detail else []))
        set_class(self.box, "pn-open", detail)
