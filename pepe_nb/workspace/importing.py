"""Bringing logs in."""

import os
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from pepe_nb.jsonio import dumps
from pepe_nb.limits import few_collections
from pepe_nb.runs.printing import say
from pepe_nb.runs.progress import bar
from pepe_nb.store.filters import TraceFilter
from pepe_nb.store.sql import chunks
from pepe_nb.store.traces import trace_row
from pepe_nb.text import hide, holds_key, plural
from pepe_nb.workspace.part import Part

if TYPE_CHECKING:
    from pandas import DataFrame

    from pepe_nb.importers.reader import Import
    from pepe_nb.traces.trace import Trace

_LARGE = 1000  # traces, from which an import ends with its summary unasked
_BATCH_OBJECTS = 400_000  # more than a batch of traces holds, all of which go when it is stored
_QUIET_SECONDS = 1.0  # before a bar appears


class Importing(Part):
    def import_traces(
        self,
        path: "str | os.PathLike[str] | DataFrame",
        format: str | None = None,
        agent: str | None = None,
        *,
        columns: Mapping[str, str] | None = None,
        dayfirst: bool | None = None,
        progress: bool = True,
    ) -> "DataFrame":
        """Store the traces in a file, folder or DataFrame. One `PepeWarning` names what couldn't be read.

        Args:
            path: A JSON or JSON Lines file (compressed or not), a CSV, TSV, xlsx or Parquet table, an Inspect
                log, Pepe's database, a folder of such files, a Pepe home, or a DataFrame.
            format: Read only this format, such as `openai`, `claude-code`, `otel` or `table`. By default
                each record's shape decides.
            agent: Give every trace this agent's name.
            columns: A table's own headers, as in `{"prompt": "Question", "reply": "Bot said"}`.
            dayfirst: Whether 04/03/2026 is in March. By default the file's other dates decide.
            progress: For a large import, show a bar and then a summary.

        Returns:
            The traces read, like `traces()`, with a column `added` that is False for those already here.
            `attrs["summary"]` has the totals, to check against the source.
        """
        from pepe_nb.analysis.frames import build_frame
        from pepe_nb.importers.reader import Import
        from pepe_nb.workspace.exploring import TRACES

        source = Import(path, format, agent, columns, dayfirst)
        rows = self._imported_rows(source, progress)
        frame = build_frame(rows, TRACES | {"added": "bool"})
        for word in ("good", "bad"):  # a person's label counts before the source's
            frame.loc[frame["id"].isin(self._home.traces.ids(TraceFilter(label=word))), "label"] = word
        frame.attrs["summary"] = "\n".join(summary(source, int(frame["added"].sum())))
        if progress and len(frame) >= _LARGE:
            say(frame.attrs["summary"])
        return frame

    def _imported_rows(self, source: "Import", progress: bool) -> Iterator[dict[str, Any]]:
        """As they were stored, with their keys hidden."""
        secrets = self._home.traces.secrets()
        for batch in chunks(self._import(source, progress), 200):
            rows = [trace_row(trace) | {"added": added} for trace, added in batch]
            yield from (hide(row, secrets) for row in rows) if holds_key(dumps(rows), secrets) else rows

    def _import(self, source: "Import", progress: bool) -> Iterator[tuple["Trace", bool]]:
        """Store the traces, giving each with whether it was new."""
        account, writer = source.account, self._home.traces.import_writer()
        due, draw = time.monotonic() + _QUIET_SECONDS, None

        def state() -> tuple[int, int, str]:
            read = f"{plural(account.records, 'record')} read · {plural(account.traces, 'trace')}"
            return account.done, account.size or 1, read

        def redraw() -> None:
            nonlocal due, draw
            if time.monotonic() > due:
                draw = draw or shown.enter_context(bar(state, show=progress))
                draw()
                due = time.monotonic() + 0.2

        with few_collections(_BATCH_OBJECTS), ExitStack() as shown:
            source.on_progress = redraw
            yield from writer.store(source.runs(writer))


def summary(source: "Import", added: int) -> list[str]:
    account = source.account
    known = f", {account.traces - added:,} already here" if added < account.traces else ""
    heading = f"✓ read {plural(account.traces, 'trace')} from {account.name}: {added:,} new{known}"
    return [heading, *(f"  {line}" for line in account.lines())]
