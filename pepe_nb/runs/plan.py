"""Working out a whole run before any request is made."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from pepe_nb.agents.player import Player, Scene
from pepe_nb.checks.grading import PHRASE_KEYS, Verdict, asserts_nothing, models_needed
from pepe_nb.checks.kinds import ToolKinds
from pepe_nb.errors import PepeError, unknown
from pepe_nb.home import Home
from pepe_nb.models.client import started
from pepe_nb.models.model import Model, has_price, secrets_of
from pepe_nb.runs.casting import Casting
from pepe_nb.runs.options import Options, listed
from pepe_nb.runs.result import NO_VARIANT, Result
from pepe_nb.runs.scoring import unanswered
from pepe_nb.suites.case import Case, case_hash, case_ids, meta_of, recorded_tools, skip_reason
from pepe_nb.suites.files import suite_name
from pepe_nb.suites.table import written_as_list
from pepe_nb.text import clean, plural, shorten
from pepe_nb.traces.trace import Trace, new_id

NOT_RUN = "not run: the run was stopped first"
Chosen = list[tuple[str, str, Case]]  # suite, case id, case


@dataclass(slots=True)
class Attempt:
    """One row of a run, and where its turns come from: a player, or the store.

    Attributes:
        standing: Verdicts already given on the stored turns.
    """

    case: Case
    result: Result
    player: Player | None = None
    stored: Trace | None = None
    standing: Sequence[Verdict] = ()

    @property
    def due(self) -> bool:
        return self.result.unfinished and (self.player is not None or self.stored is not None)


@dataclass
class Plan:
    """Every attempt of a run, in the order variant, model, suite, case, repeat.

    Attributes:
        judges: By the name that a check gives; None for those that give none.
        origin: What is stored with a run that grades stored turns.
        regressed: Whether a failed row is worth confirming.
    """

    options: Options
    attempts: list[Attempt]
    kinds: ToolKinds
    judges: dict[str | None, Model] = field(default_factory=dict)
    user: Model | Callable[..., Any] | None = None
    notes: list[str] = field(default_factory=list)
    origin: dict[str, Any] = field(default_factory=dict)
    regressed: Callable[[dict[str, Any]], bool] = lambda row: True

    @property
    def run_id(self) -> str:
        return self.attempts[0].result.run_id

    @property
    def results(self) -> list[Result]:
        return [attempt.result for attempt in self.attempts]

    def secrets(self) -> list[str]:
        players = {attempt.player for attempt in self.attempts if attempt.player}
        keys = [key for player in players for key in player.secrets()]
        return keys + [key for model in self.helpers() for key in secrets_of(model)]

    def start_models(self) -> None:
        """Download and load any local models. It blocks, and counts against no case's deadline."""
        for player in {attempt.player for attempt in self.attempts if attempt.player and attempt.due}:
            player.start()
        self.judges = {name: started(model) for name, model in self.judges.items()}
        if isinstance(self.user, Model):
            self.user = started(self.user)

    def check_priced(self) -> None:
        if self.options.max_cost is None:
            return
        models = {attempt.player.model for attempt in self.attempts if attempt.player}
        for model in (*models, *self.helpers()):
            if model and not has_price(model):
                raise PepeError(
                    f"max_cost needs prices, and {model.name} has none. "
                    "Give it input_price and output_price, or use max_tokens_total."
                )

    def helpers(self) -> list[Model]:
        """The models that take part beside the agents'."""
        return [*self.judges.values(), *([self.user] if isinstance(self.user, Model) else [])]


def plan_run(home: Home, options: Options, unsaved: dict[str, list[Case]] | None = None) -> Plan:
    """Check everything that can be checked, and list the attempts. Nothing is stored or sent to a model.

    Args:
        unsaved: Cases by suite name, to run in place of those in files.
    """
    if options.resume is not None:
        from pepe_nb.runs.resuming import plan_resumed

        return plan_resumed(home, options)
    notes: list[str] = []
    chosen = _choose(unsaved or _load(home, options, notes), options)
    live = [(suite, key, case) for suite, key, case in chosen if not skip_reason(case)]
    if not live:
        raise PepeError('Every case is skipped, so there is nothing to pass. Take "skip" off one of them.')
    casting, kinds = Casting(home, options), home.kinds()
    roles: dict[object, list[Case]] = {}
    for _, _, case in live:
        roles.setdefault(casting.role(case), []).append(case)
    run = run_columns(options)
    described = [case_columns(case, key) for _, key, case in chosen]
    attempts = []
    variants: Mapping[str, Any] = options.agents or {NO_VARIANT: options.agent}
    for variant, agent in variants.items():
        labels = Counter[str]()
        for model in listed(options.models) or [None]:
            players = {role: casting.player(agent, model, cases) for role, cases in roles.items()}
            labels.update({player.label for player in players.values()})
            for role, player in players.items():
                notes += player.check([Scene(case, 1, options.tool_results, kinds) for case in roles[role]])
            cast = {role: _player_columns(player) for role, player in players.items()}
            for (suite, _, case), columns in zip(chosen, described, strict=True):
                # A skipped case may name an agent that is not there.
                role = casting.role(case) if casting.role(case) in players else next(iter(players))
                first = Result(**run, **columns, **cast[role], suite=suite, variant=variant, repeat=1)
                first = waiting(first, case)
                attempts += [
                    Attempt(case, first if repeat == 1 else first.but(repeat=repeat), players[role])
                    for repeat in range(1, options.repeats + 1)
                ]
        if (twice := labels.most_common(1)[0])[1] > 1:
            raise PepeError(f"Two models would both be labelled {twice[0]!r}. Give each its own name=.")
    judges = choose_judges(((suite, case) for suite, _, case in live), casting, options)
    plan = Plan(options, attempts, kinds, judges, _user(options, casting))
    plan.notes = list(dict.fromkeys(casting.notes + notes + _case_notes(live, options)))
    plan.check_priced()
    return plan


def waiting(result: Result, case: Case) -> Result:
    """A row as it stands until it is done."""
    if why := skip_reason(case):
        return unanswered(result, case, why, "skipped")
    return unanswered(result, case, NOT_RUN, "cancelled")


def run_columns(options: Options) -> dict[str, Any]:
    """The part of a result that describes a new run."""
    name = None if options.name is None else clean(str(options.name))
    return {"run_id": new_id()[:12], "at": time.time(), "run_name": name}


def case_columns(case: Case, case_id: str) -> dict[str, Any]:
    """The part of a result that describes its case."""
    return {
        "case": clean(case.name),
        "case_id": case_id,
        "prompt": clean(case.prompt),
        "recorded": case.recorded and clean(case.recorded),
        "recorded_tools": recorded_tools(case),
        "case_hash": case_hash(case),
        "known_failure": bool(case.known_failure),
        "meta": meta_of(case),
    }


def choose_judges(
    cases: Iterable[tuple[str, Case]], casting: Casting, options: Options
) -> dict[str | None, Model]:
    judges: dict[str | None, Model] = {}
    for suite, case in cases:
        for name in models_needed(case.expect):
            if name is None and options.judge_model is None:
                where = f"Suite {suite!r}, case {shorten(case.name, 60)!r}: its" if suite else "The"
                raise PepeError(
                    f"{where} judge names no model. "
                    'Write {"rubric": ..., "model": ...}, or pass judge_model= (--judge-model).'
                )
            if name not in judges:
                model = casting.model(name or options.judge_model)
                judges[name] = model if model.temperature is not None else replace(model, temperature=0)
    return judges


def _player_columns(player: Player) -> dict[str, Any]:
    return {"agent": player.name, "agent_hash": player.fingerprint(), "model": player.label}


def _user(options: Options, casting: Casting) -> Model | Callable[..., Any] | None:
    if isinstance(options.user, str | Model):
        return casting.model(options.user)
    if options.user is not None and not callable(options.user):
        raise PepeError(f"user is a model or a function of the messages, not {type(options.user).__name__}.")
    return options.user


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


def _choose(suites: Mapping[str, list[Case]], options: Options) -> Chosen:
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


def _case_notes(chosen: Chosen, options: Options) -> list[str]:
    kinds: dict[str, Callable[[Case], bool]] = {
        "with no checks, which any reply passes": lambda case: asserts_nothing(case.expect),
        "with a list written as one phrase (remove its outer quotes)": lambda case: any(
            isinstance(phrase := case.expect.get(key), str) and written_as_list(phrase) for key in PHRASE_KEYS
        ),
    }
    if options.tool_results != "live":
        kinds["with no recorded tool results (promote with keep_tool_results=True)"] = lambda case: (
            case.tool_results is None and bool(recorded_tools(case))
        )
    if options.user is not None:
        kinds["of a single turn, in which user= has no part"] = lambda case: not case.is_conversation
    notes = []
    for kind, applies in kinds.items():
        if names := [shorten(case.name, 40) for _, _, case in chosen if applies(case)]:
            some = ", ".join(map(repr, names[:3])) + (", ..." if len(names) > 3 else "")
            notes.append(f"{plural(len(names), 'case')} {kind}: {some}")
    return notes
