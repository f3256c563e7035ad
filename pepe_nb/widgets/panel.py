"""What every widget is: a page that Python draws from a template, and the events that come back from it.

An event names a method, `_on_NAME`, and carries the ids that its control was drawn with and what has been
typed. So it means what the person saw, however long it waited and whatever has been drawn since.
"""

import re
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, ClassVar, Literal

from anywidget import AnyWidget
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from traitlets import Dict, Unicode

from pepe_nb.agents.config import NoModel
from pepe_nb.analysis.display import percent
from pepe_nb.checks.checks import CHECKS
from pepe_nb.errors import PepeError, describe
from pepe_nb.models.model import WAYS_TO_GET_A_MODEL
from pepe_nb.notes import Note, gathered, lines
from pepe_nb.promotion.refusing import Refused
from pepe_nb.reports.cards import uncut
from pepe_nb.suites.editing import Editor
from pepe_nb.suites.fields import in_words
from pepe_nb.suites.files import suite_name
from pepe_nb.text import NO_MATH, plural, printable, shorten
from pepe_nb.traces.timeline import STYLE
from pepe_nb.wording import WORDING
from pepe_nb.workspace.workspace import Workspace

Line = tuple[Literal["good", "bad", "warn", "plain"], str]  # something said on a page, and its tone
Form = dict[str, Any]  # the text, tick or list of ticks in each field

_STATIC = Path(__file__).with_name("static")
_MODULES = ("morph", "link", "forms", "keys", "reading", "widget")
_editors: dict[tuple[str, Path], Editor] = {}


def _script() -> str:
    """The modules as one, since anywidget loads a single text that can import nothing of ours."""
    sources = ((_STATIC / f"{name}.js").read_text("utf-8") for name in _MODULES)
    return re.sub(r"(?m)^import .*\n", "", "\n".join(sources))


@cache
def _templates() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        auto_reload=False,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.filters |= {
        helper.__name__: helper for helper in (plural, shorten, percent, in_a_row, in_words, uncut)
    }
    environment.filters |= {
        "count": "{:,}".format,
        "pairs": lambda names: [(name, name) for name in names],
        "summary": lambda check: (check.test.__doc__ or "").strip().partition("\n")[0],
    }
    environment.globals["checks"] = CHECKS
    return environment


class Panel(AnyWidget):
    """A whole widget, with a static form for viewers that have no kernel."""

    _template: ClassVar[str]
    _esm = _script()
    _css = STYLE + (_STATIC / "style.css").read_text("utf-8")
    _page = Unicode().tag(sync=True)
    _reading = Unicode().tag(sync=True)  # apart from the page, as it is large and seldom changes
    _done: Any = Dict().tag(sync=True)  # for each view, the number of its last event that the page reflects

    def __init__(self, ws: Workspace) -> None:
        self._ws = ws
        self._lock = threading.RLock()  # a run draws from its own thread while events come in
        self._forms: dict[str, Form] = {}
        self._said: list[Line] = []  # the answer to the last event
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

    def _say(self, *said: Line) -> None:
        self._said += [line for line in dict.fromkeys(said) if line not in self._said]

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
        """Jupyter shows nothing of an exception or a warning in a handler, so they go on the page."""
        with gathered() as notes:
            try:
                yield
            except Exception as error:
                self._say(("bad", explained(error)))
        self._say(*worded(notes))

    @contextmanager
    def _changing(self) -> Iterator[None]:
        """For a call from Python, whose errors are its caller's."""
        with self._lock, self.hold_sync():
            self._said, self._place = [], None
            try:
                with gathered() as notes:
                    yield
                self._say(*worded(notes))
            finally:
                self._draw()

    def _draw(self) -> None:
        with self._lock:
            try:
                with gathered() as notes:
                    view = self._view()
                self._say(*worded(notes))
                self._page = self._render(self._template, view)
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


def worded(notes: Iterable[Note]) -> list[Line]:
    """Notes as a page says them, with advice that can be followed there."""
    given = list(notes)
    warnings = lines((note for note in given if not note.routine), on_a_page=True)
    routine = lines((note for note in given if note.routine), on_a_page=True)
    return [*(("warn", text) for text in warnings), *(("plain", text) for text in routine)]


def private_in(notes: Iterable[Note]) -> list[str]:
    """The kinds of personal data that these notes found."""
    return [note.subject for note in notes if note.code == "personal_data"]


def in_a_row(things: Sequence[str]) -> str:
    """`a, b and c`."""
    return " and ".join(filter(None, [", ".join(things[:-1]), *things[-1:]]))


def about(note: Note, subject: str) -> Note:
    """The same note, with its subject called as the page knows it."""
    return Note(note.code, subject, **dict(note.facts))


def explained(error: Exception) -> str:
    if isinstance(error, Refused) and (advice := WORDING[error.note.code].on_a_page) is not None:
        return f"{error.why} {advice}".strip()
    if isinstance(error, NoModel):
        ways = WAYS_TO_GET_A_MODEL.splitlines()[1:-1]
        return "\n".join([f"{error.why} Add one beside Models, such as:", *ways])
    return describe(error)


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


def editor_for(widget: str, ws: Workspace) -> Editor:
    """One for each kind of widget and home, so that running a cell again loses no Undo."""
    if (widget, ws.home) not in _editors:
        _editors[widget, ws.home] = ws._new_editor()
    return _editors[widget, ws.home]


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
