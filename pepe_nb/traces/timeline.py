"""A trace or a conversation, step by step, as text or HTML."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from pepe_nb.text import NO_MATH, plural, printable, to_html
from pepe_nb.traces.markup import arguments_html, markdown_html, value_html
from pepe_nb.traces.message import Message
from pepe_nb.traces.step import NEVER_RAN, Step, as_text

if TYPE_CHECKING:
    from pepe_nb.tools.kinds import ToolKinds
    from pepe_nb.traces.conversation import Conversation
    from pepe_nb.traces.trace import Trace

STYLE = Path(__file__).with_name("timeline.css").read_text("utf-8")

_WHOLE_CHARS, _START_CHARS = 500_000, 10_000  # of a longer text, a page holds only the start
_EARLIER_MESSAGES = 200
_PASSAGES = ("server_tool", "retrieval")
_SPEAKERS = {"user": "User", "assistant": "Agent", "system": "System", "error": "✗ Error"}
_Shown = TypeVar("_Shown", "Trace", "Conversation")
# By the `id()` of a call that is to be pointed out, what to say of each of its arguments that was wrong.
Differences = dict[int, dict[str, str]]


def with_kinds(shown: _Shown, kinds: ToolKinds) -> _Shown:
    """The same trace or conversation, set to display with a home's lookups and actions."""
    vars(shown)["_kinds"] = kinds
    return shown


def timeline_text(trace: Trace) -> str:
    earlier = [f"  ({plural(len(trace.earlier), 'earlier message')}, in .context)"] if trace.earlier else []
    return printable("\n".join([_title(trace), *_low_score([trace]), *earlier, *_text_lines(trace)]))


def conversation_text(conversation: Conversation) -> str:
    lines = [f"{conversation.id}  {plural(len(conversation.turns), 'turn')}", *_low_score(conversation.turns)]
    for number, turn in enumerate(conversation.turns, 1):
        lines += ["", f"Turn {number}  {_title(turn)}", *_text_lines(turn)]
    return printable("\n".join(lines))


def timeline_html(trace: Trace, reader: Reader | None = None) -> str:
    """One turn, with what came before it folded. A page that brings its own reader holds STYLE already."""
    own = reader or Reader(vars(trace).get("_kinds"))
    head = _head(f"{_mark(trace)} {trace.id}", facts_of(trace))
    return _page(head + own.setup(trace) + own.earlier(trace) + own.steps(trace), styled=not reader)


def conversation_html(conversation: Conversation, reader: Reader | None = None) -> str:
    """Every turn, in a box that scrolls by itself."""
    turns = conversation.turns
    own = reader or Reader(vars(conversation).get("_kinds"))
    facts = [plural(len(turns), "turn"), plural(len(conversation.calls), "tool call")]
    head = _head(conversation.id, facts + _origin(turns[0]) if turns else facts)
    body = f'{head}<div class="pn-scroll" tabindex="0">{own.turns(conversation)}</div>'
    return _page(body, styled=not reader)


def facts_of(trace: Trace) -> list[str]:
    return [trace.outcome, *_origin(trace), *_spending(trace)]


@dataclass
class Reader:
    """Draws the parts of a trace.

    Attributes:
        kinds: Without them, only a tool that declared its kind is marked.
        whole: Leave nothing out of a very long text.
        more: The HTML that stands for what was left out.
        raw: Show each turn as the JSON that is stored.
    """

    kinds: ToolKinds | None = None
    whole: bool = False
    more: str = "The rest is in .steps."
    raw: bool = False
    differences: Differences = field(default_factory=dict)

    def turns(self, conversation: Conversation, shown: Sequence[int] | None = None) -> str:
        """A conversation's setup, and its turns at these positions."""
        turns, parts = conversation.turns, []
        if turns and not self.raw:
            parts += [self.setup(conversation), self.earlier(turns[0])]
        for index in range(len(turns)) if shown is None else shown:
            turn = turns[index]
            facts = [*([turn.outcome] if turn.problem else []), *_spending(turn)]
            if turn.at:
                facts.insert(0, f"{turn.at:%H:%M:%S}")
            title = f'<div class="pn-turn-head"><b>Turn {index + 1}</b> {to_html(" · ".join(facts))}</div>'
            parts.append(
                f'<div class="pn-turn" data-turn="{to_html(turn.id)}">'
                f"{title * (len(turns) > 1)}{self.steps(turn)}</div>"
            )
        return "".join(parts)

    def setup(self, shown: Trace | Conversation) -> str:
        """A low score; then the system prompt, the tools on offer and the source's fields, each folded."""
        parts = []
        if prompt := shown.system_prompt:
            parts.append(_fold("System prompt", self._long(markdown_html, prompt)))
        if schemas := shown.tool_schemas:
            parts.append(
                _fold(f"{plural(len(schemas), 'tool')} on offer", value_html(schemas, unfolded=True))
            )
        if meta := shown.meta:
            parts.append(_fold("The source's fields", value_html(meta, unfolded=True)))
        scores = _low_score(getattr(shown, "turns", [shown]))
        verdict = "".join(f'<div class="pn-scored">{to_html(line)}</div>' for line in scores)
        return verdict + (f'<div class="pn-setup">{"".join(parts)}</div>' if parts else "")

    def earlier(self, trace: Trace) -> str:
        messages = [message for message in trace.earlier if message.role != "tool"]
        if not messages:
            return ""
        shown = messages if self.whole else messages[-_EARLIER_MESSAGES:]
        body = "".join(self._step(step, trace) for step in _steps_in(shown))
        if len(shown) < len(messages):
            body = f'<div class="pn-aside">These are the last {len(shown)}; .context has all.</div>{body}'
        return f'<div class="pn-setup">{_fold(plural(len(messages), "earlier message"), body)}</div>'

    def steps(self, trace: Trace) -> str:
        if self.raw:
            text = json.dumps(trace.to_dict(), ensure_ascii=False, indent=2, default=str)
            return self._long(lambda text: f'<div class="pn-raw">{to_html(text)}</div>', text)
        return "".join(self._step(step, trace) for step in _story(trace))

    def _step(self, step: Step, trace: Trace) -> str:
        nested = " pn-nested" * step.nested
        if (step.kind, step.name) == _PASSAGES:
            return self._passages(step, nested)
        if step.kind in ("tool", "server_tool"):
            return self._call(step, trace, nested)
        if step.kind == "customer":
            return (
                f'<div class="pn-customer"><span class="pn-kind">{to_html(step.name)} turn</span> '
                f"{to_html(step.text)}</div>"
            )
        if step.kind == "state":
            differs = " pn-differs" if step.data.get("differences") else ""
            lines = "".join(f"<div>{to_html(line)}</div>" for line in (step.text or "").split("\n"))
            return (
                f'<div class="pn-call pn-state{differs}"><span class="pn-kind">end state</span>'
                f'<div class="pn-raw">{lines}</div></div>'
            )
        if step.kind not in _SPEAKERS:
            return f'<div class="pn-aside{nested}">{to_html(step.kind)}: {to_html(_details(step))}</div>'
        draw = value_html if step.kind == "error" else markdown_html
        return (
            f'<div class="pn-says pn-{step.kind}{nested}"><b class="pn-who">{_SPEAKERS[step.kind]}</b>'
            f"{self._long(draw, step.text or '(empty)')}{_remarks(step)}</div>"
        )

    def _call(self, call: Step, trace: Trace, nested: str) -> str:
        name = call.name or "(no name)"
        kind, why = trace.tool_kinds.get(name), "declared"
        if self.kinds is not None:
            schema = trace.tool_schemas.get(name)
            kind, why, _ = self.kinds.of(name, kind, args=call.args, schema=schema, results=[call.text])
        kind = to_html(kind or "tool")
        facts = [] if call.seconds is None else [_duration(call.seconds)]
        facts += ["did not really run"] * call.cached + ["run by the provider"] * (call.kind != "tool")
        failed = "" if call.status == "ok" else "✗ failed" if call.ran else "✗ never ran"
        classes = f"pn-{kind}{' pn-failed' * bool(failed)}{' pn-differs' * (id(call) in self.differences)}"
        if wrong := self.differences.get(id(call)):
            args = arguments_html(call.args, wrong)
        else:
            args = "" if call.args in (None, {}) else self._long(value_html, call.args, unfolded=True)
        return (
            f'<div class="pn-call {classes}{nested}" data-tool="{to_html(name)}"><div class="pn-call-head">'
            f'<span class="pn-kind" title="{to_html(why)}">{kind}</span> <code>{to_html(name)}</code> '
            f'<b>{failed}</b> <span class="pn-aside">{" · ".join(facts)}</span></div>{args}'
            f'<div class="pn-result">{self._long(value_html, _result(call))}</div>{_remarks(call)}</div>'
        )

    def _passages(self, step: Step, nested: str) -> str:
        query = value_html(step.args) if step.args else ""
        passages = self._long(_paragraphs, step.text or "")
        return (
            f'<div class="pn-call pn-lookup{nested}"><span class="pn-kind">retrieved passages</span>'
            f"{query}{passages}{_remarks(step)}</div>"
        )

    def _long(self, draw: Callable[..., str], value: Any, **how: bool) -> str:
        text = as_text(value)
        if self.whole or len(text) <= _WHOLE_CHARS:
            return draw(value, **how)
        left = f"{len(text) - _START_CHARS:,} more characters."
        return f'{value_html(text[:_START_CHARS])}<div class="pn-aside">{left} {self.more}</div>'


def _paragraphs(text: str) -> str:
    return "".join(f'<div class="pn-result">{value_html(part)}</div>' for part in text.split("\n\n"))


def _story(trace: Trace) -> Iterator[Step]:
    """All that a reader should see of a turn, as steps."""
    clipped = trace.prompt_clipped
    yield Step("user", text="(no prompt)" if trace.prompt is None else trace.prompt, clipped=clipped)
    yield from (step for step in trace.steps if step.kind not in ("usage", "state"))
    if not trace.tools_visible:
        yield Step("tools", text="This agent's tool calls could not be seen.")
    if trace.lacks_reply_step or trace.reply == "":
        yield Step("assistant", text=trace.reply)
    problem = trace.problem if trace.outcome == "ok" else trace.error
    if problem and not any(step.kind == "error" and step.text == problem for step in trace.steps):
        yield Step("error", text=problem)
    yield from (step for step in trace.steps if step.kind == "state")


def _low_score(turns: Iterable[Trace]) -> list[str]:
    """A source's verdict is on every turn, but it is said once, and is no crash."""
    bad = (turn.verdict for turn in turns if turn.verdict and turn.verdict.label == "bad")
    reasons = dict.fromkeys(verdict.note or "no reason given" for verdict in bad)
    return [f"✗ Its source scored it down: {reason}" for reason in reasons]


def _steps_in(messages: Iterable[Message]) -> Iterator[Step]:
    for message in messages:
        if message.text:
            yield Step(message.role, text=message.text)
        yield from message.calls


def _text_lines(trace: Trace) -> Iterator[str]:
    for step in _story(trace):
        label, text = {"assistant": "agent"}.get(step.kind, step.kind), _details(step)
        if step.kind in ("tool", "server_tool"):
            label = "tool" if step.status == "ok" else "✗ tool"
            text = f"{step.name}({'' if step.args is None else as_text(step.args)})\n→ {_result(step)}"
        yield f"  {'↳ ' * step.nested + label:<11} " + printable(text).replace("\n", "\n" + " " * 14)


def _result(call: Step) -> str:
    if not call.ran:
        return f"{NEVER_RAN[call.status]}: {call.reason or call.text or ''}".rstrip(": ")
    return "(no result captured)" if call.text is None else call.text.rstrip() or "(empty)"


def _details(step: Step) -> str:
    if step.text is not None:
        return step.text or "(empty)"
    return f"{step.name or ''} {', '.join(f'{k}={as_text(v)}' for k, v in step.data.items())}".strip()


def _remarks(step: Step) -> str:
    notes = [*step.notes, *["The source kept only the start of this."] * step.clipped]
    return "".join(f'<div class="pn-aside">{to_html(note)}</div>' for note in notes)


def _origin(trace: Trace) -> list[str]:
    when = trace.at and f"{trace.at:%Y-%m-%d %H:%M} UTC"
    return [fact for fact in (trace.agent, trace.source, trace.model, when) if fact]


def _spending(trace: Trace) -> list[str]:
    facts = [] if trace.seconds is None else [_duration(trace.seconds)]
    if trace.tokens_in is not None and trace.tokens_out is not None:
        facts.append(f"{trace.tokens_in:,} tokens in, {trace.tokens_out:,} out")
    return facts + ["stored responses"] * trace.cached


def _duration(seconds: float) -> str:
    return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:.1f} s"


def _mark(trace: Trace) -> str:
    return "✓" if trace.outcome == "ok" and not trace.problem else "✗"


def _title(trace: Trace) -> str:
    return f"{_mark(trace)} {trace.id}  {' · '.join(facts_of(trace))}"


def _head(title: str, facts: list[str]) -> str:
    return (
        f'<div class="pn-read-head"><b>{to_html(title)}</b> '
        f'<span class="pn-aside">{to_html(" · ".join(facts))}</span></div>'
    )


def _fold(title: str, body: str) -> str:
    return f"<details><summary>{title}</summary>{body}</details>"


def _page(body: str, *, styled: bool) -> str:
    return f'<div class="pn-read {NO_MATH}">{f"<style>{STYLE}</style>" * styled}{body}</div>'
