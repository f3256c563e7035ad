"""`pepe-nb runs` and `report`: stored runs, with no model call."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from pepe_nb.cli import files, flags
from pepe_nb.cli.arguments import import_checks, split_commas
from pepe_nb.cli.evals import carry_out
from pepe_nb.cli.outcome import Outcome, Rows, print_results_json
from pepe_nb.cli.output import aligned, dated, print_json, stdout_kept_for_json, workspace
from pepe_nb.runs.printing import compares_models, print_results, say
from pepe_nb.text import shorten

Run = Annotated[str | None, Argument(metavar="[RUN]", help="An id or its start; by default the latest run.")]
_HEADINGS = ["run", "when (UTC)", "status", "passed", "suites", "models", "name"]
_INNER = ("options", "config", "surroundings")


def show(
    run_id: Annotated[str | None, Argument(metavar="[RUN]", help="An id, or its start.")] = None,
    limit: flags.Limit = 30,
    as_json: flags.Json = False,
    home: flags.Home = None,
) -> None:
    """List stored runs, or print one again.

    See also pepe-nb runs rescore, runs config, runs export and runs delete.
    """
    history = workspace(home)._home.history
    if run_id is not None:
        rows = history.results(history.find(run_id)[0])
        (print_results_json if as_json else _print)(rows)
        return
    runs = history.runs()[:limit]
    if as_json:
        print_json([dated({key: run[key] for key in run if key not in _INNER}) for run in runs])
    elif runs:
        say("\n".join(aligned([_HEADINGS, *map(_columns, runs)])))
    else:
        say("No runs yet. Start one with pepe-nb eval SUITE.")


def rescore(
    run_id: Run = None,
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
    from pepe_nb.runs.rescore import plan_rescore

    ws = workspace(home, allow_exec=allow_exec)
    with stdout_kept_for_json(as_json):
        outcome = Outcome(ws._home, baseline, min_pass_rate, junit, reports or [], exports or [])
        import_checks(checks)
        options = Options(
            judge_model=judge_model,
            cache=cache,
            max_cost=max_cost,
            max_tokens_total=max_tokens_total,
            name=name,
        )
        rows, code = carry_out(ws, plan_rescore(ws._home, run_id, options), outcome)
    if as_json:
        print_results_json(rows)
    raise Exit(code)


def config(run_id: Run = None, home: flags.Home = None) -> None:
    """Print a run's prompts, tools, settings and git commit, as JSON."""
    print_json(workspace(home).run_config(run_id))


def export(
    output: Annotated[
        Path,
        Option(
            "--output",
            "-o",
            metavar="FILE",
            help=".jsonl (a baseline), .parquet, .csv, .xlsx or .xml (JUnit).",
        ),
    ],
    run_id: Run = None,
    home: flags.Home = None,
) -> None:
    """Write a run's results to a file, such as a baseline."""
    from pepe_nb.reports.export import export

    files.check_writable([output], keep=run_id)
    say(f"✓ wrote {export(files.load_results(workspace(home)._home, run_id), output)}", "green")


def delete(
    run_ids: Annotated[list[str], Argument(metavar="RUN", help="Ids, or their starts.")],
    home: flags.Home = None,
) -> None:
    """Delete runs, with their replay traces."""
    history = workspace(home)._home.history
    for run_id in dict.fromkeys(history.find(key)[0] for key in run_ids):  # a wrong id deletes none
        history.delete(run_id)
        say(f"✓ deleted run {run_id}", "green")


def report(
    source: Annotated[
        str | None, Argument(metavar="[RUN_OR_FILE]", help="The results; by default the latest run's.")
    ] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help=".html or .md; by default report.html.")
    ] = None,
    baseline: Annotated[
        str | None,
        Option(
            metavar="RUN_OR_FILE",
            help="Earlier results to compare with, or one of the run's models or variants.",
        ),
    ] = None,
    by: flags.By = None,
    metric: Annotated[
        str | None, Option(metavar="NAME", help="Compare a check's score, seconds, cost or tokens.")
    ] = None,
    margin: Annotated[
        float | None,
        Option(metavar="LOSS", help='The greatest loss that still counts as "as good", such as 0.02.'),
    ] = None,
    home: flags.Home = None,
) -> None:
    """Write a report of a stored run."""
    from pepe_nb.reports.report import report

    if output is None and source and source.lower().endswith(files.REPORT_ENDINGS):  # report out.html
        output, source = Path(source), None
    output = output or Path("report.html")
    files.check_writable([output])
    place = workspace(home)._home
    results = files.load_results(place, source)
    columns = split_commas(by)
    earlier = files.baseline_for(place, results, baseline, columns)
    say(f"✓ wrote {report(results, output, earlier, by=columns, metric=metric, margin=margin)}", "green")


def _print(rows: Rows) -> None:
    print_results(rows, by_model=compares_models(rows))


def _columns(run: dict[str, Any]) -> list[str]:
    return [
        run["run_id"],
        f"{datetime.fromtimestamp(run['at'], UTC):%Y-%m-%d %H:%M}",
        run["status"] + (" (rescored)" if "rescored_from" in run else ""),
        f"{run['passed']}/{run['attempts']}",
        shorten(", ".join(run["suites"]), 40),
        shorten(", ".join(run["models"]), 60),
        shorten(run.get("name") or "", 40),
    ]


COMMANDS = {
    "runs": show,
    "runs rescore": rescore,
    "runs config": config,
    "runs export": export,
    "runs delete": delete,
    "report": report,
}
