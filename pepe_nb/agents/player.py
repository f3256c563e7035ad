"""What the runner needs from any kind of agent."""

from dataclasses import dataclass, field
from typing import Protocol

from pepe_nb.models.client import Cache, Client
from pepe_nb.models.model import Model
from pepe_nb.suites.case import RecordedCall
from pepe_nb.traces.turn import Turn

NO_MODEL = "default"  # the label where the agent chooses its own model; pandas would drop a missing one


@dataclass(frozen=True, slots=True)
class Question:
    """One turn to play."""

    prompt: str
    history: list[dict[str, str]] = field(default_factory=list)
    repeat: int = 1
    recordings: list[RecordedCall] | None = None  # if given, they answer the calls and no tool runs
    watched: frozenset[str] = frozenset()  # tools that the case says must not be called


class Clients:
    """The model clients of one run. Agents on the same model share one, and so its rate limit."""

    def __init__(self, cache: Cache | None) -> None:
        self._cache = cache
        self._open: dict[Model, Client] = {}

    def __getitem__(self, model: Model) -> Client:
        if model not in self._open:
            client = Client(model, self._cache)
            twins = (other for other in self._open.values() if other.model.name == model.name)
            client.pace = next(twins, client).pace  # agents may differ in temperature alone
            self._open[model] = client
        return self._open[model]

    async def unpaused(self, label: str) -> None:
        for client in list(self._open.values()):
            if client.model.name == label:
                await client.pace.unpaused()

    async def close(self) -> None:
        for client in self._open.values():
            await client.close()


class Player(Protocol):
    """An agent on one model, ready to play turns. It must pickle, to reach an executor's workers."""

    name: str
    label: str  # of its model

    def fingerprint(self) -> str:
        """A hash of the settings that decide how it answers."""

    def secrets(self) -> list[str]: ...

    async def play(self, question: Question, turn: Turn, clients: Clients) -> None:
        """Fill in the turn, or raise."""
