import json
from datetime import UTC, datetime, timedelta

import pytest

import pepe_nb as pn
from pepe_nb.curation.coverage import coverage
from pepe_nb.home import Home
from pepe_nb.traces.step import Step

START = datetime(2026, 3, 1, tzinfo=UTC)


def add(ws, *prompts, tools=(), **fields):
    home = Home(ws.home)
    fields = {"agent": "shop/support", "reply": "Done.", "at": START + timedelta(len(ws.traces()))} | fields
    traces = [pn.Trace(prompt=prompt, tools=list(tools), **fields) for prompt in prompts]
    home.traces.add(traces)
    return traces[0].id


@pytest.fixture
def shop(ws):
    add(ws, *(f"Where is my order {number}?" for number in range(1000, 1005)), tools=["find"])
    add(ws, "Has my parcel left yet?", tools=["find", "find"])
    add(ws, "Refund order 7", tools=["find", "refund"])
    add(ws, "I want my money back", tools=["refund", "find"])
    add(ws, "Give me a refund now", tools=["find", "refund"], error="timed out")
    add(ws, "Hello", agent=None)
    add(ws, "A replay", tools=["other"], source="eval")
    return ws


def test_coverage_groups_real_traffic(shop):
    shop.promote(shop.traces(search="money").id[0], "refunds")
    table = shop.coverage()
    assert table[["tools", "traces", "share", "cases", "errors"]].to_numpy().tolist() == [
        [["find"], 6, 0.6, 0, 0],
        [["find", "refund"], 3, 0.3, 1, 1],
        [[], 1, 0.1, 0, 0],
    ]
    assert table.example[0] == "Has my parcel left yet?"
    assert shop.coverage(agent="support").traces.tolist() == [6, 3]


def test_written_cases_count_by_their_agent_and_tools(shop):
    find = {"tool_called": ["find"]}
    cases = [
        pn.Case(prompt="a", agent="support", expect=find),
        pn.Case(prompt="b", agent="shop/support", expect={"tool_order": ["find", "refund"]}),
        pn.Case(prompt="c", agent="sales", expect=find),
        pn.Case(prompt="d", expect={"contains": ["hello"]}),
    ]
    shop.save_cases("written", cases)
    assert shop.coverage().cases.tolist() == [1, 1, 1]


def test_a_case_with_no_agent_counts_for_the_default_one(ws):
    add(ws, "Hi", tools=["find"], agent="default/support")
    ws.save_cases("written", [pn.Case(prompt="a", expect={"tool_called": ["find"]})])
    (ws.home / "config.json").write_text(json.dumps({"default_agent": "support", "agents": {"support": {}}}))
    assert ws.coverage().cases.tolist() == [1]


def test_a_case_covers_its_trace_though_a_call_was_denied(ws):
    trace = add(ws, "Clean up", steps=[Step("tool", "find"), Step("tool", "bash", status="denied")])
    with pytest.warns(pn.PepeWarning, match="bash is not asserted"):
        ws.promote(trace)
    assert ws.coverage().cases.tolist() == [1]


def test_a_broken_suite_is_named(shop):
    (shop.home / "evals").mkdir()
    (shop.home / "evals" / "broken.json").write_text("[{")
    with pytest.warns(pn.PepeWarning, match="'broken' was not counted"):
        assert shop.coverage().cases.sum() == 0


def test_suggestions_close_the_largest_gaps_first_without_near_duplicates(shop):
    found = shop.suggest(10)
    assert found.prompt[0].startswith("Where is my order")
    assert found.prompt.tolist()[1:] == [
        "I want my money back",
        "Hello",
        "Has my parcel left yet?",
        "Refund order 7",
    ]
    assert found.why[0] == "shop/support with find is 60% of traffic and has no case."
    assert "asserts nothing" in found.why[2]
    assert shop.suggest(2).id.tolist() == found.id.tolist()[:2]
    assert found.dtypes[shop.traces().columns].equals(shop.traces().dtypes)


def test_promoting_the_suggestions_leaves_none(shop):
    for row in shop.suggest(10).itertuples():
        shop.promote(row.id, contains=["done"])
    assert shop.suggest(10).empty
    assert shop.coverage().cases.tolist() == [2, 2, 1]


def test_only_promotable_traces_are_suggested(ws):
    add(ws, "A long story that was cut", prompt_clipped=True)
    add(ws, "Still going", outcome="running")
    add(ws, None)
    add(ws, "What is Pro?", reply="It is $49.", steps=[Step("tool", "read_file", "Pro: $49")])
    assert ws.suggest()[["prompt", "contains"]].to_numpy().tolist() == [["What is Pro?", ["$49"]]]


@pytest.mark.parametrize(
    ("prompts", "count"),
    [
        (["How much is the Pro plan?", "how much is the pro plan, please"], 1),
        (["How much is the Pro plan?", "How much is the Team plan?"], 2),
        (["我的订单1002在哪里？", "我的订单2077在哪里呢", "我想退款"], 2),
        (["👍", "👎"], 2),
    ],
)
def test_what_counts_as_a_near_duplicate(ws, prompts, count):
    add(ws, *prompts)
    assert len(ws.suggest()) == count


def test_a_rare_old_question_is_found_behind_many_repeats(ws):
    add(ws, "Do you ship to Peru?")
    add(ws, *(f"Where is order {number}?" for number in range(2500)))
    assert ws.suggest().prompt.tolist()[1:] == ["Do you ship to Peru?"]


def test_empty_frames_keep_their_dtypes(shop, tmp_path):
    empty = pn.Workspace(tmp_path / "nothing")
    assert empty.coverage().dtypes.equals(shop.coverage().dtypes)
    assert empty.suggest().dtypes.equals(shop.suggest().dtypes)
    assert not empty.home.exists()


@pytest.mark.parametrize("n", [-1, 2.5, "support", True])
def test_a_bad_count_is_refused(ws, n):
    with pytest.raises(pn.PepeError, match="whole number"):
        ws.suggest(n)


def chat(ws, session, opening, *, action="refund"):
    add(ws, opening, tools=["find"], session=session)
    return ws.trace(add(ws, "Yes, please", tools=[action], session=session)).conversation


@pytest.mark.parametrize(
    "case", [{}, {"expect": {"max_seconds": 5}}, {"expect": {"contains": "a"}, "skip": True}]
)
def test_a_case_that_asserts_nothing_covers_nothing(ws, case):
    add(ws, "Hello", agent=None)
    ws.save_cases("s", [pn.Case(prompt="Hello", **case)])
    assert ws.coverage().cases.tolist() == [0]
    assert len(ws.suggest()) == 1


@pytest.mark.filterwarnings("ignore::pepe_nb.PepeWarning")
def test_grouping_by_conversation_and_by_actions(ws):
    whole = chat(ws, "a", "Refund order 7")
    chat(ws, "b", "Close my account", action="close")
    add(ws, "Refund it", steps=[Step("tool", "refund", "Error: no", status="error")])
    ws.promote(whole)
    ws.promote(ws.traces(tool="close").id[0])

    def table(**options):
        return ws.coverage(**options)[["tools", "traces", "cases"]].to_numpy().tolist()

    assert table() == [[["find"], 2, 1], [["refund"], 2, 1], [["close"], 1, 1]]
    assert table(by="actions") == [[[], 3, 1], [["close"], 1, 1], [["refund"], 1, 1]]
    assert table(by="actions", per="conversation") == [[[], 1, 0], [["close"], 1, 0], [["refund"], 1, 1]]
    assert coverage(ws._home, by="actions", per="conversation")[-1].ids() == [whole]
    with pytest.raises(pn.PepeError, match='per="conversation"'):
        ws.coverage(by="conversation")


def test_a_row_gives_all_its_ids(shop):
    assert coverage(shop._home)[1].ids() == shop.traces(tool="refund").id.tolist()


def test_a_later_turn_is_suggested_with_its_conversation(ws):
    whole = chat(ws, "a", "Refund order 7")
    add(ws, "Yes, go ahead.", tools=["close"])
    add(ws, "The blue one", tools=["paint"], history=[{"role": "user", "content": "Paint it"}])
    found = ws.suggest()
    assert set(found.prompt) == {"Refund order 7"}
    assert found.id.iloc[-1] == whole and "whole conversation" in found.why.iloc[-1]


def test_what_is_labelled_good_comes_first_and_what_is_bad_never(ws):
    good, bad, _ = (add(ws, prompt, tools=["find"]) for prompt in ("A rare one", "Another", "The newest"))
    ws.label(good, "good")
    ws.label(bad, "bad")
    assert ws.suggest().prompt.tolist() == ["A rare one", "The newest"]
    assert ws.coverage().bad.tolist() == [1]


@pytest.mark.filterwarnings("ignore::pepe_nb.PepeWarning")
def test_a_gap_of_failures_gets_a_test_made_from_one(ws):
    ws.label(whole := chat(ws, "a", "Refund order 7"), "bad")
    crash = add(ws, "Close it", "Close it all", tools=["close"], error="timed out")
    found = ws.suggest()
    assert found.id.tolist() == [crash, whole] and found.needs_expect.all()
    assert "say what should have happened" in found.why[0]
    for key in found.id:
        ws.promote(key, expect={"actions": ["cancel"]}, known_failure=True)
    assert ws.suggest().empty and ws.coverage().cases.all()
