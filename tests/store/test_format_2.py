"""What the migration makes of traces that 0.2.0 imported, under ids that their files no longer give."""

import json
import shutil
import sqlite3
import zlib
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest
from support.traffic import chat

import pepe_nb as pn
from pepe_nb.jsonio import digest
from pepe_nb.store.migrations import MIGRATIONS
from pepe_nb.store.writer import write_traces

DATA = Path(__file__).parents[1] / "data"
SAMPLES = [
    *("shapes/claude_code.jsonl", "shapes/codex_rollout.jsonl", "shapes/sharegpt_glaive.json"),
    *("imports/openai-requests.jsonl", "imports/openai-responses.jsonl", "spans/langfuse_cached.json"),
]


@pytest.fixture
def holding(tmp_path):
    """A home in format 2 that holds these traces under other ids, and on which this SQL has run."""

    def make(traces, *statements):
        (folder := tmp_path / "old" / "pepe_nb").mkdir(parents=True)
        renamed = [replace(t, id=digest(t.id), conversation=f"conv-{digest(t.conversation)}") for t in traces]
        with closing(sqlite3.connect(folder / "store.db")) as db, db:
            db.executescript(";".join([*MIGRATIONS[:2], "PRAGMA user_version = 2"]))
            write_traces(db, renamed, [])
            for statement in statements:
                db.execute(*statement)
        return pn.Workspace(folder.parent)

    return make


def places(ws):
    return ws.traces()[["id", "conversation", "turn"]].values.tolist()


@pytest.mark.parametrize("name", SAMPLES)
def test_importing_a_file_again_adds_nothing_and_keeps_every_id(holding, name):
    ws = holding(pn.read_traces(DATA / name))
    before = places(ws)
    ws.label(before[0][0], "bad")
    for _ in range(2):
        again = ws.import_traces(DATA / name)
        assert not again.added.any() and set(again.id) == {key for key, *_ in before}
    assert places(ws) == before and ws.labels().id.tolist() == [before[0][0]]


def test_equal_turns_each_find_their_own(holding, log):
    path = log(*[{"messages": chat("Hi", "Yes?")}] * 3, *[{"prompt": "Hi", "reply": "Yes?"}] * 2)
    ws = holding(pn.read_traces(path))
    assert sorted(ws.import_traces(path).id) == sorted(ws.traces().id) and len(ws.traces()) == 5


def test_turns_that_say_the_same_find_their_own_in_any_order(holding, log):
    records = [{"messages": chat("Hi", "Yes?"), **more} for more in ({}, {"model": "small"}, {"topic": "a"})]
    ws = holding(pn.read_traces(log(*records)))
    before = ws.traces()
    assert not ws.import_traces(log(*records[::-1])).added.any()
    assert ws.traces().equals(before)


def test_a_log_that_has_grown_since_continues_its_conversation(holding, log):
    call = {"role": "assistant", "tool_calls": [{"id": "c", "function": {"name": "find"}}]}
    ws = holding(pn.read_traces(log({"session_id": "s", "messages": [*chat(*"abc"), call]})))
    before = places(ws)
    rest = [{"role": "tool", "tool_call_id": "c", "content": "ok"}, *chat(*"cdef")[1:]]
    grown = ws.import_traces(log({"session_id": "s", "messages": [*chat(*"abc"), call, *rest]}))
    assert grown.added.tolist() == [False, False, True] and places(ws)[:2] == before
    assert [turn.reply for turn in ws.conversation(before[0][1]).turns] == ["b", "d", "f"]


@pytest.mark.parametrize(
    "other",
    [
        {"model": "large"},
        {"id": 2},
        {"reward": 1},
        {"system": "Be kind."},
        {"timestamp": "2026-03-03T10:00:05Z"},
        {"messages": chat("a", "c")},
    ],
)
def test_another_run_that_says_the_same_is_another(holding, log, other):
    record = {"id": 1, "model": "small", "reward": 0, "system": "Be brief.", "messages": chat("a", "b")}
    record |= {"timestamp": "2026-03-02T10:00:05Z"} if "timestamp" in other else {}
    ws = holding(pn.read_traces(log(record)))
    assert ws.import_traces(log(record | other)).added.all() and len(ws.traces()) == 2


@pytest.mark.parametrize(("prompt", "left"), [("Hi", 1), ("Another question", 2)])
def test_a_trace_that_was_read_less_well_is_known_by_its_time(holding, log, prompt, left):
    path = log({"timestamp": "2026-03-02T10:00:05Z", "messages": chat("Hi", "Yes?")})
    (new,) = pn.read_traces(path)
    ws = holding([pn.Trace(at=new.at, source="openai", prompt=f"<ide>a.py</ide> {prompt}")])
    ws.import_traces(path)
    assert len(ws.traces()) == left


def test_a_low_score_is_no_longer_an_error(holding, log):
    low, crashed = pn.read_traces(log(*({"messages": chat(n, "b"), "reward": 0, "error": "x"} for n in "ac")))
    marked = (
        """UPDATE contents SET data = json_insert(data, '$[1]', json('{"scored_down":true}')) WHERE n = 1"""
    )
    ws = holding([low, crashed], (marked,))
    assert ws.traces()[["outcome", "label"]].values.tolist() == [["ok", "bad"], ["error", "bad"]]
    assert ws.trace(ws.traces(outcome="ok").id[0]).error is None


def test_a_request_continues_one_from_before_the_upgrade(holding, log):
    def request(key, prompt, **more):
        said = {"id": key, "object": "response", "output": chat(prompt, prompt.upper())[1:]}
        return {"request": {"input": chat(prompt), **more}, "response": said}

    (first,) = pn.read_traces(log(request("resp_1", "a")))
    link = ["s", f"conv-{digest(first.conversation)}", 1, [], None, None, [[None] * 4], None, False, None]
    link += ["mark", "response resp_1", None, 1, "identity", [chat("a"), chat("a", "A")[1:]]]
    text = zlib.compress(json.dumps({"response resp_1": link}).encode())
    ws = holding(
        [first],
        ("INSERT INTO shelf VALUES ('x', ?, ?)", ('["response resp_1"]', text)),
        ("INSERT INTO shelf_keys VALUES ('response resp_1', 'x')",),
    )
    (key,) = ws.import_traces(log(request("resp_2", "b", previous_response_id="resp_1"))).id
    assert (len(ws.conversation(key).turns), ws.trace(key).history) == (2, chat("a", "A"))


def test_keys_that_the_old_store_held_stay_in_no_file(tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "data" / "home_v2", home := tmp_path / "old")
    key = "sk-proj-" + "a1B2c3" * 8
    with closing(sqlite3.connect(home / "pepe_nb" / "store.db")) as db, db:
        db.execute("UPDATE contents SET prompt = prompt || ?1, reply = reply || ?1", (f" {key}",))
        db.execute("UPDATE contents SET meta = json_object('by', ?)", (key,))
        db.execute("UPDATE texts SET body = body || ? WHERE NOT json_valid(body)", (f" {key}",))
        db.execute("UPDATE labels SET note = ?", (key,))
        db.execute("UPDATE results SET data = json_set(data, '$.reply', ?)", (key,))
        db.execute("INSERT INTO words (rowid, text) VALUES (999, ?)", (key,))
    ws = pn.Workspace(home)
    trace = ws.trace(ws.traces().dropna(subset="reply").id.iloc[0])
    assert (trace.reply.endswith(" [hidden]"), trace.hidden) == (True, True)
    assert not [path for path in home.rglob("*.db*") if b"a1b2c3" * 8 in path.read_bytes().lower()]
