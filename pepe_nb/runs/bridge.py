"""Running the async core from sync code: a script, or a kernel whose own loop is already running."""

import asyncio
import concurrent.futures
import os
import sys
import threading
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, TypeVar

from pepe_nb.errors import PepeError

T = TypeVar("T")
_SLICE_SECONDS = 0.1
_STOP_SECONDS = 3.0
_LEAVE_SECONDS = 70.0  # for work that was stopped to leave its environments
# One loop serves every run, so an agent's async clients still work the second time. A fork needs its own.
_loops: dict[int, asyncio.AbstractEventLoop] = {}
_lock = threading.Lock()


def wait_for(
    work: Coroutine[Any, Any, T],
    *,
    patience: float,
    loop: str = "background",
    stop: Callable[[], None] | None = None,
    tick: Callable[[], None] = lambda: None,
) -> T | None:
    """Block until the work is done.

    Args:
        patience: How long the loop may be unresponsive before it is given up.
        stop: Asks the work to end early. With it, Ctrl-C returns None; without, it cancels and is raised.
        tick: Called on this thread several times a second.
    """
    running = asyncio._get_running_loop()
    if loop == "notebook" and running:
        return _nested(running, work, stop, tick)
    background = _background()
    if running is background:
        work.close()
        raise PepeError(
            "An async agent or tool can't make a blocking pepe_nb call. Use `await ws.arun(...)`."
        )
    heard, go = [time.monotonic()], concurrent.futures.Future[None]()

    async def on_go() -> T:
        await asyncio.wrap_future(go)  # so that nothing runs until a Ctrl-C would be caught
        return await work

    future = asyncio.run_coroutine_threadsafe(on_go(), background)
    try:
        go.set_result(None)
        while not concurrent.futures.wait([future], _SLICE_SECONDS).done:
            tick()
            background.call_soon_threadsafe(lambda: heard.__setitem__(0, time.monotonic()))
            if time.monotonic() - heard[0] > patience + _STOP_SECONDS and not _responds(background):
                break
    except BaseException as error:  # Ctrl-C, or whatever else ends the caller, such as pytest's timeout
        (stop or future.cancel)()
        with suppress(KeyboardInterrupt):  # a second Ctrl-C means "don't wait"
            if stop and _responds(background):
                concurrent.futures.wait([future], _LEAVE_SECONDS)
        if stop is None or not isinstance(error, KeyboardInterrupt):
            raise
        return None
    if not future.done():
        (stop or future.cancel)()
        raise PepeError(
            "An async agent or tool has blocked the event loop past the deadline, so the run was "
            "given up; what finished is in ws.results(). Make it a plain def, which gets a thread."
        )
    return future.result()


def in_notebook_cell() -> bool:
    """Whether this task is a cell itself, for which cancellation is how an interrupt arrives."""
    task = asyncio.current_task()
    return task is not None and getattr(task.get_coro(), "__name__", "") == "run_cell_async"


def _background() -> asyncio.AbstractEventLoop:
    with _lock:
        if os.getpid() not in _loops:
            loop = _loops[os.getpid()] = asyncio.new_event_loop()
            threading.Thread(target=_serve, args=(loop,), name="pepe_nb loop", daemon=True).start()
        return _loops[os.getpid()]


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    while True:
        with suppress(SystemExit, KeyboardInterrupt):  # raised by a task that an agent started
            loop.run_forever()


def _responds(loop: asyncio.AbstractEventLoop) -> bool:
    """Whether the loop is running. If not, later runs get a new one."""
    answered = threading.Event()
    loop.call_soon_threadsafe(answered.set)
    if not answered.wait(_STOP_SECONDS) and _loops.get(os.getpid()) is loop:
        del _loops[os.getpid()]
    return answered.is_set()


def _nested(
    loop: asyncio.AbstractEventLoop,
    work: Coroutine[Any, Any, T],
    stop: Callable[[], None] | None,
    tick: Callable[[], None],
) -> T | None:
    if sys.version_info >= (3, 14):  # where nest_asyncio breaks current_task(), and with it httpx
        import nest_asyncio2 as nest_asyncio
    else:
        import nest_asyncio
    nest_asyncio.apply(loop)
    task = loop.create_task(work)
    try:
        while not task.done():
            loop.run_until_complete(asyncio.wait([task], timeout=_SLICE_SECONDS))
            tick()
    except KeyboardInterrupt:
        # Leaving the nested loop doesn't end the task: the kernel's loop would go on running it.
        (stop or task.cancel)()
        loop.run_until_complete(asyncio.wait([task], timeout=_LEAVE_SECONDS))
        if stop is None:
            raise
        return None
    return task.result()
