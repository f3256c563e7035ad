"""A conversation's turns as rows, and back, with each message stored once.

A turn's context is stored as what it keeps of the turn before, and then the numbers of any other messages
in the table `texts`. It keeps `_ALL` of that turn, only its `_CONTEXT`, or so many messages of that.
"""

import hashlib
import json
import sqlite3
from collections import Counter
from collections.abc import Iterable
from dataclasses import fields
from datetime import UTC, datetime
from functools import cache
from itertools import compress, groupby
from operator import attrgetter, ne
from typing import Any, NamedTuple

from pepe_nb.errors import PepeError
from pepe_nb.jsonio import digest, dumps
from pepe_nb.store.sql import AMONG, among, safe_dumps
from pepe_nb.text import clean, hide, holds_key
from pepe_nb.traces.label import SourceVerdict
from pepe_nb.traces.message import Earlier, Message
from pepe_nb.traces.secrets import without_secrets
from pepe_nb.traces.step import Step
from pepe_nb.traces.trace import Trace

_ALL, _CONTEXT = -1, -2
_ELSEWHERE = {
    *("id", "at", "conversation", "turn", "agent", "source", "project", "outcome", "tools", "tool_kinds"),
    *("tool_schemas", "session", "model", "seconds", "tokens_in", "tokens_out", "cost", "error", "verdict"),
    *("system_prompt", "earlier", "context", "history", "meta", "prompt", "reply", "steps", "replaces"),
}
_REST = [field.name for field in fields(Trace) if field.name not in _ELSEWHERE]
_rest_of = attrgetter(*_REST)
_USUAL = _rest_of(Trace())
_COMMON = ("kind", "name", "text", "args", "id")
_RARE = [field.name for field in fields(Step) if field.name not in _COMMON]
_rare_of = attrgetter(*_RARE)
_PLAIN_STEP = _rare_of(Step(""))


class Stored(NamedTuple):
    n: int
    place: int
    trace: Trace
    packed: tuple[Any, ...]  # as `Packer.pack` gives it


class Packer:
    """Packs traces within one transaction, hiding secrets."""

    def __init__(self, db: sqlite3.Connection, secrets: list[str]) -> None:
        self._db, self._secrets = db, secrets
        self._hidden = cache(lambda text: hide(clean(text), secrets))  # for what many traces share
        self._texts: dict[str, int] = {}
        self._schemas: dict[int, tuple[object, int]] = {}
        self._shapes: dict[tuple[Any, ...], int] = {}

    def pack(self, trace: Trace, before: Trace | None) -> tuple[Any, ...]:
        """Its turn, shape and time, and then its row of `contents`. `before` is the turn stored before it."""
        context = self.context(trace.earlier, before) if trace.earlier.length else None
        written = _written(trace)
        if holds_key(" ".join(filter(None, written)), self._secrets):
            written = _written(without_secrets(trace, self._secrets, context=False))
        session, error, verdict, *rest = written
        system = None if trace.system_prompt is None else self._text(self._hidden(trace.system_prompt))
        model = trace.model and self._hidden(trace.model)
        return (
            trace.turn,
            self._shape(trace),
            trace.at and trace.at.timestamp(),
            session,
            model,
            trace.seconds,
            trace.tokens_in,
            trace.tokens_out,
            trace.cost,
            error,
            verdict,
            system,
            context,
            *rest,
        )

    def _shape(self, trace: Trace) -> int:
        names, statuses = [], []
        for step in trace.steps:
            if step.kind == "tool":
                names.append(step.name or "")
                statuses.append(step.status)
        shape = (
            trace.agent,
            trace.source,
            trace.project,
            trace.outcome,
            tuple(names),
            tuple(statuses),
            tuple(trace.tool_kinds.items()),
            self._offered(trace.tool_schemas) if trace.tool_schemas else None,
        )
        if shape not in self._shapes:
            key, origin = digest(shape), (name and self._hidden(name) for name in shape[:4])
            tools, kinds = (safe_dumps(value, self._secrets) for value in (shape[4], trace.tool_kinds))
            self._db.execute(
                "INSERT OR IGNORE INTO shapes VALUES (NULL, ?, 0, ?, ?, ?, ?, ?, ?, ?, ?)",
                (key, *origin, tools, dumps(shape[5]), kinds, shape[7]),
            )
            [self._shapes[shape]] = self._db.execute("SELECT n FROM shapes WHERE key = ?", (key,)).fetchone()
        return self._shapes[shape]

    def _offered(self, schemas: dict[str, Any]) -> int:
        if id(schemas) not in self._schemas:  # a conversation's turns share the object
            self._schemas[id(schemas)] = schemas, self._text(safe_dumps(schemas, self._secrets))
        return self._schemas[id(schemas)][1]

    def _text(self, body: str) -> int:
        if body not in self._texts:
            key = hashlib.sha256(clean(body).encode()).digest()[:16]
            self._db.execute("INSERT OR IGNORE INTO texts VALUES (NULL, ?, ?)", (key, clean(body)))
            [self._texts[body]] = self._db.execute("SELECT n FROM texts WHERE key = ?", (key,)).fetchone()
        return self._texts[body]

    def context(self, earlier: Earlier, before: Trace | None) -> str | None:
        kept, rest = _beyond(earlier, before) if before else (0, _said(earlier))
        bodies = ([message.role, message.text, list(map(_step, message.calls))] for message in rest)
        numbers = [self._text(safe_dumps(body, self._secrets)) for body in bodies]
        return dumps([kept, *numbers]) if kept or numbers else None


def _written(trace: Trace) -> list[str | None]:
    """The columns that hold what people, models and tools wrote."""
    data: list[Any] = [[_step(step, trace.reply) for step in trace.steps]]
    if (rest := _rest_of(trace)) != _USUAL:
        data.append({key: new for key, new, usual in zip(_REST, rest, _USUAL, strict=True) if new != usual})
    said = trace.verdict
    verdict = dumps([said.label, said.note, said.whole, said.made_from]) if said else None
    session, error, prompt, reply = trace.session, trace.error, trace.prompt, trace.reply
    return [
        session and clean(session),
        error and clean(error),
        verdict,
        dumps(trace.meta) if trace.meta else None,
        prompt and clean(prompt),
        reply and clean(reply),
        dumps(data),
    ]


def _step(step: Step, reply: str | None = None) -> list[Any]:
    """The fields that most steps have, and then any others. For its text, true stands for the reply."""
    packed = [step.kind, step.name, (reply and step.text == reply) or step.text, step.args, step.id]
    if (rare := _rare_of(step)) != _PLAIN_STEP:
        others = dict(compress(zip(_RARE, rare, strict=True), map(ne, rare, _PLAIN_STEP)))
        if step.at:
            others["at"] = step.at.isoformat()
        packed.append(others)
    return packed


def _unpacked(packed: list[Any], reply: str | None = None) -> Step:
    kind, name, text, args, key, *rare = packed
    step = Step.from_dict(rare[0]) if rare else Step(kind)
    step.kind, step.name, step.args, step.id = kind, name, args, key
    step.text = reply if text is True else text
    return step


def _said(messages: Iterable[Message]) -> list[Message]:
    """Without those that only brought results, which the calls now hold."""
    return [message for message in messages if message.role != "tool" and (message.text or message.calls)]


def _beyond(earlier: Earlier, before: Trace) -> tuple[int, list[Message]]:
    """What a context keeps of the turn before, and the messages that come after that."""
    old = before.earlier
    if earlier.shared is old.shared and earlier.length >= old.length:
        rest = _said(earlier.shared[old.length : earlier.length])
    else:
        rest, theirs = _said(earlier), _said(old)
        if (same := _alike(rest, theirs)) < len(theirs):
            return same, rest[same:]
        rest = rest[same:]
    turn = _said(before.messages())
    if _alike(rest, turn) == len(turn):
        return _ALL, rest[len(turn) :]
    return _CONTEXT, rest


def _alike(ones: list[Message], others: list[Message]) -> int:
    """How many messages two lists open with in common."""
    for place, (one, other) in enumerate(zip(ones, others, strict=False)):
        if (one.role, one.text or None, one.calls) != (other.role, other.text or None, other.calls):
            return place
    return min(len(ones), len(others))


def count_uses(db: sqlite3.Connection, change: Counter[int]) -> None:
    db.executemany("UPDATE shapes SET uses = uses + ?2 WHERE n = ?1", change.items())


def read_verdict(text: str) -> SourceVerdict:
    label, note, whole, made_from = json.loads(text)
    return SourceVerdict(label=label, note=note, whole=whole, made_from=tuple(made_from))


_SELECT = """
    SELECT t.n, place, t.id, c.id, thread, agent, source, project, outcome, kinds, schemas, turn, shape, t.at,
        session, model, seconds, tokens_in, tokens_out, cost, error, verdict, system_prompt, context, meta,
        prompt, reply, data
    FROM traces t CROSS JOIN contents USING (n) CROSS JOIN shapes s ON s.n = shape
        CROSS JOIN conversations c ON c.n = thread
"""


class Unpacker:
    """Reads traces within one transaction."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        query = "SELECT body FROM texts WHERE n = ?"
        self._text = cache(lambda n: str(db.execute(query, (n,)).fetchone()[0]))
        self._schemas = cache(lambda n: json.loads(self._text(n)))

    def turn(self, n: int) -> Trace:
        """One trace, without its context."""
        return self._stored(self._db.execute(f"{_SELECT} WHERE t.n = ?", (n,)).fetchone()).trace

    def threads(self, threads: Iterable[int]) -> dict[int, list[Stored]]:
        """These conversations' turns in order, each with the context that it was stored with."""
        rows = self._db.execute(f"{_SELECT} WHERE thread {AMONG} ORDER BY thread, turn", among(threads))
        found: dict[int, list[Stored]] = {}
        for thread, turns in groupby(rows, key=lambda row: row[4]):
            before = None
            for row in turns:
                found.setdefault(thread, []).append(stored := self._stored(row))
                if context := row[-5]:
                    stored.trace.follow(self._earlier(json.loads(context), before))
                before = stored.trace
        return found

    def _earlier(self, context: list[int], before: Trace | None) -> Earlier:
        kept, *numbers = context
        bodies = (json.loads(self._text(n)) for n in numbers)
        rest = [Message(role, text, list(map(_unpacked, calls))) for role, text, calls in bodies]
        if before is None or kept == 0:
            return Earlier(rest)
        if kept > 0:
            return Earlier(before.earlier.shared[:kept] + rest)
        return before.earlier.plus((_said(before.messages()) if kept == _ALL else []) + rest)

    def _stored(self, row: tuple[Any, ...]) -> Stored:
        n, place, key, conversation, _, agent, source, project, outcome, kinds, schemas = row[:11]
        turn, _, at = row[11:14]
        session, model, seconds, tokens_in, tokens_out, cost, error, verdict, system, _, meta = row[14:25]
        prompt, reply, data = row[25:]
        try:
            steps, *rest = json.loads(data)
            trace = Trace(
                id=key,
                conversation=conversation,
                turn=turn,
                agent=agent,
                source=source,
                project=project,
                at=None if at is None else datetime.fromtimestamp(at, UTC),
                outcome=outcome,
                session=session,
                model=model,
                seconds=seconds,
                tokens_in=tokens_in,
                tokens_out=tokens_out,
                cost=cost,
                error=error,
                verdict=verdict and read_verdict(verdict),
                prompt=prompt,
                reply=reply,
                system_prompt=system and self._text(system),
                meta=json.loads(meta) if meta else {},
                tool_kinds={} if kinds == "{}" else json.loads(kinds),
                tool_schemas=dict(self._schemas(schemas)) if schemas else {},
                steps=[_unpacked(step, reply) for step in steps],
                **dict(*rest),
            )
        except (ValueError, TypeError, KeyError) as fault:
            raise PepeError(f"Trace {key} is unreadable in the store ({fault}).") from None
        return Stored(n, place, trace, row[11:])


def with_contexts(turns: list[Trace]) -> Earlier:
    """Give each turn that came with no context the finished ones before it. Returns what follows the last."""
    so_far = Earlier()
    for turn in turns:
        if not turn.earlier.length:
            turn.follow(so_far)
        if turn.outcome == "ok":
            so_far = so_far.plus(turn.messages())
    return so_far


def forget_unused(db: sqlite3.Connection) -> None:
    """Delete the texts and shapes that no trace needs any more."""
    db.execute("DELETE FROM shapes WHERE uses = 0")
    if db.execute("SELECT 1 FROM texts").fetchone():
        db.execute("""
            DELETE FROM texts WHERE n NOT IN (
                SELECT schemas FROM shapes WHERE schemas IS NOT NULL
                UNION ALL SELECT system_prompt FROM contents WHERE system_prompt IS NOT NULL
                UNION ALL SELECT value FROM contents, json_each(context) WHERE instr(context, ',') AND key > 0
            )
        """)
