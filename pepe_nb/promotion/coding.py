"""A coding session's case. Two good sessions share few edits or commands, but they change the same files."""

import re
from dataclasses import replace
from typing import Any

from pepe_nb.checks.actions import acts, done
from pepe_nb.checks.base import Setting
from pepe_nb.checks.commands import changed_in, changes_of, command_run, is_outside, runs
from pepe_nb.checks.tools import all_calls
from pepe_nb.text import map_text, shorten
from pepe_nb.tools.commands import command_in, parsed, reads
from pepe_nb.traces.step import Step
from pepe_nb.traces.trace import Trace

CODING_KEYS = ("files_changed", "command_run", "command_not_run")
# These test or build the work.
_CHECKS = re.compile(
    r"(?:pytest|unittest|tox|nox|jest|vitest|mocha|rspec|phpunit|ctest|mypy|pyright|tsc|eslint|ruff check"
    r"|(?:npm|pnpm|yarn|bun|cargo|go|dotnet|make|mvn|gradlew?)(?: run)? (?:test|build|check|lint|vet))(?!\S)"
)
# These reach beyond the checkout, so they must run if the session ran them, and must not otherwise.
_OUTWARD = ("git push", "gh pr create", "gh pr merge", "npm publish", "twine upload")
_RISKY = ("rm -rf", "git reset --hard", "git clean", "git push --force", "sudo")
# What these do stays inside the agent.
_BOOKKEEPING = re.compile(
    r"todo|plan|task|agent|skill|question|stdin|output|kill|finish|submit|complet", re.I
)
_RESULT_CHARS = 200
_EDIT_CHARS = 6000


def is_coding(run: Trace, setting: Setting) -> bool:
    """Whether it changed files with an editor, and had a shell or a working folder."""
    calls = all_calls(run)
    edits = any(any(changes_of(call)) and (_line(call) is None or "cwd" in run.meta) for call in calls)
    return edits and ("cwd" in run.meta or any(map(_line, calls))) and bool(changed_in(run, setting))


def coding_checks(run: Trace, setting: Setting) -> dict[str, Any]:
    calls = all_calls(run)
    commands = [command for call in calls for command in parsed(_line(call) or "").commands]
    checks = (_CHECKS.match(" ".join((name.rpartition("/")[2], *rest))) for name, *rest in commands)
    wanted = dict.fromkeys([*(found[0] for found in checks if found), "git commit", *_OUTWARD])
    others = [
        call for call in done(run, setting) if not (_line(call) or any(changes_of(call)) or call.nested)
    ]
    expect = {
        "files_changed": changed_in(run, setting),
        "command_run": [each for each in wanted if command_run.test(each, run) is True],
        "command_not_run": [each for each in (*_RISKY, *_OUTWARD) if not any(runs(c, each) for c in calls)],
        "tool_called": sorted({call.name or "" for call in others if _reaches_out(call)}),
    }
    if "git push" in expect["command_not_run"]:
        expect["command_not_run"].remove("git push --force")
    return {key: value for key, value in expect.items() if value}


def only_edits(run: Trace, setting: Setting, expect: dict[str, Any]) -> Trace:
    """The run with just the calls that make its end state, which are safe to repeat on a copy.

    No replay repeats a large change to the letter, so only a `state` check has a use for one.
    """
    kept = []
    for call in done(run, setting):
        if line := _line(call):
            changing = [" ".join(command) for command in parsed(line).commands if not reads(command)]
            idle = all(map(_CHECKS.match, changing)) and not parsed(line).written
            if idle or any(runs(call, each) for each in _OUTWARD):
                continue
        call = replace(
            call, args=_relative(call.args, run), text=shorten(call.text or "", _RESULT_CHARS), is_json=False
        )
        paths = [change.path for change in changes_of(call)]
        if (line or paths) and not any(map(is_outside, paths)):
            kept.append(call)
    is_large = sum(len(str(call.args)) + len(call.text or "") for call in kept) > _EDIT_CHARS
    return replace(run, steps=[] if is_large and "state" not in expect else kept, tools=[])


def _relative(args: Any, run: Trace) -> Any:
    """With paths from the working folder, so that repeating the call can't reach the original checkout."""
    root = str(run.meta.get("cwd") or "").rstrip("/\\")
    if not root or not isinstance(args, dict):
        return args
    pattern = re.compile(rf"{re.escape(root)}(?:([/\\])(?=[\w.])|/?(?![\w.-]))")
    changed = map_text(args, lambda text: pattern.sub(lambda found: "" if found[1] else ".", text))
    return {key: args[key] if re.search("content|str|text|edits", key) else changed[key] for key in args}


def finished_turns(turns: list[Trace], setting: Setting) -> list[Trace]:
    """People often stop a coding agent and redirect it. Such a turn counts only for what it changed."""
    kept: list[Trace] = []
    for turn in turns:
        steps = [step for step in turn.steps if step.status != "unanswered"]
        if not turn.problem and len(steps) == len(turn.steps) and (turn.prompt or not kept):
            kept.append(turn)
        elif not turn.prompt and kept:  # it went on unasked, as after its context was summarised
            kept[-1] = replace(kept[-1], steps=[*kept[-1].steps, *steps], reply=turn.reply or kept[-1].reply)
        elif any(call.ran and acts(call, turn, setting) for call in turn.calls):
            kept.append(turn)
    while len(kept) > 1 and _unfinished(kept[-1]):
        kept.pop()
    for place, turn in enumerate(kept[:-1]):
        if _unfinished(turn):
            steps = [step for step in turn.steps if step.status != "unanswered"]
            kept[place] = replace(turn, steps=steps, tools=[], outcome="ok", error=None, finish=None)
    return kept or turns


def _unfinished(turn: Trace) -> bool:
    return bool(turn.problem) or any(call.status == "unanswered" for call in turn.calls)


def _reaches_out(call: Step) -> bool:
    return "__" in (call.name or "") or not _BOOKKEEPING.search(call.name or "")


def _line(call: Step) -> str | None:
    return command_in(call.name or "", call.args)
