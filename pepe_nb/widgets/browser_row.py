"""What the TraceBrowser knows of one row."""

from dataclasses import dataclass
from typing import NamedTuple

from pepe_nb.checks.kinds import ACTION, Kind
from pepe_nb.store.verdicts import Label
from pepe_nb.text import shorten
from pepe_nb.traces.conversation import as_one
from pepe_nb.traces.timeline import facts_of
from pepe_nb.widgets.labelling import own_label
from pepe_nb.widgets.listing import Item
from pepe_nb.widgets.promotions import HeldBack

COLUMNS = ("When (UTC)", "Agent", "Prompt", "Turns", "Tools", "Outcome", "Label", "In suite")


class InSuite(NamedTuple):
    suite: str
    asserts: str
    from_failure: bool
    undo: int | None  # the change that put it there, while that can be undone


@dataclass(kw_only=True)
class Row:
    """A turn or a conversation, and where it stands.

    Attributes:
        noted: The label that counts for it, whoever gave it.
        is_held: The chosen suite holds it.
        refusal: Why one click can't make a case of it; `went_wrong` if it takes what should have happened.
        why: The reason that it is suggested.
    """

    item: Item
    kinds: dict[str, Kind]
    noted: Label | None
    holders: list[InSuite]
    is_held: bool
    held_back: HeldBack | None
    refusal: str | None
    went_wrong: bool
    why: str | None
    edited: bool
    selected: bool

    @property
    def label(self) -> str | None:
        return self.noted.label if self.noted else None

    @property
    def own(self) -> Label | None:
        return own_label(self.item.id, self.noted)

    @property
    def when(self) -> str | None:
        return f"{at:%Y-%m-%d %H:%M}" if (at := self.item.turns[0].at) else None

    @property
    def actions(self) -> list[str]:
        return [name for name, kind in self.kinds.items() if kind.kind == ACTION]

    @property
    def lookups(self) -> list[str]:
        return [name for name, kind in self.kinds.items() if kind.kind != ACTION]

    @property
    def facts(self) -> list[str]:
        """The log's own name for it, and then where it came from and what it took."""
        run = as_one(self.item.turns, self.item.id)
        return [*([shorten(run.session, 40)] if run.session else []), *facts_of(run)[1:]]

    def cells(self) -> list[object]:
        """Plain text under COLUMNS."""
        item = self.item
        return [
            self.when or "–",
            (item.turns[0].agent or "–").removeprefix("default/"),
            shorten(item.prompt, 200),
            len(item.turns),
            shorten(", ".join(self.kinds), 80) or "–",
            f"✗ {item.problem}" if item.problem else "✓ ok",
            self.label or "",
            ", ".join(held.suite for held in self.holders),
        ]
