"""Recording the user's own agent."""

from typing import TYPE_CHECKING, Any

from pepe_nb.front.part import Part
from pepe_nb.recording.recorder import Recording
from pepe_nb.traces.trace import Trace

if TYPE_CHECKING:
    pass


class Recorder(Part):
    def record(
        self,
        prompt: Any = None,
        agent: str | None = None,
        *,
        session: str | None = None,
        history: list[dict[str, str]] | None = None,
    ) -> Any:
        """Record your own agent's turn, with its calls of `@pn.tool` functions.

        Use `with ws.record(prompt, agent="support") as turn: turn.reply = ...`, or put `@ws.record`
        or `@ws.record(agent="support")` on a function of the prompt. A failure to record is logged,
        never raised.

        Args:
            session: Names a conversation, so that promoting a later turn keeps the earlier ones.
            history: The earlier messages themselves, as `{"role": ..., "content": ...}`.
        """
        function, text = (prompt, None) if callable(prompt) else (None, prompt)
        recording = Recording(
            self._save, text, agent=agent, source="recorded", session=session, history=history
        )
        return recording(function) if function else recording

    def span_processor(self, agent: str | None = None) -> Any:
        """An OpenTelemetry span processor that records an instrumented framework's runs here."""
        from pepe_nb.recording.otel import span_processor

        return span_processor(self._save, agent)

    def _save(self, trace: Trace) -> None:
        self._home.traces.add([trace])
