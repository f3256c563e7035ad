"""Reading single values from other tools' records, where any field may be missing or of another type."""

import math
import re
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import Any

from pepe_nb.jsonio import try_json
from pepe_nb.traces.step import as_text

Record = dict[str, Any]
SECOND = 10**9

# What a record of an unforeseen shape can raise while it is read.
MALFORMED = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError)

_FAILED = ("error", "errored", "failed", "failure", "cancelled", "canceled", "timeout", "expired")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_YEAR_2262 = 2**63  # where pandas' timestamps end
_RANDOM_ID = re.compile(r"[0-9A-Za-z+/]{16}|[0-9a-f]{8}(-[0-9a-f]{4}){3}")


def fields(value: Any) -> Record:
    """A dict itself, a framework object's attributes, or else nothing."""
    if isinstance(value, dict):
        return value
    return {} if value is None else getattr(value, "__dict__", None) or {}


def listed(value: Any) -> list[Any]:
    if value is None:
        return []
    return list(value) if isinstance(value, (list, tuple)) else [value]


def first(record: Record, *keys: str) -> Any:
    """The value under the first of `keys` that has one."""
    for key in keys:
        if key in record and (value := record[key]) is not None and value != "":
            return value
    return None


def label(record: Record, *keys: str) -> str | None:
    """A name or an id, as text."""
    for key in keys:
        if key in record and isinstance(value := record[key], (str, int, float)) and value != "":
            return str(value)
    return None


def either(record: Record, key: str) -> Any:
    """The value under a snake_case key or its camelCase twin, as Google's SDKs write both."""
    head, *rest = key.split("_")
    return first(record, key, head + "".join(map(str.title, rest)))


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
    if value is None:
        return None
    try:
        amount = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return amount if math.isfinite(amount) else None


def count(value: Any) -> int | None:
    amount = number(value)
    return int(amount) if amount is not None and 0 <= amount < 2**40 else None


def total(amounts: Iterable[Any]) -> Any:
    known = [amount for amount in amounts if amount is not None]
    return sum(known) if known else None


def nanoseconds(value: Any, unit: int | None = None) -> int | None:
    """Nanoseconds since 1970, from ISO 8601 or from a count. Without a `unit`, the count's size tells it."""
    if value is None:
        return None
    if type(value) is int:
        return _scaled(value, unit)
    if isinstance(value, list) and len(value) == 2:  # JavaScript's [seconds, nanoseconds]
        value, unit = (count(value[0]) or 0) * SECOND + (count(value[1]) or 0), 1
    if (amount := number(value)) is None:
        try:
            when = datetime.fromisoformat(str(value))
        except ValueError:
            return None
        amount = ((when if when.tzinfo else when.replace(tzinfo=UTC)) - _EPOCH) // _MICROSECOND
        unit = 1000
    elif str(value).isdecimal():
        amount = int(value)  # a float would lose the order of spans that start close together
    return _scaled(amount, unit)


def _scaled(amount: float, unit: int | None) -> int | None:
    for size in [unit] if unit else (SECOND, 10**6, 1000, 1):
        if 0 < amount * size < _YEAR_2262:
            return round(amount * size)
    return None


def moment(value: Any, unit: int | None = None) -> datetime | None:
    stamp = nanoseconds(value, unit)
    return None if stamp is None else _EPOCH + (stamp + 500) // 1000 * _MICROSECOND


def error_text(value: Any) -> str | None:
    """What an `error` field says, or None if it reports nothing."""
    if not value:
        return None
    if value is True:
        return "the source marks it as failed"
    return label(fields(value), "message") or as_text(value)


def failure(record: Record) -> str | None:
    """The error or the failed status that a log record reports."""
    if not record:
        return None
    if text := error_text(first(record, "error", "exception")):
        return text
    status = first(record, "status_code", "statusCode", "status", "type")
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
    """Tokens in and out, from any provider's usage object. Cached input and reasoning are included."""
    if not (usage := fields(usage)):
        return None, None
    read, wrote = count(first(usage, *_TOKENS_IN)), count(first(usage, *_TOKENS_OUT))
    stated = count(first(usage, "total_tokens", "totalTokens", "total_token_count", "totalTokenCount"))
    if read is not None and "prompt_tokens" not in usage and stated != read + (wrote or 0):
        read += sum(count(usage.get(key)) or 0 for key in _INPUT_APART)
    if thoughts := count(first(usage, "thoughts_token_count", "thoughtsTokenCount")):
        wrote = (wrote or 0) + thoughts
    elif "prompt_tokens" in usage and read and wrote is not None and stated:
        wrote = max(wrote, stated - read)  # some servers leave reasoning out of the completion's count
    return (read, wrote) if read or wrote else (None, None)


def cached_tokens(usage: Any) -> int | None:
    """How many of the input tokens came from the provider's cache."""
    usage = fields(usage)
    details = fields(first(usage, "prompt_tokens_details", "input_tokens_details", "input_token_details"))
    return count(first(details, "cached_tokens", "cache_read") or first(usage, *_CACHED))


_TOKENS_IN = (
    *("prompt_tokens", "input_tokens", "promptTokens", "inputTokens"),
    *("prompt_token_count", "promptTokenCount", "input"),
)
_TOKENS_OUT = (
    *("completion_tokens", "output_tokens", "completionTokens", "outputTokens"),
    *("candidates_token_count", "candidatesTokenCount", "output"),
)
# Anthropic, Bedrock and Gemini count these beside the input, not in it.
_INPUT_APART = (
    *("cache_read_input_tokens", "cache_creation_input_tokens", "cacheReadInputTokens"),
    *("cacheWriteInputTokens", "tool_use_prompt_token_count", "toolUsePromptTokenCount"),
    *("cacheReadInputTokenCount", "cacheWriteInputTokenCount"),
)
_CACHED = (
    *("cache_read_input_tokens", "cacheReadInputTokens", "cached_content_token_count"),
    "cacheReadInputTokenCount",
    *("cachedContentTokenCount", "cache_read_tokens", "cached_input_tokens", "cached_tokens"),
)
