"""What goes in comes out: whole, once, in order, and with no key."""

import copy
import random
import time

import pytest
from support.traffic import call, chat, minute, turn

import pepe_nb as pn
from pepe_nb.store.filters import EVERYTHING, TraceFilter
from pepe_nb.store.importing import ImportWriter
from pepe_nb.traces.label import SourceVerdict
from pepe_nb.traces.step import Step

KEY = "sk-fake-A1b2C3d4E5f6G7h8I9j0K1l2M3n4O5p6"


def stored_bytes(ws):
    return b"".join(path.read_bytes() for path in (ws.home / "pepe_nb").iterdir())


def test_every_field_comes_back(ws, store):
    steps = [
        Step("usage", "m", tokens_in=3, tokens_out=4, tokens_cached=1, cost=0.5, at=minute(1), seconds=0.25),
        Step("tool", "f", "é\0", {"a": [1, None]}, "denied", True, True, {"x": 1}, id="c", notes=("n",)),
        Step("tool", "g", "", "not json", parent="c", is_json=True, cached=True, reason="why"),
        Step("assistant", text="say a1"),
    ]
    given = turn(
        "a1",
        *steps,
        at=minute(1),
        agent="s",
        source="web",
        session="1",
        project="p",
        error="low",
        model="m",
        seconds=1.5,
        tokens_in=3,
        tokens_out=4,
        cost=0.5,
        cached=True,
        context=chat("Hi", "Hello"),
        tool_schemas={"f": {"description": "d"}},
        tools_visible=False,
        prompt_clipped=True,
        turn=4,
        system_prompt="Be kind.",
        meta={"k": [1]},
        tool_kinds={"f": "lookup"},
        tools_proven=False,
        finish="stop",
        refused=True,
        cost_estimated=True,
        media=["[image]"],
        hidden=True,
        verdict=SourceVerdict(label="bad", note="n", whole=True, made_from=("k",)),
    )
    before = given.to_dict()
    assert store.add([given]) == [True]
    assert pn.Workspace(ws.home).trace("a1").to_dict() == before
    assert store.add([given]) == [False]


def test_any_contexts_come_back_however_they_arrive(store):
    """Contexts that grow, slide, branch, start afresh or leave calls out, stored in any order."""
    rng = random.Random(1)
    for letter in "abcdefghijkl":
        context, turns = [], []
        for number in range(1, 9):
            steps = [call("f", f"result {number}", n=number)] * rng.randrange(2)
            turns.append(
                turn(f"{letter}{number}", *steps, turn=number, context=context or chat("Hi", "Yes?"))
            )
            whole = turn("z", earlier=turns[-1].earlier.plus(turns[-1].messages()))
            context = rng.choice(
                [whole.context, whole.context, whole.history, whole.history[-2:], whole.history[:2], []]
            )
        expected = {each.id: each.context for each in turns}
        rng.shuffle(turns)
        for part in (turns[:3], turns[3:4], turns[2:]):
            store.add(map(copy.copy, part))
        assert {key: store.get(key).context for key in expected} == expected
        assert [each.context for each in store.conversation(f"conv-{letter}").turns] == [*expected.values()]


def test_a_long_conversation_is_stored_once_and_read_in_linear_time(ws, log):
    rng = random.Random(1)
    texts = [rng.randbytes(size).hex() for _ in range(1000) for size in (50, 200)]
    path = log({"messages": [{"role": "system", "content": "Be brief. " * 500}, *chat(*texts)]})
    ids = ws.import_traces(path).id

    data = stored_bytes(ws)
    assert len(data) < 3 * path.stat().st_size
    assert data.count(texts[0].encode()) == data.count(texts[1].encode()) == 1
    assert [message["content"] for message in ws.trace(ids.iloc[-1]).context] == texts[:-2]
    assert len({id(ws._home.traces.get(key).earlier.shared) for key in ids[1::50]}) == 1


def test_a_session_s_turns_follow_the_finished_ones_before_them(store):
    def said(key, at, **fields):
        return turn(key, **{"at": minute(at), "conversation": None, "session": "s", "agent": "a"} | fields)

    late = said("t4", 4)
    store.add([said("t1", 1), late, said("other", 2, agent="b")])
    assert late.turn == 2
    store.add([said("t2", 2, error="crashed"), said("t3", 3)])

    whole = store.conversation(late.conversation)
    assert [(each.id, each.turn) for each in whole.turns] == [("t1", 1), ("t2", 2), ("t3", 3), ("t4", 4)]
    assert store.get("t4").history == chat("ask t1", "say t1", "ask t3", "say t3")
    assert [message.text for message in store.earlier("s", "a")][-3:] == ["say t3", "ask t4", "say t4"]
    assert not store.earlier("s", None)


def test_parts_that_each_count_from_one_are_numbered_on(store):
    store.add([turn("a1", turn=1), turn("a2", turn=2)])
    for _ in range(2):
        store.add([turn("a3", turn=1), turn("a4", turn=2)])
        assert [(row["id"], row["turn"]) for row in store.rows(TraceFilter())] == [
            (f"a{number}", number) for number in (1, 2, 3, 4)
        ]


def test_a_fuller_copy_replaces_and_a_cut_one_does_not(ws, store):
    store.add([turn("a1", call("find"), reply=None, agent="shop"), turn("b1")])
    assert ws.traces(find="refund").empty
    assert store.add([turn("a1", call("find"), call("refund"), reply="Done")]) == [False]
    assert store.add([turn("a1", call("find"), reply=None)]) == [False]

    assert ws.traces()[["id", "reply"]].values.tolist() == [["a1", "Done"], ["b1", "say b1"]]
    assert ws.traces(find="refund").agent.tolist() == ["shop"]
    assert [(use.name, use.calls) for use in store.tools()] == [("find", 1), ("refund", 1)]


@pytest.mark.parametrize("order", ["half whole", "whole half", "half whole half", "half+whole"])
def test_a_turn_takes_the_place_of_its_half(ws, store, order):
    made = {
        "half": lambda: turn("a-half", call("find"), prompt="Refund", reply=None, turn=1),
        "whole": lambda: turn("a-whole", call("find"), prompt="Refund", turn=1, replaces=("a-half",)),
    }
    for batch in order.split():
        store.add([made[name]() for name in batch.split("+")])
    assert ws.traces()[["id", "turn"]].values.tolist() == [["a-whole", 1]]
    assert ws.trace("a-half").id == "a-whole"


def test_labels_follow_a_trace_that_is_joined_or_moved(ws, store):
    store.add([turn("a1"), turn("b1")])
    ws.label("a1", "bad", note="on the turn")
    ws.label("conv-b", "good", note="on the whole")
    store.add([turn("c1", replaces=("a1",)), turn("b1", conversation="conv-d")])

    assert dict(ws.labels()[["id", "note"]].values) == {"c1": "on the turn", "conv-d": "on the whole"}
    assert dict(ws.conversations()[["id", "label"]].values) == {"conv-c": "bad", "conv-d": "good"}
    assert ws.conversation("conv-b").id == "conv-d"


def test_parts_are_kept_for_a_later_import(store):
    writer = ImportWriter(store._database)
    writer.keep("a1", ["k1", "k2"], '"first"')
    writer.keep("root only", ["k3"], '"no trace yet"')
    list(writer.store([[turn("a1", call("f"), call("g"))]]))
    writer = ImportWriter(store._database)
    assert writer.find(["k2", "k3"]) == {"a1": '"first"', "root only": '"no trace yet"'}

    writer.keep("a1", ["k1"], '"both"')
    assert [added for _, added in writer.store([[turn("a1", call("f"))]])] == [False]
    assert store.get("a1").tools == ["f"]
    assert (writer.find(["k1"]), writer.find(["k2"])) == ({"a1": '"both"'}, {})


@pytest.mark.parametrize("given_by", ["the environment", "a player"])
def test_no_write_stores_a_key(ws, store, monkeypatch, given_by):
    monkeypatch.setenv("SHOP_API_KEY", KEY + "\n") if given_by == "the environment" else store.hide([KEY])
    fields = {
        "prompt": KEY,
        "reply": KEY,
        "error": KEY,
        "session": KEY,
        "system_prompt": KEY,
        "meta": {KEY: [KEY]},
        "agent": KEY,
        "model": KEY,
        "context": chat(KEY, KEY),
        "tool_schemas": {"f": {"description": KEY}},
        "verdict": SourceVerdict(label="bad", note=KEY),
    }
    traces = [turn(f"a-{name}", **{name: value}) for name, value in fields.items()]
    traces += [turn("b-result", call("f", KEY)), turn("b-args", call("f", key=KEY[:30] + "…"))]
    writer = ImportWriter(store._database)
    writer.keep("b-args", ["k"], f'["{KEY}"]')
    list(writer.store([traces]))
    row = {"run_id": "r", "status": "failed", "trace_id": "c1", "cost": None, "failures": [KEY]}
    history = ws._home.history
    history.begin("r", time.time(), {"prompt": KEY}, [row, row])
    history.put(0, row, [turn("c1", reply=KEY)])
    history.flush()
    ws._home.responses.put("request", {"text": KEY}, 1.0)
    ws.label("b-args", "bad", note=KEY, tags=[KEY], by=KEY)

    assert KEY[:12].encode() not in stored_bytes(ws) and ws.traces(find=KEY).empty
    assert (
        ImportWriter(store._database).find(["k"]) == {"b-args": '["[hidden]"]'}
        and ws._home.responses.get("request") is None
    )
    assert {each.id for each in store.stream() if each.hidden} == {"a-reply", "b-result", "b-args", "c1"}
    assert (store.get("a-reply").reply, traces[1].reply) == ("[hidden]", KEY)


def test_deleting_a_run_takes_only_its_own_replays(ws, store):
    history = ws._home.history

    def run(run_id, *attempts):
        rows = [{"run_id": run_id, "status": "passed", "trace_id": key, "cost": None} for key, _ in attempts]
        history.begin(run_id, time.time(), {}, rows)
        for position, (_, traces) in enumerate(attempts):
            history.put(position, rows[position], traces)
        history.flush()

    store.add([turn("a1", source="eval", system_prompt="shared")])  # as imported from Pepe's own evals
    replay = [turn("b1", system_prompt="shared"), turn("b2", system_prompt="only here")]
    run("played", ("conv-b", replay), ("c1", [turn("c1", call("gone"))]))
    run("scored", ("a1", []), ("b2", []))
    ws.label("c1", "bad", note="Kept")

    history.delete("played")
    assert store.ids(EVERYTHING) == ["a1", "b1", "b2"]
    history.delete("scored")
    assert store.ids(EVERYTHING) == ["a1"] and ws.trace("a1").system_prompt == "shared"
    assert ws.labels().note.tolist() == ["Kept"] and not store.choices()["tool"]
    with store._database.read() as db:
        assert db.execute("SELECT body FROM texts").fetchall() == [("shared",)]


@pytest.mark.parametrize(
    ("rows", "status", "rate"),
    [
        ([{"status": "passed"}, {"status": "skipped"}], "passed", 1),
        ([{"status": "passed"}, {"status": "failed", "known_failure": True}], "passed", 0.5),
        ([{"status": "passed"}, {"status": "failed", "flaky": True}], "passed", 0.5),
        ([{"status": "passed"}, {"status": "error", "known_failure": True}], "failed", 0.5),
        ([{"status": "skipped"}, {"status": "cancelled"}], "incomplete", 0),
        ([{"status": "skipped"}], "skipped", None),
    ],
)
def test_a_run_s_status(ws, rows, status, rate):
    history = ws._home.history
    history.begin(
        "r", 1.0, {"name": "v2"}, ({"run_id": "r", "trace_id": None, "cost": None} | r for r in rows)
    )
    [run] = history.runs()
    assert (run["status"], run["pass_rate"], run["name"], run["attempts"]) == (status, rate, "v2", len(rows))
    assert run["skipped"] == rows.count({"status": "skipped"})
