"""Threads for code that may block, and carrying the open try into threads that the user's code starts."""

import asyncio
import functools
import inspect
import os
import queue
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar, copy_context
from typing import Any, TypeVar

T = TypeVar("T")
Job = Callable[[], None]
_IDLE_SECONDS = 2.0
_idle: list["queue.SimpleQueue[Job]"] = []
_original_start, _patch_lock = threading.Thread.start, threading.RLock()
_patched: list[tuple[type, str, Any, Any]] = []
_carrying = 0
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)  # threads don't survive a fork

# The thread that the user's code started, which may live on to serve others.
users_thread: ContextVar[threading.Thread | None] = ContextVar("users_thread", default=None)
CARRIED: list[ContextVar[Any]] = []  # the variables that `carrying` passes on; None is their blank


class OwnThread:
    """One thread for a try's blocking code, since a sqlite3 connection works only where it was made."""

    def __init__(self) -> None:
        self.free, self.ended = threading.Lock(), False
        self.jobs: queue.SimpleQueue[Job | None] = queue.SimpleQueue()
        _start(self._work)

    def end(self, last: Job) -> None:
        self.ended = True
        self.jobs.put(last)
        self.jobs.put(None)

    def _work(self) -> None:
        while job := self.jobs.get():
            job()


own_thread: ContextVar[OwnThread | None] = ContextVar("own_thread", default=None)


async def in_thread(function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    """Like `asyncio.to_thread`, but a call that never returns takes no other's place and can't block exit.

    It uses `own_thread`, where that is set and free.
    """
    loop, context = asyncio.get_running_loop(), copy_context()
    done: asyncio.Future[tuple[Any, BaseException | None]] = loop.create_future()
    own = own_thread.get()
    if own and (own.ended or not own.free.acquire(blocking=False)):
        own = None

    def deliver(outcome: tuple[Any, BaseException | None]) -> None:
        if not done.cancelled():
            done.set_result(outcome)

    def job() -> None:
        outcome: tuple[Any, BaseException | None]
        try:
            outcome = context.run(function, *args, **kwargs), None
        except BaseException as error:
            outcome = None, error
        if own:
            own.free.release()
        with suppress(RuntimeError):  # the loop has closed, so nobody is waiting
            loop.call_soon_threadsafe(deliver, outcome)

    try:
        (own.jobs if own else _idle.pop()).put(job)
    except IndexError:
        _start(_work, job)
    value, error = await done
    if error is not None:
        raise error
    return value  # type: ignore[no-any-return]


async def call_any(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a sync or async function without blocking the loop."""
    if inspect.iscoroutinefunction(function):
        return await function(*args, **kwargs)
    value = await in_thread(function, *args, **kwargs)
    return await value if inspect.isawaitable(value) else value


def _start(work: Callable[..., None], *args: Any) -> None:
    _original_start(threading.Thread(target=work, args=args, name="pepe_nb worker", daemon=True))


def _work(job: Job) -> None:
    inbox: queue.SimpleQueue[Job] = queue.SimpleQueue()
    while True:
        job()
        _idle.append(inbox)
        try:
            job = inbox.get(timeout=_IDLE_SECONDS)
        except queue.Empty:
            try:
                _idle.remove(inbox)
                return
            except ValueError:  # it was taken just now, so a job is on its way
                job = inbox.get()


@contextmanager
def carrying() -> Iterator[None]:
    """While any such block is open, new threads and thread pool jobs inherit the variables in `CARRIED`.

    Tasks inherit context variables but threads don't, and there is no hook for it. So `Thread.start`
    and `ThreadPoolExecutor.submit` are wrapped, and put back when the last block ends.
    """
    global _carrying
    with _patch_lock:
        _carrying += 1
        if _carrying == 1:
            _patch()
    try:
        yield
    finally:
        with _patch_lock:
            _carrying -= 1
            while not _carrying and _patched:
                owner, name, original, ours = _patched.pop()
                if getattr(owner, name) is ours:  # else another library has wrapped ours since
                    setattr(owner, name, original)


def _carried() -> dict[ContextVar[Any], Any]:
    return {variable: value for variable in CARRIED if (value := variable.get()) is not None}


def _bound(function: Callable[..., Any], values: dict[ContextVar[Any], Any]) -> Callable[..., Any]:
    def run(*args: Any, **kwargs: Any) -> Any:
        tokens = [variable.set(value) for variable, value in values.items()]
        try:
            return function(*args, **kwargs)
        finally:
            for token in tokens:
                token.var.reset(token)

    return run


def _patch() -> None:
    start = threading.Thread.start
    submit: Callable[..., Any] = ThreadPoolExecutor.submit

    @functools.wraps(start)
    def start_carrying(thread: threading.Thread) -> None:
        if values := _carried():
            thread.run = _bound(thread.run, values | {users_thread: thread})  # type: ignore[method-assign]
        start(thread)

    @functools.wraps(submit)
    def submit_carrying(pool: ThreadPoolExecutor, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not (values := _carried()):
            return submit(pool, function, *args, **kwargs)
        job = _bound(function, values | {users_thread: users_thread.get()})
        # A thread that the pool starts now will serve other turns too, so it inherits nothing.
        return _bound(submit, dict.fromkeys(values))(pool, job, *args, **kwargs)

    for owner, name, ours in (
        (threading.Thread, "start", start_carrying),
        (ThreadPoolExecutor, "submit", submit_carrying),
    ):
        _patched.append((owner, name, getattr(owner, name), ours))
        setattr(owner, name, ours)
