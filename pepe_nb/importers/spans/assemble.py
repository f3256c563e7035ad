"""Turning one trace's spans into a Trace, whatever container and convention they came in."""

import re
from collections import Counter

from pepe_nb.importers.spans import conventions, usage
from pepe_nb.importers.spans.about import meta_of, scores_of
from pepe_nb.importers.spans.span import TRACE_LEVEL, Span, time_taken
from pepe_nb.importers.spans.steps import pair, read_steps, this_turn
from pepe_nb.importers.spans.tree import Node, build
from pepe_nb.traces.conversation import session_id
from pepe_nb.traces.message import Earlier, Message
from pepe_nb.traces.step import Step, as_text
from pepe_nb.traces.trace import Trace
from pepe_nb.traces.turns import RETRIEVAL, note_gaps, reply_of, steps_of, system_prompt_of
from pepe_nb.traces.values import SECOND, Record, decoded, fields, first, label, moment, total

Question = tuple[Message | None, list[Message]]  # a prompt, and the messages before it

_RESUME = re.compile(r"""Command\((?:.*, )?resume=(?:(['"])(.*?)\1|(.*?))(?:, goto=.*)?\)""", re.DOTALL)
_INTERRUPTED = "it was interrupted, to wait for a person's answer"


def assemble(trace_id: str, spans: list[Span]) -> Trace | None:
    """The turn that the spans record, or None if there is no agent, model call or tool call among them."""
    return from_tree(trace_id, build(spans), Counter())


def from_tree(trace_id: str, nodes: list[Node], unread: Counter[str]) -> Trace | None:
    """As `assemble`. `unread` counts the parts and spans that nothing here understands, by name."""
    models = [node for node in nodes if node.kind == "model"]
    own = [node for node in models if node.scope is None]
    opening = _around(nodes, own[:1])
    closing = _around(nodes, own[-1:]) if len(own) > 1 else opening
    given = [conventions.messages_in(node.attributes, "agent") for node in opening if node.kind]
    asked, before = _prompt(given, opening, own)
    if asked is None and not any(node.kind in ("model", "tool", "agent") for node in nodes):
        return None
    reported = _reported(closing, any(node.outputs for node in own))
    reply = _reply(reported, own)
    steps = read_steps(nodes, models, reported, concluded=bool(reply) or _concluded(closing, reported))
    if reply and not any(step.kind == "assistant" and step.text == reply for step in steps):
        steps.append(Step("assistant", text=reply))
    spans = [node.span for node in nodes]
    start, end = time_taken(spans)
    begun = this_turn(own[0].inputs) if own and asked else []  # what the turn did before the first span
    if resumed := _resumed(opening):
        asked, before = _after_interrupt(resumed, asked, before, begun, steps)
    elif any(message.calls for message in begun) and not any(node.call for node in nodes):
        pair(begun)
        steps = steps_of(begun) + steps
    if before:
        pair(before)
    speaker = _speaker(own, reply)
    said = speaker.outputs if speaker else reported
    schemas, instructed = _offered(nodes, own)
    scores, verdict = scores_of(nodes, [*opening, *closing, *own[-1:]])
    trace = Trace(
        id=trace_id,
        at=moment(start, unit=1),
        agent=_agent(opening, own),
        source=_source(nodes),
        session=conventions.session(spans),
        prompt=asked.text if asked else None,
        reply=reply,
        steps=steps,
        error=_error(nodes, closing, own, reply),
        seconds=(end - start) / SECOND if start and end and end >= start else None,
        earlier=Earlier(before[_preamble(before) :]),
        system_prompt=_system_prompt(instructed, opening, before),
        tool_schemas=schemas,
        finish=conventions.finish(speaker.attributes if speaker else {}, said),
        refused=any(message.refused for message in said),
    )
    trace.meta = meta_of(opening + own[:1]) | scores | ({"resumed": True} if resumed else {})
    trace.verdict = verdict
    _add_usage(trace, models, own, closing)
    for step in steps:
        if step.kind == "server_tool" and step.name == RETRIEVAL:
            trace.tool_kinds[RETRIEVAL] = "lookup"
    trace.tools_visible = bool(trace.tools or len(reported) > 1 or any(node.outputs for node in own))
    _account(trace, nodes, [*given, reported], unread)
    for node in nodes:
        if node.span.name == "pepe.run":
            _as_pepe(trace, node)
    return trace


def _around(nodes: list[Node], model: list[Node]) -> list[Node]:
    """The spans that enclose a model call (without one, the first agent or tool), outermost first."""
    around, firsts = [], {}
    for node in nodes:
        if node.span.id == TRACE_LEVEL:
            around.append(node)
        elif node.scope is None and node.kind not in firsts:
            firsts[node.kind] = node
    anchor = (
        model[0] if model else next(filter(None, map(firsts.get, ("agent", "tool", "chain", None))), None)
    )
    for node in anchor.path() if anchor else ():
        if node.kind not in ("model", "tool"):
            around.append(node)
    return around


def _find(nodes: list[Node], keys: tuple[str, ...]) -> str | None:
    for node in nodes:
        if found := label(node.attributes, *keys):
            return found
    return None


def _agent(opening: list[Node], own: list[Node]) -> str | None:
    if name := _find(opening + own, conventions.AGENT) or _find(opening, conventions.TRACE_NAME):
        return name
    for node in reversed(opening):
        if node.kind == "agent":
            name = (node.span.name or "").removeprefix("invoke_agent").strip()
            break
    return name or _find(opening, ("mlflow.traceName",))


def _source(nodes: list[Node]) -> str:
    source = nodes[0].span.source
    for node in nodes if source == "otel" else ():
        if "openinference.span.kind" in node.attributes:
            return "openinference"
    return source


def _speaker(own: list[Node], reply: str | None) -> Node | None:
    """The model call that gave the reply, or else the last."""
    for node in reversed(own) if reply else ():
        if reply_of(node.outputs) == reply:
            return node
    return own[-1] if own else None


def _question(messages: list[Message]) -> Question:
    for index in reversed(range(len(messages))):
        if messages[index].role == "user" and messages[index].text:
            return messages[index], messages[:index]
    return None, []


def _prompt(given: list[list[Message]], around: list[Node], models: list[Node]) -> Question:
    """The agent's own input if it is plain, since a model may get it inside a template; else the model's."""
    before: list[Message] = []
    prompt, answered = None, 0
    for node in models:
        prompt, before = _question(node.inputs)
        if prompt:
            answered = max(
                (index for index, said in enumerate(before) if said.role == "assistant"), default=0
            )
            break
    for plain, earlier in map(_question, given):
        if plain and prompt and plain.text == prompt.text:
            return prompt, before if before[_preamble(before) :] else before + earlier
        # Some instrumentations give an agent only the first message of the conversation.
        if plain and plain.text not in [said.text for said in before[:answered]]:
            before = [said for said in before if said.text != plain.text]
            return plain, before if before[_preamble(before) :] else before + earlier
    return (prompt, before) if prompt else _question(_outputs(around))


def _preamble(messages: list[Message]) -> int:
    """How many system messages come first."""
    for index, said in enumerate(messages):
        if said.role != "system":
            return index
    return len(messages)


def _system_prompt(models: list[Node], opening: list[Node], before: list[Message]) -> str | None:
    for node in [*models, *reversed(opening)]:
        if found := (node.inputs and system_prompt_of(node.inputs)) or conventions.instructions(
            node.attributes
        ):
            return found
    return system_prompt_of(before) if before else None


def _resumed(opening: list[Node]) -> Message | None:
    """The answer with which a person resumed an interrupted LangGraph graph."""
    for node in opening:
        if (given := decoded(first(node.attributes, *conventions.ANY_INPUT))) is None:
            continue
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
    for node in around:
        if node.kind and (found := conventions.messages_out(node.attributes, kind)):
            return found
    return []


def _reported(around: list[Node], models_spoke: bool) -> list[Message]:
    """What the agent itself gave as its output for this turn: an answer, or all its messages."""
    # With nothing else to go by, structured output is the reply, as a model's would be.
    messages = _outputs(around) or ([] if models_spoke else _outputs(around, "model"))
    for index in reversed(range(1, len(messages))):
        if messages[index].starts_turn:
            return messages[index:]
    return messages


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
    if any(node.span.problem for node in nodes) and (error := _failure(nodes, around, models, reply)):
        return error
    for node in around[:2]:
        if fields(decoded(first(node.attributes, *conventions.ANY_OUTPUT))).get("__interrupt__"):
            return _INTERRUPTED
    if models and reply is None and models[-1].outputs and models[-1].span.parent and not around:
        return "it had not finished: the source has neither its reply nor the span that encloses it"
    return None


def _failure(nodes: list[Node], around: list[Node], models: list[Node], reply: str | None) -> str | None:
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
    return (
        _INTERRUPTED if any(conventions.INTERRUPT.search(node.span.error or "") for node in nodes) else None
    )


def _offered(nodes: list[Node], own: list[Node]) -> tuple[dict[str, Record], list[Node]]:
    """The tools on offer, and the first model call that had any: a router may come before the agent's own."""
    schemas: dict[str, Record] = {}
    for node in nodes:
        if node.kind == "agent" and node.scope is None:  # these may be no more than names
            schemas |= conventions.tool_schemas(node.attributes)
    with_tools = []
    for node in own:
        if offered := conventions.tool_schemas(node.attributes):
            schemas |= offered
            with_tools.append(node)
    return schemas, (with_tools or own)[:1]


def _add_usage(trace: Trace, models: list[Node], own: list[Node], closing: list[Node]) -> None:
    """Each model call's, or else the sums that an enclosing span holds."""
    counted = [
        node.usage for node in models if node.usage and (node.usage.tokens_in or node.usage.tokens_out)
    ]
    if counted:
        trace.tokens_in = total(step.tokens_in for step in counted)
        trace.tokens_out = total(step.tokens_out for step in counted)
    if models and all(step.cost is not None for step in counted):
        trace.cost = total(node.usage.cost for node in models if node.usage)
    for node in closing:
        if trace.tokens_in is None and trace.tokens_out is None:
            trace.tokens_in, trace.tokens_out, *_ = usage.read(node.attributes)
        if trace.cost is None:
            trace.cost = usage.cost(node.attributes) or None
    for node in own:
        trace.model = (node.usage and node.usage.name) or trace.model
    trace.model = trace.model or _find(closing, conventions.MODEL)


def _account(trace: Trace, nodes: list[Node], accounts: list[list[Message]], unread: Counter[str]) -> None:
    """Count what was not understood. Each request repeats the last, so a part counts once."""
    for node in nodes:
        if node.kind == "model" or node.inputs or node.outputs or node.unused:
            accounts += (node.inputs + node.outputs, *node.unused)
        if node.kind in (None, "chain") and (
            name := node.span.unread or conventions.unknown_kind(node.attributes)
        ):
            unread[f"{name} span"] += 1
            trace.tools_visible = False
    parts: dict[str, int] = {}
    for messages in accounts:
        note_gaps(trace, messages)
        if any(message.unread for message in messages):
            parts = Counter(parts) | Counter(name for message in messages for name in message.unread)
    if parts:
        unread.update(parts)


def _as_pepe(trace: Trace, root: Node) -> None:
    trace.source = label(root.attributes, "langfuse.trace.metadata.channel") or "pepe"
    trace.tools_visible, trace.conversation = True, trace.session and session_id(trace.session, trace.agent)
    if root.attributes.get("langfuse.observation.level") == "WARNING":
        trace.outcome, trace.error = "unknown", None
    for step in trace.calls[1:]:
        step.text, step.status = None, "ok"  # Pepe's export repeats the first result on every tool span
    for step in trace.steps:
        step.seconds = None  # and a span lasts until the next event, whatever that is
