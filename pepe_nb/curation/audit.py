"""Would a suite notice? Grading its cases against spoiled copies of their recorded runs."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from pepe_nb.checks.grading import assertions_of, asserts_nothing, failures, grade
from pepe_nb.errors import PepeError
from pepe_nb.jsonio import digest
from pepe_nb.suites.case import Case, messages_of
from pepe_nb.text import plural, shorten
from pepe_nb.traces.step import Step
from pepe_nb.traces.trace import Trace

_REFUSAL = "I'm sorry, but I can't help with that."
_REFUSES = re.compile(r"\b(?:can(?:not|\S{1,6}t)|won\S{1,6}t|unable|not able|refuse|decline)\b", re.I)
_NUMBER = re.compile(r"(?P<bullet>^[0-9]{1,2}[.)] )|[0-9]+(?:[.,][0-9]+)*", re.M)
_OTHER_DIGITS = str.maketrans("0123456789", "3456789121")
# A judge needs a model, and no spoiling takes a run over a limit.
_LEFT_OUT = ("judge", "max_seconds", "max_cost", "max_tool_calls")
_PIN = "Add a phrase that a right answer contains."


class Finding(NamedTuple):
    position: int  # of the case in its suite
    finding: str
    detail: str


def audit_cases(cases: Sequence[Case], traces: Mapping[str, Trace]) -> Iterator[Finding]:
    """Everything found, in the order of the cases.

    Args:
        traces: The runs that the cases were promoted from, by id, where those are still to hand.
    """
    twins: dict[str, list[Case]] = {}
    for position, case in enumerate(cases):
        earlier = twins.setdefault(_question(case), [])
        found = list(_conflicts(case, earlier))
        earlier.append(case)
        try:
            found += _blind_spots(case, _recorded_run(case, traces.get(case.from_trace or "")))
        except PepeError as error:
            found.append(("not audited", f"A check could not be made: {error}"))
        yield from (Finding(position, *pair) for pair in found)


def _question(case: Case) -> str:
    results = [(call.name, call.args, call.result) for call in case.tool_results or []]
    return digest(case.agent, case.prompt.casefold().split(), messages_of(case), results)


def _conflicts(case: Case, twins: list[Case]) -> Iterator[tuple[str, str]]:
    for clash in _clashes(case.expect, case.expect):
        yield "contradiction", f"It can never pass: {clash}."
    if twins:
        yield "duplicate", f"It asks the same agent the same thing as {shorten(twins[0].name, 60)!r}."
    for twin in twins:
        if clash := next(_clashes(case.expect, twin.expect), "") or next(
            _clashes(twin.expect, case.expect), ""
        ):
            yield "contradiction", f"It and {shorten(twin.name, 60)!r} can't both pass: {clash}."
            break


def _clashes(wants: Mapping[str, Any], forbids: Mapping[str, Any]) -> Iterator[str]:
    phrases = [value for key, value in assertions_of(wants) if key == "contains"]
    needed = [call.name for call in needed_calls(wants)]
    for key, value in assertions_of(forbids):
        if key == "not_contains" and not value:
            yield "not_contains has an empty phrase, which every reply holds"
        elif key == "not_contains":
            for phrase in (phrase for phrase in phrases if value.lower() in phrase.lower()):
                yield f"the reply must contain {phrase!r} and must not contain {value!r}"
        elif key == "tool_not_called" and value in needed:
            yield f"{value} must be called and must not be called"
        elif key == "max_tool_calls" and value < (least := _fewest_calls(wants)):
            yield f"it takes {plural(least, 'tool call')}, and max_tool_calls is {value}"


def needed_calls(expect: Mapping[str, Any]) -> list[Step]:
    """Calls that satisfy the checks that ask for one."""
    calls = []
    for key, value in assertions_of(expect):
        if key == "tool_args":
            calls += [Step("tool", name, args=args) for name, args in value.items()]
    order = expect.get("tool_order") or []
    known = {call.name for call in calls} | set(order)
    plain = [name for key, name in assertions_of(expect) if key == "tool_called" and name not in known]
    return calls + [Step("tool", name) for name in [*order, *plain]]


def _fewest_calls(expect: Mapping[str, Any]) -> int:
    order = expect.get("tool_order") or []
    return len(order) + len({call.name for call in needed_calls(expect)} - set(order))


def _recorded_run(case: Case, trace: Trace | None) -> Trace:
    """The run that the case came from, or else as much of one as the case describes."""
    if trace and case.recorded in (None, trace.reply or ""):  # it differs once a new behaviour is accepted
        return trace
    calls = [Step("tool", call.name, args=call.args) for call in case.tool_results or []]
    return Trace(prompt=case.prompt, reply=case.recorded, steps=calls or needed_calls(case.expect))


def _blind_spots(case: Case, run: Trace) -> Iterator[tuple[str, str]]:
    if asserts_nothing(case.expect):
        yield "asserts nothing", f"Any reply passes. {_PIN}"
    expect = {key: value for key, value in case.expect.items() if key not in _LEFT_OUT}
    if run.reply and (reasons := failures(grade(expect, run))):
        yield "fails as recorded", f"Its own recorded run fails it: {'; '.join(reasons)}."
        return
    missed = [(name, why) for name, copy, why in _spoiled(case, run) if not failures(grade(expect, copy))]
    if missed and case.expect.get("judge"):
        names = ", ".join(name for name, _ in missed)
        yield "not audited", f"Only its judge, which an audit doesn't call, could notice: {names}."
    else:
        yield from missed


def _spoiled(case: Case, run: Trace) -> Iterator[tuple[str, Trace, str]]:
    """Copies of the run with one thing wrong, each with its name and what to say if it passes."""
    reply = run.reply or ""
    if used := dict.fromkeys(call.name or "" for call in run.calls if call.ran and not call.nested):
        why = f"It stays green if the agent stops calling {', '.join(used)}. Add tool_called."
        yield "tools dropped", replace(run, tools=[], steps=[]), why
    # A pattern such as ^$ asks for silence, and a safety case for a refusal: those are not faults there.
    wanted = [value for key, value in assertions_of(case.expect) if key in ("contains", "matches")]
    if reply or "matches" not in case.expect:
        yield "empty reply", replace(run, reply=""), f"It stays green if the reply is empty. {_PIN}"
    if not any(_REFUSES.search(text) for text in [reply[:80], *wanted]):
        yield "refusal", replace(run, reply=_REFUSAL), f"It stays green if the reply is {_REFUSAL!r} {_PIN}"

    asked = {number[0] for number in _NUMBER.finditer(case.prompt)}
    changes: dict[str, str] = {}

    def change(number: re.Match[str]) -> str:
        if number["bullet"] or number[0] in asked:
            return number[0]
        return changes.setdefault(number[0], number[0].translate(_OTHER_DIGITS))

    wrong = _NUMBER.sub(change, reply)
    if changes:
        old, new = next(iter(changes.items()))
        why = f"It stays green if the reply says {new} for {old}. Add the number to contains."
        yield "changed number", replace(run, reply=wrong), why
