"""`@pn.tool`, and which turn each of its calls belongs to."""

import asyncio
import functools
import inspect
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from typing import Any, Literal, NamedTuple, TypeVar, overload

from pepe_nb.errors import PepeError, describe
from pepe_nb.notes import Note
from pepe_nb.recording import children
from pepe_nb.recording.turn import Turn
from pepe_nb.tools.environment import ToolRules, TryEnvironment, current
from pepe_nb.tools.results import jsonable, set_result
from pepe_nb.tools.threads import CARRIED, carrying, users_thread
from pepe_nb.tools.tool import TOOL_KIND, TOOL_NAME, as_returned, described
from pepe_nb.traces.step import Step, reports_error
from pepe_nb.traces.trace import new_id

F = TypeVar("F", bound=Callable[..., Any])
Kind = Literal["lookup", "action"]
# Every function under @pn.tool, by its name as a tool and then by where it was defined.
MARKED: dict[str, dict[str, Callable[..., Any]]] = {}
_FRAMEWORK_STATE = ("Context", "Runtime", "ContextWrapper")  # passed beside the model's arguments
_ENDING_SECONDS = 0.2  # for a worker that has handed over its result
_REAL = TryEnvironment(ToolRules("live"))  # for real traffic, where every tool runs


class _Place(NamedTuple):
    turn: Turn
    environment: TryEnvironment
    parent: str | None = None  # the id of the call that this is inside


_place: ContextVar[_Place | None] = ContextVar("pepe_nb_turn", default=None)
CARRIED.append(_place)
_open_turns: set[Turn] = set()
_replays: dict[Turn, TryEnvironment] = {}


def _forked() -> None:
    """What a child added to its copy of a turn would be lost, so it has none."""
    _open_turns.clear()
    _replays.clear()
    _place.set(None)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forked)


def current_turn() -> Turn | None:
    return place.turn if (place := _here()) else None


def _here() -> _Place | None:
    """A thread or task can outlive its turn. Only a replay's ban on acting stays with it."""
    if (place := _place.get()) is None:
        return None
    turn = place.turn
    return place if turn in _open_turns or place.environment.rules.guards or _overran(turn) else None


def _overran(turn: Turn) -> bool:
    """Whether this code is the rest of a turn that was given up, and no worker that has outlived it."""
    return turn.abandoned and (turn.busy or not users_thread.get())


@contextmanager
def opened(turn: Turn, *, follow_threads: bool = True) -> Iterator[None]:
    """The time in which a turn takes calls, from any code that is `inside` it."""
    with ExitStack() as stack:
        if follow_threads:
            stack.enter_context(carrying())
        if turn.is_replay and (environment := current.get()):
            held = environment.rules.guards
            heard = functools.partial(_missed, turn, where="another process", refused=held)
            stack.enter_context(children.listening(heard, held=held))
            for each in (turn, *_replays.copy()) if _replays else ():
                each.crowded = True
            _replays[turn], turn.task = environment, _task()
            stack.callback(_replays.pop, turn, None)
            stack.callback(setattr, turn, "task", None)  # or it would keep a dropped stream alive
        _open_turns.add(turn)
        stack.callback(_open_turns.discard, turn)
        yield


async def check_workers(turn: Turn) -> None:
    """Give no verdict if a call made meanwhile came from a worker that outlives its turn.

    Such a worker serves other turns too, so the call may have been for any of those that were open.
    """
    began = time.monotonic()
    for worker, (name, starter) in turn.workers.copy().items():
        until = 0.0
        while worker.is_alive() if isinstance(worker, threading.Thread) else not worker.done():
            if starter in _open_turns or not until:
                until = time.monotonic() + _ENDING_SECONDS
            elif time.monotonic() > until:
                raise PepeError(
                    f"{name} was called from a lasting worker thread or task, so we can't tell for which "
                    "case. Give such work to a ThreadPoolExecutor, whose jobs we follow"
                )
            await asyncio.sleep(0.005)
            turn.waited = time.monotonic() - began


def _task() -> "asyncio.Task[Any] | None":
    return asyncio.current_task() if asyncio._get_running_loop() else None


@contextmanager
def inside(turn: Turn) -> Iterator[None]:
    """Send the calls of marked tools to this turn, from this task and any task or thread that it starts."""
    before = _place.get()
    _place.set(_Place(turn, current.get() or _REAL))
    try:
        yield
    finally:
        _place.set(before)  # a token would fail if the block ends in another context, as a generator's can


@overload
def tool(function: F, /, *, name: str | None = None, kind: Kind | None = None) -> F: ...
@overload
def tool(*, name: str | None = None, kind: Kind | None = None) -> Callable[[F], F]: ...
def tool(
    function: F | None = None, /, *, name: str | None = None, kind: Kind | None = None
) -> F | Callable[[F], F]:
    """Mark a sync or async function as a tool, so that recordings and replays see its calls.

    Outside a turn it runs as if unmarked. In a replay, an action runs only in an environment or under "live".
    Put it below a framework's own decorator, directly on the function.

    Args:
        name: The name in traces; by default the function's.
        kind: `lookup` if it changes nothing, which lets it run in a replay, or `action`.
    """
    if kind not in (None, "lookup", "action"):
        raise PepeError(f'A tool\'s kind is "lookup" (it changes nothing) or "action", not {kind!r}.')
    if function is None:
        return functools.partial(tool, name=name, kind=kind)
    if not callable(function) or not (name := name or getattr(function, "__name__", None)):
        raise PepeError('@pn.tool goes directly on a function. To name the tool, use @pn.tool(name="...").')

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if not (place := _place_of(marked)):
            return function(*args, **kwargs)
        with _calling(place, marked, args, kwargs) as (step, runs):
            return _kept(step, function(*args, **kwargs)) if runs else as_returned(function, step)

    @functools.wraps(function)
    async def async_wrapper(*args: Any, **kwargs: Any) -> Any:
        if not (place := _place_of(marked)):
            return await function(*args, **kwargs)
        with _calling(place, marked, args, kwargs) as (step, runs):
            return _kept(step, await function(*args, **kwargs)) if runs else as_returned(function, step)

    marked = async_wrapper if is_async(function) else wrapper
    setattr(marked, TOOL_NAME, name)
    setattr(marked, TOOL_KIND, kind)
    MARKED.setdefault(name, {})[f"{marked.__module__}.{marked.__qualname__}"] = marked
    children.introduce()
    return marked  # type: ignore[return-value]


def _place_of(marked: Any) -> _Place | None:
    """The turn and the environment that a call belongs to. With none, it runs as if unmarked."""
    name, place, environment = getattr(marked, TOOL_NAME), _here(), current.get()
    if place and place.turn in _open_turns:
        return place
    # A thread can't be stopped, but it can be kept from acting once its replay is over.
    if place and (not place.environment.rules.guards or _guarded(place.environment, marked)):
        if not _overran(place.turn):  # it may be working for a later one
            _stray(marked)
        raise PepeError(f"{name} was not run, because its replay is over")
    if environment and not _place.get() and environment.process == os.getpid():
        # Our own loop has let its call through. One that its tool makes is still to be decided.
        return None if name in environment.running.values() else _Place(Turn(""), environment)
    _stray(marked)
    return None


@contextmanager
def _calling(place: _Place, marked: Any, args: Any, kwargs: Any) -> Iterator[tuple[Step, bool]]:
    """One call of a marked tool. Yields its step, and whether it is to run."""
    turn, environment, parent = place
    name, kind = getattr(marked, TOOL_NAME), getattr(marked, TOOL_KIND)
    # Nine letters and digits, the strictest form that a provider asks of an id.
    step, fits = Step("tool", name, nested=bool(parent), id=new_id()[:9], parent=parent), True
    with suppress(Exception):  # recording must never break the call
        named = arguments_of(marked, args, kwargs)
        fits = named is not None
        step.args = jsonable(_from_the_model(kwargs if named is None else named))
    step.notes = (str(Note("tool_still_running", name)),)  # until it returns
    turn.steps.append(step)
    turn.called[name] = marked
    if kind:
        turn.tool_kinds[name] = kind
    if environment.rules.holds_actions:
        environment.know(name, kind, described(marked))
    worker = users_thread.get() or _task()
    if worker and worker is not turn.task and len(replays := _replays.copy()) > 1:
        for each in replays:  # it may be doing any replay's job
            each.workers[worker] = name, turn
    before = _place.get()
    _place.set(before and before._replace(parent=step.id))
    try:
        if not (fits or hasattr(marked.__wrapped__, "__wrapped__") or environment.lets_run(name)):
            inspect.signature(marked).bind(*args, **kwargs)  # raise, as the function would
        with environment.call(step) as runs:
            yield step, runs
    except TypeError as error:
        if not fits:
            step.status, step.reason, step.text = "invalid", None, f"Error: {describe(error)}"
        raise
    finally:
        _place.set(before)
        step.notes = step.notes[1:]


def _kept(step: Step, value: Any) -> Any:
    set_result(step, value)
    step.status = "error" if reports_error(step.text) else "ok"
    return value


def _guarded(environment: TryEnvironment, marked: Any) -> bool:
    """Whether a call that no try will answer for must not run. It would miss the try's own copy, or act."""
    name = getattr(marked, TOOL_NAME)
    environment.know(name, getattr(marked, TOOL_KIND), described(marked))
    return bool(environment.rules.environment) or not environment.lets_run(name)


def _stray(marked: Any) -> None:
    """A call from no turn. It may belong to any open replay, in this process or in its parent."""
    name = getattr(marked, TOOL_NAME)
    held = children.tell_parent(name)
    for turn, environment in _replays.copy().items():
        _missed(turn, name, "a thread outside the turn", refused := _guarded(environment, marked))
        held = held or refused
    if held:
        raise PepeError(f"{name} was not run: it was called from outside the turn that is being replayed")


def _missed(turn: Turn, name: str, where: str, refused: bool) -> None:
    turn.strays.add(name)
    if refused:
        turn.error = f'{name} was called from {where}, so it can be replayed only with tool_results="live"'


def is_async(function: Any) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


def arguments_of(function: Callable[..., Any], args: Any, kwargs: Any) -> dict[str, Any] | None:
    """A call's arguments by name, or None if they don't fit the function."""
    signature = inspect.signature(function)
    try:
        bound = signature.bind(*args, **kwargs)
    except TypeError:
        return None
    named: dict[str, Any] = {}
    for key, value in bound.arguments.items():
        named.update(
            value if signature.parameters[key].kind is inspect.Parameter.VAR_KEYWORD else {key: value}
        )
    return named


def _from_the_model(named: dict[str, Any]) -> dict[str, Any]:
    return {
        key: value
        for key, value in named.items()
        if key not in ("self", "cls") and not type(value).__name__.endswith(_FRAMEWORK_STATE)
    }
