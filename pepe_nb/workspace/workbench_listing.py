"""The turns or conversations that a TraceBrowser pages through."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

from pepe_nb.checks.actions import kind_of
from pepe_nb.checks.base import Setting
from pepe_nb.errors import PepeError
from pepe_nb.home import Home
from pepe_nb.notes import warn
from pepe_nb.store.filters import TraceFilter
from pepe_nb.store.traces import Grain, TraceIndex
from pepe_nb.store.verdicts import Label
from pepe_nb.text import plural
from pepe_nb.tools.kinds import ACTION, Kind, ToolKinds
from pepe_nb.traces.conversation import Conversation
from pepe_nb.traces.trace import Trace

if TYPE_CHECKING:
    from pepe_nb.curation.flags import Flag

_FIRST_MATCHES = 400  # the store finds this many without gathering them all


class Labelled(NamedTuple):
    """What has been said of a row: the label that counts, the user's own, and everyone else's."""

    counted: Label | None
    own: Label | None
    others: list[Label]

    @property
    def verdict(self) -> str | None:
        return self.counted.label if self.counted else None


@dataclass(frozen=True)
class Item:
    """One row: a turn or a conversation.

    Attributes:
        whole: The conversation that it is, or is in.
        kinds: The tools that it called, in order of first use. One is an action if any of its calls was.
        unreadable: Why it could not be read; `turns` then holds only what the list knows.
    """

    id: str
    turns: list[Trace]
    whole: Conversation
    flags: list["Flag"]
    kinds: dict[str, Kind]
    unreadable: str | None = None

    @property
    def source(self) -> Trace | Conversation:
        """What is promoted. A conversation of one turn is that turn, as `ws.traces()` names it."""
        return self.turns[0] if len(self.turns) == 1 else self.whole

    @property
    def prompt(self) -> str:
        return next((turn.prompt for turn in self.turns if turn.prompt), "(no prompt)")

    @property
    def problem(self) -> str | None:
        return next(
            (turn.outcome if turn.outcome != "ok" else "unfinished" for turn in self.turns if turn.problem),
            None,
        )

    def could_act(self, kinds: ToolKinds) -> bool:
        """Whether its agent is known to have an action, and all of its calls were seen."""
        return all(turn.tools_visible for turn in self.turns) and any(
            kinds.of(name, turn.tool_kinds.get(name), schema=turn.tool_schemas.get(name)).kind == ACTION
            for turn in self.whole.turns
            for name in (*turn.tools, *turn.tool_schemas)
        )


def read_items(home: Home, ids: Sequence[str]) -> list[Item]:
    """One that can't be read keeps its place."""
    from pepe_nb.curation.flags import flags_of

    wholes: dict[str, Conversation] = {}
    items, kinds = [], home.kinds()
    for key in ids:
        try:
            whole = wholes.get(key) or home.traces.conversation(key)
        except PepeError as error:
            stub = Trace(id=key, prompt=f"{key} can't be read", tools_visible=False)
            items.append(Item(key, [stub], Conversation(key, [stub]), [], {}, str(error)))
            continue
        wholes |= dict.fromkeys((turn.id for turn in whole.turns), whole)
        turns = [turn for turn in whole.turns if turn.id == key]
        flags, turns = flags_of(turns[0] if turns else whole, kinds), turns or whole.turns
        items.append(Item(key, turns, whole, flags, _kinds_in(turns, Setting(kinds))))
    return items


def _kinds_in(turns: list[Trace], setting: Setting) -> dict[str, Kind]:
    found: dict[str, Kind] = {}
    for turn in turns:
        for call in turn.calls:
            if call.name and (call.name not in found or found[call.name].kind != ACTION):
                found[call.name] = kind_of(call, turn, setting)
    return found


class Listing:
    """What matches a filter. A row keeps its place once seen, so labelling or promoting shifts no page.

    Args:
        per: What a row is; None for whichever each id of `only` is.
        only: List no others, and these in this order.
        is_large: The home is, so a search counts only its first matches until `count` is called.

    Attributes:
        is_counted: If not, there are at least `total`.
    """

    def __init__(
        self,
        traces: TraceIndex,
        where: TraceFilter,
        per: Grain | None,
        only: list[str] | None,
        *,
        is_large: bool,
    ) -> None:
        self._traces, self.per = traces, per
        self.where = where if only is None else replace(where, ids=only)
        self._seen: list[str] = []
        self.is_counted = True
        if only is None and where.find and is_large:
            self._seen = self._ids(_FIRST_MATCHES)
            self.total, self.is_counted = len(self._seen), len(self._seen) < _FIRST_MATCHES
        elif only is None:
            self.count()
        else:
            places = {key: place for place, key in enumerate(only)}
            found = self._ids(None)
            if per is None:
                found = [key for key in (*found, *traces.conversation_ids(self.where, None)) if key in places]
            self._seen = sorted(found, key=lambda key: places.get(key, len(places)))
            self.total = len(self._seen)
        self._is_whole = only is not None
        warn(traces.notes())

    @property
    def size(self) -> str:
        noun = self.per or "suggestion"
        return plural(self.total, noun) if self.is_counted else f"{self.total:,}+ {noun}s"

    def count(self) -> None:
        self.total, self.is_counted = self._count(self.where), True

    def page(self, shown: slice) -> list[str]:
        if not self._is_whole and len(self._seen) < shown.stop:
            self._seen = list(dict.fromkeys([*self._seen, *self._ids(shown.stop)]))[: shown.stop]
        return self._seen[shown]

    def labelled(self) -> Counter[str | None]:
        """How many are good, bad and unlabelled, whichever label is being listed."""
        if self.per is None or not self.is_counted:
            return Counter(
                label.label if label else None for label in self._traces.labels.of_all(self._seen).values()
            )
        return Counter(
            {word: self._count(replace(self.where, label=word or "none")) for word in ("good", "bad", None)}
        )

    def trace_rows(self) -> list[dict[str, Any]]:
        """Every turn that is listed, or is in a conversation that is."""
        if self.per == "turn" and not self._is_whole:
            return self._traces.rows(self.where)
        return trace_rows(self._traces, self._seen if self._is_whole else self._ids(None))

    def _count(self, where: TraceFilter) -> int:
        return (self._traces.conversation_count if self.per == "conversation" else self._traces.count)(where)

    def _ids(self, limit: int | None) -> list[str]:
        find = self._traces.conversation_ids if self.per == "conversation" else self._traces.ids
        return find(self.where, limit)


def trace_rows(traces: TraceIndex, ids: list[str]) -> list[dict[str, Any]]:
    """The rows of these traces, and of these conversations' turns, in this order."""
    places = {key: place for place, key in enumerate(ids)}
    return sorted(
        traces.rows(TraceFilter(ids=ids)),
        key=lambda row: (places.get(row["id"], places.get(row["conversation"], 0)), row["turn"] or 0),
    )
