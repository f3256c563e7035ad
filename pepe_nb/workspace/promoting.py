"""Tool kinds, and making cases of traces and conversations."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any, NamedTuple

from pepe_nb.checks.actions import wanted_actions
from pepe_nb.errors import PepeError, closest
from pepe_nb.notes import Note, lines, one_warning, warn
from pepe_nb.promotion.adding import Draft, Promotion, add, in_view_of
from pepe_nb.promotion.choices import Choices
from pepe_nb.promotion.learning import opening_alike
from pepe_nb.promotion.refusing import Refused
from pepe_nb.promotion.source import Source, turns_to_keep
from pepe_nb.store.filters import TRAFFIC, Names, Topics, TraceFilter, When
from pepe_nb.suites.case import Case
from pepe_nb.suites.files import suite_name
from pepe_nb.text import plural
from pepe_nb.tools.kinds import ACTION, LOOKUP, save_marks
from pepe_nb.workspace.drafts import Drafter, found, sampled
from pepe_nb.workspace.ids import Ids, items_of
from pepe_nb.workspace.part import Part

if TYPE_CHECKING:
    import pandas as pd

    from pepe_nb.models.model import Model

TOOLS = {"name": "str", "kind": "str", "why": "str", "calls": "int64", "errors": "int64"}


class Promoted(NamedTuple):
    promotions: list[Promotion]
    refused: list[Refused]
    notes: list[Note]  # of them all


class Promoting(Part):
    def tools(
        self,
        *,
        agent: Names = None,
        source: Names = None,
        outcome: Names = None,
        tool: Names = None,
        project: Names = None,
        search: str | None = None,
        find: str | None = None,
        since: When = None,
        until: When = None,
        conversation: Names = None,
        label: Names = None,
        flag: Names = None,
        topic: Topics = None,
        meta: Mapping[str, Any] | None = None,
    ) -> "pd.DataFrame":
        """Each tool in your traces: `name`, `kind` ("lookup" or "action"), `why`, `calls`, `errors`.

        A lookup changes nothing, so the `actions` check leaves it free. A mark wins over the tool's own
        declaration, and that over a guess from its description, name and results. The filters are those
        of `traces`.
        """
        from pepe_nb.analysis.frames import build_frame

        return build_frame(self._tool_rows(TraceFilter.among(locals())), TOOLS)

    @one_warning
    def mark_tools(
        self,
        lookups: Names = None,
        actions: Names = None,
        *,
        refusals: Mapping[str, str] | None = None,
        clear: Names = None,
    ) -> None:
        """Say which tools only look things up, and which act. Marks add up in `evals/tool_kinds.toml`.

        Args:
            lookups: Names, or patterns such as "get_*". These really run in a replay.
            actions: Likewise. A name wins over a pattern, and a longer pattern over a shorter one.
            refusals: For a name or pattern, a regular expression that is found in the tool's result when it
                turns a call down, as in `{"book_table": "^(Full|Closed)"}`.
            clear: Names or patterns whose marks to remove, as they were written.
        """
        kinds: dict[str, str | None] = {}
        for kind, given in ((LOOKUP, lookups), (ACTION, actions), (None, clear)):
            for name in _mark_names(given):
                if kinds.setdefault(name, kind) != kind:
                    raise PepeError(f"{name!r} is in two of the lists. Choose one.")
        if not isinstance(refusals := refusals or {}, Mapping) or not all(
            isinstance(r, str) for r in refusals.values()
        ):
            raise PepeError('refusals has a pattern for each tool, as in {"book_table": "^Full"}.')
        changes = {name: {"kind": kind} if kind else None for name, kind in kinds.items()}
        for name, rule in zip(_mark_names(refusals), refusals.values(), strict=True):
            changes[name] = (changes.get(name) or {}) | {"refusal": rule}
        if not changes:
            raise PepeError('Name some tools, as in lookups=["get_*"] or actions=["get_or_create_user"].')
        with self._home.suites.locked():
            before = self._home.kinds()
            save_marks(self._home.path, changes)
        known = [tool.name for tool in self._home.traces.tools()]
        for name, change in changes.items():
            if not change and name not in {*before.marks, *before.refusals}:
                warn([Note("no_such_mark", repr(name))])
            elif change and not any(name == tool or fnmatchcase(tool, name) for tool in known):
                warn(
                    [Note("mark_near_miss", name, guess=guess)]
                    if (guess := closest(name, known, 0.85))
                    else []
                )
        warn(self._still_asserted([name for name, kind in kinds.items() if kind == LOOKUP]))

    @one_warning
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
        state: bool = False,
        expect: Mapping[str, Any] | None = None,
        known_failure: bool = False,
        redact: bool | Callable[[str], str] | None = None,
        update: bool = False,
        judge_model: "str | Model | None" = None,
    ) -> Case | list[Case]:
        """Keep a trace or a conversation as a case.

        A trace's case asserts that the agent still uses the same tools, and a conversation's that it takes
        the same actions. Where there are none to assert, it asserts the facts of the reply. Promoting one
        into the same suite again changes nothing, and returns the case there.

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
            state: In place of the actions, assert the state that they leave in the run's `environment`.
            expect: For one that went wrong, the checks for what should have happened. It must fail them.
            known_failure: The case fails no gate until it has been fixed.
            redact: By default, cards, bank accounts and national ids get stand-ins. True swaps all the
                personal data that can be found, False none, and a function is given each text to redact.
            update: If the suite holds it already, add what is asked for here to that case, or redact it.
            judge_model: Who grades a `judge` in `expect`, where no other check shows the failure.
        """
        choices = Choices(
            name=name,
            contains=contains,
            tools=tools,
            prompt=prompt,
            keep_tool_results=keep_tool_results,
            actions=actions,
            state=state,
            expect=expect,
            known_failure=known_failure,
            redact=redact,
            update=update,
            judge_model=judge_model,
        )
        sources = items_of(trace)
        is_row = getattr(trace, "ndim", 0) == 1 and "id" in getattr(trace, "index", ())
        if is_row or isinstance(trace, str) or not isinstance(trace, Iterable):
            (promotion,) = self._add([self._draft(sources[0], choices)], suite, choices)
            warn(promotion.notes)
            return promotion.case
        promoted = self._promote_all(sources, suite, choices)
        warn(promoted.notes)
        return [promotion.case for promotion in promoted.promotions]

    def _draft(self, source: str | Source, choices: Choices) -> Draft:
        """The case that promotion would write. Raises `Refused`."""
        return self._drafter(choices).draft(found(self._home, [source])[0])

    def _drafter(self, choices: Choices) -> Drafter:
        return Drafter(self._home, replace(choices, redact=None) if choices.redacts_on_writing else choices)

    def _add(self, drafts: Iterable[Draft], suite: str, choices: Choices | None = None) -> list[Promotion]:
        return add(self._home.suites, drafts, suite, choices)

    def _in_view_of(self, suite: str, notes: Sequence[Note]) -> list[Note]:
        return in_view_of(self._home.suites, suite, notes)

    def _promote_all(self, given: Iterable[str | Source], suite: str, choices: Choices) -> Promoted:
        """Promote many in one write, passing over those that are refused."""
        suite, sources = suite_name(suite), found(self._home, given)
        if not sources:
            return Promoted([], [], [Note("nothing_given")])
        if len(sources) > 1 and (choices.name or choices.prompt):
            raise PepeError("name= and prompt= are for one case, so promote that one by itself.")
        drafter, drafts, refused = self._drafter(choices), [], []
        # Ids from results may be among them, and such a replay may be a failure.
        replays = {each.id for each in sources if any(turn.source == "eval" for turn in turns_to_keep(each))}
        mixed = any(source.id not in replays for source in sources)
        for source in sources:
            try:
                if mixed and source.id in replays:
                    raise Refused(Note("refused_replay", source.id))
                drafts.append(drafter.draft(source))
            except Refused as error:
                refused.append(error)
        notes = [error.note for error in refused]
        if not drafts:
            raise PepeError("\n- ".join(["Nothing was promoted.", *lines(notes)[:8]]))
        promotions = self._add(drafts, suite, choices)
        added = {each.case.from_trace for each in promotions if each.added}
        there = sum(not each.added for each in promotions)
        held = f"; {there:,} were there already" if there else ""
        notes.append(Note("promoted", suite, added=plural(len(added), "case"), held=held))
        notes += [note for each in promotions for note in each.notes if note.code != "facts_found"]
        alike = opening_alike(each for each in sources if each.id in added and choices.expect is None)
        return Promoted(promotions, refused, [*notes, *(Note("open_alike", str(ids)) for ids in alike)])

    def _tool_rows(self, where: TraceFilter = TRAFFIC) -> list[dict[str, Any]]:
        kinds, seen = self._home.kinds(), sampled(self._home.traces, where)
        used = {
            tool.name: (tool.calls, tool.errors, tool.declared) for tool in self._home.traces.tools(where)
        }
        only_marked = {
            name: (0, 0, None) for name in kinds.marks if where == TRAFFIC and not {*"*?["} & {*name}
        }
        rows = []
        for name, (calls, errors, declared) in sorted((only_marked | used).items()):
            kind, why, _ = seen.kind_of(name, kinds, declared)
            schema = seen.schemas.get(name)
            own = {
                kinds.of(name, declared, args=call.args, schema=schema) for call in seen.calls.get(name, ())
            }
            if own - {kinds.of(name, declared, schema=schema)}:
                kind = ACTION if any(each.kind == ACTION for each in own) else LOOKUP
                why = f"decided for each call: {', or '.join(sorted({each.why for each in own})[:3])}"
            rows.append({"name": name, "kind": kind, "why": why, "calls": calls, "errors": errors})
        return rows

    def _still_asserted(self, lookups: list[str]) -> Iterator[Note]:
        """A case that names a tool is held to it, whatever its kind has become."""
        kinds = self._home.kinds()
        for suite in self._home.suites.own() if lookups else ():
            with suppress(PepeError):  # a broken suite says so when it is used
                cases = self._home.suites.load(suite)
                named = [
                    {each.name for each in wanted_actions(case.expect.get("actions") or [])} for case in cases
                ]
                for name in sorted(set().union(*named)):
                    if kinds.of(name).kind == LOOKUP and any(fnmatchcase(name, mark) for mark in lookups):
                        count = sum(name in names for names in named)
                        yield Note("still_asserted", name, suite=suite, cases=plural(count, "case"))


def _mark_names(given: Any) -> Iterator[str]:
    for name in [given] if isinstance(given, str) or callable(given) else () if given is None else given:
        if not isinstance(name, str) or not name.strip() or "," in name:
            raise PepeError(f'A mark is one name or pattern, as in ["get_*", "find"], not {name!r:.60}.')
        yield name.strip()
