"""pydantic-ai's requests and responses, as objects or as JSON."""

from typing import Any

from pepe_nb.traces.shapes import calls
from pepe_nb.traces.shapes.parts import Part, Parts, Unread, describe, mark, media, nothing
from pepe_nb.traces.step import Step, read_args
from pepe_nb.traces.values import Record, fields, label, listed

_MEDIA = ("image-url", "audio-url", "video-url", "document-url", "binary", "uploaded-file")


def role(item: Record) -> str | None:
    if "parts" not in item or item.get("kind") not in ("request", "response"):
        return None
    if item["kind"] == "response":
        return "assistant"
    return "user" if _parts(item, "user-prompt") else "tool"


def system_prompt(item: Record) -> str | None:
    """A request holds it beside the user's words."""
    if item.get("kind") != "request":
        return None
    texts = [label(part, "content") for part in _parts(item, "system-prompt")] + [label(item, "instructions")]
    return "\n\n".join(filter(None, texts)) or None


def _parts(item: Record, kind: str) -> list[Record]:
    return [part for part in map(fields, listed(item.get("parts"))) if part.get("part_kind") == kind]


def _content(value: Any) -> Part:
    if isinstance(value, str):
        return value
    item = fields(value)
    if (kind := item.get("kind")) in _MEDIA:
        return mark(label(item, "media_type") or str(kind).removesuffix("-url"))
    if kind in ("text-content", "structured-content"):
        return label(item, "content") or []
    return [] if kind == "cache-point" else Unread(describe(item or value, "part"))


def _retry(part: Record) -> Part:
    """Without a tool's name, it asks the model to mend its reply."""
    return calls.result(part) if part.get("tool_name") else []


def _hosted(part: Record) -> Part:
    """A call to a hosted MCP server goes by the server's name, and has the tool's among its arguments."""
    step = calls.hosted_call(part)
    if isinstance(step, Step) and (step.name or "").startswith("mcp_server"):
        asked = fields(step.args)
        if name := label(asked, "tool_name"):
            step.name, step.args = name, read_args(asked.get("tool_args"))
        elif asked.get("action") == "list_tools":
            step.name, step.args = "mcp_list_tools", {}
    return step


_BOOKKEEPING = (
    *("system-prompt", "retry-feedback", "instruction", "instruction-delta", "instruction-baseline"),
    *("tool-availability-delta", "capability-load-delta", "model-settings-delta"),
)
PARTS: Parts = {
    "user-prompt": lambda part: list(map(_content, listed(part.get("content")))),
    "tool-call": calls.call,
    "tool-return": calls.result,
    "builtin-tool-call": _hosted,
    "builtin-tool-return": calls.hosted_result,
    "retry-prompt": _retry,
    "speech": media("audio"),
    **dict.fromkeys(_BOOKKEEPING, nothing),
}
