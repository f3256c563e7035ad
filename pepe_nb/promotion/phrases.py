"""The facts that a reply took from a tool result, which make good `contains` phrases."""

import re
from collections.abc import Iterator
from typing import Any

from pepe_nb.checks.figures import MONTH
from pepe_nb.jsonio import try_json
from pepe_nb.traces.trace import Trace

_MOST = 5
_REPLY_CHARS = 5000  # each candidate is looked for in every result, so their number is kept down
_UNIT = r"""(?:(?:business|working)[ ])? (?:second|minute|hour|day|week|month|year|dollar|euro|dia|día|hora)s?
    | USD | EUR | GBP | BRL | [KMGT]B | kg | km | cm | mph"""
# A named group is the part of a fact to fall back on, since a result may say 49 where the reply says $49.
_FACT = re.compile(
    rf"""(?<![A-Za-z\d]) (?:
        https?://[^\s<>"')\]*`]{{1,200}} (?<![.,;:!?])
      | [\w.+-]{{1,64}} @ [\w-]{{1,63}} (?:\.[\w-]{{1,63}})+
      | [A-Za-z][\w-]{{1,63}} \.[a-z]{{2,4}} \b
      | (?P<date> {MONTH}[ ]\d\d? (?:st|nd|rd|th)? | \d\d?[ ]{MONTH} ) (?:,?[ ]\d{{4}})? \b
      | (?:R\$[ ]? | [$€£¥₹])? (?P<number> \d++ (?:[.,:/-]\d++)*+ )
        (?:[ ]?(?:[%€]|°[CF]?) | [ ]?(?:{_UNIT})\b | (?!-?[A-Za-z]))
      | (?=[A-Za-z-]{{0,20}}\d) [A-Za-z\d]++ (?:[.-][A-Za-z\d]++)*+
    )""",
    re.X,
)
_NAME = re.compile(r"(?<=[a-zà-ÿ,:] )\**([A-ZÀ-Þ][^\W\d_]{2,}(?: [A-ZÀ-Þ][^\W\d_]{2,}){0,2})")
_FILLER = {"the", "this", "you", "your", "yes", "not", "none", "true", "false", "null", "and", "success"}


def candidate_phrases(trace: Trace) -> list[str]:
    """Prices, dates, codes and names that are in the reply and in a tool result, but not in the prompt."""
    reply, prompt = (trace.reply or "")[:_REPLY_CHARS], (trace.prompt or "").casefold()
    results = [call.text for call in trace.calls if call.text and call.status == "ok"]
    values = [value for text in results for value in _values(try_json(text, text))]
    source = "\n".join([*results, *values]).casefold()

    def taken(phrase: str | None) -> bool:
        plain = (phrase or "").casefold()
        return len(plain) > 1 and plain not in _FILLER and _holds(source, plain) and not _holds(prompt, plain)

    facts = [next(filter(taken, [fact[0], *fact.groups()]), "") for fact in _FACT.finditer(reply)]
    folded = reply.casefold()
    fields = [value for value in values if 2 < len(value) <= 40 and _holds(folded, value.casefold())]
    chosen: list[str] = []
    for phrase in dict.fromkeys([*facts, *fields, *_NAME.findall(reply)]):
        plain = phrase.casefold()
        overlaps = any(_holds(old, plain) or _holds(plain, old) for old in map(str.casefold, chosen))
        if len(chosen) < _MOST and not overlaps and taken(phrase):
            chosen.append(phrase)
    return chosen


def _holds(text: str, phrase: str) -> bool:
    """Whether the phrase stands whole in the text: $49 is not in $490 or $49.90, though it is in $49.00."""
    if not phrase or phrase not in text:
        return False
    whole = (
        rf"(?<![a-z\d])(?<!\d[.,]){re.escape(phrase)}(?![a-su-z\d]|t\D|[.,]0*[1-9])"  # t: 2026-03-01T09:00
    )
    return re.search(whole, text) is not None


def _values(data: Any) -> Iterator[str]:
    """The texts in a JSON result, such as an order's status."""
    if isinstance(data, str):
        yield data.strip()
    elif isinstance(data, dict | list):
        for item in data.values() if isinstance(data, dict) else data:
            yield from _values(item)
