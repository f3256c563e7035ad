"""Loading what a command line names: the user's module, or an agent or environment in one."""

import importlib
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from pepe_nb.errors import PepeError, describe, unknown
from pepe_nb.tools.copies import as_environment
from pepe_nb.tools.environment import Environment


def import_module(name: str) -> ModuleType:
    """Import a module of the user's, by dotted name or by file, as `python -m` would find it."""
    folder, file = Path.cwd(), Path(name).resolve() if name.endswith(".py") else None
    if file:
        folder, name = file.parent, file.stem
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
    try:
        module = importlib.import_module(name)
    except (Exception, SystemExit) as error:  # a script's sys.exit(0) must not become ours
        raise PepeError(f"Can't import {name} from {folder}: {describe(error)}") from error
    if file and Path(getattr(module, "__file__", None) or "").resolve() != file:
        raise PepeError(f"Can't import {file}: another module is already called {name}. Rename the file.")
    return module


def import_environment(reference: str) -> Environment | None:
    """The environment at `module:name`, or a copy of the folder or SQLite file at a path."""
    is_name = ":" in reference and reference.rpartition(":")[2].replace(".", "").isidentifier()
    if Path(reference).expanduser().exists() or not is_name:
        return as_environment(reference)
    return as_environment(import_agent(reference, "environment"))


def import_agent(reference: str, what: str = "agent") -> Any:
    """What `module:name` refers to."""
    module, _, path = reference.rpartition(":")
    found: Any = import_module(module)
    for name in path.split("."):
        if not hasattr(found, name):
            raise PepeError(f"In {module}: {unknown(what, name, (n for n in dir(found) if n[0] != '_'))}")
        found = getattr(found, name)
    return found
