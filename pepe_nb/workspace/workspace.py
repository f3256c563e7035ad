"""The front door: one home folder, with its traces, suites and runs as DataFrames."""

import os
from pathlib import Path

from pepe_nb.home import Home
from pepe_nb.workspace.curating import Curating
from pepe_nb.workspace.deleting import Deleting
from pepe_nb.workspace.editing import Editing
from pepe_nb.workspace.examining import Examining
from pepe_nb.workspace.exploring import Exploring
from pepe_nb.workspace.history import CaseHistory
from pepe_nb.workspace.importing import Importing
from pepe_nb.workspace.labelling import Labelling
from pepe_nb.workspace.learning import Learning
from pepe_nb.workspace.promoting import Promoting
from pepe_nb.workspace.recording import Recorder
from pepe_nb.workspace.running import Running
from pepe_nb.workspace.topics import OverTime
from pepe_nb.workspace.workbench import Workbench


class Workspace(
    Exploring,
    Labelling,
    Importing,
    Recorder,
    Promoting,
    Learning,
    Editing,
    OverTime,
    Curating,
    Running,
    CaseHistory,
    Examining,
    Deleting,
    Workbench,
):
    """A folder of traces, suites and results: a Pepe home, or any folder. Nothing is made until it is needed.

    Example:
        ws = pn.Workspace()
        ws.promote(ws.traces(outcome="ok").id[0], suite="support")
        pn.summary(ws.run("support", models=["a", "b"]))

    Args:
        home: By default `$PEPE_HOME`, else `~/.pepe`.
        allow_exec: Let config.json run commands: its `exec:` secrets, and its agents' MCP servers.
    """

    def __init__(self, home: str | os.PathLike[str] | None = None, *, allow_exec: bool = False) -> None:
        self._home = Home(home, allow_exec=allow_exec)
        self._use_flags()
        self._use_topics()

    @property
    def home(self) -> Path:
        """The folder."""
        return self._home.path

    @property
    def allow_exec(self) -> bool:
        """Whether config.json may run commands."""
        return self._home.allow_exec

    def __repr__(self) -> str:
        return f"Workspace({str(self.home)!r})"
