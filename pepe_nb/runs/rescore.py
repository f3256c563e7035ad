"""Planning runs that grade stored turns and replay nothing: `ws.score` and `ws.rescore`."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from pepe_nb.agents.player import NO_MODEL
from pepe_nb.checks.grading import asserts_nothing, models_needed
from pepe_nb.errors import PepeError
from pepe_nb.home import Home
from pepe_nb.jsonio import digest
from pepe_nb.runs.casting import Casting
from pepe_nb.runs.options import Options
from pepe_nb.runs.plan import NOT_RUN, Attempt, Plan, case_columns, choose_judges, run_columns, waiting
from pepe_nb.runs.result import Result
from pepe_nb.runs.resuming import continued, remembered
from pepe_nb.runs.scoring import unanswered
from pepe_nb.suites.case import Case, case_ids, skip_reason
from pepe_nb.text import cleaned, plural, shorten
from pepe_nb.traces.conversation import Conversation, as_one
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
    judges = choose_judges([("", case)], Casting(home, options), options)
    plan = Plan(options, attempts, home.kinds(), judges, origin={"scored": case.expect})
    if asserts_nothing(case.expect):
        plan.notes.append("There are no checks, so any reply passes.")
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
    attempts = []
    for old in before:
        if heir := heirs.get((old.suite, old.case_id)):
            case = current[heir]
            result = old.but(**run, **case_columns(case, heir[1]))
            if result.case_hash != old.case_hash:  # the extra tries were graded by other checks
                result = result.but(flaky=False, retries=[])
            same = heir[1] == old.case_id or _same_question(old, case)
            attempts.append(
                _regrading(home, result, case) if same else Attempt(case, unanswered(result, case, _CHANGED))
            )
    if not attempts:
        raise PepeError(f"None of run {old_id}'s cases is still in its suite. Start a new run.")
    plan = Plan(options, attempts, home.kinds())
    plan.origin = {key: settings[key] for key in ("options", "config", "repeats") if key in settings}
    plan.origin["rescored_from"] = settings.get("rescored_from", old_id)
    if options.judge_model is not None:
        judged = (
            (attempt.result.suite, attempt.case) for attempt in attempts if models_needed(attempt.case.expect)
        )
        plan.judges = choose_judges(judged, Casting(home, options), options)
        plan.check_priced()
    if gone := len(stored) - len(heirs):
        plan.notes.append(f"Left out {plural(gone, 'case')} that the suite no longer has.")
    if not settings["options"]["cases"] and (new := len(current) - len(heirs)):
        plan.notes.append(
            f"Left out {plural(new, 'newer case')} with no stored reply; run the suite for those."
        )
    return plan


def whole(source: Trace | Conversation) -> Trace:
    return as_one(source.turns, source.id) if isinstance(source, Conversation) else source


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


def _regrading(home: Home, result: Result, case: Case) -> Attempt:
    if skip_reason(case):
        return Attempt(case, waiting(result, case))
    if result.trace_id is None:
        status = "error" if result.status == "skipped" else result.status
        return Attempt(
            case,
            unanswered(result, case, result.error or "it was skipped, so there is no stored reply", status),
        )
    standing = [] if result.status == "error" else result.checks
    trace = whole(home.traces.find(result.trace_id))
    # Until it is graded the row still names its trace, so that deleting the first run leaves that.
    return Attempt(case, replace(waiting(result, case), trace_id=trace.id), stored=trace, standing=standing)
