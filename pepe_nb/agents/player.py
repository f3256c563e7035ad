"""What the runner needs from any kind of agent."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Hashable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, TypeVar

from pepe_nb.checks.kinds import ToolKinds
from pepe_nb.models.client import Cache, Client
from pepe_nb.models.model import Model
from pepe_nb.recording.turn import Turn
from pepe_nb.suites.case import Case
from pepe_nb.traces.message import Earlier

T = TypeVar("T")
NO_MODEL = "default"  # the label where the agent chooses its own model; pandas would drop a missing one


@dataclass(frozen=True, slots=True)
class Scene:
    """What holds for every turn of one try at a case. Each turn's prompt and context are on its `Turn`."""

    case: Case | None = None  # None for `ws.ask`
    repeat: int = 1
    tool_results: str = "live"
    kinds: ToolKinds = field(default_factory=ToolKinds)

    def needs(self, earlier: Earlier) -> bool:
        """Whether the first turn can't be played without these. A conversation's greeting is no loss."""
        greeted = self.case and self.case.is_conversation
        return any(not greeted or said.role == "user" or said.calls for said in earlier)


class Clients:
    """What one run keeps open. Agents on the same model share a client, and so its rate limit."""

    def __init__(self, cache: Cache | None) -> None:
        self._cache = cache
        self._open: dict[Model, Client] = {}
        self._shared: dict[Hashable, asyncio.Future[Any]] = {}
        self._holders: list[asyncio.Task[None]] = []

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

    async def shared(self, key: Hashable, opener: Callable[[], AbstractAsyncContextManager[T]]) -> T:
        """Something that is opened once and closed with the run. A failure to open it stands for the run."""
        if key not in self._shared:
            self._shared[key] = asyncio.get_running_loop().create_future()
            self._holders.append(asyncio.create_task(_hold(opener, self._shared[key])))
        opened: T = await asyncio.shield(self._shared[key])
        return opened

    async def close(self) -> None:
        for holder in self._holders:
            holder.cancel()
        await asyncio.gather(*self._holders, return_exceptions=True)
        for client in self._open.values():
            await client.close()


async def _hold(opener: Callable[[], AbstractAsyncContextManager[T]], opened: asyncio.Future[T]) -> None:
    """A task of its own, since anyio's scopes must end where they began, and a case's deadline must not."""
    try:
        async with opener() as thing:
            opened.set_result(thing)
            with suppress(asyncio.CancelledError):  # so that it closes in the ordinary way
                await asyncio.Event().wait()
    except Exception as error:
        if not opened.done():
            opened.set_exception(error)
            opened.exception()  # whoever waited may have timed out, and asyncio would log that
    finally:
        opened.cancel()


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
