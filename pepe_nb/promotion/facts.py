"""Finding the few names, numbers and terms that carry an answer, with no model and no word counts."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import zip_longest
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from pepe_nb.checks.facts import facts, has_fact
from pepe_nb.checks.figures import MONTH, YEAR, spelt_alike
from pepe_nb.checks.replies import prompts, replies
from pepe_nb.checks.terms import Term, keys_of, terms_in
from pepe_nb.checks.yes_no import answer_of, wants_yes_or_no
from pepe_nb.text import HIDDEN
from pepe_nb.traces.trace import Trace

_MOST = 3
# How far below the best a fact may score. What several runs share is less likely to be a detail of one.
_LEEWAY_OF_ONE, _LEEWAY_OF_SEVERAL = 0.15, 0.4
_REPLY_CHARS = 4000  # an answer comes early
# What each sign adds to a word's score. Most are rounded from a fit that docs/accuracy.md describes.
_WEIGHTS = {
    "what was asked for": 2.0,
    "amount or code": 2.0,
    "looked up": 2.0,
    "bold": 1.5,
    "capital": 1.3,
    "name of who": 1.2,
    "precise number": 1.0,
    "number": 0.6,
    "unit": -0.8,
    "ends a clause": 0.8,
    "repeated": 0.8,
    "wider place": -0.6,
    "describes the next": -0.6,
    "aside": -0.6,
    "words before": -0.6,
    "sentences before": -0.9,
    "in a name that was asked": -0.8,
    "nearly asked": -1.0,
}
_DATE = re.compile(rf"{MONTH},? \d")
_DAY = re.compile(rf"{MONTH} \d\d?\Z")
_ASKS_NUMBER = re.compile(
    r"\bhow (?:many|much|long|old|far|tall|big|high|deep|fast|often)|\bnumber of|\b[qc]u[aá]nt[oa]s?\b"
    r"|\bwhat\b.{0,16}\b(?:age|percent(?:age)?|price|cost|total|population|distance|temperature|speed|rate)\b",
    re.I,
)
_ASKS_DATE = re.compile(
    r"^\W*(?:when|[qc]u[aá]ndo)\b|\bwhen (?:did|was|is|does|do|will|were)\b"
    r"|(?:what|which) (?:year|date|day|century)",
    re.I,
)
# How the answer to each of those begins.
_ANSWERS = {_ASKS_NUMBER: re.compile(rf"(?!{YEAR})-?\d"), _ASKS_DATE: re.compile(rf"{YEAR}|{_DATE.pattern}")}
# What an agent says of itself, of its sources or of the question.
_PREAMBLE = re.compile(
    r"\b(?:As an? AI|As of|According to|Based on)\b[^,.\n]{0,80}[,.]|\A(?:Good|Great) \w+!"
    r"|\bI(?:'m| am)? (?:sorry|unable|not able|do not|don't|can ?not|can't|could ?n.t)\b[^,.\n]{0,200}[,.]"
)
_AFTER_A_PLACE = re.compile(r"(?:\A|\b(?:in|at|is|from) )(?:[A-ZÀ-Þ]\w+ )?[A-ZÀ-Þ]\w+, (?:[A-ZÀ-Þ]\w+ )?\Z")
_CHOICE = re.compile(r"\b(?:\w+[,;] ){0,5}\w+[,;]? or (?:an? |the )?\w+(?=\s*\?)")
_LABEL = re.compile(r"[^*\n]{0,40}(?::\*\*|\*\*:)")
_ASKS_WHO = re.compile(r"\W*who\b", re.I)
_ASKS_REGION = re.compile(r"\b(?:what|which)(?: \w+)? (?:country|state|province)", re.I)
_NAME = re.compile(r"\b[A-ZÀ-Þ]\w*(?: [A-ZÀ-Þ]\w*)+")
# A link, an e-mail address, a time, a code or a number in groups is one fact, whatever marks are inside it.
_WHOLE = re.compile(
    r"(?<![\w.-])(?:https?://|[\w.+-]{1,64}@|\d\d?:(?=\d)|\d{3}-(?=\d{4}\b|\d{3}-)|[A-Z]{1,6}-?(?=\d\d)|\d+[A-Z]+(?=\d))"
    r"[^\s<>\"')\]*`]*\w|(?<![\w.,-])\d{2,4}(?:[ -]\d{2,4}){2,}\b"
)
_FIELD_NAME = re.compile(r'"\w+":')
_SENTENCE_END = re.compile(r"(?<=[a-z\d\"')]{2})[.!?]\s|\n")
_INITIAL = re.compile(r"[A-Z]\. ?[A-ZÀ-Þ]")
_CLAUSE_END = re.compile(r"[\"')*]*\s*(?:[.,!]|\Z)")
_AMOUNT = re.compile(  # where # stands for the number
    r"[$€£¥₹] ?#|#[ -]?(?:[€£°]|(?:percent|dollar|euro|USD|EUR|GBP|BRL|[KMGT]B|kg|km|cm|mg|ml|"
    r"(?:business |working )?(?:minute|hour|day|week|month|d[ií]a|hora))s?\b)"
)


class _Word(NamedTuple):
    text: str  # the reply that it is in, from `spelt_alike`
    start: int
    end: int
    score: float
    sort: str  # of what a lookup gave: "price", "date", "name" or "other". Empty if none gave it.


def facts_of(good: Sequence[Trace], bad: Sequence[Trace] = ()) -> list[Any] | None:
    """A value for the `facts` check that all the good runs pass, and as many of the bad fail as can.

    Returns:
        None if a good reply has no fact, as with "OK" or "Sorry, I can't help".
    """
    answers = {answer_of(run.reply or "", run.prompt or "") for run in good}
    if answers in ({"yes"}, {"no"}) and wants_yes_or_no(good[0].prompt or "", good[0].reply or ""):
        answer = list(answers)
        # The rest is the grounds, of which only names and figures are likely to be given again.
        terms = _terms_of(good, [run for run in bad if _passes(answer, run)]) or []
        return answer + [each for each in terms if bad or not str(each).islower()]
    return _terms_of(good, bad)


def _terms_of(good: Sequence[Trace], bad: Sequence[Trace]) -> list[Any] | None:
    # A reply of a word or two is the answer, even if the question offered it as a choice.
    short = [keys for run in good if len(keys := keys_of((run.reply or "")[:_REPLY_CHARS])) <= 2]
    found = [_words_of(run, {key for keys in short for key in keys}) for run in good]
    if not all(found):
        return None
    shared = {key: word for key, word in found[0].items() if all(key in other for other in found)}
    scored = [word._replace(score=fmean(each[key].score for each in found)) for key, word in shared.items()]
    ranked = [
        (score, fact) for score, fact in _ranked(scored, good[0]) if all(_passes([fact], run) for run in good)
    ]
    if not ranked:  # the runs gave different right answers
        best = [_ranked(list(words.values()), run)[0][1] for words, run in zip(found, good, strict=True)]
        chosen: list[Any] = [list(dict.fromkeys(best))]
        return chosen if all(_passes(chosen, run) for run in good) else None
    least = ranked[0][0] - (_LEEWAY_OF_SEVERAL if good[1:] else _LEEWAY_OF_ONE)
    chosen = [fact for score, fact in ranked[:_MOST] if score >= least]
    for fact in _listed_with(max(scored, key=lambda word: word.score), scored, good[0]):
        if fact not in chosen and len(chosen) < _MOST and all(_passes([fact], run) for run in good):
            chosen.append(fact)
    for run in bad:
        if _passes(chosen, run):
            chosen += [fact for _, fact in ranked if not _passes([fact], run)][:1]
    return chosen


def looked_up_in(run: Trace) -> list[str | int]:
    """What its replies took from a lookup and the user didn't say, the best first."""
    return [fact for _, fact in _ranked([word for word in _words_of(run, set()).values() if word.sort], run)]


def _listed_with(best: _Word, words: list[_Word], run: Trace) -> list[str | int]:
    """The looked-up values that one sentence gives with the best fact: others of its sort, and dates."""
    together = []
    for word in words:
        if best.sort and word.text is best.text and word.sort in {best.sort, "date"} - {"other"}:
            between = word.text[min(word.start, best.start) : max(word.start, best.start)]
            if not _SENTENCE_END.search(between):
                together.append(word)
    return [fact for _, fact in _ranked(together, run)]


def _passes(value: list[Any], run: Trace) -> bool:
    return facts.test(value, run) is True


def _ranked(words: list[_Word], run: Trace) -> list[tuple[float, str | int]]:
    """The facts that these words make, the best first. The words of a name go together."""
    joined: list[_Word] = []
    for word in words:
        if joined and joined[-1].text is word.text and _in_one_name(joined[-1], word):
            joined[-1] = joined[-1]._replace(end=word.end, score=max(joined[-1].score, word.score))
        else:
            joined.append(word)
    ranked: list[tuple[float, str | int]] = []
    for text, start, end, score, _ in sorted(joined, key=lambda word: -word.score):
        written = re.sub(r"(?<= )[A-Z]\. ", "", text[start:end])  # a middle initial may be left out
        if not has_fact(run, written) and has_fact(run, f"not {written}"):
            written = f"not {written}"
        ranked.append((score, int(written) if re.fullmatch(r"[1-9][0-9]{0,14}", written) else written))
    return ranked


def _in_one_name(first: _Word, second: _Word) -> bool:
    text = first.text
    capitals = text[first.start].isupper() and text[second.start].isupper()
    gap = text[first.end : second.start]
    return first.end <= second.start and (
        gap in ("", "'")
        or (first.sort == second.sort == "date" and bool(_DAY.fullmatch(text, first.start, second.end)))
        or (capitals and bool(re.fullmatch(r"-|(?:'s)? (?:[A-Z](?:'|\. ))*", gap)))
    )


def _words_of(run: Trace, stated: set[str]) -> dict[str, _Word]:
    """The words of its replies that the user didn't say, or that are `stated` as the answer, by key."""
    question = run.prompt or ""
    asked = set(keys_of("\n".join(prompts(run)))) - stated
    for offered in _CHOICE.findall(question[-_REPLY_CHARS:]):
        if not (choices := set(keys_of(offered)) - {"or"}) <= set(keys_of(run.reply or "")):
            asked -= choices  # the reply picks among them
    results = "\n".join(call.text or "" for call in run.calls if call.status == "ok")
    looked_up = set(keys_of(_FIELD_NAME.sub(" ", results).replace("\\n", " ")))
    words: dict[str, _Word] = {}
    for reply in replies(run):
        text = _PREAMBLE.sub("", spelt_alike(reply[:_REPLY_CHARS].replace(HIDDEN, "")))
        for term, signs in _signs(text, question, asked, looked_up):
            score = sum(_WEIGHTS[sign] * amount for sign, amount in signs.items())
            sort = _sort_of(text, term) if signs["looked up"] else ""
            words.setdefault(term.key, _Word(text, term.start, term.end, score, sort))
    return words


def _sort_of(text: str, term: Term) -> str:
    if _in_date(text, term):
        return "date"
    if text.endswith(tuple("$€£¥₹"), 0, term.start):
        return "price"
    return "name" if text[term.start].isupper() and term.start else "other"


def _in_date(text: str, term: Term) -> bool:
    return bool(_DAY.search(text, max(term.start - 11, 0), term.end) or _DATE.match(text, term.start))


def _signs(
    text: str, question: str, asked: set[str], looked_up: set[str]
) -> Iterator[tuple[Term, dict[str, float]]]:
    """Each term that could be a fact, with the signs that it is one."""
    terms = _whole_terms(text)
    times = Counter(term.key for term in terms)
    wanted = next((answer for asks, answer in _ANSWERS.items() if asks.search(question)), None)
    names = [(range(*name.span()), keys_of(name[0])) for name in _NAME.finditer(text)]
    earlier = 0
    for term, following in zip_longest(terms, terms[1:]):
        before, written, after = text[: term.start], text[term.start : term.end], text[term.end :]
        is_day = bool(_DAY.search(before[-11:] + written))
        in_date, is_aside = _in_date(text, term), before.count("(") > before.count(")")
        if asked.issuperset(term.key.split()) or (_is_filler(text, term) and not in_date):
            continue
        capital = written[0].isupper() and not in_date
        name = next((keys for span, keys in names if term.start in span), [])
        is_number = written.lstrip("-")[:1].isdigit() and not is_day
        is_amount = is_number and _AMOUNT.search(f"{before[-2:]}#{after[:20]}")
        is_wider_place = capital and bool(_AFTER_A_PLACE.search(before[-40:]))
        signs: dict[str, float] = {
            "capital": capital,
            "number": is_number and not re.fullmatch(f"1|{YEAR}", written),
            "precise number": is_number and bool(re.search(r"[.,]\d|illion", written)),
            "unit": bool(re.search(r"(?:\d|illion|degrees) \Z", before[-8:])) and not is_number,
            "name of who": bool(name and _ASKS_WHO.match(question)),
            "in a name that was asked": not asked.isdisjoint(name),
            "nearly asked": _nearly_asked(term.key, asked),
            "wider place": is_wider_place * (-1 if _ASKS_REGION.search(question) else 1),
            "ends a clause": bool(_CLAUSE_END.match(after)),
            "describes the next": bool(
                not is_number and following and not _is_filler(text, following) and re.match(" [a-z]", after)
            ),
            "bold": before.count("**") % 2 and not _LABEL.match(after),
            "repeated": times[term.key] > 1,
            "what was asked for": bool(wanted and wanted.match(text, term.start)) and not is_day,
            "amount or code": bool((is_amount and not is_aside) or _WHOLE.fullmatch(written)),
            "looked up": looked_up.issuperset(term.key.split()),
            "aside": is_aside,
            "words before": math.log1p(earlier),
            "sentences before": min(len(_SENTENCE_END.findall(before)), 2),
        }
        yield term, signs
        earlier += not (name and re.match(" [A-ZÀ-Þ]", after))


def _whole_terms(text: str) -> list[Term]:
    wholes = [Term(" ".join(keys_of(whole[0])), *whole.span()) for whole in _WHOLE.finditer(text)]
    inside = {place for whole in wholes for place in range(whole.start, whole.end)}
    others = [term for term in terms_in(text) if term.start not in inside]
    return sorted([*wholes, *others], key=lambda term: term.start)


def _nearly_asked(key: str, asked: set[str]) -> bool:
    """Whether the user said it misspelt, or in another form."""
    from rapidfuzz.distance import OSA

    near = (word for word in asked if word[0] == key[0] and len(key) > 4 and key.isalpha())
    return any(key[:5] == word[:5] or OSA.distance(key, word) < 2 for word in near)


def _is_filler(text: str, term: Term) -> bool:
    """Whether it is a word that carries no answer, and isn't set off as one, as in "IS" or Vitamin C."""
    written = text[term.start : term.end]
    ends_clause = _CLAUSE_END.match(text, term.end) and not _INITIAL.match(text, term.start)
    if text[term.start - 1 : term.end + 1] == f'"{written}"' or (written.isupper() and ends_clause):
        return written in ("OK", "I")
    is_letter = len(written) == 1 and written.isascii() and written.isalpha()
    return is_letter or any(written.lower().removesuffix(end) in _filler() for end in ("", "s", "d", "ed"))


@cache
def _filler() -> set[str]:
    return set(Path(__file__).with_name("filler.txt").read_text("utf-8").split())
