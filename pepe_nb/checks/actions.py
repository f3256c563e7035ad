"""The `actions` check: the agent did these things, and nothing else."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import Annotated, Any, NamedTuple

from pydantic.json_schema import WithJsonSchema

from pepe_nb.checks.base import Difference, Outcome, Setting, builtin, lines_of
from pepe_nb.checks.matching import (
    AnyCase,
    as_json,
    differences,
    inlined,
    is_required,
    matcher_of,
    matcher_problem,
    pair_up,
    show,
    with_results,
)
from pepe_nb.checks.replies import prompts
from pepe_nb.checks.tools import ARGS_KEYS, NAME_KEYS, all_calls
from pepe_nb.jsonio import try_json
from pepe_nb.notes import Note
from pepe_nb.text import plural, shorten
from pepe_nb.tools.commands import INCIDENTAL, LINE_KEYS, command_in, normal_command
from pepe_nb.tools.evidence import HTTP_METHODS, name_words
from pepe_nb.tools.kinds import ACTION, Kind
from pepe_nb.traces.step import NEVER_RAN, Step, as_text
from pepe_nb.traces.trace import Trace

_TITLE = re.compile(r"(?:\w+_)?(?:title|subject|summary)|(?:event|task|meeting)_name")
_SETS = {"set", "update"}
_STEPS = {"add", "amount", "append", "by", "change", "delta", "extra", "increment"}
# The providers' own tools, which change nothing outside their sandbox.
_CONTAINED = re.compile(
    r"(?:\w+_)?code_execution|code_interpreter|image_generation|program|clock|advisor|url_context|video_metadata"
)
_ONE = {
    "type": "object",
    "properties": {
        "name": {"type": "string"},
        "args": {"type": "object"},
        "ignore": {"type": "array", "items": {"type": "string"}},
        "paired": {"type": "array", "items": {"type": "string"}},
        "optional": {"type": "boolean"},
    },
}
_LIST = {"type": "array", "items": {"anyOf": [_ONE, {"type": "string"}]}}
_EITHER = {"type": "object", "properties": {"$one_of": {"type": "array", "items": _LIST}}}
Actions = Annotated[
    list[dict[str, Any] | str] | dict[str, Any], WithJsonSchema({"anyOf": [_LIST, _EITHER, _ONE]})
]


class Wanted(NamedTuple):
    name: str
    args: dict[str, Any] | None  # None allows any
    ignore: list[str]  # arguments that may have any value, or be absent if the tool allows that
    optional: bool
    paired: list[str]  # lists that go together item by item, in any order


def behaviours(value: Any) -> list[list[Any]]:
    """The lists of actions that the check allows: one, unless it is written as `{"$one_of": [...]}`."""
    either = isinstance(value, dict) and list(value) == ["$one_of"] and isinstance(value["$one_of"], list)
    options = (value["$one_of"] or [value]) if either else [value]
    return [option if isinstance(option, list) else [option] for option in options]


def wanted_actions(value: Any) -> list[Wanted]:
    """Every action that the check names. One is required only if every behaviour that it allows has it.

    Raises:
        ValueError: An item is not an action.
    """
    first, *others = ([_read(item) for item in option] for option in behaviours(value))
    shared = [
        each._replace(optional=each.optional or any(each not in own for own in others)) for each in first
    ]
    return shared + [each._replace(optional=True) for own in others for each in own if each not in first]


def kind_of(call: Step, run: Trace, setting: Setting) -> Kind:
    name = call.name or ""
    schema = {**setting.schemas.get(name, {}), **run.tool_schemas.get(name, {})}
    declared = run.tool_kinds.get(name) or setting.declared.get(name)
    return setting.kinds.of(name, declared, args=call.args, schema=schema, results=[call.text])


def acts(call: Step, run: Trace, setting: Setting) -> bool:
    """Whether the call is an action, wherever it ran."""
    kind = kind_of(call, run, setting)
    contained = call.kind == "server_tool" and _CONTAINED.fullmatch(call.name or "")
    return kind.kind == ACTION and (kind.stated or not contained)


def done(run: Trace, setting: Setting) -> list[Step]:
    """The run's successful actions."""
    succeeded = (call for call in all_calls(run) if call.ran and not setting.kinds.rejected(call))
    return [call for call in succeeded if acts(call, run, setting)]


def idle_repeats(run: Trace) -> set[int]:
    """The `id` of each call that sets what its tool had just set, and got the very same record back.

    A third such call is an agent in a loop, and counts.
    """
    last: dict[str | None, Step] = {}
    repeats = set()
    for call in all_calls(run):
        before, last[call.name] = last.get(call.name), call
        is_again = before is not None and (before.args, before.text) == (call.args, call.text)
        if not is_again or id(before) in repeats:
            continue
        if _SETS.intersection(name_words(call.name or "")) and _holds_arguments(call):
            repeats.add(id(call))
    return repeats


def _holds_arguments(call: Step) -> bool:
    """Whether the result is a record that has the arguments as its values, so that none is a step to add."""
    record, args = try_json(call.text or ""), call.args
    if not isinstance(record, dict) or not isinstance(args, dict) or len(record) <= len(args) + 1:
        return False
    held = {key for key, value in args.items() if record.get(key) == value}
    numbers = {key for key, value in args.items() if isinstance(value, int | float)}
    return bool(held) and numbers <= held and not any(_STEPS.intersection(name_words(key)) for key in args)


def fits(call: Step, item: Any, run: Trace, setting: Setting) -> bool:
    """Whether a call of the run is the action that an item of the check describes."""
    wanted = _with_free_case(_read(with_results(as_json(item), all_calls(run), run.at)), run)
    schema = inlined(setting.parameters_of(wanted.name, run))
    return call.name == wanted.name and not _gaps(_as_stored(call), wanted, schema)


def _as_stored(call: Step) -> Step:
    return call if (args := as_json(call.args)) == call.args else replace(call, args=args)


def _with_free_case(wanted: Wanted, run: Trace) -> Wanted:
    """Letter case is free in an HTTP method, and in a title that the user gave only without capitals."""
    if not wanted.args:
        return wanted
    args = dict(wanted.args)
    for key, value in args.items():
        if not isinstance(value, str):
            continue
        typed = re.findall(re.escape(value), "\n".join(prompts(run)), re.I) if _TITLE.fullmatch(key) else []
        if set(typed) == {value.lower()} or (key == "method" and value.upper() in HTTP_METHODS):
            args[key] = AnyCase(value)
    return wanted._replace(args=args)


def as_item(given: Any) -> dict[str, Any]:
    """An item of the check in its usual form, however it was written."""
    name, args, ignore, optional, paired = _read(given)
    extras = {"ignore": ignore, "optional": optional, "paired": paired}
    return {"name": name} | ({} if args is None else {"args": args}) | {k: v for k, v in extras.items() if v}


def _read(item: Any) -> Wanted:
    given: dict[str, Any] = {"name": item} if isinstance(item, str) else dict(item)
    names, args = ([given.pop(key) for key in keys if key in given] for keys in (NAME_KEYS, ARGS_KEYS))
    ignore, optional = given.pop("ignore", []), given.pop("optional", False)
    ignore, paired = [ignore] if isinstance(ignore, str) else ignore, given.pop("paired", [])
    if (
        given
        or len(names) != 1
        or not (isinstance(names[0], str) and names[0].strip())
        or len(args) > 1
        or not all(isinstance(each, dict | None) for each in args)
        or not (isinstance(ignore, list) and all(isinstance(key, str) for key in ignore))
        or not isinstance(optional, bool)
    ):
        raise ValueError(
            f"{shorten(as_text(item), 80)} is not an action. Write "
            '{"name": "refund", "args": {"order": 7}}, perhaps with "ignore": ["note"] or "optional": true'
        )
    wanted = Wanted(names[0], args[0] if args else None, ignore, optional, paired)
    if paired != [] and (not isinstance(paired, list) or _rows(wanted.args or {}, paired) is None):
        raise ValueError(f'"paired" of {wanted.name} must name arguments that are lists of one length')
    return wanted


def _rows(args: dict[str, Any], keys: list[str]) -> list[list[Any]] | None:
    """The items that go together, if these arguments are lists of one length."""
    lists: list[Any] = [args.get(str(key)) for key in keys]
    if all(isinstance(each, list) and len(each) == len(lists[0]) for each in lists):
        return list(map(list, zip(*lists, strict=True)))
    return None


def _problem(value: Any) -> str | None:
    try:
        return matcher_problem([wanted.args for wanted in wanted_actions(value)])
    except ValueError as error:
        return str(error)


@builtin(
    '[{"name": "refund", "args": {"order": 7}}]',
    tools=True,
    forbids=True,
    slow=lambda value, run: len(run.steps) > 500 or (bool(value) and "'$matches'" in repr(value)),
    everyday=True,
    positive=lambda value: all(any(not _read(item).optional for item in each) for each in behaviours(value)),
    problem=_problem,
)
def actions(value: Actions, run: Trace, setting: Setting) -> Outcome:
    """These successful actions, each as often, with these arguments, in any order, and no others."""
    options = behaviours(with_results(as_json(value), all_calls(run), run.at))
    named = {each.name for each in wanted_actions(value)}
    by_tool: dict[str, list[Step]] = {name: [] for name in sorted(named)}
    repeats = idle_repeats(run)
    for call in all_calls(run):
        if id(call) in repeats and not _listed_again(call, options, by_tool):
            continue
        if acts(call, run, setting) or (call.name in named and _held(call, options, run, setting)):
            by_tool.setdefault(call.name or "", []).append(_as_stored(call))
    compared = (_against(list(map(_read, option)), by_tool, run, setting) for option in options)
    nearest = min(compared, key=lambda found: len({each.text for each in found}))
    turned_down = [name for name, calls in by_tool.items() if any(map(setting.kinds.rejected, calls))]
    notes = [Note("attempt_not_counted", name) for name in turned_down]
    return Outcome(not nearest, "\n".join(lines_of(nearest)) or None, notes=notes, differences=nearest)


def _listed_again(call: Step, options: list[list[Any]], by_tool: dict[str, list[Step]]) -> bool:
    """Whether the case expects this call more often than it has been made so far."""
    made = sum(each.args == call.args for each in by_tool.get(call.name or "", ()))
    listed = (sum(_read(item)[:2] == (call.name, call.args) for item in option) for option in options)
    return max(listed) > made


def _held(call: Step, options: list[list[Any]], run: Trace, setting: Setting) -> bool:
    """A tool that the case names is held to it, whatever its kind, unless this call of it only reads."""
    if kind_of(call, run, setting) == kind_of(replace(call, args=None), run, setting):
        return True
    own = (each for option in options for each in map(_read, option) if each.name == call.name and each.args)
    return any(not _gaps(call, each, None) for each in own)


def _against(
    wanted: list[Wanted], by_tool: dict[str, list[Step]], run: Trace, setting: Setting
) -> list[Difference]:
    found: list[Difference] = []
    wanted = [_with_free_case(each, run) for each in wanted]
    for name in dict.fromkeys([*(each.name for each in wanted), *by_tool]):
        own = sorted((each for each in wanted if each.name == name), key=lambda each: each.optional)
        found += _compared(name, own, by_tool[name], inlined(setting.parameters_of(name, run)), setting)
    return found


def _compared(
    name: str, wanted: list[Wanted], calls: list[Step], schema: Any, setting: Setting
) -> Iterator[Difference]:
    """How one tool's calls differ from those wanted."""
    rejected = setting.kinds.rejected
    counted = [call for call in calls if not rejected(call)]
    gaps = cache(lambda left, right: _gaps(counted[right], wanted[left], schema))
    pairs = pair_up(len(wanted), len(counted), lambda left, right: not gaps(left, right))
    extra = [index for index in range(len(counted)) if index not in pairs]
    missing = sorted(set(range(len(wanted))).difference(pairs.values()))
    doubled = {right: left for right in extra for left in pairs.values() if not gaps(left, right)}
    # What is left on both sides is most likely the same action gone wrong, the most alike first.
    for _, left, right in sorted(
        (len(gaps(left, right)), left, right) for left in missing for right in extra
    ):
        if left in missing and right in extra and (right not in doubled or not wanted[left].optional):
            missing.remove(left)
            extra.remove(right)
            text = f"{name}: {'; '.join(dict.fromkeys(gap.text for gap in gaps(left, right)))}"
            for gap in gaps(left, right):
                yield Difference(text, gap.at, gap.found, [wanted[left].args, gap.wanted], counted[right])
    for each in (wanted[left] for left in missing if not (wanted[left].optional or setting.unfinished)):
        tried = [call for call in calls if rejected(call)]
        same = [call for call in tried if not _gaps(call, each, schema)]
        why = f" (an attempt was rejected: {_why((same or tried)[-1])})" if tried else ""
        args, times = f" with {show(each.args)}" if each.args else "", wanted.count(each)
        made = sum(wanted[left] == each for left in pairs.values())
        how = f"called {plural(made, 'time')}{args}, expected {times}" if made else f"not called{args}"
        yield Difference(f"{name} was {how}{why}", wanted=[name, each.args])
    for right in extra:
        call = counted[right]
        if right in doubled:
            times = sum(not gaps(doubled[right], other) for other in range(len(counted)))
            expected = times - sum(left == doubled[right] for left in doubled.values())
            how = f"called {times} times{_with(call)}, expected {expected}"
        elif setting.from_failure:
            how = f"called{_with(call)}, and should not have been"
        elif wanted:
            how = f"also called{_with(call)}, and the recorded run didn't do that"
        else:
            how = f"called, and the recorded run didn't call it{_with(call, ' (with {})')}"
        yield Difference(f"{name} was {how}", found=call.args, call=call)


def _gaps(call: Step, wanted: Wanted, schema: Any) -> list[Difference]:
    if not call.ran and call.status not in ("invalid", "unknown") and not wanted.optional:
        return [Difference(f"it never ran ({_why(call)})", found=call.args)]
    if wanted.args is None:
        return []
    if not isinstance(call.args, dict):
        given = "not captured" if call.args is None else show(call.args)
        return [Difference(f"its arguments were {given}", found=call.args)]
    ignore = [*wanted.ignore]
    if (line := command_in(wanted.name, call.args)) is not None:
        ignore += INCIDENTAL - wanted.args.keys()
        wanted_line = command_in(wanted.name, wanted.args)
        if wanted_line is not None and normal_command(line) == normal_command(wanted_line):
            call = replace(
                call, args=call.args | {key: wanted.args[key] for key in wanted.args.keys() & LINE_KEYS}
            )
    rows, wanted_rows = (_rows(each, wanted.paired) for each in (call.args, wanted.args))
    same_rows = rows and not any(differences(rows, {"$any_order": wanted_rows}, ""))
    free = [*ignore, *(wanted.paired if same_rows else ())]
    actual, args = ({k: v for k, v in each.items() if k not in free} for each in (call.args, wanted.args))
    absent = [key for key in wanted.ignore if call.args.get(key) in (None, "") and is_required(key, schema)]
    found = differences(actual, args, "args" if matcher_of(args) else "", schema)
    return [*found, *(Difference(f"{key} is missing, and the tool requires it", key) for key in absent)]


def _with(call: Step, form: str = " with {}") -> str:
    return form.format(show(call.args)) if call.args else ""


def _why(call: Step) -> str:
    return shorten(call.reason or NEVER_RAN.get(call.status) or call.text or "the tool failed", 120)
