"""Langfuse: a downloaded trace, the API's traces and observations, and blob storage exports."""

from collections.abc import Iterator

from pepe_nb.errors import PepeError
from pepe_nb.importers.base import Format
from pepe_nb.importers.spans import usage
from pepe_nb.importers.spans.span import TRACE_LEVEL, Span, present, read_from, score
from pepe_nb.traces.usage import read_usage
from pepe_nb.traces.values import (
    SECOND,
    Record,
    decoded,
    fields,
    first,
    label,
    listed,
    nanoseconds,
    number,
)

_TRACE_KEYS = {"observations", "htmlPath", "html_path", "bookmarked", "projectId", "project_id"}
_SCORE_MARKS = ("NUMERIC", "BOOLEAN", "CATEGORICAL", "TEXT", "CORRECTION", "API", "ANNOTATION", "EVAL")
_COST = ("calculatedTotalCost", "totalCost", "total_cost")
_COUNTS = ("promptTokens", "completionTokens")
_FROM_OPENTELEMETRY = ("attributes", "resourceAttributes", "scope", "tools")


class Langfuse(Format):
    names = ("langfuse",)

    def recognises(self, record: Record) -> bool:
        return (
            _is_observation(record)
            or _is_score(record)
            or _is_trace(fields(record.get("trace")) or record)
            or ("trace" in record and "observations" in record)
        )

    def read(self, record: Record) -> Iterator[Span | PepeError]:
        return read_from(record, _spans(record))


def _spans(record: Record) -> Iterator[Span | PepeError]:
    if _is_observation(record):
        yield _observation(record, None)
        return
    if _is_score(record):
        yield _score(record, None)
        return
    trace = fields(record.get("trace")) or record
    if (trace_id := label(trace, "id")) is None:
        yield PepeError("a Langfuse trace has no id.")
        return
    start, latency = nanoseconds(trace.get("timestamp")), number(trace.get("latency"))
    attributes = {
        "langfuse.observation.type": "chain",
        "langfuse.trace.name": trace.get("name"),
        "langfuse.observation.input": trace.get("input"),
        "langfuse.observation.output": trace.get("output"),
        "session.id": first(trace, "sessionId", "session_id"),
        "gen_ai.usage.cost": first(trace, *_COST) or None,
    }
    # A list of traces gives its observations as ids. A download lists them twice, once without content.
    observations = [
        item
        for holder in ([trace] if trace is record else [trace, record])
        for item in listed(holder.get("observations"))
        if isinstance(item, dict)
    ]
    end = start + round(latency * SECOND) if start and latency and not observations else None
    yield Span(
        "langfuse",
        trace_id,
        TRACE_LEVEL,
        start=start,
        end=end,
        attributes=present(attributes),
        meta=_meta(trace),
    )
    for item in observations:
        yield _observation(item, trace_id)
    for item in listed(trace.get("scores") or record.get("scores")):
        if isinstance(item, dict):  # a list of traces gives these as ids too
            yield _score(item, trace_id)


def _is_score(record: Record) -> bool:
    typed = first(record, "dataType", "data_type") or first(record, "source")
    return "name" in record and "value" in record and typed in _SCORE_MARKS


def _score(item: Record, trace_id: str | None) -> Span | PepeError:
    subject = fields(item.get("subject"))  # newer responses say here what a score is about
    about = item | ({f"{subject.get('kind')}_id": subject.get("id")} | subject if subject else {})
    trace_id = trace_id or label(about, "traceId", "trace_id")
    session = None if trace_id else label(about, "sessionId", "session_id")
    if not (trace_id or session):
        return PepeError("a Langfuse score names no trace and no session.")
    kind, value = first(item, "dataType", "data_type"), item.get("value")
    if kind == "BOOLEAN" and value in (0, 1):
        value = bool(value)
    elif kind != "NUMERIC":
        value = first(item, "stringValue", "string_value", "value")
    time = nanoseconds(item.get("timestamp"))
    event = score(item.get("name"), value, item.get("comment"), time=time, whole=bool(session))
    span_id = label(about, "observationId", "observation_id") or TRACE_LEVEL
    return Span("langfuse", trace_id, span_id, attributes=present({"session.id": session}), events=[event])


def _meta(item: Record) -> Record:
    metadata = fields(decoded(item.get("metadata")))
    own = {key: value for key, value in metadata.items() if key not in _FROM_OPENTELEMETRY}
    named = {key: decoded(item.get(key)) for key in ("tags", "environment", "release", "version")}
    return present(own) | present(named | {"user_id": first(item, "userId", "user_id")})


def _is_observation(record: Record) -> bool:
    return (
        isinstance(record.get("type"), str)
        and "id" in record
        and ("traceId" in record or "trace_id" in record)
        and ("startTime" in record or "start_time" in record)
    )


def _is_trace(record: Record) -> bool:
    if "id" not in record or "traceId" in record or "trace_id" in record:  # scores name a trace too
        return False
    if isinstance(record.get("observations"), list):
        return True
    return "timestamp" in record and "input" in record and not record.keys().isdisjoint(_TRACE_KEYS)


def _observation(item: Record, trace_id: str | None) -> Span | PepeError:
    trace_id, span_id = trace_id or label(item, "traceId", "trace_id"), label(item, "id")
    if trace_id is None or span_id is None:
        return PepeError("a Langfuse observation has no id or no trace id.")
    metadata = fields(decoded(item.get("metadata")))
    used = fields(decoded(first(item, "usageDetails", "usage_details")))
    counts = read_usage(used or item.get("usage") or {key: item.get(key) for key in _COUNTS})
    costs = fields(decoded(first(item, "costDetails", "cost_details")))
    own = {
        "langfuse.observation.type": item.get("type"),
        "langfuse.observation.input": item.get("input"),
        "langfuse.observation.output": item.get("output"),
        "langfuse.trace.name": first(item, "traceName", "trace_name"),
        "session.id": first(item, "sessionId", "session_id") or metadata.get("thread_id"),
        "gen_ai.response.model": first(item, "model", "providedModelName", "provided_model_name"),
        "gen_ai.usage.cost": costs.get("total") or first(item, *_COST) or None,
        "gen_ai.tool.definitions": metadata.get("tools"),
        "gen_ai.usage.input_tokens": counts.tokens_in,
        "gen_ai.usage.output_tokens": counts.tokens_out,
    }
    return Span(
        "langfuse",
        trace_id,
        span_id,
        label(item, "parentObservationId", "parent_observation_id"),
        label(item, "name"),
        nanoseconds(first(item, "startTime", "start_time")),
        nanoseconds(first(item, "endTime", "end_time")),
        _error(item),
        # What arrived by OpenTelemetry keeps its attributes in the metadata.
        present(own) | present(fields(decoded(metadata.get("attributes")))) | present({usage.LANGFUSE: used}),
        meta=_meta(item),
        pending=_is_open(item),
    )


def _is_open(item: Record) -> bool:
    """Older SDKs left plain spans without an end, and an event never has one."""
    ended = first(item, "endTime", "end_time", "output")
    stated = "endTime" in item or "end_time" in item
    return stated and ended is None and item.get("type") not in ("SPAN", "EVENT")


def _error(item: Record) -> str | None:
    if item.get("level") != "ERROR":
        return None
    return label(item, "statusMessage", "status_message") or "its level is ERROR"
