"""The facts by which conversations are compared, read without their text."""

import json
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import groupby
from typing import Any, NamedTuple

from pepe_nb.store.sql import AMONG, among, chunks
from pepe_nb.store.tables import Tables

_QUERY = f"""
    SELECT c.id, c.at, agent, model, outcome, seconds, cost, tools, meta
    FROM conversations c CROSS JOIN traces t ON thread = c.n CROSS JOIN contents b ON b.n = t.n
        CROSS JOIN shapes s ON s.n = shape
    WHERE c.id {AMONG} ORDER BY c.id, turn
"""


class Turn(NamedTuple):
    at: float | None  # when its conversation began
    agent: str | None
    model: str | None
    outcome: str
    seconds: float | None
    cost: float | None
    tools: list[str]
    meta: dict[str, Any]


def turns_of(both: list[Tables], ids: Iterable[str]) -> Iterator[tuple[str, list[Turn]]]:
    """Each of these conversations with its turns, in the order given."""
    names = cache(json.loads)

    def turn(row: tuple[Any, ...]) -> Turn:
        _, *columns, tools, meta = row
        return Turn._make([*columns, names(tools), json.loads(meta or "{}")])

    for chunk in chunks(ids):
        found: dict[str, list[Turn]] = {}
        for tables in reversed(both):  # the mirror has the newer copy
            with tables.database.read() as db:
                rows = db.execute(_QUERY, among(chunk)).fetchall()
            found |= {key: list(map(turn, turns)) for key, turns in groupby(rows, key=lambda row: row[0])}
        yield from ((key, found[key]) for key in chunk if key in found)
