"""The keys of a case's `expect`. A check is one function: it returns True, or the reason it failed."""

import inspect
import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, TypeVar

from pydantic import Field, TypeAdapter
from pydantic.json_schema import WithJsonSchema

from pepe_nb.checks import json_reply, regex
from pepe_nb.errors import PepeError
from pepe_nb.jsonio import same_json
from pepe_nb.text import plural, shorten
from pepe_nb.traces.step import NEVER_RAN, as_text
from pepe_nb.traces.trace import Trace

Test = TypeVar("Test", bound=Callable[[Any, Trace], Any])
Count = Annotated[int, Field(ge=0, le=1_000_000_000)]
Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Filled = Annotated[str, Field(min_length=1)]
Phrase = Annotated[str, WithJsonSchema({"type": ["string", "number"]})]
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
_NAME_KEYS = ("name", "tool", "tool_name")
_ARGS_KEYS = ("args", "arguments", "input", "parameters", "params")


@dataclass(frozen=True)
class Check:
    """A kind of check. The annotation on its function's first argument is the type of what it expects."""

    test: Callable[[Any, Trace], Any]
    example: str = ""
    many: bool = False  # a list is one check for each item
    tools: bool = False  # it can't pass unless the agent's calls can be seen
    custom: bool = False
    # Whether it may block on this run, so that the runner must keep it off the event loop.
    slow: Callable[[Any, Trace], bool] = lambda expected, run: False
    # Whether passing shows that the agent did something; an empty reply needs one such check.
    positive: Callable[[Any], bool] = lambda expected: False
    problem: Callable[[Any], str | None] = lambda expected: None  # found when the suite loads

    @cached_property
    def type(self) -> TypeAdapter[Any]:
        first = next(iter(inspect.signature(self.test).parameters.values()))
        return TypeAdapter(Any if self.custom else first.annotation)


CHECKS: dict[str, Check] = {}  # in the order that failures are listed


def register_check(name: str) -> Callable[[Test], Test]:
    """Make a function of yours available as an `expect` key.

    The function gets the key's value and the run's `Trace`. It returns True to pass, and False or
    a reason to fail. Anything else, or an exception, makes the result an error.

    Example:
        @pn.register_check("max_words")
        def max_words(limit, trace):
            return len(trace.reply.split()) <= limit or f"reply is over {limit} words"
    """
    if not isinstance(name, str) or not name.isidentifier():
        raise PepeError('Give the check a name such as "max_words": @pn.register_check("max_words").')
    if name in _RESERVED or (name in CHECKS and not CHECKS[name].custom):
        raise PepeError(f"{name!r} is already a built-in name. Choose another.")

    def register(test: Test) -> Test:
        if inspect.iscoroutinefunction(test):
            raise PepeError(f"The check {name!r} is async. Make it a plain function; it runs in a thread.")
        CHECKS[name] = Check(test, slow=_always, custom=True)
        return test

    return register


# These are columns of the cases frame too, or the assertion type for an empty reply.
_RESERVED = (
    "name", "agent", "prompt", "expect", "from_trace", "recorded", "history", "tool_results",
    "tool_schemas", "suite", "case_id", "reply",
)  # fmt: skip


def _builtin(example: str, **traits: Any) -> Callable[[Test], Test]:
    def register(test: Test) -> Test:
        CHECKS[test.__name__] = Check(test, example, **traits)
        return test

    return register


def _always(expected: Any, run: Trace) -> bool:
    return True


def _lower(text: str) -> str:
    # Pepe lowers one code point at a time. Capital sigma is the only one that str.lower reads in context.
    return text.replace("Σ", "σ").lower()


def _quote(text: str) -> str:
    quoted = json.dumps(text[:4096], ensure_ascii=False).replace("#{", "\\#{")
    return quoted + (" <> ..." if len(text) > 4096 else "")


@_builtin('["refund"]', many=True)
def contains(phrase: Phrase, run: Trace) -> bool | str:
    """The reply holds each phrase, in any letter case."""
    return _lower(phrase) in _lower(run.reply or "") or f"reply is missing {_quote(phrase)}"


@_builtin('["no access"]', many=True)
def not_contains(phrase: Phrase, run: Trace) -> bool | str:
    """The reply holds none of the phrases."""
    return _lower(phrase) not in _lower(run.reply or "") or f"reply should not contain {_quote(phrase)}"


def _regex_problem(pattern: str) -> str | None:
    return (why := regex.problem(pattern)) and f"invalid regex /{pattern}/ ({why})"


def _regex_is_slow(pattern: str, run: Trace) -> bool:
    texts = (run.reply or "", "x")  # `positive` searches the second
    return not regex.problem(pattern) and any(regex.quickly(pattern, text) is None for text in texts)


@_builtin(
    r'"\\d+ days"',
    slow=_regex_is_slow,
    problem=_regex_problem,
    positive=lambda pattern: not regex.search(pattern, "x"),  # such as ^$, which asks for silence
)
def matches(pattern: str, run: Trace) -> bool | str:
    """A PCRE2 pattern is found in the reply."""
    if regex.problem(pattern):
        return f"invalid regex /{pattern}/"
    return regex.search(pattern, run.reply or "") or f"reply doesn't match /{pattern}/"


@_builtin('["read_file"]', many=True, tools=True, positive=lambda name: True)
def tool_called(name: str, run: Trace) -> bool | str:
    """A call reached each of these tools."""
    calls = [call for call in run.calls if call.name == name]
    if not calls:
        return f"tool {name} was not called"
    why = calls[0].reason or NEVER_RAN.get(calls[0].status)
    return any(call.ran for call in calls) or f"tool {name} was not called ({why})"


def _several_names(name: str) -> str | None:
    if "," in name or name.startswith("["):
        return f'{name!r:.80} is read as one name, so it would forbid nothing. Write ["one", "two"]'
    return None


@_builtin('["bash"]', many=True, tools=True, problem=_several_names)
def tool_not_called(name: str, run: Trace) -> bool | str:
    """The model asked for none of these tools."""
    return name not in run.tools or f"tool {name} should not have been called"


def _includes(actual: Any, wanted: Any) -> bool:
    if isinstance(wanted, dict):
        return isinstance(actual, dict) and all(
            k in actual and _includes(actual[k], v) for k, v in wanted.items()
        )
    if isinstance(wanted, list):
        return isinstance(actual, list) and len(actual) == len(wanted) and all(map(_includes, actual, wanted))
    return same_json(actual, wanted)


def _wanted_calls(wanted: dict[str, Any]) -> list[tuple[str, Any]]:
    """From {tool: args}, {tool: [args, ...]} or {"name": tool, "args": args}; none from anything else."""
    names = [wanted[key] for key in _NAME_KEYS if isinstance(wanted.get(key), str)]
    if len(wanted) == 2 and len(names) == 1:
        calls = [(names[0], wanted[key]) for key in _ARGS_KEYS if key in wanted]
    else:
        calls = [
            (name, args)
            for name, value in wanted.items()
            for args in (value if isinstance(value, list) and value else [value])
        ]
    return calls if all(isinstance(args, dict) for _, args in calls) else []


def _calls_problem(wanted: dict[str, Any]) -> str | None:
    if _wanted_calls(wanted):
        return None
    return (
        f"{shorten(as_text(wanted), 80)} does not give a tool and its arguments. Write "
        '{"read_file": {"path": "prices.md"}} or {"name": "read_file", "args": {"path": "prices.md"}}'
    )


@_builtin(
    '{"read_file": {"path": "prices.md"}}',
    many=True,
    tools=True,
    positive=lambda wanted: True,
    problem=_calls_problem,
)
def tool_args(wanted: Calls, run: Trace) -> bool | str:
    """Each tool was called with arguments that include these."""
    for name, args in _wanted_calls(wanted):
        if (reason := tool_called(name, run)) is not True:
            return reason
        seen = [call.args for call in run.calls if call.name == name and call.ran]
        if not any(_includes(actual, args) for actual in seen):
            got = ", ".join("unknown arguments" if actual is None else as_text(actual) for actual in seen)
            return f"tool {name} was not called with {as_text(args)}; it got {shorten(got, 200)}"
    return True


@_builtin('["find_order", "refund"]', tools=True, positive=bool)
def tool_order(names: list[str], run: Trace) -> bool | str:
    """These tools were called in this order; other calls may come between."""
    called = [call.name or "" for call in run.calls if call.ran]
    remaining = iter(called)
    return all(name in remaining for name in names) or (
        f"tools were not called in the order {', '.join(names)}; "
        f"the calls were: {shorten(', '.join(called), 200) or 'none'}"
    )


@_builtin("2", tools=True)
def max_tool_calls(limit: Count, run: Trace) -> bool | str:
    """The model asked for at most this many calls; 0 means none."""
    made, names = plural(len(run.tools), "tool call"), shorten(", ".join(run.tools), 200)
    return len(run.tools) <= limit or f"made {made}, over the limit of {limit}: {names}"


@_builtin("10")
def max_seconds(limit: Amount, run: Trace) -> bool | str:
    """The turn took at most this long."""
    if run.seconds is None:
        return "the turn's duration is unknown, so max_seconds can't be checked"
    return run.seconds <= limit or f"took {run.seconds:.3g} s, over the limit of {limit:g} s"


@_builtin("0.01")
def max_cost(limit: Amount, run: Trace) -> bool | str:
    """The turn cost at most this much, in the currency of the model's prices."""
    if run.cost is None:
        return "the cost is unknown: max_cost needs the model's input_price and output_price, and its usage"
    return run.cost <= limit or f"cost {run.cost:.4g}, over the limit of {limit:g}"


@_builtin('{"type": "object", "required": ["total"]}', slow=_always, problem=json_reply.schema_problem)
def json_schema(schema: dict[str, Any], run: Trace) -> bool | str:
    """The whole reply is JSON that fits this JSON Schema."""
    return json_reply.mismatch(schema, run.reply or "") or True


def _judge_problem(wanted: str | dict[str, str]) -> str | None:
    if isinstance(wanted, dict) and not ({"rubric"} <= set(wanted) <= {"rubric", "model"}):
        return f'it takes "rubric" and "model", not {as_text(list(wanted))}'
    return None


@_builtin('{"rubric": "Declines politely.", "model": "openai:NAME"}', many=True, problem=_judge_problem)
def judge(wanted: Filled | dict[str, Filled], run: Trace) -> bool | str:
    """A model grades the run against a rubric."""
    raise PepeError("a judge needs a model call, which only ws.run makes.")
