"""One line of the TraceBrowser. A fixed set of them is reused from page to page."""

from collections.abc import Callable
from typing import NamedTuple

import ipywidgets as w

from pepe_nb.text import printable, shorten
from pepe_nb.traces.trace import Trace
from pepe_nb.widgets.markup import Note, notes_html, tag
from pepe_nb.widgets.parts import Kit, set_class
from pepe_nb.widgets.promotions import Standing

COLUMNS = ("When (UTC)", "Agent", "Prompt", "Tools", "Outcome")
_CLASSES = ("pn-when", "pn-agent", "pn-prompt", "pn-tools", "pn-outcome")


class Actions(NamedTuple):
    """What a row's controls do. Each is given the trace's id."""

    select: Callable[[str, bool], None]
    toggle: Callable[[str], None]
    promote: Callable[[str], None]
    undo: Callable[[str], None]


class TraceRow:
    def __init__(self, kit: Kit, actions: Actions) -> None:
        self._kit, self._id = kit, ""
        self._check = kit.input(
            w.Checkbox, lambda: actions.select(self._id, self._check.value), "pn-check",
            description="Select", indent=False,
        )  # fmt: skip
        self._opener = kit.button("▸", lambda: actions.toggle(self._id), "pn-opener", "Show the steps")
        self._cells = kit.html("pn-cells")
        self.button = kit.button("promote", lambda: actions.promote(self._id), "pn-promote")
        self._notes = kit.html("pn-grow")
        self._undo = kit.button("Undo", lambda: actions.undo(self._id), "pn-link")
        self._line = kit.box("pn-line", self._check, self._opener, self._cells, self.button)
        self._under = kit.box("pn-under")
        self.box = kit.box("pn-row", self._line, self._under)

    def show(
        self,
        trace: Trace,
        standing: Standing,
        *,
        refusal: str | None,
        selected: bool,
        hint: str,
        detail: object,
    ) -> None:
        """Draw a trace. `detail` is the widget to open under it, if any."""
        self._id = trace.id
        self._cells.value = cells_html(cells(trace), "pn-good" if trace.outcome == "ok" else "pn-bad")
        with self._kit.quietly():
            self._check.value = selected
        self._check.disabled = bool(refusal)
        self._opener.description = "▾" if detail else "▸"
        self._opener.tooltip = "Hide the steps" if detail else "Show the steps"
        why = refusal and printable(f"Can't be kept as a case: {refusal}.")
        with self.button.hold_sync():
            self.button.description = (
                "promoted" if standing.held else "promote anyway" if standing.warned else "✓ promote"
            )
            self.button.disabled = bool(refusal or standing.held)
            self.button.tooltip = why or "✓ This went right"
        reasons: list[Note] = [("plain", text) for text in (why, hint) if text]
        self._notes.value = notes_html(standing.notes or reasons)
        self._undo.description = "Cancel" if standing.warned else "Undo"
        under = [self._notes] if self._notes.value else []
        self._under.children = under + [self._undo] * (standing.undoable or standing.warned)
        self.box.children = (self._line, self._under, *([detail] if detail else []))
        set_class(self.box, "pn-open", detail)
        set_class(self.box, "pn-held", standing.held)


def cells(trace: Trace) -> list[str]:
    return [
        f"{trace.at:%Y-%m-%d %H:%M}" if trace.at else "–",
        (trace.agent or "–").removeprefix("default/"),
        shorten(trace.prompt or "(no prompt)", 200),
        shorten(", ".join(dict.fromkeys(trace.tools)), 80) or "–",
        f"{'✓' if trace.outcome == 'ok' else '✗'} {shorten(trace.outcome, 30)}",
    ]


def cells_html(texts: "list[str] | tuple[str, ...]", outcome_class: str = "") -> str:
    classes = (*_CLASSES[:-1], f"{_CLASSES[-1]} {outcome_class}")
    return "".join(tag(name, text) for name, text in zip(classes, texts, strict=True))
