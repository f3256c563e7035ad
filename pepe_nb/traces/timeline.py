"""A trace, step by step, as text or HTML."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from pepe_nb.text import NO_MATH, printable, to_html
from pepe_nb.traces.message import Earlier
from pepe_nb.traces.step import NEVER_RAN, Step, as_text
from pepe_nb.traces.trace import Trace

if TYPE_CHECKING:
    from pepe_nb.traces.conversation import Conversation

_SHOWN_CHARS = 20_000
_FOLD_CHARS = 600
_FOLD_LINES = 10
# Colours come from the Jupyter theme, with fallbacks for a page outside it.
_MUTED = "color:var(--jp-content-font-color2,#666)"
_RULES = {
    "said": "var(--jp-brand-color1,#1976d2)",
    "tool": "var(--jp-warn-color1,#e69f00)",
    "bad": "var(--jp-error-color1,#c00)",
    "aside": "var(--jp-border-color2,#ddd)",
}


class _Line(NamedTuple):
    label: str
    tone: str
    text: str
    result: str | None = None
    nested: bool = False


def timeline_text(trace: Trace) -> str:
    out = [f"{'✓' if trace.outcome == 'ok' else '✗'} {trace.id}  {_facts(trace)}"]
    for line in _lines(trace):
        text = line.text if line.result is None else f"{line.text}\n→ {line.result}"
        label = ("↳ " if line.nested else "") + line.label
        out.append(f"  {label:<11} " + printable(text).replace("\n", "\n" + " " * 14))
    return printable("\n".join(out))


def timeline_html(trace: Trace) -> str:
    rows = []
    for line in _lines(trace):
        body = _fold(line.text)
        if line.result is not None:
            body = f'<span style="font-family:monospace">{body}</span>'
            body += f'<div style="{_MUTED}">{_fold("→ " + line.result)}</div>'
        rows.append(
            f'<div style="{_MUTED};text-align:right;padding:3px 0">{to_html(line.label)}</div>'
            f'<div style="border-left:3px solid {_RULES[line.tone]};padding:3px 10px;white-space:pre-wrap;'
            f'margin-left:{20 * line.nested}px;{_MUTED if line.tone == "aside" else ""}">{body}</div>'
        )
    return (
        f'<div class="{NO_MATH}" style="line-height:1.45;overflow-wrap:anywhere;text-align:left">'
        f'<div style="margin-bottom:6px"><b>{"✓" if trace.outcome == "ok" else "✗"} {to_html(trace.id)}</b> '
        f'<span style="{_MUTED}">{to_html(_facts(trace))}</span></div>'
        '<div style="display:grid;grid-template-columns:fit-content(8em) minmax(0,1fr);gap:2px 10px">'
        f"{''.join(rows)}</div></div>"
    )


def conversation_text(conversation: "Conversation") -> str:
    return "\n".join(
        timeline_text(replace(turn, history=[], context=[], earlier=Earlier())) for turn in conversation.turns
    )


def conversation_html(conversation: "Conversation") -> str:
    return "".join(
        timeline_html(replace(turn, history=[], context=[], earlier=Earlier())) for turn in conversation.turns
    )


def _fold(text: str) -> str:
    start = "".join(text[:_FOLD_CHARS].splitlines(keepends=True)[:_FOLD_LINES])
    if len(text) - len(start) < 80:  # less than the fold itself would take
        return to_html(text)
    rest = text[len(start) : _SHOWN_CHARS] + ("… (the rest is in .steps)" if len(text) > _SHOWN_CHARS else "")
    return (
        f'{to_html(start)}<details><summary style="cursor:pointer;{_MUTED}">'
        f"{len(text) - len(start):,} more characters</summary>{to_html(rest)}</details>"
    )


def _facts(trace: Trace) -> str:
    facts = [trace.outcome, trace.agent, trace.source, trace.model]
    if trace.at:
        facts.append(f"{trace.at:%Y-%m-%d %H:%M} UTC")
    if trace.seconds is not None:
        facts.append(f"{trace.seconds:.1f} s")
    if trace.tokens_in is not None and trace.tokens_out is not None:
        facts.append(f"{trace.tokens_in:,} tokens in, {trace.tokens_out:,} out")
    if trace.cached:
        facts.append("stored responses")
    return " · ".join(filter(None, facts))


def _lines(trace: Trace) -> Iterator[_Line]:
    for message in trace.history:
        yield _Line("earlier", "aside", f"{message['role']}: {message['content']}")
    yield _Line("prompt", "said", "(none)" if trace.prompt is None else trace.prompt)
    steps = [step for step in trace.steps if step.kind != "usage"]
    if steps and steps[-1].kind == "assistant" and steps[-1].text == trace.reply:
        steps.pop()
    yield from map(_line, steps)
    if not trace.tools_visible:
        yield _Line("tools", "aside", "This agent's tool calls could not be seen.")
    if trace.reply is not None:
        yield _Line("reply", "said", trace.reply or "(empty)")
    if trace.error and not any(step.kind == "error" and step.text == trace.error for step in steps):
        yield _Line("error", "bad", trace.error)


def _line(step: Step) -> _Line:
    if step.kind == "tool":
        result = "(no result captured)" if step.text is None else step.text.rstrip()
        if not step.ran:
            result = f"{NEVER_RAN[step.status]}: {step.reason or step.text or ''}".rstrip(": ")
        call = f"{step.name}({'' if step.args is None else as_text(step.args)})"
        good = step.status == "ok"
        return _Line("tool" if good else "✗ tool", "tool" if good else "bad", call, result, step.nested)
    details = ", ".join(f"{key}={as_text(value)}" for key, value in step.data.items())
    tone = {"assistant": "said", "error": "bad"}.get(step.kind, "aside")
    text = step.text if step.text is not None else f"{step.name or ''} {details}".strip()
    return _Line(step.kind, tone, text, nested=step.nested)
