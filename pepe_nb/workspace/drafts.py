"""Drafting cases with what only a home knows: its labels, its marks and the rest of an agent's traffic."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from weakref import WeakKeyDictionary

from pepe_nb.checks.actions import done
from pepe_nb.checks.base import Setting, Verdict
from pepe_nb.checks.grading import failures, models_needed
from pepe_nb.home import Home
from pepe_nb.notes import Note
from pepe_nb.promotion.adding import Draft
from pepe_nb.promotion.borrowing import borrowed
from pepe_nb.promotion.choices import Choices
from pepe_nb.promotion.entry import entry_for, keeps_recordings, named_case, recording
from pepe_nb.promotion.expecting import checks_for, verdicts_here
from pepe_nb.promotion.learning import learnt_checks, pooled_recordings
from pepe_nb.promotion.offered import Seen, on_offer
from pepe_nb.promotion.redact import redact_entry
from pepe_nb.promotion.refusing import Refused, refusal
from pepe_nb.promotion.source import Source, as_run
from pepe_nb.store.filters import TraceFilter
from pepe_nb.store.traces import TraceIndex
from pepe_nb.suites.files import Entry, without_keys
from pepe_nb.text import known_secrets, shorten
from pepe_nb.tools.kinds import ACTION
from pepe_nb.traces.secrets import without_secrets
from pepe_nb.traces.trace import Trace

_SAMPLE = 40  # traces that are read for each tool, to describe it
_LENDERS = 25  # conversations that are read for each word, to borrow from
# A widget drafts a case at every edit. A store's last sample stands while the calls add up the same.
_last: WeakKeyDictionary[TraceIndex, tuple[object, Seen]] = WeakKeyDictionary()


def sampled(traces: TraceIndex, where: TraceFilter) -> Seen:
    """Some stored calls of each tool."""
    uses = traces.tools(where)
    if traces not in _last or _last[traces][0] != (where, uses):
        ids = {key for tool in uses for key in traces.ids(replace(where, tool=tool.name), _SAMPLE)}
        _last[traces] = (where, uses), Seen(traces.stream(TraceFilter(ids=ids)) if ids else ())
    return _last[traces][1]


def found(home: Home, sources: Iterable[str | Source]) -> list[Source]:
    given = list(sources)
    stored = iter(home.traces.find_all([str(each) for each in given if not isinstance(each, Source)]))
    return [each if isinstance(each, Source) else next(stored) for each in given]


class Drafter:
    """Makes cases that have not been written. Each method raises `Refused` where there can be none."""

    def __init__(self, home: Home, choices: Choices) -> None:
        self._home, self._choices = home, choices
        self._setting = Setting(home.kinds(), declared=home.declared_kinds())
        self._secrets = known_secrets()
        self._seen: dict[str | None, Seen] = {}

    def draft(self, source: Source) -> Draft:
        choices = self._choices
        self._vet(source)
        source = self._hidden(source)
        whole = keeps_recordings(source, choices)
        setting = self._setting_for([source]) if whole else self._setting
        expect, notes = checks_for(source, choices, setting, can_act=whole and self._can_act(source))
        if choices.expect is not None:
            self._prove_failure(as_run(source), setting)
        entry, more = entry_for(source, expect, choices, setting)
        return self._finished(entry | self._borrowed(entry, as_run(source), setting), [*notes, *more])

    def learn(self, good: Sequence[Source], bad: Sequence[Source]) -> Draft:
        """One case that the good runs pass and the bad ones fail. It replays the first good one's prompts."""
        for source in good:
            self._vet(source)
        good, bad = [self._hidden(each) for each in good], [self._hidden(each) for each in bad]
        setting, runs = self._setting_for([*good, *bad]), list(map(as_run, good))
        wrong = [as_run(each) for each in bad if _has_turns(each)]
        can_act = self._can_act(good[0]) or any(done(run, setting) for run in wrong)
        expect, notes = learnt_checks(runs, wrong, setting, can_act=can_act)
        choices = replace(self._choices, actions=runs[0].tools_visible)
        entry, more = entry_for(good[0], expect, choices, setting)
        if "tool_results" in entry and "files_changed" not in expect:
            entry["tool_results"] = pooled_recordings(runs, setting)
        entry["learnt_from"] = [source.id for source in good]
        return self._finished(entry | self._borrowed(entry, runs[0], setting), [*notes, *more])

    def _setting_for(self, sources: Sequence[Source]) -> Setting:
        runs = [as_run(source) for source in sources if _has_turns(source)]
        declared = dict(self._setting.declared) | {
            name: kind for run in runs for name, kind in run.tool_kinds.items()
        }
        setting = replace(self._setting, declared=declared)
        return replace(setting, schemas=on_offer(runs, self._seen_of(runs[0].agent), setting))

    def _seen_of(self, agent: str | None) -> Seen:
        if agent not in self._seen:
            self._seen[agent] = sampled(self._home.traces, TraceFilter(agent=agent))
        return self._seen[agent]

    def _can_act(self, source: Source) -> bool:
        """Whether its agent has a tool that is an action."""
        run, kinds = as_run(source), self._setting.kinds
        declared = {**self._setting.declared, **run.tool_kinds}
        names = run.tool_schemas or self._seen_of(run.agent).calls
        return any(
            kinds.of(name, declared.get(name), schema=run.tool_schemas.get(name)).kind == ACTION
            for name in names
        )

    def _borrowed(self, entry: Entry, run: Trace, setting: Setting) -> Entry:
        """Lookups that the case lacks, from the agent's other conversations."""
        traces, own = self._home.traces, entry.get("tool_results")

        def holding(word: str) -> Iterator[Trace]:
            ids = traces.conversation_ids(TraceFilter(agent=run.agent, find=word), _LENDERS)
            return map(as_run, traces.find_all(ids))

        if own is None or "files_changed" in entry["expect"]:
            return {}
        calls = borrowed(run, holding, setting)
        lacking = [each for each in map(recording, calls) if each not in own]
        return {"borrowed_results": lacking} if lacking else {}

    def _finished(self, entry: Entry, notes: list[Note]) -> Draft:
        entry, swapped = redact_entry(without_keys(entry, self._secrets), self._choices.redact)
        return Draft(named_case(entry), [*notes, *swapped])

    def _hidden(self, source: Source) -> Source:
        """As the store would hold it, so that a key among the arguments is left free."""
        if isinstance(source, Trace):
            return without_secrets(source, self._secrets, context=False)
        return replace(source, turns=[without_secrets(t, self._secrets, context=False) for t in source.turns])

    def _vet(self, source: Source) -> None:
        failure = self._choices.expect is not None
        label = self._home.traces.labels.of(source.id)
        vouched = bool(label and label.label == "good")
        if note := refusal(source, self._choices.prompt, failure=failure, vouched=vouched):
            raise Refused(note)
        if label and label.label == "bad" and not failure:
            raise Refused(Note("refused_bad_label", source.id))

    def _prove_failure(self, run: Trace, setting: Setting) -> None:
        expect = self._choices.stated
        verdicts = verdicts_here(expect, run, setting)
        if _shows_a_fault(verdicts) or (models_needed(expect) and _shows_a_fault(self._judged(run))):
            return
        if "state" in expect:  # the run left no state to look at, so its keeper's word stands
            return
        if reasons := failures(verdicts):
            raise Refused(Note("refused_unknowable", run.id, reason=reasons[0].rpartition("\n")[2]))
        raise Refused(Note("refused_passes", run.id, tools=shorten(", ".join(run.tools), 120) or "no tools"))

    def _judged(self, run: Trace) -> list[Verdict]:
        from pepe_nb.runs.launch import run_blocking
        from pepe_nb.runs.options import Options
        from pepe_nb.runs.rescore import plan_score
        from pepe_nb.runs.runner import Runner

        options = Options(judge_model=self._choices.judge_model)
        plan = plan_score(self._home, [run], self._choices.stated, options)
        run_blocking(Runner(self._home, plan))
        (result,) = plan.results
        if result.status not in ("passed", "failed"):
            raise Refused(Note("refused_unknowable", run.id, reason=str(result.error).rstrip(".")))
        return result.checks


def _has_turns(source: Source) -> bool:
    return isinstance(source, Trace) or bool(source.turns)


def _shows_a_fault(verdicts: Iterable[Verdict]) -> bool:
    """Whether any failed for what the run did, and not for what we can't know of it."""
    return any(not each["passed"] and "lacks" not in each for each in verdicts)
