"""`pepe-nb demo`, `lab` and `dashboard`."""

import os
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from pepe_nb.cli import flags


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
    raise Exit(launch.lab(folder, extra))


def dashboard(
    args: Annotated[list[str] | None, Argument(metavar="ARG", help="Voila's flags.")] = None,
    home: flags.Home = None,
) -> None:
    """Browse traces, edit suites and run them in a web page.

    Flags that are not listed here go to Voila.
    """
    from pepe_nb.demo import launch

    raise Exit(launch.dashboard(home, list(args or ())))


COMMANDS = {"demo": demo, "lab": lab, "dashboard": dashboard}
