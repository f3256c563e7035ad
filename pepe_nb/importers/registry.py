"""Every format, in the order that they are asked, and a way to add your own."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from pepe_nb.errors import PepeError
from pepe_nb.importers.base import Format, Turn, owner_of
from pepe_nb.importers.formats import (
    adk,
    agents_sdk,
    atif,
    azure,
    batch,
    bedrock,
    chat,
    claude_code,
    codex,
    gemini,
    inspect,
    langfuse,
    langsmith,
    lines,
    mlflow,
    otel,
    pepe,
    sharegpt,
    table,
    unsupported,
)
from pepe_nb.importers.log import Log
from pepe_nb.traces.trace import Trace
from pepe_nb.traces.values import Record

# A format with marks of its own comes before the general ones that it resembles.
BUILT_IN: list[type[Format]] = [
    pepe.Pepe,
    claude_code.ClaudeCode,
    codex.Codex,
    agents_sdk.AgentsSdk,
    mlflow.Mlflow,
    langsmith.LangSmith,
    langfuse.Langfuse,
    otel.Otel,
    unsupported.Unsupported,
    adk.Adk,
    atif.Atif,
    inspect.Inspect,
    bedrock.Bedrock,
    gemini.Gemini,
    azure.Azure,
    sharegpt.ShareGpt,
    batch.Batches,
    lines.Lines,
    chat.Chat,
    table.Rows,
]
_registered: dict[str, type[Format]] = {}


def register_reader(
    name: str,
    recognises: Callable[[dict[str, Any]], bool],
    read: Callable[[dict[str, Any]], Trace | dict[str, Any] | Iterable[Trace | dict[str, Any]] | None],
) -> None:
    """Teach this process to import a format of your own. It is asked before the built-in ones.

    Args:
        name: What `format=` calls it, and its traces' `source`. Using a name again replaces that reader.
        recognises: Whether a record (a JSON object, or a table's row) is in the format.
        read: Turns a record into a chat log such as `{"messages": [...], "session_id": "7"}`, a list of
            messages, a `pn.Trace`, several logs or traces, or None for nothing. Raise `pn.PepeError` to
            skip the record with a reason. Ids are made from the record, so importing it again adds nothing.
    """
    if not (isinstance(name, str) and name.strip() and callable(recognises) and callable(read)):
        raise PepeError("register_reader takes a name and two functions of a record: recognises and read.")
    name = name.strip().lower()
    if any(name in format.names for format in BUILT_IN):
        raise PepeError(f"{name!r} is a built-in format. Choose another name.")
    own = {"names": (name,), "accepts": staticmethod(recognises), "converts": staticmethod(read)}
    _registered[name] = type(name, (Registered,), own)


def formats(name: str | None = None) -> list[type[Format]]:
    return [format for format in (*_registered.values(), *BUILT_IN) if name in (None, *format.names)]


def names() -> list[str]:
    return sorted({name for format in formats() for name in format.names})


class Registered(Format):
    accepts: Callable[[Record], bool]
    converts: Callable[[Record], Any]

    def recognises(self, record: Record) -> bool:
        return bool(self.accepts(record))

    def read(self, record: Record) -> Iterator[Turn | Log]:
        made, name = self.converts(record), self.names[0]
        items = [] if made is None else [made] if isinstance(made, Trace | dict | str) else list(made)
        for position, item in enumerate([{"messages": items}] if chat.is_conversation(items) else items):
            if isinstance(item, Trace):
                item.source = name if item.source == "manual" else item.source
                yield Turn(item, logged=(name, record, position), owner=owner_of(item.meta))
            elif isinstance(item, dict):
                yield chat.read_record(item, name)
            else:
                raise PepeError(f"the {name} reader gave {item!r:.60}, not a chat log or a Trace.")
