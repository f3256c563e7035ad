import pytest

import pepe_nb as pn
from pepe_nb.checks.checks import CHECKS
from pepe_nb.home import Home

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
