"""What a case asks of the reply: an answer's facts or, if an action was asked for, why none was taken."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from pepe_nb.checks.actions import done
from pepe_nb.checks.base import Setting
from pepe_nb.checks.consent import sentences
from pepe_nb.checks.facts import facts, has_fact
from pepe_nb.checks.replies import prompts, replies
from pepe_nb.checks.terms import keys_of
from pepe_nb.promotion.customer import asks_for_a_fact
from pepe_nb.promotion.facts import looked_up_in
from pepe_nb.tools.evidence import CHANGES, name_words, words_of
from pepe_nb.traces.trace import Trace

_MOST_WORDS = 10
_NOTHING_TO_DO = {"no", "none", "nothing"}
_FEWEST_IN_TALK = 3  # long conversations that share fewer words share them by chance
# What comes before the verb of a request. "Can I cancel?" and "How do I cancel?" ask for an answer.
_REQUEST = re.compile(
    r"(?:^|[.!?,;]\s+|\b(?:and|then|please|(?:can|could|would|will) you|(?:want|need|like|have|wish|trying) "
    r"(?:you )?to|help)\s+)(?=(?:(?:please|also|just|me) )*(\w+))",
    re.M,
)
_MORE_VERBS = words_of("delay downgrade draw fix plot postpone reassign return switch upgrade")
_PASSIVE_REQUEST = re.compile(
    r"\b(?:needs? to|has to|have to|should|must) be \w+ed\b|\byou do (?:that|this|it)\b|\bget rid of"
)
_SUBJECT = re.compile(r"[^\W_]{4,}|(?<=[a-z] )[A-Z][a-z]{2}")  # a short word only if it is a name
_NO_SUBJECT = words_of(
    """about after also anything because been before being could does down from have hello help here into just
    know like more need okay only other please provide really should some sorry sure than thank thanks that
    their them then there these they this those very want were what when where which will with would your"""
)
_AMOUNT = re.compile(r"(?:[$€£¥₹]|\b(?:USD|EUR|GBP)) ?(\d+(?:,\d{3})*(?:\.\d+)?)")


def facts_of_inaction(good: Sequence[Trace]) -> list[Any] | None:
    """A value for the `facts` check, for runs that were asked to act and didn't, if any can be found.

    Where a lookup showed why an action wasn't allowed, the reply must give something of what it showed.
    The many ways to say that there was nothing to do share only their subject.
    """
    # "No events found" from `search_events` tells nothing by its "events".
    tools = Trace(reply=" ".join(word for name in good[0].tools for word in name_words(name)))
    found = [word for word in looked_up_in(good[0]) if facts.test(word, tools) is not True]
    reasons = [word for word in found if all(facts.test(word, run) is True for run in good)][:_MOST_WORDS]
    said = {word for run in good for word in re.findall(r"\w+", " ".join(replies(run)).lower())}
    if reasons and said.isdisjoint(_NOTHING_TO_DO) and not any(prompts(run)[1:] for run in good):
        return [reasons] if reasons[1:] else reasons
    return [subjects] if (subjects := _subjects(good)) else None


def wants_an_answer(run: Trace, *, can_act: bool) -> bool:
    """Whether the user came for information, and not to have something done."""
    opening, *later = prompts(run)
    if not (can_act or asks_for_a_fact(run.reply)):  # one that asks for details may act once it has them
        return True
    if later:  # such talk wanders, and no word of it is sure to come again
        return False
    verbs = set(_REQUEST.findall(opening.lower()))
    return verbs.isdisjoint(CHANGES | _MORE_VERBS) and not _PASSIVE_REQUEST.search(opening.lower())


def amount_reported(runs: Sequence[Trace], setting: Setting) -> float | None:
    """The largest amount that each run worked out by itself, and told the user as it acted."""
    shared: set[float] | None = None
    for run in runs:
        if not (taken := done(run, setting)):
            return None
        first = next(place for place, step in enumerate(run.steps) if step is taken[0])
        after = max((place for place, step in enumerate(run.steps[:first]) if step.kind == "user"), default=0)
        after = max(after - 1, 0)  # the reply that the user answered
        said = " ".join(
            [*(step.text or "" for step in run.steps[after:] if step.kind == "assistant"), run.reply or ""]
        )
        given = [run.system_prompt or "", *prompts(run), *(f"{call.args} {call.text}" for call in taken)]
        shown = set(map(_number, re.findall(r"\d+(?:,\d{3})*(?:\.\d+)?", " ".join(given))))
        own = set(map(_number, _AMOUNT.findall(said))) - shown
        shared = own if shared is None else shared & own
    return max(shared or (), default=None)


def _number(written: str) -> float:
    value = float(written.replace(",", ""))
    return int(value) if value.is_integer() else value


def _subjects(runs: Sequence[Trace]) -> list[str]:
    """Words of the request that every run's replies take up, and of what they end by asking for."""
    said = [set(keys_of("\n".join(replies(run)))) for run in runs]
    questions = filter(asks_for_a_fact, sentences(runs[0].reply or ""))
    asked = " ".join([*questions, *(prompt for run in runs for prompt in prompts(run))])
    words = Counter(word for word in _SUBJECT.findall(asked) if word.lower() not in _NO_SUBJECT)
    shared: dict[frozenset[str], str] = {}
    for word, _ in words.most_common():
        if (keys := frozenset(keys_of(word))) and all(keys <= own for own in said):
            shared.setdefault(keys, word)
    chosen = list(shared.values())[:_MOST_WORDS]
    least = _FEWEST_IN_TALK if len(prompts(runs[0])) > 1 else 1
    # A subject is taken up whether or not it is denied, as in "I can't cancel".
    either = chosen + [f"not {word}" for word in chosen if not all(has_fact(run, word) for run in runs)]
    return either if len(chosen) >= least and all(facts.test([either], run) is True for run in runs) else []
