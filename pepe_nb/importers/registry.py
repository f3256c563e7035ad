"""Every format's reader, in the order that they are asked, and a way to add your own."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from pepe_nb.errors import PepeError
from pepe_nb.importers.base import Reader
from pepe_nb.importers.chat import (
    adk,
    atif,
    azure,
    batch,
    bedrock,
    claude_code,
    codex,
    gemini,
    inspect,
    lines,
    plain,
    records,
    sharegpt,
)
from pepe_nb.importers.chat.joining import LogReader
from pepe_nb.importers.spans.readers import SPANS, PepeReader
from pepe_nb.importers.table import PlainRows, Rows
from pepe_nb.importers.unsupported import Unsupported
from pepe_nb.jsonio import digest
from pepe_nb.traces.trace import Trace
from pepe_nb.traces.values import Record

# A format with marks of its own comes before the general ones that it resembles.
BUILT_IN: list[type[Reader]] = [
    plain.Plain, PepeReader, PlainRows, claude_code.ClaudeCode, codex.Codex, *SPANS, Unsupported,
    adk.Adk, atif.Atif, inspect.Inspect, bedrock.Bedrock, gemini.Gemini, azure.Azure, sharegpt.ShareGpt,
    batch.Batches, lines.Lines, records.Records, Rows,
]  # fmt: skip
_registered: dict[str, type[Reader]] = {}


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
    if any(name in reader.formats for reader in BUILT_IN):
        raise PepeError(f"{name!r} is a built-in format. Choose another name.")
    own = {"formats": (name,), "accepts": staticmethod(recognises), "converts": staticmethod(read)}
    _registered[name] = type(name, (_Registered,), own)


def readers(format: str | None = None) -> list[type[Reader]]:
    return [reader for reader in (*_registered.values(), *BUILT_IN) if format in (None, *reader.formats)]


def formats() -> list[str]:
    return sorted({name for reader in readers() for name in reader.formats})


class _Registered(LogReader):
    accepts: Callable[[Record], bool]
    converts: Callable[[Record], Any]

    def recognises(self, record: Record) -> bool:
        return bool(self.accepts(record))

    def read(self, record: Record) -> Iterator[Trace]:
        made = self.converts(record)
        items = [] if made is None else [made] if isinstance(made, Trace | dict | str) else list(made)
        for position, item in enumerate([{"messages": items}] if records.is_conversation(items) else items):
            if isinstance(item, Trace):
                item.source = self.formats[0] if item.source == "manual" else item.source
                item.id = self.joiner.once(digest(item.source, record, position))
                yield item
            elif isinstance(item, dict):
                yield from self.joiner.add(records.read_record(item, self.formats[0]))
            else:
                raise PepeError(f"the {self.formats[0]} reader gave {item!r:.60}, not a chat log or a Trace.")
