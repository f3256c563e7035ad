"""Telling, in Claude Code's lines, what the user typed from what the program added, and how a turn ended."""

import re

from pepe_nb.traces.message import Message
from pepe_nb.traces.shapes.parts import add_gap, describe, hints_call
from pepe_nb.traces.shapes.read import read_message, set_usage
from pepe_nb.traces.values import Record, fields, label, listed, moment, number

_ADDED = re.compile(
    r"\A(?:\s*<(ide_\w+|system-reminder|local-command-\w+|bash-\w+|session-start-hook|user-prompt-submit-hook"
    r"|post-tool-use-hook|user-memory-input|task-notification)>.*?</\1>)+\s*",
    re.DOTALL,
)
_COMMAND = re.compile(
    r"<command-name>(.*?)</command-name>(?:.*?<command-args>(.*?)</command-args>)?", re.DOTALL
)
_UNFINISHED = "the turn ended before the agent replied"


class Thread:
    """One agent's lines as messages.

    Attributes:
        lines: The line that each message came from.
        errors: Why a turn failed, by the position of one of its messages.
        rewinds: How many turns the user took back, by the position of the next one.
        reports: What Claude Code noted of a call beside its result, by the call's id.
    """

    def __init__(self, lines: list[Record]) -> None:
        self.messages: list[Message] = []
        self.lines: list[Record] = []
        self.errors: dict[int, str] = {}
        self.rewinds: dict[int, int] = {}
        self.reports: dict[str, Record] = {}
        self.cost: float | None = None
        self.seconds: float | None = None
        self._start = 0  # of the turn
        self._ended = True  # no turn is open, as after a `result` line
        self._command: tuple[int, str] | None = (
            None  # a slash command, which is a turn only if it is answered
        )
        self._counted: dict[str, Message] = {}  # the one message that has each response's usage
        for line in lines:
            self._read(line)
        self._close()
        self._find_rewinds(lines)

    def _find_rewinds(self, lines: list[Record]) -> None:
        """A line names the one that it follows. A prompt that follows an old turn takes back those since."""
        starts = {id(self.lines[at]): at for at, message in enumerate(self.messages) if message.starts_turn}
        turn_of: dict[str | None, int] = {}  # by a line's id; -1 is before the first turn
        standing, linked = [-1], False
        for line in lines:
            parent = label(line, "parentUuid", "logicalParentUuid")
            anew = linked and not parent and line["type"] == "user" and "parentUuid" in line
            turn = -1 if anew and not line.get("isCompactSummary") else turn_of.get(parent, standing[-1])
            if (start := starts.get(id(line))) is not None:
                if turn != standing[-1] and turn in standing:
                    self.rewinds[start] = back = len(standing) - 1 - standing.index(turn)
                    del standing[-back:]
                standing.append(turn := start)
            if key := label(line, "uuid"):
                turn_of[key], linked = turn, parent in turn_of

    def _read(self, line: Record) -> None:
        kind, attached = line["type"], fields(line.get("attachment"))
        if kind in ("user", "assistant") and (message := read_message(line.get("message"))):
            message.at = moment(line.get("timestamp"))
            (self._assistant if message.role == "assistant" else self._user)(line, message)
        elif kind == "result":
            self._result(line)
        elif line.get("subtype") == "local_command":
            self._command = None
        elif attached.get("type") == "queued_command" and not attached.get("isMeta"):
            if said := read_message({"role": "user", "content": attached.get("prompt")}):
                said.commentary = True  # typed while the agent worked
                self._add(line, said)
        elif kind not in ("system", "attachment") and not kind.startswith("api-request"):
            self._add(line, unread := Message("system"))
            may_call = "message" in line or hints_call(" ".join([kind, *line]))
            add_gap(unread, describe(line, "line"), hides_calls=may_call)

    def _add(self, line: Record, message: Message) -> None:
        self.messages.append(message)
        self.lines.append(line)

    def _user(self, line: Record, message: Message) -> None:
        text = message.text or ""
        typed = _ADDED.sub("", text)
        for result in message.results[:1]:
            self.reports[result.id or ""] = fields(line.get("toolUseResult") or line.get("tool_use_result"))
        if typed.startswith("[Request interrupted by user"):
            self.errors[len(self.messages)], typed = "the user interrupted the turn", ""
        elif typed.startswith("<command-") and (found := _COMMAND.search(typed)):
            self._command, typed = (len(self.messages), " ".join(filter(None, found.groups()))), ""
        elif any(line.get(key) for key in ("isMeta", "isCompactSummary", "isSynthetic")):
            if self._command and line.get("isMeta"):  # what the command stands for
                self._command = self._command[0], f"{self._command[1]}\n\n{typed}".strip()
            typed = ""
        elif text.lstrip().startswith("<local-command-"):
            self._command = None
        message.text = typed or None
        if not (typed or message.results):
            message.role = "system"
        elif message.starts_turn:
            self._begin(len(self.messages))
        self._add(line, message)

    def _begin(self, position: int) -> None:
        self._close(position)
        self._start, self._ended, self._command = position, False, None

    def _close(self, end: int | None = None) -> None:
        turn = range(self._start, len(self.messages) if end is None else end)
        said = [index for index in turn if self.messages[index].role == "assistant"]
        if said and not self._ended and not any(index in self.errors for index in turn):
            last = self.messages[said[-1]]
            if not last.text or any(call.kind == "tool" for call in last.calls):
                self.errors[said[-1]] = _UNFINISHED

    def _assistant(self, line: Record, message: Message) -> None:
        failed = line.get("isApiErrorMessage") or line.get("error")
        if message.model == "<synthetic>" and not failed:
            return
        if self._command:
            position, text = self._command
            self._begin(position)
            self.messages[position].role, self.messages[position].text = "user", text
        elif self._ended:  # a stream doesn't hold the prompts
            self._begin(len(self.messages))
            self._add(line, Message("user"))
        if self.messages and self.messages[-1].role == "system" and self.lines[-1]["type"] == "assistant":
            self.errors.pop(len(self.messages) - 1, None)  # the request was tried again
        if failed:
            self.errors[len(self.messages)] = message.text or f"the model's API failed ({failed})"
            self._add(line, Message("system"))
            return
        key = label(fields(line["message"]), "id")
        counted = self._counted.setdefault(key, message) if key else message
        if counted is not message:
            if message.tokens != (None, None):  # a later line's count of the output is the fuller one
                counted.tokens, counted.tokens_cached = message.tokens, message.tokens_cached
            message.tokens = None, None
            if self.lines[-1]["type"] == "assistant" and label(self.lines[-1]["message"], "id") == key:
                # The earlier line keeps a place, since a trace that was read up to it has an id.
                _merge(self.messages[-1], message)
                message, self.messages[-1] = self.messages[-1], Message("system")
        self._add(line, message)

    def _result(self, line: Record) -> None:
        """A stream's last line for a turn. Its usage is final, where the messages' is not."""
        if self._ended:
            self._begin(len(self.messages))
            self._add(line, Message("user"))
        failed = line.get("is_error") or line.get("subtype") != "success"
        said = [message for message in self.messages[self._start :] if message.role == "assistant"]
        if not failed and (text := label(line, "result")) and not (said and said[-1].text == text):
            self._add(line, reply := Message("assistant", text, model=said[-1].model if said else None))
            reply.hides_calls = not said  # `--output-format json` gives this line alone
            said.append(reply)
        if said:
            said[-1].finish = said[-1].finish or label(line, "stop_reason")
        if said and line.get("usage"):
            for message in said:
                message.tokens = None, None
            set_usage(said[-1], line["usage"])
        if failed:
            reasons = [*map(str, listed(line.get("errors"))), label(line, "result", "subtype") or "it failed"]
            self.errors[len(self.messages)] = reasons[0]
            self._add(line, Message("system"))
        self.cost, self._ended = number(line.get("total_cost_usd")), True
        self.seconds = (number(line.get("duration_ms")) or 0) / 1000 or None


def _merge(whole: Message, block: Message) -> None:
    whole.text = "\n\n".join(filter(None, (whole.text, block.text))) or None
    whole.calls += block.calls
    whole.media += block.media
    whole.unread += block.unread
    whole.hides_calls |= block.hides_calls
    whole.finish, whole.at = block.finish or whole.finish, block.at
