"""Applying an `expect` block to a trace."""

import inspect
import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from decimal import Decimal
from numbers import Real
from typing import Any

from pydantic import ValidationError

from pepe_nb.checks.base import Outcome
from pepe_nb.checks.base import Setting as Setting
from pepe_nb.checks.base import Verdict as Verdict
from pepe_nb.checks.checks import CHECKS
from pepe_nb.checks.replies import is_silent
from pepe_nb.checks.ways import faults_of
from pepe_nb.errors import PepeError, unknown
from pepe_nb.jsonio import same_json
from pepe_nb.notes import Note
from pepe_nb.text import clean, map_text, shorten
from pepe_nb.traces.conversation import Conversation, as_one
from pepe_nb.traces.step import as_text
from pepe_nb.traces.trace import Trace

PHRASE_KEYS = ("contains", "not_contains")
UNPROVEN = Note("calls_unproven")
_PEPE_KEYS = (*PHRASE_KEYS, "matches", "tool_called", "tool_not_called")
_UNSEEN = (
    "can't see this agent's tool calls; mark each tool with @pn.tool and list them in "
    "pn.FunctionAgent(function, tools=[...]), or return all the turn's messages"
)
_NO_SETTING = Setting()


def check(
    expect: Mapping[str, Any], reply: str | Trace | Conversation | None, tools: Iterable[str] = ()
) -> list[str]:
    """Apply checks with no model and no files. `ws.score` also knows your marked tools, and can call a judge.

    Args:
        expect: The checks, by key.
        reply: A reply's text, or a whole `Trace` or `Conversation`, which is graded as in a run.
        tools: The names of the tools called, to go with a text.

    Returns:
        The failure texts, in Pepe's words and order; empty if all checks hold.

    Raises:
        PepeError: `expect` has an unknown key or a value of the wrong type.
    """
    valid = read_expect(map_text(expect, clean), problems=False)
    names = [tools] if isinstance(tools, str) else list(() if tools is None else tools)
    if not isinstance(reply, Trace | Conversation):
        run, setting = Trace(reply=reply, tools=names), Setting(expect=valid)
        return failures(_verdict(key, expected, run, setting) for key, expected in assertions_of(valid))
    if names:
        raise PepeError("A trace has its own tools. Pass tools= only with the text of a reply.")
    run = as_one(reply.turns, reply.id) if isinstance(reply, Conversation) else reply
    return [run.problem] if run.problem else failures(grade(valid, run))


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
        if is_text_key(key):
            value = as_phrases(value)
        if key in ("max_tool_calls", "min_tool_calls") and isinstance(value, float) and value.is_integer():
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
        if key in expect and (value := expect[key]) is not None:
            for expected in value if kind.many and isinstance(value, list) else [value]:
                yield key, expected


def models_needed(expect: Mapping[str, Any]) -> list[str | None]:
    """The models that the checks call. None is the run's `judge_model`."""
    return [model for key, expected in assertions_of(expect) for model in CHECKS[key].models(expected)]


def without_models(expect: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in expect.items() if not models_needed({key: value})}


def may_wait(expect: Mapping[str, Any], run: Trace) -> bool:
    """Whether grading may take long. If not, `grade` is fine on an event loop."""
    return any(CHECKS[key].is_async or CHECKS[key].slow(value, run) for key, value in assertions_of(expect))


def grade(expect: Mapping[str, Any], run: Trace, setting: Setting = _NO_SETTING) -> list[Verdict]:
    """Every check's verdict on a finished run.

    Raises:
        PepeError: A check could not be made, so the run has no verdict.
    """
    setting = replace(setting, expect=expect)
    return _completed([_verdict(key, expected, run, setting) for key, expected in assertions_of(expect)], run)


async def agrade(expect: Mapping[str, Any], run: Trace, setting: Setting = _NO_SETTING) -> list[Verdict]:
    """Like `grade`, but it never blocks the event loop."""
    from pepe_nb.tools.threads import in_thread

    verdicts, setting = [], replace(setting, expect=expect)
    for key, expected in assertions_of(expect):
        if CHECKS[key].is_async and not _standing(key, expected, setting):
            with _blaming(key):
                returned = await CHECKS[key].apply(expected, run, setting)
            verdicts.append(_as_verdict(key, expected, returned, run, setting))
        elif CHECKS[key].slow(expected, run):
            verdicts.append(await in_thread(_verdict, key, expected, run, setting))
        else:
            verdicts.append(_verdict(key, expected, run, setting))
    return _completed(verdicts, run)


def notes_of(verdicts: Iterable[Verdict]) -> list[str]:
    return list(dict.fromkeys(note for verdict in verdicts for note in verdict.get("notes", ())))


def ungraded(expect: Mapping[str, Any], reason: str) -> list[Verdict]:
    """The checks of a run that did not finish: none has passed."""
    return [
        Verdict(assertion=key, expected=expected, passed=False, reason=reason)
        for key, expected in assertions_of(expect)
    ]


def failures(verdicts: Iterable[Verdict]) -> list[str]:
    """Each failed check's reason; for `actions` and `state`, each difference."""
    lines: list[str] = []
    for verdict in verdicts:
        if not verdict["passed"]:
            reason = verdict["reason"] or "failed"
            lines += reason.split("\n") if verdict["assertion"] in ("actions", "state") else [reason]
    return lines


def asserts_nothing(expect: Mapping[str, Any]) -> bool:
    # To take no action is to be held to something, as is an empty answer.
    return all(value in ("", []) and key not in ("actions", "equals") for key, value in assertions_of(expect))


def is_text_key(key: str) -> bool:
    """Whether a number under this key is the text that was typed."""
    return key in (*PHRASE_KEYS, "equals")


def as_phrases(value: Any) -> Any:
    """A number given as a phrase is the text that was typed."""
    if isinstance(value, list):
        return [as_phrases(item) for item in value]
    if type(value) is int or (isinstance(value, float) and math.isfinite(value)):
        return getattr(value, "typed", str(value))
    return value


def _completed(verdicts: list[Verdict], run: Trace) -> list[Verdict]:
    """Silence and refusal break few checks, so each needs a check that shows it was wanted."""
    silent = is_silent(run)
    if not (silent or run.refused) or failures(verdicts):
        return verdicts
    held = [(CHECKS[verdict["assertion"]], verdict["expected"]) for verdict in verdicts]
    if run.refused and not any(kind.approves(expected) for kind, expected in held):
        reason = f"the model refused: {shorten(run.reply or 'no reason given', 200)}"
        return [*verdicts, Verdict(assertion="reply", expected="an answer", passed=False, reason=reason)]
    if silent and not any(kind.positive(expected) for kind, expected in held):
        reason = "reply is empty"
        return [*verdicts, Verdict(assertion="reply", expected="any text", passed=False, reason=reason)]
    return verdicts


def _verdict(key: str, expected: Any, run: Trace, setting: Setting) -> Verdict:
    if standing := _standing(key, expected, setting):
        return standing
    with _blaming(key):
        if inspect.iscoroutine(outcome := CHECKS[key].apply(expected, run, setting)):
            import asyncio
            from concurrent.futures import ThreadPoolExecutor

            with ThreadPoolExecutor(1) as pool:  # this thread may have a loop running, as in a notebook
                outcome = pool.submit(asyncio.run, outcome).result()
    return _as_verdict(key, expected, outcome, run, setting)


def _standing(key: str, expected: Any, setting: Setting) -> Verdict | None:
    if not setting.standing or not CHECKS[key].models(expected):
        return None
    same = (
        old for old in setting.standing if old["assertion"] == key and same_json(old["expected"], expected)
    )
    return next(same, None)


@contextmanager
def _blaming(key: str) -> Iterator[None]:
    try:
        yield
    except PepeError:
        raise
    except Exception as error:
        raise PepeError(f"check {key} raised {type(error).__name__}: {error}") from error


def _as_verdict(key: str, expected: Any, returned: Any, run: Trace, setting: Setting) -> Verdict:
    kind = CHECKS[key]
    passed, reason, score, notes, lacks, differences = _as_outcome(key, expected, returned)
    # A call that was seen is proof. The absence of one is not, where calls can't be seen.
    if kind.tools and not run.tools_visible and passed == kind.forbids:
        passed, reason, lacks = False, f"{key} {as_text(expected)}: {_UNSEEN}", "calls"
    elif kind.forbids and not passed and not run.tools_visible and kind.positive(expected):
        reason, lacks = f"{reason}\n{_UNSEEN}", "calls"
    elif kind.forbids and passed and not run.tools_proven:
        notes = [*notes, UNPROVEN]
    verdict = Verdict(assertion=key, expected=expected, passed=passed, reason=reason)
    if score is not None:
        verdict["score"] = score
    if notes:
        verdict["notes"] = list(map(str, notes))
    if lacks:
        verdict["lacks"] = lacks
    if differences:
        verdict["faults"] = faults_of(differences, run, setting)
    return verdict


def _as_outcome(key: str, expected: Any, returned: Any) -> Outcome:
    if isinstance(returned, Outcome):
        return returned
    if isinstance(returned, str):
        return Outcome(False, returned or f"check {key} failed")
    if type(returned).__name__ in ("bool", "bool_"):  # NumPy's too
        reason = None if returned else f"check {key} failed for {shorten(as_text(expected), 80)}"
        return Outcome(bool(returned), reason)
    if not isinstance(returned, Real | Decimal) or not math.isfinite(score := float(returned)):
        raise PepeError(
            f"check {key} returned {returned!r:.60}; it must return True, False, a reason or a finite score."
        )
    least = expected.get("min") if isinstance(expected, dict) else expected
    if not isinstance(least, int | float) or isinstance(least, bool):
        raise PepeError(
            f"check {key} returned {returned!r:.60}, a score, so its value must be the least that passes, "
            f'such as 0.8 or {{"min": 0.8}}. Otherwise it must return True, False or a reason.'
        )
    return Outcome(
        score >= least, None if score >= least else f"{key} scored {score:g}, below {least:g}", score
    )
