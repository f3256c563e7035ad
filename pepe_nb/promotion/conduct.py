"""The checks that hold an agent to what a good run did."""

from typing import Any, NamedTuple

from pepe_nb.checks.actions import acts, idle_repeats, kind_of
from pepe_nb.checks.base import Setting
from pepe_nb.checks.matching import inlined, matcher_of
from pepe_nb.checks.tools import all_calls
from pepe_nb.notes import Note
from pepe_nb.promotion.arguments import Shown, paired_in
from pepe_nb.promotion.coding import CODING_KEYS
from pepe_nb.promotion.customer import consent_of
from pepe_nb.promotion.source import own_calls
from pepe_nb.traces.step import Step
from pepe_nb.traces.trace import Trace

CONDUCT_KEYS = ("actions", "min_tool_calls", "asked_first", "state", *CODING_KEYS)
_LOOSE = {
    "$any_order": "any_order",
    "$from": "from_action",
    "$mentions": "only_particulars",
    "$day": "relative_day",
}


class Taken(NamedTuple):
    """An action of a run, and the item of the `actions` check that stands for it."""

    call: Step
    item: dict[str, Any]
    notes: list[Note]


def conduct_of(run: Trace, setting: Setting) -> tuple[dict[str, Any], list[Note]]:
    """An `expect` block for the run's actions, and what it leaves free."""
    taken = actions_taken(run, setting)
    expect: dict[str, Any] = {"actions": [each.item for each in taken], **consent_of(run, setting)}
    if all(each.item.get("optional") for each in taken) and made_a_call(run):
        expect["min_tool_calls"] = 1  # good runs differ in what they look up, but few look up nothing
    return expect, [*(note for each in taken for note in each.notes), *uncounted(run, setting)]


def made_a_call(run: Trace) -> bool:
    return bool(own_calls(run))


def uncounted(run: Trace, setting: Setting) -> list[Note]:
    """Which calls a case leaves free, as lookups or as attempts that were turned down."""
    notes = []
    for call in all_calls(run):
        kind, name = kind_of(call, run, setting), call.name or ""
        if acts(call, run, setting):
            notes += [Note("attempt_not_asserted", name)] if setting.kinds.rejected(call) else []
        elif call.kind == "tool":
            notes.append(Note("lookups_guessed" if kind.basis == "guess" else "lookups_free", name))
    return list(dict.fromkeys(notes))


def actions_taken(run: Trace, setting: Setting) -> list[Taken]:
    shown = Shown(run.system_prompt or "")
    for message in run.earlier:
        (shown.hear if message.role == "user" else shown.read)(message.text)
        for call in message.calls:
            shown.see(call)
    shown.hear(run.prompt)
    taken, at, repeats = [], run.at, idle_repeats(run)
    for step in run.steps:
        if step.kind == "user":
            shown.hear(step.text)
            at = step.at or at
        elif step.kind not in ("tool", "server_tool"):
            continue
        elif not acts(step, run, setting):
            shown.see(step)
        elif not setting.kinds.rejected(step) and id(step) not in repeats:
            schema = inlined(setting.parameters_of(step.name or "", run))
            taken.append(_taken(step, *shown.pinned(step, schema, at)))
            shown.see(step, taken[-1].item.get("args", {}))
    return taken


def _taken(call: Step, args: dict[str, Any] | None, free: dict[str, str]) -> Taken:
    name = call.name or ""
    item: dict[str, Any] = {"name": name}
    notes = [Note("left_free", f"{name}.{path} ({why})") for path, why in free.items()]
    if args is None:
        notes.append(Note("any_arguments", name))
    else:
        item["args"] = args
        used = ((key, matcher_of(value)) for key, value in args.items())
        notes += [Note(_LOOSE[matcher], f"{name}.{key}") for key, matcher in used if matcher in _LOOSE]
        if ignored := [key for key in free if key in call.args]:
            item["ignore"] = ignored
        if paired := paired_in(args, name):
            item["paired"] = paired
            notes.append(Note("any_order", f"{name}.{' with '.join(paired)}"))
    if call.nested or not call.ran:
        item["optional"] = True
        notes.append(Note("optional_action", name))
    if call.kind == "server_tool":
        notes.append(Note("provider_action", name))
    return Taken(call, item, notes)
