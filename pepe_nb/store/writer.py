"""The one way for a trace into the store: new, again, grown, or as part of another."""

import json
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, compress, count, cycle
from operator import attrgetter
from typing import Any

from pepe_nb.store import verdicts
from pepe_nb.store.packing import Packer, Stored, Unpacker, count_uses
from pepe_nb.store.sql import AMONG, among, chunks
from pepe_nb.traces.conversation import conversation_id, session_id
from pepe_nb.traces.trace import Trace
from pepe_nb.traces.values import is_unique

_ROWS_AT_ONCE = 100
_NUMBER = attrgetter("turn")


def conversation_of(trace: Trace) -> str:
    if trace.conversation:
        return trace.conversation
    return session_id(trace.session, trace.agent) if trace.session else conversation_id(trace.id)


def write_traces(
    db: sqlite3.Connection,
    traces: list[Trace],
    secrets: list[str],
    *,
    run: str | None = None,
    newer: Collection[str] = (),
) -> list[bool]:
    """Store traces in the caller's transaction, setting their conversation and turn. Says which were new.

    Args:
        run: The run that replayed them.
        newer: The ids of those that always replace the stored copy, as when made from its parts and more.
    """
    batch = _Batch(db, secrets, run)
    batch.look_up(traces)
    added = [batch.take(trace, trace.id in newer) for trace in traces]
    batch.write()
    for trace, is_new in zip(traces, added, strict=True):
        if not is_new and (kept := batch.kept(trace.id)) and kept is not trace:
            trace.conversation, trace.turn = kept.conversation, kept.turn
    return added


def insert(db: sqlite3.Connection, table: str, rows: Sequence[Sequence[Any]]) -> None:
    """Many rows to a statement, which takes half as long as one to each."""
    for chunk in chunks(rows, _ROWS_AT_ONCE):
        # Binding None is slow, so a column that holds nothing else is written as NULL.
        filled = [column.count(None) < len(chunk) for column in zip(*chunk, strict=True)]
        row = f"({', '.join('?' if is_filled else 'NULL' for is_filled in filled)})"
        values = list(compress(chain.from_iterable(chunk), cycle(filled)))
        # An error undoes the transaction. Without OR FAIL, SQLite copies pages to undo the statement alone.
        db.execute(f"INSERT OR FAIL INTO {table} VALUES {', '.join([row] * len(chunk))}", values)


def delete_conversations(db: sqlite3.Connection, threads: list[int]) -> None:
    rows = db.execute(f"SELECT n, shape FROM traces WHERE thread {AMONG}", among(threads)).fetchall()
    _delete(db, rows)
    db.execute(f"DELETE FROM conversations WHERE n {AMONG}", among(threads))


def delete_turns(db: sqlite3.Connection, numbers: list[int]) -> None:
    """Remove these turns, and what imports kept of them. Other turns' contexts are left to the caller."""
    query = f"SELECT n, shape, id, thread FROM traces WHERE n {AMONG}"
    rows = db.execute(query, among(numbers)).fetchall()
    _delete(db, [row[:2] for row in rows])
    _forget(db, [row[2] for row in rows])
    threads = among({row[3] for row in rows})
    turns = "FROM traces WHERE thread = conversations.n"
    db.execute(f"DELETE FROM conversations WHERE n {AMONG} AND NOT EXISTS (SELECT 1 {turns})", threads)
    db.execute(
        f"UPDATE conversations SET at = (SELECT at {turns} ORDER BY turn LIMIT 1) WHERE n {AMONG}", threads
    )


def _forget(db: sqlite3.Connection, ids: list[str]) -> None:
    """Whatever is kept under these ids, or under those that they stand for."""
    for table, column in (("replaced", "successor"), ("aliases", "stored")):
        others = db.execute(f"SELECT id FROM {table} WHERE {column} {AMONG}", among(ids)).fetchall()
        db.execute(f"DELETE FROM {table} WHERE {column} {AMONG}", among(ids))
        ids = ids + [key for (key,) in others]
    db.execute(f"DELETE FROM unmatched WHERE id {AMONG}", among(ids))
    names = db.execute(f"SELECT id FROM part_keys WHERE key {AMONG}", among(ids)).fetchall()
    delete_parts(db, ids + [name for (name,) in names])
    db.execute(f"DELETE FROM part_keys WHERE key {AMONG}", among(ids))


def delete_parts(db: sqlite3.Connection, names: list[str]) -> set[str]:
    """Returns the names of those that there were."""
    found = dict(db.execute(f"SELECT id, keys FROM parts WHERE id {AMONG}", among(names)))
    db.execute(f"DELETE FROM parts WHERE id {AMONG}", among(found))
    index = [(key, name) for name, keys in found.items() for key in json.loads(keys)]
    db.executemany("DELETE FROM part_keys WHERE key = ? AND id = ?", index)
    return set(found)


def _column_by_id(db: sqlite3.Connection, table: str, column: str, ids: Iterable[str]) -> dict[str, Any]:
    # For thousands of ids a join is quicker than IN, which builds an index of them first.
    query = f"SELECT t.id, {column} FROM json_each(?) CROSS JOIN {table} t ON t.id = value"
    return dict(db.execute(query, among(ids)))


def _delete(db: sqlite3.Connection, rows: list[tuple[int, int]]) -> None:
    for table in ("traces", "contents"):
        db.execute(f"DELETE FROM {table} WHERE n {AMONG}", among(n for n, _ in rows))
    count_uses(db, Counter({shape: -uses for shape, uses in Counter(shape for _, shape in rows).items()}))


class _Batch:
    """The conversations that some traces touch, changed in memory and then written."""

    def __init__(self, db: sqlite3.Connection, secrets: list[str], run: str | None) -> None:
        self._db, self._run, self._packer = db, run, Packer(db, secrets)
        self._turns: dict[str, dict[str, Trace]] = defaultdict(dict)  # by conversation and id
        self._traces: dict[str, Trace] = {}
        self._stored: dict[str, Stored] = {}
        self._threads: dict[str, int] = {}
        self._appended: dict[str, int] = {}  # the last turn's number, where stored turns were not read
        self._disturbed: set[str] = set()  # to be numbered and packed again
        self._thinned: set[str] = set()  # only to be packed again
        self._places: dict[str, int] = {}
        self._gone: dict[str, str] = {}
        self._moves: set[tuple[str, str]] = set()
        [last] = db.execute("SELECT max(seq) FROM sqlite_sequence WHERE name = 'traces'").fetchone()
        self._numbers = count((last or 0) + 1)
        self._fresh: dict[str, int] = {}

    def kept(self, key: str) -> Trace | None:
        return self._traces.get(self._gone.get(key, key))

    def look_up(self, traces: list[Trace]) -> None:
        """Read the stored conversations that these change, but for those that they only add turns to."""
        db, given = self._db, defaultdict(list)
        for trace in traces:
            trace.conversation = trace.conversation or conversation_of(trace)
            given[trace.conversation].append(trace)
        ids, replaced = [trace.id for trace in traces], [old for trace in traces for old in trace.replaces]
        self._gone = _column_by_id(db, "replaced", "successor", ids)
        needed = set(_column_by_id(db, "traces", "thread", [*ids, *replaced, *self._gone.values()]).values())
        self._threads = _column_by_id(db, "conversations", "n", given)
        for conversation, thread in self._threads.items():
            if thread not in needed:
                query = "SELECT turn, at FROM traces WHERE thread = ? ORDER BY turn DESC LIMIT 1"
                turn, at = db.execute(query, (thread,)).fetchone()
                if all(_simply_follows(trace, turn, at) for trace in given[conversation]):
                    self._appended[conversation] = turn
                else:
                    needed.add(thread)
        for thread, turns in Unpacker(db).threads(needed).items() if needed else ():
            for stored in turns:
                self._threads[str(stored.trace.conversation)] = thread
                self._stored[stored.trace.id], self._places[stored.trace.id] = stored, stored.place
                self._put(stored.trace)

    def take(self, trace: Trace, is_newer: bool) -> bool:
        if trace.id in self._gone:
            return False
        if (old := self._traces.get(trace.id)) and not is_newer and _is_worse(trace, old):
            return False
        if not old and self._stored and trace.reply is None and (whole := self._whole_of(trace)):
            self._gone[trace.id] = whole.id
            return False
        olds = [old] if old else []
        for key in trace.replaces:
            if key in self._traces and all(key != each.id for each in olds):
                olds.append(self._traces[key])
        was_stored = False
        if olds:
            was_stored = any(each.id in self._stored or each.id == trace.id for each in olds)
            self._succeed(trace, olds)
        if trace.id not in self._stored:
            self._fresh[trace.id] = next(self._numbers)
            self._places.setdefault(trace.id, self._fresh[trace.id])
        self._put(trace)
        return not was_stored

    def _put(self, trace: Trace) -> None:
        self._traces[trace.id] = self._turns[trace.conversation or ""][trace.id] = trace

    def _whole_of(self, half: Trace) -> Trace | None:
        """The stored turn that this is the start of, as when an early copy of a log is imported later."""
        calls = [(call.id, call.name, call.args) for call in half.calls]
        for turn in self._turns[half.conversation or ""].values() if calls else ():
            if (turn.turn, turn.prompt) == (half.turn, half.prompt) and _has_less(half, turn):
                start = turn.calls[: len(calls)]
                return turn if [(call.id, call.name, call.args) for call in start] == calls else None
        return None

    def _succeed(self, trace: Trace, olds: list[Trace]) -> None:
        first, conversation = olds[0], str(trace.conversation)
        self._places[trace.id] = self._places[first.id]
        trace.agent, trace.hidden = trace.agent or first.agent, trace.hidden or first.hidden
        if first.conversation == conversation:
            trace.turn = first.turn or trace.turn
            if first.at != trace.at or len(olds) > 1:
                self._disturbed.add(conversation)
        for old in olds:
            if old.conversation != conversation:
                # A fork's own turns keep their numbers when those that it copied go to their parent.
                (self._thinned if _is_copy(old, trace) else self._disturbed).add(str(old.conversation))
                self._moves.add((str(old.conversation), conversation))
            if old.id != trace.id:
                self._gone[old.id] = trace.id
                self._moves.add((old.id, trace.id))
            if (old.id, old.conversation) != (trace.id, conversation):
                del self._traces[old.id], self._turns[str(old.conversation)][old.id]

    def write(self) -> None:
        db = self._db
        [last] = db.execute("SELECT max(n) FROM conversations").fetchone()
        threads, conversations, judged = count((last or 0) + 1), [], []
        rows: list[tuple[Any, ...]] = []
        stale = {key: stored for key, stored in self._stored.items() if key not in self._traces}
        for conversation, held in self._turns.items():
            if not held:
                continue
            turns = list(held.values())
            if len(turns) > 1 or turns[0].turn is None or conversation in self._disturbed:
                turns = self._in_order(conversation, turns)
            at = turns[0].at and turns[0].at.timestamp()
            if (thread := self._threads.get(conversation)) is None:
                conversations.append((thread := next(threads), conversation, at, self._run))
            elif conversation not in self._appended:
                db.execute("UPDATE conversations SET at = ?1 WHERE n = ?2 AND at IS NOT ?1", (at, thread))
            for trace, packed in self._changed(conversation, turns):
                if trace.id in self._stored:
                    stale[trace.id] = self._stored[trace.id]
                if trace.verdict:
                    judged.append(thread)
                n = self._fresh.get(trace.id) or next(self._numbers)
                rows.append((n, trace.id, self._places[trace.id], thread, *packed))
        if stale:
            _delete(db, [(stored.n, stored.packed[1]) for stored in stale.values()])
        rows.sort()
        insert(db, "conversations (n, id, at, run)", conversations)
        insert(db, "traces (n, id, place, thread, turn, shape, at)", [row[:7] for row in rows])
        insert(db, "contents", [row[:1] + row[7:] for row in rows])
        count_uses(db, Counter(row[5] for row in rows))
        self._tidy()
        # A label may have come before its trace, from a file or while only Pepe held that.
        labelled = verdicts.labelled_threads(db, chain(self._turns, self._traces))
        # An unlabelled turn changes nothing in a conversation that has no label, however long that is.
        query = f"SELECT n FROM conversations WHERE label IS NULL AND id {AMONG}"
        plain = {n for (n,) in db.execute(query, among(self._appended))} if self._appended else set()
        verdicts.settle(db, {*judged, *labelled, *set(self._threads.values()) - plain})

    def _changed(self, conversation: str, turns: list[Trace]) -> Iterator[tuple[Trace, tuple[Any, ...]]]:
        """The turns whose rows are new or differ, packed."""
        before, untouched = None, conversation not in self._disturbed and conversation not in self._thinned
        for trace in turns:
            stored = self._stored.get(trace.id)
            if not (untouched and stored and stored.trace is trace and stored.packed[0] == trace.turn):
                packed, untouched = self._packer.pack(trace, before), False
                if not stored or (stored.packed, stored.trace.conversation) != (packed, conversation):
                    yield trace, packed
            before = trace

    def _tidy(self) -> None:
        """Let labels follow what moved, and drop what is left empty."""
        db, ended = self._db, [key for key, held in self._turns.items() if not held] + list(self._gone)
        db.executemany(
            "INSERT OR IGNORE INTO labels SELECT ?2, author, label, note, tags, at FROM labels WHERE id = ?1",
            sorted(self._moves),
        )
        if ended:
            heirs = {old: new for old, new in sorted(self._moves) if not self._turns.get(old)} | self._gone
            db.executemany("INSERT OR REPLACE INTO replaced VALUES (?, ?)", heirs.items())
            for table in ("labels", "conversations"):
                db.execute(f"DELETE FROM {table} WHERE id {AMONG}", among(set(ended) & heirs.keys()))

    def _in_order(self, conversation: str, turns: list[Trace]) -> list[Trace]:
        """By their own numbers if those fit together; else numbered by time, or as they came."""
        numbers = set(map(_NUMBER, turns))
        if None not in numbers and len(numbers) == len(turns) and conversation not in self._disturbed:
            return sorted(turns, key=_NUMBER)
        turns.sort(key=lambda turn: self._places[turn.id])
        if all(turn.at for turn in turns):
            turns.sort(key=lambda turn: turn.at or 0)
        for number, turn in enumerate(turns, self._appended.get(conversation, 0) + 1):
            turn.turn = number
        return turns


def _simply_follows(trace: Trace, last_turn: int, last_at: float | None) -> bool:
    if trace.earlier.length or (trace.turn is not None and trace.turn <= last_turn):
        return False
    return trace.at is None or last_at is None or trace.at.timestamp() >= last_at


def _is_worse(new: Trace, old: Trace) -> bool:
    """Of a turn in two sessions, the one that stays must not depend on which came first."""
    if _has_less(new, old):
        return True
    return _is_copy(old, new) and not _has_less(old, new) and _lateness(old) < _lateness(new)


def _is_copy(one: Trace, other: Trace) -> bool:
    """Whether they are the same turn in two sessions, as a fork copies its parent's."""
    # A log with no session has an id of ours for one, which is shorter than these.
    named = all(len(name or "") > 16 and is_unique(name or "") for name in (one.session, other.session))
    return one.id == other.id and one.session != other.session and named


def _lateness(trace: Trace) -> tuple[bool, float, str]:
    return bool(trace.meta.get("copied")), trace.at.timestamp() if trace.at else 0, trace.session or ""


def _has_less(one: Trace, other: Trace) -> bool:
    """Whether a copy lacks part of another and adds nothing, as one read from a half-written export does."""
    mine, theirs = ((len(each.calls), bool(each.prompt), bool(each.reply)) for each in (one, other))
    if mine[:2] == theirs[:2] and len(one.steps) >= len(other.steps):
        return bool(other.lacks_reply_step and not one.reply)
    return mine != theirs and all(part <= whole for part, whole in zip(mine, theirs, strict=True))
