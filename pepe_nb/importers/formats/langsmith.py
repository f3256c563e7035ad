"""LangSmith: run listings in both shapes, run trees, ingest records, feedback, and a downloaded run."""

from collections.abc import Iterator

from pepe_nb.errors import PepeError
from pepe_nb.importers.base import Format
from pepe_nb.importers.spans import usage
from pepe_nb.importers.spans.span import Event, Span, present, read_from, score
from pepe_nb.traces.values import Record, decoded, failure, fields, first, label, listed, nanoseconds

_UNDER_WAY = ("pending", "running")
_OF_A_MODEL = ("generations", "choices", "stop_reason", "usage_metadata")  # keys of a model call's outputs
_NAMED = ("tags", "session_name", "reference_example_id")


class LangSmith(Format):
    names = ("langsmith",)
    _downloads = 0

    def recognises(self, record: Record) -> bool:
        if "run_type" in record or "dotted_order" in record or record.get("operation") in ("post", "patch"):
            return True
        return _is_feedback(record) or _is_download(record)

    def read(self, record: Record) -> Iterator[Span | PepeError]:
        run = record
        if _is_download(record):  # it has no id, so its place in the file stands for one
            self._downloads += 1
            kind = "chain" if fields(record.get("outputs")).keys().isdisjoint(_OF_A_MODEL) else "llm"
            run = {"id": str(self._downloads), "run_type": kind} | record
            run["trace_id"], run["session_name"] = run["id"], _project(record)
        return read_from(record, _spans(run))


def _spans(record: Record) -> Iterator[Span | PepeError]:
    if _is_feedback(record):
        yield _feedback(record)
        return
    runs: list[tuple[Record, Span | None]] = [(record, None)]
    for run, above in runs:
        if (run_id := label(run, "id", "run_id")) is None:
            yield PepeError("a LangSmith run has no id.")
            continue
        span = _span(run, run_id, above)
        yield span
        runs += [(fields(child), span) for child in listed(run.get("child_runs"))]


def _is_download(record: Record) -> bool:
    """One run, as its page saves it."""
    return "inputs" in record and "tracing_project" in fields(record.get("langsmith"))


def _project(record: Record) -> str | None:
    return label(fields(record["langsmith"]["tracing_project"]), "name")


def _is_feedback(record: Record) -> bool:
    return "key" in record and "run_id" in record and ("score" in record or "value" in record)


def _feedback(record: Record) -> Span | PepeError:
    if (run_id := label(record, "run_id")) is None:
        return PepeError("this LangSmith feedback names no run.")
    time = nanoseconds(first(record, "modified_at", "created_at"))
    event = score(record["key"], first(record, "score", "value"), record.get("comment"), time=time)
    return Span("langsmith", label(record, "trace_id"), run_id, events=[event])


def _span(run: Record, run_id: str, above: Span | None) -> Span:
    extra = fields(decoded(run.get("extra")))
    metadata = fields(decoded(run.get("metadata") or run.get("custom_metadata"))) | fields(
        extra.get("metadata")
    )
    settings = fields(metadata.get("ls_invocation_params")) | fields(extra.get("invocation_params"))
    # dotted_order is the path from the root: a time, Z and a run id for each level.
    path = [level.partition("Z")[2] for level in (label(run, "dotted_order") or "").split(".")]
    ancestors = path[:-1] or [str(one) for one in listed(decoded(run.get("parent_run_ids")))]
    parent = label(run, "parent_run_id") or (above.id if above else ancestors[-1] if ancestors else None)
    root = label(run, "trace_id") or path[0] or next(iter(ancestors), None)
    attributes = {
        "langsmith.span.kind": run.get("run_type"),
        "langsmith.trace.name": None if parent or "run_type" not in run else run.get("name"),
        "input.value": run.get("inputs"),
        "output.value": run.get("outputs"),
        "session.id": first(metadata, "thread_id", "session_id", "conversation_id") or run.get("thread_id"),
        "gen_ai.tool.call.id": extra.get("tool_call_id"),
        "gen_ai.tool.definitions": first(settings, "tools", "functions"),
        "gen_ai.system_instructions": first(settings, "system", "instructions"),
        "gen_ai.provider.name": metadata.get("ls_provider"),
        "gen_ai.request.model": metadata.get("ls_model_name") or first(settings, "model", "model_name"),
        "gen_ai.usage.input_tokens": run.get("prompt_tokens") or None,
        "gen_ai.usage.output_tokens": run.get("completion_tokens") or None,
        "gen_ai.usage.cache_read.input_tokens": _cached(run, "cache_read"),
        "gen_ai.usage.cache_creation.input_tokens": _cached(run, "cache_creation"),
        "gen_ai.usage.cost": first(run, "total_cost")
        or fields(metadata.get("usage_metadata")).get("total_cost"),
        usage.PROVIDER: metadata.get("usage_metadata"),
    }
    start, end = nanoseconds(run.get("start_time")), nanoseconds(run.get("end_time"))
    status = (label(run, "status") or "").lower()
    pending = status in _UNDER_WAY or bool(start and not (status or end or run.get("outputs")))
    known = status in ("", "success", *_UNDER_WAY)
    error = failure(run) or label(run, "error_preview") or (None if known else f"its status is {status}")
    return Span(
        "langsmith",
        above.trace_id if above else root,
        run_id,
        parent,
        label(run, "name"),
        start,
        None if pending else end,
        error,
        present(attributes),
        _scores(run),
        present(({} if parent else metadata) | {key: run.get(key) for key in _NAMED if not parent}),
        pending and not error,
    )


def _cached(run: Record, key: str) -> object:
    details = fields(decoded(run.get("prompt_token_details")))
    return (fields(details.get("raw")) or details).get(key)


def _scores(run: Record) -> list[Event]:
    """Feedback comes summed up by key: the mean of its scores, or how often each value was given."""
    events = []
    for key, summary in fields(decoded(run.get("feedback_stats"))).items():
        stats = fields(summary)
        given = stats.get("avg")
        if given is None and (counts := fields(stats.get("values"))):
            given = ", ".join(counts)
        if given is not None:
            comment = " ".join(str(text) for text in listed(stats.get("comments")) if text)
            events.append(score(key, given, comment, whole=bool(stats.get("contains_thread_feedback"))))
    return events
