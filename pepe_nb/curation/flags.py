"""Signs that a turn is worth reading first. None needs a model, and none is a verdict."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import filterfalse
from typing import Any, NamedTuple

from pepe_nb.checks.actions import acts
from pepe_nb.checks.base import Setting
from pepe_nb.checks.explains import claims_in
from pepe_nb.checks.grounded import Shown
from pepe_nb.checks.replies import plain
from pepe_nb.home import Home
from pepe_nb.jsonio import digest
from pepe_nb.store.indexes import FlagRules
from pepe_nb.store.sql import chunks
from pepe_nb.text import shorten
from pepe_nb.tools.kinds import ToolKinds
from pepe_nb.traces.conversation import Conversation
from pepe_nb.traces.message import Message
from pepe_nb.traces.step import NEVER_RAN, Step, as_text
from pepe_nb.traces.trace import Trace

FLAGS = {
    "tool_error": "A call failed, was turned down, or never ran.",
    "repeated_call": "A turn made the same call again, with no other action between.",
    "no_reply": "The turn ended with no reply.",
    "refusal": "The provider marked the reply as a refusal, or it opens by declining to help.",
    "unsupported": "The reply has an amount, a code or a link that nothing before it supports.",
    "empty_claim": "The reply says that something was done, and no action succeeded.",
}
_VERSION = 3  # raise it when a rule changes, since stores keep their answers
_REACH = 300  # a flag is on every turn, so it allows far more ways to work out an amount than the check does

_DECLINES = re.compile(
    r"^.{0,40}\b(?:I|we)(?: (?:can ?not|can't|won't|will not)|(?:'m|'re| am| are) (?:unable|not able) to)"
    r" (?:help|assist|comply)\b",
    re.I,
)


class Flag(NamedTuple):
    name: str
    evidence: str


def flags_of(source: Trace | Conversation, kinds: ToolKinds) -> list[Flag]:
    """Each flag once, with its first evidence."""
    if isinstance(source, Trace):
        return Flagger(kinds)(source)
    flagger = Flagger(kinds)
    found: dict[str, str] = {}
    for number, turn in enumerate(source.turns, 1):
        place = f"Turn {turn.turn or number}: " if len(source.turns) > 1 else ""
        found = {name: place + evidence for name, evidence in flagger(turn)} | found
    return [Flag(name, found[name]) for name in FLAGS if name in found]


def flag_columns(home: Home, rows: Iterable[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """A listing's rows with their `flags` and the `evidence` for each. Only their conversations are read."""
    kinds = home.kinds()
    for chunk in chunks(rows):
        sources, flagger = home.traces.find_all(row["id"] for row in chunk), Flagger(kinds)
        turns = (each for each in sources if isinstance(each, Trace))
        in_order = sorted(turns, key=lambda turn: (turn.conversation or "", turn.turn or 0))
        found = {turn.id: flagger(turn) for turn in in_order}
        for row, source in zip(chunk, sources, strict=True):
            evidence = dict(found[source.id] if source.id in found else flags_of(source, kinds))
            yield row | {"flags": list(evidence), "evidence": evidence}


def flag_rules(kinds: ToolKinds) -> FlagRules:
    flagger = Flagger(kinds)
    version = digest(_VERSION, sorted(kinds.marks.items()), sorted(kinds.refusals.items()))
    return FlagRules(list(FLAGS), lambda trace: [flag.name for flag in flagger(trace)], version)


def failed(call: Step, kinds: ToolKinds) -> bool:
    """Whether a call failed, was turned down, or never ran."""
    return not call.ran or kinds.rejected(call)


class Flagger:
    """Flags turns. It remembers what it has read of a conversation, so a long one costs only its length."""

    def __init__(self, kinds: ToolKinds) -> None:
        self._setting = Setting(kinds)
        self._start()

    def __call__(self, turn: Trace) -> list[Flag]:
        def is_action(call: Step) -> bool:
            return acts(call, turn, self._setting)

        self._read(turn)
        calls, reply = turn.calls, plain(turn.reply or "").strip()
        seen = turn.tools_visible  # or else the support, or the action, may be in a call that we can't see
        found = {
            "tool_error": self._failures(calls),
            "repeated_call": _repeats(calls, is_action) if calls[1:] else [],
            "no_reply": [] if reply else [_silence(turn, calls)],
            "refusal": [reply or "No reason was given."] if turn.refused or _DECLINES.match(reply) else [],
            "unsupported": self._unsupported(reply) if seen and self._shown.is_whole else [],
            "empty_claim": self._empty_claims(reply, calls, is_action) if seen else [],
        }
        firsts = {name: next(iter(evidence), None) for name, evidence in found.items()}
        return [Flag(name, shorten(text, 200)) for name, text in firsts.items() if text]

    def _start(self) -> None:
        self._shown = Shown(_REACH)
        self._messages: list[Message] = []
        self._count = 0
        self._calls: list[Step] = []  # of the turns before this one

    def _read(self, turn: Trace) -> None:
        if turn.earlier.shared is not self._messages or len(turn.earlier) <= self._count:
            self._start()
        earlier = turn.earlier.shared[self._count : len(turn.earlier)]
        self._messages, self._count = turn.earlier.shared, len(turn.earlier)
        self._shown.see_opening(turn, earlier)
        for step in turn.steps:
            self._shown.see_step(step)
        self._calls += [call for message in earlier for call in message.calls]

    def _succeeded(self, call: Step) -> bool:
        return not failed(call, self._setting.kinds)

    def _failures(self, calls: list[Step]) -> Iterator[str]:
        for call in filterfalse(self._succeeded, calls):
            why = (call.text or "it failed") if call.ran else (call.reason or NEVER_RAN[call.status])
            yield f"{call.name}: {why}"

    def _unsupported(self, reply: str) -> Iterator[str]:
        if self._shown.only_repeats(reply):
            return
        for claim in self._shown.unsupported(reply):
            if not claim.minor:
                yield f"{claim.written}, in: {claim.sentence}"

    def _empty_claims(
        self, reply: str, calls: list[Step], is_action: Callable[[Step], bool]
    ) -> Iterator[str]:
        """Claims with no action that succeeded in this turn or, if it tried none, before."""
        claims = list(claims_in(reply, lambda: list(filter(self._succeeded, [*calls, *self._calls]))))
        if claims:
            tried = list(filter(is_action, calls)) or filter(is_action, reversed(self._calls))
            yield from () if any(map(self._succeeded, tried)) else claims


def _repeats(calls: list[Step], is_action: Callable[[Step], bool]) -> Iterator[str]:
    made: set[str] = set()
    for call in (call for call in calls if call.args is not None and not call.clipped):
        key = json.dumps([call.name, call.parent, call.args], sort_keys=True, default=str)
        if key in made:
            yield f"{call.name} was called again with {as_text(call.args)}"
        if call.status == "ok" and is_action(call):
            made.clear()  # things have changed, so it makes sense to look again
        made.add(key)


def _silence(turn: Trace, calls: list[Step]) -> str:
    return turn.problem or (f"Nothing was said after {calls[-1].name}." if calls else "Nothing was said.")
