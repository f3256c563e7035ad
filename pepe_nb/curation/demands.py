"""What a case's checks ask for, and where two of them can't both hold."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from datetime import date
from typing import Any

from pepe_nb.checks import answers, replies
from pepe_nb.checks.actions import Wanted, wanted_actions
from pepe_nb.checks.base import listed
from pepe_nb.checks.commands import runs, wanted_files
from pepe_nb.checks.facts import facts, wanted_facts
from pepe_nb.checks.grading import assertions_of
from pepe_nb.checks.matching import ISO_DAY, days_meant, matcher_of, show
from pepe_nb.checks.tools import wanted_calls
from pepe_nb.text import plural
from pepe_nb.traces.step import Step
from pepe_nb.traces.trace import Trace

Expect = Mapping[str, Any]


def values_of(expect: Expect, *keys: str) -> list[Any]:
    """What these checks expect, one by one."""
    return [value for key, value in assertions_of(expect) if key in keys]


def actions_of(expect: Expect) -> list[Wanted]:
    return [each for value in values_of(expect, "actions") for each in wanted_actions(value)]


def needed_calls(expect: Expect) -> list[Step]:
    """Calls that satisfy the checks that ask for one, as few as can easily be found."""
    calls = [Step("tool", each.name, args=_example(each.args)) for each in _required(expect)]
    pinned = {call.name for call in calls}
    for name, args in (pair for value in values_of(expect, "tool_args") for pair in wanted_calls(value)):
        if name in pinned:
            continue
        # One call can satisfy several, as long as they don't differ on an argument.
        fits = (c for c in calls if c.name == name and all(c.args.get(k, v) == v for k, v in args.items()))
        if call := next(fits, None):
            call.args = call.args | args
        else:
            calls.append(Step("tool", name, args=args))
    calls += [Step("tool", "bash", args={"command": line}) for line in values_of(expect, "command_run")]
    for files in values_of(expect, "files_changed"):
        calls += [Step("tool", "write_file", args={"path": path}) for path in wanted_files(files)[0]]
    ordered = []
    for name in expect.get("tool_order") or []:
        place = next((place for place, call in enumerate(calls) if call.name == name), None)
        ordered.append(Step("tool", name) if place is None else calls.pop(place))
    known = {call.name for call in [*ordered, *calls]}
    plain = [name for name in dict.fromkeys(values_of(expect, "tool_called")) if name not in known]
    return [*ordered, *calls, *(Step("tool", name) for name in plain)]


def clashes(wants: Expect, forbids: Expect) -> Iterator[str]:
    """Why no reply and no calls can pass both. They may be the same checks."""
    for value in values_of(forbids, "not_contains"):
        if not value:
            yield "not_contains has an empty phrase, which every reply holds"
            continue
        for phrase in values_of(wants, "contains"):
            if replies.not_contains.test(value, Trace(reply=phrase)) is not True:
                yield f"the reply must contain {phrase!r} and must not contain {value!r}"
        for fact in _required_facts(wants):
            if all(replies.holds(text, value) and not re.search(r"\d", value) for text in fact):
                yield f"the reply must have the fact {fact[0]!r} and must not contain {value!r}"
        for texts in _answers(wants):
            if all(replies.not_contains.test(value, Trace(reply=text)) is not True for text in texts):
                yield f"the reply must be {texts[0]!r} and must not contain {value!r}"
    for texts in _answers(wants):
        for others in _answers(forbids):
            if all(answers.equals.test(others, Trace(reply=text)) is not True for text in texts):
                yield f"the reply must be {texts[0]!r} and must be {others[0]!r}"
        for value in values_of(forbids, "facts"):
            if all(facts.test(value, Trace(reply=text)) is not True for text in texts):
                yield f"the reply must be {texts[0]!r}, which lacks the facts {show(value)}"
    for line in values_of(wants, "command_run"):
        for pattern in values_of(forbids, "command_not_run"):
            if runs(Step("tool", "bash", args={"command": line}), pattern):
                yield f"{line} must be run, and {pattern} must not be"
    needed = {call.name or "" for call in needed_calls(wants)}
    for name in needed.intersection(values_of(forbids, "tool_not_called")):
        yield f"{name} must be called and must not be called"
    required = Counter(each.name for each in _required(wants))
    times = Counter(needed) | Counter[str](wants.get("tool_order") or []) | required
    least = max([times.total(), *values_of(wants, "min_tool_calls")])
    for most in values_of(forbids, "max_tool_calls"):
        if most < least:
            yield f"it takes {plural(least, 'tool call')}, and max_tool_calls is {most}"
    if values_of(forbids, "actions"):
        allowed = Counter(each.name for each in actions_of(forbids))
        for name in required - allowed:
            yield f"one needs {plural(required[name], 'call')} of {name}; the other allows {allowed[name]}"


def _required(expect: Expect) -> list[Wanted]:
    return [each for each in actions_of(expect) if not each.optional]


def _required_facts(expect: Expect) -> list[list[str]]:
    given = map(wanted_facts, values_of(expect, "facts"))
    return [fact for wanted, least in given if least == len(wanted) for fact in wanted]


def _answers(expect: Expect) -> list[list[str]]:
    return list(map(listed, values_of(expect, "equals")))


def _example(wanted: Any) -> Any:
    """A value that the expected one allows, unless it holds a pattern."""
    match matcher_of(wanted):
        case "$one_of":
            return _example(wanted["$one_of"][0])
        case "$mentions":
            return " ".join(map(str, wanted["$mentions"]))
        case "$day":
            return days_meant(wanted["$day"], date.today())[0].strftime(wanted.get("format", ISO_DAY))
        case "$any_order":
            return _example(wanted["$any_order"])
    if isinstance(wanted, dict):
        return {key: _example(value) for key, value in wanted.items()}
    return list(map(_example, wanted)) if isinstance(wanted, list) else wanted
