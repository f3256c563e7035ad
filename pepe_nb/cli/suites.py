"""`pepe-nb eval list`, `eval --seed`, `cases` and `merge`."""

import os
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from pepe_nb.cli import flags
from pepe_nb.cli.arguments import import_checks
from pepe_nb.cli.output import FAILED, USAGE, aligned, note, print_json, stdout_kept_for_json, workspace
from pepe_nb.errors import PepeError
from pepe_nb.jsonio import try_json
from pepe_nb.runs.printing import say
from pepe_nb.text import plural, shorten

if TYPE_CHECKING:
    from pepe_nb.home import Home

Suite = Annotated[str, Argument(metavar="SUITE", help="The suite's name.")]
Table = Annotated[Path, Argument(metavar="FILE", help="A CSV, xlsx, JSON Lines or Parquet file.")]


def list_suites(checks: flags.Checks = None, as_json: flags.Json = False, home: flags.Home = None) -> None:
    """List the suites, yours and the bundled ones."""
    with stdout_kept_for_json(as_json):
        import_checks(checks)
    rows = workspace(home)._home.suites.overview()
    if as_json:
        print_json([{"suite": None, "cases": None, "error": None} | row for row in rows])
    else:
        for row in rows:
            say(f"  {row['suite']}  ({'broken' if 'error' in row else str(row['cases']) + ' cases'})")
    if errors := [row["error"] for row in rows if "error" in row]:
        note(*errors)
        raise Exit(USAGE)


def seed_suites(home: "Home", as_json: bool) -> None:
    copied = home.suites.seed()
    if as_json:
        print_json(copied)
    elif copied:
        say(f"✓ copied {plural(len(copied), 'suite')} to {home.suites.folder}", "green")
        say("\n".join(f"  {name}" for name in copied))
    else:
        say(f"Nothing copied: {home.suites.folder} already has a file for every bundled suite.")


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
    pepe-nb cases save FILE SUITE       make the suite hold exactly that sheet's cases
    pepe-nb cases import FILE SUITE     add or update cases from questions and answers
    """
    from pepe_nb.checks.checks import CHECKS
    from pepe_nb.suites.table import to_rows

    with stdout_kept_for_json(as_json):
        import_checks(checks)
    ws = workspace(home)
    rows = to_rows(ws._home.suites.path(suite).stem, ws._home.suites.entries(suite))
    if export:
        from pepe_nb.reports.export import export as write

        write(ws.cases(suite), export)
    if as_json:
        print_json(rows)
    elif export:
        say(f"✓ wrote {plural(len(rows), 'case')} to {export}", "green")
    else:
        for line in aligned(
            (
                row["case_id"],
                shorten(row["name"], 60),
                ", ".join(key for key in CHECKS if row.get(f"expect.{key}", row.get(key)) is not None),
            )
            for row in rows
        ):
            say(f"  {line}")


def save_cases(
    file: Table,
    suite: Suite,
    checks: flags.Checks = None,
    as_json: flags.Json = False,
    home: flags.Home = None,
) -> None:
    """Make a suite hold exactly the cases of an exported sheet."""
    with stdout_kept_for_json(as_json):
        import_checks(checks)
    ws = workspace(home)
    path, count = ws.save_cases(suite, file), len(ws._home.suites.entries(suite))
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
    imported = workspace(home)._import_cases(file, suite, prompt, expected, how, key)
    if as_json:
        counts = {"cases": len(imported.places), "added": imported.added, "updated": imported.updated}
        print_json({"suite": suite, **counts, "columns": imported.reading, "notes": imported.notes})
    else:
        for position, line in enumerate(imported.summary(suite)):
            say(line, None if position else "green")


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

    folder = workspace(home)._home.suites.folder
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
    "merge": merge,
    "merge install": install_merge,
}
