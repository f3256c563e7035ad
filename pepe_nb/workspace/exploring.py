"""Listing and reading traces, conversations and steps."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeAlias

from pepe_nb.notes import one_warning, warn
from pepe_nb.store.filters import TRAFFIC, Names, Topics, TraceFilter, When, listed
from pepe_nb.store.tables import Table
from pepe_nb.traces.conversation import Conversation
from pepe_nb.traces.timeline import with_kinds
from pepe_nb.traces.trace import Trace
from pepe_nb.workspace.ids import Ids, ids_of, items_of
from pepe_nb.workspace.part import Part

if TYPE_CHECKING:
    from pandas import DataFrame

Meta: TypeAlias = bool | str | Iterable[str] | Mapping[str, Any] | None

TRACES = {
    "id": "str",
    "at": "time",
    "agent": "str",
    "source": "str",
    "session": "str",
    "prompt": "str",
    "reply": "str",
    "tools": "object",
    "outcome": "str",
    "seconds": "float64",
    "tokens_in": "Int64",
    "tokens_out": "Int64",
    "project": "str",
    "model": "str",
    "error": "str",
    "conversation": "str",
    "turn": "Int64",
    "label": "str",
}
CONVERSATIONS = {
    "id": "str",
    "session": "str",
    "agent": "str",
    "at": "time",
    "turns": "int64",
    "prompt": "str",
    "reply": "str",
    "tools": "object",
    "outcome": "str",
    "label": "str",
    "tokens_in": "Int64",
    "tokens_out": "Int64",
    "cost": "float64",
}
FLAG_COLUMNS = {"flags": "object", "evidence": "object"}
STEPS = {
    "trace_id": "str",
    "conversation": "str",
    "turn": "Int64",
    "kind": "str",
    "name": "str",
    "args": "object",
    "text": "str",
    "status": "str",
    "at": "time",
    "seconds": "float64",
    "tokens_in": "Int64",
    "tokens_out": "Int64",
}


class Exploring(Part):
    @one_warning
    def traces(
        self,
        *,
        agent: Names = None,
        source: Names = None,
        outcome: Names = None,
        tool: Names = None,
        project: Names = None,
        search: str | None = None,
        find: str | None = None,
        since: When = None,
        until: When = None,
        conversation: Names = None,
        label: Names = None,
        flag: Names = None,
        topic: Topics = None,
        meta: Meta = None,
        flags: bool = False,
        topics: bool = False,
        limit: int | None = None,
    ) -> "DataFrame":
        """One row for each turn, Pepe's and ours: newest first, and then the undated in their source's order.

        Every table takes these filters, from `agent` to `meta`. One by name takes a list too, which means
        any of them.

        Args:
            agent: A handle such as `harbor/support`, or its last part.
            source: A channel or format. Replays are left out, unless you ask for `eval` or give an id.
            outcome: `ok`, `error`, or what the source recorded.
            tool: A tool that was called.
            project: A Pepe project.
            search: This very text in the prompt, reply, session or model, in any case; or an id's start.
            find: Words that must all be in the prompts, replies, tool calls, notes, session or model.
            since: A date or time, in UTC unless it has a zone.
            until: Like `since`. A date includes its whole day.
            conversation: A conversation's id, or its start.
            label: `good`, `bad`, or `none` for the unlabelled.
            flag: A flag that marks what is worth reading first.
            topic: The id or name of one of `ws.topics()`, or `none` for conversations that are in none.
            meta: A dict such as `{"plan": "pro"}` keeps the traces whose source's own fields have
                those values, and makes those fields columns. True, or a list of keys, only makes columns.
            flags: Add the columns `flags` and `evidence`, as the filter `flag` does.
            topics: Add the column `topic`, as the filter `topic` does.
            limit: Only the first so many.
        """
        return self._listing("traces", TRACES, _where(locals()), meta, flags, topics, limit)

    @one_warning
    def conversations(
        self,
        *,
        agent: Names = None,
        source: Names = None,
        outcome: Names = None,
        tool: Names = None,
        project: Names = None,
        search: str | None = None,
        find: str | None = None,
        since: When = None,
        until: When = None,
        conversation: Names = None,
        label: Names = None,
        flag: Names = None,
        topic: Topics = None,
        meta: Meta = None,
        flags: bool = False,
        topics: bool = False,
        limit: int | None = None,
    ) -> "DataFrame":
        """One row for each conversation, with its opening prompt, its last reply and every tool called.

        The arguments are those of `traces`. A filter must hold for some turn, and the words to `find` may
        be in different turns. The label and the outcome `ok` are those of the whole.
        """
        return self._listing("conversations", CONVERSATIONS, _where(locals()), meta, flags, topics, limit)

    @one_warning
    def steps(
        self,
        traces: "Ids | None" = None,
        *,
        agent: Names = None,
        source: Names = None,
        outcome: Names = None,
        tool: Names = None,
        project: Names = None,
        search: str | None = None,
        find: str | None = None,
        since: When = None,
        until: When = None,
        conversation: Names = None,
        label: Names = None,
        flag: Names = None,
        topic: Topics = None,
        meta: Meta = None,
        limit: int | None = None,
    ) -> "DataFrame":
        """One row for each step of the matching traces: what was said, each tool call, each model call.

        The filters are those of `traces`.

        Args:
            traces: A frame, ids, traces or conversations, in the order wanted. By default all of them.
            limit: Only the steps of the first so many traces.
        """
        return _frame(self._step_rows(traces, _where(locals()), limit), STEPS, meta)

    def trace(self, id: str) -> Trace:
        """The trace with this id, or unique start of one."""
        return with_kinds(self._home.traces.get(str(id)), self._home.kinds())

    def conversation(self, id: str) -> Conversation:
        """The conversation with this id or unique start of one, or that the trace with this id is in."""
        return with_kinds(self._home.traces.conversation(str(id)), self._home.kinds())

    def _find(self, id: str) -> Trace | Conversation:
        """Whichever of the two has this id."""
        return self._home.traces.find(id)

    def _rows(self, table: Table, where: TraceFilter, limit: int | None) -> Iterator[dict[str, Any]]:
        """A listing without pandas, which is slow to import."""
        rows = self._home.traces.listing(table, where, limit)
        warn(self._home.traces.notes())
        return rows

    def _step_rows(
        self, traces: "Ids | None", where: TraceFilter, limit: int | None
    ) -> Iterator[dict[str, Any]]:
        store = self._home.traces
        found: Iterable[Trace]
        if traces is None:
            found = store.stream(where if limit is None else TraceFilter(ids=store.ids(where, limit)))
        else:
            items = items_of(traces)
            stored = iter(store.find_all(item for item in items if isinstance(item, str)))
            wholes = (next(stored) if isinstance(item, str) else item for item in items)
            found = [turn for each in wholes for turn in getattr(each, "turns", [each])]
            if where != TRAFFIC:
                matching = set(store.ids(replace(where, ids=ids_of(found))))
                found = [trace for trace in found if trace.id in matching]
            found = found[:limit]
        for trace in found:
            about = {"trace_id": trace.id, "conversation": trace.conversation, "turn": trace.turn}
            for step in trace.steps:
                row = about | {key: getattr(step, key) for key in STEPS if key not in about}
                yield row | {"at": step.at and step.at.timestamp(), "meta": trace.meta}
        warn(store.notes())

    def _listing(
        self,
        table: Table,
        columns: dict[str, str],
        where: TraceFilter,
        meta: Meta,
        flags: bool,
        topics: bool,
        limit: int | None,
    ) -> "DataFrame":
        rows = self._rows(table, where, limit)
        if flags or where.flag is not None:
            from pepe_nb.curation.flags import flag_columns

            rows, columns = flag_columns(self._home, rows), columns | FLAG_COLUMNS
        if topics or where.topic is not None:
            from pepe_nb.curation.topics import topic_column

            rows, columns = topic_column(self._home, rows), columns | {"topic": "Int64"}
        return _frame(rows, columns, meta)


def _where(arguments: dict[str, Any]) -> TraceFilter:
    """A listing's filters. Its `meta` is one only if it is a dict."""
    is_filter = isinstance(arguments["meta"], Mapping)
    return TraceFilter.among(arguments if is_filter else arguments | {"meta": None})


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
