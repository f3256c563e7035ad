"""Listing, filtering and searching traces, conversations and steps."""

import inspect
import json

import pandas as pd
import pytest
from support.traffic import call, chat, minute, turn

import pepe_nb as pn
from pepe_nb.cli.main import main
from pepe_nb.store import indexes
from pepe_nb.store.filters import FILTERS, TraceFilter
from pepe_nb.store.indexes import FlagRules


@pytest.fixture
def shop(ws, store):
    usage = {"tokens_in": 10, "tokens_out": 1, "cost": 0.5, "agent": "harbor/shop"}
    store.add(
        [
            turn("a1", call("find", "gift"), at=minute(1), meta={"topic": "refunds", "n": 1}, **usage),
            turn("a2", call("refund", "Error: card", "error"), call("refund"), at=minute(5), **usage),
            turn("b1", call("find"), at=minute(3), error="crashed", meta={"n": 2.0, "model": "x"}),
            turn("b2", at=minute(4), tokens_in=7, tool_schemas={"wipe": {}}, tool_kinds={"find": "lookup"}),
            turn("c1", call("refund", "no", "denied"), meta={"user": {"tier": "gold"}, "tags": ["x", "y"]}),
            turn("d1", call("find"), source="eval"),
        ]
    )
    return ws


@pytest.mark.parametrize(
    ("given", "traces", "conversations"),
    [
        ({}, "a2 b2 b1 a1 c1", "bac"),
        ({"limit": 2}, "a2 b2", "ba"),
        ({"agent": "shop"}, "a2 a1", "a"),
        ({"tool": ["refund", "nothing"]}, "a2 c1", "ac"),
        ({"tool": []}, "", ""),
        ({"outcome": "ok"}, "a2 b2 a1 c1", "ac"),
        ({"outcome": "error"}, "b1", "b"),
        ({"source": iter(["eval"])}, "d1", None),
        ({"since": minute(2), "until": minute(4)}, "b2 b1", "b"),
        ({"search": "AY B"}, "b2 b1", "b"),
        ({"search": "gift"}, "", ""),
        ({"find": "gift"}, "a1", "a"),
        ({"find": "gift card"}, "", "a"),
        ({"find": "crashed"}, "b1", "b"),
        ({"find": "gift", "tool": "refund"}, "", "a"),
        ({"conversation": ["conv-a", "conv-c"]}, "a2 a1 c1", "ac"),
        ({"meta": {"topic": "refunds"}}, "a1", "a"),
        ({"meta": {"n": [1.0, "2"]}}, "b1 a1", "ba"),
        ({"meta": {"n": 1, "topic": "other"}}, "", ""),
        ({"meta": {"user.tier": "gold", "tags": "y"}}, "c1", "c"),
        ({"meta": {"user": {"tier": "gold"}}}, "c1", "c"),
        ({"meta": {"n": None}, "agent": "shop"}, "a2", "a"),
    ],
)
def test_filters(shop, given, traces, conversations):
    assert shop.traces(**given).id.tolist() == traces.split()
    if conversations is not None:
        assert shop.conversations(**given).id.tolist() == [f"conv-{letter}" for letter in conversations]


def test_pages_counts_and_ids_of_either_kind(shop, store):
    where = TraceFilter(ids=["conv-a", "b1"], without_ids=["a1"])
    assert (store.ids(where), store.count(where)) == (["a2", "b1"], 2)
    assert (store.conversation_ids(where), store.conversation_count(where)) == (["conv-b"], 1)
    assert [row["id"] for row in store.rows(TraceFilter(), 2, 3)] == ["a1", "c1"]
    assert [each.id for each in store.find_all(["b2", "conv-a", "c", "b2"])] == ["b2", "conv-a", "c1", "b2"]
    assert store.meta_choices()["n"] == ["1", "2"]
    with pytest.raises(pn.PepeError, match="start of several ids"):
        store.find("a")
    with pytest.raises(pn.PepeError, match=r"conversation of 2 turns.*ws\.conversation"):
        shop.trace("conv-a")


def test_a_conversation_sums_its_turns(shop):
    rows = shop.conversations().set_index("id")
    assert rows.loc["conv-a"].dropna().to_dict() == {
        "agent": "harbor/shop",
        "at": minute(1),
        "turns": 2,
        "prompt": "ask a1",
        "reply": "say a2",
        "tools": ["find", "refund", "refund"],
        "outcome": "ok",
        "tokens_in": 20,
        "tokens_out": 2,
        "cost": 1.0,
    }
    assert pd.isna(rows.tokens_in["conv-b"]) and rows.outcome["conv-b"] == "error"
    assert shop.conversation("a2").id == "conv-a" and len(shop.conversation("conv-a").calls) == 3


def test_steps(shop):
    steps = shop.steps(["c1", "conv-a"])
    assert steps[["trace_id", "turn", "name", "status"]].values.tolist() == [
        ["c1", 1, "refund", "denied"],
        ["a1", 1, "find", "ok"],
        ["a2", 2, "refund", "error"],
        ["a2", 2, "refund", "ok"],
    ]
    assert len(shop.steps()) == 5 and shop.steps(shop.conversations(), find="gift").text.tolist() == ["gift"]
    assert shop.steps(limit=1).trace_id.tolist() == ["a2", "a2"]
    assert shop.steps(shop.traces().iloc[0]).trace_id.tolist() == ["a2", "a2"]
    assert shop.steps(pn.Trace(tools=["unstored"])).name.tolist() == ["unstored"]


def test_meta_as_columns(shop):
    everything = shop.traces(meta=True).set_index("id")
    assert (everything.n["b1"], everything.meta_model["b1"], everything.topic["a1"]) == (2, "x", "refunds")
    chosen = shop.conversations(meta=["user.tier", "absent"])
    assert chosen["user.tier"].dropna().tolist() == ["gold"] and chosen.absent.isna().all()
    assert "n" not in chosen and "topic" in shop.traces(meta="topic", agent="nobody")


TABLES = ["traces", "conversations", "steps", "labels", "tools", "sample", "patterns", "coverage", "suggest"]


@pytest.mark.filterwarnings("ignore:.*Patterns need")
@pytest.mark.parametrize("name", TABLES)
def test_every_table_takes_every_filter_and_keeps_its_dtypes(shop, name, capsys):
    shop.label(["a1", "conv-c"], "bad", note="n")
    table = getattr(shop, name)
    assert set(FILTERS) <= inspect.signature(table).parameters.keys()
    assert table(since="2030-01-01").empty
    assert table(since="2030-01-01").dtypes.equals(table().dtypes)
    with pytest.raises(TypeError, match="unexpected keyword argument 'agnet'"):
        table(agnet="shop")

    with pytest.raises(SystemExit):
        main([name, "--help"])
    assert {f"--{each}" for each in FILTERS} <= set(capsys.readouterr().out.replace(",", "").split())


def test_help_says_what_each_filter_means():
    assert all(f"\n    {name}: " in inspect.getdoc(pn.Workspace.traces) for name in FILTERS)


@pytest.mark.slow
def test_a_misspelt_filter_fails_under_mypy(tmp_path):
    api = pytest.importorskip("mypy.api")
    calls = [f"ws.{name}({key}='2026-03-01')" for name in TABLES for key in ("since", "snice")]
    (tmp_path / "use.py").write_text("\n".join(["import pepe_nb as pn", "ws = pn.Workspace()", *calls]))
    report, _, _ = api.run([str(tmp_path / "use.py"), "--follow-imports=silent"])
    errors = [line for line in report.splitlines() if ": error: " in line]
    assert len(errors) == len(TABLES) and all('"snice"' in line for line in errors)


def test_replays_are_listed_only_when_asked_for(shop, store):
    store.add([turn("e1f2a3b4", source="eval"), turn("e5", source="eval")])
    shop.label("e5", "bad")
    assert "eval" not in set(shop.traces().source) and len(shop.conversations()) == 3
    assert "d1" not in set(shop.steps().trace_id) and shop.traces(label="bad").empty
    assert shop.traces(search="e").empty and shop.conversations(find="e5").empty

    assert shop.traces(source="eval").id.tolist() == ["d1", "e1f2a3b4", "e5"]
    assert shop.traces(conversation="conv-d").id.tolist() == shop.steps("d1").trace_id.tolist() == ["d1"]
    assert shop.traces(search="e1f2a3").id.tolist() == ["e1f2a3b4"]
    assert shop.conversations(search="e1f2a3").id.tolist() == ["conv-e"]
    assert shop.labels().id.tolist() == shop.labels(find="ask").id.tolist() == ["e5"]


@pytest.mark.parametrize("how", ["find", "search"])
def test_a_session_and_a_model_are_found(ws, store, how):
    store.add([turn("a1", session="7f3e-user_42", model="acme/gpt-4.1-mini"), turn("b1", model="gpt-4o")])
    for text in ("7f3e-user_42", "GPT-4.1-mini"):
        assert ws.traces(**{how: text}).id.tolist() == ["a1"]


def test_an_amount_is_found_with_its_sign(ws, store):
    said = {"a1": "It is $50.", "b1": "Order 50, for $12", "c1": "50% off", "d1": "São 50 €", "e1": "$500"}
    store.add(turn(key, reply=text) for key, text in said.items())
    found = {text: ws.traces(find=text).id.tolist() for text in ("$50", "50%", "50€", "50")}
    assert found == {"$50": ["a1"], "50%": ["c1"], "50€": ["d1"], "50": ["a1", "b1", "c1", "d1"]}


@pytest.mark.parametrize(
    ("text", "found", "missed"),
    [
        (
            "Your Gift-Card balance",
            ["card GIFT", '"gift card"', "“gift card”", "bal*"],
            ['"card gift"', "bal"],
        ),
        ("Até São Paulo, STRASSE", ["ate sao", "SÃO", "Sa\u0303o", "straße"], ["sa"]),
        ("ご注文の返金を承りました", ["返金", "注文 返金"], ["金返", "こ"]),
        ("请退款到我的Visa卡", ["退款", "visa", "Visa卡"], ["款退"]),
        ("ขอคืนเงินค่าตั๋ว", ["คืนเงิน"], ["เงินคืน"]),
        ("환불을 요청합니다", ["환불"], ["불환"]),
        ("मुझे रिफंड चाहिए", ["रिफंड"], ["फंड"]),
        ("Возврат ΟΔΟΣ مَرْحَبًا", ["ВОЗВРАТ", "οδός", "مرحبا"], ["воз"]),
        ("great👍 $50 ｆｕｌｌ", ["👍", "great", "$50", "full"], ["👎", "5"]),
        (
            'NEAR "or" AND not: a(b',
            ["NEAR", "AND", "OR", 'or"', "not:", "a(b", "near -"],
            ["*", '"', "^", "\0"],
        ),
    ],
)
def test_words_are_found_in_any_script(ws, store, text, found, missed):
    as_json = json.dumps({"message": f"first\n{text}"})
    store.add(
        [turn("a", prompt=text), turn("b", call("f", as_json)), turn("c", call("f", inner={"v": [text]}))]
    )
    assert {query: len(ws.traces(find=query)) for query in found + missed} == (
        dict.fromkeys(found, 3) | dict.fromkeys(missed, 0)
    )


def test_tool_names_are_words_and_earlier_turns_are_not(ws, store):
    store.add([turn("a1", call("getUserDetails"), call("cancel_order")), turn("a2", context=chat("cancel"))])
    for query in ("user", "getuserdetails", "cancel_order", "cancel"):
        assert ws.traces(find=query).id.tolist() == ["a1"]


def test_an_interrupted_index_goes_on_and_shows_progress(shop, store, monkeypatch):
    monkeypatch.setattr(indexes, "_STEP", 2)
    seen = []

    def interrupt_once(done, total):
        seen.append((done, total))
        if len(seen) == 1:
            raise KeyboardInterrupt

    store.progress = interrupt_once
    with pytest.raises(KeyboardInterrupt):
        store.count(TraceFilter(find="ask"))
    assert store.count(TraceFilter(find="ask")) == 5 and seen == [(2, 6), (2, 4), (4, 4)]


def test_flags_are_worked_out_once_for_each_version(shop, store):
    asked = []

    def follows(trace):
        asked.append(trace.id)
        return ["follows"] if trace.history else []

    store.flag_with(lambda: FlagRules(["follows"], follows, "1"))
    assert store.ids(TraceFilter(flag="follows")) == ["a2"]
    assert store.conversation_ids(TraceFilter(flag="follows")) == ["conv-a"] and len(asked) == 6
    store.flag_with(lambda: FlagRules(["follows", "refund"], lambda trace: trace.tools, "2"))
    assert store.conversation_ids(TraceFilter(flag=["follows", "refund"])) == ["conv-a", "conv-c"]
    assert not store.count(TraceFilter(flag="follows"))


def test_aggregates_leave_replays_out(shop, store):
    assert store.tools() == [("refund", 3, 2, None), ("find", 2, 0, "lookup"), ("wipe", 0, 0, None)]
    groups = store.groups(lambda group: group[:4], by="conversation")
    assert {members.ids()[0]: group for group, members in groups.items()} == {
        "conv-a": ("harbor/shop", {"find", "refund"}, {"find", "refund"}, "ok"),
        "conv-b": (None, {"find"}, {"find"}, "error"),
        "conv-c": (None, {"refund"}, set(), "ok"),
    }
    assert sum(members.count() for members in store.groups(lambda group: group).values()) == 5


def test_undated_turns_list_in_their_source_s_order(ws, log):
    texts = [f"text {number}" for number in range(28)]
    ws.import_traces(log({"session_id": "2", "messages": chat(*texts[:14])}, {"messages": chat(*texts[14:])}))
    assert ws.traces().prompt.tolist() == texts[::2]
    assert ws.traces().turn.tolist() == [*range(1, 8)] * 2


def test_pepe_s_traces_answer_every_query_once_and_reading_makes_nothing(pepe):
    listed = pepe.traces()
    first = listed.dropna(subset="prompt").iloc[0]
    assert first.id in pepe.traces(find=first.prompt).id.tolist()
    assert pepe.conversations().turns.sum() == len(listed) and not (pepe.home / "pepe_nb").exists()

    pepe.label(first.id, "bad", note="peculiar")
    pepe.import_traces(pepe.home / "data" / "pepe.db")
    assert pepe.traces().drop(columns="label").equals(listed.drop(columns="label"))
    assert pepe.traces(label="bad", find="peculiar").id.tolist() == [first.id]

    conversations = pepe.conversations().set_index("id")[["turns", "label"]].sort_index()
    (pepe.home / "data" / "pepe.db").unlink()  # as Pepe forgets its older traces
    assert pepe.conversations().set_index("id")[["turns", "label"]].sort_index().equals(conversations)


def test_the_commands(shop, capsys):
    def cli(*words):
        with pytest.raises(SystemExit) as ended:
            main([*words, "--home", str(shop.home)])
        return ended.value.code, "".join(capsys.readouterr())

    def ids(*words):
        return [row["id"] for row in json.loads(cli(*words, "--json")[1])]

    assert ids("traces", "--meta", "n=1", "--meta", "n=2") == ["b1", "a1"]
    assert ids("conversations", "--find", "gift card") == ["conv-a"]
    assert "ask a1" in (shown := cli("conversations", "a2")[1]) and "say a2" in shown
    assert [each["id"] for each in json.loads(cli("traces", "conv-a", "--json")[1])["turns"]] == ["a1", "a2"]
    assert cli("steps", "conv-a")[1].count("refund") == 2
    assert cli("traces", "--meta", "n")[0] == cli("label", "a1", "a2")[0] == 2

    assert cli("label", "a1", "b1", "bad", "--note", "Rude", "--tags", "tone,style", "--by", "ana")[0] == 0
    assert cli("labels", "--agent", "shop")[1].split() == ["a1", "bad", "ana", "tone,", "style", "Rude"]
    assert "label: bad, by ana: Rude" in cli("traces", "a1")[1]
    cli("labels", "export", path := str(shop.home / "labels.csv"))
    cli("label", "a1", "none")
    assert ids("traces", "--label", "bad") == ["b1"]
    assert "1 same, 1 older" in cli("labels", "import", path)[1]
