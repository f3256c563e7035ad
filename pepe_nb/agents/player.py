"""What the runner needs from any kind of agent."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any

from pepe_nb.checks.kinds import ToolKinds
from pepe_nb.models.client import Cache, Client
from pepe_nb.models.model import Model
from pepe_nb.recording.turn import Turn
from pepe_nb.suites.case import Case

NO_MODEL = "default"  # the label where the agent chooses its own model; pandas would drop a missing one


@dataclass(frozen=True, slots=True)
class Scene:
    """What holds for every turn of one try at a case. Each turn's prompt and context are on its `Turn`."""

    case: Case | None = None  # None for `ws.ask`
    repeat: int = 1
    tool_results: str = "live"
    kinds: ToolKinds = field(default_factory=ToolKinds)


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


Answerer = Callable[[Turn], Awaitable[None]]  # fills in a turn, or raises


class Player(ABC):
    """An agent on one model, ready to play. It must pickle, to reach an executor's workers.

    Attributes:
        label: Its model's name in results.
        model: The model that we call for it; None if it makes its own calls.
        cannot: Why it can't honour an option, for any of `cache`, `recorded` and `safe`.
        doubt: Why its fingerprint might miss a change.
    """

    name: str
    label: str
    model: Model | None = None
    cannot: Mapping[str, str] = MappingProxyType({})
    doubt: str | None = None

    @property
    def takes_the_machine(self) -> bool:
        """Whether it uses every core, so that cases must take turns."""
        return False

    def check(self, scenes: Sequence[Scene]) -> list[str]:
        """Raise if it can't play these safely, before any request. Returns what the user should know."""
        return []

    def start(self) -> None:  # noqa: B027
        """Load what it needs. It may block, and counts against no deadline."""

    def settings(self) -> dict[str, Any]:
        """Its prompt, tools and model settings, as JSON data for `ws.run_config`."""
        return {}

    @abstractmethod
    def fingerprint(self) -> str:
        """A hash of the settings that decide how it answers."""

    @abstractmethod
    def secrets(self) -> list[str]: ...

    @abstractmethod
    def session(self, scene: Scene, clients: Clients) -> AbstractAsyncContextManager[Answerer]:
        """One try at a case. The answerer is called for each turn, in order."""
