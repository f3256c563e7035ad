"""What a try proves when it leaves its recording, stops part-way, or is graded again after a change."""

import pytest
from support.model_server import call, fail, say
from support.replay import logged, result, run

import pepe_nb as pn
from pepe_nb.analysis.gates import gate

pytestmark = pytest.mark.filterwarnings("ignore::pepe_nb.PepeWarning")
FOUND = {"name": "find_order", "args": {"order": 7}, "result": "packed"}
KEPT = {"tool_results": [FOUND, {"name": "refund", "args": {"order": 7}, "result": "Refunded."}]}
REFUND = {"actions": [{"name": "refund", "args": {"order": 7}}]}


@pn.tool(kind="lookup")
def find_order(order: int) -> str:
    return "live"


@pn.tool(kind="action")
def refund(order: int) -> str:
    raise AssertionError("it really ran")


def doing(*calls, reply="It is packed."):
    def agent(prompt):
        for tool, order in calls:
            tool(order)
        return reply or 1 / 0

    return pn.FunctionAgent(agent, tools=[find_order, refund], version="1")


def replay(ws, agent, expect):
    return result(ws, agent, expect, KEPT, tool_results="recorded")


MISS = (find_order, 8)


@pytest.mark.parametrize(
    ("calls", "expect", "status"),
    [
        ([MISS], {"actions": [], "min_tool_calls": 1}, "diverged"),
        ([MISS], {"contains": "packed"}, "diverged"),
        ([MISS], {"contains": "lost"}, "diverged"),
        ([MISS], REFUND, "diverged"),
        ([MISS, (refund, 8)], REFUND, "diverged"),
        ([MISS, (refund, 7)], REFUND | {"contains": "lost"}, "diverged"),
        ([MISS, (refund, 7)], {"tool_not_called": "refund"}, "diverged"),
        ([(refund, 8)], {"contains": "packed"}, "diverged"),
        ([MISS, (refund, 7)], REFUND, "passed"),
        ([(refund, 7), MISS], REFUND, "passed"),
        ([MISS, (refund, 7)], {"tool_called": "refund"}, "passed"),
        ([(refund, 8)], {"actions": [{"name": "refund", "optional": True}]}, "passed"),
        ([(refund, 8), MISS], REFUND, "failed"),
        ([(refund, 7), MISS], {"actions": []}, "failed"),
        ([(refund, 7), (refund, 7), MISS], REFUND, "failed"),
        ([MISS], {"tool_not_called": "find_order"}, "failed"),
        ([(find_order, 7)], REFUND, "failed"),
    ],
)
def test_a_miss_leaves_no_verdict_unless_the_evidence_decides(ws, calls, expect, status):
    row = replay(ws, doing(*calls), expect)
    assert (row.status, row.passed, ws.rescore().status[0]) == (status, status == "passed", status)


def test_the_reason_has_the_call_the_nearest_recording_and_the_next_step(ws):
    row = replay(ws, doing(MISS), {"contains": "packed"})
    assert all(words in row.error for words in ("find_order(order=8)", "find_order(order=7)", "environment="))
    assert (row.failures, [check["passed"] for check in row.checks]) == ([row.error], [False])
    listed = ws.runs().iloc[0]
    assert (listed.status, listed.diverged, listed.failed, listed.pass_rate) == ("diverged", 1, 0, 0)
    assert gate(ws.results())


def test_a_crash_after_a_miss_diverged_but_a_fault_of_the_model_is_an_error(ws, server):
    row = replay(ws, doing(MISS, reply=None), REFUND)
    assert (row.status, "ZeroDivisionError" in row.error) == ("diverged", True)
    for ending in (fail(401), say("Cut", "length")):
        server.script(call("find_order", order=8), ending)
        assert replay(ws, pn.Agent("a", tools=[find_order], model=server.model()), REFUND).status == "error"


def test_neither_a_known_failure_nor_another_try_excuses_it(ws):
    case = KEPT | {"expect": REFUND, "known_failure": True}
    results = run(ws, doing(MISS), case, tool_results="recorded", confirm=2)
    assert (results.status[0], results.retries[0], bool(gate(results))) == ("diverged", [], True)


def test_a_known_failure_excuses_only_the_failure_that_was_known(ws):
    bad = logged(ws, "Where is order 7?", ("refund", {"order": 7}, "Refunded."), "It is packed.")
    ws.promote(bad, "s", expect={"actions": [], "contains": "packed"}, known_failure=True)
    same, worse = (ws.run("s", agent=doing((refund, 7), reply=reply)) for reply in ("Packed.", "Lost."))
    assert (same.known_failure[0], gate(same)) == (True, [])
    assert (worse.known_failure[0], bool(gate(worse))) == (False, True)
    assert "not the failure that was known" in worse.failures[0][-1]


@pytest.mark.parametrize(
    ("edit", "status"),
    [
        ({"tool_results": [FOUND | {"result": "lost"}]}, "error"),
        ({"tool_results": [FOUND | {"args": {"order": 8}}]}, "error"),
        ({"tool_results": []}, "error"),
        ({"system_prompt": "Be rude."}, "error"),
        ({"tool_results": [FOUND, FOUND | {"args": {"order": 8}}]}, "passed"),
        ({"expect": {"contains": "is packed"}}, "passed"),
    ],
)
def test_a_rescore_keeps_no_pass_that_the_case_would_not_give_now(ws, server, edit, status):
    server.script(call("find_order", order=7), say("It is packed."))
    case = {
        "prompt": "Q",
        "expect": {"contains": "packed"},
        "system_prompt": "Help.",
        "tool_results": [FOUND],
    }
    assert run(ws, "recorded", case, models=server.model()).passed[0]
    ws.save_cases("s", [{"name": "c0"} | case | edit])
    assert [ws.rescore().status[0] for _ in range(2)] == [status, status]


def test_a_resume_refuses_changed_recordings(ws):
    row = replay(ws, agent := doing((find_order, 7)), {"contains": "packed"})
    ws.save_cases("s", [{"name": "c0", "prompt": "Q0", "expect": {"contains": "packed"}, "tool_results": []}])
    with pytest.raises(pn.PepeError, match="cases have changed"):
        ws.run(resume=row.run_id, agent=agent)


def test_a_resume_plays_again_what_a_function_with_no_version_had_finished(ws, tmp_path):
    policy = tmp_path / "policy.txt"

    def agent(prompt):
        return policy.read_text() if prompt == "Q0" else 1 / 0

    policy.write_text("30 days")
    cases = [{"expect": {"contains": "30 days"}}] * 2
    first, live = run(ws, agent, *cases), run(ws, agent, *cases, tool_results="live")
    policy.write_text("14 days")
    with pytest.warns(pn.PepeWarning, match="played again"):
        resumed = ws.run(resume=first.run_id[0], agent=agent)
    assert (first.status[0], resumed.status[0]) == ("passed", "failed")
    assert list(ws.results(first.run_id[0]).status) == ["failed", "error"]
    with pytest.raises(pn.PepeError, match="would repeat their actions"):
        ws.run(resume=live.run_id[0], agent=agent)


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ([("find_order", {"order": 8})], "error"),
        ([("find_order", {"order": 8}, "packed")], "error"),
        ([("find_order", {"order": 8}, "packed"), "It is packed."], "passed"),
        ([("escalate", {}, "Sent.")], "passed"),
    ],
)
def test_a_log_that_stops_part_way_does_not_pass(ws, ending, status):
    ws.mark_tools(lookups=["escalate"])
    log = logged(
        ws, "Refund order 7", ("refund", {"order": 7}, "Refunded."), "Done.", "And order 8?", *ending
    )
    assert ws.score([log], REFUND).status[0] == status


def test_a_log_may_end_on_the_tool_that_its_case_ended_on(ws):
    log = logged(ws, "Refund order 7", ("refund", {"order": 7}, "Refunded."))
    assert ws.score([log], ws.promote(log, "s")).status[0] == "passed"


def test_an_expected_action_that_was_never_recorded_excuses_no_wrong_one_after_it(ws):
    expect = {"actions": [{"name": "refund", "args": {"order": 8}}]}
    assert replay(ws, doing((refund, 8)), expect).status == "passed"
    assert replay(ws, doing((refund, 8), (refund, 9)), expect).status == "failed"


def test_a_hand_over_needs_no_recording(ws, server):
    ws.mark_tools(lookups=["transfer_to_human"])
    for expect, status in (({"actions": []}, "passed"), (REFUND, "failed")):
        server.script(call("transfer_to_human", summary="They want a person."), say("Please hold."))
        assert result(ws, "recorded", expect, KEPT, models=server.model()).status == status
