"""Bringing logs in."""

import os
from typing import TYPE_CHECKING

from pepe_nb.front.part import Part
from pepe_nb.store.traces import trace_row

if TYPE_CHECKING:
    from pandas import DataFrame


class Importing(Part):
    def import_traces(
        self, path: "str | os.PathLike[str] | DataFrame", format: str | None = None, agent: str | None = None
    ) -> "DataFrame":
        """Store the runs in a file, folder or DataFrame, as `pn.read_traces` reads them.

        Returns:
            The runs read, like `traces()`, with a column `added` that is False for those already here.
        """
        from pepe_nb.analysis.frames import TRACES, build_frame
        from pepe_nb.importers.reader import read_traces

        kept = self._home.keep(read_traces(path, format, agent))
        return build_frame(
            (trace_row(trace) | {"added": added} for trace, added in kept), TRACES | {"added": "bool"}
        )
