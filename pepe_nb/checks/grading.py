"""Applying an `expect` block to a trace."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypedDict

from pydantic import ValidationError

from pepe_nb.checks.checks import CHECKS
from pepe_nb.errors import PepeError, unknown
from pepe_nb.jsonio import digest
from pepe_nb.text import clean, map_text, shorten
from pepe_nb.traces.step import as_text
from pepe_nb.traces.trace import Trace

PHRASE_KEYS = ("contains", "not_contains")
_PEPE_KEYS = (*PHRASE_KEYS, "matches", "tool_called", "tool_not_called")
_UNSEEN = "can't see this agent's tool calls; mark each tool with @pn.tool, or return a Trace or messages"


class Verdict(TypedDict):
    assertion: str
    expected: Any
    passed: bool
    reason: str | None


def check(expect: Mapping[str, Any], reply: str | None, tools: Iterable[str] = ()) -> list[str]:
    """Check a reply and the names of the tools called, with no model and no files.

    Returns:
        The failure texts, in Pepe's words and order; empty if all checks hold.

    Raises:
        PepeError: `expect` has an unknown key or a value of the wrong type.
    """
    valid = read_expect(map_text(expect, clean), problems=False)
    run = Trace(
        reply=reply, tools=[tools] if isinstance(tools, str) else list(() if tools is None else tools)
    )
    return failures(_verdict(key, expected, run) for key, expected in assertions_of(valid))


def read_expect(expect: Any, *, problems: bool = True) -> dict[str, Any]:
    """Validate an `expect` block. It comes back as written, but with numeric phrases as text.

    Args:
        problems: False lets through what Pepe gives a verdict on, such as an invalid regex.
    """
    if expect is None:
        return {}
    if not isinstance(expect, Mapping):
        raise PepeError('expect must be an object, such as {"contains": ["refund"]}.')
    valid = {}
    for key, value in expect.items():
        if key not in CHECKS:
            advice = "(A check of your own needs @pn.register_check first.)"
            raise PepeError(f"{unknown('expect key', str(key), CHECKS)} {advice}")
        value = list(value) if isinstance(value, tuple) else value
        if key in PHRASE_KEYS:
            value = as_phrases(value)
        if key == "max_tool_calls" and isinstance(value, float) and value.is_integer():
            value = int(value)
        valid[key] = value
    for key, expected in assertions_of(valid):
        try:
            CHECKS[key].type.validate_python(expected, strict=True)
        except ValidationError:
            got = shorten(as_text([expected])[1:-1], 80)
            raise PepeError(
                f'expect key "{key}" can\'t be {got}. Write it like {CHECKS[key].example}.'
            ) from None
        if (problems or key not in _PEPE_KEYS) and (problem := CHECKS[key].problem(expected)):
            raise PepeError(f'expect key "{key}": {problem}.')
    return valid


def assertions_of(expect: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Each single check as (key, expected value)."""
    for key, kind in CHECKS.items():
        if (value := expect.get(key)) is not None:
            for expected in value if kind.many and isinstance(value, list) else [value]:
                yield key, expected


def grade(expect: Mapping[str, Any], run: Trace, judged: Iterable[Verdict] = ()) -> list[Verdict]:
    """Every check's verdict on a finished run.

    Args:
        judged: The verdicts for the `judge` key, which take a model call and so are made elsewhere.

    Raises:
        PepeError: A check could not be made, so the run has no verdict.
    """
    given = {digest(verdict["expected"]): verdict for verdict in judged if verdict["assertion"] == "judge"}
    wanted = list(assertions_of(expect))
    verdicts = [
        (key == "judge" and given.get(digest(expected))) or _verdict(key, expected, run)
        for key, expected in wanted
    ]
    silent = not (run.reply or "").strip()
    if silent and not failures(verdicts) and not any(CHECKS[key].positive(value) for key, value in wanted):
        verdicts.append(
            Verdict(assertion="reply", expected="any text", passed=False, reason="reply is empty")
        )
    return verdicts


def ungraded(expect: Mapping[str, Any], reason: str) -> list[Verdict]:
    """The checks of a run that did not finish: none has passed."""
    return [
        Verdict(assertion=key, expected=expected, passed=False, reason=reason)
        for key, expected in assertions_of(expect)
    ]


def failures(verdicts: Iterable[Verdict]) -> list[str]:
    return [verdict["reason"] or "failed" for verdict in verdicts if not verdict["passed"]]


def asserts_nothing(expect: Mapping[str, Any]) -> bool:
    return all(value in ("", []) for _, value in assertions_of(expect))


def as_phrases(value: Any) -> Any:
    """A number given as a phrase is the text that was typed."""
    if isinstance(value, list):
        return [as_phrases(item) for item in value]
    if type(value) is int or (isinstance(value, float) and math.isfinite(value)):
        return getattr(value, "typed", str(value))
    return value


def _verdict(key: str, expected: Any, run: Trace) -> Verdict:
    kind = CHECKS[key]
    try:
        outcome = kind.test(expected, run)
    except PepeError:
        raise
    except Exception as error:
        raise PepeError(f"check {key} raised {type(error).__name__}: {error}") from error
    # A call that was seen is proof. The absence of one is not, where calls can't be seen.
    if kind.tools and not run.tools_visible and (outcome is True) != kind.positive(expected):
        outcome = f"{key} {as_text(expected)}: {_UNSEEN}"
    if isinstance(outcome, str):
        return Verdict(
            assertion=key, expected=expected, passed=False, reason=outcome or f"check {key} failed"
        )
    if type(outcome).__name__ not in ("bool", "bool_"):  # NumPy's too
        raise PepeError(f"check {key} returned {outcome!r:.60}; it must return True, False or a reason.")
    reason = None if outcome else f"check {key} failed for {shorten(as_text(expected), 80)}"
    return Verdict(assertion=key, expected=expected, passed=bool(outcome), reason=reason)
