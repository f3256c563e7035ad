"""The `actions` check: the agent did these things, and nothing else."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Annotated, Any, NamedTuple

from pydantic.json_schema import WithJsonSchema

from pepe_nb.checks.base import Outcome, Setting, builtin
from pepe_nb.checks.kinds import ACTION
from pepe_nb.checks.matching import (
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
from pepe_nb.checks.tools import ARGS_KEYS, NAME_KEYS, all_calls
from pepe_nb.jsonio import try_json
from pepe_nb.text import plural, shorten
from pepe_nb.traces.step import NEVER_RAN, Step, as_text
from pepe_nb.traces.trace import Trace

_MOST_LINES = 12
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
Actions = Annotated[
    list[dict[str, Any] | str] | dict[str, Any],
    WithJsonSchema({"anyOf": [{"type": "array", "items": {"anyOf": [_ONE, {"type": "string"}]}}, _ONE]}),
]


class Wanted(NamedTuple):
    name: str
    args: dict[str, Any] | None  # None allows any
    ignore: list[str]  # arguments that may have any value, or be absent if the tool allows that
    optional: bool
    paired: list[str]  # lists that go together item by item, in any order


def wanted_actions(value: Any) -> list[Wanted]:
    """Raises ValueError for an item that is not an action."""
    return [_read(item) for item in (value if isinstance(value, list) else [value])]


def rejected(call: Step) -> bool:
    """Whether the tool itself turned it down. Any other call would have taken effect, if let through."""
    if call.status in ("error", "invalid", "unknown"):
        return True
    result = try_json(text) if (text := (call.text or "").lstrip()).startswith("{") else None
    if call.status != "ok" or not isinstance(result, dict):
        return False
    echoed = call.args if isinstance(call.args, dict) else {}  # as by set_status(status="error")
    said = {key: value for key, value in result.items() if key not in echoed}
    return said.get("success") is False or said.get("ok") is False or said.get("status") == "error"


def acts(call: Step, run: Trace, setting: Setting) -> bool:
    """Whether it is a call of an action, wherever that ran."""
    kind = setting.kind_of(call.name or "", run)
    contained = call.kind == "server_tool" and _CONTAINED.fullmatch(call.name or "")
    return kind.kind == ACTION and (kind.stated or not contained)


def done(run: Trace, setting: Setting) -> list[Step]:
    """The run's successful actions."""
    succeeded = (call for call in all_calls(run) if call.status == "ok" and not rejected(call))
    return [call for call in succeeded if acts(call, run, setting)]


def same_action(expect: Mapping[str, Any], name: str, args: Any, recorded: Any) -> bool:
    """Whether two calls of a tool differ only in what the case leaves free, such as prose or a fresh id."""
    try:
        wanted = [
            each
            for each in wanted_actions(expect.get("actions") or [])
            if each.name == name and each.args is not None
        ]
    except (ValueError, TypeError):  # it is a check of the user's own
        return False
    calls = [Step("tool", name, args=args), Step("tool", name, args=recorded)]
    return any(not any(_gaps(call, each, None) for call in calls) for each in wanted)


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
    needs_setting=True,
    slow=lambda value, run: len(run.steps) > 500 or (bool(value) and "'$matches'" in repr(value)),
    positive=lambda value: any(not wanted.optional for wanted in wanted_actions(value)),
    problem=_problem,
)
def actions(value: Actions, run: Trace, setting: Setting) -> Outcome:
    """These successful actions, each as often, with these arguments, in any order, and no others."""
    wanted = wanted_actions(with_results(as_json(value), all_calls(run)))
    named = {each.name for each in wanted}  # whatever its kind, a tool that the case names is held to it
    lines: list[str] = []
    notes: list[str] = []
    by_tool: dict[str, list[Step]] = {each.name: [] for each in wanted}
    for call in all_calls(run):
        if (name := call.name or "") in named or acts(call, run, setting):
            by_tool.setdefault(name, []).append(replace(call, args=as_json(call.args)))
    for name, calls in by_tool.items():
        own = sorted((each for each in wanted if each.name == name), key=lambda each: each.optional)
        lines += _compared(name, own, calls, inlined(setting.parameters_of(name, run)), setting.from_failure)
        if any(map(rejected, calls)):
            notes.append(f"an attempt at {name} was rejected, and so is not counted as an action")
    lines = list(dict.fromkeys(lines))
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES - 1 :] = [f"and {plural(len(lines) - _MOST_LINES + 1, 'more difference')}"]
    return Outcome(not lines, "\n".join(lines) or None, notes=notes)


def _compared(name: str, wanted: list[Wanted], calls: list[Step], schema: Any, stated: bool) -> Iterator[str]:
    """How one tool's calls differ from those wanted."""
    counted = [call for call in calls if not rejected(call)]
    gaps = [[_gaps(call, each, schema) for call in counted] for each in wanted]
    pairs = pair_up([[index for index, found in enumerate(row) if not found] for row in gaps])
    extra = [index for index in range(len(counted)) if index not in pairs]
    missing = [index for index in range(len(wanted)) if index not in pairs.values()]
    doubled = {right: left for right in extra for left in pairs.values() if not gaps[left][right]}
    # What is left on both sides is most likely the same action gone wrong, the most alike first.
    for _, left, right in sorted(
        (len(gaps[left][right]), left, right) for left in missing for right in extra
    ):
        if left in missing and right in extra and (right not in doubled or not wanted[left].optional):
            missing.remove(left)
            extra.remove(right)
            yield f"{name}: {'; '.join(gaps[left][right])}"
    for each in (wanted[left] for left in missing if not wanted[left].optional):
        tried = [call for call in calls if rejected(call)]
        same = [call for call in tried if not _gaps(call, each, schema)]
        why = f" (an attempt was rejected: {_why((same or tried)[-1])})" if tried else ""
        args, times = f" with {show(each.args)}" if each.args else "", wanted.count(each)
        made = sum(wanted[left] == each for left in pairs.values())
        how = f"called {plural(made, 'time')}{args}, expected {times}" if made else f"not called{args}"
        yield f"{name} was {how}{why}"
    for right in extra:
        call = counted[right]
        if right in doubled:
            times = sum(not found for found in gaps[doubled[right]])
            expected = times - sum(left == doubled[right] for left in doubled.values())
            yield f"{name} was called {times} times{_with(call)}, expected {expected}"
        elif stated:
            yield f"{name} was called{_with(call)}, and should not have been"
        elif wanted:
            yield f"{name} was also called{_with(call)}, and the recorded run didn't do that"
        else:
            yield f"{name} was called, and the recorded run didn't call it{_with(call, ' (with {})')}"


def _gaps(call: Step, wanted: Wanted, schema: Any) -> list[str]:
    if not call.ran and not rejected(call) and not wanted.optional:
        return [f"it never ran ({_why(call)})"]
    if wanted.args is None:
        return []
    if not isinstance(call.args, dict):
        return [f"its arguments were {'not captured' if call.args is None else show(call.args)}"]
    rows, wanted_rows = (_rows(each, wanted.paired) for each in (call.args, wanted.args))
    same_rows = rows and not any(differences(rows, {"$any_order": wanted_rows}, ""))
    free = [*wanted.ignore, *(wanted.paired if same_rows else ())]
    actual, args = ({k: v for k, v in each.items() if k not in free} for each in (call.args, wanted.args))
    absent = [key for key in wanted.ignore if call.args.get(key) is None and is_required(key, schema)]
    found = differences(actual, args, "args" if matcher_of(args) else "", schema)
    return [*found, *(f"{key} is missing, and the tool requires it" for key in absent)]


def _with(call: Step, form: str = " with {}") -> str:
    return form.format(show(call.args)) if call.args else ""


def _why(call: Step) -> str:
    return shorten(call.reason or NEVER_RAN.get(call.status) or call.text or "the tool failed", 120)
