"""A trace's spans as a tree, with each model call and tool call in it once."""

from collections import Counter
from dataclasses import dataclass, field, replace

from pepe_nb.importers.spans import conventions, usage
from pepe_nb.importers.spans.attributes import gather
from pepe_nb.importers.spans.span import TRACE_LEVEL, Span, merged, start_of
from pepe_nb.traces.message import Message
from pepe_nb.traces.step import Step
from pepe_nb.traces.usage import NO_USAGE
from pepe_nb.traces.values import Record, decoded, label

ITEM_ID = "fc_"  # starts the id of a Responses API item, which is not the id that its result gives
_CALL_EVENTS = ("start", "success", "error", "retry", "newToken", "new_token", "finish")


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
    usage: Step | None = None
    response_id: str | None = None
    unused: list[list[Message]] = field(default_factory=list)  # another record's account of the same call

    def path(self) -> list["Node"]:
        """From the root down to this span."""
        nodes = [self]
        while nodes[-1].parent:
            nodes.append(nodes[-1].parent)
        return nodes[::-1]


def build(spans: list[Span]) -> list[Node]:
    """The spans by start time. Of two records of one call, one takes what it lacks from the other."""
    nodes = []
    spans = sorted(merged(spans), key=start_of)
    for span in spans:
        if "target" in span.attributes:
            spans = _one_for_each_call(spans)
            break
    kinds = []
    for span in spans:
        attributes = gather(span)
        kinds.append(kind := conventions.kind_of(attributes))
        nodes.append(Node(span, attributes, kind))
    descending = _link(nodes)
    for node in descending:
        _place(node)
    if kinds.count("model") > 1 or kinds.count("tool") > 1:
        _drop_twins(nodes, siblings=True)
        _unwrap_models(descending)
        _drop_twins(nodes, siblings=False)
    for node in nodes:
        if node.kind == "model":
            node.usage = _usage(node)
    return nodes


def _usage(node: Node) -> Step:
    used = usage.read(node.attributes)
    if used is NO_USAGE:
        used = next((said.usage for said in node.outputs if said.usage is not NO_USAGE), used)
    name = label(node.attributes, *conventions.MODEL) or (node.outputs[-1].model if node.outputs else None)
    if name is None and isinstance(given := conventions.setting(node.attributes, "model", "modelId"), str):
        name = given
    step = used.step(name, usage.cost(node.attributes))
    if problem := node.span.problem:
        step.text, step.status = problem, "error"
    return step


def _one_for_each_call(spans: list[Span]) -> list[Span]:
    """BeeAI writes a span for each event of a call, such as its start and its finish."""
    kept: list[Span] = []
    open_calls: dict[str, list[int]] = {}
    for span in spans:
        emitter, _, event = str(span.attributes.get("target")).rpartition(".")
        if event not in _CALL_EVENTS or conventions.kind_of(span.attributes) not in ("tool", "model"):
            kept.append(span)
            continue
        waiting = open_calls.setdefault(emitter, [])
        if event == "start" or not waiting:
            waiting.append(len(kept))
            kept.append(replace(span, name=emitter.rpartition(".")[2]))
            continue
        # Calls may overlap. An event is for the one with its arguments, or else for the oldest.
        given = span.attributes.get("tool.parameters")
        alike = (at for at in waiting if given and kept[at].attributes.get("tool.parameters") == given)
        call = kept[at := next(alike, waiting[0])]
        error = None if event == "success" else span.error or call.error
        kept[at] = replace(call, end=span.end, error=error, attributes=span.attributes | call.attributes)
        if event == "finish":
            waiting.remove(at)
    return kept


def _link(nodes: list[Node]) -> list[Node]:
    """Set each parent, and list parents before their children. A loop of parents is cut."""
    known, roots = set(), []
    for node in nodes:
        known.add(node.span.id)
        if node.span.parent is None and node.span.id != TRACE_LEVEL:
            roots.append(node.span.id)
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
        for key in node.attributes.keys() & conventions.ANY_INPUT:  # several fields are read from it
            node.attributes[key] = decoded(node.attributes[key])
        node.inputs = conventions.messages_in(node.attributes, "model")
        node.outputs = conventions.messages_out(node.attributes, "model")
        node.response_id = conventions.response_id(node.attributes)
    elif node.kind == "tool":
        node.call = conventions.tool_call(node.span, node.attributes)
        # A framework and an MCP client, say, each trace the same call, one inside the other.
        if node.caller and _same_call(node.caller.call, node.call):
            _absorb(node.caller, node)


def _unwrap_models(descending: list[Node]) -> None:
    """A model call with model calls inside it is a framework's wrapper around the real ones."""
    inner = [n for n in descending if n.kind == "model" and n.caller and n.caller.kind == "model"]
    last = {node.caller: node for node in inner}
    sizes = Counter(node.caller for node in inner)
    for wrapper, node in last.items():
        if wrapper:
            # Of several, the last gave the wrapper's answer if the others failed or the ids say so.
            if sizes[wrapper] == 1 or (node.response_id and node.response_id == wrapper.response_id):
                _absorb(node, wrapper)
            elif not node.outputs:
                node.inputs, node.outputs = node.inputs or wrapper.inputs, wrapper.outputs
            wrapper.kind = "chain"


def _drop_twins(nodes: list[Node], *, siblings: bool) -> None:
    """Two instrumentations side by side record one call at the same time, as unrelated spans."""
    latest: dict[object, Node] = {}
    callers = {node.caller for node in nodes} if siblings else set()
    for node in nodes:
        keys = [(node.caller if siblings else None, key) for key in _marks(node) if node not in callers]
        twins = (latest[key] for key in keys if key in latest)
        if twin := next((twin for twin in twins if _is_twin(twin, node)), None):
            _absorb(twin, node)
        latest |= dict.fromkeys(keys, twin or node)


def _marks(node: Node) -> list[str]:
    """What two records of one call would share."""
    if node.kind == "tool" and node.call and node.call.id:
        return [repr((node.call.id, node.call.name))]
    if node.kind != "model":
        return []
    said = [(said.text or "", [(call.name, call.args) for call in said.calls]) for said in node.outputs]
    return [mark for mark in (node.response_id, said and repr(said)) if mark]


def _is_twin(one: Node, other: Node) -> bool:
    if (other.span.start or 0) >= (one.span.end or 0):
        return False
    if one.kind == "tool":
        return _same_call(one.call, other.call)
    if one.response_id and one.response_id == other.response_id:
        return True
    return one.span.name != other.span.name  # one instrumentation's parallel calls may well agree


def _same_call(one: Step | None, other: Step | None) -> bool:
    if one is None or other is None or one.name != other.name:
        return False
    if one.id and other.id and one.id != other.id:
        return False
    return not (isinstance(one.args, dict) and isinstance(other.args, dict)) or one.args == other.args


def _absorb(kept: Node, copy: Node) -> None:
    kept.attributes = copy.attributes | kept.attributes
    kept.unused += [*copy.unused, copy.inputs + copy.outputs]
    ids = (call.id or "" for said in kept.inputs + kept.outputs for call in said.calls)
    if copy.inputs and copy.outputs and any(key.startswith(ITEM_ID) for key in ids):
        kept.inputs, kept.outputs = copy.inputs, copy.outputs
    kept.inputs, kept.outputs = kept.inputs or copy.inputs, kept.outputs or copy.outputs
    kept.response_id = kept.response_id or copy.response_id
    if usage.read(kept.attributes) is NO_USAGE:  # a count of 0 must not hide the copy's
        kept.attributes |= {key: n for key, n in copy.attributes.items() if kept.attributes[key] == 0}
    if kept.call and copy.call:
        for key in ("id", "args", "text"):
            if getattr(kept.call, key) is None:
                setattr(kept.call, key, getattr(copy.call, key))
    copy.kind = copy.call = None
