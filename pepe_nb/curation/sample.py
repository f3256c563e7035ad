"""A varied sample of what nobody has labelled yet."""

import heapq
import random
from collections import Counter
from dataclasses import replace
from itertools import chain, islice, zip_longest
from typing import Any

from pepe_nb.curation.flags import flag_columns
from pepe_nb.curation.topics import topic_column
from pepe_nb.home import Home
from pepe_nb.store.filters import TraceFilter
from pepe_nb.store.traces import Grain

_POOL = 1000  # at least so many are read for their flags, since reading a whole store takes long


def sample(home: Home, n: int, seed: int, per: Grain, where: TraceFilter) -> list[dict[str, Any]]:
    """Listing rows with their flags. Each has the tools, topic and flags that were shown least before it."""
    chance, store = random.Random(seed), home.traces
    where = replace(where, label="none" if where.label is None else where.label)
    topics = bool(store.topics.all())
    found = store.groups(
        lambda group: (group.topic or 0, group.agent or "", *sorted(group.tools)), where, per, topics=topics
    )
    groups, size = [found[key] for key in sorted(found)], max(_POOL, 2 * n)
    chance.shuffle(groups)
    in_turn = chain.from_iterable(zip_longest(*(members.shuffled(chance, size) for members in groups)))
    ids = list(islice(filter(None, in_turn), size))
    rows = (store.rows if per == "turn" else store.conversation_rows)(replace(where, ids=ids))
    described = flag_columns(home, topic_column(home, rows) if topics else rows)
    pool = [row for row in described if per == "conversation" or row["id"] in ids]
    pool.sort(key=lambda row: row["id"])
    chance.shuffle(pool)
    shown: Counter[Any] = Counter()

    def traits(index: int) -> list[Any]:
        row = pool[index]
        return [(row["agent"], frozenset(row["tools"])), row.get("topic") or 0, *(row["flags"] or [None])]

    def rank(index: int) -> tuple[float, int]:
        tools, topic, *flags = (1 / (1 + shown[trait]) for trait in traits(index))
        return -tools - topics * 2 * topic - max(flags), index

    queue = sorted(map(rank, range(len(pool))))
    chosen: list[dict[str, Any]] = []
    while queue and len(chosen) < n:
        _, index = first = heapq.heappop(queue)
        if first == rank(index):  # a rank only gets worse, so one that still holds is the best
            shown.update(traits(index))
            chosen.append(pool[index])
        else:
            heapq.heappush(queue, rank(index))
    return chosen
