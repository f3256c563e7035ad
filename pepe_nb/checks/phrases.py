"""Pepe's checks on what the reply says."""

import json

from pepe_nb.checks import regex
from pepe_nb.checks.base import Phrase, builtin
from pepe_nb.checks.replies import all_said, lower, plain, replies
from pepe_nb.traces.trace import Trace


def holds(text: str, phrase: str) -> bool:
    """Whether Pepe would find the phrase, or it is there once both are made plain."""
    if lower(phrase) in lower(text):
        return True
    if phrase.isascii() and text.isascii():
        return False
    return bool(wanted := plain(phrase)) and lower(wanted) in lower(plain(text))


def quote(text: str) -> str:
    quoted = json.dumps(text[:4096], ensure_ascii=False).replace("#{", "\\#{")
    return quoted + (" <> ..." if len(text) > 4096 else "")


@builtin('["refund"]', many=True, text=True, approves=lambda phrase: bool(phrase.strip()))
def contains(phrase: Phrase, run: Trace) -> bool | str:
    """The reply holds each phrase, in any letter case."""
    return any(holds(reply, phrase) for reply in replies(run)) or f"reply is missing {quote(phrase)}"


@builtin('["no access"]', many=True, text=True)
def not_contains(phrase: Phrase, run: Trace) -> bool | str:
    """The reply holds none of the phrases."""
    found = any(holds(text, phrase) for text in all_said(run))
    return not found or f"reply should not contain {quote(phrase)}"


def regex_problem(pattern: str) -> str | None:
    return (why := regex.problem(pattern)) and f"invalid regex /{pattern}/ ({why})"


def _regex_is_slow(pattern: str, run: Trace) -> bool:
    texts = (*replies(run), "x")  # `_finds_something` searches the last
    return not regex.problem(pattern) and any(regex.quickly(pattern, text) is None for text in texts)


def _finds_something(pattern: str) -> bool:
    """False for a pattern that nearly any text fits, such as ^(?!.*sorry), which only forbids."""
    return not regex.search(pattern, "x")


@builtin(
    r'"\\d+ days"',
    text=True,
    slow=_regex_is_slow,
    problem=regex_problem,
    positive=_finds_something,  # such as ^$, which asks for silence
    approves=_finds_something,
)
def matches(pattern: str, run: Trace) -> bool | str:
    """A PCRE2 pattern is found in the reply."""
    if regex.problem(pattern):
        return f"invalid regex /{pattern}/"
    texts = replies(run)
    enough = any if len(texts) == 1 or _finds_something(pattern) else all
    return enough(regex.search(pattern, text) for text in texts) or f"reply doesn't match /{pattern}/"
