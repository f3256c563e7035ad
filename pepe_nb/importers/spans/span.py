"""The one span type that every container is read into."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from pepe_nb.errors import PepeError
from pepe_nb.traces.values import Record

TRACE_LEVEL = ""  # the id of a span that stands for the trace itself
SCORE = "gen_ai.evaluation.result"  # OpenTelemetry's event for a score, which stands for any source's

Event = tuple[str, Record]


@dataclass(slots=True)
class Span:
    """A span, an observation or a run. What a container has fields for goes in `attributes`, under the
    names that the same product uses in OpenTelemetry. Times are in nanoseconds.

    Attributes:
        trace_id: None if only the parents tell.
        meta: What the user attached to it, such as tags.
        pending: It was written before it ended. Another record of it may give the end.
        unread: The name of its type, if that is one that we don't know.
        logged: The record that it was read from.
    """

    source: str
    trace_id: str | None
    id: str
    parent: str | None = None
    name: str | None = None
    start: int | None = None
    end: int | None = None
    error: str | None = None
    attributes: Record = field(default_factory=dict)
    events: list[Event] = field(default_factory=list)
    meta: Record = field(default_factory=dict)
    pending: bool = False
    unread: str | None = None
    logged: Any = None

    @property
    def problem(self) -> str | None:
        return self.error or ("it had not finished" if self.pending else None)

    def plus(self, other: "Span") -> "Span":
        """With another record of the same span: a patch, a copy, or its log records."""
        # Files may come in any order, so what was written at the end wins, and then what was read last.
        old, new = (other, self) if self.end and not other.end else (self, other)
        finished = any(span.end or (span.start and not span.pending) for span in (old, new))
        return Span(
            self.source,
            self.trace_id,
            self.id,
            new.parent or old.parent,
            new.name or old.name,
            new.start or old.start,
            new.end or old.end,
            new.error or old.error,
            old.attributes | new.attributes,
            self.events + [event for event in other.events if event not in self.events],
            old.meta | new.meta,
            (old.pending or new.pending) and not finished,
            new.unread or old.unread,
        )


def start_of(span: Span) -> int:
    return span.start or 0


def time_taken(spans: Iterable[Span]) -> tuple[int | None, int | None]:
    """The first start and the last end."""
    start = end = None
    for span in spans:
        if span.start and (start is None or span.start < start):
            start = span.start
        if span.end and (end is None or span.end > end):
            end = span.end
    return start, end


def merged(spans: Iterable[Span]) -> list[Span]:
    """Each span once."""
    found: dict[str, Span] = {}
    for span in spans:
        found[span.id] = found[span.id].plus(span) if span.id in found else span
    return list(found.values())


def read_from(record: Record, spans: Iterable[Span | PepeError]) -> Iterator[Span | PepeError]:
    for span in spans:
        if isinstance(span, Span):
            span.logged = record
        yield span


def present(attributes: Record) -> Record:
    """Without the empty values, which must not hide those of another record of the span."""
    return {key: value for key, value in attributes.items() if value not in (None, "", {}, [])}


def score(
    name: Any, value: Any, comment: Any = None, *, time: int | None = None, whole: bool = False
) -> Event:
    """A source's score as an event. `whole` says that it is about the conversation."""
    about = {"name": name, "score.value": value, "explanation": comment}
    event = {f"gen_ai.evaluation.{key}": item for key, item in about.items()}
    return SCORE, present(event | {"event.time": time, "whole": whole or None})
