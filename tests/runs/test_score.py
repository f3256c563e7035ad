import json

import pytest
from support.model_server import fail, say
from support.replay import result
from support.suites import plain_agent

import pepe_nb as pn

pytestmark = pytest.mark.filterwarnings("ignore::pepe_nb.PepeWarning")
KEY = "sk-fake-A1b2C3d4E5f6G7h8I9j0K1l2M3n4O5p6Q7r8S9t0"


@pytest.fixture
def ids(ws, tmp_path):
    """Traces that say hello, say bye, say hello with a reward of 0, and crashed."""
    about = [("hello", {}), ("bye", {}), ("hello", {"reward": 0}), ("hello", {"error": "HTTP 500"})]
    lines = (
        {
            "topic": f"t{n}",
            "messages": [{"role": "user", "content": f"q{n}"}, {"role": "assistant", "content": reply}],
        }
        | more
        for n, (reply, more) in enumerate(about)
    )
    (tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, lines)))
    return list(ws.import_traces(tmp_path / "log.jsonl").id)


def verdict(body):
    return say(json.dumps({"reasoning": "Read it.", "pass": "hello" in body["messages"][-1]["content"]}))


def test_what_happened_is_graded_in_the_order_given(ws, ids):
    ws.label(ids[0], "bad")
    results = ws.score(ids[::-1], {"contains": "hello"})
    assert list(results.trace_id) == ids[::-1]
    assert list(results.status) == ["error", "passed", "failed", "passed"]
    assert list(results.topic) == ["t3", "t2", "t1", "t0"]
    assert pn.summary(results).cases[0] == 4


def test_frames_conversations_and_cases_are_taken_and_deleting_keeps_the_traffic(ws, ids):
    case = pn.Case(prompt="other", expect={"contains": "hello"})
    for frame in (ws.traces(), ws.conversations()):
        results = ws.score(frame, case)
        assert (list(results.trace_id), results.passed.sum()) == (list(frame.id), 2)
        ws.delete_run(results.run_id[0])
    assert sorted(ws.traces().id) == sorted(ids)
    with pytest.raises(pn.PepeError, match="no traces"):
        ws.score([], case)


def test_a_judge_has_the_cache_budgets_and_resume(ws, ids, server):
    server.answer, judge = verdict, server.model()
    asked = {"judge": "Greets."}
    first = ws.score(ids[:3], asked, judge, cache=True, max_tokens_total=20, concurrency=1)
    assert list(first.status) == ["passed", "cancelled", "cancelled"]
    assert server.requests[0]["temperature"] == 0
    rest = ws.score(ids[:3], asked, judge, resume=first.run_id[0])
    assert (list(rest.status), len(server.requests)) == (["passed", "failed", "passed"], 3)
    assert ws.score(ids[:3], asked, judge, cache=True).status.equals(rest.status)
    assert len(server.requests) == 3
    with pytest.raises(pn.PepeError, match="changed since"):
        ws.score(ids[:3], {"judge": "Is rude."}, judge, resume=first.run_id[0])


def test_a_judge_that_is_down_is_stopped(ws, ids, server):
    server.answer = lambda body: fail(401)
    results = ws.score(ids[:1] * 10, {"judge": "Greets."}, server.model(), concurrency=1)
    assert (set(results.status), len(server.requests)) == ({"error"}, 3)


def test_rescore_applies_an_edited_rubric_only_with_a_judge(ws, server):
    server.answer, judge = verdict, server.model()
    row = result(ws, lambda prompt: "hello", {"judge": "Greets."}, judge_model=judge)
    assert (ws.rescore(row.run_id, judge_model=judge).status[0], len(server.requests)) == ("passed", 1)
    ws.save_cases("s", ws.cases("s").assign(judge="Is polite."))
    assert ws.rescore(row.run_id).status[0] == "error"
    assert (ws.rescore(row.run_id, judge_model=judge).status[0], len(server.requests)) == ("passed", 2)


def test_hiding_a_leaked_key_never_turns_the_leak_green(ws, server, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", KEY)
    server.answer = lambda body: say(f"It is {KEY}")
    row = result(ws, plain_agent(server), {"not_contains": ["sk-"]})
    assert (row.status, row.reply) == ("failed", "It is [hidden]")
    assert [ws.rescore().status[0] for _ in range(2)] == ["failed", "failed"]
    assert ws.score(row.trace_id, {"not_contains": ["sk-fake"]}).status[0] == "error"
    ws.save_cases("s", ws.cases("s").assign(not_contains="sk-fake"))
    assert ws.rescore(row.run_id).status[0] == "error"
