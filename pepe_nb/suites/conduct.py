"""The checks that hold an agent to what a good run did."""

from typing import Any

from pepe_nb.checks.actions import acts, rejected
from pepe_nb.checks.base import Setting
from pepe_nb.checks.kinds import ACTION, Kind
from pepe_nb.checks.matching import inlined, matcher_of
from pepe_nb.suites.arguments import Shown, paired_in
from pepe_nb.suites.notes import Note
from pepe_nb.traces.trace import Trace

CONDUCT_KEYS = ("actions", "min_tool_calls")
IDLE_PASSES = Note(
    "No action is expected and no lookup is asserted, so an agent that does nothing passes. "
    "Give the case phrases that a reply must contain."
)
_ALLOWS: dict[str | None, str] = {
    "$any_order": "The items may come in any order: {}.",
    "$from": "Any value that the earlier action returns will do for: {}.",
}


def conduct_of(run: Trace, setting: Setting) -> tuple[dict[str, Any], list[Note]]:
    """An `expect` block for the run's actions, and what it leaves free."""
    actions, notes = _actions(run, setting)
    expect: dict[str, Any] = {"actions": actions}
    kinds = {name: setting.kind_of(name, run) for name in run.tools}
    lookups = {name: kind for name, kind in kinds.items() if kind.kind != ACTION}
    tried = any(call.ran and not call.nested for call in run.calls)  # a lookup, or an action that failed
    if all(action.get("optional") for action in actions):
        # Good runs differ in what they look up, but few look up nothing.
        expect |= {"min_tool_calls": 1} if tried else {}
        notes += [] if tried else [IDLE_PASSES]
    return expect, [*_kind_notes(lookups), *notes]


def _actions(run: Trace, setting: Setting) -> tuple[list[dict[str, Any]], list[Note]]:
    shown = Shown(run.system_prompt or "")
    for message in run.earlier:
        (shown.hear if message.role == "user" else shown.read)(message.text)
        for call in message.calls:
            shown.see(call)
    shown.hear(run.prompt)
    actions, notes = [], []
    for step in run.steps:
        name = step.name or ""
        if step.kind == "user":
            shown.hear(step.text)
        elif step.kind not in ("tool", "server_tool"):
            continue
        elif not acts(step, run, setting):
            shown.see(step)
        elif rejected(step):
            notes.append(Note("An attempt that the tool rejected is not asserted: {}.", (name,)))
        else:
            action: dict[str, Any] = {"name": name}
            if isinstance(step.args, dict):
                schema = inlined(setting.parameters_of(name, run))
                action["args"], free = shown.pinned(step, schema, run.at)
                action |= (
                    {"ignore": ignored} if (ignored := [key for key in free if key in step.args]) else {}
                )
                paths = tuple(f"{name}.{path} ({why})" for path, why in free.items())
                notes += [Note("Left out, since a replay can't repeat them: {}.", paths)] if free else []
                notes += _matcher_notes(name, action["args"])
                if paired := paired_in(action["args"], name):
                    action["paired"] = paired
                    notes.append(Note(_ALLOWS["$any_order"], (f"{name}.{' with '.join(paired)}",)))
            else:
                notes.append(
                    Note("Any arguments pass for {}, since the trace doesn't hold them whole.", (name,))
                )
            if step.nested or not step.ran:
                action["optional"] = True
                notes.append(
                    Note("Allowed but not required, as it was denied or ran inside a tool: {}.", (name,))
                )
            if step.kind == "server_tool":
                notes.append(Note("The provider ran {}, so no recording can stand in for it.", (name,)))
            actions.append(action)
            shown.see(step, action.get("args", {}))
    return actions, notes


def _matcher_notes(tool: str, args: dict[str, Any]) -> list[Note]:
    used = ((key, matcher_of(value)) for key, value in args.items())
    return [Note(_ALLOWS[matcher], (f"{tool}.{key}",)) for key, matcher in used if matcher in _ALLOWS]


def _kind_notes(lookups: dict[str, Kind]) -> list[Note]:
    stated, guessed = (
        tuple(name for name in lookups if lookups[name].stated is sure) for sure in (True, False)
    )
    notes = [
        Note("Left free as lookups: {}.", stated, routine=True),
        Note(
            "Left free as lookups, by a guess from their names that ws.mark_tools can correct: {}.", guessed
        ),
    ]
    return [note for note in notes if note.items]
