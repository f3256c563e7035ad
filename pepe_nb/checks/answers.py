"""Checks that hold the reply to an expected answer. In a conversation, they read the last reply."""

import math
import re
from decimal import MAX_PREC, Context, Decimal, InvalidOperation
from typing import Annotated, Any

from pydantic import Field

from pepe_nb.checks import json_reply
from pepe_nb.checks.base import Filled, Outcome, Phrase, always, builtin
from pepe_nb.checks.matching import differences, matcher_problem, with_results
from pepe_nb.checks.phrases import quote
from pepe_nb.checks.replies import plain, replies
from pepe_nb.text import shorten
from pepe_nb.traces.step import as_text
from pepe_nb.traces.trace import Trace

_SIMILAR_ENOUGH = 0.8
_EXACT = Context(prec=MAX_PREC)
# Not the digits of a code (A50, 50B7), a date, a time or a version. A unit may follow: 50kg.
_NUMBER = re.compile(
    r"""(?<![A-Za-z\d_.]) (?<!\d[,:/]) (?<![A-Za-z]-) (?P<minus> (?<!\d) - [$€£¥]? )?
    (?P<digits> \d{1,3} (?:,\d{3})++ (?:\.\d++)? | \d++ (?:\.\d++)? (?:[eE][+-]?\d{1,3}\b)? | \.\d++ )
    (?! [.,:/]\d | [A-Za-z_]+\d ) (?: (?P<scale> k | bn | \ (?i:thousand|million|billion|trillion) ) \b )?""",
    re.X,
)
_SCALES = {"k": 3, "thousand": 3, "million": 6, "bn": 9, "billion": 9, "trillion": 12}
_THOUSANDS_GAP = re.compile(r"(?<=\d)(?:[\u00a0\u2009\u202f]| (?=0))(?=\d{3}(?!\d))")
_NOT_AMOUNTS = re.compile(
    r"\d{4}-\d\d-\d\d|^[ \t]*\d{1,2}[.)][ \t]+(?=\S)", re.M
)  # dates, and a list's bullets
_CURRENCY = re.compile(r"\b(?:USD|EUR|GBP|JPY|BRL|CHF|INR|Rs\.?)(?=\d)")
_PATH_PART = re.compile(r"[^.\[\]]+")


def _folded(text: str) -> str:
    return " ".join(plain(text).casefold().split())


def _bare(text: str) -> str:
    """Without what a model wraps a short answer in: emphasis, quotes and a closing full stop."""
    text = _folded(text)
    for _ in range(2):
        text = text[:-1] if len(text) > 1 and text[-1] in ".。" and text[-2] != "." else text
        while len(text) > 2 and text[0] == text[-1] and text[0] in "*`\"'":
            text = text[1:-1]
    return text


def _as_list(wanted: str | list[str]) -> list[str]:
    return [wanted] if isinstance(wanted, str) else wanted


@builtin('"Paris"', text=True, positive=always, approves=always)
def equals(wanted: Phrase | Annotated[list[Phrase], Field(min_length=1)], run: Trace) -> bool | str:
    """The reply is this text, or one of these, but for letter case, spacing and a closing full stop."""
    reply, answers = replies(run)[-1], _as_list(wanted)
    return _bare(reply) in map(_bare, answers) or (
        f"reply was {quote(shorten(reply, 200))}, expected {' or '.join(map(quote, answers))}"
    )


def numbers_in(text: str) -> list[Decimal]:
    """The numbers in a text, written with a decimal point and perhaps commas between thousands."""
    text = _CURRENCY.sub(" ", _NOT_AMOUNTS.sub(" ", plain(_THOUSANDS_GAP.sub("", text))))
    return [
        Decimal(("-" if found["minus"] else "") + found["digits"].replace(",", "")).scaleb(
            _SCALES.get((found["scale"] or "").strip().lower(), 0), _EXACT
        )
        for found in _NUMBER.finditer(text)
    ]


def _decimal(value: Any) -> Decimal | None:
    if isinstance(value, str):  # as a sheet has it: "$1,250.50"
        return found[0] if len(found := numbers_in(value)) == 1 else None
    try:
        return Decimal(str(value)) if math.isfinite(value) else None
    except (TypeError, InvalidOperation, OverflowError):
        return None


def _target(wanted: Any) -> tuple[Decimal, Decimal] | None:
    """The number, and how far from it a reply may be."""
    given = wanted if isinstance(wanted, dict) else {"value": wanted}
    value, tolerance = _decimal(given.get("value")), _decimal(leeway := given.get("tolerance", 0))
    if value is None or tolerance is None or tolerance < 0 or given.keys() - {"value", "tolerance", "which"}:
        return None
    return value, abs(value) * tolerance / 100 if str(leeway).rstrip().endswith("%") else tolerance


def _which(wanted: Any) -> Any:
    return wanted.get("which", "any") if isinstance(wanted, dict) else "any"


def _number_problem(wanted: Any) -> str | None:
    if _which(wanted) not in ("any", "last"):
        return '"which" is "any" or "last"'
    advice = 'Write 50, {"value": 50, "tolerance": 0.5} or {"value": 50, "tolerance": "1%"}'
    return None if _target(wanted) else f"{shorten(as_text(wanted), 80)} is not one number. {advice}"


@builtin('{"value": 50, "tolerance": 0.5}', many=True, text=True, approves=always, problem=_number_problem)
def number(wanted: float | str | dict[str, float | str], run: Trace) -> bool | str:
    """The reply states this number, as a whole number and not as part of another."""
    value, tolerance = _target(wanted) or (Decimal(), Decimal())
    found = [each for reply in replies(run) for each in numbers_in(reply)]
    last = _which(wanted) == "last"
    if any(abs(each - value) <= tolerance for each in (found[-1:] if last else found)):
        return True
    nearest = sorted(set(found), key=lambda each: abs(each - value))[:5]
    within = f" (within {tolerance:f})" if tolerance else ""
    if last and found:
        return f"reply's last number is {shorten(f'{found[-1]:f}', 200)}, expected {value:f}{within}"
    has = shorten(", ".join(f"{each:f}" for each in nearest), 200) or "no number"
    return f"reply is missing the number {value:f}{within}; it has {has}"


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
    slow=lambda wanted, run: len(run.reply or "") > 20_000,
    approves=always,
    problem=_similar_problem,
)
def similar(wanted: Filled | dict[str, str | float], run: Trace) -> Outcome:
    """The reply's characters are like this text's: a score from 0 to 1, by default at least 0.8."""
    from rapidfuzz.distance import Indel

    given: dict[str, Any] = {"text": wanted} if isinstance(wanted, str) else wanted
    text, least = given["text"], given.get("min", _SIMILAR_ENOUGH)
    score = round(Indel.normalized_similarity(_folded(replies(run)[-1]), _folded(text)), 9)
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
def json_field(wanted: Annotated[dict[Filled, Any], Field(min_length=1)], run: Trace) -> bool | str:
    """The whole reply is JSON, with these values at these paths, such as `items[0].sku`."""
    try:
        reply = json_reply.parse(replies(run)[-1])
    except ValueError as error:
        return str(error)
    found: list[str] = []
    for path, value in wanted.items():
        try:
            found += differences(_at(reply, path), with_results(value, run.calls), path)
        except LookupError:
            found.append(f"{path} is missing")
    return not found or f"in the reply, {'; '.join(found)}"


def _at(value: Any, path: str) -> Any:
    if isinstance(value, dict) and path in value:  # a key may have a dot in it
        return value[path]
    for part in _PATH_PART.findall(path.removeprefix("$")):
        if isinstance(value, list) and re.fullmatch(r"-?[0-9]{1,9}", part):
            value = value[int(part)]
        elif isinstance(value, dict):
            value = value[part]
        else:
            raise LookupError(part)
    return value
