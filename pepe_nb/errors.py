"""The errors that pepe_nb raises, and the wording that many errors share."""

import difflib
import importlib
from collections.abc import Iterable
from types import ModuleType


class PepeError(Exception):
    """Something that pepe_nb can't do. The message names the cause and the fix."""


class Fault(PepeError):
    """A model, a server or a tool's server gave no answer.

    Attributes:
        scope: `case` if other cases may still work; `model` if none will until a person acts (key, quota,
            address); `server` if the provider is failing for now; `request` if it refused the request's
            form, which other cases share if they get the same message; `unsafe` if something really ran or
            was written, which stops the run at once.
    """

    def __init__(self, message: str, scope: str = "case") -> None:
        super().__init__(message)
        self.scope = scope


def describe(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    try:
        text = str(error)[:4000]
    except Exception:  # its own __str__ is broken
        text = ""
    return text if isinstance(error, PepeError) else f"{type(error).__name__}: {text}".removesuffix(": ")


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
