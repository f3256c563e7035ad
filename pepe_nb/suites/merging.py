"""A three-way merge of a suite case by case, and of the tool kinds mark by mark."""

import json
import tomllib
from pathlib import Path
from typing import Any, NamedTuple

from pepe_nb.errors import PepeError
from pepe_nb.jsonio import read_bounded, same_json
from pepe_nb.suites import setups
from pepe_nb.suites.files import Entry, as_written, dump
from pepe_nb.suites.pairing import Likeness, pair
from pepe_nb.text import shorten

_ABSENT: Any = object()


class Merged(NamedTuple):
    """The merged file twice: with each conflict settled our way, and their way."""

    ours: bytes
    theirs: bytes
    conflicts: list[str]  # the names of those cases or marks


def merge_suites(base: Path, ours: Path, theirs: Path, suite: Path) -> Merged:
    """Merge three versions of the file `suite`. `base` is empty if both sides made it."""
    written = [as_written(path) if path.stat().st_size else [] for path in (base, ours, theirs)]
    everything = [entry for version in written for entry in version]
    if not all(isinstance(entry, dict) for entry in everything):
        raise PepeError(f"{suite} is not a list of cases.")
    # Which case holds a shared setup may have changed, and that is no edit.
    whole = iter(setups.filled_in(everything, suite))
    mine, other, conflicts = _merge(*([next(whole) for _ in version] for version in written))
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


def _merge(
    base: list[Entry], ours: list[Entry], theirs: list[Entry]
) -> tuple[list[Entry], list[Entry], list[str]]:
    # A case is known by its place in the base, or if it is new, by a number past those.
    our_ids = pair(ours, base, [*_SURE, *_EDITED])
    their_ids = pair(theirs, base, [*_SURE, *_EDITED])
    our_new = [place for place in range(len(ours)) if place not in our_ids]
    their_new = [place for place in range(len(theirs)) if place not in their_ids]
    twins = pair([theirs[at] for at in their_new], [ours[at] for at in our_new], _SURE)
    our_ids |= {at: len(base) + number for number, at in enumerate(our_new)}
    their_ids |= {at: len(base) + twins.get(n, len(our_new) + n) for n, at in enumerate(their_new)}
    mine = {our_ids[place]: entry for place, entry in enumerate(ours)}
    other = {their_ids[place]: entry for place, entry in enumerate(theirs)}

    our_way, their_way, conflicts = [], [], []
    for key in _order(list(mine), list(other), len(base)):
        was = base[key] if key < len(base) else _ABSENT
        one, two = _settle(was, mine.get(key, _ABSENT), other.get(key, _ABSENT))
        our_way += [] if one is _ABSENT else [one]
        their_way += [] if two is _ABSENT else [two]
        if not same_json(one, two):
            case = two if one is _ABSENT else one
            conflicts.append(shorten(str(case.get("name") or case.get("prompt")), 60))
    return our_way, their_way, conflicts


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


def _order(ours: list[int], theirs: list[int], old: int) -> list[int]:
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
