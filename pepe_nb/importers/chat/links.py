"""Finding the earlier request that a log continues: in this file, in another, or in an earlier import."""

import json
from collections import Counter, OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

from pepe_nb.importers.base import Job
from pepe_nb.importers.chat.log import Log, marks_of
from pepe_nb.importers.chat.turn import Turn, charge, charge_of
from pepe_nb.importers.ledger import Ledger
from pepe_nb.traces.message import Earlier, Message
from pepe_nb.traces.shapes.parts import hints_call
from pepe_nb.traces.shapes.read import read_all
from pepe_nb.traces.turns import answer_calls
from pepe_nb.traces.values import is_unique, moment

_ALIKE = 20  # conversations with the same messages so far that are told apart
_AT_HAND = 5000  # named conversations whose messages are held; others are read again from their items


class Link(NamedTuple):
    """Where a request left its conversation. It is stored as JSON, so add fields only at the end."""

    session: str | None = None
    conversation: str | None = None
    turn: int = 0
    media: Sequence[str] = ()
    open_id: str | None = None  # its turn's id, if that ended on a tool call
    at: str | None = None  # when that turn began
    charges: Sequence[Any] = ()  # for each response in that turn, the mark before it and its usage
    unread: dict[str, int] | None = None  # the parts that were counted, and that a repeat may hold again
    hides_calls: bool = False
    # The rest serve a request that names the conversation instead of repeating it.
    system_prompt: str | None = None
    mark: str = ""
    key: str | None = None
    before: str | None = None
    depth: int = 0
    identity: str = ""
    items: Sequence[list[Any]] = ()


@dataclass(slots=True)
class Start:
    """A log's whole conversation, of which earlier logs have given the first `known` messages."""

    messages: list[Message]
    marks: list[bytes]  # of the last prefixes
    link: Link = Link()  # noqa: RUF009 (a tuple)
    known: int = 0
    turn_start: int = 0  # of the last turn that began in the known messages
    asking: int = 0  # where calls may still wait for their results
    exact: list[bytes] | None = None
    local: bytes | None = None  # the known messages' mark, as this file alone gives it
    shelved: dict[str, Any] | None = None  # the links of the stored trace that it continues

    def mark(self, length: int) -> bytes:
        return self.marks[max(length - len(self.messages) - 1, -len(self.marks))]

    def bounds(self) -> list[tuple[int, int]]:
        """Where each turn with something new starts and ends."""
        messages, end = self.messages, len(self.messages)
        starts = [index for index in range(self.known, end) if messages[index].starts_turn]
        before = messages[self.known : starts[0]] if self.known and starts else ()
        if not starts or any(message.role != "system" for message in before):
            starts.insert(0, self.turn_start)
        return list(pairwise([*starts, end]))


class _Thread(NamedTuple):
    link: Link
    earlier: Earlier
    turn_start: int
    asking: int
    file: int = 0
    local: bytes = b""


class Links:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._repeats, self._named = Ledger(), Ledger(_AT_HAND)
        self._threads: OrderedDict[str | None, _Thread] = OrderedDict()
        self._shelved: dict[str, Any] | None = None

    def close(self) -> None:
        self._repeats.close()
        self._named.close()

    def start(self, log: Log) -> Start:
        if (log.follows or log.thread) and (start := self._by_name(log)):
            return start
        start = Start(log.messages, log.marks or marks_of(log.messages))
        if log.asked is not None or (log.session and not log.grows):
            self._by_repeat(log, start)
        return start

    def leave(self, log: Log, start: Start, turn: Turn) -> None:
        """Note where the log ended, for whichever continues it."""
        messages = start.messages
        answer = len(messages) - (1 if log.asked is None else len(log.messages) - log.asked)
        said = [message for message in messages[answer:] if message.role == "assistant"]
        if log.grows or not (turn.last and said):
            return
        link = Link(turn.session, turn.conversation, turn.number, list(turn.media))
        if any(call.kind == "tool" and call.text is None for message in said for call in message.calls):
            turn.waits = True
            link = link._replace(open_id=turn.id, at=turn.at or charge_of(log)[-1])
        links = {}
        if start.exact:
            earlier = start.link.charges if turn.start < start.known else ()
            charges = [*earlier, (start.exact[answer].hex(), charge_of(log))] if turn.waits else ()
            unread = dict(Counter(name for message in messages for name in message.unread))
            hides = any(message.hides_calls for message in messages[turn.start :])
            links[key := _key(log, start.exact[-1])] = link._replace(
                charges=charges, unread=unread, hides_calls=hides
            )
            self._repeats.put(key, [*(self._repeats.get(key) or ())[-_ALIKE:], (None, tuple(links[key]))])
        if log.response_id:
            links |= self._name(log, start, turn, link, answer)
        if log.asked is not None:
            turn.links.update(links)

    def read_too_soon(self, log: Log, start: Start) -> list[str]:
        """The stored traces that were made from this request before the ones that it follows had come."""
        key, shelf = f"response {log.response_id}", self._job.shelf
        stored = shelf.find([key]) if shelf and start.link.key else {}
        links = {trace_id: Link(*json.loads(text)[key]) for trace_id, text in stored.items()}
        return [
            trace_id
            for trace_id, link in links.items()
            if link.identity == log.identity and link.depth <= start.link.depth
        ]

    def _by_repeat(self, log: Log, start: Start) -> None:
        """Find the longest start of the request that earlier records have already given."""
        messages = log.messages
        plain = all(message.id_text is True for message in messages)
        start.exact = marks = start.marks if plain else marks_of(messages, exact=True)
        asked = len(messages) - 1 if log.asked is None else log.asked
        ends = [end for end in range(asked, 0, -1) if messages[end - 1].role == "assistant"]
        keys = {_key(log, marks[end]): end for end in ends if marks[end] != marks[-1]}
        found = next(((key, link) for key in keys if (link := self._take(key, log))), None)
        if found is None and keys and log.asked is not None:
            held = self._from_shelf(list(keys))
            found = next(((key, links[key]) for key in keys for links in held if key in links), None)
            start.shelved = found and next(links for links in held if found[0] in links)
        if found:
            start.link, start.known = Link(*found[1]), keys[found[0]]
            start.turn_start = _turn_start(messages, start.known)
            repeated = Counter(name for message in messages[: start.known] for name in message.unread)
            self._job.unread += (new := repeated - Counter(start.link.unread))
            if (start.link.open_id and start.link.hides_calls) or any(map(hints_call, new)):
                messages[-1].hides_calls = True
            charges = dict(start.link.charges)
            for index in range(start.turn_start, start.known) if charges else ():
                if messages[index].role == "assistant" and (used := charges.get(marks[index].hex())):
                    charge(messages[index], used)

    def _take(self, key: str, log: Log) -> Any:
        """The latest link that no other request has continued, as many conversations open in the same way."""
        if not (alike := self._repeats.get(key)) or log.session:
            return alike and alike[-1][1]
        for position in reversed(range(len(alike))):
            if (by := alike[position][0]) in (None, log.identity):
                taken = by if log.error else log.identity  # a failed request is tried again
                self._repeats.put(
                    key, [*alike[:position], (taken, alike[position][1]), *alike[position + 1 :]]
                )
                return alike[position][1]
        link = Link(*alike[-1][1])  # this one branches off, as a conversation of its own
        return link._replace(conversation=None, open_id=None, charges=(), turn=link.turn - bool(link.open_id))

    def _by_name(self, log: Log) -> Start | None:
        self._shelved = None
        key = f"response {log.follows}" if log.follows else self._last_in_thread(log)
        if key is None or (thread := self._threads.get(key) or self._read_again(key)) is None:
            if log.follows:
                self._job.unread["earlier response that is not in the log"] += 1
            return None
        link, messages = thread.link, thread.earlier.plus(log.messages).shared
        marks = marks_of(log.messages, bytes.fromhex(link.mark) if log.follows else b"")
        local = thread.local if log.follows and thread.file == self._job.file else b""
        known = len(thread.earlier)
        return Start(
            messages, marks, link, known, thread.turn_start, thread.asking, None, local, self._shelved
        )

    def _last_in_thread(self, log: Log) -> str | None:
        key = f"thread {log.thread}"
        held, mid_turn = self._named.get(key), log.messages and log.messages[0].results
        again = self._saved(f"response {log.response_id}")
        if again and again.identity == log.identity and (again.before or not held or held[1] == again.key):
            return again.before
        if not (mid_turn or is_unique(log.thread or "") or (held and held[0] == self._job.file)):
            return None  # another file's "conv_1" is another conversation
        if held:
            return str(held[1])
        shelved = (Link(*links[key]) for links in self._from_shelf([key]))
        last = max(shelved, key=lambda link: link.depth, default=Link()).key
        ended = moment(link.charges[0][-1]) if last and (link := self._saved(last)) else None
        return None if log.at and ended and log.at < ended else last  # an earlier part has come late

    def _name(self, log: Log, start: Start, turn: Turn, link: Link, answer: int) -> dict[str, Link]:
        key = f"response {log.response_id}"
        link = link._replace(
            charges=[charge_of(log)], system_prompt=turn.system_prompt, mark=start.marks[-1].hex(), key=key,
            before=start.link.key, depth=start.link.depth + 1, identity=log.identity, items=log.items or (),
        )  # fmt: skip
        as_here = start.local is None or start.local == start.mark(start.known)
        local = start.marks[-1] if as_here else marks_of(log.messages, start.local or b"")[-1]
        self._threads[key] = _Thread(link, Earlier(start.messages), turn.start, answer, self._job.file, local)
        if len(self._threads) > _AT_HAND:
            self._threads.popitem(last=False)
        if not log.items:
            return {}
        self._named.put(key, tuple(link))
        if not log.thread:
            return {key: link}
        self._named.put(f"thread {log.thread}", (self._job.file, key))
        return {key: link, f"thread {log.thread}": Link(key=key, depth=link.depth)}

    def _read_again(self, key: str) -> _Thread | None:
        chain: dict[str | None, Link] = {}
        link = self._saved(key)
        shelved = self._shelved
        while link and link.key not in chain:
            chain[link.key] = link
            link = self._saved(link.before) if link.before else None
        self._shelved, answer = shelved, 0
        messages: list[Message] = []
        for link in reversed(chain.values()):
            messages += read_all(link.items[0])
            answer = len(messages)
            messages += read_all(link.items[1])
            if said := [message for message in messages[answer:] if message.role == "assistant"]:
                charge(said[0], link.charges[0])
        answer_calls(messages)
        turn_start = _turn_start(messages, len(messages))
        return _Thread(chain[key], Earlier(messages), turn_start, answer) if chain else None

    def _saved(self, key: str) -> Link | None:
        if (found := self._named.get(key)) is None:
            self._shelved = next(iter(self._from_shelf([key])), None)
            found = self._shelved and self._shelved[key]
        return Link(*found) if found else None

    def _from_shelf(self, keys: list[str]) -> list[dict[str, Any]]:
        return list(map(json.loads, self._job.shelf.find(keys).values())) if self._job.shelf else []


def _key(log: Log, mark: bytes) -> str:
    return f"chat {mark.hex()} {log.session or ''}"


def _turn_start(messages: list[Message], end: int) -> int:
    return next((index for index in range(end - 1, -1, -1) if messages[index].starts_turn), 0)
