"""Holding a reply to a JSON Schema. jsonschema is slow to import, so it loads on first use."""

import json
from collections.abc import Iterator
from typing import Any

from pepe_nb.suites import regex
from pepe_nb.text import shorten


def schema_problem(schema: dict[str, Any]) -> str | None:
    from jsonschema import SchemaError, validators

    kind = validators.validator_for(schema)
    try:
        kind.check_schema(schema)
    except SchemaError as error:
        return f"invalid JSON Schema ({shorten(error.message, 200)})"
    # A schema ignores words that it doesn't know, so an example object would accept any reply.
    if schema and not set(schema) & set(kind.VALIDATORS):
        return 'it has no JSON Schema keyword such as "type" or "required", so it would accept anything'
    return None


def mismatch(schema: dict[str, Any], reply: str) -> str | None:
    """Why the reply does not fit, or None."""
    from jsonschema import ValidationError, exceptions, validators
    from referencing import Registry

    def pattern(validator: Any, wanted: str, value: Any, schema: Any) -> Iterator[ValidationError]:
        if isinstance(value, str) and not regex.search(wanted, value):  # `re` could run for ever
            yield ValidationError(f"{value!r} does not match {wanted!r}")

    try:
        value = json.loads(reply, parse_constant=_refuse)
    except (ValueError, RecursionError) as error:
        return f"reply is not JSON ({'it has a code fence' if reply.lstrip().startswith('```') else error})"
    kind = validators.extend(validators.validator_for(schema), {"pattern": pattern})  # type: ignore[no-untyped-call]
    # The empty registry stops a $ref from being fetched.
    errors = kind(schema, registry=Registry(), format_checker=kind.FORMAT_CHECKER).iter_errors(value)
    worst = exceptions.best_match(errors)
    return (
        None
        if worst is None
        else f"reply does not fit the schema at {worst.json_path}: {shorten(worst.message, 200)}"
    )


def _refuse(constant: str) -> None:
    raise ValueError(f"{constant} is not a JSON value")
