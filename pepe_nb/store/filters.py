"""Which traces or conversations: every listing's filters, and their SQL."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, fields
from datetime import UTC, date, datetime, timedelta
from typing import Any, NamedTuple

from pepe_nb.errors import PepeError, unknown
from pepe_nb.jsonio import digest, dumps
from pepe_nb.store.sql import AMONG, among
from pepe_nb.store.words import as_match, words_of
from pepe_nb.text import clean

Names = str | Iterable[str] | None
Topics = int | str | Iterable[int | str] | None
When = str | date | datetime | None

_LABELS = {"good": "good", "bad": "bad", "none": None, "unlabelled": None}
NO_TOPIC = "none"
_SURELY_ID = 6  # characters; a shorter text to search for may start a replay's id by chance
_LONGEST_FACT = 200  # characters; a longer value is indexed by its hash


@dataclass(frozen=True, kw_only=True)
class TraceFilter:
    """Which traces. Names match exactly, and a list means any of them. `ws.traces` says what each means.

    A conversation matches if each filter holds for some turn. Its label and outcome are those of the whole.
    Replays match only if they are asked for: by source, by id, or with `replays`.
    """

    agent: Names = None
    source: Names = None
    outcome: Names = None
    tool: Names = None
    project: Names = None
    search: str | None = None
    find: str | None = None
    since: When = None
    until: When = None
    conversation: Names = None
    label: Names = None
    flag: Names = None
    topic: Topics = None
    meta: Mapping[str, Any] | None = None
    ids: Names = None  # of traces or of conversations
    without_ids: Names = None
    replays: bool = False

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> "TraceFilter":
        """The filters among a table's arguments. Each table writes them all out, for editors to offer."""
        return cls(**{name: arguments[name] for name in FILTERS})

    def __post_init__(self) -> None:
        for key, value in vars(self).items():
            if isinstance(value, Iterator):  # it is read more than once
                object.__setattr__(self, key, list(value))
        if not isinstance(self.meta, Mapping | None):
            raise PepeError(f'meta must be a dict, such as {{"topic": "refunds"}}, not {self.meta!r:.60}.')


FILTERS = [field.name for field in fields(TraceFilter) if field.name not in ("ids", "without_ids", "replays")]
TRAFFIC, EVERYTHING = TraceFilter(), TraceFilter(replays=True)

# Ends each condition that reads many traces, so that a query can be narrowed to a range of their `n`.
ANYWHERE = "/* anywhere */ NOT NULL"


class Term(NamedTuple):
    sql: str
    values: list[Any]


def joined(terms: Iterable[Term], word: str = "AND") -> Term:
    terms = list(terms) or [Term("1" if word == "AND" else "0", [])]
    return Term(
        f" {word} ".join(f"({term.sql})" for term in terms), [v for term in terms for v in term.values]
    )


def trace_terms(where: TraceFilter, noted: Mapping[str, list[str]]) -> Iterator[Term]:
    """Conditions on `traces`. `noted` has, for each word to find, the ids whose notes hold it."""
    if named := [*_of_agents(where), *_of_calls(where), *_of_outcome(where.outcome)]:
        yield _shaped(joined(named))
    yield from map(_negated, _unwanted_replays(where))
    yield from _of_turns(where)
    words = words_of(str(where.find or ""))
    if plain := [word for word in words if not noted[word]]:
        yield Term(f"n IN ({_MATCHING})", [" ".join(map(as_match, plain))])
    yield from (_found(word, noted[word]) for word in words if noted[word])
    if where.conversation is not None:
        yield _inside("thread IN (SELECT n FROM conversations WHERE {})", _starting(where.conversation))
    if where.ids is not None:
        yield _inside("n IN ({})", _turns_of(where.ids))
    if where.without_ids is not None:
        yield _inside("n NOT IN ({})", _turns_of(where.without_ids))
    if where.topic is not None:
        yield _inside("thread IN (SELECT n FROM conversations WHERE {})", _in_topics(where.topic))
    yield from _labelled(where.label)


def conversation_terms(where: TraceFilter, noted: Mapping[str, list[str]]) -> Iterator[Term]:
    """Conditions on `conversations`."""
    terms = [*map(_shaped, [*_of_agents(where), *_of_calls(where)]), *_of_turns(where)]
    terms += [_found(word, noted[word]) for word in words_of(str(where.find or ""))]
    if where.ids is not None:
        terms.append(_inside("n IN ({})", _turns_of(where.ids)))
    yield from map(_in_some_turn, terms)
    if where.without_ids is not None:
        yield _negated(_in_some_turn(_inside("n IN ({})", _turns_of(where.without_ids))))
    yield from (_negated(_in_some_turn(term)) for term in _unwanted_replays(where))
    if where.outcome is not None:
        wanted = listed(where.outcome)
        either = [
            _in_some_turn(_shaped(term)) for term in _of_outcome([w for w in wanted if w != "ok"] or None)
        ]
        if "ok" in wanted:
            either.append(_negated(_in_some_turn(_shaped(Term("outcome != 'ok'", [])))))
        yield joined(either, "OR")
    if where.conversation is not None:
        yield _starting(where.conversation)
    if where.topic is not None:
        yield _in_topics(where.topic)
    yield from _labelled(where.label)


_MATCHING = f"SELECT rowid FROM words(?) WHERE rowid {ANYWHERE}"


def _inside(outer: str, term: Term) -> Term:
    return Term(outer.format(term.sql), term.values)


def _shaped(term: Term) -> Term:
    return _inside("shape IN (SELECT n FROM shapes WHERE {})", term)


def _in_some_turn(term: Term) -> Term:
    return _inside(f"n IN (SELECT thread FROM traces WHERE ({{}}) AND n {ANYWHERE})", term)


def _negated(term: Term) -> Term:
    return _inside("NOT ({})", term)


def _unwanted_replays(where: TraceFilter) -> Iterator[Term]:
    if where.replays or any(asked is not None for asked in (where.source, where.ids, where.conversation)):
        return
    replayed, needle = _shaped(Term("source = 'eval'", [])), clean(str(where.search or "")).strip()
    if len(needle) < _SURELY_ID:
        yield replayed
    else:
        named = Term(
            "thread NOT IN (SELECT thread FROM traces WHERE id BETWEEN ? AND ? || '~')", [needle] * 2
        )
        yield joined([replayed, named])


def _of_agents(where: TraceFilter) -> Iterator[Term]:
    if where.agent is not None:
        yield Term(
            f"agent {AMONG} OR substr(agent, instr(agent, '/') + 1) {AMONG}", among(listed(where.agent)) * 2
        )
    for key in ("source", "project"):
        if (wanted := getattr(where, key)) is not None:
            yield Term(f"{key} {AMONG}", among(listed(wanted)))


def _of_calls(where: TraceFilter) -> Iterator[Term]:
    if where.tool is not None:
        yield joined((Term("instr(tools, ?)", [dumps(name)]) for name in listed(where.tool)), "OR")


def _of_outcome(wanted: Names) -> Iterator[Term]:
    if wanted is not None:
        yield Term(f"outcome {AMONG}", among(listed(wanted)))


def _of_turns(where: TraceFilter) -> Iterator[Term]:
    times = [Term("at >= ?", [seconds_at(where.since)])] if where.since is not None else []
    times += [Term("at <= ?", [seconds_at(where.until, end=True)])] if where.until is not None else []
    if times:
        yield joined(times)
    if needle := clean(str(where.search or "")).strip():
        said = "SELECT holds(?, prompt, reply, session, model) FROM contents WHERE contents.n = traces.n"
        yield Term(f"instr(id, ?) = 1 OR ({said})", [needle, needle.casefold()])
    yield from _of_meta(where.meta or {})
    if where.flag is not None:
        yield Term(
            f"n IN (SELECT n FROM flags WHERE name {AMONG} AND n {ANYWHERE})", among(listed(where.flag))
        )


def _of_meta(meta: Mapping[str, Any]) -> Iterator[Term]:
    for key, wanted in meta.items():
        if isinstance(wanted, Mapping):
            yield from _of_meta({f"{key}.{inner}": value for inner, value in wanted.items()})
        elif wanted is None:
            yield Term("n NOT IN (SELECT n FROM facts WHERE key = ?)", listed(str(key)))
        else:
            values = among(value for _, value in facts_of({key: wanted}))
            having = f"SELECT n FROM facts WHERE key = ? AND value {AMONG} AND n {ANYWHERE}"
            yield Term(f"n IN ({having})", listed(str(key)) + values)


def _found(word: str, noted: list[str]) -> Term:
    turns = _turns_of(noted)
    return Term(f"n IN ({_MATCHING} UNION ALL {turns.sql})", [as_match(word), *turns.values])


def _turns_of(ids: str | Iterable[str]) -> Term:
    whole = f"SELECT n FROM traces WHERE thread IN (SELECT n FROM conversations WHERE id {AMONG})"
    return Term(f"SELECT n FROM traces WHERE id {AMONG} UNION ALL {whole}", among(listed(ids)) * 2)


def _starting(ids: str | Iterable[str]) -> Term:
    found = "SELECT c.n FROM json_each(?) CROSS JOIN conversations c ON c.id BETWEEN value AND value || '~'"
    return Term(f"n IN ({found})", among(filter(None, (key.strip() for key in listed(ids)))))


def _in_topics(topics: Topics) -> Term:
    """By id or name. A topic that was merged into another stands for both."""
    keys, whole = topic_keys(topics), "coalesce(counts_as, id)"
    named = f"SELECT {whole} FROM topics WHERE '' || id {AMONG} OR coalesce(name, reworded, words) {AMONG}"
    members = (
        f"SELECT id FROM topic_members WHERE topic IN (SELECT id FROM topics WHERE {whole} IN ({named}))"
    )
    if NO_TOPIC in keys:
        members += " OR topic IS NULL"
    return Term(f"id IN ({members})", among(keys) * 2)


def topic_keys(topics: Topics) -> list[str]:
    """Ids and names as text. A row of a frame may have made 3.0 of an id."""
    return [value.strip() for _, value in facts_of({"topic": topics})]


def _labelled(labels: Names) -> Iterator[Term]:
    if labels is None:
        return
    terms = (f"label = '{label}'" if label else "label IS NULL" for label in wanted_labels(labels))
    yield joined((Term(sql, []) for sql in terms), "OR")


def wanted_labels(labels: str | Iterable[str]) -> list[str | None]:
    words = [word.strip().lower() for word in listed(labels)]
    if strange := next((word for word in words if word not in _LABELS), None):
        raise PepeError(f"Can't filter by an {unknown('label', strange, _LABELS)}")
    return [_LABELS[word] for word in words]


def facts_of(meta: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Each key and value as text, so that 1, 1.0 and "1" are alike. An inner key is `outer.inner`."""
    for key, held in meta.items():
        if isinstance(held, Mapping):
            yield from facts_of(held, f"{prefix}{key}.")
            continue
        for value in held if isinstance(held, Iterable) and not isinstance(held, str) else [held]:
            value = value.item() if hasattr(value, "item") else value  # NumPy's numbers
            if value is not None and not isinstance(value, dict | list):
                value = int(value) if isinstance(value, float) and value.is_integer() else value
                text = json.dumps(value) if isinstance(value, bool) else clean(str(value))
                yield f"{prefix}{key}", text if len(text) <= _LONGEST_FACT else digest(text)


def listed(names: str | Iterable[str]) -> list[str]:
    several = isinstance(names, Iterable) and not isinstance(names, str)
    return [clean(str(name)) for name in (names if several else [names])]


def seconds_at(when: str | date | datetime, *, end: bool = False) -> float:
    if not isinstance(when, date):
        text = str(when).strip()
        try:
            when = date.fromisoformat(text) if len(text) <= 10 else datetime.fromisoformat(text)
        except ValueError:
            raise PepeError(
                f"Can't read {text!r} as a time. Write 2026-08-31 or 2026-08-31 14:00 (UTC)."
            ) from None
    if not isinstance(when, datetime):
        start = datetime(when.year, when.month, when.day, tzinfo=UTC)
        when = start + timedelta(days=1, microseconds=-1) if end else start
    return (when if when.tzinfo else when.replace(tzinfo=UTC)).timestamp()
