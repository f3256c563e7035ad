"""The filters' flags, which a command gets by having the argument `filters: Filters`."""

from typing import Annotated, Any

from typer import Option, Typer
from typer.core import TyperCommand
from typer.main import get_command

from pepe_nb.cli.arguments import meta_pairs
from pepe_nb.store.filters import FILTERS

# Keyword arguments for `ws.traces`, or any other table.
Filters = Annotated[Any, Option(parser=str)]

Several = list[str] | None  # the flag may be repeated, which means any of them

_flags = Typer(add_completion=False)


@_flags.command()
def _filters(
    agent: Annotated[Several, Option(metavar="NAME", help="A handle, or its last part.")] = None,
    source: Annotated[Several, Option(metavar="NAME", help="A channel or format; eval for replays.")] = None,
    outcome: Annotated[Several, Option(metavar="NAME", help="ok, error, or the source's own.")] = None,
    tool: Annotated[Several, Option(metavar="NAME", help="A tool that was called.")] = None,
    project: Annotated[
        Several, Option("--project", "--scope", metavar="NAME", help="A Pepe project.")
    ] = None,
    search: Annotated[str | None, Option(metavar="TEXT", help="This very text, or an id's start.")] = None,
    find: Annotated[str | None, Option(metavar="WORDS", help="All these words, anywhere.")] = None,
    since: Annotated[str | None, Option(metavar="TIME", help="A date or time, by default in UTC.")] = None,
    until: Annotated[str | None, Option(metavar="TIME", help="A date includes its whole day.")] = None,
    conversation: Annotated[Several, Option(metavar="ID", help="Its id, or the start of it.")] = None,
    label: Annotated[Several, Option("--label", metavar="LABEL", help="good, bad or none.")] = None,
    flag: Annotated[Several, Option(metavar="NAME", help="A flag that marks what is worth reading.")] = None,
    topic: Annotated[Several, Option(metavar="ID", help="An id or name from pepe-nb topics.")] = None,
    meta: Annotated[Several, Option(metavar="KEY=VALUE", help="A field of the source's own.")] = None,
) -> None:
    """Declares the flags, and is never called."""


_FLAGS = get_command(_flags).params


class Command(TyperCommand):
    """A command whose argument `filters`, if it has one, is given by a flag for each filter."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        names = [param.name for param in self.params]
        self._is_filtered = "filters" in names
        if self._is_filtered:
            place = names.index("filters")
            self.params[place : place + 1] = _FLAGS

    def invoke(self, ctx: Any) -> Any:
        if self._is_filtered:
            values = {name: ctx.params.pop(name) for name in FILTERS}
            given = {name: value for name, value in values.items() if value and str(value).strip()}
            if "meta" in given:
                given["meta"] = meta_pairs(given["meta"])
            ctx.params["filters"] = given
        return super().invoke(ctx)
