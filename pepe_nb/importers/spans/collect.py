"""All the spans of one import, sorted into turns once the last file has been read.

No trace can tell that it is whole, since its spans come in any order. So the store keeps each one's spans,
and an import that brings more of them reads the trace again from both.
"""

import json
import pickle
import tempfile
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from hashlib import blake2b
from itertools import groupby
from operator import attrgetter
from typing import IO

from pepe_nb.errors import PepeError
from pepe_nb.importers.base import Job, Owner, attempt, in_runs
from pepe_nb.importers.spans import conventions
from pepe_nb.importers.spans.about import is_credential
from pepe_nb.importers.spans.assemble import assemble, from_tree
from pepe_nb.importers.spans.joining import Piece, exchanges, join, loose_ends, piece_of, together
from pepe_nb.importers.spans.span import TRACE_LEVEL, Event, Span, merged
from pepe_nb.importers.spans.tree import Node, build
from pepe_nb.jsonio import dumps, sorted_json
from pepe_nb.traces.conversation import export_id
from pepe_nb.traces.prices import add_estimate
from pepe_nb.traces.trace import Trace
from pepe_nb.traces.values import MALFORMED, Record, is_unique

# A trace with no AI span may have the rest in another file. This many are kept from each end of an import.
_EDGE = 1000
_ROW = 50  # the most spans in a block of the spool
_NONE = -1
_values_of = attrgetter(*(name for name in Span.__dataclass_fields__ if name != "logged"))

Parts = list[list[Span]]  # the spans of each of a turn's traces


@dataclass(slots=True, eq=False)
class SpanTurn:
    """The traces that are one turn, the earliest first.

    Attributes:
        numbers: Theirs in the spool; `names` are the source's ids for them.
        logged: If one of those doesn't look random, a hash of each record as logged.
        ends: The keys by which a later import may continue it.
    """

    numbers: Sequence[int]
    names: Sequence[str]
    logged: Sequence[str]
    start: int
    file: int
    session: str | None
    owner: Owner
    ends: Sequence[str]


class Collector:
    def __init__(self, job: Job) -> None:
        self._job, self._spool = job, _Spool()
        self._session_scores: dict[str, list[Event]] = defaultdict(list)
        self._exports: set[str] = set()  # the other ids of the traces that came from Pepe's database
        self._stored: dict[str, set[int]] = {}  # the traces that each recalled turn was made from
        self._originals: dict[int, Trace] = {}
        self._fresh = 0  # how many of the traces this import has read

    def add(self, span: Span) -> None:
        if span.trace_id is None and span.id == TRACE_LEVEL:
            self._session_scores[span.attributes["session.id"]] += span.events
        else:
            self._spool.add(span, self._job.file)

    def prefer(self, trace: Trace) -> None:
        """Let a trace from Pepe's database stand for its export, which holds less, in any import."""
        self._exports.add(other := export_id(trace.id))
        trace.replaces = (other,)
        if self._job.store:
            self._job.store.keep(trace.id, [other], dumps({"original": trace.to_dict()}))

    def turns(self) -> list[SpanTurn]:
        """In the order first seen, but for stored turns that are unchanged. Call it after the last file."""
        spool = self._spool
        spool.end_files()
        self._fresh = fresh = len(spool.names)
        self._recall((number, spool.names[number]) for number in range(fresh) if number not in spool.logged)
        pieces = [self._piece(number) for number in range(fresh)]
        self._recall((piece.of, key) for piece in pieces for key in loose_ends([piece])[1])
        pieces += map(self._piece, range(fresh, len(spool.names)))
        unchanged = set(map(frozenset, self._stored.values()))
        turns = []
        for joined in join(pieces):
            numbers = [piece.of for piece in joined]
            if min(numbers) < fresh or frozenset(numbers) not in unchanged:
                turns.append(self._turn(joined, numbers))
        for unused in self._session_scores.keys() - {turn.session for turn in turns}:
            self._job.skip(f"a score is for the session {unused!r}, which has no trace here.", "score")
        return sorted(turns, key=lambda turn: min(turn.numbers))

    def original(self, turn: SpanTurn) -> Trace | None:
        """The stored trace from Pepe's database that this is the export of."""
        return self._originals.get(turn.numbers[0])

    def peek(self, turn: SpanTurn) -> Trace | None:
        """The turn, with no account taken of it."""
        try:
            return assemble(turn.names[0], together(map(self._spool.spans, turn.numbers)))
        except MALFORMED:
            return None

    def read(self, turns: list[SpanTurn]) -> Iterator[list[tuple[SpanTurn, list[Trace], Parts]]]:
        """In runs, each turn with its trace and spans. An agent that ran twice in it gives two traces."""
        for run in in_runs(turns, lambda turn: sum(map(self._spool.sizes.__getitem__, turn.numbers))):
            parts = list(map(self._parts, run))
            trees = [attempt(_trees, *each) for each in zip(run, parts, strict=True)]
            yield list(map(self._assembled, run, parts, trees))

    def _parts(self, turn: SpanTurn) -> Parts:
        if turn.names[0] in self._exports or self.original(turn):  # Pepe's database has given the trace
            return []
        parts = [self._spool.spans(number) for number in turn.numbers]
        if events := self._session_scores.get(turn.session or ""):
            parts[0].append(Span(parts[0][0].source, turn.names[0], TRACE_LEVEL, events=events))
        return parts

    def _assembled(
        self, turn: SpanTurn, parts: Parts, trees: list[list[Node]] | PepeError
    ) -> tuple[SpanTurn, list[Trace], Parts]:
        name = turn.names[0]
        traces = trees if isinstance(trees, PepeError) else attempt(self._traces, name, trees)
        if isinstance(traces, PepeError):
            self._job.skip(f"trace {name}: {traces}", "trace")
            return turn, [], []
        if parts and not traces:
            self._job.skip(f"trace {name} {_lack(parts[0])}.", "trace")
        for trace in traces:
            if trace.cost is None and trace.tokens_in is not None:
                add_estimate(trace, conventions.provider(parts[0]))
        return turn, traces, parts

    def _traces(self, name: str, trees: list[list[Node]]) -> list[Trace]:
        return [trace for nodes in trees if (trace := from_tree(name, nodes, self._job.unread))]

    def keep(self, turn: SpanTurn, parts: Parts, ids: list[str]) -> None:
        """Have the store keep the spans of the traces with these ids."""
        is_inner = _EDGE <= turn.numbers[0] < self._fresh - _EDGE
        if self._job.store and parts and not turn.logged and (ids or not is_inner):
            spans = [_values_of(_without_credentials(span)) for part in parts for span in merged(part)]
            self._job.store.keep(turn.names[0], [*turn.names, *turn.ends, *ids[1:]], dumps({"spans": spans}))

    def close(self) -> None:
        self._spool.close()

    def _recall(self, keys: Iterable[tuple[int, str]]) -> None:
        """Take in the spans of the stored turns with these keys, each given with its trace's number."""
        spool, store = self._spool, self._job.store
        if store is None or not store.has_parts:
            return
        for file, wanted in groupby(keys, lambda pair: spool.files[pair[0]]):
            for batch in _batches([key for _, key in wanted]):
                for name, text in store.find(batch).items():
                    if name not in self._stored and text:
                        self._take_in(name, json.loads(text), file)

    def _take_in(self, name: str, kept: Record, file: int) -> None:
        numbers = self._stored[name] = set()
        if original := kept.get("original"):
            self._originals[self._spool.number(export_id(name), file)] = Trace.from_dict(original)
        for span in (Span(*values) for values in kept.get("spans", ())):
            span.events = [(event, about) for event, about in span.events]
            numbers.add(self._spool.add_earlier(span, file))

    def _piece(self, number: int) -> Piece:
        try:
            return piece_of(number, merged(self._spool.spans(number)))
        except MALFORMED:
            return Piece(number, 0, 0, None, whole=True)  # reading it will say what is wrong

    def _turn(self, pieces: list[Piece], numbers: list[int]) -> SpanTurn:
        spool, opening = self._spool, pieces[0]
        return SpanTurn(
            tuple(numbers),
            tuple(map(spool.names.__getitem__, numbers)),
            tuple([mark for number in numbers for mark in spool.logged.get(number, ())]),
            opening.start,
            spool.files[numbers[0]],
            opening.session if opening.has_ai else None,
            opening.owner,
            tuple(loose_ends(pieces)[0]) if self._job.store else (),
        )


class _Spool:
    """A temporary file of spans, since a trace's last span may be anywhere in any file.

    Attributes:
        names: Each trace's id, in the order first seen, which gives its number.
        files: The number of the file where each was first seen.
        sizes: How many bytes each one's spans take.
        logged: For each whose id doesn't look random, a hash of each of its records.
    """

    def __init__(self) -> None:
        self.names: list[str] = []
        self.files, self.sizes = array("q"), array("q")
        self.logged: dict[int, list[str]] = {}
        self._numbers: dict[str | tuple[int, str], int] = {}
        self._file: IO[bytes] | None = None
        self._was_read = False
        # A block of the file holds spans of one trace that came in a row. Arrays take little memory.
        self._row: list[Span] = []
        self._row_of = _NONE
        self._offsets = array("q", [0])  # where each block starts, and the last ends
        self._before = array("q")  # for each block, its trace's previous one
        self._last = array("q")  # each trace's last block
        self._earlier: dict[int, list[int]] = {}  # each trace's blocks that an earlier import read
        self._loose: list[tuple[int, str, str | None, str, int]] = []  # spans that name no trace

    def add(self, span: Span, file: int) -> None:
        if span.trace_id is None:
            self._loose.append((file, span.id, span.parent, _mark(span), self._write([span])))
            return
        number = self.number(span.trace_id, file)
        if number != self._row_of or len(self._row) >= _ROW:
            self._end_row()
            self._row_of = number
        self._row.append(span)
        if number in self.logged:
            self.logged[number].append(_mark(span))

    def add_earlier(self, span: Span, file: int) -> int:
        """Put a span that an earlier import read before this one's. Returns its trace's number."""
        number = self.number(str(span.trace_id), file)
        self._earlier.setdefault(number, []).append(block := self._write([span]))
        self.sizes[number] += self._size(block)
        return number

    def number(self, trace_id: str, file: int) -> int:
        """An id that doesn't look random names a trace only within its file."""
        if (number := self._numbers.get(trace_id, self._numbers.get((file, trace_id)))) is None:
            number = len(self.names)
            if is_unique(trace_id):
                self._numbers[trace_id] = number
            else:
                self._numbers[file, trace_id], self.logged[number] = number, []
            self.names.append(trace_id)
            self.files.append(file)
            self.sizes.append(0)
            self._last.append(_NONE)
        return number

    def spans(self, number: int) -> list[Span]:
        """A trace's records, the oldest import's first."""
        if self._file is None:
            return []
        self._was_read = True
        blocks, block = [], self._last[number]
        while block != _NONE:
            blocks.append(block)
            block = self._before[block]
        spans = []
        for block in (*self._earlier.get(number, ()), *reversed(blocks)):
            self._file.seek(self._offsets[block])
            for values in pickle.loads(self._file.read(self._size(block))):
                spans.append(span := Span(*values))
                span.trace_id = self.names[number]
        return spans

    def end_files(self) -> None:
        """Write the last spans, and put each that names no trace in its root's."""
        self._end_row()
        files = {file for file, *_ in self._loose}
        above = {(file, key): parent for file, key, parent, *_ in self._loose if parent}
        for number, file in enumerate(self.files):
            if file in files:
                above |= {(file, span.id): self.names[number] for span in self.spans(number)}
        for file, root, _, mark, block in self._loose:
            passed = set()
            while root not in passed:
                passed.add(root)
                root = above.get((file, root), root)
            self._attach(block, number := self.number(root, file))
            if number in self.logged:
                self.logged[number].append(mark)

    def close(self) -> None:
        if self._file:
            self._file.close()

    def _end_row(self) -> None:
        if self._row:
            self._attach(self._write(self._row), self._row_of)
            self._row.clear()

    def _attach(self, block: int, number: int) -> None:
        self._before[block], self._last[number] = self._last[number], block
        self.sizes[number] += self._size(block)

    def _size(self, block: int) -> int:
        return self._offsets[block + 1] - self._offsets[block]

    def _write(self, spans: list[Span]) -> int:
        """Returns the number of their block."""
        if self._file is None:
            self._file = tempfile.TemporaryFile()  # noqa: SIM115 (`close` does)
        elif self._was_read:
            self._file.seek(self._offsets[-1])
            self._was_read = False
        size = self._file.write(pickle.dumps(list(map(_values_of, spans))))
        self._offsets.append(self._offsets[-1] + size)
        self._before.append(_NONE)
        return len(self._before) - 1


def _trees(turn: SpanTurn, parts: Parts) -> list[list[Node]]:
    if not parts:
        return []
    each = exchanges(parts[0]) if len(parts) == 1 and not turn.logged else [together(parts)]
    return list(map(build, each))


def _mark(span: Span) -> str:
    return blake2b(sorted_json(span.logged), digest_size=8).hexdigest()


def _batches(keys: list[str]) -> Iterator[list[str]]:
    return (keys[start : start + 500] for start in range(0, len(keys), 500))


def _lack(spans: list[Span]) -> str:
    if not any(span.attributes or span.name for span in spans):
        return "has only scores or log records here, and none of its spans"
    return "holds no model call, tool call or agent"


def _without_credentials(span: Span) -> Span:
    for fields in (span.attributes, span.meta):
        for key in list(filter(is_credential, fields)) if fields else ():
            del fields[key]
    return span
