"""Answering tool calls from a case's recordings, so that nothing runs."""

import copy
from collections.abc import Iterable
from typing import Any

from pepe_nb.errors import PepeError
from pepe_nb.suites.case import Case, RecordedCall
from pepe_nb.text import shorten
from pepe_nb.traces.trace import Step, as_text
from pepe_nb.traces.turn import set_result

_JSON_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string", list: "array", dict: "object"}


class StandIn:
    """The recorded calls of one case, for one turn."""

    def __init__(self, calls: Iterable[RecordedCall], *, raising: bool = False) -> None:
        self._calls = list(calls)
        self._used: set[int] = set()
        self._raising = raising

    def __call__(self, step: Step) -> Any:
        """Fill in the step's result, and return it as the tool did."""
        same = [index for index, call in enumerate(self._calls) if _answers(call, step)]
        if not same:
            step.status = "unrecorded"
            step.text = (
                f"Error: there is no recorded result for {step.name} with {shorten(as_text(step.args), 200)}."
            )
            return step.text
        # A repeated call gets its results in the recorded order, and then the last one again.
        index = next((index for index in same if index not in self._used), same[-1])
        self._used.add(index)
        call = self._calls[index]
        set_result(step, call.result)
        step.status, step.clipped = "error" if call.error else "ok", step.clipped or call.clipped
        step.data["recorded"] = True
        if call.error and self._raising:
            raise PepeError(step.text)
        return copy.deepcopy(call.result)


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


def _answers(call: RecordedCall, step: Step) -> bool:
    if call.name != step.name:
        return False
    if not isinstance(call.args, dict):  # not captured, or clipped, so only the name can be compared
        return True
    return isinstance(step.args, dict) and _given(call.args) == _given(step.args)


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
