"""What the migration makes of traces that 0.1.0 imported."""

import json
import sqlite3
from contextlib import closing

import pytest
from support.traffic import chat

REWARD = "the source gives it a reward of 0"


@pytest.fixture
def holding(old):
    """The old home with these traces too, written as 0.1.0 wrote them."""

    def write(*traces):
        with closing(sqlite3.connect(old.home / "pepe_nb" / "store.db")) as db, db:
            for given in traces:
                row = {
                    "source": "openai",
                    "session": "1",
                    "prompt": "Hi",
                    "reply": "Yes?",
                    "error": None,
                } | given
                row["outcome"] = "error" if row["error"] else "ok"
                db.execute(
                    "INSERT INTO traces (id, source, session, outcome, tools, error, prompt, reply) "
                    "VALUES (:id, :source, :session, :outcome, '[]', :error, :prompt, :reply)",
                    row,
                )
                db.execute(
                    "INSERT INTO trace_details VALUES (?, ?)", (row["id"], row.get("data", json.dumps(row)))
                )
        return old

    return write


def turns_of(ws, key):
    return [(turn.id, turn.turn) for turn in ws.conversation(key).turns]


def test_sessions_become_conversations_but_two_logs_stay_apart(holding):
    ws = holding(
        {"id": "z1"},
        {"id": "y1", "prompt": "Hello"},
        {"id": "a2", "prompt": "More", "history": chat("Hi", "Yes?")},
        {"id": "b2", "prompt": "More", "history": chat("Hello", "Yes?")},
        {"id": "x1", "reply": "Another file"},
        *({"id": key, "source": "table"} for key in ("t2", "t1")),
    )
    assert [turns_of(ws, key) for key in ("z1", "y1", "x1", "t1")] == [
        [("z1", 1), ("a2", 2)],
        [("y1", 1), ("b2", 2)],
        [("x1", 1)],
        [("t2", 1), ("t1", 2)],
    ]
    assert ws.traces(source="openai").id.tolist() == ["z1", "y1", "a2", "b2", "x1"]

    with ws.record("Thanks", agent="shop", session="chat") as turn:
        turn.reply = "Bye"
    assert ws.conversations(source="recorded").turns.tolist() == [3]


def test_a_low_score_is_told_from_a_crash(holding):
    ws = holding(
        {"id": "reward", "error": REWARD},
        {"id": "success", "source": "table", "session": None, "error": "the source marks it as failed"},
        {"id": "crash", "error": "HTTP status 500"},
        {"id": "own", "source": "recorded", "error": REWARD},
    )
    found = {
        key: (ws.trace(key).outcome, ws.trace(key).problem) for key in ("reward", "success", "crash", "own")
    }
    assert found == {
        "reward": ("ok", None),
        "success": ("ok", None),
        "crash": ("error", "HTTP status 500"),
        "own": ("error", REWARD),
    }
    assert ws.labels()[["id", "label", "by"]].values.tolist() == [
        [ws.trace("reward").conversation, "bad", "openai"],
        ["success", "bad", "table"],
    ]


def test_a_damaged_trace_keeps_its_text_and_stops_nothing(holding):
    trace = holding({"id": "torn", "data": '{"steps": ['}).trace("torn")
    assert (trace.prompt, trace.reply, trace.tools_visible) == ("Hi", "Yes?", False)


def test_importing_an_old_file_again_fills_in_and_keeps_labels(holding, log):
    path = log(
        {"session_id": "1", "topic": "t", "messages": [{"role": "system", "content": "S"}, *chat(*"abcd")]}
    )
    first, second = "0123456789abcdef", "fedcba9876543210"
    ws = holding(
        {"id": first, "prompt": "a", "reply": "b"},
        {"id": second, "prompt": "c", "reply": "d", "history": chat("a", "b")},
    )
    ws.label(ws.conversation(first), "bad", note="Kept")

    assert not ws.import_traces(path).added.any()
    whole = ws.conversation(second)
    assert [turn.id for turn in whole.turns] == [first, second]
    assert (len(whole.turns), whole.system_prompt, whole.meta["topic"]) == (2, "S", "t")
    assert ws.labels()[["id", "note"]].values.tolist() == [[whole.id, "Kept"]]


def test_an_old_run_s_replays_go_with_it(old):
    old.delete_run(old.runs().run_id[0])
    assert old.traces().source.tolist() == ["recorded"] * 2


def test_keys_that_the_old_store_held_are_hidden(holding, monkeypatch):
    key = "sk-fake-A1b2C3d4E5f6G7h8I9j0K1l2M3n4O5p6Q7r8S9t0"
    ws = holding({"id": "leak", "reply": key})
    path = ws.home / "pepe_nb" / "store.db"
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("UPDATE results SET data = json_set(data, '$.reply', ?)", (key,))
    monkeypatch.setenv("SHOP_API_KEY", key)
    assert (ws.trace("leak").reply, set(ws.results()["reply"])) == ("[hidden]", {"[hidden]"})
    assert key.encode() not in path.read_bytes()
