"""What a replay is held to in a value that it won't repeat: a message's particulars, or a relative day."""

import re
from collections.abc import Callable, Iterator
from datetime import date, datetime, timedelta
from typing import Any

from pepe_nb.checks.figures import MONTH
from pepe_nb.checks.matching import ISO_DAY, WEEKDAYS, days_meant
from pepe_nb.checks.texts import ADDRESS

Given = Callable[[str], bool]  # whether the agent had been shown a text

_MOST_MENTIONS = 8
_FIGURE = re.compile(
    rf"""(?P<date> \b(?:{MONTH}\ \d\d?(?:st|nd|rd|th)? | \d\d?\ {MONTH} | \d{{4}}-\d\d-\d\d) \b
                 (?:,?\ \d{{4}}\b)? )
      | (?P<code> \b(?=[\w-]*\d)(?=[\w-]*[A-Z])[A-Z\d][\w-]{{2,}}\b )
      | (?<![\w.:]) (?P<number> [$€£¥₹]? \d+(?:[.,]\d+)*+ ) (?![:\d]) (?P<span> (?:\ ?(?:-|to)\ ?\d+)?
          [ -](?:business\ |working\ )?(?:second|minute|hour|day|week|month) )?""",
    re.X,
)
_CAPITALS = re.compile(r"\b[A-ZÀ-Þ][^\W\d_]+(?:[ -][A-ZÀ-Þ][^\W\d_]+)*")
_GREETING = re.compile(r"(?:Hi|Hello|Hey|Dear)\b(?: (?:Mr|Mrs|Ms|Dr)\b)? ?")
_SIGN_OFF = re.compile(
    r"^(?:best|kind|warm|regards|sincerely|cheers|thanks|thank you|yours)[\w ]{0,12},", re.I | re.M
)
_NO_NAMES = re.compile(rf"(?:{MONTH}|Team|All|Customer|User|Sir|Madam|Please|Order|Support|[A-Z]{{2,4}})\Z")

_DAY_FORMATS = (ISO_DAY, "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%Y/%m/%d", "%Y%m%d", "%B %d, %Y")
_DAYS_AWAY = {
    "day after tomorrow": 2,
    "tomorrow": 1,
    "today": 0,
    "tonight": 0,
    "this (?:morning|afternoon|evening)": 0,
    "yesterday": -1,
    "last night": -1,
}
_COUNT = r"(\d{1,3}|an?|one|two|three|four|five|six|seven) (day|week)s?"
_COUNTS = {"a": 1, "an": 1, "one": 1, "two": 2, "three": 3, "four": 4, "five": 5, "six": 6, "seven": 7}
_ZONES = (0, -8, 10)  # hours. The log doesn't say where the user was.


def particulars(text: str, given: Given) -> list[str]:
    """A message's addresses, amounts, codes, dates and names."""
    text = _SIGN_OFF.split(text)[0]
    found = ADDRESS.findall(text)
    text = re.sub(r"(?m)^\s*\d+[.)] ", "", ADDRESS.sub("", text))
    for figure in _FIGURE.finditer(text):
        fact = figure["date"] or figure["code"] or figure["number"]
        # A model makes up "within 3 days", and a date may stand for "tomorrow".
        if not (figure["span"] or figure["date"]) or given(fact):
            found.append(fact)
    for line in text.splitlines():
        found += _names(line, given)
    return list(dict.fromkeys(found))[:_MOST_MENTIONS]


def _names(line: str, given: Given) -> Iterator[str]:
    words = re.findall(r"[^\W\d_]{4,}", line)
    is_heading = len(words) > 1 and all(word[0].isupper() for word in words) and not _GREETING.match(line)
    for found in _CAPITALS.finditer(line):
        name = found[0]
        if greeting := _GREETING.match(name):
            name = name[greeting.end() :].partition(" ")[0]  # another message may leave the surname out
        elif re.search(r"(?:^|[.!?:])\W*$", line[: found.start()]):  # any word has a capital there
            name = name if " " in name and given(name) else name.partition(" ")[2]
        if name and not _NO_NAMES.match(name) and not (is_heading and not (" " in name and given(name))):
            yield name


def relative_day(value: str, said: str, at: datetime) -> dict[str, Any] | None:
    """A `$day`, if the value holds the date that the user's "tomorrow" or "Friday" stood for.

    Args:
        said: What the user had said, in lower case.
    """
    if not re.search(r"20\d\d", value):
        return None
    for hours in _ZONES:
        today = (at + timedelta(hours=hours)).date()
        for word in _days_in(said):
            for day in days_meant(word, today):
                form = next((form for form in _DAY_FORMATS if day.strftime(form) in value), None)
                if form and not _is_named(day, said):
                    whole = value.replace("%", "%%").replace(day.strftime(form), form)
                    return {"$day": word} | ({} if whole == ISO_DAY else {"format": whole})
    return None


def day_in(text: str) -> date | None:
    """The day that instructions say it is."""
    found = re.search(r"\b(?:today|current (?:date|time)|now)\b[^.\n]{0,30}?(\d{4}-\d\d-\d\d)", text)
    try:
        return found and date.fromisoformat(found[1])
    except ValueError:
        return None


def _days_in(said: str) -> Iterator[int | str]:
    yield from (days for words, days in _DAYS_AWAY.items() if re.search(rf"\b{words}\b", said))
    for form, sign in (
        (rf"\bin {_COUNT}\b", 1),
        (rf"\b{_COUNT} from (?:now|today)", 1),
        (rf"\b{_COUNT} ago", -1),
    ):
        for count, unit in re.findall(form, said):
            yield sign * int(_COUNTS.get(count, count)) * (7 if unit == "week" else 1)
    for weekday in WEEKDAYS:
        if found := re.search(rf"\b(next |last )?{weekday.lower()}\b", said):
            yield from [] if found[1] == "last " else [f"{found[1] or ''}{weekday}"]


def _is_named(day: date, said: str) -> bool:
    """Whether the user gave the date itself too, as in "Friday the 6th"."""
    month, number = day.strftime("%b").lower(), f"0?{day.day}"
    forms = (
        rf"{month}\w*\.? {number}",
        rf"{number}(?:st|nd|rd|th| (?:of )?{month}\w*)",
        rf"0?{day.month}[-/]{number}",
    )
    return any(re.search(rf"\b{form}\b", said) for form in forms)
