"""Whether a tool only looks things up, or acts."""

import json
import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from pepe_nb.errors import PepeError
from pepe_nb.jsonio import read_bounded, write_atomically

LOOKUP, ACTION = "lookup", "action"
_FILE = Path("evals", "tool_kinds.toml")  # beside the suites, and so in git; Pepe reads only *.json there
_HEADER = '# "NAME or PATTERN" = "lookup" (it changes nothing) or "action". Keep this file in git.'

_SERVER = re.compile(r".*(?:__|[/:])")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\W\d_]+")
# These mean looking wherever they stand, as in `github_list_issues` and `web_search`.
_LOOKS = {"get", "list", "search", "find", "lookup", "fetch", "read", "retrieve", "describe"}
# These do only at the start: `health_check` looks, but `background_check` orders one.
_LOOKS_FIRST = _LOOKS | {
    *("think", "calculate", "calculator", "calc", "compute", "count", "estimate", "compare", "check"),
    *(
        "query",
        "look",
        "view",
        "show",
        "inspect",
        "preview",
        "grep",
        "glob",
        "ls",
        "is",
        "has",
        "can",
        "browse",
    ),
}
# These are things too, and many APIs put the verb last: `query_cancel`, `compute.instances.stop`.
_ALSO_THINGS = {
    *("compute", "count", "estimate", "check", "query", "view", "preview", "list", "search", "read", "lookup")
}
_VERBS_LAST = frozenset(
    """
    accept activate apply approve assign cancel close deactivate deploy deposit disable drop enable execute
    flush freeze increment kill promote publish reboot reject rename reset resize restart restore revoke
    rotate save send set start stop submit suspend terminate toggle trigger truncate unlock unsubscribe
    update void withdraw
    """.split()  # noqa: SIM905
)
_JOINS = {"and", "or", "then"}
_CHANGES = _VERBS_LAST | frozenset(
    """
    add append archive ban block book build buy change charge clean cleanup clear commit copy create delete
    destroy edit empty erase exec grant import insert install invite join leave lock make mark merge
    modify move notify pay place pop post print purge push put rebuild redeem refresh refund register reindex
    remove reorder replace reserve run schedule share sort store subscribe sync transfer upload upsert
    wipe write
    """.split()  # noqa: SIM905
)
_ONLY_VERBS = {"add", "append", "insert", "clear", "purge", "push", "pop", "rebuild", "reindex", "subscribe"}
# Even after a verb of looking, these are not the name of what is looked at: `find_replace`.
_NEVER_A_THING = {"create", "delete", "remove", "replace", "modify", "upsert", "destroy", "erase", "wipe"}


class Kind(NamedTuple):
    kind: str  # lookup or action
    why: str
    stated: bool  # marked or declared; a guess never lets a tool run


@dataclass(frozen=True)
class ToolKinds:
    """A home's marks, by name or pattern. They win over a tool's declaration, and that over a guess."""

    marks: Mapping[str, str] = field(default_factory=dict)

    def of(self, name: str, declared: str | None = None) -> Kind:
        if name in self.marks:
            return Kind(self.marks[name], "marked", True)
        if patterns := [mark for mark in self.marks if fnmatchcase(name, mark)]:
            mark = max(patterns, key=lambda mark: (len(mark.replace("*", "")), self.marks[mark] == ACTION))
            return Kind(self.marks[mark], f"marked as {mark}", True)
        if declared in (LOOKUP, ACTION):
            return Kind(declared, "declared by the tool", True)
        return _guess(name)


def read_kinds(home: Path) -> ToolKinds:
    """The home's marks as they are now."""
    return ToolKinds(_parse(_text(home / _FILE), home / _FILE))


def save_marks(home: Path, changes: Mapping[str, str | None]) -> None:
    """Set these marks, or clear those that are None. Other lines and comments stay as they are."""
    path = home / _FILE
    before = _parse(text := _text(path), path)
    changes = {mark: kind for mark, kind in changes.items() if before.get(mark) != kind}
    if changes:
        lines = [line for line in text.splitlines() if not _parse(line, path).keys() & changes] or [_HEADER]
        lines += [
            f'{json.dumps(mark, ensure_ascii=False)} = "{kind}"' for mark, kind in changes.items() if kind
        ]
        _parse(text := "\n".join(lines) + "\n", path)  # never write what we would refuse to read
        write_atomically(path, text.encode())


def refuse_conflict(data: bytes, path: Path) -> None:
    """Name the cause, and the cure, if a file of evals/ has git's conflict marks."""
    above, mark, _ = (b"\n" + data).partition(b"\n<<<<<<<")
    if mark:
        line = above.count(b"\n") + 1
        raise PepeError(
            f"{path}, line {line}: git left a merge conflict here. Keep one side of each, or run "
            "`pepe-nb merge install`, after which git keeps what both branches added."
        )


def _text(path: Path) -> str:
    refuse_conflict(data := read_bounded(path, "Use patterns.") if path.exists() else b"", path)
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise PepeError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def _parse(text: str, path: Path) -> dict[str, str]:
    advice = 'Each line is like "get_*" = "lookup" or "refund" = "action", with the quotes.'
    try:
        marks = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise PepeError(f"{path}: {error}. {advice}") from None
    for mark, kind in marks.items():
        if kind not in (LOOKUP, ACTION):
            raise PepeError(f"{path}: {mark!r} can't be {kind!r:.60}. {advice}")
    return marks


@lru_cache(maxsize=4096)
def _guess(name: str) -> Kind:
    own = _SERVER.sub("", name)
    # The verb is last in `orders.list` and first in `get.order`. In a longer path, the first is a service.
    for part in dict.fromkeys([own.rpartition(".")[2], own if own.count(".") < 2 else ""]):
        if verb := _verb_of_looking([word.lower() for word in _WORD.findall(part)]):
            return Kind(LOOKUP, f'guessed from "{verb}" in its name', False)
    return Kind(ACTION, "guessed: its name doesn't show that it only looks", False)


def _verb_of_looking(words: list[str]) -> str | None:
    if not words or _NEVER_A_THING.intersection(words):
        return None
    verb = next((word for word in words if word in _LOOKS_FIRST), None)
    if verb in _ALSO_THINGS and words[-1] in _VERBS_LAST:
        return None
    if words[0] == "check" and words[1:2] in (["in"], ["out"], ["off"]):
        return None
    for join, after in pairwise(words):
        if join in _JOINS and after not in _LOOKS_FIRST:
            return None
    if words[0] in _LOOKS_FIRST:
        # `list_add_item` and `search.reindex` act on a list and on a search.
        return None if words[0] != "get" and _ONLY_VERBS.intersection(words[1:2]) else words[0]
    for place, word in enumerate(words):
        if word in _CHANGES:
            return None
        if word in _LOOKS:
            last = place == len(words) - 1
            # `list` and `read` are nouns and states too: `mailing_list_join`, `flag_as_read`.
            if word in ("list", "read") and (place > 1 if last else words[-1] in _CHANGES):
                return None
            return word
    return None
