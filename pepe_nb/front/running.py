"""Runs and their results."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from pepe_nb.errors import warn
from pepe_nb.front.ids import ids_of
from pepe_nb.front.part import Part
from pepe_nb.runs.options import AgentLike, ModelLike, Options, with_all, with_options
from pepe_nb.suites.case import Case
from pepe_nb.traces.conversation import Conversation
from pepe_nb.traces.trace import Trace

if TYPE_CHECKING:
    from pandas import DataFrame

    from pepe_nb.runs.plan import Plan
    from pepe_nb.runs.runner import Runner

Source = str | Trace | Conversation
_FOR_JUDGES = ("concurrency", "timeout", "cache", "max_cost", "max_tokens_total", "name", "progress")


class Running(Part):
    @with_options("allow_tools", "timeout", "cache", "loop")
    def ask(
        self,
        prompt: str,
        agent: "AgentLike | None" = None,
        model: "ModelLike | None" = None,
        *,
        session: str | None = None,
        options: Options,
    ) -> Trace:
        """Run one turn and record it. A turn that fails comes back with the outcome `error`.

        Args:
            prompt: The user's message.
            agent: Who answers; by default the home's default agent.
            model: By default the agent's own.
            session: Any name; the turn continues from the earlier ones asked under it.
        """
        from pepe_nb.runs.launch import ask

        trace, notes = ask(self._home, prompt, replace(options, agent=agent, models=model), session=session)
        warn(notes)
        return trace

    @with_all(Options)
    def run(self, options: Options) -> "DataFrame":
        """Replay cases and return one row for each case, variant, model and repeat.

        Each result is stored as it finishes. An interrupt returns the frame with the rest `cancelled`,
        and the cell's later runs spend nothing.
        """
        return self._carry_out(self._plan(options))

    @with_all(Options)
    async def arun(self, options: Options) -> "DataFrame":
        """`run` on the caller's own event loop, so `loop` changes nothing."""
        from pepe_nb.recording.threads import in_thread
        from pepe_nb.runs.launch import run_awaiting

        runner = self._runner(await in_thread(self._plan, options))
        await run_awaiting(runner, progress=options.progress)
        return _outcome(runner)

    @with_options(*_FOR_JUDGES, "resume")
    def score(
        self,
        traces: "DataFrame | Source | Iterable[Source]",
        case_or_expect: Case | Mapping[str, Any],
        judge_model: "ModelLike | None" = None,
        *,
        options: Options,
    ) -> "DataFrame":
        """Apply checks to stored traces or conversations, with no replay. One row each, in the order given.

        It grades what happened: a source's reward or a label plays no part, and a crash is an error.

        Args:
            traces: A frame of traces, conversations or results, or ids of either kind.
            case_or_expect: A case, or only its checks, such as `{"judge": "Stays within the policy."}`.
            judge_model: For `judge` checks that name no model.
        """
        from pepe_nb.runs.rescore import plan_score

        sources = self._sources(traces)
        return self._carry_out(
            plan_score(self._home, sources, case_or_expect, replace(options, judge_model=judge_model))
        )

    @with_options("judge_model", *_FOR_JUDGES)
    def rescore(self, run_id: str | None = None, *, options: Options) -> "DataFrame":
        """Apply the suites' present checks to a run's stored replies, as a new run. No agent is called.

        A judge's verdict stands while its rubric is the same. An edited one needs `judge_model`.

        Args:
            run_id: An id or its start; by default the latest run.
        """
        from pepe_nb.runs.rescore import plan_rescore

        return self._carry_out(plan_rescore(self._home, run_id, options))

    def runs(self) -> "DataFrame":
        """One row for each stored run, newest first."""
        from pepe_nb.analysis.frames import RUNS, build_frame

        return build_frame(self._home.history.runs(), RUNS)

    def results(self, run_id: str | None = None) -> "DataFrame":
        """A stored run's results, by its id or the unique start of it; by default the latest run's."""
        from pepe_nb.analysis.frames import results_frame

        return results_frame(self._home.history.results(self._home.history.find(run_id)[0]))

    def run_config(self, run_id: str | None = None) -> dict[str, Any]:
        """What a run was made with, keys hidden; by default the latest run.

        Returns:
            Its `name`, `options` and `git_commit`, and under `agents` each variant's system prompt,
            tools and model settings.
        """
        from pepe_nb.runs.settings import run_config

        return run_config(*self._home.history.find(run_id))

    def delete_run(self, run_id: str) -> None:
        """Delete a run's results and replay traces. Real traffic and labels stay."""
        self._home.history.delete(self._home.history.find(str(run_id))[0])

    def _sources(self, given: Any) -> list[Trace | Conversation]:
        """Traces and conversations are graded as they are given, and ids are looked up."""
        if isinstance(given, Trace | Conversation):
            return [given]
        if isinstance(given, list | tuple) and all(isinstance(one, Trace | Conversation) for one in given):
            return list(given)
        return self._home.traces.find_all(ids_of(given))

    def _plan(self, options: Options) -> "Plan":
        from pepe_nb.runs.plan import plan_run

        plan = plan_run(self._home, options)
        if (baseline := options.baseline) is not None:
            from pepe_nb.analysis.diff import Baseline

            earlier = self._results_in(baseline) if isinstance(baseline, str | os.PathLike) else baseline
            plan.regressed = Baseline(earlier).regressed
        return plan

    def _results_in(self, source: "str | os.PathLike[str]") -> "DataFrame":
        from pepe_nb.analysis.loading import read_results

        is_id = isinstance(source, str) and source.isalnum()
        return self.results(str(source)) if is_id else read_results(source)

    def _runner(self, plan: "Plan") -> "Runner":
        from pepe_nb.runs.interrupts import follows_interrupt
        from pepe_nb.runs.runner import Runner

        stopped = follows_interrupt()
        warn([] if stopped else plan.notes)  # they tell what will run
        runner = Runner(self._home, plan)
        if stopped:
            runner.stop()
        return runner

    def _carry_out(self, plan: "Plan") -> "DataFrame":
        from pepe_nb.runs.launch import run_blocking

        runner = self._runner(plan)
        run_blocking(runner, progress=plan.options.progress, loop=plan.options.loop)
        return _outcome(runner)


def _outcome(runner: "Runner") -> "DataFrame":
    from pepe_nb.analysis.frames import results_frame
    from pepe_nb.runs.interrupts import note_interrupt

    if runner.interrupted:
        note_interrupt()
    warn(runner.notes())
    results = results_frame(result.to_dict() for result in runner.plan.results)
    if results["known_failure"].any() or results["flaky"].any():
        from pepe_nb.analysis.gates import notices
        from pepe_nb.analysis.table import detailed

        warn(notices(detailed(results), []))
    return results
