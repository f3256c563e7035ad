"""What a trace can prove where it left its recording or stops part-way."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from pepe_nb.checks.actions import acts, behaviours, fits
from pepe_nb.checks.base import Setting
from pepe_nb.checks.checks import CHECKS
from pepe_nb.checks.grading import assertions_of
from pepe_nb.checks.tools import all_calls, wanted_calls
from pepe_nb.recording.returned import is_plumbing
from pepe_nb.suites.case import Case
from pepe_nb.text import plural, shorten
from pepe_nb.tools.needless import hands_over
from pepe_nb.traces.step import Step
from pepe_nb.traces.trace import Trace

_NEXT_STEP = (
    "To get a verdict, give the run an environment (environment=, --environment), "
    "or promote a good run that made this call"
)
# After these, as after a hand-over, an agent has nothing more to say.
_FINISHES = re.compile(
    r"final.?answer|task.?(?:complete|done)|attempt.?completion|finish|done|submit|stop|exit|respond",
    re.IGNORECASE,
)


def misses(trace: Trace) -> list[Step]:
    """The calls that no recording could answer: a lookup got an error, and an action was said to be done."""
    return [call for call in trace.calls if call.status == "unrecorded" or call.data.get("unrecorded")]


def before_misled(trace: Trace, expect: Mapping[str, Any], setting: Setting) -> Trace:
    """What the agent did before it was told anything untrue. That includes making the call.

    It is not untrue that an expected action succeeded, unless a later one needs what that returns.
    """
    actions = expect.get("actions") or []
    wanted = [] if "$from" in repr(actions) else [item for option in behaviours(actions) for item in option]
    for miss in misses(trace):
        if not (miss.ran and any(fits(miss, item, trace, setting) for item in wanted)):
            place = next(place for place, step in enumerate(trace.steps) if step is miss)
            return replace(trace, steps=trace.steps[: place + 1], reply=None, refused=False)
    return trace


def prohibitions(expect: Mapping[str, Any]) -> dict[str, Any]:
    """The checks that nothing later can mend, once they are broken."""
    return {key: value for key, value in expect.items() if CHECKS[key].forbids or key == "not_contains"}


def actions_decide(expect: Mapping[str, Any], trace: Trace, setting: Setting) -> bool:
    """Whether passing these checks would rest on what the agent did, which no miss can have made right."""
    if expect.get("actions") is not None and all(call.ran for call in misses(trace)):
        return True  # it missed only the results of actions, and the case rules on those
    taken = {call.name for call in all_calls(trace) if acts(call, trace, setting)}
    for key, expected in assertions_of(expect):
        if key == "actions" and CHECKS[key].positive(expected):
            return True
        if key == "tool_called" and expected in taken:
            return True
        if key == "tool_order" and taken.intersection(expected):
            return True
        if key == "tool_args" and any(name in taken for name, _ in wanted_calls(expected)):
            return True
    return False


def why_diverged(trace: Trace) -> str:
    first, *later = misses(trace)
    reason = first.reason or f"it has no result for a call to {first.name}"
    more = f" (and {plural(len(later), 'later call')})" if later else ""
    ending = f" The turn then ended with: {shorten(trace.problem, 300).rstrip('.')}." if trace.problem else ""
    return f"the replay left its recording: {reason}{more}.{ending} {_NEXT_STEP}"


def why_stuck(trace: Trace) -> str | None:
    """The agent may have been left waiting for a fact that the recorded customer never gave."""
    for step in trace.steps:
        if step.kind == "customer" and step.name == "unanswered":
            return (
                f'the replay left its recording: the agent asked "{shorten(step.text or "", 200)}", which '
                "the recorded customer never answered. To get a verdict, add the answer to the case's "
                "later_prompts, or have a model play the customer (user=, --user)"
            )
    return None


def why_unfinished(trace: Trace, case: Case) -> str | None:
    """A log may stop in mid-turn with no error. Some agents end on a tool's result by design."""
    acted = (step for step in reversed(trace.steps) if step.kind in ("tool", "assistant") and not step.nested)
    last = next(acted, None)
    if last is None or last.kind != "tool" or trace.lacks_reply_step or trace.reply == "":
        return None
    if hands_over(last.name) or _FINISHES.fullmatch(last.name or "") or is_plumbing(last.name, last.text):
        return None
    if last.status == "unanswered":
        return f"it stops part-way, on a call of {last.name} that has no result"
    ended_so = case.recorded == "" and [call.name for call in case.tool_results or []][-1:] == [last.name]
    # In a replay the agent itself returned, so only a recording that went on shows it unfinished.
    returned = trace.source == "eval" and not case.recorded
    if last.text in (None, case.recorded) or ended_so or returned:
        return None
    return f"it stops part-way, on the result of {last.name}, with no reply"
