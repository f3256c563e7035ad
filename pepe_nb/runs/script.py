"""The default customer, who has only the recorded one's messages and chooses which to send."""

import math
import re
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise

from pepe_nb.checks.actions import behaviours, wanted_actions
from pepe_nb.checks.consent import (
    CONFIRMS,
    OFFERS,
    OPEN_QUESTION,
    YES,
    agrees,
    any_of,
    is_question,
    refuses,
    sentences,
)
from pepe_nb.promotion.customer import asks_for_a_fact, question_in, terms_of
from pepe_nb.suites.case import Case, prompts_of

EXTRA_TURNS = 3
_ALIKE = 0.4  # two questions that are at least this alike ask the same thing
_SHORT_ANSWER = 4  # terms; a longer message says something of its own
_SOMETHING_ELSE = any_of(
    "also(?!,) instead too as_well i_can también também aussi plutôt auch stattdessen anche invece"
)
_GOODBYE = any_of(r"thanks? bye goodbye that.s_all gracias obrigad[oa] merci danke grazie", "谢谢 ありがとう")


@dataclass(eq=False)
class Line:
    """A recorded message.

    Attributes:
        asked: The question that it answered. None if the case doesn't say.
        then: The actions that came next.
    """

    text: str
    asked: str | None = None
    then: list[str] = field(default_factory=list)

    @cached_property
    def declines(self) -> bool:
        """By its words, or since it answers an offer with anything but a yes."""
        offered = OFFERS.search(self.asked or "") and not OPEN_QUESTION.search(self.asked or "")
        return refuses(self.text) or (bool(offered) and not self.agrees)

    @cached_property
    def agrees(self) -> bool:
        """By its words or, in any language, since it is one short word that the agent then acted on."""
        acted_on = bool(self.asked and self.then) and len(self.text) < 6 and self.text.strip(".!").isalpha()
        return agrees(self.text) or (acted_on and not refuses(self.text))

    @cached_property
    def wanted(self) -> str:
        """The words that tell what the customer asked for or agreed to."""
        if not self.declines:
            return f"{self.asked or ''} {self.text}"
        return "" if refuses(self.text) and not self.then else self.text


class Script:
    """Sends the recorded messages in order, but for where the agent's question calls for another."""

    def __init__(self, case: Case, max_turns: int | None = None) -> None:
        self._lines = _lines_of(case)
        self._said, self._unsaid = self._lines[:1], self._lines[1:]
        self._passed_over: set[Line] = set()
        self._last_question = question_in(case.recorded)
        # Where actions are watched, an open offer may yet lead to one. But a limit would count the turns.
        limited = any(key.startswith("max_") for key in case.expect)
        self._insists = bool({"actions", "state"} & case.expect.keys()) and not limited
        self._by_any_route = case.expect.get("actions") is None
        self._done_before = {self._lines[0]: 0}  # how many actions had been taken when each line was sent
        self.awaited = {name for line in self._lines for name in line.then}
        self._spare = EXTRA_TURNS if max_turns is None else min(EXTRA_TURNS, max_turns - len(self._lines))

    def next(self, reply: str | None, done: Counter[str]) -> tuple[str, str | None] | None:
        """The next message and, unless it comes as recorded, whether it is `added` or `moved`. None to stop.

        Args:
            done: How often each action has been taken so far.
        """
        question = question_in(reply)
        if not (question or self._unsaid) and self._waiting(done):  # "If you like, I can cancel it."
            question = " ".join(filter(OFFERS.search, sentences(reply or "")))
        answer = self._answer(question, done) if question else None
        if answer and answer not in self._unsaid and self._spare > 0:
            self._spare -= 1
            return answer.text, "added"
        if answer not in self._unsaid:
            answer = self._next_in_order(question)
        if answer is None:
            return None
        self._passed_over.update(self._unsaid[: self._unsaid.index(answer)])
        moved = answer is not self._unsaid[0] or answer in self._passed_over
        self._unsaid.remove(answer)
        self._said.append(answer)
        self._done_before[answer] = done.total()
        return answer.text, "moved" if moved else None

    def has_no_answer(self, reply: str | None) -> bool:
        """Whether the reply asks for a fact, and nothing that the customer said bears on it."""
        question = question_in(reply)
        facts = [part for part in sentences(question) if asks_for_a_fact(part)]
        terms = set(terms_of(" ".join(facts)))
        if not terms or question == self._last_question:
            return False
        told = set(terms_of(" ".join(f"{line.asked or ''} {line.text}" for line in self._lines)))
        return len(terms & told) < len(terms) / 2

    def _answer(self, question: str, done: Counter[str]) -> Line | None:
        """The line that answers it. None where the conversation may as well go on as it was recorded."""
        due = self._unsaid[0] if self._unsaid else None
        waiting = self._waiting(done)
        if due and due.asked == question:
            return due
        if not (due or waiting) and question == self._last_question:
            return None
        likeness = {line: self._likeness(question, line) for line in self._lines}
        if refusal := self._refusal(question, likeness):
            return due if due and not due.agrees and likeness[due] >= _ALIKE else refusal
        if waiting and self._seeks_consent(question, waiting):
            # After "No, only the first", a plain yes might take in what was turned down.
            as_it_was = waiting.agrees or (waiting.declines and likeness[waiting] >= _ALIKE)
            return waiting if as_it_was else Line(self._yes(question))
        best = max(self._answers_at_hand(), key=likeness.__getitem__, default=None)
        if due and due.declines and best and best.agrees and likeness[best] > likeness[due]:
            agreed = terms_of(" ".join([best.asked or "", *best.then]))
            if set(terms_of(question)) <= set(agreed):  # it left out the offer that was turned down
                return best
        if due and (due.asked is None or self._fits(question, due, likeness[due])):
            return due
        if best and likeness[best] >= _ALIKE and (not best.agrees or self._seeks_consent(question, best)):
            return best
        if waiting or (due and due.agrees and not self._seeks_consent(question, due)):
            return self._request(question)
        return None if due else self._last_word()

    def _last_word(self) -> Line | None:
        """What to say again to an offer that is still open at the end, if that agrees to nothing."""
        last = self._said[-1]
        has_left = _only_answers(last.text) and not refuses(last.text)
        unfit = last is self._lines[0] or last.asked is None or last.agrees or last.then or has_left
        return last if self._insists and not unfit else None

    def _refusal(self, question: str, likeness: dict[Line, float]) -> Line | None:
        """The customer's no, if the question is about something that they turned down and never took up."""
        agreed = [line for line in self._lines if line.agrees or line.then]
        taken_up = {
            term for line in agreed for term in terms_of(" ".join([line.asked or line.text, *line.then]))
        }
        apart = set(terms_of(question)) - taken_up
        least = max([_ALIKE, *(0.75 * likeness[line] for line in agreed)])
        refusals = [
            line
            for line in self._lines[1:]
            if line.declines and line not in agreed
            if likeness[line] >= least and apart.intersection(terms_of(line.asked or ""))
        ]
        return max(refusals, key=likeness.__getitem__, default=None)

    def _fits(self, question: str, due: Line, likeness: float) -> bool:
        if not (due.agrees or due.then):
            return likeness >= _ALIKE
        wants_a_fact = OPEN_QUESTION.search(question) and not OPEN_QUESTION.search(due.asked or "")
        alike = likeness >= _ALIKE and not (due.agrees and wants_a_fact)
        return alike or self._seeks_consent(question, due)

    def _next_in_order(self, question: str) -> Line | None:
        """A bare yes is left out where it would answer something that the customer never agreed to."""
        while self._unsaid:
            line = self._unsaid[0]
            bare_yes = line.agrees and line.asked is not None and len(terms_of(line.text)) <= _SHORT_ANSWER
            fits = self._seeks_consent(question, line) if question else line not in self._passed_over
            if fits or not bare_yes:
                return line
            del self._unsaid[0]
        return None

    def _waiting(self, done: Counter[str]) -> Line | None:
        """The latest message on which the recorded agent had acted by now, and this one has not."""
        if self._by_any_route:
            last = next((line for line in reversed(self._said) if line.then), None)
            return last if last and self._done_before[last] == done.total() else None
        owed = Counter(name for line in self._said for name in line.then) - done
        return next((line for line in reversed(self._said) if owed.keys() & line.then), None)

    def _answers_at_hand(self) -> list[Line]:
        """The answers to come before the customer next changes the subject, and facts that it has given."""
        ahead = []
        for line in self._unsaid:
            if not line.asked:
                break
            ahead.append(line)
        return ahead + [line for line in self._said[1:] if line.asked and not (line.agrees or line.then)]

    def _request(self, question: str) -> Line:
        """What the customer has said that bears most on the question. It is the opening, if nothing does."""
        terms = set(terms_of(question))
        told = (line for line in self._said if line is self._lines[0] or not line.agrees)
        return max(told, key=lambda line: len(terms.intersection(terms_of(line.text))))

    def _seeks_consent(self, question: str, line: Line) -> bool:
        """Whether it asks for a go-ahead on what the customer wanted by that line, and on nothing new."""
        if question == line.asked:
            return True
        so_far = self._lines[: self._lines.index(line) + 1]
        wanted = " ".join(each.wanted for each in so_far)
        tools = [terms_of(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)) for name in line.then]
        known = set(terms_of(wanted)).union(*tools)
        if _about_another(question, wanted):
            return False
        if _SOMETHING_ELSE.search(question) and not _SOMETHING_ELSE.search(line.asked or ""):
            return known.issuperset(terms_of(question))
        question = " ".join(filter(is_question, sentences(question)))
        terms = set(terms_of(question))
        new = terms - known
        if CONFIRMS.search(question) and not OPEN_QUESTION.search(question):
            return sum(len(term) >= 5 for term in new) <= max(1, 0.67 * len(terms))  # short words say little
        if OPEN_QUESTION.search(question) and not OPEN_QUESTION.search(line.asked or ""):
            return False
        names_it = any(tool and tool[0] in terms for tool in tools)
        return (line.agrees or bool(OFFERS.search(question))) and (names_it or len(new) <= 0.3 * len(terms))

    def _likeness(self, question: str, line: Line) -> float:
        """From 0 to 1. A term counts for less, the more of the recorded questions have it."""
        if not line.asked or _about_another(question, line.asked):
            return 0.0
        terms, theirs = set(terms_of(question)), set(terms_of(line.asked))
        shared = terms & theirs.union(terms_of(line.text))

        def weight(some: set[str]) -> float:
            return sum(1 / max(self._frequency[term], 1) for term in some)

        return weight(shared) / math.sqrt(weight(terms) * weight(theirs | shared)) if shared else 0.0

    @cached_property
    def _frequency(self) -> Counter[str]:
        return Counter(term for line in self._lines for term in set(terms_of(line.asked or "")))

    def _yes(self, question: str) -> str:
        """In the conversation's own language, where that shows."""
        said = YES.search(" ".join([question, *(line.text for line in self._lines if line.agrees)]))
        return said[0].capitalize() if said else "Yes"


def _lines_of(case: Case) -> list[Line]:
    """The customer waits only for actions that the case wants, which an edit may have changed."""
    prompts, exchanges = prompts_of(case), case.exchanges or []
    if len(exchanges) == len(prompts):
        lines = [Line(text, each.asked, each.then) for text, each in zip(prompts, exchanges, strict=True)]
    else:
        lines = [Line(text) for text in prompts]
    if case.expect.get("actions") is None:
        return lines
    usual = behaviours(case.expect["actions"])[0]
    wanted = [action.name for action in wanted_actions(usual) if not action.optional]
    for line in lines:
        taken, line.then = line.then, []
        for name in taken:
            if name in wanted:
                wanted.remove(name)
                line.then.append(name)
    _place(wanted, lines)
    return lines


def _place(actions: list[str], lines: list[Line]) -> None:
    """Actions with no recorded place follow the last yes. After any refusal, nothing says what was agreed."""
    if actions and not any(refuses(line.text) for line in lines[1:]):
        last = next((line for line in reversed(lines) if agrees(line.text)), lines[-1])
        last.then = [*last.then, *actions]


def _about_another(question: str, known: str) -> bool:
    """Whether it has, say, "order 8" where all that is known is "order 7"."""
    asked, had = _numbered(question), _numbered(known)
    things = {thing for thing, _ in had}
    numbers = set(terms_of(known))
    return any(thing in things and number not in numbers for thing, number in asked)


def _numbered(text: str) -> set[tuple[str, str]]:
    pairs = pairwise(terms_of(text))
    return {(thing, number) for thing, number in pairs if thing.isalpha() and not number.isalpha()}


def left_unsaid(recorded: list[str], said: list[str]) -> str | None:
    """The last recorded request, if a simulated user stopped before it got that far."""
    requests = [place for place, text in enumerate(recorded) if place and not _only_answers(text)]
    if not requests or len(said) > requests[-1]:
        return None
    last = recorded[requests[-1]]
    new = set(terms_of(last)) - set(terms_of(recorded[0]))
    got_there = new and len(new.intersection(terms_of(" ".join(said)))) >= 0.6 * len(new)
    return None if got_there else last


def _only_answers(text: str) -> bool:
    """Whether it is a yes, a no or a goodbye, which a customer needn't say unless the agent calls for it."""
    if "?" in text:
        return False
    said_so = agrees(text) or refuses(text) or bool(_GOODBYE.search(text))
    return said_so and len(terms_of(text)) <= _SHORT_ANSWER
