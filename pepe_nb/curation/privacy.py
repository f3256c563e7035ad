"""Spotting personal data and keys in a case, before it goes into a file that is kept in git."""

import re
from collections.abc import Iterator
from typing import Any

from pepe_nb.suites.case import Case
from pepe_nb.text import known_secrets

# Every repeat is bounded or starts only at a word's edge, so a search takes linear time.
_EMAIL = r"(?<=[\w+-])(?<!\bgit)@(?!\dx\.)(?:[\w-]{1,63}\.){1,8}[^\W\d_]{2}"
_PHONE = r"""
    (?<![\w$€£#/.+-]) (?:
        \+ (?!\d{1,15}\.\d{1,2}(?![\d.]) | \d{4}-\d\d-\d\d\b)
            [1-9] (?:[ .()-]{0,2}\d){8,14}                        # +44 20 7946 0958
      | (?:1[ -]?)? \(\d{2,5}\) [ ]? \d{3,5} [ .-]? \d{4}         # (11) 91234-5678
      | (?:1[.-])? [2-9]\d\d (?P<us>[.-]) \d{3} (?P=us) \d{4}     # 415-555-0132
      | 0[1-9]\d{0,3} [ ] (?:\d{3,4}[ ]\d{3,4} | \d{6,8})         # 020 7946 0958
      | 0[1-9] (?:[ .]\d\d){4}                                    # 06 12 34 56 78
    ) (?!\w | [.-]\d)
  # Bare digits could be anything, so they count only after a word that says what they are.
  | (?<![a-z]) (?:(?:tele)?phone | tel | tel[eé]fon[eo]? | mobile | cell | celular | whatsapp | fax
      | (?:call|text|reach)[ ](?:me|us))
    (?:[ _]?(?:number|no|is|at|on|é|es)\b | [ :="'.#]){0,8}
    (?!\d{4}-\d\d-\d\d\b) [+(]? \d (?:[ .()-]{0,2}\d){6,14}
"""
_ORDER = re.compile(r"\b(?:order|invoice|ticket|tracking|sku|ref)\b(?:[ :#.]|number|no|id|is){0,6}\Z", re.I)
_KEY = r"""
    (?<![\w-]) (?:
        (?:[spr]k[-_] | gsk_ | xai- | hf_ | gh[oprsu]_ | github_pat_ | glpat- | xox[abprs]- | npm_ | whsec_)
            (?=[\w-]{0,80}(?:[\dA-Z]|[a-z]{16})) [\w-]{16}
      | (?:AKIA|ASIA) [A-Z\d]{16} | AIza [\w-]{30} | eyJ [\w-]{8,}+ \.eyJ
      | (?=[A-Za-z]{0,12}\d) (?=[a-z\d]{0,12}[A-Z]) (?=[A-Z\d]{0,12}[a-z]) [A-Za-z\d]{32}
    )
  | -----BEGIN[ A-Z]{1,20}PRIVATE[ ]KEY
  | :// [^\s/:@]{0,64} : [^\s/@]{3,128} @
  | (?i: (?:api|access|secret|private)[ _-]?key | secret | token | bearer )
    (?:[ :="']|\bis\b){1,6} (?=[\w+/.-]{0,40}\d) [\w+/.-]{16}
  | (?i: password | passwd ) (?:["']?[ ]?[:=] | [ ]is\b) [ "']{0,3} (?=[^\s"']{0,40}\d) [^\s"']{6}
"""
_EMAILS, _PHONES, _KEYS = re.compile(_EMAIL), re.compile(_PHONE, re.X | re.I), re.compile(_KEY, re.X)


def sensitive_in(case: Case) -> list[str]:
    """What the case holds that may not belong in git, such as `["an e-mail address"]`. Never the values."""
    data = case.to_dict()
    data.pop("from_trace", None)
    text = "\n".join(_texts(data)).replace("\xa0", " ")
    found = {
        "an e-mail address": _EMAILS.search(text),
        "a phone number": any(
            not _ORDER.search(text, max(0, phone.start() - 40), phone.start())
            for phone in _PHONES.finditer(text)
        ),
        "a key-like string": _KEYS.search(text) or any(secret in text for secret in known_secrets()),
    }
    return [what for what, present in found.items() if present]


def _texts(value: Any, label: str = "") -> Iterator[str]:
    """Each value after its key, since a key such as "phone" says what bare digits are."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield str(key)
            yield from _texts(item, key)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _texts(item, label)
    else:
        yield f"{label}: {value}"
