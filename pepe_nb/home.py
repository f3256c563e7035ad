"""A home folder's suites, traces and history, without pandas. The CLI, widgets and Workspace share it."""

import os
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from pepe_nb.checks.kinds import ToolKinds, read_kinds
from pepe_nb.errors import PepeError
from pepe_nb.store.database import Database
from pepe_nb.store.history import History
from pepe_nb.store.responses import Responses
from pepe_nb.store.traces import TraceIndex
from pepe_nb.suites.case import Case
from pepe_nb.suites.files import BUNDLED, SuiteFiles, suite_name
from pepe_nb.suites.promotion import make_case
from pepe_nb.traces.trace import Trace

if TYPE_CHECKING:
    from pepe_nb.agents.config import Config


class Promotion(NamedTuple):
    case: Case
    suite: str
    added: bool  # False if the suite already held this trace
    notes: list[str]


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
        database = Database(self.path / "pepe_nb" / "store.db")
        self.suites = SuiteFiles(self.path)
        self.traces = TraceIndex(database, self.path)
        self.history = History(database)
        self.responses = Responses(database)

    def config(self) -> "Config":
        """config.json as it is now, so that an edit counts in the next run."""
        from pepe_nb.agents.config import Config  # it brings httpx, which listing suites doesn't need

        return Config(self.config_path, self.path, allow_exec=self.allow_exec)

    def kinds(self) -> ToolKinds:
        """The tool kinds as they are now."""
        return read_kinds(self.path)

    def promote(self, trace: Trace | str, suite: str = "recorded", **options: Any) -> Promotion:
        """Add a trace to a suite, once. `options` are those of `make_case`."""
        suite = suite_name(suite)
        case, notes = make_case(trace if isinstance(trace, Trace) else self.traces.get(str(trace)), **options)
        with self.suites.edit(suite) as entries:
            if held := next(
                (entry for entry in entries if str(entry.get("from_trace")) == case.from_trace), None
            ):
                kept = Case(**held)
                asked = any(options.values()) and kept.to_dict() != case.to_dict()
                note = f"Suite {suite!r} already holds this trace as {kept.name!r}, which was left as it is."
                return Promotion(
                    kept, suite, False, [f"{note} Remove it first to change it."] if asked else []
                )
            if suite not in self.suites.own() and (BUNDLED / f"{suite}.json").exists():
                notes.append(f"Your new suite {suite!r} hides the bundled suite of that name.")
            entries.append(case.to_dict())
        return Promotion(case, suite, True, notes)

    def promoted(self) -> dict[str, list[tuple[str, Case]]]:
        """The suites and cases that hold each promoted trace, by trace id. Broken suites are passed over."""
        found: dict[str, list[tuple[str, Case]]] = {}
        for suite in self.suites.own():
            with suppress(PepeError):
                for case in self.suites.load(suite):
                    if case.from_trace:
                        found.setdefault(case.from_trace, []).append((suite, case))
        return found
