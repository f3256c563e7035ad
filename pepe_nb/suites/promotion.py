"""Turning a trace that went right into a case."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from pepe_nb.checks import regex
from pepe_nb.checks.grading import asserts_nothing, check
from pepe_nb.errors import PepeError
from pepe_nb.jsonio import try_json
from pepe_nb.suites.case import Case
from pepe_nb.text import clean, map_text, plural, shorten
from pepe_nb.traces.step import NEVER_RAN, Step
from pepe_nb.traces.trace import Trace

_NAME_LENGTH = 60
# Pepe trims Python's white space, less the four separator controls.
_EDGE_SPACE = re.compile(r"\A[^\S\x1c-\x1f]+|(?<![^\S\x1c-\x1f])[^\S\x1c-\x1f]+\Z")


def refusal(trace: Trace, prompt: str | None = None) -> str | None:
    """Why this trace can't be promoted, or None if it can."""
    if trace.outcome == "error":
        cause = f" ({shorten(trace.error, 160)})" if trace.error else ""
        return f"the run failed{cause}, and a case made from it would expect the failure"
    if trace.outcome != "ok":
        return f"its outcome is {trace.outcome!r}, and only a run that ended ok can become a case"
    if not (prompt or trace.prompt):
        return "it has no prompt to replay"
    if trace.prompt_clipped and not prompt:
        return "its prompt was clipped when it was recorded; supply the whole text with prompt="
    return None


def assertable_tools(trace: Trace) -> list[str]:
    """The tools that a replay can be held to, in order of first use."""
    return list(dict.fromkeys(call.name for call in _own_calls(trace) if call.name))


def make_case(
    trace: Trace,
    *,
    name: str | None = None,
    contains: str | Iterable[str] | None = None,
    tools: str | Iterable[str] | None = None,
    prompt: str | None = None,
    keep_tool_results: bool = False,
) -> tuple[Case, list[str]]:
    """The case for a trace, and what its keeper should be warned of. Writes nothing."""
    if why := refusal(trace, prompt):
        raise PepeError(f"Trace {trace.id} can't be promoted: {why}.")
    text = prompt or trace.prompt or ""
    expect = {
        "contains": _listed(contains),
        "tool_called": assertable_tools(trace) if tools is None else _listed(tools),
    }
    data: dict[str, Any] = {
        "name": name if name is not None and str(name).strip() else _default_name(text),
        "prompt": text,
        "expect": {key: values for key, values in expect.items() if values},
        "from_trace": trace.id,
        "recorded": trace.reply or "",
    }
    optional: dict[str, Any] = {"agent": trace.agent, "history": trace.history}
    if keep_tool_results:
        data["tool_results"] = [_recording(call) for call in _own_calls(trace) if call.text is not None]
        optional["tool_schemas"] = trace.tool_schemas
    case = Case(**map_text(data | {key: value for key, value in optional.items() if value}, clean))
    notes = [*_check_notes(case, trace), *_run_notes(trace, prompt), *_recording_notes(case, trace)]
    return case, notes


def _listed(values: Any) -> list[Any]:
    if values is None:
        return []
    return [values] if isinstance(values, str | int | float) else list(values)


def _own_calls(trace: Trace) -> list[Step]:
    return [call for call in trace.calls if call.ran and not call.nested]


def _default_name(prompt: str) -> str:
    lines = (_EDGE_SPACE.sub("", line) for line in clean(prompt).split("\n"))
    return regex.graphemes(next((line for line in lines if line.strip()), "case"), _NAME_LENGTH)


def _recording(call: Step) -> dict[str, Any]:
    result = try_json(call.text or "", call.text) if call.is_json else call.text
    flags = {"error": call.status == "error", "clipped": call.clipped}
    return {"name": call.name, "args": call.args, "result": result} | {k: True for k in flags if flags[k]}


def _check_notes(case: Case, trace: Trace) -> Iterator[str]:
    used = assertable_tools(trace)
    if asserts_nothing(case.expect):
        why = "" if used else " (no tools ran)" if trace.tools_visible else " (its tool calls can't be seen)"
        yield (
            f"This case asserts nothing{why}, so any reply passes. "
            "Give it phrases that the reply must contain."
        )
    for failure in check(case.expect, trace.reply, used):
        yield f"The recorded run itself fails this case: {failure}."
    named = {*used, *case.expect.get("tool_called", ())}
    for name, call in {call.name: call for call in trace.calls if call.name not in named}.items():
        why = NEVER_RAN.get(call.status, "it ran inside another tool, where a replay can't see it")
        yield f"{name} is not asserted: {why}."


def _run_notes(trace: Trace, prompt: str | None) -> Iterator[str]:
    if trace.history:
        yield (
            "This turn is from the middle of a conversation. The case keeps "
            f"{plural(len(trace.history), 'earlier message')} as its history; "
            "Pepe's own runner ignores those."
        )
    if trace.source == "eval":
        yield "This trace is an eval replay, not real traffic."
    if not prompt and any(step.kind == "hook" and step.data.get("changed") for step in trace.steps):
        yield "A hook redacted this run's text, so the prompt may not be what the user wrote."
    acts = [step for step in trace.steps if step.kind in ("tool", "assistant")]
    only_a_remark = any(step.text == trace.reply for step in acts if step.kind == "assistant")
    if not trace.reply or (only_a_remark and acts[-1].kind == "tool"):
        yield "The run has no final reply; it may have been stopped by its step limit."


def _recording_notes(case: Case, trace: Trace) -> Iterator[str]:
    if case.tool_results is None:
        return
    if clipped := {call.name for call in case.tool_results if call.clipped}:
        yield f"The recording of {', '.join(sorted(clipped))} was clipped; a replay gets only its start."
    if lost := {call.name or "" for call in _own_calls(trace) if call.text is None}:
        yield f"The trace holds no result for {', '.join(sorted(lost))}, so there is none to replay."
