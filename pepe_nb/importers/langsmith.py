"""LangSmith: run listings, run trees with `child_runs`, and ingest records (a post, then a patch)."""

from collections.abc import Iterator

from pepe_nb.errors import PepeError
from pepe_nb.importers.span import Span, present
from pepe_nb.traces.values import (
    Record,
    decoded,
    failure,
    fields,
    first,
    label,
    listed,
    nanoseconds,
)


def is_langsmith(record: Record) -> bool:
    return "run_type" in record or "dotted_order" in record or record.get("operation") in ("post", "patch")


def read_spans(record: Record) -> Iterator[Span | PepeError]:
    runs: list[tuple[Record, Span | None]] = [(record, None)]
    for run, above in runs:
        if (run_id := label(run, "id", "run_id")) is None:
            yield PepeError("a LangSmith run has no id.")
            continue
        span = _span(run, run_id, above)
        yield span
        runs += [(fields(child), span) for child in listed(run.get("child_runs"))]


def _span(run: Record, run_id: str, above: Span | None) -> Span:
    extra = fields(decoded(run.get("extra")))
    metadata = fields(extra.get("metadata") or run.get("metadata") or run.get("custom_metadata"))
    settings = fields(extra.get("invocation_params"))
    parent = label(run, "parent_run_id") or (above.id if above else None)
    # dotted_order is the path from the root: a time, Z and a run id for each level.
    root = (label(run, "dotted_order") or "").partition(".")[0].partition("Z")[2]
    attributes = {
        "langsmith.span.kind": run.get("run_type"),
        "langsmith.trace.name": None if parent or "run_type" not in run else run.get("name"),
        "input.value": run.get("inputs"),
        "output.value": run.get("outputs"),
        "session.id": first(metadata, "thread_id", "session_id", "conversation_id"),
        "gen_ai.tool.call.id": extra.get("tool_call_id"),
        "gen_ai.tool.definitions": first(settings, "tools", "functions"),
        "gen_ai.request.model": metadata.get("ls_model_name") or first(settings, "model", "model_name"),
        "gen_ai.usage.input_tokens": run.get("prompt_tokens") or None,
        "gen_ai.usage.output_tokens": run.get("completion_tokens") or None,
        "gen_ai.usage.cost": run.get("total_cost"),
    }
    return Span(
        "langsmith",
        above.trace_id if above else label(run, "trace_id") or root or None,
        run_id,
        parent,
        label(run, "name"),
        nanoseconds(run.get("start_time")),
        nanoseconds(run.get("end_time")),
        failure(run) or ("the run had not finished" if run.get("status") == "pending" else None),
        present(attributes),
    )
