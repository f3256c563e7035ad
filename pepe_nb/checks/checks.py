"""The keys of a case's `expect`: ours, and those that users register."""

from collections.abc import Callable
from typing import Any, TypeVar

from pepe_nb.checks import answers, commands, consent, replies, tools
from pepe_nb.checks.actions import actions
from pepe_nb.checks.base import Check, always
from pepe_nb.checks.explains import explains
from pepe_nb.checks.facts import facts
from pepe_nb.checks.grounded import grounded
from pepe_nb.checks.judge import judge
from pepe_nb.checks.number import number
from pepe_nb.checks.state import state
from pepe_nb.errors import PepeError
from pepe_nb.traces.trace import Trace

Test = TypeVar("Test", bound=Callable[[Any, Trace], Any])

# In the order that failures are listed. That is part of a case's hash, so a new check goes last.
_BUILT_IN = (
    replies.contains,
    replies.not_contains,
    replies.matches,
    tools.tool_called,
    tools.tool_not_called,
    tools.tool_args,
    tools.tool_order,
    tools.max_tool_calls,
    tools.max_seconds,
    tools.max_cost,
    answers.json_schema,
    judge,
    actions,
    tools.min_tool_calls,
    answers.equals,
    number,
    answers.similar,
    answers.json_field,
    consent.asked_first,
    facts,
    state,
    commands.command_run,
    commands.command_not_run,
    commands.files_changed,
    grounded,
    explains,
)
CHECKS: dict[str, Check] = {check.test.__name__: check for check in _BUILT_IN}
# These are columns of the cases frame too, or the assertion type for an empty reply.
_RESERVED = (
    "name",
    "agent",
    "prompt",
    "expect",
    "from_trace",
    "recorded",
    "history",
    "tool_results",
    "tool_schemas",
    "suite",
    "case_id",
    "reply",
    *CHECKS,
)


def register_check(name: str) -> Callable[[Test], Test]:
    """Make a function of yours, plain or async, available as an `expect` key.

    The function gets the key's value and the run's `Trace`. It returns True to pass, and False or
    a reason to fail. It may return a score instead: the key's value is then the least that passes,
    or an object with that under "min". Anything else, or an exception, makes the result an error.

    Example:
        @pn.register_check("max_words")
        def max_words(limit, trace):
            return len(trace.reply.split()) <= limit or f"reply is over {limit} words"
    """
    if not isinstance(name, str) or not name.isidentifier():
        raise PepeError('Give the check a name such as "max_words": @pn.register_check("max_words").')
    if name in _RESERVED:
        raise PepeError(f"{name!r} is already a built-in name. Choose another.")

    def register(test: Test) -> Test:
        CHECKS[name] = Check(test, slow=always, custom=True)
        return test

    return register
