"""Deleting turns so that their text stays nowhere in the store."""

import json
import sqlite3
from collections.abc import Collection
from typing import Any

from pepe_nb.jsonio import dumps
from pepe_nb.store import indexes, topics, verdicts
from pepe_nb.store.packing import Packer, Unpacker, forget_unused
from pepe_nb.store.sql import AMONG, among, chunks
from pepe_nb.store.writer import delete_turns
from pepe_nb.text import map_text
from pepe_nb.traces.message import Earlier, Message
from pepe_nb.traces.trace import Trace
from pepe_nb.traces.turns import reply_of

DELETED = "[deleted]"

Exchange = tuple[str | None, str | None]  # a prompt, and its reply

# What a result keeps. Anything else may repeat what was said.
_KEPT = {
    *("run_id", "run_name", "suite", "case_id", "agent", "model", "variant", "repeat", "at", "status"),
    *("tools", "turns", "seconds", "tokens_in", "tokens_cached", "tokens_out", "cost", "cost_estimated"),
    *("cached", "case_hash", "agent_hash", "setup_hash", "known_failure", "flaky", "retries"),
}


def numbers_of(db: sqlite3.Connection, ids: Collection[str]) -> set[int]:
    """The `n` of these turns, and of these conversations' turns."""
    query = f"""
        SELECT n FROM traces WHERE id {AMONG}
        UNION SELECT n FROM traces WHERE thread IN (SELECT n FROM conversations WHERE id {AMONG})
    """
    return {n for (n,) in db.execute(query, among(ids) * 2)}


def holders(db: sqlite3.Connection, numbers: Collection[int]) -> set[str]:
    """The ids of whatever shows these turns: themselves, the turns that follow, and their conversations."""
    query = f"""
        SELECT t.id, c.id FROM (SELECT thread, min(turn) AS first FROM traces WHERE n {AMONG} GROUP BY thread)
            JOIN traces t USING (thread) JOIN conversations c ON c.n = thread
        WHERE turn >= first
    """
    return {key for ids in db.execute(query, among(numbers)) for key in ids}


def empty_results(
    db: sqlite3.Connection, numbers: Collection[int], cases: Collection[tuple[str, str]]
) -> tuple[int, set[int]]:
    """Take the text from the results that graded these turns, or replayed a case made from them.

    Each keeps its status, so that its run still adds up.

    Args:
        cases: The suite and id of each such case. Those that have gone since are known by their results.

    Returns:
        How many results there were, and the `n` of their replays' turns.
    """
    origins, said = holders(db, numbers), _exchanges(db, numbers)
    query = f"SELECT t.id, c.id FROM traces t JOIN conversations c ON c.n = thread WHERE t.n {AMONG}"
    graded = {key for ids in db.execute(query, among(numbers)) for key in ids}
    prompts, replies = {prompt for prompt, _ in said}, {reply for _, reply in said if reply}

    def repeats_them(row: dict[str, Any]) -> bool:
        if row["prompt"] == DELETED:
            return False
        if row["trace_id"] in graded or (row["suite"], row["case_id"]) in cases:
            return True
        if "from_trace" in row:
            return row["from_trace"] in origins
        return row["prompt"] in prompts and row.get("recorded") in replies  # stored by an earlier release

    stored = ((key, json.loads(data)) for key, data in db.execute("SELECT rowid, data FROM results"))
    found = {key: row for key, row in stored if repeats_them(row)}
    changes = [(dumps(_emptied(row)), key) for key, row in found.items()]
    db.executemany("UPDATE results SET data = ?, trace_id = NULL WHERE rowid = ?", changes)
    _unname_cases(db, list(found.values()))
    return len(found), _replays(db, list(found.values()))


def _emptied(row: dict[str, Any]) -> dict[str, Any]:
    checks = [
        {"assertion": each["assertion"], "expected": DELETED, "passed": each["passed"], "reason": None}
        for each in row.get("checks", [])
    ]
    return {key: value for key, value in row.items() if key in _KEPT} | {
        "case": DELETED,
        "prompt": DELETED,
        "trace_id": None,
        "checks": checks,
        "failures": [DELETED] if row.get("failures") else [],
        "error": row.get("error") and DELETED,
    }


def _unname_cases(db: sqlite3.Connection, rows: list[dict[str, Any]]) -> None:
    """A run may have chosen cases by their names, which are usually their prompts."""
    ids = {row["case"]: row["case_id"] for row in rows}
    query = f"SELECT id, settings FROM runs WHERE id {AMONG}"
    for run_id, text in db.execute(query, among({row["run_id"] for row in rows})).fetchall():
        settings = json.loads(text)
        if (options := settings.get("options")) and options.get("cases"):
            options["cases"] = map_text(options["cases"], lambda name: ids.get(name, name))
            db.execute("UPDATE runs SET settings = ? WHERE id = ?", (dumps(settings), run_id))


def _replays(db: sqlite3.Connection, rows: list[dict[str, Any]]) -> set[int]:
    """Those that the results name, and those of their earlier tries, which no result names any more."""
    query = f"""
        SELECT c.id FROM conversations c JOIN traces t ON thread = c.n JOIN contents b ON b.n = t.n
        WHERE run IS NOT NULL AND (t.id {AMONG} OR c.id {AMONG} OR (
            prompt {AMONG} AND t.id NOT IN named AND c.id NOT IN named
        ))
    """
    named = "WITH named AS (SELECT trace_id FROM results WHERE trace_id IS NOT NULL)"
    values = among(row["trace_id"] for row in rows) * 2 + among({row["prompt"] for row in rows})
    return numbers_of(db, {key for (key,) in db.execute(named + query, values)})


def delete(db: sqlite3.Connection, numbers: Collection[int], ids: Collection[str]) -> int:
    """Delete these turns, and the labels on them and on these ids. Returns how many responses were cached."""
    labelled = holders(db, numbers)
    threads = verdicts.threads_of(db, [*labelled, *ids])
    _delete_turns(db, set(numbers))
    left = f"SELECT id FROM traces WHERE id {AMONG} UNION SELECT id FROM conversations WHERE id {AMONG}"
    gone = labelled - {key for (key,) in db.execute(left, among(labelled) * 2)}
    for table in ("labels", "past_labels"):
        db.execute(f"DELETE FROM {table} WHERE id {AMONG}", among({*gone, *ids}))
    verdicts.settle(db, threads)
    indexes.forget_all(db)
    topics.forget(db, [*labelled, *ids])
    # A response is kept by its request's hash, which can't tell whose text that held.
    return db.execute("DELETE FROM responses").rowcount


def _exchanges(db: sqlite3.Connection, numbers: Collection[int]) -> set[Exchange]:
    return set(db.execute(f"SELECT prompt, reply FROM contents WHERE n {AMONG}", among(numbers)))


def _delete_turns(db: sqlite3.Connection, numbers: set[int]) -> None:
    """A context is stored as a change to the turn before it, so each one is read first and written anew."""
    said = _exchanges(db, numbers)
    twins = f"SELECT prompt, reply FROM contents WHERE prompt {AMONG} AND n NOT {AMONG}"
    # An exchange that another turn also had, such as a greeting, may be anybody's.
    unique = said - set(db.execute(twins, among({prompt for prompt, _ in said}) + among(numbers)))
    # A turn that came with a history and no session has copies of turns from other conversations.
    query = f"""
        SELECT thread FROM traces WHERE n {AMONG}
        UNION SELECT thread FROM contents JOIN traces USING (n), json_each(context)
        WHERE key > 0 AND value IN (
            SELECT n FROM texts WHERE CASE WHEN json_valid(body) THEN json_extract(body, '$[1]') END {AMONG}
        )
    """
    rows = db.execute(query, among(numbers) + among({prompt for prompt, _ in unique})).fetchall()
    for chunk in chunks(thread for (thread,) in rows):
        threads = Unpacker(db).threads(chunk).values()
        everyone = [turn.n for turns in threads for turn in turns]
        db.execute(f"UPDATE contents SET context = NULL WHERE n {AMONG}", among(everyone))
        delete_turns(db, [n for n in everyone if n in numbers])
        packer = Packer(db, [])
        for turns in threads:
            left = [turn for turn in turns if turn.n not in numbers]
            gone = [turn.trace for turn in turns if turn.n in numbers]
            _clear_contexts([turn.trace for turn in left], gone, unique)
            before = None
            for turn in left:
                if turn.trace.earlier:
                    context = packer.context(turn.trace.earlier, before)
                    db.execute("UPDATE contents SET context = ? WHERE n = ?", (context, turn.n))
                before = turn.trace
    forget_unused(db)


def _clear_contexts(left: list[Trace], gone: list[Trace], unique: set[Exchange]) -> None:
    """Take deleted turns out of the contexts of those that are left in one conversation."""
    prompts = {turn.prompt for turn in gone}
    # Two turns may have one prompt, such as "yes". What the one that is left did stays, as does its text.
    own = {(turn.prompt, turn.reply, _calls(each)) for turn in left for each in (turn.messages(), [])}

    def stays(messages: list[Message]) -> bool:
        said = (messages[0].text if messages[0].starts_turn else None, reply_of(messages))
        return (*said, _calls(messages)) in own or not (said[0] in prompts or said in unique)

    read, kept = Earlier(), Earlier()
    for turn in left:
        earlier = turn.earlier
        if earlier.shared is not read.shared or earlier.length < read.length:  # or else it only adds to that
            read, kept = Earlier(), Earlier()
        for messages in filter(stays, _in_turns(earlier.shared[read.length : earlier.length])):
            kept = kept.plus(messages)
        turn.follow(kept)
        read = earlier


def _calls(messages: list[Message]) -> str:
    return dumps([[call.name, call.args, call.text] for message in messages for call in message.calls])


def _in_turns(messages: list[Message]) -> list[list[Message]]:
    turns: list[list[Message]] = []
    for message in messages:
        if message.starts_turn or not turns:
            turns.append([])
        turns[-1].append(message)
    return turns
