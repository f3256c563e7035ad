"""What is stored with a run, and continuing it if nothing that decides its results has changed."""

import subprocess
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from pepe_nb.agents.agent import Agent
from pepe_nb.agents.fingerprint import Outline, code_of
from pepe_nb.agents.loop import LoopPlayer
from pepe_nb.errors import PepeError
from pepe_nb.home import Home
from pepe_nb.jsonio import digest
from pepe_nb.models.model import Model, model_hash, settings_of
from pepe_nb.notes import Note
from pepe_nb.runs.options import Options, listed
from pepe_nb.runs.plan import Attempt, Plan, plan_run
from pepe_nb.runs.result import NO_VARIANT, Result

_KEPT = ("cases", "meta", "repeats", "cache", "allow_tools", "tool_results", "confirm", "max_turns", "name")
_SHOWN = ("concurrency", "timeout", "max_cost", "max_tokens_total")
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
    if "trial" in settings:
        raise PepeError(f"Run {run_id} tried a case that was not saved, so it can't be resumed.")
    if "scored" in settings:
        raise PepeError(
            f"Run {run_id} scored stored traces. Call ws.score as before, with resume={run_id!r}."
        )
    stored = {"suite": settings["suites"]} | settings["options"]
    used = stored["tool_results"]
    if "environment" not in settings.get("config", {}) and used == "live":
        del stored["tool_results"]  # it was the default then, so nobody need have asked for it
    try:
        plan = plan_run(home, remembered(options, stored))
    except PepeError as error:
        raise PepeError(
            f"Can't resume run {run_id}: {error}\n"
            "An agent, model or environment made in Python must be passed again."
        ) from None
    if plan.options.tool_results != used:
        raise PepeError(f"Can't resume run {run_id}: it used tool_results={used!r}. Pass that again.")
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
        if attempt.player and not attempt.player.versioned and not result.unfinished:
            result = _to_play_again(attempt, result, plan)
        plan.attempts.append(replace(attempt, result=result))
    plan.options = replace(plan.options, resume=run_id)
    return plan


def _to_play_again(attempt: Attempt, result: Result, plan: Plan) -> Result:
    """A function's prompt may be in a dict, a file or another module, where no hash would see a change."""
    if result.status == "skipped":
        return result
    if not plan.rules.guards:
        raise PepeError(
            f"Can't resume run {result.run_id}: nothing shows whether {result.agent} has changed, and to "
            "play its finished cases again would repeat their actions. Start a new run. To be able to "
            'resume that one, use pn.FunctionAgent(function, version="1").'
        )
    plan.notes.append(Note("resumed_without_version", result.agent))
    return attempt.result.but(run_id=result.run_id, at=result.at, run_name=result.run_name)


def _values(results: list[Result], fields: tuple[str, ...]) -> set[tuple[Any, ...]]:
    return {tuple(getattr(result, key) for key in fields) for result in results}


def settings_for(plan: Plan, home: Path) -> dict[str, Any]:
    """Python objects can't be stored, so `options` has only what was given by name."""
    options, results = plan.options, plan.results
    again = {key: getattr(options, key) for key in _KEPT}
    again |= {
        key: value
        for key in ("agent", "judge_model", "user")
        if isinstance(value := getattr(options, key), str)
    }
    if all(isinstance(model, str) for model in listed(options.models)):
        again["models"] = options.models
    if options.agents and all(map(_is_plain, options.agents.values())):
        again["agents"] = {
            name: dict(a) if isinstance(a, Mapping) else a for name, a in options.agents.items()
        }
    cast = {attempt.player: attempt.result for attempt in plan.attempts if attempt.player}
    config = {
        "agents": [
            {"variant": row.variant, "agent": row.agent, "label": row.model} | player.settings()
            for player, row in cast.items()
        ],
        "judges": [settings_of(model) for model in plan.judges.values()],
        "user": settings_of(plan.user)
        if isinstance(plan.user, Model)
        else getattr(plan.user, "__name__", None),
        "limits": {key: None if (value := getattr(options, key)) is None else float(value) for key in _SHOWN},
        "tool_kinds": dict(plan.kinds.marks),
        "environment": plan.rules.environment and plan.rules.environment.label,
        **(_commit(Path.cwd()) or _commit(home) or {"git_commit": None, "git_dirty": None}),
    }
    return {
        "name": results[0].run_name,
        "suites": list(dict.fromkeys(result.suite for result in results)),
        "models": list(dict.fromkeys(result.model for result in results)),
        "variants": list(dict.fromkeys(result.variant for result in results)),
        "repeats": options.repeats,
        "options": again,
        "config": config,
        "surroundings": surroundings(plan),
        "configured": [
            [row.variant, row.agent, *player.agent.configured]
            for player, row in cast.items()
            if isinstance(player, LoopPlayer) and player.agent.configured
        ],
    } | plan.origin


def outlines_of(options: Options, home: Path) -> dict[str, Outline]:
    """Of each variant that was made in Python."""
    variants: Mapping[str, Any] = options.agents or {NO_VARIANT: options.agent}
    made = {name: options.agent if isinstance(agent, Mapping) else agent for name, agent in variants.items()}
    ours = {name: agent for name, agent in made.items() if callable(agent) or isinstance(agent, Agent)}
    return {name: Outline(agent, home) for name, agent in ours.items()}


def surroundings(plan: Plan) -> dict[str, str]:
    """Hashes of what decides a verdict beside those of the cases and the agents."""
    user = model_hash(plan.user) if isinstance(plan.user, Model) else plan.user and code_of(plan.user)
    # A case's hash leaves out its recorded prompt, so that a baseline still guards it after an edit.
    prompts = {(a.result.suite, a.result.case_id): a.case.system_prompt for a in plan.attempts if a.player}
    hashed = {prompt: digest(prompt) for prompt in set(prompts.values())}
    return {
        "a case's system prompt has": digest(sorted((key, hashed[p]) for key, p in prompts.items() if p)),
        "its simulated user has": digest(user),
        "its environment has": digest(plan.rules.environment and plan.rules.environment.label),
        "its judge has": digest(sorted(str(model.name) for model in plan.judges.values())),
        "the tool kinds have": digest(dict(plan.kinds.marks), *plan.kinds.refusals.items()),
    }


def run_config(run_id: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    """`ws.run_config`. A run from before these were kept has only its options."""
    config = {"agents": [], "git_commit": None, "git_dirty": None} | settings.get("config", {})
    about = {key: settings.get(key) for key in ("name", "suites", "models", "variants")}
    return {"run_id": run_id, **about, "options": settings["options"] | config.pop("limits", {}), **config}


def _is_plain(agent: object) -> bool:
    values = agent.values() if isinstance(agent, Mapping) else [agent]
    return all(isinstance(value, str | int | float | None) for value in values)


def _commit(folder: Path) -> dict[str, Any] | None:
    command = ["git", "--no-optional-locks", "describe", "--always", "--dirty", "--abbrev=64", "--exclude=*"]
    try:
        said = subprocess.run(
            command, cwd=folder, capture_output=True, text=True, timeout=5, check=True
        ).stdout
    except (OSError, subprocess.SubprocessError):  # no git, or no repository
        return None
    commit, _, dirty = said.strip().partition("-")
    return {"git_commit": commit, "git_dirty": bool(dirty)}
