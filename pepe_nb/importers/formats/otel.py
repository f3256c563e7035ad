"""OpenTelemetry containers: OTLP/JSON, Jaeger JSON, and the flat dumps that SDKs and back ends write."""

from pepe_nb.errors import PepeError
from pepe_nb.importers.base import Format, attempt
from pepe_nb.importers.spans.otlp import is_span, read_attributes, read_span
from pepe_nb.importers.spans.span import Span
from pepe_nb.traces.values import Record, fields, first, listed

# Each level of an OTLP document under its present, older and protobuf names.
_RESOURCES = ("resourceSpans", "resource_spans", "batches", "resourceLogs", "resource_logs")
_SCOPES = (
    *("scopeSpans", "scope_spans", "instrumentationLibrarySpans", "instrumentation_library_spans"),
    *("scopeLogs", "scope_logs"),
)
_ITEMS = ("spans", "logRecords", "log_records")


class Otel(Format):
    names = ("otel", "openinference", "pepe")

    def recognises(self, record: Record) -> bool:
        return not record.keys().isdisjoint(_RESOURCES) or is_span(record)

    def read(self, record: Record) -> list[Span | PepeError]:
        if record.keys().isdisjoint(_RESOURCES):
            return _with_children([record], {})
        spans = []
        for resource in (fields(one) for key in _RESOURCES for one in listed(record.get(key))):
            about = read_attributes(fields(resource.get("resource")).get("attributes"))
            for scope in map(fields, listed(first(resource, *_SCOPES))):
                spans += _with_children([*map(fields, listed(first(scope, *_ITEMS)))], about)
        return spans

    def read_if_fits(self, record: Record) -> list[Span | PepeError] | None:
        spans = self.read(record)
        return spans if spans and isinstance(spans[0], Span) else None


def _with_children(items: list[Record], resource: Record) -> list[Span | PepeError]:
    spans = []
    for item in items:
        spans.append(span := attempt(read_span, item, resource))
        if isinstance(span, Span):
            span.logged = item
        if "child_spans" in item:
            items += map(fields, listed(item["child_spans"]))
    return spans
