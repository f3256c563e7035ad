"""Planning runs that grade stored turns and replay nothing: `ws.score` and `ws.rescore`."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from pepe_nb.agents.agent import ResolvedAgent
from pepe_nb.agents.fingerprint import has_changed
from pepe_nb.agents.player import NO_MODEL, environment_for
from pepe_nb.checks.grading import asserts_nothing, models_needed
from pepe_nb.errors import PepeError
from pepe_nb.home import Home
from pepe_nb.jsonio import digest
from pepe_nb.notes import Note
from pepe_nb.runs.options import Options
from pepe_nb.runs.plan import (
    NOT_RUN,
    Attempt,
    Plan,
    case_columns,
    choose_judges,
    refuse_misspelt,
    run_columns,
    setup_hash,
    waiting,
)
from pepe_nb.runs.players import Players
from pepe_nb.runs.result import Result, unanswered
from pepe_nb.runs.resuming import continued, remembered
from pepe_nb.suites.case import Case, case_ids, earlier_of, recordings_hash, skip_reason
from pepe_nb.text import cleaned, hide, plural, shorten
from pepe_nb.tools.environment import ToolRules
from pepe_nb.traces.conversation import Conversation, as_one
from pepe_nb.traces.step import Step
from pepe_nb.traces.trace import Trace

Key = tuple[str, str]  # suite, case id
_CHANGED = "the case's prompt, history or agent has changed, so there is no stored reply to it"


def plan_score(
    home: Home, sources: Iterable[Trace | Conversation], case: Case | Mapping[str, Any], options: Options
) -> Plan:
    """A row for each trace or conversation, in the order given. Each counts as a case of its own."""
    if options.resume is not None:
        run_id, settings = home.history.find(options.resume)
        if "scored" not in settings:
            raise PepeError(f"Run {run_id} is a replay. Resume it with ws.run(resume={run_id!r}).")
        return continued(
            home, plan_score(home, sources, case, remembered(options, settings["options"])), run_id, settings
        )
    case = _as_case(case)
    run, columns = run_columns(options), case_columns(case, "")
    if "actions" in case.expect:
        case = case.model_copy(update={"tool_kinds": home.declared_kinds() | (case.tool_kinds or {})})
    attempts, seen = [], Counter[str]()
    for trace in map(whole, sources):
        seen[trace.id] += 1
        own: dict[str, Any] = {
            "case": shorten(trace.prompt or trace.id, 60),
            "case_id": "c" + digest(trace.id)[:11],
            "prompt": trace.prompt or "",
            "known_failure": False,
            "from_trace": None,
            "meta": cleaned(trace.meta),  # not the case's, which would describe another trace
            "agent": trace.agent or NO_MODEL,
            "model": trace.model or NO_MODEL,
            "agent_hash": digest(trace.agent, trace.model),
        }
        result = unanswered(
            Result(**run, **columns | own, suite="traffic", repeat=seen[trace.id]), case, NOT_RUN, "cancelled"
        )
        attempts.append(Attempt(case, result.but(trace_id=trace.id), stored=trace))
    if not attempts:
        raise PepeError("There are no traces to score. Check the filter that chose them.")
    refuse_misspelt(case, {name for one in attempts if one.stored for name in _tools_of(one.stored)})
    rules = ToolRules("recorded", home.kinds())
    judges = choose_judges([("", case)], Players(home, options, rules), options)
    plan = Plan(options, attempts, rules, judges, origin={"scored": case.expect})
    if asserts_nothing(case.expect):
        plan.notes.append(Note("score_without_checks"))
    plan.check_priced()
    return plan


def plan_rescore(home: Home, key: str | None, options: Options) -> Plan:
    """A stored run's turns under today's checks."""
    old_id, settings = home.history.find(key)
    if "scored" in settings:
        raise PepeError(f"Run {old_id} scored stored traces, and has no suite. Call ws.score again.")
    current: dict[Key, Case] = {}
    for suite in settings["suites"]:
        cases = home.suites.load(suite)
        current |= {(suite, case_id): case for case_id, case in zip(case_ids(cases), cases, strict=True)}
    before = [Result(**row) for row in home.history.results(old_id)]
    stored = {(old.suite, old.case_id): old for old in before}
    heirs = _heirs(stored, current)
    run = run_columns(options if options.name else replace(options, name=settings.get("name")))
    attempts, rules = [], ToolRules("recorded", home.kinds())
    edited = _edited_agents(home, settings)
    rewritten = {variant for variant, then in settings.get("outlines", ()) if has_changed(then, home.path)}
    for old in before:
        if heir := heirs.get((old.suite, old.case_id)):
            case = current[heir]
            result = old.but(**run, **case_columns(case, heir[1]))
            if result.case_hash != old.case_hash:  # the extra tries were graded by other checks
                result = result.but(flaky=False, retries=[])
            if not (heir[1] == old.case_id or _same_question(old, case)):
                attempts.append(Attempt(case, unanswered(result, case, _CHANGED)))
            else:
                agent_edited = old.variant in rewritten or (old.variant, old.agent) in edited
                attempts.append(_regrading(home, result, case, rules, agent_edited))
    if not attempts:
        raise PepeError(f"None of run {old_id}'s cases is still in its suite. Start a new run.")
    plan = Plan(options, attempts, rules)
    kept = ("options", "config", "repeats", "configured", "outlines")
    plan.origin = {key: settings[key] for key in kept if key in settings}
    plan.origin["rescored_from"] = settings.get("rescored_from", old_id)
    if options.judge_model is not None:
        judged = (
            (attempt.result.suite, attempt.case) for attempt in attempts if models_needed(attempt.case.expect)
        )
        plan.judges = choose_judges(judged, Players(home, options, rules), options)
        plan.check_priced()
    if gone := len(stored) - len(heirs):
        plan.notes.append(Note("rescore_cases_gone", cases=plural(gone, "case")))
    chose_some = settings["options"]["cases"] or settings["options"].get("meta")
    if not chose_some and (new := len(current) - len(heirs)):
        plan.notes.append(Note("rescore_cases_new", cases=plural(new, "newer case")))
    return plan


def whole(source: Trace | Conversation) -> Trace:
    return as_one(source.turns, source.id) if isinstance(source, Conversation) else source


def _tools_of(trace: Trace) -> list[str]:
    return [*trace.tools, *trace.tool_schemas]


def _as_case(given: Any) -> Case:
    if isinstance(given, Case):
        return given
    if not isinstance(given, Mapping):
        raise PepeError('Give a pn.Case, or the checks themselves, such as {"contains": ["refund"]}.')
    return Case(**{"prompt": "traffic"} | (dict(given) if "expect" in given else {"expect": given}))


def _heirs(stored: dict[Key, Result], current: dict[Key, Case]) -> dict[Key, Key]:
    """Today's case for each stored one: itself, or a new one with its prompt or its name."""
    heirs = {key: key for key in stored if key in current}
    unclaimed = {key for key in current if key not in stored}
    alike: dict[tuple[str, str, str], deque[Key]] = defaultdict(deque)
    for key in filter(unclaimed.__contains__, current):
        alike[key[0], "prompt", current[key].prompt].append(key)
        alike[key[0], "case", current[key].name].append(key)
    for by in ("prompt", "case"):
        for key, old in stored.items():
            candidates = alike[old.suite, by, getattr(old, by)]
            while key not in heirs and candidates:
                if (heir := candidates.popleft()) in unclaimed:
                    heirs[key] = heir
                    unclaimed.remove(heir)
    return heirs


def _same_question(old: Result, case: Case) -> bool:
    """Whether the case would have its old id under its old name."""
    return old.case_id.startswith(case_ids([case.model_copy(update={"name": old.case})])[0])


def _edited_agents(home: Home, settings: Mapping[str, Any]) -> set[tuple[str, str]]:
    """The variant and name of each agent of the run that the config no longer has as it was."""
    edited = set()
    for variant, name, handle, was in settings.get("configured", ()):
        try:
            now = ResolvedAgent.of(home.config().agent(handle)).configured
        except PepeError:
            now = None
        if now != (handle, was):
            edited.add((variant, name))
    return edited


def _regrading(home: Home, result: Result, case: Case, rules: ToolRules, agent_edited: bool) -> Attempt:
    if skip_reason(case):
        return Attempt(case, waiting(result, case))
    if result.trace_id is None:
        if result.unfinished and result.error:
            return Attempt(case, unanswered(result, case, result.error, result.status))
        why = "it was skipped" if result.status == "skipped" else "its turn was deleted"
        return Attempt(case, unanswered(result, case, f"{why}, so there is no stored reply"))
    standing = result.checks if result.status in ("passed", "failed") else []
    trace = whole(home.traces.find(result.trace_id))
    refuse_misspelt(case, _tools_of(trace))
    if changed := "the agent" if agent_edited else _changed_since(result, trace, case, rules):
        why = f"{changed} changed since the run, so its stored reply proves nothing. Run the case again"
        return Attempt(case, unanswered(result, case, why).but(trace_id=trace.id))
    # Until it is graded the row still names its trace, so that deleting the first run leaves that.
    return Attempt(case, replace(waiting(result, case), trace_id=trace.id), stored=trace, standing=standing)


def _changed_since(result: Result, trace: Trace, case: Case, rules: ToolRules) -> str | None:
    """What the agent was given then, and would not be given now. A recording that was added is no change."""
    if result.setup_hash not in (None, setup_hash(case)):
        return "the case's system prompt or tools"
    told = [
        [call.text or "" for said in earlier for call in said.calls]
        for earlier in (trace.earlier, earlier_of(case))
    ]
    if hide(told[0]) != hide(told[1]):
        return "the case's context"
    kept = recordings_hash(case)
    if any(step.kind == "state" and step.data.get("recordings") != kept for step in trace.steps):
        return "the case's recorded actions"
    if not any(call.cached for call in trace.calls):
        return None
    today = environment_for(case, rules)
    for name in {call.name or "" for call in trace.calls}:
        today.know(name, trace.tool_kinds.get(name), trace.tool_schemas.get(name, {}))
    for call in trace.calls:
        if call.cached:
            with today.call(again := Step("tool", call.name, args=call.args)):
                if hide(again.text) != hide(call.text):
                    return f"the recorded result of {call.name}"
    return None
