"""Small pieces of HTML. Every text that passes through here is escaped."""

from collections.abc import Iterable, Sequence
from typing import Literal

from pepe_nb.checks.grading import Verdict
from pepe_nb.suites.fields import in_words
from pepe_nb.text import NO_MATH, to_html

Tone = Literal["good", "bad", "warn", "plain"]
Note = tuple[Tone, str]

_MARKS = {"good": "✓", "bad": "✗", "warn": "!", "plain": ""}


def tag(classes: str, text: object, name: str = "div") -> str:
    return f'<{name} class="{classes}">{to_html(text)}</{name}>'


def heading(text: str) -> str:
    return tag("pn-heading", text)


def notes_html(notes: Iterable[Note]) -> str:
    return "".join(
        f'<div class="pn-note pn-{tone}">{tag("pn-mark", _MARKS[tone], "span") if _MARKS[tone] else ""}'
        f"<span>{to_html(text)}</span></div>"
        for tone, text in notes
    )


def verdict_notes(verdicts: Iterable[Verdict]) -> list[Note]:
    return [
        ("good", in_words({verdict["assertion"]: [verdict["expected"]]}))
        if verdict["passed"]
        else ("bad", verdict["reason"] or "failed")
        for verdict in verdicts
    ]


def empty_state(title: str, advice: str) -> str:
    return f'<div class="pn-empty"><b>{to_html(title)}</b><div>{to_html(advice)}</div></div>'


def static_table(caption: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """A widget's content for viewers that run no kernel and may strip styles."""

    def line(cell: str, values: Sequence[object]) -> str:
        cells = (f'<{cell} style="text-align:left">{to_html(value)}</{cell}>' for value in values)
        return f"<tr>{''.join(cells)}</tr>"

    body = "".join(line("td", row) for row in rows)
    table = f"<table><thead>{line('th', header)}</thead><tbody>{body}</tbody></table>" if body else ""
    return (
        f'<div class="{NO_MATH}"><p><b>{to_html(caption)}</b> '
        f"<i>This is a still copy. Run the notebook for the buttons.</i></p>{table}</div>"
    )
