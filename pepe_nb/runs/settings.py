"""What is stored with a run: what a resume needs, and what a reader needs to repeat it."""

import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pepe_nb.agents.introspect import code_of
from pepe_nb.jsonio import digest
from pepe_nb.models.model import Model, model_hash, settings_of
from pepe_nb.runs.options import listed
from pepe_nb.runs.plan import Plan

_KEPT = ("cases", "repeats", "cache", "allow_tools", "tool_results", "confirm", "max_turns", "name")
_SHOWN = ("concurrency", "timeout", "max_cost", "max_tokens_total")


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
    } | plan.origin


def surroundings(plan: Plan) -> dict[str, str]:
    """Hashes of what decides a verdict beside those of the cases and the agents."""
    user = model_hash(plan.user) if isinstance(plan.user, Model) else plan.user and code_of(plan.user)
    # A case's hash leaves out its recorded prompt, so that a baseline still guards it after an edit.
    prompts = {(a.result.suite, a.result.case_id): a.case.system_prompt for a in plan.attempts if a.player}
    hashed = {prompt: digest(prompt) for prompt in set(prompts.values())}
    return {
        "a case's system prompt has": digest(sorted((key, hashed[p]) for key, p in prompts.items() if p)),
        "its simulated user has": digest(user),
        "its judge has": digest(sorted(str(model.name) for model in plan.judges.values())),
        "the tool kinds have": digest(dict(plan.kinds.marks)),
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
