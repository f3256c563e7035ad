"""Passing lists and data to SQLite."""

import json
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, TypeVar

from pepe_nb.jsonio import dumps
from pepe_nb.text import hide, holds_key

T = TypeVar("T")

AMONG = "IN (SELECT value FROM json_each(?))"  # takes `among(values)`


def safe_dumps(value: Any, secrets: list[str]) -> str:
    """JSON with its keys hidden."""
    text = dumps(value)
    return dumps(hide(json.loads(text), secrets)) if holds_key(text, secrets) else text


def among(values: Iterable[Any]) -> list[str]:
    return [dumps(list(values))]


def chunks(items: Iterable[T], size: int = 2000) -> Iterator[list[T]]:
    stream = iter(items)
    while chunk := list(islice(stream, size)):
        yield chunk
