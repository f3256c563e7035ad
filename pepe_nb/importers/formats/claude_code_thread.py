"""One agent's lines in a Claude Code session, as messages.

Each line holds one block of a message, and repeats that message's usage.
"""

import re

from pepe_nb.importers.log import Total
from pepe_nb.traces.message import Message
from pepe_nb.traces.shapes.parts import add_gap, describe, hints_call
from pepe_nb.traces.shapes.read import read_message
from pepe_nb.traces.usage import NO_USAGE, Usage, read_usage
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
        totals: What the program states that the turns used, by the same.
        rewinds: How many turns the user took back, by the position of the next one.
        reports: What Claude Code noted of a call beside its result, by the call's id.
    """

    def __init__(self, lines: list[Record]) -> None:
        self.messages: list[Message] = []
        self.lines: list[Record] = []
        self.errors: dict[int, str] = {}
        self.rewinds: dict[int, int] = {}
        self.reports: dict[str, Record] = {}
        self.totals: dict[int, Total] = {}
        self.seconds: float | None = None
        self._start = 0  # of the turn
        self._ended = True  # no turn is open, as after a `result` line
        self._command: tuple[int, str] | None = (
            None  # a slash command, which is a turn only if it is answered
        )
        self._local = False  # the program itself has answered that command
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
        elif kind == "cost-state":
            self._cost_state(line)
        elif line.get("subtype") == "local_command":
            if found := _COMMAND.search(label(line, "content") or ""):
                self._command = len(self.messages), " ".join(filter(None, found.groups()))
                self._add(line, Message("system"))
            self._local = True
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
            self._command = len(self.messages), " ".join(filter(None, found.groups()))
            self._local, typed = False, ""
        elif any(line.get(key) for key in ("isMeta", "isCompactSummary", "isSynthetic")):
            if self._command and line.get("isMeta") and typed:  # what the command stands for
                self._command = self._command[0], f"{self._command[1]}\n\n{typed}".strip()
                self._local = False
            elif self._local:
                self._command = None
            typed = ""
        elif text.lstrip().startswith("<local-command-"):
            self._local = True
        elif self._local:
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
        key = label(fields(line["message"]), "id")
        if self._local and (
            key in self._counted or self._is_working()
        ):  # it was typed while the agent worked
            self._command = None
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
        counted = self._counted.setdefault(key, message) if key else message
        if counted is not message:
            if message.usage is not NO_USAGE:  # a later line's count of the output is the fuller one
                counted.usage, message.usage = message.usage, NO_USAGE
            if self.lines[-1]["type"] == "assistant" and label(self.lines[-1]["message"], "id") == key:
                _merge(self.messages[-1], message)
                self.lines[-1] = line
                return
        self._add(line, message)

    def _is_working(self) -> bool:
        said = (one for one in reversed(self.messages[self._start :]) if one.role in ("user", "assistant"))
        last = next(said, None)
        failed = any(index >= self._start for index in self.errors)
        return bool(last and not failed and (last.role == "user" or last.calls))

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
        if said and (stated := read_usage(line.get("usage"))) is not NO_USAGE:
            _correct_output(said, stated)
        if failed:
            reasons = [*map(str, listed(line.get("errors"))), label(line, "result", "subtype") or "it failed"]
            self.errors[len(self.messages)] = reasons[0]
            self._add(line, Message("system"))
        self._ended = True
        self._state(Total(number(line.get("total_cost_usd"))))
        self.seconds = (number(line.get("duration_ms")) or 0) / 1000 or None

    def _cost_state(self, line: Record) -> None:
        """Its tokens include the requests that no line shows, such as those for a summary or a title."""
        each = [read_usage(usage) for usage in fields(line.get("modelUsage")).values()]
        usage = Usage(
            sum(one.tokens_in or 0 for one in each),
            sum(one.tokens_out or 0 for one in each),
            sum(one.cached for one in each),
            sum(one.written for one in each),
        )
        cost = None if line.get("hasUnknownModelCost") else number(line.get("totalCostUSD"))
        self._state(Total(cost, usage, moment(line.get("startTime"))))

    def _state(self, total: Total) -> None:
        if total.cost is not None and self.messages:
            self.totals[len(self.messages) - 1] = total


def _correct_output(said: list[Message], stated: Usage) -> None:
    """A stream's messages have each request's input, and only its last line the output of them all."""
    counted = [message for message in said if message.usage is not NO_USAGE]
    if sum(message.usage.tokens_in or 0 for message in counted) == stated.tokens_in and counted:
        others = sum(message.usage.tokens_out or 0 for message in counted[:-1])
        counted[-1].usage = counted[-1].usage._replace(tokens_out=max((stated.tokens_out or 0) - others, 0))
        return
    for message in counted:
        message.usage = NO_USAGE
    said[-1].usage = stated._replace(requests=len(counted) or 1)


def _merge(whole: Message, block: Message) -> None:
    whole.text = "\n\n".join(filter(None, (whole.text, block.text))) or None
    whole.calls += block.calls
    whole.media += block.media
    whole.unread += block.unread
    whole.hides_calls |= block.hides_calls
    whole.finish, whole.at = block.finish or whole.finish, block.at
