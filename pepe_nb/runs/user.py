"""Who plays the customer after a conversation's opening message."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from pepe_nb.agents.player import Clients
from pepe_nb.errors import PepeError
from pepe_nb.models.faults import Fault
from pepe_nb.models.model import Model
from pepe_nb.recording.threads import call_any
from pepe_nb.recording.turn import describe
from pepe_nb.traces.message import Message
from pepe_nb.traces.step import Step
from pepe_nb.traces.trace import Trace

_END = "[END]"
# It gets the customer's own words alone: the recorded replies and the checks would give the answer away.
_INSTRUCTIONS = f"""You play a customer who is talking to an assistant. You are never the assistant.

The customer had this conversation once before. These were their messages then, in order:
{{script}}

Want what they wanted, and know only the facts that they gave. Answer what the assistant asks you now,
even if it comes in another order. If you are asked for something that is not in those messages, say that
you don't have it. Ask for nothing new, and accept only what they accepted.

Write your next message and nothing else. Once all is done or finally refused, write only {_END}"""


@dataclass
class User:
    """One try's customer: the recorded messages, or a model or a function in their place.

    Attributes:
        spent: The model's usage, which counts towards budgets but is no cost of the agent's.
    """

    recorded: list[str]
    actor: Model | Callable[..., Any] | None = None
    max_turns: int | None = None
    spent: list[Step] = field(default_factory=list)
    _leaving: bool = False

    @property
    def most_turns(self) -> int:
        return (self.max_turns or 2 * len(self.recorded) + 6) if self.actor else len(self.recorded)

    async def next(self, turns: list[Trace], clients: Clients, repeat: int) -> str | None:
        """The next message, or None to stop."""
        if self.actor is None:
            return self.recorded[len(turns)] if len(turns) < len(self.recorded) else None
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
        return said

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
