"""Reading traces from a file, a folder or a DataFrame: each record goes to the reader that recognises it."""

import os
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pepe_nb.errors import PepeError, warn
from pepe_nb.importers import archives, files, pepe_home, registry, sheets
from pepe_nb.importers.account import Account
from pepe_nb.importers.base import Job, Reader, Shelf
from pepe_nb.importers.chat.joining import Joiner
from pepe_nb.importers.chat.records import is_conversation
from pepe_nb.importers.ledger import Ledger
from pepe_nb.importers.sessions import Sessions
from pepe_nb.importers.spans.gathering import Gathering
from pepe_nb.importers.table import checked_columns, table_rows, why_not
from pepe_nb.text import clean, plural
from pepe_nb.traces.conversation import conversation_id
from pepe_nb.traces.message import Message
from pepe_nb.traces.prices import add_estimate
from pepe_nb.traces.shapes.parts import describe
from pepe_nb.traces.trace import Trace
from pepe_nb.traces.values import MALFORMED, Record, decoded, fields, label

if TYPE_CHECKING:
    from pandas import DataFrame

# Where APIs and exports put a list of records.
_WRAPPERS = (
    *("data", "spans", "traces", "trace", "runs", "observations", "post", "patch"),
    *("conversations", "records", "results", "result", "items", "sessions", "simulations", "trajectories"),
)
_OTHER_SUFFIXES = (".csv", ".tsv", ".xlsx", ".parquet", ".eval")
# A file with this many unusable records, and this many for each usable one, is some other kind of file.
_PATIENCE, _JUNK_RATIO = 10_000, 20


def read_traces(
    path: "str | os.PathLike[str] | DataFrame",
    format: str | None = None,
    agent: str | None = None,
    *,
    columns: Mapping[str, str] | None = None,
    dayfirst: bool | None = None,
) -> Iterator[Trace]:
    """Read traces one by one, storing nothing.

    A chat log gives a trace for each user turn, and a table one for each row. A trace's id is the same every
    time it is read. At the end, one `PepeWarning` counts and names whatever could not be read.

    Args:
        path: A JSON or JSON Lines file (gzipped or not), a CSV, TSV, xlsx or Parquet table, an Inspect log,
            Pepe's database, a folder of such files, a Pepe home, or a DataFrame.
        format: Read only this format, such as `openai`, `claude-code`, `otel` or `table`. By default each
            record's shape decides.
        agent: Give every trace this agent's name.
        columns: A table's own headers, as in `{"prompt": "Question", "reply": "Bot said"}`.
        dayfirst: Whether 04/03/2026 is in March. By default a file's other dates decide, or a warning asks.

    Raises:
        PepeError: The source can't be read, is past a limit, or holds no traces.
    """
    return Import(path, format, agent, columns, dayfirst).traces()


class Import:
    """One source's traces. `account` has the totals so far, and `on_progress` is called as they grow."""

    def __init__(
        self,
        source: Any,
        format: str | None = None,
        agent: str | None = None,
        columns: Mapping[str, str] | None = None,
        dayfirst: bool | None = None,
    ) -> None:
        if format is not None and (format := str(format).strip().lower()) not in registry.formats():
            raise PepeError(f"Unknown format {format!r}. {_known()}")
        if not hasattr(source, "itertuples"):
            if not isinstance(source, str | os.PathLike):
                raise PepeError(
                    f"Expected a file, a folder or a DataFrame, but got a {type(source).__name__}."
                )
            source = Path(os.path.expanduser(source))  # noqa: PTH111 (pathlib's raises for an unknown user)
            if not os.path.exists(source):  # noqa: PTH110 (and for a name that is too long)
                raise PepeError(f"There is no file or folder at {source}.")
        self._source, self._agent = source, agent and clean(agent)
        self._job = Job(format or ("table" if columns else None), checked_columns(columns), dayfirst)
        self._readers: list[Reader] = []
        self.on_progress: Callable[[], None] = lambda: None
        self._reads_pepe = self._job.format in (None, "pepe")
        self.account = Account(self._job, str(source) if isinstance(source, Path) else "the table")

    def traces(self, shelf: Shelf | None = None) -> Iterator[Trace]:
        job, account = self._job, self.account
        job.shelf = shelf
        seen, formats = Ledger(), set(registry.formats()) - {"pepe"}
        try:
            with job.closing:
                job.closing.callback(seen.close)
                self._readers = [reader(job) for reader in registry.readers(job.format)]
                for trace in self._read():
                    if seen.count(trace.id) == 1:
                        # The store puts Pepe's traces with those of the same session that it already has.
                        self._complete(trace, place=trace.source in formats or not job.shelf)
                        account.add(trace)
                        turn = trace.turn or (seen.count(f" {trace.session}") if trace.session else 1)
                        account.conversations += turn == 1
                        account.no_prompt += trace.prompt is None and trace.source in formats
                        if not account.traces % 200:
                            self.on_progress()
                        yield trace
        except sqlite3.Error as error:
            raise PepeError(f"Can't write to the temporary folder: {error}. Free some space.") from None
        except MemoryError:
            raise PepeError("The traces do not fit in memory. Save them as JSON Lines, one a line.") from None
        if not account.traces:
            why = " ".join(account.warnings())
            why = why or ("No turn in it has an answer." if account.records else "It is empty.")
            raise PepeError(f"Found no traces in {account.name}. {why} {_known()}")
        if notes := account.warnings():
            warn([" ".join([f"Read {plural(account.traces, 'trace')} from {account.name}.", *notes])])

    def _complete(self, trace: Trace, place: bool) -> None:
        trace.agent = self._agent or trace.agent
        add_estimate(trace)
        if not place:
            return
        if trace.turn is None and (trace.conversation or trace.session):
            session, said = None if trace.conversation else trace.session, (trace.prompt, trace.reply)
            sessions = self._job.shared(Sessions)
            trace.conversation, trace.turn = sessions.place(session, trace.id, said, trace.conversation)
        elif trace.turn is None:
            trace.turn = 1
        trace.conversation = trace.conversation or conversation_id(trace.id)

    def _read(self) -> Iterator[Trace]:
        source = self._source
        if not isinstance(source, Path):
            yield from self._records(table_rows(source, self._job), None)
        elif source.is_dir():
            yield from self._folder(source)
        else:
            self.account.size = source.stat().st_size
            yield from self._file(source)
        self.account.done = self.account.size
        for reader in self._readers:
            yield from reader.end()
        yield from self._job.shared(Joiner).end()

    def _folder(self, folder: Path) -> Iterator[Trace]:
        paths = list(self._walk(folder))
        self.account.size = sum(os.path.getsize(path) for path in paths if path.is_file())  # noqa: PTH202
        for path in paths:
            try:
                if path.is_dir():
                    yield from self._from_pepe(pepe_home.read_home, path)
                elif path.is_file() and (
                    files.is_json_name(path)
                    or path.name == "pepe.db"
                    or path.suffix.lower() in _OTHER_SUFFIXES
                    or path.name.lower().endswith((".csv.gz", ".tsv.gz"))
                ):
                    yield from self._file(path)
                else:
                    raise PepeError(f"{path} is not a JSON or JSON Lines file, or a table.")
            except (PepeError, OSError) as error:
                self._job.skip(str(error), "file")

    def _walk(self, folder: Path) -> Iterator[Path]:
        """A folder's files, and the Pepe homes in it."""

        def unreadable(error: OSError) -> None:
            self._job.skip(f"can't read {error.filename}: {error.strerror}.", "folder")

        for top, folders, names in os.walk(folder, onerror=unreadable):
            if self._reads_pepe and _is_home(Path(top)):
                folders.clear()
                yield Path(top)
                continue
            folders[:] = sorted(name for name in folders if not name.startswith((".", "__")))
            yield from (Path(top, name) for name in sorted(names) if not name.startswith((".", "~$")))

    def _file(self, path: Path) -> Iterator[Trace]:
        if self._reads_pepe and files.is_database(path):
            return self._from_pepe(pepe_home.read_database, path)
        if sheets.is_table(path):
            return self._records(table_rows(path, self._job), path)
        if archives.is_archive(path):
            return self._records(archives.read_samples(path), path)
        before = self.account.done

        def advance(position: int) -> None:
            self.account.done = before + position
            self.on_progress()

        def miss(reason: str) -> None:
            self._skip(reason)
            for reader in self._readers:
                reader.miss()

        return self._records(files.read_values(path, miss, advance), path)

    def _from_pepe(self, read: Callable[[Path, list[str]], Iterator[Trace]], path: Path) -> Iterator[Trace]:
        problems: list[str] = []
        self._job.file += 1
        yield from map(self._job.shared(Gathering).prefer, read(path, problems))
        for problem in problems:
            self._job.skip(problem)

    def _records(self, found: Iterable[tuple[str, Any]], path: Path | None) -> Iterator[Trace]:
        job, account = self._job, self.account
        job.path, job.file = path, job.file + 1
        self._used, self._junk, damage = account.records, 0, None
        try:
            for place, value in found:
                for job.where, reader, record in self._unwrap(place, value):
                    try:
                        if reader is None:
                            raise PepeError(self._why_not(record))
                        yield from reader.read(record)
                        account.records += 1
                    except PepeError as error:
                        self._skip(f"{job.where}: {error}")
                    except MALFORMED as error:
                        self._skip(f"{job.where}: the record is malformed ({type(error).__name__}: {error}).")
        except PepeError as error:
            damage = error
        for reader in self._readers:
            yield from reader.end_file()
        if damage:
            raise damage

    def _skip(self, reason: str) -> None:
        self._job.skip(reason)
        self._junk += 1
        if self._junk >= max(_PATIENCE, _JUNK_RATIO * (self.account.records - self._used)):
            where, skipped = self._job.path or "the table", self.account.skipped()
            raise PepeError(f"Gave up on {where}, which holds hardly any traces. {skipped} {_known()}")

    def _unwrap(self, where: str, value: Any) -> Iterable[tuple[str, Reader | None, Any]]:
        """The records in a JSON value, each with its place and its reader."""
        if isinstance(value, str):  # JSON that was encoded twice, as ADK's evaluation results are
            value = decoded(value)
        if isinstance(value, list) and value:
            if not is_conversation(value):
                items = enumerate(value, 1)
                return (
                    found for number, item in items for found in self._unwrap(f"{where}, item {number}", item)
                )
            value = {"messages": value}
        if not (isinstance(value, dict) and value):
            return [(where, None, value)]
        if reader := self._reader_of(value):
            return [(where, reader, value)]
        keys = [key for key in _WRAPPERS if isinstance(value.get(key), list | dict) and value[key]]
        return (
            (found for key in keys for found in self._unwrap(where, value[key]))
            if keys
            else [(where, None, value)]
        )

    def _reader_of(self, record: Record) -> Reader | None:
        for reader in self._readers:
            try:
                if reader.recognises(record):
                    return reader
            except MALFORMED:
                continue
        return None

    def _why_not(self, record: Any) -> str:
        kind = label(fields(record), "type", "role")
        if self._job.first_reason:  # only the first reason is shown
            if kind:
                self._job.count_unread([Message("system", unread=(describe(record, "record"),))])
            return "this is not in a known format."
        has = (
            f"the keys {list(record)!r:.200}"
            if isinstance(record, dict) and record
            else f"only {record!r:.40}"
        )
        has = f"the type {kind!r:.60} and {has}" if kind else has
        wanted = f"the {self._job.format} format" if self._job.format else "a known format"
        flat = (
            isinstance(record, dict)
            and not kind
            and not any(isinstance(value, dict) for value in record.values())
        )
        return f"this is not in {wanted}; it has {has}. {why_not(record, self._job) if flat else ''}".strip()


def _known() -> str:
    return f"Known formats: {', '.join(registry.formats())}."


def _is_home(folder: Path) -> bool:
    return any(folder.glob("data/pepe.db")) or (
        any(folder.glob("config.json")) and any(folder.glob("data/traces"))
    )
