"""The OpenAI Agents SDK's own traces and spans, as their `export()` gives them."""

from collections.abc import Iterator

from pepe_nb.errors import PepeError
from pepe_nb.importers.base import Format
from pepe_nb.importers.spans import usage
from pepe_nb.importers.spans.span import TRACE_LEVEL, Span, present, read_from
from pepe_nb.traces.values import Record, fields, first, label, nanoseconds

SOURCE = "openai-agents"
_OPERATIONS = {
    "agent": "invoke_agent",
    "function": "execute_tool",
    "generation": "chat",
    "response": "chat",
    "handoff": "agent_handoff",
    "guardrail": "guardrail",
    **dict.fromkeys(("custom", "task", "turn", "mcp_tools", "speech", "speech_group", "transcription"), None),
}


class AgentsSdk(Format):
    names = (SOURCE,)

    def recognises(self, record: Record) -> bool:
        kind = record.get("object")
        return (kind == "trace" and "workflow_name" in record) or kind == "trace.span"

    def read(self, record: Record) -> Iterator[Span | PepeError]:
        return read_from(record, _spans(record))


def _spans(record: Record) -> Iterator[Span | PepeError]:
    own_id = label(record, "id")
    trace_id = own_id if record["object"] == "trace" else label(record, "trace_id")
    if own_id is None or trace_id is None:
        yield PepeError("an Agents SDK record has no id or no trace id.")
        return
    if record["object"] == "trace":
        about = {"gen_ai.workflow.name": record.get("workflow_name"), "session.id": record.get("group_id")}
        yield Span(
            SOURCE, trace_id, TRACE_LEVEL, attributes=present(about), meta=fields(record.get("metadata"))
        )
        return
    data = fields(record.get("span_data"))
    kind = label(data, "type") or "untyped"
    start, end = nanoseconds(record.get("started_at")), nanoseconds(record.get("ended_at"))
    name = label(data, "to_agent", "name") or kind
    span = Span(SOURCE, trace_id, own_id, label(record, "parent_id"), name, start, end)
    span.error, span.pending = _error(fields(record.get("error"))), bool(start and not end)
    span.attributes, span.unread = present(_attributes(kind, data)), None if kind in _OPERATIONS else kind
    yield span
    if kind == "guardrail" and data.get("triggered"):
        yield Span(SOURCE, trace_id, TRACE_LEVEL, error=f"the guardrail {data.get('name')} stopped it")


def _attributes(kind: str, data: Record) -> Record:
    attributes: Record = {"gen_ai.operation.name": _OPERATIONS.get(kind)}
    if kind == "agent":
        attributes |= {"gen_ai.agent.name": data.get("name"), "gen_ai.agent.tools": data.get("tools")}
    elif kind == "function":
        attributes |= {
            "gen_ai.tool.name": data.get("name"),
            "gen_ai.tool.call.arguments": data.get("input"),
            "gen_ai.tool.call.result": data.get("output"),
        }
    elif kind in ("generation", "response"):
        # A response span exports only its id and usage, unless a processor adds what the span holds.
        response = fields(data.get("response"))
        attributes |= {
            "input.value": data.get("input"),
            "output.value": response or data.get("output"),
            "gen_ai.request.model": first(response | data, "model"),
            "gen_ai.response.id": data.get("response_id"),
            "gen_ai.system_instructions": response.get("instructions"),
            "gen_ai.tool.definitions": first(response | data, "tools"),
            usage.PROVIDER: data.get("usage"),
        }
    return attributes


def _error(error: Record) -> str | None:
    said = label(error, "message"), label(fields(error.get("data")), "error")
    return ": ".join(filter(None, said)) or ("the span has an error" if error else None)
