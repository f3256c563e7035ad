"""`pepe-nb score` and `runs rescore`: checks on stored traces and replies, with no replay."""

from typing import Annotated

from typer import Argument, Exit, Option

from pepe_nb import limits
from pepe_nb.cli import flags
from pepe_nb.cli.arguments import import_checks
from pepe_nb.cli.evals import carry_out
from pepe_nb.cli.filters import Filters
from pepe_nb.cli.outcome import Outcome, print_results_json
from pepe_nb.cli.output import stdout_kept_for_json, workspace
from pepe_nb.errors import PepeError
from pepe_nb.jsonio import parse_json


def score(
    ids: Annotated[
        list[str] | None, Argument(metavar="[ID]", help="Traces or conversations; by default all that match.")
    ] = None,
    expect: Annotated[
        str | None, Option(metavar="JSON", help='The checks, such as {"not_contains": ["sorry"]}.')
    ] = None,
    judge: Annotated[str | None, Option(metavar="RUBRIC", help="A rubric for --judge-model.")] = None,
    conversations: Annotated[
        bool, Option("--conversations", help="Grade whole conversations, not single turns.")
    ] = False,
    judge_model: flags.JudgeModel = None,
    checks: flags.Checks = None,
    concurrency: flags.Concurrency = 4,
    timeout: flags.Timeout = limits.CASE_SECONDS,
    cache: flags.Cache = False,
    max_cost: flags.MaxCost = None,
    max_tokens_total: flags.MaxTokens = None,
    name: flags.RunName = None,
    resume: flags.Resume = None,
    min_pass_rate: flags.MinPassRate = None,
    junit: flags.Junit = None,
    reports: flags.Reports = None,
    exports: flags.Exports = None,
    allow_exec: flags.AllowExec = False,
    as_json: flags.Json = False,
    home: flags.Home = None,
    *,
    filters: Filters,
) -> None:
    """Apply checks or a judge to stored traces, with no replay."""
    from pepe_nb.runs.options import Options
    from pepe_nb.store.filters import TraceFilter

    wanted = parse_json(expect, "--expect") if expect else {}
    if not isinstance(wanted, dict) or not (wanted or judge):
        raise PepeError("""Say what to check, with --judge RUBRIC or --expect '{"contains": ["refund"]}'.""")
    ws = workspace(home, allow_exec=allow_exec)
    with stdout_kept_for_json(as_json):
        outcome = Outcome(ws, None, min_pass_rate, junit, reports or [], exports or [])
        import_checks(checks)
        options = Options(
            judge_model=judge_model,
            concurrency=concurrency,
            timeout=timeout,
            cache=cache,
            max_cost=max_cost,
            max_tokens_total=max_tokens_total,
            name=name,
            resume=resume,
        )
        chosen = ids
        if not chosen:
            listed = ws._rows("conversations" if conversations else "traces", TraceFilter(**filters), None)
            chosen = [row["id"] for row in listed]
        sources = list(map(ws.conversation, chosen)) if conversations else chosen
        plan = ws._plan_score(sources, wanted | ({"judge": judge} if judge else {}), options)
        rows, code = carry_out(ws, plan, outcome)
    if as_json:
        print_results_json(rows)
    raise Exit(code)


def rescore(
    run_id: flags.Run = None,
    checks: flags.Checks = None,
    baseline: flags.Baseline = None,
    min_pass_rate: flags.MinPassRate = None,
    junit: flags.Junit = None,
    reports: flags.Reports = None,
    exports: flags.Exports = None,
    judge_model: flags.JudgeModel = None,
    cache: flags.Cache = False,
    max_cost: flags.MaxCost = None,
    max_tokens_total: flags.MaxTokens = None,
    name: flags.RunName = None,
    allow_exec: flags.AllowExec = False,
    as_json: flags.Json = False,
    home: flags.Home = None,
) -> None:
    """Apply edited checks to a run's stored replies. An edited rubric needs --judge-model."""
    from pepe_nb.runs.options import Options

    ws = workspace(home, allow_exec=allow_exec)
    with stdout_kept_for_json(as_json):
        outcome = Outcome(ws, baseline, min_pass_rate, junit, reports or [], exports or [])
        import_checks(checks)
        options = Options(
            judge_model=judge_model,
            cache=cache,
            max_cost=max_cost,
            max_tokens_total=max_tokens_total,
            name=name,
        )
        rows, code = carry_out(ws, ws._plan_rescore(run_id, options), outcome)
    if as_json:
        print_results_json(rows)
    raise Exit(code)


COMMANDS = {"score": score, "runs rescore": rescore}
