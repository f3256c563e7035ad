"""A session's turns in order."""

from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import sha256
from typing import Any

from pepe_nb.jsonio import digest
from pepe_nb.traces.step import Step
from pepe_nb.traces.trace import Trace

_PREFIX = "conv-"


def conversation_id(*identity: Any) -> str:
    return _PREFIX + digest(*identity)


def session_id(session: str, agent: str | None) -> str:
    """The conversation of a session that was recorded, asked or played by Pepe, wherever it is read."""
    return conversation_id("session", agent, session)


def export_id(trace_id: str) -> str:
    """The id that Pepe's OpenTelemetry export gives the trace that has this one in its database."""
    return sha256(trace_id.encode(errors="replace")).hexdigest()[:32]


def is_conversation_id(key: str) -> bool:
    return key.startswith(_PREFIX)


@dataclass(frozen=True, repr=False)
class Conversation:
    """A session's turns in order, with its system prompt and every tool that was on offer. Displays whole.

    Attributes:
        id: Starts with `conv-`, which tells it from a trace's.
        turns: A `Trace` for each.
    """

    id: str
    turns: list[Trace]

    @property
    def calls(self) -> list[Step]:
        """Every turn's tool calls, in order."""
        return [call for turn in self.turns for call in turn.calls]

    @property
    def system_prompt(self) -> str | None:
        """The first that any turn has."""
        return next((turn.system_prompt for turn in self.turns if turn.system_prompt), None)

    @property
    def tool_schemas(self) -> dict[str, dict[str, Any]]:
        """Every tool that was on offer, by name."""
        return {name: schema for turn in self.turns for name, schema in turn.tool_schemas.items()}

    @property
    def meta(self) -> dict[str, Any]:
        """The source's own fields. Where turns differ, the latest wins."""
        return {key: value for turn in self.turns for key, value in turn.meta.items()}

    def __repr__(self) -> str:
        opening = self.turns[0].prompt if self.turns else None
        return f"Conversation(id={self.id!r}, turns={len(self.turns)}, prompt={opening!r:.70})"

    def __str__(self) -> str:
        from pepe_nb.traces.timeline import conversation_text

        return conversation_text(self)

    def _repr_html_(self) -> str:
        from pepe_nb.traces.timeline import conversation_html

        return conversation_html(self)


def as_one(turns: Sequence[Trace], id: str) -> Trace:
    """Turns as the one Trace that checks are applied to.

    Later prompts are steps of the kind `user`, and the reply is the last turn's. One turn that
    failed, or whose calls can't be seen, makes the whole so.
    """
    first, last = turns[0], turns[-1]
    whole = Conversation(id, list(turns))
    steps: list[Step] = []
    for turn in turns:
        if turn is not first:
            steps.append(Step("user", text=turn.prompt, at=turn.at))
        steps += turn.steps
        if turn.lacks_reply_step:
            steps.append(Step("assistant", text=turn.reply))

    def total(key: str) -> Any:
        amounts = [getattr(turn, key) for turn in turns]
        return None if None in amounts else sum(amounts)

    failed = (turn for turn in turns if turn.outcome != "ok")
    worst = next((turn for turn in turns if turn.problem), None) or next(failed, last)
    return Trace(
        id=id,
        at=first.at,
        agent=first.agent,
        source=first.source,
        session=first.session,
        project=first.project,
        prompt=first.prompt,
        reply=last.reply,
        steps=steps,
        outcome=worst.outcome,
        error=worst.error,
        finish=worst.finish,
        model=last.model,
        seconds=total("seconds"),
        tokens_in=total("tokens_in"),
        tokens_out=total("tokens_out"),
        cost=total("cost"),
        cost_estimated=any(turn.cost_estimated for turn in turns),
        cached=all(turn.cached for turn in turns),
        refused=any(turn.refused for turn in turns),
        tool_schemas=whole.tool_schemas,
        system_prompt=whole.system_prompt,
        meta=whole.meta,
        tool_kinds={name: kind for turn in turns for name, kind in turn.tool_kinds.items()},
        tools_visible=all(turn.tools_visible for turn in turns),
        tools_proven=all(turn.tools_proven for turn in turns),
        prompt_clipped=any(turn.prompt_clipped for turn in turns),
        hidden=any(turn.hidden for turn in turns),
        media=[mark for turn in turns for mark in turn.media],
        conversation=first.conversation,
        earlier=first.earlier,
    )
