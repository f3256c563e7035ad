"""Judging a case against the run that it came from, and changing it after a replay."""

from contextlib import suppress
from typing import Any

from pepe_nb.checks.checks import CHECKS
from pepe_nb.checks.grading import Verdict, assertions_of, failures, grade
from pepe_nb.errors import PepeError
from pepe_nb.home import Home
from pepe_nb.runs.result import Result
from pepe_nb.suites.case import Case, case_hash, case_ids, messages_of, recorded_tools
from pepe_nb.suites.editing import OpenSuite
from pepe_nb.suites.files import Entry, parse_cases
from pepe_nb.suites.promotion import assertable_tools, make_case
from pepe_nb.traces.step import Step
from pepe_nb.traces.trace import Trace

_FROM_FILE = "as the suite file has it"
_REPLY_CHECKS = ("contains", "not_contains", "matches", "json_schema")


def recorded_run(home: Home, case: Case) -> Trace | None:
    """The run behind a case: its trace if that is still here, else what the case itself kept of it."""
    if case.recorded is None:
        return None
    with suppress(PepeError):
        trace = home.traces.get(case.from_trace or "")
        if (trace.reply or "") == case.recorded:  # they differ once a new behaviour has been accepted
            return trace
    return Trace(
        id="recorded", source=_FROM_FILE, prompt=case.prompt, reply=case.recorded, history=messages_of(case),
        steps=[Step("tool", name) for name in recorded_tools(case)],
    )  # fmt: skip


def verdicts_on(case: Case, run: Trace) -> list[Verdict]:
    """The verdicts that need no model. A run rebuilt from the case can vouch only for its reply."""
    keys = _REPLY_CHECKS if run.source == _FROM_FILE else CHECKS.keys() - {"judge"}
    return grade({key: value for key, value in case.expect.items() if key in keys}, run)


def locate(suite: OpenSuite, result: Result) -> int:
    """Where the result's case is in its suite, provided that it is still the case that was run."""
    cases = parse_cases(suite.entries, suite.name)
    for index, (key, case) in enumerate(zip(case_ids(cases), cases, strict=True)):
        if key == result.case_id and case_hash(case) == result.case_hash:
            return index
    raise PepeError("This case has been edited or removed since the run. Run it again first.")


def accepted(entry: Entry, result: Result, run: Trace) -> Entry:
    """The case with a failed run as its recording: failed checks go, and the run's tools are asserted."""
    case = Case(**entry)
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
    if tools := list(dict.fromkeys(held.get("tool_called", []) + assertable_tools(run))):
        expect["tool_called"] = tools
    if "max_tool_calls" in case.expect.keys() - expect.keys():
        expect["max_tool_calls"] = len(run.tools)
    new = entry | {"expect": expect, "recorded": run.reply or ""}
    if case.tool_results is not None:
        new["tool_results"] = make_case(run, keep_tool_results=True)[0].to_dict()["tool_results"]
    if reasons := failures(verdicts_on(Case(**new), run)):
        raise PepeError(f"This run can't be accepted: {reasons[0]}.")
    return new
