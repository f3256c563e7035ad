"""Recording the user's own code as it runs: `ws.record` and `@pn.tool`."""

import functools
import inspect
import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar, overload

from pepe_nb.errors import PepeError
from pepe_nb.recording.threads import carrying
from pepe_nb.recording.turn import Turn, describe, jsonable, set_result, without_secrets
from pepe_nb.text import known_secrets
from pepe_nb.traces.step import Step, as_text
from pepe_nb.traces.trace import Trace

F = TypeVar("F", bound=Callable[..., Any])
TOOL_NAME, TOOL_KIND = "__pepe_tool__", "__pepe_tool_kind__"  # the attributes that mark a function
MARKED_NAMES: set[str] = set()
_PROMPT_NAMES = ("prompt", "question", "message", "messages", "query", "text", "input", "user_input")
_FRAMEWORK_STATE = ("Context", "Runtime", "ContextWrapper")  # passed beside the model's arguments
_log = logging.getLogger("pepe_nb")


class _Place(NamedTuple):
    turn: Turn
    in_tool: bool


_place: ContextVar[_Place | None] = ContextVar("pepe_nb_turn", default=None)
_open_turns: set[Turn] = set()


def current_turn() -> Turn | None:
    return place.turn if (place := _here()) else None


def _here() -> _Place | None:
    """A thread or task can outlive its turn and go on to serve others. Only a replay's bans stay with it."""
    place = _place.get()
    if place and (place.turn in _open_turns or place.turn.abandoned or place.turn.stand_in):
        return place
    return None


@contextmanager
def watching(turn: Turn) -> Iterator[None]:
    """Send the calls of marked tools to this turn, from this task and any task or thread that it starts."""
    before = _place.get()
    _place.set(_Place(turn, False))
    _open_turns.add(turn)
    try:
        with carrying(_place):
            yield
    finally:
        _open_turns.discard(turn)
        _place.set(before)  # a token would fail if the block ends in another context, as a generator's can


@overload
def tool(function: F, /) -> F: ...
@overload
def tool(*, name: str | None = None) -> Callable[[F], F]: ...
def tool(function: Any = None, /, *, name: str | None = None) -> Any:
    """Mark a sync or async function as a tool, so that recordings and replays see its calls.

    Outside a turn it runs as if unmarked. Under `tool_results="recorded"` it doesn't run at all.
    Put it below a framework's own decorator, directly on the function.

    Args:
        name: The name in traces; by default the function's.
    """
    if function is None:
        return functools.partial(tool, name=name)
    if not callable(function) or not (name := name or getattr(function, "__name__", None)):
        raise PepeError('@pn.tool goes directly on a function. To name the tool, use @pn.tool(name="...").')

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        with _Call(function, name, args, kwargs) as call:
            return call.returned(call.stand_in() if call.stand_in else function(*args, **kwargs))

    @functools.wraps(function)
    async def async_wrapper(*args: Any, **kwargs: Any) -> Any:
        with _Call(function, name, args, kwargs) as call:
            return call.returned(call.stand_in() if call.stand_in else await function(*args, **kwargs))

    marked = async_wrapper if _is_async(function) else wrapper
    setattr(marked, TOOL_NAME, name)
    MARKED_NAMES.add(name)
    return marked


class _Call:
    """One call of a marked tool."""

    def __init__(self, function: Callable[..., Any], name: str, args: Any, kwargs: Any) -> None:
        self._place = _here()
        self._step = Step("tool", name)
        self._fits = True  # the arguments fit the signature
        self.stand_in: Callable[[], Any] | None = None
        if self._place is None:
            _stray(name)
            return
        turn, self._step.nested = self._place
        if turn not in _open_turns:
            # A thread can't be stopped, but it can be kept from acting once its replay is over.
            raise PepeError(f"{name} was not run, because its replay is over")
        with suppress(Exception):  # recording must never break the call
            named = _arguments(function, args, kwargs)
            self._fits = named is not None
            self._step.args = jsonable(_from_the_model(kwargs if named is None else named))
        turn.steps.append(self._step)
        if turn.stand_in:
            self.stand_in = functools.partial(turn.stand_in, self._step)

    def returned(self, value: Any) -> Any:
        if self._place and not self.stand_in:
            set_result(self._step, value)
        return value

    def __enter__(self) -> "_Call":
        if self._place:
            _place.set(_Place(self._place.turn, True))
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        if self._place:
            _place.set(self._place)
        if error is not None and self._step.text is None:
            never_ran = isinstance(error, TypeError) and not self._fits
            self._step.status = "invalid" if never_ran else "error"
            self._step.text = f"Error: {describe(error)}"


def _stray(name: str) -> None:
    """A call from no turn, as in a thread that was started earlier. It may belong to any open replay."""
    refusal = None
    for turn in (turn for turn in _open_turns.copy() if turn.is_replay):
        turn.tools_visible = False
        if turn.stand_in:
            turn.error = refusal = (
                f"{name} was called from a thread outside the turn, so it can't be replayed"
            )
    if refusal:
        raise PepeError(refusal)


def _is_async(function: Any) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


def _arguments(function: Callable[..., Any], args: Any, kwargs: Any) -> dict[str, Any] | None:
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


class Recording:
    """`ws.record(...)`: a context manager for one turn, or a decorator for every call of a function."""

    def __init__(self, save: Callable[[Trace], object], prompt: Any, **fields: Any) -> None:
        self._save, self._prompt, self._fields = save, prompt, fields
        self._open: list[tuple[Turn, AbstractContextManager[None] | None]] = []

    def __enter__(self) -> Turn:
        if self._prompt is None:
            raise PepeError("Give the prompt: with ws.record(prompt) as turn: ...")
        prompt, earlier = _question(self._prompt)
        fields = self._fields | {"history": _text_messages(self._fields.get("history")) or earlier}
        turn, outer = Turn(prompt, **fields), current_turn()
        # In a replay, the agent's own recording would take the calls from it, and pose as real traffic.
        watch = None if outer is not None and outer.is_replay else watching(turn)
        self._open.append((turn, watch))
        if watch:
            watch.__enter__()
        return turn

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        turn, watch = self._open.pop()
        if watch is None:
            return
        watch.__exit__(None, None, None)
        try:
            if error is not None:
                turn.error = describe(error)
            elif turn.reply is not None:
                _take_anything(turn)
            turn.trace = without_secrets(turn.finish(), known_secrets())
            self._save(turn.trace)
        except Exception as problem:
            # Logged and not warned, since a warning can be set to raise.
            _log.warning("This turn was not recorded: %s", describe(problem))

    async def __aenter__(self) -> Turn:
        return self.__enter__()

    async def __aexit__(self, *details: Any) -> None:
        self.__exit__(*details)

    def __call__(self, function: F) -> F:
        name = getattr(function, "__name__", type(function).__name__)
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            _log.warning(
                "%s yields its reply, so it is not recorded. Read it inside `with ws.record(...)`.", name
            )
            return function

        def recording(args: Any, kwargs: Any) -> "Recording":
            prompt, fields = self._prompt, self._fields | {"agent": self._fields.get("agent") or name}
            with suppress(Exception):
                given = _arguments(function, args, kwargs) or {}
                fields |= {key: given[key] for key in ("history", "session") if given.get(key)}
                prompt = _prompt_among(given) or prompt
            return Recording(self._save, prompt or "", **fields)

        @functools.wraps(function)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            with recording(args, kwargs) as turn:
                turn.reply = value = function(*args, **kwargs)
            return value

        @functools.wraps(function)
        async def async_wrapper(*args: Any, **kwargs: Any) -> Any:
            with recording(args, kwargs) as turn:
                turn.reply = value = await function(*args, **kwargs)
            return value

        return async_wrapper if _is_async(function) else wrapper  # type: ignore[return-value]


def _prompt_among(given: dict[str, Any]) -> Any:
    """The argument with a prompt's usual name, or else the first text."""
    named = (given[key] for key in _PROMPT_NAMES if isinstance(given.get(key), str | list))
    texts = (
        value for key, value in given.items() if isinstance(value, str) and key not in ("session", "model")
    )
    return next(named, None) or next(texts, None)


def _question(prompt: Any) -> tuple[str, list[dict[str, str]]]:
    """The prompt as text. A list of messages gives the user's last one, and those before it."""
    messages = _text_messages(prompt)
    if messages and messages[-1]["role"] == "user":
        return messages[-1]["content"], messages[:-1]
    try:
        return as_text(jsonable(prompt)), []
    except Exception:  # recording must never break the agent
        return "", []


def _take_anything(turn: Turn) -> None:
    value, turn.reply = turn.reply, None
    try:
        turn.take(value)
    except PepeError:  # a structured answer
        turn.reply = as_text(jsonable(value))


def _text_messages(history: Any) -> list[dict[str, str]]:
    return [
        {"role": message["role"], "content": message["content"]}
        for message in (history if isinstance(history, list | tuple) else [])
        if isinstance(message, dict)
        and message.get("role") in ("user", "assistant")
        and isinstance(message.get("content"), str)
    ]
