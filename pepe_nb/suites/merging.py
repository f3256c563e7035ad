"""Telling which case of one list is which of another, and merging suites and tool kinds by that."""

import json
import tomllib
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pepe_nb.checks.checks import CHECKS
from pepe_nb.checks.grading import asserts_nothing
from pepe_nb.errors import PepeError
from pepe_nb.jsonio import digest, read_bounded, same_json
from pepe_nb.suites import setups
from pepe_nb.suites.files import Entry, as_written, dump, label_of

Likeness = Callable[[Entry], Any]  # what two cases must share; None matches nothing

_ABSENT: Any = object()


class Merged(NamedTuple):
    """The merged file twice: with each conflict settled our way, and their way."""

    ours: bytes
    theirs: bytes
    conflicts: list[str]  # what is wrong with each of those cases or marks


def merge_suites(base: Path, ours: Path, theirs: Path, suite: Path) -> Merged:
    """Merge three versions of the file `suite`. `base` is empty if both sides made it."""
    written = [as_written(path) if path.stat().st_size else [] for path in (base, ours, theirs)]
    if not all(isinstance(entry, dict) for version in written for entry in version):
        raise PepeError(f"{suite} is not a list of cases.")
    # Which case holds a shared setup may have changed, and that is no edit.
    mine, other, conflicts = _merge(*setups.filled_in_together(written, suite))
    one, two = (dump(setups.said_once(side, written[1] + written[2], suite)[0]) for side in (mine, other))
    return Merged(one, two, conflicts)


def merge_marks(base: Path, ours: Path, theirs: Path) -> Merged:
    mine, other, conflicts = _merge(_lines(base), _lines(ours), _lines(theirs))
    one, two = ("".join(f"{entry['line']}\n" for entry in side).encode() for side in (mine, other))
    return Merged(one, two, conflicts)


def says_the_same(path: Path, suite: bytes) -> bool:
    try:
        return same_json(as_written(path), json.loads(suite))
    except PepeError:
        return False


def _lines(path: Path) -> list[Entry]:
    try:
        lines = read_bounded(path, "Use patterns.").decode("utf-8-sig").splitlines()
        return [{"name": next(iter(tomllib.loads(line)), line), "line": line} for line in lines]
    except ValueError as error:
        raise PepeError(f"a line is not a mark ({error}).") from None


def pair(
    new: Sequence[Entry],
    old: Sequence[Entry],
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


def _groups(cases: Sequence[Entry], likeness: Likeness, taken: set[int]) -> dict[str, list[int]]:
    groups = defaultdict(list)
    for place, case in enumerate(cases):
        if place not in taken and (shared := likeness(case)) is not None:
            groups[digest(shared)].append(place)
    return groups


def _by(*keys: str) -> Likeness:
    """Two cases from different traces are never the same case, whatever else they share."""
    return lambda entry: (
        [entry.get(key) for key in ("from_trace", *keys)] if any(entry.get(key) for key in keys) else None
    )


_SURE: list[Likeness] = [
    lambda entry: entry,
    _by("name", "prompt", "agent", "history", "later_prompts", "meta", "from_trace"),
    _by("from_trace"),
]
_EDITED = [_by("name", "prompt"), _by("name"), _by("prompt")]


def pair_cases(new: Sequence[Entry], old: Sequence[Entry]) -> dict[int, int]:
    """The place in `old` of each case of `new` that is the same case, edited or not."""
    return pair(new, old, [*_SURE, *_EDITED])


def _merge(
    base: list[Entry], ours: list[Entry], theirs: list[Entry]
) -> tuple[list[Entry], list[Entry], list[str]]:
    # A case is known by its place in the base, or if it is new, by a number past those.
    our_ids = pair_cases(ours, base)
    their_ids = pair_cases(theirs, base)
    our_new = [place for place in range(len(ours)) if place not in our_ids]
    their_new = [place for place in range(len(theirs)) if place not in their_ids]
    twins = pair([theirs[at] for at in their_new], [ours[at] for at in our_new], _SURE)
    our_ids |= {at: len(base) + number for number, at in enumerate(our_new)}
    their_ids |= {at: len(base) + twins.get(n, len(our_new) + n) for n, at in enumerate(their_new)}
    mine = {our_ids[place]: entry for place, entry in enumerate(ours)}
    other = {their_ids[place]: entry for place, entry in enumerate(theirs)}

    our_way, their_way, conflicts = [], [], []
    for key in merged_order(list(mine), list(other), len(base)):
        was = base[key] if key < len(base) else _ABSENT
        sides = mine.get(key, _ABSENT), other.get(key, _ABSENT)
        one, two = _settle(was, *sides)
        if all(map(_has_checks, sides)) and not (_has_checks(one) and _has_checks(two)):
            one, two = one | {"expect": sides[0]["expect"]}, two | {"expect": sides[1]["expect"]}
            conflicts.append(f"each side removed checks of {label_of(one)}, which would leave it with none")
        elif not same_json(one, two):
            conflicts.append(f"both sides changed {label_of(two if one is _ABSENT else one)}")
        our_way += [] if one is _ABSENT else [one]
        their_way += [] if two is _ABSENT else [two]
    return our_way, their_way, conflicts


def _has_checks(case: Any) -> bool:
    """git runs this without the user's own checks, and any of those counts as one."""
    expect = case.get("expect") if isinstance(case, dict) else None
    if not isinstance(expect, dict):
        return False
    return any(expect[key] is not None for key in expect.keys() - CHECKS) or not asserts_nothing(expect)


def _settle(base: Any, ours: Any, theirs: Any) -> tuple[Any, Any]:
    """The merged value our way and their way, which differ only where both sides changed one thing."""
    if same_json(ours, theirs) or same_json(base, theirs):
        return ours, ours
    if same_json(base, ours):
        return theirs, theirs
    if not all(isinstance(value, dict) for value in (base, ours, theirs)):
        return ours, theirs
    both = {key: _settle(*(side.get(key, _ABSENT) for side in (base, ours, theirs))) for key in ours | theirs}
    one, two = ({key: way[side] for key, way in both.items() if way[side] is not _ABSENT} for side in (0, 1))
    return one, two


def merged_order(ours: list[int], theirs: list[int], old: int) -> list[int]:
    """Our order, unless only they moved cases. The other side's cases go before what followed them there."""
    kept = [key for key in ours if key < old]
    moved = [key for key in theirs if key < old]
    lead, follow = (theirs, ours) if kept == sorted(kept) and moved != sorted(moved) else (ours, theirs)
    led, waiting = set(lead), list[int]()
    before: dict[int, list[int]] = {}
    for key in follow:
        if key in led:
            before[key], waiting = waiting, []
        else:
            waiting.append(key)
    return [each for key in lead for each in (*before.get(key, ()), key)] + waiting
