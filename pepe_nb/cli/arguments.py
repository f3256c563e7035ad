"""Turning what was typed into what a run takes. The pytest plugin shares these."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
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


def meta_pairs(pairs: Iterable[str] | None) -> dict[str, list[str]] | None:
    """`KEY=VALUE` flags. A key that is repeated may have any of its values."""
    wanted: dict[str, list[str]] = {}
    for pair in pairs or ():
        key, equals, value = pair.partition("=")
        if not equals:
            raise PepeError(f"--meta takes KEY=VALUE, such as topic=refunds, not {pair!r}.")
        wanted.setdefault(key.strip(), []).append(value.strip())
    return wanted or None


def choose_agent(name: str | None, server: str | None, token: str | None) -> Any:
    """An agent's name, the object at `module:name`, or a server that has the agent."""
    if server is not None:
        from pepe_nb.agents.server import PepeServer

        return PepeServer(server, token or os.environ.get("PEPE_TOKEN") or None, agent=name)
    if token is not None:
        raise PepeError("--token is for a Pepe server. Give its address with --server.")
    if name is None or ":" not in name:
        return name
    from pepe_nb.agents.loading import import_agent

    with _importing(name):
        agent = import_agent(name)
    if agent is None:  # which would otherwise mean the default agent
        raise PepeError(f"{name} is None. An agent is a function of the prompt, or a pn.Agent.")
    return agent


def choose_environment(reference: str | None) -> Any:
    """The environment at `module:name`, or a copy of the folder or SQLite file at a path."""
    if reference is None:
        return None
    from pepe_nb.agents.loading import import_environment

    with _importing(reference):
        return import_environment(reference)


def choose_variants(pairs: Iterable[str] | None) -> dict[str, Any] | None:
    """`NAME=AGENT` pairs. An AGENT that is a .md or .txt file is the system prompt for each case's own."""
    variants: dict[str, Any] = {}
    for pair in split_commas(pairs) or ():
        name, _, agent = (part.strip() for part in pair.rpartition("="))
        is_prompt = agent.lower().endswith((".md", ".txt"))
        if (name := name or (Path(agent).stem if is_prompt else agent)) in variants or not agent:
            raise PepeError(
                f"--agents {pair}: give each variant a name of its own, as in v1=app:one,v2=short.md."
            )
        variants[name] = (
            {"system_prompt": _prompt_in(agent)} if is_prompt else choose_agent(agent, None, None)
        )
    return variants or None


def _prompt_in(path: str) -> str:
    try:
        return Path(path).read_text("utf-8-sig").strip()
    except (OSError, UnicodeError) as error:
        raise PepeError(f"Can't read the prompt in {path} ({error}). It must be a UTF-8 file.") from None


def import_checks(modules: Iterable[str] | None) -> None:
    for module in split_commas(modules) or ():
        from pepe_nb.agents.loading import import_module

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
