"""`pepe-nb traces`."""

import sys
from collections import Counter
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from pepe_nb.cli import flags
from pepe_nb.cli.output import aligned, dated, note, print_json
from pepe_nb.errors import PepeError
from pepe_nb.runs.printing import say
from pepe_nb.text import shorten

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


COMMANDS = {"traces": show}
