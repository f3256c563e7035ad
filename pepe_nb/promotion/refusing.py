"""Why a run can't become a case."""

from typing import Any

from pepe_nb.errors import PepeError
from pepe_nb.notes import Note
from pepe_nb.promotion.source import Source, turns_to_keep, went_wrong
from pepe_nb.traces.trace import Trace
from pepe_nb.wording import WORDING


class Refused(PepeError):
    """A run can't become a case.

    Attributes:
        note: Its code says which reason, and its subject is the run's id.
        why: The reason alone, without advice that is meant for Python or the command line.
    """

    def __init__(self, note: Note) -> None:
        do, what, *_ = WORDING[note.code]
        self.note, self.why = note, what.format(subject=note.subject, **dict(note.facts))
        super().__init__(f"{self.why} {do}".strip())


def refusal(
    source: Source, prompt: str | None = None, *, failure: bool = False, vouched: bool = False
) -> Note | None:
    """Why this can't be promoted, or None if it can.

    Args:
        failure: The caller says what should have happened, so the run need not have gone well.
        vouched: A person has labelled it good, which wins over its source's verdict.
    """
    turns = turns_to_keep(source)
    for number, turn in enumerate(turns):
        problem = _unplayable(turn, None if number else prompt)
        if problem := problem if failure else went_wrong(turn) or problem:
            code, facts = problem
            where = "" if len(turns) == 1 else f"in turn {turn.turn or number + 1}, "
            return Note(code, source.id, where=where, **facts)
    if not turns:
        return Note("refused_no_prompt", source.id, where="")
    every_turn = [source] if isinstance(source, Trace) else source.turns
    if not (failure or vouched) and any(turn.verdict and turn.verdict.label == "bad" for turn in every_turn):
        return Note("refused_bad_label", source.id)
    return None


def _unplayable(turn: Trace, prompt: str | None) -> tuple[str, dict[str, Any]] | None:
    if not (prompt or turn.prompt):
        return "refused_no_prompt", {}
    return ("refused_clipped", {}) if turn.prompt_clipped and not prompt else None
