"""Answering tool calls from a case's recordings, so that nothing runs."""

import copy
import inspect
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any

from pydantic import TypeAdapter

from pepe_nb.agents.tools.tool import hints_of
from pepe_nb.errors import PepeError
from pepe_nb.recording.turn import set_result
from pepe_nb.suites.case import Case, RecordedCall
from pepe_nb.text import shorten
from pepe_nb.traces.step import Step, as_text

_JSON_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string", list: "array", dict: "object"}


class StandIn:
    """The recorded calls of one case, for one turn.

    Args:
        functions: The tools that exist here, by name. Only their signatures are used.
    """

    def __init__(self, calls: Iterable[RecordedCall], functions: Mapping[str, Callable[..., Any]]) -> None:
        self._calls, self._functions = list(calls), functions
        self._used: set[int] = set()

    def __call__(self, step: Step) -> Any:
        """Answer a call from the user's code as the tool did: return its result, or raise."""
        call = self.answer(step)
        if call is None:
            return step.text
        if call.error:
            raise PepeError(step.text)
        return _as_returned(self._functions.get(call.name), copy.deepcopy(call.result))

    def answer(self, step: Step) -> RecordedCall | None:
        """Fill in the step's result."""
        if not (same := self._matching(step)):
            step.status = "unrecorded"
            step.text = (
                f"Error: there is no recorded result for {step.name} with {shorten(as_text(step.args), 200)}."
            )
            return None
        # A repeated call gets its results in the recorded order, and then the last one again.
        index = next((index for index in same if index not in self._used), same[-1])
        self._used.add(index)
        call = self._calls[index]
        set_result(step, call.result)
        step.status, step.clipped = "error" if call.error else "ok", step.clipped or call.clipped
        step.cached = True
        return call

    def _matching(self, step: Step) -> list[int]:
        named = {index: call.args for index, call in enumerate(self._calls) if call.name == step.name}
        defaults = _defaults(self._functions.get(step.name or ""))
        wanted = _given(defaults | step.args) if isinstance(step.args, dict) else None
        known = {index: _given(defaults | args) for index, args in named.items() if isinstance(args, dict)}
        # Arguments that were clipped or not captured can't be compared, so the name has to do.
        return [i for i in known if known[i] == wanted] or [i for i in named if i not in known]


def recorded_schemas(cases: Iterable[Case]) -> dict[str, dict[str, Any]]:
    """A description of each tool that the cases know: its trace's, or one inferred from its arguments."""
    given: dict[str, dict[str, Any]] = {}
    seen: dict[str, list[dict[str, Any]]] = {}
    for case in cases:
        given |= case.tool_schemas or {}
        for call in case.tool_results or []:
            seen.setdefault(call.name, []).extend([call.args] if isinstance(call.args, dict) else [])
    return {
        name: {
            "name": name,
            "description": given.get(name, {}).get("description") or "",
            "parameters": given.get(name, {}).get("parameters") or _inferred(seen.get(name, [])),
        }
        for name in sorted({*given, *seen})
    }


def _defaults(function: Callable[..., Any] | None) -> dict[str, Any]:
    """A default that is spelt out makes no other call. Some frameworks fill them in, and some models."""
    parameters = inspect.signature(function).parameters.values() if function else ()
    return {p.name: p.default for p in parameters if isinstance(p.default, str | int | float)}


def _as_returned(function: Callable[..., Any] | None, result: Any) -> Any:
    """A recording is JSON, and the calling code expects the type that the tool declares."""
    if function:
        with suppress(Exception):  # it declares none, or one that pydantic can't make from this
            hint = hints_of(function, {"return": inspect.signature(function).return_annotation})["return"]
            adapter = TypeAdapter(hint)
            with suppress(ValueError):
                return adapter.validate_python(result)
            return adapter.validate_json(result)  # an imported result is text
    return result


def _given(args: dict[str, Any]) -> dict[str, Any]:
    return {key: (value, isinstance(value, bool)) for key, value in args.items() if value is not None}


def _inferred(calls: list[dict[str, Any]]) -> dict[str, Any]:
    keys = list(dict.fromkeys(key for args in calls for key in args))
    properties = {key: _type_of([args[key] for args in calls if args.get(key) is not None]) for key in keys}
    required = [key for key in keys if all(key in args for args in calls)]
    return {"type": "object", "properties": properties, "required": required}


def _type_of(values: list[Any]) -> dict[str, Any]:
    kinds = {_JSON_TYPES.get(type(value), "number") for value in values}
    if kinds == {"array"}:
        return {
            "type": "array",
            "items": _type_of([item for value in values for item in value if item is not None]),
        }
    if kinds == {"object"}:
        return _inferred(values)
    if kinds == {"integer", "number"}:
        return {"type": "number"}
    return {"type": kinds.pop()} if len(kinds) == 1 else {}
