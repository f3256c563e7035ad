"""Turn agent traces into eval suites, replay them, and study the results in Jupyter."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pepe_nb.agents.agent import Agent as Agent
    from pepe_nb.agents.function_agent import FunctionAgent as FunctionAgent
    from pepe_nb.agents.server import PepeServer as PepeServer
    from pepe_nb.analysis.agreement import agreement as agreement
    from pepe_nb.analysis.agreement import disagreements as disagreements
    from pepe_nb.analysis.assertions import assertions as assertions
    from pepe_nb.analysis.compare import compare as compare
    from pepe_nb.analysis.diff import diff as diff
    from pepe_nb.analysis.loading import read_results as read_results
    from pepe_nb.analysis.pass_k import pass_k as pass_k
    from pepe_nb.analysis.summary import summary as summary
    from pepe_nb.checks.checks import register_check as register_check
    from pepe_nb.checks.grading import check as check
    from pepe_nb.demo.workspace import demo_workspace as demo_workspace
    from pepe_nb.errors import PepeError as PepeError
    from pepe_nb.importers.reader import read_traces as read_traces
    from pepe_nb.importers.registry import register_reader as register_reader
    from pepe_nb.models.model import Model as Model
    from pepe_nb.notes import PepeWarning as PepeWarning
    from pepe_nb.recording.recorder import tool as tool
    from pepe_nb.recording.turn import Turn as Turn
    from pepe_nb.reports.export import export as export
    from pepe_nb.reports.plot import plot as plot
    from pepe_nb.reports.report import report as report
    from pepe_nb.reports.scoreboard import scoreboard as scoreboard
    from pepe_nb.suites.case import Case as Case
    from pepe_nb.tools.copies import Copy as Copy
    from pepe_nb.tools.environment import Environment as Environment
    from pepe_nb.tools.environment import environment as environment
    from pepe_nb.tools.mcp import Mcp as Mcp
    from pepe_nb.traces.conversation import Conversation as Conversation
    from pepe_nb.traces.step import Step as Step
    from pepe_nb.traces.trace import Trace as Trace
    from pepe_nb.widgets.run_panel import RunPanel as RunPanel
    from pepe_nb.widgets.suite_editor import SuiteEditor as SuiteEditor
    from pepe_nb.widgets.trace_browser import TraceBrowser as TraceBrowser
    from pepe_nb.workspace.workspace import Workspace as Workspace

__version__ = "0.3.0"

# Names load on first use, so that the CLI and the pytest plugin start without pandas.
_HOMES = {
    "Agent": "agents.agent",
    "Case": "suites.case",
    "Conversation": "traces.conversation",
    "Copy": "tools.copies",
    "Environment": "tools.environment",
    "FunctionAgent": "agents.function_agent",
    "Mcp": "tools.mcp",
    "Model": "models.model",
    "PepeError": "errors",
    "PepeServer": "agents.server",
    "PepeWarning": "notes",
    "RunPanel": "widgets.run_panel",
    "Step": "traces.step",
    "SuiteEditor": "widgets.suite_editor",
    "Trace": "traces.trace",
    "TraceBrowser": "widgets.trace_browser",
    "Turn": "recording.turn",
    "Workspace": "workspace.workspace",
    "agreement": "analysis.agreement",
    "assertions": "analysis.assertions",
    "check": "checks.grading",
    "compare": "analysis.compare",
    "demo_workspace": "demo.workspace",
    "disagreements": "analysis.agreement",
    "diff": "analysis.diff",
    "environment": "tools.environment",
    "export": "reports.export",
    "pass_k": "analysis.pass_k",
    "plot": "reports.plot",
    "read_results": "analysis.loading",
    "read_traces": "importers.reader",
    "register_check": "checks.checks",
    "register_reader": "importers.registry",
    "report": "reports.report",
    "scoreboard": "reports.scoreboard",
    "summary": "analysis.summary",
    "tool": "recording.recorder",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'pepe_nb' has no attribute {name!r}")
    return getattr(_import_module(f"pepe_nb.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
