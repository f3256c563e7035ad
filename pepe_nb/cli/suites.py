"""`pepe-nb eval list`, `eval add` and `eval --seed`."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from pepe_nb.cli import flags
from pepe_nb.cli.arguments import import_checks, split_commas
from pepe_nb.cli.output import USAGE, command_line, note, print_json, stdout_kept_for_json
from pepe_nb.cli.traces import find_trace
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


def add(
    trace_id: Annotated[str, Argument(metavar="TRACE_ID", help="An id from pepe-nb traces, or its start.")],
    suite: Annotated[str, Option(metavar="NAME", help="The suite to add it to.")] = "recorded",
    name: Annotated[
        str | None, Option("--name", metavar="NAME", help="By default the start of the prompt.")
    ] = None,
    contains: Annotated[
        list[str] | None,
        Option(
            metavar="A,B", help="""Phrases that the reply must hold. Quote one with a comma: '"1,000",net'."""
        ),
    ] = None,
    prompt: Annotated[
        str | None, Option(metavar="TEXT", help="The whole prompt, where the trace's is clipped.")
    ] = None,
    keep_tool_results: Annotated[
        bool, Option("--keep-tool-results", help="Store the tools' results, for --tool-results recorded.")
    ] = False,
    project: flags.Project = None,
    checks: flags.Checks = None,
    as_json: flags.Json = False,
    home: flags.Home = None,
) -> None:
    """Keep a run that went right as a case."""
    from pepe_nb.home import Home
    from pepe_nb.runs.options import listed

    with stdout_kept_for_json(as_json):
        import_checks(checks)
        place = Home(home)
        case, suite, added, notes = place.promote(
            find_trace(place, trace_id, project),
            suite,
            name=name,
            contains=split_commas(contains),
            prompt=prompt,
            keep_tool_results=keep_tool_results,
        )
        say(f"✓ {'added to' if added else 'already in'} {suite}: {case.name}", "green")
        say(f"  agent: {case.agent or '(the default agent)'}")
        tools = ", ".join(listed(case.expect.get("tool_called")))
        say(f"  asserts it still calls: {tools or '(no tools ran)'}")
        if phrases := listed(case.expect.get("contains")):
            say("  asserts the reply contains: " + ", ".join(f'"{phrase}"' for phrase in phrases))
        typed = f"{suite}.json" if suite in ("list", "add", "help") else suite
        say(f"  run it with: {command_line(home, 'eval', typed)}")
        note(*notes)
    if as_json:
        print_json({"suite": suite, "added": added, "case": case.to_dict()})


def seed_suites(home: "Home", as_json: bool) -> None:
    copied = home.suites.seed()
    if as_json:
        print_json(copied)
    elif copied:
        say(f"✓ copied {plural(len(copied), 'suite')} to {home.suites.folder}", "green")
        say("\n".join(f"  {name}" for name in copied))
    else:
        say(f"Nothing copied: {home.suites.folder} already has a file for every bundled suite.")
