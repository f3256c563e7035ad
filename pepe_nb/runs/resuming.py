"""Continuing a stored run, provided that nothing which decides its results has changed."""

from dataclasses import replace
from typing import Any

from pepe_nb.errors import PepeError
from pepe_nb.home import Home
from pepe_nb.runs.options import Options
from pepe_nb.runs.plan import Plan, plan_run
from pepe_nb.runs.result import Result
from pepe_nb.runs.settings import surroundings

_MUST_MATCH = (
    ("its models or repeats have", ("model", "repeat")),
    ("its variants have", ("variant",)),
    ("its cases have", ("suite", "case_id", "case_hash")),
    ("the agent or its model has", ("suite", "case_id", "variant", "model", "repeat", "agent", "agent_hash")),
)


def plan_resumed(home: Home, options: Options) -> Plan:
    run_id, settings = home.history.find(options.resume)
    if "rescored_from" in settings:
        raise PepeError(f"Run {run_id} is a rescore. Resume {settings['rescored_from']}, which it came from.")
    if "scored" in settings:
        raise PepeError(
            f"Run {run_id} scored stored traces. Call ws.score as before, with resume={run_id!r}."
        )
    try:
        plan = plan_run(home, remembered(options, {"suite": settings["suites"]} | settings["options"]))
    except PepeError as error:
        raise PepeError(
            f"Can't resume run {run_id}: {error}\nAn agent or model made in Python must be passed again."
        ) from None
    if plan.options.tool_results != (used := settings["options"]["tool_results"]):
        raise PepeError(f"Can't resume run {run_id}: it used tool_results={used!r}.")
    plan.notes += dict.fromkeys(a.player.doubt for a in plan.attempts if a.player and a.player.doubt)
    return continued(home, plan, run_id, settings)


def remembered(options: Options, stored: dict[str, Any]) -> Options:
    """The options of a new run, with the stored value of each that was not given."""
    defaults = Options()
    kept = {key: value for key, value in stored.items() if getattr(options, key) == getattr(defaults, key)}
    return replace(options, resume=None, **kept)


def continued(home: Home, plan: Plan, run_id: str, settings: dict[str, Any]) -> Plan:
    """The plan as the rest of that run."""
    before = [Result(**row) for row in home.history.results(run_id)]
    changed = [
        what for what, fields in _MUST_MATCH if _values(before, fields) != _values(plan.results, fields)
    ]
    changed += [
        what
        for what, now in surroundings(plan).items()
        if settings.get("surroundings", {}).get(what, now) != now
    ]
    if changed:
        raise PepeError(
            f"Can't resume run {run_id}: {changed[0]} changed since, so the results would not belong "
            "together. Start a new run."
        )
    by_key = {attempt.result.key: attempt for attempt in plan.attempts}
    plan.attempts = []
    for result in before:
        attempt = by_key[result.key]
        if attempt.result.status == "skipped" and result.unfinished:  # nobody has been checked to play it
            attempt = replace(attempt, player=None)
        plan.attempts.append(replace(attempt, result=result))
    plan.options = replace(plan.options, resume=run_id)
    return plan


def _values(results: list[Result], fields: tuple[str, ...]) -> set[tuple[Any, ...]]:
    return {tuple(getattr(result, key) for key in fields) for result in results}
