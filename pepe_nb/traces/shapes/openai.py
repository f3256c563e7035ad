"""OpenAI's shapes: the parts of a chat message, and the items of the Responses API."""

from typing import Any

from pepe_nb.traces.shapes import calls
from pepe_nb.traces.shapes.parts import Part, Parts, Refusal, describe, mark, media, nothing, text
from pepe_nb.traces.step import Step, as_text, read_args
from pepe_nb.traces.values import Record, error_text, fields, first, label, listed


def _refusal(part: Record) -> Part:
    said = first(part, "refusal", "text", "content")
    return Refusal(said) if isinstance(said, str) else None


def _file(part: Record) -> Part:
    return media("file")(fields(part.get("file")) or fields(part.get("content")) or part)


def _hosted(part: Record) -> Part:
    step = calls.hosted_call(part)
    if isinstance(step, Step):
        step.data = {key: part[key] for key in ("code", "queries", "server_label") if part.get(key)}
        error, output = error_text(part.get("error")), first(part, "output", "outputs", "results")
        step.text = error or (None if output is None else as_text(output))
        if error or part.get("status") == "failed":
            step.status = "error"
        if part.get("type") == "image_generation_call":
            step.text = step.text or mark("image").text
    return step


def _built_in(part: Record) -> Part:
    """A tool that OpenAI defines, and that the caller runs unless the item says otherwise."""
    name = str(part["type"]).removesuffix("_call")
    args = first(part, "action", "operation", "arguments")
    if args is None:
        args = {key: part[key] for key in ("actions", "code") if part.get(key)}
    kind = "server_tool" if _on_server(part) else "tool"
    return Step(kind, name, None, read_args(_data(args)), id=label(part, "call_id", "id"))


def _built_in_output(part: Record) -> Part:
    output = _data(first(part, "output", "result", "tools"))
    if fields(output).get("type") in ("computer_screenshot", "input_image"):
        output = [{"type": "image"}]
    found = calls.result_of(output, part)
    if part["type"] == "shell_call_output" and isinstance(output, list):
        ran = [run for run in map(fields, output) if "outcome" in run]
        odd = (describe(run, "result block") for run in output if "outcome" not in fields(run))
        found.unread = tuple(odd)
        found.step.text = "\n".join(
            str(run[key]) for run in ran for key in ("stdout", "stderr") if run.get(key)
        )
        if any(fields(run.get("outcome")).get("exit_code") != 0 for run in ran):
            found.step.status = "error"
    found.step.kind = "server_tool" if _on_server(part) else "tool"
    return found


def _on_server(part: Record) -> bool:
    return part.get("execution") == "server" or str(part["type"]).startswith(("clock", "program"))


def _data(value: Any) -> Any:
    """The SDK's objects as the JSON that they were made from."""
    if isinstance(value, list):
        return [_data(item) for item in listed(value)]
    return value.model_dump(mode="json", exclude_none=True) if hasattr(value, "model_dump") else value


_BUILT_IN = ("shell", "local_shell", "apply_patch", "computer", "clock", "video_read", "video_metadata")
_BOOKKEEPING = (
    *("compaction", "compaction_trigger", "mcp_list_tools", "mcp_approval_request", "mcp_approval_response"),
    *("configuration_update", "reasoning_deadline", "current_time_reminder"),
)
# Items that stand beside messages.
ITEMS: Parts = {
    **dict.fromkeys((*(f"{name}_call" for name in _BUILT_IN), "tool_search_call", "program"), _built_in),
    **dict.fromkeys((f"{name}_call_output" for name in _BUILT_IN), _built_in_output),
    **dict.fromkeys(("tool_search_output", "program_output"), _built_in_output),
    **dict.fromkeys(_BOOKKEEPING, nothing),
}
PARTS: Parts = {
    **dict.fromkeys(("text", "input_text", "output_text"), text),
    "refusal": _refusal,
    "reasoning": nothing,
    **dict.fromkeys(("image_url", "input_image", "image_file"), media("image")),
    **dict.fromkeys(("input_audio", "output_audio", "audio_url"), media("audio")),
    **dict.fromkeys(("input_video", "input_video_reference", "video_url"), media("video")),
    **dict.fromkeys(("file", "input_file"), _file),
    **dict.fromkeys(("function", "function_call", "custom_tool_call"), calls.call),
    **dict.fromkeys(("function_call_output", "custom_tool_call_output"), calls.result),
    **dict.fromkeys(("web_search_call", "file_search_call", "code_interpreter_call"), _hosted),
    **dict.fromkeys(("image_generation_call", "mcp_call"), _hosted),
    **ITEMS,
}
