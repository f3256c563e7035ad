"""What every check is made of."""

import inspect
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Any, Literal, NamedTuple, NotRequired, TypedDict

from pydantic import Field, TypeAdapter
from pydantic.json_schema import WithJsonSchema

from pepe_nb.notes import Note
from pepe_nb.text import plural
from pepe_nb.tools.kinds import ToolKinds
from pepe_nb.traces.step import Step, as_text
from pepe_nb.traces.trace import Trace

_MOST_LINES = 12

Count = Annotated[int, Field(ge=0, le=1_000_000_000)]
Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Filled = Annotated[str, Field(min_length=1)]
Phrase = Annotated[str, WithJsonSchema({"type": ["string", "number"]})]
# (model name or None, system prompt, text, whether an answer is worth caching) -> the answer
Ask = Callable[[str | None, str, str, Callable[[str], bool]], Awaitable[str]]
# The evidence for want of which a check failed. Such a failure shows no fault of the agent's.
Lack = Literal["calls", "results", "seconds", "cost"]


class Verdict(TypedDict):
    assertion: str
    expected: Any
    passed: bool
    reason: str | None
    score: NotRequired[float]
    notes: NotRequired[list[str]]
    lacks: NotRequired[Lack]
    faults: NotRequired[list[dict[str, str]]]  # from a check that can fail in several ways


class Difference(NamedTuple):
    """One thing that a check found wrong. All but its `text` says which failure it is.

    Attributes:
        at: The argument, field or file.
        found: What the agent put there. None for what it only said, since any wrong answer is as wrong.
        wanted: Which of the check's several demands it concerns. With a `call` and an `at`, it is a list
            that begins with the expected arguments.
        call: The call that was wrong.
    """

    text: str
    at: str = ""
    found: Any = None
    wanted: Any = None
    call: Step | None = None


class Outcome(NamedTuple):
    """What a check returns when it has more to say than True or a reason."""

    passed: bool
    reason: str | None = None
    score: float | None = None
    notes: Sequence[Note] = ()
    lacks: Lack | None = None
    differences: Sequence[Difference] = ()


@dataclass(frozen=True)
class Setting:
    """What checks may need besides the trace.

    Attributes:
        ask: Calls a model. None where there is none to call.
        standing: Earlier verdicts on this trace. One that took a model stands while its check is the same.
        schemas: The tools as the case recorded them. Like `declared`, their kinds, the trace's own win.
        from_failure: The case says what should have happened, and not what was recorded.
        meta: The case's own fields, among which may be retrieved passages.
        expect: All the checks that are being applied.
        unfinished: The trace is only the start of a run, so a check that forbids reports what was done
            wrong, and nothing as missing.
    """

    kinds: ToolKinds = field(default_factory=ToolKinds)
    ask: Ask | None = None
    standing: Sequence[Verdict] = ()
    schemas: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    declared: Mapping[str, str] = field(default_factory=dict)
    from_failure: bool = False
    meta: Mapping[str, Any] = field(default_factory=dict)
    unfinished: bool = False
    expect: Mapping[str, Any] = field(default_factory=dict)

    def parameters_of(self, name: str, run: Trace) -> Any:
        """The JSON Schema of a tool's arguments, if one is known."""
        return (run.tool_schemas.get(name) or self.schemas.get(name) or {}).get("parameters")


@dataclass(frozen=True)
class Check:
    """A kind of check. The annotation on its function's first argument is the type of what it expects.

    The function, plain or async, returns True, a reason to fail, a score or an `Outcome`.
    """

    test: Callable[..., Any]
    example: str = ""
    many: bool = False  # a list is one check for each item
    tools: bool = False  # it can't pass unless the agent's calls can be seen
    forbids: bool = False  # it passes on the absence of calls, so every call must have been seen
    text: bool = False  # it reads the reply
    everyday: bool = False  # its name is a word that a case or a sheet may have for a field of its own
    custom: bool = False
    # Whether it may block on this run, and so must be kept off the event loop.
    slow: Callable[[Any, Trace], bool] = lambda expected, run: False
    # Whether passing shows that the agent did something; an empty reply needs one such check.
    positive: Callable[[Any], bool] = lambda expected: False
    # Whether passing shows that the reply says what it should; a refusal needs one such check.
    approves: Callable[[Any], bool] = lambda expected: False
    models: Callable[[Any], list[str | None]] = lambda expected: []  # None is the run's judge_model
    problem: Callable[[Any], str | None] = lambda expected: None  # found when the suite loads

    @cached_property
    def type(self) -> TypeAdapter[Any]:
        first = next(iter(inspect.signature(self.test).parameters.values()))
        return TypeAdapter(Any if self.custom else first.annotation)

    @cached_property
    def needs_setting(self) -> bool:
        return not self.custom and "setting" in inspect.signature(self.test).parameters

    @cached_property
    def is_async(self) -> bool:
        return inspect.iscoroutinefunction(self.test)

    def apply(self, expected: Any, run: Trace, setting: Setting) -> Any:
        return self.test(expected, run, setting) if self.needs_setting else self.test(expected, run)


def lines_of(differences: Iterable[Difference]) -> list[str]:
    """Their texts, each once, and no more than can be read."""
    lines = list(dict.fromkeys(each.text for each in differences))
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES - 1 :] = [f"and {plural(len(lines) - _MOST_LINES + 1, 'more difference')}"]
    return lines


def passages_in(meta: Mapping[str, Any]) -> list[str]:
    """The retrieved passages among a case's own fields."""
    passages: list[str] = []
    for key in ("contexts", "retrieved_contexts", "retrieval_context", "reference_contexts"):
        given = meta.get(key) or []
        passages += map(as_text, given if isinstance(given, list) else [given])
    return passages


def listed(values: Any) -> list[Any]:
    """Where one value may stand for a list of it."""
    if values is None:
        return []
    return [values] if isinstance(values, str | int | float | dict) else list(values)


def builtin(example: str, **traits: Any) -> Callable[[Callable[..., Any]], Check]:
    return lambda test: Check(test, example, **traits)


def is_long(expected: Any, run: Trace) -> bool:
    """Whether reading all of its words may take long."""
    texts = (run.prompt, run.reply, *(step.text for step in run.steps))
    return sum(len(text or "") for text in texts) > 20_000


def always(*_: Any) -> bool:
    return True
