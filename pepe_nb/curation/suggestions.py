"""The traces and conversations that would close the largest gaps in coverage."""

import heapq
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from pepe_nb.curation.coverage import By, Coverage, Gap
from pepe_nb.curation.topic_text import opening, words_in
from pepe_nb.curation.topics import names
from pepe_nb.errors import PepeError
from pepe_nb.home import Home
from pepe_nb.promotion.phrases import candidate_phrases
from pepe_nb.promotion.refusing import refusal
from pepe_nb.promotion.source import Source, as_run, assertable_tools, turns_to_keep
from pepe_nb.store.filters import TraceFilter
from pepe_nb.store.groups import Select
from pepe_nb.store.sql import chunks
from pepe_nb.store.traces import Grain
from pepe_nb.text import plural
from pepe_nb.traces.conversation import Conversation

_ALIKE = 0.8  # the share of their words that two prompts have in common, to count as one question
_BATCH = 1000  # prompts are ranked this many at a time, newest first, so most are never looked at
# A prompt of these alone answers something, even where the log has lost what.
_ASSENT = {
    *("yes", "yeah", "yep", "no", "nope", "ok", "okay", "sure", "please", "thanks", "thank", "you"),
    *("go", "ahead", "proceed", "confirm", "confirmed", "do", "it", "that"),
}

Row = dict[str, Any]
Gist = frozenset[str]


def suggest(home: Home, n: int, where: TraceFilter, by: By, per: Grain) -> list[Row]:
    """Up to `n` to promote: one for each set of tools or topic with no case, then by traffic per case."""
    found = Coverage(home, where, by, per, with_topics=bool(home.traces.topics.all()))
    gaps, picker, topics = found.gaps(), _Picker(home, found), names(home)
    held = Counter[object]()  # cases, with the suggestions so far
    for gap in gaps:
        held.update(_parts(gap) * len(gap.cases))
    sources = [picker.candidates(gap) for gap in gaps]

    def need(index: int) -> tuple[int, float, int]:
        own, *wider = (held[part] for part in _parts(gaps[index]))
        return -wider.count(0), -gaps[index].traces / (max(own, min(wider)) + 1), index

    queue = sorted(map(need, range(len(gaps))))
    rows: list[Row] = []
    while queue and len(rows) < n:
        *_, index = first = heapq.heappop(queue)
        if first == need(index):  # or else a conversation that was suggested for another group is in it too
            if not (pick := next(sources[index], None)):
                continue
            row, source = pick
            for gap in found.closed_by(source):
                held.update(_parts(gap))
            rows.append(_explained(row, source, _why(gaps[index], topics, by, per)))
        heapq.heappush(queue, need(index))
    return rows


def _parts(gap: Gap) -> list[object]:
    """The group itself, and the wider ones that it belongs to."""
    return [id(gap), (gap.agent, *gap.tools), *([("topic", gap.topic)] if gap.topic else [])]


class _Picker:
    def __init__(self, home: Home, found: Coverage) -> None:
        self._store = home.traces
        self._tried = {case.from_trace for case in found.cases}
        # The prompts that each agent has a case or a suggestion for, in any group.
        self._asked = {(gap.agent, _spelling(case.prompt)) for gap in found.gaps() for case in gap.cases}

    def candidates(self, gap: Gap) -> Iterator[tuple[Row, Source]]:
        """Those labelled good, then the unlabelled. A group with neither, and no case, gets one failure."""
        questions = {_gist(case.prompt) for case in gap.cases}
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
        self, gap: Gap, select: Select, questions: set[Gist], *, failure: bool
    ) -> Iterator[tuple[Row, Source]]:
        """Common questions first, each unlike the group's cases and those before it."""
        for chunk in chunks(gap.members.rows(select), _BATCH):
            batch = [(row, _gist(row["prompt"])) for row in self._whole(chunk, failure)]
            counts = Counter(gist for _, gist in batch)
            batch.sort(key=lambda item: (item[0].get("turns", 1) > 1, not item[0]["reply"], -counts[item[1]]))
            for row, gist in batch:
                asked, is_single = (gap.agent, _spelling(row["prompt"])), row.get("turns", 1) == 1
                # The same opening may lead elsewhere in a conversation, and in a failure it did.
                repeats = asked in self._asked and is_single and not failure
                if row["id"] in self._tried or repeats or gist <= _ASSENT or _is_asked(gist, questions):
                    continue
                if gap.topic and is_single and not opening([row["prompt"]])[0]:
                    continue  # the greeting that a conversation began with does not stand for its topic
                self._tried.add(row["id"])
                if source := self._promotable(row, failure):
                    questions.add(gist)
                    self._asked.add(asked)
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


def _is_asked(gist: Gist, questions: set[Gist]) -> bool:
    return gist in questions or any(len(gist & other) >= _ALIKE * len(gist | other) for other in questions)


def _gist(prompt: str) -> Gist:
    """The words without order or numbers: "order 1002" asks what "order 2077" does."""
    return frozenset(words_in(prompt) or prompt.split())


def _spelling(prompt: str) -> tuple[str, ...]:
    return tuple(re.findall(r"\w+", prompt.casefold()) or prompt.split())


def _why(gap: Gap, topics: dict[int, str], by: By, per: Grain) -> str:
    group = [gap.agent or "The default agent"]
    if by != "topic":
        group.append("with " + (" + ".join(gap.tools) or f"no {by}"))
    if gap.topic or by == "topic":
        group.append(f"on {topics[gap.topic]!r}" if gap.topic else "on no topic")
    cases = plural(len(gap.cases), "case") if gap.cases else "no case"
    size = f"{gap.share:.0%}" if gap.share >= 0.01 else "under 1%"
    of = "traffic" if per == "turn" else "conversations"
    return f"{' '.join(group)} is {size} of {of} and has {cases}."


def _explained(row: Row, source: Source, why: str) -> Row:
    run, is_whole = as_run(source), isinstance(source, Conversation)
    # A replayed conversation may word things in many ways, so its actions are the better test.
    phrases = [] if is_whole or row["needs_expect"] else candidate_phrases(run)
    if row["needs_expect"]:
        why += " It holds only failures, so say what should have happened."
    elif is_whole:
        why += f" This is a whole conversation, of {plural(row['turns'], 'turn')}."
    elif not phrases and not assertable_tools(run):
        why += " Give it a phrase, or it asserts nothing."
    about = {key: getattr(run, key) for key in ("seconds", "project", "model", "error")}
    return about | {"turn": None} | row | {"why": why, "contains": phrases}
