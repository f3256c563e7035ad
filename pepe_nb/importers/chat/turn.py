"""One turn of a log, and the Trace that it becomes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from pepe_nb.importers.chat.log import Log
from pepe_nb.traces.message import Earlier, Message
from pepe_nb.traces.shapes.parts import add_gap
from pepe_nb.traces.shapes.read import set_usage
from pepe_nb.traces.step import Step, as_text
from pepe_nb.traces.trace import Trace
from pepe_nb.traces.turns import mark_unanswered, reply_of, steps_in, system_prompt_of
from pepe_nb.traces.values import moment, total

ORPHAN = "tool_result"  # the kind of step for a result whose call is not in the log
_NOTHING = Message("system")
_SMALL = 500  # characters; a larger field of a conversation is kept with its first turn only


def prepare(log: Log) -> None:
    """Take the system prompt out of the messages, and give a request's usage to its response."""
    messages = log.messages
    response = () if log.asked is None else messages[log.asked :]
    if said := [message for message in response if message.role == "assistant"]:
        charge(said[0], charge_of(log))
    if not messages or messages[0].role != "system":
        return
    opening = next((index for index, said in enumerate(messages) if said.role != "system"), 0)
    log.system_prompt = "\n\n".join(filter(None, (log.system_prompt, system_prompt_of(messages)))) or None
    for message in messages[:opening]:
        for name in message.unread:
            add_gap(messages[opening], name, hides_calls=message.hides_calls)
    log.messages, log.marks = messages[opening:], log.marks and log.marks[opening:]
    log.asked = None if log.asked is None else max(log.asked - opening, 0)
    log.errors = log.errors and {max(index - opening, 0): error for index, error in log.errors.items()}
    log.rewinds = log.rewinds and {index - opening: turns for index, turns in log.rewinds.items()}


def contexts_of(log: Log, bounds: list[tuple[int, int]]) -> dict[int, Earlier]:
    """Where turns were taken back, what is left before each turn, by its start."""
    contexts: dict[int, Earlier] = {}
    standing, previous = [Earlier()], 0  # the context after each turn that stands
    for first, end in bounds if log.rewinds else ():
        back = sum((log.rewinds or {}).get(index, 0) for index in range(previous + 1, first + 1))
        del standing[max(len(standing) - back, 1) :]
        contexts[first], previous = standing[-1], first
        standing.append(standing[-1].plus(log.messages[first:end]))
    return contexts


def charge_of(log: Log) -> tuple[Any, ...]:
    """What a request used, as plain data."""
    return log.usage, log.model, log.cost, log.at and log.at.isoformat()


def charge(message: Message, used: Sequence[Any]) -> None:
    usage, model, cost, at = used
    if usage:
        set_usage(message, usage)
    message.model, message.cost, message.at = model or message.model, cost, moment(at)


@dataclass(slots=True)
class Turn:
    """A turn that later records may yet continue, so its Trace is made last."""

    log: Log
    messages: list[Message]
    start: int
    end: int
    id: str
    session: str
    conversation: str
    number: int
    error: str | None
    media: Sequence[str]
    alone: bool = True  # the log's only turn
    last: bool = True
    waits: bool = False
    system_prompt: str | None = None
    earlier: Earlier | None = None  # its context, if that is not all the messages before it
    at: str | None = None  # when it began, if that was in an earlier log
    replaces: list[str] = field(default_factory=list)
    links: dict[str, Any] = field(default_factory=dict)

    def trace(self) -> Trace:
        log, messages = self.log, self.messages[self.start : self.end]
        steps: list[Step] = []
        said, visible = _NOTHING, True
        for message in messages:
            if message.hides_calls:
                visible = False
                steps += (result for result in message.results if result.kind == ORPHAN)
            if message.role == "assistant":
                steps += steps_in(said := message)
            elif message.role == "user" and message.text and not message.starts_turn:
                steps.append(Step("user", text=message.text, at=message.at))
        used = [step for step in steps if step.kind == "usage"]
        if log.usage and log.asked is None and self.alone and not used:
            charge(whole := Message("assistant"), charge_of(log))
            steps += (used := steps_in(whole))
        if not (self.last and log.example):
            mark_unanswered(self._open_calls(messages))
        if log.inside:
            steps = [inner for step in steps for inner in (step, *_inside(log.inside, step))]
            used = [step for step in steps if step.kind == "usage"]
        opening = messages[0] if messages else _NOTHING
        earlier = Earlier(self.messages, self.start) if self.earlier is None else self.earlier
        trace = Trace(
            id=self.id, at=moment(self.at) or opening.at or log.at, agent=log.agent, source=log.source,
            session=self.session, project=log.project, conversation=self.conversation, turn=self.number,
            prompt=opening.text if opening.starts_turn else None, reply=reply_of(messages),
            steps=steps, error=self.error or log.low_score, model=log.model or said.model,
            system_prompt=self.system_prompt, earlier=earlier, meta=self._meta(),
            tool_schemas=log.tool_schemas, tools_visible=visible, media=list(self.media), verdict=log.verdict,
            scored_down=bool(log.low_score and not self.error), finish=said.finish,
            refused=said.refused, replaces=tuple(self.replaces),
        )  # fmt: skip
        if used:
            trace.tokens_in = total(step.tokens_in for step in used)
            trace.tokens_out = total(step.tokens_out for step in used)
            if all(step.cost is not None for step in used):
                trace.cost = total(step.cost for step in used)
        if self.alone and log.asked is None:
            trace.seconds, trace.cost = log.seconds, trace.cost if log.cost is None else log.cost
        if trace.seconds is None and opening.at and said.at and said.at > opening.at:
            trace.seconds = (said.at - opening.at).total_seconds()
        return trace

    def _open_calls(self, messages: list[Message]) -> list[Step]:
        """The last round's calls. Before that, a call with no result is one whose result wasn't logged."""
        if self.last and self.log.asked is not None:
            answer = len(messages) - len(self.log.messages) + self.log.asked
            return [call for message in messages[max(answer, 0) :] for call in message.calls]
        calls: list[Step] = []
        for message in reversed(messages):
            if message.role == "assistant" and not (message.calls or calls or message.commentary):
                break
            if message.results and calls:
                break
            calls += message.calls
        return calls

    def _meta(self) -> dict[str, Any]:
        if self.number == 1 or self.alone or self.log.asked is not None:
            return dict(self.log.meta)
        self.log.meta = {key: value for key, value in self.log.meta.items() if len(as_text(value)) <= _SMALL}
        return dict(self.log.meta)


def _inside(inside: dict[str, list[Step]], call: Step) -> list[Step]:
    steps = inside.get(call.id or "", []) if call.kind == "tool" else []
    for step in steps:
        step.nested, step.parent = True, step.parent or call.id
    return steps
