"""What promotion tells a case's keeper, in a form that sums up over many cases."""

from collections.abc import Iterable
from typing import NamedTuple

from pepe_nb.text import plural

_MOST_ITEMS = 12


class Note(NamedTuple):
    """A sentence, with `{}` where its items go. A `routine` one holds nothing that may need correcting."""

    text: str
    items: tuple[str, ...] = ()
    routine: bool = False

    def __str__(self) -> str:
        return self.worded(None)

    def worded(self, most: int | None) -> str:
        named = list(dict.fromkeys(self.items))
        more = f" and {len(named) - most:,} more" if most and len(named) > most else ""
        return self.text.replace("{}", ", ".join(named[:most]) + more)


def summed_up(groups: Iterable[Iterable[Note]], noun: str) -> list[str]:
    """A line for each sentence, with how many groups have it and all their items."""
    items: dict[str, list[str]] = {}
    counts: dict[str, int] = {}
    for notes in map(list, groups):
        for note in notes:
            items.setdefault(note.text, []).extend(note.items)
        for text in {note.text for note in notes}:
            counts[text] = counts.get(text, 0) + 1
    return [
        f"{plural(counts[text], noun)}: {Note(text, tuple(items[text])).worded(_MOST_ITEMS)}"
        for text in sorted(items, key=lambda text: -counts[text])
    ]
