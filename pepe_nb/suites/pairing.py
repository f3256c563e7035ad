"""Telling which case of one list is which of another, when cases have no ids of their own."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from pepe_nb.jsonio import digest

Likeness = Callable[[dict[str, Any]], Any]  # what two cases must share; None matches nothing


def pair(
    new: Sequence[dict[str, Any]],
    old: Sequence[dict[str, Any]],
    likenesses: Iterable[Likeness],
    found: dict[int, int] | None = None,
) -> dict[int, int]:
    """The place in `old` of each case of `new` that has one, by the surest likeness first.

    Cases that are alike pair off in order. Where old ones outnumber the new and differ from each other,
    there is no telling which is meant, and none is.

    Args:
        found: Pairs that are known already.
    """
    pairs = dict(found or {})
    for likeness in likenesses:
        free = _groups(old, likeness, set(pairs.values()))
        for key, places in _groups(new, likeness, set(pairs)).items():
            others = free.get(key, [])
            if len(others) <= len(places) or all(old[at] == old[others[0]] for at in others):
                pairs.update(zip(places, others, strict=False))
    return pairs


def _groups(cases: Sequence[dict[str, Any]], likeness: Likeness, taken: set[int]) -> dict[str, list[int]]:
    groups = defaultdict(list)
    for place, case in enumerate(cases):
        if place not in taken and (shared := likeness(case)) is not None:
            groups[digest(shared)].append(place)
    return groups
