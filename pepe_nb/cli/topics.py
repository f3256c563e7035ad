"""`pepe-nb topics` and `pepe-nb changes`."""

from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Exit, Option

from pepe_nb.cli import flags
from pepe_nb.cli.curating import Row, print_table
from pepe_nb.cli.filters import Filters
from pepe_nb.cli.output import FAILED, aligned, print_json, workspace
from pepe_nb.runs.printing import say
from pepe_nb.text import shorten

if TYPE_CHECKING:
    from pandas import DataFrame

    from pepe_nb.workspace.workspace import Workspace

Page = Annotated[Path | None, Option("--report", metavar="FILE", help="Write an .html page.")]


def topics(
    *,
    filters: Filters,
    n: Annotated[int | None, Option("-n", "--n", metavar="N", min=1, help="How many topics to make.")] = None,
    embedding: Annotated[
        str | None, Option("--embedding", metavar="NAME", help="A sentence model or its folder; or words.")
    ] = None,
    name_with: Annotated[
        str | None, Option("--name-with", metavar="MODEL", help="Have this model reword the names.")
    ] = None,
    regroup: Annotated[bool, Option("--regroup", help="Group everything afresh.")] = False,
    limit: Annotated[int, Option("--limit", metavar="N", min=1, help="List the largest N.")] = 50,
    page: Page = None,
    as_json: flags.Json = False,
    allow_exec: flags.AllowExec = False,
    home: flags.Home = None,
) -> None:
    """Group conversations by what the user wanted, and show how many cases cover each topic."""
    from pepe_nb.analysis.display import count, percent

    def cells(row: Row) -> list[str]:
        figures = [percent(row["share"]), count(row["conversations"]), percent(row["bad_share"])]
        example = shorten(row["example"] or "", 60)
        return [str(row["topic"]), shorten(row["name"], 40), *figures, count(row["cases"]), example]

    ws = workspace(home, allow_exec=allow_exec)
    frame = ws.topics(n, embedding=embedding, name_with=name_with, regroup=regroup, **filters)
    if page:
        _write_page(ws, page, topics=frame)
    header = ["topic", "name", "share", "conversations", "bad", "cases", "example"]
    print_table(frame, as_json, header, cells, "No topics.", None if as_json else limit)


def rename(
    topic: Annotated[str, Argument(metavar="TOPIC", help="Its id or name.")],
    name: Annotated[str, Argument(metavar="NAME", help='The new name; "" brings back its own words.')],
    home: flags.Home = None,
) -> None:
    """Give a topic a name of your own."""
    workspace(home).rename_topic(topic, name)
    say(f"Renamed topic {topic}.")


def merge(
    merged: Annotated[
        list[str], Argument(metavar="TOPIC...", help="Ids or names. The first one's id stays.")
    ],
    name: Annotated[str | None, Option("--name", metavar="NAME", help="What to call the whole.")] = None,
    home: flags.Home = None,
) -> None:
    """Make several topics one."""
    say(f"Merged into topic {workspace(home).merge_topics(merged, name)}.")


def changes(
    *,
    at: Annotated[
        str | None,
        Option("--at", metavar="TIME", help="Where to divide; by default before the last week."),
    ] = None,
    by: Annotated[str | None, Option("--by", metavar="KEY", help="model, agent or a key of meta.")] = None,
    baseline: Annotated[
        str | None, Option("--baseline", metavar="VALUE", help="Of --by; by default the one seen first.")
    ] = None,
    filters: Filters,
    fail_on: Annotated[
        Literal["worse", "any", "never"], Option("--fail-on", help="Which changes make the exit code 1.")
    ] = "worse",
    page: Page = None,
    as_json: flags.Json = False,
    home: flags.Home = None,
) -> None:
    """Show what changed between two periods, releases, models or agents.

    Exits with 1 if something got worse, or if a topic or tool grew and no case covers it.
    """
    from pepe_nb.analysis.display import count, p_value
    from pepe_nb.analysis.table import rows_of
    from pepe_nb.reports.changes import NEEDS_A_LOOK, headline, movement, sides, subject

    ws = workspace(home)
    frame = ws.changes(at, by=by, baseline=baseline, **filters)
    if page:
        _write_page(ws, page, changes=frame, topics=ws.topics(**filters) if ws._has_topics() else None)
    rows = rows_of(frame)
    found = [row for row in rows if row["verdict"]]
    if as_json:
        print_json(rows)
    else:
        several = len({row["versus"] for row in rows}) > 1
        lines = [["", "what", "change", "p", "cases", "example"]]
        for row in found:
            what = shorten(subject(row), 60) + (f" ({shorten(row['versus'], 40)})" if several else "")
            figures = [movement(row), p_value(row["p_value"]), count(row["cases"])]
            lines.append([row["verdict"], what, *figures, "".join(row["examples"][:1])])
        say("\n".join(filter(None, [sides(rows), *(aligned(lines) if found else []), headline(rows)])))
    failing = {"worse": [row for row in found if row["verdict"] in NEEDS_A_LOOK], "any": found, "never": []}
    if failing[fail_on]:
        raise Exit(FAILED)


def _write_page(ws: "Workspace", path: Path, **frames: "DataFrame | None") -> None:
    from pepe_nb.reports.change_page import write_page

    ids = {key for frame in frames.values() if frame is not None for key in chain(*frame["examples"])}
    say(f"Wrote {write_page(path, requests=ws._requests(ids), **frames)}", error=True)


COMMANDS = {"topics": topics, "topics rename": rename, "topics merge": merge, "changes": changes}
