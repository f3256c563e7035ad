"""Threads for code that may block, and carrying the open turn into threads that the user's code starts."""

import asyncio
import contextvars
import functools
import inspect
import os
import queue
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any, Protocol, TypeVar

T = TypeVar("T")
_IDLE_SECONDS = 2.0
_idle: list["queue.SimpleQueue[Callable[[], None]]"] = []
_original_start, _patch_lock = threading.Thread.start, threading.RLock()
_patched: list[tuple[type, str, Any, Any]] = []
_carrying = 0
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)  # threads don't survive a fork


async def in_thread(function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    """Like `asyncio.to_thread`, but a call that never returns takes no other's place and can't block exit."""
    loop, context = asyncio.get_running_loop(), contextvars.copy_context()
    done: asyncio.Future[tuple[Any, BaseException | None]] = loop.create_future()

    def deliver(outcome: tuple[Any, BaseException | None]) -> None:
        if not done.cancelled():
            done.set_result(outcome)

    def job() -> None:
        outcome: tuple[Any, BaseException | None]
        try:
            outcome = context.run(function, *args, **kwargs), None
        except BaseException as error:
            outcome = None, error
        with suppress(RuntimeError):  # the loop has closed, so nobody is waiting
            loop.call_soon_threadsafe(deliver, outcome)

    try:
        _idle.pop().put(job)
    except IndexError:
        _original_start(threading.Thread(target=_work, args=(job,), name="pepe_nb worker", daemon=True))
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


def _work(job: Callable[[], None]) -> None:
    inbox: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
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


class Carried(Protocol):
    """The value of a variable that threads inherit."""

    def in_new_thread(self) -> "Carried": ...
    def at_a_queue(self) -> "Carried": ...
    @property
    def bound_by_replay(self) -> bool: ...
    @property
    def left_behind(self) -> bool: ...


@contextmanager
def carrying(variable: contextvars.ContextVar[Any]) -> Iterator[None]:
    """While any such block is open, new threads and thread pool jobs inherit the variable.

    Tasks inherit context variables but threads don't, and there is no hook for it. So `Thread.start`
    and `ThreadPoolExecutor.submit` are wrapped, and put back when the last block ends. So is `Queue.get`,
    which is how a thread shows that it is a worker, and will serve others once the block is over.
    """
    global _carrying
    with _patch_lock:
        _carrying += 1
        if _carrying == 1:
            _patch(variable)
    try:
        yield
    finally:
        with _patch_lock:
            _carrying -= 1
            while not _carrying and _patched:
                owner, name, original, ours = _patched.pop()
                if getattr(owner, name) is ours:  # else another library has wrapped ours since
                    setattr(owner, name, original)


def _patch(variable: contextvars.ContextVar[Any]) -> None:
    start = threading.Thread.start
    submit: Callable[..., Any] = ThreadPoolExecutor.submit
    get: Callable[..., Any] = queue.Queue.get

    def bound(function: Callable[..., Any], value: Carried) -> Callable[..., Any]:
        def run(*args: Any, **kwargs: Any) -> Any:
            token = variable.set(value)
            try:
                return function(*args, **kwargs)
            finally:
                variable.reset(token)

        return run

    @functools.wraps(start)
    def start_carrying(thread: threading.Thread) -> None:
        if (value := variable.get()) is not None:
            thread.run = bound(thread.run, value.in_new_thread())  # type: ignore[method-assign]
        start(thread)

    @functools.wraps(submit)
    def submit_carrying(pool: ThreadPoolExecutor, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        job = function if variable.get() is None else bound(function, variable.get())
        token = variable.set(None)  # a thread that the pool starts now will serve other turns too
        try:
            return submit(pool, job, *args, **kwargs)
        finally:
            variable.reset(token)

    @functools.wraps(get)
    def get_releasing(jobs: "queue.Queue[Any]", /, *args: Any, **kwargs: Any) -> Any:
        if (value := variable.get()) is None or not value.bound_by_replay:
            return get(jobs, *args, **kwargs)
        vars(jobs)["get"] = functools.partial(get_releasing, jobs)  # it outlasts the class's wrapper
        idle = jobs.empty()  # so the next job is not one that the replay left waiting
        job = get(jobs, *args, **kwargs)
        variable.set(None if idle and value.left_behind else value.at_a_queue())
        return job

    for owner, name, ours in (
        (queue.Queue, "get", get_releasing),
        (threading.Thread, "start", start_carrying),
        (ThreadPoolExecutor, "submit", submit_carrying),
    ):
        _patched.append((owner, name, getattr(owner, name), ours))
        setattr(owner, name, ours)
