"""Turning one trace's spans into a Trace, whatever container and convention they came in."""

import re
from collections import Counter

from pepe_nb.importers.spans import conventions, usage
from pepe_nb.importers.spans.about import meta_of, scores_of
from pepe_nb.importers.spans.ids import trace_id_of
from pepe_nb.importers.spans.span import TRACE_LEVEL, Span
from pepe_nb.importers.spans.steps import pair, read_steps, this_turn
from pepe_nb.importers.spans.tree import Node, build
from pepe_nb.traces.conversation import session_id
from pepe_nb.traces.message import Earlier, Message
from pepe_nb.traces.step import Step, as_text
from pepe_nb.traces.trace import Trace
from pepe_nb.traces.turns import note_gaps, reply_of, steps_of, system_prompt_of
from pepe_nb.traces.values import SECOND, decoded, fields, first, label, moment, total

Question = tuple[Message | None, list[Message]]  # a prompt, and the messages before it

_RESUME = re.compile(r"""Command\((?:.*, )?resume=(?:(['"])(.*?)\1|(.*?))(?:, goto=.*)?\)""", re.DOTALL)
_INTERRUPTED = "it was interrupted, to wait for a person's answer"


def assemble(trace_id: str, spans: list[Span], unread: Counter[str] | None = None) -> Trace | None:
    """The turn that the spans record, or None if there is no agent, model call or tool call among them.

    Args:
        unread: Counts the parts and spans that nothing here understands, by name.
    """
    nodes = build(spans)
    models = [node for node in nodes if node.kind == "model"]
    own = [node for node in models if node.scope is None]
    opening, closing = _around(nodes, own[:1]), _around(nodes, own[-1:])
    given = [conventions.messages_in(node.attributes, "agent") for node in opening if node.kind]
    asked, before = _prompt(given, opening, own)
    if asked is None and not any(node.kind in ("model", "tool", "agent") for node in nodes):
        return None
    reported = _reported(closing, any(node.outputs for node in own))
    reply = _reply(reported, own)
    steps = read_steps(nodes, reported, concluded=bool(reply) or _concluded(closing, reported))
    if reply and not any(step.kind == "assistant" and step.text == reply for step in steps):
        steps.append(Step("assistant", text=reply))
    start, seconds = _timing(nodes)
    identity = trace_id_of(trace_id, start, asked.text if asked else None, reply, steps, nodes)
    begun = this_turn(own[0].inputs) if own and asked else []  # what the turn did before the first span
    if resumed := _resumed(opening):
        asked, before = _after_interrupt(resumed, asked, before, begun, steps)
    elif any(message.calls for message in begun) and not any(node.call for node in nodes):
        pair(begun)
        steps = steps_of(begun) + steps
    pair(before)
    last = next((node for node in reversed(own) if reply and reply_of(node.outputs) == reply), None)
    speaker = last or (own[-1] if own else None)
    said = speaker.outputs if speaker else reported
    offers = {node: conventions.tool_schemas(node.attributes) for node in own}
    scores, verdict = scores_of(nodes, [*opening, *closing, *own[-1:]])
    trace = Trace(
        id=identity,
        at=moment(start, unit=1),
        agent=_agent(opening, own),
        source=_source(nodes),
        session=conventions.session([node.span for node in nodes]),
        prompt=asked.text if asked else None,
        reply=reply,
        steps=steps,
        error=_error(nodes, closing, own, reply),
        seconds=seconds,
        earlier=Earlier(before[_preamble(before) :]),
        system_prompt=_system_prompt(sorted(own, key=lambda node: not offers[node]), opening, before),
        tool_schemas=_named_tools(nodes)
        | {name: tool for one in offers.values() for name, tool in one.items()},
        finish=conventions.finish(speaker.attributes if speaker else {}, said),
        refused=any(message.refused for message in said),
        meta=meta_of(opening + own[:1]) | scores | ({"resumed": True} if resumed else {}),
        verdict=verdict,
    )
    _add_usage(trace, models, own, closing)
    trace.tools_visible = bool(trace.tools or len(reported) > 1 or any(node.outputs for node in own))
    _account(trace, nodes, [*given, reported], Counter() if unread is None else unread)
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
    return next(filter(None, (label(node.attributes, *keys) for node in nodes)), None)


def _agent(opening: list[Node], own: list[Node]) -> str | None:
    spans = (node.span.name for node in reversed(opening) if node.kind == "agent")
    return (
        _find(opening + own, conventions.AGENT)
        or _find(opening, conventions.TRACE_NAME)
        or (next(spans, None) or "").removeprefix("invoke_agent").strip()
        or _find(opening, ("mlflow.traceName",))
    )


def _source(nodes: list[Node]) -> str:
    source = nodes[0].span.source
    inferred = source == "otel" and any("openinference.span.kind" in node.attributes for node in nodes)
    return "openinference" if inferred else source


def _timing(nodes: list[Node]) -> tuple[int | None, float | None]:
    start = min((node.span.start for node in nodes if node.span.start), default=None)
    end = max((node.span.end for node in nodes if node.span.end), default=None)
    return start, (end - start) / SECOND if start and end and end >= start else None


def _question(messages: list[Message]) -> Question:
    for index in reversed(range(len(messages))):
        if messages[index].role == "user" and messages[index].text:
            return messages[index], messages[:index]
    return None, []


def _prompt(given: list[list[Message]], around: list[Node], models: list[Node]) -> Question:
    """The agent's own input if it is plain, since a model may get it inside a template; else the model's."""
    asked = (_question(node.inputs) for node in models)
    prompt, before = next((found for found in asked if found[0]), (None, []))
    answered = max((index for index, said in enumerate(before) if said.role == "assistant"), default=0)
    for plain, earlier in map(_question, given):
        if plain and prompt and plain.text == prompt.text:
            return prompt, before if before[_preamble(before) :] else before + earlier
        # Some instrumentations give an agent only the first message of the conversation.
        if plain and all(said.text != plain.text for said in before[:answered]):
            before = [said for said in before if said.text != plain.text]
            return plain, before if before[_preamble(before) :] else before + earlier
    return (prompt, before) if prompt else _question(_outputs(around))


def _preamble(messages: list[Message]) -> int:
    """How many system messages come first."""
    return next((index for index, said in enumerate(messages) if said.role != "system"), len(messages))


def _system_prompt(models: list[Node], opening: list[Node], before: list[Message]) -> str | None:
    """That of the first call with tools, since a router or a guard may come before the agent's own."""
    for node in [*models[:1], *reversed(opening)]:
        if found := system_prompt_of(node.inputs) or conventions.instructions(node.attributes):
            return found
    return system_prompt_of(before)


def _resumed(opening: list[Node]) -> Message | None:
    """The answer with which a person resumed an interrupted LangGraph graph."""
    for node in opening:
        given = decoded(first(node.attributes, *conventions.ANY_INPUT))
        for key in ("inputs", "input"):
            given = decoded(fields(given).get(key, given))
        if fields(given).get("resume") is not None and given.keys() <= {"resume", "goto", "graph", "update"}:
            return Message("user", as_text(given["resume"]))
        if isinstance(given, str) and (found := _RESUME.fullmatch(given)):
            return Message("user", found[2] or found[3])
    return None


def _after_interrupt(
    answer: Message, asked: Message | None, before: list[Message], begun: list[Message], steps: list[Step]
) -> Question:
    """The request that was interrupted is context, but for the calls that ran only now."""
    if asked is None or asked.text in (answer.text, None) or asked.text.startswith("Command("):
        return answer, before
    pair(begun)
    ran = [(step.name, step.args) for step in steps if step.kind == "tool"]
    done = [
        Message("assistant", said.text, [c for c in said.calls if (c.name, c.args) not in ran])
        for said in begun
        if said.role == "assistant"
    ]
    return answer, [*before, asked, *(said for said in done if said.text or said.calls)]


def _outputs(around: list[Node], kind: str = "agent") -> list[Message]:
    found = (conventions.messages_out(node.attributes, kind) for node in around if node.kind)
    return next(filter(None, found), [])


def _reported(around: list[Node], models_spoke: bool) -> list[Message]:
    """What the agent itself gave as its output for this turn: an answer, or all its messages."""
    # With nothing else to go by, structured output is the reply, as a model's would be.
    messages = _outputs(around) or ([] if models_spoke else _outputs(around, "model"))
    start = max((index for index, message in enumerate(messages) if message.starts_turn), default=0)
    return messages[start:]


def _concluded(around: list[Node], reported: list[Message]) -> bool:
    """Whether an enclosing span has an output, other than messages that end on a call."""
    if reported:
        return not reported[-1].calls
    return any(conventions.has_output(node.attributes) for node in around)


def _reply(reported: list[Message], models: list[Node]) -> str | None:
    stated = reply_of(reported)
    said = [reply_of(node.outputs) for node in models]
    # If the agent's answer is an earlier call's, the later ones did other work, such as writing a title.
    return stated if not said or not said[-1] or (stated and stated in said) else said[-1]


def _error(nodes: list[Node], around: list[Node], models: list[Node], reply: str | None) -> str | None:
    """An error of the whole turn. One in a tool, a retried call or an unrelated span is not."""
    real = [node for node in around if node.span.id != TRACE_LEVEL]
    deciding = [*[node for node in real if node.kind][:1], *real[:1]]
    for agent in [node for node in nodes if node.kind == "agent" and node.scope is None][-1:]:
        # One that the turn was handed to may fail before it says anything.
        handed = (
            agent.span.parent is None and models and (agent.span.start or 0) > (models[-1].span.start or 0)
        )
        deciding += [agent] if reply is None or handed else []
    if models and (reply is None or (models[-1].span.parent is None and not real)):
        deciding.append(models[-1])
    deciding += [node for node in around if node.span.id == TRACE_LEVEL]
    if error := next(filter(None, (node.span.problem for node in deciding)), None):
        return error
    outputs = (fields(decoded(first(node.attributes, *conventions.ANY_OUTPUT))) for node in around[:2])
    if any(conventions.INTERRUPT.search(node.span.error or "") for node in nodes) or any(
        output.get("__interrupt__") for output in outputs
    ):
        return _INTERRUPTED
    if models and reply is None and models[-1].outputs and models[-1].span.parent and not around:
        return "it had not finished: the source has neither its reply nor the span that encloses it"
    return None


def _named_tools(nodes: list[Node]) -> dict[str, dict[str, object]]:
    """What agent spans say was on offer, which may be no more than names."""
    agents = (node for node in nodes if node.kind == "agent" and node.scope is None)
    return {name: tool for node in agents for name, tool in conventions.tool_schemas(node.attributes).items()}


def _add_usage(trace: Trace, models: list[Node], own: list[Node], closing: list[Node]) -> None:
    steps = [node.usage for node in models if node.usage]
    counted = [(step.tokens_in, step.tokens_out) for step in steps if step.tokens_in or step.tokens_out]
    if not counted:  # an enclosing span may hold the sum
        counted = [*filter(any, (usage.tokens(node.attributes)[0] for node in closing))][:1]
    trace.tokens_in, trace.tokens_out = (total(tokens[side] for tokens in counted) for side in (0, 1))
    trace.cost = total(step.cost for step in steps)
    names = (node.usage.name for node in reversed(own) if node.usage)
    trace.model = next(filter(None, names), None) or _find(closing, conventions.MODEL)


def _account(trace: Trace, nodes: list[Node], more: list[list[Message]], unread: Counter[str]) -> None:
    """Count what was not understood. Each request repeats the last, so a part counts once."""
    accounts = more + [told for node in nodes for told in (node.inputs + node.outputs, *node.unused)]
    parts: Counter[str] = Counter()
    for messages in accounts:
        parts |= Counter(name for message in messages for name in message.unread)
    note_gaps(trace, [message for messages in accounts for message in messages])
    for node in nodes:
        if node.kind in (None, "chain") and (
            name := node.span.unread or conventions.unknown_kind(node.attributes)
        ):
            parts[f"{name} span"] += 1
            trace.tools_visible = False
    unread += parts


def _as_pepe(trace: Trace, root: Node) -> None:
    trace.source = label(root.attributes, "langfuse.trace.metadata.channel") or "pepe"
    trace.tools_visible, trace.conversation = True, trace.session and session_id(trace.session, trace.agent)
    if root.attributes.get("langfuse.observation.level") == "WARNING":
        trace.outcome, trace.error = "unknown", None
    for step in trace.calls[1:]:
        step.text, step.status = None, "ok"  # Pepe's export repeats the first result on every tool span
    for step in trace.steps:
        step.seconds = None  # and a span lasts until the next event, whatever that is
