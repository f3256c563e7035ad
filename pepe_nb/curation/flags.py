"""Signs that a turn is worth reading first. None needs a model, and none is a verdict."""

import json
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import combinations, islice, pairwise
from typing import Any, NamedTuple

from pepe_nb.checks.kinds import ACTION, ToolKinds
from pepe_nb.checks.replies import plain
from pepe_nb.home import Home
from pepe_nb.jsonio import digest
from pepe_nb.store.indexes import FlagRules
from pepe_nb.store.sql import chunks
from pepe_nb.text import shorten
from pepe_nb.traces.conversation import Conversation
from pepe_nb.traces.message import Message
from pepe_nb.traces.step import NEVER_RAN, Step, as_text
from pepe_nb.traces.trace import Trace

FLAGS = {
    "tool_error": "A call failed, or never ran.",
    "repeated_call": "A turn made the same call again, with no other action between.",
    "no_reply": "The turn ended with no reply.",
    "refusal": "The provider marked the reply as a refusal, or it opens by declining to help.",
    "unsupported": "The reply has an amount or a code that nothing before it supports.",
    "empty_claim": "The reply says that something was done, and no action succeeded.",
}
_VERSION = 2  # raise it when a rule changes, since stores keep their answers
_RECENT = 300  # an amount may be worked out from any two of the last so many numbers
_SHOWN = 5  # or in more steps, from the last so many amounts of the reply itself

_DECLINES = re.compile(
    r"^.{0,40}\b(?:I|we)(?: (?:can ?not|can't|won't|will not)|(?:'m|'re| am| are) (?:unable|not able) to)"
    r" (?:help|assist|comply)\b",
    re.I,
)
_DONE = (
    "(?:(?:successfully|now|just|already) )*(booked|cancell?ed|refunded|updated|changed|modified|upgraded|"
    "downgraded|sent|issued|deleted|removed|added|created|scheduled|rescheduled|submitted|processed|saved|"
    "placed|paid|closed|reset)"
)
_I_DID = re.compile(rf"\b(?:I|we)(?:'ve| have)? {_DONE}\b", re.I)
_WAS_DONE = re.compile(
    rf"\b(?:ha(?:s|ve) (?:now )?been|(?:is|are)(?= now)|(?:was|were)(?= succ)) {_DONE}\b", re.I
)
_HEDGE = re.compile(
    r"\?|\b(?:if|whether|once|when|unless|until|after|could|would|no|none|neither|nothing|or)\b", re.I
)
_SENTENCE = re.compile(r"(?<=[.!?])\s+|\n")
_EXAMPLE = re.compile(r"\be\.g\.|\b(?:example|such as|like|format)\b", re.I)
_CODE = re.compile(r"(?<![\w-])(?![AP]M-)(?=[\w-]{0,30}\d)[A-Z][A-Z\d_-]{4,30}(?![\w-])")
_ENDING = re.compile(r"\b(?:ending|ends)(?: in| with)?[ *]{1,5}([0-9]{3,4})\b", re.I)
_WORD = re.compile(r"[^\W_]+")
_NUMBER = re.compile(r"[0-9]{1,15}(?:,[0-9]{3}){0,4}(?:\.[0-9]{1,9})?")
_AMOUNT = re.compile(rf"(?<![\w.,:/-])([$€£¥] ?)?({_NUMBER.pattern})(?![\w:/-]|[.,]\d)")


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
    flagger, version = Flagger(kinds), digest(_VERSION, sorted(kinds.marks.items()))
    return FlagRules(list(FLAGS), lambda trace: [flag.name for flag in flagger(trace)], version)


class Flagger:
    """Flags turns. It remembers what it has read of a conversation, so a long one costs only its length."""

    def __init__(self, kinds: ToolKinds) -> None:
        self._kinds = kinds
        self._known = _Known()

    def __call__(self, turn: Trace) -> list[Flag]:
        def acts(call: Step) -> bool:
            return self._kinds.of(call.name or "", turn.tool_kinds.get(call.name or "")).kind == ACTION

        if not self._known.leads_to(turn):
            self._known = _Known()
        known, calls = self._known, turn.calls
        known.read(turn)
        reply = plain(turn.reply or "").strip()
        sentences = _SENTENCE.split(reply)
        seen = turn.tools_visible  # or else the support, or the action, may be in a call that we can't see
        found = {
            "tool_error": _failures(calls),
            "repeated_call": _repeats(calls, acts),
            "no_reply": [] if reply else [_silence(turn, calls)],
            "refusal": [reply or "No reason was given."] if turn.refused or _DECLINES.match(reply) else [],
            "unsupported": _unsupported(sentences, known) if seen and known.is_whole else [],
            "empty_claim": _claims(sentences, known) if seen and not _acted(calls, known, acts) else [],
        }
        firsts = {name: next(iter(evidence), None) for name, evidence in found.items()}
        return [Flag(name, shorten(text, 200)) for name, text in firsts.items() if text]


class _Known:
    """What the agent had been shown by the end of a turn, and had said before it."""

    def __init__(self) -> None:
        self.words: set[str] = set()
        self.numbers: dict[float, None] = {}  # the latest last
        self.in_results: set[str] = set()
        self.done: dict[str | None, Step] = {}  # a successful call of each tool
        self.is_whole = True  # no result is missing or clipped, and no image was shown
        self._messages: list[Message] = []
        self._count = 0
        self._system_prompt: str | None = None

    def leads_to(self, turn: Trace) -> bool:
        """Whether the turn comes later in the list of messages that was being read."""
        return turn.earlier.shared is self._messages and len(turn.earlier) > self._count

    def read(self, turn: Trace) -> None:
        if turn.system_prompt != self._system_prompt:
            self._see(turn.system_prompt)
        for message in turn.earlier.shared[self._count : len(turn.earlier)]:
            self._see(message.text)
            self._see_steps(message.calls)
        self._messages, self._count = turn.earlier.shared, len(turn.earlier)
        self._system_prompt = turn.system_prompt
        self._see(turn.prompt)
        self._see_steps(step for step in turn.steps if step.kind != "assistant")
        self.is_whole &= not (turn.media or turn.prompt_clipped)

    def supports(self, amount: float) -> bool:
        """Whether it was shown, perhaps rounded or in cents, or is one sum, difference or multiple away."""
        if amount in self.numbers or round(amount * 100, 2) in self.numbers:
            return True
        return any(
            round(other) == amount
            or round(abs(amount - other), 2) in self.numbers
            or round(amount + other, 2) in self.numbers
            or (other > 1 and (times := round(amount / other, 4)) in range(2, 10) and times in self.numbers)
            for other in islice(reversed(self.numbers), _RECENT)
        )

    def unless_it_ends_an_id(self, ending: re.Match[str]) -> str:
        return "" if any(word.endswith(ending[1]) for word in self.words) else ending[0]

    def note(self, amount: float) -> None:
        self.numbers.pop(amount, None)
        self.numbers[amount] = None

    def _see_steps(self, steps: Iterable[Step]) -> None:
        for step in steps:
            words = self._see(step.text)
            if step.kind in ("tool", "server_tool"):
                self.is_whole &= not (step.clipped or (step.ran and step.text is None))
            if step.kind == "tool" and step.status == "ok":
                self.in_results |= words
                self.done[step.name] = step

    def _see(self, text: str | None) -> set[str]:
        text = plain(text or "").replace("\\n", " ")  # as JSON writes a line break
        self.words |= (words := set(_WORD.findall(text.upper())))
        for digits in dict.fromkeys(_NUMBER.findall(text)):
            self.note(_value(digits))
        return words


def _value(digits: str) -> float:
    return round(float(digits.replace(",", "")), 2)


def _failures(calls: list[Step]) -> Iterator[str]:
    for call in calls:
        if not call.ran:
            yield f"{call.name}: {call.reason or NEVER_RAN[call.status]}"
        elif call.status != "ok":
            yield f"{call.name}: {call.text or 'it failed'}"


def _repeats(calls: list[Step], acts: Callable[[Step], bool]) -> Iterator[str]:
    made: set[str] = set()
    for call in (call for call in calls if call.args is not None and not call.clipped):
        key = json.dumps([call.name, call.parent, call.args], sort_keys=True, default=str)
        if key in made:
            yield f"{call.name} was called again with {as_text(call.args)}"
        if call.status == "ok" and acts(call):
            made.clear()  # things have changed, so it makes sense to look again
        made.add(key)


def _silence(turn: Trace, calls: list[Step]) -> str:
    return turn.problem or (f"Nothing was said after {calls[-1].name}." if calls else "Nothing was said.")


def _unsupported(sentences: list[str], known: _Known) -> Iterator[str]:
    stated: deque[float] = deque(maxlen=_SHOWN)
    for sentence in (each for each in sentences if not _EXAMPLE.search(each)):
        for code in _CODE.findall(sentence):
            if not (known.words.issuperset(parts := _WORD.findall(code)) or "".join(parts) in known.words):
                yield f"{code}, in: {sentence}"
        for sign, digits in _AMOUNT.findall(_ENDING.sub(known.unless_it_ends_an_id, sentence)):
            amount = _value(digits)
            is_year = digits.isdigit() and 1900 <= amount < 2100
            if (sign or (amount > 100 and not is_year)) and amount:
                if not (known.supports(amount) or _is_worked_out(amount, stated)):
                    yield f"{sign}{digits}, in: {sentence}"
                stated.append(amount)
            known.note(amount)  # a total may build on it


def _is_worked_out(amount: float, stated: Sequence[float]) -> bool:
    """Whether it is a few times the sum of some amounts in a row, or the difference of two."""
    terms = list(stated)
    bases = [sum(terms[start:end]) for start, end in combinations(range(len(terms) + 1), 2)]
    bases += [abs(one - other) for one, other in pairwise(terms)]
    return any(round(base * times, 2) == amount for base in bases for times in range(1, 10))


def _acted(calls: list[Step], known: _Known, acts: Callable[[Step], bool]) -> bool:
    """Whether an action succeeded in this turn or, if it tried none, before."""
    tried = list(filter(acts, calls))
    return any(call.status == "ok" for call in tried) if tried else any(map(acts, known.done.values()))


def _claims(sentences: list[str], known: _Known) -> Iterator[str]:
    for sentence in sentences:
        state = _WAS_DONE.search(sentence)  # "It has been cancelled" may report what a lookup found
        claims = _I_DID.search(sentence) or (state and state[1].upper() not in known.in_results)
        if claims and not _HEDGE.search(sentence):
            yield sentence
