"""Writing drafted cases into a suite."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from pepe_nb.checks.base import listed
from pepe_nb.jsonio import digest
from pepe_nb.notes import Note
from pepe_nb.promotion.choices import Choices
from pepe_nb.promotion.conduct import CONDUCT_KEYS
from pepe_nb.promotion.entry import default_name
from pepe_nb.promotion.redact import already_in, redact_entry
from pepe_nb.suites.case import Case
from pepe_nb.suites.files import Entry, SuiteFiles, dump, suite_name


class Draft(NamedTuple):
    """A case that has not been written."""

    case: Case
    notes: Sequence[Note] = ()


class Promotion(NamedTuple):
    case: Case
    suite: str
    added: bool  # False if the suite already held this trace
    notes: Sequence[Note]
    changed: bool = False  # it was there, and has been updated


def add(
    files: SuiteFiles, drafts: Iterable[Draft], suite: str, choices: Choices | None = None
) -> list[Promotion]:
    """Write the drafts that the suite doesn't hold yet, all at once.

    Args:
        choices: What they were drafted with. A case that is there already takes them only with `update`.
    """
    suite, choices = suite_name(suite), choices or Choices()
    promotions = []
    with files.edit(suite) as entries:
        hidden, held = files.hiding(suite), list(entries)
        places = {_origin(entry): place for place, entry in enumerate(entries)}
        for case, notes in drafts:
            new = case.to_dict()
            place = places.setdefault(_origin(new), len(entries)) if case.from_trace else len(entries)
            old = entries[place] if place < len(entries) else None
            if old and not choices.update:
                kept = Case(**old)
                asked = choices != Choices() and kept.to_dict() != new
                left = [Note("already_held", repr(kept.name), suite=suite)] if asked else []
                promotions.append(Promotion(kept, suite, False, left))
                continue
            new = _updated(old, case, choices) if old else new
            if choices.redacts_on_writing:
                new, swapped = _redacted(new, choices)
                notes = [*(note for note in notes if note.code != "personal_data"), *swapped]
            entries[place : place + 1] = [new]
            changed = bool(old) and dump(old) != dump(new)
            notes = [*notes, *hidden] if changed or not old else []
            promotions.append(Promotion(Case(**new), suite, not old, notes, changed))
    known = already_in(held, (note for each in promotions for note in each.notes))
    return [each._replace(notes=[known.get(note, note) for note in each.notes]) for each in promotions]


def in_view_of(files: SuiteFiles, suite: str, notes: Sequence[Note]) -> list[Note]:
    """A draft's notes, as writing it to this suite would give them."""
    if not any(note.code == "personal_data" for note in notes) or suite not in files.own():
        return list(notes)
    known = already_in(files.entries(suite), notes)
    return [known.get(note, note) for note in notes]


def _origin(entry: Entry) -> str:
    """A case that was learnt is another than its first run's own, and other evidence makes another again."""
    runs = entry.get("learnt_from")
    return digest(sorted(runs), entry.get("expect")) if runs else str(entry.get("from_trace"))


def _redacted(entry: Entry, choices: Choices) -> tuple[Entry, list[Note]]:
    """A name that was cut from the prompt is made again, since the cut may hide a value from redaction."""
    new, notes = redact_entry(entry, choices.redact)
    was_cut = entry.get("name") == default_name(entry["prompt"])
    return new | ({"name": default_name(new["prompt"])} if was_cut else {}), notes


def _updated(held: Entry, case: Case, choices: Choices) -> Entry:
    """A case that is already in its suite, with what a second promotion asks for."""
    new, expect = case.to_dict(), dict(held.get("expect") or {})
    if choices.state:
        expect.pop("actions", None)
    for key in {
        *choices.stated,
        *(CONDUCT_KEYS if choices.actions or choices.state else ()),
    } & case.expect.keys():
        if key in ("contains", "not_contains", "tool_called", "tool_not_called"):
            expect[key] = list(dict.fromkeys([*listed(expect.get(key)), *listed(case.expect[key])]))
        else:
            expect[key] = case.expect[key]
    given = {key: new[key] for key in ("name", "prompt", "known_failure") if getattr(choices, key)}
    if choices.state and not held.get("tool_results"):
        given["tool_results"] = new["tool_results"]
    return new | held | given | {"expect": expect}
