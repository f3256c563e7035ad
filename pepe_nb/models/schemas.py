"""Tool schemas in a form that providers take. Logs and MCP servers hold many that they would refuse."""

from collections.abc import Callable
from typing import Any
from urllib.parse import unquote

Json = dict[str, Any]

_ALTERNATIVES = ("anyOf", "oneOf")
_BRANCHES = (*_ALTERNATIVES, "allOf")
_SUBSCHEMAS = (*_BRANCHES, "items", "prefixItems", "additionalProperties", "not", "if", "then", "else")
_NAMED_SUBSCHEMAS = ("properties", "patternProperties", "$defs", "definitions")
_TYPES = {
    **{name: name for name in ("object", "array", "string", "integer", "number", "boolean", "null")},
    **{"dict": "object", "list": "array", "tuple": "array", "str": "string"},
    **{"int": "integer", "float": "number", "bool": "boolean"},
}
# The part of OpenAPI that Gemini's Schema has.
_GEMINI_KEYS = {
    *("type", "title", "description", "nullable", "enum", "default", "anyOf", "minimum", "maximum"),
    *("items", "minItems", "maxItems", "properties", "required", "minLength", "maxLength", "pattern"),
}


def accepted(parameters: Json) -> Json:
    """A valid schema of one object with properties, which is all that OpenAI and Anthropic take."""
    root = _repaired(parameters)
    return _flattened(root, root)


def for_gemini(parameters: Json) -> Json:
    """An accepted schema with its references written out, and without the keywords that Gemini lacks."""

    def plain(schema: Json, inside: tuple[str, ...] = ()) -> Json:
        while reference := schema.get("$ref"):
            if reference in inside:  # it holds itself
                return {"type": "object"}
            schema, inside = _resolved(schema, parameters), (*inside, reference)
        if (parts := schema.get("allOf")) and isinstance(parts[0], dict):
            whole = _flattened(schema, parameters) if parts[1:] else parts[0] | _without(schema, "allOf")
            return plain(whole, inside)
        schema = dict(schema)
        if "oneOf" in schema:
            schema["anyOf"] = schema["oneOf"]
        if "const" in schema:
            schema["enum"] = [schema["const"]]
        if isinstance(kinds := schema.get("type"), list):
            schema["type"] = next((kind for kind in kinds if kind != "null"), "string")
            schema["nullable"] = "null" in kinds
        if not all(isinstance(value, str) for value in schema.get("enum", ())):
            schema["description"] = f"{schema.get('description', '')} One of {schema.pop('enum')}.".strip()
        if "required" in schema:
            schema["required"] = [name for name in schema["required"] if name in _properties(schema)]
        if schema.get("items") == {}:
            schema["items"] = {"type": "string"}
        kept = {key: value for key, value in schema.items() if key in _GEMINI_KEYS}
        return _map_subschemas(kept, lambda part: plain(part, inside))

    return plain(parameters)


def _repaired(given: Json) -> Json:
    """In the 2020 draft of JSON Schema, from older drafts and from the spellings of Python and Gemini."""
    schema = {key: value for key, value in given.items() if value is not None or key in ("default", "const")}
    stated = schema.get("type", [])
    kinds = [_TYPES.get(str(kind).lower()) for kind in (stated if isinstance(stated, list) else [stated])]
    if None in kinds:
        del schema["type"]
    elif kinds:
        schema["type"] = kinds if isinstance(stated, list) else kinds[0]
    if isinstance(schema.get("items"), list):
        schema["prefixItems"] = schema.pop("items")
    if "array" in kinds:
        schema.setdefault("items", {})
    for exclusive, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(schema.get(exclusive), bool) and schema.pop(exclusive) and bound in schema:
            schema[exclusive] = schema.pop(bound)
    for key in ("required", "enum", *_BRANCHES):
        if not isinstance(schema.get(key, []), list):
            del schema[key]
    if "required" in schema:
        schema["required"] = list(dict.fromkeys(map(str, schema["required"])))
    for name, part in _properties(schema).items():
        if isinstance(part, dict) and part.get("required") is True and name not in schema.get("required", ()):
            schema["required"] = [*schema.get("required", ()), name]
    return _map_subschemas(schema, _repaired)


def _flattened(schema: Json, root: Json, depth: int = 0) -> Json:
    """One object with the properties of all its branches. It requires only what holds in each of them."""
    schema = _resolved(schema, root)
    properties, required = dict(_properties(schema)), list(schema.get("required", ()))
    for key in _BRANCHES if depth < 8 else ():
        parts = [_flattened(part, root, depth + 1) for part in schema.get(key, ()) if isinstance(part, dict)]
        holds = all if key in _ALTERNATIVES else any
        for name in dict.fromkeys(name for part in parts for name in part["properties"]):
            forms = [part["properties"][name] for part in parts if name in part["properties"]]
            properties.setdefault(name, forms[0] if forms.count(forms[0]) == len(forms) else {"anyOf": forms})
        for name in dict.fromkeys(name for part in parts for name in part.get("required", ())):
            if name not in required and holds(name in part.get("required", ()) for part in parts):
                required.append(name)
    flat = _without(schema, *_BRANCHES, "enum", "const", "not") | {"type": "object", "properties": properties}
    return flat | {"required": required} if required else flat


def _resolved(schema: Json, root: Json) -> Json:
    if not isinstance(reference := schema.get("$ref"), str):
        return _without(schema, "$ref")
    target: Any = root
    for key in unquote(reference).split("/")[1:]:
        target = target.get(key.replace("~1", "/").replace("~0", "~")) if isinstance(target, dict) else None
    return (target if isinstance(target, dict) else {}) | _without(schema, "$ref")


def _map_subschemas(schema: Json, change: Callable[[Json], Json]) -> Json:
    def changed(part: Any) -> Any:
        if isinstance(part, list):
            return list(map(changed, part))
        return change(part) if isinstance(part, dict) else part

    schema = schema | {key: changed(schema[key]) for key in _SUBSCHEMAS if key in schema}
    for key in _NAMED_SUBSCHEMAS:
        if isinstance(schema.get(key), dict):
            schema[key] = {name: changed(part) for name, part in schema[key].items()}
    return schema


def _properties(schema: Json) -> Json:
    return schema["properties"] if isinstance(schema.get("properties"), dict) else {}


def _without(schema: Json, *keys: str) -> Json:
    return {key: value for key, value in schema.items() if key not in keys}
