"""Our traces and Pepe's as one list, filtered and paged in SQL."""

import heapq
import json
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import islice
from math import inf
from operator import attrgetter
from pathlib import Path
from typing import Any, Literal, TypeVar

from pepe_nb.errors import PepeError, unknown
from pepe_nb.store import indexes, verdicts
from pepe_nb.store.database import Database
from pepe_nb.store.filters import EVERYTHING, TRAFFIC, TraceFilter, listed
from pepe_nb.store.labels import Labels
from pepe_nb.store.mirror import Mirror
from pepe_nb.store.packing import with_contexts
from pepe_nb.store.shelf import Shelf
from pepe_nb.store.sql import chunks
from pepe_nb.store.tables import COLUMNS, Table, Tables
from pepe_nb.store.usage import Group, Grouper, Members, ToolUse, tool_uses
from pepe_nb.store.writer import write_traces
from pepe_nb.text import clean
from pepe_nb.traces.conversation import Conversation, session_id
from pepe_nb.traces.message import Earlier
from pepe_nb.traces.trace import Trace

Grain = Literal["turn", "conversation"]
K = TypeVar("K")

# A transaction of an import: large, since each rewrites much of the indexes, but no long wait for others.
_BATCH_TRACES, _BATCH_SECONDS = 5000, 0.5
_META_CHOICES = 30
_TABLE: dict[str, Table] = {"turn": "traces", "conversation": "conversations"}
_OWN = [name for name in COLUMNS if name != "label"]
_columns_of = attrgetter(*_OWN)


class TraceIndex:
    """A home's traces and conversations. An id may be given by its unique start.

    Attributes:
        progress: Told how far an index has got, while a large one is built.
    """

    def __init__(self, database: Database, home: Path) -> None:
        self._database, self._home = database, home
        self._mirror = Mirror(home, Tables(database))
        self._flags: Callable[[], indexes.FlagRules] | None = None
        self.labels = Labels(database, self._mirror, self)
        self.progress: indexes.Progress = lambda done, total: None

    def hide(self, keys: Iterable[str]) -> None:
        """Hide these in whatever is stored from now on, as well as the keys in the environment."""
        self._database.keys = self._database.keys | set(keys)

    def add(self, traces: Iterable[Trace]) -> list[bool]:
        """Store the traces, setting their conversation and turn, and say for each whether it was new."""
        traces = list(traces)
        with self._database.write() as db:
            return write_traces(db, traces, self._database.secrets())

    def shelf(self) -> Shelf:
        return Shelf(self._database)

    def keep(self, traces: Iterable[Trace], shelf: Shelf | None = None) -> Iterator[tuple[Trace, bool]]:
        """Store a stream of traces, yielding each with whether it was new."""
        stream, shelf = iter(traces), shelf or self.shelf()
        try:
            while batch := _batch_of(stream):
                yield from zip(batch, shelf.write(batch), strict=True)
        finally:
            shelf.close()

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
        for tables in self._mirror.both():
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
        for tables in self._mirror.both():
            for thread, _ in tables.locate([key]).values():
                return with_contexts(tables.conversations([thread])[thread][0].turns)
        return Earlier()

    def stream(self, where: TraceFilter = EVERYTHING) -> Iterator[Trace]:
        """Matching traces, whole, a conversation at a time."""
        for tables in self._ready(where):
            wanted = tables.threads("traces", where)
            for chunk in chunks(wanted, 200):
                for thread, (_, turns) in tables.conversations(chunk).items():
                    yield from (trace for n, trace in turns.items() if n in wanted[thread])

    def stream_conversations(self, where: TraceFilter = EVERYTHING) -> Iterator[Conversation]:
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
        return _fetched(self._page(table, where, limit, offset), lambda tables, ns: tables.rows(table, ns))

    def count(self, where: TraceFilter) -> int:
        return sum(tables.count("traces", where) for tables in self._ready(where))

    def conversation_count(self, where: TraceFilter) -> int:
        return sum(tables.count("conversations", where) for tables in self._ready(where))

    def ids(self, where: TraceFilter, limit: int | None = None) -> list[str]:
        return self._ids("traces", self._page("traces", where, limit))

    def conversation_ids(self, where: TraceFilter, limit: int | None = None) -> list[str]:
        return self._ids("conversations", self._page("conversations", where, limit))

    def choices(self) -> dict[str, list[str]]:
        """The agents, sources, outcomes and tools that there are to filter by."""
        rows: list[Any] = []
        for tables in self._mirror.both():
            with tables.database.read() as db:
                rows += db.execute("SELECT DISTINCT agent, source, outcome, tools FROM shapes WHERE uses")
        found = {key: {row[i] for row in rows} for i, key in enumerate(("agent", "source", "outcome"))}
        found["tool"] = {name for row in rows for name in json.loads(row[3])}
        return {key: sorted(filter(None, names)) for key, names in found.items()}

    def meta_choices(self) -> dict[str, list[str]]:
        """Each key of `meta`, with its commonest values as text."""
        query = "SELECT key, value, count(*) FROM facts CROSS JOIN traces USING (n) GROUP BY key, value"
        found: dict[str, Counter[str]] = defaultdict(Counter)
        for tables in self._mirror.both():
            indexes.FACTS.catch_up(tables.database, self.progress)
            with tables.database.read() as db:
                for key, value, count in db.execute(query):
                    found[key][value] += count
        return {key: [value for value, _ in seen.most_common(_META_CHOICES)] for key, seen in found.items()}

    def tools(self, where: TraceFilter = TRAFFIC) -> list[ToolUse]:
        found = (tables.shapes(where) for tables in self._ready(where))
        return tool_uses((shapes[n], count) for shapes, counts in found for n, count in counts.items())

    def groups(
        self, key: Callable[[Group], K], where: TraceFilter = TRAFFIC, by: Grain = "turn"
    ) -> dict[K, Members]:
        """Matching traces or conversations, sorted in one pass by what `key` makes of their group."""
        table, key_of = _TABLE[by], cache(key)
        found: dict[K, Members] = defaultdict(lambda: Members(table))
        for tables in self._ready(where):
            shapes, order, places = tables.shaped(table, where)
            group_of = Grouper(shapes)
            for (numbers, label), held in places.items():
                group = group_of(numbers)
                found[key_of(group)].add(tables, order, group.outcome, label, held)
        return dict(found)

    def flag_with(self, rules: Callable[[], indexes.FlagRules]) -> None:
        """Say how a trace is flagged. `rules` is asked at each use, since tool kinds may have changed."""
        self._flags = rules

    def warnings(self) -> list[str]:
        """What could not be read at the last look, cut short if there is much."""
        problems = self._mirror.problems
        more = len(problems) - 5
        return problems[:5] + ([f"{more:,} more of Pepe's traces could not be read."] if more > 0 else [])

    def known(self, ids: Iterable[str]) -> set[str]:
        keys = list(ids)
        return {key for tables in self._mirror.both() for key in tables.locate(keys)}

    def full_ids(self, ids: Iterable[str], *, labelled: bool = False) -> list[str]:
        """The ids that these are, start or were replaced by. `labelled` allows one with only a label left."""
        keys = [clean(str(key).strip()) for key in ids]
        known = self.known(keys)
        if labelled:
            with self._database.read() as db:
                known |= {label.id for label in verdicts.by_people(db, keys)}
        return [key if key in known else self._completed(key) for key in keys]

    def _completed(self, key: str) -> str:
        both = self._mirror.both()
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
        for tables in self._mirror.both():
            for place in tables.locate([key]).values():
                return tables, *place
        return self._one(self._completed(key))

    def _ready(self, where: TraceFilter) -> list[Tables]:
        """What there is to ask, with the indexes that this filter needs up to date."""
        needed = [indexes.WORDS] * bool(where.find) + [indexes.FACTS] * bool(where.meta)
        if where.flag is not None:
            if self._flags is None:
                raise PepeError("No rules for flags are set. List traces through a Workspace.")
            rules = self._flags()
            if strange := [name for name in listed(where.flag) if name not in rules.names]:
                raise PepeError(f"Can't filter by an {unknown('flag', strange[0], rules.names)}")
            needed.append(indexes.flag_index(rules))
        both = self._mirror.both()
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

    def _ids(self, table: Table, page: Iterable[tuple[Tables, int]]) -> list[str]:
        return list(_fetched(page, lambda tables, numbers: tables.ids(table, numbers)))


def _batch_of(stream: Iterator[Trace]) -> list[Trace]:
    batch, deadline = [], time.process_time() + _BATCH_SECONDS
    for trace in islice(stream, _BATCH_TRACES):
        batch.append(trace)
        if not len(batch) % 64 and time.process_time() > deadline:
            break
    return batch


def _fetched(
    page: Iterable[tuple[Tables, int]], fetch: Callable[[Tables, list[int]], dict[int, Any]]
) -> Iterator[Any]:
    """A little at a time, since a writer in another process waits for each read."""
    for chunk in chunks(page):
        found = {tables: fetch(tables, [n for of, n in chunk if of is tables]) for tables in dict(chunk)}
        yield from (found[tables][n] for tables, n in chunk if n in found[tables])


def trace_row(trace: Trace) -> dict[str, Any]:
    """A trace as `rows` gives it, with its source's verdict for a label."""
    at, label = trace.at and trace.at.timestamp(), trace.verdict and trace.verdict.label
    return dict(zip(_OWN, _columns_of(trace), strict=True), at=at, label=label)
