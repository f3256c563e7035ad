"""`pepe-nb demo`, `lab` and `dashboard`."""

import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from pepe_nb import limits
from pepe_nb.cli import flags
from pepe_nb.cli.arguments import choose_agent, choose_environment, import_checks, split_commas

if TYPE_CHECKING:
    from pepe_nb.widgets.dashboard import Dashboard

_DASHBOARD_FLAGS = "PEPE_NB_DASHBOARD"  # how they reach its kernels


def demo(
    recorded: Annotated[
        bool, Option("--recorded", help="Use the model's stored responses: seconds, and no download.")
    ] = False,
    home: Annotated[Path | None, Option(hidden=True)] = None,  # taken as everywhere, and left untouched
) -> None:
    """Watch the whole loop on a local model, in a temporary home."""
    from pepe_nb.demo.story import tell

    tell(recorded)


def lab(
    args: Annotated[
        list[str] | None, Argument(metavar="ARG", help="A folder, then JupyterLab's flags.")
    ] = None,
    home: flags.Home = None,
) -> None:
    """Open the example notebooks in JupyterLab.

    They are copied into the folder, if one comes first. Flags that are not listed here go to JupyterLab.
    """
    from pepe_nb.demo import launch

    extra = list(args or ())
    folder = Path(extra.pop(0)) if extra and not extra[0].startswith("-") else None
    if home:
        os.environ["PEPE_HOME"] = str(home.expanduser().resolve())  # for pn.Workspace() in the kernels
    launch.lab(folder, extra)


def dashboard(
    args: Annotated[list[str] | None, Argument(metavar="ARG", help="Voila's flags.")] = None,
    agent: flags.Agent = None,
    models: Annotated[
        list[str] | None, Option("--models", "--model", metavar="A,B", help="Connections or provider:model.")
    ] = None,
    allow_tools: flags.AllowTools = None,
    tool_results: flags.ToolResults = "auto",
    environment: flags.Environment = None,
    judge_model: flags.JudgeModel = None,
    timeout: flags.Timeout = limits.CASE_SECONDS,
    checks: flags.Checks = None,
    allow_exec: flags.AllowExec = False,
    home: flags.Home = None,
) -> None:
    """Read and label traces, edit suites and run them in a web page.

    Flags that are not listed here go to Voila.
    """
    from pepe_nb.demo import launch
    from pepe_nb.runs.options import Options

    given = {
        "folder": str(Path.cwd()),
        "agent": agent,
        "environment": environment,
        "checks": checks,
        "allow_exec": allow_exec,
        "options": {
            "allow_tools": split_commas(allow_tools) or [],
            "tool_results": tool_results,
            "models": split_commas(models),
            "judge_model": judge_model,
            "timeout": timeout,
        },
    }
    Options(**_run_options(given))  # a mistake is reported here, and not on the page
    os.environ[_DASHBOARD_FLAGS] = json.dumps(given)
    launch.dashboard(home, list(args or ()))


def dashboard_page() -> "Dashboard":
    """What the dashboard's notebook shows: the home, with the flags that the command was given."""
    from pepe_nb.widgets.dashboard import Dashboard
    from pepe_nb.workspace.workspace import Workspace

    if not (given := json.loads(os.environ.get(_DASHBOARD_FLAGS, "null"))):
        return Dashboard(Workspace(), {})
    os.chdir(given["folder"])  # the kernel starts beside the notebook, and the user's modules are not there
    return Dashboard(Workspace(allow_exec=given["allow_exec"]), _run_options(given))


def _run_options(given: dict[str, Any]) -> dict[str, Any]:
    import_checks(given["checks"])
    agent, environment = choose_agent(given["agent"], None, None), choose_environment(given["environment"])
    return {**given["options"], "agent": agent, "environment": environment}


COMMANDS = {"demo": demo, "lab": lab, "dashboard": dashboard}
