"""Turning one trace's spans into a Trace, whatever container and convention they came in."""

from collections import defaultdict
from typing import Any

from pepe_nb.importers import conventions
from pepe_nb.importers.span import TRACE_LEVEL, Span
from pepe_nb.importers.tree import Node, build
from pepe_nb.jsonio import digest
from pepe_nb.traces.message import Message, as_history
from pepe_nb.traces.step import NEVER_RAN, Step
from pepe_nb.traces.trace import Trace
from pepe_nb.traces.turns import answer_calls, reply_of, steps_of, usage_step
from pepe_nb.traces.values import SECOND, fields, is_unique, label, moment, total


def assemble(trace_id: str, spans: list[Span]) -> Trace | None:
    """The run that the spans record, or None if there is no agent, model call or tool call among them."""
    nodes = build(spans)
    models = [node for node in nodes if node.kind == "model"]
    own = [node for node in models if node.scope is None]
    opening, closing = _around(nodes, own[:1]), _around(nodes, own[-1:])
    prompt, history = _prompt(opening, own)
    if prompt is None and not any(node.kind in ("model", "tool", "agent") for node in nodes):
        return None
    reported = _reported(closing, any(node.outputs for node in own))
    reply = _reply(reported, own)
    steps = _steps(nodes, models, reported)
    if reply and not any(step.kind == "assistant" and step.text == reply for step in steps):
        steps.append(Step("assistant", text=reply))
    start, seconds = _timing(nodes)
    counted = [node.tokens for node in models if any(node.tokens)]
    counted = counted or [conventions.tokens(node.attributes) for node in closing[:1]]
    trace = Trace(
        id=trace_id if is_unique(trace_id) else digest(trace_id, start, prompt, reply, steps),
        at=moment(start, unit=1),
        agent=_find(opening + own, conventions.AGENT) or _find(opening, conventions.TRACE_NAME),
        source=_source(nodes),
        session=_find(nodes, conventions.SESSION),
        prompt=prompt,
        reply=reply,
        steps=steps,
        error=_error(closing, own, reply),
        model=_model(own[-1]) if own else _find(closing, conventions.MODEL),
        seconds=seconds,
        tokens_in=total(tokens[0] for tokens in counted),
        tokens_out=total(tokens[1] for tokens in counted),
        cost=total(conventions.cost(node.attributes) for node in models),
        history=history,
        tool_schemas={k: v for node in own for k, v in conventions.tool_schemas(node.attributes).items()},
    )
    trace.tools_visible = bool(trace.tools or len(reported) > 1 or any(node.outputs for node in own))
    if root := next((node for node in nodes if node.span.name == "pepe.run"), None):
        _as_pepe(trace, root)
    return trace


def _around(nodes: list[Node], model: list[Node]) -> list[Node]:
    """The spans that enclose a model call (without one, the first agent or tool), outermost first."""
    whole = [node for node in nodes if node.span.id == TRACE_LEVEL]
    real = [node for node in nodes if node.span.id != TRACE_LEVEL and node.scope is None]
    by_kind = (node for kind in ("agent", "tool", "chain", None) for node in real if node.kind == kind)
    anchor = model[0] if model else next(by_kind, None)
    return whole + [node for node in (anchor.path() if anchor else []) if node.kind not in ("model", "tool")]


def _find(nodes: list[Node], keys: tuple[str, ...]) -> str | None:
    for node in nodes:
        if found := label(node.attributes, *keys):
            return found
    return None


def _model(node: Node) -> str | None:
    return label(node.attributes, *conventions.MODEL) or (node.outputs[-1].model if node.outputs else None)


def _source(nodes: list[Node]) -> str:
    source = nodes[0].span.source
    inferred = source == "otel" and any("openinference.span.kind" in node.attributes for node in nodes)
    return "openinference" if inferred else source


def _timing(nodes: list[Node]) -> tuple[int | None, float | None]:
    start = min((node.span.start for node in nodes if node.span.start), default=None)
    end = max((node.span.end for node in nodes if node.span.end), default=None)
    return start, (end - start) / SECOND if start and end and end >= start else None


def _question(messages: list[Message]) -> tuple[str | None, list[dict[str, str]]]:
    for index in reversed(range(len(messages))):
        if messages[index].role == "user" and messages[index].text:
            return messages[index].text, as_history(messages[:index])
    return None, []


def _prompt(around: list[Node], models: list[Node]) -> tuple[str | None, list[dict[str, str]]]:
    """The agent's own input if it is plain, since a model may get it inside a template; else the model's."""
    asked = (_question(node.inputs) for node in models)
    prompt, history = next((found for found in asked if found[0]), (None, []))
    answered = max((index for index, said in enumerate(history) if said["role"] == "assistant"), default=0)
    for node in around:
        plain, before = _question(conventions.messages_in(node.attributes, "agent") if node.kind else [])
        # Some instrumentations give an agent only the first message of the conversation.
        if plain and (plain == prompt or all(said["content"] != plain for said in history[:answered])):
            return plain, [said for said in history if said["content"] != plain or plain == prompt] or before
    return (prompt, history) if prompt else _question(_outputs(around))


def _outputs(around: list[Node], kind: str = "agent") -> list[Message]:
    found = (conventions.messages_out(node.attributes, kind) for node in around if node.kind)
    return next(filter(None, found), [])


def _reported(around: list[Node], models_spoke: bool) -> list[Message]:
    """What the agent itself gave as its output for this turn: an answer, or all its messages."""
    # With nothing else to go by, structured output is the reply, as a model's would be.
    messages = _outputs(around) or ([] if models_spoke else _outputs(around, "model"))
    start = max((index for index, message in enumerate(messages) if message.starts_turn), default=0)
    return messages[start:]


def _reply(reported: list[Message], models: list[Node]) -> str | None:
    stated = reply_of(reported)
    said = [reply_of(node.outputs) for node in models]
    # If the agent's answer is an earlier call's, the later ones did other work, such as writing a title.
    return stated if not said or not said[-1] or (stated and stated in said) else said[-1]


def _error(around: list[Node], models: list[Node], reply: str | None) -> str | None:
    """An error of the whole run. One in a tool, a retried call or an unrelated span is not."""
    real = [node for node in around if node.span.id != TRACE_LEVEL]
    outermost = next((node for node in real if node.kind), None)
    last = models[-1] if models and (reply is None or (models[-1].span.parent is None and not real)) else None
    deciding = (node for node in (outermost, *real[:1], last) if node)
    return next(filter(None, (node.span.error for node in deciding)), None)


def _steps(nodes: list[Node], models: list[Node], reported: list[Message]) -> list[Step]:
    asked = _asked(models) if models else {}
    tools = [node for node in nodes if node.kind == "tool"]
    if not tools and not any(asked.values()) and any(message.calls for message in reported):
        return steps_of(reported)
    unmatched = [call for calls in asked.values() for call in calls if call.kind == "tool"]
    every_span_matched = all([_match(node.call, unmatched) for node in tools if node.call])  # noqa: C419
    # Tool spans are the record of what ran. A call without one counts if there are none at all, or if its
    # result shows what became of it and no span under another name could be that call.
    unspanned = {
        id(call)
        for call in unmatched
        if not tools or call.status in NEVER_RAN or (call.text is not None and every_span_matched)
    }
    steps = []
    for node in nodes:
        found = []
        if node.kind == "model":
            found += [usage_step(_model(node), node.tokens)] if any(node.tokens) else []
            found += [
                Step("assistant", text=m.text) for m in node.outputs if m.text and m.role == "assistant"
            ]
            found += [call for call in asked[node] if call.kind == "server_tool" or id(call) in unspanned]
        elif node.call:
            found.append(node.call)
        for step in found:
            step.nested = node.scope is not None
        steps += found
    return steps


def _asked(models: list[Node]) -> dict[Node, list[Step]]:
    """The calls that each model call asked for, with the results that the next one was given."""
    conversations: dict[Node | None, list[Message]] = defaultdict(list)
    previous: dict[Node | None, Node] = {}
    asked: dict[Node, list[Step]] = {}
    for node in models:
        said = [index for index, message in enumerate(node.inputs) if message.role == "assistant"]
        news = node.inputs[said[-1] + 1 :] if said else node.inputs
        before = previous.get(node.scope)
        if before and not before.outputs and said and any(message.results for message in news):
            news = node.inputs[said[-1] :]  # the output was not captured, but it comes back as input
            asked[before] = news[0].calls
        conversations[node.scope] += news + node.outputs
        asked[node] = [call for message in node.outputs for call in message.calls]
        previous[node.scope] = node
    for messages in conversations.values():
        answer_calls(messages)
    return asked


def _match(ran: Step, unmatched: list[Step]) -> bool:
    """Complete a tool span from the model's request for it, and take that off the list."""

    def fit(call: Step) -> tuple[Any, ...]:
        same_id = bool(ran.id) and call.id == ran.id
        return same_id, call.args == ran.args, call.text == ran.text, call.status not in NEVER_RAN

    best = max((call for call in unmatched if call.name == ran.name), key=fit, default=None)
    if best is None:
        return False
    unmatched[:] = [call for call in unmatched if call is not best]
    # The span's own input may be a repr, or hold what the framework added.
    if isinstance(best.args, dict) and (
        fit(best)[0] or fields(ran.args).keys() != best.args.keys() or not ran.args
    ):
        ran.args = best.args
    if ran.text is None:
        ran.text = best.text
    # A span that succeeded did reach its tool, whatever the text of the result looks like.
    if best.status == "error" or (best.status in NEVER_RAN and ran.status == "error"):
        ran.status = best.status if ran.status not in NEVER_RAN else ran.status
    return True


def _as_pepe(trace: Trace, root: Node) -> None:
    trace.source = label(root.attributes, "langfuse.trace.metadata.channel") or "pepe"
    trace.tools_visible = True
    if root.attributes.get("langfuse.observation.level") == "WARNING":
        trace.outcome, trace.error = "unknown", None
    for step in trace.calls[1:]:
        step.text = None  # Pepe's export repeats the first result on every tool span
