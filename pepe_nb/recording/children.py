"""Hearing of marked tools that run in a child process, where no turn can follow them.

Each open replay has a file, in a folder that children know from their environment. A child writes the
tool's name to every file there. No file is touched outside a replay.
"""

import os
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pepe_nb.traces.trace import new_id

_VARIABLE = "PEPE_NB_PARENT"
_HELD = ".held"  # that replay answers calls from recordings
_ADD_TO = os.O_WRONLY | os.O_APPEND  # and never create, since that replay may have just ended
_token, _lock = new_id(), threading.Lock()


def _forked() -> None:
    global _token, _lock
    _token, _lock = new_id(), threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forked)


def introduce() -> None:
    """Tell later children who their parent is. A pool may be started long before any replay."""
    os.environ.setdefault(_VARIABLE, _token)


@contextmanager
def listening(heard: Callable[[str], None], *, held: bool) -> Iterator[None]:
    """At the end, pass on the name of each marked tool that a child called meanwhile."""
    os.environ[_VARIABLE] = _token
    folder = _folder(_token)
    file = folder / (new_id() + (_HELD if held else ""))
    with _lock:
        folder.mkdir(mode=0o700, exist_ok=True)
        file.touch()
    try:
        yield
    finally:
        names = file.read_text("utf-8", "replace").splitlines()
        with _lock, suppress(OSError):  # other replays are still open
            file.unlink()
            folder.rmdir()
        for name in dict.fromkeys(names):
            heard(name)


def tell_parent(name: str) -> bool:
    """Report a call to the parent's open replays. Returns whether one of them forbids running it."""
    held = False
    if (parent := os.environ.get(_VARIABLE, _token)) != _token:
        with suppress(OSError):  # no replay is open
            for file in _folder(parent).iterdir():
                held = held or file.suffix == _HELD
                with suppress(OSError), os.fdopen(os.open(file, _ADD_TO), "wb") as log:
                    log.write(f"{name}\n".encode())
    return held


def _folder(token: str) -> Path:
    return Path(tempfile.gettempdir(), f"pepe_nb-{token}")
