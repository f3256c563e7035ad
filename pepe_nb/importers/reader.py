"""Reading runs from a file, a folder or a DataFrame, telling each record's format by its shape."""

import os
import sqlite3
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from pepe_nb.errors import PepeError, warn
from pepe_nb.importers import chat, chat_record, files, langfuse, langsmith, otlp, pepe_home, table
from pepe_nb.importers.assemble import assemble
from pepe_nb.importers.span import Spool
from pepe_nb.text import clean, plural
from pepe_nb.traces.trace import Trace
from pepe_nb.traces.values import MALFORMED, Record

# Each reader's test of a record, in the order tried.
_SHAPES: dict[str, Callable[[Record], bool]] = {
    "pepe": lambda record: "events" in record and "at" in record and "id" in record,
    "row": table.is_plain_row,
    "langsmith": langsmith.is_langsmith,
    "langfuse": langfuse.is_langfuse,
    "otel": otlp.is_otel,
    "chat": chat_record.is_chat,
    "table": table.is_row,
}
_SPANS = {"langsmith": langsmith.read_spans, "langfuse": langfuse.read_spans, "otel": otlp.read_spans}
# The readers that each format's name stands for.
FORMATS = {
    "pepe": ("pepe", "otel"),
    "openai": ("chat",),
    "anthropic": ("chat",),
    "otel": ("otel",),
    "openinference": ("otel",),
    "langfuse": ("langfuse",),
    "langsmith": ("langsmith",),
    "table": ("row", "table"),
}
_KNOWN = f"Known formats: {', '.join(FORMATS)}."
# Where APIs and exports put a list of records.
_WRAPPERS = (
    *("data", "spans", "traces", "trace", "runs", "observations", "post", "patch"),
    *("conversations", "records", "results", "result", "items"),
)
# A file with this many unusable records and not one good one is some other kind of file.
_PATIENCE = 10_000


def read_traces(path: Any, format: str | None = None, agent: str | None = None) -> Iterator[Trace]:
    """Read runs one by one, storing nothing.

    A chat log gives a run for each user turn, any other format one for each trace. A run's id is the same
    every time it is read. At the end, one `PepeWarning` counts what was skipped and gives the first reason.

    Args:
        path: A JSON or JSON Lines file (gzipped or not), Pepe's database, a folder of such files, a Pepe
            home, or a DataFrame with `prompt`, `reply` and `tools` columns.
        format: Read only this format: `pepe`, `openai`, `anthropic`, `otel`, `openinference`, `langfuse`,
            `langsmith` or `table`. By default each record's shape decides.
        agent: Give every run this agent's name.

    Raises:
        PepeError: The source can't be read, is past a limit, or holds no runs.
    """
    if format is not None and (format := str(format).strip().lower()) not in FORMATS:
        raise PepeError(f"Unknown format {format!r}. {_KNOWN}")
    if not hasattr(path, "itertuples"):
        if not isinstance(path, str | os.PathLike):
            raise PepeError(f"Expected a file, a folder or a DataFrame, but got a {type(path).__name__}.")
        path = Path(os.path.expanduser(path))  # noqa: PTH111 (pathlib's raises for an unknown user)
        if not os.path.exists(path):  # noqa: PTH110 (and for a name that is too long)
            raise PepeError(f"There is no file or folder at {path}.")
    return _read(path, format, agent)


def _read(source: Any, format: str | None, agent: str | None) -> Iterator[Trace]:
    seen: set[str] = set()
    empty = 0
    try:
        with closing(Spool()) as spool:
            reader = _Reader(format, spool)
            for trace in reader.read(source):
                if trace.id not in seen:
                    seen.add(trace.id)
                    empty += trace.prompt is None and trace.source in FORMATS
                    trace.agent = clean(agent) if agent else trace.agent
                    yield trace
    except sqlite3.Error as error:
        raise PepeError(f"Can't keep spans in the temporary folder: {error}. Free some space.") from None
    except MemoryError:
        raise PepeError("The runs do not fit in memory. Save them as JSON Lines, one run a line.") from None
    name = source if isinstance(source, Path) else "the table"
    if not seen:
        why = f" {reader.skipped()}" if reader.first_reason else " It is empty."
        raise PepeError(f"Found no runs in {name}.{why} {_KNOWN}")
    notes = [reader.skipped()] if reader.first_reason else []
    if empty:
        notes.append(f"{plural(empty, 'run')} came with no prompt: the source did not capture the content.")
    if notes:
        warn([" ".join([f"Read {plural(len(seen), 'run')} from {name}.", *notes])])


class _Reader:
    def __init__(self, format: str | None, spool: Spool) -> None:
        self.first_reason: str | None = None
        self._skips: Counter[str] = Counter()
        self._format, self._spool = format, spool
        self._shapes = {name: _SHAPES[name] for name in (FORMATS[format] if format else _SHAPES)}
        self._chat = chat.ChatReader(format, self._skip)
        self._rows: Counter[str] = Counter()
        self._used = self._files = 0

    def read(self, source: Any) -> Iterator[Trace]:
        if not isinstance(source, Path):
            yield from self._records(table.frame_rows(source), None)
        elif source.is_dir():
            yield from self._folder(source)
        else:
            yield from self._file(source)
        yield from self._chat.end()
        for trace_id, spans in self._spool.traces():
            try:
                trace = assemble(trace_id, spans)
            except MALFORMED as error:
                self._skip(f"trace {trace_id} is malformed ({type(error).__name__}: {error}).", "trace")
                continue
            if trace is None:
                self._skip(f"trace {trace_id} holds no model call, tool call or agent run.", "trace")
            else:
                yield trace

    def skipped(self) -> str:
        counts = ", ".join(plural(count, noun) for noun, count in self._skips.items())
        return f"Skipped {counts}. The first: {self.first_reason}"

    def _skip(self, reason: str, noun: str = "record") -> None:
        self._skips[noun] += 1
        self.first_reason = self.first_reason or clean(reason)

    def _folder(self, folder: Path) -> Iterator[Trace]:
        def unreadable(error: OSError) -> None:
            self._skip(f"can't read {error.filename}: {error.strerror}.", "folder")

        for top, folders, names in os.walk(folder, onerror=unreadable):
            here = Path(top)
            if "pepe" in self._shapes and _is_home(here):
                folders.clear()
                yield from self._from_pepe(pepe_home.read_home, here)
                continue
            folders[:] = sorted(name for name in folders if not name.startswith((".", "__")))
            for path in (here / name for name in sorted(names) if not name.startswith(".")):
                try:
                    if not (path.is_file() and (files.is_json_name(path) or path.name == "pepe.db")):
                        raise PepeError(f"{path} is not a .json or .jsonl file.")
                    yield from self._file(path)
                except (PepeError, OSError) as error:
                    self._skip(str(error), "file")

    def _file(self, path: Path) -> Iterator[Trace]:
        if "pepe" in self._shapes and files.is_database(path):
            return self._from_pepe(pepe_home.read_database, path)
        used, skipped = self._used, self._skips["record"]

        def skip(reason: str) -> None:
            self._skip(reason)
            if self._used == used and self._skips["record"] - skipped >= _PATIENCE:
                raise PepeError(f"Gave up on {path}, which begins with no runs. {self.skipped()} {_KNOWN}")

        return self._records(files.read_values(path, skip), path, skip)

    def _from_pepe(self, read: Callable[[Path, list[str]], Iterator[Trace]], path: Path) -> Iterator[Trace]:
        problems: list[str] = []
        yield from read(path, problems)
        for problem in problems:
            self._skip(problem)

    def _records(
        self, found: Iterable[tuple[str, Any]], path: Path | None, skip: Callable[[str], None] | None = None
    ) -> Iterator[Trace]:
        skip = skip or self._skip
        self._rows.clear()
        self._files += 1
        try:
            for place, value in found:
                for where, shape, record in self._unwrap(place, value):
                    try:
                        yield from self._record(where, shape, record, path)
                        self._used += 1
                    except PepeError as error:
                        skip(f"{where}: {error}")
                    except MALFORMED as error:
                        skip(f"{where}: the record is malformed ({type(error).__name__}: {error}).")
        except PepeError:
            yield from self._chat.end_file(str(path))
            raise
        yield from self._chat.end_file(str(path or "the table"))

    def _unwrap(self, where: str, value: Any) -> Iterator[tuple[str, str | None, Any]]:
        """The records in a JSON value, each with its place and shape."""
        if isinstance(value, list) and chat_record.is_conversation(value):
            value = {"messages": value}
        if isinstance(value, list):
            for position, item in enumerate(value, 1):
                yield from self._unwrap(f"{where}, item {position}", item)
        elif not isinstance(value, dict):
            yield where, None, value
        elif shape := self._shape(value):
            yield where, shape, value
        elif keys := [key for key in _WRAPPERS if isinstance(value.get(key), list | dict) and value[key]]:
            for key in keys:
                yield from self._unwrap(where, value[key])
        else:
            yield where, None, value

    def _shape(self, record: Record) -> str | None:
        with suppress(*MALFORMED):
            for name, fits in self._shapes.items():
                if fits(record):
                    return name
        return None

    def _record(self, where: str, shape: str | None, record: Any, path: Path | None) -> Iterator[Trace]:
        if shape == "chat":
            yield from self._chat.add(record)
        elif shape in ("row", "table"):
            yield table.read_row(record, self._rows)
        elif shape == "pepe":
            in_home = path is not None and path.parent.parent.name == "traces"
            yield pepe_home.from_record(record, path.parent.name if path and in_home else None)
        elif shape:
            for span in _SPANS[shape](record):
                if isinstance(span, PepeError):
                    self._skip(f"{where}: {span}", "span")
                else:
                    self._spool.add(span, self._files)
        else:
            has = f"the keys {list(record)!r:.200}" if isinstance(record, dict) else f"only {record!r:.40}"
            wanted = f"the {self._format} format" if self._format else "a known format"
            needs = "" if path else " A table needs prompt and reply columns, and tools if it can."
            raise PepeError(f"this is not in {wanted}; it has {has}.{needs}")


def _is_home(folder: Path) -> bool:
    return any(folder.glob("data/pepe.db")) or (
        any(folder.glob("config.json")) and any(folder.glob("data/traces"))
    )
