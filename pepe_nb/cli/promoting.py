"""`pepe-nb eval add`."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from pepe_nb.cli import flags
from pepe_nb.cli.arguments import import_checks, split_commas
from pepe_nb.cli.output import command_line, note, print_json, stdout_kept_for_json
from pepe_nb.cli.traces import find_trace
from pepe_nb.runs.printing import say

if TYPE_CHECKING:
    pass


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


COMMANDS = {"eval add": add}
