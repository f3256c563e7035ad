"""`pepe-nb eval`: replaying suites."""

from collections import deque
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from pepe_nb import limits
from pepe_nb.cli import flags
from pepe_nb.cli.arguments import (
    choose_agent,
    choose_environment,
    choose_variants,
    import_checks,
    meta_pairs,
    split_commas,
)
from pepe_nb.cli.outcome import Outcome, print_results_json
from pepe_nb.cli.output import INTERRUPTED, note, stdout_kept_for_json, workspace
from pepe_nb.cli.suites import seed_suites
from pepe_nb.errors import PepeError
from pepe_nb.notes import lines
from pepe_nb.runs.printing import Printer, compares_models

if TYPE_CHECKING:
    from pepe_nb.runs.plan import Plan
    from pepe_nb.workspace.workspace import Workspace


def run(
    suites: Annotated[list[str] | None, Argument(metavar="SUITE", help="By default every suite.")] = None,
    models: Annotated[
        list[str] | None,
        Option("--models", "--model", metavar="A,B", help="Connections or provider:model, side by side."),
    ] = None,
    agent: flags.Agent = None,
    agents: Annotated[
        list[str] | None,
        Option(
            "--agents",
            "--variant",
            metavar="NAME=AGENT",
            help="Variants, side by side: each an agent, or a .md or .txt file with a system prompt.",
        ),
    ] = None,
    cases: Annotated[list[str] | None, Option("--case", metavar="NAME", help="Run only this case.")] = None,
    meta: Annotated[
        list[str] | None, Option(metavar="KEY=VALUE", help="Run only the cases whose field has this value.")
    ] = None,
    topic: Annotated[
        list[str] | None, Option(metavar="ID", help="Run only the cases of this topic, from pepe-nb topics.")
    ] = None,
    repeats: Annotated[int, Option(metavar="N", help="Tries of each case.")] = 1,
    confirm: Annotated[
        int, Option(metavar="N", help="Try each failure again, to tell noise from a regression.")
    ] = 0,
    concurrency: flags.Concurrency = 4,
    timeout: flags.Timeout = limits.CASE_SECONDS,
    allow_tools: flags.AllowTools = None,
    tool_results: flags.ToolResults = "auto",
    environment: flags.Environment = None,
    user: Annotated[
        str | None, Option(metavar="MODEL", help="Plays the customer in conversation cases.")
    ] = None,
    user_function: Annotated[
        str | None, Option(metavar="MODULE:NAME", help="A function of your own that plays the customer.")
    ] = None,
    max_turns: Annotated[
        int | None, Option(metavar="N", help="The most turns that the customer may take.")
    ] = None,
    judge_model: flags.JudgeModel = None,
    checks: flags.Checks = None,
    cache: flags.Cache = False,
    max_cost: flags.MaxCost = None,
    max_tokens_total: flags.MaxTokens = None,
    name: flags.RunName = None,
    resume: flags.Resume = None,
    server: flags.Server = None,
    token: flags.Token = None,
    baseline: flags.Baseline = None,
    min_pass_rate: flags.MinPassRate = None,
    by: flags.By = None,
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
    pepe-nb eval add TRACE_ID           keep a trace that went right as a case
    pepe-nb eval --seed                 copy the bundled suites, to edit them
    """
    ws = workspace(home, allow_exec=allow_exec)
    if seed:
        if suites:
            raise PepeError("--seed copies every bundled suite and runs none. Give it no suite name.")
        seed_suites(ws, as_json)
        return
    if user and user_function:
        raise PepeError("Give --user or --user-function, not both.")

    from pepe_nb.runs.options import Options

    with stdout_kept_for_json(as_json):
        outcome = Outcome(ws, baseline, min_pass_rate, junit, reports or [], exports or [], split_commas(by))
        import_checks(checks)
        options = Options(
            suite=suites or None,
            cases=cases or None,
            meta=meta_pairs(meta),
            topic=topic or None,
            models=split_commas(models),
            agent=choose_agent(agent, server, token),
            agents=choose_variants(agents),
            repeats=repeats,
            confirm=confirm,
            baseline=outcome.baseline if confirm else None,
            concurrency=concurrency,
            timeout=timeout,
            cache=cache,
            allow_tools=split_commas(allow_tools) or (),
            tool_results=tool_results,  # type: ignore[arg-type]
            environment=choose_environment(environment),
            user=user or choose_agent(user_function, None, None),
            max_turns=max_turns,
            judge_model=judge_model,
            max_cost=max_cost,
            max_tokens_total=max_tokens_total,
            name=name,
            resume=resume,
        )
        rows, code = carry_out(ws, ws._plan(options), outcome)
    if as_json:
        print_results_json(rows)
    raise Exit(code)


def carry_out(ws: "Workspace", plan: "Plan", outcome: Outcome) -> tuple[list[dict[str, Any]], int]:
    """Run the plan, printing cases as they finish. Returns its rows and the exit code."""
    outcome.check_baseline_covers(_rows(plan))
    note(*lines(plan.notes))
    interrupted = _replay(ws, plan)
    code = outcome.settle(rows := _rows(plan), interrupted=interrupted)
    return rows, INTERRUPTED if interrupted else code


def _replay(ws: "Workspace", plan: "Plan") -> bool:
    """Run the plan, printing cases as they finish. True if it was interrupted."""
    from pepe_nb.runs.launch import run_blocking

    printer = Printer(rows := _rows(plan), by_model=plan.options.models is not None or compares_models(rows))
    # Printed from this thread, so that a pager that isn't reading can't stall the cases in flight.
    finished = deque(
        (place, attempt.result) for place, attempt in enumerate(plan.attempts) if not attempt.due
    )

    def print_finished() -> None:
        while finished:
            position, result = finished.popleft()
            printer.add(position, result.to_dict())

    runner = ws._runner(plan, lambda position, result: finished.append((position, result)))
    try:
        run_blocking(runner, progress=True, tick=print_finished)
    finally:
        print_finished()
    printer.finish(_rows(plan))
    note(*lines(runner.notes()))
    return runner.interrupted


def _rows(plan: "Plan") -> list[dict[str, Any]]:
    return [result.to_dict() for result in plan.results]


COMMANDS = {"eval": run}
