"""`pepe-nb sample`, `patterns`, `coverage`, `suggest` and `audit`."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

from typer import Argument, Exit, Option

from pepe_nb.cli import flags
from pepe_nb.cli.arguments import import_checks
from pepe_nb.cli.filters import filtered
from pepe_nb.cli.output import FAILED, aligned, dated, note, print_json, stdout_kept_for_json
from pepe_nb.cli.traces import opened
from pepe_nb.runs.printing import say
from pepe_nb.store.filters import TraceFilter
from pepe_nb.text import shorten

Row = dict[str, Any]
Count = Annotated[int, Option("--limit", metavar="N", min=1, help="List at most N.")]
Agents = Annotated[list[str] | None, Option("--agent", metavar="NAME", help="Only this agent's traffic.")]
By = Annotated[
    Literal["tools", "actions"], Option("--by", help="Group by all tools, or by successful actions.")
]
Per = Annotated[Literal["turn", "conversation"], Option("--per", help="Single turns, or conversations.")]


@filtered
def sample(
    *,
    where: TraceFilter,
    limit: Count = 20,
    seed: Annotated[int, Option("--seed", metavar="N", min=0, help="Another gives another sample.")] = 0,
    per: Per = "conversation",
    as_json: flags.Json = False,
    home: flags.Home = None,
) -> None:
    """Pick unlabelled conversations to read, spread over their tools and flags."""
    from pepe_nb.curation.sample import sample
    from pepe_nb.front.curating import real

    def cells(row: Row) -> list[str]:
        return [row["id"], ", ".join(row["flags"]) or "-", shorten(row["prompt"] or "", 60)]

    rows = list(map(dated, sample(opened(home), limit, seed, per, real(where))))
    _print(rows, as_json, ["id", "flags", "prompt"], cells, "Nothing is left to read.")


@filtered
def patterns(
    *,
    where: TraceFilter,
    ignore: Annotated[
        list[str] | None, Option("--ignore", metavar="KEY", help="A key of meta to leave out.")
    ] = None,
    limit: Count = 15,
    as_json: flags.Json = False,
    home: flags.Home = None,
) -> None:
    """Show what the conversations labelled bad have in common. A p of 0.05 or more could be chance."""
    from pepe_nb.curation.patterns import patterns
    from pepe_nb.front.curating import real

    def cells(row: Row) -> list[str]:
        shares = (f"{row[key]:.0%}" for key in ("bad_share", "good_share"))
        return [shorten(row["pattern"], 60), *shares, f"{row['p_value']:.2g}", row["examples"][0]]

    rows = [each.row() for each in patterns(opened(home), real(where), ignore)[:limit]]
    _print(rows, as_json, ["pattern", "bad", "good", "p", "example"], cells, "No patterns.")


def coverage(
    agent: Agents = None,
    by: By = "tools",
    per: Per = "turn",
    limit: Count = 30,
    as_json: flags.Json = False,
    home: flags.Home = None,
) -> None:
    """Show real traffic in groups, the busiest first, and how many cases stand for each."""
    from pepe_nb.curation.coverage import coverage

    def cells(row: Row) -> list[str]:
        counts = (f"{row[key]:,}" for key in ("traces", "cases", "errors", "bad"))
        tools = shorten(", ".join(row["tools"]), 80) or "-"
        return [f"{row['share']:.0%}", *counts, shorten(row["agent"] or "-", 40), tools]

    gaps = coverage(opened(home), agent or None, by, per)
    header = ["share", f"{per}s", "cases", "errors", "bad", "agent", by]
    _print([gap.row() for gap in gaps[:limit]], as_json, header, cells, "There is no real traffic yet.")
    if len(gaps) > limit:
        note(f"These are the largest {limit:,} of {len(gaps):,} groups; --limit lists more.")


def suggest(
    agent: Agents = None,
    by: By = "tools",
    per: Per = "turn",
    limit: Count = 10,
    as_json: flags.Json = False,
    home: flags.Home = None,
) -> None:
    """List what to promote, to close the largest gaps in coverage."""
    from pepe_nb.curation.suggestions import suggest

    def cells(row: Row) -> list[str]:
        return [row["id"], shorten(row["prompt"], 50), shorten(row["why"], 400)]

    rows = list(map(dated, suggest(opened(home), limit, agent or None, by, per)))
    _print(rows, as_json, ["id", "prompt", "why"], cells, "There is nothing to suggest.")


def audit(
    suite: Annotated[str, Argument(metavar="SUITE", help="A suite's name.")],
    checks: flags.Checks = None,
    as_json: flags.Json = False,
    home: flags.Home = None,
) -> None:
    """Find cases that would stay green on a wrong reply or action. Exits with 1 if there are findings."""
    from pepe_nb.curation.audit import audit

    def cells(row: Row) -> list[str]:
        return [shorten(row["case"], 40), row["finding"], shorten(row["detail"], 400)]

    with stdout_kept_for_json(as_json):
        import_checks(checks)
        rows = [finding._asdict() for finding in audit(opened(home), suite)]
    _print(rows, as_json, ["case", "finding", "detail"], cells, "Nothing was found.")
    if rows:
        raise Exit(FAILED)


def _print(
    rows: list[Row], as_json: bool, header: list[str], cells: Callable[[Row], list[str]], empty: str
) -> None:
    if as_json:
        print_json(rows)
    else:
        say("\n".join(aligned([header, *map(cells, rows)])) if rows else empty)


COMMANDS = {"sample": sample, "patterns": patterns, "coverage": coverage, "suggest": suggest, "audit": audit}
