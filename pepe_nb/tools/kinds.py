"""Whether a call only looks something up or acts, and the file in which users state that."""

import json
import re
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path
from typing import Any

from pepe_nb.errors import PepeError
from pepe_nb.jsonio import read_bounded, write_atomically
from pepe_nb.tools import commands, evidence, refusals
from pepe_nb.tools.evidence import ACTION as ACTION
from pepe_nb.tools.evidence import LOOKUP as LOOKUP
from pepe_nb.tools.evidence import Kind as Kind
from pepe_nb.traces.step import Step

# In a case's `tool_schemas`: the kind that the tool's stored calls showed, so that no check needs the store.
BEHAVED = "behaved_as"
UNSURE = "unsure"  # a lookup by its name, but some results read as receipts
_FILE = Path("evals", "tool_kinds.toml")  # beside the suites, and so in git; Pepe reads only *.json there
_HEADER = '# "NAME or PATTERN" = "lookup" (it changes nothing) or "action". Keep this file in git.'
_ENTRY_KEYS = ("kind", "refusal")
_MOST_RESULTS = 40


@dataclass(frozen=True)
class ToolKinds:
    """What a home's users have stated about tools, by name or pattern.

    Attributes:
        marks: Each one's kind.
        refusals: A regular expression that is found in the result when it turns a call down.
    """

    marks: Mapping[str, str] = field(default_factory=dict)
    refusals: Mapping[str, str] = field(default_factory=dict)

    def of(
        self,
        name: str,
        declared: str | None = None,
        *,
        args: Any = None,
        schema: Mapping[str, Any] | None = None,
        results: Iterable[str | None] = (),
    ) -> Kind:
        """The kind of a call or, without `args`, of a tool. If unsure, it is an action.

        Args:
            declared: What the tool's code or its server's hint says that it is.
            schema: Its description and parameters.
            results: What it returned when it was recorded.
        """
        if mark := _entry_for(name, self.marks):
            return Kind(self.marks[mark], "marked" if mark == name else f"marked as {mark}", "stated")
        schema = schema or {}
        description = str(schema.get("description") or "")
        call = evidence.of_call(name, args, description, schema.get("parameters"))
        if declared == LOOKUP and not (call and call.kind == ACTION and call.basis == "plain"):
            return Kind(LOOKUP, "declared by the tool", "stated")
        if call:
            return call._replace(basis="guess") if declared == ACTION else call
        if declared == ACTION:
            return Kind(ACTION, "declared by the tool", "stated")
        kind = evidence.of_tool(name, description)
        shown = schema.get(BEHAVED)
        if (shown, kind.kind) == (ACTION, LOOKUP) or (shown, kind.kind, kind.basis) == (
            LOOKUP,
            ACTION,
            "guess",
        ):
            return Kind(str(shown), "guessed from what its stored calls returned", "guess")
        if shown == UNSURE:
            return kind._replace(basis="guess")
        return evidence.in_view_of(kind, name, [text for text in islice(results, _MOST_RESULTS) if text])

    def rejected(self, call: Step) -> bool:
        """Whether the tool turned the call down, so that it changed nothing."""
        name = call.name or ""
        rule = self.refusals.get(_entry_for(name, self.refusals) or "")
        in_words = commands.command_in(name, call.args) is None
        return refusals.rejected(
            call, rule, in_words=in_words, acts=lambda: self.of(name, args=call.args).kind == ACTION
        )


def read_kinds(home: Path) -> ToolKinds:
    """The home's marks as they are now."""
    entries = _parse(_text(home / _FILE), home / _FILE)
    kinds, rules = ({name: own[key] for name, own in entries.items() if key in own} for key in _ENTRY_KEYS)
    return ToolKinds(kinds, rules)


def save_marks(home: Path, changes: Mapping[str, Mapping[str, str] | None]) -> None:
    """Set a `kind` or a `refusal` for each name, or clear it with None. Other lines stay as they are."""
    path = home / _FILE
    before = _parse(text := _text(path), path)
    after = {name: before.get(name, {}) | dict(change) if change else {} for name, change in changes.items()}
    after = {name: entry for name, entry in after.items() if entry != before.get(name, {})}
    if not after:
        return
    lines = [line for line in text.splitlines() if not _parse(line, path).keys() & after] or [_HEADER]
    for name, entry in after.items():
        quoted = {key: json.dumps(value, ensure_ascii=False) for key, value in entry.items()}
        table = ", ".join(f"{key} = {quoted[key]}" for key in _ENTRY_KEYS if key in quoted)
        if entry:
            value = f"{{ {table} }}" if "refusal" in entry else quoted["kind"]
            lines.append(f"{json.dumps(name, ensure_ascii=False)} = {value}")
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


def _parse(text: str, path: Path) -> dict[str, dict[str, str]]:
    advice = (
        'Each line is like "get_*" = "lookup" or "refund" = { kind = "action", refusal = "^Sorry" }, '
        "with the quotes."
    )
    try:
        given = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise PepeError(f"{path}: {error}. {advice}") from None
    entries = {name: value if isinstance(value, dict) else {"kind": value} for name, value in given.items()}
    for name, entry in entries.items():
        if entry.keys() - _ENTRY_KEYS or entry.get("kind", ACTION) not in (LOOKUP, ACTION):
            raise PepeError(f"{path}: {name!r} can't be {given[name]!r:.60}. {advice}")
        try:
            if "refusal" in entry and re.search(entry["refusal"], ""):
                raise re.error("it is found in every result")
        except (re.error, TypeError) as error:
            raise PepeError(f"{path}: the refusal of {name!r} is no usable pattern: {error}.") from None
    return entries


def _entry_for(name: str, entries: Mapping[str, str]) -> str | None:
    """A name wins over a pattern, a longer pattern over a shorter, and then an action."""
    if name in entries:
        return name
    patterns = [pattern for pattern in entries if fnmatchcase(name, pattern)]
    return max(patterns, key=lambda each: (len(each.replace("*", "")), entries[each] == ACTION), default=None)
