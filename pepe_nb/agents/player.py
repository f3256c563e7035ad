"""What the runner needs from any kind of agent."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Hashable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from typing import Any, TypeVar

from pepe_nb.checks.actions import wanted_actions
from pepe_nb.checks.grading import assertions_of
from pepe_nb.errors import PepeError
from pepe_nb.models.client import Cache, Client
from pepe_nb.models.model import Model
from pepe_nb.notes import Note
from pepe_nb.recording.returned import is_plumbing
from pepe_nb.recording.turn import Turn
from pepe_nb.suites.case import Case, RecordedCall, earlier_of
from pepe_nb.tools.environment import ToolRules, TryEnvironment
from pepe_nb.tools.kinds import ACTION
from pepe_nb.tools.recordings import Recordings
from pepe_nb.tools.results import set_result
from pepe_nb.tools.tool import Runnable
from pepe_nb.traces.message import Earlier
from pepe_nb.traces.step import Step, reports_error

T = TypeVar("T")
NO_MODEL = "default"  # the label where the agent chooses its own model; pandas would drop a missing one
OR_LET_IT_RUN = (
    "or give each try something to act on with environment= (--environment); "
    'or let it run with tool_results="live" (--tool-results live).'
)


def environment_for(case: Case | None, rules: ToolRules) -> TryEnvironment:
    """A new one for a try at this case."""
    if case is None:
        return TryEnvironment(rules)
    earlier = [call for message in earlier_of(case) for call in message.calls] if case.context else []
    recordings = Recordings(
        [_as_step(call) for call in case.tool_results or ()],
        [call for call in earlier if call.text is not None and call.status == "ok"],
        [_as_step(call) for call in case.borrowed_results or ()],
    )
    declared = dict.fromkeys(_expected_actions(case), ACTION) | (case.tool_kinds or {})
    return TryEnvironment(rules, recordings, case.tool_schemas, declared)


def _as_step(call: RecordedCall) -> Step:
    set_result(step := Step("tool", call.name, args=call.args, clipped=call.clipped), call.result)
    step.status = "error" if call.error or reports_error(step.text) else "ok"
    step.reason = "raised" if call.error and call.raised else None
    return step


def _expected_actions(case: Case) -> list[str]:
    return [action.name for action in wanted_actions(case.expect.get("actions") or [])]


def tools_used(case: Case) -> set[str]:
    """The tools that a case recorded, expects or had on offer. A framework's hand-off is none."""
    recorded = {call.name for call in case.tool_results or () if not is_plumbing(call.name, call.result)}
    expected = [name for key, name in assertions_of(case.expect) if key == "tool_called"]
    handoffs = {call.name for call in case.tool_results or ()} - recorded
    return {*recorded, *expected, *_expected_actions(case), *(case.tool_schemas or ())} - handoffs


def needs_earlier(case: Case | None, earlier: Earlier) -> bool:
    """Whether the first turn can't be played without these. A conversation's greeting is no loss."""
    greeted = case and case.is_conversation
    return any(not greeted or said.role == "user" or said.calls for said in earlier)


def refusal(who: str, tools: Iterable[str], first_choice: str) -> PepeError:
    """For tools that may act, and that we can't keep from running."""
    return PepeError(
        f"{who} would really run {', '.join(sorted(tools))}, and we can't hold that back. {first_choice}; "
        f"or, if it changes nothing, say so with ws.mark_tools(lookups=[...]); {OR_LET_IT_RUN}"
    )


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
ToolFinder = Callable[[str], Runnable | None]  # by name


class Player(ABC):
    """An agent on one model, ready to play. It must pickle, to reach an executor's workers.

    Attributes:
        label: Its model's name in results.
        model: The model that we call for it; None if it makes its own calls.
        no_cache: Why `cache=True` can't work for it, if it can't.
        versioned: Whether its fingerprint changes whenever it does.
    """

    name: str
    label: str
    model: Model | None = None
    no_cache: str | None = None
    versioned = True

    @property
    def takes_the_machine(self) -> bool:
        """Whether it uses every core, so that cases must take turns."""
        return False

    def check(self, cases: Sequence[Case], rules: ToolRules) -> list[Note]:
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
    def session(
        self, case: Case | None, repeat: int, environment: TryEnvironment, clients: Clients
    ) -> AbstractAsyncContextManager[Answerer]:
        """One try at a case, or at none for `ws.ask`. The answerer is called for each turn, in order."""

    def tools(self, environment: TryEnvironment, clients: Clients) -> AbstractAsyncContextManager[ToolFinder]:
        """Its tools, for us to call without it."""
        return nullcontext(lambda name: None)
