"""What a span's attributes mean, in each convention for AI spans.

OpenTelemetry GenAI (messages, indexed attributes and events), OpenInference, OpenLLMetry, the Vercel AI SDK,
Google ADK, pydantic-ai, MLflow, Langfuse and LangSmith. In each list of names the most exact comes first.
"""

import re
from typing import Any

from pepe_nb.importers.payloads import plain_text, read_messages, read_said, read_schemas, with_blocks
from pepe_nb.importers.span import Span, present
from pepe_nb.traces import values
from pepe_nb.traces.dialects import read_message, read_result
from pepe_nb.traces.message import Message
from pepe_nb.traces.step import NEVER_RAN, Step
from pepe_nb.traces.values import Record, count, decoded, fields, first, label, listed, number

SESSION = (
    *("session.id", "langfuse.session.id", "gen_ai.conversation.id", "gcp.vertex.agent.session_id"),
    *("traceloop.association.properties.session_id", "ai.telemetry.metadata.sessionId"),
)
AGENT = ("gen_ai.agent.name", "agent.name", "agent_name", "graph.node.id", "ai.telemetry.functionId")
TRACE_NAME = ("langfuse.trace.name", "langsmith.trace.name", "traceloop.workflow.name")
MODEL = ("gen_ai.response.model", "llm.model_name", "gen_ai.request.model", "ai.model.id")

_KIND_KEYS = (
    *("gen_ai.operation.name", "openinference.span.kind", "traceloop.span.kind", "langsmith.span.kind"),
    *("langfuse.observation.type", "mlflow.spanType", "llm.request.type", "gen_ai.span.kind"),
)
# In order of precedence, for a span that carries several conventions.
_KINDS = {
    "tool": {"tool", "execute_tool"},
    "check": {"guardrail", "evaluator"},
    "other": {"embedding", "embeddings", "create_agent", "retriever", "retrieval", "reranker", "rerank"},
    "agent": {"agent", "invoke_agent"},
    "model": {
        *("llm", "chat", "chat_model", "generation", "completion", "text_completion"),
        *("generate_content", "call_llm"),
    },
    "chain": {"chain", "workflow", "invoke_workflow", "task"},
}
_TOOL_NAME = ("gen_ai.tool.name", "tool.name", "ai.toolCall.name", "traceloop.entity.name")
_CALL_ID = ("gen_ai.tool.call.id", "tool_call.id", "tool.id", "ai.toolCall.id")
_TOOL_SPAN_NAME = re.compile(r"^(execute_tool|running tool:|Tool:|tools/call) +|\.tool$")

_ANY_INPUT = ("langfuse.observation.input", "input.value", "traceloop.entity.input", "mlflow.spanInputs")
_ANY_OUTPUT = ("langfuse.observation.output", "output.value", "traceloop.entity.output", "mlflow.spanOutputs")
_INPUT = (
    *("langfuse.trace.input", "gen_ai.input.messages", "llm.input_messages", "gen_ai.prompt", "llm.prompts"),
    *("ai.prompt.messages", "ai.prompt", "gcp.vertex.agent.llm_request", *_ANY_INPUT, "request_data"),
)
_OUTPUT = (
    *("langfuse.trace.output", "gen_ai.output.messages", "llm.output_messages", "gen_ai.completion"),
    *("llm.completions", "gcp.vertex.agent.llm_response", "gen_ai.output", *_ANY_OUTPUT, "response_data"),
    *("pydantic_ai.all_messages", "all_messages_events", "final_result"),
)
_ARGS = (
    *("gen_ai.tool.call.arguments", "gen_ai.tool.arguments", "gen_ai.tool.args", "gen_ai.tool.input"),
    *("tool_arguments", "ai.toolCall.args", "ai.toolCall.input", "gcp.vertex.agent.tool_call_args"),
    *(*_ANY_INPUT, "gen_ai.prompt"),
)
_RESULT = (
    *("gen_ai.tool.call.result", "gen_ai.tool.result", "gen_ai.tool.output", "tool_response"),
    *("ai.toolCall.result", "ai.toolCall.output", "gcp.vertex.agent.tool_response", "gen_ai.output"),
    *(*_ANY_OUTPUT, "gen_ai.completion"),
)
_SCHEMAS = (
    *("gen_ai.tool.definitions", "llm.tools", "llm.request.functions", "ai.prompt.tools"),
    *("model_request_parameters", "llm.invocation_parameters", "gcp.vertex.agent.llm_request", *_ANY_INPUT),
)
_TOKENS_IN = (
    *("gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens", "llm.token_count.prompt"),
    *("llm.usage.prompt_tokens", "ai.usage.promptTokens", "ai.usage.inputTokens"),
)
_TOKENS_OUT = (
    *("gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens", "llm.token_count.completion"),
    *("llm.usage.completion_tokens", "ai.usage.completionTokens", "ai.usage.outputTokens"),
)
_COST = ("gen_ai.usage.cost", "operation.cost", "llm.cost.total")

_INDEXED = re.compile(
    r"(gen_ai\.(?:prompt|completion)|llm\.(?:(?:in|out)put_messages|prompts|completions|tools|request\.functions))"
    r"\.(\d{1,6}(?:\..*)?)"
)
_MESSAGE_EVENT = re.compile(r"gen_ai\.(system|user|assistant|tool)\.message")
_CONTENT_EVENTS = (
    "gen_ai.client.inference.operation.details",
    "gen_ai.content.prompt",
    "gen_ai.content.completion",
)


def gather(span: Span) -> Record:
    """The span's attributes, with numbered ones joined into lists and content from events moved in."""
    attributes = dict(span.attributes)
    lists: dict[str, Record] = {}
    for key, value in span.attributes.items():
        if found := _INDEXED.fullmatch(key):
            lists.setdefault(found[1], {})[found[2]] = value
    for key, items in lists.items():
        attributes[key] = [_indexed(item, key) for item in listed(_nested(items))]
    for key in ("llm.input_messages", "llm.output_messages"):
        if key not in lists and key in attributes:
            attributes[key] = [
                _indexed(_nested(fields(item)), key) for item in listed(decoded(attributes[key]))
            ]
    if span.events or "events" in attributes:
        _add_events(span, attributes)
    return attributes


def kind_of(attributes: Record) -> str | None:
    """`model`, `tool`, `agent`, `chain`, `check` (a guardrail or evaluator), or None for any other span."""
    said = {str(attributes[key]).strip('"').lower() for key in _KIND_KEYS if key in attributes}
    if operation := label(attributes, "ai.operationId"):
        inner = "model" if ".do" in operation else "agent"
        return None if "embed" in operation else "tool" if operation == "ai.toolCall" else inner
    if attributes.get("gen_ai.tool.name") in (
        "(merged)",
        "(merged tools)",
    ):  # ADK's summary of parallel calls
        return None
    kind = next((kind for kind, words in _KINDS.items() if not said.isdisjoint(words)), None)
    if kind in (None, "chain") and first(attributes, "gen_ai.tool.name", "ai.toolCall.name"):
        return "tool"
    if kind:
        return None if kind == "other" else kind
    if first(attributes, "agent_name", "all_messages_events"):
        return "agent"
    if first(attributes, *MODEL) or first(attributes, "gen_ai.input.messages", "gen_ai.output.messages"):
        return "model"
    if not said and isinstance(first(attributes, "gen_ai.prompt", "llm.input_messages"), list):
        return "model"
    return None if attributes.keys().isdisjoint(_INPUT + _OUTPUT) else "chain"


def messages_in(attributes: Record, kind: str) -> list[Message]:
    return _messages(attributes, _INPUT, "user", kind)


def messages_out(attributes: Record, kind: str) -> list[Message]:
    text = first(attributes, "ai.response.text", "ai.result.text", "ai.response.object", "ai.result.object")
    calls = first(attributes, "ai.response.toolCalls", "ai.result.toolCalls")
    if text is not None or calls is not None:
        return listed(read_message({"role": "assistant", "content": text, "tool_calls": calls}))
    return _messages(attributes, _OUTPUT, "assistant", kind)


def tool_call(span: Span, attributes: Record) -> Step:
    name = label(attributes, *_TOOL_NAME) or _TOOL_SPAN_NAME.sub("", span.name or "") or "unnamed"
    call = Step("tool", name, args=_arguments(first(attributes, *_ARGS)), id=label(attributes, *_CALL_ID))
    if call.args is None:
        asked = (call for message in _messages(attributes, _INPUT, "user", "tool") for call in message.calls)
        call.args = next((found.args for found in asked), None)
    output = first(attributes, *_RESULT, "gen_ai.output.messages")
    if output is not None:
        data = decoded(output)
        if isinstance(data, dict) and data.keys() == {"output"}:  # LangChain's wrapper
            output = data = data["output"]
        message = read_message(data[0] if isinstance(data, list) and data else data)
        result = message.results[0] if message and message.results else read_result(data)
        call.id, call.status = call.id or result.id, result.status
        unchanged = isinstance(output, str) and decoded(result.text) == data
        call.text = values.unquoted(output) if unchanged else result.text
    if span.error:
        marked = read_result(span.error).status
        if attributes.get("pydantic_ai.tool.failure_stage") == "validation" and marked == "ok":
            marked = "invalid"
        if call.status not in NEVER_RAN:
            call.status = "error" if marked == "ok" else marked
        call.text = call.text or span.error
    return call


def tokens(attributes: Record) -> tuple[int | None, int | None]:
    used = count(first(attributes, *_TOKENS_IN)), count(first(attributes, *_TOKENS_OUT))
    if any(used):
        return used
    output = fields(decoded(first(attributes, *_ANY_OUTPUT)))
    return values.tokens(first(output, "usage_metadata", "usage"))


def cost(attributes: Record) -> float | None:
    parts = (number(attributes.get(f"gen_ai.usage.{side}_cost")) for side in ("input", "output"))
    whole = first(attributes, *_COST)
    return values.total(parts) if whole is None else number(whole)


def tool_schemas(attributes: Record) -> dict[str, Record]:
    return next(filter(None, map(read_schemas, _candidates(attributes, _SCHEMAS))), {})


def _candidates(attributes: Record, keys: tuple[str, ...]) -> list[Any]:
    return [attributes[key] for key in keys if key in attributes and attributes[key] is not None]


def _messages(attributes: Record, keys: tuple[str, ...], role: str, kind: str) -> list[Message]:
    payloads = _candidates(attributes, keys)
    for payload in payloads:
        if found := read_messages(payload, role):
            return found
    for payload in payloads:
        if kind == "model" and (found := read_said(payload, role)):
            return found
        if kind != "model" and (text := plain_text(payload, role)):
            return [Message(role, text)]
    return []


def _arguments(raw: Any) -> Any:
    """A tool span's input, without the wrappers that decorators put around the arguments."""
    args = decoded(raw)
    if not isinstance(args, dict):
        return None if raw is None else values.unquoted(raw)
    if "kwargs" in args and args.keys() <= {"args", "kwargs", "sanitize_inputs_outputs"}:
        return args if args.get("args") else fields(args["kwargs"])
    if "input_str" in args or args.keys() == {"input"}:
        inner = decoded(first(args, "inputs", "input", "input_str"))
        return inner if isinstance(inner, dict) else args
    return args


def _nested(flat: Record) -> Any:
    """`{"0.a.b": 1}` as `[{"a": {"b": 1}}]`."""
    groups: dict[str, Record] = {}
    tree = {}
    for key, value in flat.items():
        head, dot, rest = key.partition(".")
        if dot:
            groups.setdefault(head, {})[rest] = value
        elif isinstance(value, list):
            tree[head] = [_nested(item) if isinstance(item, dict) else item for item in value]
        else:
            tree[head] = value
    tree |= {head: _nested(group) for head, group in groups.items()}
    if tree and all(key.isdecimal() for key in tree):
        return [tree[key] for key in sorted(tree, key=int)]
    return tree


def _indexed(item: Any, key: str) -> Any:
    if not isinstance(item, dict) or key in ("llm.tools", "llm.request.functions"):
        return item
    message = fields(item.get("message")) or item
    if "function_call_name" in message:
        call = {
            "name": message["function_call_name"],
            "arguments": message.get("function_call_arguments_json"),
        }
        message = {**message, "function_call": call}
    role = "assistant" if "output" in key or "completion" in key else "user"
    return with_blocks({"role": role, "content": message.get("user"), **message})


def _add_events(span: Span, attributes: Record) -> None:
    # Before message attributes existed, pydantic-ai kept its events in one attribute.
    kept = [
        (str(item.get("event.name")), item) for item in map(fields, listed(decoded(attributes.get("events"))))
    ]
    inputs: list[Record] = []
    outputs: list[Record] = []
    for name, event in span.events + kept:
        body = fields(decoded(event.get("gen_ai.event.content"))) or event
        if name in _CONTENT_EVENTS:
            attributes.update(present(event))
        elif role := _MESSAGE_EVENT.fullmatch(name):
            inputs.append({"role": role[1], **body})
        elif name == "gen_ai.choice" and not outputs:
            said = body.get("message", body)
            whole = decoded(said)
            is_message = isinstance(whole, dict) and not whole.keys().isdisjoint(
                ("role", "content", "tool_calls")
            )
            outputs.append({"role": "assistant", **(whole if is_message else {"content": said})})
    if kind_of(attributes) == "tool":  # Strands writes a call's arguments and result as messages
        for key, found in ((_ARGS[0], inputs), (_RESULT[0], outputs)):
            if found:
                attributes.setdefault(key, found[0].get("content"))
        return
    for key, found in (("gen_ai.input.messages", inputs), ("gen_ai.output.messages", outputs)):
        if found:
            attributes.setdefault(key, [with_blocks(message) for message in found])
