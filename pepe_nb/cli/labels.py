"""`pepe-nb label` and `labels`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from pepe_nb.cli import flags
from pepe_nb.cli.arguments import split_commas
from pepe_nb.cli.filters import Filters
from pepe_nb.cli.output import workspace
from pepe_nb.cli.traces import print_rows
from pepe_nb.errors import PepeError
from pepe_nb.runs.printing import say
from pepe_nb.store.filters import TraceFilter
from pepe_nb.text import plural, shorten

By = Annotated[str | None, Option("--by", metavar="NAME", help="Who says so; by default your user name.")]
File = Annotated[Path, Argument(metavar="FILE", help="A .csv, .xlsx, .jsonl or .parquet file.")]


def label(
    words: Annotated[list[str], Argument(metavar="ID... LABEL", help="Ids, and then good, bad or none.")],
    note: Annotated[str | None, Option(metavar="TEXT", help="What went wrong, in your words.")] = None,
    tags: Annotated[
        list[str] | None, Option("--tags", "--tag", metavar="A,B", help="Kinds of fault.")
    ] = None,
    by: By = None,
    home: flags.Home = None,
) -> None:
    """Mark traces or conversations as good or bad; none clears that."""
    *ids, verdict = words
    if not ids or (verdict := verdict.lower()) not in ("good", "bad", "none"):
        raise PepeError("Give the ids and then good, bad or none, as in: pepe-nb label 3f2a bad")
    workspace(home).label(ids, None if verdict == "none" else verdict, note, split_commas(tags), by)
    counted = plural(len(set(ids)), "id")
    say(
        f"✓ Cleared people's labels on {counted}."
        if verdict == "none"
        else f"✓ Labelled {counted} {verdict}."
    )


def show(
    *,
    filters: Filters,
    every: Annotated[bool, Option("--every", help="Also those that were overruled.")] = False,
    limit: flags.Limit = 30,
    as_json: flags.Json = False,
    home: flags.Home = None,
) -> None:
    """List labels.

    See also pepe-nb labels export and labels import.
    """
    ws, where = workspace(home), TraceFilter(**filters)
    print_rows(ws, where, "labels", ws._label_rows(None, where, every, limit), _cells, as_json)


def export(
    file: File,
    ids: Annotated[
        list[str] | None, Argument(metavar="[ID]...", help="Only these, with empty rows to fill in.")
    ] = None,
    home: flags.Home = None,
) -> None:
    """Write the labels to a file."""
    say(f"✓ Wrote {workspace(home).export_labels(file, ids or None)}.")


def import_(file: File, by: By = None, home: flags.Home = None) -> None:
    """Add the labels in a file with the columns id and label."""
    changes = workspace(home).import_labels(file, by)["change"].tolist()
    counts = (
        f"{changes.count(word):,} {word}" for word in ("added", "changed", "same", "older") if word in changes
    )
    say(f"✓ Read {plural(len(changes), 'label')} by people" + (f": {', '.join(counts)}." if changes else "."))


def _cells(row: dict[str, Any]) -> list[str]:
    tags, note = shorten(", ".join(row["tags"]), 40), shorten(row["note"] or "", 60)
    return [row["id"], row["label"] or "-", shorten(row["by"], 30), tags, note]


COMMANDS = {"label": label, "labels": show, "labels export": export, "labels import": import_}
