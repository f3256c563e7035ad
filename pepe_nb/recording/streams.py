"""Putting a streamed answer together."""

import re
from collections.abc import AsyncIterable, Callable, Iterator
from contextlib import AbstractAsyncContextManager
from itertools import takewhile
from typing import Any

from pepe_nb.tools.threads import call_any, in_thread
from pepe_nb.traces.values import Record, fields, listed

_ANTHROPIC_EVENTS = {
    *("message_start", "message_delta", "message_stop"),
    *("content_block_start", "content_block_delta", "content_block_stop"),
}
# The clients' `stream()` helpers say each delta a second time.
_REPEATS = re.compile(
    r"(text|thinking|signature|citation|input_json)$|(content|refusal|tool_calls|logprobs)\."
)
_UNFINISHED = "incomplete"  # a stream's finish reason until it gives one


def is_stream(value: Any) -> bool:
    return isinstance(value, Iterator | AsyncIterable)


def is_unopened(value: Any) -> bool:
    """Whether it is a client's `stream(...)` or an agent's `run_stream(...)` that has yet to be entered."""
    return isinstance(value, AbstractAsyncContextManager) or type(value).__name__.endswith("StreamManager")


async def read_to_end(value: Any, given_up: Callable[[], bool]) -> Any:
    """What a stream of any kind comes to. Any other value is itself."""
    if hasattr(type(value), "stream_events"):  # the Agents SDK's result fills in as it is read
        try:
            async for _ in value.stream_events():
                pass
        finally:
            if not value.is_complete:
                value.cancel()
    elif hasattr(type(value), "stream_text"):  # and so does pydantic-ai's
        await call_any(value.get_output)
    elif isinstance(value, AsyncIterable):
        return Chunks([chunk async for chunk in value])
    elif isinstance(value, Iterator):
        return await in_thread(_read, value, given_up)
    elif isinstance(value, AbstractAsyncContextManager):
        async with value as stream:
            return stream if stream is value else await read_to_end(stream, given_up)
    elif is_unopened(value):
        return await in_thread(lambda: _read(_entered(value), given_up))
    return value


def _entered(manager: Any) -> Iterator[Any]:
    with manager as stream:
        yield from stream


def _read(stream: Iterator[Any], given_up: Callable[[], bool]) -> "Chunks":
    return Chunks(takewhile(lambda chunk: not given_up(), stream))  # a thread can't be cancelled


class Chunks(list[Any]):
    """All that a stream gave."""

    @property
    def text(self) -> str:
        return "".join(chunk for chunk in self if isinstance(chunk, str))

    def joined(self) -> list[Any]:
        """Everything but the plain text, with the pieces of each model's response made whole."""
        whole: list[Any] = []
        response: Record = {}
        for chunk in (chunk for chunk in self if not isinstance(chunk, str | None)):  # an empty delta is None
            if isinstance(chunk, tuple) and len(chunk) == 2 and isinstance(chunk[1], dict):
                chunk = chunk[0]  # LangGraph says which node each came from
            item = fields(fields(chunk).get("chunk") or chunk)  # OpenAI's helper wraps them
            kind = str(item.get("object") or item.get("type"))
            if kind == "chat.completion.chunk" or (item.get("choices") == [] and not item.get("object")):
                response = _add_chat(whole, response, item)
            elif kind in ("response.created", "message_start"):
                begun = fields(item.get("response") or item.get("message"))
                if kind == "message_start":
                    begun = begun | {"content": [], "stop_reason": _UNFINISHED}
                whole.append(response := dict(begun))
            elif kind.startswith("response.") and response:
                response.update(fields(item.get("response")))
            elif kind in _ANTHROPIC_EVENTS and response:
                _add_anthropic(response, kind, item)
            elif kind == "error" and response:
                response.update(status="failed", stop_reason="error", error=item.get("error") or item)
            elif kind == "AIMessageChunk" and whole and _goes_on(fields(whole[-1]), item):
                whole[-1] = whole[-1] + chunk
            elif not (response and _REPEATS.match(kind)):
                whole.append(chunk)
        return whole


def _goes_on(so_far: Record, chunk: Record) -> bool:
    """Whether a LangChain chunk belongs to the message so far. Their ids may differ."""
    says_more = chunk.get("content") or chunk.get("tool_call_chunks")
    return so_far.get("type") == "AIMessageChunk" and not (
        says_more and so_far.get("chunk_position") == "last"
    )


def _add_chat(whole: list[Any], message: Record, chunk: Record) -> Record:
    """Add a chunk of a chat completion to its message."""
    choices = [choice for choice in map(fields, listed(chunk.get("choices"))) if not choice.get("index")]
    delta = fields(choices[0].get("delta")) if choices else {}
    says_more = any(delta.get(key) for key in ("content", "refusal", "tool_calls"))
    if not message or (says_more and message["finish_reason"] != _UNFINISHED):
        whole.append(message := {"role": "assistant", "tool_calls": [], "finish_reason": _UNFINISHED})
    message.update({key: chunk[key] for key in ("model", "usage") if chunk.get(key)})
    if choices and choices[0].get("finish_reason"):
        message["finish_reason"] = choices[0]["finish_reason"]
    _extend(message, delta, "content", "refusal")
    calls = message["tool_calls"]
    for piece in map(fields, listed(delta.get("tool_calls"))):
        same = (call for call in reversed(calls) if call["index"] == piece.get("index"))
        if (call := next(same, None)) is None or (piece.get("id") or call["id"]) != call["id"]:
            calls.append(call := {"index": piece.get("index"), "id": piece.get("id"), "function": {}})
        function = fields(piece.get("function"))
        call["function"].setdefault("name", function.get("name"))
        _extend(call["function"], function, "arguments")
    return message


def _add_anthropic(message: Record, kind: str, event: Record) -> None:
    delta, blocks = fields(event.get("delta")), message["content"]
    if kind == "content_block_start":
        blocks.append(dict(fields(event.get("content_block"))))
    elif kind == "content_block_delta" and blocks:
        _extend(blocks[-1], delta, "text")
        if piece := delta.get("partial_json"):
            blocks[-1]["input"] = (blocks[-1].get("input") or "") + piece
    elif kind == "message_delta":
        message["stop_reason"] = delta.get("stop_reason")
        counted = {key: value for key, value in fields(event.get("usage")).items() if value is not None}
        message["usage"] = fields(message.get("usage")) | counted


def _extend(whole: Record, piece: Record, *keys: str) -> None:
    for key in keys:
        if piece.get(key) and isinstance(piece[key], str):
            whole[key] = (whole.get(key) or "") + piece[key]
