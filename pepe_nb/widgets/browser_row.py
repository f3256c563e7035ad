"""One row of the TraceBrowser: where it stands, and its text in the reader."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from pepe_nb.notes import Note
from pepe_nb.promotion.refusing import Refused, refusal
from pepe_nb.store.labels import user_name
from pepe_nb.text import shorten
from pepe_nb.tools.kinds import ACTION, ToolKinds
from pepe_nb.traces.conversation import as_one
from pepe_nb.traces.markup import hit_pattern, with_hits
from pepe_nb.traces.timeline import Reader, facts_of, timeline_text
from pepe_nb.widgets.panel import about
from pepe_nb.workspace.workbench_listing import Item, Labelled

COLUMNS = ("When (UTC)", "Agent", "Prompt", "Turns", "Tools", "Outcome", "Label", "In suite")
_TURNS = 100  # drawn at first, around the chosen one; and as many again for their search hits
_SHOW_ALL = '<button class="pn-link" data-do="show_all">Show all of it</button>'


@dataclass
class Row:
    """A turn or a conversation, with its labels as they are now."""

    item: Item
    labels: Labelled

    @property
    def label(self) -> str | None:
        return self.labels.verdict

    @property
    def colleague(self) -> str | None:
        """Who gave the label that counts, if that was another person."""
        label = self.labels.counted
        return label.by if label and label.person and label.by != user_name() else None

    @cached_property
    def refusal(self) -> str | None:
        """Why one click can't make a case of it."""
        if why := self.item.unreadable:
            note: Note | None = Note("trace_unreadable", why=why)
        else:
            note = refusal(self.item.source, vouched=self.label == "good")
        note = note or (Note("refused_bad_label") if self.label == "bad" else None)
        return Refused(about(note, "It")).why if note else None

    @property
    def went_wrong(self) -> bool:
        """Whether its case would have to say what should have happened."""
        failed = refusal(self.item.source, "any prompt", vouched=self.label == "good")
        return not self.item.unreadable and (self.label == "bad" or bool(failed))

    @property
    def when(self) -> str | None:
        return f"{at:%Y-%m-%d %H:%M}" if (at := self.item.turns[0].at) else None

    @property
    def actions(self) -> list[str]:
        return [name for name, kind in self.item.kinds.items() if kind.kind == ACTION]

    @property
    def lookups(self) -> list[str]:
        return [name for name, kind in self.item.kinds.items() if kind.kind != ACTION]

    @property
    def facts(self) -> list[str]:
        """The log's own name for it, and then where it came from and what it took."""
        run = as_one(self.item.turns, self.item.id)
        return [*([shorten(run.session, 40)] if run.session else []), *facts_of(run)[1:]]

    def cells(self, suites: Iterable[str]) -> list[object]:
        """Plain text under COLUMNS."""
        item = self.item
        return [
            self.when or "–",
            (item.turns[0].agent or "–").removeprefix("default/"),
            shorten(item.prompt, 200),
            len(item.turns),
            shorten(", ".join(self.item.kinds), 80) or "–",
            f"✗ {item.problem}" if item.problem else "✓ ok",
            self.label or "",
            ", ".join(suites),
        ]


def reading_html(item: Item, kinds: ToolKinds, words: list[str], *, whole: bool, raw: bool) -> str:
    """The conversation that a row is or is in, with these words marked."""
    turns = item.whole.turns
    chosen = next(place for place, turn in enumerate(turns) if turn is item.turns[0])
    start = max(0, min(chosen - _TURNS // 2, len(turns) - _TURNS))
    shown = set(range(len(turns)) if whole else range(start, min(start + _TURNS, len(turns))))
    if pattern := hit_pattern(words):
        others = (place for place in range(len(turns)) if place not in shown)
        shown.update(list(islice((at for at in others if pattern.search(timeline_text(turns[at]))), _TURNS)))
    page = with_hits(Reader(kinds, whole, _SHOW_ALL, raw).turns(item.whole, sorted(shown)), words)
    if len(shown) == len(turns):
        return page
    rest = f'<div class="pn-aside">These are {len(shown):,} of its {len(turns):,} turns. {_SHOW_ALL}</div>'
    return rest + page + rest
