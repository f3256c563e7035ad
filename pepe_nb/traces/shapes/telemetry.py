"""Parts as tracing writes them: OpenTelemetry's GenAI conventions, the Vercel AI SDK's and LlamaIndex's."""

from pepe_nb.traces.shapes import calls
from pepe_nb.traces.shapes.parts import Parts, media, nothing

PARTS: Parts = {
    **dict.fromkeys(("tool_call_response", "tool-result", "tool-error", "function_result"), calls.result),
    "server_tool_call_response": calls.hosted_result,
    **dict.fromkeys(("blob", "uri", "binary", "document-url"), media("file")),
    **{f"{kind}-url": media(kind) for kind in ("image", "audio", "video")},
    **dict.fromkeys(("step-start", "source", "source-url", "redacted-reasoning", "text_reasoning"), nothing),
    **dict.fromkeys(("cache", "usage"), nothing),
}
# Each reads the value under its key.
KEYS: Parts = dict.fromkeys(("tool_call", "tool_use"), calls.call)
