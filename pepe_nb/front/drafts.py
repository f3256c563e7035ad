"""Promotion in a home, as the Workspace, the command line and the widgets all do it."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from pepe_nb.checks.base import Setting
from pepe_nb.checks.grading import UNSEEN, Verdict, failures, grade, models_needed, without_models
from pepe_nb.errors import PepeError
from pepe_nb.front.offered import Offered
from pepe_nb.home import Home
from pepe_nb.suites.case import Case
from pepe_nb.suites.files import BUNDLED, Entry, dump, suite_name, without_keys
from pepe_nb.suites.notes import Note, summed_up
from pepe_nb.suites.promotion import (
    SAY_WHAT_SHOULD,
    Choices,
    Source,
    as_run,
    case_for,
    refusal,
    turns_to_keep,
    updated,
)
from pepe_nb.text import known_secrets, plural, shorten
from pepe_nb.traces.conversation import is_conversation_id
from pepe_nb.traces.secrets import without_secrets
from pepe_nb.traces.trace import Trace

_PERSONAL = (
    "Suites are meant for git, and the case holds {}. To swap in stand-ins, remove it and promote "
    "with redact=True (--redact)."
)
_STILL_PERSONAL = "Suites are meant for git, and even after redaction the case holds {}."


class Draft(NamedTuple):
    """A case that has not been written."""

    case: Case
    findings: Sequence[Note] = ()
    sensitive: Sequence[str] = ()  # such as "a phone number"

    @property
    def notes(self) -> list[str]:
        return list(map(str, self.findings))


class Promotion(NamedTuple):
    case: Case
    suite: str
    added: bool  # False if the suite already held this trace
    findings: Sequence[Note]
    changed: bool = False  # it was there, and has been updated

    @property
    def notes(self) -> list[str]:
        return list(map(str, self.findings))


class Promoted(NamedTuple):
    promotions: list[Promotion]
    refused: dict[str, str]  # why, by id
    notes: list[str]  # one summary of both, if there is anything to say


class Refused(PepeError):
    def __init__(self, source: Source, why: str) -> None:
        what = "Conversation" if is_conversation_id(source.id) else "Trace"
        super().__init__(f"{what} {source.id} can't be promoted: {why}.")
        self.why = why


def draft(home: Home, source: str | Source, choices: Choices | None = None) -> Draft:
    """The case that promotion would write."""
    return _Drafter(home, choices or Choices()).draft(_found(home, [source])[0])


def add(home: Home, drafts: Iterable[Draft], suite: str, choices: Choices | None = None) -> list[Promotion]:
    """Write the drafts that the suite doesn't hold yet, all at once.

    Args:
        choices: What they were drafted with. A case that is there already takes them only with `update`.
    """
    suite, choices = suite_name(suite), choices or Choices()
    promotions = []
    with home.suites.edit(suite) as entries:
        hides = suite not in home.suites.own() and (BUNDLED / f"{suite}.json").exists()
        places = {str(entry["from_trace"]): at for at, entry in enumerate(entries) if entry.get("from_trace")}
        for case, findings, sensitive in drafts:
            notes = [*findings]
            if sensitive:
                notes.append(Note(_STILL_PERSONAL if choices.redact else _PERSONAL, tuple(sensitive)))
            if (place := places.setdefault(case.from_trace or f" {len(entries)}", len(entries))) == len(
                entries
            ):
                if hides and not entries:
                    notes.append(Note(f"Your new suite {suite!r} hides the bundled suite of that name."))
                entries.append(case.to_dict())
                promotions.append(Promotion(case, suite, True, notes))
            elif choices.update:
                before, entries[place] = entries[place], updated(entries[place], case, choices)
                changed = dump(before) != dump(entries[place])
                promotions.append(Promotion(Case(**entries[place]), suite, False, notes * changed, changed))
            else:
                kept = Case(**entries[place])
                text = (
                    f"Suite {suite!r} already holds this trace as {{}}, which was left as it is. "
                    "Add to it with update=True (--update), or remove it first."
                )
                asked = choices != Choices() and kept.to_dict() != case.to_dict()
                promotions.append(Promotion(kept, suite, False, [Note(text, (repr(kept.name),))] * asked))
    return promotions


def promote_one(home: Home, source: str | Source, suite: str, choices: Choices) -> Promotion:
    return add(home, [draft(home, source, choices)], suite_name(suite), choices)[0]


def promote(home: Home, sources: Iterable[str | Source], suite: str, choices: Choices) -> Promoted:
    """Promote many in one write, passing over those that are refused."""
    suite, found = suite_name(suite), _found(home, list(sources))
    if len(found) > 1 and (choices.name or choices.prompt):
        raise PepeError("name= and prompt= are for one case, so promote that one by itself.")
    drafter, drafts, refused = _Drafter(home, choices), [], {}
    # A listing holds earlier runs' replays too, and one of those may be a failure.
    replays = {source.id for source in found if any(turn.source == "eval" for turn in turns_to_keep(source))}
    mixed = any(source.id not in replays for source in found)
    for source in found:
        try:
            if mixed and source.id in replays:
                raise Refused(
                    source, "it is an eval replay among real traffic; promote replays by themselves"
                )
            drafts.append(drafter.draft(source))
        except Refused as error:
            refused[source.id] = error.why
    promotions = add(home, drafts, suite, choices)
    reasons = ([Note(f"{why}: {{}}.", (key,))] for key, why in refused.items())
    lines = [f"Refused {line}" for line in summed_up(reasons, "id")]
    lines[8:] = [f"Refused others for {plural(len(lines) - 8, 'more reason')}."] * (len(lines) > 8)
    if refused and not promotions:
        raise PepeError("\n- ".join(["Nothing was promoted.", *lines]))
    lines += summed_up((promotion.findings for promotion in promotions), "case")
    added = sum(promotion.added for promotion in promotions)
    held = f"; {len(promotions) - added:,} were there already" if added < len(promotions) else ""
    head = f"Added {plural(added, 'case')} to {suite!r}{held}."
    return Promoted(promotions, refused, ["\n- ".join([head, *lines])] if lines else [])


def _shows_a_fault(verdicts: Iterable[Verdict], run: Trace) -> bool:
    """Whether any failed for what the run did, and not for what we can't know of it."""
    unknown = [
        key for key, amount in (("max_seconds", run.seconds), ("max_cost", run.cost)) if amount is None
    ]
    failed = (each for each in verdicts if not each["passed"] and each["assertion"] not in unknown)
    return any(UNSEEN not in (each["reason"] or "") for each in failed)


def _found(home: Home, sources: list[str | Source]) -> list[Source]:
    stored = iter(home.traces.find_all([str(each) for each in sources if not isinstance(each, Source)]))
    return [each if isinstance(each, Source) else next(stored) for each in sources]


class _Drafter:
    def __init__(self, home: Home, choices: Choices) -> None:
        self._home, self._choices = home, choices
        self._setting = Setting(home.kinds(), declared=home.declared_kinds())
        self._secrets = known_secrets()
        self._offered = Offered(home.traces)

    def draft(self, source: Source) -> Draft:
        from pepe_nb.curation.privacy import sensitive_in

        if why := self._refusal(source):
            raise Refused(source, why)
        try:
            case, notes = case_for(
                self._hidden(source), self._choices, self._setting, self._cleaned, self._offered.to
            )
            dump([case.expect, case.to_dict().get("tool_results")])  # a model's arguments can hold NaN
        except PepeError as error:
            raise Refused(source, str(error).removesuffix(".")) from error.__cause__
        return Draft(case, notes, sensitive_in(case))

    def _hidden(self, source: Source) -> Source:
        """As the store would hold it, so that a key among the arguments is left free."""
        if isinstance(source, Trace):
            return without_secrets(source, self._secrets, context=False)
        return replace(source, turns=[without_secrets(t, self._secrets, context=False) for t in source.turns])

    def _cleaned(self, entry: Entry) -> Entry:
        from pepe_nb.curation.privacy import redacted_entry

        entry = without_keys(entry, self._secrets)
        return redacted_entry(entry, self._choices.redact) if self._choices.redact else entry

    def _refusal(self, source: Source) -> str | None:
        choices = self._choices
        if choices.expect is not None:
            return refusal(source, choices.prompt, failure=True) or self._misses_the_failure(as_run(source))
        turns = [source] if isinstance(source, Trace) else source.turns
        stored = self._home.traces.labels.of(source.id)
        label = stored or next((turn.verdict for turn in turns if turn.verdict), None)
        vouched = bool(stored and stored.person and stored.label == "good")
        if (why := refusal(source, choices.prompt, vouched=vouched)) or not label or label.label != "bad":
            return why
        return f"it is labelled bad, and a case made from it would expect the failure; {SAY_WHAT_SHOULD}"

    def _misses_the_failure(self, run: Trace) -> str | None:
        expect = self._choices.stated
        verdicts = grade(without_models(expect), run, self._setting)
        if _shows_a_fault(verdicts, run):
            return None
        if models_needed(expect) and self._judged_bad(run):
            return None
        if reasons := failures(verdicts):
            why = "its tool calls can't be seen" if UNSEEN in "".join(reasons) else reasons[0]
            return f"there is no knowing that it fails expect: {why}"
        return (
            "the recorded run passes expect, so the case would not catch what went wrong. "
            f"Write a check that it fails; it called {shorten(', '.join(run.tools), 120) or 'no tools'}"
        )

    def _judged_bad(self, run: Trace) -> bool:
        from pepe_nb.runs.launch import run_blocking
        from pepe_nb.runs.options import Options
        from pepe_nb.runs.rescore import plan_score
        from pepe_nb.runs.runner import Runner

        plan = plan_score(
            self._home, [run], self._choices.stated, Options(judge_model=self._choices.judge_model)
        )
        run_blocking(Runner(self._home, plan))
        (result,) = plan.results
        if result.status not in ("passed", "failed"):
            raise Refused(run, f"there is no verdict on whether it fails expect: {result.error}")
        return _shows_a_fault(result.checks, run)
