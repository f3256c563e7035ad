"""Would a suite notice? Grading its cases against spoiled copies of their recorded traces."""

import copy
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from pepe_nb.checks.base import Setting
from pepe_nb.checks.checks import CHECKS
from pepe_nb.checks.grading import asserts_nothing, failures, grade, models_needed, without_models
from pepe_nb.curation.demands import Expect, clashes, needed_calls, values_of
from pepe_nb.curation.spoilers import PIN, Spoiled, is_about_conduct, spoiled_calls, spoiled_replies
from pepe_nb.errors import PepeError
from pepe_nb.home import Home
from pepe_nb.jsonio import digest
from pepe_nb.runs.review import recorded_run
from pepe_nb.store.filters import TraceFilter
from pepe_nb.suites.case import Case, case_ids, messages_of, prompts_of, setting_for, skip_reason
from pepe_nb.text import shorten
from pepe_nb.traces.step import Step
from pepe_nb.traces.trace import Trace

# No spoiling takes a trace over a budget, and a state can be seen only in an environment.
_NOT_TRIED = ("max_seconds", "max_cost", "state")


class Finding(NamedTuple):
    suite: str
    case: str
    case_id: str
    finding: str
    detail: str


def audit(home: Home, suite: str) -> Iterator[Finding]:
    """Everything found, in the order of the suite's cases."""
    cases, name, kinds = home.suites.load(suite), home.suites.path(suite).stem, home.kinds()

    @cache
    def tools_of(agent: str | None) -> dict[str, str | None]:
        used = home.traces.tools(TraceFilter(agent=agent, replays=False))
        return {tool.name: tool.declared for tool in used}

    twins: dict[str, list[Case]] = {}
    for case, key in zip(cases, case_ids(cases), strict=True):
        earlier = twins.setdefault(_question(case), [])
        found = list(_conflicts(case, earlier))
        earlier.append(case)
        if why := skip_reason(case):
            found.append(("skipped", f"It is {why}, so it notices nothing."))
        setting, tools = setting_for(case, kinds), tools_of(case.agent)
        declared = {tool: kind for tool, kind in tools.items() if kind} | dict(setting.declared)
        try:
            found += _blind_spots(case, recorded_run(home, case), replace(setting, declared=declared), tools)
        except PepeError as error:
            found.append(("not audited", f"A check could not be made: {error}"))
        yield from (Finding(name, case.name, key, *pair) for pair in found)


def _question(case: Case) -> str:
    results = [(call.name, call.args, call.result) for call in case.tool_results or []]
    prompts = [prompt.casefold().split() for prompt in prompts_of(case)]
    return digest(case.agent, prompts, messages_of(case), results)


def _conflicts(case: Case, twins: list[Case]) -> Iterator[tuple[str, str]]:
    for clash in clashes(case.expect, case.expect):
        yield "contradiction", f"It can never pass: {clash}."
    if twins:
        yield "duplicate", f"It asks the same agent the same thing as {shorten(twins[0].name, 60)!r}."
    for twin in twins:
        if both := [*clashes(case.expect, twin.expect), *clashes(twin.expect, case.expect)]:
            yield "contradiction", f"It and {shorten(twin.name, 60)!r} can't both pass: {both[0]}."
            break


def _blind_spots(
    case: Case, recorded: Trace | None, setting: Setting, tools: Iterable[str]
) -> Iterator[tuple[str, str]]:
    if asserts_nothing(case.expect):
        yield "asserts nothing", f"Any reply passes. {PIN}"
    # What a failure was promoted from is no good trace to spoil.
    good = None if case.from_failure or case.known_failure else recorded
    run = _completed(case, good)
    # Of a conversation that is no longer here, the case has only the last reply.
    is_whole = good and run.id == good.id != "recorded"
    has_text = good and good.reply and (is_whole or not case.later_prompts)
    untried = _NOT_TRIED if is_whole else (*_NOT_TRIED, "asked_first")
    expect = {key: value for key, value in without_models(case.expect).items() if key not in untried}
    on_calls = {key: value for key, value in expect.items() if CHECKS[key].tools}
    gradable, answered = expect if has_text else on_calls, _answered(run)
    reasons = failures(grade(gradable, answered, setting))
    if reasons and good:
        yield "fails as recorded", f"What it was recorded from fails it: {'; '.join(reasons)}."
        return
    if reasons and not any(clashes(case.expect, case.expect)):  # every copy would fail, and prove nothing
        why = f"It has no good recording, and calls made up from its checks fail it: {reasons[0]}."
        yield "not audited", why
        return
    missed = _missed(spoiled_calls(case, answered, setting, tools), gradable, setting)
    if missed and "state" in case.expect:
        missed = _left_to("state check, which needs an environment", missed)
    on_words = _missed(spoiled_replies(case, run), expect, setting)
    if expect == on_calls and is_about_conduct(case):  # it leaves the words free on purpose
        on_words = {finding: why for finding, why in on_words.items() if finding == "changed number"}
    missed |= on_words
    if missed and models_needed(case.expect):
        missed = _left_to("judge, which an audit doesn't call", missed)
    yield from missed.items()


def _left_to(check: str, findings: Iterable[str]) -> dict[str, str]:
    return {"not audited": f"Only its {check}, could notice: {', '.join(findings)}."}


def _completed(case: Case, good: Trace | None) -> Trace:
    """The good trace, with the calls that the checks ask for where it kept none."""
    if good and (good.id != "recorded" or good.tools_visible):
        return good
    calls = needed_calls(case.expect)
    least = max(values_of(case.expect, "min_tool_calls"), default=0)
    calls += [Step("tool", "lookup")] * (least - len(calls))
    return Trace(prompt=case.prompt, reply=good.reply if good else None, steps=calls)


def _answered(run: Trace) -> Trace:
    """With some reply, so that silence is not what a copy with wrong calls fails on."""
    answered = copy.copy(run)
    answered.reply = run.reply or "OK"
    return answered


def _missed(copies: Iterable[Spoiled], expect: Expect, setting: Setting) -> dict[str, str]:
    """The first copy of each kind that passes."""
    missed: dict[str, str] = {}
    for finding, run, detail in copies:
        if finding not in missed and not failures(grade(expect, run, setting)):
            missed[finding] = detail
    return missed
