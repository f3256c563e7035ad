"""Judging a case against the run that it came from, and changing it after a replay."""

from contextlib import suppress
from typing import Any

from pepe_nb.checks.checks import CHECKS
from pepe_nb.checks.grading import Verdict, assertions_of, failures, grade, without_models
from pepe_nb.checks.kinds import ToolKinds
from pepe_nb.errors import PepeError
from pepe_nb.home import Home
from pepe_nb.runs.result import Result
from pepe_nb.suites.case import Case, earlier_of, setting_for
from pepe_nb.suites.conduct import conduct_of
from pepe_nb.suites.files import Entry
from pepe_nb.suites.promotion import as_run, assertable_tools, recordings_of
from pepe_nb.traces.step import Step, as_text
from pepe_nb.traces.trace import Trace

_FROM_FILE = "as the suite file has it"


def recorded_run(home: Home, case: Case) -> Trace | None:
    """The run behind a case: its trace if that is still here, else what the case itself kept of it."""
    if case.recorded is None:
        return None
    with suppress(PepeError):
        run = as_run(home.traces.find(case.accepted_from or case.from_trace or ""))
        # They differ in a redacted case, and where 0.1.0 accepted a new behaviour.
        if (run.reply or "") == case.recorded and _could_be_behind(case, run):
            return run
    calls = [
        Step("tool", call.name, as_text(call.result), call.args, "error" if call.error else "ok")
        for call in case.tool_results or []
    ]
    return Trace(
        id="recorded", source=_FROM_FILE, prompt=case.prompt, reply=case.recorded, earlier=earlier_of(case),
        steps=calls, tools_visible=case.tool_results is not None,
    )  # fmt: skip


def verdicts_on(case: Case, run: Trace, kinds: ToolKinds | None = None) -> list[Verdict]:
    """The verdicts that need no model. A run rebuilt from the case vouches only for what the case kept."""
    expect = without_models(case.expect)
    if run.source == _FROM_FILE:
        has_text = not case.later_prompts  # of a conversation, only the last reply is kept
        known = [
            key
            for key, kind in CHECKS.items()
            if (kind.text and has_text) or (kind.tools and run.tools_visible)
        ]
        expect = {key: value for key, value in expect.items() if key in known}
    return grade(expect, run, setting_for(case, kinds or ToolKinds()))


def accepted(entry: Entry, result: Result, run: Trace, kinds: ToolKinds | None = None) -> Entry:
    """The case with a failed run as its recording: failed checks go, and what the run did is asserted."""
    case = Case(**entry)
    if run.problem:
        raise PepeError(f"This run can't be accepted: {run.problem}.")
    if not run.tools_visible and any(CHECKS[key].tools for key in case.expect):
        raise PepeError("This agent's tool calls could not be seen, so its behaviour is not known.")
    held: dict[str, list[Any]] = {}
    for (key, expected), verdict in zip(assertions_of(case.expect), result.checks, strict=False):
        if verdict["passed"]:
            held.setdefault(key, []).append(expected)
    expect = {
        key: values if CHECKS[key].many and isinstance(case.expect[key], list) else case.expect[key]
        for key, values in held.items()
    }
    if case.expect.get("actions") is not None:  # lookups stay free
        conduct, _ = conduct_of(run, setting_for(case, kinds or ToolKinds()))
        expect = conduct | expect
    elif tools := list(dict.fromkeys(held.get("tool_called", []) + assertable_tools(run))):
        expect["tool_called"] = tools
    if "max_tool_calls" in case.expect.keys() - expect.keys():
        expect["max_tool_calls"] = len(run.tools)
    new = {key: value for key, value in entry.items() if key not in ("known_failure", "from_failure")}
    new |= {"expect": expect, "recorded": run.reply or "", "accepted_from": run.id}
    if case.tool_results is not None:
        new["tool_results"] = recordings_of(run)
    if reasons := failures(verdicts_on(Case(**new), run, kinds)):
        raise PepeError(f"This run can't be accepted: {reasons[0]}.")
    return new


def _could_be_behind(case: Case, run: Trace) -> bool:
    """False where the case's calls are no longer the run's."""
    kept = case.tool_results
    return kept is None or [call.args for call in kept] == [call["args"] for call in recordings_of(run)]
