"""The user's own values as JSON data, and as a call's result."""

from dataclasses import fields, is_dataclass
from typing import Any

import pydantic_core

from pepe_nb import limits
from pepe_nb.traces.step import Step, as_text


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


def set_result(step: Step, value: Any) -> None:
    """Put a tool's return value on its step."""
    try:
        data = jsonable(value)
    except Exception:  # a cycle, or an object whose own __str__ fails
        data = f"<{type(value).__name__}>"
    step.text = as_text(data)
    if len(step.text) > limits.TOOL_OUTPUT_CHARS:
        step.text, step.clipped = step.text[: limits.TOOL_OUTPUT_CHARS] + " (clipped)", True
    elif not isinstance(data, str):
        step.is_json = True
