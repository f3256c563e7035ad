"""Answering tool calls from a case's recordings, so that nothing runs."""

import copy
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import takewhile
from types import MappingProxyType
from typing import Any

from pydantic import TypeAdapter

from pepe_nb.agents.player import Scene
from pepe_nb.agents.tools.tool import hints_of, schema_of
from pepe_nb.checks.actions import same_action, wanted_actions
from pepe_nb.checks.matching import default_of, properties
from pepe_nb.errors import PepeError
from pepe_nb.recording.turn import set_result
from pepe_nb.suites.case import Case, RecordedCall, earlier_of, recorded_tools
from pepe_nb.suites.offered import INFERRED, JSON_TYPES, inferred
from pepe_nb.text import shorten
from pepe_nb.traces.step import Step, as_text, reports_error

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
        self._acted = False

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
        self._acted = self._acted or self._is_action(step.name)
        if same := self._matching(step, self._calls):
            # A repeated call gets its results in the recorded order, and then the last one again.
            index = next((index for index in same if index not in self._used), same[-1])
            self._used.add(index)
            call = self._calls[index]
        elif same := self._matching(step, looked_up := self._still_true()):
            call = looked_up[same[-1]]
        else:
            self._improvise(step)
            return None
        set_result(step, call.result)
        step.status = "error" if call.error or reports_error(step.text) else "ok"
        step.clipped, step.cached = step.clipped or call.clipped, True
        return call

    def _is_action(self, name: str | None) -> bool:
        return _is_action(self._scene, name or "", self._declared)

    def _still_true(self) -> list[RecordedCall]:
        """The lookups of earlier turns that no action has outdated. A model may well repeat one."""
        calls = _earlier_calls(self._scene.case) if self._scene.case and not self._acted else []
        return [*takewhile(lambda call: not self._is_action(call.name), reversed(calls))][::-1]

    def _improvise(self, step: Step) -> None:
        """An action counts as done, so that checks see a wrong one. A lookup's answer can't be made up."""
        if self._is_action(step.name):
            set_result(step, _DONE)
            step.status, step.cached = "ok", True
            step.notes += (f"{step.name} had no recorded result, so it was told that it succeeded",)
        else:
            step.status = "unrecorded"
            step.text = (
                f"Error: there is no recorded result for {step.name} with {shorten(as_text(step.args), 200)}."
            )

    def _matching(self, step: Step, calls: list[RecordedCall]) -> list[int]:
        if not (case := self._scene.case):
            return []
        name, args = step.name or "", step.args if isinstance(step.args, dict) else None
        defaults = {
            key: default
            for schemas in (case.tool_schemas or {}, self._schemas)
            for key, part in properties(schemas.get(name, {}).get("parameters")).items()
            if (default := default_of(part)) is not None
        } | _defaults(self._functions.get(name))
        named = {index: call for index, call in enumerate(calls) if call.name == name}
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
    seen: dict[str, list[Any]] = {}
    for case in cases:
        for name, tool in (case.tool_schemas or {}).items():
            given[name] = given.get(name, {}) | {key: part for key, part in tool.items() if part}
        for call in (*(case.tool_results or []), *_earlier_calls(case)):
            seen.setdefault(call.name, []).append(call.args)

    def schema(name: str, tool: dict[str, Any]) -> dict[str, Any]:
        kept = [tool[INFERRED]] if isinstance(tool.get(INFERRED), dict) else []
        parameters = tool.get("parameters") or inferred(seen.get(name, []), kept)
        return schema_of({"name": name, "description": tool.get("description"), "parameters": parameters})

    return {name: schema(name, given.get(name, {})) for name in sorted({*given, *seen})}


def _earlier_calls(case: Case) -> list[RecordedCall]:
    """Those that succeeded before the case's prompt."""
    calls = [call for message in earlier_of(case) for call in message.calls] if case.context else []
    return [
        RecordedCall(name=call.name, args=call.args, result=call.text)
        for call in calls
        if call.name and call.text is not None and call.status == "ok"
    ]


def _defaults(function: Callable[..., Any] | None) -> dict[str, Any]:
    """A default that is spelt out makes no other call. Some frameworks fill them in, and some models."""
    parameters = inspect.signature(function).parameters.values() if function else ()
    return {p.name: p.default for p in parameters if isinstance(p.default, tuple(JSON_TYPES))}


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
