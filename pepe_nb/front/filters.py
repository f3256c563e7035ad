"""Giving a listing every filter, which `TraceFilter` declares once."""

import functools
import inspect
import sys
from collections.abc import Callable, Mapping
from dataclasses import fields
from typing import Any, TypeVar

from pepe_nb.errors import unknown, warn
from pepe_nb.front.part import Part
from pepe_nb.store.filters import TraceFilter

R = TypeVar("R")

FILTERS = [field for field in fields(TraceFilter) if field.metadata]


def filtered(method: Callable[..., R]) -> Callable[..., R]:
    """Show a method's argument `where` as the filters, each with its meaning under the docstring's Args.

    A method that has its own `meta` gets it too, and only a dict then filters.
    """
    signature = inspect.signature(method)
    own = [each for each in signature.parameters.values() if each.name != "where"]
    added = [field for field in FILTERS if field.name not in signature.parameters]
    named = inspect.Parameter.KEYWORD_ONLY
    filters = [inspect.Parameter(field.name, named, default=None, annotation=field.type) for field in added]
    shown = signature.replace(parameters=sorted([*filters, *own], key=lambda each: each.kind))

    @functools.wraps(method)
    def listing(self: Part, *arguments: Any, **options: Any) -> R:
        if strange := next((name for name in options if name not in shown.parameters), None):
            raise TypeError(
                f"{method.__name__}() got an {unknown('argument', strange, list(shown.parameters)[1:])}"
            )
        given = {field.name: options.pop(field.name, None) for field in added}
        if isinstance(options.get("meta"), Mapping):
            given["meta"] = options["meta"]
        traces = self._home.traces
        before, traces.progress = traces.progress, show_indexing
        try:
            found = method(self, *arguments, where=TraceFilter(**given), **options)
        finally:
            traces.progress = before
        warn(traces.warnings())
        return found

    meanings = "".join(f"    {field.name}: {field.metadata['meaning']}\n" for field in added)
    listing.__doc__ = (inspect.getdoc(method) or "").replace("Args:\n", f"Args:\n{meanings}")
    vars(listing)["__signature__"] = shown
    return listing


def show_indexing(done: int, total: int) -> None:
    """One line that counts up, in a notebook or a terminal."""
    if sys.stderr and (sys.stderr.isatty() or "ipykernel" in sys.modules):
        text = f"\rIndexing traces for this kind of filter, once: {done:,} of {total:,}"
        print(text, end="\n" if done == total else "", file=sys.stderr, flush=True)
