"""The messages that SDKs store for their chat UIs, where one holds a whole turn and each call its result.

The Vercel AI SDK's from version 4 on, Mastra's, assistant-ui's, TanStack AI's and ChatKit's.
"""

from pepe_nb.traces.values import Record, decoded, fields, first, label, listed

_OUTCOMES = {"output-error": "error", "output-denied": "denied"}


def split(item: Record) -> list[Record] | None:
    """The chat messages that such a message stands for. None if it is no more than one."""
    parts = _parts(item)
    if not any(map(_call, parts)):
        return None
    messages: list[Record] = []
    content: list[object] = []
    results: list[Record] = []
    asked = False
    for part in parts:
        call, kind = _call(part), fields(part).get("type")
        if kind == "tool-result":
            if all(result["toolCallId"] != part.get("toolCallId") for result in results):
                results.append({"role": "tool", "toolCallId": part.get("toolCallId"), "content": [part]})
            continue
        if asked and kind in ("step-start", "text", "reasoning"):  # the next request's answer
            messages += [{"role": "assistant", "content": content}, *results]
            content, results, asked = [], [], False
        content.append(call or part)
        asked = asked or bool(call)
        if call and (result := _result(call)):
            results.append(result)
    if any(fields(part).get("type") != "step-start" for part in content):
        messages += [{"role": "assistant", "content": content}, *results]
    about = fields(item.get("metadata"))
    last = next(message for message in reversed(messages) if message["role"] == "assistant")
    last |= {"model": about.get("model"), "usage": first(about, "totalUsage", "usage")}
    return messages


def _parts(item: Record) -> list[Record]:
    if item.get("type") == "client_tool_call":
        return [item | {"type": "tool-call", "toolCallId": item.get("call_id")}]
    if "parts" in (inner := fields(item.get("content"))):
        item = inner
    parts = listed(decoded(item.get("parts")) or item.get("content"))
    if not any(fields(part).get("type") == "tool-invocation" for part in parts):  # from before parts
        calls = listed(item.get("toolInvocations"))
        parts = [{"type": "tool-invocation", "toolInvocation": call} for call in calls] + parts
    return [{"type": "text", "text": part} if isinstance(part, str) else part for part in parts]


def _call(value: object) -> Record | None:
    """A part that holds a call and its outcome, as a plain call's part."""
    part = fields(value)
    kind = label(part, "type") or ""
    if kind == "tool-invocation":
        part = fields(part.get("toolInvocation"))
    elif kind == "tool-call":
        if part.keys().isdisjoint(("result", "output", "state")):
            return None
    elif kind.startswith("tool-") and kind != "tool-result" and "state" in part:
        part = {"toolName": kind.removeprefix("tool-")} | part
    elif kind != "dynamic-tool":
        return None
    return {"input": part.get("rawInput")} | part | {"type": "tool-call"}


def _result(call: Record) -> Record | None:
    outcome = _OUTCOMES.get(label(call, "state") or "")
    if fields(call.get("approval")).get("approved") is False:
        outcome = "denied"
    output = first(call, "errorText", "output", "result")
    if output is None and outcome is None and call.get("state") not in ("output-available", "result"):
        return None
    about = {
        "toolCallId": label(call, "toolCallId", "id"),
        "outcome": outcome,
        "isError": call.get("isError"),
    }
    return {"role": "tool", "content": [{"type": "tool-result", "output": output, **about}], **about}
