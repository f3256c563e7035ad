"""Turning a trace or a conversation into a case."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from pepe_nb.checks import regex
from pepe_nb.checks.actions import done
from pepe_nb.checks.base import Setting
from pepe_nb.checks.grading import asserts_nothing, failures, grade, read_expect, without_models
from pepe_nb.checks.matching import as_json
from pepe_nb.errors import PepeError
from pepe_nb.jsonio import try_json
from pepe_nb.suites.case import Case
from pepe_nb.suites.conduct import CONDUCT_KEYS, IDLE_PASSES, conduct_of
from pepe_nb.suites.files import Entry
from pepe_nb.suites.notes import Note
from pepe_nb.text import clean, shorten
from pepe_nb.traces.conversation import Conversation, as_one, is_conversation_id
from pepe_nb.traces.message import as_chat, as_history
from pepe_nb.traces.step import NEVER_RAN, Step
from pepe_nb.traces.trace import Trace

Source = Trace | Conversation
_NAME_LENGTH = 60
# Pepe trims Python's white space, less the four separator controls.
_EDGE_SPACE = re.compile(r"\A[^\S\x1c-\x1f]+|(?<![^\S\x1c-\x1f])[^\S\x1c-\x1f]+\Z")
SAY_WHAT_SHOULD = "say what should have happened with expect= (--expect)"


@dataclass(frozen=True, kw_only=True)
class Choices:
    """How to promote. `Workspace.promote` says what each means."""

    name: str | None = None
    contains: str | Iterable[str] | None = None
    tools: str | Iterable[str] | None = None
    prompt: str | None = None
    keep_tool_results: bool = False
    actions: bool | None = None
    expect: Mapping[str, Any] | None = None
    known_failure: bool = False
    redact: bool | Callable[[str], str] = False
    update: bool = False
    judge_model: Any = None
    stated: dict[str, Any] = field(init=False, compare=False)  # the checks that the caller wrote

    def __post_init__(self) -> None:
        if not isinstance(self.actions, bool | None):
            raise PepeError('actions is True or False. To list them yourself, use expect={"actions": [...]}.')
        if not (isinstance(self.redact, bool | None) or callable(self.redact)):
            raise PepeError("redact is True, or a function that takes a text and returns it redacted.")
        if self.redact and self.update:
            raise PepeError(
                "An update would leave the rest unredacted. Remove the case, and promote it anew."
            )
        expect = read_expect(self.expect)
        if self.expect is not None and asserts_nothing(expect):
            raise PepeError('expect has no checks. Write it like {"contains": ["refund"]}.')
        for key, option in (("contains", "contains"), ("tool_called", "tools")):
            if (given := getattr(self, option)) is not None:  # it may be a generator or a pandas column
                object.__setattr__(self, option, _listed(given))
            if values := getattr(self, option):
                expect[key] = [*_listed(expect.get(key)), *values]
        object.__setattr__(self, "stated", read_expect(expect))


def refusal(
    source: Source, prompt: str | None = None, *, failure: bool = False, vouched: bool = False
) -> str | None:
    """Why this can't be promoted, or None if it can.

    Args:
        failure: The caller says what should have happened, so the run need not have gone well.
        vouched: A person has labelled it good, which wins over a source's low score.
    """
    turns = turns_to_keep(source)
    for number, turn in enumerate(turns):
        why = _unplayable(turn, None if number else prompt)
        if why := why if failure else _went_wrong(turn, vouched) or why:
            return why if len(turns) == 1 else f"in turn {turn.turn or number + 1}, {why}"
    return None if turns else "it has no turns"


def turns_to_keep(source: Source) -> list[Trace]:
    """Without a greeting before the first request, or last words that the agent never got to answer."""
    if isinstance(source, Trace):
        return [source]
    turns = list(source.turns)
    while len(turns) > 1 and not turns[0].prompt and not turns[0].calls:
        del turns[0]
    while len(turns) > 1 and not (turns[-1].reply or turns[-1].calls or turns[-1].problem):
        del turns[-1]
    return turns


def as_run(source: Source) -> Trace:
    """The one Trace that checks see."""
    return source if isinstance(source, Trace) else as_one(turns_to_keep(source), source.id)


def assertable_tools(trace: Trace) -> list[str]:
    """The tools that a replay can be held to, in order of first use."""
    return list(dict.fromkeys(call.name for call in _own_calls(trace) if call.name))


def case_for(
    source: Source,
    choices: Choices,
    setting: Setting,
    redact: Callable[[Entry], Entry] | None = None,
    on_offer: Callable[[Trace], Entry] = lambda run: run.tool_schemas,
) -> tuple[Case, list[Note]]:
    """The case, and what its keeper should be told. The caller has asked `refusal`."""
    turns, run = turns_to_keep(source), as_run(source)
    whole, failure = isinstance(source, Conversation), choices.expect is not None
    expect, notes = _checks(run, choices, setting)
    data: Entry = {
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
        "from_failure": failure,
    }
    if whole:
        data["later_prompts"] = [turn.prompt for turn in turns[1:]]
    if whole or failure or choices.actions or choices.keep_tool_results:
        data["tool_results"], schemas = recordings_of(run), on_offer(run)
        kinds = {name: kind for name, kind in setting.declared.items() if name in (*run.tools, *schemas)}
        kinds |= run.tool_kinds
        optional |= {
            "system_prompt": run.system_prompt,
            "tool_schemas": schemas,
            "tool_kinds": kinds,
        }
        optional["context"] = any(message.calls for message in run.earlier) and as_chat(run.earlier)
    data |= {key: value for key, value in optional.items() if value}
    data = redact(data) if redact else data
    case = Case(**{"name": _default_name(data["prompt"])} | data)  # named last, or a cut might hide a value
    if isinstance(source, Conversation) and source.turns[-1] is not turns[-1]:
        notes.append(Note("The user's last message got no answer, so the case ends before it."))
    return case, [*notes, *_run_notes(case, run, choices.prompt), *_recording_notes(case, run)]


def updated(held: Entry, case: Case, choices: Choices) -> Entry:
    """A case that is already in its suite, with what a second promotion asks for. Nothing is taken away."""
    new, expect = case.to_dict(), dict(held.get("expect") or {})
    for key in {*choices.stated, *(CONDUCT_KEYS if choices.actions else ())} & case.expect.keys():
        if key in ("contains", "not_contains", "tool_called", "tool_not_called"):
            expect[key] = list(dict.fromkeys([*_listed(expect.get(key)), *_listed(case.expect[key])]))
        else:
            expect[key] = case.expect[key]
    given = {key: new[key] for key in ("name", "prompt", "known_failure") if getattr(choices, key)}
    return new | held | given | {"expect": expect}


def recordings_of(run: Trace) -> list[Entry]:
    return [_recording(call) for call in _own_calls(run) if call.text is not None]


def _went_wrong(turn: Trace, vouched: bool) -> str | None:
    outcome = "ok" if vouched and turn.scored_down else turn.outcome
    if outcome == "error":
        cause = f" ({shorten(turn.error, 160)})" if turn.error else ""
        return f"the run failed{cause}, and a case made from it would expect the failure; {SAY_WHAT_SHOULD}"
    if outcome != "ok":
        return f"its outcome is {turn.outcome!r}, and only a turn that ended ok can become a case"
    if turn.problem:
        return f"{turn.problem}, so it doesn't show what a good answer is; {SAY_WHAT_SHOULD}"
    if waiting := [call.name for call in turn.calls if call.status == "unanswered"]:
        return f"it was interrupted before {waiting[0]} ran; {SAY_WHAT_SHOULD}"
    return None


def _unplayable(turn: Trace, prompt: str | None) -> str | None:
    if not (prompt or turn.prompt):
        return "it has no prompt to replay"
    if turn.prompt_clipped and not prompt:
        return "its prompt was clipped when it was recorded; supply the whole text with prompt="
    return None


def _checks(run: Trace, choices: Choices, setting: Setting) -> tuple[dict[str, Any], list[Note]]:
    expect: dict[str, Any] = {}
    notes: list[Note] = []
    by_default = choices.actions is None and choices.expect is None
    if choices.actions and not run.tools_visible:
        raise PepeError("its tool calls can't all be seen, so its actions are not known")
    if choices.actions or (by_default and is_conversation_id(run.id) and run.tools_visible):
        expect, notes = conduct_of(run, setting)
    elif choices.expect is None and choices.tools is None:
        expect = {"tool_called": used} if (used := assertable_tools(run)) else {}
        notes = list(_unasserted(run, {*used}))
        if by_default and (taken := tuple(call.name or "" for call in done(run, setting))):
            text = (
                "The agent took an action ({}), and this case checks only the names of its tools. With "
                "actions=True (--actions) it would catch a wrong argument, or an unasked action."
            )
            notes += [Note(text, taken)] if run.tools_visible else []
    elif choices.expect is None:
        notes = list(_unasserted(run, {*assertable_tools(run), *choices.stated.get("tool_called", ())}))
    elif choices.stated == {"actions": []}:
        notes = [IDLE_PASSES]
    expect |= choices.stated
    if choices.stated.keys() - {"actions"}:
        notes = [note for note in notes if note != IDLE_PASSES]
    if asserts_nothing(expect):
        why = " (no tools ran)" if run.tools_visible else " (its tool calls can't be seen)"
        text = (
            "This case asserts nothing{}, so any reply passes. Give it phrases that the reply must contain."
        )
        notes.insert(0, Note(text.format("" if assertable_tools(run) else why)))
    if choices.expect is None and (run.reply or expect):
        reasons = tuple(failures(grade(without_models(expect), run, setting)))
        notes += [Note("The recorded run itself fails this case: {}.", reasons)] if reasons else []
    return expect, notes


def _listed(values: Any) -> list[Any]:
    if values is None:
        return []
    return [values] if isinstance(values, str | int | float) else list(values)


def _own_calls(trace: Trace) -> list[Step]:
    return [call for call in trace.calls if call.ran and not call.nested]


def _default_name(prompt: str) -> str:
    lines = (_EDGE_SPACE.sub("", line) for line in clean(prompt).split("\n"))
    return regex.graphemes(next((line for line in lines if line.strip()), "case"), _NAME_LENGTH)


def _recording(call: Step) -> Entry:
    result = try_json(call.text or "", call.text) if call.is_json else call.text
    flags = {"error": call.status == "error", "clipped": call.clipped}
    returned = {"raised": False} if flags["error"] and call.reason != "raised" else {}
    return (
        {"name": call.name, "args": as_json(call.args), "result": result}
        | {k: True for k in flags if flags[k]}
        | returned
    )


def _unasserted(run: Trace, named: set[str]) -> Iterator[Note]:
    for name, call in {call.name: call for call in run.calls if call.name not in named}.items():
        why = NEVER_RAN.get(call.status, "it ran inside another tool, where a replay can't see it")
        yield Note(f"{{}} is not asserted: {why}.", (name or "",))


def _run_notes(case: Case, run: Trace, prompt: str | None) -> Iterator[Note]:
    if case.history and case.tool_results is None:
        had_calls = any(message.calls for message in run.earlier)
        lost = ", without their tool results (keep_tool_results=True keeps those)" if had_calls else ""
        yield Note(
            f"This turn is from the middle of a conversation. The case keeps the earlier messages as its "
            f"history{lost}; Pepe's own runner ignores those."
        )
    if run.source == "eval":
        yield Note("This trace is an eval replay, not real traffic.")
    if run.media:
        yield Note("A replay lacks the image or file behind {}, and gets only that mark.", tuple(run.media))
    if not prompt and any(step.kind == "hook" and step.data.get("changed") for step in run.steps):
        yield Note("A hook redacted this run's text, so the prompt may not be what the user wrote.")
    acts = [step for step in run.steps if step.kind in ("tool", "assistant")]
    only_a_remark = any(step.text == run.reply for step in acts if step.kind == "assistant")
    if not case.from_failure and (not run.reply or (only_a_remark and acts[-1].kind == "tool")):
        yield Note("The run has no final reply; it may have been handed over, or stopped by its step limit.")


def _recording_notes(case: Case, run: Trace) -> Iterator[Note]:
    if case.tool_results is None:
        return
    if clipped := sorted({call.name for call in case.tool_results if call.clipped}):
        yield Note("The recording of {} was clipped; a replay gets only its start.", tuple(clipped))
    if lost := sorted({call.name or "" for call in _own_calls(run) if call.text is None}):
        yield Note("The trace holds no result for {}, so there is none to replay.", tuple(lost))
