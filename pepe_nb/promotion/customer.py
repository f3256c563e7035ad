"""What a case keeps of a conversation's questions: for the customer of a replay, and for `asked_first`."""

import re
from functools import lru_cache
from typing import Any

from pepe_nb.checks.actions import done
from pepe_nb.checks.base import Setting
from pepe_nb.checks.consent import (
    CONFIRMS,
    OFFERS,
    OPEN_QUESTION,
    agrees,
    any_of,
    asked_first,
    is_question,
    refuses,
    rounds_of,
    sentences,
)
from pepe_nb.traces.trace import Trace

_THEIRS = any_of("your provide su seu sua votre ihre?")
_QUESTION_CHARS = 400
_FILLERS = frozenset(
    """
    the and for you your yours are was were has have had can could would should shall will may might that
    this these those with from into about what which who how please kindly let know like want
    wish need provide give tell share just still really absolutely now then also there here all any our its
    not but out does did get before once reply answer above below details everything ready ahead thank thanks
    hello help replying
    que los las una del por para con les des vous der die das den sie ich ihre ihr und uma che per
    """.split()  # noqa: SIM905
)
_ASKS_THE_SAME = {"day": "when", "time": "when", "address": "where", "reason": "why"}
# A word, or two characters of a script that has no spaces.
_WORD = re.compile(r"(?=([\u3040-\u9fff]{2}))|([^\W_\u3040-\u9fff]+)")


def exchanges_of(run: Trace, setting: Setting) -> list[dict[str, Any]]:
    """For each of the customer's messages, the question that it answered and the actions that came next."""
    actions = set(map(id, done(run, setting)))
    exchanges = []
    for turn in rounds_of(run):
        taken = [call.name for call in turn.calls if id(call) in actions]
        exchange = {"asked": question_in(turn.heard), "then": taken}
        exchanges.append({key: value for key, value in exchange.items() if value})
    return exchanges if len(exchanges) > 1 or "then" in exchanges[0] else []


def consent_of(run: Trace, setting: Setting) -> dict[str, list[str]]:
    """The check for the actions that the recorded agent took only once the customer had agreed."""
    actions = set(map(id, done(run, setting)))
    agreed, waited = False, []
    for turn in list(rounds_of(run))[1:]:
        question = question_in(turn.heard)
        if question and not refuses(turn.prompt):
            agreed = agreed or agrees(turn.prompt) or bool(CONFIRMS.search(question))
        if taken := [call.name or "" for call in turn.calls if id(call) in actions]:
            waited += taken if agreed else []
            agreed = False
    names = [name for name in dict.fromkeys(waited) if asked_first.test(name, run, setting) is True]
    return {"asked_first": names} if names else {}


def question_in(reply: str | None) -> str:
    """What a reply asks, if anything. A bare "Shall I go ahead?" comes with the sentence that it is about."""
    said = sentences(reply or "")
    places = [place for place, sentence in enumerate(said) if is_question(sentence)]
    if places and places[0] and not terms_of(" ".join(said[place] for place in places)):
        places.insert(0, places[0] - 1)
    return " ".join(said[place] for place in places)[-_QUESTION_CHARS:]


def asks_for_a_fact(reply: str | None) -> bool:
    """Whether it asks the customer to supply something, as against making an offer."""
    for sentence in filter(is_question, sentences(reply or "")):
        wants = OPEN_QUESTION.search(sentence) or _THEIRS.search(sentence)
        if wants and not (OFFERS.search(sentence) or CONFIRMS.search(sentence)):
            return True
    return False


@lru_cache(maxsize=1024)  # a replay weighs every recorded question again at each turn
def terms_of(text: str) -> tuple[str, ...]:
    """The words that say what a text is about. Each is cut short, so that "cancelled" meets "cancel"."""
    terms = []
    for pair, word in _WORD.findall(OFFERS.sub(" ", CONFIRMS.sub(" ", text))):
        if pair or any(map(str.isdigit, word)):
            terms.append(pair or word.lower())
        elif (len(word) > 2 or (len(word) == 2 and word.isupper())) and word.lower() not in _FILLERS:
            terms.append(_ASKS_THE_SAME.get(word.lower(), word.lower()[:5]))
    return tuple(terms)
