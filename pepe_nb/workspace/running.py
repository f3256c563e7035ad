"""Runs and their results."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pepe_nb import limits
from pepe_nb.errors import PepeError
from pepe_nb.notes import gathered, one_warning, warn
from pepe_nb.runs.options import (
    AgentLike,
    EnvironmentLike,
    Loop,
    ModelLike,
    Names,
    Options,
    Results,
    ToolResults,
    UserLike,
    options_in,
)
from pepe_nb.store.filters import Topics
from pepe_nb.suites.case import Case
from pepe_nb.traces.conversation import Conversation
from pepe_nb.traces.trace import Trace
from pepe_nb.workspace.ids import ids_of
from pepe_nb.workspace.part import Part

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from pandas import DataFrame

    from pepe_nb.runs.launch import BackgroundRun
    from pepe_nb.runs.plan import Plan
    from pepe_nb.runs.result import Result
    from pepe_nb.runs.runner import Runner

_NEW_OBJECTS = 50_000  # between two searches for garbage
Source = str | Trace | Conversation


class Running(Part):
    @one_warning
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
        loop: Loop = "background",
    ) -> Trace:
        """Run one turn and record it. This is no replay, so the agent's tools really run.

        A turn that fails comes back with the outcome `error`. The other options are those of `run`.

        Args:
            prompt: The user's message.
            agent: Who answers; by default the home's default agent.
            model: By default the agent's own.
            session: Any name; the turn continues from the earlier ones asked under it.
        """
        from pepe_nb.runs.launch import ask

        trace, notes = ask(self._home, prompt, options_in(locals() | {"models": model}), session=session)
        warn(notes)
        return trace

    @one_warning
    def run(
        self,
        suite: Names | None = None,
        models: "ModelLike | Iterable[ModelLike] | None" = None,
        agent: "AgentLike | None" = None,
        repeats: int = 1,
        concurrency: int = 4,
        *,
        agents: "Mapping[str, AgentLike] | None" = None,
        cases: Names | None = None,
        meta: Mapping[str, Any] | None = None,
        topic: Topics = None,
        timeout: float = limits.CASE_SECONDS,
        cache: bool = False,
        allow_tools: Names = (),
        tool_results: ToolResults = "auto",
        environment: "EnvironmentLike | None" = None,
        user: "UserLike | None" = None,
        max_turns: int | None = None,
        judge_model: "ModelLike | None" = None,
        confirm: int = 0,
        baseline: "Results | None" = None,
        max_cost: float | None = None,
        max_tokens_total: int | None = None,
        name: str | None = None,
        resume: str | None = None,
        executor: "Executor | None" = None,
        progress: bool = True,
        loop: Loop = "background",
    ) -> "DataFrame":
        """Replay cases and return one row for each case, variant, model and repeat.

        Each result is stored as it finishes. An interrupt returns the frame with the rest `cancelled`,
        and the cell's later runs spend nothing.

        Args:
            suite: A name or several; by default every suite, the bundled ones too.
            models: Run side by side, for this call only; by default each agent's own.
            agent: Answers every case, whichever agent the case names. `"recorded"` is the prompt and
                tools that each case was promoted with.
            repeats: Tries of each case.
            concurrency: Cases in flight at once, over all models.
            agents: Variants to run side by side, by name. One may be a dict of only what differs from
                each case's own agent, such as `{"system_prompt": "Be brief."}`.
            cases: Only the cases with these names or ids.
            meta: Only the cases whose fields have these values, as in `{"topic": ["refunds", "fees"]}`.
            topic: Only the cases that cover this topic of `ws.topics()`, by id or name; or any of a list.
            timeout: Seconds for each turn, retries included, and as many again for the checks.
            cache: Reuse the stored response to an identical request and repeat.
            allow_tools: The built-in tools `bash` and `run_script` are denied unless they are named here.
            tool_results: Which tools really run. With `auto`, lookups do, and the case's recordings answer
                actions. `safe` runs only the lookups that are marked or declared, `recorded` runs nothing,
                and `live` runs everything.
            environment: What the tools work on, fresh for each try, so that all of them can run: a
                `pn.Copy`, a `pn.Environment`, or a function of the case that gives a context manager.
            user: Plays the customer of a conversation case: a model, or a function of the messages so far
                that returns the next one, or None to stop. By default it is the recorded customer, who
                also answers an agent that confirms once more or asks in another order.
            max_turns: The most turns that the customer may take. For `user`, the default is twice the
                recorded ones, and 6 more.
            judge_model: For `judge` checks that name no model.
            confirm: Try each failure again until it passes, up to this many times or as many as a suite of
                that size needs. One that then passes is `flaky`, and a gate allows only a few of those.
            baseline: Earlier results, a run's id or a file, whose failures `confirm` need not try again.
            max_cost: Start no case once this much is spent.
            max_tokens_total: Start no case once this many tokens are used.
            name: What the run is called in `ws.runs()` and in reports.
            resume: A run's id; does only what is missing from it or errored.
            executor: Plays the turns elsewhere, such as in a process pool or on Dask.
            progress: Show a bar, in a notebook or a terminal.
            loop: `notebook` runs on the kernel's own event loop, for an agent that is bound to it.
        """
        with limits.few_collections(_NEW_OBJECTS):
            return self._carry_out(self._plan(options_in(locals())))

    async def arun(
        self,
        suite: Names | None = None,
        models: "ModelLike | Iterable[ModelLike] | None" = None,
        agent: "AgentLike | None" = None,
        repeats: int = 1,
        concurrency: int = 4,
        *,
        agents: "Mapping[str, AgentLike] | None" = None,
        cases: Names | None = None,
        meta: Mapping[str, Any] | None = None,
        topic: Topics = None,
        timeout: float = limits.CASE_SECONDS,
        cache: bool = False,
        allow_tools: Names = (),
        tool_results: ToolResults = "auto",
        environment: "EnvironmentLike | None" = None,
        user: "UserLike | None" = None,
        max_turns: int | None = None,
        judge_model: "ModelLike | None" = None,
        confirm: int = 0,
        baseline: "Results | None" = None,
        max_cost: float | None = None,
        max_tokens_total: int | None = None,
        name: str | None = None,
        resume: str | None = None,
        executor: "Executor | None" = None,
        progress: bool = True,
        loop: Loop = "background",
    ) -> "DataFrame":
        """Like `run`, but on the caller's own event loop, so `loop` changes nothing."""
        from pepe_nb.runs.launch import run_awaiting
        from pepe_nb.tools.threads import in_thread

        with gathered() as notes:
            runner = self._runner(await in_thread(self._plan, options_in(locals())))
            await run_awaiting(runner, progress=progress)
            results = self._outcome(runner)
        warn(notes)
        return results

    @one_warning
    def score(
        self,
        traces: "DataFrame | Source | Iterable[Source]",
        case_or_expect: Case | Mapping[str, Any],
        judge_model: "ModelLike | None" = None,
        *,
        concurrency: int = 4,
        timeout: float = limits.CASE_SECONDS,
        cache: bool = False,
        max_cost: float | None = None,
        max_tokens_total: int | None = None,
        name: str | None = None,
        progress: bool = True,
        resume: str | None = None,
    ) -> "DataFrame":
        """Apply checks to stored traces or conversations, with no replay. One row each, in the order given.

        It grades what happened: a source's reward or a label plays no part, and a crash is an error.
        The other options are those of `run`.

        Args:
            traces: A frame of traces, conversations or results, or ids of either kind.
            case_or_expect: A case, or only its checks, such as `{"judge": "Stays within the policy."}`.
            judge_model: For `judge` checks that name no model.
        """
        return self._carry_out(self._plan_score(traces, case_or_expect, options_in(locals())))

    @one_warning
    def rescore(
        self,
        run_id: str | None = None,
        *,
        judge_model: "ModelLike | None" = None,
        concurrency: int = 4,
        timeout: float = limits.CASE_SECONDS,
        cache: bool = False,
        max_cost: float | None = None,
        max_tokens_total: int | None = None,
        name: str | None = None,
        progress: bool = True,
    ) -> "DataFrame":
        """Apply the suites' present checks to a run's stored replies, as a new run. No agent is called.

        The other options are those of `run`.

        Args:
            run_id: An id or its start; by default the latest run.
            judge_model: For an edited `judge` check. A judge's verdict stands while its rubric is the same.
        """
        return self._carry_out(self._plan_rescore(run_id, options_in(locals())))

    def runs(self) -> "DataFrame":
        """One row for each stored run, newest first."""
        from pepe_nb.analysis.frames import RUNS, build_frame

        return build_frame(self._run_rows(), RUNS)

    def results(self, run_id: str | None = None) -> "DataFrame":
        """A stored run's results, by its id or the unique start of it; by default the latest run's."""
        return self._results_frame(self._result_rows(run_id))

    def run_config(self, run_id: str | None = None) -> dict[str, Any]:
        """What a run was made with, keys hidden; by default the latest run.

        Returns:
            Its `name`, `options` and `git_commit`, and under `agents` each variant's system prompt,
            tools and model settings.
        """
        from pepe_nb.runs.resuming import run_config

        return run_config(*self._home.history.find(run_id))

    def delete_run(self, run_id: str) -> None:
        """Delete a run's results and replay traces. Real traffic and labels stay."""
        self._home.history.delete(self._run_id(str(run_id)))

    def _run_id(self, key: str | None) -> str:
        return self._home.history.find(key)[0]

    def _run_rows(self) -> list[dict[str, Any]]:
        """`runs` without pandas."""
        return self._home.history.runs()

    def _result_rows(self, run_id: str | None) -> list[dict[str, Any]]:
        """`results` without pandas."""
        return self._home.history.results(self._run_id(run_id))

    def _results_frame(self, rows: list[dict[str, Any]]) -> "DataFrame":
        from pepe_nb.analysis.frames import results_frame

        if self._home.traces.topics.all():
            from pepe_nb.curation.topics import results_with_topics

            rows = results_with_topics(self._home, rows)
        return results_frame(rows)

    def _results_in(self, source: str | os.PathLike[str] | None) -> "DataFrame":
        """The results in a file, or those of the run with this id; of the latest run for None."""
        from pepe_nb.analysis.loading import read_results

        if source is None or (
            isinstance(source, str) and source.isalnum() and not Path(source[:255]).is_file()
        ):
            return self.results(source)
        try:
            return read_results(source)
        except RuntimeError as error:  # an unknown ~user
            raise PepeError(f"Can't use the path {source}: {error}") from None

    def _plan(self, options: Options, unsaved: dict[str, list[Case]] | None = None) -> "Plan":
        from pepe_nb.runs.plan import cases_chosen, plan_run
        from pepe_nb.runs.resuming import plan_resumed

        if options.topic is not None and options.resume is None and not unsaved:
            from pepe_nb.curation.topics import cases_in

            cases = cases_in(self._home, options.topic, cases_chosen(self._home, options))
            options = replace(options, topic=None, cases=cases)
        if options.resume is None:
            plan = plan_run(self._home, options, unsaved)
        else:
            plan = plan_resumed(self._home, options)
        if (baseline := options.baseline) is not None:
            from pepe_nb.analysis.diff import Baseline

            earlier = self._results_in(baseline) if isinstance(baseline, str | os.PathLike) else baseline
            plan.regressed = Baseline(earlier).regressed
        return plan

    def _plan_score(self, traces: Any, case: Case | Mapping[str, Any], options: Options) -> "Plan":
        """Traces and conversations are graded as they are given, and ids are looked up."""
        from pepe_nb.runs.rescore import plan_score

        sources = [traces] if isinstance(traces, Trace | Conversation) else traces
        if not (
            isinstance(sources, list | tuple) and all(isinstance(s, Trace | Conversation) for s in sources)
        ):
            sources = self._home.traces.find_all(ids_of(sources))
        return plan_score(self._home, sources, case, options)

    def _plan_rescore(self, run_id: str | None, options: Options) -> "Plan":
        from pepe_nb.runs.rescore import plan_rescore

        return plan_rescore(self._home, run_id, options)

    def _runner(self, plan: "Plan", on_result: "Callable[[int, Result], None] | None" = None) -> "Runner":
        from pepe_nb.runs.launch import follows_interrupt
        from pepe_nb.runs.runner import Runner

        runner = Runner(self._home, plan, on_result)
        if follows_interrupt():
            runner.stop()
        return runner

    def _run_in_background(self, plan: "Plan") -> "BackgroundRun":
        from pepe_nb.runs.launch import BackgroundRun

        return BackgroundRun(self._home, plan)

    def _carry_out(self, plan: "Plan") -> "DataFrame":
        from pepe_nb.runs.launch import run_blocking

        runner = self._runner(plan)
        run_blocking(runner, progress=plan.options.progress, loop=plan.options.loop)
        return self._outcome(runner)

    def _outcome(self, runner: "Runner") -> "DataFrame":
        from pepe_nb.runs.launch import note_interrupt

        if runner.interrupted:
            note_interrupt()
        warn([*runner.plan.notes, *runner.notes()])
        results = self._results_frame([result.to_dict() for result in runner.plan.results])
        if results["known_failure"].any() or results["flaky"].any():
            from pepe_nb.analysis.gates import notices
            from pepe_nb.analysis.table import detailed

            warn(notices(detailed(results), []))
        return results
