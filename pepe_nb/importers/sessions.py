"""Which conversation a source's session is, and which of its turns a trace is."""

from pepe_nb.importers.base import Job
from pepe_nb.importers.ledger import Ledger
from pepe_nb.traces.conversation import conversation_id
from pepe_nb.traces.values import is_unique


class Sessions:
    def __init__(self, job: Job) -> None:
        self._job, self._known = job, Ledger()
        self.close = self._known.close

    def conversation(self, session: str, trace_id: str) -> str:
        """A name such as "1" means something only in its file, so there the first trace tells which it is."""
        if is_unique(session):
            return conversation_id(session)
        key = f"{self._job.file} {session}"
        if (found := self._known.get(key)) is None:
            self._known.put(key, found := conversation_id(trace_id))
        return str(found)

    def turn(self, conversation: str, trace_id: str, at_least: int = 1) -> int:
        """The next number in the conversation, or the one that this trace already has."""
        if (number := self._known.get(f"turn {trace_id}")) is None:
            number = max(at_least, (self._known.get(conversation) or 0) + 1)
            self._known.put(conversation, number)
            self._known.put(f"turn {trace_id}", number)
        return int(number)
