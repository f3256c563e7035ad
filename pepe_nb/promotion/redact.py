"""Swapping personal data for stand-ins before a case goes into git, so that it still replays."""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import date, timedelta
from functools import cache
from typing import Any, NamedTuple

from pepe_nb.errors import PepeError
from pepe_nb.jsonio import try_json
from pepe_nb.notes import Note
from pepe_nb.promotion import personal
from pepe_nb.promotion.personal import (
    ADDRESS,
    BIRTH_DATE,
    CARD,
    DOCUMENT,
    EMAIL,
    IBAN,
    NAME,
    NATIONAL_ID,
    NUMBER_MARK,
    PASSWORD,
    PHONE,
    Found,
)
from pepe_nb.promotion.refusing import Refused
from pepe_nb.suites.case import Case
from pepe_nb.suites.files import Entry
from pepe_nb.text import map_text
from pepe_nb.traces.trace import Trace

Change = Callable[[str], str]
Redact = bool | Change | None

_BY_DEFAULT = (CARD, IBAN, NATIONAL_ID)
_KINDS = (EMAIL, PHONE, *_BY_DEFAULT, DOCUMENT, NAME, ADDRESS, BIRTH_DATE, PASSWORD)
_RECENT = 30  # cases of a suite that are searched for what it holds already
_GAP = r"[ .()\xa0\u202f\u2010-\u2015\uff0d\u3000-]{0,2}"
_LETTER = r"A-Za-z\u00c0-\u052f"  # of the scripts that put spaces between words
_ALSO_WORDS = {"will", "may", "mark", "bill", "grant", "hope", "long", "day", "young", "can", "you", "the"}
# What makes a case work, and says nothing of a person.
_CASE_PLUMBING = ("from_trace", "accepted_from", "learnt_from", "agent", "tool_kinds")
_PLUMBING = {
    "role",
    "type",
    "id",
    "tool_call_id",
    "name",
    "ignore",
    "tool_called",
    "tool_not_called",
    "tool_order",
    "asked_first",
    "then",
}
_DATA = {"args", "arguments", "result", "meta", "tool_args", "json_field"}


class _Swap(NamedTuple):
    clue: str  # a text can hold the value only if its letters and digits hold this
    pattern: re.Pattern[str]
    stand_in: Change  # of the value as it is written there


def redact_entry(entry: Entry, redact: Redact = None) -> tuple[Entry, list[Note]]:
    """The case with each value swapped for one stand-in throughout, and what to say of that.

    Args:
        redact: None for cards, bank accounts and national ids, True for all that can be found, and False
            for nothing. A function of each text is applied before the default.
    """
    if callable(redact):
        entry = _without_pieces(_changed_entry(entry, _checked(redact), numbers=False), entry, {})
    if redact is False:
        return entry, []
    found = _found_in(entry)
    swapped = [each for each in found if redact is True or each.kind in _BY_DEFAULT]
    if swapped:
        change, made = _swapper(swapped, _everyday_words(entry))
        entry = _without_pieces(_changed_entry(entry, change, numbers=True), entry, made)
    notes = [Note("redacted" if redact is True else "numbers_swapped", kind) for kind in _kinds_of(swapped)]
    if redact is True:
        return entry, [*notes, Note("redaction_limits")]
    # A function's own stand-ins look like what they replace.
    left = [] if redact else [kind for kind in _kinds_of(found) if kind not in _BY_DEFAULT]
    return entry, [*notes, *(Note("personal_data", kind) for kind in left)]


def sensitive_in(case: Case) -> list[str]:
    """What the case holds that may not belong in git, such as `["an e-mail address"]`. Never the values."""
    return _kinds_of(_found_in(case.to_dict()))


def already_in(suite: Sequence[Entry], notes: Iterable[Note]) -> dict[Note, Note]:
    """A routine note in place of each warning of a kind of personal data that the suite holds already.

    Its keeper was warned of that kind once, and chose to keep it.
    """
    warnings = {note.subject: note for note in notes if note.code == "personal_data"}
    held: set[str] = set()
    for entry in reversed(suite[-_RECENT:]):
        if warnings.keys() - held:
            held.update(each.kind for each in _found_in(entry))
    return {warnings[kind]: Note("personal_data_again", kind) for kind in warnings.keys() & held}


def with_stand_ins(run: Trace, case: Case) -> Trace:
    """A run on real data, with the stand-ins that the case's checks have for its cards, accounts and ids."""
    if not re.search(_GAP.join(NUMBER_MARK), checks := repr(case.expect)):
        return run
    calls = [{"name": step.name, "args": step.args, "result": step.text} for step in run.steps]
    found = _found_in({"prompt": run.prompt, "recorded": run.reply, "tool_results": calls})
    found = [each for each in found if each.kind in _BY_DEFAULT]
    held = _squashed(checks).upper()
    change, _ = _swapper(found, only=lambda stand_in: stand_in in held)

    def changed(value: Any) -> Any:
        return _changed(value, change, True, numbers=True)

    steps = [replace(step, text=changed(step.text), args=changed(step.args)) for step in run.steps]
    return replace(run, prompt=changed(run.prompt), reply=changed(run.reply), steps=steps)


def _kinds_of(found: list[Found]) -> list[str]:
    kinds = {each.kind for each in found}
    return [kind for kind in _KINDS if kind in kinds]


def _found_in(entry: Entry) -> list[Found]:
    # The system prompt comes first, so that cases which share it still do with their stand-ins.
    keys = sorted(
        entry.keys() - _CASE_PLUMBING, key=lambda key: (key not in ("system_prompt", "tool_schemas"), key)
    )
    found: dict[Found, None] = {}
    for key in keys:
        for each in _found_under(key, entry[key], _is_data(key)):
            if key != "tool_schemas" or each.kind not in (NAME, ADDRESS, BIRTH_DATE, DOCUMENT):
                found[each] = None
    extras = {key: value for key, value in entry.items() if key not in Case.model_fields}
    found |= dict.fromkeys(personal.by_field(extras, ""))
    for each in list(found):
        if each.kind == personal.MAYBE_CARD and Found(personal.ORDINARY, each.value) not in found:
            found[Found(CARD, each.value)] = None
    checked = {each.value for each in found if each.kind in _BY_DEFAULT}
    return [each for each in found if each.kind in (_BY_DEFAULT if each.value in checked else _KINDS)]


def _found_under(label: str, value: Any, is_data: bool, holder: str = "") -> Iterator[Found]:
    is_data = is_data or label in _DATA
    if label in ("number", "code"):  # of what it is under, such as "order" or get_order
        label = f"{holder} {label}"
    if label not in _DATA:
        holder = personal.words_of(label)
    if isinstance(value, dict):
        if is_data:
            yield from personal.by_field(value, holder)
        elif isinstance(value.get("name"), str):  # a call, whose tool says what its result is of
            holder = personal.words_of(value["name"])
        for key, item in value.items():
            if is_data or key not in _PLUMBING:
                yield from personal.by_shape(str(key))
                is_matcher = str(key).startswith("$")  # it stands for the value of the field above
                yield from _found_under(label if is_matcher else str(key), item, is_data, holder)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _found_under(label, item, is_data, holder)
    elif isinstance(value, str) and (inner := _json_in(value)) is not None:
        yield from _found_under(label, inner, True, holder)
    else:
        yield from personal.under(personal.words_of(label), value, is_field=is_data)
        if isinstance(value, str) and (fields := personal.fields_in(value)):
            yield from personal.by_field(fields, holder)


def _everyday_words(entry: Entry) -> set[str]:
    """Words that the case has in lower case where no name would be, as with the key "price" and Mr Price."""
    written = json.dumps(entry, ensure_ascii=False, default=str)
    keys = " ".join(re.findall(r'"([a-z_]+)\\*":', written)).replace("_", " ")
    prose = " ".join(str(entry.get(key, "")) for key in ("system_prompt", "tool_schemas", "recorded"))
    return {*_ALSO_WORDS, *keys.split(), *re.findall(r"(?<= )[a-z]+(?=[ ,]|\. )", prose)}


def _swapper(
    found: Iterable[Found], everyday: Container[str] = (), only: Callable[[str], bool] = bool
) -> tuple[Change, dict[str, str]]:
    """A function that swaps these in a text, and each swap that it has made so far."""
    made: dict[str, str] = {}
    counts: Counter[object] = Counter()
    names: dict[str, str] = {}

    def counted(*group: object) -> int:
        """Counted and not hashed, since a phone number's hash is soon guessed."""
        counts[group] += 1
        return counts[group]

    swaps: list[_Swap] = []
    for kind, value in dict.fromkeys(found):
        if kind == NAME:
            for word in value.casefold().split():
                names.setdefault(word, f"Name{len(names) + 1}")
            swaps.append(_name_swap(value, names, everyday))
        elif kind == BIRTH_DATE:  # the year stays, since an age may decide what the agent does
            born = date.fromisoformat(value)
            swaps += _date_swaps(born, date(born.year, 7, 1) + timedelta(counted(kind, born.year) - 1))
        elif kind in (EMAIL, ADDRESS, PASSWORD):
            swaps.append(_text_swap(kind, value, counted(kind)))
        else:
            # People name a card by its end. With that kept, a number has the same stand-in in every case.
            end = {CARD: value[-4:], IBAN: value[-4:], NATIONAL_ID: value[-2:]}.get(kind, "")
            if only(stand_in := _number_like(kind, value, end, counted(len(value), end))):
                swaps.append(_number_swap(kind, value, stand_in))

    @cache
    def change(text: str) -> str:
        squashed = _squashed(text)
        hits = [(hit, swap) for swap in swaps if swap.clue in squashed for hit in swap.pattern.finditer(text)]
        pieces, done = [], 0
        for hit, swap in sorted(hits, key=lambda pair: (pair[0].start(), -pair[0].end())):
            if hit.start() >= done:
                pieces += [text[done : hit.start()], made.setdefault(hit[0], swap.stand_in(hit[0]))]
                done = hit.end()
        return "".join(pieces) + text[done:]

    return change, made


def _without_pieces(entry: Entry, before: Entry, made: dict[str, str]) -> Entry:
    """A check may ask for a piece of what was swapped, such as one group of a card's digits.

    That would give it away, and fail every replay. So it becomes the whole stand-in, or else goes.
    """
    was, now = (" ".join(_texts(each | {"expect": None})) for each in (before, entry))

    def has(text: str, piece: Any) -> bool:
        return bool(re.search(rf"(?<![^\W_]){re.escape(str(piece))}(?![^\W_])", text, re.I))

    def mended(value: Any, key: str = "") -> Any:
        if isinstance(value, dict):
            return {name: mended(item, name) for name, item in value.items()}
        if not isinstance(value, list):
            return value
        items = [mended(item, key) for item in value]
        if key not in ("facts", "contains", "$mentions"):
            return items
        lost = [item for item in items if has(was, item) and not has(now, item)]
        kept = [item for item in items if item not in lost]
        kept += {
            new: None for old, new in made.items() if any(has(old, each) for each in lost) and new not in kept
        }
        if lost and not kept:
            raise Refused(Note("refused_no_fact", str(entry.get("from_trace"))))
        return kept

    return entry | {"expect": mended(entry["expect"])} if "expect" in entry else entry


def _texts(value: Any) -> list[str]:
    found: list[str] = []
    map_text(value, found.append)
    return found


def _squashed(text: str) -> str:
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", text)).casefold()


def _name_swap(name: str, stand_ins: dict[str, str], everyday: Container[str]) -> _Swap:
    words = name.casefold().split()
    if len(words) == 1 and (words[0] in everyday or (len(name) < 3 and name.isascii())):
        spelling = rf"(?:{name.capitalize()}|{name.upper()})(?! (?:you|I|we|it|the|be|\d+)\b)"
    else:
        spelling = f"(?i:{'[ _.-]?'.join(name.split())})"

    def cased(word: re.Match[str]) -> str:
        stand_in = stand_ins[word[0].casefold()]
        return stand_in.lower() if word[0].islower() else stand_in.upper() if word[0].isupper() else stand_in

    parts = re.compile("|".join(sorted(name.split(), key=len, reverse=True)), re.I)
    pattern = re.compile(f"(?<![{_LETTER}]){spelling}(?![{_LETTER}])")
    return _Swap(_squashed(name), pattern, lambda written: parts.sub(cased, written))


def _date_swaps(born: date, other: date) -> Iterator[_Swap]:
    day, month = rf"0?{born.day}(?:st|nd|rd|th)?", rf"{born:%b}[a-z]*\.?"
    spellings = {
        f"{other}": rf"{born.year}[/.-]?0?{born.month}[/.-]?{day}",
        f"{other:%m/%d/%Y}": rf"0?{born.month}[/.-]{day}[/.-]{born.year}",
        f"{other:%d/%m/%Y}": rf"{day}[/.-]0?{born.month}[/.-]{born.year}",
        f"{other:%B} {other.day}, {other.year}": rf"{month} {day},? {born.year}",
        f"{other.day} {other:%B %Y}": rf"{day}[ -](?:of )?{month},?[ -]{born.year}",
    }
    for stand_in, spelling in spellings.items():
        yield _Swap(str(born.year), re.compile(rf"(?<!\d){spelling}(?!\d)", re.I), _always(stand_in))


def _text_swap(kind: str, value: str, count: int) -> _Swap:
    if kind == PASSWORD:
        return _Swap("", re.compile(re.escape(value)), _always(f"redacted-{count}"))
    if kind == EMAIL:  # also as a pattern or a link has it
        spelling = "".join(c if c.isalnum() else rf"(?:\\?{re.escape(c)}|%{ord(c):02x})" for c in value)
        clue = _squashed(re.split(r"[\W_]", value)[0])
        return _Swap(clue, re.compile(spelling, re.I), _always(f"person{count}{personal.MAIL_HOST}"))
    spelling = r"[\s.]+".join(map(re.escape, value.replace(".", " ").split()))
    pattern = re.compile(rf"(?<![{_LETTER}\d]){spelling}(?![{_LETTER}\d])", re.I)
    if value.isdigit():
        return _Swap(value, pattern, _always(str(90_000 + count)))
    stand_in = f"{count} Sample Street" if re.match(r"\d+\w? \w", value) else f"Place{count}"
    return _Swap(_squashed(value), pattern, _always(stand_in))


def _always(stand_in: str) -> Change:
    return lambda written: stand_in


def _number_swap(kind: str, value: str, stand_in: str) -> _Swap:
    def in_its_layout(written: str) -> str:
        characters = iter(stand_in)
        return re.sub(r"[^\W_]", lambda old: next(characters), written)

    digits = (f"[{c}{personal.WIDE_DIGITS[int(c)]}]" if c.isdecimal() else c for c in value)
    start = "" if kind == PHONE else r"(?<!\d)"  # a country's code may stand before a phone number
    return _Swap(value.casefold(), re.compile(rf"{start}{_GAP.join(digits)}(?!\d)", re.I), in_its_layout)


def _number_like(kind: str, value: str, end: str, count: int) -> str:
    """A number of the same shape and ending. A card's and an account's pass their checksums."""
    from stdnum import iban, luhn

    start = value[:4] if kind == IBAN else ""
    middle = value[len(start) : len(value) - len(end)]
    size = sum(map(str.isdigit, middle))
    for check in range(10):
        counter = f"{count}{check}" if kind == CARD else str(count)
        digits = iter((NUMBER_MARK.ljust(size - len(counter), "0") + counter)[-size:])
        number = start + "".join(next(digits) if c.isdigit() else "X" for c in middle) + end
        if kind != CARD or luhn.is_valid(number):
            break
    return number[:2] + iban.calc_check_digits(number) + number[4:] if kind == IBAN else number


def _changed_entry(entry: Entry, change: Change, *, numbers: bool) -> Entry:
    return {
        key: value if key in _CASE_PLUMBING else _changed(value, change, _is_data(key), numbers=numbers)
        for key, value in entry.items()
    }


def _is_data(key: str) -> bool:
    return key in _DATA or key not in Case.model_fields


def _checked(redact: Change) -> Change:
    @cache  # the same text gets the same answer, even from a function that invents them
    def change(text: str) -> str:
        try:
            changed = redact(text)
        except Exception as error:
            raise PepeError(f"your redact function raised {type(error).__name__}") from error
        if not isinstance(changed, str):
            raise PepeError(f"your redact function must return text, not {type(changed).__name__}")
        return changed

    return change


def _changed(value: Any, change: Change, is_data: bool, *, numbers: bool) -> Any:
    if isinstance(value, dict):
        return {
            change(key) if is_data and isinstance(key, str) else key: (
                item
                if key in _PLUMBING and not is_data
                else _changed(item, change, is_data or key in _DATA, numbers=numbers)
            )
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [_changed(item, change, is_data, numbers=numbers) for item in value]
    if type(value) is int and numbers:
        return int(change(str(value)) if change(str(value)).isdigit() else value)
    if not isinstance(value, str):
        return value
    if "\\" in value and (inner := _json_in(value)) is not None:  # escapes would hide a value
        changed = _changed(inner, change, True, numbers=numbers)
        return value if changed == inner else json.dumps(changed, ensure_ascii=False)
    return change(value)


def _json_in(text: str) -> Any:
    return try_json(text) if text.lstrip().startswith(("{", "[")) else None
