"""The TraceBrowser's reader."""

from pepe_nb.checks.kinds import ToolKinds
from pepe_nb.traces.markup import with_hits
from pepe_nb.traces.timeline import Reader
from pepe_nb.widgets.listing import Item

_TURNS = 100  # drawn at first, around the chosen one
_SHOW_ALL = '<button class="pn-link" data-do="show_all">Show all of it</button>'


def reading_html(item: Item, kinds: ToolKinds, words: list[str], *, whole: bool) -> str:
    """The conversation that a row is or is in, with these words marked."""
    count = len(item.whole.turns)
    chosen = next(place for place, turn in enumerate(item.whole.turns) if turn is item.turns[0])
    start = max(0, min(chosen - _TURNS // 2, count - _TURNS))
    shown = range(count) if whole else range(start, min(start + _TURNS, count))
    page = with_hits(Reader(kinds, whole, _SHOW_ALL).turns(item.whole, shown), words)
    which = f"These are turns {shown.start + 1:,} to {shown.stop:,} of {count:,}."
    rest = f'<div class="pn-aside">{which} {_SHOW_ALL}</div>'
    return rest * (shown.start > 0) + page + rest * (shown.stop < count)
