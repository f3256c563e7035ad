"""`pepe-nb runs`, `report` and `history`: stored runs, with no model call."""

from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from pepe_nb.cli import flags
from pepe_nb.cli.arguments import split_commas
from pepe_nb.cli.outcome import REPORT_ENDINGS, Rows, check_writable, print_results_json
from pepe_nb.cli.output import aligned, dated, print_json, workspace
from pepe_nb.runs.printing import compares_models, print_results, say
from pepe_nb.text import shorten

if TYPE_CHECKING:
    from pandas import DataFrame

    from pepe_nb.workspace.workspace import Workspace

_HEADINGS = ["run", "when (UTC)", "status", "passed", "suites", "models", "name"]
_RUNS_SHOWN = 12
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
    ws = workspace(home)
    if run_id is not None:
        rows = ws._result_rows(run_id)
        (print_results_json if as_json else _print)(rows)
        return
    runs = ws._run_rows()[:limit]
    if as_json:
        print_json([dated({key: run[key] for key in run if key not in _INNER}) for run in runs])
    elif runs:
        say("\n".join(aligned([_HEADINGS, *map(_columns, runs)])))
    else:
        say("No runs yet. Start one with pepe-nb eval SUITE.")


def config(run_id: flags.Run = None, home: flags.Home = None) -> None:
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
    run_id: flags.Run = None,
    home: flags.Home = None,
) -> None:
    """Write a run's results to a file, such as a baseline."""
    from pepe_nb.reports.export import export

    check_writable([output], keep=run_id)
    say(f"✓ wrote {export(workspace(home)._results_in(run_id), output)}", "green")


def delete(
    run_ids: Annotated[list[str], Argument(metavar="RUN", help="Ids, or their starts.")],
    home: flags.Home = None,
) -> None:
    """Delete runs, with their replay traces."""
    ws = workspace(home)
    for run_id in dict.fromkeys(map(ws._run_id, run_ids)):  # a wrong id deletes none
        ws.delete_run(run_id)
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

    if output is None and source and source.lower().endswith(REPORT_ENDINGS):  # report out.html
        output, source = Path(source), None
    output = output or Path("report.html")
    check_writable([output])
    ws = workspace(home)
    results = ws._results_in(source)
    columns = split_commas(by)
    earlier = _baseline_for(ws, results, baseline, columns)
    say(f"✓ wrote {report(results, output, earlier, by=columns, metric=metric, margin=margin)}", "green")


def history(
    suites: Annotated[list[str] | None, Argument(metavar="[SUITE]", help="By default, all.")] = None,
    cases: Annotated[list[str] | None, Option("--case", metavar="NAME", help="Only this case.")] = None,
    as_json: flags.Json = False,
    home: flags.Home = None,
) -> None:
    """Show each case across the stored runs: since when it fails, how flaky it is, and what changed."""
    from pepe_nb.analysis.diff import agent_of
    from pepe_nb.analysis.display import percent
    from pepe_nb.analysis.table import rows_of

    frame = workspace(home).history(suites or None, cases or None)
    if as_json:
        print_json(rows_of(frame))
        return
    lines = []
    together = frame.groupby(["suite", "case", "run_id"])["model"].transform("size") > 1
    frame["agent"] = [agent_of(row) for row in rows_of(frame)]
    for _, part in frame.groupby(["suite", "case", frame["agent"].where(together, "")], sort=False):
        rows = rows_of(part)
        last, since = rows[-1], rows[-1]["failing_since"]
        marks = "".join({1: "✓", 0: "✗"}.get(row["pass_rate"], "~") for row in rows[-_RUNS_SHOWN:])
        changed = next((row["changed"] for row in rows if row["at"] == since), "")
        name = shorten(f"{last['suite']} / {last['case']}", 60)
        began = f"{since:%Y-%m-%d %H:%M}" if since else ""
        lines.append([name, shorten(last["agent"], 40), marks, percent(last["flakiness"]), began, changed])
    if not lines:
        say("No runs yet. Start one with pepe-nb eval SUITE.")
        return
    say("\n".join(aligned([["case", "on", "runs", "flaky", "failing since (UTC)", "changed then"], *lines])))


def _baseline_for(
    ws: "Workspace", results: "DataFrame", text: str | None, by: list[str] | None = None
) -> "str | DataFrame | None":
    """What a report's --baseline means: one of these results' own agents, or else earlier results."""
    from pepe_nb.analysis import agents
    from pepe_nb.analysis.table import attempts

    table = attempts(results)
    sides = [name for name in by or () if name not in agents.about_cases(table, by)]
    choices = [sides] if sides else [["model"], ["variant"], agents.AGENT]
    if text is None or any(text in set(agents.labels(table, names)) for names in choices):
        return text
    return ws._results_in(text)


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
    "runs config": config,
    "runs export": export,
    "runs delete": delete,
    "report": report,
    "history": history,
}
