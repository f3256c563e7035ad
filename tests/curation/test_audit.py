import pytest

import pepe_nb as pn
from pepe_nb.checks.checks import CHECKS
from pepe_nb.home import Home
from pepe_nb.traces.step import Step

READS = {"tool_called": ["read_file"]}


def audit(ws, *cases):
    ws.save_cases("s", [pn.Case(**{"prompt": "What is plan 2?"} | case) for case in cases])
    return ws.audit("s")


@pytest.mark.parametrize(
    ("options", "findings"),
    [
        ({}, ["empty reply", "refusal", "changed number"]),
        ({"contains": ["Pro"]}, ["changed number"]),
        ({"contains": ["$49"], "tools": []}, ["tools dropped"]),
        ({"contains": ["$49"]}, []),
    ],
)
def test_a_promoted_case_against_its_spoiled_run(ws, options, findings):
    trace = pn.Trace(prompt="Price?", reply="Pro is $49.", tools=["read_file"])
    Home(ws.home).traces.add([trace])
    ws.promote(trace.id, "s", name="price", **options)
    table = ws.audit("s")
    assert table.finding.tolist() == findings
    assert set(table.case_id) <= set(ws.cases("s").case_id)
    assert ws.runs().empty


@pytest.mark.parametrize(
    ("expect", "recorded", "findings"),
    [
        (READS, "It is $49.", ["empty reply", "refusal", "changed number"]),
        (READS, None, ["empty reply", "refusal"]),
        (READS | {"max_seconds": 5, "max_cost": 1}, None, ["empty reply", "refusal"]),
        (
            {"tool_args": {"a": {"x": 1}}, "tool_order": ["a"], "max_tool_calls": 1},
            None,
            ["empty reply", "refusal"],
        ),
        ({"not_contains": ["oops"]}, None, ["refusal"]),
        ({}, "Hi.", ["asserts nothing", "refusal"]),
        ({"matches": r"\$\d+"}, "It is $49.", ["changed number"]),
        ({"contains": ["yearly"]}, "1. Plan 2 is yearly.", []),
        ({"contains": ["$59"]}, "It is $49.", ["fails as recorded"]),
        ({"matches": "(?i)can't|cannot"}, None, []),
        ({"not_contains": ["password"]}, "I cannot share that.", []),
        ({"matches": "^$"}, None, []),
        ({"matches": ".*"}, None, ["refusal"]),
        (READS | {"judge": "Gives the price."}, "It is $49.", ["not audited"]),
        ({"contains": ["$49"], "judge": "Is polite."}, "It is $49.", []),
    ],
)
def test_a_case_whose_trace_is_not_here(ws, expect, recorded, findings):
    assert (
        audit(ws, {"expect": expect, "recorded": recorded, "from_trace": "gone"}).finding.tolist() == findings
    )


@pytest.mark.parametrize(
    ("expect", "detail"),
    [
        ({"contains": ["No refund"], "not_contains": ["REFUND"]}, "must not contain 'REFUND'"),
        ({"not_contains": [""]}, "empty phrase"),
        (READS | {"tool_not_called": ["read_file"]}, "read_file must be called and must not"),
        ({"tool_args": {"a": {}}, "tool_not_called": "a"}, "a must be called and must not"),
        ({"tool_order": ["a", "a"], "tool_called": ["a", "b"], "max_tool_calls": 2}, "takes 3 tool calls"),
    ],
)
def test_contradictory_checks(ws, expect, detail):
    (found,) = audit(ws, {"expect": expect}).query("finding == 'contradiction'").detail
    assert detail in found


def test_duplicates_and_cases_that_contradict_each_other(ws):
    table = audit(
        ws,
        {"name": "first", "expect": {"contains": ["refund"], "not_contains": ["no refund"]}},
        {"name": "again", "prompt": "what is  plan 2? ", "expect": {"contains": ["No refund"]}},
        {"name": "other agent", "agent": "sales", "expect": {"contains": ["refund"]}},
        {
            "name": "later turn",
            "history": [{"role": "user", "content": "Hi"}],
            "expect": {"contains": ["refund"]},
        },
    )
    assert table[["case", "finding"]].to_numpy().tolist() == [
        ["again", "duplicate"],
        ["again", "contradiction"],
    ]
    assert table.detail.str.contains("'first'").all()


def test_a_check_that_raises_spoils_only_its_own_case(ws):
    pn.register_check("first_word")(lambda word, trace: trace.reply.split()[0] == word)
    try:
        table = audit(ws, {"expect": {"first_word": "Yes"}}, {"prompt": "b", "expect": READS})
    finally:
        del CHECKS["first_word"]
    assert table.finding.tolist() == ["not audited", "empty reply", "refusal"]


def test_an_unknown_suite_is_an_error(ws):
    with pytest.raises(pn.PepeError, match="unknown suite"):
        ws.audit("nope")


ON_ACTIONS = ["wrong argument", "doubled action", "unasked action"]
REFUND = {"name": "refund", "args": {"order": 7, "amount": 20}}


@pytest.fixture
def refunded(ws):
    note = "The customer wrote to say that the lamp had arrived broken, and asked for the money back."
    steps = [
        Step("tool", "get_order", "20", {"order": 7}),
        Step("tool", "refund", "ok", REFUND["args"] | {"note": note}),
    ]
    ws._home.traces.add(
        [
            pn.Trace(prompt="Refund order 7", reply="It cost $20. Shall I?", session="a"),
            last := pn.Trace(prompt="Yes", reply="Done.", steps=steps, session="a"),
            pn.Trace(prompt="Close it", reply="Done.", tools=["close_account"]),
        ]
    )
    return last


@pytest.mark.filterwarnings("ignore::pepe_nb.PepeWarning")
def test_only_an_actions_check_notices_wrong_actions(ws, refunded):
    ws.promote(refunded.id, "names", contains="Done")
    table = ws.audit("names")
    assert table.finding.tolist() == ON_ACTIONS
    assert "refund gets order 71 for 7" in table.detail[0] and "close_account" in table.detail[2]
    ws.promote(refunded.id, "actions", contains="Done", actions=True)
    assert ws.audit("actions").empty


@pytest.mark.filterwarnings("ignore::pepe_nb.PepeWarning")
@pytest.mark.parametrize(
    ("options", "findings"),
    [
        ({}, ["changed number"]),
        ({"contains": "Shall"}, ["changed number"]),
        ({"contains": "$20"}, []),
        ({"contains": "$20", "actions": False}, ON_ACTIONS),
        ({"expect": {"actions": [{"name": "refund", "args": {"amount": 5}}], "contains": "$5"}}, []),
    ],
)
def test_a_conversation_is_spoiled_in_every_turn(ws, refunded, options, findings):
    ws.promote(refunded.conversation, "s", **options)
    assert ws.audit("s").finding.tolist() == findings


@pytest.mark.parametrize(
    ("expect", "findings"),
    [
        ({"tool_args": {"name": "refund", "args": {"order": 7}}, "max_tool_calls": 1}, []),
        ({"tool_args": {"refund": [{"order": 7}, {"amount": 20}]}, "max_tool_calls": 1}, []),
        ({"tool_args": {"refund": {"order": 7}}}, ["doubled action", "unasked action"]),
        ({"actions": [REFUND]}, []),
        ({"actions": [{"name": "refund", "args": {"order": {"$one_of": [7, 8]}}}]}, []),
        ({"actions": [], "min_tool_calls": 2}, []),
        ({"actions": [REFUND], "tool_not_called": "refund"}, ["contradiction"]),
        ({"actions": [REFUND, REFUND], "max_tool_calls": 1}, ["contradiction"]),
        ({"min_tool_calls": 2, "max_tool_calls": 1}, ["contradiction"]),
        ({"equals": "No refund", "not_contains": "refund"}, ["contradiction"]),
        ({"equals": ["No refund", "No"], "not_contains": "refund"}, []),
    ],
)
def test_written_cases_are_read_as_the_checks_read_them(ws, expect, findings):
    assert audit(ws, {"expect": expect | {"number": 20}}).finding.tolist() == findings


@pytest.mark.parametrize(
    ("expect", "recorded", "findings"),
    [
        ({"actions": [REFUND]}, "Flight HAT030 of 2024 is refunded.", []),
        ({"actions": [REFUND]}, "Flight HAT030 is refunded: $20.", ["changed number"]),
        ({"actions": [], "explains": True}, "I can't, since it flew 3 days ago.", []),
        ({"actions": []}, "It flew 3 days ago.", ["refusal", "changed number"]),
    ],
)
def test_where_the_deed_is_the_point_only_money_is_worth_a_fact(ws, expect, recorded, findings):
    found = audit(ws, {"expect": expect, "recorded": recorded}).finding.tolist()
    assert [each for each in found if each not in ON_ACTIONS] == findings


def test_twins_that_expect_other_actions_or_answers(ws):
    pairs = {"a": ({"equals": "Yes"}, {"equals": "No"}), "b": ({"actions": []}, {"actions": [REFUND]})}
    cases = [{"prompt": prompt, "expect": expect} for prompt, pair in pairs.items() for expect in pair]
    table = audit(ws, *cases, {"prompt": "a", "later_prompts": ["More"], "expect": {"equals": "No"}})
    assert table.finding[table.finding.isin(["duplicate", "contradiction"])].size == 4


def test_a_case_that_could_not_be_spoiled_is_not_called_sound(ws):
    expect = {"actions": [{"name": "refund", "args": {"order": {"$matches": "^A"}}}]}
    assert audit(ws, {"expect": expect}).finding.tolist() == ["not audited"]


@pytest.mark.parametrize(
    ("expect", "findings"),
    [
        ({"facts": [49]}, []),
        ({"facts": ["plan"]}, ["echoed question", "changed number"]),
        ({"facts": [59]}, ["fails as recorded"]),
        ({"grounded": True}, ["refusal"]),
        ({"facts": ["plan", 49], "not_contains": "Plan"}, ["contradiction", "fails as recorded"]),
        ({"facts": [49], "equals": "Free"}, ["contradiction", "fails as recorded"]),
    ],
)
def test_checks_on_the_answer(ws, expect, findings):
    case = {
        "expect": expect,
        "recorded": "That plan is $49.",
        "tool_results": [{"name": "get", "result": 49}],
    }
    found = audit(ws, case).finding.tolist()
    assert [each for each in found if each not in ("tools dropped", "empty reply")] == findings


@pytest.mark.parametrize(
    ("expect", "findings"),
    [
        ({"state": "recorded", "tool_called": "refund"}, []),
        ({"state": {"paid": True}, "tool_args": {"refund": {"order": 7}}}, ["not audited"]),
        ({"actions": [REFUND], "asked_first": "refund"}, []),
        (
            {"actions": [{"name": "mail", "args": {"body": {"$mentions": ["Ana", 20]}, "on": {"$day": 1}}}]},
            [],
        ),
        ({"files_changed": ["src/cart.py"], "command_run": "pytest"}, []),
        ({"command_run": "git push -f", "command_not_run": "git push"}, ["contradiction"]),
    ],
)
def test_checks_on_what_is_left_behind(ws, expect, findings):
    assert audit(ws, {"expect": expect | {"facts": [20]}}).finding.tolist() == findings
