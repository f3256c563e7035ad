"""Following a renamed tool or argument through every suite, and through the tools' marks."""

import json
import re
import tomllib
from collections.abc import Callable, Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from pepe_nb.checks.checks import CHECKS
from pepe_nb.checks.tools import ARGS_KEYS, NAME_KEYS
from pepe_nb.errors import PepeError, unknown
from pepe_nb.jsonio import try_json
from pepe_nb.notes import Note, warn
from pepe_nb.suites.case import Case
from pepe_nb.suites.cells import is_field
from pepe_nb.suites.files import Entry, SuiteFiles, label_of
from pepe_nb.tools.kinds import read_kinds
from pepe_nb.traces.values import decoded, fields, listed

RENAMES = dict.fromkeys(("suite", "case", "where", "before", "after"), "str")
# The checks and the keys of a case that name tools.
_CHECKS = ("tool_called", "tool_not_called", "tool_args", "tool_order", "actions", "asked_first")
_FIELDS = ("tool_results", "borrowed_results", "context", "exchanges", "tool_schemas", "tool_kinds")


def rename_tool(
    files: SuiteFiles, old: str, new: str, args: Mapping[str, str] | None, *, dry_run: bool
) -> list[dict[str, Any]]:
    """Rename it everywhere or nowhere, and return a row for each place."""
    renamer, notes = _Renamer(old, new, _checked(old, new, args)), []
    rows: list[tuple[str | None, ...]] = []
    writes: dict[Path, bytes] = {}
    with files.locked():
        for suite in files.own():
            with files.staged(suite) as (entries, staged):
                for entry in entries:
                    try:
                        changes = renamer.rename(entry)
                    except PepeError as error:
                        raise PepeError(f"Not renamed: suite {suite!r}, {label_of(entry)}: {error}") from None
                    rows += [(suite, Case(**entry).name, *change) for change in changes]
                    for key in _prose(entry, old) if old != new else ():
                        notes.append(Note("tool_still_named", f"{key} in {suite!r}", old=old))
            writes |= staged
        read_kinds(files.home)  # a broken file stops it
        marks = files.folder / "tool_kinds.toml"
        if old != new and marks.exists() and (text := _renamed_marks(marks.read_text("utf-8-sig"), old, new)):
            writes[marks] = text.encode()
            rows.append((None, None, marks.name, old, new))
        if old not in renamer.tools and not rows:
            raise PepeError(f"Not renamed: in your suites, {unknown('tool', old, renamer.tools)}")
        for name in renamer.args.keys() - renamer.arguments:
            raise PepeError(f"Not renamed: for {old!r}, {unknown('argument', name, renamer.arguments)}")
        if not dry_run:
            files.write(writes)
    warn(notes)
    return [dict(zip(RENAMES, row, strict=True)) for row in rows]


def _checked(old: Any, new: Any, args: Any) -> dict[str, str]:
    if not isinstance(args, Mapping | None):
        raise PepeError(
            f'args is a dict from old names to new, such as {{"order": "order_id"}}, not {args!r:.60}.'
        )
    for name in (old, new, *(args or {}), *(args or {}).values()):
        if not isinstance(name, str) or not name or name != name.strip():
            raise PepeError(f"{name!r:.60} can't be the name of a tool or an argument.")
    changed = {before: after for before, after in (args or {}).items() if before != after}
    if old == new and not changed:
        raise PepeError("There is nothing to rename. Give a new name, or args= (--arg OLD=NEW).")
    return changed


class _Renamer:
    """Changes cases in place.

    Attributes:
        tools, arguments: Every tool that it has met, and every argument of the renamed one.
    """

    def __init__(self, old: str, new: str, args: dict[str, str]) -> None:
        self._old, self._new, self.args = old, new, args
        self.tools: set[str] = set()
        self.arguments: set[str] = set()
        self._entry: Entry = {}
        self._where = ""
        self._changes: dict[tuple[str, str, str], None] = {}

    def rename(self, entry: Entry) -> list[tuple[str, str, str]]:
        """Returns where each name was, and what it was and is."""
        self._entry, self._changes = dict(entry), {}
        for key, value in (entry.get("expect") or {}).items():
            self._where = key
            self._sources(value)
            if key in _CHECKS:
                entry["expect"][key] = self._check(value)
        for key in _FIELDS:
            self._where = key
            if entry.get(key) and is_field(key, entry[key]):
                entry[key] = self._field(key, entry[key])
        return list(self._changes)

    def _field(self, key: str, value: Any) -> Any:
        if key == "tool_schemas" and self._old in value:
            self._schema(value[self._old])
        if key in ("tool_schemas", "tool_kinds"):
            return _with_keys(value, self._tool, "tool")
        if key == "exchanges":
            return [each | {"then": self._check(each["then"])} if "then" in each else each for each in value]
        self._calls(value)
        return value

    def _tool(self, name: str) -> str:
        self.tools.add(name)
        if name == self._old != self._new:
            self._changes[self._where, self._old, self._new] = None
        return self._new if name == self._old else name

    def _argument(self, name: str) -> str:
        self.arguments.add(name)
        if name in self.args:
            self._changes[self._where, f"{self._old}({name})", f"{self._new}({self.args[name]})"] = None
        return self.args.get(name, name)

    def _check(self, value: Any) -> Any:
        """A check's value: names, calls, `{tool: args}` or alternatives, alone or in lists."""
        if isinstance(value, list):
            return list(map(self._check, value))
        if not isinstance(value, dict):
            return self._tool(value) if isinstance(value, str) else value
        if "$one_of" in value:
            return {"$one_of": self._check(value["$one_of"])}
        if name_key := _name_key(value):
            self._call(value, name_key, expected=True)
        elif self._where == "tool_args":
            if (own := value.get(self._old)) is not None:
                renamed = [self._arguments(each, expected=True) for each in listed(own)]
                value[self._old] = renamed if isinstance(own, list) else renamed[0]
            return _with_keys(value, self._tool, "tool")
        return value

    def _sources(self, value: Any) -> None:
        """`{"$from": tool, "args": ...}` may stand at any depth in any tool's expected arguments."""
        for item in _inside(value):
            self._sources(item)
        if isinstance(value, dict) and isinstance(value.get("$from"), str):
            self._call(value, "$from", expected=False)

    def _calls(self, value: Any) -> None:
        """Recorded calls, and those in messages of any provider's shape."""
        name_key = _name_key(value) if isinstance(value, dict) else None
        if name_key and value.get("role") in (None, "tool", "function"):
            self._call(value, name_key, expected=False)
            return
        for item in _inside(value):
            self._calls(item)

    def _call(self, call: Entry, name_key: str, *, expected: bool) -> None:
        is_renamed = call[name_key] == self._old
        call[name_key] = self._tool(call[name_key])
        for key in call if is_renamed else ():
            if key in ARGS_KEYS:
                call[key] = self._arguments(call[key], expected=expected)
            elif key in ("ignore", "paired") and expected:
                renamed = list(map(self._argument, listed(call[key])))
                call[key] = renamed if isinstance(call[key], list) else renamed[0]

    def _arguments(self, args: Any, *, expected: bool) -> Any:
        if isinstance(args, str) and isinstance(parsed := try_json(args), dict):  # as in OpenAI's messages
            renamed = self._arguments(parsed, expected=False)
            return args if list(renamed) == list(parsed) else json.dumps(renamed, ensure_ascii=False)
        if not isinstance(args, dict):
            return args
        for name in self.args.keys() & args.keys() if expected else ():
            self._pin_field(args[name], name)
        return _with_keys(args, self._argument, "argument")

    def _pin_field(self, wanted: Any, name: str) -> None:
        """With no `field`, `$from` reads the one named as the argument is, which has kept its name."""
        for matcher in map(fields, listed(wanted)):
            if "$from" not in matcher or "field" in matcher:
                continue
            source = self._old if matcher["$from"] == self._new else matcher["$from"]
            for call in self._entry.get("tool_results") or ():
                if call["name"] == source and name in fields(decoded(call["result"])):
                    matcher["field"] = name

    def _schema(self, schema: Entry) -> None:
        """Its `parameters`, or those that were `inferred` from its calls."""
        for parameters in map(fields, schema.values()):
            if isinstance(parameters.get("properties"), dict):
                parameters["properties"] = _with_keys(parameters["properties"], self._argument, "argument")
            if isinstance(parameters.get("required"), list):
                parameters["required"] = list(map(self._argument, parameters["required"]))


def _inside(value: Any) -> list[Any]:
    if isinstance(value, dict):
        return list(value.values())
    return value if isinstance(value, list) else []


def _name_key(call: Entry) -> str | None:
    return next((key for key in NAME_KEYS if isinstance(call.get(key), str)), None)


def _with_keys(value: Entry, rename: Callable[[str], str], what: str) -> Entry:
    renamed: Entry = {}
    for key, item in value.items():
        if (name := rename(key)) in renamed:
            raise PepeError(f"it already has another {what} named {name!r}. Rename that one first.")
        renamed[name] = item
    return renamed


def _prose(entry: Entry, old: str) -> list[str]:
    """Where the old name stands in words, or in a check of the user's own. An everyday word tells nothing."""
    expect = entry.get("expect") or {}
    found = [key for key in expect if CHECKS[key].custom and json.dumps(old) in json.dumps(expect[key])]
    if not (old.isalpha() and old.islower()):
        texts = {"judge": expect.get("judge"), "system_prompt": entry.get("system_prompt")}
        found += [key for key, text in texts.items() if re.search(rf"\b{re.escape(old)}\b", str(text))]
    return found


def _renamed_marks(text: str, old: str, new: str) -> str | None:
    """The file with the old name's mark under the new one, or None if it needs no change."""
    marks = tomllib.loads(text)
    stated = _stated(marks, old)
    if new in marks and _stated(marks, new) | stated != _stated(marks, new):
        raise PepeError(f"Not renamed: tool_kinds.toml marks {old!r} and {new!r} differently. Clear one.")
    if old not in marks and _stated(marks, new) | stated == _stated(marks, new):
        return None
    quoted = json.dumps(new, ensure_ascii=False)
    key = re.compile(rf"""\s*(["']?){re.escape(old)}\1\s*=""")
    lines = [line for line in text.splitlines() if not key.match(line)]
    if new not in marks:
        parts = ", ".join(
            f"{name} = {json.dumps(value, ensure_ascii=False)}" for name, value in stated.items()
        )
        value = json.dumps(stated["kind"]) if list(stated) == ["kind"] else f"{{ {parts} }}"
        place = next((at for at, line in enumerate(text.splitlines()) if key.match(line)), len(lines))
        lines.insert(place, f"{quoted} = {value}")
    return "\n".join(lines) + "\n"


def _stated(marks: dict[str, Any], name: str) -> dict[str, str]:
    """What the marks say of a tool. Its name wins over a pattern, a longer pattern over a shorter."""
    matching = [mark for mark in marks if mark == name or fnmatchcase(name, mark)]
    stated: dict[str, str] = {}
    for mark in sorted(matching, key=lambda m: (m == name, len(m.replace("*", "")), marks[m] == "action")):
        stated |= marks[mark] if isinstance(marks[mark], dict) else {"kind": marks[mark]}
    return stated
