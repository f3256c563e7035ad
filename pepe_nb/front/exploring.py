"""Listing and reading traces."""

from typing import TYPE_CHECKING

from pepe_nb.errors import warn
from pepe_nb.front.part import Part
from pepe_nb.runs.options import Names
from pepe_nb.store.traces import TraceFilter, When
from pepe_nb.traces.trace import Trace

if TYPE_CHECKING:
    from pandas import DataFrame


class Exploring(Part):
    def traces(
        self,
        *,
        agent: Names | None = None,
        source: Names | None = None,
        outcome: Names | None = None,
        tool: Names | None = None,
        search: str | None = None,
        since: When = None,
        until: When = None,
        limit: int | None = None,
        project: Names | None = None,
    ) -> "DataFrame":
        """One row for each run, Pepe's and ours, newest first.

        Args:
            agent: A handle such as `harbor/support`, or its last part. Each filter takes a list too.
            search: Text in the prompt or the reply, in any letter case.
            until: Like `since`, a date, a datetime or ISO text, in UTC. A date includes its whole day.
        """
        from pepe_nb.analysis.frames import TRACES, build_frame

        where = TraceFilter(
            agent=agent, source=source, outcome=outcome, tool=tool, search=search, since=since, until=until,
            project=project,
        )  # fmt: skip
        rows = self._home.traces.rows(where, limit)
        warn(self._home.traces.warnings())
        return build_frame(rows, TRACES)

    def trace(self, id: str) -> Trace:
        """The trace with this id, or unique start of one."""
        return self._home.traces.get(str(id))
