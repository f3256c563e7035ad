"""Who plays the customer after a conversation's opening message."""

import json
from collections import Counter
from collections.abc import Callable
from typing import Any

from pepe_nb.agents.player import Clients
from pepe_nb.checks.actions import acts
from pepe_nb.checks.tools import all_calls
from pepe_nb.errors import Fault, PepeError, describe
from pepe_nb.models.model import Model
from pepe_nb.promotion.customer import question_in
from pepe_nb.runs.script import EXTRA_TURNS, Script, left_unsaid
from pepe_nb.suites.case import Case, prompts_of, setting_for
from pepe_nb.text import shorten
from pepe_nb.tools.kinds import ToolKinds
from pepe_nb.tools.threads import call_any
from pepe_nb.traces.message import Message
from pepe_nb.traces.step import Step
from pepe_nb.traces.trace import Trace

_MARKS = {
    "added": "This turn is not in the recording. The customer repeats what they had said or agreed to.",
    "moved": "The recorded customer said this at another point in the conversation.",
}
_END = "[END]"
# It gets the customer's own words alone: the recorded replies and the checks would give the answer away.
_INSTRUCTIONS = f"""You play a customer who is talking to an assistant. You are never the assistant.

The customer had this conversation once before. These were their messages then, in order:
{{script}}

Want what they wanted, and know only the facts that they gave. Answer what the assistant asks you now,
even if it comes in another order. If you are asked for something that is not in those messages, say that
you don't have it. Ask for nothing new, and accept only what they accepted.

Write your next message and nothing else. Once all is done or finally refused, write only {_END}"""


class Customer:
    """One try's customer: the recorded one, or a model or a function in its place.

    Attributes:
        mark: For the latest message, a step that says so if it did not come as it was recorded.
        spent: The model's usage, which counts towards budgets but is no cost of the agent's.
    """

    def __init__(
        self,
        case: Case,
        kinds: ToolKinds,
        actor: Model | Callable[..., Any] | None = None,
        max_turns: int | None = None,
    ) -> None:
        self.recorded, self._setting = prompts_of(case), setting_for(case, kinds)
        self.actor = actor if case.is_conversation else None
        self._script = Script(case, max_turns) if case.is_conversation and not actor else None
        self.most_turns = len(self.recorded) + (EXTRA_TURNS if self._script else 0)
        if self.actor:
            self.most_turns = max_turns or 2 * len(self.recorded) + 6
        self.mark: Step | None = None
        self.spent: list[Step] = []
        self._done: Counter[str] = Counter()
        self._leaving = False

    async def next(self, turns: list[Trace], clients: Clients, repeat: int) -> str | None:
        """The next message, or None to stop."""
        if self.actor is None:
            return self._from_script(self._script, turns[-1]) if self._script else None
        try:
            if isinstance(self.actor, Model):
                said = await self._from_model(self.actor, turns, clients, repeat)
            else:
                said = await _from_function(self.actor, turns)
        except (Exception, SystemExit) as error:
            scope = error.scope if isinstance(error, Fault) else "case"
            raise Fault(f"the simulated user failed: {describe(error)}", scope) from None
        if said is not None and len(turns) >= (most := self.most_turns):
            raise Fault(f"the simulated user had not stopped after {most} turns; allow more with max_turns=")
        if said is None and (unsaid := left_unsaid(self.recorded, [turn.prompt or "" for turn in turns])):
            raise Fault(
                f"the simulated user left after {len(turns)} of the {len(self.recorded)} recorded turns, "
                f'before it came to "{shorten(unsaid, 100)}"'
            )
        return said

    def _from_script(self, script: Script, turn: Trace) -> str | None:
        for call in all_calls(turn):
            counts = call.name in script.awaited or acts(call, turn, self._setting)
            if counts and call.ran and not self._setting.kinds.rejected(call):
                self._done[call.name or ""] += 1
        text, how = script.next(turn.reply, self._done) or (None, None)
        self.mark = Step("customer", how, _MARKS[how]) if how else None
        if text is None and script.has_no_answer(turn.reply):
            turn.steps.append(Step("customer", "unanswered", question_in(turn.reply)))
        return text

    async def _from_model(
        self, model: Model, turns: list[Trace], clients: Clients, repeat: int
    ) -> str | None:
        if self._leaving:
            return None
        script = json.dumps(self.recorded, ensure_ascii=False, indent=0)
        # The model speaks as the customer, so the roles are swapped. Some APIs want a user to speak first.
        messages = [Message("user", "Hello, how can I help?")]
        for turn in turns:
            messages += [Message("assistant", turn.prompt), Message("user", turn.reply or "(no reply)")]
        answer = await clients[model].ask(
            _INSTRUCTIONS.format(script=script),
            messages,
            repeat=repeat,
            keep=lambda answer: bool(answer.text.strip()) and not answer.problem,
        )
        self.spent.append(answer.usage)
        if answer.problem or answer.message.refused or not answer.text.strip():
            raise PepeError(answer.problem or f"{model.name} gave no message")
        # Words beside the mark may be the "yes" that the agent waits for, so they are sent first.
        self._leaving = _END in answer.text
        return answer.text.replace(_END, "").strip() or None


async def _from_function(function: Callable[..., Any], turns: list[Trace]) -> str | None:
    messages = [
        {"role": role, "content": text or ""}
        for turn in turns
        for role, text in (("user", turn.prompt), ("assistant", turn.reply))
    ]
    said = await call_any(function, messages)
    said = said.get("content", said) if isinstance(said, dict) else said
    if said is not None and not (isinstance(said, str) and said.strip()):
        raise PepeError(f"it returned {said!r:.60}, not the next message or None")
    return said
