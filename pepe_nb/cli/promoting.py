"""`pepe-nb eval add`, `pepe-nb tools` and `pepe-nb tools mark`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from pepe_nb.cli import flags
from pepe_nb.cli.arguments import import_checks, split_commas
from pepe_nb.cli.filters import Filters
from pepe_nb.cli.output import aligned, command_line, print_json, stdout_kept_for_json, workspace
from pepe_nb.errors import PepeError
from pepe_nb.notes import warn
from pepe_nb.runs.printing import say
from pepe_nb.text import plural, shorten

if TYPE_CHECKING:
    from pepe_nb.promotion.adding import Promotion
    from pepe_nb.promotion.source import Source

Suite = Annotated[str, Option("--suite", metavar="NAME", help="The suite to add to.")]
Name = Annotated[str | None, Option("--name", metavar="NAME", help="By default the start of the prompt.")]
Redact = Annotated[
    bool | None,
    Option(
        "--redact/--no-redact", help="Swap all personal data, or none; by default cards, accounts and ids."
    ),
]


def add(
    ids: Annotated[
        list[str],
        Argument(
            metavar="ID...", help="Traces' or conversations' ids, or their starts; - reads them from stdin."
        ),
    ],
    suite: Suite = "recorded",
    name: Name = None,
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
        bool,
        Option("--keep-tool-results", help="Keep the context, tools and results, for a faithful replay."),
    ] = False,
    actions: Annotated[
        bool | None,
        Option("--actions/--no-actions", help="Assert its actions; the default for a conversation."),
    ] = None,
    state: Annotated[
        bool, Option("--state", help="Assert the state that its actions leave instead.")
    ] = False,
    expect: Annotated[
        str | None,
        Option(
            metavar="JSON_OR_FILE", help="For one that went wrong: the checks for what should have happened."
        ),
    ] = None,
    known_failure: Annotated[
        bool, Option("--known-failure", help="The case fails no gate until it has been fixed.")
    ] = False,
    redact: Redact = None,
    update: Annotated[
        bool, Option("--update", help="Add to the case if the suite holds it already.")
    ] = False,
    judge_model: Annotated[
        str | None, Option(metavar="NAME", help="Who grades a judge check in --expect.")
    ] = None,
    project: flags.Project = None,
    checks: flags.Checks = None,
    as_json: flags.Json = False,
    home: flags.Home = None,
) -> None:
    """Keep traces or conversations as cases."""
    from pepe_nb.promotion.choices import Choices

    with stdout_kept_for_json(as_json):
        import_checks(checks)
        ws = workspace(home)
        choices = Choices(
            name=name,
            contains=split_commas(contains) or None,
            prompt=prompt,
            actions=actions,
            state=state,
            keep_tool_results=keep_tool_results,
            expect=_read_expect(expect),
            known_failure=known_failure,
            redact=redact,
            update=update,
            judge_model=judge_model,
        )
        sources = [ws._find(key) for key in (sys.stdin.read().split() if ids == ["-"] else ids)]
        for source in sources if project is not None else ():
            _check_project(source, project)
        if len(ids) == 1 and ids != ["-"]:
            (promotion,) = ws._add([ws._draft(sources[0], choices)], suite, choices)
            suite, notes, written = promotion.suite, promotion.notes, promotion_json(promotion)
            describe(promotion)
        else:
            promotions, refused, notes = ws._promote_all(sources, suite, choices)
            reasons = {error.note.subject: str(error) for error in refused}
            written = {"cases": list(map(promotion_json, promotions)), "refused": reasons}
            added = sum(promotion.added for promotion in promotions)
            say(f"✓ added {plural(added, 'case')} to {suite}, of {len(sources):,} given", "green")
        typed = f"{suite}.json" if suite in ("list", "add", "learn", "accept", "help") else suite
        say(f"  run it with: {command_line(home, 'eval', typed)}")
        warn(note for note in notes if note.code not in ("promoted", "facts_found"))  # these are said above
    if as_json:
        print_json(written)


def tools(*, filters: Filters, as_json: flags.Json = False, home: flags.Home = None) -> None:
    """List the tools in your traces, each as a lookup or an action."""
    from pepe_nb.store.filters import TraceFilter
    from pepe_nb.workspace.promoting import TOOLS

    rows = workspace(home)._tool_rows(TraceFilter(**filters))
    if as_json:
        print_json(rows)
    elif rows:
        for line in aligned([list(TOOLS), *([shorten(str(row[key]), 80) for key in TOOLS] for row in rows)]):
            say(line)
    else:
        say("No trace here has any tools.")


def mark_tools(
    lookups: Annotated[
        list[str] | None,
        Option(metavar="A,B", help="Tools that change nothing: names, or patterns such as 'get_*'."),
    ] = None,
    actions: Annotated[list[str] | None, Option(metavar="A,B", help="Tools that change something.")] = None,
    refusal: Annotated[
        list[str] | None,
        Option(metavar="TOOL=REGEX", help="What is in a tool's result when it turns a call down."),
    ] = None,
    clear: Annotated[list[str] | None, Option(metavar="A,B", help="Marks to remove.")] = None,
    home: flags.Home = None,
) -> None:
    """Say which tools only look things up, and which act."""
    if not all("=" in rule for rule in refusal or ()):
        raise PepeError("--refusal is a tool and a pattern, as in --refusal 'book_table=^Full'.")
    ws, rules = workspace(home), dict(rule.split("=", 1) for rule in refusal or ())
    ws.mark_tools(split_commas(lookups), split_commas(actions), refusals=rules, clear=split_commas(clear))
    say(f"✓ saved in {ws.home / 'evals' / 'tool_kinds.toml'}", "green")


def _read_expect(given: str | None) -> Any:
    from pepe_nb.jsonio import parse_json, read_json

    if given is None:
        return None
    return parse_json(given, "--expect") if given.lstrip().startswith(("{", "[")) else read_json(Path(given))


def _check_project(source: "Source", project: str | None) -> None:
    if (actual := getattr(source, "turns", [source])[0].project) != project:
        where = f"It is in {actual!r}" if actual else "It has no project"
        raise PepeError(f"{source.id} was not found in project {project!r}. {where}; leave the flag out.")


def promotion_json(promotion: "Promotion") -> dict[str, Any]:
    return {"suite": promotion.suite, "added": promotion.added, "case": promotion.case.to_dict()}


def describe(promotion: "Promotion") -> None:
    from pepe_nb.checks.grading import assertions_of
    from pepe_nb.checks.matching import show

    case = promotion.case
    what = "added to" if promotion.added else "updated in" if promotion.changed else "already in"
    say(f"✓ {what} {promotion.suite}: {case.name}", "green")
    say(f"  agent: {case.agent or '(the default agent)'}")
    wanted: dict[str, list[Any]] = {}
    for key, value in assertions_of(case.expect):
        wanted.setdefault(key, []).extend(value if key == "actions" and isinstance(value, list) else [value])
    if "tool_called" in wanted or not wanted.keys() - {"contains"}:
        say(f"  asserts it still calls: {', '.join(wanted.pop('tool_called', [])) or '(no tools ran)'}")
    if phrases := wanted.pop("contains", None):
        say("  asserts the reply contains: " + ", ".join(f'"{phrase}"' for phrase in phrases))
    for key, values in wanted.items():
        texts = [show(value) for value in values] or ["none"]
        for text in texts if key == "actions" else [", ".join(texts)]:
            say(f"  asserts {key}: {text}")


COMMANDS = {"eval add": add, "tools": tools, "tools mark": mark_tools}
