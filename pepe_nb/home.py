"""A home folder's suites, traces and history, without pandas. Each Workspace has one."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pepe_nb.errors import PepeError
from pepe_nb.importers.formats.pepe import PepeHome
from pepe_nb.store.database import Database
from pepe_nb.store.history import History, Responses
from pepe_nb.store.traces import TraceIndex
from pepe_nb.suites.files import SuiteFiles
from pepe_nb.tools.kinds import ToolKinds, read_kinds

if TYPE_CHECKING:
    from pepe_nb.agents.config import Config


class Home:
    def __init__(self, path: str | os.PathLike[str] | None = None, *, allow_exec: bool = False) -> None:
        usual = Path(os.environ.get("PEPE_HOME") or "~/.pepe").expanduser().resolve()
        self.path = usual if path is None else Path(path).expanduser().resolve()
        if self.path.is_file():
            raise PepeError(
                f"{self.path} is a file, and a home is a folder. To read a trace file, import it."
            )
        # PEPE_CONFIG goes with the home that Pepe would use, not with another one such as the demo.
        moved = os.environ.get("PEPE_CONFIG") if self.path == usual else None
        self.config_path = Path(moved).expanduser() if moved else self.path / "config.json"
        self.allow_exec = allow_exec
        # Python agents that cases may name, as the demo's do. Each is imported only when it is cast.
        self.functions: dict[str, Callable[[], Callable[..., Any]]] = {}
        self.database = database = Database(self.path / "pepe_nb" / "store.db")
        self.suites = SuiteFiles(self.path)
        self.traces = TraceIndex(database, self.path, PepeHome(self.path))
        self.history = History(database)
        self.responses = Responses(database)

    def config(self) -> "Config":
        """config.json as it is now, so that an edit counts in the next run."""
        from pepe_nb.agents.config import Config  # slow to import, and listing suites doesn't need it

        return Config(self.config_path, self.path, allow_exec=self.allow_exec)

    def declared_kinds(self) -> dict[str, str]:
        """What tools declared in any trace. It holds for a log of the same tools, which can't say."""
        return {tool.name: tool.declared for tool in self.traces.tools() if tool.declared}

    def kinds(self) -> ToolKinds:
        """The tool kinds as they are now."""
        return read_kinds(self.path)
