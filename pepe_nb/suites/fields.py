"""A case as the fields of a form, and back. A field that was not touched keeps the file's own value."""

import json
from collections import Counter
from collections.abc import Mapping
from typing import Any

from pepe_nb.checks.actions import behaviours, wanted_actions
from pepe_nb.checks.commands import wanted_files
from pepe_nb.checks.facts import wanted_facts
from pepe_nb.checks.grading import assertions_of
from pepe_nb.checks.matching import show
from pepe_nb.errors import PepeError
from pepe_nb.jsonio import parse_json
from pepe_nb.suites.case import Case, skip_reason
from pepe_nb.suites.files import Entry, as_read, parse_typed
from pepe_nb.text import plural, printable, shorten
from pepe_nb.traces.step import as_text

_LINE_CHARS = 64
_LINES = ("name", "agent")
_LISTS = ("contains", "not_contains", "tool_called", "tool_not_called")
_CHECKS = (*_LISTS, "matches", "actions")
_TICKS = ("known_failure", "skip")
_WORDS = {
    "contains": "says",
    "not_contains": "never says",
    "tool_called": "calls",
    "tool_not_called": "never calls",
    "asked_first": "asks before",
    "command_run": "runs",
    "command_not_run": "never runs",
}


def lines_of(text: str) -> list[str]:
    return [line.strip() for line in text.split("\n") if line.strip()]


def to_fields(entry: Entry) -> dict[str, Any]:
    """A text or a tick for each field, as a browser would give it back.

    A conversation's later turns are `turn 2` and so on. Checks that fit no field go under `other`, as JSON.
    """
    case = Case(**entry) if entry else None
    expect = dict(entry.get("expect") or {})
    fields = {key: "" if entry.get(key) is None else str(entry[key]) for key in (*_LINES, "prompt")}
    fields |= {key: fields[key].replace("\n", " ") for key in _LINES}
    fields |= {f"turn {number}": text for number, text in enumerate((case and case.later_prompts) or [], 2)}
    for key in _LISTS:
        values = [value for _, value in assertions_of({key: expect.get(key)})]
        fields[key] = "\n".join(values) if lines_of(printable("\n".join(values))) == values else ""
        if fields[key] or not values:
            expect.pop(key, None)
    pattern = expect.get("matches")
    is_one_line = isinstance(pattern, str) and pattern.strip() and pattern.isprintable()
    fields["matches"] = expect.pop("matches") if is_one_line else ""
    fields["actions"] = actions_text(expect.pop("actions")) if expect.get("actions") is not None else ""
    fields["other"] = _laid_out(expect, "") if expect else ""
    ticks = {"known_failure": bool(case and case.known_failure), "skip": bool(case and skip_reason(case))}
    return {key: printable(text) for key, text in fields.items()} | ticks


def from_fields(fields: Mapping[str, Any], original: Entry) -> Entry:
    """The original with the edited fields applied. Raises PepeError if that is not a valid case."""
    before = to_fields(original)
    edited = {key: text for key, text in fields.items() if text != before.get(key)}
    entry, expect = dict(original), dict(original.get("expect") or {})
    for key, text in edited.items():
        if key in (*_LINES, "prompt"):
            _put(entry, key, text if key == "prompt" and text.strip() else text.strip())
        elif key in _TICKS:
            _put(entry, key, text)
        elif key == "actions" and text.strip():
            expect[key] = parse_json(text, "Actions")
        elif key in _CHECKS:
            _put(expect, key, lines_of(text) if key in _LISTS else text if text.strip() else "")
    if any(key.startswith("turn ") for key in edited):
        kept = {f"turn {number}": text for number, text in enumerate(original["later_prompts"], 2)}
        turns = (edited.get(key, kept.get(key)) for key in fields if key.startswith("turn "))
        entry["later_prompts"] = [text for text in turns if text and text.strip()]
    other, was = other_checks(fields["other"]), other_checks(before["other"])
    for key in (key for key in _CHECKS if key in other and fields[key].strip()):
        raise PepeError(f'"{key}" is in its own field and under other checks too. Keep one.')
    expect = {key: value for key, value in expect.items() if key not in was or key in edited} | other
    if edited.keys() & {*_CHECKS, "other"} or not original:
        entry["expect"] = expect
    Case(**entry)
    return dict(as_read(entry))


def actions_text(actions: Any) -> str:
    """JSON to be edited by hand: each action's name first, and only what is long spread over lines."""
    if isinstance(actions, list):
        actions = [{"name": None} | item if isinstance(item, dict) else item for item in actions]
    return _laid_out(actions, "")


def _laid_out(value: Any, indent: str) -> str:
    line, inner = json.dumps(value, ensure_ascii=False), indent + "  "
    if len(line) <= _LINE_CHARS or not isinstance(value, dict | list):
        return line
    if isinstance(value, list):
        parts = [_laid_out(item, inner) for item in value]
    else:
        parts = [
            f"{json.dumps(key, ensure_ascii=False)}: {_laid_out(item, inner)}" for key, item in value.items()
        ]
    return f"{line[0]}\n{inner}" + f",\n{inner}".join(parts) + f"\n{indent}{line[-1]}"


def in_words(expect: Mapping[str, Any]) -> str:
    """What a case asserts, such as `calls read_file; says "$29"`."""
    grouped: dict[str, list[str]] = {}
    for key, value in assertions_of(expect):
        if sentence := _sentence(key, value):
            grouped[sentence] = []
        else:
            text = _quoted(value) if "contains" in key else shorten(as_text(value), 60)
            grouped.setdefault(_WORDS.get(key, key), []).append(text)
    return "; ".join(f"{words} {', '.join(values)}".rstrip() for words, values in grouped.items())


def _sentence(key: str, value: Any) -> str | None:
    """The words for a check that is more than a verb and a list."""
    match key:
        case "actions":
            return ", or ".join(map(_actions_in_words, behaviours(value)))
        case "min_tool_calls":
            return f"makes at least {plural(value, 'tool call')}"
        case "grounded":
            return "says only what it was shown"
        case "explains":
            return "says why, if it takes no action"
        case "state" if isinstance(value, dict):
            return "leaves " + ", ".join(f"{path} = {show(wanted)}" for path, wanted in value.items())
        case "state":
            return "leaves the recorded end state"
        case "facts":
            facts, least = wanted_facts(value)
            named = ", ".join(" or ".join(map(_quoted, fact)) for fact in facts)
            return f"gives {'' if least == len(facts) else f'{least} of '}the facts {named}"
        case "files_changed":
            required, optional = wanted_files(value)
            changes = f"changes {', '.join(required) or 'no file'}"
            return f"{changes}, but may change {', '.join(optional)}" if optional else changes
    return None


def _actions_in_words(actions: list[Any]) -> str:
    def named(*, optional: bool) -> str:
        counts = Counter(each.name for each in wanted_actions(actions) if each.optional == optional)
        return ", ".join(name + f" ×{count}" * (count > 1) for name, count in counts.items())

    must, may = named(optional=False), named(optional=True)
    if not may:
        return f"does {must} and no other action" if must else "takes no action"
    return f"does {must}, " * bool(must) + f"may do {may} and takes no other action"


def _quoted(value: Any) -> str:
    return f"“{shorten(value, 60)}”" if isinstance(value, str) else as_text(value)


def _put(data: dict[str, Any], key: str, value: Any) -> None:
    if value:
        data[key] = value
    else:
        data.pop(key, None)


def other_checks(text: str) -> dict[str, Any]:
    checks = parse_typed(text, "Other checks") if text.strip() else {}
    if not isinstance(checks, dict):
        raise PepeError('Other checks are a JSON object, such as {"max_tool_calls": 2}.')
    return checks
