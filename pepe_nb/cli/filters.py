"""Giving a command a flag for every filter, which `TraceFilter` declares once."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import fields
from typing import Annotated, Any

from typer import Option

from pepe_nb.errors import PepeError
from pepe_nb.store.filters import TraceFilter

_FILTERS = [field for field in fields(TraceFilter) if field.metadata]
_ONCE = ("search", "find", "since", "until")  # the others may be repeated, which means any of them


def filtered(command: Callable[..., None]) -> Callable[..., None]:
    """Show a command's keyword argument `where` as the filters' flags."""
    signature = inspect.signature(command)
    own = [each for each in signature.parameters.values() if each.name != "where"]

    @functools.wraps(command)
    def with_filters(**options: Any) -> None:
        given: dict[str, Any] = {field.name: options.pop(field.name) or None for field in _FILTERS}
        given["meta"] = _pairs(given["meta"])
        command(where=TraceFilter(**given), **options)

    for_typer = []
    for field in _FILTERS:
        names = [f"--{field.name}", *(["--scope"] if field.name == "project" else [])]
        option = Option(*names, metavar=field.metadata["value"], help=field.metadata["meaning"])
        kind = Annotated[str | None, option] if field.name in _ONCE else Annotated[list[str] | None, option]
        for_typer.append(
            inspect.Parameter(field.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind)
        )
    parameters = sorted([*for_typer, *own], key=lambda each: each.kind)
    vars(with_filters)["__signature__"] = signature.replace(parameters=parameters)
    with_filters.__annotations__ = {each.name: each.annotation for each in parameters}
    return with_filters


def _pairs(given: list[str] | None) -> dict[str, list[str]] | None:
    wanted: dict[str, list[str]] = {}
    for pair in given or ():
        key, equals, value = pair.partition("=")
        if not equals:
            raise PepeError(f"--meta takes KEY=VALUE, such as topic=refunds, not {pair!r}.")
        wanted.setdefault(key.strip(), []).append(value.strip())
    return wanted or None
