"""Carrying the traces of store format 2 on, under the ids that they have.

Until format 3, an imported trace's id was a hash of how its turn was read, so its file now gives another. The
migration lists those traces in `unmatched`, by marks of what they say. An import that brings one again
takes it off that list, and notes in `aliases` which stored id its new one stands for.
"""

import json
import re
import sqlite3
import zlib
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from operator import attrgetter, ne

from pepe_nb.jsonio import digest, dumps
from pepe_nb.store.packing import Unpacker
from pepe_nb.store.sql import AMONG, among
from pepe_nb.text import hide
from pepe_nb.traces.secrets import without_secrets
from pepe_nb.traces.thinking import without_thinking
from pepe_nb.traces.trace import Trace

_HASH = re.compile(r"[0-9a-f]{16}")
_MEDIA = re.compile(r"\[(?:image|audio|video|file)(?:: [^\]]*)?\]")
_details = attrgetter("source", "model", "at", "meta", "system_prompt", "tool_schemas", "tools", "tokens_in")
_CANDIDATES = 200  # stored traces with one mark that a new one is compared with


def carry_on(db: sqlite3.Connection, secrets: list[str]) -> None:
    _label_low_scores(db)
    _shorten_links(db)
    query = """
        SELECT t.n, t.id, t.at, session, prompt, reply FROM traces t JOIN contents USING (n)
        JOIN conversations c ON c.n = thread JOIN shapes s ON s.n = shape
        WHERE run IS NULL AND source NOT IN ('eval', 'recorded')
    """
    for n, key, at, *said in db.execute(query):
        if _HASH.fullmatch(key):
            marks = [_mark(*hide(said, secrets)), *([digest(at)] if at else [])]
        else:  # it has the source's own id, but its conversation's may be made otherwise now
            marks = [key] if said[0] else []
        db.executemany("INSERT INTO unmatched VALUES (?, ?, ?)", [(mark, n, key) for mark in marks])


def _label_low_scores(db: sqlite3.Connection) -> None:
    """A source's low score was an error as well as a label."""
    query = (
        "SELECT n, shape FROM contents JOIN traces USING (n) WHERE instr(data, ?) AND json_extract(data, ?)"
    )
    rows = db.execute(query, ('"scored_down":true', "$[1].scored_down")).fetchall()
    for n, shape in rows:
        db.execute(
            "INSERT OR IGNORE INTO shapes SELECT NULL, key || ' ok', 0, agent, source, project, 'ok', tools, "
            "statuses, kinds, schemas FROM shapes WHERE n = ?",
            (shape,),
        )
        find = "SELECT n FROM shapes WHERE key = (SELECT key || ' ok' FROM shapes WHERE n = ?)"
        [mended] = db.execute(find, (shape,)).fetchone()
        db.executemany("UPDATE shapes SET uses = uses + ? WHERE n = ?", [(-1, shape), (1, mended)])
        db.execute("UPDATE traces SET shape = ? WHERE n = ?", (mended, n))
        db.execute(
            "UPDATE contents SET error = NULL, data = json_remove(data, '$[1].scored_down') WHERE n = ?", (n,)
        )
    if rows:
        db.execute("DELETE FROM indexed")


def _shorten_links(db: sqlite3.Connection) -> None:
    """The links between requests had two more fields, from which ids were made."""
    query = """SELECT id, text FROM parts WHERE keys LIKE '["chat %' OR keys LIKE '["response %'"""
    for name, text in db.execute(query).fetchall():
        links = json.loads(zlib.decompress(text))
        links = {key: link[:10] + link[11:14] + link[15:] for key, link in links.items()}
        db.execute("UPDATE parts SET text = ? WHERE id = ?", (zlib.compress(dumps(links).encode()), name))


def take_stored_ids(db: sqlite3.Connection, traces: list[Trace], secrets: list[str]) -> set[str]:
    """Give the ids that they had before format 3 to the traces stored then. Returns those first found now."""
    if not db.execute("SELECT 1 FROM unmatched UNION ALL SELECT 1 FROM aliases LIMIT 1").fetchone():
        return set()
    names = [name for trace in traces for name in (trace.id, trace.conversation, *trace.replaces)]
    aliases: dict[str | None, dict[str, str]] = defaultdict(dict)  # by id, and then by session
    for key, session, stored in db.execute(f"SELECT * FROM aliases WHERE id {AMONG}", among(names)):
        aliases[key][session] = stored
    query = f"SELECT id FROM traces WHERE id {AMONG} UNION ALL SELECT id FROM replaced WHERE id {AMONG}"
    known = {key for (key,) in db.execute(query, among(trace.id for trace in traces) * 2)}
    query = f"""
        SELECT t.id, c.id FROM unmatched JOIN traces t USING (id) JOIN conversations c ON c.n = thread
        WHERE t.id {AMONG}
    """
    conversations = dict(db.execute(query, among(known)))
    db.execute(f"DELETE FROM unmatched WHERE id {AMONG}", among(conversations))
    finder, found = _Finder(db, secrets), set()

    def note(key: str, session: str, stored: str) -> None:
        aliases[key][session] = stored
        db.execute("INSERT OR REPLACE INTO aliases VALUES (?, ?, ?)", (key, session, stored))

    for trace in traces:
        # Each copy of a forked session's turn was stored, so each finds its own.
        session = digest(trace.session)
        conversation = conversations.get(trace.id)
        if trace.id not in known and session not in aliases[trace.id] and (old := finder.take(trace)):
            note(trace.id, session, old.id)
            found.add(old.id)
            conversation = old.conversation
        if conversation and trace.conversation and not aliases[trace.conversation]:
            is_taken = db.execute("SELECT 1 FROM aliases WHERE stored = ?", (conversation,)).fetchone()
            if not is_taken:  # or else two sessions had been taken for one
                note(trace.conversation, "", conversation)
    for trace in traces:
        own = aliases[trace.id]
        trace.id = own.get(digest(trace.session)) or min(own.values(), default=trace.id)
        trace.conversation = aliases[trace.conversation].get("", trace.conversation)
        trace.replaces += tuple(stored for key in trace.replaces for stored in aliases[key].values())
    return found


class _Finder:
    def __init__(self, db: sqlite3.Connection, secrets: list[str]) -> None:
        self._db, self._secrets, self._unpacker = db, secrets, Unpacker(db)
        self._turns = cache(self._read)

    def take(self, trace: Trace) -> Trace | None:
        """The unmatched trace that is this turn as an earlier release read it."""
        if not _HASH.fullmatch(trace.id):
            return None
        session, prompt, *replies = hide([trace.session, trace.prompt, *_last_words(trace)], self._secrets)
        marks = [_mark(name, prompt, said) for name in (session, None) for said in (*replies, None)]
        marks += [digest(trace.at.timestamp())] if trace.at else []
        query = (
            "SELECT id, thread FROM unmatched u JOIN traces USING (id) WHERE mark = ? ORDER BY u.n LIMIT ?"
        )
        for mark in dict.fromkeys(marks):
            rows = self._db.execute(query, (mark, _CANDIDATES)).fetchall()
            stored = (self._turns(thread)[key] for key, thread in rows)
            if rows and (old := _closest(stored, without_secrets(trace, self._secrets))):
                self._db.execute("DELETE FROM unmatched WHERE id = ?", (old.id,))
                return old
        return None

    def _read(self, thread: int) -> dict[str, Trace]:
        turns = (stored.trace for stored in self._unpacker.threads([thread])[thread])
        return {turn.id: without_secrets(turn, self._secrets) for turn in turns}


def _closest(stored: Iterable[Trace], new: Trace) -> Trace | None:
    """Of those that may be the new one, the first that differs least. Several files may hold such a turn."""
    found: dict[int, Trace] = {}
    for old in stored:
        if _is_same(old, new):
            found.setdefault(sum(map(ne, _details(old), _details(new))), old)
            if 0 in found:
                break
    return found[min(found)] if found else None


def _mark(session: str | None, prompt: str | None, reply: str | None) -> str:
    return digest(_named(session), _plain(prompt), _plain(reply))


def _named(session: str | None) -> str | None:
    """A log with no session has its first trace's id for one."""
    return None if session is None or _HASH.fullmatch(session) else session


def _plain(text: str | None) -> str:
    return " ".join(_MEDIA.sub("", without_thinking(text or "")).split())


def _last_words(trace: Trace) -> list[str | None]:
    """Its reply, or else what may have been taken for one."""
    return (
        [trace.reply] if trace.reply else [step.text for step in trace.steps if step.kind == "assistant"][-1:]
    )


def _is_same(old: Trace, new: Trace) -> bool:
    """Whether the new one agrees with all that the old one holds. It may hold more, and be read better."""
    if (old.model and new.model and old.model != new.model) or not _fields_agree(old, new):
        return False
    asked, asks, reply = _plain(old.prompt), _plain(new.prompt), _plain(old.reply)
    same_words = asked == asks and reply in ("", *map(_plain, _last_words(new)))
    if same_words and new.source in ("claude-code", "codex") and old.session == new.session:
        return True
    if old.at and new.at and old.at != new.at:
        return False
    is_read_anew = old.source != new.source or new.meta.get("resumed")
    if old.at and new.at and (old.at.second or old.at.microsecond or is_read_anew):  # little else began then
        said = [_plain(step.text) for step in new.steps if step.kind == "assistant"]
        same_reply = reply in ("", *said) or bool(is_read_anew and new.reply and _plain(new.reply) in reply)
        return same_reply and bool(asked in asks or asks in asked or new.meta.get("resumed"))
    return (
        same_words
        and (old.source == new.source or {old.source, new.source} == {"openai", "anthropic"} or _is_bare(old))
        and _named(old.session) in (None, _named(new.session))
        and old.system_prompt in (None, new.system_prompt)
        and _calls_agree(old, new)
        and (old.source == "table" or _prompts_before(old) == _prompts_before(new))
    )


def _fields_agree(old: Trace, new: Trace) -> bool:
    """A table's other columns may be edited, and a session's fields may change as it grows."""
    keys = (
        {"id"} if old.source == "table" else {"id", "reward", "success"} if _named(old.session) else old.meta
    )
    return all(
        dumps(old.meta[key]) == dumps(new.meta[key]) for key in old.meta.keys() & new.meta.keys() & {*keys}
    )


def _is_bare(old: Trace) -> bool:
    """Whether it may be from a general reader, which missed what is particular to its format."""
    is_general = old.source in ("openai", "anthropic")
    return is_general and not (old.meta or old.system_prompt)


def _calls_agree(old: Trace, new: Trace) -> bool:
    if not old.tools_visible or (_is_bare(old) and not old.calls):
        return True
    if len(old.calls) > len(new.calls) or (old.reply is not None and len(old.calls) < len(new.calls)):
        return False
    return all(
        (one.args == other.args or not isinstance(one.args, dict)) and one.text in (None, other.text)
        for one, other in zip(old.calls, new.calls, strict=False)
    )


def _prompts_before(trace: Trace) -> list[str]:
    return [_plain(message.text) for message in trace.earlier if message.role == "user" and message.text]
