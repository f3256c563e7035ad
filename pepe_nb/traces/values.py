"""Reading single values from other tools' records, where any field may be missing or of another type."""

import math
import re
from bisect import bisect
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from functools import cache
from typing import Any

from pepe_nb.jsonio import try_json
from pepe_nb.traces.step import as_text

Record = dict[str, Any]
SECOND = 10**9

# What a record of an unforeseen shape can raise while it is read.
MALFORMED = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError)

_FAILED = ("error", "errored", "failed", "failure", "cancelled", "canceled", "timeout", "expired")
_ABOUT_FAILURE = {"error", "exception", "status_code", "statusCode", "status", "type"}
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_YEAR_2262 = 2**63  # where pandas' timestamps end
_UNITS = (SECOND, 10**6, 1000, 1)
_LARGEST = [_YEAR_2262 // unit for unit in _UNITS[:-1]]  # the count from which the next unit is meant
_RANDOM_ID = re.compile(r"[0-9A-Za-z+/]{16}|[0-9a-f]{8}(-[0-9a-f]{4}){3}")
_WORDS = re.compile(r"(?:[A-Z]?[a-z]{2,}+|[_. -])++")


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
        if key in record:
            if type(value := record[key]) is str:
                if value:
                    return value
            elif isinstance(value, (str, int, float)) and value != "":
                return str(value)
    return None


def either(record: Record, key: str) -> Any:
    """The value under a snake_case key or its camelCase twin, as Google's SDKs write both."""
    return first(record, key, _camel_case(key))


@cache
def _camel_case(key: str) -> str:
    head, *rest = key.split("_")
    return head + "".join(map(str.title, rest))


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
    return 16 <= len(source_id) <= 64 and len(set(source_id)) > 5 and bool(_RANDOM_ID.search(source_id))


def is_unique_session(name: str | None) -> bool:
    """Whether it is one session anywhere. Words such as `defaultConversation` are not, however long."""
    return name is not None and is_unique(name) and not _WORDS.fullmatch(name)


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
    whole = None
    for amount in amounts:
        if amount is not None:
            whole = amount if whole is None else whole + amount
    return whole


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
    stamp = amount * (unit or _UNITS[bisect(_LARGEST, amount)])
    return round(stamp) if 0 < stamp < _YEAR_2262 else None


def moment(value: Any, unit: int | None = None) -> datetime | None:
    stamp = nanoseconds(value, unit)
    return None if stamp is None else _EPOCH + timedelta(0, 0, (stamp + 500) // 1000)


def error_text(value: Any) -> str | None:
    """What an `error` field says, or None if it reports nothing."""
    if not value:
        return None
    if value is True:
        return "the source marks it as failed"
    return label(fields(value), "message") or as_text(value)


def failure(record: Record) -> str | None:
    """The error or the failed status that a log record reports."""
    if _ABOUT_FAILURE.isdisjoint(record):
        return None
    if text := error_text(first(record, "error", "exception")):
        return text
    status = first(record, "status_code", "statusCode", "status", "type")
    if 300 <= (count(status) or 0) < 600:
        return f"HTTP status {count(status)}"
    if isinstance(status, str) and status.lower() in _FAILED:
        return f"the source gives its status as {status}"
    return None
