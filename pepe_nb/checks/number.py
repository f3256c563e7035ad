"""The `number` check: the number that a reply gives as its answer."""

import math
import re
from collections.abc import Callable
from decimal import Decimal, InvalidOperation
from itertools import pairwise
from typing import Any

from pepe_nb.checks.base import (
    Setting,
    always,
    builtin,
    is_long,
    listed,
)
from pepe_nb.checks.figures import MONTH, YEAR, Figure, figures_in, spelt_alike
from pepe_nb.checks.replies import replies
from pepe_nb.text import shorten
from pepe_nb.traces.step import as_text
from pepe_nb.traces.trace import Trace

_DATE = re.compile(rf"{MONTH} \d\d?\b(?:,? \d{{4}}\b)?")
_NAMED_ANSWER = re.compile(
    r"(?:\\boxed\{|####|\b(?:answer|result|solution|resposta|respuesta)\b[^.\d\n]{0,24}(?:\b(?:is|be|é|es)\b|[:=]))"
    r"[^\w]{0,8}(?:\w+ )?\W?\Z",
    re.I,
)
_CONCLUSION = re.compile(
    r"(?:[=≈]|\b(?:equals|makes|making|gives|giving|leaves|leaving|comes to|adds up to|totall?ing|get))"
    r"(?: (?:you|us|about|a total of))?\W{0,5}\Z|\btotal\b[^.,\d\n]{0,24}\Z",
    re.I,
)
_STANDS_ALONE = re.compile(r"\W*#(?: \w+)?[.!\n]")  # where # stands for the first number
_DENIED = re.compile(r"(?:\bnot|n't|\binstead of|\brather than)(?: be)? \W?\Z", re.I)
_GUESSES = re.compile(r"[^\d.\n]{0,12}\bor(?: maybe| perhaps)? \W?", re.I)
_IN_TOTAL = re.compile(r"(?: \w+)? (?:in total|in all|altogether|total|left|remain)", re.I)
_WORKING = re.compile(r"\b(?:so|then|now|therefore|thus|hence|after)\b", re.I)
_COUNTED = re.compile(r"\bhow many (\w{3})", re.I)
_ASKS_YEAR = re.compile(r"\b(?:when|year)\b", re.I)
_ASKS_PRICE = re.compile(r"\b(?:how much|costs?|price)\b", re.I)


def _figures_of(text: str) -> tuple[str, list[Figure]]:
    """The text as it is read, and its numbers but for those of dates."""
    text = _DATE.sub("(a date)", spelt_alike(text))
    return text, list(figures_in(text))


def _given_as_answer(reply: str, question: str) -> list[Decimal]:
    """The number that the reply offers as its answer: none if it only denies one, and two if it wavers."""
    text, figures = _figures_of(reply)

    def before(figure: Figure) -> str:
        return text[max(0, figure.start - 80) : figure.start]

    def preferring(figures: list[Figure], test: Callable[[Figure], object]) -> list[Figure]:
        return list(filter(test, figures)) or figures

    if not (left := [each for each in figures if not _DENIED.search(before(each))]):
        return []
    left = preferring(left, lambda each: before(each).rfind("(") <= before(each).rfind(")"))
    named = [each for each in left if _NAMED_ANSWER.search(before(each))]
    bold = [each for each in left if text.count("**", text.rfind("\n", 0, each.start) + 1, each.start) % 2]
    opening = left[:1] if _STANDS_ALONE.match(f"{text[: left[0].start]}#{text[left[0].end :]}") else []
    concluded = [each for each in left if _CONCLUSION.search(before(each)) or _IN_TOTAL.match(text, each.end)]
    if marked := named or bold or opening or concluded:
        answer = marked[-1]
        # In "The answer is 12 * 4 = 48", a sum stands where the answer was announced.
        if worked := re.match(r"[-+*/×x÷\d\s.,$()]*=\W*", text[answer.end :]):
            answer = next((each for each in left if each.start >= answer.end + worked[0].index("=")), answer)
    else:
        asked = {each.value for each in _figures_of(question)[1]}
        left = preferring(left, lambda each: each.value not in asked)
        asks_year = bool(_ASKS_YEAR.search(question))
        if counted := _COUNTED.search(question):
            left = preferring(
                left, lambda each: re.match(rf"(?i)(?: \w+)?[ -]{counted[1]}", text[each.end :])
            )
        if _ASKS_PRICE.search(question):
            left = preferring(left, lambda each: before(each).endswith(tuple("$€£¥")))
        left = preferring(
            left, lambda each: bool(re.fullmatch(YEAR, text[each.start : each.end])) == asks_year
        )
        answer = left[-1] if _WORKING.search(text, left[0].end, left[-1].start) else left[0]
    for one, other in pairwise(figures):
        if (
            answer in (one, other)
            and _GUESSES.fullmatch(text, one.end, other.start)
            and one.value != other.value
        ):
            return [one.value, other.value]
    return [answer.value]


def _decimal(value: Any) -> Decimal | None:
    if isinstance(value, str):  # as a sheet has it: "$1,250.50"
        return found[0].value if len(found := _figures_of(value)[1]) == 1 else None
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


def _number_problem(wanted: Any) -> str | None:
    if isinstance(wanted, dict) and wanted.get("which", "answer") not in ("answer", "any", "last"):
        return '"which" is "answer", "any" or "last"'
    advice = 'Write 50, {"value": 50, "tolerance": 0.5} or {"value": 50, "tolerance": "1%"}'
    return None if _target(wanted) else f"{shorten(as_text(wanted), 80)} is not one number. {advice}"


@builtin(
    '{"value": 50, "tolerance": 0.5}',
    many=True,
    text=True,
    everyday=True,
    slow=is_long,
    approves=always,
    problem=_number_problem,
)
def number(wanted: float | str | dict[str, float | str], run: Trace, setting: Setting) -> bool | str:
    """The reply gives this number as its answer. Of a list of numbers, it has each."""
    value, tolerance = _target(wanted) or (Decimal(), Decimal())
    which = "any" if listed(setting.expect.get("number"))[1:] else "answer"
    which = str(wanted.get("which", which)) if isinstance(wanted, dict) else which
    expected = f"{value:f} (within {tolerance:f})" if tolerance else f"{value:f}"
    found = [each.value for reply in replies(run) for each in _figures_of(reply)[1]]

    def fits(number: Decimal) -> bool:
        return abs(number - value) <= tolerance

    def shown(numbers: list[Decimal], between: str) -> str:
        return shorten(between.join(f"{each:f}" for each in numbers), 200)

    if which == "last" and found:
        return fits(found[-1]) or f"reply's last number is {shown(found[-1:], '')}, expected {expected}"
    if not any(map(fits, found)):
        nearest = sorted(set(found), key=lambda each: abs(each - value))[:5]
        return f"reply is missing the number {expected}; it has {shown(nearest, ', ') or 'no number'}"
    if which == "any":
        return True
    given = [answer for reply in replies(run) if (answer := _given_as_answer(reply, run.prompt or ""))]
    return any(all(map(fits, answer)) for answer in given) or (
        f"reply gives {shown(given[-1], ' or ') if given else 'no number'} as its answer, expected {expected}"
    )
