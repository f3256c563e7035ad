"""The content blocks of Anthropic's Messages API."""

from pepe_nb.traces.shapes import calls
from pepe_nb.traces.shapes.parts import Parts, media, nothing

_HOSTED = (
    *("web_search", "web_fetch", "code_execution", "bash_code_execution", "text_editor_code_execution"),
    *("tool_search", "mcp", "advisor"),
)
PARTS: Parts = {
    "tool_use": calls.call,
    "tool_result": calls.result,
    **dict.fromkeys(("server_tool_use", "mcp_tool_use"), calls.hosted_call),
    **dict.fromkeys((f"{name}_tool_result" for name in _HOSTED), calls.hosted_result),
    "image": media("image"),
    **dict.fromkeys(("document", "search_result", "container_upload"), media("file")),
    **dict.fromkeys(("thinking", "redacted_thinking", "fallback", "mcp_tool_listing"), nothing),
    **dict.fromkeys(("tool_reference", "tool_addition", "tool_removal"), nothing),
}
