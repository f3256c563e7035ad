"""The one error and the one warning that pepe_nb raises."""

import difflib
import importlib
import inspect
import warnings
from collections.abc import Iterable
from types import ModuleType


class PepeError(Exception):
    """Something that pepe_nb can't do. The message names the cause and the fix."""


class PepeWarning(UserWarning):
    """Something worked, but probably not as you meant."""


def warn(notes: Iterable[str]) -> None:
    """Raise each note as a warning, pointing at the code that called into pepe_nb."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith("pepe_nb."):
        frame, level = frame.f_back, level + 1
    for note in notes:
        warnings.warn(note, PepeWarning, stacklevel=level)


def closest(word: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    """The known name most like `word`, in any letter case."""
    names = {name.lower(): name for name in known}
    return next((names[name] for name in difflib.get_close_matches(word.lower(), names, 1, cutoff)), None)


def unknown(what: str, word: str, known: Iterable[str]) -> str:
    """Say that `word` is not a known name, with the likely one or else the choices."""
    names = sorted(known)
    text = f"unknown {what} {word!r}."
    if guess := closest(word, names):
        return f"{text} Did you mean {guess!r}?"
    more = ", ..." if len(names) > 20 else ""
    return f"{text} Known: {', '.join(names[:20])}{more}." if names else text


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise PepeError(
            f"{module} is not installed; it comes with the '{extra}' extra. In your clone of pepe_nb, run: "
            f'pip install ".[{extra}]"  (or, from git: pip install "pepe-nb[{extra}] @ git+URL")'
        ) from error
