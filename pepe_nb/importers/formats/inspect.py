"""Inspect's evaluation logs, their `.eval` archives, and lists of their samples."""

import re
import zipfile
from collections.abc import Callable, Iterator
from itertools import pairwise, takewhile
from pathlib import Path
from typing import Any

from pepe_nb.errors import PepeError
from pepe_nb.importers import files
from pepe_nb.importers.base import Format, attempt
from pepe_nb.importers.log import Log, Total, own_fields
from pepe_nb.jsonio import parse_json
from pepe_nb.text import map_text
from pepe_nb.traces.label import SourceVerdict
from pepe_nb.traces.message import Message
from pepe_nb.traces.shapes.calls import read_result
from pepe_nb.traces.shapes.parts import add_gap
from pepe_nb.traces.shapes.read import read_all
from pepe_nb.traces.shapes.tools import read_schemas
from pepe_nb.traces.step import Step
from pepe_nb.traces.turns import steps_in
from pepe_nb.traces.usage import NO_USAGE, Usage
from pepe_nb.traces.values import Record, count, error_text, fields, label, listed, moment, number
from pepe_nb.traces.verdicts import score_verdict

_ZSTANDARD = 93
_HEADERS = ("header.json", "_journal/start.json")  # the first is written only when the evaluation ends
_KEPT = ("id", "epoch", "uuid", "target", "choices", "metadata")
_NEVER_RAN = {"parsing": "invalid", "approval": "denied"}
_NUDGE = re.compile(r"\s*(Please proceed to the next step using your best|Your submission was incorrect\.)")
_BACK = re.compile(r"The .{1,100} agent has completed its work\.")
_INPUT = ("input_tokens", "input_tokens_cache_read", "input_tokens_cache_write")


class Inspect(Format):
    names = ("inspect", "openai")

    def recognises(self, record: Record) -> bool:
        if "task" in fields(record.get("eval")):
            return "samples" in record or "plan" in record
        return "epoch" in record and "target" in record and isinstance(record.get("messages"), list)

    def read(self, record: Record) -> Iterator[Log]:
        if "epoch" in record:
            yield _sample(record, {})
            return
        if not record.get("samples"):
            raise PepeError("this Inspect log holds no samples. Was it written with --no-log-samples?")
        for sample in record["samples"]:
            yield attempt(_sample, sample, record["eval"])


def is_archive(path: Path) -> bool:
    return path.suffix.lower() == ".eval" and not files.starts_as_json(path)


def read_samples(path: Path) -> Iterator[tuple[str, Any]]:
    """An `.eval` file is a zip archive with a header and the samples. This gives a log of each sample."""
    try:
        with zipfile.ZipFile(path) as archive:
            newer = any(member.compress_type == _ZSTANDARD for member in archive.infolist())
        with (files.zstd_module("zipfile") if newer else zipfile).ZipFile(path) as archive:

            def read(name: str) -> Any:
                files.check_size(path, archive.getinfo(name).file_size)
                return parse_json(archive.read(name), f"{path}, {name}")

            names = dict.fromkeys(archive.namelist())  # a sample that was tried again is there twice
            task = read(next(name for name in _HEADERS if name in names))["eval"]
            for name in names:
                if name.startswith("samples/") and name.endswith(".json"):
                    yield f"{path}, {name}", {"eval": task, "samples": [read(name)]}
    except PepeError:
        raise
    except OSError as error:
        raise PepeError(f"Can't read {path}: {error.strerror or error}.") from None
    except Exception as error:  # each decompressor has errors of its own
        raise PepeError(f"{path} is not a whole Inspect log ({error!r}). Copy it again.") from None


def _sample(sample: Record, task: Record) -> Log:
    attached = {f"attachment://{key}": text for key, text in fields(sample.get("attachments")).items()}

    def whole(value: Any) -> Any:
        return map_text(value, lambda text: attached.get(text, text)) if attached else value

    raw = whole(sample["messages"])
    messages = read_all(map(_plain, raw))
    identity = ["inspect", *(sample.get(key) for key in ("id", "epoch", "uuid"))]
    if "uuid" not in sample:  # older logs tell their runs apart by the answer alone
        identity.append(sample.get("output"))
    log = Log("inspect", messages, identity, sample["messages"], name=label(sample, "id"))
    known = [item for item in map(fields, raw) if item.get("role") in ("system", "user", "assistant", "tool")]
    by_id = {item.get("id") or id(item): message for item, message in zip(known, messages, strict=False)}
    for item, message in zip(known, messages, strict=False):
        for result in message.results if (fault := fields(item.get("error"))) else ():
            result.text, result.status = (
                label(fault, "message"),
                _NEVER_RAN.get(str(fault.get("type")), "error"),
            )
    _mark_nudges(messages)
    output = fields(sample.get("output"))
    log.model = label(task, "model") or label(output, "model")
    log.agent = label(task, "task")
    log.time, log.seconds = sample.get("started_at") or task.get("created"), number(sample.get("total_time"))
    events = list(takewhile(_is_before_scoring, map(fields, listed(sample.get("events")))))
    shown = set()
    for event, said in _model_calls(events, by_id, log.model):
        _read_model_call(event, said)
        log.tool_schemas |= read_schemas(whole(event.get("tools")))
        shown.add(id(event))
    # Older logs don't mark where scoring began, but the agent's requests end with its last message.
    end = max((index for index, event in enumerate(events) if id(event) in shown), default=0)
    others = [
        event
        for index, event in enumerate(events)
        if id(event) not in shown and (index < end or not _answer_id(event) or _ends_on_a_call(messages))
    ]
    log.inside = _inner_steps(others, messages, whole)
    if final := by_id.get(_answer_id(sample)):
        final.finish = label(fields(output["choices"][0]), "stop_reason")
    if answer := _submitted(messages):
        messages.append(Message("assistant", answer))
    if not shown:  # the sample's own count takes in its scorer's requests
        log.totals = {
            len(messages): Total(None, _usage(fields(sample.get("model_usage")).get(log.model or "")))
        }
    limit = label(fields(sample.get("limit")), "type")
    if error := error_text(sample.get("error")) or (limit and f"the sample reached its {limit} limit"):
        log.errors = {max(len(messages) - 1, 0): error}
    scores = {name: fields(score).get("value") for name, score in fields(sample.get("scores")).items()}
    log.meta = own_fields({key: sample.get(key) for key in _KEPT}, ()) | scores
    log.meta |= {key: task[key] for key in ("task", "run_id") if key in task}
    log.verdict = _verdict(scores)
    return log


def _mark_nudges(messages: list[Message]) -> None:
    """Inspect's agents speak in the user's name to keep the model going, and to relay another's work."""
    handed_off = False
    for message in messages:
        if message.starts_turn and (handed_off or _NUDGE.match(message.text or "")):
            message.commentary = True
        if any((call.name or "").startswith("transfer_to_") for call in message.calls):
            handed_off = any(_BACK.fullmatch(later.text or "") for later in messages)
        handed_off = handed_off and not _BACK.fullmatch(message.text or "")


def _submitted(messages: list[Message]) -> str | None:
    """The answer, where the agent ended by giving it to a tool."""
    calls = next((message.calls for message in reversed(messages) if message.role == "assistant"), [])
    return label(fields(calls[-1].args), "answer") if calls and calls[-1].name == "submit" else None


def _ends_on_a_call(messages: list[Message]) -> bool:
    return bool(messages and messages[-1].results)


def _is_before_scoring(event: Record) -> bool:
    return event.get("event") not in ("span_begin", "step") or event.get("type") not in ("scorers", "scorer")


def _plain(item: Any) -> Any:
    """Inspect's message as a provider would write it."""
    if "role" not in fields(item):
        return item
    if item["role"] == "tool":
        return item | {"name": item.get("function")}
    calls = [
        {"id": call.get("id"), "name": call["function"], "arguments": call.get("arguments")}
        if isinstance(fields(call).get("function"), str)
        else call
        for call in listed(item.get("tool_calls"))
    ]
    content = item.get("content")
    content = [new for part in content for new in _parts(part)] if isinstance(content, list) else content
    return {"role": item["role"], "content": content, "tool_calls": calls, "model": item.get("model")}


def _parts(part: Any) -> list[Any]:
    kind = fields(part).get("type")
    if kind == "tool_use":  # only the provider's own tools are written so
        result = {"id": part.get("id"), "content": part.get("error") or part.get("result")}
        return [
            part | {"type": "server_tool_use"},
            result | {"type": "server_tool_result", "is_error": part.get("error")},
        ]
    if kind == "text" and part.get("refusal"):
        return [{"type": "refusal", "refusal": part.get("text")}]
    return [] if kind == "data" else [part]


def _answer_id(record: Record) -> Any:
    choice = fields(next(iter(listed(fields(record.get("output")).get("choices"))), None))
    return fields(choice.get("message")).get("id")


def _usage(usage: Any) -> Usage:
    """Inspect counts cached input apart, though its older logs of some providers don't."""
    if not (usage := fields(usage)):
        return NO_USAGE
    wrote, read = count(usage.get("output_tokens")) or 0, [count(usage.get(key)) or 0 for key in _INPUT]
    whole = read[0] if usage.get("total_tokens") == read[0] + wrote else sum(read)
    return Usage(whole, wrote, read[1], read[2]) if whole or wrote else NO_USAGE


def _model_calls(
    events: list[Record], by_id: dict[Any, Message], model: str | None
) -> Iterator[tuple[Record, Message]]:
    """Each event of a model call, with the message that it gave. A sub-agent's calls gave none."""
    events = list(filter(_answer_id, events))
    answers = set(map(_answer_id, events))
    said = [key for key, message in by_id.items() if message.role == "assistant"]
    after = dict(pairwise([None, *said]))
    last = None
    for event in events:
        key = _answer_id(event)
        if key not in by_id and event.get("model") == model and after.get(last) not in answers:
            key = after.get(last)  # an agent that rewrites its last message gives it a new id
        if key in by_id:
            yield event, by_id[last := key]


def _read_model_call(event: Record, said: Message) -> None:
    output = event["output"]
    said.usage = _usage(output.get("usage"))
    said.cost = number(fields(output.get("usage")).get("total_cost"))
    said.at, said.finish = moment(event.get("timestamp")), label(fields(output["choices"][0]), "stop_reason")


def _inner_steps(
    events: list[Record], messages: list[Message], whole: Callable[[Record], Record]
) -> dict[str, list[Step]]:
    """The calls that the events show and the messages don't: a sub-agent's, or those trimmed away."""
    own = {call.id for message in messages for call in message.calls}
    inside: dict[str, list[Step]] = {}
    outer = None
    for event in events:
        if _answer_id(event):
            _read_model_call(event, said := Message("system", model=label(event, "model")))
            if outer:
                inside.setdefault(outer, []).extend(steps_in(said))
            elif messages:  # such as one that summarised the context
                messages.append(said)
        if event.get("event") != "tool":
            continue
        if (key := label(event := whole(event), "id")) in own:
            outer = key
        elif event.get("function") == "submit":
            continue  # Inspect's agent turns this call into its reply
        elif outer:
            step = read_result(
                error_text(event.get("error")) or event.get("result"), {"is_error": event.get("error")}
            )
            step.name, step.args, step.id = label(event, "function"), event.get("arguments"), key
            inside.setdefault(outer, []).append(step)
        elif messages:
            add_gap(messages[-1], "tool event whose call is not among the messages")
    return inside


def _verdict(scores: Record) -> SourceVerdict | None:
    """Bad if any scorer clearly says so, and good if all do."""
    labels = [(found := score_verdict(name, value)) and found.label for name, value in scores.items()]
    if "bad" not in labels and not (labels and all(labels)):
        return None
    note = ", ".join(f"{name}: {value}" for name, value in scores.items())
    return SourceVerdict(
        label="bad" if "bad" in labels else "good", note=note, whole=True, made_from=tuple(scores)
    )
