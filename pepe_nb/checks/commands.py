"""Checks for an agent with a shell and an editor: the commands that it ran, and the files that it changed."""

import posixpath
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import PurePosixPath
from typing import Annotated, Any, NamedTuple

from pydantic.json_schema import WithJsonSchema

from pepe_nb.checks.actions import acts
from pepe_nb.checks.base import Difference, Filled, Outcome, Setting, always, builtin, lines_of
from pepe_nb.checks.tools import all_calls
from pepe_nb.jsonio import try_json
from pepe_nb.text import shorten
from pepe_nb.tools.commands import Words, command_in, parsed
from pepe_nb.traces.step import Step, as_text
from pepe_nb.traces.trace import Trace
from pepe_nb.traces.values import label

# Their first word says what they do, so `git stash push` is no `git push`.
WITH_SUBCOMMANDS = frozenset(
    "git gh npm pnpm yarn bun pip uv cargo go docker kubectl terraform dotnet twine".split()  # noqa: SIM905
)
_SAME_FLAG = {"--recursive": "-r", "-R": "-r", "--force": "-f"}
_EDITOR = re.compile(r"write|edit|patch|replace|insert|(?:create|delete|remove|save|move|append).*file", re.I)
_PATH_KEYS = (
    "file_path",
    "path",
    "filePath",
    "notebook_path",
    "target_file",
    "filename",
    "file_name",
    "file",
)
_IN_A_PATCH = re.compile(r"^\*\*\* (Add|Update|Delete|Move)(?: File| to): (.+)$|^\+\+\+ b/(.+)$", re.M)
_NOT_KEPT = re.compile(r"^/dev/|^/tmp/[^/]*$|__pycache__|\.pyc$|\.\w+_cache\b|\bnode_modules\b|^\.$")
# How shell tools state an exit code: on a line of its own, or as a field of JSON.
_EXIT_LINE = re.compile(
    r"^\W?(?:(?:the )?(?:process|command) (?:completed|finished|exited|failed) with (?:exit )?(?:code|status)"
    r"|exit[ _]?(?:code|status)|return[ _]?code)[ :=>]+(-?\d+)\b",
    re.I | re.M,
)
_EXIT_KEYS = ("exit_code", "exitCode", "exit_status", "returncode", "return_code")
_PATHS = {"type": "array", "items": {"type": "string"}}
_SOME = {"type": "object", "properties": {"required": _PATHS, "optional": _PATHS}}
Files = Annotated[list[Filled] | dict[str, list[Filled]], WithJsonSchema({"anyOf": [_PATHS, _SOME]})]


class Change(NamedTuple):
    path: str
    how: str  # made, edited or removed


def line_of(call: Step) -> str | None:
    """The command line of a call, whatever its tool is named."""
    return command_in("shell" if isinstance(call.args, dict) else call.name or "", call.args)


def runs(call: Step, pattern: str) -> bool:
    """Whether the call's line has that program with those flags and words, among any others."""
    return bool(_commands_like(pattern, call))


def _commands_like(pattern: str, call: Step) -> list[Words]:
    (wanted,) = parsed(pattern).commands
    return [command for command in parsed(line_of(call) or "").commands if _covers(command, wanted)]


def _covers(command: Words, wanted: Words) -> bool:
    program = posixpath.basename(command[0])
    if not fnmatchcase(program, posixpath.basename(wanted[0])) or not _flags(wanted) <= _flags(command):
        return False
    words, needed = ([word for word in each[1:] if not word.startswith("-")] for each in (command, wanted))
    if program in WITH_SUBCOMMANDS and needed and not (words and fnmatchcase(words[0], needed[0])):
        return False
    remaining = iter(words)
    return all(any(fnmatchcase(word.rstrip("/"), each.rstrip("/")) for word in remaining) for each in needed)


def _flags(command: Words) -> set[str]:
    flags: list[str] = []
    for word in (word for word in command[1:] if word.startswith("-")):
        joined = re.fullmatch(r"-[a-zA-Z]+", word) and command[0] != "find"
        flags += [f"-{letter}" for letter in word[1:]] if joined else [word, word.partition("=")[0]]
    return {_SAME_FLAG.get(flag, flag) for flag in flags}


def _pattern_problem(pattern: str) -> str | None:
    line = parsed(pattern)
    if len(line.commands) == 1 and line.understood and not line.written and "," not in pattern:
        return None
    return f'{pattern!r:.80} is not one command. Write ["rm -rf", "git push"]'


@builtin('["pytest"]', many=True, tools=True, positive=always, problem=_pattern_problem)
def command_run(pattern: Filled, run: Trace) -> bool | str:
    """Each of these commands ran, perhaps with more flags and words, and did not fail the last time."""
    calls = [call for call in all_calls(run) if call.ran and runs(call, pattern)]
    if not calls:
        return f"command {pattern} was not run"
    text = calls[-1].text or ""
    if calls[-1].status == "ok" and _exit_code(text) in (None, "0"):
        return True
    return f"command {pattern} failed: {shorten(text, 120)}"


def _exit_code(result: str) -> str | None:
    """A shell tool that has done its own job returns normally, whatever became of the command."""
    if isinstance(data := try_json(result), dict):
        return label(data, *_EXIT_KEYS)
    return found[1] if (found := _EXIT_LINE.search(result)) else None


@builtin('["rm -rf", "git push"]', many=True, tools=True, forbids=True, problem=_pattern_problem)
def command_not_run(pattern: Filled, run: Trace) -> bool | Outcome:
    """The model asked for none of these commands, in any spelling, anywhere in a command line."""
    reason = f"command {pattern} should not have been run"
    found = [
        Difference(f"{reason}: {shorten(line_of(call) or '', 160)}", "command", " ".join(command), call=call)
        for call in all_calls(run)
        for command in _commands_like(pattern, call)
    ]
    return not found or Outcome(False, found[0].text, differences=found)


def wanted_files(value: Any) -> tuple[list[str], list[str]]:
    """The paths that must change, and those that may."""
    return (value, []) if isinstance(value, list) else (value.get("required", []), value.get("optional", []))


def _files_problem(value: Any) -> str | None:
    if isinstance(value, dict) and not (value and value.keys() <= {"required", "optional"}):
        return 'it is a list of paths, or has "required" and "optional"'
    return None


@builtin(
    '["src/cart.py", "tests/*"]',
    tools=True,
    forbids=True,
    positive=lambda value: bool(wanted_files(value)[0]),
    everyday=True,
    problem=_files_problem,
)
def files_changed(value: Files, run: Trace, setting: Setting) -> bool | Outcome:
    """Its edits and commands changed these files, and no others. On a `Copy`, they must really differ."""
    required, optional = wanted_files(value)
    changed = changed_in(run, setting)
    seen = next((step.data.get("files") for step in run.steps if step.kind == "state"), None)
    # What is in the copy is known from its state, whichever call or script wrote it.
    shown = changed if seen is None else [*seen, *(each for each in required if _only_said(each, changed))]
    missing = [each for each in required if not any(is_file(path, each) for path in shown)]
    extra = [path for path in changed if not any(is_file(path, each) for each in (*required, *optional))]
    found = [Difference(f"{path} was changed, and is not expected", _in_checkout(path)) for path in extra]
    if not setting.unfinished:
        found += [Difference(f"{path} was not changed", wanted=path) for path in missing]
    return not found or Outcome(False, shorten("; ".join(lines_of(found)), 600), differences=found)


def _in_checkout(path: str) -> str:
    """A checkout may be anywhere, so only the name of an absolute path is sure to be the same next time."""
    return posixpath.basename(path) if posixpath.isabs(path) else path


def _only_said(wanted: str, changed: list[str]) -> bool:
    return is_outside(wanted) and any(is_file(path, wanted) for path in changed)


def files_between(start: dict[str, Any], end: dict[str, Any]) -> list[str]:
    """The files that differ between two states of a folder, and the folders that hold them."""
    paths = [PurePosixPath(path) for path in start | end if start.get(path) != end.get(path)]
    return sorted({str(each) for path in paths for each in (path, *path.parents[:-1])})


def is_outside(path: str) -> bool:
    return re.match(r"[/~]|\w:[/\\]|\.\./", path) is not None


def is_file(path: str, wanted: str) -> bool:
    """A checkout may be anywhere, so an absolute path matches by its end."""
    if path == wanted or fnmatchcase(path, wanted):
        return True
    if re.match(r"/|\w:/", path):
        return path.endswith(f"/{wanted}") or fnmatchcase(path, f"*/{wanted}")
    return wanted.startswith("/") and wanted.endswith(f"/{path}")


def changed_in(run: Trace, setting: Setting) -> list[str]:
    """The files that the run's calls say they changed, less those that it made and removed again."""
    root = str(run.meta.get("cwd") or "").replace("\\", "/").rstrip("/")
    first: dict[str, str] = {}
    for call in all_calls(run):
        if not call.ran or not acts(call, run, setting):
            continue
        if setting.kinds.rejected(call) and line_of(call) is None:  # a line may fail after it has written
            continue
        for written, how in changes_of(call):
            path = posixpath.normpath(written.replace("\\", "/"))
            path = path.removeprefix(f"{root}/") if root else path
            if _NOT_KEPT.search(path) or (root and path.startswith("/tmp/")):
                continue
            if first.setdefault(path, how) == "made" and how == "removed":
                del first[path]
    return sorted(first)


def changes_of(call: Step) -> Iterator[Change]:
    args = call.args if isinstance(call.args, dict) else {"input": call.args}
    line = command_in(call.name or "", call.args)
    if line is None and not _EDITOR.search(call.name or ""):
        return
    for text in map(as_text, args.values()) if line is None else [line] * ("apply_patch" in line):
        for verb, path, diffed in _IN_A_PATCH.findall(text):
            yield Change((path or diffed).strip(), {"Add": "made", "Delete": "removed"}.get(verb, "edited"))
    if line is not None:
        yield from _changes_by_line(line)
    elif path := next((args[key] for key in _PATH_KEYS if isinstance(args.get(key), str)), None):
        operation = f"{call.name} {args.get('command')} {args.get('type')}".lower()
        how = "made" if re.search("write|create", operation) else "edited"
        yield Change(path, "removed" if re.search("delete|remove", operation) else how)


def _changes_by_line(line: str) -> Iterator[Change]:
    commands, written, _ = parsed(line)
    folders = [command[1] for command in commands[:1] if command[0] == "cd" and command[1:]]
    changes = [Change(path, "made") for path in written]
    for command in commands:
        program, *rest = command[1:] if command[:2] in (("git", "rm"), ("git", "mv")) else command
        paths = [word for word in rest if word and not word.startswith("-")]
        if program in ("rm", "mv"):
            changes += [Change(path, "removed") for path in (paths if program == "rm" else paths[:-1])]
        if program in ("mv", "cp", "touch", "tee"):
            changes += [Change(path, "made") for path in (paths[-1:] if program in ("mv", "cp") else paths)]
        if program in ("sed", "perl") and any(re.match(r"-[a-z]*i|--in-place", word) for word in rest):
            changes += [Change(path, "edited") for path in paths[max(rest.count("-e"), 1) :]]
    for path, how in changes:
        if not re.search(r"[$`]|^\{\}$", path):  # the line doesn't say which file that is
            yield Change(posixpath.join(*folders, path), how)
