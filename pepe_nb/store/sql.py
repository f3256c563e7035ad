"""Passing lists and data to SQLite."""

import json
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, TypeVar

from pepe_nb.text import clean, hide, map_text, may_hold

T = TypeVar("T")

AMONG = "IN (SELECT value FROM json_each(?))"  # takes `among(values)`

_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=str).encode


def dumps(value: Any) -> str:
    return clean(_encode(value))


def safe_dumps(value: Any, secrets: list[str]) -> str:
    """JSON with these secrets hidden."""
    text = dumps(value)
    if found := may_hold(text, secrets):
        return dumps(map_text(json.loads(text), lambda part: hide(part, found)))
    return text


def among(values: Iterable[Any]) -> list[str]:
    return [dumps(list(values))]


def chunks(items: Iterable[T], size: int = 2000) -> Iterator[list[T]]:
    stream = iter(items)
    while chunk := list(islice(stream, size)):
        yield chunk
