"""Finding personal data in a case: by its shape, by its checksum, or by the field that holds it."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from importlib import import_module
from itertools import pairwise
from typing import Any, NamedTuple

EMAIL, PHONE, CARD = "an e-mail address", "a phone number", "a card number"
NATIONAL_ID, IBAN = "a national id", "a bank account number"
NAME, ADDRESS, BIRTH_DATE = "a name", "a street address", "a birth date"
DOCUMENT, PASSWORD = "a document or account number", "a password"
# Bare digits that fit a card are one, unless somewhere they are said to be an order's or the like.
MAYBE_CARD, ORDINARY = "perhaps a card number", "an ordinary id"
MAIL_HOST, NUMBER_MARK = "@redacted.example", "90000"  # by which a stand-in is known
_STAND_IN = re.compile(r"(?:name|place)\d+|\d+ sample street|900\d\d", re.I)
WIDE_DIGITS = "".join(map(chr, range(0xFF10, 0xFF1A)))  # as Japanese keyboards type them
_AS_TYPED = str.maketrans("\xa0\u202f\u2010\u2011\u2012\u2013", "  ----") | str.maketrans(
    WIDE_DIGITS + "\uff0d\u3000", "0123456789- "
)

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
_PASSWORDS = re.compile(  # a key is hidden wherever it goes, but these have no shape
    r"""(?:password|passwd|senha) (?:["']?[ ]?[:=] | [ ]is\b) [ "']{0,3} (?=[^\s"']{0,40}\d)
    (?!redacted-) ([^\s"']{5,}[^\s"'.,;])""",
    re.X | re.I,
)
_CARDS = re.compile(
    r"""(?<![A-Za-z\d+]) (?<!\d[.-]) (?=[2-6])
    (?: \d{13,19}
      | \d{4} (?P<gap>[ ]{1,2}|[.-]) (?: \d{4} (?P=gap) \d{4} (?P=gap) \d{4} | \d{6} (?P=gap) \d{4,5} ) )
    (?![A-Za-z\d_] | [.-]\d(?!\d/))""",
    re.X,
)
# One long id in ten passes a card's checksum, so bare digits must also begin and end as an issuer's do.
_ISSUED = re.compile(
    r"""(?=\d{16}\Z) (?: 4 | 5[1-5] | 222[1-9] | 22[3-9] | 2[3-6] | 27[01] | 2720  # Visa, Mastercard
        | 6011 | 64[4-9] | 65 | 62 | 352[89] | 35[3-8] | 220[0-4]              # Discover, UnionPay, JCB, Mir
        | 50[4689] | 5018 | 5020 | 5038 | 5893 | 606 | 607 | 608 | 6304 | 636 | 67[56] ) # Elo, RuPay, Maestro
      | 3[47]\d{13}\Z | 3(?:0[0-5]|[68]\d)\d{11}\Z                             # American Express, Diners
    """,
    re.X,
)
_SAYS_CARD = re.compile(
    r"\b(?:cards?|creditcard|cart[aã]o|tarjeta|carte|\w*karte|pan|ccn?|visa|mastercard|amex)\b\D{0,24}\Z",
    re.I,
)
_ORDER_WORDS = (
    r"orders?|invoice|ticket|tracking|sku|ref\.?|reference|booking|reservation|confirmation|transaction|"
    r"shipment|parcel|package|serial|imei|ean|isbn|barcode|pedido"
)
_ID_WORDS = (
    rf"{_ORDER_WORDS}|ids?|identifier|timestamp|time|nano|seed|case|claim|policy|member(?:ship)?|loyalty|"
    r"voucher|coupon|device|meter|product|item|event|job|request|session|trace|record|batch|receipt"
)
_GLUE = r"(?:[ :#=]|number|no\.?|code|id|is){1,6}\Z"
_SAYS_ORDER = re.compile(rf"\b(?:{_ORDER_WORDS}){_GLUE}", re.I)
_SAYS_ID = re.compile(rf"\b(?:{_ID_WORDS}){_GLUE}|[/#]\Z|\w-\Z", re.I)
_ID_FOLLOWS = re.compile(rf" (?:is|was) (?:my|the|our|your) (?:\w+ )?(?:{_ID_WORDS})\b", re.I)
# A field with any other name, whose whole value is a number, says that it is something else.
_MAY_HOLD_A_CARD = re.compile(
    r"""card | [ck]art | kort | kaart | tarjet | [ck]redit | debit | pay | pag | charge | bill | wallet | acc
      | method | source | instrument | fund | (?:num|n[uú]mero|number|no|nr|digits|args|arguments|result)\Z
      | \b(?:content|text|message|reply|answer|input|query|q|value|data|notes?|body)\b | \A[^a-z]*\Z""",
    re.X,
)
_IBANS = re.compile(r"\b[A-Z]{2}\d\d(?:[ -]?[A-Z\d]{4}){2,7}(?:[ -]?[A-Z\d]{1,3})?\b", re.I)
# By python-stdnum's module: what people call it, and a shape that tells it from other ids with no such word.
_NATIONAL_IDS = {
    "us.ssn": ("ssn|social security", r"\d{3}-\d\d-\d{4}"),
    "br.cpf": ("cpf", r"\d{3}\.\d{3}\.\d{3}-\d\d"),
    "ar.cuit": ("cui[lt]", None),
    "au.tfn": ("tfn|tax file", None),
    "be.nn": ("rijksregisternummer|niss", r"\d\d\.\d\d\.\d\d-\d{3}\.\d\d"),
    "ca.sin": ("sin|social insurance", None),
    "ch.ssn": ("ahv|avs", r"756\.\d{4}\.\d{4}\.\d\d"),
    "cl.rut": ("rut", r"\d\d?\.\d{3}\.\d{3}-[\dK]"),
    "cn.ric": ("身份证号?", r"\d{6}(?:19|20)\d{9}[\dX]"),
    "de.idnr": ("idnr|steuer ?id", None),
    "es.dni": ("dni|nif", r"\d{8}-?[A-Z]"),
    "es.nie": ("nie", r"[XYZ]-?\d{7}-?[A-Z]"),
    "fi.hetu": ("hetu|henkilötunnus", r"\d{6}[-A]\d{3}[A-Y]"),
    "fr.nir": ("nir|sécurité sociale", r"[12] \d\d \d\d \d\d \d{3} \d{3} \d\d"),
    "gb.nhs": ("nhs", None),
    "in_.aadhaar": ("aadh?aa?r", None),
    "it.codicefiscale": ("codice fiscale", r"[A-Z]{6}\d\d[A-Z]\d\d[A-Z]\d{3}[A-Z]"),
    "kr.rrn": ("rrn|주민등록번호", None),
    "mx.curp": ("curp", r"[A-Z]{4}\d{6}[HM][A-Z]{5}[A-Z\d]\d"),
    "nl.bsn": ("bsn|burgerservicenummer", None),
    "no.fodselsnummer": ("f[øo]dselsnummer", None),
    "pl.pesel": ("pesel", None),
    "pt.nif": ("nif|contribuinte", None),
    "se.personnummer": ("personnummer", None),
    "tr.tckimlik": ("kimlik|tckn", None),
    "za.idnr": ("sa id", None),
}
_SSN = re.compile(r"(?!000|666|9)\d{3}(?!00)\d\d(?!0000)\d{4}")
_ANY_NATIONAL_ID = r"(?:national|citizen|personal|government|tax|taxpayer) (?:id|identity|identification)"
_SAYS_NATIONAL_ID = re.compile(
    rf"\b(?:{'|'.join(called for called, _ in _NATIONAL_IDS.values())}|{_ANY_NATIONAL_ID})\b", re.I
)
_ID_AFTER_WORD = r"[A-Z]{0,6}-?\d(?:[ .-]?\d|[.-]?[A-Z]){7,17}"

# The names of fields, as `words_of` writes them.
_NAME_FIELD = re.compile(
    r"(?:.* )?(?:(?:first|last|middle|given|family|full|maiden|legal|customer|client|passenger|patient|guest|"
    r"contact|recipient|employee|holder|cardholder) ?names?|surname|forename|[fl]name|cardholder|"
    r"name on card|sobrenome|nome completo|apellidos?)"
)
_MAYBE_NAME_FIELD = re.compile(r"(?:display )?name|nome|nombre|first|last|given|family")
_PERSON = re.compile(
    r"\b(?:user|customer|client|passenger|patient|guest|contact|recipient|employee|holder|person|people|member|"
    r"profile|owner|buyer|travell?er)s?(?: (?:details|info|data|profile|by .*))?\Z"
)
_ADDRESS_FIELD = re.compile(
    r"(?!.*\b(?:e ?mail|ip|ipv\d|mac|web|wallet|server|host|memory|contract|from|to|reply|sender)\b)"
    r"(?:.* )?(?:address(?:es)?|addr|street|zip|zip ?code|post(?:al)? ?code|endere[cç]o|direcci[oó]n|cep)"
    r"(?: ?line| name)? ?\d?|(?:ship|bill|deliver) to(?: address)?"
)
_ADDRESS_PART = re.compile(r"line ?\d|lines?|city|town|locality|unit|apartment|formatted|full")
_BIRTH_FIELD = re.compile(r"(?:.* )?(?:dob|date of birth|birth ?(?:date|day)?|born|nascimento|nacimiento)")
_CONTACT_FIELD = re.compile(r"\b(?:e ?mail|phone|mobile|ssn|cpf|passport)\b")
_DOCUMENT_FIELD = re.compile(
    rf"(?:.* )?(?:passport|drivers? licen[sc]e|ssn|cpf|bank account|{_ANY_NATIONAL_ID})(?: number| no)?"
    r"|account (?:number|no)"
)
_FIELD_IN_TEXT = re.compile(
    r"""(?<![\w]) (?P<label> [^\W\d][\w-]{1,30} (?:[ ][^\W\d]{2,12}){0,2} ) (?:["']?[ ]?[:=][ ]{0,3}["']? | >)
    (?P<value> [^\n"<;|{}\[]{1,120}? ) (?= ['"]?,?[ ]'?\w{2,30}'?[:=] | '[,})] | \.[ ] | [\n"<;|}] | \Z )""",
    re.X,
)
_SAYS_OWN = re.compile(r"\bmy (?:full )?(name|date of birth|birthday) is ", re.I)
_CAPITALISED = re.compile(r"(?:[A-ZÀ-Þ][^\W\d_]*(?:['-][^\W\d_]+)*(?:\.? |\b)|(?:de|da|dos|van|von) ){1,5}")
_NOT_OF_A_NAME = {"mr", "mrs", "ms", "dr", "jr", "de", "da", "dos", "van", "von", "none", "null", "unknown"}
_DATE_FORMS = ("%Y %m %d", "%m %d %Y", "%d %m %Y", "%B %d %Y", "%b %d %Y", "%d %B %Y", "%d %b %Y", "%Y%m%d")


class Found(NamedTuple):
    kind: str
    value: str  # a number's digits alone, and a date in ISO form, so it is the same however it was written


def words_of(key: object) -> str:
    """A field's name as words: "firstName" and "FIRST_NAME" are "first name"."""
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(key)))).lower()


@lru_cache(maxsize=4096)  # the turns of a conversation repeat its prompt and results
def by_shape(text: str) -> tuple[Found, ...]:
    text = text.translate(_AS_TYPED).replace("%40", "@")
    found = []
    for host in _EMAILS.finditer(text) if "@" in text else ():
        mailbox = _MAILBOX.search(
            re.sub(r"[^\x00-\u052f]", " ", before := text[max(0, host.start() - 64) : host.start()])
        )
        if (mailbox := mailbox or _MAILBOX.search(before)) and host[0] != MAIL_HOST:
            found.append(Found(EMAIL, (mailbox[0] + host[0]).lower()))
    found += [Found(PASSWORD, password) for password in _PASSWORDS.findall(text)]
    if re.search(r"\d(?:[ .()A-Z-]{0,2}\d){6}", text):
        found += [*_cards(text), *_accounts(text), *_national_ids(text), *_phones(text)]
    return tuple(found)


def under(label: str, value: object, *, is_field: bool) -> Iterator[Found]:
    """What a value holds, read after its key, since a key such as "phone" says what bare digits are."""
    for each in by_shape(f"{label}: {value}"):
        is_other = is_field and each == (MAYBE_CARD, str(value)) and not _MAY_HOLD_A_CARD.search(label)
        yield Found(ORDINARY, each.value) if is_other else each


def by_field(record: Mapping[Any, Any], holder: str) -> Iterator[Found]:
    """What an object's fields say that they hold. `holder` is the key or tool that the object is under."""
    fields = [(words_of(key), item) for key, value in record.items() for item in _plain_items(value)]
    labels = list(map(words_of, record))
    in_address = any(map(_ADDRESS_FIELD.fullmatch, [holder, *labels]))
    of_person = (
        in_address
        or _PERSON.search(holder)
        or holder in ("name", "shipping", "billing")
        or any(_BIRTH_FIELD.fullmatch(label) or _CONTACT_FIELD.search(label) for label in labels)
        or any(map(_NAME_FIELD.fullmatch, labels))
    )
    names: list[str] = []
    for label, value in fields:
        if _STAND_IN.match(value):
            continue
        whole_name = _PERSON.fullmatch(label) and " " in value and _CAPITALISED.fullmatch(value)
        if whole_name or _NAME_FIELD.fullmatch(label) or (of_person and _MAYBE_NAME_FIELD.fullmatch(label)):
            names += _name_words(value)
        elif _ADDRESS_FIELD.fullmatch(label) or (in_address and _ADDRESS_PART.fullmatch(label)):
            yield from _address_parts(value)
        elif _BIRTH_FIELD.fullmatch(label) and (born := _date(value)):
            yield Found(BIRTH_DATE, born)
        elif _DOCUMENT_FIELD.fullmatch(label) and 5 < len(_digits(value)) < 30 and not _is_stand_in(value):
            yield Found(DOCUMENT, _compact(value))
    yield from (Found(NAME, name) for name in names)
    yield from (Found(NAME, " ".join(pair)) for pair in pairwise(names))  # as in the id mia_li_3668


def fields_in(text: str) -> dict[str, list[str]]:
    """The fields of a text that isn't JSON, such as "Name: Ana Lima", by their labels."""
    fields: dict[str, list[str]] = {}
    text = _SAYS_OWN.sub(r"\ncustomer \1: ", text.replace("*", ""))
    for field in _FIELD_IN_TEXT.finditer(text):
        label, value = words_of(field["label"]), field["value"].strip(" '.")
        if _NAME_FIELD.fullmatch(label) or _MAYBE_NAME_FIELD.fullmatch(label):
            name = _CAPITALISED.match(value)  # prose may follow it, or stand in its place
            value = name[0].strip() if name else ""
        elif _ADDRESS_FIELD.fullmatch(label) and not _digits(value):
            continue
        fields.setdefault(label, []).append(value)
    return fields


def _plain_items(value: Any) -> list[str]:
    items = value if isinstance(value, list | tuple) else [value]
    return [str(item).strip() for item in items if type(item) in (str, int)]


def _name_words(value: str) -> list[str]:
    words = re.findall(r"[^\W\d_]+", value)
    if len(words) > 6 or re.search(r"[\d@/]", value):  # an id or a sentence
        return []
    return [word for word in words if word.lower() not in _NOT_OF_A_NAME and (word[1:] or not word.isascii())]


def _address_parts(value: str) -> Iterator[Found]:
    """Each line by itself, since a text seldom repeats them all. A state's or country's code is no secret."""
    if "@" in value or re.fullmatch(r"\S*(?:://|\d\.\d+\.\d)\S*|0x\w+", value):
        return
    for line in re.split(r"[,\n]|\b[A-Z]{2} (?=\d{5})", value):
        if len(line := line.strip()) > 3 and not _STAND_IN.fullmatch(line):
            yield Found(ADDRESS, line)


def _date(value: str) -> str | None:
    parts = re.findall(r"\d+|[A-Za-z]{3,}", value)[:3]
    for form in _DATE_FORMS:
        with suppress(ValueError):
            return datetime.strptime(" ".join(parts), form).date().isoformat()
    return None


def _before(match: re.Match[str]) -> str:
    return match.string[max(0, match.start() - 40) : match.start()].replace('"', "").replace("_", " ")


def _cards(text: str) -> Iterator[Found]:
    from stdnum import luhn

    for match in _CARDS.finditer(text):
        if not luhn.is_valid(digits := _digits(match[0])):
            continue
        before, says_id = _before(match), _SAYS_ORDER if match["gap"] else _SAYS_ID
        if _SAYS_CARD.search(before) and not _SAYS_ORDER.search(before):
            yield Found(CARD, digits)
        elif says_id.search(before) or _ID_FOLLOWS.match(text, match.end()):
            yield Found(ORDINARY, digits)
        elif match["gap"]:
            yield Found(CARD, digits)
        elif _ISSUED.match(digits):
            yield Found(MAYBE_CARD, digits)


def _accounts(text: str) -> Iterator[Found]:
    from stdnum import iban

    for match in _IBANS.finditer(text):
        groups = match[0].split(" ")
        for count in range(len(groups), 0, -1):  # short words may follow it
            number = _compact("".join(groups[:count]))
            if len(number) > 14 and iban.is_valid(number, check_country=False):
                if not _is_stand_in(number[4:]):
                    yield Found(IBAN, number)
                break


def _national_ids(text: str) -> Iterator[Found]:
    words = text.replace("_", " ")
    named = _SAYS_NATIONAL_ID.search(words)
    for module, (called, shape) in _NATIONAL_IDS.items():
        written = []
        if named:
            labelled = rf"\b(?i:{called}|{_ANY_NATIONAL_ID})\b\D{{0,24}}?\b({_ID_AFTER_WORD})"
            for number in re.findall(labelled, words):
                written += [number, number.rpartition(" ")[0]]  # another number may follow it
        for match in re.finditer(rf"(?<![\w.-]){shape}(?![\w]|[.-]\d)", text) if shape else ():
            if not _SAYS_ORDER.search(_before(match)):
                written.append(match[0])
        for number in written:
            # A social security number has no checksum, and stdnum turns down some that people really use.
            is_ssn = module == "us.ssn" and _SSN.fullmatch(_compact(number))
            if (is_ssn or import_module(f"stdnum.{module}").is_valid(number)) and not _is_stand_in(number):
                yield Found(NATIONAL_ID, _compact(number))


def _phones(text: str) -> Iterator[Found]:
    for match in _PHONES.finditer(text):
        if match["named"] or not _SAYS_ORDER.search(_before(match)):
            national = _national(match["named"] or match[0])
            if national and not re.match(rf"\d{{0,3}}{NUMBER_MARK}", national):
                yield Found(PHONE, national)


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


def _compact(written: str) -> str:
    return re.sub(r"[\W_]", "", written).upper()


def _is_stand_in(written: str) -> bool:
    return _digits(written).startswith(NUMBER_MARK)
