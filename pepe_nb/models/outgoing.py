"""A conversation and its tools, whoever recorded them, made fit to send to a model."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache

from pepe_nb.jsonio import digest
from pepe_nb.models import schemas
from pepe_nb.models.rules import Rule
from pepe_nb.models.wire import Json, arguments_of, call_id
from pepe_nb.traces.message import Message
from pepe_nb.traces.step import Step

_NAME = re.compile(r"[A-Za-z_][\w-]{0,63}", re.ASCII)  # Gemini's first character, and OpenAI's others
_ARGUMENT = re.compile(r"[\w.-]{1,64}", re.ASCII)  # Anthropic's
_CALL_ID = re.compile(r"[\w-]{1,40}", re.ASCII)  # Anthropic's characters, and OpenAI's length
_SHORT_CALL_ID = re.compile(r"[A-Za-z0-9]{9}")  # Mistral's
_NO_RESULT, _NO_WORDS = "(no result was recorded)", "(no message)"


class Outgoing:
    """Messages and tools with names and call ids that every provider takes.

    Attributes:
        ids: The call ids in use.
    """

    def __init__(self, messages: Iterable[Message], tools: Sequence[Json]) -> None:
        self.ids: set[str] = set()
        self._real_names: dict[str, str] = {}
        self._offered = {tool["name"]: tool for tool in tools}
        self.tools = [tool | {"name": self._name(tool["name"])} for tool in tools]
        self.messages = [self._message(message) for message in messages if message.role != "tool"]

    def fitted(self, rules: frozenset[Rule]) -> tuple[list[Message], list[Json]]:
        """The messages and the tools, for a provider with these rules."""
        messages = self.messages
        if Rule.NO_EARLIER_REASONING in rules:
            messages = as_logged(messages)
        # A model's own empty answer is refused as input, unless it paused there.
        messages = [said for said in messages if said.text or said.calls or _is_needed(said)]
        if Rule.SHORT_CALL_IDS in rules or Rule.PLAIN_ARGUMENT_NAMES in rules:
            messages = [_with_fitted_calls(message, rules) for message in messages]
        if Rule.TAKING_TURNS in rules:
            messages = _taking_turns(messages)
        if Rule.NO_PHASES not in rules:
            messages = _with_phases(messages)
        return messages, _fitted_tools(json.dumps(self.tools), rules)

    def restore(self, call: Step) -> None:
        """Give a call in the model's answer the real names of its tool and arguments."""
        call.name = self._real_names.get(call.name or "", call.name)
        if isinstance(call.args, dict) and (tool := self._offered.get(call.name)):
            properties = _accepted(json.dumps(tool["parameters"]))["properties"]
            real = {_argument_name(name): name for name in properties}
            call.args = {real.get(name, name): value for name, value in call.args.items()}

    def _name(self, real: str) -> str:
        if _NAME.fullmatch(real):
            return real
        name = re.sub(r"[^\w-]|^(?=[\d-])", "_", real, flags=re.ASCII)
        if len(name) > 64 or name in self._offered or self._real_names.get(name, real) != real:
            name = f"{name[:55]}_{digest(real)[:8]}"
        self._real_names[name] = real
        return name

    def _message(self, message: Message) -> Message:
        if not (message.calls or message.commentary):
            return message
        calls = []
        for call in message.calls:
            if call.kind == "tool":
                # Logs reuse ids, and one provider's may not suit another.
                fits = message.native or _CALL_ID.fullmatch(call.id or "")
                name, key = self._name(call.name or "unnamed"), call_id(call.id if fits else None, self.ids)
                result = _NO_RESULT if call.text is None else call.text
                args = arguments_of(call.args)
                calls.append(Step("tool", name, result, args, call.status, id=key))
        return Message(message.role, message.text, calls, native=message.native)


def as_logged(messages: Sequence[Message]) -> list[Message]:
    """With the turns before the last prompt as a trace keeps them: words and calls, but no reasoning."""
    prompt = max((index for index, message in enumerate(messages) if message.role == "user"), default=0)
    earlier = [logged for message in messages[:prompt] for logged in _without_native(message)]
    return [*earlier, *messages[prompt:]]


def _without_native(message: Message) -> Iterator[Message]:
    if not message.native:
        yield message
        return
    if message.native.commentary and message.text:
        yield Message("assistant", message.native.commentary)
    if (text := message.text or message.native.commentary) or message.calls:
        yield Message("assistant", text, message.calls)


def _is_needed(empty: Message) -> bool:
    return empty.role == "user" or empty.finish == "pause_turn"


def _with_fitted_calls(message: Message, rules: frozenset[Rule]) -> Message:
    if message.native or not message.calls:
        return message
    calls = [replace(call) for call in message.calls]
    for call in calls:
        if Rule.SHORT_CALL_IDS in rules and not _SHORT_CALL_ID.fullmatch(call.id or ""):
            call.id = digest(call.id)[:9]
        if Rule.PLAIN_ARGUMENT_NAMES in rules and isinstance(call.args, dict):
            call.args = {_argument_name(name): value for name, value in call.args.items()}
    return replace(message, calls=calls)


def _taking_turns(messages: list[Message]) -> list[Message]:
    """The user speaks first and the two then alternate. The assistant answers each round of results."""
    turns: list[Message] = []
    for message in messages:
        last = turns[-1] if turns else Message("assistant")
        role = "assistant" if message.role == "assistant" else "user"
        if not turns and role == "assistant":
            turns.append(Message("user", _NO_WORDS))
        elif last.calls and role == "user":
            turns.append(Message("assistant", _NO_WORDS))
        elif turns and last.role == role and not (last.calls or last.native or message.native):
            message = replace(message, text="\n\n".join(filter(None, (turns.pop().text, message.text))))
        turns.append(replace(message, role=role))
    return turns


def _with_phases(messages: list[Message]) -> list[Message]:
    """A case doesn't say what was commentary, but it shows: a call or more words came after it."""
    marked = list(messages)
    for index, message in enumerate(messages[:-1]):
        goes_on = message.calls or messages[index + 1].role == "assistant"
        if message.role == "assistant" and message.text and not message.native and goes_on:
            marked[index] = replace(message, commentary=True)
    return marked


def _argument_name(real: str) -> str:
    if _ARGUMENT.fullmatch(real):
        return real
    return f"{re.sub(r'[^A-Za-z0-9_.-]', '_', real)[:55]}_{digest(real)[:4]}"


@lru_cache(maxsize=64)
def _fitted_tools(written: str, rules: frozenset[Rule]) -> list[Json]:
    tools: list[Json] = json.loads(written)
    for tool in tools:
        shape = schemas.accepted(tool["parameters"])
        if Rule.GEMINI_SCHEMAS in rules:
            shape = schemas.for_gemini(shape)
        if Rule.PLAIN_ARGUMENT_NAMES in rules:
            shape["properties"] = {_argument_name(name): part for name, part in shape["properties"].items()}
            if "required" in shape:
                shape["required"] = list(map(_argument_name, shape["required"]))
        tool["parameters"] = shape
    return tools


@lru_cache(maxsize=256)
def _accepted(written: str) -> Json:
    return schemas.accepted(json.loads(written))
