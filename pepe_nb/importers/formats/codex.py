"""Codex CLI's rollouts: Responses API items, among events that mostly repeat them."""

import re
from collections.abc import Iterable

from pepe_nb.importers.base import Format, Job, attempt
from pepe_nb.importers.log import Log, own_fields
from pepe_nb.importers.parts import DAMAGED, read_whole
from pepe_nb.jsonio import digest, try_json
from pepe_nb.notes import Note
from pepe_nb.traces.message import Message
from pepe_nb.traces.shapes.parts import add_gap, describe, hints_call
from pepe_nb.traces.shapes.read import read_message
from pepe_nb.traces.shapes.tools import read_schemas
from pepe_nb.traces.step import Step
from pepe_nb.traces.usage import NO_USAGE, read_usage
from pepe_nb.traces.values import Record, count, error_text, fields, first, is_unique, label, listed, moment

_LINES = ("session_meta", "response_item", "event_msg", "turn_context", "compacted", "token_usage_record")
_QUIET_LINES = ("compacted", "world_state", "inter_agent_communication_metadata", "session_state")
_QUIET_ITEMS = ("ghost_snapshot", "compaction_summary", "context_compaction", "additional_tools")
_QUIET_EVENTS = re.compile(
    r"(agent|item|task|turn|thread|session|context|plan|undo|raw|mcp_startup|collab|hook|guardian)_\w+"
    r"|\w+_(begin|end|delta|request|response|mode|event|notice)|(stream_)?(error|warning)|user_message"
    r"|token_count|view_image_tool_call|model_reroute|shutdown_complete"
)
# What Codex itself sends in the user's name.
_ADDED = re.compile(r"\s*(# AGENTS\.md instructions|<(\w+)[^>]*>.*</\w+>\s*\Z)", re.DOTALL)
_IMAGE_TAG = re.compile(r"</?image\b[^>]*>\n?")
_EXIT = re.compile(r"^(?:Exit code:|Process exited with code) (-?\d+)$", re.MULTILINE)
_RAN = ("exec_command_end", "patch_apply_end", "mcp_tool_call_end")
_INNER_CALLS = {"CommandExecution": "exec_command", "FileChange": "apply_patch", "McpToolCall": None}


class Codex(Format):
    names = ("codex",)

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._lines: list[Record] = []
        self._bare = False  # the first versions wrote a header and the items, with nothing around them

    def recognises(self, record: Record) -> bool:
        if self._lines and (self._bare or (label(record, "type") and "role" not in record)):
            return True
        if _is_old_header(record):
            return "instructions" in record or getattr(self.job.path, "name", "").startswith("rollout-")
        return record.get("type") in _LINES and isinstance(record.get("payload"), dict)

    def read(self, record: Record) -> Iterable[Log]:
        if _is_old_header(record):
            self._bare, record = True, {"type": "session_meta", "payload": record}
        elif self._bare and "payload" not in record:
            if "record_type" in record:
                return ()
            record = {"type": "response_item", "payload": record}
        # A fork repeats its parent's header. Any other begins a new session.
        another = record["type"] == "session_meta" and len(self._lines) > 1
        done = self._take() if another and not self._lines[0]["payload"].get("forked_from_id") else ()
        self._lines.append(record | {"payload": fields(record.get("payload"))})
        return done

    def miss(self) -> None:
        self._lines += [DAMAGED] if self._lines else []

    def end_file(self) -> Iterable[Log]:
        self._bare = False
        return self._take()

    def _take(self) -> Iterable[Log]:
        lines, self._lines = self._lines, []
        return [attempt(self._log, lines)] if lines else ()

    def _log(self, lines: list[Record]) -> Log:
        # Only a rollout's first line names it, so the latest one is all that a part can be tried against.
        log = read_whole(self.job, "codex rollout", lines, _follows, lambda whole: _Rollout(whole).log)
        if log.meta.get("history_base"):
            self.job.note(Note("codex_no_context", str(self.job.path)))
        if log.apart:
            self.job.note(Note("codex_joined", str(log.session)))
        elif log.session is None and lines[0]["type"] != "session_meta":
            self.job.note(Note("codex_no_header", str(self.job.path)))
        return log


def _turn_ids(lines: list[Record]) -> list[str | None]:
    """An id for each line in the user's name, which a fork's copy has too, whatever its time and header.

    That is the id of the task under way, or in older versions what its family of rollouts has logged by then.
    """
    headers = [line["payload"] for line in lines if line["type"] == "session_meta"]
    family = label(headers[-1], "forked_from_id", "id") if headers else None
    ids: list[str | None] = [None] * len(lines)
    task, said, waiting = None, 0, []
    for position, line in enumerate(lines):
        payload = line["payload"]
        if payload.get("type") in ("task_started", "turn_started") and is_unique(str(payload.get("turn_id"))):
            task = payload["turn_id"]
        elif payload.get("type") in ("task_complete", "turn_complete", "turn_aborted"):
            task = None
        elif line["type"] == "response_item" and payload.get("role") == "user":
            said += 1
            if task:
                ids[position] = digest(task, payload)
            elif is_unique(family or ""):
                waiting.append(position)
        elif line["type"] == "response_item" and payload.get("role") != "developer":
            for asked in waiting:
                ids[asked] = digest(family, said, lines[asked]["payload"], payload)
            waiting = []
    return ids


def _follows(before: list[Record], lines: list[Record]) -> bool:
    """Lines with no header go on from others if their times, folder and count of tokens all fit."""
    began, ended = (moment(line.get("timestamp")) for line in (lines[0], before[-1]))
    if lines[0]["type"] == "session_meta" or (began and ended and began < ended):
        return False
    old, new = ([line["payload"] for line in part] for part in (before[::-1], lines))
    if (
        len({next(filter(None, (label(one, "cwd") for one in part)), None) for part in (old, new)} - {None})
        > 1
    ):
        return False
    was, now = (next((fields(one["info"]) for one in part if one.get("info")), {}) for part in (old, new))
    had, has, added = (
        count(fields(info.get(f"{key}_token_usage")).get("total_tokens")) or 0
        for info, key in ((was, "total"), (now, "total"), (now, "last"))
    )
    return not added or had in (has, has - added)


def _is_old_header(record: Record) -> bool:
    return {"id", "timestamp"} <= record.keys() <= {"id", "timestamp", "instructions", "git"}


class _Rollout:
    def __init__(self, lines: list[Record]) -> None:
        about: Record = next((line["payload"] for line in lines if line["type"] == "session_meta"), {})
        self.messages: list[Message] = []
        self.errors: dict[int, str] = {}
        self.inside: dict[str, list[Step]] = {}
        self._calls: dict[str, Step] = {}
        self._model: str | None = None
        self._total, self._finished = None, False
        self._rewinds: dict[int, int] = {}
        self._task: int | None = None  # where the task that is under way began
        self._ids = {
            label(line["payload"], "call_id")
            if line["type"] == "response_item"
            else label(fields(line["payload"].get("item")), "id")
            for line in lines
        }
        self._typed = {_typed(line["payload"]) for line in lines if line["type"] == "event_msg"}
        self._records = any(line["type"] == "token_usage_record" for line in lines)
        self._schemas = read_schemas(about.get("dynamic_tools"))
        for position, line in enumerate(lines):
            before = len(self.messages)
            self._read(line["type"], line["payload"], line)
            for message in self.messages[before:]:
                message.position = position
        self._close()
        given = about.get("base_instructions")
        self.log = Log(
            "codex",
            self.messages,
            "codex",
            lines,
            _turn_ids(lines),
            session=label(about, "id"),
            errors=self.errors,
            inside=self.inside,
            rewinds=self._rewinds,
            time=about.get("timestamp"),
            system_prompt=label(fields(given), "text") or label(about, "base_instructions", "instructions"),
            tool_schemas=self._schemas,
            meta=own_fields(about, ("id", "timestamp", "instructions", "base_instructions", "dynamic_tools")),
        )

    def _close(self) -> None:
        last = next((said for said in reversed(self.messages) if said.role in ("user", "assistant")), None)
        if last and last.role == "assistant" and not self._finished and (last.calls or last.commentary):
            self.errors.setdefault(len(self.messages) - 1, "the turn ended before the agent replied")

    def _read(self, kind: str, payload: Record, line: Record) -> None:
        if kind == "response_item":
            self._item(payload, line)
        elif kind == "event_msg":
            self._event(label(payload, "type") or "", payload)
        elif kind == "turn_context":
            self._model = label(payload, "model") or self._model
        elif kind == "token_usage_record":
            self._charge(payload.get("usage"))
        elif kind != "session_meta" and kind not in _QUIET_LINES:
            self._unread(describe(line, "line"), hints_call(kind))

    def _unread(self, name: str, hides_calls: bool) -> None:
        self.messages.append(message := Message("system"))
        add_gap(message, name, hides_calls=hides_calls)

    def _item(self, item: Record, line: Record) -> None:
        if item.get("type") in ("additional_tools", "tool_search_output"):
            self._schemas |= read_schemas([item])
        if (message := read_message(item)) is None:
            if item.get("type") not in _QUIET_ITEMS:
                self._unread(describe(item, "item"), True)
            return
        message.at = moment(line.get("timestamp"))
        if message.role == "user":
            text = message.text = _IMAGE_TAG.sub("", message.text or "") if message.media else message.text
            if text not in self._typed and _ADDED.match(text or ""):
                message.role = "system"
            elif self._task is not None and any(
                said.role == "assistant" for said in self.messages[self._task :]
            ):
                message.commentary = True  # it came while the agent worked
            else:
                self._close()
        elif message.role == "assistant":
            message.model, self._finished = self._model, False
            if any(call.name == "spawn_agent" for call in message.calls):
                add_gap(message, "sub-agent, whose calls are in a rollout of its own")
            self._calls |= {call.id: call for call in message.calls if call.id}
        for result in message.results:
            _read_output(result)
        self.messages.append(message)

    def _event(self, kind: str, event: Record) -> None:
        last = max(len(self.messages) - 1, 0)
        if kind in ("task_started", "turn_started"):
            self._task = len(self.messages)
        elif kind in ("turn_aborted", "task_complete", "turn_complete"):
            self._task = None
        if kind == "token_count" and not self._records:
            info = fields(event.get("info"))
            if (so_far := info.get("total_token_usage")) != self._total or so_far is None:
                self._total = so_far or self._total  # the same count comes again with each rate limit
                self._charge(info.get("last_token_usage"))
        elif kind == "turn_aborted":
            self.errors[last] = f"the turn was aborted ({label(event, 'reason') or 'interrupted'})"
        elif kind == "error":
            self.errors[last] = error_text(event) or "it failed"
        elif kind in ("task_complete", "turn_complete"):
            self._finished = True
            self.errors |= {last: error} if (error := error_text(event.get("error"))) else {}
        elif kind == "thread_rolled_back":
            at = len(self.messages)
            self._rewinds[at] = self._rewinds.get(at, 0) + (count(event.get("num_turns")) or 0)
        elif kind in _RAN and event.get("source") != "user_shell":
            if label(event, "call_id") not in self._ids:
                self._unread(f"call of which only its {kind} event tells", True)
        elif kind == "item_completed":
            self._inner_call(fields(event.get("item")))
        elif not _QUIET_EVENTS.fullmatch(kind):
            self._unread(describe(event, "event"), hints_call(kind))

    def _inner_call(self, item: Record) -> None:
        """A script that the model ran may call tools, of which only these events tell."""
        outer = next(reversed(self._calls.values()), None)
        if (
            item.get("type") in _INNER_CALLS
            and item.get("id") not in self._calls
            and outer
            and outer.name == "exec"
        ):
            name = _INNER_CALLS[item["type"]] or label(item, "tool")
            args = item.get("arguments") or {key: item[key] for key in ("command", "changes") if key in item}
            status = "ok" if item.get("status", "completed") == "completed" else "error"
            step = Step(
                "tool", name, label(item, "aggregated_output", "stdout"), args, status, id=label(item, "id")
            )
            self.inside.setdefault(outer.id or "", []).append(step)

    def _charge(self, given: Record | None) -> None:
        """A request's usage goes with its answer. One that summarised the context has none."""
        if (usage := read_usage(given)) is NO_USAGE:
            return
        for message in reversed(self.messages):
            if message.role == "assistant" and message.usage is NO_USAGE:
                message.usage = usage
                return
            if message.role == "assistant" or message.starts_turn:
                break
        self.messages.append(Message("system", model=self._model, usage=usage))


def _typed(event: Record) -> str | None:
    if event.get("type") == "user_message":
        return label(event, "message")
    item = fields(event.get("item"))
    texts = (label(fields(part), "text") for part in listed(item.get("content")))
    return next(filter(None, texts), None) if item.get("type") == "UserMessage" else None


def _read_output(result: Step) -> None:
    """A command's exit code is in its output: as JSON around it, or in a heading."""
    text = result.text or ""
    wrapper = fields(try_json(text)) if text.startswith("{") else {}
    code = found[1] if (found := _EXIT.search(text[:200])) else 0
    if wrapper.keys() in ({"output", "metadata"}, {"content", "success"}):
        result.text = str(first(wrapper, "output", "content") or "")
        code = fields(wrapper.get("metadata")).get("exit_code") or wrapper.get("success") is False
    if re.match(r"(exec command |patch )?rejected by user", text):
        result.status = "denied"
    elif str(code) not in ("0", "False") or re.match(
        r"aborted( by user|$)|apply_patch verification failed|unsupported call", text
    ):
        result.status = "error"
