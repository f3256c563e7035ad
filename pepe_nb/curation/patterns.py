"""What the conversations labelled bad have in common, and the good ones don't."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import NamedTuple

from pepe_nb.curation.flags import failed, flags_of
from pepe_nb.home import Home
from pepe_nb.notes import Note, warn
from pepe_nb.store.filters import Names, TraceFilter, facts_of, listed
from pepe_nb.text import plural, shorten
from pepe_nb.tools.kinds import ToolKinds
from pepe_nb.traces.conversation import Conversation
from pepe_nb.traces.verdicts import VERDICT_KEYS

_FEWEST = 3  # conversations that must have a trait for it to be tried
_FEW_VALUES = 4  # a number with more values than this is also cut at its quartiles

Trait = tuple[str, str]  # its kind, and its words


class Pattern(NamedTuple):
    pattern: str
    kind: str  # tool, error, flag, tag, length, model, agent or meta
    bad_share: float
    good_share: float
    p_value: float
    bad: int
    good: int
    examples: list[str]  # every labelled conversation that has it, the bad ones first


def patterns(home: Home, where: TraceFilter, ignore: Names) -> list[Pattern]:
    """Every trait that was tried, the most telling first."""
    store, kinds = home.traces, home.kinds()
    bad, good = (store.conversation_ids(replace(where, label=label)) for label in ("bad", "good"))
    if not (bad and good):
        warn([Note("patterns_need_labels", bad=len(bad), good=len(good))])
        return []
    labels = store.labels.all(every=True)
    # A verdict's copies and details go with it, such as `info.reward_info.reward` with `reward`.
    left_out = {f"*{key}*" for label in labels for key in label.made_from} | {*listed(ignore or [])}
    if any(label.made_from for label in labels):  # a source often says it twice, as `reward` and `success`
        left_out |= VERDICT_KEYS
    tags: dict[str, list[str]] = defaultdict(list)
    for label in labels:
        tags[label.id] += label.tags
    holders: dict[Trait, set[str]] = defaultdict(set)
    amounts: dict[Trait, dict[str, float]] = defaultdict(dict)
    for whole in store.stream_conversations(replace(where, label=["bad", "good"])):
        facts = [(key, value) for key, value in facts_of(whole.meta) if not _is_among(key, left_out)]
        for trait in _traits(whole, kinds, tags, facts):
            holders[trait].add(whole.id)
        for trait, amount in _amounts(whole, facts):
            amounts[trait][whole.id] = amount
    holders |= _above_quartiles(amounts)
    return tested(holders, bad, good)


def tested(holders: Mapping[Trait, Collection[str]], bad: list[str], good: list[str]) -> list[Pattern]:
    """Fisher's exact test of each trait, with Bonferroni's correction.

    Which traits are tried never depends on the labels, or the correction would not hold.
    """
    places = {key: place for place, key in enumerate([*bad, *good])}
    everyone = frozenset(places)
    known = {trait: everyone.intersection(ids) for trait, ids in holders.items()}
    tried = {trait: ids for trait, ids in known.items() if _FEWEST <= len(ids) < len(everyone)}
    splits = set(tried.values())
    # Traits of the same conversations are one test, as are a trait and its opposite.
    mirrored = {ids for ids in splits if 2 * len(ids) >= len(everyone) and everyone - ids in splits}
    mirrored |= {everyone - ids for ids in mirrored}
    tests = len(splits) - len(mirrored) // 2
    found = []
    for (kind, words), ids in tried.items():
        bads = sum(places[key] < len(bad) for key in ids)
        goods = len(ids) - bads
        shares, chance = (bads / len(bad), goods / len(good)), fisher(bads, len(bad), goods, len(good))
        if ids not in mirrored or shares[0] >= shares[1]:
            in_order = sorted(ids, key=places.__getitem__)
            pattern = Pattern(words, kind, *shares, min(1.0, chance * tests), bads, goods, in_order)
            found.append((chance, shares[1] - shares[0], pattern))
    return [pattern for *_, pattern in sorted(found)]


@lru_cache(maxsize=4096)
def fisher(bads: int, of_bad: int, goods: int, of_good: int) -> float:
    from scipy.stats import fisher_exact

    return float(fisher_exact([[bads, of_bad - bads], [goods, of_good - goods]]).pvalue)


def _is_among(key: str, names: Iterable[str]) -> bool:
    return any(key == name or key.startswith(f"{name}.") or fnmatchcase(key, name) for name in names)


def _traits(
    whole: Conversation, kinds: ToolKinds, tags: Mapping[str, list[str]], facts: list[tuple[str, str]]
) -> Iterator[Trait]:
    for call in whole.calls:
        yield "tool", f"called {call.name}"
        if failed(call, kinds):
            yield "error", f"{call.name} failed"
    yield from (("flag", f"flagged {flag.name}") for flag in flags_of(whole, kinds))
    for key in (whole.id, *(turn.id for turn in whole.turns)):
        yield from (("tag", f"tagged {tag}") for tag in tags.get(key, ()))
    for turn in whole.turns:
        yield from ((key, f"{key} {name}") for key in ("model", "agent") if (name := getattr(turn, key)))
    yield from (("meta", f"{key} = {shorten(value, 200)}") for key, value in facts)


def _amounts(whole: Conversation, facts: list[tuple[str, str]]) -> Iterator[tuple[Trait, float]]:
    yield ("length", "turn"), len(whole.turns)
    yield ("length", "tool call"), len(whole.calls)
    values = Counter(key for key, _ in facts)
    for key, value in facts:
        try:
            if values[key] == 1 and math.isfinite(amount := float(value)):
                yield ("meta", key), amount
        except ValueError:
            continue


def _above_quartiles(amounts: Mapping[Trait, dict[str, float]]) -> dict[Trait, set[str]]:
    found = {}
    for (kind, name), of in amounts.items():
        if len(values := sorted(of.values())) < 2 or (kind == "meta" and len(set(values)) <= _FEW_VALUES):
            continue
        for quartile in statistics.quantiles(values, method="inclusive"):
            cut = max(value for value in values if value <= quartile + 1e-9)
            words = f"{name} > {cut:.12g}" if kind == "meta" else f"more than {plural(int(cut), name)}"
            found[kind, words] = {key for key, value in of.items() if value > cut}
    return found
