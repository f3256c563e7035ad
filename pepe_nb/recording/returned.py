"""Reading what an agent returned: messages, a client's response, a framework's result or a stream."""

from typing import Any, NamedTuple

from pepe_nb.errors import PepeError
from pepe_nb.recording.streams import Chunks
from pepe_nb.tools.results import jsonable
from pepe_nb.traces.finish import finish_problem
from pepe_nb.traces.message import Earlier, Message
from pepe_nb.traces.shapes.read import finish_reason, read_all, read_message, set_usage
from pepe_nb.traces.shapes.tools import read_schemas
from pepe_nb.traces.step import Step, as_text
from pepe_nb.traces.trace import Trace
from pepe_nb.traces.turns import answer_calls, mark_unanswered, note_gaps, reply_of, steps_in
from pepe_nb.traces.usage import read_usage
from pepe_nb.traces.values import Record, fields, label, listed, total

_TOOK_THE_OUTPUT = ("Final result processed.", "Returning structured response:")  # pydantic-ai, LangChain
_WAITING = "the agent stopped to wait for an approval or an answer"
# How the Agents SDK answers a call for its tool.
_SET_PHRASES = {
    "An error occurred while running the tool": "error",
    "Tool execution was not approved": "denied",
}


class Unreadable(PepeError):
    """The value is none of the kinds of answer that we know."""


class Returned(NamedTuple):
    """An agent's own account of a turn. The trace's `earlier` is whatever came before its prompt."""

    trace: Trace
    whole: bool  # it spans the turn, and so would hold any call; a lone reply doesn't


def read_returned(value: Any, prompt: str) -> Returned:
    """The turn that answered this prompt."""
    if isinstance(value, Trace):
        return Returned(value, True)
    if isinstance(value, Chunks):
        return _streamed(value, prompt)
    if hasattr(type(value), "to_input_list"):
        return Returned(_agents_sdk(value), True)
    if hasattr(type(value), "new_messages"):
        return Returned(_pydantic_ai(value), True)
    state = value if isinstance(value, dict) and isinstance(value.get("messages"), list | tuple) else {}
    items = state.get("messages", value)
    if isinstance(items, list | tuple):
        returned = _listed(list(items), prompt)
    elif _is_response(value):
        returned = _listed([value], prompt)
    else:
        raise Unreadable(
            f"the agent returned {type(value).__name__}, not text, a pn.Trace, a list of messages, "
            "a stream or a result that we can read"
        )
    if state.get("__interrupt__"):  # LangGraph
        _fail(returned.trace, _WAITING)
    return returned


def is_plumbing(name: str | None, result: Any) -> bool:
    """Whether a call is a framework's way to hand over or give a structured answer. No tool runs for it."""
    text = as_text(result)
    hands_over = (name or "").startswith("transfer_to_") and text.startswith('{"assistant": ')
    return hands_over or text.startswith(_TOOK_THE_OUTPUT)


def _is_response(value: Any) -> bool:
    """Whether it is what a model's client returns, or one of the assistant's messages."""
    item = fields(value)
    if item.get("object") == "response" or fields(next(iter(listed(item.get("choices"))), None)).get(
        "message"
    ):
        return True
    message = read_message(value)
    return bool(message and message.role == "assistant" and (message.text or message.calls or message.finish))


def _listed(items: list[Any], prompt: str) -> Returned:
    messages, run = [], list[Any]()
    for item in items:
        if (said := _response(fields(item))) is None:
            run.append(item)
        else:
            messages += [*read_all(run), said]
            run = []
    messages += read_all(run)
    if not messages:
        raise Unreadable(
            f"Expected a list of chat messages, such as [{{'role': 'assistant', 'content': 'Hello'}}], "
            f"but got {items!r:.80}."
        )
    start = _start(messages, prompt)
    trace = _turn(messages, start)
    if fields(items[-1]).get("type") == "mcp_approval_request":
        _fail(trace, _WAITING)
    for item in map(fields, items):
        if item.get("object") == "response":  # it repeats what the request offered
            trace.tool_schemas |= read_schemas(jsonable(item.get("tools")))
            trace.system_prompt = trace.system_prompt or label(item, "instructions")
    return Returned(trace, messages[start].starts_turn or bool(trace.calls))


def _response(item: Record) -> Message | None:
    """A chat completion, or a response of the Responses API, as the one message that it stands for."""
    if choices := listed(item.get("choices")):
        choice = fields(choices[0])
        if (said := read_message(choice.get("message"))) is None:
            return None
        reasons = [label(choice, key) for key in ("finish_reason", "native_finish_reason")]
        said.finish = next(filter(finish_problem, reasons), reasons[0])
    elif item.get("object") == "response":
        output = listed(item.get("output"))
        parts = read_all(output)
        answer_calls(parts)
        spoken = [part for part in parts if part.role == "assistant" and not part.commentary]
        said = Message(
            "assistant",
            "\n\n".join(part.text for part in spoken if part.text) or None,
            [call for part in parts for call in part.calls],
            finish="error" if item.get("error") else finish_reason(item),
            refused=any(part.refused for part in spoken),
            hides_calls=any(part.hides_calls for part in parts) or (bool(output) and not parts),
        )
        if any(fields(part).get("type") == "mcp_approval_request" for part in output):
            said.finish = "requires_action"
    else:
        return None
    said.model = label(item, "model")
    set_usage(said, item.get("usage"))
    return said


def _start(messages: list[Message], prompt: str) -> int:
    """Where the prompt stands. A later user message is the agent's own nudge, and part of the turn."""
    asked = {index: message.text or "" for index, message in enumerate(messages) if message.starts_turn}
    holding = [index for index, text in asked.items() if prompt and prompt.strip() in text]
    exact = [index for index in holding if asked[index].strip() == prompt.strip()]
    return max(exact or holding or asked, default=0)


def _turn(messages: list[Message], start: int = 0) -> Trace:
    turn, before = messages[start:], [message for message in messages[:start] if message.role != "system"]
    answer_calls(before)
    orphans = answer_calls(turn)
    steps: list[Step] = []
    for index, message in enumerate(turn):
        if message.role == "assistant":
            steps += steps_in(message)
        elif index and message.starts_turn:
            steps.append(Step("user", text=message.text))
    mark_unanswered(steps)
    said = [message for message in turn if message.role == "assistant"]
    last = said[-1] if said else Message("assistant")
    opening = next((index for index, message in enumerate(messages) if message.role != "system"), 0)
    trace = Trace(
        prompt=turn[0].text if turn and turn[0].starts_turn else None,
        reply=reply_of(said),
        steps=steps,
        earlier=Earlier(before),
        system_prompt="\n\n".join(message.text for message in messages[:opening] if message.text) or None,
        model=next((message.model for message in reversed(said) if message.model), None),
        finish=last.finish,
        refused=last.refused,
        error=finish_problem(last.finish),
        tools_visible=not orphans,  # the list was cut between a call and its result
    )
    if turn and turn[-1].starts_turn:
        trace.reply = None
        _fail(trace, "the returned messages end on the user's, with no answer")
    if said and all(message.tokens != (None, None) for message in said):  # a part would understate it
        trace.tokens_in, trace.tokens_out = map(total, zip(*(m.tokens for m in said), strict=True))
    note_gaps(trace, turn)
    return trace


def _streamed(chunks: Chunks, prompt: str) -> Returned:
    """Plain text is the reply. Anything else that was yielded tells how it came about."""
    others = chunks.joined() or [None]
    if getattr(others[-1], "event_kind", None) == "agent_run_result":  # pydantic-ai
        others.append(others[-1].result)
    try:
        returned = read_returned(others[-1], prompt) if _sums_up(others[-1]) else _listed(others, prompt)
    except Unreadable:
        raise Unreadable(
            f"the agent's stream gave {type(others[0]).__name__}, not text, messages or a model's chunks"
        ) from None
    returned.trace.reply = chunks.text or returned.trace.reply
    return returned


def _sums_up(value: Any) -> bool:
    return isinstance(value, list) or not (_is_response(value) or read_message(value))


def _agents_sdk(result: Any) -> Trace:
    """A run of the OpenAI Agents SDK. Its `new_items` are this turn's, and no other's."""
    agent = result.last_agent
    named = agent.model if isinstance(agent.model, str) else getattr(agent.model, "model", None)
    responses = {id(item): response for response in result.raw_responses for item in response.output[:1]}
    items, models = [], []
    for item in result.new_items:
        if item.type == "tool_approval_item":  # a second copy of a call that is waiting
            continue
        if response := responses.pop(id(item.raw_item), None):
            models.append(label(fields(getattr(item.raw_item, "provider_data", None)), "model") or named)
            items.append({"role": "assistant", "content": "", "model": models[-1], "usage": response.usage})
        items.append(item.to_input_item())
    messages = read_all(items)
    for message in messages:
        for step in message.results:
            phrases = (
                status for start, status in _SET_PHRASES.items() if (step.text or "").startswith(start)
            )
            step.status = next(phrases, step.status)
    trace = _turn(messages)
    trace.model = models[-1] if models else named
    trace.tokens_in, trace.tokens_out = read_usage(result.context_wrapper.usage)[:2]
    trace.system_prompt = agent.instructions if isinstance(agent.instructions, str) else None
    trace.tool_schemas = {
        getattr(tool, "qualified_name", tool.name): {
            "description": tool.description,
            "parameters": tool.params_json_schema,
        }
        for tool in agent.tools
        if hasattr(tool, "params_json_schema")
    }
    if result.interruptions:
        _fail(trace, _WAITING)
    elif result.final_output is None:
        _fail(trace, "the agent's result has no final output: it was cancelled, or is still streaming")
    else:
        trace.reply = as_text(jsonable(result.final_output))
    return trace


def _pydantic_ai(result: Any) -> Trace:
    new = result.new_messages()
    messages = read_all(new)
    trace = _turn(messages, next((i for i, message in enumerate(messages) if message.role != "system"), 0))
    instructions = (getattr(message, "instructions", None) for message in new)
    trace.system_prompt = trace.system_prompt or next(filter(None, instructions), None)
    answers = [call for call in trace.calls if (call.text or "").startswith(_TOOK_THE_OUTPUT)]
    trace.steps = [step for step in trace.steps if not any(step is answer for answer in answers)]
    trace.tools = [call.name or "" for call in trace.calls]
    output = getattr(result, "output", answers[-1].args if answers else trace.reply)
    if type(output).__name__ == "DeferredToolRequests":
        _fail(trace, _WAITING)
    elif not getattr(result, "is_complete", True):
        _fail(trace, "the agent's stream was not read to its end")
    elif output is not None:
        trace.reply = as_text(jsonable(output))
    return trace


def _fail(trace: Trace, why: str) -> None:
    trace.outcome, trace.error = "error", trace.error or why
