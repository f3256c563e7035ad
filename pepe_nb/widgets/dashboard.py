"""The three widgets as a page by themselves, for someone who has nowhere to type Python."""

from collections.abc import Callable, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ipywidgets import VBox

from pepe_nb.demo.launch import missing_home
from pepe_nb.demo.workspace import demo_workspace
from pepe_nb.errors import PepeError
from pepe_nb.store.filters import EVERYTHING
from pepe_nb.widgets.panel import static_table
from pepe_nb.widgets.run_panel import RunPanel
from pepe_nb.widgets.suite_editor import SuiteEditor
from pepe_nb.widgets.trace_browser import TraceBrowser
from pepe_nb.widgets.watching import Watching
from pepe_nb.workspace import Workspace

_PROMOTE, _EDIT, _REPLAY = _TABS = ("Promote", "Edit", "Replay")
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
        self._uploads: dict[str, TemporaryDirectory[str]] = {}  # by file name, until the last piece has come
        super().__init__(ws)

    def show(self, tab: str) -> None:
        with self._changing(), self._reporting():
            self._was_cut_off = any(run["cancelled"] for run in self._home.history.runs()[:1])
            self._on_tab(tab)
        self._arrange(self._pages.get((self._ws.home, tab)))

    def _repr_html_(self) -> str:
        return static_table("Dashboard: no traces yet.", [], [])

    def _view(self) -> dict[str, Any]:
        return {
            "tabs": _TABS, "tab": self._tab, "home": str(self._own.home),
            "in_demo": self._ws is not self._own, "missing": missing_home(self._ws.home),
            "is_empty": self._is_empty, "was_cut_off": self._was_cut_off,
            "others": self._others() if self._tab == _PROMOTE else [],
        }  # fmt: skip

    def _on_refresh(self) -> None:
        self._on_tab(self._tab)

    def _on_tab(self, tab: str) -> None:
        self._tab, self._was_cut_off = tab, self._was_cut_off and tab != _REPLAY
        self._is_empty = tab == _PROMOTE and not self._home.traces.count(EVERYTHING)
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
        self._home, self._was_cut_off = self._ws._home, False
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
        with self._uploads.pop(name), self._reporting(), self._with_warnings():
            summary = self._ws.import_traces(path, progress=False).attrs["summary"]
            self._say(("good", summary.removeprefix("✓ ")))
        self._said = [(tone, text.replace(str(path), name)) for tone, text in self._said]
        self._on_tab(_PROMOTE)
