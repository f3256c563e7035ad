"""What every chat-like format is read into, and how it is cut into turns."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

from pepe_nb.errors import PepeError
from pepe_nb.importers.base import Job, Owner
from pepe_nb.traces.label import SourceVerdict
from pepe_nb.traces.message import Earlier, Message
from pepe_nb.traces.prices import add_estimate
from pepe_nb.traces.shapes.parts import add_gap
from pepe_nb.traces.step import Step, as_text
from pepe_nb.traces.trace import Trace
from pepe_nb.traces.turns import (
    add_passages,
    add_totals,
    answer_calls,
    mark_unanswered,
    reply_of,
    steps_in,
    steps_of,
    system_prompt_of,
)
from pepe_nb.traces.usage import NO_USAGE, Usage
from pepe_nb.traces.values import Record

_ORPHAN = "tool_result"  # the kind of step for a result whose call is not in the log
_COUNTS = ("tokens_in", "tokens_out", "cached", "written")
_NOTHING = Message("system")
_SMALL = 500  # characters; a larger field of a conversation is kept with its first turn only


class Total(NamedTuple):
    """What a log states that its turns used so far, or since this time. It starts again where it falls."""

    cost: float | None
    usage: Usage = NO_USAGE
    since: datetime | None = None


@dataclass(slots=True)
class Request:
    """What is particular to one request with its response.

    Attributes:
        asked: How many of the log's messages the request held. The rest are the response.
        response_id: What a later request may name as the one that it `follows`, instead of repeating it.
        thread: The name under which the provider keeps the conversation, to the same end.
        items: The request's and the response's messages as logged, kept for such a request.
        known: How many of the log's messages earlier requests have given.
        turn_start: Where the last turn among those began.
        asking: From where on calls may still wait for their results.
        media: The marks for images and files in those.
    """

    asked: int
    usage: Any = None
    cost: float | None = None
    response_id: str | None = None
    thread: str | None = None
    follows: str | None = None
    items: tuple[list[Any], list[Any]] | None = None
    known: int = 0
    turn_start: int = 0
    asking: int = 0
    media: Sequence[str] = ()


@dataclass(slots=True)
class Log:
    """A conversation, or one request with its response.

    Ids are made from `identity`, `items` and `ids` alone. Those are as logged, however they are read.

    Attributes:
        identity: Tells it from another log with the same items, and stays as a conversation grows.
        items: What the messages were read from. Each message has its item's `position`.
        ids: The source's own id for each item, where it has one that no other log's item has.
        has_id: The source names it, so an equal log is the same one again and not a second.
        grows: It is written a line at a time, so its last turn may have been read before, unfinished.
        apart: A later stretch of the items, which may have been read before as a log by itself.
        kept: The key and the text under which the store keeps its lines.
        copied: How many of the items it marks as copied from another session.
        may_be_empty: It is no fault if no turn of it has an answer.
        example: It is a training example, in which a last call is the answer and needs no result.
        name: Stands in for the session, where there is none.
        time: When it began, as logged, where that has yet to be read into `at`.
        passages: What was retrieved for its last turn.
        errors: Why a turn failed, by the index of one of its messages. `totals` are placed alike.
        rewinds: How many turns the user took back, by the index of the next message.
        inside: The steps that happened inside a call, by its id.
    """

    source: str
    messages: list[Message]
    identity: Any
    items: Sequence[Any]
    ids: Sequence[str | None] | None = None
    has_id: bool = True
    request: Request | None = None
    grows: bool = False
    apart: slice | None = None
    kept: tuple[str, str] | None = None
    copied: int = 0
    may_be_empty: bool = False
    example: bool = False
    name: str | None = None
    session: str | None = None
    owner: Owner = ()
    agent: str | None = None
    at: datetime | None = None
    time: Any = None
    model: str | None = None
    system_prompt: str | None = None
    seconds: float | None = None
    error: str | None = None
    verdict: SourceVerdict | None = None
    passages: Any = None
    tool_schemas: dict[str, Record] = field(default_factory=dict)
    meta: Record = field(default_factory=dict)
    errors: dict[int, str] | None = None
    totals: dict[int, Total] | None = None
    rewinds: dict[int, int] | None = None
    inside: dict[str, list[Step]] | None = None


class LogTurn(NamedTuple):
    """A turn of a log, with no id yet.

    Attributes:
        start: The index of its first message; `end`, of the next turn's.
        anew: Every turn before it was taken back.
    """

    trace: Trace
    start: int
    end: int
    anew: bool


def own_fields(record: Record, used: Collection[str]) -> Record:
    """A record's fields for `meta`: those that have no other place, with its metadata's among them."""
    meta = {key: value for key, value in record.items() if key not in used and value is not None}
    for key in ("metadata", "meta"):
        if key in meta and isinstance(meta[key], dict):
            meta = meta.pop(key) | meta
    return meta


def steps_inside(
    caller: Message, call_id: str | None, messages: list[Message], deeper: dict[str, list[Step]]
) -> list[Step]:
    """A sub-agent's steps, with those of its own sub-agents. Its gaps become its caller's."""
    for message in messages:
        for name in message.unread:
            add_gap(caller, name, hides_calls=message.hides_calls)
    steps = []
    for step in steps_of(messages):
        step.parent = call_id
        steps += [step, *deeper.get(step.id or "", ())]
    return steps


def prepare(log: Log, job: Job) -> None:
    """Read the log's time, and take the system prompt out of its messages."""
    if log.time is not None:
        log.at = job.clock.read(log.time, job.where)
        if log.at is None:
            log.meta["timestamp"] = log.time
    messages = log.messages
    if not messages or messages[0].role != "system":
        return
    opening = next((index for index, said in enumerate(messages) if said.role != "system"), 0)
    log.system_prompt = "\n\n".join(filter(None, (log.system_prompt, system_prompt_of(messages)))) or None
    for message in messages[:opening]:
        for name in message.unread:
            add_gap(messages[opening], name, hides_calls=message.hides_calls)
    log.messages = messages[opening:]
    if log.request:
        log.request.asked = max(log.request.asked - opening, 0)
    log.errors = log.errors and {max(index - opening, 0): error for index, error in log.errors.items()}
    log.totals = log.totals and {index - opening: total for index, total in log.totals.items()}
    log.rewinds = log.rewinds and {index - opening: turns for index, turns in log.rewinds.items()}


def cut(log: Log, job: Job) -> list[LogTurn]:
    """The answered turns that the log adds or continues."""
    messages, request = log.messages, log.request
    known, media = (request.known, list(request.media)) if request else (0, [])
    starts = _pair_and_find_starts(log, job)
    turns: list[LogTurn] = []
    standing, anew, previous = [Earlier()], False, 0  # the context after each turn that was not taken back
    for start, end in zip(starts, [*starts[1:], len(messages)], strict=True):
        # Turns share the one list. A lone turn needs none, and lets its messages go.
        earlier = Earlier(messages, start) if start or request or len(starts) > 1 else Earlier()
        if log.rewinds:
            back = sum(log.rewinds.get(index, 0) for index in range(previous + 1, start + 1))
            del standing[max(len(standing) - back, 1) :]
            earlier, previous = standing[-1], start
            standing.append(earlier.plus(messages[start:end]))
            anew = anew or bool(turns and not earlier)
        answered = start < known
        for message in messages[max(start, known) : end]:
            answered = answered or message.role == "assistant"
            if message.media:
                media = list(dict.fromkeys([*media, *message.media]))
        error = log.error if request is None or end == len(messages) else None
        if log.errors:
            error = next(filter(None, map(log.errors.get, range(start, end))), error)
        if not (answered or (error and (log.errors or end == len(messages)))):
            job.unanswered += bool(messages and messages[start].starts_turn)
            continue
        if len(turns) == 1 and request is None:
            log.meta = {key: value for key, value in log.meta.items() if len(as_text(value)) <= _SMALL}
        trace = _trace(log, start, end, error, earlier)
        trace.media += media
        turns.append(LogTurn(trace, start, end, anew))
        anew = False
    if not turns and log.may_be_empty:
        return []
    if not turns:
        unread = [name for message in messages for name in message.unread]
        why = f" that could be read: it has a {unread[0]}" if unread else ""
        raise PepeError(f"the conversation has no answer from the assistant{why}.")
    if log.seconds is not None and len(turns) == 1:
        turns[0].trace.seconds = log.seconds
    if log.passages:
        add_passages(turns[-1].trace, log.passages)
    if log.totals:
        _apply_totals(log, turns)
    return turns


def _pair_and_find_starts(log: Log, job: Job) -> list[int]:
    """Give each call its result, and say where each turn with something new starts."""
    messages, request = log.messages, log.request
    known = request.known if request else 0
    orphans = set(map(id, answer_calls(messages[request.asking :] if request else messages)))
    starts = []
    for index, message in enumerate(messages[known:], known):
        if message.role == "user" and message.starts_turn:
            starts.append(index)
        for result in message.results if orphans else ():
            if id(result) in orphans and result.kind == "tool":
                result.kind, message.hides_calls = _ORPHAN, True
        if message.calls and message.role != "assistant":
            add_gap(message, f"tool call in a {message.role} message")
        if message.unread:
            job.count_unread(message.unread)
    if not starts or (known and any(message.role != "system" for message in messages[known : starts[0]])):
        starts.insert(0, request.turn_start if request else 0)
    return starts


def _trace(log: Log, start: int, end: int, error: str | None, earlier: Earlier) -> Trace:
    messages = log.messages[start:end]
    steps: list[Step] = []
    said, visible, counted = _NOTHING, True, bool(log.inside)
    for message in messages:
        if message.hides_calls:
            visible = False
            steps += (result for result in message.results if result.kind == _ORPHAN)
        if message.role == "assistant":
            said = message
        elif message.role == "user" and message.text and not message.starts_turn:
            steps.append(Step("user", text=message.text, at=message.at))
        has_usage = message.usage is not NO_USAGE
        if has_usage or message is said:
            steps += steps_in(message)
            counted = counted or has_usage
    reply = reply_of(messages)
    if (reply is None or log.request) and not (log.example and end == len(log.messages)):
        mark_unanswered(_open_calls(log, start, end))
    if log.inside:
        steps = [inner for step in steps for inner in (step, *_inside(log.inside, step))]
    opening = messages[0] if messages else _NOTHING
    trace = Trace(
        id="",
        at=opening.at or log.at,
        agent=log.agent,
        source=log.source,
        prompt=opening.text if opening.starts_turn else None,
        reply=reply,
        steps=steps,
        error=error,
        model=log.model or said.model,
        system_prompt=log.system_prompt,
        earlier=earlier,
        meta=dict(log.meta),
        tool_schemas=log.tool_schemas,
        tools_visible=visible,
        verdict=log.verdict,
    )
    trace.finish, trace.refused = said.finish, said.refused  # a call with over 15 keywords is much slower
    if counted:
        add_totals(trace)
    if opening.at and said.at and said.at > opening.at:
        trace.seconds = (said.at - opening.at).total_seconds()
    if log.copied and said.position < log.copied:
        trace.meta["copied"] = True
    return trace


def _open_calls(log: Log, start: int, end: int) -> list[Step]:
    """The last round's calls. Before that, a call with no result is one whose result wasn't logged."""
    if log.request and end == len(log.messages):
        return [call for message in log.messages[max(log.request.asked, start) :] for call in message.calls]
    calls: list[Step] = []
    for message in reversed(log.messages[start:end]):
        if message.role == "assistant" and not (message.calls or calls or message.commentary):
            break
        if message.results and calls:
            break
        calls += message.calls
    return calls


def _inside(inside: dict[str, list[Step]], call: Step) -> list[Step]:
    steps = inside.get(call.id or "", []) if call.kind == "tool" else []
    for step in steps:
        step.nested, step.parent = True, step.parent or call.id
    return steps


def _apply_totals(log: Log, turns: list[LogTurn]) -> None:
    """What a total adds to the one before holds for the turns that have ended between them."""
    done, before = 0, Total(0.0)
    for index, total in sorted((log.totals or {}).items()):
        covered = []
        for trace, start, end, _ in turns[done:]:
            if start > index or any(said.role == "assistant" for said in log.messages[index + 1 : end]):
                break
            done += 1
            if not (trace.meta.get("copied") or (total.since and trace.at and trace.at < total.since)):
                covered.append(trace)
        if covered:
            added, before = _difference(total, before), total
            _add_remainder(covered, added.usage)
            _share_cost(covered, added.cost)


def _difference(total: Total, before: Total) -> Total:
    if not before.cost or total.cost is None or total.cost < before.cost or total.since != before.since:
        return total
    counts: Record = {
        key: (getattr(total.usage, key) or 0) - (getattr(before.usage, key) or 0) for key in _COUNTS
    }
    return Total(total.cost - before.cost, total.usage._replace(**counts))


def _add_remainder(traces: list[Trace], stated: Usage) -> None:
    """Count what no message accounts for, such as the requests that summarised the context."""
    seen = [Usage.of(step) for trace in traces for step in trace.steps if step.kind == "usage"]
    if not (stated.tokens_in or stated.tokens_out):
        return
    if len(traces) > 1 and not seen:  # nothing tells which turn used what
        return
    rest: Record = {
        key: (getattr(stated, key) or 0) - sum(getattr(one, key) or 0 for one in seen) for key in _COUNTS
    }
    last = traces[-1]
    if not seen:
        stated = stated._replace(requests=max(stated.requests, len(last.tools) + 1))
    elif rest["tokens_in"] >= 0 and max(rest["tokens_in"], rest["tokens_out"]) > 0:
        counts: Record = {key: max(amount, 0) for key, amount in rest.items()}
        stated = stated._replace(requests=len(seen), **counts)
    else:
        return
    last.steps.append(step := stated.step(last.model))
    step.at, last.cost = last.at, None
    add_totals(last)


def _share_cost(traces: list[Trace], cost: float | None) -> None:
    """Several turns share a stated cost as their list prices do, or else as their tokens do."""
    if cost is None:
        return
    weights = [1.0]
    if len(traces) > 1:
        for trace in traces:
            add_estimate(trace)
        weights = [trace.cost or 0.0 for trace in traces]
        if any(trace.cost is None and trace.tokens_in for trace in traces):
            weights = [(trace.tokens_in or 0) + (trace.tokens_out or 0) for trace in traces]
    if not (whole := sum(weights)):
        traces[0].meta["total_cost"] = cost
        return
    for trace, weight in zip(traces, weights, strict=True):
        trace.cost, trace.cost_estimated = cost * (weight / whole), False
