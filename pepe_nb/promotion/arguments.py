"""Which of a recorded action's arguments a replay can be held to."""

import re
from datetime import UTC, datetime, time, timedelta
from typing import Any, NamedTuple

from pepe_nb.checks.matching import ANY, ISO_DAY, as_json, days_meant, items, properties
from pepe_nb.checks.replies import folded
from pepe_nb.checks.texts import ASIDE_KEYS, PROSE_KEYS, RANDOM_ID, is_prose
from pepe_nb.jsonio import try_json
from pepe_nb.promotion.substance import day_in, particulars, relative_day
from pepe_nb.text import HIDDEN
from pepe_nb.tools.commands import INCIDENTAL, command_in
from pepe_nb.tools.evidence import name_words, words_of
from pepe_nb.traces.step import Step, as_text

_ORDERING = words_of("reorder ordered sort rank arrange rearrange prioritize sequence route")
_SET_KEYS = words_of(
    """ids skus items products tags labels emails to cc bcc recipients attendees participants guests members
    assignees reviewers"""
)
_ID_KEYS = words_of("id ids number ref reference key token code url")
_SOURCE_FILE = re.compile(
    r"[\w./\\-]+\.(?:py|[jt]sx?|sh|rb|go|rs|java|c|h|cpp|cs|php|sql|ya?ml|toml|ini|json|css|csv)"
)
_FRESH_KEY = re.compile(r"idempoten|nonce|dedup|\b(?:correlation|trace|client request) id")
_CLOCK_KEY = re.compile(r"\b(?:timestamp|ts|now|created|updated|modified|requested|submitted|logged|sent)\b")
_SEPARATOR = re.compile(r"[ :-]")
_PROSE = "free prose"
_ABOUT_NOW = timedelta(minutes=5)


class _Made(NamedTuple):
    """An earlier action, with its arguments and its result folded for searching."""

    call: Step
    pinned: dict[str, Any]
    given: str
    result: str


class Shown:
    """What the agent had been shown by the time of a call, and so could say again to the letter."""

    def __init__(self, instructions: str) -> None:
        self._instructions = folded(instructions)
        self._user: list[str] = []
        self._results: list[str] = []
        self._made: list[_Made] = []
        self._whole = True  # every result was recorded in full, so what is in none was made up

    def hear(self, text: str | None) -> None:
        self._user.append(folded(text or ""))

    def read(self, text: str | None) -> None:
        self._results.append(folded(text or ""))

    def see(self, call: Step, pinned: dict[str, Any] | None = None) -> None:
        """Take in a call's result. An action has `pinned` arguments, and may return another id next time."""
        self._whole = self._whole and call.text is not None and not call.clipped
        if pinned is not None:
            self._made.append(_Made(call, pinned, folded(as_text(call.args)), folded(call.text or "")))
        else:
            self.read(call.text)

    def pinned(
        self, call: Step, schema: Any, at: datetime | None
    ) -> tuple[dict[str, Any] | None, dict[str, str]]:
        """The call's arguments as a case expects them, and why each path that was left free can't repeat."""
        if not isinstance(call.args, dict):
            return None, {}
        free: dict[str, str] = {}
        given = as_json(call.args)
        if command_in(call.name or "", given) is not None:
            given = {key: value for key, value in given.items() if key not in INCIDENTAL}
        files = (as_text(value) for key, value in given.items() if re.search("path|file", key, re.I))
        writes_code = any(map(_SOURCE_FILE.fullmatch, files))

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
            why = self._why_free(value, words, schema, call.at or at)
            if why == _PROSE and writes_code and words[-1] in ("content", "text", "str", "string"):
                return value
            if why == _PROSE and words[-1] not in ASIDE_KEYS and (facts := particulars(value, self._shown)):
                return {"$mentions": facts}
            if why:
                free[path] = why
                return ANY
            return self._maker(value, words) or self._day(value, call.at or at) or value

        args = pin(given, "", "", schema, False)
        lists = {key: len(value) for key, value in args.items() if isinstance(value, list)}
        for key, length in lists.items():
            # A list as long as this one may go with it item by item, as quantities do with products.
            if length > 1 and [*lists.values()].count(length) == 1 and _is_a_set(key, call.name or ""):
                args[key] = {"$any_order": args[key]}
        return {key: value for key, value in args.items() if key not in free}, free

    def _why_free(self, value: Any, key: list[str], schema: Any, at: datetime | None) -> str | None:
        if isinstance(value, bool) or not (text := folded(as_text(value))):
            return None
        if HIDDEN in text and not is_prose(as_text(value), key):
            return "a hidden key"
        if _within(text, self._user) and not is_prose(as_text(value), key):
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
        if not isinstance(value, str) or not is_prose(value, key):
            return None
        unescaped = [each.replace("\\n", " ") for each in self._user]
        dictated = any(
            _within(mark + text, [*self._user, *map(folded, unescaped)]) for mark in ('"', "'", ": ")
        )
        offered = text in folded(as_text(schema)) or (len(text) < 40 and text in self._instructions)
        copied = key[-1] not in PROSE_KEYS and self._given(text)
        return None if dictated or offered or copied else _PROSE

    def _day(self, value: Any, at: datetime | None) -> dict[str, Any] | None:
        """A `$day`, and beside it the date itself if a replay's prompt or recordings would lead to that."""
        told = day_in(self._instructions)
        at = datetime.combine(told, time(12), UTC) if told else at
        if not isinstance(value, str) or not at or not (day := relative_day(value, " ".join(self._user), at)):
            return None
        dates = days_meant(day["$day"], at.date())
        same_zone = any(each.strftime(day.get("format", ISO_DAY)) == value for each in dates)
        shown = any(str(each) in text for each in (at.date(), *dates) for text in self._results)
        return day if same_zone and not (told or shown) else {"$one_of": [value, day]}

    def _shown(self, text: str) -> bool:
        return self._given(folded(text))

    def _given(self, text: str) -> bool:
        return _within(text, [self._instructions, *self._user, *self._results])

    def _made_up(self, text: str) -> bool:
        """Whether it has a random part that was never shown, even in groups or inside a longer one."""
        sources = (self._instructions, *self._user, *self._results)
        parts = (_SEPARATOR.sub("", part) for part in RANDOM_ID.findall(text))
        return any(all(part not in _SEPARATOR.sub("", source) for source in sources) for part in parts)

    def _maker(self, value: Any, key: list[str]) -> dict[str, Any] | None:
        """A `$from` for the action that returned this id, if nothing else had shown it."""
        text = folded(as_text(value))
        like_an_id = isinstance(value, str) and re.fullmatch(r"(?=.*\d)(?=.*[a-z])[\w-]{4,}", text)
        if isinstance(value, bool | float) or not text:
            return None
        for action, pinned, given, result in self._made:
            if text in given and _within(text, [given]):
                break
            if text in result and _within(text, [result]):
                called_an_id = re.search(rf'["_]id": ?"?{re.escape(text)}["}},]', result)
                if self._given(text) or not (key[-1] in _ID_KEYS or like_an_id or called_an_id):
                    break
                several = sum(other.call.name == action.name for other in self._made) > 1
                maker: dict[str, Any] = {"$from": action.name}
                if field := _field_of(value, action.text or "", "_".join(key)):
                    maker["field"] = field
                return maker | ({"args": pinned} if several and pinned else {})
        return None


def _field_of(value: Any, result: str, key: str) -> str | None:
    """Where the value is in a result: its path or, in words, the word before it."""
    if not isinstance(data := try_json(result), dict | list):
        found = re.search(rf"([^\W\d]\w*)\W+{re.escape(as_text(value))}(?![\w-])", result)
        return found[1] if found else None
    paths: list[str] = []
    waiting: list[tuple[str, Any]] = [("", data)]
    for path, part in waiting:
        if isinstance(part, dict):
            waiting += [(f"{path}.{name}" if path else name, item) for name, item in part.items()]
        elif isinstance(part, list):
            waiting += [(f"{path}[{place}]", item) for place, item in enumerate(part)]
        elif as_text(part) == as_text(value):
            paths.append(path)
    return max(paths, key=lambda path: (path.endswith(key), path.lower().endswith("id")), default=None)


def paired_in(args: dict[str, Any], tool: str) -> list[str]:
    """The lists that go together item by item in no special order, as old ids do with new ones."""
    lists = {key: len(value) for key, value in args.items() if isinstance(value, list)}
    length = next((length for key, length in lists.items() if length > 1 and _is_a_set(key, tool)), None)
    return [key for key in lists if lists[key] == length]


def _within(text: str, sources: list[str]) -> bool:
    if not (holding := [source for source in sources if text in source]):
        return False
    whole = re.compile(rf"(?<![a-z\d]){re.escape(text)}(?![a-z\d])" if text[0].isalnum() else re.escape(text))
    return any(map(whole.search, holding))


def _words(name: str) -> list[str]:
    return name_words(name) or [""]


def _is_a_set(key: str, tool: str) -> bool:
    words = _words(key)
    return words[-1] in _SET_KEYS and _ORDERING.isdisjoint([*words, *_words(tool)])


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
