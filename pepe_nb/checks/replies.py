"""The text that checks read, in a turn or in a whole conversation, and Pepe's checks on it."""

import json
import re
import unicodedata

from pepe_nb.checks import regex
from pepe_nb.checks.base import Phrase, builtin
from pepe_nb.traces.conversation import is_conversation_id
from pepe_nb.traces.trace import Trace

_PLAIN = {
    **dict.fromkeys("\u2018\u2019\u201a\u201b\u2032\u02b9\u02bb\u02bc\u00b4\u2039\u203a", "'"),
    **dict.fromkeys("\u201c\u201d\u201e\u201f\u2033\u00ab\u00bb", '"'),
    **dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2015\u2212\u2043", "-"),
    **dict.fromkeys("\u00ad\u200b\u200c\u200d\u200e\u200f\u2060\ufeff", ""),  # these can't be seen
    **dict.fromkeys("\u1680\u2028\u2029", " "),  # NFKC does the other spaces
}
_TYPOGRAPHIC = re.compile(f"[{''.join(_PLAIN)}]")


def lower(text: str) -> str:
    # Pepe lowers one code point at a time. Capital sigma is the only one that str.lower reads in context.
    return text.replace("Σ", "σ").lower()


def plain(text: str) -> str:
    """The text in NFKC, with typographic quotes, hyphens and spaces as a keyboard types them."""
    if text.isascii():
        return text

    def typed(text: str) -> str:
        return _TYPOGRAPHIC.sub(lambda found: _PLAIN[found[0]], text)

    # NFKC takes some of these apart, and makes others.
    return typed(unicodedata.normalize("NFKC", typed(text)))


def folded(text: str) -> str:
    return " ".join(plain(text).casefold().split())


def replies(run: Trace) -> list[str]:
    """A turn's reply, or the reply of each turn of a conversation that has one. Never an empty list."""
    if not is_conversation_id(run.id):
        return [run.reply or ""]
    found = [""]
    for step in run.steps:
        if step.kind == "user" and not step.nested:
            found.append("")
        elif step.kind == "assistant" and not step.nested and step.text:
            found[-1] = step.text
    found[-1] = run.reply or found[-1]
    return [reply for reply in found if reply.strip()] or [""]


def prompts(run: Trace) -> list[str]:
    """All that the user said."""
    return [run.prompt or "", *(step.text or "" for step in run.steps if step.kind == "user")]


def is_silent(run: Trace) -> bool:
    """Whether there is no reply, or a replayed turn with neither words nor calls. A log may just end."""
    if not plain(replies(run)[-1]).strip():
        return True
    if run.source != "eval" or not is_conversation_id(run.id):
        return False
    answered = [False]
    for step in run.steps:
        if step.kind == "user" and not step.nested:
            answered.append(False)
        elif step.kind == "tool" or (step.kind == "assistant" and (step.text or "").strip()):
            answered[-1] = True
    return not all(answered)


def all_said(run: Trace) -> list[str]:
    """The replies and, in a conversation, the remarks that came with tool calls."""
    if not is_conversation_id(run.id):
        return [run.reply or ""]
    said = (step.text for step in run.steps if step.kind == "assistant" and not step.nested)
    return [*filter(None, said), run.reply or ""]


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
    problem=regex.problem,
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
