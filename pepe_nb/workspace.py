"""The front door: one home folder, with its traces, suites and runs as DataFrames."""

import os
from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from pepe_nb import limits
from pepe_nb.errors import PepeError, unknown, warn
from pepe_nb.home import Home
from pepe_nb.runs.options import AgentLike, ModelLike, Names, Options
from pepe_nb.store.traces import TraceFilter, When, trace_row
from pepe_nb.suites.case import Case
from pepe_nb.traces.recording import Recording
from pepe_nb.traces.trace import Trace

# pandas and httpx load when first needed, so recording an agent costs it neither.
if TYPE_CHECKING:
    from pandas import DataFrame

    from pepe_nb.runs.runner import Runner


class Workspace:
    """A folder of traces, suites and results: a Pepe home, or any folder. Nothing is made until it is needed.

    Example:
        ws = pn.Workspace()
        ws.promote(ws.traces(outcome="ok").id[0], suite="support")
        pn.summary(ws.run("support", models=["a", "b"]))

    Args:
        home: By default `$PEPE_HOME`, else `~/.pepe`.
        allow_exec: Let `exec:` secrets in config.json run their shell command.
    """

    def __init__(self, home: str | os.PathLike[str] | None = None, *, allow_exec: bool = False) -> None:
        self._home = Home(home, allow_exec=allow_exec)

    @property
    def home(self) -> Path:
        """The folder."""
        return self._home.path

    @property
    def allow_exec(self) -> bool:
        """Whether `exec:` secrets may run."""
        return self._home.allow_exec

    def __repr__(self) -> str:
        return f"Workspace({str(self.home)!r})"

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

    def ask(
        self,
        prompt: str,
        agent: "AgentLike | None" = None,
        model: "ModelLike | None" = None,
        *,
        session: str | None = None,
        allow_tools: Names = (),
        timeout: float = limits.CASE_SECONDS,
        cache: bool = False,
        loop: Literal["background", "notebook"] = "background",
    ) -> Trace:
        """Run one turn and record it. A turn that fails comes back with the outcome `error`.

        Args:
            session: Any name; the turn continues from the earlier ones asked under it.
        """
        from pepe_nb.runs.launch import ask

        options = Options(agent=agent, models=model, allow_tools=allow_tools, timeout=timeout, cache=cache)
        trace, notes = ask(self._home, prompt, options, session=session, loop=loop)
        warn(notes)
        return trace

    def import_traces(
        self, path: "str | os.PathLike[str] | DataFrame", format: str | None = None, agent: str | None = None
    ) -> "DataFrame":
        """Store the runs in a file, folder or DataFrame, as `pn.read_traces` reads them.

        Returns:
            The runs read, like `traces()`, with a column `added` that is False for those already here.
        """
        from pepe_nb.analysis.frames import TRACES, build_frame
        from pepe_nb.traces.importers.reader import read_traces

        kept = self._home.keep(read_traces(path, format, agent))
        return build_frame(
            (trace_row(trace) | {"added": added} for trace, added in kept), TRACES | {"added": "bool"}
        )

    def record(
        self,
        prompt: Any = None,
        agent: str | None = None,
        *,
        session: str | None = None,
        history: list[dict[str, str]] | None = None,
    ) -> Any:
        """Record your own agent's turn, with its calls of `@pn.tool` functions.

        Use `with ws.record(prompt, agent="support") as turn: turn.reply = ...`, or put `@ws.record`
        or `@ws.record(agent="support")` on a function of the prompt. A failure to record is logged,
        never raised.

        Args:
            session: Names a conversation, so that promoting a later turn keeps the earlier ones.
            history: The earlier messages themselves, as `{"role": ..., "content": ...}`.
        """
        function, text = (prompt, None) if callable(prompt) else (None, prompt)
        recording = Recording(
            self._save, text, agent=agent, source="recorded", session=session, history=history
        )
        return recording(function) if function else recording

    def span_processor(self, agent: str | None = None) -> Any:
        """An OpenTelemetry span processor that records an instrumented framework's runs here."""
        from pepe_nb.traces.otel import span_processor

        return span_processor(self._save, agent)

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

    def suites(self) -> "DataFrame":
        """One row for each suite, yours and the bundled ones. A broken file has its `error` and no count."""
        from pepe_nb.analysis.frames import SUITES, build_frame

        rows = self._home.suites.overview()
        warn(row["error"] for row in rows if "error" in row)
        return build_frame(rows, SUITES)

    def cases(self, suite: str) -> "DataFrame":
        """One row for each case, with a column for each check. Edit it, and pass it to `save_cases`."""
        from pepe_nb.analysis.cases import cases_frame
        from pepe_nb.suites.table import to_rows

        return cases_frame(to_rows(self._home.suites.path(suite).stem, self._home.suites.entries(suite)))

    def save_cases(self, suite: str, cases: "DataFrame | Iterable[Case | Mapping[str, Any]]") -> Path:
        """Make the suite hold exactly these cases, and return its path. What you didn't edit stays."""
        from pepe_nb.analysis.cases import plain_rows
        from pepe_nb.suites.saving import save_cases, save_rows

        if hasattr(cases, "columns"):
            return save_rows(self._home.suites, suite, plain_rows(cases))  # type: ignore[arg-type]
        return save_cases(self._home.suites, suite, cases)

    def remove_case(self, suite: str, name: str) -> Case:
        """Remove the case with this name or `case_id`, and return it."""
        return self._home.suites.remove(suite, name)

    def seed(self) -> list[str]:
        """Copy the bundled suites here to edit them, never over a file. Returns the names copied."""
        return self._home.suites.seed()

    def coverage(self, agent: Names | None = None) -> "DataFrame":
        """Real traffic grouped by agent and tools used, with each group's share and number of cases."""
        from pepe_nb.analysis.curation import coverage

        return coverage(self._home, agent=agent)

    def suggest(self, n: int = 10, agent: Names | None = None) -> "DataFrame":
        """Promotable traces that close the largest gaps in coverage, with candidate `contains` phrases."""
        from pepe_nb.analysis.curation import suggest

        return suggest(self._home, n, agent=agent)

    def audit(self, suite: str) -> "DataFrame":
        """Cases that would stay green on a spoiled run, with duplicates and contradictions. No model call."""
        from pepe_nb.analysis.curation import audit

        return audit(self._home, suite)

    def run(
        self,
        suite: Names | None = None,
        models: "ModelLike | Iterable[ModelLike] | None" = None,
        agent: "AgentLike | None" = None,
        repeats: int = 1,
        concurrency: int = 4,
        *,
        cases: Names | None = None,
        timeout: float = limits.CASE_SECONDS,
        cache: bool = False,
        allow_tools: Names = (),
        tool_results: Literal["live", "recorded"] = "live",
        judge_model: "ModelLike | None" = None,
        max_cost: float | None = None,
        max_tokens_total: int | None = None,
        resume: str | None = None,
        executor: Executor | None = None,
        progress: bool = True,
        loop: Literal["background", "notebook"] = "background",
    ) -> "DataFrame":
        """Replay cases and return one row for each case, model and repeat.

        Each result is stored as it finishes. An interrupt returns the frame, with the rest `cancelled`.

        Args:
            suite: A name or several; by default every suite, the bundled ones too.
            models: Run side by side, for this call only; by default each agent's own.
            agent: Answers every case, whichever agent the case names.
            concurrency: Cases in flight at once, over all models.
            cases: Only the cases with these names or ids.
            timeout: Seconds for each case, retries included.
            cache: Reuse the stored response to an identical request and repeat.
            allow_tools: `bash` and `run_script` are denied unless named here.
            tool_results: `recorded` answers tool calls from the case and runs nothing.
            judge_model: For `judge` checks that name no model.
            max_cost: Like `max_tokens_total`, starts no case once it is spent.
            resume: A run's id; does only what is missing from it or errored.
            executor: Plays the turns elsewhere, such as in a process pool or on Dask.
            loop: `notebook` runs on the kernel's own event loop, for an agent that is bound to it.
        """
        from pepe_nb.runs.launch import run_blocking

        runner = self._runner(locals())
        warn(runner.plan.notes)
        run_blocking(runner, progress=progress, loop=loop)
        warn(runner.notes())
        return _results_frame(runner.plan.results)

    async def arun(
        self,
        suite: Names | None = None,
        models: "ModelLike | Iterable[ModelLike] | None" = None,
        agent: "AgentLike | None" = None,
        repeats: int = 1,
        concurrency: int = 4,
        *,
        progress: bool = True,
        **options: Any,
    ) -> "DataFrame":
        """`run` on the caller's event loop, with the same options but `loop`."""
        from pepe_nb.runs.launch import run_awaiting
        from pepe_nb.traces.threads import in_thread

        if strange := options.keys() - Options.__dataclass_fields__:
            raise PepeError(f"arun: {unknown('option', min(strange), Options.__dataclass_fields__)}")
        runner = await in_thread(self._runner, locals() | options)
        warn(runner.plan.notes)
        await run_awaiting(runner, progress=progress)
        warn(runner.notes())
        return _results_frame(runner.plan.results)

    def runs(self) -> "DataFrame":
        """One row for each stored run, newest first."""
        from pepe_nb.analysis.frames import RUNS, build_frame

        return build_frame(self._home.history.runs(), RUNS)

    def results(self, run_id: str | None = None) -> "DataFrame":
        """A stored run's results, by its id or the unique start of it; by default the latest run's."""
        from pepe_nb.analysis.frames import results_frame

        return results_frame(self._home.history.results(self._home.history.find(run_id)[0]))

    def rescore(self, run_id: str | None = None) -> "DataFrame":
        """Apply the suites' present checks to a run's stored replies, with no model call, as a new run."""
        from pepe_nb.runs.rescore import rescore

        results, notes = rescore(self._home, run_id)
        warn(notes)
        return _results_frame(results)

    def delete_run(self, run_id: str) -> None:
        """Delete a run's results and replay traces."""
        self._home.history.delete(self._home.history.find(str(run_id))[0])

    def _save(self, trace: Trace) -> None:
        self._home.traces.add([trace])

    def _runner(self, given: dict[str, Any]) -> "Runner":
        from pepe_nb.runs.plan import plan_run
        from pepe_nb.runs.runner import Runner

        options = Options(
            **{key: value for key, value in given.items() if key in Options.__dataclass_fields__}
        )
        return Runner(self._home, plan_run(self._home, options))


def _results_frame(results: Iterable[Any]) -> "DataFrame":
    from pepe_nb.analysis.frames import results_frame

    return results_frame(result.to_dict() for result in results)
