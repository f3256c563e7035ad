"""MLflow: a trace as `to_json` writes it, in schema 2 or 3, and the rows of `search_traces`."""

import base64
import re
from collections.abc import Iterator

from pepe_nb.errors import PepeError
from pepe_nb.importers.base import Format
from pepe_nb.importers.spans import otlp
from pepe_nb.importers.spans.span import TRACE_LEVEL, Span, present, read_from, score
from pepe_nb.traces.values import Record, decoded, fields, first, label, listed, nanoseconds

_METADATA = ("trace_metadata", "request_metadata")
_STATES = {"OK": None, "STATE_UNSPECIFIED": None, "TRACE_STATUS_UNSPECIFIED": None, "IN_PROGRESS": None}


class Mlflow(Format):
    names = ("mlflow", "otel", "openinference")

    def recognises(self, record: Record) -> bool:
        info = fields(record.get("info")) if "data" in record else record
        if not info.keys().isdisjoint(_METADATA) and ("trace_id" in info or "request_id" in info):
            return info is not record or "spans" in record or "trace_location" in record
        return "info" in record and "spans" in fields(record.get("data"))

    def read(self, record: Record) -> Iterator[Span | PepeError]:
        return read_from(record, _spans(record))


def _spans(record: Record) -> Iterator[Span | PepeError]:
    if "info" in (whole := fields(decoded(record.get("trace")))):  # a row also holds the trace, as JSON
        record = whole
    info = fields(record.get("info")) or record
    items = listed(decoded((fields(record.get("data")) or record).get("spans")))
    spans = [otlp.read_span(fields(item)) for item in items]
    read = [span for span in spans if isinstance(span, Span)]
    if (trace_id := read[0].trace_id if read else _trace_id(info)) is None:
        yield PepeError("an MLflow trace has no id.")
        return
    yield _whole(trace_id, info, bare=not read)
    for span in spans:
        if isinstance(span, Span):
            span.source = "mlflow"
        yield span


def _trace_id(info: Record) -> str | None:
    """In the form that the trace's spans give it."""
    given = label(info, "trace_id", "request_id")
    if found := re.fullmatch(r"tr-([0-9a-f]{32})", given or ""):
        return base64.b64encode(bytes.fromhex(found[1])).decode()
    return given


def _whole(trace_id: str, info: Record, *, bare: bool) -> Span:
    given = fields(decoded(first(info, *_METADATA))) | fields(decoded(info.get("tags")))
    attributes = {
        "session.id": given.get("mlflow.trace.session"),
        "mlflow.traceName": given.get("mlflow.traceName"),
    }
    if bare:  # a search can leave the spans out
        attributes |= {
            "gen_ai.operation.name": "workflow",
            "input.value": info.get("request") or given.get("mlflow.traceInputs"),
            "output.value": info.get("response") or given.get("mlflow.traceOutputs"),
            "mlflow.chat.tokenUsage": given.get("mlflow.trace.tokenUsage"),
        }
    meta = {key: value for key, value in given.items() if not key.startswith("mlflow.")} | {
        "trace_id": label(info, "trace_id", "request_id"),
        "user_id": given.get("mlflow.trace.user"),
        "client_request_id": info.get("client_request_id"),
    }
    events = []
    for item in map(fields, listed(decoded(info.get("assessments")))):
        name = label(item, "assessment_name", "name")
        if item.get("valid") is False or name is None:  # one that a person overrode
            continue
        if (value := fields(item.get("feedback")).get("value")) is not None:
            events.append(
                score(name, value, item.get("rationale"), time=nanoseconds(item.get("create_time")))
            )
        elif expected := fields(item.get("expectation")):
            meta[name] = expected.get("value")
    state = (label(info, "state", "status") or "OK").rpartition(".")[2]
    return Span(
        "mlflow",
        trace_id,
        TRACE_LEVEL,
        start=nanoseconds(first(info, "request_time", "timestamp_ms")) if bare else None,
        error=_STATES.get(state, f"its state is {state}"),
        attributes=present(attributes),
        events=events,
        meta=present(meta),
        pending=state == "IN_PROGRESS",
    )
