"""Runs and their results."""

from collections.abc import Iterable
from concurrent.futures import Executor
from typing import TYPE_CHECKING, Any, Literal

from pepe_nb import limits
from pepe_nb.errors import PepeError, unknown, warn
from pepe_nb.front.part import Part
from pepe_nb.runs.options import AgentLike, ModelLike, Names, Options
from pepe_nb.traces.trace import Trace

if TYPE_CHECKING:
    from pandas import DataFrame

    from pepe_nb.runs.runner import Runner


class Running(Part):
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
        from pepe_nb.recording.threads import in_thread
        from pepe_nb.runs.launch import run_awaiting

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
