"""A case as the text fields of a form, and back. A field that was not touched keeps the file's own value."""

import json
from collections.abc import Mapping
from typing import Any

from pepe_nb.checks.grading import assertions_of
from pepe_nb.errors import PepeError
from pepe_nb.jsonio import parse_json
from pepe_nb.suites.case import Case
from pepe_nb.suites.files import Entry
from pepe_nb.text import clean, shorten
from pepe_nb.traces.step import as_text

_TEXTS = ("name", "agent", "prompt")
_LISTS = ("contains", "not_contains", "tool_called", "tool_not_called")
_WORDS = {
    "contains": "says",
    "not_contains": "never says",
    "tool_called": "calls",
    "tool_not_called": "never calls",
}


def lines_of(text: str) -> list[str]:
    return [line.strip() for line in text.split("\n") if line.strip()]


def to_fields(entry: Entry) -> dict[str, str]:
    """A text for each field. Checks that don't fit one to a line go under `other`, as JSON."""
    expect = dict(entry.get("expect") or {})
    fields = {key: "" if entry.get(key) is None else str(entry[key]) for key in _TEXTS}
    for key in _LISTS:
        values = [value for _, value in assertions_of({key: expect.get(key)})]
        fields[key] = "\n".join(values) if lines_of("\n".join(values)) == values else ""
        if fields[key] or not values:
            expect.pop(key, None)
    fields["matches"] = ""
    if (pattern := expect.get("matches")) and pattern.isprintable():
        fields["matches"] = expect.pop("matches")
    fields["other"] = json.dumps(expect, ensure_ascii=False) if expect else ""
    return {key: clean(text) for key, text in fields.items()}


def from_fields(fields: Mapping[str, str], original: Entry) -> Entry:
    """The original with the edited fields applied. Raises PepeError if that is not a valid case."""
    before = to_fields(original)
    edited = {key: text for key, text in fields.items() if text != before[key]}
    entry, expect = dict(original), dict(original.get("expect") or {})
    for key, text in edited.items():
        if key in _TEXTS:
            _put(entry, key, text if key == "prompt" and text.strip() else text.strip())
        elif key != "other":
            _put(expect, key, lines_of(text) if key in _LISTS else text)
    other, was = _other(fields["other"]), _other(before["other"])
    for key in (key for key in other if key != "other" and key not in _TEXTS and fields.get(key, "").strip()):
        raise PepeError(f'"{key}" is in its own field and under other checks too. Keep one.')
    expect = {key: value for key, value in expect.items() if key not in was or key in edited} | other
    if edited.keys() - _TEXTS or not original:
        entry["expect"] = expect
    Case(**entry)
    return entry


def in_words(expect: Mapping[str, Any]) -> str:
    """What a case asserts, such as `calls read_file; says "$29"`."""
    grouped: dict[str, list[str]] = {}
    for key, value in assertions_of(expect):
        text = shorten(as_text(value), 60)
        grouped.setdefault(key, []).append(f"“{text}”" if "contains" in key else text)
    return "; ".join(f"{_WORDS.get(key, key)} {', '.join(values)}" for key, values in grouped.items())


def _put(data: dict[str, Any], key: str, value: Any) -> None:
    if value:
        data[key] = value
    else:
        data.pop(key, None)


def _other(text: str) -> dict[str, Any]:
    checks = parse_json(text, "Other checks") if text.strip() else {}
    if not isinstance(checks, dict):
        raise PepeError('Other checks are a JSON object, such as {"max_tool_calls": 2}.')
    return checks
