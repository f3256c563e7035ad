"""What a try's tools work on: the case's recordings, or a fresh copy of the real thing."""

import asyncio
import inspect
import os
import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    ExitStack,
    asynccontextmanager,
    contextmanager,
    nullcontext,
    suppress,
)
from contextvars import Context, ContextVar, copy_context
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pepe_nb.errors import Fault, PepeError, describe
from pepe_nb.tools.kinds import ACTION, Kind, ToolKinds
from pepe_nb.tools.originals import before_each_write, is_real, last_write
from pepe_nb.tools.recordings import Playback, Recordings
from pepe_nb.tools.states import read_state
from pepe_nb.tools.threads import CARRIED, OwnThread, call_any, carrying, in_thread, own_thread
from pepe_nb.traces.step import Step

_LEAVING_SECONDS = 60.0
_ABANDONED_SECONDS = 5.0  # for one that is still opening when its try ends
_REQUIRED: Any = object()
_EXAMPLE = "a function of the case that gives a context manager, such as one under @contextlib.contextmanager"

current: ContextVar["TryEnvironment | None"] = ContextVar("pepe_nb_environment", default=None)
CARRIED.append(current)
_open: set["TryEnvironment"] = set()


@dataclass(frozen=True)
class Environment:
    """A fresh copy of what an agent's tools work on, for each try. With one, all the tools really run.

    Example:
        ws.run("shop", agent=support, environment=pn.Environment(open_shop, state=Shop.as_dict))

    Attributes:
        open: Given the case, it returns a context manager, sync or async. Tools get what that yields
            from `pn.environment()`.
        state: Given what was yielded, it returns what the `state` check compares: data that JSON can
            hold, a `sqlite3.Connection`, or the `Path` of a folder or SQLite file. It may be async.
    """

    open: Callable[[Any], Any]
    state: Callable[[Any], Any] | None = None

    def __post_init__(self) -> None:
        if not callable(self.open) or isinstance(
            self.open, AbstractContextManager | AbstractAsyncContextManager
        ):
            raise PepeError(f"An environment is {_EXAMPLE}, or a pn.Copy, and not {self.open!r:.60}.")
        if not (self.state is None or callable(self.state)):
            raise PepeError("An environment's state is a function of what it yields.")

    @property
    def label(self) -> str:
        return str(getattr(self.open, "__qualname__", type(self.open).__name__))

    def redirected(self, text: str, value: Any) -> str:
        """Text that is meant for the real thing, such as a server's argument, aimed at this copy of it."""
        return text.replace("{environment}", str(value))

    @property
    def originals(self) -> list[Path]:
        """What it is a copy of, which no tool may write."""
        return []


def environment(default: Any = _REQUIRED) -> Any:
    """Inside a tool or an agent: what this try's environment yielded.

    Args:
        default: What to use where there is no environment, as in production. Without it, that is an error.
    """
    here = current.get()
    if here and here.rules.environment:
        if here not in _open:
            raise PepeError("this try's environment is not open")
        here.asked += 1
        if isinstance(default, str | Path):
            here.rules.real_files.add(Path(default))
        return here.value
    if here is None and _open:  # the default may be the real thing
        raise PepeError("pn.environment() was called from a thread that belongs to no try")
    if default is _REQUIRED:
        raise PepeError(
            "pn.environment() needs a run with environment= (--environment). "
            "For use outside one, give it a default: pn.environment(default)."
        )
    return default


@dataclass(frozen=True)
class ToolRules:
    """Which tools really run, and on what. It is the same for a whole run.

    Attributes:
        real_files: Those that tools have given `pn.environment` as their default.
    """

    tool_results: str = "live"
    kinds: ToolKinds = field(default_factory=ToolKinds)
    environment: Environment | None = None
    real_files: set[Path] = field(default_factory=set)

    def __post_init__(self) -> None:
        if self.environment and self.tool_results in ("safe", "recorded"):
            raise PepeError(
                f'In an environment every tool runs, and tool_results="{self.tool_results}" keeps them '
                "from running. Leave one of the two out."
            )

    @property
    def holds_actions(self) -> bool:
        return self.tool_results != "live" and not self.environment

    @property
    def guards(self) -> bool:
        """Whether the real thing is to be kept from the agent's actions."""
        return self.tool_results != "live" or bool(self.environment)

    def lets_run(self, kind: Kind) -> bool:
        if not self.holds_actions:
            return True
        return kind.sure and (self.tool_results == "auto" or (self.tool_results == "safe" and kind.stated))


class TryEnvironment:
    """One try's environment. Every call of a tool passes through `call`.

    Attributes:
        schemas: The description and parameters of each tool. Like `declared`, their kinds, the case's
            are there from the start, and the agent adds its own.
        value: What the user's context manager yielded.
        asked: How often `pn.environment()` has given that.
        aimed: The agent or its servers were given it, so its tools needn't ask.
        process: The one that it was made in. A forked child can reach the value, but its calls are lost.
        running: The name of each call that has begun and not yet ended.
    """

    def __init__(
        self,
        rules: ToolRules,
        recordings: Recordings | None = None,
        schemas: Mapping[str, Mapping[str, Any]] | None = None,
        declared: Mapping[str, str] | None = None,
    ) -> None:
        self.rules, self.recordings = rules, recordings or Recordings()
        self.schemas, self.declared = dict(schemas or {}), dict(declared or {})
        self.value: Any = None
        self.asked, self.aimed = 0, False
        self._harm: Fault | None = None
        self._at_first = self._last_writes()
        self.process = os.getpid()
        self.running: dict[int, str | None] = {}
        self._playback = Playback(self.recordings, self._acts, rules.kinds.rejected, self.schemas)
        self._holder: asyncio.Task[None] | None = None

    def know(self, name: str, kind: str | None, schema: Mapping[str, Any]) -> None:
        """Add what the agent says of a tool, which wins over what the case kept."""
        self.schemas[name] = {
            **self.schemas.get(name, {}),
            **{key: part for key, part in schema.items() if part},
        }
        if kind:
            self.declared[name] = kind

    def kind_of(self, name: str, args: Any = None) -> Kind:
        """Of a call or, without `args`, of a tool."""
        results, schema = self.recordings.results_of(name), self.schemas.get(name)
        return self.rules.kinds.of(name, self.declared.get(name), args=args, schema=schema, results=results)

    def lets_run(self, name: str, args: Any = None) -> bool:
        return not self.rules.holds_actions or self.rules.lets_run(self.kind_of(name, args))

    @contextmanager
    def call(self, step: Step, *, has_code: bool = True, harmless: bool = False) -> Iterator[bool]:
        """Yields whether the caller is to run the real tool. If not, the step already has its result.

        Args:
            has_code: False for a tool that is only a schema.
            harmless: It is ours, and works on a throwaway copy or only where the user allowed it.
        """
        if self._harm:
            raise self._harm
        step.at, began = datetime.now(UTC), time.monotonic()
        self.running[id(step)] = step.name
        try:
            if not (runs := has_code and self._runs(step, harmless)):
                self._playback.answer(step)
                self._say_why_held(step, has_code)
            with self._guarding(step) if self.rules.environment and not harmless else nullcontext():
                yield runs
            if runs:
                self._playback.ran(step)
        except BaseException as error:
            if step.text is None:
                step.status, step.text = "error", f"Error: {describe(error)}"
                step.reason = step.reason or "raised"
            raise
        finally:
            del self.running[id(step)]
            step.seconds = time.monotonic() - began

    @contextmanager
    def _guarding(self, step: Step) -> Iterator[None]:
        """Stop an action that is about to write a real file, or that is found to have written one."""
        assert self.rules.environment
        originals = self.rules.environment.originals

        def refuse(path: Path) -> None:
            mine = id(step) in self.running  # a thread that it started may live on to serve others
            if mine and is_real(path, self.value, originals, set(self.rules.real_files)) and self._acts(step):
                self._harm = Fault(
                    f"{step.name} was stopped before it could write to the real {path}. "
                    "Make it take its path from pn.environment()",
                    "unsafe",
                )
                raise self._harm

        before, asked = self._last_writes(), self.asked
        try:
            with before_each_write(refuse):
                yield
        finally:
            if asked == self.asked and not self.aimed:
                self._look_for_writes(step, before)

    def _look_for_writes(self, step: Step, before: dict[Path, object]) -> None:
        """An older connection shows only in what it has done. A file that others write too proves nothing."""
        for path, stamp in before.items():
            if self._at_first.get(path, stamp) == stamp != last_write(path) and self._acts(step):
                self._harm = Fault(
                    f"{step.name} never asked for its copy, and the real {path} changed while it ran. "
                    "Make it connect to pn.environment()",
                    "unsafe",
                )

    def _last_writes(self) -> dict[Path, object]:
        originals = self.rules.environment.originals if self.rules.environment else []
        return {path: last_write(path) for path in (*originals, *self.rules.real_files)}

    def _runs(self, step: Step, harmless: bool) -> bool:
        auto = self.rules.tool_results == "auto"
        if not self.rules.holds_actions or (auto and harmless):
            return True
        return self.lets_run(step.name or "", step.args) and not (auto and self._playback.knows_better(step))

    def _say_why_held(self, step: Step, has_code: bool) -> None:
        missed = step.status == "unrecorded" or step.data.get("unrecorded")
        if missed and has_code and self.rules.tool_results == "auto":
            kind = self.kind_of(step.name or "", step.args)
            if not (kind.sure or kind.stated):
                step.reason = (
                    f"{step.reason}. It was not run, since it may act; if it changes nothing, "
                    f"say so with ws.mark_tools(lookups=[{step.name!r}])"
                )

    def _acts(self, step: Step) -> bool:
        return self.kind_of(step.name or "", step.args).kind == ACTION

    def redirected(self, text: str) -> str:
        assert self.rules.environment
        return self.rules.environment.redirected(text, self.value)

    async def state(self) -> Any:
        """How things stand in the user's environment, as JSON data."""
        assert self.rules.environment and self.rules.environment.state
        try:
            return await in_thread(read_state, await call_any(self.rules.environment.state, self.value))
        except Exception as error:
            raise PepeError(f"the environment's state could not be read: {describe(error)}") from error

    @asynccontextmanager
    async def opened(self, case: Any) -> AsyncIterator["TryEnvironment"]:
        """Enter the user's environment, if there is one, and make this the current one."""
        with ExitStack() as stack:
            try:
                if self.rules.environment:
                    stack.enter_context(carrying())
                    # What the user's context manager put in context variables is meant for the tools.
                    for variable, value in (await self._enter(case)).items():
                        stack.callback(variable.reset, variable.set(value))
                stack.callback(current.reset, current.set(self))
                yield self
            finally:
                await self.close()
                if self._harm:  # whatever the agent made of it
                    raise self._harm
        if self._holder and not self._holder.done():
            raise PepeError(f"the environment did not close within {_LEAVING_SECONDS:g} s")
        if self._holder and not self._holder.cancelled() and (error := self._holder.exception()):
            raise PepeError(f"the environment failed to close: {describe(error)}") from error

    async def close(self) -> None:
        """Leave the user's environment. A cancellation is passed on only after that."""
        if not self._holder:
            return
        if not self._leaving.is_set():
            self._leave_by = time.monotonic() + (_LEAVING_SECONDS if self in _open else _ABANDONED_SECONDS)
            self._leaving.set()
            if self not in _open and not self._blocking:
                self._holder.cancel()
            _open.discard(self)
        cancelled = None
        while not self._holder.done() and (left := self._leave_by - time.monotonic()) > 0:
            try:
                await asyncio.wait([self._holder], timeout=left)
            except asyncio.CancelledError as error:
                cancelled = error
        if cancelled:
            raise cancelled

    async def _enter(self, case: Any) -> Context:
        entered: asyncio.Future[Context] = asyncio.get_running_loop().create_future()
        self._leaving = asyncio.Event()
        self._blocking = True  # it is opening in a thread, which can't be cancelled
        # A task of its own: a context manager must end where it began, and the try's task may be cancelled.
        self._holder = asyncio.create_task(self._hold(case, entered))
        either: list[asyncio.Future[Any]] = [entered, self._holder]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if not entered.done():
            error = self._holder.exception()
            raise PepeError(f"the environment failed to open: {describe(error or Exception())}") from error
        shared = self.value is not None and any(other.value is self.value for other in _open)
        _open.add(self)
        if shared and self.rules.environment and self.rules.environment.state:
            raise PepeError(
                "the environment gave one object to two tries at once. Make a new one for each, "
                "or let them take turns with concurrency=1 (--concurrency 1)"
            )
        return entered.result()

    async def _hold(self, case: Any, entered: asyncio.Future[Context]) -> None:
        assert self.rules.environment
        own_thread.set(thread := OwnThread())
        current.set(self)
        context, stack = copy_context(), ExitStack()
        try:
            manager = await in_thread(context.run, self.rules.environment.open, case)
            if inspect.isawaitable(manager) and not isinstance(manager, AbstractAsyncContextManager):
                manager = await manager
            if isinstance(manager, AbstractAsyncContextManager):
                self._blocking = False
                async with manager as self.value:
                    entered.set_result(copy_context())
                    with suppress(asyncio.CancelledError):  # so that it closes in the ordinary way
                        await self._leaving.wait()
            elif isinstance(manager, AbstractContextManager):
                self.value = await in_thread(context.run, stack.enter_context, manager)
                entered.set_result(context.copy())
                with suppress(asyncio.CancelledError):
                    await self._leaving.wait()
                await in_thread(context.run, stack.close)
            else:
                raise PepeError(f"it must be {_EXAMPLE}, and it gave {manager!r:.60}")
        except SystemExit as error:  # in a task, it would end the whole loop
            raise PepeError(describe(error)) from error
        finally:
            thread.end(lambda: _close_late(context, stack))


def _close_late(context: Context, stack: ExitStack) -> None:
    """For one that finished opening after its loop had gone. Any other has nothing left to close."""
    with suppress(Exception):
        context.run(stack.close)
