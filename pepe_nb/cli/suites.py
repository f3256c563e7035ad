"""`pepe-nb eval list`, `eval --seed`, `cases`, `tools rename` and `merge`."""

import os
import shlex
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from pepe_nb.cli import flags
from pepe_nb.cli.arguments import import_checks
from pepe_nb.cli.output import FAILED, USAGE, aligned, note, print_json, stdout_kept_for_json, workspace
from pepe_nb.errors import PepeError
from pepe_nb.jsonio import try_json
from pepe_nb.notes import gathered, lines, warn
from pepe_nb.runs.printing import say
from pepe_nb.text import plural, shorten

if TYPE_CHECKING:
    from pepe_nb.workspace.workspace import Workspace

Suite = Annotated[str, Argument(metavar="SUITE", help="The suite's name.")]
Table = Annotated[Path, Argument(metavar="FILE", help="A CSV, xlsx, JSON Lines or Parquet file.")]


def list_suites(checks: flags.Checks = None, as_json: flags.Json = False, home: flags.Home = None) -> None:
    """List the suites, yours and the bundled ones."""
    with stdout_kept_for_json(as_json):
        import_checks(checks)
    rows = workspace(home)._suite_rows()
    if as_json:
        print_json([{"suite": None, "cases": None, "error": None} | row for row in rows])
    else:
        for row in rows:
            say(f"  {row['suite']}  ({'broken' if 'error' in row else str(row['cases']) + ' cases'})")
    if errors := [row["error"] for row in rows if "error" in row]:
        note(*errors)
        raise Exit(USAGE)


def seed_suites(ws: "Workspace", as_json: bool) -> None:
    copied, folder = ws.seed(), ws._suites_folder()
    if as_json:
        print_json(copied)
    elif copied:
        say(f"✓ copied {plural(len(copied), 'suite')} to {folder}", "green")
        say("\n".join(f"  {name}" for name in copied))
    else:
        say(f"Nothing copied: {folder} already has a file for every bundled suite.")


def list_cases(
    suite: Suite,
    export: Annotated[
        Path | None, Option(metavar="FILE", help="Write them as .csv, .xlsx, .jsonl or .parquet, to edit.")
    ] = None,
    checks: flags.Checks = None,
    as_json: flags.Json = False,
    home: flags.Home = None,
) -> None:
    """List a suite's cases.

    \b
    pepe-nb cases SUITE --export FILE   write them to a sheet
    pepe-nb cases save FILE SUITE       apply the changes made in that sheet
    pepe-nb cases import FILE SUITE     add or update cases from questions and answers
    pepe-nb cases remove SUITE CASE     remove one case
    """
    from pepe_nb.suites.table import check_of

    with stdout_kept_for_json(as_json):
        import_checks(checks)
    ws = workspace(home)
    rows = ws._case_rows(suite)
    if export:
        from pepe_nb.reports.export import export as write

        write(ws.cases(suite), export)
    if as_json:
        print_json(rows)
    elif export:
        say(f"✓ wrote {plural(len(rows), 'case')} to {export}", "green")
    else:
        listing = []
        for row in rows:
            checks = [key for column in row if (key := check_of(column, row)) and row[column] is not None]
            listing.append((row["case_id"], shorten(row["name"], 60), ", ".join(checks)))
        for line in aligned(listing):
            say(f"  {line}")


def save_cases(
    file: Table,
    suite: Suite,
    overwrite: Annotated[
        bool,
        Option("--overwrite", help="Make the suite exactly as the sheet is, whatever has changed since."),
    ] = False,
    checks: flags.Checks = None,
    as_json: flags.Json = False,
    home: flags.Home = None,
) -> None:
    """Apply the changes made in an exported sheet to its suite."""
    ws = workspace(home)
    with stdout_kept_for_json(as_json):
        import_checks(checks)
        path = ws.save_cases(suite, file, overwrite=overwrite)
    count = len(ws._case_rows(suite))
    if as_json:
        print_json({"path": path, "cases": count})
    else:
        say(f"✓ saved {plural(count, 'case')} to {path}", "green")


def import_cases(
    file: Table,
    suite: Suite,
    prompt: Annotated[
        str | None, Option(metavar="COLUMN", help="The prompts, or a template with {{column}} in it.")
    ] = None,
    expected: Annotated[str | None, Option(metavar="COLUMN", help="The expected answers.")] = None,
    check: Annotated[
        str | None, Option(metavar="NAME", help="How a reply is held to its answer; by default equals.")
    ] = None,
    settings: Annotated[
        list[str] | None, Option("--with", metavar="KEY=VALUE", help="A setting of it, as in tolerance=0.5.")
    ] = None,
    key: Annotated[
        str | None, Option(metavar="COLUMN", help="What says which case a row is; by default its prompt.")
    ] = None,
    checks: flags.Checks = None,
    as_json: flags.Json = False,
    home: flags.Home = None,
) -> None:
    """Add or update cases from a table of questions and answers."""
    how: Any = check
    if settings:
        if not check or not all("=" in setting for setting in settings):
            raise PepeError("--with goes with --check, as in: --check number --with tolerance=0.5")
        pairs = (setting.split("=", 1) for setting in settings)
        how = {check: {name: try_json(value, value) for name, value in pairs}}
    with stdout_kept_for_json(as_json):
        import_checks(checks)
        with gathered() as notes:
            imported = workspace(home)._import_cases(file, suite, prompt, expected, how, key)
        warn(notes)
    if as_json:
        places, added, updated, _ = imported.saved
        counts = {"cases": len(places), "added": added, "updated": updated}
        print_json({"suite": suite, **counts, "columns": imported.reading, "notes": lines(notes)})
    else:
        for position, line in enumerate(imported.summary(suite)):
            say(line, None if position else "green")


def remove_case(
    suite: Suite,
    case: Annotated[str, Argument(metavar="CASE", help="The case's name or id.")],
    checks: flags.Checks = None,
    home: flags.Home = None,
) -> None:
    """Remove one case from a suite."""
    import_checks(checks)
    removed = workspace(home).remove_case(suite, case)
    say(f"✓ removed {shorten(removed.name, 60)!r} from {suite}", "green")


def rename_tool(
    old: Annotated[str, Argument(metavar="OLD", help="The tool's name in the suites.")],
    new: Annotated[str, Argument(metavar="NEW", help="Its new name, or the same to rename only arguments.")],
    arguments: Annotated[
        list[str] | None, Option("--arg", metavar="OLD=NEW", help="A renamed argument. Repeat it for more.")
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only show what would change.")] = False,
    checks: flags.Checks = None,
    as_json: flags.Json = False,
    home: flags.Home = None,
) -> None:
    """Follow a renamed tool or argument through your suites and the tools' marks."""
    from pepe_nb.analysis.table import rows_of

    if not all("=" in argument for argument in arguments or ()):
        raise PepeError("--arg takes the old name and the new, as in: --arg order=order_id")
    with stdout_kept_for_json(as_json):
        import_checks(checks)
    args = dict(argument.split("=", 1) for argument in arguments or ())
    rows = rows_of(workspace(home).rename_tool(old, new, args, dry_run=dry_run))
    if as_json:
        print_json(rows)
        return
    places = Counter((row["suite"], row["where"], f"{row['before']} → {row['after']}") for row in rows)
    for line in aligned(
        (suite or "", where, change, plural(count, "case") if suite else "")
        for (suite, where, change), count in places.items()
    ):
        say(f"  {line}")
    if dry_run:
        say("Nothing was written. Run it again without --dry-run to make these changes.")
    else:
        say(f"✓ renamed in {plural(len(rows), 'place')}", "green")


def merge(
    base: Annotated[Path, Argument(metavar="BASE", exists=True, help="The version that both started from.")],
    ours: Annotated[Path, Argument(metavar="OURS", exists=True, help="Our version, which gets the result.")],
    theirs: Annotated[Path, Argument(metavar="THEIRS", exists=True, help="Their version.")],
    path: Annotated[Path, Argument(metavar="PATH", help="The file that they are versions of.")],
) -> None:
    """Merge two versions of a suite, case by case. git runs this, after `pepe-nb merge install`."""
    from pepe_nb.suites import git

    if conflict := git.merge(base, ours, theirs, path):
        note(f"{path}: {conflict}")
        raise Exit(FAILED)


def install_merge(home: flags.Home = None) -> None:
    """Have git merge suites case by case, so that branches which each add cases don't conflict."""
    from pepe_nb.suites import git

    folder = workspace(home)._suites_folder()
    unmerged = git.install(folder)
    say(f"✓ git now merges the suites and tool kinds in {folder} case by case", "green")
    say(f"Commit {folder / '.gitattributes'}. Each clone needs this command once.")
    if unmerged:
        again = shlex.join(["git", "checkout", "--merge", "--", *map(os.path.relpath, unmerged)])
        say(f"To merge again what is in conflict now, dropping any edits made to it since:\n  {again}")


COMMANDS = {
    "eval list": list_suites,
    "cases": list_cases,
    "cases import": import_cases,
    "cases save": save_cases,
    "cases remove": remove_case,
    "tools rename": rename_tool,
    "merge": merge,
    "merge install": install_merge,
}
