"""What the user should know, as values, and how a call's notes become one warning."""

import functools
import inspect
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import ParamSpec, TypeVar

from pepe_nb.text import printable
from pepe_nb.wording import WORDING

P = ParamSpec("P")
R = TypeVar("R")

_MOST_SUBJECTS = 12


@dataclass(frozen=True, init=False)
class Note:
    """Something that the user should know.

    Attributes:
        code: Its kind, a key of `WORDING`. Code branches on this, and never on the text.
        subject: What it is about, such as a tool, a case or a file.
        facts: The other values that its wording names.
    """

    code: str
    subject: str
    facts: tuple[tuple[str, object], ...]

    def __init__(self, code: str, subject: str = "", **facts: object) -> None:
        vars(self).update(code=code, subject=subject, facts=tuple(facts.items()))

    @property
    def routine(self) -> bool:
        return WORDING[self.code].routine

    def __str__(self) -> str:
        return _line([self])


class PepeWarning(UserWarning):
    """Something worked, but probably not as you meant. `notes` holds what it says, as values."""

    notes: tuple[Note, ...] = ()


def lines(notes: Iterable[Note], *, on_a_page: bool = False) -> list[str]:
    """A line for the notes that differ only in their subject. Those with something to do come first."""
    groups: dict[object, list[Note]] = {}
    for note in sorted(notes, key=lambda note: (note.routine, not WORDING[note.code].do)):
        groups.setdefault((note.code, note.facts), []).append(note)
    return [_line(group, on_a_page) for group in groups.values()]


def _line(alike: list[Note], on_a_page: bool = False) -> str:
    subjects = list(dict.fromkeys(note.subject for note in alike))
    named = ", ".join(subjects[:_MOST_SUBJECTS])
    if len(subjects) > _MOST_SUBJECTS:
        named += f" and {len(subjects) - _MOST_SUBJECTS:,} more"
    wording = WORDING[alike[0].code]
    do = wording.on_a_page if on_a_page and wording.on_a_page is not None else wording.do
    template = f"{do} {wording.what}".strip()
    if named.endswith((".", "?", "!")):  # a case is often named after a sentence
        template = template.replace("{subject}.", "{subject}")
    return template.format(subject=named, **dict(alike[0].facts))


_gathering: ContextVar[list[Note] | None] = ContextVar("notes", default=None)


@contextmanager
def gathered() -> Iterator[list[Note]]:
    """Take the notes that are given inside the block, to show them in one's own way."""
    notes: list[Note] = []
    token = _gathering.set(notes)
    try:
        yield notes
    finally:
        _gathering.reset(token)


def one_warning(function: Callable[P, R]) -> Callable[P, R]:
    """Hold back a public call's notes until it ends."""

    @functools.wraps(function)
    def call(*arguments: P.args, **options: P.kwargs) -> R:
        with gathered() as notes:
            result = function(*arguments, **options)
        warn(notes)
        return result

    return call


def warn(given: Iterable[Note]) -> None:
    """Hand notes to whoever gathers them. With nobody, warn once, or print them if all are routine."""
    notes = list(given)
    if (gathering := _gathering.get()) is not None:
        gathering += notes
        return
    if not (said := lines(notes)):
        return
    text = printable("\n- ".join(said))
    if all(note.routine for note in notes):
        print(text)
        return
    warning = PepeWarning(text)
    warning.notes = tuple(notes)
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith("pepe_nb."):  # point at the user's line
        frame, level = frame.f_back, level + 1
    warnings.warn(warning, stacklevel=level)
