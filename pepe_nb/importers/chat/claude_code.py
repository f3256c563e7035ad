"""Claude Code's session files, and the message streams of `claude -p` and the Claude Agent SDK.

Each line holds one block of a message, and repeats that message's usage.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from pepe_nb.importers import files
from pepe_nb.importers.base import Job
from pepe_nb.importers.chat.claude_turns import Thread
from pepe_nb.importers.chat.joining import LogReader
from pepe_nb.importers.chat.log import Log, marks_of
from pepe_nb.importers.chat.parts import DAMAGED, Parts, Whole
from pepe_nb.importers.chat.records import system_text
from pepe_nb.jsonio import digest
from pepe_nb.traces.shapes.parts import add_gap
from pepe_nb.traces.shapes.read import read_message
from pepe_nb.traces.shapes.tools import read_schemas
from pepe_nb.traces.step import Step
from pepe_nb.traces.trace import Trace
from pepe_nb.traces.turns import steps_of
from pepe_nb.traces.values import Record, fields, first, label, listed

# Lines about the session, which hold nothing that was said or done.
_BOOKKEEPING = {
    *("atis-latch", "relocated", "frame-link", "history-suppression", "tools-used", "api-request"),
    *("summary", "file-history-snapshot", "file-history-delta", "queue-operation", "progress", "tag", "mode"),
    *("ai-title", "custom-title", "last-prompt", "permission-mode", "agent-name", "agent-color", "pr-link"),
    *("agent-setting", "agent_metadata", "attribution-snapshot", "content-replacement", "worktree-state"),
    *("bridge-session", "cost-state", "stream_event", "rate_limit_event", "tool_progress", "auth_status"),
    *("tool_use_summary", "prompt_suggestion", "conversation_reset", "control_request", "control_response"),
}
_OWN_KEYS = ("parentUuid", "parent_tool_use_id", "isSidechain", "leafUuid", "isSnapshotUpdate")
_ABOUT = (
    "cwd",
    "gitBranch",
    "version",
    "entrypoint",
    "slug",
    "agentId",
    "permissionMode",
    "claude_code_version",
)
_BLOCKS = {"tool_use_id": "tool_result", "input": "tool_use", "thinking": "thinking"}
_DEEPEST = 8  # sub-agents inside sub-agents


class ClaudeCode(LogReader):
    formats = ("claude-code", "anthropic")

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._sessions: dict[str | None, list[Record]] = {}
        self._last: str | None = None
        self._put_off: list[Path] = []
        self._used: set[Path] = set()
        self._owners: dict[str, str | None] = {}  # each session, by the id of its first response

    def recognises(self, record: Record) -> bool:
        if not isinstance(kind := record.get("type"), str):
            is_meta = "agentType" in record and str(self.job.path).endswith(".meta.json")
            return is_meta or _from_python(record) is not None
        if kind.endswith("Message") and _from_python(record):
            return True
        if any(key in record for key in _OWN_KEYS) or (self._sessions and "role" not in record):
            return True
        if kind in ("user", "assistant"):
            return "uuid" in record and "role" in fields(record.get("message"))
        if kind in ("system", "result"):
            return "subtype" in record and _session(record) is not None
        named = "sessionId" in record and "-" in kind and record.keys().isdisjoint(("message", "content"))
        return named or (kind in _BOOKKEEPING and (_session(record) is not None or "-" in kind))

    def read(self, record: Record) -> Iterable[Trace]:
        if (label(record, "type") or "Message").endswith(("Message", "Event")):  # none, or a class's name
            record = _from_python(record) or record
        if record.get("type", "agent_metadata") not in _BOOKKEEPING:
            self._last = _session(record) or self._last
            self._sessions.setdefault(self._last, []).append(record)
        return ()

    def miss(self) -> None:
        self._sessions.get(self._last, []).append(dict(DAMAGED))

    def end_file(self) -> Iterator[Trace]:
        sessions, path = self._sessions, self.job.path
        self._sessions, self._last = {}, None
        if path and path.is_file() and path.name.startswith("agent-") and sessions:
            self._put_off.append(path)  # it belongs inside a call of its session, if that is imported too
            return
        for session, lines in sessions.items():
            answers = (label(line, "requestId") for line in lines if line["type"] == "assistant")
            if (answer := next(answers, None)) and self._owners.setdefault(answer, session) != session:
                self.job.note("A resumed Claude Code session repeats another's turns, which count in both.")
            whole = self.job.shared(Parts).whole(f"claude-code {session}", lines, _follows)
            yield from self._read_session(session, whole, path)

    def end(self) -> Iterator[Trace]:
        for path in self._put_off:
            lines = [] if path in self._used else self._lines_of(path)
            if lines and _opening(lines) == "Warmup":
                self.job.skip(f"{path} is a sub-agent that Claude Code only warmed up.", "file")
            elif lines:
                session = next(filter(None, map(_session, lines)), None)
                yield from self._read_session(session, Whole(lines), path)

    def _read_session(self, session: str | None, whole: Whole, path: Path | None) -> Iterable[Trace]:
        def read() -> Log:
            log = self._log(session, whole.lines, path)
            log.replaces = whole.replaces(log, lambda lines: self._log(session, lines, None))
            return log

        self.job.where = str(path or "the table")
        if any(line["type"] in ("assistant", "result") for line in whole.lines):
            return self.add_or_skip(read)
        # Opening Claude Code and leaving it writes a file too.
        thread = Thread(whole.lines)
        self.job.count_unread(thread.messages)
        self.job.unanswered += sum(message.starts_turn for message in thread.messages)
        return ()

    def _log(self, session: str | None, lines: list[Record], path: Path | None) -> Log:
        lines = list({line.get("uuid") or id(line): line for line in lines}.values())
        threads = _threads(lines)
        alone = None not in threads
        own = threads.pop(next(iter(threads)) if alone else None)
        thread = Thread(own)
        opening = next((line for line in lines if "message" in line), lines[0])
        origin = (
            [session, None] if session else {key: opening[key] for key in ("timestamp",) if key in opening}
        )
        log = Log("claude-code", thread.messages, digest(origin, None, None, []), grows=True)
        log.meta = {key: line[key] for line in reversed(own[:20]) for key in _ABOUT if line.get(key)}
        log.session = f"{session}/{log.meta.get('agentId', 'sub-agent')}" if alone else session
        log.errors, log.cost, log.seconds = thread.errors, thread.cost, thread.seconds
        log.inside, log.rewinds = self._inside(thread, threads, path), thread.rewinds
        log.marks = _marks(lines, thread)
        for line in own:
            if line["type"] == "system" and line.get("subtype") == "init":
                names = (name for name in listed(line.get("tools")) if isinstance(name, str))
                log.tool_schemas |= {
                    name: {"description": "", "parameters": {"type": "object"}} for name in names
                }
            elif line["type"] == "api-request-shape":  # newer versions log what they send
                log.tool_schemas |= read_schemas(shape := fields(line.get("shape")))
                log.system_prompt = log.system_prompt or system_text(shape.get("system"))
        for _ in threads:
            add_gap(thread.messages[-1], "sub-agent whose call is not in the log")
        return log

    def _inside(
        self, thread: Thread, others: dict[str | None, list[Record]], path: Path | None, depth: int = 0
    ) -> dict[str, list[Step]]:
        """The steps of each sub-agent that the thread called, from this file or from one beside it."""
        inside: dict[str, list[Step]] = {}
        for message in thread.messages:
            for call in (call for call in message.calls if call.id):
                report = thread.reports.get(call.id or "", {})
                agent, asked = label(report, "agentId"), fields(call.args).get("prompt")
                same = (key for key, lines in others.items() if asked and _opening(lines) == asked)
                key = next((key for key in (call.id, agent) if key in others), None) or next(same, None)
                lines = others.pop(key) if key else self._beside(path, agent) if depth < _DEEPEST else []
                if not lines:
                    if report.get("totalToolUseCount") or (agent and "totalToolUseCount" not in report):
                        add_gap(message, "sub-agent whose own file is not beside the session's")
                    continue
                inner = Thread(lines)
                deeper = self._inside(inner, others, path, depth + 1)
                for said in inner.messages:
                    for name in said.unread:
                        add_gap(message, name, hides_calls=said.hides_calls)
                steps = inside[call.id or ""] = []
                for step in steps_of(inner.messages):
                    step.parent = call.id
                    steps += [step, *deeper.get(step.id or "", ())]
        return inside

    def _beside(self, path: Path | None, agent: str | None) -> list[Record]:
        if path is None or not re.fullmatch(r"[\w-]{1,100}", agent or ""):
            return []
        name = f"agent-{agent}.jsonl"
        for found in (*path.with_suffix("").glob(f"subagents/**/{name}"), path.with_name(name)):
            if found.is_file() and found not in self._used:
                self._used.add(found)
                return self._lines_of(found)
        return []

    def _lines_of(self, path: Path) -> list[Record]:
        skip = (lambda reason: None) if path in self._put_off else self.job.skip
        values = (fields(value) for _, value in files.read_values(path, skip))
        return [line for line in values if (label(line, "type") or "summary") not in _BOOKKEEPING]


def _from_python(record: Record) -> Record | None:
    """The line that one of the Python SDK's dataclasses was made from."""
    if record.keys() - {"type"} == {"subtype", "data"} or ("subtype" in record and "task_id" in record):
        return fields(record.get("data")) | {"type": "system"}
    if "session_id" in record and "uuid" in record and record.keys() & {"event", "rate_limit_info"}:
        return {"type": "stream_event"}
    if record.keys() >= {"subtype", "num_turns", "session_id"}:
        return record | {"type": "result"}
    if "role" in record or not record.keys() >= {"content", "parent_tool_use_id"}:
        return None
    role, content = "assistant" if "model" in record else "user", record["content"]
    if isinstance(content, list):
        tags = (next((tag for key, tag in _BLOCKS.items() if key in fields(one)), None) for one in content)
        content = [{"type": tag} | one if tag else one for tag, one in zip(tags, content, strict=True)]
    message = record | {"role": role, "content": content, "id": record.get("message_id")}
    return record | {"type": role, "message": message}


def _session(line: Record) -> str | None:
    return label(line, "sessionId", "session_id")


def _follows(before: list[Record], lines: list[Record]) -> bool:
    parent = next(
        (first(line, "parentUuid", "logicalParentUuid") for line in lines if "parentUuid" in line), None
    )
    return parent is not None and any(line.get("uuid") == parent for line in before)


def _threads(lines: list[Record]) -> dict[str | None, list[Record]]:
    """The main conversation's lines, under None, and each sub-agent's."""
    threads: dict[str | None, list[Record]] = defaultdict(list)
    roots: dict[str | None, str | None] = {}
    for line in lines:
        key = label(line, "parent_tool_use_id")
        if line.get("isSidechain"):
            key = label(line, "agentId") or roots.get(label(line, "parentUuid")) or label(line, "uuid")
            roots[label(line, "uuid")] = key
        threads[key].append(line)
    return dict(threads)


def _opening(lines: list[Record]) -> str | None:
    message = read_message(first(lines[0], "message"))
    return message.text if message else None


def _marks(lines: list[Record], thread: Thread) -> list[bytes]:
    """Trace ids take in every line's message as it was logged, a sub-agent's or a command's too."""
    after, mark = {}, b""
    for line in lines:
        if message := read_message(line.get("message")):
            mark = marks_of([message], mark)[-1]
        elif line["type"] == "result" and not mark:
            mark = digest(line).encode()
        after[id(line)] = mark
    return [b"", *(after[id(line)] for line in thread.lines)]
