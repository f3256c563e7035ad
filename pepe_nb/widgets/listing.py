"""The traces that a TraceBrowser pages through. It knows nothing of widgets."""

from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from pepe_nb.errors import PepeError
from pepe_nb.home import Home
from pepe_nb.store.traces import TraceFilter
from pepe_nb.suites.promotion import refusal
from pepe_nb.traces.trace import Trace

Row = dict[str, Any]


class Listing:
    """The traces that match a filter, newest first; or those of `order` that do, in that order."""

    def __init__(self, home: Home, where: TraceFilter, order: list[str] | None = None) -> None:
        self._home, self._where, self._order = home, where, order
        if order is not None:
            matching = set(home.traces.ids(replace(where, ids=order)))
            self._order = [key for key in order if key in matching]
        elif where.search:  # it reads every text, so it is done once and not again for each page
            self._order = home.traces.ids(where)
        self.total = home.traces.count(where) if self._order is None else len(self._order)

    def rows(self, positions: range) -> list[Row]:
        if self._order is None:
            return self._home.traces.rows(self._where, len(positions), positions.start)
        ids = self._order[positions.start : positions.stop]
        found = {row["id"]: row for row in self._home.traces.rows(TraceFilter(ids=ids))}
        return [found[key] for key in ids if key in found]

    def page(self, positions: range) -> list[tuple[Trace, str | None]]:
        """Each trace, with the reason if it can't be promoted. An unreadable one keeps its place."""
        return [self._read(row) for row in self.rows(positions)]

    def _read(self, row: Row) -> tuple[Trace, str | None]:
        try:
            trace = self._home.traces.get(row["id"], history=False)
        except PepeError as error:
            row["at"] = None if row["at"] is None else datetime.fromtimestamp(row["at"], UTC)
            return Trace(**row), str(error).rstrip(".")
        why = refusal(trace)
        if why and not refusal(trace, prompt="given"):
            why = f"{why.partition(';')[0]}. Open it and type the prompt under “Edit the case first”"
        return trace, why


def ids_in(frame: Any, home: Home) -> list[str]:
    """The trace ids of a frame such as `ws.traces()` or `ws.suggest()`, or of a results frame."""
    column = next((name for name in ("id", "trace_id") if name in getattr(frame, "columns", ())), None)
    if column is None:
        raise PepeError("Pass the traces as a DataFrame with an id column, such as a slice of ws.traces().")
    ids = list(dict.fromkeys(map(str, frame[column].dropna())))
    if ids and not home.traces.count(TraceFilter(ids=ids)):
        raise PepeError(
            f"None of these traces is in {home.path}. Pass their workspace too: pn.TraceBrowser(ws, frame)."
        )
    return ids
