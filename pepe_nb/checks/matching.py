"""How a JSON value differs from the one that a case expects."""

import json
import re
from collections.abc import Iterator
from typing import Any

from pepe_nb.checks import regex
from pepe_nb.checks.phrases import regex_problem
from pepe_nb.errors import PepeError
from pepe_nb.jsonio import same_json
from pepe_nb.text import plural, shorten
from pepe_nb.traces.step import Step, as_text

ANY = {"$any": True}
_MATCHERS = {"$any": bool, "$one_of": list, "$matches": str, "$any_order": list, "$from": str}


class _Maker(str):
    """A tool's name, with what it returned in the run at hand."""

    results: str


def with_results(wanted: Any, calls: list[Step]) -> Any:
    """The expected value, with each `$from` told what its tool returned."""
    if matcher_of(wanted) == "$from":
        maker, args = _Maker(wanted["$from"]), wanted.get("args", {})
        maker.results = "\n".join(
            call.text or ""
            for call in calls
            if call.name == maker and call.status == "ok" and _has(call, args)
        )
        return wanted | {"$from": maker}
    if isinstance(wanted, dict):
        return {key: with_results(item, calls) for key, item in wanted.items()}
    return [with_results(item, calls) for item in wanted] if isinstance(wanted, list) else wanted


def _has(call: Step, args: dict[str, Any]) -> bool:
    given = as_json(call.args) if isinstance(call.args, dict) else {}
    return not any(any(differences(given.get(key), value, key)) for key, value in args.items())


def matcher_of(wanted: Any) -> str | None:
    return next((key for key in wanted if key in _MATCHERS), None) if isinstance(wanted, dict) else None


def matcher_problem(wanted: Any) -> str | None:
    """What is wrong with any matcher inside the value."""
    if key := matcher_of(wanted):
        parts = 2 if key == "$from" and isinstance(wanted.get("args"), dict) else 1
        if len(wanted) > parts or not isinstance(wanted[key], _MATCHERS[key]) or not wanted[key]:
            forms = (
                '{"$one_of": [1, 2]}, {"$matches": "^A"}, {"$any_order": [1, 2]}, {"$from": "tool"} '
                'or {"$any": true}'
            )
            return f"{show(wanted)} is not one of {forms}"
        if key == "$matches":
            return regex_problem(wanted[key])
    inner = wanted.values() if isinstance(wanted, dict) else wanted if isinstance(wanted, list) else ()
    return next(filter(None, map(matcher_problem, inner)), None)


def as_json(value: Any) -> Any:
    """As a suite file would have it. A Trace that was built by hand may hold tuples or dates."""
    return json.loads(json.dumps(value, default=str))


def show(value: Any) -> str:
    return shorten(json.dumps(value, ensure_ascii=False, default=str), 160)


def differences(
    actual: Any, wanted: Any, path: str, schema: Any = None, *, listed: bool = False
) -> Iterator[str]:
    """Each difference, in words. A null or a default is the same as no key.

    Args:
        schema: The value's JSON Schema, for its defaults.
        listed: The value is in a list. Models pad such records with details that they looked up, so a
            key that is not expected there counts only if the schema has it.
    """
    if matcher_of(wanted):
        if not _allowed(actual, wanted, schema, listed):
            yield f"{path} was {show(actual)}, expected {_described(wanted)}"
    elif isinstance(wanted, dict) and isinstance(actual, dict):
        known = properties(schema)
        for key in {**wanted, **actual}:
            place, default = f"{path}.{key}" if path else key, default_of(known.get(key))
            value = default if actual.get(key) is None else actual[key]
            if key not in wanted:
                if not same_json(value, default) and (key in known or not listed):
                    yield f"{place} was {show(value)}, and is not expected"
                continue
            if value is None and wanted[key] == ANY and is_required(key, schema):
                yield f"{place} is missing, and the tool requires it"
            expected = default if wanted[key] is None else wanted[key]
            found = list(differences(value, expected, place, known.get(key), listed=listed))
            yield from (
                [f"{place} is missing, expected {_described(expected)}"] if found and value is None else found
            )
    elif isinstance(wanted, list) and isinstance(actual, list) and len(actual) == len(wanted):
        for index, pair in enumerate(zip(actual, wanted, strict=True)):
            yield from differences(*pair, f"{path}[{index}]", items(schema), listed=True)
    elif isinstance(wanted, list) and isinstance(actual, list):
        yield f"{path} had {plural(len(actual), 'item')}, expected {len(wanted)}: {show(actual)}"
    elif not same_json(actual, wanted):
        yield f"{path} was {show(actual)}, expected {show(wanted)}"


def pair_up(fits: list[list[int]]) -> dict[int, int]:
    """The most pairs that can be made, as {right: left}, where `fits[left]` lists the rights that suit it.

    A left that has been paired stays so, and so the earlier ones come first.
    """
    pairs: dict[int, int] = {}

    def place(left: int, tried: set[int]) -> bool:
        for right in sorted(fits[left], key=pairs.__contains__):
            if right not in tried:
                tried.add(right)
                if right not in pairs or place(pairs[right], tried):
                    pairs[right] = left
                    return True
        return False

    for left in range(len(fits)):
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
        return any(not any(differences(actual, option, "", schema, listed=listed)) for option in given)
    if key == "$any_order":
        if not isinstance(actual, list) or len(actual) != len(given):
            return False
        fits = [
            [
                i
                for i, item in enumerate(actual)
                if not any(differences(item, each, "", items(schema), listed=True))
            ]
            for each in given
        ]
        return len(pair_up(fits)) == len(given)
    if key == "$from":
        whole = rf"(?<![\w-]){re.escape(as_text(actual))}(?![\w-])"
        return actual not in (None, "") and (
            not isinstance(given, _Maker) or bool(re.search(whole, given.results))
        )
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
            return f"a value that {wanted['$from']} returned{which}"
        case "$any_order":
            return f"{show(wanted['$any_order'])} in any order"
    return show(wanted)
