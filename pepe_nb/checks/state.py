"""The `state` check: how things stand in the environment when the agent has finished."""

import json
import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field

from pepe_nb.checks.base import Difference, Filled, Outcome, builtin, lines_of
from pepe_nb.checks.json_reply import misspelling, value_at
from pepe_nb.checks.matching import ANY, differences, matcher_of, matcher_problem, show, with_results
from pepe_nb.errors import PepeError
from pepe_nb.jsonio import digest, same_json
from pepe_nb.traces.step import Step
from pepe_nb.traces.trace import Trace

RECORDED = "recorded"
NEEDS_ENVIRONMENT = (
    "the state check needs a run in an environment that can tell its state. Pass environment= "
    "(--environment) a pn.Copy(PATH), or a pn.Environment(function, state=...)"
)
_MOST_GAPS = 12  # that are counted to find the most alike of several items
_KEPT_DIFFERENCES = 50
_KEPT_CHARS = 50_000  # of a larger state, a trace keeps only what the case asked about
_NEARBY = 100  # how far ahead an item's twin is looked for
_ABSENT: Any = object()
_PARTS = re.compile(r"([^\w:.+-]+)")
_Item = tuple[Any, Any]  # a key or an index, and its value


class Reference(NamedTuple):
    """A fresh environment before and after the case's recorded actions."""

    start: Any
    end: Any
    actions: Sequence[Step]


@builtin(
    '"recorded" or {"orders[7].status": "refunded"}',
    everyday=True,
    positive=lambda value: value != RECORDED,
    problem=matcher_problem,
)
def state(
    wanted: Literal["recorded"] | Annotated[dict[Filled, Any], Field(min_length=1)], run: Trace
) -> bool | Outcome:
    """The environment ends as the recorded actions leave it, or with these values at these paths."""
    kept = next((step.data for step in reversed(run.steps) if step.kind == "state"), None)
    if kept is None:
        raise PepeError(NEEDS_ENVIRONMENT)
    asked = [RECORDED] if isinstance(wanted, str) else [] if "end" in kept else list(wanted)
    if lacking := [key for key in asked if key not in kept["asked"]]:
        raise PepeError(f"this try kept too little of its end state to check {lacking[0]!r}. Run it again.")
    if isinstance(wanted, str):
        found = [Difference("", *each) for each in kept.get("faults", ())]
        return not kept["differences"] or Outcome(False, "\n".join(kept["differences"]), differences=found)
    end, found = kept["end"] if "end" in kept else kept["values"], []
    for path, value in wanted.items():
        if (actual := _at(end, path)) is not _ABSENT:
            found += differences(actual, with_results(value, run.calls, run.at), path)
        elif value is not None:
            found.append(Difference(f"{path} is missing, expected {show(value)}", path))
        elif why := misspelling(end, path) if "end" in kept else kept.get("misspelt", {}).get(path):
            raise PepeError(f"the state check on {path} can't fail, since {why}")
    return not found or Outcome(False, "\n".join(lines_of(found)), differences=found)


def state_step(
    wanted: Any, end: Any, references: Sequence[Reference], items: Sequence[tuple[Step, dict[str, Any]]] = ()
) -> Step:
    """What the check needs of a try's end state, to be stored with its trace.

    Args:
        items: Each recorded action, and its item of an `actions` check. A text that is free there is as free
            in the state.
    """
    data: dict[str, Any] = {"asked": [RECORDED] if references else list(wanted)}
    if len(json.dumps(end)) <= _KEPT_CHARS:
        data["end"] = end
    elif not references:
        data["values"] = {path: value for path in wanted if (value := _at(end, path)) is not _ABSENT}
        data["misspelt"] = {path: misspelling(end, path) for path in wanted}
    if not references:
        return Step(
            "state", text="; ".join(f"{path} = {_shown(_at(end, path))}" for path in wanted), data=data
        )
    first, second = references[0], references[-1]
    found = list(_Comparison(first.actions, items).differences("", end, first.end, second.end, first.start))
    data["differences"] = lines = lines_of(found)
    data["faults"] = faults = [[each.at, _small(each.found)] for each in found]
    if rest := faults[_KEPT_DIFFERENCES:]:
        faults[_KEPT_DIFFERENCES:] = [["", digest(rest)]]
    return Step("state", text="\n".join(lines) or "as the recorded actions leave it", data=data)


def _small(value: Any) -> Any:
    return value if len(json.dumps(value)) <= _KEPT_CHARS // _KEPT_DIFFERENCES else digest(value)


class _Comparison:
    """How a state differs from two that the same actions made. Whatever differs between those is free."""

    def __init__(self, actions: Sequence[Step], items: Sequence[tuple[Step, dict[str, Any]]]) -> None:
        self._free = dict(chain.from_iterable(_free_texts(*each) for each in items))
        self._given = list(chain.from_iterable(_parts_of(action.args) for action in actions))
        self._given_text = {str(part) for part in self._given if isinstance(part, str | int)}

    def differences(self, path: str, found: Any, first: Any, second: Any, start: Any) -> Iterator[Difference]:
        values = (found, first, second)
        if same_json(found, first) or same_json(found, second):
            return
        if all(isinstance(value, dict) for value in values):
            yield from self._of_dicts(path, found, first, second, start if isinstance(start, dict) else None)
        elif all(isinstance(value, list) for value in values):
            yield from self._of_lists(path, found, first, second, start if isinstance(start, list) else None)
        elif found is _ABSENT:
            yield Difference(
                f"{path} is missing, expected {show(second if first is _ABSENT else first)}", path
            )
        elif first is _ABSENT and second is _ABSENT:
            yield Difference(f"{path} was {show(found)}, and is not expected", path, found)
        elif (
            isinstance(first, str)
            and first in self._free
            and found
            and isinstance(found, str)
            and found != start
        ):
            yield from differences(found, self._free[first], path)
        elif not _varies_so(found, first, second):
            yield _difference(path or "the state", found, second if first is _ABSENT else first)
        elif same_json(found, start):
            yield Difference(f"{path or 'the state'} was still {show(found)}, expected a new value", path)

    def _of_dicts(self, path: str, found: Any, first: Any, second: Any, start: Any) -> Iterator[Difference]:
        keyed = first.keys() & second.keys()
        new = {key: first[key] for key in first if key in keyed and start is not None and key not in start}
        if new.keys() <= found.keys() and self._counted(new):
            keyed -= new.keys()
        loose = [[item for item in each.items() if item[0] not in keyed] for each in (found, first, second)]
        if len(loose[1]) != len(loose[2]) or not loose[1]:
            keyed, loose = {*found, *first, *second}, [[], [], []]
        for key in (key for key in first | second | found if key in keyed):
            parts = (each.get(key, _ABSENT) for each in (found, first, second, start or {}))
            yield from self.differences(_inside(path, key), *parts)
        yield from self._in_any_order(path, *([(k, _without_id(v, k)) for k, v in each] for each in loose))

    def _of_lists(self, path: str, found: Any, first: Any, second: Any, start: Any) -> Iterator[Difference]:
        if len(first) != len(second):
            first = second = second if len(second) == len(found) else first
        if len(found) != len(first):
            yield from self._in_any_order(path, *(list(enumerate(each)) for each in (found, first, second)))
            return
        # What was added may come in any order, unless an action was given it in this one.
        ordered = len(first) if start is None else min(len(start), len(first))
        if first in self._given or first[ordered:] in self._given:
            ordered = len(first)
        for index in range(ordered):
            before = start[index] if start else _ABSENT
            yield from self.differences(f"{path}[{index}]", found[index], first[index], second[index], before)
        added = [list(enumerate(each))[ordered:] for each in (found, first, second)]
        found_ids, ids = ({str(_id_of(item)): item for _, item in each} for each in added[:2])
        if found_ids.keys() == ids.keys() and self._counted(ids):
            added = [[(index, _without_id(item, _id_of(item))) for index, item in each] for each in added]
        yield from self._in_any_order(path, *added)

    def _counted(self, new: dict[str, Any]) -> bool:
        """Whether these keys come from a counter, so that another order of the actions would swap them."""
        numbers = sorted(int(found[0]) for key in new if (found := re.search(r"\d{1,18}$", key)))
        if len(new) < 2 or len(numbers) < len(new) or numbers[-1] - numbers[0] != len(new) - 1:
            return False
        held = {str(part) for key, item in new.items() for part in _parts_of(_without_id(item, key))}
        named = {*new, *map(str, numbers)} & self._given_text
        return named <= held

    def _in_any_order(
        self, path: str, found: list[_Item], first: list[_Item], second: list[_Item]
    ) -> Iterator[Difference]:
        def gaps(value: Any, one: Any, other: Any) -> int:
            return len(list(islice(self.differences("", value, one, other, _ABSENT), _MOST_GAPS)))

        others, left, unmatched = [value for _, value in second], list(found), []
        for key, one in first:
            other = others.pop(_nearest([gaps(each, one, one) for each in _ahead(others, one)]))
            twins = (at for at, (_, value) in enumerate(left[:_NEARBY]) if not gaps(value, one, other))
            if (at := next(twins, None)) is None:
                unmatched.append((key, one, other))
            else:
                del left[at]
        for key, one, other in unmatched:
            nearest = _nearest([gaps(value, one, other) for _, value in left[:_NEARBY]])
            place, value = left.pop(nearest) if left else (key, _ABSENT)
            yield from self.differences(_inside(path, place), value, one, other, _ABSENT)
        for key, value in left:
            yield from self.differences(_inside(path, key), value, _ABSENT, _ABSENT, _ABSENT)


def _free_texts(call: Step, item: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """The call's texts that a model would word anew, each with the matcher that it is held to."""
    for key, text in call.args.items() if isinstance(call.args, dict) else ():
        wanted = ANY if key in item.get("ignore", ()) else item["args"].get(key)
        if isinstance(text, str) and matcher_of(wanted) in ("$any", "$mentions"):
            yield text, wanted


def _ahead(values: list[Any], wanted: Any) -> list[Any]:
    return values[:1] if same_json(values[0], wanted) else values[:_NEARBY]


def _nearest(gaps: list[int]) -> int:
    return gaps.index(min(gaps)) if gaps else 0


def _varies_so(found: Any, first: Any, second: Any) -> bool:
    """Whether it differs from two values only where they differ from each other."""
    if all(isinstance(value, str) for value in (found, first, second)):
        ours, one, other = (_PARTS.split(text) for text in (found, first, second))
        if len(one) != len(other):
            return bool(found)
        alike = (part == a or (a != b and part) for part, a, b in zip(ours, one, other, strict=False))
        return len(ours) == len(one) and all(alike)
    return all(type(value) in (int, float) for value in (found, first, second)) and first != second


def _difference(path: str, found: Any, wanted: Any) -> Difference:
    place, whole = path, found
    if isinstance(found, str) and isinstance(wanted, str) and "\n" in found.strip() + wanted.strip():
        lines = zip([*found.splitlines(True), ""], [*wanted.splitlines(True), ""], strict=False)
        number, (found, wanted) = next((n, pair) for n, pair in enumerate(lines, 1) if pair[0] != pair[1])
        place = f"{path}, line {number},"
    return Difference(f"{place} was {show(found)}, expected {show(wanted)}", path, whole)


def _inside(path: str, key: Any) -> str:
    if not path:
        return str(key)
    return f"{path}.{key}" if str(key).isidentifier() else f"{path}[{key}]"


def _id_of(item: Any) -> Any:
    return item.get("id") if isinstance(item, dict) else None


def _without_id(item: Any, key: Any) -> Any:
    """A record without the field that repeats its own key."""
    if not isinstance(item, dict):
        return item
    own = next((name for name, value in item.items() if str(value) == str(key)), None)
    return {name: value for name, value in item.items() if name != own}


def _parts_of(value: Any) -> Iterator[Any]:
    yield value
    for part in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _parts_of(part)


def _at(value: Any, path: str) -> Any:
    try:
        return value_at(value, path)
    except LookupError:
        return _ABSENT


def _shown(value: Any) -> str:
    return "missing" if value is _ABSENT else show(value)
