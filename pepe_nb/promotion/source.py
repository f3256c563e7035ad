"""The trace or conversation that a case is made from, as checks see it."""

from typing import Any

from pepe_nb.checks.base import Setting
from pepe_nb.promotion.coding import finished_turns, is_coding
from pepe_nb.text import shorten
from pepe_nb.traces.conversation import Conversation, as_one
from pepe_nb.traces.step import Step
from pepe_nb.traces.trace import Trace

Source = Trace | Conversation


def turns_to_keep(source: Source) -> list[Trace]:
    """Without a greeting before the first request, or last words that the agent never got to answer."""
    if isinstance(source, Trace):
        return [source]
    turns = list(source.turns)
    while len(turns) > 1 and not turns[0].prompt and not turns[0].calls:
        del turns[0]
    while len(turns) > 1 and not (turns[-1].reply or turns[-1].calls or turns[-1].problem):
        del turns[-1]
    stopped = any(went_wrong(turn) or not turn.prompt for turn in turns)
    if stopped and ("cwd" in source.meta or is_coding(as_one(turns, source.id), Setting())):
        return finished_turns(turns, Setting())
    return turns


def as_run(source: Source) -> Trace:
    """The one Trace that checks see."""
    return source if isinstance(source, Trace) else as_one(turns_to_keep(source), source.id)


def went_wrong(turn: Trace) -> tuple[str, dict[str, Any]] | None:
    if turn.outcome == "error" and turn.problem:
        return "refused_failed", {"cause": f" ({shorten(turn.error, 160)})" if turn.error else ""}
    if turn.outcome not in ("ok", "error"):
        return "refused_outcome", {"outcome": turn.outcome}
    if turn.problem:
        return "refused_unfinished", {"problem": turn.problem}
    if waiting := [call.name for call in turn.calls if call.status == "unanswered"]:
        return "refused_unfinished", {"problem": f"it was interrupted before {waiting[0]} ran"}
    return None


def own_calls(trace: Trace) -> list[Step]:
    return [call for call in trace.calls if call.ran and not call.nested]


def assertable_tools(trace: Trace) -> list[str]:
    """The tools that a replay can be held to, in order of first use."""
    return list(dict.fromkeys(call.name for call in own_calls(trace) if call.name))
