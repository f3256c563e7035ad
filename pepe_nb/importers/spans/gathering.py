"""All the spans of one import, given out as traces once the last file has been read.

No trace can tell that it is whole, since its spans come in any order. So the store keeps each one's spans,
and an import that brings more of them reads the trace again from both.
"""

import json
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import accumulate

from pepe_nb.importers.base import Job
from pepe_nb.importers.pepe_home import export_id
from pepe_nb.importers.spans import conventions
from pepe_nb.importers.spans.about import CREDENTIAL
from pepe_nb.importers.spans.assemble import assemble
from pepe_nb.importers.spans.exchanges import exchanges
from pepe_nb.importers.spans.ids import is_older_reading
from pepe_nb.importers.spans.joining import Piece, join, loose_ends, piece_of, together
from pepe_nb.importers.spans.sessions import Sessions
from pepe_nb.importers.spans.span import TRACE_LEVEL, Event, Span, merged
from pepe_nb.importers.spans.spool import Spool, values_of
from pepe_nb.jsonio import digest
from pepe_nb.traces.conversation import conversation_id
from pepe_nb.traces.prices import add_estimate
from pepe_nb.traces.trace import Trace
from pepe_nb.traces.values import MALFORMED, is_unique, moment

# A trace with no AI span may have the rest in another file. This many are kept from each end of an import.
_EDGE = 1000


class Gathering:
    def __init__(self, job: Job) -> None:
        self._job, self._spool = job, Spool()
        self._session_scores: dict[str, list[Event]] = defaultdict(list)
        self._exports: set[str] = set()  # the other ids of the traces that came from Pepe's database
        self._stored: dict[str, set[int]] = {}  # the traces that each recalled turn was made from
        self._originals: dict[int, Trace] = {}
        self._ends: dict[int, list[str]] = {}  # the keys by which a later import may continue each turn
        self._looked_up: set[str] = set()
        self._ended = False

    def add(self, span: Span) -> None:
        if span.trace_id is None and span.id == TRACE_LEVEL:
            self._session_scores[span.attributes["session.id"]] += span.events
        else:
            self._spool.add(span, self._job.file)

    def prefer(self, trace: Trace) -> Trace:
        """Let a trace from Pepe's database stand for its export, which holds less, in any import."""
        self._exports.add(other := export_id(trace.id))
        if self._job.shelf:
            self._job.shelf.put(trace.id, [other], json.dumps({"original": trace.to_dict()}), [other])
        return trace

    def traces(self) -> Iterator[Trace]:
        """In the order first seen. Only the first call gives any."""
        if self._ended:
            return
        self._ended = True
        self._spool.sort()
        fresh = len(self._spool.traces)
        for trace_id, file in self._spool.traces[:fresh]:
            if is_unique(trace_id):
                self._recall([trace_id], file)
        sessions = Sessions(self._assembled)
        turns = self._turns(fresh, sessions)
        for unused in self._session_scores.keys() - sessions.names.values():
            self._job.skip(f"a score is for the session {unused!r}, which has no trace here.", "score")
        places = sessions.places(turns)
        for turn in turns:
            trace_id = self._spool.traces[turn[0]][0]
            if turn[0] in self._originals:
                yield self._originals[turn[0]]
                continue
            traces = [] if trace_id in self._exports else self._traces(turn, sessions, fresh)
            for position, trace in enumerate(traces):
                if trace.conversation is None and (turn[0] in places or len(traces) > 1):
                    trace.conversation, first = places.get(turn[0], (conversation_id(trace_id), 1))
                    trace.turn = first + position
                yield trace

    def close(self) -> None:
        self._spool.close()

    def _recall(self, keys: list[str], file: int) -> None:
        """Take in the spans of the stored turns that have any of these keys."""
        keys = [key for key in keys if key not in self._looked_up]  # many turns may share one
        self._looked_up.update(keys if self._job.shelf else ())
        for stored, text in (self._job.shelf.find(keys) if self._job.shelf and keys else {}).items():
            if stored in self._stored or not text:
                continue
            kept = json.loads(text)
            if "original" in kept:
                self._originals[self._spool.number(keys[0], file)] = Trace.from_dict(kept["original"])
            self._stored[stored] = set()
            for span in (Span(*values) for values in kept.get("spans", ())):
                span.events = [(name, event) for name, event in span.events]
                self._spool.add(span, file, fresh=False)
                self._stored[stored].add(self._spool.number(str(span.trace_id), file))

    def _turns(self, fresh: int, sessions: Sessions) -> list[list[int]]:
        """The numbers of each turn's traces, the earliest first, but for stored turns that are unchanged."""
        pieces: list[Piece] = []
        for number, (_, file) in enumerate(self._spool.traces):  # it grows as turns are recalled
            spans = merged(self._spool.spans(number))
            try:
                sessions.add(number, file, spans)
                pieces.append(piece_of(number, spans))
            except MALFORMED:
                pieces.append(Piece(number, 0, 0, None, whole=True))  # reading it will say what is wrong
            if number < fresh:
                self._recall(loose_ends(pieces[-1:])[1], file)
        turns = []
        for joined in join(pieces):
            turns.append([piece.of for piece in joined])
            if self._job.shelf:
                self._ends[joined[0].of] = loose_ends(joined)[0]
        unchanged = set(map(frozenset, self._stored.values()))
        return sorted(
            (turn for turn in turns if min(turn) < fresh or frozenset(turn) not in unchanged), key=min
        )

    def _assembled(self, turn: list[int]) -> Trace | None:
        try:
            return assemble(self._spool.traces[turn[0]][0], together(map(self._spool.spans, turn)))
        except MALFORMED:
            return None

    def _traces(self, turn: list[int], sessions: Sessions, fresh: int) -> list[Trace]:
        names = [self._spool.traces[number][0] for number in turn]
        parts = [self._spool.spans(number) for number in turn]
        if events := self._session_scores.get(sessions.names.get(turn[0], "")):
            parts[0].append(Span(parts[0][0].source, names[0], TRACE_LEVEL, events=events))
        try:
            each = exchanges(parts[0]) if len(parts) == 1 and is_unique(names[0]) else [together(parts)]
            ids = [names[0], *(digest(names[0], position) for position in range(1, len(each)))]
            traces = list(filter(None, map(partial(assemble, unread=self._job.unread), ids, each)))
        except MALFORMED as error:
            self._job.skip(f"trace {names[0]} is malformed ({type(error).__name__}: {error}).", "trace")
            return []
        if not traces:
            self._job.skip(f"trace {names[0]} {_lack(parts[0])}.", "trace")
        for trace in traces:
            add_estimate(trace, conventions.provider(parts[0]))
            if trace.meta.get("resumed"):
                self._job.note(
                    "Where a LangGraph graph was resumed, the prompt is the answer that resumed it."
                )
        if traces or (is_unique(names[0]) and not _EDGE <= turn[0] < fresh - _EDGE):
            self._shelve(next(iter(traces), None), names, parts, self._ends.get(turn[0], []))
        return traces

    def _shelve(
        self, trace: Trace | None, names: list[str], parts: list[list[Span]], ends: list[str]
    ) -> None:
        if not (shelf := self._job.shelf):
            return
        trace_id = trace.id if trace else names[0]
        if trace is None or all(map(is_unique, names)):
            spans = [_without_credentials(span) for part in parts for span in merged(part)]
            text = json.dumps({"spans": list(map(values_of, spans))}, default=str, separators=(",", ":"))
            shelf.put(trace_id, names + ends, text, names[1:])
            return
        # Such an id is a hash of the turn, so it changes as the file grows. The records so far identify it.
        records = (repr(span) for part in parts for span in part)
        so_far = list(accumulate(records, digest, initial="spans"))[1:]
        others = [other for other in shelf.find(so_far) if other != trace_id]
        starts = (min((span.start for span in part if span.start), default=None) for part in parts)
        times = [at for start in starts if (at := moment(start, unit=1))]
        unless = trace_id if len(parts) == 1 else ""  # 0.1.0 stored each part of a joined turn
        others += (old.id for old in shelf.without_notes(times, unless) if is_older_reading(old, trace))
        shelf.put(trace_id, so_far[-1:], "", others)


def _lack(spans: list[Span]) -> str:
    if not any(span.attributes or span.name for span in spans):
        return "has only scores or log records here, and none of its spans"
    return "holds no model call, tool call or agent"


def _without_credentials(span: Span) -> Span:
    span.attributes = {key: value for key, value in span.attributes.items() if not CREDENTIAL.search(key)}
    span.meta = {key: value for key, value in span.meta.items() if not CREDENTIAL.search(key)}
    return span
