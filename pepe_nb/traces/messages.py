"""Turning a list of chat messages into turns, and a turn into a Trace."""

from collections.abc import Iterable, Iterator
from typing import Any

from pepe_nb.errors import PepeError
from pepe_nb.traces.importers.dialects import Message, Result, read_message
from pepe_nb.traces.importers.values import total
from pepe_nb.traces.trace import Step, Trace

_UNFINISHED = {
    **dict.fromkeys(("length", "max_tokens", "max_output_tokens", "incomplete"), "was cut off"),
    **dict.fromkeys(("model_context_window_exceeded", "pause_turn"), "was cut off"),
    **dict.fromkeys(("content_filter", "content-filter", "content_filtered", "refusal"), "was filtered"),
    **dict.fromkeys(("safety", "recitation", "prohibited_content", "guardrail_intervened"), "was filtered"),
    **dict.fromkeys(("error", "malformed_function_call"), "ended in an error"),
}


def last_turn(messages: list[Any]) -> Trace:
    """What happened after the last user message, or in the whole list if it has none.

    Takes OpenAI and Anthropic messages, Responses API items, and LangChain and pydantic-ai objects.
    """
    given = messages if isinstance(messages, list | tuple) else []
    read = [message for message in map(read_message, given) if message]
    if not read:
        raise PepeError(
            f"Expected a list of chat messages, such as [{{'role': 'assistant', 'content': 'Hello'}}], "
            f"but got {messages!r:.80}."
        )
    *_, (before, asked, answers) = turns(read)
    trace = turn_trace(before, asked, answers)
    said = [message for message in answers if message.role == "assistant"]
    if any(message.tokens == (None, None) for message in said):
        trace.tokens_in = trace.tokens_out = None  # a part of the total would understate it
    if said and (how := _UNFINISHED.get((said[-1].finish or "").lower())):
        trace.outcome, trace.error = "error", f"the model's reply {how} ({said[-1].finish})"
    return trace


def turns(messages: list[Message]) -> Iterator[tuple[list[Message], Message | None, list[Message]]]:
    """For each turn: the messages before it, the user's message, and what followed."""
    starts = [index for index, message in enumerate(messages) if message.starts_turn]
    if not starts:
        yield [], None, messages
    for start, end in zip(starts, [*starts[1:], len(messages)], strict=False):
        yield messages[:start], messages[start], messages[start + 1 : end]


def turn_trace(before: list[Message], asked: Message | None, answers: list[Message], **known: Any) -> Trace:
    """The Trace of one turn. `known` has the fields that messages don't hold, and wins over those they do."""
    said = [message for message in answers if message.role == "assistant"]
    read: dict[str, Any] = {
        "prompt": asked.text if asked else None,
        "reply": reply_of(said),
        "steps": steps_of(answers),
        "history": history_of(before),
        "model": said[-1].model if said else None,
        "tokens_in": total(message.tokens[0] for message in said),
        "tokens_out": total(message.tokens[1] for message in said),
    }
    return Trace(**read | {key: value for key, value in known.items() if value is not None})


def reply_of(messages: list[Message]) -> str | None:
    """The last assistant message's text, unless that message goes on to call a tool."""
    last = next((message for message in reversed(messages) if message.role == "assistant"), None)
    if last is None or any(not call.hosted for call in last.calls):
        return None
    return last.text or None


def history_of(messages: Iterable[Message]) -> list[dict[str, str]]:
    return [
        {"role": message.role, "content": message.text}
        for message in messages
        if message.text and message.role in ("user", "assistant")
    ]


def steps_of(messages: Iterable[Message]) -> list[Step]:
    steps: list[Step] = []
    waiting: list[tuple[str | None, Step]] = []
    for message in messages:
        if message.role == "assistant":
            if message.tokens != (None, None):
                steps.append(usage_step(message.model, message.tokens))
            if message.text:
                steps.append(Step("assistant", text=message.text))
            for call in message.calls:
                step = Step("server_tool" if call.hosted else "tool", call.name, None, call.args, call.status)
                steps.append(step)
                if not call.hosted:
                    waiting.append((call.id, step))
        for result in message.results:
            if (index := _answered(result, waiting)) is not None:
                finish_call(waiting.pop(index)[1], result)
    return steps


def usage_step(model: str | None, tokens: tuple[int | None, int | None]) -> Step:
    return Step("usage", model, data={"in": tokens[0], "out": tokens[1]})


def finish_call(step: Step, result: Result) -> None:
    step.text = result.text
    if step.ran or result.status == "unknown":
        step.status = result.status


def _answered(result: Result, waiting: list[tuple[str | None, Step]]) -> int | None:
    """The oldest open call with the result's id, or else its name: ids are reused, and often left out."""
    named = None
    for index, (call_id, step) in enumerate(waiting):
        if result.name in (None, step.name):
            if call_id == result.id:
                return index
            if named is None and (result.name or not call_id or not result.id):
                named = index
    return next((i for i, (call_id, _) in enumerate(waiting) if call_id and call_id == result.id), named)
