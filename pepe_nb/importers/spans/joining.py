"""Finding the traces that are parts of one turn.

With no enclosing span, each model call is a trace of its own. One continues another if its request holds
the other's calls, or answers them by id.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import Any

from pepe_nb.importers.spans import conventions
from pepe_nb.importers.spans.about import owner_in
from pepe_nb.importers.spans.span import TRACE_LEVEL, Span, time_taken
from pepe_nb.importers.spans.tree import ITEM_ID, Node, build
from pepe_nb.jsonio import digest
from pepe_nb.traces.message import Message
from pepe_nb.traces.step import Step
from pepe_nb.traces.turns import reply_of, system_prompt_of
from pepe_nb.traces.values import SECOND, Record, is_unique_session

_GUESS = "?"  # starts a key that holds only where a single call can be meant
_GUESS_WITHIN = 600 * SECOND


@dataclass(slots=True, eq=False)
class Piece:
    """A trace that may be a part of a turn.

    Attributes:
        of: Whatever the caller knows the trace by.
        owner: The user and the service, where its session's name needs them.
        asks: Keys to what it continues, the surest first.
        offers: Keys by which a model call may continue it.
        calls: Keys by which a lone tool span finds the request for it.
        responses: The name of each model call's span, by the provider's id for its answer. Another
            instrumentation's record of the call has that id under another name.
        whole: It has an agent, or both a model and tools, so only such records can join it.
        replied: It ends on a reply.
    """

    of: Any
    start: int
    end: int
    session: str | None
    owner: tuple[str | None, ...] = ()
    has_ai: bool = False
    whole: bool = False
    is_tool: bool = False
    replied: bool = False
    asks: Sequence[str] = ()
    offers: Sequence[str] = ()
    calls: Sequence[str] = ()
    responses: dict[str, str | None] = field(default_factory=dict)

    def meets(self, earlier: "Piece") -> bool:
        """Whether they share a key, which is quicker to tell than whether they join."""
        if not self.responses.keys().isdisjoint(earlier.responses):
            return True
        return any(key in earlier.offers or key in earlier.calls for key in self.asks)


def piece_of(of: Any, spans: list[Span]) -> Piece:
    kinds = [conventions.kind_of(span.attributes) for span in spans]
    start, end = time_taken(spans)
    piece = Piece(of, start or 0, end or start or 0, conventions.session(spans), has_ai=any(kinds))
    if piece.session and not is_unique_session(piece.session):
        piece.owner = owner_in(spans)
    for span, kind in zip(spans, kinds, strict=True) if "model" in kinds else ():
        if kind == "model" and (response := conventions.response_id(span.attributes)):
            piece.responses[response] = span.name
    own = []
    if "agent" not in kinds and ("model" in kinds) != ("tool" in kinds):
        own = [node for node in build(spans) if node.kind in ("model", "tool") and node.scope is None]
    if not own:
        piece.whole = True
        return piece
    if call := own[0].call:
        piece.is_tool = True
        by_id = [digest("ran", call.id)] if call.id else []
        piece.asks = [*by_id, digest("ran", call.name, call.args or {})]
        return piece
    piece.asks = _asks(own[0])
    last = own[-1]
    if calls := _calls(last.outputs):
        offers = _keys(last.inputs, calls, offered=True)
        offers += [digest("answer", call.id) for call in calls if call.id]
        offers += [digest("after", last.response_id)] if last.response_id else []
        if (calls[0].id or "").startswith(ITEM_ID):  # nothing ties such a call to its result
            offers.append(_guess(last, len(calls)))
        by_id = [digest("ran", call.id) for call in calls if call.id]
        piece.offers = offers
        piece.calls = [*(digest("ran", call.name, call.args or {}) for call in calls), *by_id]
    elif last.span.problem and not last.outputs:
        piece.offers = piece.asks  # a retry makes the same request
    else:
        piece.replied = bool(last.outputs)
    return piece


def join(pieces: Iterable[Piece]) -> list[list[Piece]]:
    """The pieces of each turn, in order of time."""
    ordered = sorted(pieces, key=lambda piece: piece.start)
    above: dict[Piece, Piece] = {}
    offered: dict[str, list[Piece]] = defaultdict(list)
    recorded: dict[str, Piece] = {}
    continued: set[Piece] = set()

    def top(piece: Piece) -> Piece:
        while piece in above:
            above[piece] = above.get(above[piece], above[piece])
            piece = above[piece]
        return piece

    def unite(one: Piece, other: Piece) -> None:
        if (one := top(one)) is not (other := top(other)):
            above[other] = one

    for piece in ordered:
        for key in piece.asks:
            if before := _latest(piece, offered.get(key, []), continued, alone=key.startswith(_GUESS)):
                unite(before, piece)
                if piece.is_tool:
                    offered[key].remove(before)
                else:
                    continued.add(before)
                break
        for response, name in piece.responses.items():
            twin = recorded.get(response)
            if (
                twin
                and piece.start <= twin.end
                and twin.responses[response] != name
                and not (piece.whole and twin.whole)
            ):
                unite(twin, piece)
            else:
                recorded[response] = piece
        for key in (*piece.offers, *piece.calls):
            offered[key].append(piece)
    turns: dict[Piece, list[Piece]] = defaultdict(list)
    for piece in ordered:
        turns[top(piece)].append(piece)
    return list(turns.values())


def together(traces: Iterable[list[Span]]) -> list[Span]:
    """The spans of several traces as those of one. A span's id is its own only within its trace."""
    parts = list(traces)
    if len(parts) == 1:
        return parts[0]
    spans: list[Span] = []
    taken: set[str] = set()
    for position, part in enumerate(parts):
        names = {span.id: f"{span.id}-{position}" for span in part if span.id in taken}
        taken.update(span.id for span in part)
        for span in part:
            if span.id != TRACE_LEVEL:
                parent = span.parent and names.get(span.parent, span.parent)
                spans.append(replace(span, id=names.get(span.id, span.id), parent=parent))
            elif part is parts[-1]:  # an earlier one's error was retried
                spans.append(replace(span, start=None, attributes=_without_content(span)))
            else:
                spans.append(replace(span, attributes=_without_content(span), error=None, pending=False))
    return spans


def exchanges(spans: list[Span]) -> list[list[Span]]:
    """Each turn's spans, as an application may run its agent twice inside `with trace(...)`.

    A root span begins a turn if its request is the last reply and a new prompt.
    """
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


def _without_content(span: Span) -> Record:
    """A trace's input and output were those of its one call."""
    content = (*conventions.ANY_INPUT, *conventions.ANY_OUTPUT)
    return {key: value for key, value in span.attributes.items() if key not in content}


def loose_ends(turn: Sequence[Piece]) -> tuple[list[str], list[str]]:
    """The keys by which other pieces would find this turn, and those by which it would find them."""
    if len(turn) == 1 and turn[0].whole and not turn[0].responses:
        return [], []
    models = [piece for piece in turn if not piece.is_tool] or turn
    asks = next((piece.asks for piece in models if piece.asks or piece.offers or piece.replied), ())
    last = next((piece for piece in reversed(models) if piece.offers or piece.replied), models[-1])
    offers = [*last.offers, *last.calls]
    same = list({digest("response", response) for piece in turn for response in piece.responses})
    return (
        [*(f"<{key}" for key in asks), *(f">{key}" for key in offers), *same],
        [*(f">{key}" for key in asks), *(f"<{key}" for key in offers), *same],
    )


def _latest(piece: Piece, waiting: list[Piece], continued: set[Piece], *, alone: bool) -> Piece | None:
    while waiting and waiting[-1] in continued:
        waiting.pop()
    recent = takewhile(lambda other: not alone or piece.start - other.end < _GUESS_WITHIN, reversed(waiting))
    fitting = (
        other
        for other in recent
        if other not in continued
        and (None in (piece.session, other.session) or piece.session == other.session)
    )
    found = next(fitting, None)
    return None if alone and next(fitting, None) else found


def _guess(node: Node, calls: int) -> str:
    return _GUESS + digest(node.usage and node.usage.name, system_prompt_of(node.inputs), calls)


def _calls(messages: list[Message]) -> list[Step]:
    return [call for message in messages for call in message.calls if call.kind == "tool"]


def _asks(node: Node) -> list[str]:
    inputs = node.inputs
    last = next((n for n in reversed(range(len(inputs))) if inputs[n].role == "assistant"), -1)
    results = [result for message in inputs[last + 1 :] for result in message.results]
    if not results:
        return []
    if calls := _calls(inputs[last : last + 1]):
        return _keys(inputs[:last], calls, offered=False)
    # The provider holds the conversation, so the request has only the results.
    previous = conventions.setting(
        node.attributes, "previous_response_id", "gen_ai.request.previous_response.id"
    )
    after = [digest("after", previous)] if isinstance(previous, str) else []
    return [*after, digest("answer", results[0].id), _guess(node, len(results))]


def _keys(before: list[Message], calls: list[Step], *, offered: bool) -> list[str]:
    """For a round's last call. Ids alone won't do: some servers give none, and some count from 0."""
    said = [message.text for message in before if message.starts_turn]
    call = calls[-1]
    what = call.name, call.args or {}
    keys = [digest(said, what, call.id), digest(said[-1:], call.name, call.id)] if call.id else []
    if not offered or not call.id or call.id.startswith(ITEM_ID):
        keys.append(digest(said, what))
    return keys
