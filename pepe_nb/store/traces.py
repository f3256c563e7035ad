"""Our traces and Pepe's as one list, filtered and paged in SQL."""

import heapq
import json
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import islice
from math import inf
from operator import attrgetter
from pathlib import Path
from typing import Any, Literal, TypeVar

from pepe_nb.errors import PepeError, unknown
from pepe_nb.notes import Note
from pepe_nb.store import indexes
from pepe_nb.store.database import Database, stamp
from pepe_nb.store.filters import TRAFFIC, Topics, TraceFilter, listed
from pepe_nb.store.groups import Group, Grouper, Members, ToolUse, tool_uses
from pepe_nb.store.importing import ImportWriter
from pepe_nb.store.labels import Labels
from pepe_nb.store.mirror import LiveTraces, Mirror
from pepe_nb.store.packing import with_contexts
from pepe_nb.store.pending import Pending
from pepe_nb.store.sql import chunks
from pepe_nb.store.tables import COLUMNS, Table, Tables, fetched
from pepe_nb.store.topics import TopicStore
from pepe_nb.store.writer import write_traces
from pepe_nb.text import clean
from pepe_nb.traces.conversation import Conversation, session_id
from pepe_nb.traces.message import Earlier
from pepe_nb.traces.trace import Trace

Grain = Literal["turn", "conversation"]
K = TypeVar("K")

_META_CHOICES, _MOST_PROBLEMS = 30, 5
_TABLE: dict[str, Table] = {"turn": "traces", "conversation": "conversations"}
_OWN = [name for name in COLUMNS if name != "label"]
_columns_of = attrgetter(*_OWN)


class _Unstored:
    """What the mirror shows beside the store: Pepe's traces, and recorded turns that can't be stored yet."""

    def __init__(self, pepe: LiveTraces, pending: Pending) -> None:
        self._pepe, self._pending = pepe, pending

    def read(self, problems: list[str]) -> list[Trace]:
        # Of two copies of a turn the mirror takes the first, and the later one has more.
        return [*self._pepe.read(problems), *reversed(self._pending.left.values())]

    def signature(self) -> object:
        return self._pepe.signature(), list(self._pending.left)


class TraceIndex:
    """A home's traces and conversations. An id may be given by its unique start.

    Attributes:
        progress: Told how far an index has got, while a large one is built.
    """

    def __init__(self, database: Database, home: Path, pepe: LiveTraces) -> None:
        self._database, self._home = database, home
        self._pending = Pending(database, home / "pepe_nb" / "pending")
        self._stored = Tables(database)
        self._mirror = Mirror(_Unstored(pepe, self._pending), self._stored)
        self._flags: Callable[[], indexes.FlagRules] | None = None
        self.labels = Labels(database, self)
        self.topics = TopicStore(database)
        self._update_topics: Callable[[Topics], object] = lambda wanted: None
        self.progress: indexes.Progress = indexes.show_progress

    def hide(self, keys: Iterable[str]) -> None:
        """Hide these in whatever is stored from now on, as well as the keys in the environment."""
        self._database.keys = self._database.keys | set(keys)

    def all_tables(self) -> list[Tables]:
        """What there is to ask now, with every turn that has been recorded so far."""
        self._pending.store_before_reading()
        self._stored.waiting = [str(trace.conversation) for trace in self._pending.left.values()]
        return self._mirror.both()

    def state(self) -> object:
        """A value that changes whenever anything is stored, here or by Pepe."""
        stamps = []
        for tables in self.all_tables():
            with tables.database.read() as db:
                stamps.append(stamp(db))
        return stamps

    def record(self, trace: Trace) -> None:
        """Keep a live turn and return at once, whatever the store is doing."""
        self._pending.put(trace)

    def add(self, traces: Iterable[Trace]) -> list[bool]:
        """Store the traces, setting their conversation and turn, and say for each whether it was new."""
        traces = list(traces)
        with self._database.write() as db:
            return write_traces(db, traces, self._database.secrets())

    def import_writer(self) -> ImportWriter:
        return ImportWriter(self._database)

    def secrets(self) -> list[str]:
        return self._database.secrets()

    def get(self, key: str) -> Trace:
        """The trace with this id, with the conversation before it as its context."""
        tables, thread, n = self._one(key)
        if n is not None:
            return tables.trace(thread, n)
        whole = tables.conversations([thread])[thread][0]
        if len(whole.turns) > 1:
            raise PepeError(
                f"{whole.id} is a conversation of {len(whole.turns):,} turns, not a trace. "
                "Open it with ws.conversation(id), or list its turns with ws.traces(conversation=id)."
            )
        return whole.turns[0]

    def conversation(self, key: str) -> Conversation:
        """The conversation with this id, or that the trace with this id is in."""
        tables, thread, _ = self._one(key)
        return tables.conversations([thread])[thread][0]

    def find(self, key: str) -> Trace | Conversation:
        tables, thread, n = self._one(key)
        return tables.conversations([thread])[thread][0] if n is None else tables.trace(thread, n)

    def find_all(self, ids: Iterable[str]) -> list[Trace | Conversation]:
        """In the order given. Each conversation is read once, however many of its turns are asked for."""
        keys = self.full_ids(ids)
        found: dict[str, Trace | Conversation] = {}
        for tables in self.all_tables():
            places = tables.locate(keys)
            wholes: dict[int, tuple[Conversation, dict[int, Trace]]] = {}
            for chunk in chunks({thread for thread, _ in places.values()}):
                wholes |= tables.conversations(chunk)
            for key, (thread, n) in places.items():
                found[key] = wholes[thread][0] if n is None else wholes[thread][1][n]
        return [found[key] for key in keys]

    def earlier(self, session: str, agent: str | None) -> Earlier:
        """What a named session's next turn continues from: its finished turns."""
        key = session_id(clean(str(session)), agent)
        for tables in self.all_tables():
            for thread, _ in tables.locate([key]).values():
                return with_contexts(tables.conversations([thread])[thread][0].turns)
        return Earlier()

    def stream(self, where: TraceFilter = TRAFFIC) -> Iterator[Trace]:
        """Matching traces, whole, a conversation at a time."""
        for tables in self._ready(where):
            wanted = tables.threads("traces", where)
            for chunk in chunks(wanted, 200):
                for thread, (_, turns) in tables.conversations(chunk).items():
                    yield from (trace for n, trace in turns.items() if n in wanted[thread])

    def stream_conversations(self, where: TraceFilter = TRAFFIC) -> Iterator[Conversation]:
        for tables in self._ready(where):
            for chunk in chunks(tables.threads("conversations", where), 200):
                yield from (whole for whole, _ in tables.conversations(chunk).values())

    def rows(self, where: TraceFilter, limit: int | None = None, offset: int = 0) -> list[dict[str, Any]]:
        """Matching traces without their steps: newest first, then the undated as they came."""
        return list(self.listing("traces", where, limit, offset))

    def conversation_rows(
        self, where: TraceFilter, limit: int | None = None, offset: int = 0
    ) -> list[dict[str, Any]]:
        return list(self.listing("conversations", where, limit, offset))

    def listing(
        self, table: Table, where: TraceFilter, limit: int | None = None, offset: int = 0
    ) -> Iterator[dict[str, Any]]:
        """The rows of either table as a stream. `at` is in Unix seconds."""
        return fetched(self._page(table, where, limit, offset), table, Tables.rows)

    def count(self, where: TraceFilter) -> int:
        return sum(tables.count("traces", where) for tables in self._ready(where))

    def conversation_count(self, where: TraceFilter) -> int:
        return sum(tables.count("conversations", where) for tables in self._ready(where))

    def ids(self, where: TraceFilter, limit: int | None = None) -> list[str]:
        return list(fetched(self._page("traces", where, limit), "traces", Tables.ids))

    def conversation_ids(self, where: TraceFilter, limit: int | None = None) -> list[str]:
        return list(fetched(self._page("conversations", where, limit), "conversations", Tables.ids))

    def labels_by_conversation(self, where: TraceFilter = TRAFFIC) -> dict[str, str | None]:
        """Each matching conversation's id and label: Pepe's and then ours, newest first."""
        found = (tables.labels_by_conversation(where) for tables in self._ready(where))
        return {key: label for labels in found for key, label in labels.items()}

    def choices(self) -> dict[str, list[str]]:
        """The agents, sources, outcomes and tools that there are to filter by."""
        rows: list[Any] = []
        for tables in self.all_tables():
            with tables.database.read() as db:
                rows += db.execute("SELECT DISTINCT agent, source, outcome, tools FROM shapes WHERE uses")
        found = {key: {row[i] for row in rows} for i, key in enumerate(("agent", "source", "outcome"))}
        found["tool"] = {name for row in rows for name in json.loads(row[3])}
        return {key: sorted(filter(None, names)) for key, names in found.items()}

    def meta_choices(self) -> dict[str, list[str]]:
        """Each key of `meta`, with its commonest values as text."""
        query = "SELECT key, value, count(*) FROM facts CROSS JOIN traces USING (n) GROUP BY key, value"
        found: dict[str, Counter[str]] = defaultdict(Counter)
        for tables in self.all_tables():
            indexes.FACTS.catch_up(tables.database, self.progress)
            with tables.database.read() as db:
                for key, value, count in db.execute(query):
                    found[key][value] += count
        return {key: [value for value, _ in seen.most_common(_META_CHOICES)] for key, seen in found.items()}

    def tools(self, where: TraceFilter = TRAFFIC) -> list[ToolUse]:
        found = (tables.shapes(where) for tables in self._ready(where))
        return tool_uses((shapes[n], count) for shapes, counts in found for n, count in counts.items())

    def groups(
        self,
        key: Callable[[Group], K],
        where: TraceFilter = TRAFFIC,
        by: Grain = "turn",
        *,
        topics: bool = False,
    ) -> dict[K, Members]:
        """Matching traces or conversations, sorted in one pass by what `key` makes of their group.

        Args:
            topics: Tell groups apart by their topic too.
        """
        table, key_of = _TABLE[by], cache(key)
        found: dict[K, Members] = defaultdict(lambda: Members(table))
        for tables in self._ready(where, topics=topics):
            shapes, order, places = tables.shaped(table, where, topics=topics)
            group_of = Grouper(shapes)
            for (numbers, label, topic), held in places.items():
                group = group_of(numbers)._replace(topic=topic) if topic else group_of(numbers)
                found[key_of(group)].add(tables, order, group.outcome, label, held)
        return dict(found)

    def update_topics_with(self, update: Callable[[Topics], object]) -> None:
        """Say how new conversations get their topics. `update` also refuses topics that don't exist."""
        self._update_topics = update

    def flag_with(self, rules: Callable[[], indexes.FlagRules]) -> None:
        """Say how a trace is flagged. `rules` is asked at each use, since tool kinds may have changed."""
        self._flags = rules

    def notes(self) -> list[Note]:
        """What could not be read at the last look, cut short if there is much."""
        problems = self._mirror.problems
        notes = [Note("trace_unreadable", why=problem) for problem in problems[:_MOST_PROBLEMS]]
        if (more := len(problems) - _MOST_PROBLEMS) > 0:
            notes.append(Note("more_traces_unreadable", more=more))
        return notes

    def known(self, ids: Iterable[str]) -> set[str]:
        keys = list(ids)
        return {key for tables in self.all_tables() for key in tables.locate(keys)}

    def conversations_of(self, ids: Iterable[str]) -> dict[str, str]:
        """The id of the conversation that each known id is, or is a turn of."""
        keys, found = list(ids), dict[str, str]()
        for tables in self.all_tables():
            threads = {key: thread for key, (thread, _) in tables.locate(keys).items()}
            wholes = tables.ids("conversations", list(threads.values()))
            found |= {key: wholes[thread] for key, thread in threads.items() if thread in wholes}
        return found

    def in_pepe(self, ids: Iterable[str]) -> dict[str, str]:
        """Those of these that are Pepe's own traces, by their id and by any that they were imported under."""
        self._pending.store()  # so that the mirror holds nothing else
        self.all_tables()
        wanted = set(ids)
        return {name: key for name, key in self._mirror.copies.items() if key in wanted}

    def full_ids(self, ids: Iterable[str], *, labelled: bool = False) -> list[str]:
        """The ids that these are, start or were replaced by. `labelled` allows one with only a label left."""
        keys = [clean(str(key).strip()) for key in ids]
        known = self.known(keys)
        if labelled:
            known |= {label.id for label in self.labels.by_people(keys)}
        return [key if key in known else self._completed(key) for key in keys]

    def _completed(self, key: str) -> str:
        both = self.all_tables()
        found: list[str] = []
        for table in ("traces", "conversations") if key else ():
            # "c" starts every conversation's id, and should find the trace that it starts.
            found = found or sorted({each for tables in both for each in tables.starting(table, key)})
        if len(found) > 1:
            raise PepeError(f"{key!r} is the start of several ids ({', '.join(found[:3])}). Give more of it.")
        if found and any(tables.locate(found) for tables in both):
            return found[0]
        if heir := self._mirror.heir_of(found[0] if found else key):
            return self._completed(heir)
        unreadable = (problem for problem in self._mirror.problems if key and f"trace {key}" in problem)
        raise PepeError(
            next(unreadable, None)
            or f"No trace has the id {key!r} in {self._home}, nor has a conversation. "
            "List them with ws.traces() or pepe-nb traces."
        )

    def _one(self, key: str) -> tuple[Tables, int, int | None]:
        key = clean(str(key).strip())
        for tables in self.all_tables():
            for place in tables.locate([key]).values():
                return tables, *place
        return self._one(self._completed(key))

    def _ready(self, where: TraceFilter, *, topics: bool = False) -> list[Tables]:
        """What there is to ask, with the indexes that this filter needs up to date."""
        needed = [indexes.WORDS] * bool(where.find) + [indexes.FACTS] * bool(where.meta)
        if where.flag is not None:
            if self._flags is None:
                raise PepeError("No rules for flags are set. List traces through a Workspace.")
            rules = self._flags()
            if strange := [name for name in listed(where.flag) if name not in rules.names]:
                raise PepeError(f"Can't filter by an {unknown('flag', strange[0], rules.names)}")
            needed.append(indexes.flag_index(rules))
        if topics := topics or where.topic is not None:
            self._update_topics(where.topic)
        both = self.all_tables()
        if topics and len(both) > 1:
            self.topics.copy_to(both[0])
        for tables in both:
            for index in needed:
                index.catch_up(tables.database, self.progress)
        return both

    def _page(
        self, table: Table, where: TraceFilter, limit: int | None = None, offset: int = 0
    ) -> Iterator[tuple[Tables, int]]:
        if limit is not None and not (hasattr(limit, "__index__") and limit >= 0):
            raise PepeError(f"limit must be a whole number, 0 or more, not {limit!r}.")
        end = min(sys.maxsize if limit is None else offset + int(limit), sys.maxsize)
        both = self._ready(where)
        if len(both) == 1:
            return ((both[0], n) for _, n in both[0].keys(table, where, end - offset, offset))
        each = ([(at, tables, n) for at, n in tables.keys(table, where, end)] for tables in both)
        merged = heapq.merge(*each, key=lambda found: inf if found[0] is None else -found[0])
        return ((tables, n) for _, tables, n in islice(merged, offset, end))


def trace_row(trace: Trace) -> dict[str, Any]:
    """A trace as `rows` gives it, with its source's verdict for a label."""
    at, label = trace.at and trace.at.timestamp(), trace.verdict and trace.verdict.label
    return dict(zip(_OWN, _columns_of(trace), strict=True), at=at, label=label)
