"""Recording the user's own agent."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar, overload

from pepe_nb.errors import PepeError
from pepe_nb.traces.trace import Trace
from pepe_nb.workspace.part import Part

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import SpanProcessor

    from pepe_nb.recording.record import Recording

F = TypeVar("F", bound=Callable[..., Any])


class Recorder(Part):
    @overload
    def record(
        self,
        prompt: F,
        agent: str | None = None,
        *,
        session: str | None = None,
        history: Sequence[Any] | None = None,
        context: Sequence[Any] | None = None,
        system_prompt: str | None = None,
        tools: Sequence[Any] | None = None,
        meta: Mapping[str, Any] | None = None,
        follow_threads: bool = True,
    ) -> F: ...
    @overload
    def record(
        self,
        prompt: str | Sequence[Any] | Mapping[str, Any] | None = None,
        agent: str | None = None,
        *,
        session: str | None = None,
        history: Sequence[Any] | None = None,
        context: Sequence[Any] | None = None,
        system_prompt: str | None = None,
        tools: Sequence[Any] | None = None,
        meta: Mapping[str, Any] | None = None,
        follow_threads: bool = True,
    ) -> "Recording": ...
    def record(
        self,
        prompt: F | str | Sequence[Any] | Mapping[str, Any] | None = None,
        agent: str | None = None,
        *,
        session: str | None = None,
        history: Sequence[Any] | None = None,
        context: Sequence[Any] | None = None,
        system_prompt: str | None = None,
        tools: Sequence[Any] | None = None,
        meta: Mapping[str, Any] | None = None,
        follow_threads: bool = True,
    ) -> "F | Recording":
        """Record your own agent's turn, with its calls of `@pn.tool` functions.

        Use `with ws.record(prompt, agent="support") as turn: turn.reply = ...`, or put `@ws.record`
        or `@ws.record(agent="support")` on a function of the prompt. A failure to record is logged,
        never raised.

        Args:
            prompt: The user's message, a list of messages that ends with it, or the function to record.
            agent: The agent's name; by default a decorated function's.
            session: Names a conversation. Its turns are numbered, and each has the earlier ones as context.
            history: The earlier messages themselves, as `{"role": ..., "content": ...}`.
            context: The same with their tool calls and results, in any provider's form.
            system_prompt: The agent's instructions.
            tools: Every tool on offer, as for `pn.FunctionAgent`. Their schemas are kept for replays.
            meta: Fields of your own, such as a customer's tier. They can become columns and filters.
            follow_threads: False leaves Python's threads unwrapped, so a call is seen only from this
                thread, its tasks, and threads that are given its context, as by `asyncio.to_thread`.
        """
        from pepe_nb.agents.function_agent import FunctionAgent
        from pepe_nb.recording.own_tools import listed_tools
        from pepe_nb.recording.record import Recording

        if meta is not None and not isinstance(meta, Mapping):
            raise PepeError(f'meta must be a dict, such as {{"tier": "gold"}}, not {meta!r:.60}.')
        if isinstance(prompt, FunctionAgent):
            agent, tools = agent or prompt.name, prompt.tools if tools is None else tools
        recording = Recording(
            save=self._save,
            prompt=None if callable(prompt) else prompt,
            agent=agent,
            session=session,
            context=context or history,
            system_prompt=system_prompt,
            meta=meta,
            tools=listed_tools(tools),
            follow_threads=follow_threads,
        )
        if isinstance(prompt, FunctionAgent):
            return replace(prompt, function=recording(prompt.function))
        return recording(prompt) if callable(prompt) else recording

    def span_processor(self, agent: str | None = None) -> "SpanProcessor":
        """An OpenTelemetry span processor that records an instrumented framework's runs here.

        Args:
            agent: The agent's name in the traces; by default the one that the spans give.
        """
        from pepe_nb.recording.otel import span_processor

        processor: SpanProcessor = span_processor(self._save, agent)
        return processor

    def _save(self, trace: Trace) -> None:
        self._home.traces.record(trace)
