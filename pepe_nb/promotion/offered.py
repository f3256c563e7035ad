"""Describing tools from their calls, where a log doesn't say what is on offer or what each does."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any

from pepe_nb.checks.actions import wanted_actions
from pepe_nb.checks.base import Setting, listed
from pepe_nb.checks.grading import assertions_of
from pepe_nb.checks.matching import as_json, inlined, items, matcher_of, properties
from pepe_nb.checks.tools import wanted_calls
from pepe_nb.errors import closest
from pepe_nb.notes import Note
from pepe_nb.tools.kinds import BEHAVED, UNSURE, Kind, ToolKinds
from pepe_nb.traces.step import Step
from pepe_nb.traces.trace import Trace

# In `tool_schemas` it stands for "parameters". A model is offered it, but no check relies on a guess.
INFERRED = "inferred"
_JSON_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string", list: "array", dict: "object"}
_RESULT_CHARS = 20_000  # a longer one is no receipt, and is not worth holding
Schemas = dict[str, dict[str, Any]]


class Seen:
    """A sample of stored calls.

    Attributes:
        calls: By tool.
        schemas: What any of the traces says of each tool.
    """

    def __init__(self, traces: Iterable[Trace]) -> None:
        self.calls: dict[str, list[Step]] = {}
        self.schemas: Schemas = {}
        self._called: dict[str | None, set[str]] = {}  # by system prompt
        for trace in traces:
            self.schemas |= trace.tool_schemas
            for call in trace.calls:
                if call.name and call.ran and not call.nested:
                    text = call.text if len(call.text or "") < _RESULT_CHARS else None
                    self.calls.setdefault(call.name, []).append(
                        Step("tool", call.name, text, call.args, call.status)
                    )
                    self._called.setdefault(trace.system_prompt, set()).add(call.name)
        self.inferred = cache(lambda name: inferred(call.args for call in self.calls[name]))

    def called_by(self, run: Trace) -> list[str]:
        """The tools of the run's agent, which is known by its name or else by its system prompt."""
        if run.agent:
            return sorted(self.calls)
        return sorted(self._called.get(run.system_prompt, ())) if run.system_prompt else []

    def kind_of(self, name: str, kinds: ToolKinds, declared: str | None, schema: Any = None) -> Kind:
        """A tool's kind, in view of what its calls returned."""
        results = (call.text for call in self.calls.get(name, ()) if not kinds.rejected(call))
        return kinds.of(name, declared, schema=self.schemas.get(name, {}) | (schema or {}), results=results)


def on_offer(runs: Sequence[Trace], seen: Seen, setting: Setting) -> Schemas:
    """The tools that the runs list or else, so as not to give the answer away, all their agent's."""
    schemas = {name: dict(tool) for run in reversed(runs) for name, tool in run.tool_schemas.items()}
    names = (
        list(schemas) if lists_its_tools(schemas) else [*seen.called_by(runs[0]), *runs[0].tools, *schemas]
    )
    if runs[0].system_prompt and not lists_its_tools(schemas):
        guessed = {name: {INFERRED: seen.inferred(name)} for name in seen.called_by(runs[0])}
        schemas = guessed | {name: guessed.get(name, {}) | tool for name, tool in schemas.items()}
    for name in dict.fromkeys(names):
        declared = setting.declared.get(name)
        alone = setting.kinds.of(name, declared, schema=schemas.get(name))
        shown = seen.kind_of(name, setting.kinds, declared, schemas.get(name))
        if shown.kind != alone.kind or (alone.sure and not shown.sure):
            tool = schemas.setdefault(name, {INFERRED: seen.inferred(name)} if name in seen.calls else {})
            tool[BEHAVED] = UNSURE if shown.kind == alone.kind else shown.kind
    return schemas


def known_tools(run: Trace, setting: Setting) -> Schemas:
    """The tools on offer, and those that only the run's own calls show."""
    schemas = {name: dict(tool) for name, tool in setting.schemas.items()} | run.tool_schemas
    for name in (name for name in run.tools if name not in schemas):
        schemas[name] = {INFERRED: inferred(call.args for call in run.calls if call.name == name)}
    return schemas


def unknown_names(expect: Mapping[str, Any], schemas: Mapping[str, Mapping[str, Any]]) -> list[Note]:
    """The tools and arguments that the checks require, and that no agent with these tools could give."""
    needed: list[tuple[str, Any]] = []
    for key, value in assertions_of(expect):
        if key == "actions":
            needed += [
                (each.name, dict.fromkeys(each.ignore) | (each.args or {})) for each in wanted_actions(value)
            ]
        elif key == "tool_args":
            needed += wanted_calls(value)
        elif key in ("tool_called", "tool_order"):
            needed += [(name, None) for name in listed(value)]
    notes = []
    for name, args in needed:
        if name not in schemas:
            notes += _unknown(name, "", schemas, is_whole=lists_its_tools(schemas))
        else:
            stated = schemas[name].get("parameters")
            notes += _unknown_keys(
                args, inlined(stated or schemas[name].get(INFERRED)), f"{name}.", is_whole=bool(stated)
            )
    return list(dict.fromkeys(notes))


def _unknown_keys(args: Any, schema: Any, path: str, *, is_whole: bool) -> Iterator[Note]:
    if isinstance(args, list):
        for item in args:
            yield from _unknown_keys(item, items(schema), path, is_whole=False)  # models pad such records
    elif isinstance(args, dict) and not matcher_of(args) and (known := properties(schema)):
        for key, value in args.items():
            if key in known:
                yield from _unknown_keys(value, known[key], f"{path}{key}.", is_whole=is_whole)
            else:
                yield from _unknown(key, path, known.keys() - args.keys(), is_whole=is_whole)


def _unknown(name: str, path: str, known: Iterable[str], *, is_whole: bool) -> list[Note]:
    if guess := closest(name, known, 0.8):
        return [Note("near_miss", path + name, guess=guess)]
    return [Note("not_on_offer", path + name)] if is_whole else []


def lists_its_tools(schemas: Mapping[str, Mapping[str, Any]] | None) -> bool:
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
    kinds = {_JSON_TYPES.get(type(value), "number") for value in values}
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
