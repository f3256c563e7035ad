"""Working out a whole run before any request is made."""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from pepe_nb.agents.loop import LoopPlayer
from pepe_nb.agents.player import Player, Scene
from pepe_nb.checks.grading import PHRASE_KEYS, assertions_of, asserts_nothing
from pepe_nb.errors import PepeError, unknown
from pepe_nb.home import Home
from pepe_nb.models.client import started
from pepe_nb.models.model import Model
from pepe_nb.runs.casting import Casting
from pepe_nb.runs.judge import judge_named_by
from pepe_nb.runs.options import Options, listed
from pepe_nb.runs.result import Result
from pepe_nb.runs.scoring import unanswered
from pepe_nb.suites.case import Case, case_hash, case_ids, recorded_tools
from pepe_nb.suites.files import suite_name
from pepe_nb.suites.table import written_as_list
from pepe_nb.text import clean, plural, shorten
from pepe_nb.traces.trace import new_id

NOT_RUN = "not run: the run was stopped first"
Chosen = list[tuple[str, str, Case]]  # suite, case id, case


@dataclass(slots=True)
class Attempt:
    case: Case
    question: Scene
    player: Player
    result: Result


@dataclass
class Plan:
    """Every attempt of a run, in the order model, suite, case, repeat."""

    options: Options
    attempts: list[Attempt]
    judges: dict[str | None, Model]
    notes: list[str]

    @property
    def run_id(self) -> str:
        return self.attempts[0].result.run_id

    @property
    def results(self) -> list[Result]:
        return [attempt.result for attempt in self.attempts]

    def settings(self) -> dict[str, Any]:
        """What is stored with the run. Python objects can't be, so a resume is given those again."""
        options = self.options
        names = {key: getattr(options, key) for key in ("agent", "judge_model")}
        again: dict[str, Any] = {key: value for key, value in names.items() if isinstance(value, str)}
        if all(isinstance(model, str) for model in listed(options.models)):
            again["models"] = options.models
        kept = ("cases", "repeats", "cache", "allow_tools", "tool_results")
        return {
            "suites": list(dict.fromkeys(result.suite for result in self.results)),
            "models": list(dict.fromkeys(result.model for result in self.results)),
            "repeats": options.repeats,
            "options": again | {key: getattr(options, key) for key in kept},
        }

    def start_models(self) -> None:
        """Download and load any local models. It blocks, and counts against no case's deadline."""
        for player in {attempt.player for attempt in self.attempts if attempt.result.unfinished}:
            if isinstance(player, LoopPlayer):
                player.model = started(player.model)
        self.judges = {name: started(model) for name, model in self.judges.items()}


def plan_run(home: Home, options: Options, unsaved: dict[str, list[Case]] | None = None) -> Plan:
    """Check everything that can be checked, and list the attempts. Nothing is stored or sent to a model.

    Args:
        unsaved: Cases by suite name, to run in place of those in files.
    """
    if options.resume is not None:
        return _resumed(home, options)
    notes: list[str] = []
    chosen = _choose(unsaved or _load(home, options, notes), options)
    casting = Casting(home, options)
    by_agent: dict[str | None, list[Case]] = {}
    for _, _, case in chosen:
        by_agent.setdefault(case.agent, []).append(case)
    run_id, at = new_id()[:12], time.time()
    attempts, labels = [], Counter[str]()
    for model in listed(options.models) or [None]:
        players = {name: casting.player(name, model, cases) for name, cases in by_agent.items()}
        hashes = {name: player.fingerprint() for name, player in players.items()}
        labels.update({player.label for player in players.values()})
        for suite, case_id, case in chosen:
            player = players[case.agent]
            first = Result(
                run_id=run_id,
                at=at,
                suite=suite,
                agent=player.name,
                agent_hash=hashes[case.agent],
                model=player.label,
                repeat=1,
                **case_columns(case, case_id),
            )
            first = unanswered(first, case, NOT_RUN, "cancelled")
            for repeat in range(1, options.repeats + 1):
                result = first if repeat == 1 else replace(first, repeat=repeat)
                attempts.append(Attempt(case, _question(case, repeat, options), player, result))
    label, count = labels.most_common(1)[0]
    if count > 1:
        raise PepeError(f"Two models would both be labelled {label!r}. Give each its own name=.")
    _check_priced(attempts, options)
    judges = _judges(chosen, casting, options)
    return Plan(options, attempts, judges, casting.notes + notes + _case_notes(chosen, options))


def case_columns(case: Case, case_id: str) -> dict[str, Any]:
    """The part of a result that describes its case."""
    return {
        "case": clean(case.name),
        "case_id": case_id,
        "prompt": clean(case.prompt),
        "recorded": case.recorded and clean(case.recorded),
        "recorded_tools": recorded_tools(case),
        "case_hash": case_hash(case),
    }


def _load(home: Home, options: Options, notes: list[str]) -> dict[str, list[Case]]:
    named = options.suite is not None
    suites = {
        name: home.suites.load(name)
        for name in map(suite_name, listed(options.suite) if named else home.suites.paths())
    }
    for name in (name for name, cases in suites.items() if not cases):
        if named:
            raise PepeError(
                f"Suite {name!r} has no cases, so there is nothing to pass. Promote a trace into it."
            )
        notes.append(f"Suite {name!r} has no cases.")
    return suites


def _choose(suites: dict[str, list[Case]], options: Options) -> Chosen:
    chosen = [
        (suite, case_id, case)
        for suite, cases in suites.items()
        for case_id, case in zip(case_ids(cases), cases, strict=True)
    ]
    if options.cases is not None:
        wanted = set(listed(options.cases))
        if missing := wanted - {key for _, case_id, case in chosen for key in (case_id, case.name)}:
            raise PepeError(unknown("case", str(missing.pop()), (case.name for _, _, case in chosen)))
        chosen = [(suite, case_id, case) for suite, case_id, case in chosen if wanted & {case_id, case.name}]
    if not chosen:
        raise PepeError("There are no cases to run. Name a suite that has some.")
    return chosen


def _question(case: Case, repeat: int, options: Options) -> Scene:
    return Scene(case, repeat, options.tool_results)


def _judges(chosen: Chosen, casting: Casting, options: Options) -> dict[str | None, Model]:
    judges = {}
    for suite, _, case in chosen:
        for name in (judge_named_by(wanted) for key, wanted in assertions_of(case.expect) if key == "judge"):
            if name is None and options.judge_model is None:
                raise PepeError(
                    f"Suite {suite!r}, case {shorten(case.name, 60)!r}: its judge names no model. "
                    'Write {"rubric": ..., "model": ...}, or pass judge_model= (--judge-model).'
                )
            judges[name] = casting.model(name or options.judge_model)
    return judges


def _check_priced(attempts: list[Attempt], options: Options) -> None:
    if options.max_cost is None:
        return
    for player in {attempt.player for attempt in attempts}:
        if isinstance(player, LoopPlayer) and None in (player.model.input_price, player.model.output_price):
            raise PepeError(
                f"max_cost needs prices, and {player.label} has none. "
                "Give it input_price and output_price, or use max_tokens_total."
            )


def _case_notes(chosen: Chosen, options: Options) -> list[str]:
    kinds: dict[str, Callable[[Case], bool]] = {
        "with no checks, which any reply passes": lambda case: asserts_nothing(case.expect),
        "with a list written as one phrase (remove its outer quotes)": lambda case: any(
            isinstance(phrase := case.expect.get(key), str) and written_as_list(phrase) for key in PHRASE_KEYS
        ),
    }
    if options.tool_results == "recorded":
        kinds["with no recorded tool results (promote with keep_tool_results=True)"] = lambda case: (
            case.tool_results is None and bool(recorded_tools(case))
        )
    notes = []
    for kind, applies in kinds.items():
        if names := [shorten(case.name, 40) for _, _, case in chosen if applies(case)]:
            some = ", ".join(map(repr, names[:3])) + (", ..." if len(names) > 3 else "")
            notes.append(f"{plural(len(names), 'case')} {kind}: {some}")
    return notes


def _resumed(home: Home, options: Options) -> Plan:
    run_id, settings = home.history.find(options.resume)
    if "rescored_from" in settings:
        raise PepeError(f"Run {run_id} is a rescore. Resume {settings['rescored_from']}, which it came from.")
    stored = {"suite": settings["suites"]} | settings["options"]
    defaults = Options()
    unchanged = {
        key: value for key, value in stored.items() if getattr(options, key) == getattr(defaults, key)
    }
    refusal = f"Can't resume run {run_id}:"
    try:
        plan = plan_run(home, replace(options, resume=None, **unchanged))
    except PepeError as error:
        raise PepeError(
            f"{refusal} {error}\nAn agent or model made in Python must be passed again."
        ) from None
    if plan.options.tool_results != stored["tool_results"]:
        raise PepeError(f"{refusal} it used tool_results={stored['tool_results']!r}.")
    before = [Result(**row) for row in home.history.results(run_id)]
    for what, fields in (
        ("its models or repeats have", ("model", "repeat")),
        ("its cases have", ("suite", "case_id", "case_hash")),
        ("the agent or its model has", ("suite", "case_id", "model", "repeat", "agent", "agent_hash")),
    ):
        old, new = (
            {tuple(getattr(row, key) for key in fields) for row in rows} for rows in (before, plan.results)
        )
        if old != new:
            raise PepeError(
                f"{refusal} {what} changed since, so the results would not belong together. Start a new run."
            )
    by_key = {attempt.result.key: attempt for attempt in plan.attempts}
    plan.attempts = [replace(by_key[result.key], result=result) for result in before]
    plan.options = replace(plan.options, resume=run_id)
    return plan
