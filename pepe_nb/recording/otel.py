"""Recording an instrumented framework as it runs, through OpenTelemetry and the importers' span reader."""

import threading
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from pepe_nb.errors import require, warn
from pepe_nb.importers.spans.assemble import assemble
from pepe_nb.importers.spans.conventions import provider
from pepe_nb.importers.spans.joining import Piece, join, piece_of, together
from pepe_nb.importers.spans.otlp import read_span
from pepe_nb.importers.spans.span import Span
from pepe_nb.recording.recorder import current_turn
from pepe_nb.traces.prices import add_estimate
from pepe_nb.traces.trace import Trace

# Spans held for traces that are still open. Past this, the oldest trace is closed early.
_HELD_SPANS = 20_000
_HELD_CALLS = 2000  # model calls with no enclosing span, of turns that may go on
_TWINS_WITHIN = 2 * 10**9  # nanoseconds between the starts of two instrumentations' spans for one call


def span_processor(save: Callable[[Trace], None], agent: str | None = None) -> Any:
    """An OpenTelemetry `SpanProcessor` that passes each finished trace with AI spans to `save`.

    Spans that start inside a recording or a replay go to that turn instead.
    """
    base = require("opentelemetry.sdk.trace", "otel").SpanProcessor
    return type("TraceRecorder", (_Recorder, base), {})(save, agent)


@dataclass(slots=True, eq=False)
class _Tree:
    """A span that started with no open parent, or in another turn than its parent's, and all below it.

    Attributes:
        outer: The tree that began just before it. That may be another instrumentation's for the same call.
        inner: The finished model calls that wait for this one to end, in case it is.
    """

    trace_id: str
    turn: Any
    root: int
    start: int
    outer: "_Tree | None"
    open: set[int] = field(default_factory=set)
    ended: list[Any] = field(default_factory=list)
    inner: list[Piece] = field(default_factory=list)
    spans: list[Span] = field(default_factory=list)
    released: bool = False


class _Recorder:
    def __init__(self, save: Callable[[Trace], None], agent: str | None) -> None:
        self._save, self._agent = save, agent
        # Reentrant, because collecting a generator can end its span in the middle of any call.
        self._lock = threading.RLock()
        self._trees: dict[int, _Tree] = {}  # by the id of each span, oldest first
        self._latest: ContextVar[_Tree | None] = ContextVar("latest", default=None)
        # Lone model calls whose turn may go on, by the recording or replay that they are in.
        self._unfinished: dict[Any, list[Piece]] = {}

    def on_start(self, span: Any, parent_context: Any = None) -> None:
        own, turn = span.context, current_turn()
        with self._lock:
            tree = self._trees.get(span.parent.span_id) if span.parent else None
            # A worker thread may inherit the parent span without the turn.
            if tree is None or (turn is not None and turn is not tree.turn):
                # One trace can pass through this process several times, and each pass needs its own id.
                trace_id = f"{own.trace_id:032x}" + (f"-{own.span_id:016x}" if span.parent else "")
                outer = self._latest.get()
                if outer and (outer.turn is not turn or span.start_time - outer.start > _TWINS_WITHIN):
                    outer = None
                self._latest.set(tree := _Tree(trace_id, turn, own.span_id, span.start_time, outer))
            tree.open.add(own.span_id)
            self._trees[own.span_id] = tree
            oldest = (
                self._release(next(iter(self._trees.values()))) if len(self._trees) > _HELD_SPANS else None
            )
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
            trees = list(dict.fromkeys(self._trees.values()))
            released = [self._release(tree) for tree in trees if due(tree)]
            waiting = [(tree.turn, _taken(tree.inner)) for tree in trees if tree.inner and not tree.released]
        for tree in released:
            _guarded(self._deliver, tree)
        for turn, pieces in waiting:
            _guarded(self._join, turn, pieces)

    def _release(self, tree: _Tree) -> _Tree:
        for span_id in (*tree.open, *(span.context.span_id for span in tree.ended)):
            self._trees.pop(span_id, None)
        tree.released = True
        return tree

    def _deliver(self, tree: _Tree) -> None:
        tree.spans = [
            span for span in map(read_span, map(_flat, _taken(tree.ended))) if isinstance(span, Span)
        ]
        piece = None if tree.root in tree.open else piece_of(tree, tree.spans)
        with self._lock:
            outer, tree.outer = tree.outer, None
            pieces = _taken(tree.inner) + ([piece] if piece else [])
            if piece and piece.responses and outer and not outer.released and outer.open == {outer.root}:
                outer.inner += pieces
                return
        if pieces:
            self._join(tree.turn, pieces)
        if piece is None:
            self._hand_over([tree])

    def _join(self, turn: Any, pieces: list[Piece]) -> None:
        """The store gets a turn again each time that it grows. A recording takes it once, when it is whole."""
        with self._lock:
            if turn is not None and turn not in self._unfinished:
                turn.before_finish.append(partial(_guarded, self._finish, turn))
            turns = join(self._unfinished.get(turn, []) + pieces)
            going = [joined for joined in turns if _may_go_on(joined)]
            while len(going) > 1 and turn is None and sum(map(len, going)) > _HELD_CALLS:
                del going[0]
            self._unfinished[turn] = [piece for joined in going for piece in joined]
        for joined in turns:
            if any(piece in joined for piece in pieces) and (turn is None or not _may_go_on(joined)):
                self._hand_over([piece.of for piece in joined])

    def _finish(self, turn: Any) -> None:
        with self._lock:
            waiting = [
                piece for tree in self._trees.values() if tree.turn is turn for piece in _taken(tree.inner)
            ]
            pieces = self._unfinished.pop(turn, []) + waiting
        for joined in join(pieces):
            self._hand_over([piece.of for piece in joined])

    def _hand_over(self, trees: list[_Tree]) -> None:
        first = trees[0]
        if (trace := assemble(first.trace_id, together(tree.spans for tree in trees))) is None:
            return
        trace.agent = self._agent or trace.agent
        if first.root in first.open:
            trace.outcome, trace.error = "error", trace.error or "it had not finished"
        if first.turn is not None:
            first.turn.absorb(trace)
            return
        trace.replaces = tuple(tree.trace_id for tree in trees[1:])
        add_estimate(trace, provider(first.spans))
        self._save(trace)


def _may_go_on(turn: list[Piece]) -> bool:
    return any(piece.offers for piece in turn) and not any(piece.replied for piece in turn)


def _taken(items: list[Any]) -> list[Any]:
    taken, items[:] = items[:], []
    return taken


def _guarded(work: Callable[..., None], *args: Any) -> None:
    try:
        work(*args)
    except Exception as error:
        with suppress(Exception):  # where warnings are errors, this one still must not stop the agent
            warn([f"A trace was not recorded: {type(error).__name__}: {error}"])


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
