"""A trace in the making."""

import asyncio
import math
import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from pepe_nb.recording.returned import read_returned
from pepe_nb.recording.streams import Chunks
from pepe_nb.tools.results import jsonable
from pepe_nb.traces.finish import finish_problem
from pepe_nb.traces.message import Earlier, as_chat, as_history
from pepe_nb.traces.prices import add_estimate
from pepe_nb.traces.step import Step
from pepe_nb.traces.trace import Trace


class Turn:
    """A trace in the making: what `with ws.record(...) as turn` gives you.

    Attributes:
        reply: Set it to text, or to messages, a Trace or a framework's result, which also tell of calls
            and usage. Any other value is kept as JSON.
        model: Like `tokens_in`, `tokens_out` and `cost`, it wins over what the reply tells.
        system_prompt: The agent's instructions.
        meta: Fields of your own, such as a customer's tier. They can become columns and filters.
        finish_reason: The provider's reason for ending the reply. One such as `length` makes it an error.
        refused: Whether the model declined to answer.
        error: Set it to record a failure that raised nothing.
        trace: The stored Trace, once the block has ended.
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
        system_prompt: str | None = None,
        meta: Mapping[str, Any] | None = None,
    ) -> None:
        self.prompt, self.agent, self.model, self.source, self.session = prompt, agent, model, source, session
        self.earlier = Earlier() if earlier is None else earlier
        self.system_prompt = system_prompt
        self.meta = dict(meta or {})
        self.reply: Any = None
        self.finish_reason: str | None = None
        self.refused = False
        self.error: str | None = None
        self.tokens_in: int | None = None
        self.tokens_out: int | None = None
        self.cost: float | None = None
        self.cost_estimated = False
        self.wants_estimate = False  # our own loop prices each call itself, and knows which server it was
        self.trace: Trace | None = None
        self.steps: list[Step] = []
        self.tool_schemas: dict[str, dict[str, Any]] = {}
        self.tool_kinds: dict[str, str] = {}
        self.called: dict[str, Callable[..., Any]] = {}  # the marked functions, by name
        self.tools_visible = self.tools_proven = True

        # The evidence on whether every call was seen.
        self.told = False  # the agent gave messages or a trace, and not only text
        self.told_all = False  # they span the whole turn, and not only its reply
        self.untraced: list[Step] = []  # calls that it told of, which did not pass through @pn.tool
        self.unplaced: set[str] = set()  # tools called in its messages, but perhaps not in this turn
        self.strays: set[str] = set()  # marked tools called meanwhile, from where no turn could follow

        self.is_replay = False
        self.abandoned = False  # the replay timed out or was cancelled
        self.busy = False  # the agent's function has yet to return, even so
        self.crowded = False  # other replays were open, so a stray call may be theirs
        self.task: asyncio.Task[Any] | None = None  # the one that plays it
        # Each thread or task that called a tool at such a time, with the tool and the turn that started it.
        self.workers: dict[threading.Thread | asyncio.Task[Any], tuple[str, Turn]] = {}
        self.waited = 0.0  # seconds, for other turns' workers
        self.before_finish: list[Callable[[], None]] = []  # each hands over what it was holding back

        self._matched: dict[str, set[int]] = {}  # the steps that each account has told of
        self._parts: dict[str, list[Trace]] = {}
        self._absorbing = threading.RLock()
        self._at, self._began = datetime.now(UTC), time.monotonic()

    @property
    def history(self) -> list[dict[str, str]]:
        """The text of the earlier messages."""
        return as_history(self.earlier)

    @property
    def context(self) -> list[dict[str, Any]]:
        """The earlier messages with their calls and results, in OpenAI's chat form."""
        return as_chat(self.earlier)

    def take(self, value: Any) -> None:
        """Accept what an agent returned, or raise if it is no answer that we can read."""
        if isinstance(value, Chunks) and all(isinstance(chunk, str | None) for chunk in value):
            value = value.text
        if isinstance(value, str):
            self.reply = value
            return
        trace, whole = read_returned(value, self.prompt)
        self.absorb(_with_late_tools(trace), "returned", whole=whole)
        self.reply = trace.reply
        if not isinstance(value, Trace):
            self._place(trace)
        # A call that has no result in the messages may still have been seen to run.
        waiting = [step.name or "" for step in self.steps if step.status == "unanswered"]
        if trace.outcome != "ok":
            self.error = trace.error or f"the agent's outcome was {trace.outcome!r}"
        elif waiting and not trace.reply:
            self.error = self.error or f"the turn ended on a call of {', '.join(waiting)} that was never run"

    def _place(self, returned: Trace) -> None:
        """Account for the messages that came before the prompt."""
        before = Counter(call.name or "" for message in returned.earlier for call in message.calls)
        if self.is_replay or returned.prompt != self.prompt:
            given = Counter(call.name or "" for message in self.earlier for call in message.calls)
            self.unplaced.update(before - given)
        elif before and len(self.earlier) and returned.history == self.history:
            self.earlier = returned.earlier  # the same conversation, with its calls

    def absorb(self, other: Trace, account: str = "spans", *, whole: bool = True) -> None:
        """Add another account of this turn, or the next part of one, counting each call once."""
        with self._absorbing:
            matched, ours = self._matched.setdefault(account, set()), list(self.steps)
            twins = _twins(other.steps, [step for step in ours if id(step) not in matched])
            # Our own record of a call wins: it knows whether the tool really ran.
            theirs = [twins.get(index) or replace(step) for index, step in enumerate(other.steps)]
            renamed = {own.id: key for index, own in twins.items() if (key := other.steps[index].id)}
            for index, own in twins.items():
                own.name = other.steps[index].name  # with its namespace
            for step in ours:  # but the model's id for it is the one that other logs know
                step.id = renamed.get(step.id, step.id) if step.id else None
                step.parent = renamed.get(step.parent, step.parent) if step.parent else None
            # Other threads may be adding calls, so the list is changed in place.
            self.steps[: len(ours)] = _woven(ours, theirs)
            matched.update(map(id, theirs))
            self.untraced += [s for index, s in enumerate(theirs) if s.kind == "tool" and index not in twins]
            self.told = self.told or other.tools_visible
            self.told_all = self.told_all or (other.tools_visible and whole)
            if account == "returned" and not other.tools_visible:
                self.tools_visible = False
            self.tool_schemas = other.tool_schemas | self.tool_schemas
            self.tool_kinds = other.tool_kinds | self.tool_kinds
            self.meta = other.meta | self.meta
            self.system_prompt = self.system_prompt or other.system_prompt
            self._parts.setdefault(account, []).append(other)

    def settle(self) -> None:
        """Collect whatever is still held back."""
        while self.before_finish:
            self.before_finish.pop(0)()

    def finish(self) -> Trace:
        """End the turn, and give its Trace."""
        self.settle()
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
        endings = [parts[-1] for parts in self._parts.values()]
        reasons = [reason for reason in (self.finish_reason, *(part.finish for part in endings)) if reason]
        finish = next(filter(finish_problem, reasons), None) or next(iter(reasons), None)
        stored = [step.seconds or 0 for step in usage if step.cached]
        self.trace = Trace(
            at=self._at,
            agent=self.agent,
            source=self.source,
            session=self.session,
            prompt=self.prompt,
            reply=self.reply if isinstance(self.reply, str) else None,
            # A thread that overran may still fill in its call, so that is copied.
            steps=[replace(step) if step.kind == "tool" else step for step in self.steps],
            error=self.error or finish_problem(finish),
            finish=finish,
            refused=self.refused or any(part.refused for part in endings),
            model=self.model or next((part.model for part in others if part.model), None),
            seconds=time.monotonic() - self._began - self.waited + sum(stored),
            tokens_in=total("tokens_in", int),
            tokens_out=total("tokens_out", int),
            cost=total("cost", float),
            cost_estimated=self.cost_estimated
            or (not _known(self.cost) and any(part.cost_estimated for part in others)),
            cached=bool(usage) and len(stored) == len(usage),
            earlier=self.earlier,
            system_prompt=self.system_prompt,
            meta=jsonable(self.meta),
            media=[mark for part in others for mark in part.media],
            tool_schemas=self.tool_schemas,
            tool_kinds=self.tool_kinds,
            tools_visible=self.tools_visible,
            tools_proven=self.tools_proven,
        )
        if self.wants_estimate:
            add_estimate(self.trace)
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
    if one.kind == other.kind == "tool":  # a marked function doesn't know its namespace
        return one.name in (other.name, (other.name or "").rpartition(".")[2])
    return (one.kind, one.name, one.text) == (other.kind, other.name, other.text)
