"""A trace that holds several turns, as when an application runs its agent twice inside `with trace(...)`."""

from dataclasses import replace

from pepe_nb.importers.spans.span import TRACE_LEVEL, Span
from pepe_nb.importers.spans.tree import Node, build
from pepe_nb.traces.turns import reply_of


def exchanges(spans: list[Span]) -> list[list[Span]]:
    """Each turn's spans. A root span begins a turn if its request is the last reply and a new prompt."""
    if len({span.id for span in spans if span.parent is None and span.name} - {TRACE_LEVEL}) < 2:
        return [spans]
    nodes = build(spans)
    runs: dict[Node, list[Node]] = {}
    for node in nodes:
        if node.span.id != TRACE_LEVEL:
            runs.setdefault(node.path()[0], []).append(node)
    turns: list[list[Span]] = [[]]
    reply = None
    for run in runs.values():
        if models := [node for node in run if node.kind == "model" and node.scope is None]:
            asked = models[0].inputs
            if reply and asked and asked[-1].starts_turn and reply_of(asked) == reply:
                turns.append([])
            reply = reply_of(models[-1].outputs)
        turns[-1] += (node.span for node in run)
    whole = [node.span for node in nodes if node.span.id == TRACE_LEVEL]
    if len(turns) == 1 or any(span.start for span in whole):  # then it has an input and output of its own
        return [spans]
    # Whatever stopped the trace stopped its last turn.
    earlier = [replace(span, error=None, pending=False) for span in whole]
    return [*(earlier + turn for turn in turns[:-1]), whole + turns[-1]]
