"""Langfuse: a downloaded trace, the API's traces and observations, and blob storage exports."""

from collections.abc import Iterator

from pepe_nb.errors import PepeError
from pepe_nb.importers.span import TRACE_LEVEL, Span, present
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
    tokens,
)

_TRACE_KEYS = {"observations", "htmlPath", "html_path", "bookmarked", "projectId", "project_id"}


def is_langfuse(record: Record) -> bool:
    return (
        _is_observation(record)
        or _is_trace(fields(record.get("trace")) or record)
        or ("trace" in record and "observations" in record)
    )


def read_spans(record: Record) -> Iterator[Span | PepeError]:
    if _is_observation(record):
        yield _observation(record, None)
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
    }
    # A list of traces gives its observations as ids. A download lists them twice, once without content.
    observations = [
        item
        for holder in ([trace] if trace is record else [trace, record])
        for item in listed(holder.get("observations"))
        if isinstance(item, dict)
    ]
    end = start + round(latency * SECOND) if start and latency and not observations else None
    yield Span("langfuse", trace_id, TRACE_LEVEL, None, None, start, end, None, present(attributes))
    for item in observations:
        yield _observation(item, trace_id)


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
    tokens_in, tokens_out = tokens(used or item.get("usage"))
    costs = fields(decoded(first(item, "costDetails", "cost_details")))
    own = {
        "langfuse.observation.type": item.get("type"),
        "langfuse.observation.input": item.get("input"),
        "langfuse.observation.output": item.get("output"),
        "langfuse.trace.name": first(item, "traceName", "trace_name"),
        "session.id": first(item, "sessionId", "session_id") or metadata.get("thread_id"),
        "gen_ai.response.model": first(item, "model", "providedModelName", "provided_model_name"),
        "gen_ai.usage.cost": costs.get("total") or first(item, "calculatedTotalCost", "totalCost") or None,
        "gen_ai.tool.definitions": metadata.get("tools"),
        "gen_ai.usage.input_tokens": tokens_in,
        "gen_ai.usage.output_tokens": tokens_out,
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
        present(own) | present(fields(decoded(metadata.get("attributes")))),
    )


def _error(item: Record) -> str | None:
    if item.get("level") != "ERROR":
        return None
    return label(item, "statusMessage", "status_message") or "its level is ERROR"
