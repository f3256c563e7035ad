"""Listing and reading traces, conversations and steps."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeAlias

from pepe_nb.front.filters import filtered
from pepe_nb.front.ids import Ids, ids_of, items_of
from pepe_nb.front.part import Part
from pepe_nb.store.filters import EVERYTHING, TraceFilter, listed
from pepe_nb.store.tables import Table
from pepe_nb.traces.conversation import Conversation
from pepe_nb.traces.timeline import with_kinds
from pepe_nb.traces.trace import Trace

if TYPE_CHECKING:
    from pandas import DataFrame

Meta: TypeAlias = bool | str | Iterable[str] | Mapping[str, Any] | None

TRACES = {
    "id": "str", "at": "time", "agent": "str", "source": "str", "session": "str", "prompt": "str",
    "reply": "str", "tools": "object", "outcome": "str", "seconds": "float64", "tokens_in": "Int64",
    "tokens_out": "Int64", "project": "str", "model": "str", "error": "str", "conversation": "str",
    "turn": "Int64", "label": "str",
}  # fmt: skip
CONVERSATIONS = {
    "id": "str", "session": "str", "agent": "str", "at": "time", "turns": "int64", "prompt": "str",
    "reply": "str", "tools": "object", "outcome": "str", "label": "str", "tokens_in": "Int64",
    "tokens_out": "Int64", "cost": "float64",
}  # fmt: skip
FLAG_COLUMNS = {"flags": "object", "evidence": "object"}
STEPS = {
    "trace_id": "str", "conversation": "str", "turn": "Int64", "kind": "str", "name": "str", "args": "object",
    "text": "str", "status": "str", "at": "time", "seconds": "float64", "tokens_in": "Int64",
    "tokens_out": "Int64",
}  # fmt: skip


class Exploring(Part):
    @filtered
    def traces(
        self, *, where: TraceFilter, meta: Meta = None, flags: bool = False, limit: int | None = None
    ) -> "DataFrame":
        """One row for each turn, Pepe's and ours: newest first, and then the undated in their source's order.

        A filter by name takes a list too, which means any of them.

        Args:
            meta: True, or a list of keys, makes the source's own fields columns. A dict such as
                `{"topic": "refunds"}` also keeps only the traces with those values.
            flags: Add the columns `flags` and `evidence`, as the filter `flag` does.
            limit: Only the first so many.
        """
        return self._listing("traces", TRACES, where, meta, flags, limit)

    @filtered
    def conversations(
        self, *, where: TraceFilter, meta: Meta = None, flags: bool = False, limit: int | None = None
    ) -> "DataFrame":
        """One row for each conversation, with its opening prompt, its last reply and every tool called.

        A filter must hold for some turn, and the words to `find` may be in different turns. The label
        and the outcome `ok` are those of the whole.

        Args:
            meta: As for `traces`: columns, or values to filter by.
            flags: Add the columns `flags` and `evidence`, with those of every turn.
            limit: Only the first so many.
        """
        return self._listing("conversations", CONVERSATIONS, where, meta, flags, limit)

    @filtered
    def steps(
        self, traces: "Ids | None" = None, *, where: TraceFilter, meta: Meta = None, limit: int | None = None
    ) -> "DataFrame":
        """One row for each step of the matching traces: what was said, each tool call, each model call.

        Args:
            traces: A frame, ids, traces or conversations, in the order wanted. By default all of them.
            meta: As for `traces`: columns, or values to filter by.
            limit: Only the steps of the first so many traces.
        """
        store = self._home.traces
        found: Iterable[Trace]
        if traces is None:
            found = store.stream(where if limit is None else TraceFilter(ids=store.ids(where, limit)))
        else:
            items = items_of(traces)
            stored = iter(store.find_all(item for item in items if isinstance(item, str)))
            wholes = (next(stored) if isinstance(item, str) else item for item in items)
            found = [turn for each in wholes for turn in getattr(each, "turns", [each])]
            if where != EVERYTHING:
                matching = set(store.ids(replace(where, ids=ids_of(found))))
                found = [trace for trace in found if trace.id in matching]
            found = found[:limit]
        return _frame((row for trace in found for row in step_rows(trace)), STEPS, meta)

    def trace(self, id: str) -> Trace:
        """The trace with this id, or unique start of one."""
        return with_kinds(self._home.traces.get(str(id)), self._home.kinds())

    def conversation(self, id: str) -> Conversation:
        """The conversation with this id or unique start of one, or that the trace with this id is in."""
        return with_kinds(self._home.traces.conversation(str(id)), self._home.kinds())

    def _listing(
        self,
        table: Table,
        columns: dict[str, str],
        where: TraceFilter,
        meta: Meta,
        flags: bool,
        limit: int | None,
    ) -> "DataFrame":
        rows = self._home.traces.listing(table, where, limit)
        if flags or where.flag is not None:
            from pepe_nb.curation.flags import flag_columns

            rows, columns = flag_columns(self._home, rows), columns | FLAG_COLUMNS
        return _frame(rows, columns, meta)


def step_rows(trace: Trace) -> Iterator[dict[str, Any]]:
    about = {"trace_id": trace.id, "conversation": trace.conversation, "turn": trace.turn}
    for step in trace.steps:
        row = about | {key: getattr(step, key) for key in STEPS if key not in about}
        yield row | {"at": step.at and step.at.timestamp(), "meta": trace.meta}


def _frame(rows: Iterable[dict[str, Any]], columns: dict[str, str], meta: Meta) -> "DataFrame":
    from pepe_nb.analysis.frames import build_frame

    if not meta:
        return build_frame(rows, columns)
    if meta is True:
        return build_frame(rows, columns, spread="meta")
    keys = listed(meta)
    picked = (row | {"meta": {key: _field(row["meta"], key) for key in keys}} for row in rows)
    frame = build_frame(picked, columns, spread="meta")
    if frame.empty:  # the keys asked for are columns even with no row to take them from
        return frame.assign(**{f"meta_{key}" if key in columns else key: None for key in keys})
    return frame


def _field(meta: Any, key: str) -> Any:
    """A value of `meta`, where an inner key is `outer.inner`."""
    if not isinstance(meta, dict):
        return None
    outer, dot, inner = key.partition(".")
    return meta.get(key) if key in meta or not dot else _field(meta.get(outer), inner)
