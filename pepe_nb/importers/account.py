"""What an import read and what it didn't, in words that a person can check against the source."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime

from pepe_nb.importers.base import Job
from pepe_nb.text import hide, known_secrets, plural
from pepe_nb.traces.trace import Trace

_NAMED = 20  # kinds of unread part that the warning lists


@dataclass(slots=True)
class Account:
    """The totals of an import so far. `done` of `size` bytes have been read."""

    job: Job
    name: str
    size: int = 0
    done: int = 0
    records: int = 0
    traces: int = 0
    conversations: int = 0
    calls: int = 0
    failed_calls: int = 0
    failed: int = 0
    unfinished: int = 0
    unseen: int = 0
    no_prompt: int = 0
    media: int = 0
    tokens_in: int | None = None
    tokens_out: int | None = None
    since: datetime | None = None
    until: datetime | None = None
    sources: Counter[str] = field(default_factory=Counter)

    def add(self, trace: Trace) -> None:
        self.traces += 1
        self.sources[trace.source] += 1
        unanswered = False
        for step in trace.steps:
            if step.kind == "tool":
                self.calls += 1
                self.failed_calls += step.status == "error"
                unanswered = unanswered or step.status == "unanswered"
        if trace.outcome != "ok":
            self.failed += 1
        elif unanswered or (trace.finish and trace.problem):
            self.unfinished += 1
        self.unseen += not trace.tools_visible
        self.media += bool(trace.media)
        if trace.tokens_in is not None or trace.tokens_out is not None:
            self.tokens_in = (self.tokens_in or 0) + (trace.tokens_in or 0)
            self.tokens_out = (self.tokens_out or 0) + (trace.tokens_out or 0)
        if at := trace.at:
            self.since, self.until = min(self.since or at, at), max(self.until or at, at)

    def skipped(self) -> str:
        counts = ", ".join(plural(count, noun) for noun, count in self.job.skips.items())
        return f"Skipped {counts}. The first: {self.job.first_reason}" if counts else ""

    def warnings(self) -> list[str]:
        """A sentence for each kind of loss."""
        said = [self.skipped(), self._unread(), *self.job.notes]
        if self.no_prompt:
            traces = plural(self.no_prompt, "trace")
            said.append(f"{traces} came with no prompt: the source did not capture the content.")
        return [hide(sentence, known_secrets()) for sentence in said if sentence]

    def totals(self) -> dict[str, object]:
        counts = ("records", "conversations", "calls", "failed", "unfinished", "tokens_in", "tokens_out")
        lost = {"skipped": self.job.skips.total(), "unread": dict(self.job.unread)}
        return {name: getattr(self, name) for name in counts} | lost

    def lines(self) -> list[str]:
        """The summary, below a heading that says how many traces there were."""
        formats = ", ".join(f"{count:,} {source}" for source, count in self.sources.most_common(8))
        files = f" in {plural(self.job.file, 'file')}" if self.job.file > 1 else ""
        read = f"{plural(self.records, 'record')}{files} gave " if self.records else ""
        opened = plural(self.conversations, "conversation")
        lines = [
            f"{read}{plural(self.traces, 'turn')} ({formats}), opening {opened}",
            f"{plural(self.calls, 'tool call')}, of which {self.failed_calls:,} failed",
            f"{self.traces - self.failed - self.unfinished:,} ok, {self.failed:,} failed or scored down, "
            f"{self.unfinished:,} cut off or unfinished",
        ]
        if self.tokens_in is not None:
            lines.append(f"{self.tokens_in:,} tokens in, {self.tokens_out:,} out")
        if self.since:
            lines.append(f"from {self.since:%Y-%m-%d %H:%M} to {self.until:%Y-%m-%d %H:%M} UTC")
        others = (
            (self.job.unanswered, "user message", "had no answer, and so made no trace"),
            (self.media, "trace", "had images or files, which are marked but not kept"),
            (self.unseen, "trace", "may have tool calls that the source doesn't show"),
        )
        return lines + [f"{plural(count, noun)} {what}" for count, noun, what in others if count]

    def _unread(self) -> str:
        if not (unread := self.job.unread):
            return ""
        named = [f"{name} ({count:,})" for name, count in unread.most_common(_NAMED)]
        more = [plural(len(unread) - _NAMED, "other kind")] if len(unread) > _NAMED else []
        unseen = f" Tool calls may be missing from {plural(self.unseen, 'trace')} (tools_visible=False)."
        parts = plural(unread.total(), "part")
        return f"Could not read {parts}: {'; '.join(named + more)}.{unseen if self.unseen else ''}"
