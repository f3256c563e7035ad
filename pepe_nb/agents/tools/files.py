"""read_file, write_file and list_dir, confined to a throwaway copy of the agent's workspace."""

import os
import shutil
import tempfile
from itertools import islice
from pathlib import Path

from pepe_nb import limits
from pepe_nb.errors import PepeError


class Denied(Exception):
    """A guard stopped the call, so it does not count as having reached its tool."""


class Sandbox:
    """One try's view of a workspace: the original until something may write, and a copy from then on."""

    def __init__(self, source: Path | None) -> None:
        self._source = source.resolve() if source and source.is_dir() else None
        self._copy: tempfile.TemporaryDirectory[str] | None = None

    @property
    def copied(self) -> bool:
        return self._copy is not None

    def root(self, *, writing: bool) -> Path:
        if self._source and not writing and not self._copy:
            return self._source
        if not self._copy:
            copy = tempfile.TemporaryDirectory(prefix="pepe_nb-", ignore_cleanup_errors=True)
            if self._source:
                _copy_inside(self._source, Path(copy.name))
            self._copy = copy
        return Path(self._copy.name).resolve()

    def locate(self, path: str, *, writing: bool = False) -> Path:
        root, given = self.root(writing=writing), Path(path)
        if self._source and given.is_relative_to(self._source):
            given = given.relative_to(self._source)
        target = Path(os.path.realpath(root / given))
        # After a looping link, realpath stops following links, so a real path is one that it leaves alone.
        if not target.is_relative_to(root) or os.path.realpath(target) != str(target):
            raise Denied(f"{path} is outside the agent's workspace")
        return target

    def discard(self) -> None:
        if self._copy:
            self._copy.cleanup()


def read_file(sandbox: Sandbox, path: str, offset: int = 1, limit: int = 0) -> str:
    """Read a file. offset and limit select lines."""
    if not (target := sandbox.locate(path)).is_file():
        raise PepeError(f"there is no file {path}")
    first, kept, size = max(offset, 1) - 1, [], 0
    with target.open(encoding="utf-8-sig", errors="replace") as file:
        lines = iter(lambda: file.readline(limits.TOOL_OUTPUT_CHARS + 1), "")
        for line in islice(lines, first, first + limit if limit > 0 else None):
            kept.append(line)
            if (size := size + len(line)) > limits.TOOL_OUTPUT_CHARS:
                break
    return "".join(kept)


def write_file(sandbox: Sandbox, path: str, content: str) -> str:
    """Write text to a file."""
    target = sandbox.locate(path, writing=True)
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(content.encode(errors="replace"))
    except OSError as error:
        raise PepeError(f"can't write {path}: {error.strerror}") from None
    return f"Saved {path}"


def list_dir(sandbox: Sandbox, path: str = ".") -> str:
    """List the files in a folder."""
    if not (target := sandbox.locate(path)).is_dir():
        raise PepeError(f"there is no folder {path}")
    return "\n".join(sorted(entry.name + "/" * entry.is_dir() for entry in target.iterdir())) or "(empty)"


def _copy_inside(source: Path, copy: Path) -> None:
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
            elif old.is_file():
                status = old.stat()
                if (size := size + status.st_size) > limits.WORKSPACE_BYTES:
                    most = limits.WORKSPACE_BYTES // limits.MB
                    raise Denied(f"the workspace is over the {most} MB that can be copied")
                shutil.copyfile(old, new)
                new.chmod(status.st_mode & 0o777 | 0o600)
