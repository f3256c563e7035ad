"""Recording an instrumented framework as it runs, through OpenTelemetry and the importers' span reader."""

import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from pepe_nb.errors import describe, require
from pepe_nb.importers.spans.assemble import assemble
from pepe_nb.importers.spans.conventions import provider
from pepe_nb.importers.spans.joining import Piece, join, piece_of, together
from pepe_nb.importers.spans.otlp import read_span
from pepe_nb.importers.spans.span import Span
from pepe_nb.notes import Note, warn
from pepe_nb.recording.recorder import current_turn
from pepe_nb.traces.prices import add_estimate
from pepe_nb.traces.trace import Trace

# Spans held for traces that are still open. Past this, the oldest trace is closed early.
_HELD_SPANS = 20_000
_HELD_CALLS = 500  # model calls with no enclosing span, which a later span may turn out to belong with


def span_processor(save: Callable[[Trace], None], agent: str | None = None) -> Any:
    """An OpenTelemetry `SpanProcessor` that passes each finished trace with AI spans to `save`.

    Spans that start inside a recording or a replay go to that turn instead.
    """
    base = require("opentelemetry.sdk.trace", "otel").SpanProcessor
    return type("TraceRecorder", (_Recorder, base), {})(save, agent)


@dataclass(slots=True, eq=False)
class _Tree:
    """A span that started with no open parent, or in another turn than its parent's, and all below it."""

    trace_id: str
    turn: Any
    root: int
    open: set[int] = field(default_factory=set)
    ended: list[Any] = field(default_factory=list)


class _Ended(NamedTuple):
    trace_id: str
    spans: list[Span]
    finished: bool


class _Recorder:
    def __init__(self, save: Callable[[Trace], None], agent: str | None) -> None:
        self._save, self._agent = save, agent
        # Reentrant, because collecting a generator can end its span in the middle of any call.
        self._lock = threading.RLock()
        self._trees: dict[int, _Tree] = {}  # by the id of each span, oldest first
        self._stored: list[list[Piece]] = []  # the latest turns that were made of lone model calls
        self._held: WeakKeyDictionary[Any, list[Piece]] = WeakKeyDictionary()  # those of each recording

    def on_start(self, span: Any, parent_context: Any = None) -> None:
        own, turn = span.context, current_turn()
        with self._lock:
            tree = self._trees.get(span.parent.span_id) if span.parent else None
            # A worker thread may inherit the parent span without the turn.
            if tree is None or (turn is not None and turn is not tree.turn):
                # One trace can pass through this process several times, and each pass needs its own id.
                trace_id = f"{own.trace_id:032x}" + (f"-{own.span_id:016x}" if span.parent else "")
                tree = _Tree(trace_id, turn, own.span_id)
            tree.open.add(own.span_id)
            self._trees[own.span_id] = tree
            full = len(self._trees) > _HELD_SPANS
            oldest = self._release(next(iter(self._trees.values()))) if full else None
        if oldest:
            _guarded(self._deliver, oldest)

    def on_end(self, span: Any) -> None:
        with self._lock:
            if (tree := self._trees.get(span.context.span_id)) is None:
                return
            tree.open.discard(span.context.span_id)
            tree.ended.append(span)
            if tree.open:
                return
            self._release(tree)
        _guarded(self._deliver, tree)

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        self._close(lambda tree: tree.root not in tree.open)
        return True

    def shutdown(self) -> None:
        self._close(lambda tree: True)

    def _close(self, due: Callable[[_Tree], bool]) -> None:
        with self._lock:
            trees = [self._release(tree) for tree in dict.fromkeys(self._trees.values()) if due(tree)]
        for tree in trees:
            _guarded(self._deliver, tree)

    def _release(self, tree: _Tree) -> _Tree:
        for span_id in (*tree.open, *(span.context.span_id for span in tree.ended)):
            self._trees.pop(span_id, None)
        return tree

    def _deliver(self, tree: _Tree) -> None:
        spans = [span for span in map(read_span, map(_flat, tree.ended)) if isinstance(span, Span)]
        piece = piece_of(_Ended(tree.trace_id, spans, tree.root not in tree.open), spans)
        if tree.turn is None:
            self._store(piece)
        else:
            self._record(piece, tree.turn)

    def _store(self, piece: Piece) -> None:
        """A turn is saved each time that it grows, so that nothing waits in memory."""
        with self._lock:
            near = [turn for turn in self._stored if any(piece.meets(other) for other in turn)]
            joined = _joined_with(piece, [other for turn in near for other in turn])
            self._stored = [turn for turn in self._stored if turn[0] not in joined]
            if not any(other.whole for other in joined):
                self._stored.append(joined)
            while len(self._stored) > 1 and sum(map(len, self._stored)) > _HELD_CALLS:
                del self._stored[0]
        if trace := self._trace(joined):
            trace.replaces = tuple(other.of.trace_id for other in joined[1:])
            add_estimate(trace, provider(joined[0].of.spans))
            self._save(trace)

    def _record(self, piece: Piece, turn: Any) -> None:
        """A recording takes each call once, so lone ones wait until it ends or a trace claims them."""
        with self._lock:
            if turn not in self._held:
                turn.before_finish.append(partial(_guarded, self._finish, turn))
            held = self._held.setdefault(turn, [])
            if not piece.whole:
                held.append(piece)
                return
            joined = _joined_with(piece, held)
            held[:] = [other for other in held if other not in joined]
        if trace := self._trace(joined):
            turn.absorb(trace)

    def _finish(self, turn: Any) -> None:
        with self._lock:
            held = self._held.pop(turn, [])
        for trace in filter(None, map(self._trace, join(held))):
            turn.absorb(trace)

    def _trace(self, pieces: list[Piece]) -> Trace | None:
        first = pieces[0].of
        if trace := assemble(first.trace_id, together(piece.of.spans for piece in pieces)):
            trace.agent = self._agent or trace.agent
            if not first.finished:
                trace.outcome, trace.error = "error", trace.error or "it had not finished"
        return trace


def _joined_with(piece: Piece, others: list[Piece]) -> list[Piece]:
    return next(turn for turn in join([*others, piece]) if piece in turn)


def _guarded(work: Callable[..., None], *args: Any) -> None:
    try:
        work(*args)
    except Exception as error:
        with suppress(Exception):  # where warnings are errors, this one still must not stop the agent
            warn([Note("trace_not_recorded", describe(error))])


def _flat(span: Any) -> dict[str, Any]:
    def plain(attributes: Any) -> dict[str, Any]:
        return {k: list(v) if isinstance(v, tuple) else v for k, v in (attributes or {}).items()}

    return {
        "trace_id": f"{span.context.trace_id:032x}",
        "span_id": f"{span.context.span_id:016x}",
        "parent_id": f"{span.parent.span_id:016x}" if span.parent else None,
        "name": span.name,
        "start_time": span.start_time,
        "end_time": span.end_time,
        "status": {"code": span.status.status_code.name, "message": span.status.description},
        "attributes": plain(span.attributes),
        "resource": {"attributes": plain(span.resource.attributes)},
        "events": [{"name": event.name, "attributes": plain(event.attributes)} for event in span.events],
    }
