"""OpenTelemetry containers: OTLP/JSON, Jaeger JSON, and the flat dumps that SDKs and back ends write."""

from collections.abc import Iterator
from typing import Any

from pepe_nb.errors import PepeError
from pepe_nb.importers.spans.span import Span
from pepe_nb.traces.values import Record, decoded, fields, first, label, listed, nanoseconds, number

# Each level of an OTLP document under its present, older and protobuf names.
_RESOURCES = ("resourceSpans", "resource_spans", "batches", "resourceLogs", "resource_logs")
_SCOPES = (
    *("scopeSpans", "scope_spans", "instrumentationLibrarySpans", "instrumentation_library_spans"),
    *("scopeLogs", "scope_logs"),
)
_ITEMS = ("spans", "logRecords", "log_records")

_TRACE_ID = ("traceId", "trace_id", "traceID", "context.trace_id", "TraceId")
_SPAN_ID = ("spanId", "span_id", "spanID", "context.span_id", "SpanId")
_PARENT_ID = ("parentSpanId", "parent_span_id", "parent_id", "parentId", "parentSpanID", "ParentSpanId")
_START = ("startTimeUnixNano", "start_time_unix_nano", "start_time", "startTime", "timestamp", "Timestamp")
_END = ("endTimeUnixNano", "end_time_unix_nano", "end_time", "endTime")
_LOGGED = ("timeUnixNano", "time_unix_nano", "timestamp", "observedTimeUnixNano", "observed_timestamp")
_OF_A_LOG = ("body", "eventName", "event_name", "timeUnixNano", "time_unix_nano", "observedTimeUnixNano")
_EVENT_NAME = ("event.name", "otel.event.name")
_DEPLOYMENT = ("service.name", "service.version", "deployment.environment.name", "deployment.environment")
_ATTRIBUTES = ("attributes", "tags", "span_attributes", "SpanAttributes")


def recognises(record: Record) -> bool:
    if not record.keys().isdisjoint(_RESOURCES):
        return True
    ids = _context(record)
    has_id = first(ids, *_SPAN_ID) is not None or (
        "id" in ids and isinstance(first(record, "attributes", "tags"), dict)
    )
    return has_id and first(ids, *_TRACE_ID) is not None


def read_spans(record: Record) -> Iterator[Span | PepeError]:
    if record.keys().isdisjoint(_RESOURCES):
        yield from _with_children([record], {})
        return
    for resource in (fields(one) for key in _RESOURCES for one in listed(record.get(key))):
        about = _attributes(fields(resource.get("resource")).get("attributes"))
        for scope in map(fields, listed(first(resource, *_SCOPES))):
            yield from _with_children([*map(fields, listed(first(scope, *_ITEMS)))], about)


def _with_children(items: list[Record], resource: Record) -> Iterator[Span | PepeError]:
    for item in items:
        yield read_span(item, resource)
        items += map(fields, listed(item.get("child_spans")))


def read_span(item: Record, resource: Record | None = None) -> Span | PepeError:
    ids = _context(item)
    trace_id, span_id = _id(first(ids, *_TRACE_ID)), _id(first(ids, *_SPAN_ID, "id"))
    if trace_id is None or span_id is None:
        return PepeError("a span or log record has no trace id or no span id.")
    attributes = _attributes(first(item, *_ATTRIBUTES))
    if not item.keys().isdisjoint(_OF_A_LOG):  # a log record, which is an event of its span
        event = label(item, "eventName", "event_name") or label(attributes, *_EVENT_NAME) or ""
        body = fields(decoded(_value(item.get("body"))))
        time = {"event.time": nanoseconds(first(item, *_LOGGED))}
        return Span("otel", trace_id, span_id, events=[(event, attributes | body | time)])
    resource = resource or _attributes(fields(item.get("resource")).get("attributes"))
    attributes = {key: resource[key] for key in _DEPLOYMENT if key in resource} | attributes
    if "span_kind" in item:  # Phoenix, whose tables have a column for each attribute
        attributes.setdefault("openinference.span.kind", item["span_kind"])
        attributes |= {key[11:]: item[key] for key in item if key.startswith("attributes.") and item[key]}
    events = [_event(fields(event)) for event in listed(first(item, "events", "span_events", "logs"))]
    unit = 1 if "startTimeUnixNano" in item or "start_time_unix_nano" in item else None
    start, end = nanoseconds(first(item, *_START), unit), nanoseconds(first(item, *_END), unit)
    if end is None and start and (micros := number(item.get("duration"))) is not None:
        end = start + round(micros * 1000)
    name = label(item, "name", "operationName", "span_name", "SpanName")
    error = _error(item, attributes, events)
    return Span("otel", trace_id, span_id, _parent(item), name, start, end, error, attributes, events)


def _context(item: Record) -> Record:
    inner = first(item, "context", "spanContext", "_spanContext")
    return inner if isinstance(inner, dict) and first(inner, *_TRACE_ID) else item


def _id(value: Any) -> str | None:
    """Ids are opaque: hex, base64 or a number. All zeros is OpenTelemetry's way to say none."""
    text = str(value).removeprefix("0x") if isinstance(value, str | int) else ""
    return text if text.strip("0") else None


def _parent(item: Record) -> str | None:
    if (parent := first(item, *_PARENT_ID)) is not None:
        return _id(parent)
    links = listed(first(item, "parent", "parentSpanContext", "references"))
    return _id(first(fields(links[0]), *_SPAN_ID)) if links else None


def _attributes(value: Any, prefix: str = "") -> Record:
    value = decoded(value)
    if isinstance(value, list):
        return {str(pair.get("key")): _value(pair.get("value")) for pair in map(fields, value)}
    flat: Record = {}
    for key, item in fields(value).items():
        if isinstance(item, dict) and "." not in key and key not in ("value", "arguments", "result"):
            flat |= _attributes(item, f"{prefix}{key}.")
        else:
            flat[prefix + key] = item
    return flat


def _value(value: Any) -> Any:
    """Open OTLP's typed value, such as `{"stringValue": "a"}`."""
    if not isinstance(value, dict) or len(value) > 1:
        return value
    for kind, inner in value.items():
        if kind in ("arrayValue", "array_value"):
            return [_value(item) for item in listed(fields(inner).get("values"))]
        if kind in ("kvlistValue", "kvlist_value"):
            return _attributes(listed(fields(inner).get("values")))
        if kind in ("intValue", "int_value") and isinstance(inner, str) and inner.lstrip("-").isdecimal():
            return int(inner)
        return inner if kind.endswith(("Value", "_value")) else value
    return None


def _event(event: Record) -> tuple[str, Record]:
    attributes = _attributes(first(event, "attributes", "fields"))
    return label(event, "name", "event_name") or label(attributes, "event") or "", attributes


def _error(item: Record, attributes: Record, events: list[tuple[str, Record]]) -> str | None:
    status = fields(item.get("status"))
    code = (
        first(status, "code", "status_code")
        or first(item, "status_code", "StatusCode", "status")
        or attributes.get("otel.status_code")
    )
    failed = code == 2 or (isinstance(code, str) and code.upper().endswith("ERROR"))
    failed = failed or attributes.get("langfuse.observation.level") == "ERROR"
    if not (failed or attributes.get("error") in (True, "true") or attributes.get("error.type")):
        return None
    raised = next((about for name, about in events if name == "exception"), {})
    return (
        label(status, "message", "description")
        or label(item, "status_message", "StatusMessage")
        or label(attributes, "langfuse.observation.status_message")
        or label(attributes | raised, "otel.status_description", "exception.message", "error.type")
        or "the span's status is ERROR"
    )
