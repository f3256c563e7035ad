"""The quick way through the commonest record of a large log: one finished turn of plain OpenAI messages.

It gives exactly what `records.py` would, which a test holds, and leaves it every record that is less plain.
"""

from collections.abc import Iterable
from hashlib import sha256
from json.encoder import encode_basestring_ascii as quoted
from typing import Any

from jiter import from_json

from pepe_nb.importers.chat.joining import LogReader
from pepe_nb.text import clean
from pepe_nb.traces.message import Earlier
from pepe_nb.traces.shapes.calls import status_of
from pepe_nb.traces.step import Step
from pepe_nb.traces.trace import Trace
from pepe_nb.traces.values import Record

_KEYS = {"id", "model", "messages"}
_SAID = {"role", "content", "tool_calls"}
_RESULT = {"role", "content", "tool_call_id", "name"}
_BLANK = vars(Trace(id=""))
_FRESH = [(key, type(value)) for key, value in _BLANK.items() if isinstance(value, list | dict | Earlier)]


class Plain(LogReader):
    formats = ("openai",)
    _trace: Trace | None = None

    def recognises(self, record: Record) -> bool:
        if not record.keys() <= _KEYS or self.joiner.is_waiting:
            return False
        try:
            self._trace = self._read(record)
        except (LookupError, TypeError, ValueError, AttributeError):
            return False
        return self._trace is not None

    def read(self, record: Record) -> Iterable[Trace]:
        return [self._trace] if self._trace else []

    def _read(self, record: Record) -> Trace | None:
        name, model, messages = record.get("id"), record.get("model"), iter(record["messages"])
        asked: Any = next(messages, {})
        system = None
        if asked["role"] == "system" and len(asked) == 2:
            system, asked = asked["content"] + "", next(messages, {})
        if (
            asked["role"] != "user"
            or len(asked) != 2
            or "" in (name, model, system, prompt := asked["content"])
        ):
            return None
        if (type(name) not in (str, int) and "id" in record) or (model or "").startswith("claude"):
            return None
        marks = [sha256(("\0user\0" + prompt).encode()).digest()[:12]]
        if prompt.startswith("<") or (steps := _steps(messages, marks)) is None:
            return None
        origin = f"[{quoted(name) if type(name) is str else name}, null]"
        if name is None:
            origin = f'{{"model": {quoted(model) if model else "null"}}}' if "model" in record else "{}"
        about = (
            f"[{origin}, {quoted(model) if model else 'null'}, null, [{quoted(system) if system else ''}]]"
        )
        identity = sha256(about.encode()).hexdigest()[:16].encode()
        *replaces, key = [sha256(identity + mark).hexdigest()[:16] for mark in marks[1:]]
        key = self.joiner.once(key) if name is None else key
        # The constructor's checks cost more than all the rest, and these values need none.
        trace = Trace.__new__(Trace)
        vars(trace).update(
            _BLANK | {field: fresh() for field, fresh in _FRESH},
            id=key, source="openai", session=key if name is None else clean(str(name)), turn=1,
            conversation="conv-" + sha256(f'["{key}"]'.encode()).hexdigest()[:16],
            prompt=prompt, reply=steps[-1].text, steps=steps, model=model and clean(model),
            tools=[step.name for step in steps if step.kind == "tool"],
            system_prompt=system and clean(system),
            meta={} if name is None else {"id": name}, replaces=() if name is None else tuple(replaces),
        )  # fmt: skip
        return trace


def _steps(messages: Iterable[Any], marks: list[bytes]) -> list[Step] | None:
    """The turn's steps if it ends on a reply and each call is answered in order. Adds each message's mark."""
    steps: list[Step] = []
    waiting: list[Step] = []
    replied = False
    for message in messages:
        role, text = message["role"], message.get("content")
        if role == "tool" and message.keys() <= _RESULT and not text.startswith("<"):
            call = waiting.pop(0)
            if message["tool_call_id"] != call.id or message.get("name", call.name) != call.name:
                return None
            call.text, call.status = text, status_of(text)
            said = "\0" + text
        elif role == "assistant" and message.keys() <= _SAID and not waiting:
            said = "" if text is None else text + ""
            if "<" in said or "[T" in said:  # it may hold reasoning or a call
                return None
            if text:
                steps.append(Step("assistant", None, text))
            for asked in message.get("tool_calls") or ():
                key, name, given = asked["id"], asked["function"]["name"], asked["function"]["arguments"]
                args = from_json(given.encode())
                if not (len(asked) == 3 and asked["type"] == "function" and key + "" and name + ""):
                    return None
                said += "\0" + repr((key, name, sorted(args.items())))
                waiting.append(Step("tool", clean(name), None, args, id=key))
            steps += waiting
        else:
            return None
        replied = role == "assistant" and bool(text) and not waiting
        marks.append(sha256(f"{marks[-1].hex()}\0{role}\0{said}".encode()).digest()[:12])
    return steps if replied else None
