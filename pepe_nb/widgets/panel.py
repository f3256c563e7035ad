"""What every widget is: a page that Python draws from a template, and the events that come back from it.

An event names a method, `_on_NAME`, and carries the ids that its control was drawn with and what has been
typed. So it means what the person saw, however long it waited and whatever has been drawn since.
"""

import re
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, ClassVar, Literal
from warnings import catch_warnings, simplefilter

from anywidget import AnyWidget
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from traitlets import Dict, Unicode

from pepe_nb.analysis.display import percent
from pepe_nb.errors import PepeError, PepeWarning
from pepe_nb.recording.turn import describe
from pepe_nb.suites.editing import Editor
from pepe_nb.suites.files import SuiteFiles, suite_name
from pepe_nb.text import NO_MATH, plural, printable, shorten
from pepe_nb.traces.timeline import STYLE
from pepe_nb.workspace import Workspace

Note = tuple[Literal["good", "bad", "warn", "plain"], str]
Form = dict[str, Any]  # the text, tick or list of ticks in each field

_STATIC = Path(__file__).with_name("static")
_MODULES = ("morph", "link", "forms", "keys", "reading", "widget")
_CUT_NAME = 59  # promotion keeps 60 characters, less a space at the end


def _script() -> str:
    """The modules as one, since anywidget loads a single text that can import nothing of ours."""
    sources = ((_STATIC / f"{name}.js").read_text("utf-8") for name in _MODULES)
    return re.sub(r"(?m)^import .*\n", "", "\n".join(sources))


@cache
def _templates() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined, auto_reload=False,
        trim_blocks=True, lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )  # fmt: skip
    environment.filters.update(plural=plural, shorten=shorten, percent=percent, count="{:,}".format)
    environment.filters["pairs"] = lambda names: [(name, name) for name in names]
    environment.filters["uncut"] = _uncut
    return environment


def _uncut(name: str, prompt: str) -> str:
    """A case is named after its prompt's start, cut in mid-word, and a page has room for more."""
    is_cut = len(name) >= _CUT_NAME and " ".join(prompt[:1000].split()).startswith(" ".join(name.split()))
    return prompt if is_cut else name


class Panel(AnyWidget):
    """A whole widget, with a static form for viewers that have no kernel."""

    _template: ClassVar[str]
    _esm = _script()
    _css = STYLE + (_STATIC / "style.css").read_text("utf-8")
    _page = Unicode().tag(sync=True)
    _reading = Unicode().tag(sync=True)  # apart from the page, as it is large and seldom changes
    _done: Any = Dict().tag(sync=True)  # for each view, the number of its last event that the page reflects

    def __init__(self, ws: Workspace) -> None:
        self._ws, self._home = ws, ws._home
        self._lock = threading.RLock()  # a run draws from its own thread while events come in
        self._forms: dict[str, Form] = {}
        self._said: list[Note] = []  # the answer to the last event
        self._place: str | None = None  # where that event came from
        self._answers = 0
        super().__init__()
        self.on_msg(lambda _, event, buffers: self._handle(event, buffers))

    def close(self) -> None:
        """Free the widget."""
        if self.comm is not None:  # it is None if the constructor raised, and on a second call
            self.layout.close()
            super().close()

    def _view(self) -> dict[str, Any]:
        """What the template needs."""
        raise NotImplementedError

    def _typed(self, form: str, changed: Form) -> None:
        """Called when a form has changed, before the event that brought the change."""

    def _on_dismiss(self) -> None:
        """Any event takes away the answer to the one before."""

    def _say(self, *notes: Note) -> None:
        self._said += [note for note in dict.fromkeys(notes) if note not in self._said]

    def _handle(self, event: Mapping[str, Any], buffers: Sequence[memoryview] = ()) -> None:
        with self._lock, self.hold_sync():
            self._said, self._place = [], event.get("place")
            self._answers += 1
            changes = {
                form: {key: value for key, value in fields.items() if self._form(form).get(key) != value}
                for form, fields in event.get("forms", {}).items()
            }
            for form, changed in changes.items():
                self._form(form).update(changed)
            with self._reporting():
                for form, changed in changes.items():
                    if changed:
                        self._typed(form, changed)
            if "do" in event:
                with self._reporting():
                    getattr(self, f"_on_{event['do']}")(*buffers, **event.get("with", {}))
            self._draw()
            if "view" in event:
                self._done = self._done | {event["view"]: event["number"]}

    def _form(self, name: str) -> Form:
        return self._forms.setdefault(name, {})

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        """Jupyter shows nothing of an exception in a handler, so it goes on the page."""
        try:
            yield
        except Exception as error:
            self._say(("bad", describe(error)))

    @contextmanager
    def _with_warnings(self) -> Iterator[None]:
        """Likewise for a call that warns. It changes the whole process's filters, so keep it to that call."""
        with catch_warnings(record=True) as caught:
            simplefilter("always", PepeWarning)
            yield
        self._say(*(("warn", str(item.message)) for item in caught if item.category is PepeWarning))

    @contextmanager
    def _changing(self) -> Iterator[None]:
        """For a call from Python, whose errors are its caller's."""
        with self._lock, self.hold_sync():
            self._said, self._place = [], None
            try:
                yield
            finally:
                self._draw()

    def _draw(self) -> None:
        with self._lock:
            try:
                self._page = self._render(self._template, self._view())
            except Exception as error:
                self._say(("bad", describe(error)))
                self._page = self._render("broken.html", {})

    def _render(self, template: str, view: dict[str, Any]) -> str:
        unsaid = self._said.copy()

        def said(place: str | None = None) -> Markup:
            """The last event's answer, at its own place; or at the page's end, if that place has gone."""
            if not unsaid or place not in (None, self._place):
                return Markup()
            notes, unsaid[:] = unsaid.copy(), []
            return Markup(_macros().answer(notes, self._answers, place is None))

        return _templates().get_template(template).render(view, said=said, ui=_macros())

    def _repr_html_(self) -> str:
        raise NotImplementedError

    def _repr_mimebundle_(self, **options: Any) -> Any:
        data, metadata = super()._repr_mimebundle_(**options) or ({}, {})
        return data | {"text/html": self._repr_html_()}, metadata

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: run this cell in Jupyter to use it>"


def _macros() -> Any:
    return _templates().get_template("ui.html").module


def static_table(caption: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """A widget's content for viewers that run no kernel and may strip styles."""
    return str(_macros().still(caption, header, list(rows), NO_MATH))


def workspace_for(widget: str, ws: Workspace | None) -> Workspace:
    if ws is not None and not isinstance(ws, Workspace):
        raise PepeError(f"{widget} takes a workspace first, as in pn.{widget}(pn.Workspace()).")
    return Workspace() if ws is None else ws


def picked_suite(picker: Form) -> str:
    """The suite that was chosen in a list of them, or typed beside it."""
    if not (name := picker["suite"] or picker["new"].strip()):
        raise PepeError("Type a name for the new suite first.")
    return suite_name(name)


@lru_cache(maxsize=24)
def editor_for(widget: str, home: Path) -> Editor:
    """One for each kind of widget and home, so that running a cell again loses no Undo."""
    return Editor(SuiteFiles(home))


class Pager:
    """Which rows of a list are on show."""

    def __init__(self, size: int) -> None:
        if not hasattr(size, "__index__") or not 1 <= size <= 200:
            raise PepeError(f"page_size must be a whole number from 1 to 200, not {size!r}.")
        self.size, self.start, self.total = int(size), 0, 0

    @property
    def end(self) -> int:
        return min(self.total, self.start + self.size)

    def fit(self, total: int) -> slice:
        """Keep to the page that holds `start`, within this many rows."""
        self.start, self.total = max(0, min(self.start, total - 1)) // self.size * self.size, total
        return slice(self.start, self.end)
