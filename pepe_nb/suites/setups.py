"""Writing a long system prompt and tool schemas once in a suite file, however many cases have them.

One case holds the setup, so the file is whole by itself, and the others name it by its hash. A spare
copy in `setups/` serves them if that case is edited or deleted by hand, or lost in a merge.
"""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pepe_nb.errors import PepeError
from pepe_nb.jsonio import digest, read_json

_SAME = "same_setup"
_KEYS = ("system_prompt", "tool_schemas")
_HASH = re.compile(r"setup-[0-9a-f]{16}")
_SHORT = 1000  # characters: a setup this small reads better in place

Entry = dict[str, Any]


def filled_in(written: list[Any], suite: Path) -> list[Any]:
    """The file's cases, each with its whole setup. A key that a case has of its own wins."""
    if not any(map(_refers, written)):
        return written
    known = _setups(entry for entry in written if isinstance(entry, dict) and not _refers(entry))
    entries = list(written)
    for index, entry in enumerate(written):
        if _refers(entry):
            if (key := entry[_SAME]) not in known:
                known[key] = _read_spare(suite, key, index + 1)
            entries[index] = known[key] | {name: value for name, value in entry.items() if name != _SAME}
    return entries


def said_once(
    entries: list[Entry], written: list[Entry], suite: Path
) -> tuple[list[Entry], dict[Path, Entry]]:
    """The cases as they are to be written, and the spare copies that are missing.

    Args:
        written: The file as it stands. A case that has its setup there keeps it, so that diffs stay small.
    """
    whole = {digest(entry) for entry in written if _setup(entry) and not _refers(entry)}
    stays = [not _setup(entry) or digest(entry) in whole for entry in entries]
    held = _setups(entry for entry, same in zip(entries, stays, strict=True) if same)
    short, spares = list(entries), {}
    for index, entry in enumerate(entries):
        if stays[index] or _SAME in entry or len(json.dumps(setup := _setup(entry))) < _SHORT:
            continue
        if (key := _key(setup)) in held:
            short[index] = {name: value for name, value in entry.items() if name not in setup} | {_SAME: key}
            spares[_spare(suite, key)] = setup
        held[key] = setup
    return short, {path: setup for path, setup in spares.items() if not path.exists()}


def _refers(entry: Any) -> bool:
    return isinstance(entry, dict) and isinstance(key := entry.get(_SAME), str) and bool(_HASH.fullmatch(key))


def _setup(entry: Entry) -> Entry:
    return {key: entry[key] for key in _KEYS if entry.get(key)}


def _setups(entries: Iterable[Entry]) -> dict[str, Entry]:
    return {_key(setup): setup for setup in map(_setup, entries) if setup}


def _key(setup: Entry) -> str:
    return f"setup-{digest(setup)}"


def _spare(suite: Path, key: str) -> Path:
    return suite.parent / "setups" / f"{key}.json"


def _read_spare(suite: Path, key: str, number: int) -> Entry:
    path = _spare(suite, key)
    if path.exists() and isinstance(setup := read_json(path), dict):
        return _setup(setup)
    raise PepeError(
        f"{suite}, case {number}: the case that held its system prompt and tools was changed or removed, "
        f'and the spare copy {path} is not there. Bring either back, or remove the key "{_SAME}".'
    )
