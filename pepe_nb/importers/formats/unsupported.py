"""Formats that are known but not read. A general reader would misread them, or refuse for a wrong reason."""

from collections.abc import Callable
from typing import NoReturn

from pepe_nb.errors import PepeError
from pepe_nb.importers.base import Format, Job
from pepe_nb.traces.values import Record, fields, first, label, listed


def _messages(record: Record) -> list[Record]:
    return list(map(fields, listed(first(record, "messages", "history"))))


def _mini_swe(record: Record) -> bool:
    """It writes a command into the reply's text, and the output comes back as the user's words."""
    said = (label(item, "content") for item in (*_messages(record), record) if item.get("role") == "user")
    return any((text or "").startswith("<returncode>") for text in said)


def _swe_agent(record: Record) -> bool:
    return any(
        item.get("role") == "user" and "message_type" in item for item in _messages(record)[3:]
    ) and any(item.get("action") and not item.get("tool_calls") for item in _messages(record))


def _gemini_cli(record: Record) -> bool:
    return ("projectHash" in record and "sessionId" in record) or record.get("type") == "gemini"


def _openhands(record: Record) -> bool:
    events = [record, *map(fields, listed(record.get("history"))[:3])]
    return any(
        event.get("source") in ("user", "agent", "environment")
        and ("action" in event or "observation" in event or "llm_message" in event)
        and "id" in event
        for event in events
    )


_TO_ATIF = "If Harbor ran it, import the trajectory.json that Harbor wrote. Or use pn.register_reader."
_FORMATS: dict[str, tuple[Callable[[Record], bool], str]] = {
    "a ChatGPT export": (lambda record: "mapping" in record and "current_node" in record, ""),
    "a claude.ai export": (lambda record: "chat_messages" in record and "uuid" in record, ""),
    "a Gemini CLI session": (_gemini_cli, _TO_ATIF),
    "a log of OpenHands events": (_openhands, _TO_ATIF),
    "a mini-swe-agent trajectory with its commands in the text": (_mini_swe, _TO_ATIF),
    "a SWE-agent trajectory with its commands in the text": (_swe_agent, _TO_ATIF),
    "the output of `codex exec --json`, with no prompts": (
        lambda record: (
            record.get("type") in ("thread.started", "turn.started", "item.completed", "turn.completed")
        ),
        "Import the session's rollout file instead.",
    ),
}


class Unsupported(Format):
    names = ("openai", "anthropic")

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._reason = ""

    def recognises(self, record: Record) -> bool:
        for name, (fits, advice) in _FORMATS.items():
            if fits(record):
                own = "To read it, convert it or use pn.register_reader."
                self._reason = f"this is {name}, which pepe_nb does not read. {advice or own}"
                return True
        return False

    def read(self, record: Record) -> NoReturn:
        raise PepeError(self._reason)
