"""Writing a long system prompt and tool schemas once in a suite file, however many cases have them.

One case holds the setup and names it under `shares_setup`. The others give that name under `same_setup`,
so they follow an edit of it. The name is the setup's hash when it was written, which shows such an edit.
A spare copy in `setups/` serves them if the holder is deleted by hand, or lost in a merge.
"""

import json
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pepe_nb.errors import PepeError
from pepe_nb.jsonio import digest, read_json, try_json
from pepe_nb.notes import Note
from pepe_nb.text import plural

_SAME, _SHARES = "same_setup", "shares_setup"
_PARTS = {"system_prompt": "system prompt", "tool_schemas": "tool list"}
_NAME = re.compile(r"setup-[0-9a-f]{16}")
_SHORT = 1000  # characters: a setup this small reads better in place

Entry = dict[str, Any]


def filled_in(written: list[Any], suite: Path, known: dict[str, Entry] | None = None) -> list[Any]:
    """The file's cases, each with its whole setup. A key that a case has of its own wins."""
    if not any(_name(entry, _SAME) or _name(entry, _SHARES) for entry in written):
        return written
    known = _held(written) if known is None else known
    entries = list(written)
    for index, entry in enumerate(written):
        if name := _name(entry, _SAME):
            if name not in known:
                known[name] = _read_spare(suite, name, index + 1)
            entries[index] = known[name] | _unnamed(entry)
        elif _name(entry, _SHARES):
            entries[index] = _unnamed(entry)
    return entries


def filled_in_together(versions: list[list[Entry]], suite: Path) -> list[list[Entry]]:
    """Fill in the base, our and their version of a file. One side's edit reaches the other's new cases."""
    base, ours, theirs = map(_held, versions)
    known = base | theirs | ours
    known |= {name: setup for name, setup in theirs.items() if ours.get(name, setup) == base.get(name)}
    return [filled_in(version, suite, known) for version in versions]


def said_once(
    entries: list[Entry], written: list[Entry], suite: Path
) -> tuple[list[Entry], dict[Path, Entry]]:
    """The cases as they are to be written, and the spare copies that are missing.

    Args:
        written: The file as it stands. A case that has its setup there keeps it, so that diffs stay small.
    """
    whole = {digest(_unnamed(entry)) for entry in written if setup_of(entry) and not _name(entry, _SAME)}
    names = {
        index: _hash(setup)
        for index, entry in enumerate(entries)
        if _SAME not in entry and len(json.dumps(setup := setup_of(entry))) >= _SHORT
    }
    stays = {index for index in names if digest(entries[index]) in whole}
    holders: dict[str, int] = {}
    for index in sorted(names, key=lambda index: index not in stays):
        holders.setdefault(names[index], index)
    short, spares = list(entries), {}
    for index, name in names.items():
        if index not in stays and index != holders[name]:
            setup = setup_of(entries[index])
            short[index] = {key: value for key, value in entries[index].items() if key not in setup}
            short[index][_SAME] = name
            short[holders[name]] = entries[holders[name]] | {_SHARES: name}
            spares[_spare(suite, name)] = setup
    return short, {path: setup for path, setup in spares.items() if not path.exists()}


def edited(pairs: list[tuple[Entry, Entry]]) -> list[Note]:
    """How far each edit of a shared part reached, from each case before and after a change."""
    notes = []
    for key, part in _PARTS.items():
        had = [(before[key], after.get(key)) for before, after in pairs if before.get(key)]
        changed = Counter(digest(old) for old, new in had if old != new)
        sharing = Counter(digest(old) for old, _ in had) if changed else changed
        for value, count in changed.items():
            if others := sharing[value] - count:
                notes.append(Note("setup_split", part, cases=plural(count, "case"), others=f"{others:,}"))
            elif count > 1:
                notes.append(Note("setup_edited", part, cases=plural(count, "case")))
    return notes


def edited_by_hand(written: list[Any], suite: Path) -> list[Note]:
    """What became of each shared setup that was edited since it was written."""
    followers = Counter(filter(None, (_name(entry, _SAME) for entry in written)))
    held = _held(written) if followers else {}
    notes = []
    for name, count in followers.items():
        spare = _spare(suite, name)
        if name not in held:
            # A file from before `shares_setup` can't say whether its holder was edited or deleted.
            if any(len(json.dumps(s)) >= _SHORT and key not in followers for key, s in held.items()):
                notes.append(Note("setup_from_spare", suite.name, cases=plural(count, "case"), name=name))
        elif _hash(held[name]) != name:
            overriding = sum(_name(entry, _SAME) == name and bool(setup_of(entry)) for entry in written)
            notes.append(
                Note("setup_edited_by_hand", suite.name, cases=plural(count + 1 - overriding, "case"))
            )
        elif spare.exists() and _hash(setup_of(try_json(spare.read_bytes()))) != name:
            notes.append(Note("spare_edited", str(spare), suite=suite.name, name=name))
    return notes


def needs_spare(written: list[Any]) -> bool:
    return bool({_name(entry, _SAME) for entry in written} - {None, *_held(written)})


def unused_spares(folder: Path, suites: Iterable[Path]) -> list[Path]:
    """The spare copies of setups that no suite has any more."""
    spares = {path.stem: path for path in folder.glob("setups/*.json") if _NAME.fullmatch(path.stem)}
    for suite in suites if spares else ():
        try:
            data = suite.read_bytes()
        except OSError:  # there is no telling what it needs
            return []
        text = data.decode(json.detect_encoding(data), "replace")
        names = set(_NAME.findall(text))  # a broken file keeps all that it names
        if names and isinstance(written := try_json(text), list):
            names -= {name for name, setup in _held(written).items() if _hash(setup) != name}
        spares = {name: path for name, path in spares.items() if name not in names}
    return list(spares.values())


def setup_of(entry: Any) -> Entry:
    return {key: entry[key] for key in _PARTS if entry.get(key)} if isinstance(entry, dict) else {}


def _name(entry: Any, key: str) -> str | None:
    name = entry.get(key) if isinstance(entry, dict) else None
    return name if isinstance(name, str) and _NAME.fullmatch(name) else None


def _unnamed(entry: Entry) -> Entry:
    return {key: value for key, value in entry.items() if not (key in (_SAME, _SHARES) and _name(entry, key))}


def _held(written: list[Any]) -> dict[str, Entry]:
    """The setups that the file spells out, by name. Of several that claim one name, the first has it."""
    holders = [entry for entry in written if isinstance(entry, dict) and not _name(entry, _SAME)]
    held = {_hash(setup): setup for setup in map(setup_of, holders) if setup}
    return held | {name: setup_of(entry) for entry in holders[::-1] if (name := _name(entry, _SHARES))}


def _hash(setup: Entry) -> str:
    return f"setup-{digest(setup)}"


def _spare(suite: Path, name: str) -> Path:
    return suite.parent / "setups" / f"{name}.json"


def _read_spare(suite: Path, name: str, number: int) -> Entry:
    path = _spare(suite, name)
    if path.exists() and isinstance(setup := read_json(path), dict):
        return setup_of(setup)
    raise PepeError(
        f"{suite}, case {number}: the case that held its system prompt and tools was changed or removed, "
        f'and the spare copy {path} is not there. Bring either back, or remove the key "{_SAME}".'
    )
