"""Keeping the stored topics up to date: founding them, placing new conversations, and naming them."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from random import Random

import numpy as np
from scipy.optimize import linear_sum_assignment

from pepe_nb.curation.embedding import WORDS, Vectors, WordVectors, default_embedding, sentence_model, unit
from pepe_nb.curation.topic_groups import SMALLEST_NEW, Centres, Numbers, group
from pepe_nb.curation.topic_text import names_for, opening
from pepe_nb.errors import PepeError
from pepe_nb.home import Home
from pepe_nb.notes import Note, warn
from pepe_nb.runs.progress import bar
from pepe_nb.store.sql import chunks
from pepe_nb.store.topics import FIRST_TURNS, Member, first_prompts

FEWEST = 20  # conversations that ask for something

_MOST_FOUNDERS = 5000  # grouping takes memory by the square of its size
_MOST_SEARCHED = 4000  # for new topics
_STEP = 2000  # conversations in a transaction
_WORTH_A_BAR = 1000
# Shares of the usual fit. A case must be nearer than traffic, since it claims to cover the topic.
_NEAR_FOR_TRAFFIC, _NEAR_FOR_CASES = 0.3, 0.6


class Placing:
    """One look at a home's conversations. A write raises `Outdated` if another process got there first."""

    def __init__(self, home: Home, embedding: str | None = None, *, progress: bool = True) -> None:
        self._traces, self._store, self._progress = home.traces, home.traces.topics, progress
        self._settings = self._store.settings()
        self._version = self._settings.version
        self._embedding = embedding or self._settings.embedding or default_embedding()
        self._texts: dict[str, str] = {}
        self._turns: dict[str, int] = {}  # of those whose next turn may still add to the text
        self._unsaved: dict[str, bytes] = {}
        self._step: Callable[[int], None] = lambda done: None

    def found(self, n: int | None) -> list[Note]:
        """Group all conversations afresh. A group that is mostly an earlier topic takes its id."""
        ids = sorted(self._traces.labels_by_conversation())
        Random(0).shuffle(ids)
        founders: list[str] = []
        for chunk in chunks(ids, _MOST_FOUNDERS):
            if len(founders) < _MOST_FOUNDERS:
                founders = (founders + self._with_text(chunk))[:_MOST_FOUNDERS]
        if len(founders) < FEWEST:
            return [Note("too_few_for_topics", conversations=len(founders), fewest=FEWEST)]
        if n and n > (different := len({self._texts[key].lower() for key in founders})):
            raise PepeError(f"Can't make {n:,} topics from {different:,} different requests. Ask for fewer.")
        with self._bar(len(ids)):
            words = self._words(founders)
            vectors = self._vectors(founders, words)
            groups = self._grouped(founders, vectors, n)
            placed = Centres(vectors, groups).place(vectors)
            # A group that lost all its texts to nearer centres takes them back, so that `n` holds.
            nearest = np.where(np.isin(groups, placed.topics), placed.topics, groups)
            earlier = self._store.all().values()
            heirs = _heirs(nearest, founders, self._store.topics_of(founders))
            with self._store.editing(self._version) as edit:
                edit.start_again(self._embedding, n, heirs.values())
                topics = np.zeros(groups.max() + 1, int)
                for number in np.argsort(-np.bincount(nearest), kind="stable"):
                    topics[number] = heirs.get(number) or edit.new_topic()
                members = self._members(founders, topics[nearest], placed.fits, topics[groups])
                edit.place(members, self._unsaved)
                self._version, self._unsaved = edit.version, {}
            self._place(sorted(set(ids) - set(founders)), Centres(vectors, topics[groups]), words, 0)
        lost = [topic for topic in earlier if topic.given and topic.id not in heirs.values()]
        return [Note("named_topic_gone", repr(topic.given)) for topic in lost if topic.id == topic.counts_as]

    def catch_up(self) -> None:
        """Place the conversations that came since last time. Those that fit no topic may found new ones."""
        ids, members = self._traces.labels_by_conversation(), self._store.members()
        unsure = [key for key, member in members.items() if member.turns is not None]
        counts = first_prompts(self._traces.all_tables(), unsure)
        grown = {key for key, prompts in counts.items() if len(prompts) != members[key].turns}
        if stale := grown | (members.keys() - ids.keys()):
            with self._store.editing(self._version) as edit:
                edit.unname(grown)
                edit.drop(stale)
        arrivals = [key for key in ids if key not in members or key in grown]
        if members and not arrivals:
            return
        if not self._founders:
            warn(self.found(None))
            return
        with self._bar(len(arrivals)):
            centres, words = self._centres()
            near = _NEAR_FOR_TRAFFIC * self._usual_fit(centres)
            self._place(arrivals, centres, words, near)
        Random(0).shuffle(arrivals)
        others = [key for key in ids if key in members and key not in grown and key not in self._founders]
        self._found_more([*arrivals, *others][:_MOST_SEARCHED], set(arrivals), centres.usual_fit)

    def name(self) -> None:
        """Give words to the topics that lack them."""
        topics = self._store.all()
        if not (unnamed := [key for key, topic in topics.items() if topic.words is None]):
            return
        founders, texts = self._store.founders(), defaultdict[int, list[str]](list)
        for key in self._with_text(founders):
            texts[topics[founders[key]].counts_as].append(self._texts[key])
        taken = {topic.name for topic in topics.values()}
        names = names_for(texts, [key for key in unnamed if key in texts], taken)
        with self._store.editing(self._version) as edit:
            edit.name("words", {key: names.get(key, "") for key in unnamed})

    def place_prompts(self, texts: Mapping[str, str]) -> None:
        """Store the topic that each of these texts is near enough to, if any, under its key."""
        topics: dict[str, int | None] = dict.fromkeys(texts)
        if self._founders:
            centres, words = self._centres()
            placed = centres.place((words or sentence_model(self._embedding))(list(texts.values())))
            near = _NEAR_FOR_CASES * self._usual_fit(centres)
            topics |= {key: int(topic) for key, topic, fit in zip(texts, *placed, strict=True) if fit >= near}
        with self._store.editing(self._version) as edit:
            edit.place_prompts(topics)

    def _found_more(self, searched: list[str], arrivals: set[str], usual_fit: float) -> None:
        members = self._store.members(searched)
        fits = {key: fit for key, member in members.items() if (fit := member.fit) is not None}
        loose = self._with_text([key for key in searched if fits.get(key, 1) < usual_fit - 0.01])
        if len(loose) < SMALLEST_NEW or arrivals.isdisjoint(loose):
            return
        founders = list(self._founders)
        words = self._words([*founders, *loose])
        centres = Centres(self._vectors(founders, words), np.array(list(self._founders.values())))
        vectors = self._vectors(loose, words)
        if not (found := centres.new_groups(vectors, self._grouped(loose, vectors), len(fits))):
            return
        with self._store.editing(self._version) as edit:
            new = {edit.new_topic(): [loose[row] for row in rows] for rows in found}
            for topic, keys in new.items():
                edit.place([members[key]._replace(topic=topic, founded=topic) for key in keys], {})
                self._founders |= dict.fromkeys(keys, topic)
            self._version = edit.version
        self._draw_to(new.keys())

    def _draw_to(self, new: Collection[int]) -> None:
        """Move to these topics whatever is nearest to them, so that their past shares are right too."""
        centres, words = self._centres()
        near, members = _NEAR_FOR_TRAFFIC * self._usual_fit(centres), self._store.members()
        for chunk in chunks(members, _STEP):
            if not (ids := self._with_text(chunk)):
                continue
            placed = zip(ids, *centres.place(self._vectors(ids, words)), strict=True)
            moved = [
                members[key]._replace(topic=int(topic), fit=float(fit))
                for key, topic, fit in placed
                if topic in new and fit >= near and members[key].founded in (None, topic)
            ]
            with self._store.editing(self._version) as edit:
                edit.place(moved, {})

    def _place(
        self, conversations: list[str], centres: Centres, words: WordVectors | None, near: float
    ) -> None:
        for chunk in chunks(conversations, _STEP):
            ids = self._with_text(chunk)
            silent = (key for key in chunk if self._texts.get(key) == "")
            members = [Member(key, None, None, None, self._turns.get(key)) for key in silent]
            if ids:
                topics, fits = centres.place(self._vectors(ids, words))
                members += self._members(ids, topics * (fits > near), fits, np.zeros_like(topics))
            with self._store.editing(self._version) as edit:
                edit.place(members, self._unsaved)
            self._unsaved = {}

    def _members(self, ids: list[str], topics: Numbers, fits: Numbers, founded: Numbers) -> list[Member]:
        """Ids start at 1, so 0 stands for none."""
        rows = zip(ids, topics.tolist(), fits.tolist(), founded.tolist(), strict=True)
        return [
            Member(key, topic or None, fit, of or None, self._turns.get(key)) for key, topic, fit, of in rows
        ]

    @cached_property
    def _founders(self) -> dict[str, int]:
        stored = self._store.founders()
        return {key: stored[key] for key in self._with_text(stored)}

    def _centres(self) -> tuple[Centres, WordVectors | None]:
        ids, topics = list(self._founders), np.array(list(self._founders.values()))
        words = self._words(ids)
        return Centres(self._vectors(ids, words), topics), words

    def _usual_fit(self, centres: Centres) -> float:
        """Texts from a template fit far better than people's own wordings ever will."""
        return min(centres.usual_fit, 0.45 if self._embedding == WORDS else 0.75)

    def _grouped(self, ids: list[str], vectors: Vectors, n: int | None = None) -> Numbers:
        texts = np.array([self._texts[key].lower() for key in ids], object)
        _, firsts, places, counts = np.unique(
            texts, return_index=True, return_inverse=True, return_counts=True
        )
        return group(vectors[firsts], counts, n)[places]

    def _with_text(self, ids: Collection[str]) -> list[str]:
        """Those in which the user asked for something."""
        for chunk in chunks(key for key in ids if key not in self._texts):
            for key, prompts in first_prompts(self._traces.all_tables(), chunk).items():
                self._texts[key], is_whole = opening(prompts)
                if not is_whole and len(prompts) < FIRST_TURNS:
                    self._turns[key] = len(prompts)
        return [key for key in ids if self._texts.get(key)]

    def _words(self, ids: list[str]) -> WordVectors | None:
        return WordVectors(self._texts[key] for key in ids) if self._embedding == WORDS else None

    def _vectors(self, ids: Sequence[str], words: WordVectors | None) -> Vectors:
        """A model's are kept, with a byte for each number."""
        if words:
            self._step(len(ids))
            return words([self._texts[key] for key in ids])
        kept = self._store.vectors(ids) if self._embedding == self._settings.embedding else {}
        missing = sorted((key for key in ids if key not in kept), key=lambda key: len(self._texts[key]))
        for chunk in chunks(missing, 256):
            vectors = sentence_model(self._embedding)([self._texts[key] for key in chunk])
            small = np.round(127 * vectors / np.abs(vectors).max(axis=1, keepdims=True)).astype(np.int8)
            self._unsaved |= zip(chunk, map(bytes, small), strict=True)
            self._step(len(chunk))
        joined = b"".join(kept.get(key) or self._unsaved[key] for key in ids)
        return unit(np.frombuffer(joined, np.int8).reshape(len(ids), -1).astype(np.float32))

    @contextmanager
    def _bar(self, total: int) -> Iterator[None]:
        done = 0

        def step(more: int) -> None:
            nonlocal done
            done = min(total, done + more)
            draw()

        def state() -> tuple[int, int, str]:
            return done, total, f"Finding the topics of {done:,} of {total:,} conversations"

        with bar(state, show=self._progress and total >= _WORTH_A_BAR) as draw:
            self._step = step
            yield
            step(total)
            self._step = lambda done: None


def _heirs(groups: Numbers, ids: list[str], earlier: Mapping[str, int]) -> dict[int, int]:
    """For each group, the earlier topic that it shares most with, if that is over a quarter of both."""
    topics, columns = np.unique([earlier.get(key, 0) for key in ids], return_inverse=True)
    shared = np.zeros((groups.max() + 1, len(topics)))
    np.add.at(shared, (groups, columns), topics[columns] > 0)
    alike = shared / np.maximum(shared.sum(axis=0) + shared.sum(axis=1, keepdims=True) - shared, 1)
    pairs = zip(*linear_sum_assignment(alike, maximize=True), strict=True)
    return {int(row): int(topics[column]) for row, column in pairs if alike[row, column] > 0.25}
