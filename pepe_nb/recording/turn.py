"""A trace in the making."""

import math
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields, is_dataclass, replace
from datetime import UTC, datetime
from typing import Any

import pydantic_core

from pepe_nb import limits
from pepe_nb.errors import PepeError
from pepe_nb.text import hide, map_text
from pepe_nb.traces.message import Earlier, as_history
from pepe_nb.traces.step import Step, as_text
from pepe_nb.traces.trace import Trace
from pepe_nb.traces.turns import last_turn, read_context


class Turn:
    """What `with ws.record(...) as turn` gives you. Set `turn.reply`; afterwards `turn.trace` is the Trace.

    `reply` may be text, a Trace or a list of messages. `tokens_in`, `tokens_out`, `cost` and `model`
    can be set too.
    """

    def __init__(
        self,
        prompt: str,
        *,
        agent: str | None = None,
        model: str | None = None,
        source: str = "recorded",
        session: str | None = None,
        earlier: Earlier | None = None,
        history: Iterable[Any] | None = None,
        system_prompt: str | None = None,
        meta: Mapping[str, Any] | None = None,
    ) -> None:
        self.prompt, self.agent, self.model, self.source, self.session = prompt, agent, model, source, session
        self.reply: Any = None
        self.tokens_in: int | None = None
        self.tokens_out: int | None = None
        self.cost: float | None = None
        self.cost_estimated = False
        self.trace: Trace | None = None
        self.earlier = read_context(history or []) if earlier is None else earlier
        self.system_prompt = system_prompt
        self.meta = dict(meta or {})
        self.tools_proven = True
        self.tool_kinds: dict[str, str] = {}
        self.finish_reason: str | None = None
        self.refused = False
        self.steps: list[Step] = []
        self.tool_schemas: dict[str, dict[str, Any]] = {}
        self.tools_visible = True
        self.reported = False  # the agent gave its own account of its calls
        self.error: str | None = None
        self.is_replay = False
        self.stand_in: Callable[[Step], Any] | None = None  # answers calls in place of the tools
        self.unmarked_calls: set[str] = set()  # tools that ran without passing through @pn.tool
        self.abandoned = False  # the replay timed out or was cancelled
        self._told: dict[str, set[int]] = {}  # the steps that each account has told of
        self._parts: dict[str, list[Trace]] = {}
        self._absorbing = threading.RLock()
        self._at, self._began = datetime.now(UTC), time.monotonic()

    @property
    def history(self) -> list[dict[str, str]]:
        """The text of the earlier messages."""
        return as_history(self.earlier)

    def take(self, value: Any) -> None:
        """Accept what an agent returned: text, a Trace or messages."""
        if isinstance(value, dict) and "messages" in value:  # a graph's state
            value = value["messages"]
        if isinstance(value, list | tuple):
            value = last_turn(list(value))
        if isinstance(value, Trace):
            self.absorb(_with_late_tools(value), "returned")
            self.reply = value.reply
            if value.outcome != "ok":
                self.error = value.error or f"the agent's outcome was {value.outcome!r}"
        elif isinstance(value, str):
            self.reply = value
        else:
            raise PepeError(
                f"the agent returned {type(value).__name__}, not text, a pn.Trace or a list of messages"
            )

    def absorb(self, other: Trace, account: str = "spans") -> None:
        """Add another account of this turn, or the next part of one, counting each call once."""
        with self._absorbing:
            told, ours = self._told.setdefault(account, set()), list(self.steps)
            twins = _twins(other.steps, [step for step in ours if id(step) not in told])
            # Our own record of a call wins: it knows whether the tool really ran.
            theirs = [twins.get(index) or replace(step) for index, step in enumerate(other.steps)]
            # Other threads may be adding calls, so the list is changed in place.
            self.steps[: len(ours)] = _woven(ours, theirs)
            told.update(map(id, theirs))
            self.unmarked_calls.update(
                step.name or ""
                for index, step in enumerate(other.steps)
                if step.kind == "tool" and step.ran and index not in twins
            )
            self.reported = self.reported or other.tools_visible
            self.tool_schemas = other.tool_schemas | self.tool_schemas
            self._parts.setdefault(account, []).append(other)

    def finish(self) -> Trace:
        usage = [step for step in self.steps if step.kind == "usage"]
        others = [part for parts in self._parts.values() for part in parts]

        def total(field: str, kind: type) -> Any:
            """From the first source that knows all of it: the user, another account, or our model calls."""
            sources: list[list[Any]] = [[getattr(self, field)]]
            sources += [[getattr(part, field) for part in parts] for parts in self._parts.values()]
            sources.append([getattr(step, field) for step in usage])
            return next(
                (kind(sum(counts)) for counts in sources if counts and all(map(_known, counts))), None
            )

        if self.reply is None:
            self.reply = next((part.reply for part in reversed(others) if part.reply is not None), None)
        stored = [step.seconds or 0 for step in usage if step.cached]
        self.trace = Trace(
            at=self._at,
            prompt=self.prompt,
            reply=self.reply if isinstance(self.reply, str) else None,
            # Copies, since a thread that overran may still hold the originals.
            steps=[replace(step) for step in self.steps],
            error=self.error,
            model=self.model or next((part.model for part in others if part.model), None),
            seconds=time.monotonic() - self._began + sum(stored),
            tokens_in=total("tokens_in", int),
            tokens_out=total("tokens_out", int),
            cost=total("cost", float),
            cached=bool(usage) and len(stored) == len(usage),
            earlier=self.earlier,
            system_prompt=self.system_prompt,
            tool_kinds=self.tool_kinds,
            finish=self.finish_reason,
            refused=self.refused,
            tool_schemas=self.tool_schemas,
            tools_visible=self.tools_visible,
            tools_proven=self.tools_proven,
            cost_estimated=self.cost_estimated,
            meta=jsonable(self.meta),
            agent=self.agent,
            source=self.source,
            session=self.session,
        )
        return self.trace


def _known(amount: Any) -> bool:
    try:
        return math.isfinite(amount) and bool(amount >= 0)
    except TypeError:
        return False


def _with_late_tools(trace: Trace) -> Trace:
    """The trace, with a step for each name that was added to `tools` after it was made."""
    stepped = Counter(call.name for call in trace.calls)
    late = []
    for name in trace.tools:
        stepped[name] -= 1
        if stepped[name] < 0:
            late.append(Step("tool", name))
    return replace(trace, steps=[*trace.steps, *late]) if late else trace


def _twins(theirs: list[Step], ours: list[Step]) -> dict[int, Step]:
    """Our record of each of their steps, by position. The surest matches are made first."""
    twins: dict[int, Step] = {}
    # A framework may convert the arguments, and may refuse a call before it reaches the tool.
    tests: list[Callable[[Step, Step], bool]] = [
        lambda one, other: bool(one.args == other.args),
        lambda one, other: one.status == other.status,
        lambda one, other: True,
    ]
    for agree in tests:
        for index, step in enumerate(theirs):
            found = (at for at, own in enumerate(ours) if _alike(own, step) and agree(own, step))
            if index not in twins and (at := next(found, None)) is not None:
                twins[index] = ours.pop(at)
    return twins


def _woven(ours: list[Step], theirs: list[Step]) -> list[Step]:
    """Both lists as one. The steps that they share take their order; those only we saw keep their places."""
    shared = set(map(id, ours)) & set(map(id, theirs))
    woven, rest = [], iter(theirs)
    for own in ours:
        if id(own) not in shared:
            woven.append(own)
            continue
        for step in rest:
            woven.append(step)
            if id(step) in shared:
                break
    return [*woven, *rest]


def _alike(one: Step, other: Step) -> bool:
    return (one.kind, one.name) == (other.kind, other.name) and (one.kind == "tool" or one.text == other.text)


def jsonable(value: Any) -> Any:
    """A snapshot of any value as JSON data. An iterator is only named, since reading would use it up."""
    if is_dataclass(value) and not isinstance(value, type):
        value = {field.name: getattr(value, field.name) for field in fields(value)}
    elif hasattr(type(value), "model_dump"):
        value = value.model_dump(by_alias=True, warnings=False)
    if isinstance(value, dict):
        return {str(key): jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [jsonable(item) for item in value]
    if value is None or isinstance(value, str):
        return value
    if hasattr(value, "__next__"):
        return repr(value)
    return pydantic_core.to_jsonable_python(value, fallback=str, bytes_mode="base64", inf_nan_mode="strings")


def set_result(step: Step, value: Any) -> None:
    """Put a tool's return value on its step."""
    try:
        data = jsonable(value)
    except Exception:  # a cycle, or an object whose own __str__ fails
        data = f"<{type(value).__name__}>"
    step.text = as_text(data)
    if len(step.text) > limits.TOOL_OUTPUT_CHARS:
        step.text, step.clipped = step.text[: limits.TOOL_OUTPUT_CHARS] + " (clipped)", True
    elif not isinstance(data, str):
        step.is_json = True


def describe(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    try:
        text = str(error)[:4000]
    except Exception:  # its own __str__ is broken
        text = ""
    return text if isinstance(error, PepeError) else f"{type(error).__name__}: {text}".removesuffix(": ")


def without_secrets(trace: Trace, secrets: Iterable[str]) -> Trace:
    """The trace with these hidden in whatever people, models and tools wrote."""
    written = {key: getattr(trace, key) for key in ("prompt", "reply", "error", "history", "tool_schemas")}
    steps = [{"text": step.text, "args": step.args, "data": step.data} for step in trace.steps]
    # One search of it all is much cheaper than rewriting it, and nearly always finds nothing.
    whole = repr((written, steps))
    if not (found := [secret for secret in secrets if repr(secret)[1:-1] in whole]):
        return trace
    written, steps = map_text([written, steps], lambda text: hide(text, found))
    return replace(
        trace, **written, steps=[replace(old, **new) for old, new in zip(trace.steps, steps, strict=True)]
    )
