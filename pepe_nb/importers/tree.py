"""A trace's spans as a tree, with each model call and tool call in it once."""

from collections import Counter
from dataclasses import dataclass, field

from pepe_nb.importers import conventions
from pepe_nb.importers.span import TRACE_LEVEL, Span
from pepe_nb.traces.message import Message
from pepe_nb.traces.step import Step
from pepe_nb.traces.values import Record


@dataclass(slots=True, eq=False)
class Node:
    span: Span
    attributes: Record
    kind: str | None
    parent: "Node | None" = None
    caller: "Node | None" = None  # the nearest model call or tool call above
    scope: "Node | None" = None  # the nearest tool call or check above, whose work this is
    call: Step | None = None
    inputs: list[Message] = field(default_factory=list)
    outputs: list[Message] = field(default_factory=list)
    tokens: tuple[int | None, int | None] = (None, None)

    def path(self) -> list["Node"]:
        """From the root down to this span."""
        nodes = [self]
        while nodes[-1].parent:
            nodes.append(nodes[-1].parent)
        return nodes[::-1]


def build(spans: list[Span]) -> list[Node]:
    """The spans by start time. Of two records of one call, one takes what it lacks from the other."""
    merged: dict[str, Span] = {}
    for span in spans:
        if merged.setdefault(span.id, span) is not span:
            merged[span.id].merge(span)
    nodes = []
    for span in sorted(merged.values(), key=lambda span: span.start or 0):
        attributes = conventions.gather(span)
        nodes.append(Node(span, attributes, conventions.kind_of(attributes)))
    descending = _link(nodes)
    for node in descending:
        _place(node)
    _unwrap_models(descending)
    _drop_twins(nodes)
    return nodes


def _link(nodes: list[Node]) -> list[Node]:
    """Set each parent, and list parents before their children. A loop of parents is cut."""
    known = {node.span.id for node in nodes}
    roots = [node.span.id for node in nodes if node.span.parent is None and node.span.id != TRACE_LEVEL]
    foster = roots[0] if len(roots) == 1 else None  # for spans whose parent was not exported
    children: dict[str | None, list[Node]] = {}
    for node in nodes:
        parent = node.span.parent
        children.setdefault(parent if parent is None or parent in known else foster, []).append(node)
    order: dict[Node, None] = {}
    for root in (*children.get(None, []), *nodes):
        level = [] if root in order else [root]
        for node in level:
            order[node] = None
            for child in children.get(node.span.id, []):
                if child is not root:
                    child.parent = node
                    level.append(child)
    return list(order)


def _place(node: Node) -> None:
    if parent := node.parent:
        node.caller = parent if parent.kind in ("model", "tool") else parent.caller
        node.scope = parent if parent.kind in ("tool", "check") else parent.scope
    if node.kind == "model":
        node.inputs = conventions.messages_in(node.attributes, "model")
        node.outputs = conventions.messages_out(node.attributes, "model")
        reported = (message.tokens for message in node.outputs)
        node.tokens = next(filter(any, (conventions.tokens(node.attributes), *reported)), (None, None))
    elif node.kind == "tool":
        node.call = conventions.tool_call(node.span, node.attributes)
        # A framework and an MCP client, say, each trace the same call, one inside the other.
        if node.caller and _same_call(node.caller.call, node.call):
            _absorb(node.caller, node)


def _unwrap_models(descending: list[Node]) -> None:
    """A model call with model calls inside it is a framework's wrapper around the real ones."""
    inner = [n for n in descending if n.kind == "model" and n.caller and n.caller.kind == "model"]
    sizes = Counter(node.caller for node in inner)
    for node in inner:
        if wrapper := node.caller:
            if sizes[wrapper] == 1:
                _absorb(node, wrapper)
            wrapper.kind = "chain"


def _drop_twins(nodes: list[Node]) -> None:
    """Two instrumentations side by side record one call at the same time, as unrelated spans."""
    latest: dict[str, Node] = {}
    for node in nodes:
        if node.kind == "tool" and node.call and node.call.id:
            key = repr((node.call.id, node.call.name))
        elif node.kind == "model" and node.outputs:
            key = repr([(said.text or "", [(c.name, c.args) for c in said.calls]) for said in node.outputs])
        else:
            continue
        twin = latest.get(key)
        if twin and (node.span.start or 0) < (twin.span.end or 0) and _is_twin(twin, node):
            _absorb(twin, node)
        else:
            latest[key] = node


def _is_twin(one: Node, other: Node) -> bool:
    if one.kind == "tool":
        return _same_call(one.call, other.call)
    return one.span.name != other.span.name  # one instrumentation's parallel calls may well agree


def _same_call(one: Step | None, other: Step | None) -> bool:
    if one is None or other is None or one.name != other.name:
        return False
    if one.id and other.id and one.id != other.id:
        return False
    return not (isinstance(one.args, dict) and isinstance(other.args, dict)) or one.args == other.args


def _absorb(kept: Node, copy: Node) -> None:
    kept.attributes = copy.attributes | kept.attributes
    kept.inputs, kept.outputs = kept.inputs or copy.inputs, kept.outputs or copy.outputs
    kept.tokens = kept.tokens if any(kept.tokens) else copy.tokens
    if kept.call and copy.call:
        for key in ("id", "args", "text"):
            if getattr(kept.call, key) is None:
                setattr(kept.call, key, getattr(copy.call, key))
    copy.kind = copy.call = None
