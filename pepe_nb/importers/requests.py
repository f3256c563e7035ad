"""Finding the earlier request that a request continues: in this file, in another, or in an earlier import."""

import json
from collections import Counter, OrderedDict
from collections.abc import Sequence
from hashlib import sha256
from typing import Any, NamedTuple

from pepe_nb.importers.base import Job
from pepe_nb.importers.diskdict import DiskDict
from pepe_nb.importers.log import Log, LogTurn, Request
from pepe_nb.jsonio import dumps
from pepe_nb.traces.message import Earlier, Message
from pepe_nb.traces.shapes.parts import hints_call
from pepe_nb.traces.shapes.read import read_all
from pepe_nb.traces.turns import answer_calls
from pepe_nb.traces.usage import read_usage
from pepe_nb.traces.values import is_unique, is_unique_session, moment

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
    key: str | None = None
    before: str | None = None
    depth: int = 0
    items: Sequence[list[Any]] = ()


NO_LINK = Link()


class _Thread(NamedTuple):
    link: Link
    earlier: Earlier
    turn_start: int
    asking: int


class Requests:
    """Call `follow` before a request's log is cut into turns, and `leave` after."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._repeats, self._named = DiskDict(), DiskDict(_AT_HAND)
        self._threads: OrderedDict[str | None, _Thread] = OrderedDict()
        self._marks: list[bytes] = []  # of the request being read, unless it names its conversation

    def close(self) -> None:
        self._repeats.close()
        self._named.close()

    def follow(self, log: Log, request: Request, name: str) -> Link:
        """Make the log's messages the whole conversation so far. `name` tells the request from any other."""
        if said := [message for message in log.messages[request.asked :] if message.role == "assistant"]:
            _charge(said[0], _charge_of(log, request))
        self._marks = []
        link = self._by_name(log, request) if request.follows or request.thread else None
        link = link or self._by_repeat(log, request, name)
        request.media, log.system_prompt = link.media, log.system_prompt or link.system_prompt
        return link

    def came_late(self, log: Log, request: Request, name: str, turn: LogTurn) -> Link | None:
        """The turn that a later request's history gave, if this is the request that began it."""
        key = self._history_key(log, turn, len(log.messages))
        if key is None or self._history_key(log, turn, request.asked):
            return None
        found = self._repeats.get(key) or [links[key] for links in self._stored([key])]
        for index, (by, values) in enumerate(found):
            link = Link(*values)
            repeated_at = moment(link.at)
            is_earlier = log.at <= repeated_at if log.at and repeated_at else bool(log.session)
            if by == name or (by is None and is_earlier):
                self._repeats.put(key, [*found[:index], (name, values), *found[index + 1 :]])
                self._keep_history(key, name, link)
                return link
        return None

    def _history_key(self, log: Log, turn: LogTurn, end: int) -> str | None:
        """A turn is known by the conversation up to its first answer, if that comes before `end`."""
        for index in range(turn.start, min(turn.end, end)) if self._marks else ():
            if log.messages[index].role == "assistant":
                return f"history {_key(log, self._marks[index + 1])}"
        return None

    def _keep_history(self, key: str, by: str | None, link: Link) -> None:
        if self._job.store:
            kept = dumps({key: [by, list(link)]})
            self._job.store.keep(f"history {link.open_id}", [key, str(link.open_id)], kept)

    def note_history(self, log: Log, request: Request, turn: LogTurn) -> None:
        """Note a turn that the request only repeats, in case its own request is in a file yet to come."""
        if key := self._history_key(log, turn, request.asked):
            trace, at = turn.trace, log.at.isoformat() if log.at else None
            link = Link(trace.session, trace.conversation, trace.turn or 0, open_id=trace.id, at=at)
            self._repeats.put(key, [*(self._repeats.get(key) or ())[-_ALIKE:], (None, tuple(link))])
            self._keep_history(key, None, link)

    def leave(self, log: Log, request: Request, name: str, before: Link, turn: LogTurn) -> None:
        """Note where the request ended, for whichever continues it."""
        messages, trace = log.messages, turn.trace
        said = [message for message in messages[request.asked :] if message.role == "assistant"]
        if not said:
            return
        link = Link(trace.session, trace.conversation, trace.turn or 0, trace.media)
        if any(call.kind == "tool" and call.text is None for message in said for call in message.calls):
            link = link._replace(open_id=trace.id, at=trace.at.isoformat() if trace.at else None)
        links, charge = {}, _charge_of(log, request)
        if self._marks:
            earlier = before.charges if turn.start < request.known else ()
            links[key := _key(log, self._marks[-1])] = link._replace(
                charges=[*earlier, (self._marks[request.asked].hex(), charge)] if link.open_id else (),
                unread=dict(Counter(part for message in messages for part in message.unread)),
                hides_calls=not trace.tools_visible,
            )
            self._repeats.put(key, [*(self._repeats.get(key) or ())[-_ALIKE:], (None, tuple(links[key]))])
        if request.response_id:
            link = link._replace(
                charges=[charge],
                system_prompt=trace.system_prompt,
                key=f"response {request.response_id}",
                before=before.key,
                depth=before.depth + 1,
                items=request.items or (),
            )
            links |= self._name(request, _Thread(link, Earlier(messages), turn.start, request.asked))
        if links and self._job.store:
            kept = dumps({key: list(link) for key, link in links.items()})
            self._job.store.keep(f"request {name}", [*links, trace.id], kept)

    def _by_repeat(self, log: Log, request: Request, name: str) -> Link:
        """Find the longest start of the request that earlier records have already given."""
        messages = log.messages
        self._marks = marks = _marks_of(messages)
        ends = [end for end in range(request.asked, 0, -1) if messages[end - 1].role == "assistant"]
        keys = {_key(log, marks[end]): end for end in ends if marks[end] != marks[-1]}
        found = next(((key, link) for key in keys if (link := self._take(key, log, name))), None)
        if found is None and keys:
            stored = self._stored(list(keys))
            found = next(((key, links[key]) for key in keys for links in stored if key in links), None)
        if found is None:
            return NO_LINK
        link, request.known = Link(*found[1]), keys[found[0]]
        request.turn_start = _turn_start(messages, request.known)
        repeated = Counter(part for message in messages[: request.known] for part in message.unread)
        self._job.unread += (new := repeated - Counter(link.unread))
        if (link.open_id and link.hides_calls) or any(map(hints_call, new)):
            messages[-1].hides_calls = True
        charges = dict(link.charges)
        for index in range(request.turn_start, request.known) if charges else ():
            if messages[index].role == "assistant" and (used := charges.get(marks[index].hex())):
                _charge(messages[index], used)
        return link

    def _take(self, key: str, log: Log, name: str) -> Any:
        """The latest link that no other request has continued, as many conversations open in the same way."""
        if not (alike := self._repeats.get(key)) or log.session:
            return alike and alike[-1][1]
        for index in reversed(range(len(alike))):
            by, link = alike[index]
            if by in (None, name):
                taken = by if log.error else name  # a failed request is tried again
                self._repeats.put(key, [*alike[:index], (taken, link), *alike[index + 1 :]])
                return link
        link = Link(*alike[-1][1])  # this one branches off, as a conversation of its own
        return link._replace(conversation=None, open_id=None, charges=(), turn=link.turn - bool(link.open_id))

    def _by_name(self, log: Log, request: Request) -> Link | None:
        key = f"response {request.follows}" if request.follows else self._last_in_thread(log, request)
        if key is None or (thread := self._threads.get(key) or self._read_again(key)) is None:
            if request.follows:
                self._job.unread["earlier response that is not in the log"] += 1
            return None
        request.known, request.turn_start, request.asking = len(thread.earlier), *thread[2:]
        request.asked += request.known
        log.messages = thread.earlier.plus(log.messages).shared
        return thread.link

    def _last_in_thread(self, log: Log, request: Request) -> str | None:
        key = f"thread {request.thread}"
        held, mid_turn = self._named.get(key), log.messages and log.messages[0].results
        again = self._saved(f"response {request.response_id}")
        same = again and (is_unique(request.response_id or "") or tuple(again.items) == request.items)
        if again and same and (again.before or not held or held[1] == again.key):
            return again.before
        if not (mid_turn or is_unique(request.thread or "") or (held and held[0] == self._job.file)):
            return None  # another file's "conv_1" is another conversation
        if held:
            return str(held[1])
        stored = (Link(*links[key]) for links in self._stored([key]))
        last = max(stored, key=lambda link: link.depth, default=NO_LINK).key
        ended = moment(link.charges[0][-1]) if last and (link := self._saved(last)) else None
        return None if log.at and ended and log.at < ended else last  # an earlier part has come late

    def _name(self, request: Request, thread: _Thread) -> dict[str, Link]:
        link, key = thread.link, str(thread.link.key)
        self._threads[key] = thread
        if len(self._threads) > _AT_HAND:
            self._threads.popitem(last=False)
        if not request.items:
            return {}
        self._named.put(key, tuple(link))
        if not request.thread:
            return {key: link}
        self._named.put(f"thread {request.thread}", (self._job.file, key))
        return {key: link, f"thread {request.thread}": Link(key=key, depth=link.depth)}

    def _read_again(self, key: str) -> _Thread | None:
        chain: dict[str | None, Link] = {}
        link = self._saved(key)
        while link and link.key not in chain:
            chain[link.key] = link
            link = self._saved(link.before) if link.before else None
        answer = 0
        messages: list[Message] = []
        for link in reversed(chain.values()):
            messages += read_all(link.items[0])
            answer = len(messages)
            messages += read_all(link.items[1])
            if said := [message for message in messages[answer:] if message.role == "assistant"]:
                _charge(said[0], link.charges[0])
        answer_calls(messages)
        turn_start = _turn_start(messages, len(messages))
        return _Thread(chain[key], Earlier(messages), turn_start, answer) if chain else None

    def _saved(self, key: str) -> Link | None:
        found = self._named.get(key) or next((links[key] for links in self._stored([key])), None)
        return Link(*found) if found else None

    def _stored(self, keys: list[str]) -> list[dict[str, Any]]:
        return list(map(json.loads, self._job.store.find(keys).values())) if self._job.store else []


def _marks_of(messages: list[Message]) -> list[bytes]:
    """A hash of each start of a conversation, blind to how a client spells what it sends back."""
    marks = [b""]
    for message in messages:
        if message.role == "system":
            marks.append(marks[-1])
            continue
        said = [marks[-1].hex(), message.role, message.text or ""]
        for call in message.calls:
            args = sorted(call.args.items()) if isinstance(call.args, dict) else call.args
            said.append(repr((call.id, call.name, args)))
        said += (result.text or "" for result in message.results)
        marks.append(sha256("\0".join(said).encode("utf-8", "surrogatepass")).digest()[:12])
    return marks


def _charge_of(log: Log, request: Request) -> tuple[Any, ...]:
    """What a request used, as plain data."""
    return request.usage, log.model, request.cost, log.at and log.at.isoformat()


def _charge(message: Message, used: Sequence[Any]) -> None:
    usage, model, cost, at = used
    if usage:
        message.usage = read_usage(usage)
    message.model, message.cost, message.at = model or message.model, cost, moment(at)


def _key(log: Log, mark: bytes) -> str:
    whose = "" if is_unique_session(log.session) else "".join(f" {name}" for name in log.owner if name)
    return f"chat {mark.hex()} {log.session or ''}{whose}"


def _turn_start(messages: list[Message], end: int) -> int:
    return next((index for index in range(end - 1, -1, -1) if messages[index].starts_turn), 0)
