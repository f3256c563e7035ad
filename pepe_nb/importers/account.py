"""What an import read and what it didn't, in words that a person can check against the source."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime

from pepe_nb.importers import registry
from pepe_nb.importers.base import Job
from pepe_nb.notes import Note
from pepe_nb.text import hide, plural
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
    _sessions: set[str | None] = field(default_factory=set)
    _formats: set[str] = field(default_factory=lambda: set(registry.names()) - {"pepe"})

    def add(self, trace: Trace) -> None:
        self.traces += 1
        self.sources[trace.source] += 1
        if trace.turn:
            self.conversations += trace.turn == 1
        elif trace.conversation not in self._sessions:  # Pepe's are numbered by the store
            self._sessions.add(trace.conversation)
            self.conversations += 1
        self.no_prompt += trace.prompt is None and trace.source in self._formats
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
            if self.since is None or at < self.since:
                self.since = at
            if self.until is None or at > self.until:
                self.until = at

    def skipped(self) -> Note:
        counts = ", ".join(plural(count, noun) for noun, count in self.job.skips.items())
        return Note("import_skipped", self.name, counts=counts, reason=self.job.first_reason)

    def notes(self) -> list[Note]:
        """One for each kind of loss."""
        notes = [self.skipped()] if self.job.skips else []
        if unread := self.job.unread:
            named = [f"{name} ({count:,})" for name, count in unread.most_common(_NAMED)]
            if len(unread) > _NAMED:
                named.append(plural(len(unread) - _NAMED, "other kind"))
            parts = plural(unread.total(), "part")
            notes.append(Note("import_unread", self.name, parts=parts, names=hide("; ".join(named))))
            if self.unseen:
                notes.append(Note("import_unseen_calls", self.name, traces=plural(self.unseen, "trace")))
        if self.no_prompt:
            notes.append(Note("import_no_prompt", self.name, traces=plural(self.no_prompt, "trace")))
        return [*notes, *self.job.notes]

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
            f"{self.traces - self.failed - self.unfinished:,} ok, {self.failed:,} failed, "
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
