"""Tool kinds, and making cases of traces."""

from typing import TYPE_CHECKING

from pepe_nb.errors import warn
from pepe_nb.front.part import Part
from pepe_nb.runs.options import Names
from pepe_nb.suites.case import Case
from pepe_nb.traces.trace import Trace

if TYPE_CHECKING:
    pass


class Promoting(Part):
    def promote(
        self,
        trace: str | Trace,
        suite: str = "recorded",
        name: str | None = None,
        contains: Names | None = None,
        *,
        tools: Names | None = None,
        prompt: str | None = None,
        keep_tool_results: bool = False,
    ) -> Case:
        """Keep a run that went right as a case, which asserts that the agent still uses the same tools.

        Promoting the same trace into the same suite again changes nothing, and returns the case there.

        Args:
            trace: A Trace, its id, or the unique start of its id.
            name: By default the start of the prompt.
            contains: Phrases that the reply must hold too.
            tools: The tools to assert, in place of all that it used.
            prompt: The whole prompt, where the trace's is clipped or missing.
            keep_tool_results: Store the calls and their results, for `run(tool_results="recorded")`.
        """
        promotion = self._home.promote(
            trace,
            suite,
            name=name,
            contains=contains,
            tools=tools,
            prompt=prompt,
            keep_tool_results=keep_tool_results,
        )
        warn(promotion.notes)
        return promotion.case
