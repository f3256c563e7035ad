"""A run as a suite file keeps it, and back."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from pepe_nb.checks import regex
from pepe_nb.checks.base import Setting
from pepe_nb.checks.matching import as_json
from pepe_nb.errors import PepeError
from pepe_nb.jsonio import try_json
from pepe_nb.notes import Note
from pepe_nb.promotion.choices import Choices
from pepe_nb.promotion.coding import only_edits
from pepe_nb.promotion.customer import exchanges_of
from pepe_nb.promotion.refusing import Refused
from pepe_nb.promotion.source import Source, as_run, own_calls, turns_to_keep
from pepe_nb.suites.case import Case, earlier_of
from pepe_nb.suites.files import Entry, dump
from pepe_nb.text import clean
from pepe_nb.traces.conversation import Conversation, is_conversation_id
from pepe_nb.traces.message import as_chat, as_history
from pepe_nb.traces.step import Step, as_text
from pepe_nb.traces.trace import Trace

FROM_FILE = "as the suite file has it"
NAME_LENGTH = 60
# Pepe trims Python's white space, less the four separator controls.
_EDGE_SPACE = re.compile(r"\A[^\S\x1c-\x1f]+|(?<![^\S\x1c-\x1f])[^\S\x1c-\x1f]+\Z")


def keeps_recordings(source: Source, choices: Choices) -> bool:
    asked = choices.actions or choices.state or choices.keep_tool_results or choices.expect is not None
    return asked or isinstance(source, Conversation)


def entry_for(
    source: Source, expect: dict[str, Any], choices: Choices, setting: Setting
) -> tuple[Entry, list[Note]]:
    """The case as a file has it, but for its default name. `setting.schemas` are the tools on offer."""
    turns, run = turns_to_keep(source), as_run(source)
    entry: Entry = {
        "prompt": choices.prompt or run.prompt or "",
        "expect": expect,
        "from_trace": source.id,
        "recorded": run.reply or "",
    }
    optional: Entry = {
        "name": None if choices.name is None else str(choices.name).strip() and str(choices.name),
        "agent": run.agent,
        "history": as_history(run.earlier),
        "meta": json.loads(json.dumps(source.meta, default=str), parse_constant=lambda name: None),
        "known_failure": bool(choices.known_failure),
        "from_failure": choices.expect is not None,
    }
    notes = list(_run_notes(run, choices))
    if isinstance(source, Conversation):
        entry["later_prompts"] = [turn.prompt for turn in turns[1:]]
        optional["exchanges"] = exchanges_of(run, setting)
        notes += [Note("ends_early")] if source.turns[-1].id != turns[-1].id else []
    if keeps_recordings(source, choices):
        small = "files_changed" in expect and (choices.state or not choices.keep_tool_results)
        kept = only_edits(run, setting, expect) if small else run
        entry["tool_results"] = recordings_of(kept)
        named = {*run.tools, *setting.schemas}
        optional |= {
            "system_prompt": run.system_prompt,
            "tool_schemas": dict(setting.schemas),
            "tool_kinds": {name: kind for name, kind in setting.declared.items() if name in named}
            | run.tool_kinds,
            "context": any(message.calls for message in run.earlier) and as_chat(run.earlier),
        }
        notes += [Note("recording_clipped", call.name or "") for call in own_calls(kept) if call.clipped]
        notes += [Note("result_missing", call.name or "") for call in own_calls(kept) if call.text is None]
    elif optional["history"]:
        notes.append(Note("history_without_results" if any(m.calls for m in run.earlier) else "history_kept"))
    try:
        dump([expect, entry.get("tool_results")])  # a model's arguments can hold NaN
    except PepeError as error:
        raise Refused(Note("refused_unwritable", source.id, reason=str(error))) from None
    return entry | {key: value for key, value in optional.items() if value}, notes


def named_case(entry: Entry) -> Case:
    """Name it once it is redacted, or a cut might hide a value from redaction."""
    return Case(**{"name": default_name(entry["prompt"])} | entry)


def default_name(prompt: str) -> str:
    lines = (_EDGE_SPACE.sub("", line) for line in clean(prompt).split("\n"))
    return regex.graphemes(next((line for line in lines if line.strip()), "case"), NAME_LENGTH)


def as_kept(case: Case) -> Trace:
    """The run behind a case, as far as the case itself has it."""
    calls = []
    for call in (call for call in case.tool_results or [] if not call.other_run):
        status, reason = ("error", "raised" if call.raised else None) if call.error else ("ok", None)
        step = Step("tool", call.name, as_text(call.result), call.args, status, reason=reason)
        calls.append(replace(step, clipped=call.clipped, is_json=not isinstance(call.result, str)))
    return Trace(
        id="recorded",
        source=FROM_FILE,
        prompt=case.prompt,
        reply=case.recorded,
        earlier=earlier_of(case),
        steps=calls,
        tools_visible=keeps_calls(case),
    )


def keeps_calls(case: Case) -> bool:
    """Whether it has its run's calls. That of a large coding session has none."""
    return bool(case.tool_results) if "files_changed" in case.expect else case.tool_results is not None


def recordings_of(run: Trace) -> list[Entry]:
    return [recording(call) for call in own_calls(run) if call.text is not None]


def recording(call: Step) -> Entry:
    result = try_json(call.text or "", call.text) if call.is_json else call.text
    entry: Entry = {"name": call.name, "args": as_json(call.args), "result": result}
    if call.status == "error":
        entry["error"] = True
    if call.clipped:
        entry["clipped"] = True
    if call.status == "error" and call.reason != "raised":
        entry["raised"] = False
    return entry


def _run_notes(run: Trace, choices: Choices) -> Iterator[Note]:
    if run.source == "eval":
        yield Note("from_replay")
    yield from (Note("media_missing", mark) for mark in run.media)
    if not choices.prompt and any(step.kind == "hook" and step.data.get("changed") for step in run.steps):
        yield Note("hook_redacted")
    acts = [step for step in run.steps if step.kind in ("tool", "assistant")]
    only_a_remark = any(step.text == run.reply for step in acts if step.kind == "assistant")
    ends_abruptly = not run.reply or (only_a_remark and acts[-1].kind == "tool")
    if ends_abruptly and choices.expect is None and not is_conversation_id(run.id):
        yield Note("no_final_reply")
