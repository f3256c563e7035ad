"""Turning what was typed into what a run takes. The pytest plugin shares these."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from pepe_nb.errors import PepeError

_PIECE = re.compile(r"""\s*(?:"([^"]*)"|'([^']*)')\s*(?:,|\Z)|([^,]+)""")


def split_commas(values: Iterable[str] | None) -> list[str] | None:
    """The pieces of a repeatable flag, trimmed and without blanks. One in quotes keeps its commas."""
    if not values:
        return None
    pieces = (
        double or single or bare.strip() for value in values for double, single, bare in _PIECE.findall(value)
    )
    return [piece for piece in pieces if piece.strip()]


def choose_agent(name: str | None, server: str | None, token: str | None) -> Any:
    """An agent's name, the object at `module:name`, or a server that has the agent."""
    if server is not None:
        from pepe_nb.agents.server import PepeServer

        return PepeServer(server, token or os.environ.get("PEPE_TOKEN") or None, agent=name)
    if token is not None:
        raise PepeError("--token is for a Pepe server. Give its address with --server.")
    if name is None or ":" not in name:
        return name
    from pepe_nb.agents.callables import import_agent

    with _importing(name):
        agent = import_agent(name)
    if agent is None:  # which would otherwise mean the default agent
        raise PepeError(f"{name} is None. An agent is a function of the prompt, or a pn.Agent.")
    return agent


def import_checks(modules: Iterable[str] | None) -> None:
    for module in split_commas(modules) or ():
        from pepe_nb.agents.callables import import_module

        with _importing(module):
            import_module(module)


@contextmanager
def _importing(name: str) -> Iterator[None]:
    try:
        yield
    except SystemExit:  # its exit code, often 0, would become ours
        raise PepeError(
            f'{name} exits when it is imported. Put its script part under if __name__ == "__main__".'
        ) from None
