"""Recording an instrumented framework as it runs, through OpenTelemetry and the importers' span reader."""

import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from pepe_nb.errors import require, warn
from pepe_nb.importers.assemble import assemble
from pepe_nb.importers.otlp import read_span
from pepe_nb.importers.span import Span
from pepe_nb.recording.recorder import current_turn
from pepe_nb.traces.trace import Trace

# Spans held for traces that are still open. Past this, the oldest trace is closed early.
_HELD_SPANS = 20_000


def span_processor(save: Callable[[Trace], None], agent: str | None = None) -> Any:
    """An OpenTelemetry `SpanProcessor` that passes each finished trace with AI spans to `save`.

    Spans that start inside a recording or a replay go to that turn instead.
    """
    base = require("opentelemetry.sdk.trace", "otel").SpanProcessor
    return type("TraceRecorder", (_Recorder, base), {})(save, agent)


@dataclass(slots=True, eq=False)
class _Run:
    """A span that started with no open parent, or in another turn than its parent's, and all below it."""

    trace_id: str
    turn: Any
    root: int
    open: set[int] = field(default_factory=set)
    ended: list[Any] = field(default_factory=list)


class _Recorder:
    def __init__(self, save: Callable[[Trace], None], agent: str | None) -> None:
        self._save, self._agent = save, agent
        # Reentrant, because collecting a generator can end its span in the middle of any call.
        self._lock = threading.RLock()
        self._runs: dict[int, _Run] = {}  # by the id of each span, oldest first

    def on_start(self, span: Any, parent_context: Any = None) -> None:
        own, turn = span.context, current_turn()
        with self._lock:
            run = self._runs.get(span.parent.span_id) if span.parent else None
            # A worker thread may inherit the parent span without the turn.
            if run is None or (turn is not None and turn is not run.turn):
                # One trace can pass through this process several times, and each pass needs its own id.
                trace_id = f"{own.trace_id:032x}" + (f"-{own.span_id:016x}" if span.parent else "")
                run = _Run(trace_id, turn, own.span_id)
            run.open.add(own.span_id)
            self._runs[own.span_id] = run
            oldest = self._release(next(iter(self._runs.values()))) if len(self._runs) > _HELD_SPANS else None
        if oldest:
            self._deliver(oldest)

    def on_end(self, span: Any) -> None:
        with self._lock:
            if (run := self._runs.get(span.context.span_id)) is None:
                return
            run.open.discard(span.context.span_id)
            run.ended.append(span)
            if run.open:
                return
            self._release(run)
        self._deliver(run)

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        self._close(lambda run: run.root not in run.open)
        return True

    def shutdown(self) -> None:
        self._close(lambda run: True)

    def _close(self, due: Callable[[_Run], bool]) -> None:
        with self._lock:
            runs = [self._release(run) for run in dict.fromkeys(self._runs.values()) if due(run)]
        for run in runs:
            self._deliver(run)

    def _release(self, run: _Run) -> _Run:
        for span_id in (*run.open, *(span.context.span_id for span in run.ended)):
            self._runs.pop(span_id, None)
        return run

    def _deliver(self, run: _Run) -> None:
        try:
            spans = [span for span in map(read_span, map(_flat, run.ended)) if isinstance(span, Span)]
            if (trace := assemble(run.trace_id, spans)) is None:
                return
            trace.agent = self._agent or trace.agent
            if run.root in run.open:
                trace.outcome, trace.error = "error", trace.error or "the run had not finished"
            (self._save if run.turn is None else run.turn.absorb)(trace)
        except Exception as error:
            with suppress(Exception):  # where warnings are errors, this one still must not stop the agent
                warn([f"A trace was not recorded: {type(error).__name__}: {error}"])


def _flat(span: Any) -> dict[str, Any]:
    def plain(attributes: Any) -> dict[str, Any]:
        return {k: list(v) if isinstance(v, tuple) else v for k, v in (attributes or {}).items()}

    return {
        "trace_id": span.context.trace_id,
        "span_id": span.context.span_id,
        "parent_id": span.parent.span_id if span.parent else None,
        "name": span.name,
        "start_time": span.start_time,
        "end_time": span.end_time,
        "status": {"code": span.status.status_code.name, "message": span.status.description},
        "attributes": plain(span.attributes),
        "events": [{"name": event.name, "attributes": plain(event.attributes)} for event in span.events],
    }
