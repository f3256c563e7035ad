"""Tool kinds, and making cases of traces and conversations."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any

from pepe_nb.checks.actions import wanted_actions
from pepe_nb.checks.kinds import ACTION, LOOKUP, save_marks
from pepe_nb.errors import PepeError, closest, warn
from pepe_nb.front.drafts import Draft as Draft
from pepe_nb.front.drafts import add as add
from pepe_nb.front.drafts import draft as draft
from pepe_nb.front.drafts import promote as promote
from pepe_nb.front.drafts import promote_one
from pepe_nb.front.ids import Ids, items_of
from pepe_nb.front.part import Part
from pepe_nb.home import Home
from pepe_nb.runs.options import Names
from pepe_nb.suites.case import Case
from pepe_nb.suites.promotion import Choices as Choices
from pepe_nb.text import plural, printable

if TYPE_CHECKING:
    import pandas as pd

    from pepe_nb.models.model import Model

TOOLS = {"name": "str", "kind": "str", "why": "str", "calls": "int64", "errors": "int64"}


class Promoting(Part):
    def tools(self) -> "pd.DataFrame":
        """Each tool in your traces: `name`, `kind` ("lookup" or "action"), `why`, `calls`, `errors`.

        A lookup changes nothing, so the `actions` check leaves it free. A mark wins over the tool's own
        declaration, and that over a guess from its name.
        """
        from pepe_nb.analysis.frames import build_frame

        return build_frame(tool_rows(self._home), TOOLS)

    def mark_tools(
        self, lookups: Names | None = None, actions: Names | None = None, *, clear: Names | None = None
    ) -> None:
        """Say which tools only look things up, and which act. Marks add up in `evals/tool_kinds.toml`.

        Args:
            lookups: Names, or patterns such as "get_*". With `tool_results="safe"` these really run.
            actions: Likewise. A name wins over a pattern, and a longer pattern over a shorter one.
            clear: Marks to remove, as they were written.
        """
        warn(mark(self._home, lookups, actions, clear))

    def promote(
        self,
        trace: Ids,
        suite: str = "recorded",
        name: str | None = None,
        contains: Names | None = None,
        *,
        tools: Names | None = None,
        prompt: str | None = None,
        keep_tool_results: bool = False,
        actions: bool | None = None,
        expect: Mapping[str, Any] | None = None,
        known_failure: bool = False,
        redact: bool | Callable[[str], str] = False,
        update: bool = False,
        judge_model: "str | Model | None" = None,
    ) -> Case | list[Case]:
        """Keep a trace or a conversation as a case.

        A trace's case asserts that the agent still uses the same tools, and a conversation's that it takes
        the same actions. Promoting one into the same suite again changes nothing, and returns the case there.

        Args:
            trace: A Trace or Conversation, its id or the unique start of its id. A frame or a list of them
                is promoted in one write, passing over those that are refused, and gives a list of cases.
            suite: The suite to add to.
            name: By default the start of the prompt.
            contains: Phrases that the reply must hold too.
            tools: The tools to assert, in place of all that it used.
            prompt: The whole prompt, where the trace's is clipped or missing.
            keep_tool_results: Keep what a faithful replay needs: the context, system prompt, tools on offer
                and their results. A conversation, `actions=True` and `expect=` imply it.
            actions: Assert its successful actions, with their arguments, and that there are no others.
            expect: For one that went wrong, the checks for what should have happened. It must fail them.
            known_failure: The case fails no gate until it has been fixed.
            redact: Swap personal data for stand-ins; or a function that takes each text and returns it so.
            update: If the suite holds it already, add what is asked for here to that case.
            judge_model: Who grades a `judge` in `expect`, where no other check shows the failure.
        """
        choices = Choices(
            name=name, contains=contains, tools=tools, prompt=prompt, keep_tool_results=keep_tool_results,
            actions=actions, expect=expect, known_failure=known_failure, redact=redact, update=update,
            judge_model=judge_model,
        )  # fmt: skip
        sources = items_of(trace)
        is_row = getattr(trace, "ndim", 0) == 1 and "id" in getattr(trace, "index", ())
        if is_row or isinstance(trace, str) or not isinstance(trace, Iterable):
            promotion = promote_one(self._home, sources[0], suite, choices)
            _tell(promotion.notes, all(note.routine for note in promotion.findings))
            return promotion.case
        promoted = promote(self._home, sources, suite, choices)
        routine = all(note.routine for each in promoted.promotions for note in each.findings)
        _tell(promoted.notes, routine and not promoted.refused)
        return [promotion.case for promotion in promoted.promotions]


def _tell(notes: list[str], routine: bool) -> None:
    if not routine:
        warn(notes)
    elif notes:
        print(*map(printable, notes), sep="\n")


def tool_rows(home: Home) -> list[dict[str, Any]]:
    kinds = home.kinds()
    used = {tool.name: (tool.calls, tool.errors, tool.declared) for tool in home.traces.tools()}
    only_marked = {name: (0, 0, None) for name in kinds.marks if not {*"*?["} & {*name}}
    rows = []
    for name, (calls, errors, declared) in sorted((only_marked | used).items()):
        kind = kinds.of(name, declared)
        rows.append({"name": name, "kind": kind.kind, "why": kind.why, "calls": calls, "errors": errors})
    return rows


def mark(home: Home, lookups: Names | None, actions: Names | None, clear: Names | None) -> list[str]:
    """Save the marks, and return what the user should know."""
    changes: dict[str, str | None] = {}
    for kind, given in ((LOOKUP, lookups), (ACTION, actions), (None, clear)):
        for name in [given] if isinstance(given, str) or callable(given) else () if given is None else given:
            if not isinstance(name, str) or not name.strip() or "," in name:
                raise PepeError(f'A mark is one name or pattern, as in ["get_*", "find"], not {name!r:.60}.')
            if changes.setdefault(name := name.strip(), kind) != kind:
                raise PepeError(f"{name!r} is in two of the lists. Choose one.")
    if not changes:
        raise PepeError('Name some tools, as in lookups=["get_*"] or actions=["get_or_create_user"].')
    with home.suites.locked():
        before = home.kinds()
        save_marks(home.path, changes)
    known = [tool.name for tool in home.traces.tools()]
    notes = []
    for name, kind in changes.items():
        if kind is None and name not in before.marks:
            notes.append(f"There was no mark {name!r} to clear.")
        elif kind and name not in known and not any(fnmatchcase(tool, name) for tool in known):
            guess = closest(name, known, 0.85)
            notes += [f"No tool in your traces is named {name!r}. Did you mean {guess!r}?"] if guess else []
    return notes + _still_asserted(home, [name for name, kind in changes.items() if kind == LOOKUP])


def _still_asserted(home: Home, lookups: list[str]) -> list[str]:
    """A case that names a tool is held to it, whatever its kind has become."""
    kinds, notes = home.kinds(), []
    for suite in home.suites.own() if lookups else ():
        with suppress(PepeError, ValueError, TypeError):  # a broken suite says so when it is used
            named = [
                {each.name for each in wanted_actions(case.expect.get("actions") or [])}
                for case in home.suites.load(suite)
            ]
            marked = {name for names in named for name in names if any(fnmatchcase(name, m) for m in lookups)}
            if freed := {name for name in marked if kinds.of(name).kind == LOOKUP}:
                count = plural(sum(bool(names & freed) for names in named), "case")
                notes.append(
                    f"In suite {suite!r}, {', '.join(sorted(freed))} is still asserted as an action "
                    f"by {count}. Promote them again with actions=True and update=True."
                )
    return notes
