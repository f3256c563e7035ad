"""LangChain's messages, as objects and in the two ways that it serialises them."""

from pepe_nb.traces.shapes import calls
from pepe_nb.traces.shapes.parts import Parts, media, nothing
from pepe_nb.traces.values import Record, fields

PARTS: Parts = {
    "tool_call": calls.call,
    "server_tool_call": calls.hosted_call,
    "server_tool_result": calls.hosted_result,
    **{kind: media(kind) for kind in ("audio", "video", "media", "text-plain")},
    # The message's own fields hold these calls too.
    **dict.fromkeys(("invalid_tool_call", "tool_call_chunk", "reasoning_content"), nothing),
}


def unwrap(item: Record) -> Record:
    """The message's own fields, with its class under `type`."""
    if "lc" in item and isinstance(item.get("id"), list) and item["id"]:
        return {"type": item["id"][-1], **fields(item.get("kwargs"))}
    if isinstance(data := item.get("data"), dict) and "content" in data and "type" in item:
        return {**data, "type": item["type"]}
    return item
