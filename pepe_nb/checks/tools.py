"""Checks on which tools were called, and on what the turn used up."""

from typing import Annotated, Any

from pydantic.json_schema import WithJsonSchema

from pepe_nb.checks.base import Amount, Count, always, builtin
from pepe_nb.jsonio import same_json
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
def tool_not_called(name: str, run: Trace) -> bool | str:
    """The model asked for none of these tools."""
    return name not in _asked_for(run) or f"tool {name} should not have been called"


def includes(actual: Any, wanted: Any) -> bool:
    if isinstance(wanted, dict):
        return isinstance(actual, dict) and all(
            k in actual and includes(actual[k], v) for k, v in wanted.items()
        )
    if isinstance(wanted, list):
        return isinstance(actual, list) and len(actual) == len(wanted) and all(map(includes, actual, wanted))
    return same_json(actual, wanted)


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
        return None
    return (
        f"{shorten(as_text(wanted), 80)} does not give a tool and its arguments. Write "
        '{"read_file": {"path": "prices.md"}} or {"name": "read_file", "args": {"path": "prices.md"}}'
    )


@builtin(
    '{"read_file": {"path": "prices.md"}}',
    many=True,
    tools=True,
    positive=always,
    problem=_calls_problem,
)
def tool_args(wanted: Calls, run: Trace) -> bool | str:
    """Each tool was called with arguments that include these."""
    for name, args in wanted_calls(wanted):
        if (reason := tool_called.test(name, run)) is not True:
            return str(reason)
        seen = [call.args for call in all_calls(run) if call.name == name and call.ran]
        if not any(includes(actual, args) for actual in seen):
            got = ", ".join("unknown arguments" if actual is None else as_text(actual) for actual in seen)
            return f"tool {name} was not called with {as_text(args)}; it got {shorten(got, 200)}"
    return True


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
def max_seconds(limit: Amount, run: Trace) -> bool | str:
    """The turn took at most this long."""
    if run.seconds is None:
        return "the turn's duration is unknown, so max_seconds can't be checked"
    return run.seconds <= limit or f"took {run.seconds:.3g} s, over the limit of {limit:g} s"


@builtin("0.01")
def max_cost(limit: Amount, run: Trace) -> bool | str:
    """The turn cost at most this much, in the currency of the model's prices."""
    if run.cost is None:
        return "the cost is unknown: max_cost needs the model's input_price and output_price, and its usage"
    return run.cost <= limit or f"cost {run.cost:.4g}, over the limit of {limit:g}"
