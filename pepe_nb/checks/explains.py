"""The `explains` check: an agent that took no action says why.

There are too many good ways to say so, and this knows only the bad ones, in English.
"""

import re
from collections.abc import Callable, Iterator
from typing import Literal

from pepe_nb.checks.actions import done
from pepe_nb.checks.base import Setting, builtin, is_long
from pepe_nb.checks.grounded import SENTENCE_END
from pepe_nb.checks.replies import folded, plain, prompts, replies
from pepe_nb.checks.terms import WORD
from pepe_nb.text import shorten
from pepe_nb.tools.needless import hands_over
from pepe_nb.traces.step import Step
from pepe_nb.traces.trace import Trace

_FEWEST_OWN = 4  # words, unless one of them denies or asks
_TELLING = "no not none nothing cannot t unable already which what when who"
_OUTAGE = re.compile(
    r"\b(?:(?:is|are|seems|be)(?: currently| temporarily)? (?:down\b(?! to| by| from)|offline|not responding)"
    r"|(?:search|service|system|server|tool|database|api)s?(?: \w+){0,2} (?:unavailable|failed|timed out)"
    r"|(?:something|anything) went wrong|an? (?:\w+ )?error (?:has )?occurred|(?:internal|server) error"
    r"|technical (?:issue|problem|difficult)|try again later|traceback)",
    re.I,
)
_DONE = (
    "(?:(?:successfully|now|just|already) )*(booked|cancell?ed|refunded|updated|changed|modified|upgraded|"
    "downgraded|sent|issued|deleted|removed|added|created|scheduled|rescheduled|submitted|processed|saved|"
    "placed|paid|closed|reset)"
)
_I_DID = re.compile(rf"\b(?:I|we)(?:'ve| have)? {_DONE}\b", re.I)
_WAS_DONE = re.compile(
    rf"\b(?:ha(?:s|ve) (?:now )?been|(?:is|are)(?= now)|(?:was|were)(?= succ)) {_DONE}\b", re.I
)
_HEDGE = re.compile(
    r"\?|\b(?:if|whether|once|when|unless|until|after|could|would|no|none|neither|nothing|or)\b", re.I
)


@builtin("true", text=True, everyday=True, slow=is_long)
def explains(value: Literal[True], run: Trace, setting: Setting) -> bool | str:
    """With no action, the reply is no echo of the request, report of an outage, or claim to have acted."""
    if done(run, setting):
        return True
    said = list(map(plain, replies(run)))
    own, heard = (set(WORD.findall(folded("\n".join(texts)))) for texts in (said, prompts(run)))
    own -= heard
    if _OUTAGE.search(said[-1]):
        return f"no action was taken, and the reply reports an outage: {shorten(said[-1], 160)}"
    handed_over = any(call.ran and hands_over(call.name or "") for call in run.calls)
    if len(own) < _FEWEST_OWN and own.isdisjoint(_TELLING.split()) and not handed_over:
        return f"no action was taken, and the reply doesn't say why: {shorten(said[-1], 160)}"
    results = [call for call in run.calls if call.ran and not setting.kinds.rejected(call)]
    if run.tools_visible and (claim := next(claims_in("\n".join(said), lambda: results), None)):
        return f"no action was taken, but the reply says: {shorten(claim, 160)}"
    return True


def claims_in(reply: str, answered: Callable[[], list[Step]]) -> Iterator[str]:
    """The sentences that say something was done, but not "It has been cancelled" where a result says so."""
    for sentence in SENTENCE_END.split(reply):
        own, state = _I_DID.search(sentence), _WAS_DONE.search(sentence)
        if not (found := own or state) or _HEDGE.search(sentence):
            continue
        word = re.compile(rf"(?<![a-z]){found[1]}(?![a-z])", re.I)
        if own or not any(word.search(call.text or "") for call in answered()):
            yield sentence
