"""Which of a recorded action's arguments a replay can be held to."""

import re
from datetime import UTC, datetime, timedelta
from typing import Any

from pepe_nb.checks.matching import ANY, as_json, items, properties
from pepe_nb.checks.replies import plain
from pepe_nb.text import HIDDEN
from pepe_nb.traces.step import Step, as_text

_KEY_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_PROSE_KEYS = {
    "summary", "note", "notes", "message", "msg", "body", "text", "content", "comment", "comments", "reason",
    "description", "details", "explanation", "justification", "rationale", "memo", "thought", "feedback",
    "question", "prompt", "instructions", "remarks", "answer", "reply", "response", "desc",
}  # fmt: skip
_HEADING_KEYS = {"subject", "title", "headline", "caption", "task", "context"}  # prose, unless it was given
_EXACT_KEYS = {
    "command", "cmd", "args", "argv", "arguments", "sql", "query", "statement", "filter", "where", "selector",
    "code", "script", "expression", "cron", "path", "address", "street", "name",
}  # fmt: skip
# Under any name, these are what the action does and not words about it: SQL, flags, JSON, lines of settings.
_CODE = re.compile(
    r"""\A\s* (?: (?i: insert\s+into | update\s+\S+\s+set | delete\s+from\s+\S+\s+where
                   | (?:create|alter|drop|truncate)\s+(?:table|index) ) \b
             | [^\n]*\ --[a-z][^\n.!?]*\Z | [\[{]\s*["{]
             | (?: (?:[a-z_][\w.-]*+: | [\w.-]++\ ?=) \ ?\S++\s*+ )++ \Z )""",
    re.X,
)
_ORDERING = {"reorder", "ordered", "sort", "rank", "arrange", "rearrange", "prioritize", "sequence", "route"}
_SET_KEYS = {
    "ids", "skus", "items", "products", "tags", "labels", "emails", "to", "cc", "bcc", "recipients",
    "attendees", "participants", "guests", "members", "assignees", "reviewers",
}  # fmt: skip
_ID_KEYS = {"id", "ids", "number", "ref", "reference", "key", "token", "code", "url"}
_FRESH_KEY = re.compile(r"idempoten|nonce|dedup|\b(?:correlation|trace|client request) id")
_CLOCK_KEY = re.compile(r"\b(?:timestamp|ts|now|created|updated|modified|requested|submitted|logged|sent)\b")
# A UUID, a ULID, or hex in which a letter follows a digit. Letters and then digits are an order's number.
_RANDOM = re.compile(
    r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|01[a-hjkmnp-tv-z][0-9a-hjkmnp-tv-z]{23}"
    r"|(?=[a-f]*+\d++[a-f])[0-9a-f]{10,}"
)
_SEPARATOR = re.compile(r"[ :-]")
_UNSPACED = re.compile("[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]")  # Thai, Japanese, Chinese
_SENTENCE = 6  # words
_ABOUT_NOW = timedelta(minutes=5)


class Shown:
    """What the agent had been shown by the time of a call, and so could say again to the letter."""

    def __init__(self, instructions: str) -> None:
        self._instructions = _folded(instructions)
        self._user: list[str] = []
        self._results: list[str] = []
        self._made: list[tuple[Step, dict[str, Any]]] = []
        self._whole = True  # every result was recorded in full, so what is in none was made up

    def hear(self, text: str | None) -> None:
        self._user.append(_folded(text or ""))

    def read(self, text: str | None) -> None:
        self._results.append(_folded(text or ""))

    def see(self, call: Step, pinned: dict[str, Any] | None = None) -> None:
        """Take in a call's result. An action has `pinned` arguments, and may return another id next time."""
        self._whole = self._whole and call.text is not None and not call.clipped
        if pinned is not None:
            self._made.append((call, pinned))
        else:
            self.read(call.text)

    def pinned(self, call: Step, schema: Any, at: datetime | None) -> tuple[dict[str, Any], dict[str, str]]:
        """The call's arguments as a case expects them, and why each path that was left free can't repeat."""
        free: dict[str, str] = {}

        def pin(value: Any, path: str, key: str, schema: Any, listed: bool) -> Any:
            if isinstance(value, dict):
                known = properties(schema)
                return {
                    name: pin(item, f"{path}.{name}" if path else name, name, known.get(name), listed)
                    for name, item in value.items()
                    if item is not None and (name in known or not (known and listed))
                }
            if isinstance(value, list):
                return [pin(item, f"{path}[]", key, items(schema), True) for item in value]
            words = _words(key)
            if why := self._why_free(value, words, schema, call.at or at):
                free[path] = why
                return ANY
            return self._maker(value, words) or value

        args = pin(as_json(call.args), "", "", schema, False)
        lists = {key: len(value) for key, value in args.items() if isinstance(value, list)}
        for key, length in lists.items():
            # A list as long as this one may go with it item by item, as quantities do with products.
            if length > 1 and [*lists.values()].count(length) == 1 and _is_a_set(key, call.name or ""):
                args[key] = {"$any_order": args[key]}
        return {key: value for key, value in args.items() if key not in free}, free

    def _why_free(self, value: Any, key: list[str], schema: Any, at: datetime | None) -> str | None:
        if isinstance(value, bool) or not (text := _folded(as_text(value))):
            return None
        if HIDDEN in text:
            return "a hidden key"
        if _within(text, self._user) and not _is_prose(as_text(value), key):
            return None
        if moment := _moment(value):
            about_now = at is not None and abs(moment - at) < _ABOUT_NOW and bool(moment.second)
            to_the_second = isinstance(value, str) and bool(moment.second % 59 or moment.microsecond)
            unseen = not self._given(text)
            if about_now or (unseen and (to_the_second or _CLOCK_KEY.search(" ".join(key)))):
                return "a timestamp"
        if not self._given(text) and not self._maker(value, key):
            fresh_key = _FRESH_KEY.search(" ".join(key)) or key == ["request", "id"]
            if fresh_key or (self._whole and " " not in text and self._made_up(text)):
                return "a fresh id"
        if not isinstance(value, str) or not _is_prose(value, key):
            return None
        dictated = any(_within(mark + text, self._user) for mark in ('"', "'", ": "))
        offered = text in _folded(as_text(schema)) or (len(text) < 40 and text in self._instructions)
        copied = key[-1] not in _PROSE_KEYS and self._given(text)
        return None if dictated or offered or copied else "free prose"

    def _given(self, text: str) -> bool:
        return _within(text, [self._instructions, *self._user, *self._results])

    def _made_up(self, text: str) -> bool:
        """Whether it has a random part that was never shown, even in groups or inside a longer one."""
        sources = (self._instructions, *self._user, *self._results)
        parts = (_SEPARATOR.sub("", part) for part in _RANDOM.findall(text))
        return any(all(part not in _SEPARATOR.sub("", source) for source in sources) for part in parts)

    def _maker(self, value: Any, key: list[str]) -> dict[str, Any] | None:
        """A `$from` for the action that returned this id, if nothing else had shown it."""
        text = _folded(as_text(value))
        like_an_id = isinstance(value, str) and re.fullmatch(r"(?=.*\d)(?=.*[a-z])[\w-]{4,}", text)
        if isinstance(value, bool | float) or not text:
            return None
        for action, pinned in self._made:
            if _within(text, [_folded(as_text(action.args))]):
                break
            if _within(text, [result := _folded(action.text or "")]):
                called_an_id = re.search(rf'["_]id": ?"?{re.escape(text)}["}},]', result)
                if self._given(text) or not (key[-1] in _ID_KEYS or like_an_id or called_an_id):
                    break
                several = sum(other.name == action.name for other, _ in self._made) > 1
                return {"$from": action.name} | ({"args": pinned} if several and pinned else {})
        return None


def paired_in(args: dict[str, Any], tool: str) -> list[str]:
    """The lists that go together item by item in no special order, as old ids do with new ones."""
    lists = {key: len(value) for key, value in args.items() if isinstance(value, list)}
    length = next((length for key, length in lists.items() if length > 1 and _is_a_set(key, tool)), None)
    return [key for key in lists if lists[key] == length]


def _folded(text: str) -> str:
    return " ".join(plain(text).casefold().split())


def _within(text: str, sources: list[str]) -> bool:
    if not (holding := [source for source in sources if text in source]):
        return False
    whole = re.compile(rf"(?<![a-z\d]){re.escape(text)}(?![a-z\d])" if text[0].isalnum() else re.escape(text))
    return any(map(whole.search, holding))


def _words(name: str) -> list[str]:
    return [word.lower() for word in _KEY_WORD.findall(name)] or [""]


def _is_a_set(key: str, tool: str) -> bool:
    words = _words(key)
    return words[-1] in _SET_KEYS and _ORDERING.isdisjoint([*words, *_words(tool)])


def _is_prose(text: str, key: list[str]) -> bool:
    words, unspaced = text.split(), len(_UNSPACED.findall(text))
    if _CODE.match(text):
        return False
    if key[-1] in _PROSE_KEYS or key[-1] in _HEADING_KEYS:
        return len(words) + unspaced // 4 > 1
    if _EXACT_KEYS.intersection(key):
        return False
    # Names and addresses are mostly capitals and digits, and sentences mostly not.
    ordinary = sum(word[0].isalpha() and not word[0].isupper() for word in words)
    return (len(words) >= _SENTENCE and ordinary * 2 > len(words)) or (unspaced > 12 and text[-1] in "。！？")


def _moment(value: Any) -> datetime | None:
    """The instant that an ISO date and time, or Unix seconds or milliseconds, stand for."""
    try:
        if isinstance(value, str):
            moment = datetime.fromisoformat(value) if ":" in value else None
            return moment and (moment if moment.tzinfo else moment.replace(tzinfo=UTC))
        seconds = value / 1000 if value > 1e12 else value
        return datetime.fromtimestamp(seconds, UTC) if 1e9 < seconds < 4e9 else None
    except (ValueError, TypeError, OverflowError):
        return None
