"""Which conversation a source's session is, and which of its turns a trace is."""

from pepe_nb.importers.base import Job
from pepe_nb.importers.ledger import Ledger
from pepe_nb.traces.conversation import conversation_id
from pepe_nb.traces.values import is_unique


class Sessions:
    def __init__(self, job: Job) -> None:
        self._job, self._known = job, Ledger()
        self.close = self._known.close

    def place(
        self,
        session: str | None,
        trace_id: str,
        said: tuple[str | None, str | None],
        conversation: str | None = None,
        at_least: int = 1,
    ) -> tuple[str, int]:
        """A turn's conversation and number. `said` is its prompt and reply.

        A name such as "1" means something only in its file, so there the first turn tells which it is.
        Two that open alike share those turns, and the later one goes on as a conversation of its own.
        """
        known, local = self._known, session is not None and not is_unique(session)
        here = f"{self._job.file} " if local else ""
        if conversation is None:
            conversation = known.get(f"{here}{session}") if local else session and conversation_id(session)
        conversation = conversation or conversation_id(trace_id)
        if (place := known.get(f"turn {trace_id}")) is None:
            number = max(at_least, (known.get(here + conversation) or 0) + 1)
            if local and number > 1 and self._is_taken(conversation, number, trace_id, said):
                conversation = conversation_id(trace_id)
            known.put(f"turn {trace_id}", place := (conversation, number))
        conversation, number = place
        known.put(here + conversation, max(number, known.get(here + conversation) or 0))
        if local:
            known.put(f"{here}{session}", conversation)
        return conversation, number

    def _is_taken(
        self, conversation: str, number: int, trace_id: str, said: tuple[str | None, str | None]
    ) -> bool:
        """Whether that turn is another, and not this one before it had ended."""
        mine, shelf = _hashes(said), self._job.shelf
        if (theirs := self._known.get(key := f"{conversation} {number}")) is None:
            stored = shelf and shelf.turn(trace_id, conversation, number)
            if stored and stored.id == trace_id:
                return stored.conversation == conversation_id(trace_id)
            self._known.put(key, theirs := _hashes((stored.prompt, stored.reply)) if stored else mine)
        return any(one != other for one, other in zip(mine, theirs, strict=True) if one and other)


def _hashes(said: tuple[str | None, str | None]) -> tuple[int, ...]:
    return tuple(hash(text or "") for text in said)
