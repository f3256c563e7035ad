"""Working out a whole run before any request is made."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from pepe_nb.agents.loop import LoopPlayer
from pepe_nb.agents.player import Player
from pepe_nb.checks.grading import PHRASE_KEYS, Verdict, asserts_nothing, models_needed
from pepe_nb.checks.tools import misspelt
from pepe_nb.errors import PepeError, unknown
from pepe_nb.home import Home
from pepe_nb.jsonio import digest
from pepe_nb.models.client import started
from pepe_nb.models.model import Model, has_price, secrets_of
from pepe_nb.notes import Note
from pepe_nb.runs.options import Options, listed
from pepe_nb.runs.players import Players
from pepe_nb.runs.result import NO_VARIANT, Result, unanswered
from pepe_nb.suites.case import Case, case_hash, case_ids, meta_of, prompts_of, recorded_tools, skip_reason
from pepe_nb.suites.cells import written_as_list
from pepe_nb.suites.files import suite_name
from pepe_nb.text import clean, shorten
from pepe_nb.tools.copies import as_environment
from pepe_nb.tools.environment import ToolRules
from pepe_nb.tools.kinds import ToolKinds
from pepe_nb.traces.step import as_text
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
        origin: What is stored with a run that is no plain replay of suites.
        regressed: Whether a failed row is worth confirming.
        extra_tries: How many more it may then get.
    """

    options: Options
    attempts: list[Attempt]
    rules: ToolRules
    judges: dict[str | None, Model] = field(default_factory=dict)
    user: Model | Callable[..., Any] | None = None
    notes: list[Note] = field(default_factory=list)
    origin: dict[str, Any] = field(default_factory=dict)
    regressed: Callable[[dict[str, Any]], bool] = lambda row: True
    extra_tries: int = 0

    @property
    def kinds(self) -> ToolKinds:
        return self.rules.kinds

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

    def model_calls(self) -> tuple[int, int]:
        """The fewest model calls that it takes, and how many if each expected tool adds one."""
        cases = [attempt.case for attempt in self.attempts if attempt.due]
        least = sum(len(prompts_of(case)) + len(models_needed(case.expect)) for case in cases)
        return least, least + sum(len(recorded_tools(case)) for case in cases)

    def helpers(self) -> list[Model]:
        """The models that take part beside the agents'."""
        return [*self.judges.values(), *([self.user] if isinstance(self.user, Model) else [])]


def plan_run(home: Home, options: Options, unsaved: dict[str, list[Case]] | None = None) -> Plan:
    """Check everything that can be checked, and list the attempts. Nothing is stored or sent to a model.

    Args:
        unsaved: Cases by suite name, to run in place of those in files.
    """
    notes: list[Note] = []
    chosen = _choose(unsaved or _load(home, options, notes), options)
    live = [(suite, key, case) for suite, key, case in chosen if not skip_reason(case)]
    if not live:
        raise PepeError('Every case is skipped, so there is nothing to pass. Take "skip" off one of them.')
    rules = ToolRules(options.tool_results, home.kinds(), as_environment(options.environment))
    players = Players(home, options, rules)
    groups: dict[object, list[Case]] = {}
    for _, _, case in live:
        groups.setdefault(players.own_agent(case), []).append(case)
    run = run_columns(options)
    described = [case_columns(case, key) for _, key, case in chosen]
    attempts = []
    variants: Mapping[str, Any] = options.agents or {NO_VARIANT: options.agent}
    for variant, agent in variants.items():
        labels = Counter[str]()
        for model in listed(options.models) or [None]:
            playing: dict[object, tuple[Player, dict[str, Any]]] = {}
            for own, cases in groups.items():
                player = players.player(agent, model, cases)
                notes += player.check(cases, rules)
                tools = [tool["name"] for tool in player.settings().get("tools", []) if "name" in tool]
                for case in cases:
                    refuse_misspelt(case, tools)
                playing[own] = player, _player_columns(player)
            labels.update({player.label for player, _ in playing.values()})
            anyone = next(iter(playing.values()))  # a skipped case may name an agent that is not there
            for (suite, _, case), columns in zip(chosen, described, strict=True):
                player, who = playing.get(players.own_agent(case), anyone)
                first = waiting(Result(**run, **columns, **who, suite=suite, variant=variant, repeat=1), case)
                first.setup_hash = setup_hash(case) if _plays_as_recorded(player) else None
                attempts.append(Attempt(case, first, player))
                for repeat in range(2, options.repeats + 1):
                    attempts.append(Attempt(case, first.but(repeat=repeat), player))
        label, times = labels.most_common(1)[0]
        if times > 1:
            raise PepeError(f"Two models would both be labelled {label!r}. Give each its own name=.")
    judges = choose_judges(((suite, case) for suite, _, case in live), players, options)
    plan = Plan(options, attempts, rules, judges, _user(options, players))
    plan.notes = list(dict.fromkeys([*players.notes, *notes, *_case_notes(live, rules)]))
    plan.origin = {"trial": True} if unsaved else {}
    plan.extra_tries = _extra_tries(options.confirm, len(attempts))
    plan.check_priced()
    return plan


def _extra_tries(confirm: int, attempts: int) -> int:
    """Enough that an agent which slips once in 20 tries has under 1 run in 100 with a confirmed failure."""
    tries = confirm + 1
    while confirm and 20**tries < 100 * attempts:
        tries += 1
    return tries - 1


def refuse_misspelt(case: Case, tools: Iterable[str]) -> None:
    """A check that forbids what can't occur would never fail."""
    for key in ("not_contains", "tool_not_called"):
        if written_as_list(case.expect.get(key)):
            raise PepeError(
                f"Case {shorten(case.name, 60)!r}: {key} has a list written as one phrase, so it could never "
                "fail. Remove the outer quotes or, if that is the phrase, put it in a list."
            )
    if "tool_not_called" in case.expect:
        on_offer = {*tools, *(case.tool_schemas or ()), *recorded_tools(case)}
        if why := misspelt(case.expect, on_offer):
            raise PepeError(f"Case {shorten(case.name, 60)!r}: {why}")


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
        "from_trace": case.from_trace,
    }


def choose_judges(
    cases: Iterable[tuple[str, Case]], players: Players, options: Options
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
                model = players.model(name or options.judge_model)
                judges[name] = model if model.temperature is not None else replace(model, temperature=0)
    return judges


def setup_hash(case: Case) -> str:
    return digest(case.system_prompt, case.tool_schemas)


def _plays_as_recorded(player: Player) -> bool:
    return isinstance(player, LoopPlayer) and (player.agent.recorded_prompt or player.agent.recorded_tools)


def _player_columns(player: Player) -> dict[str, Any]:
    return {"agent": player.name, "agent_hash": player.fingerprint(), "model": player.label}


def _user(options: Options, players: Players) -> Model | Callable[..., Any] | None:
    if isinstance(options.user, str | Model):
        return players.model(options.user)
    if options.user is not None and not callable(options.user):
        raise PepeError(f"user is a model or a function of the messages, not {type(options.user).__name__}.")
    return options.user


def cases_chosen(home: Home, options: Options) -> list[tuple[str, Case]]:
    """With their ids."""
    return [(case_id, case) for _, case_id, case in _choose(_load(home, options, []), options)]


def _load(home: Home, options: Options, notes: list[Note]) -> dict[str, list[Case]]:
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
        notes.append(Note("run_empty_suite", repr(name)))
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
    for key, values in (options.meta or {}).items():
        chosen = _with_meta(chosen, key, values)
    if not chosen:
        raise PepeError("There are no cases to run. Name a suite that has some.")
    return chosen


def _with_meta(chosen: Chosen, key: str, values: Any) -> Chosen:
    """The cases whose field has, or lists, one of these values. A command line gives 7 as "7"."""
    fields = [meta_of(case) for _, _, case in chosen]
    if not any(key in meta for meta in fields):
        raise PepeError(f"meta: {unknown('field', key, {name for meta in fields for name in meta})}")
    held = [set(map(as_text, listed(meta.get(key)))) for meta in fields]
    wanted = set(map(as_text, listed(values)))
    if not any(wanted & own for own in held):
        raise PepeError(f"meta: {unknown(key, min(wanted, default=''), set().union(*held))}")
    return [one for one, own in zip(chosen, held, strict=True) if wanted & own]


def _case_notes(chosen: Chosen, rules: ToolRules) -> Iterator[Note]:
    for _, _, case in chosen:
        phrases = (case.expect.get(key) for key in PHRASE_KEYS)
        applies = {
            "run_without_checks": asserts_nothing(case.expect),
            "run_list_as_phrase": any(isinstance(text, str) and written_as_list(text) for text in phrases),
            "run_needs_environment": bool(case.expect.get("state")) and not rules.environment,
            "run_without_recordings": rules.tool_results in ("recorded", "safe")
            and case.tool_results is None
            and bool(recorded_tools(case)),
        }
        yield from (Note(code, repr(shorten(case.name, 40))) for code in applies if applies[code])
