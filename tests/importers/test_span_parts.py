"""Turns that come in pieces: as several traces, or in several imports."""

import itertools
import json
import random
import shutil
import warnings
from contextlib import suppress
from pathlib import Path

import pytest

import pepe_nb as pn

DATA = Path(__file__).parents[1] / "data" / "spans"
numbers = itertools.count(1)


def lone(start, attributes, name="chat", **more):
    """A span that is a trace of its own."""
    ids = {"trace_id": f"{random.Random(next(numbers)).getrandbits(128):032x}", "span_id": "a1", "name": name}
    times = {"start_time": 1_750_000_000 + start, "end_time": 1_750_000_000.5 + start}
    return ids | times | {"attributes": attributes} | more


def chat(start, given, said, attributes=None, **more):
    content = {
        "gen_ai.input.messages": json.dumps(given),
        "gen_ai.output.messages": said and json.dumps([said]),
    }
    return lone(
        start,
        {"gen_ai.operation.name": "chat", "gen_ai.usage.input_tokens": 10} | content | (attributes or {}),
        **more,
    )


def asks(call_id, number=7):
    return {
        "role": "assistant",
        "tool_calls": [{"id": call_id, "function": {"name": "find", "arguments": {"n": number}}}],
    }


def answer(call_id, text):
    return {"role": "tool", "tool_call_id": call_id, "content": text}


def user(text):
    return {"role": "user", "content": text}


def says(text):
    return {"role": "assistant", "content": text}


def turn(start, prompt, call_id, result, before=(), attributes=None):
    given = [*before, user(prompt)]
    return [
        chat(start, given, asks(call_id), attributes),
        chat(
            start + 5, [*given, asks(call_id), answer(call_id, result)], says(f"It is {result}."), attributes
        ),
    ]


def summary(traces):
    return [(t.prompt, [call.text for call in t.calls], t.reply, t.tokens_in) for t in traces]


@pytest.mark.parametrize(
    ("prompts", "ids"), [("AA", ["c1", "c2"]), ("AB", ["call_0", "call_0"]), ("AB", [None, None])]
)
def test_turns_at_the_same_time_stay_apart(read, prompts, ids):
    one, other = turn(0, prompts[0], ids[0], "here"), turn(1, prompts[1], ids[1], "gone")
    assert summary(read(one[0], other[0], other[1], one[1])) == [
        (prompts[0], ["here"], "It is here.", 20),
        (prompts[1], ["gone"], "It is gone.", 20),
    ]


def test_an_abandoned_turn_is_not_continued_by_the_next_try(read):
    left, again = read(turn(0, "A", "c", "here")[0], *turn(10, "A", "c", "gone"))
    assert [(t.calls[0].status, t.reply) for t in (left, again)] == [
        ("unanswered", None),
        ("ok", "It is gone."),
    ]


def test_a_retried_call_is_part_of_its_turn(read):
    first, last = turn(0, "A", "c", "here")
    given = json.loads(last["attributes"]["gen_ai.input.messages"])
    failed = chat(2, given, None, status={"code": 2, "message": "429"})
    (trace,) = read(first, failed, last)
    assert (trace.outcome, summary([trace])) == ("ok", [("A", ["here"], "It is here.", 30)])
    assert read(first, failed)[0].error == "429"


def test_a_request_that_holds_only_results_continues_the_call_that_they_answer(read):
    spans = chat(0, [user("A")], asks("c")), chat(5, [answer("c", "here")], says("Here."))
    assert summary(read(*spans)) == [("A", ["here"], "Here.", 20)]


def test_a_lone_tool_span_joins_the_request_for_it(read):
    ran = lone(2, {"gen_ai.tool.name": "find", "input.value": '{"n": 7}', "output.value": "here"}, "find")
    (trace,) = read(ran, *turn(0, "A", "c", "here"))
    assert [(call.id, call.text, call.seconds) for call in trace.calls] == [("c", "here", 0.5)]


def test_two_instrumentations_with_no_enclosing_span(read):
    spans = turn(0, "A", "c", "here")
    for start, span in zip((0.1, 5.1), list(spans), strict=True):
        span["attributes"]["gen_ai.response.id"] = f"msg_{start}"
        spans.append(
            lone(start, {k: v for k, v in span["attributes"].items() if "messages" not in k}, "create")
        )
    assert summary(read(*spans)) == [("A", ["here"], "It is here.", 20)]


def test_a_last_call_alone_still_shows_the_turns_tools(read):
    assert summary(read(turn(0, "A", "c", "here")[1])) == [("A", ["here"], "It is here.", 10)]


def session(name, opening):
    first = turn(0, opening, "c1", "here", attributes={"session.id": name})
    before = [user(opening), asks("c1"), answer("c1", "here"), says("It is here.")]
    return first + turn(20, "And 8?", "c2", "gone", before, {"session.id": name})


def test_a_session_is_in_order_of_time_and_keeps_its_context(read):
    second, first = read(*reversed(session("1", "Where is 7?")))
    assert [(t.conversation, t.turn) for t in (first, second)] == [
        (first.conversation, 1),
        (first.conversation, 2),
    ]
    assert [said["content"] for said in second.context] == ["Where is 7?", None, "here", "It is here."]
    assert read(*session("1", "Where is 9?"))[0].conversation != first.conversation


def records_of(name):
    """A file's smallest records: its lines, or one OTLP document for each span and log record."""
    for line in (DATA / name).read_text().splitlines():
        record = json.loads(line)
        for kind, items in (("Spans", "spans"), ("Logs", "logRecords")):
            for resource in record.get(f"resource{kind}", ()):
                for item in (item for scope in resource[f"scope{kind}"] for item in scope[items]):
                    yield {f"resource{kind}": [resource | {f"scope{kind}": [{items: [item]}]}]}
        if not {"resourceSpans", "resourceLogs"} & record.keys():
            yield record


@pytest.fixture
def stored(tmp_path):
    """Import each list of records in turn into a new home, and give all that it then holds."""

    def import_all(*parts):
        ws = pn.Workspace(folder := tmp_path / str(next(numbers)))
        for position, part in enumerate(parts):
            path = tmp_path / f"{folder.name}-{position}.jsonl"
            path.write_text("".join(json.dumps(record) + "\n" for record in part))
            with (
                warnings.catch_warnings(action="ignore"),
                suppress(pn.PepeError),
            ):  # a part may be no trace yet
                ws.import_traces(path)
        return [ws.trace(key).to_dict() for key in sorted(ws.traces()["id"])]

    return import_all


SPLIT = ["genai_chat_noroot.jsonl", "session"]
SLOW = [
    *("genai_chat_events.jsonl", "langsmith_v2_rootfailed.jsonl", "langsmith_agents.jsonl"),
    *("llmetry_anthropic.jsonl", "langfuse_chat.jsonl", "native_agents.jsonl"),
]


@pytest.mark.parametrize("name", [*SPLIT, *(pytest.param(name, marks=pytest.mark.slow) for name in SLOW)])
def test_any_two_parts_give_what_the_whole_gives(stored, name):
    records = session("1", "Where is 7?") if name == "session" else list(records_of(name))
    whole = stored(records)
    assert whole == stored(records, records) != []
    for cut in range(1, len(records)):
        head, tail = records[:cut], records[cut:]
        for parts in ((head, tail), (tail, head), (head, records), (records, head)):
            assert stored(*parts) == whole, (cut, [len(part) for part in parts])


def test_a_middle_part_joins_the_two_around_it(stored):
    first, middle, last = records_of("genai_chat_noroot.jsonl")
    assert stored([last], [first], [middle]) == stored([first, middle, last])


def test_a_grown_file_whose_ids_count_from_one(stored):
    records = [
        span | {"trace_id": "1", "span_id": str(n + 1)} for n, span in enumerate(turn(0, "A", "c", "here"))
    ]
    assert stored(records[:1], records) == stored(records)


def test_a_score_imported_later_labels_its_trace(ws, tmp_path):
    (key,) = ws.import_traces(DATA / "langfuse_usage.jsonl")["id"]
    (tmp_path / "scores.json").write_text(
        json.dumps({"data": [{"traceId": key, "name": "thumbs", "value": 0, "source": "API"}]})
    )
    assert not ws.import_traces(tmp_path / "scores.json")["added"].any()
    assert (ws.trace(key).reply, ws.trace(key).verdict.label) == ("ok", "bad")


@pytest.mark.parametrize("order", [("home", "otlp"), ("otlp", "home"), (".",)])
def test_pepes_database_stands_for_its_export(ws, pepe, shared, tmp_path, order):
    folder = tmp_path / "both"
    shutil.copytree(pepe.home / "data", folder / "home" / "data")
    shutil.copy(shared / "pepe" / "otlp-sample.json", (folder / "otlp").mkdir() or folder / "otlp")
    for name in order:
        ws.import_traces(folder / name)
    assert sorted(ws.traces()["id"]) == sorted(pepe.traces()["id"])
    imported, own = (home.trace("1786414976004703") for home in (ws, pepe))
    assert (imported.steps, imported.conversation) == (own.steps, own.conversation)


def test_results_that_name_no_call_join_only_a_sole_one(read):
    def both(start, name):
        return chat(start, [user(name)], asks(f"fc_{name}")), chat(
            start + 5, [answer(f"call_{name}", name)], says("Done.")
        )

    assert summary(read(*both(0, "A"), *both(10, "B"))) == [(name, [name], "Done.", 20) for name in "AB"]
    with pytest.warns(pn.PepeWarning, match="no prompt"):
        assert len(read(*both(0, "A"), *both(1, "B"))) == 4


def test_an_sdks_own_trace_joins_a_frameworks_and_two_turns_never_join(read, stored):
    def framework():
        root = lone(0, {"gen_ai.operation.name": "invoke_agent", "input.value": "A"}, "agent", span_id="b2")
        output = {"output.value": json.dumps({"llm_output": {"id": "msg_1"}})}
        return root, chat(0.1, [user("A")], says("Yes."), output, trace_id=root["trace_id"], parent_id="b2")

    own = lone(0.2, {"gen_ai.operation.name": "chat", "gen_ai.response.id": "msg_1"}, "create")
    spans = framework()
    assert summary(read(own, *spans)) == [("A", [], "Yes.", 10)]
    assert stored([own], spans) == stored(spans, [own]) == stored([own, *spans])
    assert len(read(*framework(), *framework())) == 2
