"""Google's Agent Development Kit: sessions and their events, evalsets, and the results of an evaluation."""

from collections.abc import Iterable, Iterator
from typing import Any

from pepe_nb.errors import PepeError
from pepe_nb.importers.base import Format, Job, attempt, owner_of
from pepe_nb.importers.formats.gemini import read_contents
from pepe_nb.importers.log import Log
from pepe_nb.traces.label import SourceVerdict
from pepe_nb.traces.message import Message
from pepe_nb.traces.shapes.gemini import unwrap_results
from pepe_nb.traces.shapes.parts import add_gap, describe
from pepe_nb.traces.shapes.read import finish_reason, set_usage
from pepe_nb.traces.shapes.tools import read_schemas
from pepe_nb.traces.step import Step, as_text
from pepe_nb.traces.usage import NO_USAGE
from pepe_nb.traces.values import Record, decoded, either, fields, label, listed, moment

_VERDICTS = {1: "good", "PASSED": "good", 2: "bad", "FAILED": "bad"}


class Adk(Format):
    names = ("adk",)

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._events: list[Record] = []
        self._queries: list[Record] = []

    def recognises(self, record: Record) -> bool:
        if isinstance(events := record.get("events"), list):
            return any(_is_event(event) or _has_parts(event) for event in map(fields, events[:5]))
        if (
            _is_event(record)
            or self._is_query(record)
            or _is_query(fields(next(iter(listed(record.get("data"))), 0)))
        ):
            return True
        return any(either(record, key) for key in ("eval_cases", "eval_case_results", "eval_id")) and (
            "eval_id" not in record or "conversation" in record
        )

    def read(self, record: Record) -> Iterator[Log]:
        if "events" in record:
            yield _session(record)
        elif _is_event(record) or self._is_query(record):
            (self._events if _is_event(record) else self._queries).append(record)
        elif "data" in record:
            yield _old_case(record)
        else:
            cases = either(record, "eval_cases") or either(record, "eval_case_results") or record
            for case in listed(cases):
                yield attempt(_case, case, either(record, "eval_set_id"))

    def _is_query(self, record: Record) -> bool:
        return _is_query(record) or bool(self._queries and "query" in record)

    def end_file(self) -> Iterable[Log]:
        events, queries, self._events, self._queries = self._events, self._queries, [], []
        if events:
            yield attempt(_session, {"events": events})
        if queries:
            yield attempt(_old_case, {"data": queries})


def _is_event(record: Record) -> bool:
    return "author" in record and ("invocation_id" in record or "invocationId" in record)


def _has_parts(event: Record) -> bool:
    return "author" in event and "parts" in fields(event.get("content"))


def _is_query(record: Record) -> bool:
    return "query" in record and "expected_tool_use" in record


def _session(record: Record) -> Log:
    messages: list[Message] = []
    errors: dict[int, str] = {}
    rewinds: dict[int, int] = {}
    standing: list[Any] = []  # the invocation of each turn that was not taken back
    for position, event in enumerate(record["events"]):
        said = _said(event)
        for message in said:
            message.position = position
        if (back := either(fields(fields(event).get("actions")), "rewind_before_invocation_id")) and (
            back in standing
        ):
            rewinds[len(messages)] = rewinds.get(len(messages), 0) + len(standing) - standing.index(back)
            del standing[standing.index(back) :]
        standing += (either(event, "invocation_id") for message in said if message.starts_turn)
        if any(message.role == "assistant" for message in said):  # it went on after an error
            errors.pop(len(messages) - 1, None)
        messages += said
        if error := either(fields(event), "error_message") or either(fields(event), "error_code"):
            errors[len(messages)] = str(error)
            messages.append(Message("system"))
    unwrap_results(messages)
    _keep_last_results(messages)
    if _set_requests_apart(messages):
        errors.setdefault(len(messages) - 1, "it stopped to wait for a person's answer")
    authors = (label(fields(event), "author") for event in record["events"])
    log = Log("adk", messages, ["adk", record.get("id")], record["events"], grows=True)
    log.session, log.errors, log.rewinds = label(record, "id"), errors, rewinds
    log.agent = next((author for author in authors if author != "user"), None)
    log.meta = {key: value for key in ("app_name", "user_id", "state") if (value := either(record, key))}
    log.owner = owner_of(log.meta)
    log.identity.append(log.owner)
    return log


def _keep_last_results(messages: list[Message]) -> None:
    """A call that waits for a person, or takes long, is answered twice. The second answer is its result."""
    answers: dict[str | None, Step] = {}
    for message in messages:
        for call in message.calls:
            answers.pop(call.id, None)
        fresh = []
        for result in message.results:
            if result.id and (earlier := answers.get(result.id)):
                earlier.text, earlier.status = result.text, result.status
            else:
                fresh.append(answers.setdefault(result.id, result) if result.id else result)
        if message.results and not fresh:
            message.commentary = True
        message.results = fresh


def _set_requests_apart(messages: list[Message]) -> bool:
    """ADK asks for a confirmation or a sign-in by a call, which is not the agent's. Says if one is open."""
    waiting = None
    for message in messages:
        for call in message.calls:
            if (call.name or "").startswith("adk_request_"):
                call.kind, waiting = "server_tool", call.id
        for result in message.results:
            answer = fields(decoded(result.text))
            if answer.get("error") == "This tool call is rejected.":
                result.status = "denied"
            elif answer.get("status") == "error":  # as ADK's guide has tools report a failure
                result.status = "error"
            waiting = None if result.id == waiting else waiting
        waiting = None if message.starts_turn else waiting
    return waiting is not None


def _said(event: Any) -> list[Message]:
    if "author" not in fields(event):
        add_gap(unread := Message("system"), describe(event, "event"))
        return [unread]
    content = fields(event.get("content"))
    parts, role = listed(content.get("parts")), content.get("role") or "model"
    for key, speaker in (("input_transcription", "user"), ("output_transcription", "model")):
        if not parts and (heard := label(fields(either(event, key)), "text")):
            parts, role = [{"text": heard}], speaker
    if not parts and event.get("output") is not None:  # of a workflow's node
        parts = [{"text": as_text(event["output"])}]
    if not parts and either(fields(event.get("actions")), "compaction"):
        set_usage(summary := Message("system"), either(event, "usage_metadata"))
        return [summary]
    if event.get("partial") or not parts:
        return []  # a piece of the next event, or only a change of state
    if event["author"] == "user":
        role = "user"
    elif any(either(fields(part), "function_call") for part in parts):  # ADK's own calls have the user's role
        role = "model"
    messages = read_contents({"role": role, "parts": parts})
    for message in messages:
        message.at = moment(event.get("timestamp"))
        message.commentary = message.starts_turn and event["author"] != "user"
        if message.role == "assistant":
            set_usage(message, either(event, "usage_metadata"))
            message.model = label(event, "model_version", "modelVersion")
            message.finish = finish_reason(event)
    return messages


def _case(case: Record, eval_set: Any) -> Log:
    """An evalset's case, which holds what should happen, or what did happen when it was evaluated."""
    tried = listed(either(case, "eval_metric_result_per_invocation"))
    invocations = listed(case.get("conversation")) or [either(one, "actual_invocation") for one in tried]
    name, given = either(case, "eval_id"), fields(either(case, "session_input"))
    if not invocations:
        raise PepeError(f"the case {name!r} holds no conversation, as when it only describes a scenario.")
    messages = []
    for position, invocation in enumerate(invocations):
        for message in _invocation(fields(invocation)):
            message.position = position
            messages.append(message)
    unwrap_results(messages)
    _keep_last_results(messages)
    _set_requests_apart(messages)
    eval_set = eval_set or either(case, "eval_set_id")
    log = Log("adk", messages, ["adk", eval_set, name, either(case, "session_id")], invocations, example=True)
    log.name, log.agent = label(case, "eval_id", "evalId"), label(given, "app_name", "appName")
    log.meta = {key: value for key, value in (("eval_set_id", eval_set), ("eval_id", name)) if value}
    agents = either(fields(either(fields(invocations[0]), "app_details")), "agent_details")
    for agent in map(fields, fields(agents).values()):
        log.system_prompt = log.system_prompt or label(agent, "instructions")
        log.tool_schemas |= read_schemas(either(agent, "tool_declarations"))
    if said := _VERDICTS.get(either(case, "final_eval_status")):
        log.verdict = SourceVerdict(label=said, note="ADK's evaluation", whole=True)
    return log


def _invocation(invocation: Record) -> list[Message]:
    messages = read_contents(either(invocation, "user_content"))
    for message in messages:
        message.at = moment(either(invocation, "creation_timestamp"))
    between = fields(either(invocation, "intermediate_data"))
    for event in (events := listed(either(between, "invocation_events"))):
        messages += _said(event)
    for _, parts in listed(either(between, "intermediate_responses")):
        messages += read_contents({"role": "model", "parts": parts})
    for key, role, tag in (
        ("tool_uses", "model", "function_call"),
        ("tool_responses", "user", "function_response"),
    ):
        if parts := [{tag: item} for item in listed(either(between, key))]:
            messages += read_contents({"role": role, "parts": parts})
    final = fields(either(invocation, "final_response"))
    reply = read_contents(final | {"role": "model"}) if final.get("parts") else []
    if not reply or (len(messages) > 1 and messages[-1].text == reply[0].text):
        return messages
    # Newer versions keep the last response's tokens in an empty event. Without them a sum is too low.
    last = fields(events[-1]) if events else {}
    if usage := None if last.get("content") else either(last, "usage_metadata"):
        set_usage(reply[0], usage)
    for message in () if usage else messages:
        message.usage = NO_USAGE
    return messages + reply


def _old_case(record: Record) -> Log:
    """The test files from before evalsets."""
    conversation = []
    for turn in record["data"]:
        uses = [
            {"name": use.get("tool_name"), "args": use.get("tool_input")}
            for use in listed(turn.get("expected_tool_use"))
        ]
        reply = {"parts": [{"text": turn.get("reference") or ""}]}
        asked = {"user_content": turn["query"], "final_response": reply if turn.get("reference") else None}
        conversation.append(asked | {"intermediate_data": {"tool_uses": uses}})
    return _case({"eval_id": record.get("name"), "conversation": conversation}, None)
