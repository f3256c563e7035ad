"""From a list of chat messages to a turn's steps, reply and context."""

from collections.abc import Iterable
from itertools import takewhile
from typing import TYPE_CHECKING, Any

from pepe_nb import limits
from pepe_nb.traces.message import Earlier, Message
from pepe_nb.traces.shapes.read import read_all
from pepe_nb.traces.step import Step, as_text
from pepe_nb.traces.usage import NO_USAGE
from pepe_nb.traces.values import fields, label, listed, total

if TYPE_CHECKING:
    from pepe_nb.traces.trace import Trace

RETRIEVAL = "retrieval"  # the name of a step that holds retrieved passages


def reply_of(messages: list[Message]) -> str | None:
    """The last assistant message's text, unless that message goes on to call a tool or is a commentary."""
    for message in reversed(messages):
        if message.role == "assistant":
            goes_on = message.calls and any(call.kind == "tool" for call in message.calls)
            return None if goes_on or message.commentary else message.text or None
    return None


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
    return [step for message in messages for step in steps_in(message)]


def steps_in(message: Message) -> list[Step]:
    """A message's usage and, if it is the assistant's, its words and calls."""
    steps = [] if message.usage is NO_USAGE else [message.usage.step(message.model, message.cost)]
    if message.role == "assistant":
        if message.text:
            steps.append(Step("assistant", None, message.text))
        steps += message.calls
    if message.at:
        for step in steps:
            step.at = step.at or message.at
    return steps


def add_totals(trace: "Trace") -> None:
    """Give a trace the sum of its requests' tokens, and of their costs if each states one."""
    used = [step for step in trace.steps if step.kind == "usage"]
    if not used:
        return
    trace.tokens_in = total(step.tokens_in for step in used)
    trace.tokens_out = total(step.tokens_out for step in used)
    if all(step.cost is not None for step in used if step.tokens_in or step.tokens_out):
        trace.cost = total(step.cost for step in used)


def passages_step(found: Any, query: Any = None) -> Step | None:
    """Retrieved passages as a lookup's result. Each is text, or a document in any framework's shape."""
    if not (texts := [text for text in map(_passage, listed(found)) if text.strip()]):
        return None
    return Step("server_tool", RETRIEVAL, "\n\n".join(texts), {} if query is None else {"query": query})


def _passage(value: Any) -> str:
    document = fields(value)
    for key in ("document", "node", "kwargs"):
        document = fields(document.get(key)) or document
    text = label(document, "content", "page_content", "pageContent", "text", "document.content")
    return text or ("" if value is None else as_text(value))


def add_passages(trace: "Trace", found: Any) -> None:
    if step := passages_step(found):
        trace.steps.insert(0, step)
        trace.tool_kinds[RETRIEVAL] = "lookup"


def mark_unanswered(steps: Iterable[Step]) -> None:
    """Say of each call with no result that the turn ended before it was run."""
    for step in steps:
        if step.kind == "tool" and step.text is None and step.status == "ok":
            step.status = "unanswered"


def note_gaps(trace: "Trace", messages: Iterable[Message]) -> None:
    """Tell the trace what its messages held that it lacks."""
    for message in messages:
        for mark in message.media:
            if mark not in trace.media:
                trace.media.append(mark)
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
            # Results answer the latest round first.
            waiting = message.calls + waiting[: limits.CALLS_PER_STEP]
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
