"""The `facts` check: the reply has the names, numbers and terms that carry the answer, in any spelling."""

import math
import re
from functools import lru_cache
from typing import Annotated, Any

from pydantic.json_schema import WithJsonSchema

from pepe_nb.checks.base import Difference, Outcome, always, builtin, is_long
from pepe_nb.checks.figures import spelt_alike
from pepe_nb.checks.replies import quote, replies
from pepe_nb.checks.terms import keys_of, terms_in
from pepe_nb.checks.yes_no import answer_of
from pepe_nb.text import shorten
from pepe_nb.traces.step import as_text
from pepe_nb.traces.trace import Trace

# What denies the word after it. In "not only" and "why not", nothing is denied.
_DENIAL = re.compile(
    r"(?<!why )(?<!\bor )\b(?:not|never|no longer|unable to)(?!\W+(?:only|just)\b)"
    r"(?: (?:be|been|yet|currently|actually|really|successfully|an?|the|in|able to|possible to))*[ *]+(?=\w)",
    re.I,
)
_CONTRACTED = re.compile(r"(?<=\bcan)(?:'t|not)\b|(?<!\b(?:ai|ca))n't\b", re.I)
_ALSO_WORDS = ("US", "IT", "WHO", "May", "Will")  # only a capital tells these from the everyday word

_ONE = {"type": ["string", "number"]}
_LIST = {"type": "array", "minItems": 1, "items": {"anyOf": [_ONE, {"type": "array", "items": _ONE}]}}
_SOME = {"type": "object", "required": ["of"], "properties": {"of": _LIST, "min": {"type": "integer"}}}
Facts = Annotated[list[Any] | dict[str, Any] | str | float, WithJsonSchema({"anyOf": [_LIST, _SOME, _ONE]})]


def _marked(text: str) -> list[str]:
    """Its keys, with ! before those that are denied, and ^ before those that began with a capital."""
    keys: list[str] = []
    for denied, part in enumerate(_DENIAL.split(_CONTRACTED.sub(" not", spelt_alike(text)))):
        own = ["^" * part[term.start].isupper() + term.key for term in terms_in(part)]
        keys += [f"!{own[0].lstrip('^')}", *own[1:]] if denied and own else own
    return keys


@lru_cache(maxsize=256)
def _searchable(reply: str) -> str:
    return f" {' '.join(_marked(reply))} "


@lru_cache(maxsize=4096)
def _pattern(fact: str) -> str:
    """A middle name or an initial may stand between its words, and two words may be written as one."""
    if fact.lower() in ("not", "never"):
        return rf" !| \^?{fact.lower()} "
    if fact in _ALSO_WORDS:
        return rf" \^{keys_of(fact)[0]} "
    between = r"(?: (?:\^\S+ )?\^?|(?<!\d)(?!\d))"
    return rf" \^?{between.join(re.escape(key.lstrip('^')) for key in _marked(fact))} "


def has_fact(run: Trace, fact: str) -> bool:
    """Whether a reply states it. Of "red, green and blue", it may state the parts in any order."""
    if (word := fact.lower().strip(" .!")) in ("yes", "no"):
        return any(answer_of(reply, run.prompt or "") == word for reply in replies(run))
    said = "\n".join(map(_searchable, replies(run)))
    parts = re.split(r",? and |, ", fact) if re.search(r"[^\W\d], [^\W\d]", fact) else [fact]
    return all(re.search(_pattern(part), said) for part in parts)


def wanted_facts(value: Any) -> tuple[list[list[str]], Any]:
    """Each fact's alternatives as text, and how many of the facts a reply must have."""
    given = value.get("of") if isinstance(value, dict) else value
    wanted = [list(map(as_text, _listed(item))) for item in _listed(given)]
    return wanted, value.get("min", len(wanted)) if isinstance(value, dict) else len(wanted)


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _problem(value: Any) -> str | None:
    if isinstance(value, dict) and not {"of"} <= value.keys() <= {"of", "min"}:
        return f'it takes "of" and "min", not {shorten(as_text(list(value)), 80)}'
    for item in _listed(value["of"] if isinstance(value, dict) else value) or [[]]:
        for each in _listed(item) or [None]:
            is_number = not isinstance(each, bool) and isinstance(each, int | float) and math.isfinite(each)
            if not (is_number or (isinstance(each, str) and keys_of(each))):
                got = shorten(as_text([item])[1:-1], 80)
                return f"a fact is a word, a number or a list of alternatives, not {got}"
    wanted, least = wanted_facts(value)
    if type(least) is not int or not 1 <= least <= len(wanted):
        return f'"min" must be a whole number from 1 to {len(wanted)}'
    return None


@builtin(
    '["Seville", 1958, ["UK", "Britain"]]',
    text=True,
    everyday=True,
    slow=is_long,
    approves=always,
    problem=_problem,
)
def facts(value: Facts, run: Trace) -> bool | Outcome:
    """The reply has these names, numbers and terms, in any spelling, and doesn't deny them."""
    wanted, least = wanted_facts(value)
    missing = [fact for fact in wanted if not any(has_fact(run, each) for each in fact)]
    if len(wanted) - len(missing) >= least:
        return True
    named = ", ".join(" or ".join(map(quote, fact)) for fact in missing)
    if least == len(wanted):
        reason = f"reply is missing the fact{'s' * (len(missing) > 1)} {named}"
        return Outcome(False, reason, differences=[Difference(reason, wanted=fact) for fact in missing])
    had = len(wanted) - len(missing)
    reason = f"reply has {had} of the facts and needs {least}; it is missing {named}"
    return Outcome(False, reason, differences=[Difference(reason)] * (least - had))
