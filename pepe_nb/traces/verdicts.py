"""Reading what a source thought of a turn: a reward, a success flag, a thumb or a score."""

import re
import unicodedata
from typing import Any

from pepe_nb.traces.label import SourceVerdict
from pepe_nb.traces.values import Record, fields, first, label, number

_KEYS = (
    *("reward", "passed", "resolved", "correct", "is_correct", "thumbs", "thumbs_up", "feedback"),
    *("user_feedback", "rating", "verdict", "human_verdict", "label", "human_label", "grade"),
    *("judgment", "judgement", "score"),
)
_HOLDERS = ("metadata", "meta")  # their fields count as the record's own
_FIELDS = frozenset(spelt for key in (*_KEYS, "success") for spelt in (key, key.capitalize()))
VERDICT_KEYS = _FIELDS.union(_HOLDERS)
_WORDS = {
    **dict.fromkeys(("good", "up", "thumbs_up", "thumbsup", "👍", "like", "liked", "helpful"), "good"),
    **dict.fromkeys(("true", "yes", "pass", "passed", "correct", "success"), "good"),
    **dict.fromkeys(("bad", "down", "thumbs_down", "thumbsdown", "👎", "dislike", "unhelpful"), "bad"),
    **dict.fromkeys(("false", "no", "fail", "failed", "incorrect", "failure"), "bad"),
}
# Words that are as often a classifier's answer, in a field such as `label`, as a verdict on it.
_WEAK_WORDS = {"positive": "good", "negative": "bad", "c": "good", "i": "bad"}
_PLAIN_WORDS = {"good", "bad", "pass", "passed", "fail", "failed", "correct", "incorrect"}
_FAILING_WORDS = {"bad", "fail", "failed", "failure", "incorrect", "wrong"}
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
    """The verdict in a record's own fields. Where they disagree, it is bad."""
    holders = [record, *(fields(record[key]) for key in _HOLDERS if key in record)]
    if all(map(_FIELDS.isdisjoint, holders)):
        return None
    given = [(str(key).lower(), value) for holder in holders for key, value in holder.items()]
    judging = sorted((pair for pair in given if pair[0] in _KEYS), key=lambda pair: _KEYS.index(pair[0]))
    if found := [verdict for key, value in judging if (verdict := _in_field(key, value, whole))]:
        return min(found, key=lambda verdict: verdict.label != "bad")
    verdict = _in_field("success", next((value for key, value in given if key == "success"), None), whole)
    if verdict is None or verdict.label == "bad":
        return verdict
    # Beside a field for a verdict or an error, or one that tells of failing, `success` is only a status.
    is_status = judging or any(key == "error" or _tells_of_failing(value) for key, value in given)
    return None if is_status else verdict


def _word(value: Any) -> str:
    """However a person typed it: "Bad.", "FAIL!" or "thumbs down"."""
    text = unicodedata.normalize("NFKC", str(value)).lower().replace("-", " ")
    return "_".join(text.split()).rstrip(".!")


def _tells_of_failing(value: Any) -> bool:
    if isinstance(value, dict):
        inner = read_verdict(value)
        return bool(inner and inner.label == "bad") or any(map(_tells_of_failing, value.values()))
    return isinstance(value, str) and _word(value) in _FAILING_WORDS


def _in_field(key: str, value: Any, whole: bool) -> SourceVerdict | None:
    note = None
    if isinstance(value, dict):
        value, note = first(value, "value", "score", "rating", "thumbs"), label(value, "comment", "note")
    if value is None or (key in ("label", "grade") and _word(value) not in _PLAIN_WORDS):
        return None  # any other label may be a classifier's answer
    if key in ("rating", "score") and not isinstance(value, bool) and number(value) == 1:
        return None  # the best of 0 to 1, or the worst of 1 to 5
    return score_verdict(key, value, note, whole)


def score_verdict(
    name: str, value: Any, note: str | None = None, whole: bool = False
) -> SourceVerdict | None:
    """One named score as a verdict. A number between the ends of its scale, or past them, gives none."""
    word = _word(value)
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
