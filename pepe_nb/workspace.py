"""The front door: one home folder, with its traces, suites and runs as DataFrames."""

import os
from pathlib import Path

from pepe_nb.front.curating import Curating
from pepe_nb.front.editing import Editing
from pepe_nb.front.exploring import Exploring
from pepe_nb.front.importing import Importing
from pepe_nb.front.labelling import Labelling
from pepe_nb.front.promoting import Promoting
from pepe_nb.front.recording import Recorder
from pepe_nb.front.running import Running
from pepe_nb.home import Home


class Workspace(Exploring, Labelling, Importing, Recorder, Promoting, Editing, Curating, Running):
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
