"""The numbers, dates and times in a text, however they are written."""

import re
from collections.abc import Iterator
from decimal import MAX_PREC, Context, Decimal
from typing import NamedTuple

from text_to_num import alpha2digit

from pepe_nb.checks.replies import plain

MONTHS = "January February March April May June July August September October November December".split()  # noqa: SIM905
MONTH = rf"(?:{'|'.join(MONTHS)}|Sept|{'|'.join(month[:3] for month in MONTHS)})\b"
YEAR = r"(?:1\d{3}|20\d\d)\b"
EXACT = Context(prec=MAX_PREC)
_SCALES = {"k": 3, "thousand": 3, "million": 6, "bn": 9, "billion": 9, "trillion": 12}
_SCALE = r"k | bn | \ (?ai:thousand|million|billion|trillion)"
# Not the digits of a code (A50, 50B7), a date, a time or a version. A unit may follow: 50kg.
_NUMBER = re.compile(
    rf"""(?<![A-Za-z\d_.]) (?<!\d[,:/]) (?<![A-Za-z]-)
    (?P<minus> (?<!\d) - [$€£¥]? | (?i:minus|negative)[ ] )?
    (?P<digits> \d{{1,3}} (?:,\d{{3}})++ (?:\.\d++)? | \d++ (?:\.\d++)? (?:[eE][+-]?\d{{1,3}}\b)? | \.\d++ )
    (?! [.,:/]\d | [A-Za-z_]+\d ) (?: (?P<scale> {_SCALE} ) \b )?""",
    re.X,
)
_THOUSANDS_GAP = re.compile(r"(?<=\d)(?:[\u00a0\u2009\u202f]| (?=0))(?=\d{3}(?!\d))")
_FOOTNOTE = re.compile(
    r"(?=[¹²³⁰⁴-⁹\[【])(?:(?:(?<=[^\W\d]{3})|(?<=[.\"”)]))[¹²³⁰⁴-⁹]+"
    r"|(?<![:=] )\[\^?\d\d?\^?\]|【[^】]{0,40}】)"
)
_DIGIT = re.compile(r"\d")
# A list's numbering, but not the answer in "48. That is 12 boxes of 4."
BULLET = re.compile(r"^(?!\A(?!1\.)\d+\. .*[.!]\s*\Z)[ \t]*\d{1,2}[.)][ \t]+(?=\S)", re.M)
_CURRENCY = re.compile(r"\b(USD|EUR|GBP|JPY|BRL|CHF|INR|Rs\.?)(?=\d)")
_ISO_DATE = re.compile(r"\b(\d{4})-(0[1-9]|1[0-2])-(\d\d)(?:T|\b)")
_DAY_FIRST = re.compile(rf"(?<![\w:$.])(\d\d?)(?:st|nd|rd|th)? (?:of )?(?!may\b)((?ai:{MONTH}))(?! \d\d?\b)")
_SHORT_MONTH = re.compile(rf"\b(?=\w+\.? \d)((?ai:{MONTH}))\.? (?=\d)")
_CLOCK = re.compile(r"(?<![\w:.])(\d\d?)(?::(\d\d))? ?([ap])\.?m\b", re.I)
_ORDINAL = re.compile(r"(?<=\d)(?:st|nd|rd|th)\b")
_DECIMAL_COMMA = re.compile(r"(?<![\d,.])(\d{1,3}(?:\.\d{3})+|\d+),(\d\d?)(?!,?\d)")
# Left in words: the scale of "1.5 million", a unit of time, and a "one" that counts nothing.
_NOT_SPELT_OUT = re.compile(
    r"((?<=\d )(?:thousand|[mb]illion|trillion)\b|(?:(?<=\d )|(?<=per )|(?<=\d-))second\b|\bseconds\b"
    r"|\b(?:no|any|every|some|each|this|that|which|the|other|another) one\b"
    r"(?![ -](?:hundred|thousand|.illion))"
    r"|(?<!-)\bone (?:of|another|moment)\b)",
    re.I,
)


class Figure(NamedTuple):
    value: Decimal
    start: int
    end: int


def month_number(name: str) -> int:
    return [month[:3] for month in MONTHS].index(name[:3].title()) + 1


def spelt_alike(text: str) -> str:
    """The text made plain, with numbers in digits, and dates and times as in "March 1 2026 15:00".

    Footnote marks and the numbering of lists are dropped.
    """
    text = plain(_FOOTNOTE.sub("", _THOUSANDS_GAP.sub("", text)))
    text = _in_digits(_CURRENCY.sub(r"\1 ", BULLET.sub("", text)))
    if _DIGIT.search(text):
        text = _DECIMAL_COMMA.sub(lambda found: f"{found[1].replace('.', '')}.{found[2]}", text)
        text = _DAY_FIRST.sub(r"\2 \1", text)
        text = _SHORT_MONTH.sub(lambda found: f"{MONTHS[month_number(found[1]) - 1]} ", text)
        text = _ISO_DATE.sub(lambda found: f"{MONTHS[int(found[2]) - 1]} {int(found[3])} {found[1]} ", text)
        text = _ORDINAL.sub("", _CLOCK.sub(_on_24_hours, text))
    return text.replace("%", " percent").replace(" & ", " and ")


def _in_digits(text: str) -> str:
    if alpha2digit(text, "en", 0) == text:  # far quicker than the split
        return text
    pieces = _NOT_SPELT_OUT.split(text)
    pieces[::2] = [alpha2digit(piece, "en", 0) for piece in pieces[::2]]
    return "".join(pieces)


def _on_24_hours(time: re.Match[str]) -> str:
    hour = int(time[1]) % 12 + (12 if time[3] in "pP" else 0)
    return f"{hour}:{time[2] or '00'}"


def figures_in(text: str) -> Iterator[Figure]:
    """The numbers of a text from `spelt_alike`, with a decimal point and perhaps commas between thousands."""
    for found in _NUMBER.finditer(text):
        value = Decimal(("-" if found["minus"] else "") + found["digits"].replace(",", ""))
        scale = _SCALES.get((found["scale"] or "").strip().lower(), 0)
        yield Figure(value.scaleb(scale, EXACT), *found.span())
