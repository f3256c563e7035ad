"""`ws.record`: a turn of the user's own code, stored as it ends. Nothing here may break that code."""

import functools
import inspect
import logging
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, aclosing, closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from types import TracebackType
from typing import Any, TypeVar

from pepe_nb.errors import PepeError, describe
from pepe_nb.recording.own_tools import LISTED, OwnTools, judge_sight
from pepe_nb.recording.recorder import arguments_of, current_turn, inside, is_async, opened
from pepe_nb.recording.returned import Unreadable
from pepe_nb.recording.streams import Chunks, is_stream, is_unopened
from pepe_nb.recording.turn import Turn
from pepe_nb.text import known_secrets
from pepe_nb.tools.results import jsonable
from pepe_nb.traces.message import Earlier, Message
from pepe_nb.traces.secrets import without_secrets
from pepe_nb.traces.step import as_text
from pepe_nb.traces.trace import Trace
from pepe_nb.traces.turns import read_context, system_prompt_of

F = TypeVar("F", bound=Callable[..., Any])
_PROMPT_NAMES = ("prompt", "question", "message", "messages", "query", "text", "input", "user_input")
_NO_PROMPTS = ("session", "model", "system_prompt")
_log = logging.getLogger("pepe_nb")


@dataclass(kw_only=True, eq=False, repr=False)
class Recording:
    """`ws.record(...)`: a context manager for one turn, or a decorator for every call of a function."""

    save: Callable[[Trace], object]
    prompt: Any
    agent: str | None
    session: str | None
    context: Any
    system_prompt: str | None
    meta: Mapping[str, Any] | None
    tools: OwnTools
    follow_threads: bool
    _blocks: list[tuple["_OpenTurn", ExitStack]] = field(default_factory=list, init=False)

    def __enter__(self) -> Turn:
        if self.prompt is None:
            raise PepeError("Give the prompt: with ws.record(prompt) as turn: ...")
        open_turn, stack = _OpenTurn(self), ExitStack()
        if not open_turn.is_idle:
            stack.enter_context(inside(open_turn.turn))
        self._blocks.append((open_turn, stack))
        return open_turn.turn

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        open_turn, stack = self._blocks.pop()
        stack.close()
        open_turn.end(open_turn.turn.reply, error)

    async def __aenter__(self) -> Turn:
        return self.__enter__()

    async def __aexit__(self, *details: Any) -> None:
        self.__exit__(*details)

    def __call__(self, function: F) -> F:
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if _in_replay():
                return function(*args, **kwargs)
            open_turn = _OpenTurn(self._for_call(function, args, kwargs))
            with open_turn.running():
                value = function(*args, **kwargs)
            return open_turn.passed_on(value)

        async def async_wrapper(*args: Any, **kwargs: Any) -> Any:
            if _in_replay():
                return await function(*args, **kwargs)
            open_turn = _OpenTurn(self._for_call(function, args, kwargs))
            with open_turn.running():
                value = await function(*args, **kwargs)
            return open_turn.passed_on(value)

        # Web frameworks ask whether a function is a generator, so the wrapper must be one too.
        def generator(*args: Any, **kwargs: Any) -> Any:
            with closing(wrapper(*args, **kwargs)) as stream:
                return (yield from stream)

        async def async_generator(*args: Any, **kwargs: Any) -> Any:
            async with aclosing(wrapper(*args, **kwargs)) as stream:
                async for chunk in stream:
                    yield chunk

        chosen = async_wrapper if is_async(function) else wrapper
        if inspect.isgeneratorfunction(function):
            chosen = generator
        elif inspect.isasyncgenfunction(function):
            chosen = async_generator
        functools.update_wrapper(chosen, function)
        if self.tools.listed:  # so that a replay needn't be told again
            setattr(chosen, LISTED, self.tools)
        return chosen  # type: ignore[return-value]

    def _for_call(self, function: Callable[..., Any], args: Any, kwargs: Any) -> "Recording":
        """These settings, and what a call's arguments add to them."""
        name = getattr(function, "__name__", type(function).__name__)
        call = replace(self, agent=self.agent or name, prompt=self.prompt or "")
        with suppress(Exception):
            given = arguments_of(function, args, kwargs) or {}
            call.prompt = _prompt_among(given) or call.prompt
            call.session = given.get("session") or call.session
            if isinstance(given.get("system_prompt"), str):
                call.system_prompt = given["system_prompt"]
            earlier = (given[key] for key in ("context", "history") if _messages(given.get(key)))
            call.context = next(earlier, call.context)
        return call


class _OpenTurn:
    """One turn while it is being recorded."""

    def __init__(self, recording: Recording) -> None:
        self._recording, self._open = recording, ExitStack()
        prompt, asked = _question(recording.prompt)
        earlier = _messages(recording.context) or asked
        self.turn = Turn(
            prompt,
            agent=recording.agent,
            session=recording.session,
            earlier=Earlier([message for message in earlier if message.role != "system"]),
            system_prompt=recording.system_prompt or system_prompt_of(asked) or system_prompt_of(earlier),
            meta=recording.meta,
        )
        self.turn.wants_estimate = True
        # In a replay, the agent's own recording would take the calls from it, and pose as real traffic.
        self.is_idle = _in_replay()
        if not self.is_idle:
            self._open.enter_context(opened(self.turn, follow_threads=recording.follow_threads))

    @contextmanager
    def running(self, chunks: Chunks | None = None) -> Iterator[None]:
        """A stretch of the agent's own code. An exception ends the turn, as does the end of its stream."""
        try:
            with inside(self.turn):
                yield
        except BaseException as error:
            ran_out = chunks is not None and isinstance(error, StopIteration | StopAsyncIteration)
            self.end(chunks, None if ran_out else error)
            raise

    def passed_on(self, value: Any) -> Any:
        """The function's value for its caller. A stream is recorded once the caller has read it."""
        if task := getattr(value, "run_loop_task", None) if hasattr(type(value), "stream_events") else None:
            task.add_done_callback(lambda _: self.end(value, value.run_loop_exception))  # the Agents SDK
        elif is_stream(value) and any(word in type(value).__name__ for word in ("generator", "Stream")):
            return (_Tap if isinstance(value, Iterator) else _AsyncTap)(value, self)
        else:
            self.end(value)
        return value

    def end(self, value: Any, error: BaseException | None = None) -> None:
        if self.is_idle:
            return
        self.is_idle, turn = True, self.turn
        self._open.close()
        try:
            turn.reply = None
            if value is not None:
                _take_anything(turn, value)
            if error is not None:
                turn.error = describe(error)
            turn.settle()
            judge_sight(turn, self._recording.tools)
            turn.trace = without_secrets(turn.finish(), known_secrets())
            self._recording.save(turn.trace)
        except Exception as problem:
            # Logged and not warned, since a warning can be set to raise.
            _log.warning("This turn was not recorded: %s", describe(problem))


class _Tapped:
    """A stream that keeps each chunk as its reader takes it, and is otherwise itself."""

    def __init__(self, stream: Any, open_turn: _OpenTurn) -> None:
        self._stream, self._open_turn, self._chunks = stream, open_turn, Chunks()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def _reading(self) -> AbstractContextManager[None]:
        return self._open_turn.running(self._chunks)

    def _dropped(self) -> None:
        self._open_turn.end(self._chunks, PepeError("the reply's stream was not read to its end"))


class _Tap(_Tapped):
    def __iter__(self) -> "_Tap":
        return self

    def __next__(self) -> Any:
        with self._reading():
            self._chunks.append(next(self._stream))
        return self._chunks[-1]

    def __enter__(self) -> "_Tap":
        return self

    def __exit__(self, *details: object) -> None:
        self.close()

    def close(self) -> None:
        with self._reading():
            self._stream.close()
        self._dropped()


class _AsyncTap(_Tapped):
    @functools.cached_property
    def _source(self) -> Any:
        return aiter(self._stream)

    def __aiter__(self) -> "_AsyncTap":
        return self

    async def __anext__(self) -> Any:
        with self._reading():
            self._chunks.append(await anext(self._source))
        return self._chunks[-1]

    async def __aenter__(self) -> "_AsyncTap":
        return self

    async def __aexit__(self, *details: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        with self._reading():
            await (getattr(self._stream, "aclose", None) or self._stream.close)()
        self._dropped()

    close = aclose


def _in_replay() -> bool:
    return (turn := current_turn()) is not None and turn.is_replay


def _prompt_among(given: dict[str, Any]) -> Any:
    """The argument with a prompt's usual name, or else the first text."""
    named = (given[key] for key in _PROMPT_NAMES if isinstance(given.get(key), str | list))
    texts = (value for key, value in given.items() if isinstance(value, str) and key not in _NO_PROMPTS)
    return next(named, None) or next(texts, None)


def _messages(value: Any) -> list[Message]:
    with suppress(Exception):
        return list(read_context(value if isinstance(value, list | tuple) else []))
    return []


def _question(prompt: Any) -> tuple[str, list[Message]]:
    """The prompt as text. A list of messages gives the user's last one, and those before it."""
    messages = _messages(prompt)
    if messages and messages[-1].starts_turn:
        return messages[-1].text or "", messages[:-1]
    with suppress(Exception):
        return as_text(jsonable(prompt)), []
    return "", []


def _take_anything(turn: Turn, value: Any) -> None:
    if is_stream(value) or is_unopened(value):
        turn.error = "the reply is a stream that was not read: read it inside `with ws.record(...)`"
        return
    try:
        turn.take(value)
    except Unreadable:  # a structured answer, or the result of a framework that may hold calls
        turn.reply = as_text(jsonable(value))
        if any(_is_installed(type(item)) for item in (value if isinstance(value, list) else [value])):
            turn.unplaced.add(f"the tools of its {type(value).__name__}")


def _is_installed(kind: type) -> bool:
    """Whether a class comes from an installed package, and not from the user's script or Python itself."""
    path = getattr(sys.modules.get(kind.__module__), "__file__", None) or ""
    return "site-packages" in path or "dist-packages" in path
