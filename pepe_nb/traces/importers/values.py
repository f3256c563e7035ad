"""Reading single values from other tools' records, where any field may be missing or of another type."""

import math
import re
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

from pepe_nb.jsonio import try_json
from pepe_nb.traces.trace import as_text

Record = dict[str, Any]

# What a record of an unforeseen shape can raise while it is read.
MALFORMED = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError)

_FAILED = ("error", "errored", "failed", "failure", "cancelled", "canceled", "timeout", "expired")
_YEAR_5000 = 95_617_584_000
_RANDOM_ID = re.compile(r"[0-9A-Za-z+/]{16}|[0-9a-f]{8}(-[0-9a-f]{4}){3}")


def fields(value: Any) -> Record:
    """A dict itself, a framework object's attributes, or else nothing."""
    return value if isinstance(value, dict) else getattr(value, "__dict__", None) or {}


def listed(value: Any) -> list[Any]:
    if value is None:
        return []
    return list(value) if isinstance(value, list | tuple) else [value]


def first(record: Record, *keys: str) -> Any:
    """The value under the first of `keys` that has one."""
    for key in keys:
        if (value := record.get(key)) is not None and value != "":
            return value
    return None


def label(record: Record, *keys: str) -> str | None:
    """A name or an id, as text."""
    value = first(record, *keys)
    return str(value) if isinstance(value, str | int | float) else None


def decoded(value: Any) -> Any:
    """Undo JSON encoding, even twice over. Plain text, `42` included, stays text."""
    while isinstance(value, str) and value.lstrip()[:1] in ("{", "[", '"'):
        if (inner := try_json(value)) is None:
            break
        value = inner
    return value


def unquoted(value: Any) -> str:
    """A payload as text. JSON keeps its spelling; only the encoding of text as a JSON string is undone."""
    while isinstance(value, str) and value.startswith('"') and isinstance(inner := try_json(value), str):
        value = inner
    return as_text(value)


def is_unique(source_id: str) -> bool:
    """Whether an id looks random, so that no other file can hold it for another run."""
    return len(source_id) <= 64 and len(set(source_id)) > 5 and bool(_RANDOM_ID.search(source_id))


def number(value: Any) -> float | None:
    try:
        amount = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return amount if math.isfinite(amount) else None


def count(value: Any) -> int | None:
    amount = None if value is None else number(value)
    return int(amount) if amount is not None and 0 <= amount < 2**40 else None


def total(amounts: Iterable[Any]) -> Any:
    known = [amount for amount in amounts if amount is not None]
    return sum(known) if known else None


def seconds(value: Any) -> float | None:
    """Seconds since 1970, from ISO 8601 or from a count of any unit down to nanoseconds."""
    if value is None:
        return None
    if isinstance(value, list | tuple) and len(value) == 2:  # JavaScript's [seconds, nanoseconds]
        value = (number(value[0]) or 0) + (number(value[1]) or 0) / 1e9
    if (amount := number(value)) is None:
        try:
            when = datetime.fromisoformat(str(value))
            amount = (when if when.tzinfo else when.replace(tzinfo=UTC)).timestamp()
        except ValueError:
            return None
    while amount > _YEAR_5000:
        amount /= 1000
    return amount if amount > 0 else None


def moment(value: Any) -> datetime | None:
    stamp = seconds(value)
    return None if stamp is None else datetime.fromtimestamp(stamp, UTC)


def error_text(value: Any) -> str | None:
    """What an `error` field says, or None if it reports nothing."""
    if not value:
        return None
    if value is True:
        return "the source marks it as failed"
    return label(fields(value), "message") or as_text(value)


def failure(record: Record) -> str | None:
    """The error or the failed status that a log record reports."""
    if text := error_text(first(record, "error", "exception")):
        return text
    status = first(record, "status_code", "statusCode", "status")
    if 300 <= (count(status) or 0) < 600:
        return f"HTTP status {count(status)}"
    if isinstance(status, str) and status.lower() in _FAILED:
        return f"the source gives its status as {status}"
    return None


def low_score(record: Record) -> str | None:
    """A benchmark's verdict that the run did not do its task."""
    if (reward := number(record.get("reward"))) is not None and reward < 1:
        return f"the source gives it a reward of {reward:g}"
    return error_text(record.get("success") is False)


def tokens(usage: Any) -> tuple[int | None, int | None]:
    """Tokens in and out, from any provider's usage object."""
    if not (usage := fields(usage)):
        return None, None
    read = count(first(usage, *_TOKENS_IN))
    if read is not None and "prompt_tokens" not in usage:  # Anthropic counts cached input apart
        read += sum(count(usage.get(f"cache_{kind}_input_tokens")) or 0 for kind in ("read", "creation"))
    wrote = count(first(usage, *_TOKENS_OUT))
    return (read, wrote) if read or wrote else (None, None)


_TOKENS_IN = ("prompt_tokens", "input_tokens", "promptTokens", "inputTokens", "prompt_token_count", "input")
_TOKENS_OUT = (
    *("completion_tokens", "output_tokens", "completionTokens", "outputTokens"),
    *("candidates_token_count", "output"),
)
