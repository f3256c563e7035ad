"""From a list of chat messages to a turn's steps, reply and context."""

from collections.abc import Iterable
from itertools import takewhile
from typing import Any

from pepe_nb import limits
from pepe_nb.traces.message import Earlier, Message
from pepe_nb.traces.shapes.read import read_all
from pepe_nb.traces.step import Step
from pepe_nb.traces.trace import Trace


def reply_of(messages: list[Message]) -> str | None:
    """The last assistant message's text, unless that message goes on to call a tool or is a commentary."""
    last = next((message for message in reversed(messages) if message.role == "assistant"), None)
    if last is None or last.commentary or any(call.kind == "tool" for call in last.calls):
        return None
    return last.text or None


def read_context(messages: Iterable[Any]) -> Earlier:
    """Messages in any provider's shape, each call holding its result."""
    read = read_all(messages)
    answer_calls(read)
    return Earlier(read)


def system_prompt_of(messages: Iterable[Message]) -> str | None:
    """What the system said before anyone else spoke."""
    opening = takewhile(lambda message: message.role == "system", messages)
    return "\n\n".join(message.text for message in opening if message.text) or None


def steps_of(messages: list[Message]) -> list[Step]:
    """The assistant's words, calls and usage, each call with its result."""
    answer_calls(messages)
    return [step for message in messages if message.role == "assistant" for step in steps_in(message)]


def steps_in(message: Message) -> list[Step]:
    """The steps of one of the assistant's messages."""
    steps = []
    if message.tokens != (None, None):
        steps.append(usage := usage_step(message.model, message.tokens))
        usage.tokens_cached, usage.cost = message.tokens_cached, message.cost
    if message.text:
        steps.append(Step("assistant", None, message.text))
    steps += message.calls
    for step in steps if message.at else ():
        step.at = step.at or message.at
    return steps


def usage_step(model: str | None, tokens: tuple[int | None, int | None]) -> Step:
    return Step("usage", model, tokens_in=tokens[0], tokens_out=tokens[1])


def mark_unanswered(steps: Iterable[Step]) -> None:
    """Say of each call with no result that the turn ended before it was run."""
    for step in steps:
        if step.kind == "tool" and step.text is None and step.status == "ok":
            step.status = "unanswered"


def note_gaps(trace: Trace, messages: Iterable[Message]) -> None:
    """Tell the trace what its messages held that it lacks."""
    for message in messages:
        trace.media += (mark for mark in message.media if mark not in trace.media)
        if message.hides_calls:
            trace.tools_visible = False


def answer_calls(messages: Iterable[Message]) -> list[Step]:
    """Give each call the text and status of its result. Returns the results that no call asked for."""
    waiting: list[Step] = []
    orphans = []
    for message in messages:
        if message.calls:
            for call in message.calls if message.at else ():
                call.at = call.at or message.at
            waiting = (
                message.calls + waiting[: limits.CALLS_PER_STEP]
            )  # results answer the latest round first
        for result in message.results:
            if (index := _answered(result, waiting)) is None:
                orphans.append(result)
                continue
            call = waiting.pop(index)
            call.text = result.text
            if call.at and message.at and message.at >= call.at:
                call.seconds = (message.at - call.at).total_seconds()
            if call.status in ("ok", "unanswered") or result.status == "unknown":
                call.status = result.status
    return orphans


def _answered(result: Step, waiting: list[Step]) -> int | None:
    """The first open call with the result's id, or else its name: ids are reused, and often left out."""
    by_id = by_name = None
    for index, call in enumerate(waiting):
        if call.kind != result.kind and not (call.id and call.id == result.id):
            continue
        same_name = result.name in (None, call.name)
        if same_name and call.id == result.id:
            return index
        if by_id is None and call.id and call.id == result.id:
            by_id = index
        if by_name is None and same_name and (result.name or not call.id or not result.id):
            by_name = index
    return by_name if by_id is None else by_id
