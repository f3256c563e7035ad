"""What the widgets are built from. All looks come from style.css, through classes."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import ipywidgets as w

from pepe_nb.errors import PepeError, unknown
from pepe_nb.home import Home
from pepe_nb.recording.turn import describe
from pepe_nb.runs.options import Options
from pepe_nb.text import NO_MATH, printable
from pepe_nb.widgets.markup import Note, notes_html
from pepe_nb.workspace import Workspace

_STYLE = Path(__file__).with_name("style.css")


class Kit:
    """Makes one widget's parts. They share a Layout and their Styles, which would triple the models sent."""

    def __init__(self) -> None:
        self._layout = w.Layout()
        self._styles: dict[type, Any] = {}
        self._made: list[Any] = []
        self._quiet = 0
        self.lock = threading.RLock()  # a run draws from its own thread while clicks come in
        self.notice = self.html("pn-notice")  # where the widget says what happened, or went wrong

    def make(self, kind: type, classes: str = "", **traits: Any) -> Any:
        if style := kind.class_traits().get("style"):  # type: ignore[attr-defined]
            if style.klass not in self._styles:
                self._styles[style.klass] = style.klass()
            traits["style"] = self._styles[style.klass]
        self._made.append(kind(layout=self._layout, _dom_classes=classes.split(), **traits))
        return self._made[-1]

    def html(self, classes: str = "", value: str = "") -> Any:
        return self.make(w.HTML, classes, value=value)

    def box(self, classes: str, *children: Any) -> Any:
        return self.make(w.Box, classes, children=children)

    def button(self, text: str, act: Callable[[], object], classes: str = "", tooltip: str = "") -> Any:
        button = self.make(w.Button, classes, description=text, tooltip=tooltip or None)
        button.on_click(lambda _: self.attempt(act))
        return button

    def input(self, kind: type, act: Callable[[], object], classes: str = "", **traits: Any) -> Any:
        """A control that calls `act` when its value changes, unless that happens inside `quietly`."""
        control = self.make(kind, classes, **traits)
        control.observe(lambda _: None if self._quiet else self.attempt(act), "value")
        return control

    @contextmanager
    def quietly(self) -> Iterator[None]:
        self._quiet += 1
        try:
            yield
        finally:
            self._quiet -= 1

    def offer(self, control: Any, options: Iterable[tuple[str, Any]], value: Any) -> None:
        """Replace a selection control's options and value."""
        with self.quietly():
            control.options = [(printable(label), choice) for label, choice in options]
            control.value = value

    def say(self, *notes: Note) -> None:
        self.notice.value = notes_html(notes)

    def attempt(self, act: Callable[[], object]) -> None:
        """Jupyter shows nothing of an exception in a handler, so it goes into the notice."""
        try:
            act()
        except Exception as error:
            self.say(("bad", describe(error)))

    def close(self) -> None:
        for part in (*self._made, *self._styles.values(), self._layout):
            part.close()
        self._made.clear()


class Panel(w.VBox):  # type: ignore[misc]
    """A whole widget, with a static form for viewers that have no kernel."""

    _kit: Kit | None = None

    def __init__(self, kit: Kit, *children: Any) -> None:
        style = kit.html("pn-style", f"<style>{_STYLE.read_text('utf-8')}</style>")
        super().__init__([*children, style], _dom_classes=["pn", *NO_MATH.split()])
        self._kit = kit

    def _repr_html_(self) -> str:
        raise NotImplementedError

    def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]:
        return {**super()._repr_mimebundle_(**options), "text/html": self._repr_html_()}

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: run this cell in Jupyter to use it>"

    def close(self) -> None:
        """Free the widget and all of its parts."""
        kit, self._kit = self._kit, None
        if kit:  # none if the constructor raised, or on a second call
            kit.close()
            self.layout.close()
            super().close()


class Pager:
    """Previous and next buttons around "21–40 of 95"."""

    def __init__(self, kit: Kit, size: int, draw: Callable[[], None]) -> None:
        if not hasattr(size, "__index__") or not 1 <= size <= 200:
            raise PepeError(f"page_size must be a whole number from 1 to 200, not {size!r}.")
        self.size, self.start, self._draw = int(size), 0, draw
        self._label = kit.html("pn-muted")
        self._previous = kit.button("‹ Previous", lambda: self._flip(-1))
        self._next = kit.button("Next ›", lambda: self._flip(1))
        self.box = kit.box("pn-bar pn-pager")

    def fit(self, total: int) -> range:
        """Keep the page within this many rows, and return its positions."""
        self.start = max(0, min(self.start, total - 1)) // self.size * self.size
        end = min(total, self.start + self.size)
        self._label.value = f"{self.start + 1:,}–{end:,} of {total:,}"
        self._previous.disabled, self._next.disabled = self.start == 0, end == total
        self.box.children = (self._label, self._previous, self._next) if total > self.size else ()
        return range(self.start, end)

    def _flip(self, pages: int) -> None:
        self.start += pages * self.size
        self._draw()


class SuitePicker:
    """A list of suites that ends in "New suite…", which shows a field for the name."""

    def __init__(self, kit: Kit, label: str, act: Callable[[], object] = lambda: None) -> None:
        self._kit, self._act = kit, act
        self._list = kit.input(w.Dropdown, self._changed, description=label)
        self._new = kit.input(w.Text, act, placeholder="Name of the new suite", continuous_update=False)
        self.box = kit.box("pn-bar", self._list)

    @property
    def value(self) -> str:
        """The chosen or typed name; empty if a new suite has none yet."""
        return str(self._list.value or self._new.value.strip())

    def offer(self, names: Iterable[str], chosen: str) -> None:
        listed = [(name, name) for name in dict.fromkeys([*names, chosen]) if name]
        self._kit.offer(self._list, [*listed, ("New suite…", "")], chosen)
        with self._kit.quietly():
            self._new.value = ""
        self._arrange()

    def _arrange(self) -> None:
        self.box.children = (self._list,) if self._list.value else (self._list, self._new)

    def _changed(self) -> None:
        self._arrange()
        self._act()


def open_home(ws: Workspace | None, widget: str) -> tuple[Workspace, Home]:
    if ws is None:
        ws = Workspace()
    if not isinstance(ws, Workspace):
        raise PepeError(f"{widget} takes a workspace first, as in pn.{widget}(pn.Workspace()).")
    return ws, ws._home


def run_options(widget: str, **given: Any) -> Options:
    known = Options.__dataclass_fields__.keys() - {"resume"}
    for key in given.keys() - known:
        raise PepeError(f"{widget}: {unknown('option', key, known)}")
    return Options(**given)


def set_class(widget: Any, name: str, on: object) -> None:
    (widget.add_class if on else widget.remove_class)(name)
