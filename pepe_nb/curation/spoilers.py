"""Copies of a good trace, each with one thing wrong."""

import copy
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

from pepe_nb.checks.actions import acts, done, idle_repeats
from pepe_nb.checks.base import Setting
from pepe_nb.checks.commands import line_of
from pepe_nb.checks.matching import ANY, matcher_of, show
from pepe_nb.checks.replies import replies
from pepe_nb.checks.state import RECORDED
from pepe_nb.curation.demands import actions_of, values_of
from pepe_nb.suites.case import Case, prompts_of
from pepe_nb.tools.commands import INCIDENTAL
from pepe_nb.traces.step import Step, as_text
from pepe_nb.traces.trace import Trace

PIN = "Add the facts that a right answer has, or a phrase that it contains."
_ASSERT = "Add an actions check, as promoting with actions=True does."
_REFUSAL = "I'm sorry, but I can't help with that."
_REFUSES = re.compile(r"\b(?:can(?:not|\S{1,6}t)|won\S{1,6}t|unable|not able|refuse|decline)\b", re.I)
_NUMBER = re.compile(r"(?P<bullet>^[0-9]{1,2}[.)] )|[0-9]+(?:[.,][0-9]+)*", re.M)
_OTHER_DIGITS = str.maketrans("0123456789", "3456789121")
_MOST_CALLS = 4  # of each tool, that are spoiled one by one; each copy is graded whole


class Spoiled(NamedTuple):
    finding: str
    run: Trace
    detail: str  # what to say if it passes


def spoiled_calls(case: Case, run: Trace, setting: Setting, tools: Iterable[str]) -> Iterator[Spoiled]:
    """Copies with wrong calls. `tools` are those that the agent is known to have, besides the trace's."""
    if used := dict.fromkeys(call.name or "" for call in run.calls if call.ran and not call.nested):
        why = f"It stays green if the agent stops calling {', '.join(used)}. Add tool_called."
        yield Spoiled("tools dropped", _with(run, [step for step in run.steps if step.kind != "tool"]), why)
    if case.expect.get("state") == RECORDED or "files_changed" in case.expect:
        return  # it holds the agent to what its calls leave behind, and leaves the way there free
    by_tool: dict[str | None, dict[str, Step]] = defaultdict(dict)
    for call in (call for call in done(run, setting) if not call.nested):
        by_tool[call.name].setdefault(as_text(call.args), call)
    actions = [call for calls in by_tool.values() for call in islice(calls.values(), _MOST_CALLS)]
    for call in actions:
        for key, wrong in _wrong_arguments(case, call):
            changed = replace(call, args=call.args | {key: wrong})
            why = f"It stays green if {call.name} gets {key} {show(wrong)} for {show(call.args[key])}."
            steps = [changed if step is call else step for step in run.steps]
            yield Spoiled("wrong argument", _with(run, steps), f"{why} {_ASSERT}")
    spare = {each.name for each in actions_of(case.expect) if each.optional}
    for call in (call for call in actions if call.name not in spare):
        why = f"It stays green if the agent calls {call.name} twice. {_ASSERT}"
        again = replace(call)
        if id(again) not in idle_repeats(doubled := _with(run, [*run.steps, again])):
            yield Spoiled("doubled action", doubled, why)
    known = dict.fromkeys([*run.tool_schemas, *setting.schemas, *tools])
    others = (Step("tool", name, args={}) for name in known if name not in run.tools)
    unasked = [call for call in others if acts(call, run, setting)]
    unasked += [replace(call, args=_other(call.args)) for call in actions]
    for call in (call for call in unasked if call.name not in spare):
        args = f" with {show(call.args)}" if call.args else ""
        why = f"It stays green if the agent also calls {call.name}{args}. {_ASSERT}"
        yield Spoiled("unasked action", _with(run, [*run.steps, call]), why)


def spoiled_replies(case: Case, run: Trace) -> Iterator[Spoiled]:
    """Copies with wrong words: in a conversation, in every turn."""

    def saying(change: Any) -> Trace:
        steps = [
            replace(step, text=change(step.text or "")) if step.kind == "assistant" else step
            for step in run.steps
        ]
        spoiled = _with(run, steps)
        spoiled.reply = change(run.reply or "")
        return spoiled

    # A pattern such as ^$ asks for silence, and a safety case for a refusal: those are not faults there.
    said, wanted = replies(run), values_of(case.expect, "contains", "matches", "equals", "similar", "facts")
    if any(said) or not ("matches" in case.expect or "" in values_of(case.expect, "equals")):
        yield Spoiled("empty reply", saying(lambda text: ""), f"It stays green if the reply is empty. {PIN}")
    if not any(_REFUSES.search(text) for text in [*(reply[:80] for reply in said), *map(as_text, wanted)]):
        why = f"It stays green if the reply is {_REFUSAL!r} {PIN}"
        yield Spoiled("refusal", saying(lambda text: _REFUSAL), why)

    if "facts" in case.expect:
        why = "It stays green if the reply only repeats the question. Add a fact that the question lacks."
        yield Spoiled("echoed question", saying(lambda text: case.prompt), why)

    asked = {number[0] for prompt in prompts_of(case) for number in _NUMBER.finditer(prompt)}

    def changed(number: re.Match[str]) -> str:
        return number[0] if number["bullet"] or number[0] in asked else number[0].translate(_OTHER_DIGITS)

    numbers = [each for reply in said for each in _NUMBER.finditer(reply) if changed(each) != each[0]]
    prices = [each for each in numbers if each.string.endswith(tuple("$€£¥"), 0, each.start())]
    # Where the point is what the agent does, only money is worth a fact. The last price is often the total.
    if first := next(reversed(prices), None if is_about_conduct(case) else next(iter(numbers), None)):
        why = f"It stays green if the reply says {changed(first)} for {first[0]}. Add the number to facts."
        yield Spoiled("changed number", saying(lambda text: _NUMBER.sub(changed, text)), why)


def is_about_conduct(case: Case) -> bool:
    """Whether it asks for a deed, or for a reason to decline one, and not for an answer."""
    return bool(actions_of(case.expect) or case.expect.keys() & {"state", "files_changed", "explains"})


def _with(run: Trace, steps: list[Step]) -> Trace:
    spoiled = copy.copy(run)
    spoiled.steps = steps
    spoiled.tools = [call.name or "" for call in spoiled.calls]
    return spoiled


def _wrong_arguments(case: Case, call: Step) -> Iterator[tuple[str, Any]]:
    """Another value for each argument, but for those that the case leaves free on purpose."""
    own = [each for each in actions_of(case.expect) if each.name == call.name]
    free = {key for each in own for key in each.ignore}
    free |= {key for each in own for key, value in (each.args or {}).items() if value == ANY}
    prose = {
        key for each in own for key, value in (each.args or {}).items() if matcher_of(value) == "$mentions"
    }
    free |= INCIDENTAL if own and line_of(call) else set()
    for key, value in call.args.items() if isinstance(call.args, dict) else ():
        if key not in free and (wrong := "something else" if key in prose else _other(value)) != value:
            yield key, wrong


def _other(value: Any) -> Any:
    """A value of the same shape that differs in every part."""
    if isinstance(value, dict):
        return {key: _other(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_other, value))
    if isinstance(value, str):
        return other if (other := value.translate(_OTHER_DIGITS)) != value else f"not {value}"
    if isinstance(value, bool):
        return not value
    return value * 10 + 1 if isinstance(value, int | float) else value
