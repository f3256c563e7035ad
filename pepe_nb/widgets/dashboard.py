"""The three widgets as a page by themselves, for someone who has nowhere to type Python."""

from collections.abc import Callable, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ipywidgets import VBox

from pepe_nb.demo.launch import missing_home
from pepe_nb.demo.workspace import demo_workspace
from pepe_nb.errors import PepeError
from pepe_nb.widgets.panel import static_table
from pepe_nb.widgets.run_panel import RunPanel
from pepe_nb.widgets.suite_editor import SuiteEditor
from pepe_nb.widgets.trace_browser import TraceBrowser
from pepe_nb.widgets.watching import Watching, is_resumable
from pepe_nb.workspace.workspace import Workspace

_PROMOTE, _EDIT, _REPLAY = _TABS = ("Promote", "Edit", "Replay")
_COLUMNS = ("prompt", "reply", "tools", "session")
Page = TraceBrowser | SuiteEditor | RunPanel


class Dashboard(VBox):  # type: ignore[misc]
    """A header over whichever widget it has chosen. `options` are those of `ws.run`."""

    def __init__(self, ws: Workspace, options: Mapping[str, Any]) -> None:
        super().__init__(_dom_classes=["pn-dashboard"])
        self._header = _Header(ws, options, self._arrange)
        self._header.show(_PROMOTE)

    def _arrange(self, page: Page | None) -> None:
        self.children = [self._header, *([page] if page else [])]

    def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]:
        return {**super()._repr_mimebundle_(**options), "text/html": self.children[-1]._repr_html_()}

    def __repr__(self) -> str:
        return "<Dashboard: run this cell in Jupyter to use it>"


class _Header(Watching):
    _template = "dashboard.html"

    def __init__(
        self, ws: Workspace, options: Mapping[str, Any], arrange: Callable[[Page | None], None]
    ) -> None:
        self._own, self._options, self._arrange = ws, options, arrange
        self._demo: Workspace | None = None
        self._pages: dict[tuple[Path, str], Page] = {}
        self._tab, self._is_empty, self._was_cut_off = _PROMOTE, False, False
        self._uploads: dict[str, TemporaryDirectory[str]] = {}  # by file name, until it has been read
        self._unread: str | None = None  # the upload that is kept, to be read in another way
        super().__init__(ws)
        self._form("table").update(dict.fromkeys((*_COLUMNS, "dates"), ""))

    def show(self, tab: str) -> None:
        with self._changing(), self._reporting():
            runs = [run for run in self._ws._run_rows() if not run.get("trial")]
            self._was_cut_off = any(run["cancelled"] and is_resumable(run) for run in runs[:1])
            self._on_tab(tab)
        self._arrange(self._pages.get((self._ws.home, tab)))

    def _repr_html_(self) -> str:
        return static_table("Dashboard: no traces yet.", [], [])

    def _view(self) -> dict[str, Any]:
        return {
            "tabs": _TABS,
            "tab": self._tab,
            "home": str(self._own.home),
            "in_demo": self._ws is not self._own,
            "missing": missing_home(self._ws.home),
            "is_empty": self._is_empty,
            "table": self._form("table"),
            "columns": _COLUMNS,
            "unread": self._unread,
            "was_cut_off": self._was_cut_off,
            "others": self._others if self._tab == _PROMOTE else [],
        }

    def _on_refresh(self) -> None:
        self._on_tab(self._tab)

    def _on_tab(self, tab: str) -> None:
        self._tab, self._was_cut_off = tab, self._was_cut_off and tab != _REPLAY
        self._is_empty = tab == _PROMOTE and not self._ws._trace_count()
        key = self._ws.home, tab
        if key in self._pages:
            self._pages[key].refresh()  # another tab may have written a suite
        elif not self._is_empty:
            self._pages[key] = self._make(tab)
        self._arrange(self._pages.get(key))

    def _make(self, tab: str) -> Page:
        options = self._options if self._ws is self._own else {}
        if tab == _PROMOTE:
            return TraceBrowser(self._ws)
        page: Page = (SuiteEditor if tab == _EDIT else RunPanel)(self._ws, **options)
        return page

    def _on_demo(self, on: bool) -> None:
        self._demo = self._demo or demo_workspace()
        self._ws = self._demo if on else self._own
        self._was_cut_off = False
        self._on_tab(_PROMOTE)

    def _on_upload(self, piece: memoryview, name: str, start: int, size: int) -> None:
        name = Path(name).name
        if start == 0:
            self._uploads[name] = TemporaryDirectory(prefix="pepe_nb-upload-")
        path = Path(self._uploads[name].name, name) if name in self._uploads else None
        if path is None or start != (path.stat().st_size if start else 0):
            raise PepeError(f"A part of {name} was lost on its way. Upload it again.")
        with path.open("ab") as file:
            file.write(piece)
        if start + len(piece) < size:
            self._say(("plain", f"Uploading {name}… {100 * start // size}%"))
            return
        self._on_read(name)

    def _on_read(self, name: str) -> None:
        """Import an upload. One that can't be read is kept until the next, since its columns can be named."""
        if name not in self._uploads:  # a second click that waited
            return
        if self._unread not in (None, name):
            self._uploads.pop(self._unread).cleanup()
        self._unread, form = name, self._form("table")
        columns = {field: form[field].strip() for field in _COLUMNS if form[field].strip()}
        dayfirst = {"day": True, "month": False}.get(form["dates"])
        path = Path(self._uploads[name].name, name)
        with self._reporting():
            read = self._ws.import_traces(path, columns=columns or None, dayfirst=dayfirst, progress=False)
            self._say(("good", read.attrs["summary"].removeprefix("✓ ")))
            self._uploads.pop(name).cleanup()
            self._unread = None
            form.update(dict.fromkeys(form, ""))
        self._said = [(tone, text.replace(str(path), name)) for tone, text in self._said]
        self._on_tab(_PROMOTE)
