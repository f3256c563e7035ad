"""`pepe-nb traces import`."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from pepe_nb.cli import flags
from pepe_nb.cli.output import print_json
from pepe_nb.runs.printing import say
from pepe_nb.text import plural

if TYPE_CHECKING:
    pass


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
    from pepe_nb.importers.reader import read_traces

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


COMMANDS = {"traces import": import_traces}
