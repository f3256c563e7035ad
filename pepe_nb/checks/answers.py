"""Checks that hold the reply to an expected answer. In a conversation, they read the last reply."""

from typing import Annotated, Any

from pydantic import Field

from pepe_nb.checks import json_reply
from pepe_nb.checks.base import (
    Difference,
    Filled,
    Outcome,
    Phrase,
    always,
    builtin,
    is_long,
    lines_of,
    listed,
)
from pepe_nb.checks.matching import differences, matcher_problem, with_results
from pepe_nb.checks.replies import folded, quote, replies
from pepe_nb.text import shorten
from pepe_nb.traces.step import as_text
from pepe_nb.traces.trace import Trace

_SIMILAR_ENOUGH = 0.8


def _bare(text: str) -> str:
    """Without what a model wraps a short answer in: emphasis, quotes and a closing full stop."""
    text = folded(text)
    for _ in range(2):
        text = text[:-1] if len(text) > 1 and text[-1] in ".。" and text[-2] != "." else text
        while len(text) > 2 and text[0] == text[-1] and text[0] in "*`\"'":
            text = text[1:-1]
    return text


@builtin('"Paris"', text=True, everyday=True, positive=always, approves=always)
def equals(wanted: Phrase | Annotated[list[Phrase], Field(min_length=1)], run: Trace) -> bool | str:
    """The reply is this text, or one of these, but for letter case, spacing and a closing full stop."""
    reply, answers = replies(run)[-1], listed(wanted)
    return _bare(reply) in map(_bare, answers) or (
        f"reply was {quote(shorten(reply, 200))}, expected {' or '.join(map(quote, answers))}"
    )


def _similar_problem(wanted: Any) -> str | None:
    if isinstance(wanted, str):
        return None
    text, least = wanted.get("text"), wanted.get("min", _SIMILAR_ENOUGH)
    fits = isinstance(text, str) and text.strip() and not isinstance(least, str) and 0 <= least <= 1
    if fits and wanted.keys() <= {"text", "min"}:
        return None
    return f'it takes "text" and a "min" from 0 to 1, not {shorten(as_text(wanted), 80)}'


@builtin(
    '{"text": "It ships on Monday.", "min": 0.8}',
    text=True,
    everyday=True,
    slow=is_long,
    approves=always,
    problem=_similar_problem,
)
def similar(wanted: Filled | dict[str, str | float], run: Trace) -> Outcome:
    """The reply's characters are like this text's: a score from 0 to 1, by default at least 0.8."""
    from rapidfuzz.distance import Indel

    given: dict[str, Any] = {"text": wanted} if isinstance(wanted, str) else wanted
    text, least = given["text"], given.get("min", _SIMILAR_ENOUGH)
    score = round(Indel.normalized_similarity(folded(replies(run)[-1]), folded(text)), 9)
    reason = f"reply's similarity to {quote(shorten(text, 200))} is {score:.3g}, below {least:g}"
    return Outcome(score >= least, None if score >= least else reason, score)


@builtin(
    '{"type": "object", "required": ["total"]}',
    text=True,
    slow=always,
    approves=always,
    problem=json_reply.schema_problem,
)
def json_schema(schema: dict[str, Any], run: Trace) -> bool | str:
    """The whole reply is JSON that fits this JSON Schema."""
    return json_reply.mismatch(schema, replies(run)[-1]) or True


@builtin('{"order.total": 50}', text=True, slow=always, approves=always, problem=matcher_problem)
def json_field(wanted: Annotated[dict[Filled, Any], Field(min_length=1)], run: Trace) -> bool | Outcome:
    """The whole reply is JSON, with these values at these paths, such as `items[0].sku`."""
    try:
        reply = json_reply.parse(replies(run)[-1])
    except ValueError as error:
        return Outcome(False, str(error), differences=[Difference(str(error))])
    found: list[Difference] = []
    for path, value in wanted.items():
        try:
            found += differences(
                json_reply.value_at(reply, path), with_results(value, run.calls, run.at), path
            )
        except LookupError:
            found.append(Difference(f"{path} is missing", path))
    said = [each._replace(found=None) for each in found]
    return not found or Outcome(False, f"in the reply, {'; '.join(lines_of(found))}", differences=said)
