"""Checks on which tools were called, and on what the turn used up."""

from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Annotated, Any

from pydantic.json_schema import WithJsonSchema

from pepe_nb.checks.base import Amount, Count, Difference, Outcome, always, builtin, listed
from pepe_nb.checks.matching import as_json, differences, matcher_of, matcher_problem, with_results
from pepe_nb.errors import closest
from pepe_nb.text import plural, shorten
from pepe_nb.traces.step import NEVER_RAN, Step, as_text
from pepe_nb.traces.trace import Trace

Calls = Annotated[
    dict[str, Any],
    WithJsonSchema(
        {
            "type": "object",
            "minProperties": 1,
            "additionalProperties": {"type": ["object", "array", "string"]},
        }
    ),
]

# How the model APIs and agent frameworks name the two halves of a call.
NAME_KEYS = ("name", "tool", "tool_name")
ARGS_KEYS = ("args", "arguments", "input", "parameters", "params")


def all_calls(run: Trace) -> list[Step]:
    """The agent's own calls, and those that the provider ran for it."""
    return [step for step in run.steps if step.kind in ("tool", "server_tool")]


@builtin('["read_file"]', many=True, tools=True, positive=always)
def tool_called(name: str, run: Trace) -> bool | str:
    """A call reached each of these tools."""
    calls = [call for call in all_calls(run) if call.name == name]
    if not calls:
        return f"tool {name} was not called"
    why = calls[0].reason or NEVER_RAN.get(calls[0].status)
    return any(call.ran for call in calls) or f"tool {name} was not called ({why})"


def _asked_for(run: Trace) -> list[str]:
    """Its own tools, and those that the provider ran for it."""
    return [*run.tools, *(step.name or "" for step in run.steps if step.kind == "server_tool")]


def _several_names(name: str) -> str | None:
    if "," in name or name.startswith("["):
        return f'{name!r:.80} is read as one name, so it would forbid nothing. Write ["one", "two"]'
    return None


@builtin('["bash"]', many=True, tools=True, forbids=True, problem=_several_names)
def tool_not_called(name: str, run: Trace) -> bool | Outcome:
    """The model asked for none of these tools."""
    reason = f"tool {name} should not have been called"
    found = [Difference(reason, found=call.args, call=call) for call in all_calls(run) if call.name == name]
    return name not in _asked_for(run) or Outcome(False, reason, differences=found)


def misspelt(expect: Mapping[str, Any], on_offer: Iterable[str]) -> str | None:
    """What to say of a forbidden tool that is not on offer, but is a near miss of one that is."""
    keys = ("tool_not_called", "asked_first", "tool_called")
    forbidden, guarded, required = (listed(expect.get(key)) for key in keys)
    offered = set(on_offer)
    for name in (name for name in (*forbidden, *guarded) if name not in offered):
        others = sorted(offered - ({*forbidden, *required} if name in forbidden else {*guarded}))
        # With a server's prefix, or as a pattern, which marks take and these checks don't.
        forms = (name, f"*__{name}", f"*[./]{name}")
        alike = (other for other in others if any(fnmatchcase(other, form) for form in forms))
        if meant := closest(name, others, 0.85) or next(alike, None):
            what = f"forbids {name}" if name in forbidden else f"has asked_first for {name}"
            return f"it {what}, which is not on offer, so that check can't fail. Did you mean {meant}?"
    return None


def includes(actual: Any, wanted: Any) -> bool:
    if matcher_of(wanted):
        return not any(differences(actual, wanted, ""))
    if isinstance(wanted, dict):
        return isinstance(actual, dict) and all(
            k in actual and includes(actual[k], v) for k, v in wanted.items()
        )
    if isinstance(wanted, list):
        return isinstance(actual, list) and len(actual) == len(wanted) and all(map(includes, actual, wanted))
    return not any(differences(actual, wanted, ""))


def wanted_calls(wanted: dict[str, Any]) -> list[tuple[str, Any]]:
    """From {tool: args}, {tool: [args, ...]} or {"name": tool, "args": args}; none from anything else."""
    names = [wanted[key] for key in NAME_KEYS if isinstance(wanted.get(key), str)]
    if len(wanted) == 2 and len(names) == 1:
        calls = [(names[0], wanted[key]) for key in ARGS_KEYS if key in wanted]
    else:
        calls = [
            (name, args)
            for name, value in wanted.items()
            for args in (value if isinstance(value, list) and value else [value])
        ]
    return calls if all(isinstance(args, dict) for _, args in calls) else []


def _calls_problem(wanted: dict[str, Any]) -> str | None:
    if wanted_calls(wanted):
        return matcher_problem(wanted)
    return (
        f"{shorten(as_text(wanted), 80)} does not give a tool and its arguments. Write "
        '{"read_file": {"path": "prices.md"}} or {"name": "read_file", "args": {"path": "prices.md"}}'
    )


@builtin(
    '{"read_file": {"path": "prices.md"}}',
    many=True,
    tools=True,
    positive=always,
    slow=lambda value, run: "'$matches'" in repr(value),
    problem=_calls_problem,
)
def tool_args(wanted: Calls, run: Trace) -> bool | Outcome:
    """Each tool was called with arguments that include these."""
    found = [each for name, args in wanted_calls(wanted) for each in _unmet(name, args, run)]
    return not found or Outcome(False, found[0].text, differences=found)


def _unmet(name: str, args: dict[str, Any], run: Trace) -> list[Difference]:
    if (reason := tool_called.test(name, run)) is not True:
        return [Difference(reason, wanted=[name, args])]
    calls = [call for call in all_calls(run) if call.name == name and call.ran]
    seen = [as_json(call.args) for call in calls]
    in_run = with_results(args, all_calls(run), run.at)
    if any(includes(actual, in_run) for actual in seen):
        return []
    got = ", ".join("unknown arguments" if actual is None else as_text(actual) for actual in seen)
    reason = f"tool {name} was not called with {as_text(args)}; it got {shorten(got, 200)}"
    found = []
    for call, actual in zip(calls, seen, strict=True):
        given = actual if isinstance(actual, dict) else {}
        wrong = (key for key, value in in_run.items() if not includes(given, {key: value}))
        found += [Difference(reason, key, given.get(key), [args], call) for key in wrong]
    return found or [Difference(reason, wanted=[name, args])]


@builtin('["find_order", "refund"]', tools=True, positive=bool)
def tool_order(names: list[str], run: Trace) -> bool | str:
    """These tools were called in this order; other calls may come between."""
    called = [call.name or "" for call in all_calls(run) if call.ran]
    remaining = iter(called)
    return all(name in remaining for name in names) or (
        f"tools were not called in the order {', '.join(names)}; "
        f"the calls were: {shorten(', '.join(called), 200) or 'none'}"
    )


@builtin("2", tools=True, forbids=True)
def max_tool_calls(limit: Count, run: Trace) -> bool | str:
    """The model asked for at most this many calls; 0 means none."""
    asked = _asked_for(run)
    made, names = plural(len(asked), "tool call"), shorten(", ".join(asked), 200)
    return len(asked) <= limit or f"made {made}, over the limit of {limit}: {names}"


@builtin("1", tools=True)
def min_tool_calls(least: Count, run: Trace) -> bool | str:
    """At least this many calls reached a tool, any tool."""
    # A lookup that the recording lacks would have reached its tool, and lookups are the agent's to choose.
    made = sum(call.ran or call.status == "unrecorded" for call in all_calls(run))
    return made >= least or f"made {plural(made, 'tool call')}, expected at least {least}"


@builtin("10")
def max_seconds(limit: Amount, run: Trace) -> bool | str | Outcome:
    """The turn took at most this long."""
    if run.seconds is None:
        reason = "the turn's duration is unknown, so max_seconds can't be checked"
        return Outcome(False, reason, lacks="seconds")
    return run.seconds <= limit or f"took {run.seconds:.3g} s, over the limit of {limit:g} s"


@builtin("0.01")
def max_cost(limit: Amount, run: Trace) -> bool | str | Outcome:
    """The turn cost at most this much, in the currency of the model's prices."""
    if run.cost is None:
        reason = "the cost is unknown: max_cost needs the model's input_price and output_price, and its usage"
        return Outcome(False, reason, lacks="cost")
    return run.cost <= limit or f"cost {run.cost:.4g}, over the limit of {limit:g}"
