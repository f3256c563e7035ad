"""Lookups that a case takes from other conversations, so that a replay leaves its recordings less often."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator

from pepe_nb.checks.actions import acts, done
from pepe_nb.checks.base import Setting
from pepe_nb.jsonio import digest, try_json
from pepe_nb.tools.arguments import normal_arguments, words_in
from pepe_nb.tools.needless import needs_no_recording
from pepe_nb.traces.step import Step
from pepe_nb.traces.trace import Trace

_SEARCHES = 4  # of the store, for each case
_MOST_CHARS = 100_000  # that a case borrows
# An error that says nothing of the thing that was asked for.
_PASSING = re.compile(r"(?i)timed?.?out|unavailable|try again|rate.?limit|connection|\b(429|50\d)\b")
_ID = re.compile(r"(?=.*[a-z])(?=.*\d)(?!\d+[a-z]{1,2}$).{4,}|\d{4,}|.+@.+")
_Lookups = dict[str, Step]  # by what was asked


def borrowed(run: Trace, holding: Callable[[str], Iterable[Trace]], setting: Setting) -> list[Step]:
    """The lookups that other conversations made before any action, where they hold for this run too.

    A conversation lends only if it differs from the run on no lookup. Only what the run could have
    asked for is taken, and nothing that two lenders disagree on.

    Args:
        holding: Some of the agent's stored conversations that hold a word, each as one trace.
    """
    own, ids = _before_actions(run, setting), _ids_given(run)
    others = {other.id: other for word in _words_to_find(own, ids) for other in holding(word)}
    others.pop(run.conversation or run.id, None)
    found: _Lookups = {}
    disputed, times, same_world = set(own), Counter[str](), set[str]()
    for offer in (_before_actions(other, setting) for other in others.values()):
        shared = own.keys() & offer.keys()
        if any(_answer(own[asked]) != _answer(offer[asked]) for asked in shared):
            continue
        if any(_tells(own[asked]) for asked in shared):
            same_world.update(offer)
        elif not any(words_in(call.args) & ids for call in offer.values()):
            continue
        times.update(offer.keys())
        disputed.update(
            key for key, call in offer.items() if _answer(found.setdefault(key, call)) != _answer(call)
        )
    acted_on = words_in([call.args for other in others.values() for call in done(other, setting)])
    idle = not done(run, setting)

    def holds(asked: str) -> bool:
        if not found[asked].args:  # it may answer for whoever is logged in
            return asked in same_world and times[asked] > 1
        # With no lookup in common, the thing must be seen to stay as it is.
        steady = times[asked] > 1 or not words_in(found[asked].args) & acted_on
        return asked in same_world or (idle and steady)

    calls = [found[asked] for asked, _ in times.most_common() if asked not in disputed and holds(asked)]
    return list(_within_limit(_within_reach(calls, run)))


def _before_actions(run: Trace, setting: Setting) -> _Lookups:
    lookups: _Lookups = {}
    for call in (*(call for message in run.earlier for call in message.calls), *run.calls):
        if acts(call, run, setting):
            if call.ran and not setting.kinds.rejected(call):
                break
        elif call.ran and call.text is not None and isinstance(call.args, dict):
            passing = call.status == "error" and _PASSING.search(call.text)
            if not (call.nested or call.clipped or call.cached or passing or needs_no_recording(call.name)):
                arguments = normal_arguments(call, setting.parameters_of(call.name or "", run))
                lookups.setdefault(digest(call.name, arguments), call)
    return lookups


def _ids_given(run: Trace) -> set[str]:
    """The words of the customer's that look like ids, and not like dates or amounts."""
    said = [*(message.text for message in run.earlier if message.role == "user"), run.prompt]
    said += [step.text for step in run.steps if step.kind == "user"]
    return set(filter(_ID.fullmatch, words_in(said)))


def _words_to_find(own: _Lookups, ids: set[str]) -> list[str]:
    """Those that were looked up come first, and of them those that are most like ids."""
    asked = {word for call in own.values() if _tells(call) for word in words_in(call.args)}
    ranked = sorted(
        asked | ids, key=lambda word: (not _ID.fullmatch(word), word not in asked, -len(word), word)
    )
    return ranked[:_SEARCHES]


def _tells(call: Step) -> bool:
    """Whether agreeing on it says anything. An error or an empty list is the same everywhere."""
    return bool(call.args and call.status == "ok" and words_in(_answer(call)))


def _answer(call: Step) -> object:
    return try_json(call.text or "", call.text)


def _within_reach(calls: list[Step], run: Trace) -> list[Step]:
    """Those that ask about something that the run was told, or would be. Other customers' stay out."""
    said = [run.prompt, *(message.text for message in run.earlier), *(step.text for step in run.steps)]
    known = words_in([*said, *(call.text for message in run.earlier for call in message.calls)])
    reached: list[Step] = []
    while near := [call for call in calls if not call.args or words_in(call.args) & known]:
        reached += near
        known |= words_in([call.text for call in near])
        calls = [call for call in calls if not any(call is each for each in near)]
    return reached


def _within_limit(calls: list[Step]) -> Iterator[Step]:
    room = _MOST_CHARS
    for call in calls:
        if len(call.text or "") <= room:
            room -= len(call.text or "")
            yield call
