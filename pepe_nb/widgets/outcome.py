"""One result, with the recorded run beside the new one."""

from contextlib import suppress

from pepe_nb.errors import PepeError
from pepe_nb.home import Home
from pepe_nb.runs.plan import Attempt
from pepe_nb.runs.review import recorded_run
from pepe_nb.traces.timeline import timeline_html
from pepe_nb.widgets.markup import Note, heading, notes_html, tag, verdict_notes


def outcome_html(home: Home, attempt: Attempt) -> str:
    result = attempt.result
    notes: list[Note] = [("bad", result.error)] if result.error else verdict_notes(result.checks)
    notes = notes or [("warn", "This case asserts nothing, so any reply passes.")]
    new = None
    with suppress(PepeError):  # it never ran, or its run has been deleted
        new = home.traces.get(result.trace_id or "")
    runs = (("Recorded", recorded_run(home, attempt.case)), (f"Now, on {result.model}", new))
    sides = "".join(
        f'<div class="pn-steps">{heading(title)}'
        f"{timeline_html(run) if run else tag('pn-muted', 'There is no run to show.')}</div>"
        for title, run in runs
        if run or new
    )
    return f'{notes_html(notes)}<div class="pn-split">{sides}</div>'
