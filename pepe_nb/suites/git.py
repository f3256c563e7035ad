"""The merge driver as git sees it: installing it, and leaving its result in git's form."""

import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from pepe_nb.errors import PepeError
from pepe_nb.jsonio import write_atomically
from pepe_nb.suites.merging import merge_marks, merge_suites, says_the_same

_SETTING = "merge.pepe-nb.driver"
_ATTRIBUTES = (b"/*.json merge=pepe-nb", b"/tool_kinds.toml merge=pepe-nb")
_BY_LINE = ("merge-file", "-L", "ours", "-L", "base", "-L", "theirs")


def install(folder: Path) -> list[str]:
    """Have git merge the files in `folder` with the driver. Returns those that are in conflict now."""
    nearest = next(path for path in (folder, *folder.parents) if path.is_dir())
    if (found := _git("-C", nearest, "rev-parse", "--show-toplevel")).returncode:
        raise PepeError(
            f"git can't be set up for {folder}: {_said(found)}. "
            "Give the home that is inside your repository, with --home or $PEPE_HOME."
        )
    path = folder / ".gitattributes"
    lines = path.read_bytes().splitlines() if path.exists() else []
    if missing := [line for line in _ATTRIBUTES if line not in lines]:
        write_atomically(path, b"\n".join([*lines, *missing, b""]))
    # -P keeps the branch's own Python files out. If this Python is gone, a driver that only failed
    # would leave our side alone in the file with no marks, and their cases would be lost.
    python = f"{shlex.quote(Path(sys.executable).as_posix())} -P".replace("%", "%%")
    driver = (
        f"if {python} -c 'import pepe_nb.cli.main' 2>/dev/null; "
        f"then {python} -m pepe_nb merge -- %O %A %B %P; "
        f"else git {' '.join(_BY_LINE)} %A %O %B; fi"
    )
    if (done := _git("-C", folder, "config", "--local", _SETTING, driver)).returncode:
        raise PepeError(f"git's settings can't be written: {_said(done)}.")
    unmerged = _git("-C", folder, "diff", "--name-only", "--relative", "--diff-filter=U", "-z").stdout
    return [str(folder / name) for name in unmerged.decode(errors="replace").split("\0") if name]


def merge(base: Path, ours: Path, theirs: Path, path: Path) -> str | None:
    """Leave in `ours` the merge of three versions of `path`. Returns what is in conflict, if anything."""
    by_line, clean = _merge_lines(ours, base, theirs)
    marks = path.suffix == ".toml"
    try:
        merged = merge_marks(base, ours, theirs) if marks else merge_suites(base, ours, theirs, path)
    except PepeError as error:
        write_atomically(ours, by_line)
        return None if clean else f"merged by lines, since a version can't be read: {error}"
    with tempfile.TemporaryDirectory() as folder:
        one, empty, two = (Path(folder, name) for name in ("ours", "base", "theirs"))
        for file, data in ((one, merged.ours), (empty, b""), (two, merged.theirs)):
            file.write_bytes(data)
        if merged.conflicts:  # with no base, git marks just the lines in which the two differ
            write_atomically(ours, _merge_lines("--no-diff3", one, empty, two)[0])
            return "; ".join(merged.conflicts)
        one.write_bytes(by_line)  # git's own result keeps a layout that was made by hand
        write_atomically(ours, by_line if not marks and says_the_same(one, merged.ours) else merged.ours)
    return None


def _merge_lines(*args: str | Path) -> tuple[bytes, bool]:
    done = _git(*_BY_LINE, "--stdout", *args)
    if not 0 <= done.returncode <= 127:  # up to that, it counts conflicts
        raise PepeError(f"git can't merge the file: {_said(done)}.")
    return done.stdout, not done.returncode


def _git(*args: str | Path) -> "subprocess.CompletedProcess[bytes]":
    try:
        return subprocess.run(["git", *map(str, args)], capture_output=True, check=False)
    except OSError as error:
        raise PepeError(f"Can't run git: {error.strerror}. Install it, or add it to PATH.") from None


def _said(done: "subprocess.CompletedProcess[bytes]") -> str:
    return done.stderr.decode(errors="replace").strip().removeprefix("fatal: ").partition("\n")[0]
