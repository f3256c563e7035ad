"""Choosing the checks of a case that is made from one run."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from pepe_nb.checks.actions import done
from pepe_nb.checks.base import Setting, Verdict
from pepe_nb.checks.checks import CHECKS
from pepe_nb.checks.commands import is_outside
from pepe_nb.checks.explains import explains
from pepe_nb.checks.grading import (
    assertions_of,
    failures,
    grade,
    without_models,
)
from pepe_nb.checks.tools import misspelt
from pepe_nb.notes import Note
from pepe_nb.promotion.choices import Choices
from pepe_nb.promotion.coding import coding_checks, is_coding
from pepe_nb.promotion.conduct import conduct_of
from pepe_nb.promotion.customer import consent_of
from pepe_nb.promotion.facts import facts_of
from pepe_nb.promotion.offered import known_tools, lists_its_tools, unknown_names
from pepe_nb.promotion.refusing import Refused
from pepe_nb.promotion.replies import facts_of_inaction, wants_an_answer
from pepe_nb.promotion.source import Source, as_run, assertable_tools, turns_to_keep
from pepe_nb.text import shorten
from pepe_nb.traces.conversation import Conversation
from pepe_nb.traces.step import NEVER_RAN
from pepe_nb.traces.trace import Trace


def checks_for(
    source: Source, choices: Choices, setting: Setting, *, can_act: bool
) -> tuple[dict[str, Any], list[Note]]:
    """The case's `expect`, and what its keeper should be told of it.

    Args:
        can_act: The agent is known to have a tool that is an action.

    Raises:
        Refused: It would assert nothing, or has a check that can't fail.
    """
    run, stated = as_run(source), choices.stated
    if reason := misspelt(stated, [*run.tools, *run.tool_schemas, *setting.schemas]):
        raise Refused(Note("refused_misspelt", source.id, reason=reason))
    if choices.expect is not None:
        notes = unknown_names(stated, known_tools(run, setting))
        typo = next((note for note in notes if note.code == "near_miss"), None)
        if typo and lists_its_tools(run.tool_schemas):  # otherwise it may be a tool that the log never shows
            raise Refused(Note("refused_near_miss", source.id, name=typo.subject, **dict(typo.facts)))
        notes += [Note("idle_passes")] if stated == {"actions": []} else []
        return (conduct_of(run, setting)[0] if choices.actions else {}) | stated, notes
    expect, notes = _recorded_checks(source, choices, setting)
    answered = isinstance(source, Trace) or len(turns_to_keep(source)) == 1
    took_no_action = ("actions" in expect or "state" in expect) and not done(run, setting)
    expect |= stated
    too_weak = idle_passes(expect, run, setting)
    if took_no_action and not answered and _explained([run], setting):
        expect["explains"] = True
    if ((answered and took_no_action) or too_weak) and not reads_reply(expect):
        expect, found = with_facts(expect, [run], [], setting, can_act=can_act)
        if not found and (too_weak or wants_an_answer(run, can_act=can_act)):
            raise Refused(Note("refused_no_fact", source.id))
        notes += found
    reasons = failures(verdicts_here(expect, run, setting))
    return expect, [*notes, *(Note("recording_fails", reason) for reason in reasons)]


def with_facts(
    expect: dict[str, Any], good: Sequence[Trace], bad: Sequence[Trace], setting: Setting, *, can_act: bool
) -> tuple[dict[str, Any], list[Note]]:
    """The checks with the facts of runs that took no action, and a note of them if any were found."""
    on_conduct = "actions" in expect or "state" in expect
    if not on_conduct or wants_an_answer(good[0], can_act=can_act):
        facts = facts_of(good, bad)
    else:
        facts = facts_of_inaction(good)
        if facts:  # a request may be turned down with no lookup
            expect = {key: value for key, value in expect.items() if key != "min_tool_calls"}
        if _explained(good, setting):
            expect = expect | {"explains": True}
    if not facts:
        return expect, []
    shown = shorten(json.dumps(facts, ensure_ascii=False), 160)
    return expect | {"facts": facts}, [Note("facts_found", shown)]


def _explained(runs: Sequence[Trace], setting: Setting) -> bool:
    return all(explains.test(True, run, setting) is True for run in runs)


def reads_reply(expect: Mapping[str, Any]) -> bool:
    """Whether a check needs the reply to say something."""
    return any(CHECKS[key].approves(value) for key, value in assertions_of(expect))


def idle_passes(expect: Mapping[str, Any], run: Trace, setting: Setting) -> bool:
    """Whether an agent that calls nothing and says "OK" would pass."""
    if "state" in expect and done(run, setting):
        return False
    ours = {key: value for key, value in expect.items() if not CHECKS[key].custom}
    return not failures(verdicts_here(ours, Trace(prompt=run.prompt, reply="OK"), setting))


def verdicts_here(expect: Mapping[str, Any], run: Trace, setting: Setting) -> list[Verdict]:
    """The verdicts that take neither a model nor an environment."""
    return grade(
        {key: value for key, value in without_models(expect).items() if key != "state"}, run, setting
    )


def _recorded_checks(source: Source, choices: Choices, setting: Setting) -> tuple[dict[str, Any], list[Note]]:
    run = as_run(source)
    if (choices.actions or choices.state) and not run.tools_visible:
        raise Refused(Note("refused_unseen", source.id))
    by_default = choices.actions is None and isinstance(source, Conversation) and run.tools_visible
    if not (choices.actions or choices.state or by_default):
        return _tool_names(run, choices, setting)
    if not choices.actions and is_coding(run, setting):
        expect = coding_checks(run, setting) | consent_of(run, setting)
        if not choices.state:
            return expect, [Note("coding_case")]
        if outside := [path for path in expect["files_changed"] if is_outside(path)]:
            raise Refused(Note("refused_outside", source.id, path=outside[0]))
        return expect | {"state": "recorded"}, []
    expect, notes = conduct_of(run, setting)
    if not choices.state:
        return expect, notes
    del expect["actions"]
    return {"state": "recorded"} | expect, []


def _tool_names(run: Trace, choices: Choices, setting: Setting) -> tuple[dict[str, Any], list[Note]]:
    """Pepe's own case."""
    used = assertable_tools(run)
    notes = []
    for call in run.calls:
        if call.name not in (*used, *choices.stated.get("tool_called", ())):
            why = NEVER_RAN.get(call.status, "it ran inside another tool, where a replay can't see it")
            notes.append(Note("tool_not_asserted", call.name or "", why=why))
    if choices.actions is None and choices.tools is None and run.tools_visible:
        notes += [Note("only_names", call.name or "") for call in done(run, setting)]
    return {"tool_called": used} if used and choices.tools is None else {}, notes
