"""Answering tool calls from a case's recordings, so that nothing runs."""

import copy
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from types import MappingProxyType
from typing import Any

from pydantic import TypeAdapter

from pepe_nb.agents.player import Scene
from pepe_nb.agents.tools.tool import hints_of, schema_of
from pepe_nb.checks.actions import same_action, wanted_actions
from pepe_nb.checks.matching import default_of, properties
from pepe_nb.errors import PepeError
from pepe_nb.recording.turn import set_result
from pepe_nb.suites.case import Case, RecordedCall, recorded_tools
from pepe_nb.text import shorten
from pepe_nb.traces.step import Step, as_text, reports_error

_JSON_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string", list: "array", dict: "object"}
_DONE = {"status": "ok"}


class StandIn:
    """The recorded calls of a case, for one try.

    Args:
        functions: The tools that exist here, by name. Only their signatures are used.
        declared: The kinds that those tools declare.
        schemas: Of the tools on offer now, for their defaults.
    """

    def __init__(
        self,
        scene: Scene,
        functions: Mapping[str, Callable[..., Any]],
        declared: Mapping[str, str] = MappingProxyType({}),
        schemas: Mapping[str, Mapping[str, Any]] = MappingProxyType({}),
    ) -> None:
        self._scene, self._functions, self._declared, self._schemas = scene, functions, declared, schemas
        self._calls = (scene.case and scene.case.tool_results) or []
        self._used: set[int] = set()

    def runs_live(self, name: str, declared: str | None = None) -> bool:
        """Whether the real tool is to run. A guess at its kind never lets it."""
        if self._scene.tool_results != "safe":
            return self._scene.tool_results == "live"
        kind = self._scene.kinds.of(name, declared or self._declared.get(name))
        return kind.kind == "lookup" and kind.stated

    def __call__(self, step: Step) -> Any:
        """Answer a call from the user's code as the tool did: return its result, or raise."""
        call, function = self.answer(step), self._functions.get(step.name or "")
        if call is None:
            return _as_returned(function, dict(_DONE), step.text, True, None) if step.ran else step.text
        if call.error and call.raised:
            raise PepeError(step.text)
        return _as_returned(function, copy.deepcopy(call.result))

    def answer(self, step: Step) -> RecordedCall | None:
        """Fill in the step's result."""
        if not (same := self._matching(step)):
            self._improvise(step)
            return None
        # A repeated call gets its results in the recorded order, and then the last one again.
        index = next((index for index in same if index not in self._used), same[-1])
        self._used.add(index)
        call = self._calls[index]
        set_result(step, call.result)
        step.status = "error" if call.error or reports_error(step.text) else "ok"
        step.clipped, step.cached = step.clipped or call.clipped, True
        return call

    def _improvise(self, step: Step) -> None:
        """An action counts as done, so that checks see a wrong one. A lookup's answer can't be made up."""
        if _is_action(self._scene, step.name or "", self._declared):
            set_result(step, _DONE)
            step.status, step.cached = "ok", True
            step.notes += (f"{step.name} had no recorded result, so it was told that it succeeded",)
        else:
            step.status = "unrecorded"
            step.text = (
                f"Error: there is no recorded result for {step.name} with {shorten(as_text(step.args), 200)}."
            )

    def _matching(self, step: Step) -> list[int]:
        if not (case := self._scene.case):
            return []
        name, args = step.name or "", step.args if isinstance(step.args, dict) else None
        defaults = {
            key: default
            for schemas in (case.tool_schemas or {}, self._schemas)
            for key, part in properties(schemas.get(name, {}).get("parameters")).items()
            if (default := default_of(part)) is not None
        } | _defaults(self._functions.get(name))
        named = {index: call for index, call in enumerate(self._calls) if call.name == name}
        known = {index: call for index, call in named.items() if isinstance(call.args, dict)}
        wanted = None if args is None else _given(defaults | args)

        def alike(call: RecordedCall) -> bool:
            """It differs only where the case is free, and its result may hold an id that is needed next."""
            own = {k: v for k, v in (args or {}).items() if k in call.args or v != defaults.get(k)}
            return not call.error and same_action(case.expect, name, own, call.args)

        return (
            [index for index, call in known.items() if _given(defaults | call.args) == wanted]
            or [index for index, call in known.items() if alike(call)]
            # Arguments that were clipped or not captured can't be compared, so the name has to do.
            or [index for index in named if index not in known]
        )


def live_actions_warning(
    scenes: Sequence[Scene],
    agent: str,
    declared: Mapping[str, str] = MappingProxyType({}),
    runs: Callable[[str], bool] = lambda name: True,
    advice: str = 'Use tool_results="safe" or "recorded" (--tool-results) to keep them from running.',
) -> list[str]:
    """What to say before cases that took actions are played on tools that really run."""
    names = {
        name
        for scene in {id(scene.case): scene for scene in scenes}.values()
        if scene.case and scene.tool_results == "live"
        for name in {*recorded_tools(scene.case), *_wanted(scene)}
        if runs(name) and _is_action(scene, name, declared)
    }
    said = f"{agent} replays actions on live tools, so these will really run: {', '.join(sorted(names))}."
    return [f"{said} {advice} Mark any that change nothing with ws.mark_tools(lookups=[...])."] * bool(names)


def _wanted(scene: Scene) -> list[str]:
    if scene.case:
        with suppress(ValueError, TypeError):  # the key belongs to a check of the user's own
            return [each.name for each in wanted_actions(scene.case.expect.get("actions") or [])]
    return []


def _is_action(scene: Scene, name: str, declared: Mapping[str, str]) -> bool:
    """As the `actions` check has it, which holds any tool that it names to be one."""
    if name in _wanted(scene):
        return True
    kept = (scene.case and scene.case.tool_kinds) or {}
    return scene.kinds.of(name, declared.get(name) or kept.get(name)).kind == "action"


def recorded_schemas(cases: Iterable[Case]) -> dict[str, dict[str, Any]]:
    """A description of each tool that the cases know: its trace's, or one inferred from its arguments."""
    given: dict[str, dict[str, Any]] = {}
    seen: dict[str, list[dict[str, Any]]] = {}
    for case in cases:
        given |= case.tool_schemas or {}
        for call in case.tool_results or []:
            seen.setdefault(call.name, []).extend([call.args] if isinstance(call.args, dict) else [])
    return {
        name: schema_of(
            {"description": given.get(name, {}).get("description"), "name": name}
            | {"parameters": given.get(name, {}).get("parameters") or _inferred(seen.get(name, []))}
        )
        for name in sorted({*given, *seen})
    }


def _defaults(function: Callable[..., Any] | None) -> dict[str, Any]:
    """A default that is spelt out makes no other call. Some frameworks fill them in, and some models."""
    parameters = inspect.signature(function).parameters.values() if function else ()
    return {p.name: p.default for p in parameters if isinstance(p.default, tuple(_JSON_TYPES))}


def _as_returned(function: Callable[..., Any] | None, *results: Any) -> Any:
    """A recording is JSON, and the calling code expects the type that the tool declares. The first to fit."""
    with suppress(Exception):  # it declares none, or one that pydantic can't make
        assert function
        hint = hints_of(function, {"return": inspect.signature(function).return_annotation})["return"]
        adapter = TypeAdapter(hint)
        for result in results:
            for validate in (adapter.validate_python, adapter.validate_json):  # an imported result is text
                with suppress(ValueError):
                    return validate(result)
    return results[0]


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
