"""What differs between two periods, releases, models or agents. Every test counts conversations."""

from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.stats import mannwhitneyu

from pepe_nb.curation import topics
from pepe_nb.curation.coverage import covering_cases
from pepe_nb.curation.demands import needed_calls
from pepe_nb.curation.flags import FLAGS, failed
from pepe_nb.curation.patterns import fisher
from pepe_nb.errors import PepeError, unknown
from pepe_nb.home import Home
from pepe_nb.notes import Note, warn
from pepe_nb.store.changes import Turn, turns_of
from pepe_nb.store.filters import TraceFilter, When, facts_of, seconds_at
from pepe_nb.text import plural

LEVEL = 0.05
AMOUNTS = ("turns", "cost", "time")

_FEWEST = 3  # conversations that must have something for it to be tried
_MOST_VALUES = 200  # a field with more is an id
_FOR_RANKS = 10  # values unlike the commonest that each side must expect, for a rank test to hold
_NOTABLE = 1.1  # an amount must grow by so much to be called worse
_DAY = 24 * 3600

Numbers = NDArray[Any]
Key = tuple[str, str]  # a kind, and what of that kind


class Sides(NamedTuple):
    baseline: str
    versus: str
    before: Numbers  # whether each conversation is on this side
    after: Numbers


@dataclass
class Measure:
    """A value for each conversation: 1 or 0 for a share, and NaN where it is unknown or can't apply."""

    kind: str
    what: str
    values: Numbers
    cases: int | None = None
    topic: int | None = None


class _Traffic(NamedTuple):
    """Each list has an item for each conversation."""

    ids: list[str]
    times: list[float | None]
    values: list[set[str]]  # of `by`
    amounts: dict[Key, list[float | None]]
    holders: dict[Key, set[str]]  # the conversations with each tool, and with each outcome but `ok`


def changes(
    home: Home, where: TraceFilter, at: When, by: str | None, baseline: object, examples: int
) -> list[dict[str, Any]]:
    """A row for everything that was tried, the surest first."""
    if not isinstance(by, str | None):
        raise PepeError(f'by is the name of one field, as in by="release", not {by!r:.60}.')
    if by is not None and at is not None:
        raise PepeError("Give at= or by=, not both. To compare within a period, filter with since and until.")
    if by is None and baseline is not None:
        raise PepeError(
            'baseline is a value of by=, as in by="release", baseline="1.4". For a time, use at=.'
        )
    if not (labels := home.traces.labels_by_conversation(where)):
        raise PepeError("There are no conversations to compare. Import some traces, or check the filters.")
    traffic = _read(home, list(labels), by)
    compared = [_by_time(traffic, at)] if by is None else _by_value(home, traffic, by, baseline)
    measures = [each for each in _measures(home, traffic, labels) if not by == each.kind == "topic"]
    return tested(measures, compared, traffic.ids, examples)


def tested(
    measures: list[Measure], compared: list[Sides], ids: list[str], examples: int = 3
) -> list[dict[str, Any]]:
    """Test each measure on each pair of sides, with Holm's correction over all of them.

    What is tried, and how, never depends on who is on which side, or the correction would not hold.
    """
    rows = [row for sides in compared for each in measures if (row := _row(each, sides, ids, examples))]
    rows.sort(key=lambda row: (row["p_value"], row["before"] - row["after"]))
    corrected = 0.0
    for rank, row in enumerate(rows):
        row["p_value"] = corrected = max(corrected, min(1.0, row["p_value"] * (len(rows) - rank)))
        row["verdict"] = _verdict(row)
    return rows


def _row(measure: Measure, sides: Sides, ids: list[str], examples: int) -> dict[str, Any] | None:
    known = ~np.isnan(measure.values)
    before, after = (measure.values[side & known].astype(float) for side in (sides.before, sides.after))
    if not (len(before) and len(after)) or (chance := _chance(before, after)) is None:
        return None
    # Examples come from the side that has more of it.
    places = np.flatnonzero((sides.after if after.mean() >= before.mean() else sides.before) & known)
    most = places[np.argsort(-measure.values[places], kind="stable")[:examples]]
    return {
        "what": measure.what,
        "kind": measure.kind,
        "before": float(before.mean()),
        "after": float(after.mean()),
        "p_value": chance,
        "cases": measure.cases,
        "examples": [ids[place] for place in most if measure.values[place]],
        "n_before": len(before),
        "n_after": len(after),
        "baseline": sides.baseline,
        "versus": sides.versus,
        "topic": measure.topic,
    }


def _chance(before: Numbers, after: Numbers) -> float | None:
    """Fisher's exact test for a share, and Mann and Whitney's for an amount. None if too little varies."""
    values, counts = np.unique(np.concatenate([before, after]), return_counts=True)
    if (unusual := counts.sum() - counts.max()) < _FEWEST:
        return None
    is_tied = counts.max() > unusual and unusual * min(len(before), len(after)) / counts.sum() < _FOR_RANKS
    if len(values) > 2 and not is_tied:
        return float(mannwhitneyu(before, after).pvalue)
    usual = values[counts.argmax()]
    return fisher(int((before != usual).sum()), len(before), int((after != usual).sum()), len(after))


def _verdict(row: Mapping[str, Any]) -> str | None:
    if row["p_value"] >= LEVEL:
        return None
    before, after = row["before"], row["after"]
    if row["kind"] in ("topic", "tool"):
        return "uncovered" if after > before and not row["cases"] else "changed"
    if row["kind"] in AMOUNTS and max(before, after) < _NOTABLE * min(before, after):
        return "changed"
    return "worse" if after > before else "better"


def _read(home: Home, ids: list[str], by: str | None) -> _Traffic:
    traffic = _Traffic([], [], [], defaultdict(list), defaultdict(set))
    for key, turns in turns_of(home.traces.all_tables(), ids):
        traffic.ids.append(key)
        traffic.times.append(turns[0].at)
        traffic.values.append(set(_values(turns, by)) if by else set())
        traffic.amounts["turns", "turns"].append(len(turns))
        traffic.amounts["cost", "cost"].append(_total([turn.cost for turn in turns]))
        traffic.amounts["time", "seconds"].append(_total([turn.seconds for turn in turns]))
        for turn in turns:
            if turn.outcome != "ok":
                traffic.holders["outcome", turn.outcome].add(key)
            for name in turn.tools:
                traffic.holders["tool", name].add(key)
    return traffic


def _values(turns: list[Turn], by: str) -> Iterator[str]:
    for turn in turns:
        if by in ("model", "agent") and (name := getattr(turn, by)):
            yield name
        else:
            yield from (value for key, value in facts_of(turn.meta) if key == by)


def _total(amounts: list[float | None]) -> float | None:
    return None if None in amounts else sum(filter(None, amounts))


def _by_time(traffic: _Traffic, at: When) -> Sides:
    times = np.array(traffic.times, float)
    if (undated := np.isnan(times)).all():
        raise PepeError('None of these conversations has a time. Compare by a field, as in by="model".')
    # One conversation from a wrong clock must not become the whole of the last week.
    latest = max(times[times <= datetime.now(UTC).timestamp()], default=np.nanmax(times))
    cut = (latest // _DAY - 6) * _DAY if at is None else seconds_at(at)
    sides = Sides(f"before {_written(cut)}", f"since {_written(cut)}", times < cut, times >= cut)
    if not (sides.before.any() and sides.after.any()):
        raise PepeError(
            f"No conversation began {sides.versus if sides.before.any() else sides.baseline}. They run from "
            f"{_written(np.nanmin(times))} to {_written(np.nanmax(times))} (UTC). "
            "Give a time in between, with at= (--at)."
        )
    if undated.any():
        warn([Note("changes_left_out", plural(int(undated.sum()), "conversation"), why="with no time")])
    return sides


def _written(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M}".removesuffix(" 00:00")


def _by_value(home: Home, traffic: _Traffic, by: str, baseline: object) -> list[Sides]:
    """The baseline against each other value. By default it is the one that was seen first."""
    if by == "topic" and not any(traffic.values):
        topics.update(home)
        found = home.traces.topics.topics_of(traffic.ids)
        traffic.values[:] = [{str(found[key])} if key in found else set() for key in traffic.ids]
        baseline = None if baseline is None else topics.resolve(home, str(baseline))[0]
    single = np.array([min(values) if len(values) == 1 else None for values in traffic.values], object)
    oldest_first = np.argsort(np.array(traffic.times, float), kind="stable")
    seen: list[str] = [value for value in dict.fromkeys(single[oldest_first]) if value is not None]
    if not any(traffic.values):
        known = {"model", "agent", *home.traces.meta_choices()}
        why = f"none has a {by}." if by in known else f"it is an {unknown('field', by, known)}"
        raise PepeError(f"Can't compare these conversations by {by!r}: {why}")
    if not 2 <= len(seen) <= _MOST_VALUES:
        raise PepeError(
            f"Comparing takes from 2 to {_MOST_VALUES} values of {by}, and these conversations have "
            f"{len(seen):,}. Choose them with a filter, or compare by something else."
        )
    base = seen[0] if baseline is None else _known_value(by, baseline, seen)
    if left := sum(value is None for value in single):
        warn([Note("changes_left_out", plural(left, "conversation"), why=f"with no {by} or with several")])
    return [
        Sides(f"{by} {base}", f"{by} {value}", single == base, single == value)
        for value in seen
        if value != base
    ]


def _known_value(by: str, baseline: object, seen: list[str]) -> str:
    """An agent may be given by the last part of its handle."""
    wanted = "".join(value for _, value in facts_of({by: baseline}))
    found = [wanted] if wanted in seen else [value for value in seen if value.endswith(f"/{wanted}")]
    if len(found) != 1:
        raise PepeError(f"The baseline is an {unknown(by, wanted, seen)}")
    return found[0]


def _measures(home: Home, traffic: _Traffic, labels: Mapping[str, str | None]) -> Iterator[Measure]:
    store, ids, cases = home.traces, traffic.ids, covering_cases(home)
    origins = [topics.origin_of(case) for case in cases]
    sources = store.conversations_of(origin.trace for origin in origins if origin.trace)
    made_from = [sources.get(origin.trace or "") for origin in origins]

    def among(holders: Container[str]) -> Numbers:
        return np.array([key in holders for key in ids], np.float32)

    def filtered(kind: str, what: str) -> Measure:
        """The share that the filter of this name finds. A case's own conversation may be outside `ids`."""
        only: dict[str, Any] = {kind: what}
        holders = store.labels_by_conversation(TraceFilter(**only, replays=True))
        return Measure(kind, what, among(holders), sum(key in holders for key in made_from))

    topics.update(home)
    if names := topics.names(home):
        found, covering = store.topics.topics_of(), topics.topics_of(home, origins)
        numbers = np.array([found.get(key, 0) for key in ids])
        for topic, name in names.items():
            yield Measure("topic", name, (numbers == topic).astype(np.float32), covering.count(topic), topic)
    using = Counter[str | None]()  # how many cases expect or recorded each tool
    for case in cases:
        recorded = {call.name for call in case.tool_results or []}
        using.update({call.name for call in needed_calls(case.expect)} | recorded)
    failures = _failures(home, ids)
    for (kind, what), holders in sorted(traffic.holders.items()):
        if kind == "outcome":
            yield filtered(kind, what)
            continue
        yield Measure(kind, what, called := among(holders), using[what])
        # Among those that called it, or more use would look like more errors.
        yield Measure("tool_error", what, np.where(called, among(failures[what]), np.nan), using[what])
    yield from (filtered("flag", flag) for flag in FLAGS)
    bad = filtered("label", "bad")
    bad.values[[labels[key] is None for key in ids]] = np.nan
    yield bad
    yield from (Measure(*key, np.array(values, float)) for key, values in traffic.amounts.items())


def _failures(home: Home, ids: list[str]) -> dict[str | None, set[str]]:
    """The conversations in which each tool failed. A refusal shows only in a result's text."""
    kinds, found = home.kinds(), defaultdict(set)
    for whole in home.traces.stream_conversations(TraceFilter(ids=ids, flag="tool_error", replays=True)):
        for call in whole.calls:
            if failed(call, kinds):
                found[call.name].add(whole.id)
    return found
