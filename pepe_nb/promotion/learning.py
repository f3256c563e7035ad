"""One case from several runs of one task: what they share is required, and the rest is allowed."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple

from pepe_nb.checks.actions import acts, done, fits
from pepe_nb.checks.base import Setting
from pepe_nb.checks.grading import failures
from pepe_nb.checks.matching import ANY, as_json, differences, matcher_of, pair_up, show
from pepe_nb.checks.texts import is_code, mentions
from pepe_nb.jsonio import same_json
from pepe_nb.notes import Note
from pepe_nb.promotion.coding import coding_checks, is_coding
from pepe_nb.promotion.conduct import Taken, actions_taken, made_a_call, uncounted
from pepe_nb.promotion.customer import consent_of
from pepe_nb.promotion.entry import recording
from pepe_nb.promotion.expecting import idle_passes, verdicts_here, with_facts
from pepe_nb.promotion.facts import facts_of
from pepe_nb.promotion.refusing import Refused
from pepe_nb.promotion.replies import amount_reported
from pepe_nb.promotion.source import Source, assertable_tools, own_calls, turns_to_keep
from pepe_nb.promotion.substance import particulars
from pepe_nb.suites.files import Entry
from pepe_nb.text import shorten
from pepe_nb.tools.arguments import words_in
from pepe_nb.traces.step import Step
from pepe_nb.traces.trace import Trace
from pepe_nb.traces.values import fields

_POLITE = re.compile(
    r"\b(?:hi|hello|hey|please|thanks|thank|can|could|would|you|i|d|like|want|need|to|my|the|an?)\b"
)
_NAMES_A_THING = re.compile(r"[\d@]")
_SERIAL = re.compile(r"([A-Za-z]+[-_#]?)\d{3,}")


class _Value(NamedTuple):
    """What one run gave at some place in an action's arguments, and what its own case would expect there."""

    actual: Any
    wanted: Any


def learnt_checks(
    good: Sequence[Trace], bad: Sequence[Trace], setting: Setting, *, can_act: bool
) -> tuple[dict[str, Any], list[Note]]:
    """The loosest `expect` that the good runs call for, tightened until the bad ones fail.

    Raises:
        Refused: There is nothing to assert, or no checks tell the runs apart.
    """

    def passing(runs: Iterable[Trace], expect: dict[str, Any]) -> list[Trace]:
        return [run for run in runs if not run.problem and not failures(verdicts_here(expect, run, setting))]

    _refuse_other_tasks(good, setting)
    expect, notes = _conduct(good, setting) if all(run.tools_visible for run in good) else ({}, [])
    if not any(done(run, setting) for run in good) or idle_passes(expect, good[0], setting):
        expect, found = with_facts(expect, good, passing(bad, expect), setting, can_act=can_act)
        notes += found
        if idle_passes(expect, good[0], setting):
            raise Refused(Note("refused_no_shared_fact", _ids(good)))
    elif (
        len(good) > 1
        and (amount := amount_reported(good, setting))
        and passing(good, {"facts": [amount]}) == good
    ):
        expect["facts"] = [amount]
        notes.append(Note("learnt_amount", str(amount)))
    for run in good:
        if reasons := failures(verdicts_here(expect, run, setting)):
            raise Refused(Note("refused_unlike", run.id, reason=reasons[0]))
    left = passing(bad, expect)
    for key, value in _tighter(good, left, expect, setting) if left else ():
        still = passing(left, expect | {key: value})
        if len(still) < len(left) and len(passing(good, {key: value})) == len(good):
            notes.append(Note("tightened", _ids(run for run in left if run not in still), check=key))
            expect[key], left = value, still
    if left:
        raise Refused(Note("refused_alike", _ids(left), good=_ids(good)))
    return expect, notes


def pooled_recordings(runs: Sequence[Trace], setting: Setting, *, actions: bool = True) -> list[Entry]:
    """The first run's recordings, with the others' where they hold: at its start, or after the same actions.

    Args:
        actions: Keep the results of actions that only the others took, too.
    """

    def known(call: Step, among: list[Step]) -> bool:
        return any((call.name, call.args) == (other.name, other.args) for other in among)

    first, *others = ([call for call in own_calls(run) if call.text is not None] for run in runs)
    start, middle, end = _around_actions(first, runs[0], setting)
    taken = [call for call in middle if acts(call, runs[0], setting)]
    optional: list[Step] = []
    for run, calls in zip(runs[1:], others, strict=True):
        before, between, after = _around_actions(calls, run, setting)
        own = [call for call in between if acts(call, run, setting)]
        start += [call for call in before if not known(call, start)]
        new = [call for call in own if not known(call, taken)]
        if not new and len(own) == len(taken):
            end += [call for call in after if not known(call, end)]
        optional += [call for call in new if actions and not known(call, optional)]
    return [
        *map(recording, (*start, *middle, *end)),
        *(recording(call) | {"other_run": True} for call in optional),
    ]


def opening_alike(sources: Iterable[Source]) -> list[list[str]]:
    """The ids of each group that begins with one request, but for courtesies and the order of the words."""
    groups: dict[object, dict[str, None]] = {}
    for source in sources:
        turns = turns_to_keep(source)
        asked = (
            frozenset(re.findall(r"\w+", _POLITE.sub("", (turn.prompt or "").lower()))) for turn in turns
        )
        if not turns[0].earlier and (words := next((each for each in asked if len(each) > 1), None)):
            groups.setdefault((turns[0].agent, words), {})[source.id] = None
    return [list(ids) for ids in groups.values() if len(ids) > 1]


def either(options: Iterable[Any]) -> Any:
    """A `$one_of` for these values, or the value itself if they are all one."""
    distinct: list[Any] = []
    for option in options:
        parts = option["$one_of"] if matcher_of(option) == "$one_of" else [option]
        distinct += [part for part in parts if not any(same_json(part, each) for each in distinct)]
    return {"$one_of": distinct} if len(distinct) > 1 else distinct[0]


def _ids(runs: Iterable[Trace]) -> str:
    return ", ".join(run.id for run in runs)


def _refuse_other_tasks(good: Sequence[Trace], setting: Setting) -> None:
    """A run that acted on what only its own user named would teach the case to allow the wrong thing."""
    first = good[0]
    known = words_in([first.prompt, [m.text for m in first.earlier], [[s.text, s.args] for s in first.steps]])
    for run in good[1:]:
        values = [value for call in done(run, setting) for value in fields(call.args).values()]
        acted_on = words_in([value for value in values if " " not in str(value)])
        if named := sorted(filter(_NAMES_A_THING.search, (acted_on & words_in(run.prompt)) - known)):
            reason = f"it was asked to act on {named[0]}, which {first.id} never heard of"
            raise Refused(Note("refused_unlike", run.id, reason=reason))


def _around_actions(
    calls: list[Step], run: Trace, setting: Setting
) -> tuple[list[Step], list[Step], list[Step]]:
    places = [place for place, call in enumerate(calls) if acts(call, run, setting)]
    first, last = (places[0], places[-1] + 1) if places else (len(calls), len(calls))
    return calls[:first], calls[first:last], calls[last:]


def _shared(lists: Sequence[Sequence[str]]) -> list[str]:
    return [item for item in lists[0] if all(item in each for each in lists)]


def _conduct(good: Sequence[Trace], setting: Setting) -> tuple[dict[str, Any], list[Note]]:
    expect, notes = (
        _coding(good, setting) if all(is_coding(run, setting) for run in good) else _actions(good, setting)
    )
    if asked := _shared([consent_of(run, setting).get("asked_first", []) for run in good]):
        expect["asked_first"] = asked
    return expect, notes


def _coding(good: Sequence[Trace], setting: Setting) -> tuple[dict[str, Any], list[Note]]:
    own = [coding_checks(run, setting) for run in good]
    expect: dict[str, Any] = {key: _shared([each.get(key, []) for each in own]) for key in own[0]}
    counts = Counter(path for each in own for path in each["files_changed"])
    optional = [path for path, count in counts.items() if count < len(good)]
    if optional:
        expect["files_changed"] = {"required": expect["files_changed"], "optional": optional}
    notes = [Note("learnt_optional", path, did=counts[path], of=len(good)) for path in optional]
    return {key: value for key, value in expect.items() if value}, [*notes, Note("coding_case")]


def _actions(good: Sequence[Trace], setting: Setting) -> tuple[dict[str, Any], list[Note]]:
    taken = [actions_taken(run, setting) for run in good]
    items, notes = [], []
    for same in _lined_up(good, taken, setting):
        item, loosened = _merged_item([(good[number], each) for number, each in same.items()], setting)
        if len(same) < len(good):
            item["optional"] = True
            loosened.append(Note("learnt_optional", item["name"], did=len(same), of=len(good)))
        items.append(item)
        notes += [*loosened, *(note for each in same.values() for note in each.notes)]
    notes = list(dict.fromkeys([*notes, *(note for run in good for note in uncounted(run, setting))]))
    if not all(item.get("optional") for item in items):
        return {"actions": items}, notes
    if all(any(not each.item.get("optional") for each in own) for own in taken):  # so doing nothing is wrong
        others = [note for note in notes if note.code != "learnt_optional"]
        return {"actions": _as_they_were(taken)}, [Note("learnt_either"), *others]
    return {"actions": items} | ({"min_tool_calls": 1} if all(map(made_a_call, good)) else {}), notes


def _as_they_were(taken: Iterable[list[Taken]]) -> Any:
    return either([each.item for each in own] for own in taken)


def _lined_up(good: Sequence[Trace], taken: list[list[Taken]], setting: Setting) -> list[dict[int, Taken]]:
    """Each action, as the runs that took it did so. Of one tool's calls, the most alike go together."""
    rows: list[dict[int, Taken]] = []
    for number, own in enumerate(taken):
        pairs = _rows_for(own, rows, good[number], setting)
        for place, action in enumerate(own):
            if place in pairs:
                rows[pairs[place]][number] = action
            else:
                rows.append({number: action})
    return rows


def _rows_for(own: list[Taken], rows: list[dict[int, Taken]], run: Trace, setting: Setting) -> dict[int, int]:
    def belongs(row: int, place: int) -> bool:
        return any(fits(own[place].call, each.item, run, setting) for each in rows[row].values())

    pairs = pair_up(len(rows), len(own), belongs)
    paired = set(pairs.values())
    items = {row: next(iter(same.values())).item for row, same in enumerate(rows) if row not in paired}
    return pairs | most_alike(
        items, {place: each.call for place, each in enumerate(own) if place not in pairs}
    )


def most_alike(items: dict[int, Entry], calls: dict[int, Step]) -> dict[int, int]:
    """For each call, the item of the `actions` check that it differs from least, using each once."""
    candidates = []
    for (left, item), (right, call) in product(items.items(), calls.items()):
        if item["name"] == call.name:
            given, wanted = fields(as_json(call.args)), fields(item.get("args"))
            alike = sum(str(given[key]).casefold() == str(wanted.get(key)).casefold() for key in given)
            candidates.append((-alike, len(list(differences(given, wanted, ""))), left, right))
    pairs: dict[int, int] = {}
    for *_, left, right in sorted(candidates):
        if right not in pairs and left not in pairs.values():
            pairs[right] = left
    return pairs


def _merged_item(same: list[tuple[Trace, Taken]], setting: Setting) -> tuple[dict[str, Any], list[Note]]:
    items = [each.item for _, each in same]
    optional = {"optional": True} if any(item.get("optional") for item in items) else {}
    for item in items:
        if all(fits(each.call, item, run, setting) for run, each in same):
            return item | optional, []
    ignore = list(dict.fromkeys(key for item in items for key in item.get("ignore", [])))
    values = []
    for _, each in same:
        actual, wanted = as_json(each.call.args), each.item["args"]
        values.append(_Value(actual, {key: value for key, value in wanted.items() if key not in ignore}))
    merger = _Merger([run for run, _ in same], items[0]["name"])
    args, _ = merger.merged(values, "")
    ignore += [key for key, value in args.items() if value == ANY]
    item = {
        "name": items[0]["name"],
        "args": {key: value for key, value in args.items() if key not in ignore},
    }
    if ignore:
        item["ignore"] = ignore
    if (paired := items[0].get("paired")) and all(isinstance(args.get(key), list) for key in paired):
        item["paired"] = paired
    return item | optional, merger.notes


class _Merger:
    """Loosens the values in which several runs' calls of a tool differ, and says on what evidence."""

    def __init__(self, runs: Sequence[Trace], tool: str) -> None:
        self.notes: list[Note] = []
        self._tool = tool
        given = [(run.system_prompt, run.prompt, *(step.text for step in _inputs(run, tool))) for run in runs]
        self._shown = " ".join(text or "" for texts in given for text in texts).casefold()

    def merged(self, values: list[_Value], path: str) -> tuple[Any, bool]:
        """What allows them all, and whether that is a choice among them."""
        actual, wanted = [each.actual for each in values], [each.wanted for each in values]
        if ANY in wanted:
            return ANY, False
        if all(same_json(each, wanted[0]) for each in wanted):
            return wanted[0], False
        if all(isinstance(each, dict) and not matcher_of(each) for each in wanted):
            keys = list(dict.fromkeys(key for each in wanted for key in each))
            return self._merged_parts(values, keys, path)
        if all(isinstance(each, list) and len(each) == len(wanted[0]) for each in wanted):
            any_order = {"$any_order": wanted[0]}
            if not any(any(differences(each, any_order, "")) for each in actual):
                return self._noted(any_order, "may come in any order", actual, path), False
            parts, is_choice = self._merged_parts(values, list(range(len(wanted[0]))), path)
            return either(list(each.values()) for each in parts.get("$one_of", [parts])), is_choice
        if all(isinstance(each, str) for each in actual):
            if "$mentions" in map(matcher_of, wanted) or all(map(self._is_own_words, actual)):
                return self._noted(
                    self._shared_particulars(actual), "may be worded freely", actual, path
                ), False
            if prefix := self._made_up_prefix(actual):
                pattern = {"$matches": rf"^{prefix}\d+$"}
                return self._noted(pattern, "may be any id of that form", actual, path), False
        return self._noted(either(wanted), "may be any of these", actual, path), True

    def _shared_particulars(self, texts: list[str]) -> dict[str, Any]:
        found = dict.fromkeys(fact for text in texts for fact in particulars(text, self._was_shown))
        facts = [fact for fact in found if all(mentions(text, fact) for text in texts)]
        return {"$mentions": facts} if facts else ANY

    def _made_up_prefix(self, texts: list[str]) -> str | None:
        """What ids begin with, if each run made up another, as with REQ-1234."""
        serials = [_SERIAL.fullmatch(text) for text in texts]
        prefixes = {found[1] if found else None for found in serials}
        made_up = len(set(texts)) == len(texts) and not any(map(self._was_shown, texts))
        return prefixes.pop() if made_up and len(prefixes) == 1 else None

    def _merged_parts(self, values: list[_Value], keys: list[Any], path: str) -> tuple[dict[Any, Any], bool]:
        """Where two parts are choices, only the combinations that were seen are allowed."""
        parts, choices = {}, []
        for key in keys:
            own = [_Value(_part(each.actual, key), _part(each.wanted, key)) for each in values]
            place = f"{path}[{key}]" if isinstance(key, int) else f"{path}.{key}"
            parts[key], is_choice = self.merged(own, place)
            choices += [key] if is_choice else []
        if len(choices) > 1:
            return either(parts | {key: _part(each.wanted, key) for key in choices} for each in values), True
        return parts, bool(choices)

    def _noted(self, loosened: Any, how: str, actual: list[Any], path: str) -> Any:
        seen = shorten(", ".join(dict.fromkeys(shorten(show(each), 60) for each in actual)), 240)
        self.notes.append(Note("learnt_value", self._tool + path, how=how, seen=seen))
        return loosened

    def _was_shown(self, text: str) -> bool:
        return text.casefold() in self._shown

    def _is_own_words(self, text: str) -> bool:
        worded = len(re.findall(r"\b[a-z]{2,}\b", text)) > 1 and len(text.split()) > 2
        return worded and not is_code(text) and not self._was_shown(text)


def _inputs(run: Trace, tool: str) -> Iterator[Step]:
    return (step for step in run.steps if step.kind in ("user", "tool") and step.name != tool)


def _part(value: Any, key: Any) -> Any:
    return value.get(key) if isinstance(value, dict) else value[key]


def _tighter(
    good: Sequence[Trace], bad: Sequence[Trace], expect: dict[str, Any], setting: Setting
) -> Iterator[tuple[str, Any]]:
    """Further checks that the good runs may all pass, the least likely to give a false alarm first."""
    if "actions" in expect:
        yield "actions", _as_they_were(actions_taken(run, setting) for run in good)
    if facts := facts_of(good, bad):
        held = expect.get("facts", [])
        yield "facts", [*held, *(each for each in facts if each not in held)]
    used = _shared([assertable_tools(run) for run in good])
    skipped = [name for name in used if any(name not in run.tools for run in bad if run.tools_visible)]
    if skipped:
        yield "tool_called", list(dict.fromkeys([*expect.get("tool_called", []), *skipped]))
