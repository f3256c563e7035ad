"""Ids, sessions and repeats, which are decided in one place for every format."""

import json
from hashlib import sha256
from pathlib import Path

import pytest
from support.traffic import chat

import pepe_nb as pn
from pepe_nb.importers import registry
from pepe_nb.traces.shapes import read as shapes

DATA = Path(__file__).parents[1] / "data"
PARENT, FORK = "f19c4e10-7a21-7b32-8c43-5d6e7f809a1b", "019c4e55-1b2c-7d3e-9f40-a1b2c3d4e5f6"
pytestmark = pytest.mark.filterwarnings("ignore::pepe_nb.notes.PepeWarning")


def prompts(conversations):
    return sorted([turn.prompt for turn in turns] for turns in conversations)


@pytest.mark.parametrize(
    ("name", "last_id"),
    [
        ("shapes/claude_code.jsonl", "852a049f16f83a6d"),
        ("shapes/codex_rollout.jsonl", "23e40d0a7ec4f3bb"),
        ("shapes/inspect_samples.json", "d41076468e17b857"),
        ("shapes/adk_session.json", "1a5b4679b06eca72"),
        ("shapes/atif_openhands.json", "6e39d4c94049725d"),
        ("shapes/sharegpt_glaive.json", "af1e39ae4d5c5d4d"),
        ("imports/openai-requests.jsonl", "05b93a58664cc1c9"),
        ("imports/openai-fine-tuning.jsonl", "263e44e2d558075a"),
        ("spans/langfuse_cached.json", "96bb13f788488520"),
    ],
)
def test_ids_are_the_same_in_every_release(name, last_id):
    assert list(pn.read_traces(DATA / name))[-1].id == last_id


def test_a_better_reader_gives_the_same_ids(read, monkeypatch):
    parts = [{"type": "aside", "text": "Psst."}, {"type": "text", "text": "Hi"}]
    messages = [{"role": "user", "content": parts}, {"role": "oracle", "content": "Hm."}, *chat(*"abcd")[1:]]
    records = [{"id": 1, "messages": messages}, {"request": {"messages": messages[:2]}, "response": "Yes."}]
    before = read(*records)
    monkeypatch.setitem(shapes._TAGGED, "aside", lambda part: part["text"])
    monkeypatch.setitem(shapes._ROLES, "oracle", "assistant")
    after = read(*records)
    assert before[0].prompt != after[0].prompt and before[0].steps != after[0].steps
    assert [(one.id, one.conversation) for one in before] == [(one.id, one.conversation) for one in after]


def test_the_order_of_a_records_keys_is_no_part_of_its_id(read):
    record = {
        "topic": "é",
        "messages": [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}],
    }
    assert read(record)[0].id == read(json.loads(json.dumps(record, sort_keys=True)))[0].id


def test_a_format_is_chosen_once_and_again_where_a_record_does_not_fit(read, monkeypatch):
    asked, first = [], registry.BUILT_IN[0]
    monkeypatch.setattr(first, "recognises", lambda self, record: asked.append(record))
    called = [{"role": "function_call", "content": '{"name": "find", "arguments": {}}'}]
    called += [{"role": "observation", "content": "Packed."}]
    question, reply = chat("c", "d")
    traces = read(
        *({"messages": chat("a", str(n))} for n in range(5)), {"messages": [question, *called, reply]}
    )
    assert len(asked) == 2
    assert [(trace.source, trace.tools) for trace in traces[-2:]] == [("openai", []), ("sharegpt", ["find"])]


def test_a_session_saved_whole_after_each_turn_has_each_turn_once(read):
    texts = "abcdab"
    records = [{"id": end, "session_id": "s", "messages": chat(*texts[:end])} for end in (2, 4, 6)]
    assert [(trace.turn, trace.prompt) for trace in read(*records)] == [(1, "a"), (2, "c"), (3, "a")]


def span(prompt, second, session="default", user=None, service=None):
    key, start = sha256(f"{prompt}{second}".encode()).hexdigest(), 1_772_445_600 + second
    about = {"session.id": session, "user.id": user, "service.name": service}
    said = {"gen_ai.operation.name": "chat", "input.value": prompt, "output.value": "Yes."}
    attributes = {name: value for name, value in about.items() if value} | said
    return {"trace_id": key[:32], "span_id": key[32:48], "start_time": start, "attributes": attributes}


def records_of(shape, prompt, second, user, service):
    about = {"session_id": "default", "user_id": user, "service": service}
    said = chat(prompt, "Yes.")
    return {
        "spans": [span(prompt, second, user=user, service=service)],
        "chat": [about | {"messages": said}],
        "requests": [about | {"request": {"messages": said[:1]}, "response": "Yes."}],
        "rows": [about | {"prompt": prompt, "reply": "Yes."}],
        "lines": [about | said[0], {"session_id": "default"} | said[1]],
    }[shape]


@pytest.mark.parametrize("session", ["default", "defaultconversation", "DefaultSessionIdentifier"])
@pytest.mark.parametrize("whose", ["user_id", "username", "email", "tenant_id"])
def test_a_session_named_in_words_does_not_join_different_people(read, session, whose):
    traces = read(*({"session_id": session, whose: who, "messages": chat(who, "Yes.")} for who in "ab"))
    assert len({trace.conversation for trace in traces}) == 2


@pytest.mark.parametrize("shape", ["spans", "chat", "requests", "rows", "lines"])
def test_a_plain_session_name_is_one_session_for_each_user_and_service(in_any_order, shape):
    turns = [("Hi", "ana", "shop"), ("Hi", "rui", "shop"), ("c", "ana", "payroll"), ("d", "ana", "shop")]
    records = [
        record
        for second, (prompt, *owner) in enumerate(turns)
        for record in records_of(shape, prompt, second, *owner)
    ]
    assert prompts(in_any_order(records)) == [["Hi"], ["Hi", "d"], ["c"]]


def test_a_random_session_name_is_one_session_across_services(in_any_order):
    files = [span("a", 0, PARENT, "ana", "shop")], [span("b", 9, PARENT, None, "payroll")]
    assert prompts(in_any_order(*files)) == [["a", "b"]]


@pytest.mark.parametrize("together", [False, True], ids=["files", "folder"])
def test_two_files_of_spans_that_open_with_one_greeting_stay_apart(ws, tmp_path, together):
    (folder := tmp_path / "logs").mkdir()
    for second, prompt in ((0, "b"), (60, "c")):
        (folder / f"{prompt}.json").write_text(json.dumps([span("Hi", second), span(prompt, second + 1)]))
    for source in ([folder] if together else sorted(folder.iterdir())) * 2:
        ws.import_traces(source)
    assert prompts(ws.conversation(key).turns for key in ws.conversations()["id"]) == [
        ["Hi", "b"],
        ["Hi", "c"],
    ]


def test_a_session_called_null_is_none(read):
    one, two = read(*({"session_id": "null", "messages": chat(prompt, "Yes.")} for prompt in "ab"))
    assert one.conversation != two.conversation


def claude_turn(session, prompt, after=None, **more):
    asked, answered = (f"{prompt * 8}-4c1d-4e2f-8a3b-00000000000{number}" for number in (1, 2))
    usage = {"input_tokens": 1000, "output_tokens": 20}
    about = {"sessionId": session, "timestamp": f"2026-03-02T10:{ord(prompt) % 60}:00Z", **more}
    question, reply = chat(prompt, prompt.upper())
    parent = after and f"{after * 8}-4c1d-4e2f-8a3b-000000000002"
    return [
        about | {"type": "user", "uuid": asked, "parentUuid": parent, "message": question},
        about
        | {"type": "assistant", "uuid": answered, "parentUuid": asked, "message": reply | {"usage": usage}},
    ]


@pytest.mark.parametrize(
    ("session", "marks", "conversations"),
    [
        (PARENT, {}, [["a", "b"], ["c"]]),
        (FORK, {"forkedFrom": {"sessionId": PARENT}}, [["a", "b"], ["c"]]),
        (FORK, {}, [["a", "c"], ["b"]]),  # nothing tells which is the parent
    ],
    ids=["under their own session", "marked", "unmarked"],
)
def test_turns_that_claude_code_copied_count_once(in_any_order, session, marks, conversations):
    parent = claude_turn(PARENT, "a") + claude_turn(PARENT, "b", "a")
    stored = in_any_order(parent, claude_turn(session, "a", **marks) + claude_turn(FORK, "c", "a"))
    assert prompts(stored) == conversations
    turns = {turn.prompt: turn for turns in stored for turn in turns}
    assert sum(turn.tokens_in for turn in turns.values()) == 3000
    assert turns["b"].history == turns["c"].history == chat("a", "A")


def test_an_early_copy_that_ends_on_a_command_leaves_that_commands_turn(in_any_order):
    command, answer = claude_turn(PARENT, "b", "a")
    command["message"]["content"] = "<command-name>/review</command-name>"
    whole = [*claude_turn(PARENT, "a"), command, answer]
    fork = [line | {"sessionId": FORK} for line in whole[:3]]
    assert sorted(turn.prompt for turns in in_any_order(whole, fork) for turn in turns) == ["/review", "a"]


def rollout(at, headers, turns, with_ids):
    lines = [("session_meta", header) for header in headers]
    for prompt in turns:
        task = {"turn_id": f"019c4e10-8000-7000-8000-00000000{prompt * 4}"} if with_ids else {}
        usage = {"input_tokens": 1000, "output_tokens": 10}
        lines += [("event_msg", {"type": "task_started", **task})]
        lines += [("response_item", {"type": "message", **said}) for said in chat(prompt, prompt.upper())]
        lines += [("event_msg", {"type": "token_count", "info": {"last_token_usage": usage}})]
        lines += [("event_msg", {"type": "task_complete"})]
    return [{"timestamp": f"2026-03-02T{at}:00:00Z", "type": kind, "payload": data} for kind, data in lines]


@pytest.mark.parametrize("with_ids", [True, False], ids=["with turn ids", "without"])
def test_turns_that_codex_copied_count_once(in_any_order, with_ids):
    family = [
        {"id": FORK[::-1], "forked_from_id": FORK},
        {"id": FORK, "forked_from_id": PARENT},
        {"id": PARENT},
    ]
    files = [
        rollout(10, family[2:], "ab", with_ids),
        rollout(11, family[1:], "ac", with_ids),
        rollout(12, family, "acd", with_ids),
    ]
    stored = in_any_order(*files)
    assert prompts(stored) == [["a", "b"], ["c"], ["d"]]
    assert sum(turn.tokens_in for turns in stored for turn in turns) == 4000
    assert prompts(in_any_order(files[2])) == [["a", "c", "d"]]


@pytest.mark.parametrize(
    "name",
    [
        "shapes/claude_code.jsonl",
        "shapes/codex_rollout.jsonl",
        "imports/openai-responses.jsonl",
        "imports/openai-message-a-line.jsonl",
        "imports/otel-genai.jsonl",
    ],
)
def test_what_an_import_kept_goes_with_its_traces(ws, name):
    ws.delete_traces(ws.import_traces(DATA / name))
    with ws._home.traces._database.read() as db:
        assert (
            db.execute("SELECT * FROM parts").fetchall()
            == db.execute("SELECT * FROM part_keys").fetchall()
            == []
        )
