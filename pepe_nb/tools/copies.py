"""Throwaway copies of a folder or a SQLite file."""

import os
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from pepe_nb import limits
from pepe_nb.errors import PepeError
from pepe_nb.tools.environment import Environment
from pepe_nb.tools.states import is_database, is_journal, read_database


class Copy(Environment):
    """A throwaway copy of a SQLite file or a folder for each try. It yields the copy's `Path`.

    The original is only read, and may be in use. Its state is each table's rows, or each file's text.

    Example:
        ws.run("shop", agent=support, environment=pn.Copy("shop.db"))
    """

    source: Path

    def __init__(self, path: str | os.PathLike[str]) -> None:
        source = Path(path).expanduser().resolve()
        if not source.exists():
            raise PepeError(f"There is no {source} to copy. Give the path of a folder or a SQLite file.")
        if not source.is_dir():
            try:
                read_database(source).close()
            except sqlite3.Error as error:
                raise PepeError(
                    f"Can't copy {source} as a SQLite database: {error}. For other files, copy their folder."
                ) from None
        super().__init__(partial(_copied, source), Path)
        object.__setattr__(self, "source", source)

    def __repr__(self) -> str:
        return f"Copy({str(self.source)!r})"

    @property
    def label(self) -> str:
        return f"a copy of {self.source}"

    def redirected(self, text: str, value: Any) -> str:
        """A path of the original, alone or as in `--db=PATH` and `sqlite:///PATH`, becomes the copy's."""
        text = super().redirected(text, value)
        for start in (0, text.find("=") + 1, text.find(":///") + len(":///")):
            with suppress(OSError, ValueError, RuntimeError):  # it is no path
                path = Path(text[start:]).expanduser().resolve(strict=True)
                if text[start:] and path.is_relative_to(self.source):
                    return f"{text[:start]}{value / path.relative_to(self.source)}"
        return text

    @property
    def originals(self) -> list[Path]:
        return [self.source]


def as_environment(given: Any) -> Environment | None:
    """Whatever `environment=` takes."""
    if given is None or isinstance(given, Environment):
        return given
    return Copy(given) if isinstance(given, str | os.PathLike) else Environment(given)


@contextmanager
def _copied(source: Path, case: Any) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="pepe_nb-", ignore_cleanup_errors=True) as folder:
        copy = Path(folder).resolve() / source.name
        if source.is_dir():
            copy.mkdir()
            copy_inside(source, copy)
        else:
            _copy_database(source, copy)
        yield copy


def _copy_database(source: Path, copy: Path) -> None:
    with closing(read_database(source)) as original, closing(sqlite3.connect(copy)) as target:
        original.backup(target)


def copy_inside(source: Path, copy: Path) -> None:
    """Copy files and inner links. A link that leads out is left behind, so nothing can write through it."""
    size = 0
    for folder, folders, files in os.walk(source):
        for name in folders + files:
            old = Path(folder, name)
            new = copy / old.relative_to(source)
            if old.is_symlink():
                if (target := Path(os.path.realpath(old))).is_relative_to(source):
                    new.symlink_to(copy / target.relative_to(source))
            elif old.is_dir():
                new.mkdir()
            # A worktree's .git is a file that leads git to the original.
            elif old.is_file() and name != ".git" and not is_journal(old):
                status = old.stat()
                if (size := size + status.st_size) > limits.WORKSPACE_BYTES:
                    most = limits.WORKSPACE_BYTES // limits.MB
                    raise PepeError(f"{source.name} is over the {most} MB that can be copied")
                if is_database(old):
                    _copy_database(old, new)
                else:
                    shutil.copyfile(old, new)
                new.chmod(status.st_mode & 0o777 | 0o600)
