"""What a provider's reason for ending a reply means. Importing, recording and replay all ask here."""

import re
from functools import lru_cache

# Letters only, since servers write end_turn, END_TURN, end-turn and endTurn.
_SUCCESS = {
    *("", "none", "null"),  # the server gave no reason
    *("stop", "stopsequence", "stoptoken", "eos", "eostoken", "eot", "end", "endturn", "endofturn", "normal"),
    *("complete", "completed", "done", "finish", "finished", "success", "succeeded"),
    *("toolcall", "toolcalls", "tooluse", "functioncall"),
}
_ENUM = re.compile(r"^(?:\w*reasons?\.|finish_reason_)")  # as in FinishReason.STOP
_BROKE_OFF = "broke off"
# Gateways pass on the words of the provider behind them, often with more of their own.
_UNFINISHED = {
    "error|abort|cancel|time_?out|insufficient|malformed": _BROKE_OFF,
    "filter|safety|recitation|prohibited|blocklist|spii|sensitive|guardrail|refusal": "was filtered",
    "length|max_?(?:output_?)?tokens|context_?window|incomplete|pause": "was cut off",
}


def finish_problem(reason: str | None) -> str | None:
    """What is wrong with a reply that ended so. Only no reason, or one known to mean success, is fine."""
    if not reason or not (what := _happened(reason)):
        return None
    return f"the model's reply {what} (finish reason {reason[:80]})"


def broke_off(reason: str | None) -> bool:
    """Whether it was the server that failed, so that asking again may help."""
    return _happened(reason or "") == _BROKE_OFF


@lru_cache(maxsize=256)
def _happened(reason: str) -> str | None:
    word = _ENUM.sub("", reason.strip().lower()).replace("-", "_")
    if word.replace("_", "").replace(" ", "") in _SUCCESS:
        return None
    found = (what for words, what in _UNFINISHED.items() if re.search(words, word))
    return next(found, "did not end normally")
