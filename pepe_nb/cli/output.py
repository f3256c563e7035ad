"""What commands share in how they print and end."""

import json
import os
import shlex
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pepe_nb.runs.printing import say

if TYPE_CHECKING:
    from pepe_nb.workspace.workspace import Workspace

FAILED, USAGE, INTERRUPTED = 1, 2, 130


def workspace(home: Path | None, *, allow_exec: bool = False) -> "Workspace":
    from pepe_nb.workspace.workspace import Workspace

    return Workspace(home, allow_exec=allow_exec)


def note(*notes: str) -> None:
    for text in notes:
        say(f"! {text}", "yellow", error=True)


def print_json(value: Any) -> None:
    """ASCII alone, so any console can take it. NaN, which a model's tool arguments can hold, becomes null."""
    strict = json.loads(json.dumps(value, default=str), parse_constant=lambda name: None)
    say(json.dumps(strict, indent=2).replace("\x7f", "\\u007f"))


def dated(row: dict[str, Any]) -> dict[str, Any]:
    """The row with its time as ISO text."""
    return row | {"at": None if row["at"] is None else datetime.fromtimestamp(row["at"], UTC).isoformat()}


def aligned(rows: Iterable[Sequence[str]]) -> list[str]:
    """Lines whose columns line up."""
    table = list(rows)
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in table]


def command_line(home: Path | None, *words: str) -> str:
    """A command to paste, which keeps the `--home` that this one was given."""
    return shlex.join(["pepe-nb", *words, *(["--home", str(home)] if home else [])])


@contextmanager
def stdout_kept_for_json(wanted: bool) -> Iterator[None]:
    """Send to stderr whatever is printed meanwhile, by us, by the user's code or by its subprocesses."""
    if not wanted:
        yield
        return
    stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(stdout, 1)
        os.close(stdout)
