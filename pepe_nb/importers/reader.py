"""Reading traces from a file, a folder or a DataFrame: file → format → turns → merge."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pepe_nb.errors import PepeError
from pepe_nb.importers import files, registry
from pepe_nb.importers.account import Account
from pepe_nb.importers.base import Format, Job, Store, Turn, attempt, in_runs, malformed
from pepe_nb.importers.formats import inspect, pepe, table
from pepe_nb.importers.formats.chat import is_conversation
from pepe_nb.importers.merge import Merger
from pepe_nb.notes import lines, warn
from pepe_nb.tables.reading import is_table
from pepe_nb.text import clean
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
_MOST_SHAPES = 1000  # sets of keys whose format is remembered

# A value's place, the value, and what a format found in it: None if no format knows it.
_Read = tuple[str, Any, list[Any] | None]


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
        path: A JSON or JSON Lines file (compressed or not), a CSV, TSV, xlsx or Parquet table, an Inspect
            log, Pepe's database, a folder of such files, a Pepe home, or a DataFrame.
        format: Read only this format, such as `openai`, `claude-code`, `otel` or `table`. By default each
            record's shape decides.
        agent: Give every trace this agent's name.
        columns: A table's own headers, as in `{"prompt": "Question", "reply": "Bot said"}`.
        dayfirst: Whether 04/03/2026 is in March. By default a file's other dates decide, or a warning asks.

    Raises:
        PepeError: The source can't be read, is past a limit, or holds no traces.
    """
    return chain.from_iterable(Import(path, format, agent, columns, dayfirst).runs())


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
        if format is not None and (format := str(format).strip().lower()) not in registry.names():
            raise PepeError(f"Unknown format {format!r}. {_known()}")
        if not hasattr(source, "itertuples"):
            if not isinstance(source, str | os.PathLike):
                raise PepeError(
                    f"Expected a file, a folder or a DataFrame, but got a {type(source).__name__}."
                )
            source = Path(os.path.expanduser(source))  # noqa: PTH111 (pathlib's raises for an unknown user)
            if not os.path.exists(source):  # noqa: PTH110 (and for a name that is too long)
                raise PepeError(f"There is no file or folder at {source}.")
        self._source = source
        self._job = Job(format or ("table" if columns else None), table.checked_columns(columns), dayfirst)
        self._formats: list[Format] = []
        self._chosen: dict[tuple[str, ...], Format] = {}  # for the file's records, by their keys
        self._merger = Merger(self._job, agent and clean(agent))
        self.on_progress: Callable[[], None] = lambda: None
        self._reads_pepe = self._job.format in (None, "pepe")
        self.account = Account(self._job, str(source) if isinstance(source, Path) else "the table")

    def runs(self, store: Store | None = None) -> Iterator[list[Trace]]:
        """The traces, a few at a time. What the store is given on the way belongs with the next few."""
        job, account = self._job, self.account
        job.store = store
        formats = [format(job) for format in registry.formats(job.format)]
        self._own = [format for format in formats if isinstance(format, registry.Registered)]
        self._formats = formats[len(self._own) :]
        try:
            with closing(self._merger), closing(job.lines):
                for run in self._read():
                    for trace in run:
                        account.add(trace)
                    self.on_progress()
                    yield run
        except OSError as error:
            raise PepeError(f"Can't write to the temporary folder: {error}. Free some space.") from None
        except MemoryError:
            raise PepeError("The traces do not fit in memory. Save them as JSON Lines, one a line.") from None
        if not account.traces:
            why = " ".join(lines(account.notes()))
            why = why or ("No turn in it has an answer." if account.records else "It is empty.")
            raise PepeError(f"Found no traces in {account.name}. {why} {_known()}")
        warn(account.notes())

    def _read(self) -> Iterator[list[Trace]]:
        source = self._source
        if not isinstance(source, Path):
            yield from self._records(table.rows(source, self._job), None)
        elif source.is_dir():
            yield from self._folder(source)
        else:
            self.account.size = source.stat().st_size
            yield from self._file(source)
        self.account.done = self.account.size
        for format in self._formats:
            yield from self._merged(format.end())
        yield from self._merger.end()

    def _folder(self, folder: Path) -> Iterator[list[Trace]]:
        paths, self._job.in_folder = list(self._walk(folder)), True
        self.account.size = sum(os.path.getsize(path) for path in paths if path.is_file())  # noqa: PTH202
        for path in paths:
            try:
                if path.is_dir():
                    yield from self._from_pepe(pepe.read_home, path)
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

    def _file(self, path: Path) -> Iterator[list[Trace]]:
        if self._reads_pepe and files.is_database(path):
            return self._from_pepe(pepe.read_database, path)
        if is_table(path):
            return self._records(table.rows(path, self._job), path)
        if inspect.is_archive(path):
            return self._records(([sample] for sample in inspect.read_samples(path)), path)
        before = self.account.done

        def advance(position: int) -> None:
            self.account.done = before + position

        return self._records(files.read_values(path, advance), path)

    def _from_pepe(
        self, read: Callable[[Path, list[str]], Iterator[Trace]], path: Path
    ) -> Iterator[list[Trace]]:
        problems: list[str] = []
        self._job.begin_file(path)
        yield from self._merged(map(Turn, read(path, problems)))
        for problem in problems:
            self._job.skip(problem)

    def _records(self, runs: Iterable[list[tuple[str, Any]]], path: Path | None) -> Iterator[list[Trace]]:
        job = self._job
        job.begin_file(path)
        self._chosen.clear()
        self._used, self._junk, damage = self.account.records, 0, None
        try:
            for run in runs:
                for records in in_runs(self._values(run), lambda read: 0):  # one value may hold very many
                    for job.where, value, found in records:
                        self._take(value, found)
                    yield self._merger.ready()
        except PepeError as error:
            damage = error
        job.where = str(path or "the table")
        yield self._merger.ready()
        for format in self._formats:
            yield from self._merged(format.end_file())
        for note in job.clock.notes:
            job.note(note)
        if damage:
            raise damage

    def _values(self, values: Iterable[tuple[str, Any]]) -> Iterator[_Read]:
        """Have the formats read JSON values. Each is a record, or holds some."""
        for where, value in values:
            if not isinstance(value, dict):
                value = decoded(value)  # ADK's evaluation results are encoded twice
                if isinstance(value, PepeError):
                    for format in self._formats:
                        format.miss()
                elif isinstance(value, list) and value:
                    if not is_conversation(value):
                        yield from self._values(
                            (f"{where}, item {n}", item) for n, item in enumerate(value, 1)
                        )
                        continue
                    value = {"messages": value}
            if not (isinstance(value, dict) and value):
                yield where, value, None
                continue
            self._job.where = where
            if (found := self._found_in(value)) is not None:
                yield where, value, found
            elif inside := [(where, value[key]) for key in _WRAPPERS if _holds_records(value.get(key))]:
                yield from self._values(inside)
            else:
                yield where, value, None

    def _found_in(self, record: Record) -> list[Any] | None:
        found: list[Any] = []
        try:
            if (read := self._record(record)) is None:
                return None
            found.extend(read)
        except PepeError as error:
            found.append(error)
        except MALFORMED as error:
            found.append(malformed(error))
        return found

    def _take(self, value: Any, found: list[Any] | None) -> None:
        """Merge what a record held. It counts as junk if that was only one thing, which can't be used."""
        if isinstance(value, PepeError):
            self._skip(str(value))
            return
        if found is None:
            self._skip(f"{self._job.where}: {self._why_not(value)}")
            return
        faults = self._add(found)
        if len(found) == len(faults) == 1:
            self._skip(faults[0])
            return
        self.account.records += 1
        for fault in faults:
            self._job.skip(fault)

    def _record(self, record: Record) -> Iterable[Any] | None:
        """Read it as the file's other records with these keys, or else in the first format that knows it."""
        for own in self._own:  # a user's format may tell its records by their values alone
            if _recognises(own, record):
                return own.read(record)
        keys = tuple(record)
        if (format := self._chosen.get(keys)) and (found := format.read_if_fits(record)) is not None:
            return found
        formats = self._formats
        if "prompt" in record and "reply" in record and not self._job.columns:
            # A row by our own column names is one, whatever its other columns look like.
            formats = sorted(formats, key=lambda format: not isinstance(format, table.Rows))
        for format in formats:
            if _recognises(format, record):
                if len(self._chosen) < _MOST_SHAPES:
                    self._chosen[keys] = format
                return format.read(record)
        return None

    def _merged(self, found: Iterable[Any]) -> Iterator[list[Trace]]:
        for item in found:
            for fault in self._add([item]):
                self._job.skip(fault)
            yield self._merger.ready()

    def _add(self, found: Iterable[Any]) -> list[str]:
        """Give the merger a format's turns, logs or spans. Returns what was wrong with any."""
        faults = []
        for item in found:
            fault = item if isinstance(item, PepeError) else attempt(self._merger.add, item)
            if fault:
                faults.append(f"{self._job.where}: {fault}")
        return faults

    def _skip(self, reason: str) -> None:
        self._job.skip(reason)
        self._junk += 1
        if self._junk >= max(_PATIENCE, _JUNK_RATIO * (self.account.records - self._used)):
            where, skipped = self._job.path or "the table", self.account.skipped()
            raise PepeError(f"Gave up on {where}, which holds hardly any traces. {skipped} {_known()}")

    def _why_not(self, record: Any) -> str:
        kind = label(fields(record), "type", "role")
        if self._job.first_reason:  # only the first reason is shown
            if kind:
                self._job.count_unread([describe(record, "record")])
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
        advice = table.why_not(record, self._job) if flat else ""
        return f"this is not in {wanted}; it has {has}. {advice}".strip()


def _recognises(format: Format, record: Record) -> bool:
    try:
        return format.recognises(record)
    except MALFORMED:
        return False


def _holds_records(value: Any) -> bool:
    return isinstance(value, list | dict) and bool(value)


def _known() -> str:
    return f"Known formats: {', '.join(registry.names())}."


def _is_home(folder: Path) -> bool:
    return any(folder.glob("data/pepe.db")) or (
        any(folder.glob("config.json")) and any(folder.glob("data/traces"))
    )
