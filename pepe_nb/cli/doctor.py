"""`pepe-nb doctor`: what would stop a run, found without a request."""

from typer import Exit

from pepe_nb.cli import flags
from pepe_nb.cli.arguments import import_checks
from pepe_nb.cli.output import FAILED, print_json, stdout_kept_for_json, workspace
from pepe_nb.runs.printing import say
from pepe_nb.text import plural

_MARKS = {"ok": ("✓", None), "note": ("!", "yellow"), "problem": ("✗", "red")}


def doctor(
    checks: flags.Checks = None,
    allow_exec: flags.AllowExec = False,
    as_json: flags.Json = False,
    home: flags.Home = None,
) -> None:
    """Check the home, agents, models, keys and suites."""

    with stdout_kept_for_json(as_json):
        import_checks(checks)
    sections = workspace(home, allow_exec=allow_exec)._examine()
    problems = sum(finding.status == "problem" for findings in sections.values() for finding in findings)
    if as_json:
        print_json([{"section": name} | found._asdict() for name in sections for found in sections[name]])
    else:
        for name, findings in sections.items():
            say(f"▸ {name}", "bold")
            for status, text in findings:
                mark, colour = _MARKS[status]
                say(f"  {mark} " + text.replace("\n", "\n    "), colour)
        say(f"\n{plural(problems, 'problem')} to fix" if problems else "\nno problems found", "bold")
    raise Exit(FAILED if problems else 0)


COMMANDS = {"doctor": doctor}
