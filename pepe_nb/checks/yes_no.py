"""Whether a reply answers yes or no. Without one of those words, only English can be read."""

import re

from pepe_nb.checks.consent import OPEN_QUESTION, any_of, sentences
from pepe_nb.checks.terms import keys_of

_SAYS = re.compile(
    r"""(?:^|[,:;-]\ |\bis\ )\W*
    (?: (?P<yes> yes\b(?!\ (?:and|or)\ no) | (?:yeah|yep|sim|sí|oui|ja|correct|true) (?=\W*$|\W*[,:;-]) )
      | (?:no|nope|não|non|nein|incorrect|false) (?=\W*$|\W*[,:;]|\W+-) )""",
    re.I | re.X,
)
_DENIES = any_of(
    r"""not \w+n't no never none neither nothing cannot unable unfortunately afraid exclude[sd] prohibited
    forbidden impossible ineligible unavailable unsupported lacks? expired"""
)
_DOES_NOT_KNOW = re.compile(
    r"\b(?:whether|depends|unclear|unsure|maybe|yes (?:and|or) no)\b"
    r"|\bI(?:'m| am| was| do| did| can| could|)(?: ?not|n?'t| unable to| have no)(?: able to| have| any)* "
    r"(?:know|sure|certain|tell|say|find|check|confirm|access|answer|help|idea|information)",
    re.I,
)
_SHORT_ANSWER = re.compile(
    r"(?:(?:it|you|they|we|there) (?:is|are|do|does|can|will)(?:n?'t| ?not)?|of course|absolutely|certainly)"
    r"(?: not)?\W*\Z|I'm afraid not",
    re.I,
)
_CLAUSE_END = re.compile(
    r"[,;:(]| - |\b(?:but|although|though|unless|except|if|as long as|provided|because|since|so|and"
    r"|with|at no)\b"
)
_VERB = "(?:is|are|am|was|were|do|does|did|has|have|can|could|will|would|should|may|must)(?:n?'t)?"
_ASKS = re.compile(
    rf"^\W*{_VERB} |[,;:] {_VERB} (?:I|we|you|it|they|there|this|that|my|our)\b|\bwhether\b", re.I
)
_REQUEST = re.compile(  # "Can you tell me the price?" asks for the price
    r"\b(?:you (?:please )?(?:tell|know|give|show|explain|list|find|check|look|help|remind|name|say)|I ask)\b"
    r"(?!.*\b(?:if|whether)\b)",
    re.I,
)
# What a reply may leave out when it restates a question: "my plan" is often "it" there.
_LEFT_OUT = re.compile(
    rf".*\b(?:whether|(?:know|me|check|wonder) if)\b|\b(?:my|our|your|the|this|that) \w+"
    rf"|\b(?:{_VERB}|an?|I|we|you|it|they|there|to|of|in|on|at|for|by|be|still|any)\b",
    re.I,
)


def answer_of(reply: str, question: str) -> str | None:
    """Its opening "yes" or "no" or, failing that, whether it restates what was asked or denies it."""
    statements = [each for each in sentences(reply[:4000]) if not each.endswith("?")]
    if not statements or (_DOES_NOT_KNOW.search(statements[0]) and not _SAYS.match(statements[0])):
        return None
    if said := _outright(statements):
        return said
    asked = set(keys_of(_LEFT_OUT.sub(" ", _asking(question))))

    def denies(clause: str) -> bool:
        return any(word == "not" or asked.isdisjoint(keys_of(word)) for word in _DENIES.findall(clause))

    clauses = [clause for each in statements for clause in _CLAUSE_END.split(each)]
    clause = max(clauses, key=lambda each: (len(asked.intersection(keys_of(each))), denies(each)))
    shared = asked.intersection(keys_of(clause))
    if shared and denies(clause):
        return "no"
    # That nothing is denied is too little: "It is closed" answers "Is it open?" too.
    if shared and shared == asked:
        return "yes"
    if _SHORT_ANSWER.match(clauses[0]):
        return "no" if denies(clauses[0]) else None if any(map(denies, statements)) else "yes"
    return None


def wants_yes_or_no(question: str, reply: str) -> bool:
    """Whether it asks that, and not for a choice or a favour. The reply's own word may show it."""
    asking = _asking(question)
    if _REQUEST.search(asking) or (OPEN_QUESTION.search(asking) and not _ASKS.search(asking)):
        return False
    return bool(
        _outright(sentences(reply)) or (_ASKS.search(asking) and not re.search(r"\bor\b(?! no)", asking))
    )


def _asking(question: str) -> str:
    return next((each for each in reversed(sentences(question)) if each.endswith("?")), question)


def _outright(statements: list[str]) -> str | None:
    found = next(filter(None, map(_SAYS.search, statements[:2])), None)
    return found and ("yes" if found["yes"] else "no")
