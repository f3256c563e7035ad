"""What users ask for, by topic, and which cases cover each topic."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from pepe_nb.curation.topic_text import opening
from pepe_nb.errors import PepeError, unknown
from pepe_nb.home import Home
from pepe_nb.jsonio import digest
from pepe_nb.notes import Note, warn
from pepe_nb.store.deleting import DELETED
from pepe_nb.store.filters import NO_TOPIC, Topics, TraceFilter, topic_keys
from pepe_nb.store.sql import chunks
from pepe_nb.store.topics import Outdated, first_prompts
from pepe_nb.suites.case import Case, prompts_of
from pepe_nb.text import clean, shorten

if TYPE_CHECKING:
    from pepe_nb.curation.topic_placing import Placing

_OUTGROWN, _ENOUGH = 10, 1000  # times as many conversations as founded the topics, unless so many did


class Origin(NamedTuple):
    """What a case or a result has to tell its topic by."""

    trace: str | None
    prompts: list[str]


def update(home: Home, *, progress: bool = True) -> None:
    """Give every conversation its topic, making the topics if there are none."""
    store = home.traces.topics
    if store.checked == (state := home.traces.state()):
        return

    _retried(home, lambda placing: placing.catch_up(), progress=progress)
    store.checked = state if store.all() else None


def regroup(home: Home, n: int | None, embedding: str | None, *, progress: bool = True) -> None:
    _retried(home, lambda placing: warn(placing.found(n)), embedding, progress=progress)


def _retried(
    home: Home, work: Callable[["Placing"], None], embedding: str | None = None, *, progress: bool = True
) -> None:
    from pepe_nb.curation.topic_placing import Placing  # SciPy is slow to import

    while True:
        with suppress(Outdated):
            work(placing := Placing(home, embedding, progress=progress))
            placing.name()
            return


def names(home: Home) -> dict[int, str]:
    """Of the topics that were not merged into others."""
    return {key: topic.name for key, topic in home.traces.topics.all().items() if topic.counts_as == key}


def resolve(home: Home, wanted: Topics) -> list[int | None]:
    """The present ids of topics that are given by id or name, once they are up to date."""
    update(home)
    topics = home.traces.topics.all().values()
    known: dict[str, int | None] = {NO_TOPIC: None}
    known |= {key: topic.counts_as for topic in topics for key in (topic.name, str(topic.id))}
    for key in topic_keys(wanted):
        if key not in known:
            choices = map(str, names(home)) if key.isdigit() else names(home).values()
            raise PepeError(f"There is an {unknown('topic', key, choices)} List them with ws.topics().")
    return list(dict.fromkeys(known[key] for key in topic_keys(wanted)))


def rename(home: Home, topic: int | str, name: str | None) -> None:
    key, *others = _existing(home, topic)
    if others:
        raise PepeError("Rename one topic at a time. To give several one name, merge them.")
    name = _usable(home, name, [key])
    with home.traces.topics.editing() as edit:
        edit.name("name", {key: name})


def merge(home: Home, topics: Topics, name: str | None) -> int:
    into, *others = keys = _existing(home, topics)
    if not others:
        raise PepeError("Give at least two different topics to merge, as in ws.merge_topics([3, 7]).")
    stored = home.traces.topics.all()
    given = (stored[key].given for key in keys)
    name = _usable(home, name, keys) or next(filter(None, given), None)
    with home.traces.topics.editing() as edit:
        edit.merge(others, into)
        edit.name("name", {into: name})
    return into


def _existing(home: Home, wanted: Topics) -> list[int]:
    if not (keys := [key for key in resolve(home, wanted) if key]):
        raise PepeError("Name a topic, by its id or its name in ws.topics().")
    return keys


def _usable(home: Home, name: str | None, owners: list[int]) -> str | None:
    """A name must stand for one topic, since it is also a filter."""
    if not (name := " ".join(clean(str(name or "")).split())):
        return None
    if name.isdigit() or name == NO_TOPIC:
        raise PepeError(f"A topic can't be called {name!r}, which means something else in a filter.")
    for topic in home.traces.topics.all().values():
        if topic.name == name and topic.counts_as not in owners:
            raise PepeError(f"Topic {topic.counts_as} is called {name!r}. Merge them, or use another name.")
    return name


def topic_rows(home: Home, where: TraceFilter, cases: list[Case], examples: int) -> list[dict[str, Any]]:
    """A row for each topic that has matching conversations, the largest first."""
    labels, members = home.traces.labels_by_conversation(where), defaultdict(list)
    for key, topic in home.traces.topics.topics_of().items():
        if key in labels:
            members[topic].append(key)
    if not members:
        return []
    founders = len(home.traces.topics.founders())
    if founders < _ENOUGH and len(labels) > _OUTGROWN * founders:
        warn([Note("topics_outgrown", founders=founders, conversations=len(labels))])
    named, covering, rows = names(home), defaultdict(list), []
    for case, covered in zip(cases, topics_of(home, list(map(origin_of, cases))), strict=True):
        covering[covered].append(case)
    for topic in sorted(members, key=lambda topic: (-len(members[topic]), topic)):
        ids, typical = members[topic], _typical(home, members[topic], max(examples, 1))
        verdicts = [label for key in ids if (label := labels[key])]
        rows.append(
            {
                "topic": topic,
                "name": named[topic],
                "conversations": len(ids),
                "share": len(ids) / len(labels),
                "bad_share": verdicts.count("bad") / len(verdicts) if verdicts else None,
                "cases": len(covering[topic]),
                "examples": list(typical)[:examples],
                "labelled": len(verdicts),
                "example": next(iter(typical.values()), None),
                "covered_by": [case.name or shorten(case.prompt, 60) for case in covering[topic]],
            }
        )
    return rows


def _typical(home: Home, ids: list[str], most: int) -> dict[str, str]:
    """Some from the first half of these conversations, and what each asked. A request's repeats come last."""
    asked = requests(home, ids[:: max(1, len(ids) // (20 * most))][: 10 * most])
    firsts = {opening([text])[0].lower(): key for key, text in reversed(asked.items())}
    in_order = sorted(asked, key=lambda key: key not in firsts.values())
    return {key: asked[key] for key in in_order[:most]}


def requests(home: Home, ids: Sequence[str]) -> dict[str, str]:
    """Each conversation's first message that is more than a greeting."""
    found = first_prompts(home.traces.all_tables(), ids)
    return {
        key: max(found[key], key=lambda text: (opening([text])[1], bool(opening([text])[0]))) or ""
        for key in ids
        if key in found
    }


def origin_of(case: Case) -> Origin:
    """A case that only greets covers nothing of what its conversation went on to."""
    if not (case.history or case.context or opening(prompts_of(case))[0]):
        return Origin(None, [])
    return Origin(case.from_trace or next(iter(case.learnt_from or []), None), prompts_of(case))


def topics_of(home: Home, origins: Sequence[Origin]) -> list[int | None]:
    """For each, the topic of its trace's conversation; or else the one that its prompts are near, if any."""
    store = home.traces.topics
    conversations = home.traces.conversations_of({origin.trace for origin in origins if origin.trace})
    known = store.topics_of(conversations.values())
    traced = [known.get(conversations.get(origin.trace or "", "")) for origin in origins]
    texts = [
        "" if topic else opening(origin.prompts)[0] for origin, topic in zip(origins, traced, strict=True)
    ]
    keys = {text: digest(text) for text in set(texts) if text}
    placed = store.prompts(keys.values())
    if new := {key: text for text, key in keys.items() if key not in placed}:
        _retried(home, lambda placing: placing.place_prompts(new))
        placed = store.prompts(keys.values())
    whole: dict[int | None, int] = {key: topic.counts_as for key, topic in store.all().items()}
    return [
        topic or whole.get(placed.get(keys.get(text, ""))) for topic, text in zip(traced, texts, strict=True)
    ]


def cases_in(home: Home, wanted: Topics, cases: list[tuple[str, Case]]) -> list[str]:
    """Of these ids with their cases, the ids of those in these topics."""
    chosen, topics = resolve(home, wanted), topics_of(home, [origin_of(case) for _, case in cases])
    if not (ids := [key for (key, _), topic in zip(cases, topics, strict=True) if topic in chosen]):
        raise PepeError(
            f"None of these cases is in topic {', '.join(topic_keys(wanted))}. "
            "Find some to promote with ws.suggest(topic=...)."
        )
    return ids


def topic_column(home: Home, rows: Iterable[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """A listing's rows, each with its `topic`."""
    update(home)
    for chunk in chunks(rows):
        ids = [row.get("conversation") or row["id"] for row in chunk]
        topics = home.traces.topics.topics_of(ids)
        yield from (row | {"topic": topics.get(key)} for row, key in zip(chunk, ids, strict=True))


def results_with_topics(home: Home, rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Results with `topic` and `topic_name` in their `meta`, unless the cases have their own `topic`."""
    if any("topic" in row.get("meta", {}) for row in rows):
        return rows
    prompts = ([] if row["prompt"] == DELETED else [row["prompt"]] for row in rows)
    origins = list(map(Origin, (row.get("from_trace") or row["trace_id"] for row in rows), prompts))
    try:
        update(home)
        topics = topics_of(home, origins)
    except PepeError as error:  # a finished run must still be returned
        warn([Note("results_without_topics", why=str(error))])
        return rows
    named = names(home)
    return [
        row | {"meta": row.get("meta", {}) | {"topic": topic, "topic_name": topic and named[topic]}}
        for row, topic in zip(rows, topics, strict=True)
    ]
