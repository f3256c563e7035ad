"""Holding a reply to a JSON Schema. jsonschema is slow to import, so it loads on first use."""

import copy
import json
import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from pepe_nb.checks import regex
from pepe_nb.errors import PepeError, closest, unknown
from pepe_nb.text import shorten

_PATH_PART = re.compile(r"""\[["']?([^\]]*?)["']?\]|([^.\[\]]+)""")  # in brackets, a key may have dots
# Keywords that only describe, or that another keyword reads.
_PASSIVE = {
    "title",
    "description",
    "default",
    "examples",
    "example",
    "deprecated",
    "readOnly",
    "writeOnly",
    "$schema",
    "$id",
    "id",
    "$anchor",
    "$dynamicAnchor",
    "$recursiveAnchor",
    "$comment",
    "$defs",
    "definitions",
    "contentEncoding",
    "contentMediaType",
    "contentSchema",
    "then",
    "else",
    "minContains",
    "maxContains",
    "exclusiveMinimum",
    "exclusiveMaximum",
    "discriminator",
    "nullable",
}


def schema_problem(schema: dict[str, Any]) -> str | None:
    from jsonschema import SchemaError

    kind = _dialect(schema)
    try:
        kind.check_schema(schema, format_checker=None)
    except SchemaError as error:
        return f"invalid JSON Schema ({shorten(error.message, 200)})"
    keywords = {*kind.VALIDATORS, *_PASSIVE}
    for part in _parts(schema, kind):
        # A schema ignores words that it doesn't know, so a typo or an example object would accept any reply.
        for word in (word for word in part if word not in keywords and not str(word).startswith("x-")):
            return f"{unknown('JSON Schema keyword', str(word), keywords)} It would check nothing"
        for pattern in filter(None, [part.get("pattern"), *part.get("patternProperties", ())]):
            if why := regex.problem(_as_pcre(pattern)):
                return why
        if "://" in part.get("$ref", "") and "$id" not in schema:
            return f'{part["$ref"]} is never fetched; copy that schema into "$defs"'
    if schema and not set(schema) & set(kind.VALIDATORS):
        return 'it has no JSON Schema keyword such as "type" or "required", so it would accept anything'
    return None


def parse(reply: str, object_hook: Any = None) -> Any:
    """The reply's value. Raises ValueError with a check's reason."""
    try:
        return json.loads(reply, parse_constant=_refuse, object_hook=object_hook)
    except (ValueError, RecursionError) as error:
        why = "it has a code fence" if reply.lstrip().startswith("```") else error
        raise ValueError(f"reply is not JSON ({why})") from None


def value_at(value: Any, path: str) -> Any:
    """What is at a path such as `items[0].sku`. Raises LookupError."""
    if isinstance(value, dict) and path in value:  # a key may have a dot in it
        return value[path]
    for bracketed, bare in _PATH_PART.findall(path.removeprefix("$")):
        part = bracketed or bare
        if isinstance(value, list) and re.fullmatch(r"-?[0-9]{1,9}", part):
            value = value[int(part)]
        elif isinstance(value, dict):
            value = value[part]
        else:
            raise LookupError(part)
    return value


def misspelling(value: Any, path: str) -> str | None:
    """What to say of a path that leads nowhere because it nearly names a table or a field."""
    ends = [part.end() for part in _PATH_PART.finditer(path)]
    for start, end in pairwise([0, *ends]):
        try:
            value_at(value, path[:end])
        except LookupError:
            holder, name = value_at(value, path[:start]), path[start:end].strip(".[]'\"")
            if not isinstance(holder, dict) or not re.fullmatch(r"[^\W\d]+", name):
                return None
            # Among records, a missing one is an item that is gone, however like the others its key is.
            is_gone = end == ends[-1] and start and all(isinstance(each, dict) for each in holder.values())
            meant = None if is_gone else closest(name, holder, 0.8)
            return meant and f"there is no {name} in {path[:start] or 'it'}. Did you mean {meant}?"
    return None


def mismatch(schema: dict[str, Any], reply: str) -> str | None:
    """Why the reply does not fit, or None."""
    from jsonschema import ValidationError, exceptions, validators
    from referencing import Registry

    keys: set[str] = set()

    def note_keys(found: dict[str, Any]) -> dict[str, Any]:
        keys.update(found)
        return found

    def pattern(validator: Any, wanted: str, value: Any, schema: Any) -> Iterator[ValidationError]:
        if isinstance(value, str) and not _matches(wanted, value):
            yield ValidationError(f"{value!r} does not match {wanted!r}")

    try:
        value = parse(reply, note_keys)
    except ValueError as error:
        return str(error)
    kind = validators.extend(_dialect(schema), {"pattern": pattern})  # type: ignore[no-untyped-call]
    # The empty registry stops a $ref from being fetched.
    validator = kind(_bounded(schema, keys), registry=Registry(), format_checker=kind.FORMAT_CHECKER)
    if (worst := exceptions.best_match(validator.iter_errors(value))) is None:
        return None
    return f"reply does not fit the schema at {worst.json_path}: {shorten(worst.message, 200)}"


def _dialect(schema: dict[str, Any]) -> Any:
    from jsonschema import Draft202012Validator, validators

    return validators.validator_for({"$schema": str(schema.get("$schema"))}, default=Draft202012Validator)


def _parts(schema: Any, kind: Any) -> Iterator[dict[str, Any]]:
    """The schema and every schema inside it."""
    from referencing.jsonschema import specification_with

    if isinstance(schema, dict):
        yield schema
        for part in specification_with(kind.META_SCHEMA["$schema"]).subresources_of(schema):
            yield from _parts(part, kind)


def _bounded(schema: dict[str, Any], keys: set[str]) -> dict[str, Any]:
    """A copy that gives Python's `re`, which could run for ever, nothing but the reply's own keys to find."""
    schema = copy.deepcopy(schema)
    for part in list(_parts(schema, _dialect(schema))):
        part.pop("$schema", None)  # it would bring back the library's own `pattern`
        if patterns := part.get("patternProperties"):
            part["patternProperties"] = {
                _any_of([key for key in keys if _matches(pattern, key)]) + f"(?#{number})": inner
                for number, (pattern, inner) in enumerate(patterns.items())
            }
    return schema


def _any_of(keys: list[str]) -> str:
    return rf"\A(?:{'|'.join(map(re.escape, keys))})\Z" if keys else "(?!)"


def _matches(pattern: str, text: str) -> bool:
    # Under "not", taking a runaway pattern for a mismatch would be a pass.
    if (found := regex.attempt(_as_pcre(pattern), text)) is None:
        raise PepeError(f"json_schema: the pattern /{pattern}/ takes too long on this reply. Simplify it.")
    return found


def _as_pcre(pattern: str) -> str:
    return re.sub(r"\\(?:u([0-9A-Fa-f]{4})|.)", lambda m: f"\\x{{{m[1]}}}" if m[1] else m[0], pattern)


def _refuse(constant: str) -> None:
    raise ValueError(f"{constant} is not a JSON value")
