"""`pepe-nb eval learn` and `pepe-nb eval accept`."""

from typing import Annotated

from typer import Argument, Option

from pepe_nb.cli import flags
from pepe_nb.cli.arguments import import_checks, split_commas
from pepe_nb.cli.output import print_json, stdout_kept_for_json, workspace
from pepe_nb.cli.promoting import Name, Redact, Suite, describe, promotion_json
from pepe_nb.errors import PepeError, unknown
from pepe_nb.notes import warn
from pepe_nb.runs.printing import say
from pepe_nb.text import plural


def learn(
    good: Annotated[
        list[str], Argument(metavar="ID...", help="Good runs of one task, or their ids' starts.")
    ],
    bad: Annotated[list[str] | None, Option(metavar="A,B", help="Runs of it that must fail.")] = None,
    suite: Suite = "recorded",
    name: Name = None,
    redact: Redact = None,
    as_json: flags.Json = False,
    home: flags.Home = None,
) -> None:
    """Make one case from several runs of a task."""
    from pepe_nb.promotion.choices import Choices

    with stdout_kept_for_json(as_json):
        promotion = workspace(home)._learn(
            good, split_commas(bad) or [], suite, Choices(name=name, redact=redact)
        )
        describe(promotion)
        warn(promotion.notes)
    if as_json:
        print_json(promotion_json(promotion))


def accept(
    run: Annotated[str, Argument(metavar="RUN", help="A run's id or name, as `pepe-nb runs` lists them.")],
    case: Annotated[list[str] | None, Option(metavar="NAME", help="Only this case, by name or id.")] = None,
    model: Annotated[str | None, Option(metavar="NAME", help="Only this model's tries.")] = None,
    variant: Annotated[str | None, Option(metavar="NAME", help="Only this variant's tries.")] = None,
    keep_old: Annotated[bool, Option("--keep-old", help="Allow the old behaviour too.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Only show what would change.")] = False,
    checks: flags.Checks = None,
    as_json: flags.Json = False,
    home: flags.Home = None,
) -> None:
    """Take a run's new behaviour into the cases that it failed."""
    from pepe_nb.traces.step import as_text

    with stdout_kept_for_json(as_json):
        import_checks(checks)
        ws = workspace(home)
        tries = ws._tries(run)
        for what, wanted in (("case", case or []), ("model", [model]), ("variant", [variant])):
            names = [{getattr(each, what), each.case_id} for each in tries]
            if missing := [name for name in wanted if name and not any(name in own for own in names)]:
                raise PepeError(unknown(what, missing[0], {getattr(each, what) for each in tries}))
            tries = [
                each for each, own in zip(tries, names, strict=True) if not any(wanted) or own & {*wanted}
            ]
        rows = ws._accept(tries, keep_old=keep_old, dry_run=dry_run)
        for row in rows:
            say(f"{row['suite']}: {row['case']}: {row['check']}")
            say(f"  - {as_text(row['before'])}", "red")
            say(f"  + {as_text(row['after'])}", "green")
        say(f"{'would change' if dry_run else '✓ changed'} {plural(len(rows), 'check')}")
    if as_json:
        print_json(rows)


COMMANDS = {"eval learn": learn, "eval accept": accept}
