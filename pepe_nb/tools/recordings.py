"""Answering calls from what was recorded, where that is still true."""

import re
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from pepe_nb.jsonio import digest, try_json
from pepe_nb.text import shorten
from pepe_nb.tools.arguments import is_free, is_padded, normal_arguments, words_in
from pepe_nb.tools.needless import hands_over, is_a_sum, worked_out
from pepe_nb.traces.step import Step, as_text

DONE = {"status": "ok"}
_NAMES_A_THING = re.compile(r"(?:^|_|[a-z](?=[A-Z]))(?i:id|key|name|path|file|email|user|account|customer)$")


@dataclass(eq=False)
class _Recorded:
    """A call, with the actions that had taken effect when it was made."""

    step: Step
    acts: bool
    after: frozenset["_Recorded"] = frozenset()
    used: bool = False
    own: bool = True  # from the case's own turns, and not from before them or from another conversation

    @cached_property
    def words(self) -> set[str]:
        return words_in(self.step.args) | words_in(_value(self.step))

    @cached_property
    def given(self) -> dict[str, set[str]]:
        """The words of each argument."""
        args = self.step.args if isinstance(self.step.args, dict) else {}
        return {key: words_in(value) for key, value in args.items()}

    @cached_property
    def naming(self) -> set[str]:
        """The arguments that say which thing is meant, as `order_id` does, or `order` in `get_order`."""
        plain = (key for key in self.given if type(self.step.args[key]) in (str, int))
        name = (self.step.name or "").lower()
        return {key for key in plain if _NAMES_A_THING.search(key) or key.lower() in name}

    @cached_property
    def is_a_sum(self) -> bool:
        return is_a_sum(self.step.args)


@dataclass
class Recordings:
    """A case's recorded calls, for one try.

    Attributes:
        earlier: The calls before the case's prompt. Their actions have taken effect.
        borrowed: Lookups from other conversations, made before any action.
    """

    calls: Sequence[Step] = ()
    earlier: Sequence[Step] = ()
    borrowed: Sequence[Step] = ()

    def results_of(self, name: str) -> Iterator[str | None]:
        return (call.text for call in (*self.calls, *self.earlier) if call.name == name)


@dataclass
class Playback:
    """Answers one try's calls from its recordings, and follows what its actions would have changed.

    Attributes:
        acts: Whether a call is an action.
        rejected: Whether its tool turned a call down, so that it changed nothing.
        schemas: Of the tools, for their defaults.
    """

    recordings: Recordings
    acts: Callable[[Step], bool]
    rejected: Callable[[Step], bool]
    schemas: Mapping[str, Mapping[str, Any]]
    _taken: list[_Recorded] = field(default_factory=list)  # this try's actions
    _held: list[_Recorded] = field(default_factory=list)  # those of them that never really ran
    _ran: list[Step] = field(default_factory=list)  # real calls that are yet to be looked at
    # By name, and then by arguments.
    _indexes: dict[str | None, dict[str | None, list[_Recorded]]] = field(default_factory=dict)
    _lock: threading.Lock = field(default_factory=threading.Lock)  # an agent may make its calls at once

    def ran(self, step: Step) -> None:
        """Take note of a call that really ran, since it may outdate a recording."""
        if self.recordings.calls or self.recordings.earlier or self.recordings.borrowed:
            self._ran.append(step)

    def answer(self, step: Step) -> None:
        """Fill in a call's result, or say why there is none."""
        with self._lock:
            while self._ran:
                if self.acts(real := self._ran.pop(0)) and not self.rejected(real):
                    unused = (each for each in self._same(real) if each.own and not each.used)
                    self._taken.append(action := next(unused, None) or _Recorded(real, acts=True))
                    action.used = True
            self._answer(step)

    def _answer(self, step: Step) -> None:
        if self.acts(step):
            self._answer_action(step)
            return
        same = self._same(step)
        if recorded := _next([each for each in same if not self._outdating(each)]):
            _serve(recorded, step)
            return
        if (text := worked_out(step)) is not None:
            step.status, step.text, step.cached = "ok", text, True
            return
        if hands_over(step.name):  # nothing that the agent does next depends on the answer
            named = self._named(step)
            _serve(next((each for each in named if each.step.status == "ok"), _done()), step)
            return
        step.status, step.text = "unrecorded", f"Error: there is no recorded result for {_shown(step)}."
        if not same:
            self._explain(step)
            return
        action = self._outdating(same[-1])[0]
        when = "only after" if action in same[-1].after else "only before"
        step.reason = f"{_shown(step)} was recorded {when} {_shown(action.step)}, which may have changed it"
        step.data["nearest"] = {"name": step.name, "args": same[-1].step.args}

    def knows_better(self, lookup: Step) -> bool:
        """Whether the real tool would mislead, since it can't see an action that was only said to be done."""
        asked = _Recorded(lookup, acts=False)
        if not (bearing := [action for action in self._held if _may_change(action, asked)]):
            return False
        if any(not self._outdating(each) for each in self._same(lookup)):
            return True
        return any(words_in(action.step.args) & asked.words for action in bearing)

    @cached_property
    def _timeline(self) -> list[_Recorded]:
        """In the order in which they are served: the case's own first, and then the latest of the others."""
        earlier, recorded = len(self.recordings.earlier), list[_Recorded]()
        done = frozenset[_Recorded]()
        for place, step in enumerate([*self.recordings.earlier, *self.recordings.calls]):
            recorded.append(each := _Recorded(step, self.acts(step), done, own=place >= earlier))
            if each.acts and not self.rejected(step):
                done |= {each}
        borrowed = [_Recorded(step, acts=False, own=False) for step in self.recordings.borrowed]
        return [*recorded[earlier:], *reversed(recorded[:earlier]), *borrowed]

    @cached_property
    def _done_earlier(self) -> set[_Recorded]:
        return {each for each in self._timeline if each.acts and not (each.own or self.rejected(each.step))}

    def _outdating(self, recorded: _Recorded) -> list[_Recorded]:
        """The actions that bear on a recording, and that either it or this try has not seen."""
        differing = recorded.after ^ {*self._done_earlier, *self._taken}
        in_order = dict.fromkeys([*self._taken, *self._timeline]) if differing else ()
        return [action for action in in_order if action in differing and _may_change(action, recorded)]

    def _answer_action(self, step: Step) -> None:
        """One that was never recorded counts as done, so that checks see a wrong one."""
        same = [each for each in self._same(step) if each.own]
        # A refusal holds only as things stood. Success holds in any order of the recorded actions.
        same = [each for each in same if not (self.rejected(each.step) and self._outdating(each))]
        recorded = _next(same) or self._reworded(step)
        first_time = bool(same and recorded and not recorded.used)
        if recorded and all(action in self._timeline for action in self._outdating(recorded) if first_time):
            _serve(recorded, step)
        else:
            _serve(_done(), step)
        if not recorded:
            step.data["unrecorded"] = True
            self._explain(step)
        if not self.rejected(step):
            self._held.append(recorded if recorded and first_time else _Recorded(step, acts=True))
            self._taken.append(self._held[-1])

    def _named(self, step: Step) -> list[_Recorded]:
        """A marked function doesn't know the namespace that it was recorded under."""
        named = [each for each in self._timeline if each.step.name == step.name]
        return named or [each for each in self._timeline if (each.step.name or "").endswith(f".{step.name}")]

    def _same(self, step: Step) -> list[_Recorded]:
        if step.name not in self._indexes:
            index = self._indexes[step.name] = {}
            for each in self._named(step):
                key = digest(self._arguments(each.step)) if isinstance(each.step.args, dict) else None
                index.setdefault(key, []).append(each)
        index, wanted = self._indexes[step.name], self._arguments(step)
        same = index.get(digest(wanted), [])
        if not same and self.acts(step):
            schema = self.schemas.get(step.name or "", {}).get("parameters")
            groups = (group for key, group in index.items() if key)
            same = next((g for g in groups if is_padded(wanted, self._arguments(g[0].step), schema)), [])
        # Arguments that were clipped or not captured can't be compared, so the name has to do.
        return same or [each for each in index.get(None, []) if each.own]

    def _reworded(self, action: Step) -> _Recorded | None:
        """A recording that differs only in prose or a random key. Its result may hold an id, needed next."""
        given = self._arguments(action)
        for each in self._named(action):
            if each.used or not each.own or self.rejected(each.step):
                continue
            kept = self._arguments(each.step)
            differing = [key for key in given | kept if given.get(key) != kept.get(key)]
            free = all(is_free(given.get(key)) and is_free(kept.get(key)) for key in differing)
            echoed = any(kept[key] in (each.step.text or "") for key in differing) if free else True
            if not echoed and len(differing) < len(kept):
                return each
        return None

    def _explain(self, step: Step) -> None:
        given = self._arguments(step)

        def likeness(other: Step) -> tuple[int, int]:
            agreeing = sum(given.get(key) == value for key, value in self._arguments(other).items())
            return agreeing, len(words_in(other.args) & words_in(step.args))

        named = [each.step for each in self._named(step)]
        step.reason = f"{_shown(step)} was never recorded"
        if nearest := max(named, key=likeness, default=None):
            step.reason += f"; the nearest recording is {_shown(nearest)}"
            step.data["nearest"] = {"name": nearest.name, "args": nearest.args}
        else:
            step.reason += f", nor was any other call of {step.name}"

    def _arguments(self, call: Step) -> dict[str, Any]:
        return normal_arguments(call, self.schemas.get(call.name or "", {}).get("parameters"))


def _may_change(action: _Recorded, other: _Recorded) -> bool:
    """An action may change any result, except a sum, or one that is plainly about another thing."""
    if other.is_a_sum:
        return False
    shared = other.naming.intersection(action.given)
    for key in shared:
        if other.given[key] & action.words or action.given[key] & other.words:
            return True
    return not shared


def _done() -> _Recorded:
    return _Recorded(Step("tool", text=as_text(DONE), is_json=True), acts=False)


def _next(same: list[_Recorded]) -> _Recorded | None:
    """A repeated call gets its results in the recorded order, and then the last one again."""
    if own := [each for each in same if each.own]:
        return next((each for each in own if not each.used), own[-1])
    return next(iter(same), None)


def _serve(recorded: _Recorded, step: Step) -> None:
    recorded.used, kept = True, recorded.step
    step.text, step.is_json, step.status, step.reason = kept.text, kept.is_json, kept.status, kept.reason
    step.clipped, step.cached = step.clipped or kept.clipped, True


def _value(call: Step) -> Any:
    value = try_json(call.text) if call.text and call.text.startswith(("{", "[")) else None
    return call.text if value is None else value


def _shown(call: Step) -> str:
    if not isinstance(call.args, dict):
        return f"{call.name}(...)"
    given = ", ".join(f"{key}={as_text([value])[1:-1]}" for key, value in call.args.items())
    return f"{call.name}({shorten(given, 200)})"
