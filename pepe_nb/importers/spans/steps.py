"""A turn's steps, from what its model calls asked for and what its tool spans show."""

import re
from collections import defaultdict
from itertools import takewhile
from typing import Any

from pepe_nb import limits
from pepe_nb.importers.spans.conventions import retrieved
from pepe_nb.importers.spans.tree import ITEM_ID, Node
from pepe_nb.traces.message import Message
from pepe_nb.traces.step import NEVER_RAN, Step
from pepe_nb.traces.turns import answer_calls, mark_unanswered, reply_of, steps_of
from pepe_nb.traces.values import SECOND, fields, moment

_NOT_IN_AN_ID = re.compile(r"[^\w-]", re.ASCII)


def read_steps(
    nodes: list[Node], models: list[Node], reported: list[Message], *, concluded: bool
) -> list[Step]:
    """The steps in order.

    Args:
        reported: What the agent gave as its output.
        concluded: It came to an answer. A last call with no result was then a way to give that.
    """
    asked, interjected = _asked(models) if models else ({}, {})
    tools = [node.call for node in nodes if node.call]
    if not tools and not any(asked.values()) and any(message.calls for message in reported):
        return steps_of(reported)
    unspanned = _without_spans(asked, tools, concluded) if asked else set()
    if not concluded:
        # A call that waits for approval has a span too, with its arguments and no result.
        last = takewhile(lambda node: node.kind != "model", reversed(nodes)) if asked else ()
        mark_unanswered(node.call for node in last if node.call and node.call.args is not None)
    for node in nodes:
        if node.call:
            _time(node.call, node)
            node.call.id = node.call.id or _NOT_IN_AN_ID.sub("_", node.span.id)[:40]
    steps = []
    for node in nodes:
        found = []
        if node.kind == "model" and node.usage:
            found += [Step("user", text=message.text) for message in interjected.get(node, [])]
            found.append(_time(node.usage, node))
            spoken = (message for message in node.outputs if message.text and message.role == "assistant")
            found += [Step("assistant", text=message.text) for message in spoken]
            found += [call for call in asked[node] if call.kind == "server_tool" or id(call) in unspanned]
        elif node.call:
            found.append(node.call)
        elif (
            node.kind == "retrieval"
            and not _is_in_retrieval(node)
            and (passages := retrieved(node.attributes))
        ):
            found.append(_time(passages, node))
        elif node.kind == "handoff":
            found.append(_time(Step("handoff", node.span.name), node))
        for step in found:
            step.nested = node.scope is not None
            step.parent = node.scope.call.id if node.scope and node.scope.call else None
            step.at = step.at or moment(node.span.end, unit=1)
        steps += found
    return steps


def pair(messages: list[Message]) -> None:
    """Give each call its result, also where the call is recorded under its item's id."""
    waiting: list[Step] = []
    known: set[str | None] = set()
    for message in messages:
        waiting += [call for call in message.calls if (call.id or "").startswith(ITEM_ID)]
        known.update(call.id for call in message.calls)
        for result in message.results if waiting else ():
            fits = (
                index
                for index, call in enumerate(waiting)
                if (call.id == result.id if result.id in known else result.name in (None, call.name))
            )
            if (index := next(fits, None)) is not None:
                waiting.pop(index).id = result.id
    answer_calls(messages)


def this_turn(messages: list[Message]) -> list[Message]:
    """What follows the last prompt."""
    start = next((n for n in range(len(messages), 0, -1) if messages[n - 1].starts_turn), 0)
    return messages[start:]


def _is_in_retrieval(node: Node) -> bool:
    """A framework's retriever may wrap its store's. The agent was given what the outer one returned."""
    return any(above.kind == "retrieval" and retrieved(above.attributes) for above in node.path()[:-1])


def _time(step: Step, node: Node) -> Step:
    start, end = node.span.start, node.span.end
    step.at = moment(start, unit=1)
    step.seconds = (end - start) / SECOND if start and end and end >= start else None
    return step


def _asked(models: list[Node]) -> tuple[dict[Node, list[Step]], dict[Node, list[Message]]]:
    """Each model call's calls, with their results; and what the user said after an earlier call's reply."""
    conversations: dict[Node | None, list[Message]] = defaultdict(list)
    previous: dict[Node | None, Node] = {}
    asked: dict[Node, list[Step]] = {}
    interjected: dict[Node, list[Message]] = {}
    for node in models:
        said = [index for index, message in enumerate(node.inputs) if message.role == "assistant"]
        news = node.inputs[said[-1] + 1 :] if said else node.inputs
        if (before := previous.get(node.scope)) and said:
            if not before.outputs and any(message.results for message in news):
                news = node.inputs[said[-1] :]  # the output was not captured, but it comes back as input
                asked[before] = news[0].calls
            elif (reply := reply_of(before.outputs)) and reply == node.inputs[said[-1]].text:
                interjected[node] = [message for message in news if message.starts_turn and message.text]
            elif _answer_from_copies(asked[before], node.inputs):
                news = []
        conversations[node.scope] += news
        asked[node] = [call for message in node.outputs for call in message.calls]
        conversations[node.scope] += node.outputs
        if node.outputs or not node.span.problem:  # a retry follows the call before the failed one
            previous[node.scope] = node
    for messages in conversations.values():
        pair(messages)
    return asked, interjected


def _answer_from_copies(asked: list[Step], inputs: list[Message]) -> bool:
    """Take the results from the next request, if it repeats these calls. It may put results between them."""
    calls = [call for call in asked if call.kind == "tool"]
    copies = [call for message in inputs for call in message.calls if call.kind == "tool"][-len(calls) :]
    if not calls or [(call.name, call.args) for call in calls] != [(call.name, call.args) for call in copies]:
        return False
    pair(inputs[next(n for n, said in enumerate(inputs) if any(call is copies[0] for call in said.calls)) :])
    for call, copy in zip(calls, copies, strict=True):
        call.id, call.text = copy.id or call.id, copy.text
        call.status = copy.status if call.status == "ok" or copy.status == "unknown" else call.status
    return True


def _without_spans(asked: dict[Node, list[Step]], tools: list[Step], concluded: bool) -> set[int]:
    """Complete the tool spans from the model's requests, and give the `id()` of other calls that count.

    Tool spans are the record of what ran. A call without one counts if there are none at all, or if we
    know what became of it and no span under another name could be that call.
    """
    unmatched: dict[str | None, list[Step]] = defaultdict(list)
    for calls in asked.values():
        for call in calls:
            if call.kind == "tool":
                unmatched[call.name].append(call)
    every_span_matched = all([_match(ran, unmatched[ran.name]) for ran in tools])  # noqa: C419
    left = {id(call): call for calls in unmatched.values() for call in calls}
    last = next((calls for node, calls in reversed(asked.items()) if node.scope is None), [])
    if every_span_matched and not concluded:
        mark_unanswered(call for call in last if id(call) in left)
    return {
        key
        for key, call in left.items()
        if not tools or call.status in NEVER_RAN or (call.text is not None and every_span_matched)
    }


def _match(ran: Step, unmatched: list[Step]) -> bool:
    """Complete a tool span from the model's request for it, and take that off the list."""

    def fit(index: int) -> tuple[Any, ...]:
        call = unmatched[index]
        same_id = bool(ran.id) and call.id == ran.id
        return same_id, call.args == ran.args, call.text == ran.text, call.status not in NEVER_RAN

    if not unmatched:
        return False
    best = unmatched.pop(max(range(min(len(unmatched), limits.CALLS_PER_STEP)), key=fit))
    # The span's own input may be a repr, or hold what the framework added.
    if isinstance(best.args, dict) and (
        (ran.id and best.id == ran.id) or fields(ran.args).keys() != best.args.keys() or not ran.args
    ):
        ran.args = best.args
    ran.id = ran.id or best.id
    if ran.text is None:
        ran.text = best.text
    # A span that succeeded did reach its tool, whatever the text of the result looks like.
    if best.status == "error" or (best.status in NEVER_RAN and ran.status == "error"):
        ran.status = best.status if ran.status not in NEVER_RAN else ran.status
    return True
