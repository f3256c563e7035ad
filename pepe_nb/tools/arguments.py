"""Comparing the arguments of two calls, and following an id from one call to the next."""

import re
from collections.abc import Mapping
from typing import Any

from pepe_nb.tools.commands import INCIDENTAL, command_in, normal_command
from pepe_nb.tools.needless import ARITHMETIC
from pepe_nb.tools.sql import normal_sql
from pepe_nb.traces.step import Step

_NUMBER = re.compile(r"-?(?:0|[1-9]\d{0,14})(?:\.\d{1,15})?")  # "007" is an id, and no 7
_UUID = re.compile(r"[0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12}", re.IGNORECASE)
_AMOUNT = re.compile(r"amount|quantity|qty|(?<!ac)count|price|total", re.IGNORECASE)
_WORD = re.compile(r"\w+(?:[-.@/]\w+)*")


def normal_arguments(call: Step, parameters: Any = None) -> dict[str, Any]:
    """A call's arguments, in a form that is equal for two spellings of one call.

    Args:
        parameters: The tool's JSON Schema, for its defaults.
    """
    args = call.args if isinstance(call.args, dict) else {}
    if (command := command_in(call.name or "", args)) is not None:
        rest = {key: value for key, value in args.items() if key not in (*INCIDENTAL, "action", "args")}
        args = {key: value for key, value in rest.items() if not command_in(call.name or "", {key: value})}
        args["command"] = [normal_command(command)]
    normal: dict[str, Any] = _normal(args)
    known = parameters.get("properties") if isinstance(parameters, dict) else None
    for key, part in known.items() if isinstance(known, dict) else ():
        if isinstance(part, dict) and "default" in part and normal.get(key) == _normal(part["default"]):
            normal.pop(key, None)
    return normal


def _normal(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _normal(item) for key, item in value.items() if item is not None}
    if isinstance(value, list | tuple):
        return [_normal(item) for item in value]
    if isinstance(value, bool):
        return str(value).lower()  # so that it is no 1
    if not isinstance(value, str):
        return int(value) if isinstance(value, float) and value.is_integer() else value
    text = value.strip()
    if _NUMBER.fullmatch(text) and not ("." in text and text.endswith("0") and float(text) % 1):
        return _normal(float(text))  # but "3.10" may be a version
    if ARITHMETIC.fullmatch(text):
        return "".join(text.split())
    return normal_sql(text) or text


def is_free(value: Any) -> bool:
    """Whether it is prose or a random key, which no two calls would share."""
    return isinstance(value, str) and bool(" " in value or _UUID.fullmatch(value))


def is_padded(given: Any, kept: Any, schema: Any, listed: bool = False) -> bool:
    """Whether they differ only in extra keys of listed records, which a model may copy from a lookup."""
    schema = schema if isinstance(schema, dict) else {}
    if isinstance(given, list) and isinstance(kept, list) and len(given) == len(kept):
        return all(is_padded(*pair, schema.get("items"), True) for pair in zip(given, kept, strict=True))
    if not (isinstance(given, dict) and isinstance(kept, dict)):
        return bool(given == kept)
    known, shared = schema.get("properties") or {}, given.keys() & kept.keys()
    extra = given.keys() ^ kept.keys()
    if extra and not (listed and shared and "$ref" not in schema and extra.isdisjoint(known)):
        return False
    return all(is_padded(given[key], kept[key], known.get(key)) for key in shared)


def new_ids(recorded: Step, repeated: Step) -> dict[str, str]:
    """The words of a recorded result that are different when the call is repeated, such as a ticket's id."""
    then, now = (_WORD.findall(call.text or "") for call in (recorded, repeated))
    if len(then) != len(now):
        return {}
    given = words_in(recorded.args)
    return {old: new for old, new in zip(then, now, strict=True) if old != new and old.lower() not in given}


def with_ids(value: Any, ids: Mapping[str, str], key: str = "") -> Any:
    """Arguments with each old id replaced. An amount may be the same number by chance."""
    if isinstance(value, dict):
        return {key: with_ids(item, ids, key) for key, item in value.items()}
    if isinstance(value, list):
        return [with_ids(item, ids, key) for item in value]
    if type(value) is int and ids.get(str(value), "").isdigit() and not _AMOUNT.search(key):
        return int(ids[str(value)])
    return ids.get(value, value) if isinstance(value, str) else value


def words_in(value: Any) -> set[str]:
    """The words and numbers in a JSON value, and those of its keys that may be ids."""
    if isinstance(value, dict):
        return words_in([*value.values(), *(key for key in value if re.search(r"\d", str(key)))])
    if isinstance(value, list | tuple):
        return {word for item in value for word in words_in(item)}
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return set() if value is None else set(_WORD.findall(str(value).lower()))
