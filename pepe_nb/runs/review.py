"""Judging a case against the run that it came from."""

from contextlib import suppress

from pepe_nb.checks.checks import CHECKS
from pepe_nb.checks.grading import Verdict
from pepe_nb.checks.ways import new_failures
from pepe_nb.errors import PepeError
from pepe_nb.home import Home
from pepe_nb.promotion.entry import FROM_FILE, as_kept, keeps_calls, recordings_of
from pepe_nb.promotion.expecting import verdicts_here
from pepe_nb.promotion.redact import with_stand_ins
from pepe_nb.promotion.source import as_run
from pepe_nb.suites.case import Case, setting_for
from pepe_nb.tools.kinds import ToolKinds
from pepe_nb.traces.trace import Trace


def recorded_run(home: Home, case: Case) -> Trace | None:
    """The run behind a case: its trace if that is still here, else what the case itself kept of it."""
    with suppress(PepeError):
        run = with_stand_ins(as_run(home.traces.find(case.accepted_from or case.from_trace or "")), case)
        # They differ in a redacted case, and where 0.1.0 accepted a new behaviour.
        if (run.reply or "") == case.recorded and _could_be_behind(case, run):
            return run
    return kept_run(case)


def kept_run(case: Case) -> Trace | None:
    return None if case.recorded is None else as_kept(case)


def verdicts_on(case: Case, run: Trace, kinds: ToolKinds | None = None) -> list[Verdict]:
    """The verdicts that need no model. A run rebuilt from the case vouches only for what the case kept."""
    expect = case.expect
    if run.source == FROM_FILE:
        expect = {key: value for key, value in expect.items() if _is_kept(key, case)}
    return verdicts_here(expect, run, setting_for(case, kinds or ToolKinds()))


def fails_as_known(case: Case, verdicts: list[Verdict], kinds: ToolKinds) -> bool:
    """Whether it fails only as the bad run did that the case keeps. Without one, any failure was known."""
    if not (case.from_failure and (recorded := kept_run(case))):
        return True
    known = verdicts_on(case, recorded, kinds)
    shown = {verdict["assertion"] for verdict in known if "lacks" not in verdict}
    return not any(
        each["assertion"] in shown for each in new_failures({"checks": verdicts}, [{"checks": known}])
    )


def _is_kept(check: str, case: Case) -> bool:
    """A case has no times, and of a conversation only the last reply."""
    if CHECKS[check].text:
        return not case.later_prompts
    undated = "'$day'" in repr(case.expect[check])
    partial = check == "asked_first" or (check == "command_run" and "files_changed" in case.expect)
    return CHECKS[check].tools and keeps_calls(case) and not (undated or partial)


def _could_be_behind(case: Case, run: Trace) -> bool:
    """False where the case's calls are no longer the run's. It may have fewer, or other runs' too."""
    kept, own = [call.args for call in case.tool_results or []], [call["args"] for call in recordings_of(run)]
    return (
        "files_changed" in case.expect
        or all(args in own for args in kept)
        or all(args in kept for args in own)
    )
