"""How a JSON value differs from the one that a case expects."""

import json
import math
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from itertools import chain
from typing import Any

from pepe_nb.checks import regex
from pepe_nb.checks.base import Difference
from pepe_nb.checks.json_reply import value_at
from pepe_nb.checks.texts import mentions, same_text
from pepe_nb.errors import PepeError
from pepe_nb.jsonio import same_json, try_json
from pepe_nb.text import plural, shorten
from pepe_nb.traces.step import Step, as_text

ANY = {"$any": True}
ISO_DAY = "%Y-%m-%d"
WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
# The type of each matcher's value, and of what may stand beside it.
_MATCHERS: dict[str, dict[str, Any]] = {
    "$any": {"$any": bool},
    "$one_of": {"$one_of": list},
    "$matches": {"$matches": str},
    "$any_order": {"$any_order": list},
    "$mentions": {"$mentions": list},
    "$from": {"$from": str, "args": dict, "field": str},
    "$day": {"$day": int | str, "format": str},
}
_FORMS = (
    '{"$one_of": [1, 2]}, {"$matches": "^A"}, {"$any_order": [1, 2]}, {"$mentions": ["Ana", 20]}, '
    '{"$from": "tool", "field": "id"}, {"$day": 1}, {"$day": "Friday"} or {"$any": true}'
)


class _InRun(dict[str, Any]):
    """A `$from` or a `$day`, with the texts that it stands for in the run at hand."""

    allowed: list[str]


class AnyCase(str):
    """An expected text whose letter case is free."""


def with_results(wanted: Any, calls: list[Step], at: datetime | None = None, key: str = "") -> Any:
    """The expected value, with each `$from` told what its tool returned, and each `$day` when the run was."""
    if (matcher := matcher_of(wanted)) in ("$from", "$day"):
        found = _InRun(wanted)
        found.allowed = _returned(wanted, calls, key) if matcher == "$from" else _days(wanted, calls, at)
        return found
    if isinstance(wanted, dict):
        return {
            name: with_results(item, calls, at, key if matcher else name) for name, item in wanted.items()
        }
    return [with_results(item, calls, at, key) for item in wanted] if isinstance(wanted, list) else wanted


def _returned(wanted: dict[str, Any], calls: list[Step], key: str) -> list[str]:
    """The values of the named field; with none named, of the one that is called as the argument is."""
    values: list[str] = []
    field = wanted.get("field")
    for call in calls:
        if call.name != wanted["$from"] or call.status != "ok" or not _has(call, wanted.get("args", {})):
            continue
        text = call.text or ""
        if isinstance(data := try_json(text), dict | list):
            with suppress(LookupError):
                values.append(as_text(value_at(data, field or key)))
                continue
        if field:  # in words, a field is the word before its value
            values += re.findall(rf"(?<!\w){re.escape(field)}\W+(\w(?:[\w./:@-]*\w)?)", text, re.I)
        else:
            values += [text, *re.findall(r"[\w-]+", text), *re.findall(r"\w[\w./:@-]*\w", text)]
            values += re.findall(r'(?=": ?"([^"]*)")', text)
    return values


def _days(wanted: dict[str, Any], calls: list[Step], at: datetime | None) -> list[str]:
    """The agent's clock may be in UTC or local, and its run may pass midnight."""
    moments = [moment for moment in (at, *(call.at for call in calls)) if moment] or [datetime.now(UTC)]
    todays = {moment.astimezone(zone).date() for moment in moments for zone in (UTC, None)}
    days = sorted({day for today in todays for day in days_meant(wanted["$day"], today)})
    return [day.strftime(wanted.get("format", ISO_DAY)) for day in days]


def days_meant(said: int | str, today: date) -> list[date]:
    """The dates for a number of days from today, or for a weekday. "next Friday" may be either of two."""
    if isinstance(said, int):
        return [today + timedelta(said)]
    ahead = range(1, 14) if said.startswith("next ") else range(8)
    days = (today + timedelta(each) for each in ahead)
    return [day for day in days if WEEKDAYS[day.weekday()] == said.removeprefix("next ")]


def _has(call: Step, args: dict[str, Any]) -> bool:
    given = as_json(call.args) if isinstance(call.args, dict) else {}
    return not any(any(differences(given.get(key), value, key)) for key, value in args.items())


def matcher_of(wanted: Any) -> str | None:
    return next((key for key in wanted if key in _MATCHERS), None) if isinstance(wanted, dict) else None


def matcher_problem(wanted: Any) -> str | None:
    """What is wrong with any matcher inside the value."""
    if key := matcher_of(wanted):
        given = wanted[key]
        fits = all(isinstance(part, _MATCHERS[key].get(name, ())) for name, part in wanted.items())
        if fits and key == "$day":
            fits = given.removeprefix("next ") in WEEKDAYS if isinstance(given, str) else abs(given) < 10_000
        elif fits and key == "$mentions":
            fits = bool(given) and all(re.search(r"\w", as_text(each)) for each in given)
        else:
            fits = fits and bool(given)
        if not fits:
            return f"{show(wanted)} is not one of {_FORMS}"
        if key == "$matches":
            return regex.problem(given)
    inner = wanted.values() if isinstance(wanted, dict) else wanted if isinstance(wanted, list) else ()
    return next(filter(None, map(matcher_problem, inner)), None)


def as_json(value: Any) -> Any:
    """As a suite file would have it. A Trace that was built by hand may hold tuples or dates."""
    return json.loads(json.dumps(value, default=str))


def show(value: Any) -> str:
    return shorten(json.dumps(value, ensure_ascii=False, default=str), 160)


def differences(
    actual: Any, wanted: Any, path: str, schema: Any = None, *, listed: bool = False
) -> Iterator[Difference]:
    """Each difference. A null or a default is the same as no key.

    Args:
        schema: The value's JSON Schema, for its defaults.
        listed: The value is in a list. Models pad such records with details that they looked up, so a
            key that is not expected there counts only if the schema has it.
    """

    def differs(found: Any = actual, part: Any = None) -> Difference:
        return Difference(f"{path} was {show(actual)}, expected {_described(wanted)}", path, found, part)

    if (matcher := matcher_of(wanted)) == "$mentions":
        text = "" if actual is None else as_text(actual)
        yield from (differs(part=fact) for fact in wanted[matcher] if not mentions(text, as_text(fact)))
    elif matcher:
        if not _allowed(actual, wanted, schema, listed):
            # Where the right value is another in each run, so is a wrong one.
            yield differs(None if isinstance(wanted, _InRun) else actual)
    elif isinstance(wanted, dict) and isinstance(actual, dict):
        yield from _of_fields(actual, wanted, path, schema, listed)
    elif isinstance(wanted, list) and isinstance(actual, list) and len(actual) == len(wanted):
        for index, pair in enumerate(zip(actual, wanted, strict=True)):
            yield from differences(*pair, f"{path}[{index}]", items(schema), listed=True)
    elif isinstance(wanted, list) and isinstance(actual, list):
        text = f"{path} had {plural(len(actual), 'item')}, expected {len(wanted)}: {show(actual)}"
        yield Difference(text, path, actual)
    elif not _same(actual, wanted):
        yield differs()


def _of_fields(
    actual: dict[str, Any], wanted: dict[str, Any], path: str, schema: Any, listed: bool
) -> Iterator[Difference]:
    known = properties(schema)
    for key in wanted | actual:
        place, default = f"{path}.{key}" if path else key, default_of(known.get(key))
        value = default if actual.get(key) is None else actual[key]
        if key not in wanted:
            if not same_json(value, default) and (key in known or not listed):
                yield Difference(f"{place} was {show(value)}, and is not expected", place, value)
            continue
        expected = default if wanted[key] is None else wanted[key]
        found = differences(value, expected, place, known.get(key), listed=listed)
        if value is not None:
            yield from found
        elif any(found):
            yield Difference(f"{place} is missing, expected {_described(expected)}", place)
        elif expected == ANY and is_required(key, schema):
            yield Difference(f"{place} is missing, and the tool requires it", place)


def _same(actual: Any, wanted: Any) -> bool:
    if isinstance(actual, str) and isinstance(wanted, str):
        return actual.lower() == wanted.lower() if isinstance(wanted, AnyCase) else same_text(actual, wanted)
    if {type(actual), type(wanted)} in ({float}, {int, float}) and max(abs(actual), abs(wanted)) < 1e15:
        # A cent is never noise, however large the amount.
        return math.isclose(actual, wanted, rel_tol=1e-9, abs_tol=1e-14) and abs(actual - wanted) < 1e-4
    return same_json(actual, wanted)


def pair_up(lefts: int, rights: int, fits: Callable[[int, int], bool]) -> dict[int, int]:
    """The most pairs that can be made, as {right: left}. Lists that are in one order cost only their length.

    A left that has been paired stays so, and so the earlier ones come first.
    """
    pairs: dict[int, int] = {}
    free = list(range(rights))

    def place(left: int, tried: set[int]) -> bool:
        for right in chain(free, pairs):
            if right not in tried and fits(left, right):
                tried.add(right)
                if right not in pairs:
                    free.remove(right)
                elif not place(pairs[right], tried):
                    continue
                pairs[right] = left
                return True
        return False

    for left in range(lefts):
        place(left, set())
    return pairs


def inlined(schema: Any, root: Any = None, depth: int = 12) -> Any:
    """The schema with its local references followed, as far as arguments ever nest."""
    root = schema if root is None else root
    if isinstance(schema, list):
        return [inlined(part, root, depth) for part in schema]
    if not isinstance(schema, dict) or not depth:
        return schema
    if isinstance(reference := schema.get("$ref"), str):
        target = root
        for key in reference.split("/")[1:]:
            target = target.get(key) if isinstance(target, dict) else None
        schema = (target if isinstance(target, dict) else {}) | schema
    skipped = ("$defs", "definitions", "$ref")
    return {key: inlined(part, root, depth - 1) for key, part in schema.items() if key not in skipped}


def properties(schema: Any) -> dict[str, Any]:
    found = (form.get("properties") for form in _forms(schema))
    return {key: part for each in found if isinstance(each, dict) for key, part in each.items()}


def is_required(key: str, schema: Any) -> bool:
    """Whether an object must have a value there. A strict schema lists every key, and lets some be null."""
    forms = [form for form in _forms(schema) if "properties" in form]
    if not forms or not all(isinstance(keys := form.get("required"), list) and key in keys for form in forms):
        return False
    return not any(
        "default" in form or form.get("nullable") or "null" in str(form.get("type"))
        for form in _forms(properties(schema).get(key))
    )


def items(schema: Any) -> Any:
    return next((form["items"] for form in _forms(schema) if "items" in form), None)


def default_of(schema: Any) -> Any:
    return schema.get("default") if isinstance(schema, dict) else None


def _forms(schema: Any) -> Iterator[dict[str, Any]]:
    if isinstance(schema, dict):
        yield schema
        for key in ("anyOf", "oneOf", "allOf"):
            for form in schema[key] if isinstance(schema.get(key), list) else ():
                yield from _forms(form)


def _allowed(actual: Any, wanted: dict[str, Any], schema: Any, listed: bool) -> bool:
    given = wanted[key := matcher_of(wanted) or ""]
    if key == "$one_of":
        options = (default_of(schema) if option is None else option for option in given)
        return any(not any(differences(actual, option, "", schema, listed=listed)) for option in options)
    if key == "$any_order":
        if not isinstance(actual, list) or len(actual) != len(given):
            return False

        def fits(left: int, right: int) -> bool:
            return not any(differences(actual[right], given[left], "", items(schema), listed=True))

        return len(pair_up(len(given), len(actual), fits)) == len(given)
    if key in ("$from", "$day"):
        if actual in (None, "") or not isinstance(wanted, _InRun):
            return actual not in (None, "")
        return any(same_text(as_text(actual), each) for each in wanted.allowed)
    if key == "$matches":
        if (found := actual is not None and regex.attempt(given, as_text(actual))) is None:
            raise PepeError(f"the pattern /{given}/ takes too long on {show(actual)}. Simplify it.")
        return found
    return True


def _described(wanted: Any) -> str:
    match matcher_of(wanted):
        case "$one_of":
            return shorten(" or ".join(map(_described, wanted["$one_of"])), 300)
        case "$matches":
            return f"a match for /{wanted['$matches']}/"
        case "$from":
            which = f" for {show(wanted['args'])}" if wanted.get("args") else ""
            what = f"the {wanted['field']}" if "field" in wanted else "a value"
            return f"{what} that {wanted['$from']} returned{which}"
        case "$day" if isinstance(wanted, _InRun):
            return " or ".join(map(show, wanted.allowed))
        case "$mentions":
            return f"a text that mentions {shorten(', '.join(map(as_text, wanted['$mentions'])), 200)}"
        case "$any_order":
            return f"{show(wanted['$any_order'])} in any order"
    return show(wanted)
