"""What every check is made of."""

import inspect
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Any, NamedTuple, NotRequired, TypedDict

from pydantic import Field, TypeAdapter
from pydantic.json_schema import WithJsonSchema

from pepe_nb.checks.kinds import Kind, ToolKinds
from pepe_nb.traces.trace import Trace

Count = Annotated[int, Field(ge=0, le=1_000_000_000)]
Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Filled = Annotated[str, Field(min_length=1)]
Phrase = Annotated[str, WithJsonSchema({"type": ["string", "number"]})]
# (model name or None, system prompt, text, whether an answer is worth caching) -> the answer
Ask = Callable[[str | None, str, str, Callable[[str], bool]], Awaitable[str]]


class Verdict(TypedDict):
    assertion: str
    expected: Any
    passed: bool
    reason: str | None
    score: NotRequired[float]
    notes: NotRequired[list[str]]


class Outcome(NamedTuple):
    """What a check returns when it has more to say than True or a reason."""

    passed: bool
    reason: str | None = None
    score: float | None = None
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class Setting:
    """What checks may need besides the trace.

    Attributes:
        ask: Calls a model. None where there is none to call.
        standing: Earlier verdicts on this trace. One that took a model stands while its check is the same.
        schemas: The tools as the case recorded them. Like `declared`, their kinds, the trace's own win.
        from_failure: The case says what should have happened, and not what was recorded.
    """

    kinds: ToolKinds = field(default_factory=ToolKinds)
    ask: Ask | None = None
    standing: Sequence[Verdict] = ()
    schemas: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    declared: Mapping[str, str] = field(default_factory=dict)
    from_failure: bool = False

    def kind_of(self, name: str, run: Trace) -> Kind:
        return self.kinds.of(name, run.tool_kinds.get(name) or self.declared.get(name))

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
    custom: bool = False
    needs_setting: bool = False  # its function takes a `Setting` too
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
    def is_async(self) -> bool:
        return inspect.iscoroutinefunction(self.test)


def builtin(example: str, **traits: Any) -> Callable[[Callable[..., Any]], Check]:
    return lambda test: Check(test, example, **traits)


def always(*_: Any) -> bool:
    return True
