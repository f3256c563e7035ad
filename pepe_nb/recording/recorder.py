"""`@pn.tool`, and which turn each of its calls belongs to."""

import functools
import inspect
import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple, TypeVar, overload

from pepe_nb.errors import PepeError
from pepe_nb.recording import children
from pepe_nb.recording.snapshot import jsonable
from pepe_nb.recording.threads import carrying
from pepe_nb.recording.turn import Turn, describe, set_result
from pepe_nb.traces.step import Step, reports_error
from pepe_nb.traces.trace import new_id

F = TypeVar("F", bound=Callable[..., Any])
Kind = Literal["lookup", "action"]
TOOL_NAME, TOOL_KIND = "__pepe_tool__", "__pepe_tool_kind__"  # the attributes that mark a function
MARKED_NAMES: set[str] = set()
_FRAMEWORK_STATE = ("Context", "Runtime", "ContextWrapper")  # passed beside the model's arguments


class _Place(NamedTuple):
    turn: Turn
    parent: str | None = None  # the id of the call that this is inside
    own_thread: bool = False  # one that the user's code started, which may live on to serve others
    serves_queue: bool = False

    def at_a_queue(self) -> "_Place":
        return self._replace(serves_queue=True)

    def in_new_thread(self) -> "_Place":
        return self._replace(own_thread=True)

    @property
    def bound_by_replay(self) -> bool:
        return self.own_thread and self.turn.is_replay

    @property
    def left_behind(self) -> bool:
        """Whether a job that arrives now is somebody else's, or does no harm if it isn't."""
        return self.turn not in _open_turns and not (self.turn.stand_in and self.turn.busy)


_place: ContextVar[_Place | None] = ContextVar("pepe_nb_turn", default=None)
_open_turns: set[Turn] = set()


def _forked() -> None:
    """What a child added to its copy of a turn would be lost, so it has none."""
    _open_turns.clear()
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
    overran = turn.abandoned and (turn.busy or not place.own_thread)
    return place if turn in _open_turns or turn.stand_in or overran else None


@contextmanager
def opened(turn: Turn, *, follow_threads: bool = True) -> Iterator[None]:
    """The time in which a turn takes calls, from any code that is `inside` it."""
    with ExitStack() as stack:
        if follow_threads:
            stack.enter_context(carrying(_place))
        if turn.is_replay:
            heard = functools.partial(_missed, turn, where="another process")
            stack.enter_context(children.listening(heard, held=turn.stand_in is not None))
            if others := _replays():
                for each in (turn, *others):
                    each.crowded = True
        _open_turns.add(turn)
        stack.callback(_open_turns.discard, turn)
        yield


@contextmanager
def inside(turn: Turn) -> Iterator[None]:
    """Send the calls of marked tools to this turn, from this task and any task or thread that it starts."""
    before = _place.get()
    _place.set(_Place(turn))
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

    Outside a turn it runs as if unmarked. Under `tool_results="recorded"` it doesn't run at all.
    Put it below a framework's own decorator, directly on the function.

    Args:
        name: The name in traces; by default the function's.
        kind: `lookup` if it changes nothing, which lets it run under `tool_results="safe"`, or `action`.
    """
    if kind not in (None, "lookup", "action"):
        raise PepeError(f'A tool\'s kind is "lookup" (it changes nothing) or "action", not {kind!r}.')
    if function is None:
        return functools.partial(tool, name=name, kind=kind)
    if not callable(function) or not (name := name or getattr(function, "__name__", None)):
        raise PepeError('@pn.tool goes directly on a function. To name the tool, use @pn.tool(name="...").')

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        with _Call(function, name, kind, args, kwargs) as call:
            return call.stand_in() if call.stand_in else call.returned(function(*args, **kwargs))

    @functools.wraps(function)
    async def async_wrapper(*args: Any, **kwargs: Any) -> Any:
        with _Call(function, name, kind, args, kwargs) as call:
            return call.stand_in() if call.stand_in else call.returned(await function(*args, **kwargs))

    marked = async_wrapper if is_async(function) else wrapper
    setattr(marked, TOOL_NAME, name)
    setattr(marked, TOOL_KIND, kind)
    MARKED_NAMES.add(name)
    children.introduce()
    return marked  # type: ignore[return-value]


class _Call:
    """One call of a marked tool."""

    def __init__(
        self, function: Callable[..., Any], name: str, kind: str | None, args: Any, kwargs: Any
    ) -> None:
        self._place = place = _here()
        self.stand_in: Callable[[], Any] | None = None
        if place is None:
            _stray(name)
            return
        turn = place.turn
        if turn not in _open_turns:
            # A thread can't be stopped, but it can be kept from acting once its replay is over.
            advice = "; start a lasting worker thread before the replay" if place.own_thread else ""
            raise PepeError(f"{name} was not run, because its replay is over{advice}")
        # Nine letters and digits, the strictest form that a provider asks of an id.
        self._step = Step("tool", name, nested=bool(place.parent), id=new_id()[:9], parent=place.parent)
        self._fits = True  # the arguments fit the signature
        with suppress(Exception):  # recording must never break the call
            named = arguments_of(function, args, kwargs)
            self._fits = named is not None
            self._step.args = jsonable(_from_the_model(kwargs if named is None else named))
        self._step.at, self._began = datetime.now(UTC), time.monotonic()
        self._step.notes = (f"{name} was still running when the turn ended",)  # until it returns
        turn.steps.append(self._step)
        turn.called[name] = function
        if kind:
            turn.tool_kinds[name] = kind
        if place.own_thread:  # it may be doing another replay's job
            for other in (other for other in _replays() if other is not turn):
                other.tools_proven = False
                other.strays.update([name] if place.serves_queue else [])
        if turn.stand_in and not turn.stand_in.runs_live(name, kind):
            self.stand_in = functools.partial(turn.stand_in, self._step)
            if not (self._fits or hasattr(function, "__wrapped__")):  # raise, as the function would
                self.stand_in = functools.partial(inspect.signature(function).bind, *args, **kwargs)

    def returned(self, value: Any) -> Any:
        if self._place:
            set_result(self._step, value)
            if reports_error(self._step.text):
                self._step.status = "error"
        return value

    def __enter__(self) -> "_Call":
        if self._place:
            _place.set(self._place._replace(parent=self._step.id))
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        if not self._place:
            return
        _place.set(self._place)
        step = self._step
        step.seconds, step.notes = time.monotonic() - self._began, step.notes[1:]
        if error is not None and step.text is None:
            never_ran = isinstance(error, TypeError) and not self._fits
            step.status, step.reason = ("invalid", None) if never_ran else ("error", "raised")
            step.text = f"Error: {describe(error)}"


def _replays() -> list[Turn]:
    return [turn for turn in _open_turns.copy() if turn.is_replay]


def _stray(name: str) -> None:
    """A call from no turn. It may belong to any open replay, in this process or in its parent."""
    replays = _replays()
    for turn in replays:
        _missed(turn, name, "a thread outside the turn")
    if children.tell_parent(name) or any(turn.stand_in for turn in replays):
        raise PepeError(f"{name} was not run: it was called from outside the turn that is being replayed")


def _missed(turn: Turn, name: str, where: str) -> None:
    turn.strays.add(name)
    if turn.stand_in:
        turn.error = f"{name} was called from {where}, so it can't be replayed"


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
