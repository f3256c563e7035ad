"""Reading what a source thought of a turn: a reward, a success flag, a thumb or a score."""

import re
from typing import Any

from pepe_nb.traces.label import SourceVerdict
from pepe_nb.traces.values import Record, first, label, number

# The first that gives a verdict wins.
_KEYS = (
    *("reward", "success", "passed", "resolved", "correct", "is_correct", "thumbs", "thumbs_up"),
    *("feedback", "user_feedback", "rating", "verdict", "label", "score"),
)
VERDICT_KEYS = frozenset(_KEYS)
_WORDS = {
    **dict.fromkeys(("good", "up", "thumbs_up", "thumbsup", "👍", "like", "liked", "helpful"), "good"),
    **dict.fromkeys(("true", "yes", "pass", "passed", "correct", "success"), "good"),
    **dict.fromkeys(("bad", "down", "thumbs_down", "thumbsdown", "👎", "dislike", "unhelpful"), "bad"),
    **dict.fromkeys(("false", "no", "fail", "failed", "incorrect", "failure"), "bad"),
}
# Words that are as often a classifier's answer, in a field such as `label`, as a verdict on it.
_WEAK_WORDS = {"positive": "good", "negative": "bad", "c": "good", "i": "bad"}
# A score is sometimes a count or a topic, and sometimes says that a fault is present.
_MEASURE = re.compile(
    r"latenc|duration|second|time|retr(y|ies)|count|length|token|cost|sentiment", re.IGNORECASE
)
_FAULT = re.compile(
    r"^(?!no[n_ -]|not).*(hallucinat|toxic|harmful|malicious|bias|error|fail|violat|unsafe|leak|inject|jailbr"
    r"|down|dislike|incorrect|frustrat)(?!.*free)",
    re.IGNORECASE,
)


def read_verdict(record: Record, whole: bool = False) -> SourceVerdict | None:
    """The verdict in a record's own fields, if one of them clearly says good or bad."""
    if VERDICT_KEYS.isdisjoint(record):
        return None
    for key in _KEYS:
        value, note = record.get(key), None
        if isinstance(value, dict):
            value, note = first(value, "value", "score", "rating", "thumbs"), label(value, "comment", "note")
        if key == "label" and str(value).strip().lower() not in ("good", "bad"):
            continue
        if key in ("rating", "score") and not isinstance(value, bool) and number(value) == 1:
            continue  # the best of 0 to 1, or the worst of 1 to 5
        if value is not None and (verdict := score_verdict(key, value, note, whole)):
            return verdict
    return None


def score_verdict(
    name: str, value: Any, note: str | None = None, whole: bool = False
) -> SourceVerdict | None:
    """One named score as a verdict. A number between the ends of its scale, or past them, gives none."""
    word = "_".join(str(value).lower().replace("-", " ").split())
    if (amount := number(value)) is None:
        said = _WORDS.get(word) or _WEAK_WORDS.get(word)
    elif name == "reward":
        said = "good" if amount >= 1 else "bad"
    else:
        said = {1.0: "good", 0.0: "bad", -1.0: "bad"}.get(amount)
    if said is None or _MEASURE.search(name):
        return None
    if _FAULT.search(name) and (amount is not None or word in ("true", "false", "yes", "no")):
        said = "bad" if said == "good" else "good"
    shown = f"{amount:g}" if isinstance(value, float) else value
    return SourceVerdict(label=said, note=note or f"{name}: {shown}", whole=whole, made_from=(name,))
