"""`pepe-nb score`: checks on stored traces, with no replay."""

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from pepe_nb import limits
from pepe_nb.cli import flags
from pepe_nb.cli.arguments import import_checks
from pepe_nb.cli.evals import carry_out
from pepe_nb.cli.filters import filtered
from pepe_nb.cli.outcome import Outcome, print_results_json
from pepe_nb.cli.output import stdout_kept_for_json, workspace
from pepe_nb.errors import PepeError
from pepe_nb.jsonio import parse_json

if TYPE_CHECKING:
    from pepe_nb.store.filters import TraceFilter


@filtered
def score(
    where: "TraceFilter",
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
) -> None:
    """Apply checks or a judge to stored traces, with no replay."""
    from pepe_nb.runs.options import Options
    from pepe_nb.runs.rescore import plan_score

    wanted = parse_json(expect, "--expect") if expect else {}
    if not isinstance(wanted, dict) or not (wanted or judge):
        raise PepeError("""Say what to check, with --judge RUBRIC or --expect '{"contains": ["refund"]}'.""")
    ws = workspace(home, allow_exec=allow_exec)
    with stdout_kept_for_json(as_json):
        outcome = Outcome(ws._home, None, min_pass_rate, junit, reports or [], exports or [])
        import_checks(checks)
        options = Options(
            judge_model=judge_model, concurrency=concurrency, timeout=timeout, cache=cache,
            max_cost=max_cost, max_tokens_total=max_tokens_total, name=name, resume=resume,
        )  # fmt: skip
        traces, traffic = ws._home.traces, replace(where, replays=False)
        chosen = ids or (traces.conversation_ids if conversations else traces.ids)(traffic)
        sources = list(map(traces.conversation, chosen)) if conversations else traces.find_all(chosen)
        plan = plan_score(ws._home, sources, wanted | ({"judge": judge} if judge else {}), options)
        rows, code = carry_out(ws, plan, outcome)
    if as_json:
        print_results_json(rows)
    raise Exit(code)


COMMANDS = {"score": score}
