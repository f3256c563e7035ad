"""What a span's attributes mean, in each convention for AI spans.

OpenTelemetry GenAI (messages, indexed attributes and events), OpenInference, OpenLLMetry, the Vercel AI SDK,
Google ADK, pydantic-ai, MLflow, Langfuse and LangSmith. In each list of names the most exact comes first.
"""

import re
from functools import lru_cache
from typing import Any

from pepe_nb.importers.spans.payloads import (
    is_cut_short,
    lost,
    plain_text,
    read_messages,
    read_said,
    text_message,
)
from pepe_nb.importers.spans.span import Span, start_of
from pepe_nb.traces import values
from pepe_nb.traces.finish import finish_problem
from pepe_nb.traces.message import Message
from pepe_nb.traces.shapes.calls import read_result
from pepe_nb.traces.shapes.read import read_message
from pepe_nb.traces.shapes.tools import read_schemas
from pepe_nb.traces.step import NEVER_RAN, Step, as_text
from pepe_nb.traces.turns import passages_step
from pepe_nb.traces.values import Record, decoded, fields, first, label, listed

_SESSION = (
    *("session.id", "langfuse.session.id", "gen_ai.conversation.id", "gcp.vertex.agent.session_id"),
    *("traceloop.association.properties.session_id", "ai.telemetry.metadata.sessionId"),
    *("langsmith.metadata.thread_id", "traceloop.association.properties.thread_id"),
)
_ABOUT_SESSION = {*_SESSION, "metadata"}
AGENT = ("gen_ai.agent.name", "agent.name", "agent_name", "graph.node.id", "ai.telemetry.functionId")
TRACE_NAME = (
    "langfuse.trace.name",
    "langsmith.trace.name",
    "traceloop.workflow.name",
    "gen_ai.workflow.name",
)
MODEL = (
    *("gen_ai.response.model", "llm.model_name", "gen_ai.request.model", "ai.model.id", "mlflow.llm.model"),
    *("langfuse.observation.model.name", "llm.response.model_name", "llm.request.model_name"),
)

_PROVIDER = ("gen_ai.provider.name", "llm.provider", "gen_ai.system", "mlflow.llm.provider")
_KIND_KEYS = (
    *("gen_ai.operation.name", "openinference.span.kind", "traceloop.span.kind", "langsmith.span.kind"),
    *("langfuse.observation.type", "mlflow.spanType", "llm.request.type", "gen_ai.span.kind"),
)
# In order of precedence, for a span that carries several conventions.
_KINDS = {
    "tool": {"tool", "execute_tool"},
    "check": {"guardrail", "evaluator"},
    "retrieval": {"retriever", "retrieval", "vector_db_retrieve"},
    "other": {"embedding", "embeddings", "create_agent", "reranker", "rerank", "decision"},
    "handoff": {"agent_handoff"},
    "agent": {"agent", "invoke_agent"},
    "model": {
        *("llm", "chat", "chat_model", "generation", "completion", "text_completion"),
        *("generate_content", "call_llm"),
    },
    "chain": {"chain", "workflow", "invoke_workflow", "task"},
}
_KNOWN = {
    "span",
    "event",
    "prompt",
    "parser",
    "memory",
    "unknown",
    "execute_task",
    "execute_event_loop_cycle",
}.union(*_KINDS.values())
_TOOL_NAME = ("gen_ai.tool.name", "tool.name", "ai.toolCall.name", "traceloop.entity.name")
INTERRUPT = re.compile(r"\b(Graph|Node)Interrupt\b|^\(Interrupt\(value=")  # LangGraph stops to ask a person
_NAME = re.compile(r'"name": ?"([^"\\]+)"')
_RESPONSE_ID = re.compile(r'"id": ?"((?:chatcmpl-|resp_|msg_|gen-)[^"]+)"')
_CALL_ID = ("gen_ai.tool.call.id", "tool_call.id", "tool.id", "ai.toolCall.id")
_TOOL_SPAN_NAME = re.compile(r"^(execute_tool|running tool:|Tool:|tools/call) +|\.tool$")

ANY_INPUT = ("langfuse.observation.input", "input.value", "traceloop.entity.input", "mlflow.spanInputs")
ANY_OUTPUT = ("langfuse.observation.output", "output.value", "traceloop.entity.output", "mlflow.spanOutputs")
_INPUT = (
    *("langfuse.trace.input", "gen_ai.input.messages", "llm.input_messages", "gen_ai.prompt", "llm.prompts"),
    *("ai.prompt.messages", "ai.prompt", "gcp.vertex.agent.llm_request", *ANY_INPUT, "request_data"),
)
_OUTPUT = (
    *("langfuse.trace.output", "gen_ai.output.messages", "llm.output_messages", "gen_ai.completion"),
    *(
        "llm.completions",
        "llm.choices",
        "gcp.vertex.agent.llm_response",
        "gen_ai.output",
        *ANY_OUTPUT,
        "response_data",
    ),
    *("pydantic_ai.all_messages", "all_messages_events", "final_result"),
)
_CONTENT = {*_INPUT, *_OUTPUT}
_AI_SDK_TEXT = ("ai.response.text", "ai.result.text", "ai.response.object", "ai.result.object")
_AI_SDK_CALLS = ("ai.response.toolCalls", "ai.result.toolCalls")
_AI_SDK = {*_AI_SDK_TEXT, *_AI_SDK_CALLS}
_ARGS = (
    *("gen_ai.tool.call.arguments", "gen_ai.tool.arguments", "gen_ai.tool.args", "gen_ai.tool.input"),
    *("tool_arguments", "ai.toolCall.args", "ai.toolCall.input", "gcp.vertex.agent.tool_call_args"),
    *(*ANY_INPUT, "gen_ai.prompt"),
)
_RESULT = (
    *("gen_ai.tool.call.result", "gen_ai.tool.result", "gen_ai.tool.output", "tool_response"),
    *("ai.toolCall.result", "ai.toolCall.output", "gcp.vertex.agent.tool_response", "gen_ai.output"),
    *(*ANY_OUTPUT, "gen_ai.completion"),
)
_DOCUMENTS = ("retrieval.documents", "gen_ai.retrieval.documents", *ANY_OUTPUT, "gen_ai.completion")
_SCHEMAS = (
    *("gen_ai.tool.definitions", "llm.tools", "llm.request.functions", "ai.prompt.tools"),
    *("model_request_parameters", "llm.invocation_parameters", "gcp.vertex.agent.llm_request", *ANY_INPUT),
    *("mlflow.chat.tools", "request_data"),
)
_ABOUT_TOOLS = {*_SCHEMAS, "gen_ai.agent.tools"}
_REQUEST = (*ANY_INPUT, "llm.invocation_parameters", "gcp.vertex.agent.llm_request", "request_data")
_SYSTEM = ("gen_ai.system_instructions", "system_instruction", "systemInstruction", "system", "instructions")
_ABOUT_INSTRUCTIONS = {*_SYSTEM, "system_prompt", *_REQUEST}
_FINISH = (
    *("gen_ai.response.finish_reasons", "gen_ai.response.finish_reason", "gen_ai.response.stop_reason"),
    *("llm.finish_reason", "llm.response.finish_reason", "llm.response.stop_reason"),
    *("ai.response.finishReason", "anthropic.message.stop_reason", "gen_ai.response.status"),
)


def kind_of(attributes: Record) -> str | None:
    """`model`, `tool`, `agent`, `chain`, `handoff`, `retrieval`, `check` (a guardrail), or None."""
    if "ai.operationId" in attributes and (operation := label(attributes, "ai.operationId")):
        inner = "model" if ".do" in operation else "agent"
        return None if "embed" in operation else "tool" if operation == "ai.toolCall" else inner
    tool = attributes.get("gen_ai.tool.name")
    if tool in ("(merged)", "(merged tools)"):
        return None  # ADK's summary of parallel calls
    said = _said_to_be(attributes)
    kind = _kind_among(said)
    if kind in (None, "chain") and (tool or attributes.get("ai.toolCall.name")):
        return "tool"
    if kind:
        return None if kind == "other" else kind
    if first(attributes, "agent_name", "all_messages_events"):
        return "agent"
    if first(attributes, *MODEL, "gen_ai.input.messages", "gen_ai.output.messages"):
        return "model"
    if not said and isinstance(first(attributes, "gen_ai.prompt", "llm.input_messages"), list):
        return "model"
    return None if _CONTENT.isdisjoint(attributes) else "chain"


@lru_cache(maxsize=1024)
def _kind_among(said: tuple[str, ...]) -> str | None:
    return next((kind for kind, words in _KINDS.items() if not words.isdisjoint(_words(said))), None)


def unknown_kind(attributes: Record) -> str | None:
    """What a span says that it is, if no convention that we know has such spans."""
    said = _words(_said_to_be(attributes))
    return min(said) if said and said.isdisjoint(_KNOWN) else None


def _said_to_be(attributes: Record) -> tuple[str, ...]:
    return tuple([str(attributes[key]) for key in _KIND_KEYS if attributes.get(key)])


def _words(said: tuple[str, ...]) -> set[str]:
    return {word.strip('"').lower() for word in said}


def messages_in(attributes: Record, kind: str) -> list[Message]:
    if kind == "model" and _raw_response(attributes):
        request = fields(decoded(attributes.get("input.value")))
        if isinstance(request.get("input"), list) and (found := read_messages(request["input"], "user")):
            return found
    return _messages(attributes, _INPUT, "user", kind)


def messages_out(attributes: Record, kind: str) -> list[Message]:
    if not _AI_SDK.isdisjoint(attributes):
        text, calls = first(attributes, *_AI_SDK_TEXT), first(attributes, *_AI_SDK_CALLS)
        if text is not None or calls is not None:
            return listed(read_message({"role": "assistant", "content": text, "tool_calls": calls}))
    if (response := _raw_response(attributes)) and (found := read_messages(response, "assistant")):
        return found
    return _messages(attributes, _OUTPUT, "assistant", kind)


def _raw_response(attributes: Record) -> Record:
    """The Responses API's own answer. OpenInference's numbered messages leave out some of its items."""
    response = fields(decoded(attributes.get("output.value"))) if "llm.output_messages" in attributes else {}
    return response if response.get("object") == "response" else {}


def response_id(attributes: Record) -> str | None:
    """The provider's id for its answer. A framework may keep it deep in the output."""
    if stated := label(attributes, "gen_ai.response.id", "ai.response.id"):
        return stated
    output = first(attributes, *ANY_OUTPUT)
    found = output and _RESPONSE_ID.search(as_text(output))
    return found[1] if found else None


def has_output(attributes: Record) -> bool:
    return any(map(decoded, _candidates(attributes, _OUTPUT)))


def tool_call(span: Span, attributes: Record) -> Step:
    name = label(attributes, *_TOOL_NAME) or _TOOL_SPAN_NAME.sub("", span.name or "") or "unnamed"
    call = Step("tool", name, args=_arguments(first(attributes, *_ARGS)), id=label(attributes, *_CALL_ID))
    if call.args is None and "target" in attributes:  # elsewhere than in BeeAI, this is the tool's schema
        call.args = _arguments(attributes.get("tool.parameters"))
    if call.args is None:
        asked = (call for message in _messages(attributes, _INPUT, "user", "tool") for call in message.calls)
        call.args = next((found.args for found in asked), None)
    output = first(attributes, *_RESULT, "gen_ai.output.messages")
    if output is not None:
        data = decoded(output)
        if isinstance(data, dict) and data.keys() - {"kwargs"} == {"output"}:  # LangChain's wrapper
            output = data = data["output"]
        message = read_message(data[0] if isinstance(data, list) and data else data)
        result = message.results[0] if message and message.results else read_result(data)
        call.id, call.status = call.id or result.id, result.status
        unchanged = isinstance(output, str) and (output is result.text or decoded(result.text) == data)
        call.text = values.unquoted(output) if unchanged else result.text
    if error := span.problem:
        marked = "unanswered" if INTERRUPT.search(error) else read_result(error).status
        if attributes.get("pydantic_ai.tool.failure_stage") == "validation" and marked == "ok":
            marked = "invalid"
        if call.status not in NEVER_RAN:
            call.status = "error" if marked == "ok" else marked
        call.text = call.text or error
    return call


def retrieved(attributes: Record) -> Step | None:
    """The passages that a retriever found, as a lookup's result."""
    found = decoded(first(attributes, *_DOCUMENTS))
    for key in ("output", "outputs", "documents", "nodes", "results"):
        found = decoded(fields(found).get(key, found))
    query = label(attributes, "gen_ai.retrieval.query.text") or plain_text(
        first(attributes, *ANY_INPUT), "user"
    )
    return passages_step(found or None, query)


def tool_schemas(attributes: Record) -> dict[str, Record]:
    """The tools on offer. Where only the name was recorded whole, the parameters are left empty."""
    if _ABOUT_TOOLS.isdisjoint(attributes):
        return {}
    offers = _candidates(attributes, _SCHEMAS)
    if found := next(filter(None, map(read_schemas, offers)), None):
        return found
    given = listed(decoded(first(attributes, "gen_ai.agent.tools", "gen_ai.tool.definitions")))
    for tool in map(fields, listed(attributes.get("llm.tools"))):  # cut short by the exporter
        given += _NAME.findall(label(fields(tool.get("tool")), "json_schema") or "")[:1]
    names = (tool.get("name") if fields(tool).get("type") == "function" else tool for tool in given)
    return {name: {"description": "", "parameters": {}} for name in names if isinstance(name, str)}


def setting(attributes: Record, *keys: str) -> Any:
    """A field of a model call's request, wherever the convention keeps it."""
    if (found := first(attributes, *keys)) is not None:
        return found
    for request in (fields(decoded(payload)) for payload in _candidates(attributes, _REQUEST)):
        for holder in (request, fields(request.get("config")), fields(request.get("kwargs"))):
            if (found := first(holder, *keys)) is not None:
                return found
    return None


def instructions(attributes: Record) -> str | None:
    """A system prompt that was given apart from the messages."""
    if _ABOUT_INSTRUCTIONS.isdisjoint(attributes):
        return None
    given = setting(attributes, *_SYSTEM, "system_prompt")
    parts = decoded(given)
    if isinstance(parts, list) or "parts" in fields(parts):
        message = read_message({"role": "system", "content": fields(parts).get("parts") or parts})
        if message and message.text:
            return message.text
    return given if isinstance(given, str) and parts and not given.startswith("<openai.") else None


def finish(attributes: Record, outputs: list[Message]) -> str | None:
    """Why a model call ended. Some instrumentations write a word for "not given"."""
    if not attributes and not (outputs and outputs[-1].finish):
        return None
    raw = read_messages(first(attributes, *ANY_OUTPUT), "assistant")
    given = [*(message.finish for message in outputs[-1:] + raw[-1:]), *_candidates(attributes, _FINISH)]
    words = [str(word) for one in given for word in listed(decoded(one))[:1] if word]
    words = [word for word in words if word.lower() not in ("unknown", "none", "null")]
    return next(filter(finish_problem, words), words[0] if words else None)


def provider(spans: list[Span]) -> str | None:
    """Who served the model, where the spans agree on that."""
    named = {label(span.attributes, *_PROVIDER) for span in spans if kind_of(span.attributes) == "model"}
    return values.unquoted(name).lower() if len(named) == 1 and (name := named.pop()) else None


def session(spans: list[Span]) -> str | None:
    """The first that any span names, by start time."""
    spans = [span for span in spans if not _ABOUT_SESSION.isdisjoint(span.attributes)]
    if not spans:
        return None
    for span in sorted(spans, key=start_of):
        if found := label(span.attributes, *_SESSION):
            return values.unquoted(found)
    for span in spans:  # LangGraph's thread, as OpenInference records it
        if found := label(fields(decoded(span.attributes.get("metadata"))), "thread_id", "session_id"):
            return found
    return None


def _candidates(attributes: Record, keys: tuple[str, ...]) -> list[Any]:
    return [attributes[key] for key in keys if key in attributes and attributes[key] is not None]


def _messages(attributes: Record, keys: tuple[str, ...], role: str, kind: str) -> list[Message]:
    payloads = _candidates(attributes, keys)
    for payload in payloads:
        if found := read_messages(payload, role):
            return found
    for key in keys if kind == "model" else ():
        if is_cut_short(attributes.get(key), certain=key.endswith("messages")):
            return [lost("JSON that was cut short", role)]
    for payload in payloads:
        if kind == "model" and (found := read_said(payload, role)):
            return found
        if kind != "model" and (text := plain_text(payload, role)):
            return text_message(text, role)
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
