"""The `grounded` check: the reply's figures, codes, dates and links come from what the agent was shown."""

import json
import re
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import date
from functools import lru_cache
from itertools import combinations, islice, pairwise, permutations
from typing import Any, Literal, NamedTuple

from pepe_nb.checks.base import Outcome, Setting, builtin, is_long, passages_in
from pepe_nb.checks.figures import BULLET, MONTH, YEAR, figures_in, month_number, spelt_alike
from pepe_nb.checks.replies import plain
from pepe_nb.jsonio import try_json
from pepe_nb.text import shorten
from pepe_nb.traces.message import Message
from pepe_nb.traces.step import Step
from pepe_nb.traces.trace import Trace

_REACH = 12  # an amount may be worked out from two of the last so many numbers that were shown
_STATED = 8  # or in more steps, from the last so many that the agent itself gave
_FEW = 5
_MOST_NAMED = 6
_NO_YEAR = 4  # a leap year

SENTENCE_END = re.compile(r"(?<=[.!?])(?<!e\.g\.)\s+(?![a-z\d])|\n")
_EXAMPLE = re.compile(  # of how the user should write something
    r"\b((?:id|code|number|reference|e-?mail|date)\b[^.()]{0,40}\(?)"
    r"(?:e\.g\.|for example|such as|(?:looks?|something) like|\bformat\b)[^)$€£]*",
    re.I,
)
_LINK = re.compile(
    r"(?:https?://|\bwww\.|(?<![\w.+-])[\w.+-]{1,64}@(?=[\w-]+\.\w))[^\s<>\"'()\[\]*`\\]*[\w/]"
)
_CODE = re.compile(
    r"""(?<![\w.-]) (?: (?![AP]M-) (?=[\w-]{0,30}\d) (?=[\d-]{0,30}[A-Z]) [A-Z\d][A-Z\d_-]{4,40}
    | \d+ (?:-\d+){2,} | \d+ (?:\.\d+){2,} ) (?![\w-])  # also a phone number, or a version""",
    re.X,
)
_ENDING = re.compile(r"(?:\b(?:ending|ends)(?: in| with)?|\*\*\*|\.\.\.|xxx)[ *]{0,5}([0-9]{3,9})\b", re.I)
_DATE = re.compile(
    rf"\b(?P<month>{MONTH}) (?P<day>\d\d?)\b(?![.,:]\d)(?:-\d\d?\b)?(?:,? (?P<year>\d{{4}})\b)?"
    r"|\b(?P<one>\d\d?)[/.](?P<other>\d\d?)[/.](?P<its_year>\d{4})\b"
)
_NEXT_DAY = re.compile(
    r"\b(?:tomorrow|yesterday|overnight|(?:next|following) day|day (?:after|before))", re.I
)
_TIME = re.compile(r"(?<![\d:])(\d\d?):(\d\d)(?::\d\d(?:\.\d+)?)?(?!\d)")
_NOTABLE = re.compile(r"(?<![^\W_])(?:(?<=[$€£¥₹])|(?=[\w.,]{2}\w))(?=[A-Z]*\d)[A-Z\d]+(?:[.,]\d+)*")
_TYPED = re.compile(r"(?<!\d)\d++(?:[.,]\d++)*+(?!st|nd|rd|th)")  # a number that was not in words
_WORD = re.compile(r"[^\W_]+")
_MONEY = re.compile(  # where # stands for the number
    r"(?:(?P<sign>[$€£¥₹])|USD|EUR|GBP|BRL) ?-?#|# ?(?:[€£]|USD|EUR|GBP|BRL|dollar|euro)"
)
_UNIT = re.compile(
    r"[ -]?(?:business |working |calendar )?(percent|minute|hour|day|week|month|year)s?\b", re.I
)
_IN_OTHER_UNITS = {
    "hour": (60, "minute"),
    "day": (24, "hour"),
    "week": (7, "day"),
    "year": (12, "month"),
    "money": (100, ""),
    "percent": (0.01, ""),
}
_LABEL = re.compile(r"(?:#|\b(?:order|option|step|id|number|no\.|item|ticket)|_id\":) ?\Z", re.I)
_ROUGHLY = re.compile(r"(?:~|\b(?:about|around|roughly|approximately|nearly|almost|over|under)) ?\W?\Z", re.I)
_LIST_ITEM = re.compile(r"^ ?(?:[-*•]|\d\d?[.)]) ", re.M)


class Claim(NamedTuple):
    """Something in a reply that nothing supports."""

    written: str
    sentence: str
    minor: bool  # a small number, a date or a time, which may follow in ways that we can't see


class _Amount(NamedTuple):
    value: float
    unit: str  # money, percent, a unit of time, "label" for a number that only names something, or ""


class _Figure(NamedTuple):
    amount: _Amount
    written: str
    leeway: float  # how far from it a number may be that it was rounded from


class _Contents(NamedTuple):
    links: list[str]
    dates: list[date]
    times: list[tuple[int, int]]
    amounts: list[_Amount]


@builtin("true", text=True, everyday=True, slow=is_long)
def grounded(value: Literal[True], run: Trace, setting: Setting) -> Outcome:
    """Each figure, code, date and link in the reply is in what the agent was shown, or follows from it."""
    shown = Shown()
    for passage in passages_in(setting.meta):
        shown.see(passage)
    shown.see_opening(run, run.earlier)
    claims: list[Claim] = []
    for step in run.steps:
        if step.kind == "assistant" and not step.nested:
            claims += shown.unsupported(step.text or "")
        shown.see_step(step)
    if run.lacks_reply_step:
        claims += shown.unsupported(run.reply or "")
    if not claims:
        return Outcome(True)
    named = list(dict.fromkeys(claim.written for claim in claims))
    listed = ", ".join(named[:_MOST_NAMED]) + (", and more" if named[_MOST_NAMED:] else "")
    reason = f"nothing that the agent was shown supports {listed}, in: {shorten(claims[0].sentence, 160)}"
    if shown.is_whole and run.tools_visible:
        return Outcome(False, reason)
    return Outcome(False, f"{reason} (but not all that it was shown was captured)", lacks="results")


class Shown:
    """What an agent has been shown so far. A text is read in full only once a reply needs that."""

    def __init__(self, reach: int = _REACH) -> None:
        self._reach = reach
        self.is_whole = True  # no result is missing or clipped, and no image was shown
        self._unread: dict[str, None] = {}
        self._words: set[str] = set()
        self._links: set[str] = set()
        self._dates: dict[date, None] = {}
        self._days_apart = {0}
        self._times: set[tuple[int, int]] = set()
        self._units: dict[float, set[str]] = {}  # the latest last
        self._stated: deque[_Amount] = deque(maxlen=_STATED)

    def see(self, text: str | None) -> None:
        self._unread[text or ""] = None
        self._words |= _words_in(text or "")

    def see_opening(self, turn: Trace, earlier: Iterable[Message]) -> None:
        """What comes before a turn's steps, of which `earlier` are the messages not yet seen."""
        self.see(turn.system_prompt)
        self.see(f"{turn.at:%Y-%m-%d}" if turn.at else None)
        for message in earlier:
            self.see(message.text)
            for call in message.calls:
                self.see_step(call)
        self.see_step(Step("user", text=turn.prompt))
        self.is_whole &= not (turn.media or turn.prompt_clipped)

    def see_step(self, step: Step) -> None:
        if step.kind in ("tool", "server_tool"):
            self.is_whole &= not (step.clipped or (step.ran and step.text is None))
        if step.kind in ("tool", "server_tool", "user"):
            self.see(step.text)
        if step.kind == "user" and _NEXT_DAY.search(step.text or ""):
            self._days_apart.add(1)

    def only_repeats(self, reply: str) -> bool:
        """A quick sign that all but its minor claims were shown, which saves reading what was."""
        notable = {word.replace(",", "").removesuffix(".00") for word in _NOTABLE.findall(reply.upper())}
        return notable <= self._words and not _LINK.search(reply)

    def unsupported(self, reply: str) -> list[Claim]:
        """What the reply has that was not shown, and doesn't follow. Later replies may build on it."""
        if not re.search(r"\d|://|@|www", spelt_alike(reply)):
            return []
        for text in self._unread:
            self._read(_contents(text))
        self._unread.clear()
        self._note(_Amount(len(_LIST_ITEM.findall(reply)), "label"))
        self._days_apart |= {1} if _NEXT_DAY.search(reply) else set()
        claims: list[Claim] = []
        figures: list[tuple[_Figure, str]] = []
        for sentence in SENTENCE_END.split(plain(BULLET.sub("", reply))):
            unknown, rest = self._unknown_in(_EXAMPLE.sub(r"\1", sentence))
            claims += [Claim(written, sentence, minor) for written, minor in unknown]
            typed = set(_TYPED.findall(sentence))
            figures += [(figure, sentence) for figure in _figures(rest) if not _is_count(figure, typed)]
        for place in self._unsupported_among([figure for figure, _ in figures]):
            figure, sentence = figures[place]
            claims.append(Claim(figure.written, sentence, _is_minor(figure)))
        return claims

    def _read(self, contents: _Contents) -> None:
        self._links.update(contents.links)
        self._dates |= dict.fromkeys(contents.dates)
        self._times.update(contents.times)
        for amount in contents.amounts:
            self._note(amount)

    def _note(self, amount: _Amount) -> None:
        self._units[amount.value] = self._units.pop(amount.value, set()) | {amount.unit}
        times, unit = _IN_OTHER_UNITS.get(amount.unit, (1, ""))
        if unit:
            self._units.setdefault(amount.value * times, set()).add(unit)

    def _unknown_in(self, text: str) -> tuple[list[tuple[str, bool]], str]:
        """The links, dates, times and codes that were not shown, whether each is minor, and the rest."""
        unknown: list[tuple[str, bool]] = []
        for link in _LINK.findall(text):
            if not any(f"{known}/".startswith(f"{_bare(link)}/") for known in self._links):
                unknown.append((link, False))
        text = spelt_alike(_ENDING.sub(self._unless_it_ends_an_id, _LINK.sub(" ", text)))
        for found in _DATE.finditer(text):
            if not any(map(self._has_date, days := _dates_of(found))):
                unknown.append((found[0], True))
            self._dates |= dict.fromkeys(days)
        for found in _TIME.finditer(text):
            hour, minute = int(found[1]), int(found[2])
            if self._times.isdisjoint([(hour, minute), (hour + 12, minute)]):
                unknown.append((found[0], True))
        text = _TIME.sub(" ", _DATE.sub(" ", text))
        for code in _CODE.findall(text):
            if not (self._words.issuperset(parts := _WORD.findall(code)) or "".join(parts) in self._words):
                unknown.append((code, False))
        return unknown, _CODE.sub(" ", text)

    def _unsupported_among(self, figures: list[_Figure]) -> list[int]:
        """The places of those that don't follow. A total may precede its terms, so each has two tries."""
        waiting = {place for place, figure in enumerate(figures) if not self._has(figure)}
        for _ in range(2):
            for place in sorted(waiting):
                near = range(max(0, place - _STATED), min(len(figures), place + _FEW))
                trusted = (other for other in near if other not in waiting or _is_factor(figures[other]))
                given = [figures[other].amount for other in trusted if other != place]
                earlier = list(self._stated)[place:]
                if self._has(figures[place]) or self._follows(figures[place], [*earlier, *given]):
                    waiting.remove(place)
                    self._note(figures[place].amount)
        for figure in figures:
            self._stated.append(figure.amount)
            self._note(figure.amount)
        return sorted(waiting)

    def _unless_it_ends_an_id(self, ending: re.Match[str]) -> str:
        return "" if any(word.endswith(ending[1]) for word in self._words) else ending[0]

    def _latest(self, *units: str) -> list[float]:
        """The last numbers that were shown with one of these units."""
        fitting = (value for value, its in reversed(self._units.items()) if not its.isdisjoint(units))
        return list(islice(fitting, self._reach))

    def _has_date(self, day: date) -> bool:
        """Whether it was shown, or is a known number of days from one of few that were."""
        apart = {*self._days_apart, *(self._latest("day") if len(self._dates) <= _FEW else ())}
        return any(_days_between(day, known) in apart for known in self._dates)

    def _has(self, figure: _Figure) -> bool:
        """Whether it was shown, perhaps rounded or in another unit."""
        value, unit = figure.amount
        units = self._units.get(value, set())
        if unit in units or "" in units or (units and unit in ("", "label")):
            return True
        times, other_unit = _IN_OTHER_UNITS.get(unit, (1, unit))
        if other_unit in self._units.get(round(value * times, 6), ()):
            return True
        return any(abs(other - value) <= figure.leeway for other in self._latest(unit, ""))

    def _follows(self, figure: _Figure, given: list[_Amount]) -> bool:
        """Whether simple arithmetic gives it. Nearly any small number would follow from two of many."""
        (value, unit), minor = figure.amount, _is_minor(figure)
        if minor and re.fullmatch(YEAR, figure.written):
            return False
        if unit == "percent":
            return any(abs(value - share) <= figure.leeway for share in self._shares())
        days = list(self._dates)[-_FEW:] if unit == "day" else []
        if any(_days_between(*pair) == value for pair in combinations(days, 2)):
            return True
        kinds = (unit,) if minor else (unit, "", "money")
        stated = [each.value for each in given if each.unit in kinds]
        shown = self._latest(*kinds)
        terms = {*stated, *(() if minor and len(shown) > _FEW else shown)}
        for term in terms:
            others = {round(abs(value - term), 2), round(value + term, 2)} - ({term} if minor else set())
            if not terms.isdisjoint(others):
                return True
        bases = [sum(stated[start:end]) for start, end in combinations(range(len(stated) + 1), 2)]
        bases += [abs(one - other) for one, other in pairwise(stated)]
        bases += shown if len(shown) <= self._reach // 2 else []
        factors = [1, *(each.value for each in given if each.unit not in ("money", "percent"))]
        factors += () if minor else self._factors()
        return any(abs(base * factor - value) < 0.006 for factor in factors for base in bases)

    def _factors(self) -> Iterator[float]:
        for rate in self._latest("percent"):
            yield from (rate / 100, 1 - rate / 100, 1 + rate / 100)
        counts = (value for value, units in reversed(self._units.items()) if units - {"label", "money"})
        for count in islice((count for count in counts if 1 < count <= 12), self._reach // 3):
            yield from (count, 1 / count)

    def _shares(self) -> Iterator[float]:
        for part, whole in permutations(self._latest("", "money")[:_FEW], 2):
            if whole:
                yield from (100 * part / whole, abs(100 - 100 * part / whole))


def _is_count(figure: _Figure, typed: set[str]) -> bool:
    """Whether it is as in "Step 3", or in the words of "one more thing" and "two options"."""
    value, unit = figure.amount
    in_words = not unit and figure.written.isdigit() and figure.written not in typed
    return not value or (value <= 10 and (unit == "label" or in_words))


def _is_factor(figure: _Figure) -> bool:
    """A small count is reported by itself, and not again in each total that is built on it."""
    return figure.amount.value <= 12 and not figure.amount.unit


def _is_minor(figure: _Figure) -> bool:
    value, unit = figure.amount
    return unit != "money" and (value <= 100 or bool(re.fullmatch(YEAR, figure.written)))


def _days_between(one: date, other: date) -> int:
    if _NO_YEAR in (one.year, other.year):
        one, other = one.replace(year=_NO_YEAR), other.replace(year=_NO_YEAR)
    return abs((one - other).days)


@lru_cache(maxsize=256)  # every conversation repeats the system prompt
def _words_in(text: str) -> frozenset[str]:
    return frozenset(_WORD.findall(plain(text).replace("\\n", " ").upper()))


@lru_cache(maxsize=256)
def _contents(text: str) -> _Contents:
    tallies: list[_Amount] = []
    if text.lstrip().startswith(("{", "[")) and (data := try_json(text)) is not None:
        text, tallies = json.dumps(data, ensure_ascii=False), list(_tallies(data))
    text = plain(text).replace("\\n", "\n")
    links = list(map(_bare, _LINK.findall(text)))
    text = spelt_alike(_LINK.sub(" ", text))
    dates = [day for found in _DATE.finditer(text) for day in _dates_of(found)]
    times = [(int(hour), int(minute)) for hour, minute in _TIME.findall(text)]
    amounts = [figure.amount for figure in _figures(_TIME.sub(" ", _DATE.sub(" ", text)))]
    years = [_Amount(day.year, "label") for day in dates if day.year != _NO_YEAR]
    return _Contents(links, dates, times, [*years, *tallies, *amounts])


def _tallies(data: Any) -> Iterator[_Amount]:
    """How many items each list has, and what each field of its records adds up to."""
    items = list(data.values()) if isinstance(data, dict) else data if isinstance(data, list) else []
    records = [item for item in items if isinstance(item, dict)]
    if isinstance(data, list) or records[1:]:
        yield _Amount(len(items), "label")
    if records[1:]:
        yield from _sums(records)
    for item in items:
        yield from _tallies(item)


def _sums(fields: list[Any]) -> Iterator[_Amount]:
    if all(type(field) in (int, float) for field in fields):
        yield _Amount(round(sum(fields), 6), "")
    elif all(isinstance(field, dict) for field in fields):
        for key in fields[0]:
            yield from _sums([field.get(key) for field in fields])


def _figures(text: str) -> Iterator[_Figure]:
    """Each number without its sign, since a refund may be written with or without one."""
    for value, start, end in figures_in(text):
        before, written = text[max(0, start - 16) : start], text[start:end]
        sign = written[1] if written.startswith(("-$", "-€", "-£", "-¥")) else ""
        if money := _MONEY.search(f"{before}{sign}#{text[end : end + 8]}"):
            unit, written = "money", (money["sign"] or "") + written.lstrip("-$€£¥")
        elif found := _UNIT.match(text, end):
            unit = found[1].lower()
        else:
            unit = "label" if _LABEL.search(before) else ""
        last_digit = 10.0 ** min(int(value.as_tuple().exponent), 300)
        leeway = abs(float(value)) * 0.05 if _ROUGHLY.search(before) else last_digit / 2
        yield _Figure(_Amount(abs(float(value)), unit), written, leeway)


def _dates_of(found: re.Match[str]) -> list[date]:
    """The dates that it may be: 03/04/2026 is either of two."""
    readings: list[tuple[int | str, int | str, str]]
    if found["month"]:
        readings = [(found["year"] or _NO_YEAR, month_number(found["month"]), found["day"])]
    else:
        readings = [(found["its_year"], found[a], found[b]) for a, b in (("one", "other"), ("other", "one"))]
    days = []
    for year, month, day in readings:
        with suppress(ValueError):
            days.append(date(int(year), int(month), int(day)))
    return days


def _bare(link: str) -> str:
    return re.sub(r"^(?:https?://)?(?:www\.)?|#.*", "", link.lower()).rstrip("/").replace("?", "/?")
