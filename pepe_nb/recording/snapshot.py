"""The user's own values as JSON data."""

from dataclasses import fields, is_dataclass
from typing import Any

import pydantic_core


def jsonable(value: Any) -> Any:
    """A snapshot of any value as JSON data. An iterator is only named, since reading would use it up."""
    if is_dataclass(value) and not isinstance(value, type):
        value = {field.name: getattr(value, field.name) for field in fields(value)}
    elif hasattr(type(value), "model_dump"):
        value = value.model_dump(by_alias=True, warnings=False)
    if isinstance(value, dict):
        return {str(key): jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [jsonable(item) for item in value]
    if value is None or isinstance(value, str):
        return value
    if hasattr(value, "__next__"):
        return repr(value)
    return pydantic_core.to_jsonable_python(value, fallback=str, bytes_mode="base64", inf_nan_mode="strings")
