"""Taking a run's new behaviour into its case, and changing nothing else."""

import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from pepe_nb.checks import json_reply
from pepe_nb.checks.actions import acts, as_item, behaviours, done, fits
from pepe_nb.checks.base import Setting, Verdict, listed
from pepe_nb.checks.commands import changed_in, is_file, wanted_files
from pepe_nb.checks.facts import wanted_facts
from pepe_nb.checks.grading import failures
from pepe_nb.checks.matching import (
    as_json,
    differences,
    inlined,
    matcher_of,
    pair_up,
    properties,
    with_results,
)
from pepe_nb.checks.tools import all_calls, includes, wanted_calls
from pepe_nb.jsonio import same_json
from pepe_nb.notes import Note
from pepe_nb.promotion.coding import only_edits
from pepe_nb.promotion.conduct import Taken, actions_taken, made_a_call
from pepe_nb.promotion.entry import as_kept, recordings_of
from pepe_nb.promotion.expecting import idle_passes, reads_reply, verdicts_here
from pepe_nb.promotion.facts import facts_of
from pepe_nb.promotion.learning import either, most_alike, pooled_recordings
from pepe_nb.promotion.refusing import Refused
from pepe_nb.promotion.source import assertable_tools
from pepe_nb.suites.case import Case, recorded_tools
from pepe_nb.suites.files import Entry
from pepe_nb.tools.evidence import words_of
from pepe_nb.traces.step import Step
from pepe_nb.traces.trace import Trace

# Each of their items stands alone, so one that no longer holds can simply go.
_ITEMS = words_of(
    """contains not_contains matches number similar tool_called tool_not_called asked_first command_run
    command_not_run"""
)


class Change(NamedTuple):
    check: str
    before: Any  # None where the case had no such check
    after: Any


class _Acceptance(NamedTuple):
    case: Case
    run: Trace
    old: Trace | None  # what the case was made from
    setting: Setting
    keep_old: bool

    def refuse(self, check: str) -> Refused:
        return Refused(Note("unaccepted_check", repr(self.case.name), check=check))

    def holds(self, key: str, value: Any) -> bool:
        verdicts = verdicts_here({key: value}, self.run, self.setting)
        return all(each["passed"] for each in verdicts if each["assertion"] == key)

    def fits(self, call: Step, item: Entry) -> bool:
        return fits(call, item, self.run, self.setting)

    def in_run(self, wanted: Any) -> Any:
        return with_results(wanted, all_calls(self.run), self.run.at)


def accepted(
    entry: Entry,
    run: Trace,
    verdicts: Iterable[Verdict],
    setting: Setting,
    old: Trace | None,
    *,
    keep_old: bool,
) -> Entry:
    """The case, changed as little as lets the run pass.

    Args:
        verdicts: The run's own, for the checks that take a model or an environment.
        old: The run that the case was made from.
        keep_old: What passed before still does.

    Raises:
        Refused: A failed check can't be derived from a run, or the case would assert nothing.
    """
    case = Case(**entry)
    job, name = _Acceptance(case, run, old, setting, keep_old), repr(case.name)
    if run.problem:
        raise Refused(Note("unaccepted_run", name, reason=run.problem))
    here = verdicts_here(case.expect, run, setting)
    elsewhere = [each for each in verdicts if each["assertion"] in ("judge", "state")]
    failed = [each for each in (*here, *elsewhere) if not each["passed"]]
    if lacking := [each for each in failed if "lacks" in each or each["assertion"] == "reply"]:
        raise Refused(Note("unaccepted_run", name, reason=failures(lacking)[-1]))
    expect = dict(case.expect)
    for key in dict.fromkeys(each["assertion"] for each in failed):
        if (value := _changed(key, expect[key], job)) is None:
            del expect[key]
        else:
            expect[key] = value
    expect |= _replacements(expect, job)
    if reasons := failures(verdicts_here(expect, run, setting)):
        raise Refused(Note("unaccepted_run", name, reason=reasons[0]))
    new = {key: value for key, value in entry.items() if key != "known_failure"} | {"expect": expect}
    if not keep_old:
        new.pop("from_failure", None)
        new |= {"recorded": run.reply or "", "accepted_from": run.id}
    if case.tool_results is not None:
        new["tool_results"] = _recordings(expect, job)
    return new


def changes_between(before: Case, after: Case, setting: Setting) -> list[Change]:
    old, new = before.expect, after.expect
    changes = [Change(key, old.get(key), new.get(key)) for key in old | new]
    if new.get("state") == "recorded":  # it stands for the recorded actions
        changes.append(Change("state", _recorded_actions(before, setting), _recorded_actions(after, setting)))
    return [change for change in changes if not same_json(change.before, change.after)]


def _recorded_actions(case: Case, setting: Setting) -> list[Entry]:
    return [{"name": call.name, "args": call.args} for call in done(as_kept(case), setting)]


def _recordings(expect: dict[str, Any], job: _Acceptance) -> list[Entry]:
    kept = [call.model_dump(exclude_unset=True) for call in job.case.tool_results or []]
    if "files_changed" in expect:
        return kept if job.keep_old else recordings_of(only_edits(job.run, job.setting, expect))
    if job.keep_old:
        pooled = pooled_recordings([as_kept(job.case), job.run], job.setting, actions="state" not in expect)
        return pooled + [call for call in kept if call.get("other_run") and call not in pooled]
    return pooled_recordings([job.run, as_kept(job.case)], job.setting, actions=False)


def _changed(key: str, value: Any, job: _Acceptance) -> Any:
    """The failed check's new value, or None if it goes."""
    if key in _ITEMS:
        kept = [item for item in listed(value) if job.holds(key, item)]
        if key == "tool_called" and not job.keep_old:
            known = {*recorded_tools(job.case), *(job.old.tools if job.old else ())}
            kept += [name for name in assertable_tools(job.run) if name not in known and name not in kept]
        return kept or None
    if key not in _CHANGERS:
        raise job.refuse(key)
    return _CHANGERS[key](value, job)


def _replacements(expect: dict[str, Any], job: _Acceptance) -> dict[str, Any]:
    """Checks for what the run does, where those that went have left the case too weak."""
    before = job.case.expect

    def lets_idle_pass(checks: dict[str, Any]) -> bool:
        return idle_passes(checks, job.run, job.setting) and not idle_passes(before, job.run, job.setting)

    added: dict[str, Any] = {}
    if "actions" in expect and made_a_call(job.run) and lets_idle_pass(expect):
        added["min_tool_calls"] = 1
    if lets_idle_pass(expect | added) or (reads_reply(before) and not reads_reply(expect)):
        added["facts"] = _facts(None, job)
    return added


def _facts(value: Any, job: _Acceptance) -> Any:
    """The facts that still hold, with the new reply's in place of the others, or as their alternatives."""
    facts = facts_of([job.run], [job.old] if job.old else [])
    earlier = value or (job.old and facts_of([job.old], [job.run]))
    if not facts or (job.keep_old and not earlier):
        raise Refused(Note("unaccepted_no_fact", repr(job.case.name)))
    wanted = wanted_facts(earlier)[0] if earlier else []
    missing = [fact for fact in wanted if not job.holds("facts", [fact])]
    new = [fact for fact in wanted_facts(facts)[0] if fact not in wanted]
    if job.keep_old:
        kept = [[*fact, *(new or [[]])[0]] if fact in missing else fact for fact in wanted]
    else:
        kept = [*(fact for fact in wanted if value and fact not in missing), *new] or wanted_facts(facts)[0]
    return [fact[0] if len(fact) == 1 else fact for fact in kept]


def _actions(value: Any, job: _Acceptance) -> Any:
    taken = actions_taken(job.run, job.setting)
    tried = [(option, _differing(list(map(as_item, option)), taken, job)) for option in behaviours(value)]
    option, differing = min(tried, key=lambda pair: len(pair[1]))
    others = [each for each, _ in tried if each is not option]
    items: list[Any] = list(option)
    small = job.keep_old and len(differing) == 1  # one difference can be allowed where it stands
    for place, action in differing:
        if place is None and action:
            items.append(action.item | ({"optional": True} if small else {}))
        elif place is not None and action:
            items[place] = _with_arguments(as_item(option[place]), action, job, both=small)
        elif place is not None:
            items[place] = as_item(option[place]) | {"optional": True} if small else None
    items = [item for item in items if item is not None]
    return either([*others, *([option] if job.keep_old and not small else []), items])


def _differing(
    items: list[Entry], taken: list[Taken], job: _Acceptance
) -> list[tuple[int | None, Taken | None]]:
    """Each action that changed, as its item's place and its call. One that is new or gone has only half."""
    order = sorted(range(len(items)), key=lambda place: bool(items[place].get("optional")))
    pairs = pair_up(len(order), len(taken), lambda rank, at: job.fits(taken[at].call, items[order[rank]]))
    places = [place for rank, place in enumerate(order) if rank not in pairs.values()]
    extra = [at for at in range(len(taken)) if at not in pairs]
    changed = most_alike({place: items[place] for place in places}, {at: taken[at].call for at in extra})
    differing: list[tuple[int | None, Taken | None]] = [(place, taken[at]) for at, place in changed.items()]
    places = [place for place in places if place not in changed.values()]
    extra = [at for at in extra if at not in changed]
    # A tool that is marked as a lookup by now is still held to the case.
    lookups = [call for call in all_calls(job.run) if not acts(call, job.run, job.setting)]
    for place in places:
        if not items[place].get("optional") and not any(job.fits(call, items[place]) for call in lookups):
            differing.append((place, None))
    return [*differing, *((None, taken[at]) for at in extra)]


def _with_arguments(item: Entry, action: Taken, job: _Acceptance, *, both: bool) -> Entry:
    """The item with those of the call's arguments that differed, or with either where `both` are allowed."""
    old, actual = item.get("args") or {}, as_json(action.call.args)
    # Prose that the case had pinned stays pinned, since its keeper meant that.
    ignore = list(
        dict.fromkeys(
            [*item.get("ignore", []), *(key for key in action.item.get("ignore", []) if key not in old)]
        )
    )
    pinned = {key: actual[key] for key in old if key in actual} | (action.item.get("args") or {})
    given, new = ({key: each[key] for key in pinned if key not in ignore} for each in (actual, pinned))
    free = {key: old[key] for key in ignore if key in old}
    held = {key: value for key, value in job.in_run(old).items() if key not in free}
    schema = inlined(job.setting.parameters_of(item["name"], job.run))
    args = as_json(_updated(held, given, new, schema, both=both))
    result = (
        item | {"args": args if matcher_of(args) else free | args} | ({"ignore": ignore} if ignore else {})
    )
    lists = [args.get(key) for key in item.get("paired", [])]
    if not all(isinstance(each, list) and len(each) == len(lists[0]) for each in lists):
        del result["paired"]
    return result


def _updated(old: Any, actual: Any, new: Any, schema: Any = None, *, both: bool) -> Any:
    """The expected value with only the parts that differ changed, so that the others' matchers stay.

    Args:
        new: What promotion would expect of `actual`.
        both: What `old` allows must still pass.
    """
    if not any(differences(actual, old, "", schema)):
        return old
    if all(isinstance(each, dict) and not matcher_of(each) for each in (old, new)):
        known = properties(schema)
        keys = [
            key
            for key in old | new
            if any(differences({key: actual.get(key)}, {key: old.get(key)}, "", schema))
        ]
        alone = both and len(keys) == 1  # two choices would allow mixtures that nobody has seen
        parts = {
            key: _updated(old.get(key), actual.get(key), new.get(key), known.get(key), both=alone)
            for key in keys
        }
        changed: Any = {key: value for key, value in (old | parts).items() if value is not None}
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        alone = both and sum(any(differences(*pair, "")) for pair in zip(actual, old, strict=True)) == 1
        changed = [_updated(*each, both=alone) for each in zip(old, actual, new, strict=True)]
    else:
        alone = False
        changed = {"$any_order": new} if matcher_of(old) == "$any_order" and isinstance(new, list) else new
    return either([old, changed]) if both and not alone else changed


def _tool_args(value: Any, job: _Acceptance) -> Any:
    if isinstance(value, list):
        return [each if job.holds("tool_args", each) else _tool_args(each, job) for each in value]
    changed: dict[str, list[Any]] = {}
    for name, args in wanted_calls(value):
        calls = [call for call in all_calls(job.run) if call.name == name and call.ran]
        seen = [
            {key: as_json(call.args).get(key) for key in args}
            for call in calls
            if isinstance(call.args, dict)
        ]
        if not seen:
            raise job.refuse("tool_args")
        wanted = job.in_run(args)
        fitting = [sum(includes(each[key], wanted[key]) for key in each) for each in seen]
        nearest = seen[fitting.index(max(fitting))]
        for key, actual in nearest.items():
            if not includes(actual, wanted[key]):
                wanted[key] = _updated(wanted[key], actual, actual, both=job.keep_old)
        changed.setdefault(name, []).append(as_json({k: v for k, v in wanted.items() if v is not None}))
    return {name: each[0] if len(each) == 1 else each for name, each in changed.items()}


def _tool_order(names: list[str], job: _Acceptance) -> Any:
    if job.keep_old:  # both behaviours agree on these
        kept: list[str] = []
        for name in names:
            kept += [name] if job.holds("tool_order", [*kept, name]) else []
        return kept or None
    return [name for name in assertable_tools(job.run) if name in names] or None


def _files_changed(value: Any, job: _Acceptance) -> Any:
    (required, optional), changed = wanted_files(value), changed_in(job.run, job.setting)
    gone = [each for each in required if not any(is_file(path, each) for path in changed)]
    new = [path for path in changed if not any(is_file(path, each) for each in (*required, *optional))]
    required = [each for each in required if each not in gone] + ([] if job.keep_old else new)
    optional = [*optional, *gone, *new] if job.keep_old else optional
    return {"required": required, "optional": optional} if optional else required


def _json_field(fields: dict[str, Any], job: _Acceptance) -> Any:
    new = {}
    for path, value in fields.items():
        try:
            actual = json_reply.value_at(json_reply.parse(job.run.reply or ""), path)
        except (ValueError, LookupError):
            raise job.refuse("json_field") from None
        new[path] = as_json(_updated(job.in_run(value), actual, actual, both=job.keep_old))
    return new


def _state(value: Any, job: _Acceptance) -> Any:
    if job.keep_old or value != "recorded":
        raise job.refuse("state")
    return value  # the run's recordings take the place of the old


def _rounded_up(amount: float | None) -> float:
    """To two figures, with a tenth to spare, since no two runs take the same."""
    amount = (amount or 0) * 1.1
    step = 10 ** (math.floor(math.log10(amount)) - 1)
    return float(f"{math.ceil(amount / step) * step:.2g}")


_CHANGERS: dict[str, Callable[[Any, _Acceptance], Any]] = {
    "actions": _actions,
    "tool_args": _tool_args,
    "tool_order": _tool_order,
    "files_changed": _files_changed,
    "json_field": _json_field,
    "state": _state,
    "facts": _facts,
    "equals": lambda value, job: [*listed(value), job.run.reply] if job.keep_old else job.run.reply,
    "max_tool_calls": lambda value, job: len(all_calls(job.run)),
    "min_tool_calls": lambda value, job: sum(call.ran for call in all_calls(job.run)) or None,
    "max_seconds": lambda value, job: _rounded_up(job.run.seconds),
    "max_cost": lambda value, job: _rounded_up(job.run.cost),
}
