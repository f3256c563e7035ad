"""The tools that an agent had on offer, from the rest of its traffic, where its log lists none."""

from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

from pepe_nb.store.filters import TraceFilter
from pepe_nb.store.traces import TraceIndex
from pepe_nb.suites.offered import INFERRED, inferred, lists_its_tools
from pepe_nb.traces.trace import Trace

_SAMPLE = 40  # traces that are read for each tool, to describe it
Schemas = dict[str, dict[str, Any]]
ByPrompt = dict[str | None, Schemas]  # all under None where the agent is named
# A widget drafts a case at every edit. A store's last sample stands while its agent's calls add up the same.
_last: WeakKeyDictionary[TraceIndex, tuple[object, ByPrompt]] = WeakKeyDictionary()


class Offered:
    def __init__(self, traces: TraceIndex) -> None:
        self._traces = traces
        self._by_agent: dict[str | None, ByPrompt] = {}

    def to(self, run: Trace) -> Schemas:
        """The run's own list or else, so as not to give the answer away, all that its agent has called."""
        if lists_its_tools(run.tool_schemas) or not run.system_prompt:
            return run.tool_schemas
        if run.agent not in self._by_agent:
            self._by_agent[run.agent] = self._sampled(run.agent)
        guessed = self._by_agent[run.agent].get(None if run.agent else run.system_prompt, {})
        return guessed | {name: guessed.get(name, {}) | tool for name, tool in run.tool_schemas.items()}

    def _sampled(self, agent: str | None) -> ByPrompt:
        traces, where = self._traces, TraceFilter(agent=agent, replays=False)
        uses = traces.tools(where)
        if traces in _last and _last[traces][0] == (agent, uses):
            return _last[traces][1]
        ids = {key for tool in uses for key in traces.ids(replace(where, tool=tool.name), _SAMPLE)}
        seen: dict[str | None, dict[str, list[Any]]] = {}
        for trace in traces.stream(TraceFilter(ids=ids)):
            calls = seen.setdefault(None if agent else trace.system_prompt, {})
            for call in trace.calls:
                if call.name and call.ran and not call.nested:
                    calls.setdefault(call.name, []).append(call.args)
        found: ByPrompt = {
            prompt: {name: {INFERRED: inferred(calls[name])} for name in sorted(calls)}
            for prompt, calls in seen.items()
        }
        _last[traces] = (agent, uses), found
        return found
