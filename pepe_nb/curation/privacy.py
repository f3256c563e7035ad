"""Spotting personal data and keys in a case, and swapping them out, before it goes into git."""

import json
import re
from collections.abc import Callable, Iterator
from functools import cache, lru_cache
from typing import Any, NamedTuple

from pepe_nb.errors import PepeError
from pepe_nb.jsonio import try_json
from pepe_nb.suites.case import Case
from pepe_nb.suites.files import Entry
from pepe_nb.text import known_secrets

EMAIL, PHONE, CARD, KEY = "an e-mail address", "a phone number", "a card number", "a key-like string"
SSN, CPF, IBAN = "a social security number", "a CPF number", "a bank account number"
_MAIL_HOST, _KEY_MARK = "@redacted.example", "redacted-"

# Every repeat is bounded or starts only at a word's edge, so a search takes linear time.
_EMAILS = re.compile(r"(?<=[\w+-])(?<!\bgit)@(?!\dx\.)(?:[\w-]{1,63}\.){1,8}[^\W\d_][\w-]{0,22}[^\W_]")
_MAILBOX = re.compile(r"(?:[a-z\d][a-z\d\u00c0-\u052f._+'-]*|\w[\w.+-]*)\Z", re.I)
_PHONES = re.compile(
    r"""
    (?<![A-Za-z\d_$€£#/.+-]) (?P<plain>
        \+ (?!\d{1,15}\.\d{1,2}(?![\d.]) | \d{4}-\d\d-\d\d\b)
            [1-9] (?:[ .()-]{0,2}\d){7,14}                        # +44 20 7946 0958
      | (?:1[ -]?)? \(\d{2,5}\) [ ]? \d{3,5} [ .-]? \d{4}         # (11) 91234-5678
      | (?:1[.-])? [2-9]\d\d (?P<us>[.-]) \d{3} (?P=us) \d{4}     # 415-555-0132
      | (?<!\d[ ]) [2-9]\d\d [ ] \d{3} [ -] \d{4} (?![ ]\d{3})    # 415 555 0132
      | 0[1-9]\d{0,3} [ ] (?:\d{3,4}[ ]\d{3,4} | \d{6,8})         # 020 7946 0958
      | 0[1-9]\d{0,2} - \d{3,4} - \d{4}                           # 090-1234-5678
      | [1-9]{2} [ ] 9\d{4} - \d{4}                               # 11 91234-5678
      | 0[1-9] (?:[ .]\d\d){4}                                    # 06 12 34 56 78
    ) (?![A-Za-z\d_] | [.-]\d)
  # Bare digits could be anything, so they count only after a word that says what they are.
  | (?<![a-z]) (?:(?:tele)?phone | tel | tel[eé]fon[eo]? | mobile | cell | celular | whatsapp | fax
      | (?:call|text|reach)[ ](?:me|us))
    (?:[ _]?(?:number|no|is|at|on|é|es)\b | [ :="'.#]){0,8}
    (?!\d{4}-\d\d-\d\d\b) (?P<named> [+(]? \d (?:[ .()-]{0,2}\d){6,14} )
    """,
    re.X | re.I,
)
_CARDS = re.compile(
    r"""(?<![A-Za-z\d_+-]) (?<!\d\.) (?=[2-6])
    (?: \d{13,19} | \d{4} (?P<gap>[ .-]) (?: \d{4} (?P=gap) \d{4} (?P=gap) \d{4} | \d{6} (?P=gap) \d{4,5} ) )
    (?![A-Za-z\d_] | [.-]\d(?!\d/))""",
    re.X,
)
_SSNS = re.compile(
    r"""(?<![A-Za-z\d_-]) (?P<plain>\d{3}-\d\d-\d{4}) (?![A-Za-z\d_]|-\d)
    | (?<![a-z]) (?:ssn | social[ _]security) \D{0,24} (?P<named>\d{3}[ .-]?\d\d[ .-]?\d{4}) (?!\d)""",
    re.X | re.I,
)
_NO_SSN = re.compile(r"000|666|9|...-00|.{7}0000")  # never issued
_CPFS = re.compile(
    r"(?<![\w.-]) \d{3}\.\d{3}\.\d{3}-\d\d (?!\d) | \bcpf \D{0,12} (?P<named>\d{11}) (?!\d)", re.X | re.I
)
_IBANS = re.compile(r"\b[A-Z]{2}\d\d(?: ?[A-Z\d]{4}){2,7}(?: ?[A-Z\d]{1,3})?\b")
_ORDER = re.compile(r"\b(?:order|invoice|ticket|tracking|sku|ref)(?:[ _:#.]|number|no|id|is){1,6}\Z", re.I)
_KEYS = re.compile(
    r"""
    (?<![\w-]) (?P<plain>
        (?:[spr]k[-_] | gsk_ | xai- | hf_ | gh[oprsu]_ | github_pat_ | glpat- | xox[abprs]- | npm_ | whsec_)
            (?=[\w-]{0,80}(?:[\dA-Z]|[a-z]{16})) [\w-]{16,}
      | (?:AKIA|ASIA) [A-Z\d]{16} | AIza [\w-]{30,} | eyJ [\w-]{8,}+ \.eyJ [\w.-]*
      | (?=[A-Za-z]{0,12}\d) (?=[a-z\d]{0,12}[A-Z]) (?=[A-Z\d]{0,12}[a-z]) [A-Za-z\d]{32,}
    )
  | (?P<block> -----BEGIN[ A-Z]{1,20}PRIVATE[ ]KEY-* [\w\s+/=]* (?:-----END[ A-Z]{1,40}-----)? )
  | :// [^\s/:@]{0,64} : (?P<in_url> [^\s/@]{3,128} ) @
  | (?i: (?:api|access|secret|private)[ _-]?key | secret | token | bearer )
    (?:[ :="']|\bis\b){1,6} (?=[\w+/.-]{0,40}\d) (?P<named> [\w+/.-]{15,}[\w+/-] )
  | (?i: password | passwd ) (?:["']?[ ]?[:=] | [ ]is\b) [ "']{0,3} (?=[^\s"']{0,40}\d)
    (?P<password> [^\s"']{5,}[^\s"'.,;] )
    """,
    re.X,
)
_GAP = r"[ .()\xa0\u202f\u2010-\u2015\uff0d\u3000-]{0,2}"
_WIDE_DIGITS = "".join(map(chr, range(0xFF10, 0xFF1A)))  # as Japanese keyboards type them
_AS_TYPED = str.maketrans("\xa0\u202f\u2010\u2011\u2012\u2013", "  ----") | str.maketrans(
    _WIDE_DIGITS + "\uff0d\u3000", "0123456789- "
)
# What makes a case work, and says nothing of a person.
_CASE_PLUMBING = ("from_trace", "accepted_from", "agent", "tool_kinds")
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
}
_DATA = {"args", "arguments", "result", "meta", "tool_args", "json_field"}


class _Found(NamedTuple):
    kind: str
    value: str  # a number's digits alone, so that it is the same however it was written


def sensitive_in(case: Case) -> list[str]:
    """What the case holds that may not belong in git, such as `["an e-mail address"]`. Never the values."""
    kinds = {found.kind for found in _all_in(case.to_dict())}
    return [kind for kind in (EMAIL, PHONE, CARD, SSN, CPF, IBAN, KEY) if kind in kinds]


def redacted(case: Case, redact: bool | Callable[[str], str] = True) -> Case:
    return Case(**redacted_entry(case.to_dict(), redact))


def redacted_entry(entry: Entry, redact: bool | Callable[[str], str]) -> Entry:
    """The case with each value swapped for one stand-in throughout, so that it still replays.

    Args:
        redact: True for what `sensitive_in` finds, or a function of each text.
    """
    change = _checked(redact) if callable(redact) else _swapper(_all_in(entry))
    return {
        key: value
        if key in _CASE_PLUMBING
        else _changed(value, change, _is_data(key), numbers=redact is True)
        for key, value in entry.items()
    }


def _is_data(key: str) -> bool:
    return key in _DATA or key not in Case.model_fields


def _checked(redact: Callable[[str], str]) -> Callable[[str], str]:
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


def _changed(value: Any, change: Callable[[str], str], is_data: bool, *, numbers: bool) -> Any:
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


def _swapper(found: list[_Found]) -> Callable[[str], str]:
    if not found:
        return lambda text: text
    stand_ins = {each: _stand_in(each, count) for count, each in enumerate(found, 1)}
    order = sorted(found, key=lambda each: -len(each.value))
    finder = re.compile("|".join(f"({_spellings(each)})" for each in order))

    def swap(match: re.Match[str]) -> str:
        each = order[(match.lastindex or 1) - 1]
        if each.kind in (EMAIL, KEY):
            return stand_ins[each]
        characters = iter(stand_ins[each])
        return re.sub(r"[^\W_]", lambda old: next(characters), match[0])

    return lambda text: finder.sub(swap, text)


def _spellings(found: _Found) -> str:
    if found.kind == KEY:
        return re.escape(found.value)
    if found.kind == EMAIL:  # also as a pattern or a link has it
        return (
            "(?i:"
            + "".join(c if c.isalnum() else rf"(?:\\?{re.escape(c)}|%{ord(c):02x})" for c in found.value)
            + ")"
        )
    characters = (f"[{c}{_WIDE_DIGITS[int(c)]}]" if c.isdecimal() else c for c in found.value)
    # A country's code may stand before a phone number.
    return ("" if found.kind == PHONE else r"(?<!\d)") + _GAP.join(characters) + r"(?!\d)"


def _stand_in(found: _Found, count: int) -> str:
    """Counted and not hashed, since a phone number's hash is soon guessed. It has the shape of the value."""
    from stdnum import luhn

    size = len(found.value)
    if found.kind == EMAIL:
        return f"person{count}{_MAIL_HOST}"
    if found.kind == KEY:
        return f"{_KEY_MARK}{count}"
    if found.kind == IBAN:
        return f"XX{count:0{size - 2}}"
    if found.kind == CARD:  # the last four stay, since people name their cards by them
        cards = (f"9{digit}{count:0{size - 6}}{found.value[-4:]}" for digit in range(10))
        return next(filter(luhn.is_valid, cards))
    return f"9{count:0{size - 1}}"


def _all_in(entry: Entry) -> list[_Found]:
    # The system prompt comes first, so that cases which share it still do with their stand-ins.
    keys = sorted(
        entry.keys() - _CASE_PLUMBING, key=lambda key: (key not in ("system_prompt", "tool_schemas"), key)
    )
    texts = dict.fromkeys(text for key in keys for text in _texts(entry[key], key, _is_data(key)))
    found = [each for text in texts for each in _found_in(text)]
    found += [_Found(KEY, secret) for secret in known_secrets() if any(secret in text for text in texts)]
    return list(dict.fromkeys(found))


def _texts(value: Any, label: str = "", is_data: bool = False) -> Iterator[str]:
    """Each value after its key, since a key such as "phone" says what bare digits are."""
    is_data = is_data or label in _DATA
    if isinstance(value, dict):
        for key, item in value.items():
            if is_data or key not in _PLUMBING:
                yield str(key)
                yield from _texts(item, key, is_data)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _texts(item, label, is_data)
    elif isinstance(value, str) and "\\" in value and (inner := _json_in(value)) is not None:
        yield from _texts(inner, label, True)
    else:
        yield f"{label}: {value}"


def _json_in(text: str) -> Any:
    return try_json(text) if text.lstrip().startswith(("{", "[")) else None


@lru_cache(maxsize=4096)  # the turns of a conversation repeat its prompt and results
def _found_in(text: str) -> tuple[_Found, ...]:
    text = text.translate(_AS_TYPED).replace("%40", "@")
    found = []
    for host in _EMAILS.finditer(text) if "@" in text else ():
        mailbox = _MAILBOX.search(
            re.sub(r"[^\x00-\u052f]", " ", before := text[max(0, host.start() - 64) : host.start()])
        )
        if (mailbox := mailbox or _MAILBOX.search(before)) and host[0] != _MAIL_HOST:
            found.append(_Found(EMAIL, (mailbox[0] + host[0]).lower()))
    keys = (key[key.lastgroup or 0] for key in _KEYS.finditer(text))
    found += [_Found(KEY, key) for key in keys if not key.startswith((_KEY_MARK, "[hidden]"))]
    if re.search(r"\d(?:[ .()-]{0,2}\d){6}", text):
        found += _numbers_in(text)
    return tuple(found)


def _numbers_in(text: str) -> Iterator[_Found]:
    from stdnum import iban, luhn
    from stdnum.br import cpf

    def candidates(pattern: re.Pattern[str]) -> Iterator[tuple[str, bool]]:
        for match in pattern.finditer(text):
            named = match.groupdict().get("named")
            if named or not _ORDER.search(text[max(0, match.start() - 40) : match.start()].replace('"', "")):
                yield named or match[0], bool(named)

    for written, _ in candidates(_CARDS):
        if luhn.is_valid(digits := _digits(written)):
            yield _Found(CARD, digits)
    for written, named in candidates(_SSNS):
        if (named or not _NO_SSN.match(written)) and not _digits(written).startswith("9000"):
            yield _Found(SSN, _digits(written))
    for written, _ in candidates(_CPFS):
        if cpf.is_valid(written) and not _digits(written).startswith("900000"):
            yield _Found(CPF, _digits(written))
    for written, _ in candidates(_IBANS):
        for part in (written, written.rpartition(" ")[0]):  # a short word in capitals may follow it
            if len(iban.compact(part)) > 14 and iban.is_valid(part, check_country=False):
                yield _Found(IBAN, iban.compact(part))
                break
    for written, _ in candidates(_PHONES):
        if (national := _national(written)) and not re.match(r"\d{0,3}90000", national):  # a stand-in
            yield _Found(PHONE, national)


def _national(written: str) -> str | None:
    """A phone number's digits without the prefixes that come and go. None if no country has such a number."""
    if not written.startswith("+"):
        digits = _digits(written).lstrip("0")
        return digits[1:] if len(digits) == 11 and written.startswith("1") else digits * (len(digits) > 6)
    import phonenumbers

    # Other digits may follow the number, as in "+44 20 7946 0958 2 times".
    ends = [gap.start() for gap in re.finditer(r"(?<=\d)(?!\d)", written)]
    for fits in (phonenumbers.is_valid_number, phonenumbers.is_possible_number):
        for end in reversed(ends):
            try:
                number = phonenumbers.parse(written[:end])
            except phonenumbers.NumberParseException:
                continue
            if fits(number) and len(digits := str(number.national_number)) > 6:
                return digits
    return None


def _digits(written: str) -> str:
    return re.sub(r"\D", "", written)
