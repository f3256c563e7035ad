"""`pepe-nb traces import`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from pepe_nb.cli import flags
from pepe_nb.cli.output import print_json
from pepe_nb.errors import PepeError
from pepe_nb.runs.printing import say


def import_traces(
    paths: Annotated[list[Path], Argument(metavar="PATH", help="Files or folders.")],
    format: Annotated[
        str | None, Option(metavar="NAME", help="Read only this format; by default its shape decides.")
    ] = None,
    agent: Annotated[str | None, Option(metavar="NAME", help="Give every trace this agent's name.")] = None,
    column: Annotated[
        list[str] | None, Option(metavar="FIELD=HEADER", help="A table's own header, as in prompt=Question.")
    ] = None,
    dayfirst: Annotated[
        bool | None, Option("--day-first/--month-first", help="How to read a date such as 04/03/2026.")
    ] = None,
    as_json: flags.Json = False,
    home: flags.Home = None,
) -> None:
    """Store the traces in chat logs, spans, exports or tables."""
    from pepe_nb.importers.reader import Import
    from pepe_nb.workspace.importing import summary
    from pepe_nb.workspace.workspace import Workspace

    if wrong := [given for given in column or () if "=" not in given]:
        raise PepeError(f"--column takes FIELD=HEADER, such as prompt=Question, not {wrong[0]!r}.")
    columns = dict(given.split("=", 1) for given in column or ())
    workspace, rows = Workspace(home), []
    sources = [
        Import(path, format, agent, columns, dayfirst) for path in paths
    ]  # a missing one stops them all
    for source in sources:
        added = sum(new for _, new in workspace._import(source, progress=not as_json))
        account = source.account
        rows.append({"path": account.name, "read": account.traces, "added": added} | account.totals())
        for position, line in enumerate([] if as_json else summary(source, added)):
            say(line, None if position else "green")
    if as_json:
        print_json(rows)


COMMANDS = {"traces import": import_traces}
