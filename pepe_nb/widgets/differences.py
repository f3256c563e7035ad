"""Where in a replay its failed checks point."""

from collections.abc import Iterable

from pepe_nb.checks.base import Outcome, Setting, Verdict
from pepe_nb.checks.checks import CHECKS
from pepe_nb.checks.matching import show
from pepe_nb.runs.evidence import misses
from pepe_nb.traces.timeline import Differences
from pepe_nb.traces.trace import Trace

_ON_CALLS = ("actions", "tool_args", "tool_not_called")


def differences_in(run: Trace, verdicts: Iterable[Verdict], setting: Setting) -> Differences:
    """The calls that failed a check or left the recording, each with its arguments that were wrong."""
    found: Differences = {id(call): {} for call in misses(run)}
    for verdict in verdicts:
        if verdict["passed"] or verdict["assertion"] not in _ON_CALLS:
            continue
        outcome = CHECKS[verdict["assertion"]].apply(verdict["expected"], run, setting)
        for each in outcome.differences if isinstance(outcome, Outcome) else ():
            if each.call is None:
                continue
            wrong = found.setdefault(id(each.call), {})
            if each.at:
                args = each.wanted[0]
                holders = (
                    key for key in args | each.call.args if f"{each.at}.".startswith((f"{key}.", f"{key}["))
                )
                key = max(holders, key=len, default=each.at)  # a name may have a dot in it
                wrong[key] = f"expected {show(args[key])}" if key in args else "not expected"
    return found
