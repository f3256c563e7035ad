"""The `pepe-nb` command: its table of commands, and how it ends.

Every command imports what it needs when it runs, so that `--help` and `eval list` start at once.
"""

import io
import sys
import warnings
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from pepe_nb import __version__
from pepe_nb.cli import (
    ask,
    curating,
    demo,
    doctor,
    evals,
    filters,
    flags,
    importing,
    labels,
    learning,
    promoting,
    runs,
    scoring,
    suites,
    topics,
    traces,
)
from pepe_nb.cli.output import USAGE, note
from pepe_nb.errors import PepeError
from pepe_nb.notes import PepeWarning
from pepe_nb.runs.printing import say

_MODULES: list[Any] = [
    evals,
    suites,
    promoting,
    learning,
    traces,
    importing,
    labels,
    curating,
    topics,
    ask,
    scoring,
    runs,
    doctor,
    demo,
]
_COMMANDS = {name: command for module in _MODULES for name, command in module.COMMANDS.items()}
_PASS_THROUGH = ("lab", "dashboard")


class _TwoWordCommands(TyperGroup):
    """As in Pepe, `eval list` is a command while `eval smoke` is `eval` with an argument."""

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        first, *rest = args
        if first == "help":
            self.parse_args(ctx, ["--help"])
        at = self._first_word(first, rest)
        if (
            at is not None
            and rest[at] == "help"
            and first in ("eval", "traces", "runs", "labels", "tools", "topics")
        ):
            args = [first, "--help"]
        elif at is not None and (name := f"{first} {rest[at]}") in self.commands:
            args = [name, *rest[:at], *rest[at + 1 :]]
        return super().resolve_command(ctx, args)

    def _first_word(self, command: str, args: list[str]) -> int | None:
        """Where the first argument is that is neither a flag nor a flag's value."""
        params = self.commands[command].params if command in self.commands else []
        valued = {flag for param in params if not getattr(param, "is_flag", True) for flag in param.opts}
        at = 0
        while at < len(args) and args[at].startswith("-"):
            at += 2 if args[at] in valued else 1
        return at if at < len(args) else None


def _print_version(wanted: bool) -> None:
    if wanted:
        say(f"pepe-nb {__version__}")
        raise typer.Exit


def _before_any_command(
    ctx: typer.Context,
    home: flags.Home = None,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Turn agent traces into eval suites, and replay them.

    Exit codes: 0 all passed, 1 something did not, 2 usage or configuration, 130 interrupted.
    """
    ctx.default_map = {name: {"home": home} for name in _COMMANDS if home}


def _app() -> typer.Typer:
    app = typer.Typer(
        cls=_TwoWordCommands,
        callback=_before_any_command,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,  # they can show local variables, and so keys
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )
    for name, command in _COMMANDS.items():
        settings = {"ignore_unknown_options": name in _PASS_THROUGH}
        app.command(name, cls=filters.Command, context_settings=settings)(command)
    return app


def main(args: list[str] | None = None) -> None:
    """Run the command line, and exit."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # an agent's own prints must survive the console too
        sys.stdout.reconfigure(errors="replace")
    with warnings.catch_warnings():
        warnings.simplefilter("always", PepeWarning)
        warnings.showwarning = lambda message, *where, **more: note(str(message))
        try:
            _app()(args, prog_name="pepe-nb")
        except PepeError as error:
            say(f"✗ {error}", "red", error=True)
            sys.exit(USAGE)
