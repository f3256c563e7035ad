"""Pepe's secret references: `${NAME}`, `file:PATH` and `exec:COMMAND`."""

import os
import re
import subprocess
from pathlib import Path

from pepe_nb.errors import PepeError

_VARIABLE = re.compile(r"\$\{([A-Z0-9_]+)\}")
_EXEC_SECONDS = 15


def unset_variables(reference: str) -> list[str]:
    return [name for name in _VARIABLE.findall(reference) if name not in os.environ]


def resolve(reference: str, *, allow_exec: bool, gaps: bool = False) -> str:
    """The value that a reference stands for.

    Args:
        gaps: As in Pepe, an unset variable inside longer text is empty and not an error.
    """
    if reference.startswith("file:"):
        path = Path(reference.removeprefix("file:").strip()).expanduser()
        try:
            return path.read_text("utf-8-sig").strip()
        except (OSError, UnicodeError) as error:
            raise PepeError(f"can't read {path} ({getattr(error, 'strerror', 'not UTF-8 text')}).") from None
    if reference.startswith("exec:"):
        if not allow_exec:
            raise PepeError(
                "an exec: secret runs a shell command. "
                "Allow that with Workspace(allow_exec=True) or --allow-exec."
            )
        try:
            command = reference.removeprefix("exec:")
            done = subprocess.run(command, shell=True, capture_output=True, timeout=_EXEC_SECONDS, check=True)
        except subprocess.SubprocessError as error:  # its text would repeat the command, which may hold a key
            raise PepeError(
                f"its exec: command failed ({type(error).__name__}). Try it in a shell."
            ) from None
        return done.stdout.decode(errors="replace").strip()
    return expand(reference, gaps=gaps)


def expand(reference: str, *, gaps: bool = False) -> str:
    if (unset := unset_variables(reference)) and (not gaps or _VARIABLE.fullmatch(reference)):
        raise PepeError(f"the environment variable {unset[0]} is not set. Set it and try again.")
    return _VARIABLE.sub(lambda found: os.environ.get(found[1], ""), reference)
