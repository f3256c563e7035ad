"""What only some providers demand of a request: whose rule each is, and how a server says it was broken."""

import re
from enum import Enum

from pepe_nb.models.model import Model

_MISTRAL = r"(?:mi[sx]|code|dev|magi|mini|pix)s?tral"


class Rule(Enum):
    """The first pattern is for "provider address model". The second finds the rule behind any gateway."""

    SHORT_CALL_IDS = _MISTRAL, r"tool call id.*(?:length|a-z)"
    TAKING_TURNS = (
        f"{_MISTRAL}|gemini",
        r"unexpected role|roles must alternate|system message must be at the beginning"
        r"|(?:first message must use|must start with) (?:the|a) \W*user|function call turn comes immediately",
    )
    ALWAYS_REASONING = (
        r"^(?:deepseek|moonshot)|api\.(?:deepseek|moonshot)\.",
        r"reasoning_content.*(?:passed back|missing)|missing \W*reasoning_content",
    )
    GEMINI_SCHEMAS = r"gemini", r"function_?declarations"
    PLAIN_ARGUMENT_NAMES = r"claude", r"property keys should match"
    NO_EARLIER_REASONING = None, r"reasoning|thinking|signature|encrypted"
    NO_PHASES = None, r"\bphase\b"
    NO_CACHE_MARKS = None, r"cache_control|cache_?point|prompt.cach"


def rules_of(model: Model) -> frozenset[Rule]:
    if model.api == "local":
        return frozenset()
    who = f"{model.provider} {model.address} {model.model}".lower()
    return frozenset(rule for rule in Rule if rule.value[0] and re.search(rule.value[0], who))


def rules_named_in(complaint: str) -> list[Rule]:
    return [rule for rule in Rule if re.search(rule.value[1], complaint, re.IGNORECASE)]
