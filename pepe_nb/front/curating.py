"""Choosing what to read and what to keep."""

from typing import TYPE_CHECKING

from pepe_nb.front.part import Part
from pepe_nb.runs.options import Names

if TYPE_CHECKING:
    from pandas import DataFrame


class Curating(Part):
    def coverage(self, agent: Names | None = None) -> "DataFrame":
        """Real traffic grouped by agent and tools used, with each group's share and number of cases."""
        from pepe_nb.curation.gaps import coverage

        return coverage(self._home, agent=agent)

    def suggest(self, n: int = 10, agent: Names | None = None) -> "DataFrame":
        """Promotable traces that close the largest gaps in coverage, with candidate `contains` phrases."""
        from pepe_nb.curation.gaps import suggest

        return suggest(self._home, n, agent=agent)

    def audit(self, suite: str) -> "DataFrame":
        """Cases that would stay green on a spoiled run, with duplicates and contradictions. No model call."""
        from pepe_nb.curation.gaps import audit

        return audit(self._home, suite)
