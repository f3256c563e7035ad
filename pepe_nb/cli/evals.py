"""`pepe-nb eval`: replaying suites."""

from collections import deque
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from pepe_nb import limits
from pepe_nb.cli import flags
from pepe_nb.cli.arguments import choose_agent, import_checks, split_commas
from pepe_nb.cli.outcome import Outcome, print_results_json
from pepe_nb.cli.output import INTERRUPTED, note, stdout_kept_for_json
from pepe_nb.cli.suites import seed_suites
from pepe_nb.errors import PepeError
from pepe_nb.runs.printing import Printer

if TYPE_CHECKING:
    from pepe_nb.home import Home
    from pepe_nb.runs.plan import Plan


def run(
    suites: Annotated[list[str] | None, Argument(metavar="SUITE", help="By default every suite.")] = None,
    models: Annotated[
        list[str] | None,
        Option("--models", "--model", metavar="A,B", help="Connections or provider:model, side by side."),
    ] = None,
    agent: flags.Agent = None,
    cases: Annotated[list[str] | None, Option("--case", metavar="NAME", help="Run only this case.")] = None,
    repeats: Annotated[int, Option(metavar="N", help="Tries of each case.")] = 1,
    concurrency: Annotated[int, Option(metavar="N", help="Cases in flight at once.")] = 4,
    timeout: flags.Timeout = limits.CASE_SECONDS,
    allow_tools: flags.AllowTools = None,
    tool_results: Annotated[
        str,
        Option(metavar="live|recorded", help="With recorded, the case answers tool calls and nothing runs."),
    ] = "live",
    judge_model: Annotated[
        str | None, Option(metavar="NAME", help="For judge checks that name no model.")
    ] = None,
    checks: flags.Checks = None,
    cache: flags.Cache = False,
    max_cost: Annotated[
        float | None, Option(metavar="AMOUNT", help="Start no case once this much is spent.")
    ] = None,
    max_tokens_total: Annotated[
        int | None, Option(metavar="N", help="Start no case once this many tokens are used.")
    ] = None,
    resume: Annotated[
        str | None, Option(metavar="RUN", help="Do only what is missing from this run, or errored.")
    ] = None,
    server: flags.Server = None,
    token: flags.Token = None,
    baseline: flags.Baseline = None,
    min_pass_rate: flags.MinPassRate = None,
    junit: flags.Junit = None,
    reports: flags.Reports = None,
    exports: flags.Exports = None,
    seed: Annotated[
        bool, Option("--seed", help="Run nothing; copy the bundled suites into the home, to edit them.")
    ] = False,
    allow_exec: flags.AllowExec = False,
    as_json: flags.Json = False,
    home: flags.Home = None,
) -> None:
    """Replay suites, and print a mark for each case.

    \b
    pepe-nb eval SUITE                  run one suite
    pepe-nb eval SUITE --models a,b,c   run it on several models
    pepe-nb eval list                   list the suites
    pepe-nb eval add TRACE_ID           keep a run that went right as a case
    pepe-nb eval --seed                 copy the bundled suites, to edit them
    """
    from pepe_nb.home import Home

    place = Home(home, allow_exec=allow_exec)
    if seed:
        if suites:
            raise PepeError("--seed copies every bundled suite and runs none. Give it no suite name.")
        seed_suites(place, as_json)
        return

    from pepe_nb.runs.options import Options
    from pepe_nb.runs.plan import plan_run

    with stdout_kept_for_json(as_json):
        outcome = Outcome(place, baseline, min_pass_rate, junit, reports or [], exports or [])
        import_checks(checks)
        options = Options(
            suite=suites or None,
            cases=cases or None,
            models=split_commas(models),
            agent=choose_agent(agent, server, token),
            repeats=repeats,
            concurrency=concurrency,
            timeout=timeout,
            cache=cache,
            allow_tools=split_commas(allow_tools) or (),
            tool_results=tool_results,
            judge_model=judge_model,
            max_cost=max_cost,
            max_tokens_total=max_tokens_total,
            resume=resume,
        )
        plan = plan_run(place, options)
        outcome.check_baseline_covers(_rows(plan))
        note(*plan.notes)
        interrupted = _replay(place, plan)
        code = outcome.settle(rows := _rows(plan), interrupted=interrupted)
    if as_json:
        print_results_json(rows)
    raise Exit(INTERRUPTED if interrupted else code)


def _replay(home: "Home", plan: "Plan") -> bool:
    """Run the plan, printing cases as they finish. True if it was interrupted."""
    from pepe_nb.runs.launch import run_blocking
    from pepe_nb.runs.runner import Runner

    printer = Printer(_rows(plan), by_model=plan.options.models is not None)
    # Printed from this thread, so that a pager that isn't reading can't stall the cases in flight.
    finished = deque((position, done) for position, done in enumerate(plan.results) if not done.unfinished)

    def print_finished() -> None:
        while finished:
            position, result = finished.popleft()
            printer.add(position, result.to_dict())

    runner = Runner(home, plan, lambda position, result: finished.append((position, result)))
    try:
        run_blocking(runner, progress=True, tick=print_finished)
    finally:
        print_finished()
    printer.finish(_rows(plan))
    note(*runner.notes())
    return runner.interrupted


def _rows(plan: "Plan") -> list[dict[str, Any]]:
    return [result.to_dict() for result in plan.results]


COMMANDS = {"eval": run}
