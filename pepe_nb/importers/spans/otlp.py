"""One OpenTelemetry span or log record, as any container writes it."""

from typing import Any

from pepe_nb.errors import PepeError
from pepe_nb.importers.spans.span import Span
from pepe_nb.traces.values import Record, decoded, fields, first, label, listed, nanoseconds, number

_TRACE_ID = ("traceId", "trace_id", "traceID", "context.trace_id", "TraceId")
_SPAN_ID = ("spanId", "span_id", "spanID", "context.span_id", "SpanId")
_PARENT_ID = ("parentSpanId", "parent_span_id", "parent_id", "parentId", "parentSpanID", "ParentSpanId")
_START = ("startTimeUnixNano", "start_time_unix_nano", "start_time", "startTime", "timestamp", "Timestamp")
_END = ("endTimeUnixNano", "end_time_unix_nano", "end_time", "endTime")
_LOGGED = ("timeUnixNano", "time_unix_nano", "timestamp", "observedTimeUnixNano", "observed_timestamp")
_OF_A_LOG = {"body", "eventName", "event_name", "timeUnixNano", "time_unix_nano", "observedTimeUnixNano"}
_STATUS = ("status_code", "StatusCode", "status")
_FAILURE_MARKS = {"otel.status_code", "langfuse.observation.level", "error", "error.type"}
_EVENT_NAME = ("event.name", "otel.event.name")
_DEPLOYMENT = ("service.name", "service.version", "deployment.environment.name", "deployment.environment")
_ATTRIBUTES = ("attributes", "tags", "span_attributes", "SpanAttributes")


def is_span(record: Record) -> bool:
    ids = _context(record)
    has_id = first(ids, *_SPAN_ID) is not None or (
        "id" in ids and isinstance(first(record, "attributes", "tags"), dict)
    )
    return has_id and first(ids, *_TRACE_ID) is not None


def read_span(item: Record, resource: Record | None = None) -> Span | PepeError:
    ids = _context(item)
    trace_id, span_id = _id(first(ids, *_TRACE_ID)), _id(first(ids, *_SPAN_ID, "id"))
    if trace_id is None or span_id is None:
        return PepeError("a span or log record has no trace id or no span id.")
    attributes = read_attributes(first(item, *_ATTRIBUTES))
    if not _OF_A_LOG.isdisjoint(item):  # a log record, which is an event of its span
        event = label(item, "eventName", "event_name") or label(attributes, *_EVENT_NAME) or ""
        body = fields(decoded(_value(item.get("body"))))
        time = {"event.time": nanoseconds(first(item, *_LOGGED))}
        return Span("otel", trace_id, span_id, events=[(event, attributes | body | time)])
    if not resource and "resource" in item:
        resource = read_attributes(fields(item["resource"]).get("attributes"))
    if resource:
        attributes = {key: resource[key] for key in _DEPLOYMENT if key in resource} | attributes
    if "span_kind" in item:  # Phoenix, whose tables have a column for each attribute
        attributes.setdefault("openinference.span.kind", item["span_kind"])
        attributes |= {key[11:]: item[key] for key in item if key.startswith("attributes.") and item[key]}
    logged = first(item, "events", "span_events", "logs")
    events = [_event(fields(event)) for event in listed(logged)] if logged else []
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


def read_attributes(value: Any, prefix: str = "") -> Record:
    value = decoded(value)
    if isinstance(value, list):
        return {str(pair.get("key")): _value(pair.get("value")) for pair in map(fields, value)}
    flat: Record = {}
    for key, item in fields(value).items():
        if "." not in key and isinstance(item, dict) and key not in ("value", "arguments", "result"):
            flat |= read_attributes(item, f"{prefix}{key}.")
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
            return read_attributes(listed(fields(inner).get("values")))
        if kind in ("intValue", "int_value") and isinstance(inner, str) and inner.lstrip("-").isdecimal():
            return int(inner)
        return inner if kind.endswith(("Value", "_value")) else value
    return None


def _event(event: Record) -> tuple[str, Record]:
    attributes = read_attributes(first(event, "attributes", "fields"))
    return label(event, "name", "event_name") or label(attributes, "event") or "", attributes


def _error(item: Record, attributes: Record, events: list[tuple[str, Record]]) -> str | None:
    if (stated := first(item, *_STATUS)) is None and _FAILURE_MARKS.isdisjoint(attributes):
        return None
    status = fields(item.get("status"))
    code = first(status, "code", "status_code") or stated or attributes.get("otel.status_code")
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
