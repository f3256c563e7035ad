"""A trace's id. Suites and labels refer to it, so it must be the same in every release."""

from pepe_nb.importers.spans import usage
from pepe_nb.importers.spans.tree import Node
from pepe_nb.jsonio import digest
from pepe_nb.traces.step import Step, reports_error
from pepe_nb.traces.trace import Trace
from pepe_nb.traces.values import is_unique


def trace_id_of(
    given: str, start: int | None, prompt: str | None, reply: str | None, steps: list[Step], nodes: list[Node]
) -> str:
    """The source's id if that looks random; else a hash of the turn, as version 0.1.0 read and wrote it."""
    if is_unique(given):
        return given
    origin = {id(node.usage or node.call): node for node in nodes}
    has_tool_spans = any(node.call for node in nodes)
    messages = (message for node in nodes for message in node.inputs + node.outputs)
    # The text as it was before thinking was taken out of it, or a mark for an image put in.
    spelt = {said.text: said.id_text.partition("\0")[0] for said in messages if isinstance(said.id_text, str)}
    spelt.pop(None, None)
    written = []
    for step in steps:
        node, text, status, data = origin.get(id(step)), spelt.get(step.text, step.text), step.status, {}
        if step.kind == "usage":
            stated = usage.stated(node.attributes) if node else ()
            counts = stated if any(stated) else (step.tokens_in, step.tokens_out)
            text, status, data = None, "ok", dict(zip(("in", "out"), counts, strict=True))
            if not any(counts):
                continue
        elif step.kind in ("user", "handoff") or (status == "unanswered" and has_tool_spans and not node):
            continue
        elif status == "unanswered" or (status == "error" and reports_error(text)):
            status = "error" if node and node.span.error else "ok"
        written.append(
            f"Step(kind={step.kind!r}, name={step.name!r}, text={text!r}, args={step.args!r}, "
            f"status={status!r}, nested={step.nested}, clipped=False, data={data})"
        )
    return digest(given, start, spelt.get(prompt, prompt), spelt.get(reply, reply), written)


def is_older_reading(old: Trace, new: Trace) -> bool:
    """Whether a trace of the same start is this one as 0.1.0 misread it, and so hashed to another id."""
    if old.source not in (new.source, "otel") or len(old.id) != len(digest()):
        return False
    calls = [(call.name, call.args) for call in new.calls]
    return (
        (old.prompt in (None, new.prompt) or bool(new.media or new.meta.get("resumed")))
        and (
            old.reply is None
            or old.reply.endswith(new.reply or "\0")
            or any(s.text == old.reply for s in new.steps)
        )
        and all((call.name, call.args) in calls for call in old.calls)
    )
