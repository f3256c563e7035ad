"""The content blocks of Anthropic, Bedrock's Converse API and LangChain, and those that tracing writes."""

from pepe_nb.traces.shapes import calls
from pepe_nb.traces.shapes.parts import Part, Parts, media, nothing, text
from pepe_nb.traces.values import Record, fields, listed

_HOSTED = (
    *("web_search", "web_fetch", "code_execution", "bash_code_execution", "text_editor_code_execution"),
    *("tool_search", "mcp", "advisor"),
)
_ANTHROPIC: Parts = {
    "tool_use": calls.call,
    "tool_result": calls.result,
    **dict.fromkeys(("server_tool_use", "mcp_tool_use"), calls.hosted_call),
    **dict.fromkeys((f"{name}_tool_result" for name in _HOSTED), calls.hosted_result),
    "image": media("image"),
    **dict.fromkeys(("document", "search_result", "container_upload"), media("file")),
    **dict.fromkeys(("thinking", "redacted_thinking", "fallback", "mcp_tool_listing"), nothing),
    **dict.fromkeys(("tool_reference", "tool_addition", "tool_removal"), nothing),
}
_LANGCHAIN: Parts = {
    "tool_call": calls.call,
    "server_tool_call": calls.hosted_call,
    "server_tool_result": calls.hosted_result,
    **{kind: media(kind) for kind in ("audio", "video", "media", "text-plain")},
    # The message's own fields hold these calls too.
    **dict.fromkeys(("invalid_tool_call", "tool_call_chunk", "reasoning_content"), nothing),
}
# OpenTelemetry's GenAI conventions, the Vercel AI SDK and LlamaIndex.
_TRACING: Parts = {
    **dict.fromkeys(("tool_call_response", "tool-result", "tool-error", "function_result"), calls.result),
    "server_tool_call_response": calls.hosted_result,
    **dict.fromkeys(("blob", "uri", "binary", "document-url"), media("file")),
    **{f"{kind}-url": media(kind) for kind in ("image", "audio", "video")},
    **dict.fromkeys(
        ("step-start", "source", "source-url", "source-document", "redacted-reasoning", "text_reasoning"),
        nothing,
    ),
    **dict.fromkeys(("cache", "usage"), nothing),
}
PARTS = _ANTHROPIC | _LANGCHAIN | _TRACING


def _guarded(part: Record) -> Part:
    return text(fields(part["text"])) if "text" in part else media("image")(part)


def _cited(part: Record) -> Part:
    return [text(fields(piece)) for piece in listed(part.get("content"))]


# Bedrock's blocks have one key, which says what each is. Each of these reads the value under it.
KEYS: Parts = {
    **dict.fromkeys(("toolUse", "tool_use"), calls.call),
    "toolResult": calls.result,
    "guardContent": _guarded,
    "citationsContent": _cited,
    **{kind: media(kind) for kind in ("image", "video", "audio", "document", "searchResult")},
    **dict.fromkeys(("reasoningContent", "cachePoint"), nothing),
}
