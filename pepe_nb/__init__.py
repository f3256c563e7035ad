"""Turn agent traces into eval suites, replay them, and study the results in Jupyter."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pepe_nb.errors import PepeError, PepeWarning

__version__ = "0.1.0"

# Names load on first use, so that the CLI and the pytest plugin start without pandas.
_HOMES = {
    "Agent": "agents.agent",
    "Case": "suites.case",
    "Model": "models.model",
    "PepeError": "errors",
    "PepeServer": "agents.server",
    "PepeWarning": "errors",
    "RunPanel": "widgets.run_panel",
    "SuiteEditor": "widgets.suite_editor",
    "Trace": "traces.trace",
    "TraceBrowser": "widgets.trace_browser",
    "Workspace": "workspace",
    "assertions": "analysis.assertions",
    "check": "suites.grading",
    "compare": "analysis.compare",
    "demo_workspace": "demo.workspace",
    "diff": "analysis.diff",
    "export": "analysis.export",
    "pass_k": "analysis.pass_k",
    "plot": "analysis.plot",
    "read_results": "analysis.export",
    "read_traces": "traces.importers.reader",
    "register_check": "suites.checks",
    "report": "analysis.report",
    "scoreboard": "analysis.scoreboard",
    "summary": "analysis.summary",
    "tool": "traces.recording",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'pepe_nb' has no attribute {name!r}")
    return getattr(_import_module(f"pepe_nb.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
