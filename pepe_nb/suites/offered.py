"""Describing tools from their calls, where a log doesn't say which were on offer."""

from collections.abc import Iterable, Sequence
from typing import Any

from pepe_nb.checks.matching import as_json

# In `tool_schemas` it stands for "parameters". A model is offered it, but no check relies on a guess.
INFERRED = "inferred"
JSON_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string", list: "array", dict: "object"}


def lists_its_tools(schemas: dict[str, dict[str, Any]] | None) -> bool:
    return bool(schemas and all(tool.get("parameters") for tool in schemas.values()))


def inferred(arguments: Iterable[Any], earlier: Sequence[dict[str, Any]] = ()) -> dict[str, Any]:
    """A JSON Schema that fits these calls' arguments.

    Args:
        earlier: What was inferred from other calls of the tool.
    """
    calls = [as_json(args) for args in arguments if isinstance(args, dict)]
    keys = list(dict.fromkeys(key for args in calls for key in args))
    properties = {key: _type_of([args[key] for args in calls if args.get(key) is not None]) for key in keys}
    for schema in earlier:
        properties |= {key: part for key, part in schema.get("properties", {}).items() if key not in keys}
    always = [*calls, *(schema.get("required", ()) for schema in earlier)]
    required = [key for key in properties if all(key in given for given in always)]
    return {"type": "object", "properties": properties, "required": required}


def _type_of(values: list[Any]) -> dict[str, Any]:
    kinds = {JSON_TYPES.get(type(value), "number") for value in values}
    if kinds == {"array"}:
        return {
            "type": "array",
            "items": _type_of([item for value in values for item in value if item is not None]),
        }
    if kinds == {"object"}:
        return inferred(values)
    if kinds == {"integer", "number"}:
        return {"type": "number"}
    return {"type": kinds.pop()} if len(kinds) == 1 else {}
