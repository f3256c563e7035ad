"""`pepe-nb sample`, `patterns`, `coverage`, `suggest` and `audit`."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Exit, Option

from pepe_nb.cli import flags
from pepe_nb.cli.arguments import import_checks
from pepe_nb.cli.filters import Filters
from pepe_nb.cli.output import FAILED, aligned, note, print_json, stdout_kept_for_json, workspace
from pepe_nb.runs.printing import say
from pepe_nb.text import shorten

if TYPE_CHECKING:
    from pandas import DataFrame

Row = dict[str, Any]
Count = Annotated[int, Option("--limit", metavar="N", min=1, help="List at most N.")]
By = Annotated[
    Literal["tools", "actions", "topic"],
    Option("--by", help="Group by all tools, successful actions or topic."),
]
Per = Annotated[Literal["turn", "conversation"], Option("--per", help="Single turns, or conversations.")]


def sample(
    *,
    filters: Filters,
    limit: Count = 20,
    seed: Annotated[int, Option("--seed", metavar="N", min=0, help="Another gives another sample.")] = 0,
    per: Per = "conversation",
    as_json: flags.Json = False,
    home: flags.Home = None,
) -> None:
    """Pick unlabelled conversations to read, spread over their tools, flags and topics."""

    def cells(row: Row) -> list[str]:
        return [row["id"], ", ".join(row["flags"]) or "-", shorten(row["prompt"] or "", 60)]

    rows = workspace(home).sample(limit, seed=seed, per=per, **filters)
    print_table(rows, as_json, ["id", "flags", "prompt"], cells, "Nothing is left to read.")


def patterns(
    *,
    filters: Filters,
    ignore: Annotated[
        list[str] | None, Option("--ignore", metavar="KEY", help="A key of meta to leave out.")
    ] = None,
    limit: Count = 15,
    as_json: flags.Json = False,
    home: flags.Home = None,
) -> None:
    """Show what the conversations labelled bad have in common. A p of 0.05 or more could be chance."""

    def cells(row: Row) -> list[str]:
        shares = (f"{row[key]:.0%}" for key in ("bad_share", "good_share"))
        return [shorten(row["pattern"], 60), *shares, f"{row['p_value']:.2g}", row["examples"][0]]

    rows = workspace(home).patterns(ignore=ignore, **filters).head(limit)
    print_table(rows, as_json, ["pattern", "bad", "good", "p", "example"], cells, "No patterns.")


def coverage(
    *,
    filters: Filters,
    by: By = "tools",
    per: Per = "turn",
    limit: Count = 30,
    as_json: flags.Json = False,
    home: flags.Home = None,
) -> None:
    """Show real traffic in groups, the busiest first, and how many cases stand for each."""

    def cells(row: Row) -> list[str]:
        counts = (f"{row[key]:,}" for key in ("traces", "cases", "errors", "bad"))
        tools = shorten(row.get("topic_name") or ", ".join(row["tools"]), 80) or "-"
        return [f"{row['share']:.0%}", *counts, shorten(row["agent"] or "-", 40), tools]

    gaps = workspace(home).coverage(by=by, per=per, **filters)
    header = ["share", f"{per}s", "cases", "errors", "bad", "agent", by]
    empty = "No traffic matches." if filters else "There is no real traffic yet."
    print_table(gaps, as_json, header, cells, empty, limit)


def suggest(
    *,
    filters: Filters,
    by: By = "tools",
    per: Per = "turn",
    limit: Count = 10,
    as_json: flags.Json = False,
    home: flags.Home = None,
) -> None:
    """List what to promote, to close the largest gaps in coverage."""

    def cells(row: Row) -> list[str]:
        return [row["id"], shorten(row["prompt"], 50), shorten(row["why"], 400)]

    rows = workspace(home).suggest(limit, by=by, per=per, **filters)
    print_table(rows, as_json, ["id", "prompt", "why"], cells, "There is nothing to suggest.")


def audit(
    suite: Annotated[str, Argument(metavar="SUITE", help="A suite's name.")],
    checks: flags.Checks = None,
    as_json: flags.Json = False,
    home: flags.Home = None,
) -> None:
    """Find cases that would stay green on a wrong reply or action. Exits with 1 if there are findings."""

    def cells(row: Row) -> list[str]:
        return [shorten(row["case"], 40), row["finding"], shorten(row["detail"], 400)]

    with stdout_kept_for_json(as_json):
        import_checks(checks)
        rows = workspace(home).audit(suite)
    print_table(rows, as_json, ["case", "finding", "detail"], cells, "Nothing was found.")
    if len(rows):
        raise Exit(FAILED)


def print_table(
    frame: "DataFrame",
    as_json: bool,
    header: list[str],
    cells: Callable[[Row], list[str]],
    empty: str,
    limit: int | None = None,
) -> None:
    """Print a frame's first rows, which are its largest, and say if it has more."""
    from pepe_nb.analysis.table import rows_of

    rows = rows_of(frame[:limit])
    if as_json:
        print_json([row | {"at": row["at"].isoformat()} if row.get("at") else row for row in rows])
    else:
        say("\n".join(aligned([header, *map(cells, rows)])) if rows else empty)
    if len(frame) > len(rows):
        note(f"These are the largest {len(rows):,} of {len(frame):,}; --limit lists more.")


COMMANDS = {"sample": sample, "patterns": patterns, "coverage": coverage, "suggest": suggest, "audit": audit}
