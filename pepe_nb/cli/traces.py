"""`pepe-nb traces`, `traces import` and `ask`."""

import sys
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from pepe_nb import limits
from pepe_nb.cli import flags
from pepe_nb.cli.arguments import choose_agent, split_commas
from pepe_nb.cli.output import FAILED, aligned, command_line, dated, note, print_json, stdout_kept_for_json
from pepe_nb.errors import PepeError
from pepe_nb.runs.printing import say
from pepe_nb.text import plural, shorten

if TYPE_CHECKING:
    from pepe_nb.home import Home
    from pepe_nb.traces.trace import Trace


def show(
    trace_id: Annotated[str | None, Argument(metavar="[TRACE_ID]", help="An id, or its start.")] = None,
    project: flags.Project = None,
    limit: flags.Limit = 30,
    agent: Annotated[str | None, Option(metavar="NAME", help="Only this agent's.")] = None,
    source: Annotated[str | None, Option(metavar="NAME", help="Only from this channel or format.")] = None,
    search: Annotated[
        str | None, Option(metavar="TEXT", help="Only with this in the prompt or reply.")
    ] = None,
    as_json: flags.Json = False,
    home: flags.Home = None,
) -> None:
    """List recent traces, or show one step by step.

    To read traces from files, see pepe-nb traces import --help.
    """
    from pepe_nb.home import Home
    from pepe_nb.store.traces import TraceFilter

    place = Home(home)
    if trace_id is not None:
        trace = find_trace(place, trace_id, project)
        if as_json:
            print_json(trace.to_dict())
        else:
            say(str(trace))
        return
    where = TraceFilter(project=project, agent=agent, source=source, search=search)
    rows = place.traces.rows(where, min(limit, sys.maxsize))
    note(*place.traces.warnings())
    if as_json:
        print_json([dated(row) for row in rows])
    elif rows:
        say("\n".join(aligned(map(_columns, rows))))
    elif where != TraceFilter():
        say(f"No traces in {place.path} match.")
    else:
        say(f"No traces in {place.path} yet. Get some with pepe-nb ask PROMPT or pepe-nb traces import FILE.")


def find_trace(home: "Home", key: str, project: str | None) -> "Trace":
    trace = home.traces.get(key)
    if project is not None and trace.project != project:
        actual = f"It is in {trace.project!r}" if trace.project else "It has no project"
        raise PepeError(
            f"Trace {trace.id} was not found in project {project!r}. {actual}; leave the flag out."
        )
    return trace


def _columns(row: dict[str, Any]) -> list[str]:
    tools = (name if count == 1 else f"{name} ×{count}" for name, count in Counter(row["tools"]).items())
    return [
        f"{ {'ok': '✓', 'error': '✗'}.get(row['outcome'], '?') } {row['id']}",
        shorten(row["agent"] or "-", 40),
        "-" if row["seconds"] is None else f"{row['seconds']:.1f}s",
        shorten(", ".join(tools), 50) or "-",
        ("(eval) " if row["source"] == "eval" else "") + shorten(row["prompt"] or "", 50),
    ]


def import_traces(
    paths: Annotated[list[Path], Argument(metavar="PATH", help="Files or folders.")],
    format: Annotated[
        str | None, Option(metavar="NAME", help="Read only this format; by default its shape decides.")
    ] = None,
    agent: Annotated[str | None, Option(metavar="NAME", help="Give every run this agent's name.")] = None,
    as_json: flags.Json = False,
    home: flags.Home = None,
) -> None:
    """Store the runs in chat logs, spans or exports."""
    from pepe_nb.home import Home
    from pepe_nb.traces.importers.reader import read_traces

    place = Home(home)
    sources = [(path, read_traces(path, format, agent)) for path in paths]  # a missing one stops them all
    rows = []
    for path, traces in sources:
        added = Counter(new for _, new in place.keep(traces))
        rows.append({"path": str(path), "read": added.total(), "added": added[True]})
        if not as_json:
            counts = f"{added[True]:,} new" + (f", {added[False]:,} already here" if added[False] else "")
            say(f"✓ read {plural(added.total(), 'run')} from {path}: {counts}", "green")
    if as_json:
        print_json(rows)


def ask(
    prompt: Annotated[str, Argument(metavar="PROMPT")],
    agent: flags.Agent = None,
    model: Annotated[
        str | None, Option("--model", "--models", metavar="NAME", help="A connection, or provider:model.")
    ] = None,
    session: Annotated[
        str | None, Option(metavar="NAME", help="Continue from the earlier turns asked under this name.")
    ] = None,
    timeout: flags.Timeout = limits.CASE_SECONDS,
    allow_tools: flags.AllowTools = None,
    cache: flags.Cache = False,
    server: flags.Server = None,
    token: flags.Token = None,
    allow_exec: flags.AllowExec = False,
    as_json: flags.Json = False,
    home: flags.Home = None,
) -> None:
    """Run one turn, print the reply and record the trace."""
    from pepe_nb.home import Home
    from pepe_nb.runs import launch
    from pepe_nb.runs.options import Options

    with stdout_kept_for_json(as_json):
        options = Options(
            agent=choose_agent(agent, server, token),
            models=model,
            timeout=timeout,
            allow_tools=split_commas(allow_tools) or (),
            cache=cache,
        )
        trace, notes = launch.ask(Home(home, allow_exec=allow_exec), prompt, options, session=session)
    note(*notes)
    if as_json:
        print_json(trace.to_dict())
    elif trace.outcome == "ok":
        say(trace.reply or "")
    if trace.outcome != "ok":
        say(f"✗ {trace.error or trace.outcome}", "red", error=True)
        say(f"see its steps with: {command_line(home, 'traces', trace.id)}", "dim", error=True)
        raise Exit(FAILED)
    say(f"tools: {', '.join(trace.tools) or 'none'}", "dim", error=True)
    say(f"keep it with: {command_line(home, 'eval', 'add', trace.id)}", "dim", error=True)
