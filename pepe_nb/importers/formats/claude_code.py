"""Claude Code's session files, and the message streams of `claude -p` and the Claude Agent SDK."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path

from pepe_nb.errors import PepeError
from pepe_nb.importers import files
from pepe_nb.importers.base import Format, Job, attempt
from pepe_nb.importers.formats.chat import system_text
from pepe_nb.importers.formats.claude_code_thread import Thread
from pepe_nb.importers.log import Log, steps_inside
from pepe_nb.importers.parts import DAMAGED, read_whole
from pepe_nb.traces.shapes.parts import add_gap
from pepe_nb.traces.shapes.read import read_message
from pepe_nb.traces.shapes.tools import read_schemas
from pepe_nb.traces.step import Step
from pepe_nb.traces.values import Record, fields, first, is_unique, label, listed

# Lines about the session, which hold nothing that was said or done.
_BOOKKEEPING = {
    *("atis-latch", "relocated", "frame-link", "history-suppression", "tools-used", "api-request"),
    *("summary", "file-history-snapshot", "file-history-delta", "queue-operation", "progress", "tag", "mode"),
    *("ai-title", "custom-title", "last-prompt", "permission-mode", "agent-name", "agent-color", "pr-link"),
    *("agent-setting", "agent_metadata", "attribution-snapshot", "content-replacement", "worktree-state"),
    *("bridge-session", "stream_event", "rate_limit_event", "tool_progress", "auth_status"),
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


class ClaudeCode(Format):
    names = ("claude-code", "anthropic")

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._sessions: dict[str | None, list[Record]] = {}
        self._last: list[Record] = []
        self._put_off: list[Path] = []
        self._used: set[Path] = set()
        self._holders: dict[str | None, list[Record]] = {}  # the session that has each line, by its id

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

    def read(self, record: Record) -> Iterable[Log]:
        if (label(record, "type") or "Message").endswith(("Message", "Event")):  # none, or a class's name
            record = _from_python(record) or record
        if record.get("type", "agent_metadata") in _BOOKKEEPING:
            return ()
        # A line goes with the one that it follows, since a session's id may change in the middle of a turn.
        session, lines = _session(record), self._holders.get(label(record, "parentUuid", "logicalParentUuid"))
        if lines is None:
            lines = self._sessions.setdefault(session, []) if session or not self._last else self._last
        elif session:
            self._sessions.setdefault(session, lines)
        if key := label(record, "uuid"):
            self._holders[key] = lines
        lines.append(record)
        self._last = lines
        return ()

    def miss(self) -> None:
        if self._last:
            self._last.append(dict(DAMAGED))

    def end_file(self) -> Iterator[Log]:
        sessions, path = {id(lines): lines for lines in self._sessions.values()}, self.job.path
        self._sessions, self._holders, self._last = {}, {}, []
        if path and path.is_file() and path.name.startswith("agent-") and sessions:
            self._put_off.append(path)  # it belongs inside a call of its session, if that is imported too
            return
        for lines in sessions.values():
            yield from self._read_session(lines, path)

    def end(self) -> Iterator[Log]:
        for path in self._put_off:
            if path not in self._used:
                self.job.where = str(path)
                yield from self._read_session(self._lines_of(path), path)

    def _read_session(self, lines: list[Record], path: Path | None) -> Iterator[Log]:
        threads = _threads(lines)
        if not threads:
            return
        session = next(filter(None, map(_session, reversed(lines))), None)
        name = f"claude-code {session}" if None in threads else f"claude-code {session} {next(iter(threads))}"
        log = attempt(read_whole, self.job, name, lines, _follows, partial(self._log, session, path))
        if isinstance(log, Log):
            # Opening Claude Code and leaving it writes a file too.
            log.may_be_empty = not any(line["type"] in ("assistant", "result") for line in lines)
        yield log

    def _log(self, session: str | None, path: Path | None, lines: list[Record]) -> Log:
        positions = {line.get("uuid") or id(line): position for position, line in enumerate(lines)}
        threads = _threads([lines[position] for position in positions.values()])
        alone = None not in threads
        own = threads.pop(next(iter(threads)) if alone else None)
        thread = Thread(own)
        for message, line in zip(thread.messages, thread.lines, strict=True):
            message.position = positions[line.get("uuid") or id(line)]
        log = Log("claude-code", thread.messages, "claude-code", lines)
        # A resumed or forked session copies its parent's lines with their ids.
        log.ids = [key if is_unique(key := label(line, "uuid") or "") else None for line in lines]
        copies = (at for at, line in enumerate(lines, 1) if _is_copy(line, session))
        log.copied = max(copies, default=0)
        log.meta = {key: line[key] for line in reversed(own[:20]) for key in _ABOUT if line.get(key)}
        log.session = f"{session}/{log.meta.get('agentId', 'sub-agent')}" if alone else session
        log.errors, log.totals, log.seconds = thread.errors, thread.totals, thread.seconds
        log.inside, log.rewinds = self._inside(thread, threads, path), thread.rewinds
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
                inside[call.id or ""] = steps_inside(message, call.id, inner.messages, deeper)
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
        lines = []
        for _, value in chain.from_iterable(files.read_values(path)):
            if isinstance(value, PepeError) and path not in self._put_off:
                self.job.skip(str(value))
            elif (label(fields(value), "type") or "summary") not in _BOOKKEEPING:
                lines.append(value)
        return lines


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
        content = [{"type": tag} | one if (tag := _tag(fields(one))) else one for one in content]
    message = record | {"role": role, "content": content, "id": record.get("message_id")}
    return record | {"type": role, "message": message}


def _tag(block: Record) -> str | None:
    """The SDK's blocks have no tag, and only its id marks a call that Anthropic ran."""
    tag = next((tag for key, tag in _BLOCKS.items() if key in block), None)
    if tag and (label(block, "id", "tool_use_id") or "").startswith("srvtoolu_"):
        return "server_tool_use" if tag == "tool_use" else "advisor_tool_result"
    return tag


def _session(line: Record) -> str | None:
    return label(line, "sessionId", "session_id")


def _is_copy(line: Record, session: str | None) -> bool:
    return line["type"] == "assistant" and bool(
        line.get("forkedFrom") or _session(line) not in (session, None)
    )


def _follows(before: list[Record], lines: list[Record]) -> bool:
    parent = next(
        (first(line, "parentUuid", "logicalParentUuid") for line in lines if "parentUuid" in line), None
    )
    return parent is not None and any(line.get("uuid") == parent for line in before)


def _threads(lines: list[Record]) -> dict[str | None, list[Record]]:
    """The main conversation's lines, under None, and those of each sub-agent that wasn't only warmed up."""
    threads: dict[str | None, list[Record]] = defaultdict(list)
    roots: dict[str | None, str | None] = {}
    for line in lines:
        key = label(line, "parent_tool_use_id")
        if line.get("isSidechain"):
            key = label(line, "agentId") or roots.get(label(line, "parentUuid")) or label(line, "uuid")
            roots[label(line, "uuid")] = key
        threads[key].append(line)
    return {key: own for key, own in threads.items() if key is None or _opening(own) != "Warmup"}


def _opening(lines: list[Record]) -> str | None:
    message = read_message(first(lines[0], "message"))
    return message.text if message else None
