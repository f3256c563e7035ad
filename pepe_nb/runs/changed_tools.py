"""Noticing that cases fail because a tool or an argument has a new name."""

import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from difflib import SequenceMatcher
from typing import Any

from pepe_nb.agents.player import Player
from pepe_nb.checks.actions import wanted_actions
from pepe_nb.checks.grading import assertions_of
from pepe_nb.checks.tools import wanted_calls
from pepe_nb.notes import Note
from pepe_nb.runs.plan import Attempt
from pepe_nb.runs.result import Result
from pepe_nb.suites.case import Case, recorded_tools

Call = tuple[str, dict[str, Any]]

_ALIKE = 0.6  # how much of two names must match


def rename_notes(attempts: Sequence[Attempt], results: Sequence[Result]) -> list[Note]:
    """A note for each likely rename. An agent that chose another of its tools has a fault, and gets none."""
    if not any(result.status in ("failed", "diverged") and result.calls for result in results):
        return []
    played: dict[int, tuple[Player, list[tuple[Case, Result]]]] = {}
    for attempt, result in zip(attempts, results, strict=True):
        if attempt.player:
            played.setdefault(id(attempt.player), (attempt.player, []))[1].append((attempt.case, result))
    renames: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for player, tries in played.values():
        for old, new, args in _renames(player, tries):
            renames[old, new] |= args
    return [_note(old, new, args) for (old, new), args in renames.items()]


def _renames(player: Player, tries: list[tuple[Case, Result]]) -> Iterator[tuple[str, str, dict[str, str]]]:
    offered = {tool.get("name"): tool for tool in player.settings().get("tools", [])}
    in_use: dict[str, set[str]] = defaultdict(set)  # each tool's arguments, as they are now
    for name, args in (call for _, result in tries for call in _made(result)):
        in_use[name] |= args.keys()
    for name, tool in offered.items():
        in_use[name] |= set((tool.get("parameters") or {}).get("properties") or {})
    for case, result in tries:
        if result.status not in ("failed", "diverged"):
            continue
        expected = list(_expected(case))
        known = {name for name, _ in expected} | set(case.tool_schemas or {})
        for old, before in expected:
            for new, now in _made(result):
                args = _moved(before, now, before.keys() - in_use.get(old, set()))
                if old == new:
                    if args:
                        yield old, new, args
                elif old not in in_use and new not in known:
                    # With the old one gone from a list of tools, the same values are enough.
                    same = bool(offered and before) and {args.get(k, k): v for k, v in before.items()} == now
                    if same or _are_alike(old, new):
                        yield old, new, args


def _expected(case: Case) -> Iterator[Call]:
    calls: list[tuple[str, Any]] = [(call.name, call.args) for call in case.tool_results or []]
    for key, value in assertions_of(case.expect):
        if key == "actions":
            calls += [(each.name, each.args) for each in wanted_actions(value)]
        elif key == "tool_args":
            calls += wanted_calls(value)
    return _with_dicts([*calls, *((name, None) for name in recorded_tools(case))])


def _made(result: Result) -> Iterator[Call]:
    """A tool or an argument that the model made up is no new name."""
    real = (call for call in result.calls if call["status"] not in ("unknown", "invalid"))
    return _with_dicts((call["name"], call["args"]) for call in real)


def _with_dicts(calls: Iterable[tuple[str, Any]]) -> Iterator[Call]:
    return ((name, args if isinstance(args, dict) else {}) for name, args in calls)


def _moved(before: dict[str, Any], now: dict[str, Any], gone: set[str]) -> dict[str, str]:
    """Each argument that has gone, and whose value just one new argument has."""
    heirs = {
        old: [new for new in now.keys() - before.keys() if now[new] == before[old]] for old in sorted(gone)
    }
    return {old: found[0] for old, found in heirs.items() if len(found) == 1}


def _are_alike(old: str, new: str) -> bool:
    return SequenceMatcher(None, old.lower(), new.lower()).ratio() >= _ALIKE


def _note(old: str, new: str, args: dict[str, str]) -> Note:
    flags = (word for pair in args.items() for word in ("--arg", "=".join(pair)))
    return Note(
        "looks_renamed",
        f"{old}({', '.join(args)})" if args else old,
        new=f"{new}({', '.join(args.values())})" if args else new,
        call=f"ws.rename_tool({old!r}, {new!r}{f', args={args!r}' if args else ''})",
        command=shlex.join(["pepe-nb", "tools", "rename", old, new, *flags]),
    )
