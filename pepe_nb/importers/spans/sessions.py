"""Which conversation each of an import's turns is in, and its place there. Exports list them in any order."""

from collections import defaultdict
from collections.abc import Callable

from pepe_nb.importers.spans import conventions
from pepe_nb.importers.spans.span import Span
from pepe_nb.traces.conversation import conversation_id
from pepe_nb.traces.trace import Trace
from pepe_nb.traces.values import is_unique


class Sessions:
    """Traces are known by their numbers, and a turn is a list of those.

    Attributes:
        names: The session of each trace that has one.
    """

    def __init__(self, read: Callable[[list[int]], Trace | None]) -> None:
        self.names: dict[int, str] = {}
        self._read = read
        self._seen: dict[int, tuple[int, int]] = {}

    def add(self, number: int, file: int, spans: list[Span]) -> None:
        if (name := conventions.session(spans)) and any(
            conventions.kind_of(span.attributes) for span in spans
        ):
            self.names[number] = name
            self._seen[number] = min((span.start for span in spans if span.start), default=0), file

    def places(self, turns: list[list[int]]) -> dict[int, tuple[str, int]]:
        """The conversation's id and the turn's number, by each turn's first trace."""
        sessions: dict[tuple[str, int | None], list[list[int]]] = defaultdict(list)
        for turn in sorted(
            (turn for turn in turns if turn[0] in self.names), key=lambda turn: self._seen[turn[0]]
        ):
            name = self.names[turn[0]]
            sessions[name, None if is_unique(name) else self._seen[turn[0]][1]].append(turn)
        conversations: dict[str, list[int]] = defaultdict(list)
        for (name, file), members in sessions.items():
            opening = () if file is None else _opening(next(filter(None, map(self._read, members)), None))
            conversations[conversation_id(name, *opening)] += (turn[0] for turn in members)
        return {
            number: (conversation, place)
            for conversation, numbers in conversations.items()
            for place, number in enumerate(sorted(numbers, key=self._seen.__getitem__), 1)
        }


def _opening(trace: Trace | None) -> list[str | None]:
    """The first exchange. It tells apart two sessions called "1", and is the same in every part of one."""
    if trace is None:
        return []
    said = [message for message in (*trace.earlier, *trace.messages()) if message.text]
    asked = next((index for index, message in enumerate(said) if message.role == "user"), 0)
    return [message.text for message in said[asked : asked + 2]]
