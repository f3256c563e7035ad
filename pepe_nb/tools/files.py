"""read_file, write_file and list_dir, confined to a throwaway copy of the agent's workspace."""

import asyncio
import os
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import ContextVar
from itertools import islice
from pathlib import Path

from pepe_nb import limits
from pepe_nb.errors import PepeError
from pepe_nb.tools.copies import Copy, copy_inside
from pepe_nb.tools.environment import TryEnvironment
from pepe_nb.tools.threads import in_thread
from pepe_nb.tools.tool import Denied

folder: ContextVar["Folder"] = ContextVar("folder")


@asynccontextmanager
async def working_in(workspace: Path | None, environment: TryEnvironment) -> AsyncIterator[None]:
    """Give the built-in tools their folder for one try: the environment's, if it is one."""
    if isinstance(environment.value, Path) and environment.value.is_dir():
        given = environment.rules.environment
        own = Folder(given.source if isinstance(given, Copy) else None, environment.value.resolve())
    else:
        own = Folder(workspace.resolve() if workspace and workspace.is_dir() else None)
    token = folder.set(own)
    try:
        yield
    finally:
        folder.reset(token)
        if own.temporary:
            await asyncio.shield(in_thread(own.temporary.cleanup))


class Folder:
    """The original until something may write, and a copy from then on."""

    def __init__(self, source: Path | None, copy: Path | None = None) -> None:
        self._source, self._copy = source, copy
        self.temporary: tempfile.TemporaryDirectory[str] | None = None

    def root(self, *, writing: bool) -> Path:
        if self._source and not writing and not self._copy:
            return self._source
        if not self._copy:
            self.temporary = tempfile.TemporaryDirectory(prefix="pepe_nb-", ignore_cleanup_errors=True)
            copy = Path(self.temporary.name).resolve()
            if self._source:
                copy_inside(self._source, copy)
            self._copy = copy
        return self._copy

    def locate(self, path: str, *, writing: bool = False) -> Path:
        root, given = self.root(writing=writing), Path(path)
        if self._source and given.is_relative_to(self._source):
            given = given.relative_to(self._source)
        target = Path(os.path.realpath(root / given))
        # After a looping link, realpath stops following links, so a real path is one that it leaves alone.
        if not target.is_relative_to(root) or os.path.realpath(target) != str(target):
            raise Denied(f"{path} is outside the agent's workspace")
        return target


def read_file(path: str, offset: int = 1, limit: int = 0) -> str:
    """Read a file. offset and limit select lines."""
    if not (target := folder.get().locate(path)).is_file():
        raise PepeError(f"there is no file {path}")
    first, kept, size = max(offset, 1) - 1, [], 0
    with target.open(encoding="utf-8-sig", errors="replace") as file:
        lines = iter(lambda: file.readline(limits.TOOL_OUTPUT_CHARS + 1), "")
        for line in islice(lines, first, first + limit if limit > 0 else None):
            kept.append(line)
            if (size := size + len(line)) > limits.TOOL_OUTPUT_CHARS:
                break
    return "".join(kept)


def write_file(path: str, content: str) -> str:
    """Write text to a file."""
    target = folder.get().locate(path, writing=True)
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(content.encode(errors="replace"))
    except OSError as error:
        raise PepeError(f"can't write {path}: {error.strerror}") from None
    return f"Saved {path}"


def list_dir(path: str = ".") -> str:
    """List the files in a folder."""
    if not (target := folder.get().locate(path)).is_dir():
        raise PepeError(f"there is no folder {path}")
    return "\n".join(sorted(entry.name + "/" * entry.is_dir() for entry in target.iterdir())) or "(empty)"
