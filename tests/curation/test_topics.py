"""Topics, through the workspace. They are grouped by words, but for the slow tests."""

import csv
import json
import runpy
import sqlite3
import sys
from contextlib import closing
from itertools import count

import pandas as pd
import pytest
from support.model_server import fail, prompt_of, say
from support.pages import ROOT
from support.traffic import call, minute

import pepe_nb as pn
from pepe_nb.curation import embedding, topic_placing
from pepe_nb.curation.topic_text import opening

ASKED = {
    "parcel": ["Where is my parcel {}?", "Track my parcel {} for me", "Parcel {} is late, where is it?"],
    "refund": ["Refund my money for {}", "Can I get my money refunded on {}?", "A refund of the money, {}"],
    "password": ["I forgot my password", "Reset my password for account {}", "Forgot password, reset it"],
    "voucher": ["My voucher code {} is refused", "Redeem voucher code {}", "How to redeem a voucher code?"],
}
numbers = count()


@pytest.fixture(autouse=True)
def no_extra(monkeypatch, request):
    if not request.node.get_closest_marker("slow"):
        monkeypatch.setattr(topic_placing, "default_embedding", lambda: embedding.WORDS)


def talk(*prompts, session=None, **fields):
    session = session or f"s{next(numbers)}"
    return [
        pn.Trace(session=session, prompt=prompt, reply="Done.", at=minute(next(numbers)), **fields)
        for prompt in prompts
    ]


def add(ws, first=(), **sizes):
    traces = [
        turn
        for wish, size in sizes.items()
        for number in range(size)
        for turn in talk(*first, ASKED[wish][number % 3].format(1000 + number), meta={"wish": wish})
    ]
    ws._home.traces.add(traces)


def by_wish(ws):
    """Each wish's topic, of which it must have only one."""
    found = ws.conversations(topics=True, meta=True).groupby("wish").topic.unique()
    assert all(len(topics) == 1 for topics in found), found
    return {wish: int(topics[0]) for wish, topics in found.items()}


@pytest.fixture
def desk(ws):
    add(ws, parcel=30, refund=18, password=12)
    return ws


def test_topics_have_names_shares_labels_and_examples(desk):
    refunds = desk.conversations(meta={"wish": "refund"}).id
    desk.label(refunds[:3], "bad")
    desk.label(refunds[3:4], "good")
    topics = desk.topics()
    assert list(topics)[:7] == ["topic", "name", "conversations", "share", "bad_share", "cases", "examples"]
    assert topics.topic.tolist() == [1, 2, 3]
    assert topics.share.tolist() == [0.5, 0.3, 0.2]
    assert [wish in name for wish, name in zip(ASKED, topics.name, strict=False)] == [True] * 3
    assert topics.bad_share[1] == 0.75 and topics.bad_share.isna().tolist() == [True, False, True]
    assert set(topics.examples[1]) < set(refunds) and "money" in topics.example[1]
    assert len({opening([desk.conversation(key).turns[0].prompt]) for key in topics.examples[1]}) == 3


def test_filters_choose_what_is_counted(desk):
    topics = desk.topics(meta={"wish": ["refund", "password"]})
    assert dict(zip(topics.topic, topics.share, strict=True)) == {2: 0.6, 3: 0.4}
    assert desk.topics(agent="nobody").dtypes.equals(topics.dtypes)


@pytest.mark.parametrize(
    "greeting", ["Hi", "Good morning! I have a question.", "Olá, tudo bem?", "こんにちは", "👋"]
)
def test_a_greeting_is_not_what_the_user_wanted(ws, greeting):
    add(ws, parcel=15, refund=15)
    add(ws, first=[greeting], parcel=15, refund=15)
    assert sorted(by_wish(ws).values()) == [1, 2]
    assert not ws.topics().example.isin([greeting]).any()


@pytest.mark.parametrize(
    ("prompts", "text"),
    [
        (["Hello, this is Ann Lee. Cancel my order #W123. Thanks!", "Yes"], "Cancel my order 0."),
        (["Mail bo@example.com about https://example.com/a?b=1 today"], "Mail 0 about 0 today"),
        ([None, "你好", "退款", "我的订单坏了。", "三号"], "退款 我的订单坏了。"),
        (["Hi", "Thanks"], ""),
    ],
)
def test_the_opening_is_the_request_alone(prompts, text):
    assert opening(prompts)[0] == text


def test_a_request_after_pasted_text_is_kept():
    text, _ = opening(["lorem ipsum " * 100_000 + "\nTranslate that into French"])
    assert text.endswith("Translate that into French") and len(text) < 700


def test_a_conversation_that_has_only_greeted_gets_its_topic_later(desk):
    desk._home.traces.add(talk("Hello", session="late"))
    [key] = desk.conversations(topic="none").id
    desk._home.traces.add(talk("Where is my parcel 7?", session="late"))
    assert desk.conversations(topic="none").empty
    assert key in set(desk.conversations(topic=1).id)


def test_scripts_without_spaces(ws):
    asked = [
        "我的包裹在哪里",
        "包裹什么时候到",
        "请查一下包裹",
        "我要申请退款",
        "退款多久到账",
        "怎么办理退款",
    ]
    ws._home.traces.add([turn for text in asked * 5 for turn in talk(text)])
    assert sorted(word for name in ws.topics(2).name for word in ("包裹", "退款") if word in name) == [
        "包裹",
        "退款",
    ]


def test_too_few_get_a_message_and_no_topics(ws):
    add(ws, parcel=10, refund=9)
    with pytest.warns(pn.PepeWarning, match="too few conversations.* 20 .* has 19"):
        assert ws.topics().empty
    add(ws, refund=1)
    assert len(ws.topics()) == 2


def test_an_empty_home_says_so_and_stays_unmade(ws):
    with pytest.warns(pn.PepeWarning, match="too few conversations"):
        assert ws.topics().empty
    assert not ws.home.exists()


@pytest.mark.parametrize(("n", "why"), [(0, "at least 1"), (2.5, "whole number"), (10, "from 9 different")])
def test_an_impossible_number_is_refused(desk, n, why):
    before = desk.topics()
    with pytest.raises(pn.PepeError, match=why):
        desk.topics(n)
    assert desk.topics().equals(before)


def test_new_traffic_joins_topics_or_forms_one(desk):
    before, names = by_wish(desk), desk.topics().name.tolist()
    add(desk, refund=6, voucher=9)
    again = pn.Workspace(desk.home)
    assert by_wish(again) == before | {"voucher": 4}
    assert again.topics().name.tolist()[:3] == names and "voucher" in again.topics().name[3]


def test_a_topic_forms_from_a_trickle(desk):
    desk.topics()
    for number in range(9):
        desk._home.traces.add(talk(ASKED["voucher"][number % 3].format(number), meta={"wish": "voucher"}))
        assert number > 3 or len(desk.topics()) == 3
        desk.topics()
    assert by_wish(desk)["voucher"] == 4


def test_most_conversations_may_be_placed_by_a_sample(ws, monkeypatch):
    monkeypatch.setattr(topic_placing, "_MOST_FOUNDERS", 40)
    add(ws, parcel=60, refund=50, password=40)
    assert sorted(by_wish(ws).values()) == [1, 2, 3]


def test_renaming(desk):
    own = desk.topics().name[1]
    desk.rename_topic(2, "  Money back ")
    assert len(desk.conversations(topic="Money back")) == 18
    for name, why in [
        ("Money back", "Topic 2 is called"),
        ("7", "can't be called"),
        ("none", "can't be called"),
    ]:
        with pytest.raises(pn.PepeError, match=why):
            desk.rename_topic(1, name)
    desk.rename_topic("Money back", None)
    assert desk.topics().name[1] == own


def test_a_merge_lasts_and_takes_new_traffic(desk):
    desk.topics(3)
    assert desk.merge_topics([3, 2], "Accounts") == 3
    add(desk, refund=3, password=3)
    topics = desk.topics(3)
    assert topics[["topic", "name", "conversations"]].values.tolist()[0] == [3, "Accounts", 36]
    assert desk.conversations(topic=2).topic.tolist() == [3] * 36
    assert desk.merge_topics([1, 2]) == 1
    assert desk.topics()[["topic", "name", "share"]].values.tolist() == [[1, "Accounts", 1.0]]
    with pytest.raises(pn.PepeError, match="two different"):
        desk.merge_topics([1, 3])


def test_regrouping_keeps_ids_and_names_and_reuses_none(desk):
    before = by_wish(desk)
    desk.rename_topic(2, "Money back")
    desk.rename_topic(3, "Locked out")
    add(desk, password=40)
    desk.topics(regroup=True)
    assert by_wish(desk) == before and "Money back" in set(desk.topics().name)
    with pytest.warns(pn.PepeWarning, match="'Money back', so that name"):
        assert desk.topics(1).name.tolist() == ["Locked out"]
    assert sorted(desk.topics(3).topic) == [3, 4, 5]


def test_topic_is_a_filter_of_every_listing(desk):
    row = desk.topics().iloc[2]
    for wanted in (row.topic, float(row.topic), "3", row["name"], [3]):
        assert len(desk.traces(topic=wanted)) == len(desk.conversations(topic=wanted)) == 12
    assert desk.traces(topics=True).topic.value_counts().to_dict() == {1: 30, 2: 18, 3: 12}
    legend = pn.plot(desk.conversations(topics=True), by="topic").axes[0].get_legend()
    assert [text.get_text() for text in legend.get_texts()] == ["1", "2", "3"]
    assert desk.coverage(topic=[2, 3]).traces.sum() == 30
    with pytest.raises(pn.PepeError, match=r"unknown topic '9'\. Known: 1, 2, 3"):
        desk.traces(topic=9)


def test_pepes_own_traces_have_topics(pepe):
    own = pepe.conversations()
    add(pepe, parcel=30)
    listed = pepe.conversations(topics=True).set_index("id").topic
    key = listed[own.id].dropna().index[0]
    assert key in set(pepe.conversations(topic=listed[key]).id)
    assert pepe.topics().conversations.sum() == listed.notna().sum() > 30
    assert pepe.coverage(by="topic", per="conversation").groupby("topic").traces.sum().to_dict() == dict(
        listed.value_counts()
    )


@pytest.fixture
def covered(desk, write):
    def case(prompt, **more):
        return {"name": prompt, "prompt": prompt, "expect": {"contains": ["Done"]}} | more

    origin = desk.traces(meta={"wish": "parcel"}).id[0]
    write(
        [
            case("Reworded since", from_trace=origin),
            case("Please refund my money"),
            case("What is the capital of France?"),
            case("I forgot my password", skip=True),
        ]
    )
    desk.topics()
    return desk


def test_a_case_covers_the_topic_of_its_trace_or_its_prompt(covered):
    assert covered.topics().covered_by.tolist() == [["Reworded since"], ["Please refund my money"], []]
    gaps = covered.coverage(by="topic")
    assert gaps[["topic", "traces", "cases"]].values.tolist() == [[1, 30, 1], [2, 18, 1], [3, 12, 0]]
    assert covered.suggest(1).prompt.str.contains("password").all()


def test_a_greeting_neither_covers_a_topic_nor_is_suggested_for_one(ws):
    add(ws, first=["Hello"], parcel=15, refund=15)
    ws.topics()
    suggested = ws.suggest(20)
    assert len(suggested) and set(suggested.id) <= set(ws.conversations().id)
    ws.promote(ws.traces(search="Hello").id[0], contains=["Done"])
    assert ws.topics().cases.sum() == ws.coverage(by="topic").cases.sum() == 0


def test_results_have_topics(covered, server):
    server.answer = lambda body: say("Done" if "refund" in prompt_of(body) else "No")
    model = pn.Model("m", base_url=server.url)
    results = covered.run("s", model)
    assert results.topic.tolist() == [1, 2, pd.NA, 3]
    assert covered.results().topic_name[1] == covered.topics().name[1]
    assert pn.summary(results[:2], by="topic").set_index("topic").pass_rate.to_dict() == {1: 0, 2: 1}
    assert len(pn.summary(results, by="topic")) >= 3 and pn.plot(results, "heatmap", by="topic_name").axes
    assert covered.run("s", model, topic=2).case.tolist() == ["Please refund my money"]
    covered._home.traces.add(new := talk("I forgot my password", "Yes"))
    assert covered.score(new, {"contains": ["Done"]}).topic.tolist() == [3, 3]


def test_a_cases_own_topic_stays(covered, write, server):
    write([{"prompt": "Where is my parcel?", "expect": {"contains": ["a"]}, "topic": "mine"}], "own.json")
    assert covered.run("own", pn.Model("m", base_url=server.url)).topic.tolist() == ["mine"]


def test_sample_and_suggest_spread_over_topics(ws):
    add(ws, parcel=300, refund=9, password=6, voucher=6)
    ws._home.traces.add([t for name in "abc" for t in talk("Where is my parcel 1?", steps=[call(name)])])
    ws.topics()
    topics = ws.conversations(topics=True).set_index("id").topic
    for seed in range(3):
        assert topics[ws.sample(4, seed=seed).id].nunique() == 4
    assert topics[ws.suggest(7).conversation].nunique() == 4


def test_a_deleted_conversation_leaves_no_word_in_a_name(ws, server):
    add(ws, parcel=20)
    ws._home.traces.add([turn for _ in range(3) for turn in talk("Zebulon owes rent")])
    assert "zebulon" in " ".join(ws.topics().name)
    server.answer = lambda body: say("Zebulon" if "Zebulon" in prompt_of(body) else "Parcels")
    assert ws.topics(name_with=pn.Model("m", base_url=server.url)).name.tolist() == ["Parcels", "Zebulon"]
    ws.merge_topics([2, 1])
    ws.delete_traces(ws.traces(search="zebulon"))
    assert not any(b"ebulon" in path.read_bytes() for path in ws.home.rglob("*") if path.is_file())
    assert ws.topics().conversations.tolist() == [20] and "parcel" in ws.topics().name[0]


def test_a_topic_outlives_its_founders(desk):
    first = desk.conversations(topic=3)
    add(desk, password=6)
    desk.topics()
    desk.delete_traces(first)
    add(desk, password=3)
    assert by_wish(desk)["password"] == 3


def test_work_that_another_process_overtook_is_done_again(desk, monkeypatch):
    real, calls = topic_placing.group, count()

    def overtaken(*arguments):
        if not next(calls):
            pn.Workspace(desk.home).topics()
        return real(*arguments)

    monkeypatch.setattr(topic_placing, "group", overtaken)
    assert desk.topics().topic.tolist() == [1, 2, 3]


def test_a_model_rewords_names_once_and_never_a_persons(desk, server):
    desk.topics()
    desk.rename_topic(1, "Mine")
    own, model = desk.topics().name[2], pn.Model("m", base_url=server.url)
    server.answer = lambda body: say('"Refund requests."' if "money" in prompt_of(body) else "Well, " * 30)
    with pytest.warns(pn.PepeWarning, match="no short, distinct name for topic 3"):
        assert desk.topics(name_with=model).name.tolist() == ["Mine", "Refund requests", own]
    assert len(server.requests) == 2 and "1001" not in json.dumps(server.requests)
    server.answer = lambda body: fail(401)
    with pytest.raises(pn.PepeError, match="401"):
        desk.topics(name_with=model)
    assert desk.topics().name[1] == "Refund requests"


def test_a_model_that_cannot_load_is_an_error(desk, tmp_path):
    pytest.importorskip("onnxruntime")
    before = desk.topics()
    with pytest.raises(pn.PepeError, match=r"Can't use the sentence model .*tokenizer\.json"):
        desk.topics(embedding=tmp_path)
    (tmp_path / "tokenizer.json").write_text("{}")
    (tmp_path / "model.onnx").write_text("not a model")
    with pytest.raises(pn.PepeError, match=r'Can\'t use the sentence model .*embedding="words"'):
        desk.topics(embedding=tmp_path)
    assert desk.topics().equals(before)


def test_a_model_without_the_extra_says_what_to_install(desk, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert embedding.default_embedding() == "words"
    with pytest.raises(pn.PepeError, match="'topics' extra"):
        desk.topics(embedding="some/model")


@pytest.mark.slow
def test_the_sentence_model_reads_each_conversation_once_and_forgets_the_deleted(desk, monkeypatch):
    before, read, real = by_wish(desk), [], embedding.SentenceModel.__call__
    monkeypatch.setattr(embedding.SentenceModel, "__call__", lambda self, t: read.extend(t) or real(self, t))
    desk._home.traces.add(new := talk("The courier never brought the package", meta={"wish": "parcel"}))
    assert by_wish(desk) == before and len(set(before.values())) == 3
    desk.topics(2)
    assert read == [new[0].prompt]
    store = desk.home / "pepe_nb" / "store.db"
    with closing(sqlite3.connect(store)) as db:
        [vector] = db.execute(
            "SELECT vector FROM topic_vectors WHERE id = ?", [new[0].conversation]
        ).fetchone()
    assert vector in store.read_bytes()
    desk.delete_traces(new[0].id)
    assert vector not in store.read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize(("model", "n", "least"), [(None, 77, 0.80), (None, None, 0.77), ("words", 77, 0.66)])
def test_a_banks_customers(ws, shared, model, n, least):
    benchmark = runpy.run_path(str(ROOT / "benchmarks" / "topics.py"))
    with (shared / "topics" / "banking77.csv").open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    ws._home.traces.add([turn for row in rows for turn in talk(row["text"], meta={"intent": row["intent"]})])
    ws.topics(n, embedding=model)
    found = ws.conversations(topics=True, meta=True)
    assert benchmark["agreement"](found.intent, found.topic) >= least
