"""Moved to `pepe_nb.traces.shapes`."""

from pepe_nb.traces.shapes.calls import read_call, read_result
from pepe_nb.traces.shapes.read import finish_reason, read_message
from pepe_nb.traces.shapes.tools import is_tool_schema

__all__ = ["finish_reason", "is_tool_schema", "read_call", "read_message", "read_result"]
