"""`pepe-nb eval list` and `eval --seed`."""

from typing import TYPE_CHECKING

from typer import Exit

from pepe_nb.cli import flags
from pepe_nb.cli.arguments import import_checks
from pepe_nb.cli.output import USAGE, note, print_json, stdout_kept_for_json
from pepe_nb.runs.printing import say
from pepe_nb.text import plural

if TYPE_CHECKING:
    from pepe_nb.home import Home


def list_suites(checks: flags.Checks = None, as_json: flags.Json = False, home: flags.Home = None) -> None:
    """List the suites, yours and the bundled ones."""
    from pepe_nb.home import Home

    with stdout_kept_for_json(as_json):
        import_checks(checks)
    rows = Home(home).suites.overview()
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


COMMANDS = {"eval list": list_suites}
