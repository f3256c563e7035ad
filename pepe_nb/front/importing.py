"""Bringing logs in."""

import gc
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import TYPE_CHECKING

from pepe_nb.front.part import Part
from pepe_nb.runs.printing import say
from pepe_nb.runs.progress import bar
from pepe_nb.store.filters import TraceFilter
from pepe_nb.store.traces import trace_row
from pepe_nb.text import hide, map_text, may_hold, plural

if TYPE_CHECKING:
    from pandas import DataFrame

    from pepe_nb.importers.reader import Import
    from pepe_nb.traces.trace import Trace

_LARGE = 1000  # traces, from which an import ends with its summary unasked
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
            path: A JSON or JSON Lines file (gzipped or not), a CSV, TSV, xlsx or Parquet table, an Inspect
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
        from pepe_nb.front.exploring import TRACES
        from pepe_nb.importers.reader import Import

        source = Import(path, format, agent, columns, dayfirst)
        rows = (trace_row(trace) | {"added": added} for trace, added in self._import(source, progress))
        if secrets := self._home.traces.secrets():  # the rows show what was stored
            hidden = partial(hide, secrets=secrets)
            rows = (map_text(row, hidden) if may_hold(repr(row), secrets) else row for row in rows)
        frame = build_frame(rows, TRACES | {"added": "bool"})
        for word in ("good", "bad"):  # a person's label counts before the source's
            frame.loc[frame["id"].isin(self._home.traces.ids(TraceFilter(label=word))), "label"] = word
        frame.attrs["summary"] = "\n".join(summary(source, int(frame["added"].sum())))
        if progress and len(frame) >= _LARGE:
            say(frame.attrs["summary"])
        return frame

    def _import(self, source: "Import", progress: bool) -> Iterator[tuple["Trace", bool]]:
        """Store the traces, giving each with whether it was new."""
        account, shelf = source.account, self._home.traces.shelf()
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

        with _few_collections(), ExitStack() as shown:
            source.on_progress = redraw
            yield from self._home.traces.keep(source.traces(shelf), shelf)


@contextmanager
def _few_collections() -> Iterator[None]:
    """At Python's usual pace, looking for garbage in each batch takes a sixth of an import's time."""
    young = gc.get_threshold()[0]
    gc.set_threshold(young and max(young, 100_000))
    try:
        yield
    finally:
        gc.set_threshold(young)


def summary(source: "Import", added: int) -> list[str]:
    account = source.account
    known = f", {account.traces - added:,} already here" if added < account.traces else ""
    heading = f"✓ read {plural(account.traces, 'trace')} from {account.name}: {added:,} new{known}"
    return [heading, *(f"  {line}" for line in account.lines())]
