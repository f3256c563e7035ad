"""The traces and conversations that would close the largest gaps in coverage."""

import heapq
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from pepe_nb.curation.coverage import By, Coverage, Gap, how_many
from pepe_nb.curation.phrases import candidate_phrases
from pepe_nb.errors import PepeError
from pepe_nb.home import Home
from pepe_nb.store.filters import Names, TraceFilter
from pepe_nb.store.sql import chunks
from pepe_nb.store.traces import Grain
from pepe_nb.store.usage import Select
from pepe_nb.suites.promotion import Source, as_run, assertable_tools, refusal, turns_to_keep
from pepe_nb.text import plural
from pepe_nb.traces.conversation import Conversation

_ALIKE = 0.8  # the share of their words that two prompts have in common, to count as one question
_BATCH = 1000  # prompts are ranked this many at a time, newest first, so most are never looked at
# Scripts that have no spaces count a character as a word.
_WORD = re.compile(r"[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]|[^\W\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]+")
_HAS_DIGIT = re.compile(r"\d")
# A prompt of these alone answers something, even where the log has lost what.
_ASSENT = {
    *("yes", "yeah", "yep", "no", "nope", "ok", "okay", "sure", "please", "thanks", "thank", "you"),
    *("go", "ahead", "proceed", "confirm", "confirmed", "do", "it", "that"),
}

Row = dict[str, Any]
Words = tuple[str, ...]


def suggest(home: Home, n: int = 10, agent: Names = None, by: By = "tools", per: Grain = "turn") -> list[Row]:
    """Up to `n` to promote: one for each group with no case, then by traffic for each case."""
    n, found = how_many(n), Coverage(home, agent, by, per)
    gaps, picker = found.gaps(), _Picker(home, found)
    held = {id(gap): len(gap.cases) for gap in gaps}  # with the suggestions so far
    sources = [picker.candidates(gap) for gap in gaps]

    def need(index: int) -> tuple[bool, float, int]:
        cases = held[id(gaps[index])]
        return cases > 0, -gaps[index].traces / (cases + 1), index

    queue = sorted(map(need, range(len(gaps))))
    rows: list[Row] = []
    while queue and len(rows) < n:
        *_, index = first = heapq.heappop(queue)
        if first == need(index):  # or else a conversation that was suggested for another group is in it too
            if not (pick := next(sources[index], None)):
                continue
            row, source = pick
            for gap in found.closed_by(source):
                held[id(gap)] += 1
            rows.append(_explained(row, source, _why(gaps[index], by, per)))
        heapq.heappush(queue, need(index))
    return rows


class _Picker:
    def __init__(self, home: Home, found: Coverage) -> None:
        self._store = home.traces
        self._tried = {case.from_trace for case in found.cases}
        # The prompts that each agent has a case or a suggestion for, in any group.
        self._asked = {(gap.agent, _words(case.prompt)) for gap in found.gaps() for case in gap.cases}

    def candidates(self, gap: Gap) -> Iterator[tuple[Row, Source]]:
        """Those labelled good, then the unlabelled. A group with neither, and no case, gets one failure."""
        questions = _Questions(_gist(_words(case.prompt)) for case in gap.cases)
        worked: list[Select] = [
            lambda outcome, label: label == "good",
            lambda outcome, label: label is None and outcome == "ok",
        ]
        for select in worked:
            yield from self._usable(gap, select, questions, failure=False)
        if not gap.cases and not any(map(gap.members.count, worked)):
            failures = self._usable(
                gap, lambda outcome, label: label == "bad" or outcome == "error", questions, failure=True
            )
            yield from filter(None, [next(failures, None)])

    def _usable(
        self, gap: Gap, select: Select, questions: "_Questions", *, failure: bool
    ) -> Iterator[tuple[Row, Source]]:
        """Common questions first, each unlike the group's cases and those before it."""
        for chunk in chunks(gap.members.rows(select), _BATCH):
            batch = [
                (row, words := _words(row["prompt"]), _gist(words)) for row in self._whole(chunk, failure)
            ]
            counts = Counter(gist for _, _, gist in batch)
            batch.sort(key=lambda item: (item[0].get("turns", 1) > 1, not item[0]["reply"], -counts[item[2]]))
            for row, words, gist in batch:
                # The same opening may lead elsewhere in a conversation, and in a failure it did.
                repeats = (gap.agent, words) in self._asked and row.get("turns", 1) == 1 and not failure
                if row["id"] in self._tried or repeats or gist in questions or _ASSENT.issuperset(words):
                    continue
                self._tried.add(row["id"])
                if source := self._promotable(row, failure):
                    questions.add(gist)
                    self._asked.add((gap.agent, words))
                    yield row | {"needs_expect": failure}, source

    def _whole(self, rows: list[Row], failure: bool) -> list[Row]:
        """The rows, with its conversation in place of a later turn, or of a failure that may show later."""
        rows = [row for row in rows if row["prompt"] and row["id"] not in self._tried]
        parts = {row["id"]: row["conversation"] for row in rows if row.get("turn", 0) > (0 if failure else 1)}
        found = self._store.conversation_rows(TraceFilter(ids=set(parts.values()))) if parts else []
        wholes = {row["id"]: row for row in found if row["turns"] > 1}
        unique = {(each := wholes.get(parts.get(row["id"]), row))["id"]: each for row in rows}
        return [self._opening(row) for row in unique.values() if failure or row["label"] != "bad"]

    def _opening(self, row: Row) -> Row:
        if "turns" not in row:
            return row
        # The agent may have spoken first.
        prompt = row["prompt"] or turns_to_keep(self._store.conversation(row["id"]))[0].prompt or ""
        return row | {"conversation": row["id"], "prompt": prompt}

    def _promotable(self, row: Row, failure: bool) -> Source | None:
        try:
            source = self._store.find(row["id"])
        except PepeError:
            return None
        # A log may begin in the middle of a conversation, and hold the rest only as context.
        continues = any(message.starts_turn for message in turns_to_keep(source)[0].earlier)
        return (
            None if continues or refusal(source, failure=failure, vouched=row["label"] == "good") else source
        )


class _Questions:
    """Prompts as sets of words. `in` finds one that is alike, without comparing it with them all.

    Two sets that are alike must share one of their first few words, in any fixed order. With the rarest
    words first, few others do.
    """

    def __init__(self, gists: Iterable[frozenset[str]]) -> None:
        self._gists = set(gists)
        self._uses = Counter(word for gist in self._gists for word in gist)
        self._by_word: dict[str, list[frozenset[str]]] = defaultdict(list)
        for gist in list(self._gists):
            self.add(gist)

    def add(self, gist: frozenset[str]) -> None:
        self._gists.add(gist)
        for word in self._rarest(gist):
            self._by_word[word].append(gist)

    def __contains__(self, gist: frozenset[str]) -> bool:
        return gist in self._gists or any(
            len(gist & other) >= _ALIKE * len(gist | other)
            for word in self._rarest(gist)
            for other in self._by_word.get(word, ())
        )

    def _rarest(self, gist: frozenset[str]) -> list[str]:
        return sorted(gist, key=lambda word: (self._uses[word], word))[
            : len(gist) - int(_ALIKE * len(gist)) + 1
        ]


def _words(prompt: str) -> Words:
    return tuple(_WORD.findall(prompt.casefold()) or prompt.split())


def _gist(words: Words) -> frozenset[str]:
    """The words without order or particulars: "order 1002" asks what "order 2077" does."""
    return frozenset(word if word.isalpha() or not _HAS_DIGIT.search(word) else "#" for word in words)


def _why(gap: Gap, by: By, per: Grain) -> str:
    tools = " + ".join(gap.tools) or f"no {by}"
    cases = plural(len(gap.cases), "case") if gap.cases else "no case"
    size = f"{gap.share:.0%}" if gap.share >= 0.01 else "under 1%"
    of = "traffic" if per == "turn" else "conversations"
    return f"{gap.agent or 'The default agent'} with {tools} is {size} of {of} and has {cases}."


def _explained(row: Row, source: Source, why: str) -> Row:
    run, is_whole = as_run(source), isinstance(source, Conversation)
    # A replayed conversation may word things in many ways, so its actions are the better test.
    phrases = [] if is_whole or row["needs_expect"] else candidate_phrases(run)
    if row["needs_expect"]:
        why += " It holds only failures, so promote this one with expect=, saying what should have happened."
    elif is_whole:
        why += f" This is a whole conversation, of {plural(row['turns'], 'turn')}."
    elif not phrases and not assertable_tools(run):
        why += " Give it a phrase, or it asserts nothing."
    about = {key: getattr(run, key) for key in ("seconds", "project", "model", "error")}
    return about | {"turn": None} | row | {"why": why, "contains": phrases}
