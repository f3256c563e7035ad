"""Turn agent traces into eval suites, replay them, and study the results in Jupyter."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pepe_nb.agents.agent import Agent as Agent
    from pepe_nb.agents.server import PepeServer as PepeServer
    from pepe_nb.analysis.assertions import assertions as assertions
    from pepe_nb.analysis.compare import compare as compare
    from pepe_nb.analysis.diff import diff as diff
    from pepe_nb.analysis.export import export as export
    from pepe_nb.analysis.loading import read_results as read_results
    from pepe_nb.analysis.pass_k import pass_k as pass_k
    from pepe_nb.analysis.plot import plot as plot
    from pepe_nb.analysis.report import report as report
    from pepe_nb.analysis.scoreboard import scoreboard as scoreboard
    from pepe_nb.analysis.summary import summary as summary
    from pepe_nb.demo.workspace import demo_workspace as demo_workspace
    from pepe_nb.errors import PepeError as PepeError
    from pepe_nb.errors import PepeWarning as PepeWarning
    from pepe_nb.models.model import Model as Model
    from pepe_nb.suites.case import Case as Case
    from pepe_nb.suites.checks import register_check as register_check
    from pepe_nb.suites.grading import check as check
    from pepe_nb.traces.importers.reader import read_traces as read_traces
    from pepe_nb.traces.recording import tool as tool
    from pepe_nb.traces.trace import Trace as Trace
    from pepe_nb.widgets.run_panel import RunPanel as RunPanel
    from pepe_nb.widgets.suite_editor import SuiteEditor as SuiteEditor
    from pepe_nb.widgets.trace_browser import TraceBrowser as TraceBrowser
    from pepe_nb.workspace import Workspace as Workspace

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
    "read_results": "analysis.loading",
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
